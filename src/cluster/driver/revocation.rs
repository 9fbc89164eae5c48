//! Cutting off a node that has lost ClusterAction.
//!
//! Only the end that is dialled learns a principal. So the links that this node has dialled to such a process are closed
//! as well, and the active controller fences it, after which no leader sends it records.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::Seat;
use super::link::Link;

/// Beyond it the oldest is forgotten, until it dials again.
const PROCESSES_MAX: usize = 256;

/// The processes that were last found to lack ClusterAction. Only nodes that have had a link to one know its id.
#[derive(Default)]
pub struct Revoked(RefCell<VecDeque<u64>>);

impl Seat {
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

    /// For a process that has just been turned away. It may have been granted the right in ACLs that this node has yet
    /// to get, perhaps from that very process, so the refusal counts only while another node leads.
    pub(super) fn on_refused(&self, process: u64) {
        let member = self.member.borrow();
        let is_other = |leader| self.links.to(leader).is_some_and(|link| link.peer.process != process);
        let is_current = self.has_caught_up.get() && (member.leads() || member.leader().is_some_and(is_other));
        drop(member);
        // The refusal of somebody who merely names a node's process says nothing about that node.
        let is_admitted = self.links.open().iter().any(|link| link.dialled.is_none() && link.peer.process == process);
        if is_current && !is_admitted {
            self.on_revoked(process);
        }
    }

    pub(super) fn on_authorized(&self, process: u64) {
        self.revoked.0.borrow_mut().retain(|&other| other != process);
    }

    /// Returns whether it has closed the link.
    pub(super) fn close_if_revoked(&self, link: &Link) -> bool {
        if !self.revoked.0.borrow().contains(&link.peer.process) {
            return false;
        }
        link.close();
        if let Some(node) = self.to_probe(link.peer.node) {
            tracing::warn!("fencing node {}, which has lost ClusterAction on the cluster", node.id);
            self.tray.gone.borrow_mut().push((node.id, node.incarnation));
            self.changed.notify();
        }
        true
    }
}
