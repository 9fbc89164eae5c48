//! Disconnects a node that has lost the ClusterAction permission.
//!
//! Only the accepting end learns a principal. So this node also closes its outbound links to such a process, and the
//! active controller fences it, after which no leader sends it records.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::RaftDriver;
use super::link::QuorumLink;

/// Beyond this limit the oldest entry is dropped, until that process connects again.
const PROCESSES_MAX: usize = 256;

/// The processes that lacked ClusterAction when last checked. Only nodes that have had a link to a process know its id.
#[derive(Default)]
pub struct Revoked(RefCell<VecDeque<u64>>);

impl RaftDriver {
    pub(super) fn on_revoked(&self, process: u64) {
        self.on_authorized(process);
        let mut revoked = self.revoked.0.borrow_mut();
        revoked.push_back(process);
        if revoked.len() > PROCESSES_MAX {
            revoked.pop_front();
        }
        drop(revoked);
        self.links.open().iter().for_each(|link| _ = self.close_if_revoked(link));
    }

    /// Called for a process that has just been rejected. ACLs that this node has not received yet may grant the
    /// permission, and may come from that very process, so the rejection counts only while some other node is the
    /// leader.
    pub(super) fn on_refused(&self, process: u64) {
        let member = self.member.borrow();
        let is_other = |leader| self.links.to(leader).is_some_and(|link| link.peer.process != process);
        let is_current = self.has_caught_up.get() && (member.leads() || member.leader().is_some_and(is_other));
        drop(member);
        // Rejecting a client that merely claims a node's process id says nothing about that node.
        let is_admitted =
            self.links.open().iter().any(|link| link.outbound_to.is_none() && link.peer.process == process);
        if is_current && !is_admitted {
            self.on_revoked(process);
        }
    }

    pub(super) fn on_authorized(&self, process: u64) {
        self.revoked.0.borrow_mut().retain(|&other| other != process);
    }

    /// Returns whether it closed the link.
    pub(super) fn close_if_revoked(&self, link: &QuorumLink) -> bool {
        if !self.revoked.0.borrow().contains(&link.peer.process) {
            return false;
        }
        link.close();
        if let Some(node) = self.fenceable_node(link.peer.node) {
            tracing::warn!("fencing node {}, which has lost ClusterAction on the cluster", node.id);
            self.queue.dead_nodes.borrow_mut().push((node.id, node.broker_epoch));
            self.changed.notify();
        }
        true
    }
}
