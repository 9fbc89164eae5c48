//! Decides which nodes may connect to the controller listener, and disconnects a node that has lost ClusterAction.
//!
//! Only the accepting end learns a principal. So this node also closes its outbound links to such a process, and the
//! active controller fences it, after which no leader sends it records.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use super::context::DriverContext;
use super::link::QuorumLink;
use super::raft_client::RaftClient;
use super::request_queue::RequestQueue;
use crate::security::{Principal, Security};

/// Beyond this limit the oldest entry is dropped, until that process connects again.
const REVOKED_MAX: usize = 256;

/// A revoked process has no open link.
pub struct PeerAuthorizer {
    context: Rc<DriverContext>,
    security: Arc<Security>,
    raft: Rc<RaftClient>,
    queue: Rc<RequestQueue>,
    /// The processes that lacked ClusterAction when last checked. Only nodes that have had a link to a process know its
    /// id.
    revoked: RefCell<VecDeque<u64>>,
    /// While this is false, the image may lack ACLs that the cluster has.
    has_caught_up: Cell<bool>,
}

impl PeerAuthorizer {
    pub fn new(
        context: &Rc<DriverContext>,
        security: &Arc<Security>,
        raft: &Rc<RaftClient>,
        queue: &Rc<RequestQueue>,
    ) -> Rc<Self> {
        Rc::new(Self {
            context: context.clone(),
            security: security.clone(),
            raft: raft.clone(),
            queue: queue.clone(),
            revoked: RefCell::default(),
            has_caught_up: Cell::new(false),
        })
    }

    pub fn on_caught_up(&self) {
        self.has_caught_up.set(true);
    }

    pub fn has_caught_up(&self) -> bool {
        self.has_caught_up.get()
    }

    /// Logs the reason if it returns `false`.
    pub fn authorize(&self, principal: &Principal, address: IpAddr) -> bool {
        let (image, security) = (self.raft.image(), &self.security);
        let cause = if !self.has_caught_up.get() && security.allows_as_peer_by_default(image.acls(), principal, address)
        {
            "allow.everyone.if.no.acl.found counts only once this node has caught up with the ACLs; see super.users"
        } else if !security.allows_as_peer(&self.context.host, image.acls(), principal, address) {
            "it lacks ClusterAction"
        } else {
            return true;
        };
        self.context.warn(format_args!("{principal} at {address} is kept out of the quorum: {cause}"));
        false
    }

    pub fn on_accepted(&self, process: u64) {
        self.revoked.borrow_mut().retain(|&other| other != process);
    }

    /// Waits until an accepted process loses its permission, and closes its links.
    pub async fn watch(&self, process: u64, principal: &Principal, address: IpAddr) {
        let is_permitted = || self.authorize(principal, address);
        self.security.authorizer.until_revoked(&self.context.host, principal, is_permitted).await;
        self.revoke(process);
    }

    /// ACLs that this node has not received yet may grant the permission, and may come from that very process, so the
    /// rejection counts only while some other node is the leader.
    pub fn on_rejected(&self, process: u64) {
        let (member, links) = (self.raft.member(), self.raft.links());
        let is_other = |leader| links.to(leader).is_some_and(|link| link.peer().process != process);
        let is_current = self.has_caught_up.get() && (member.leads() || member.leader().is_some_and(is_other));
        drop(member);
        // Rejecting a client that merely claims a node's process id says nothing about that node.
        let is_accepted = links.open().iter().any(|link| link.is_inbound() && link.peer().process == process);
        if is_current && !is_accepted {
            self.revoke(process);
        }
    }

    /// Returns whether it closed the link.
    pub fn close_if_revoked(&self, link: &QuorumLink) -> bool {
        if !self.revoked.borrow().contains(&link.peer().process) {
            return false;
        }
        link.close();
        if let Some(node) = self.raft.fenceable_node(link.peer().node) {
            tracing::warn!("fencing node {}, which has lost ClusterAction on the cluster", node.id);
            self.queue.fence(&node);
        }
        true
    }

    fn revoke(&self, process: u64) {
        let mut revoked = self.revoked.borrow_mut();
        revoked.retain(|&other| other != process);
        revoked.push_back(process);
        if revoked.len() > REVOKED_MAX {
            revoked.pop_front();
        }
        drop(revoked);
        self.raft.links().open().iter().for_each(|link| _ = self.close_if_revoked(link));
    }
}
