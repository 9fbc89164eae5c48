//! Detects that a node starts at another address than its metadata log has for it.
//!
//! It has then either moved, or runs on a copy of a node whose cluster is still at the logged addresses. Until it hears
//! from a node that has not moved, it connects only to the addresses in its settings, and does not campaign.

use super::context::DriverContext;
use crate::cluster::metadata::Image;
use crate::cluster::raft::{Address, Membership, Peer};

pub const ADDRESS_CHANGE_REMEDY: &str = "if it runs on a restored copy, stop it and see `ringmill recover-quorum --help`; \
     if the whole cluster has moved, start with metadata.address.check.enable=false";

pub fn has_moved(context: &DriverContext, membership: &Membership, image: &Image) -> bool {
    let me = &context.me;
    let is_only_voter = membership.voters().all(|voter| voter.raft_id == me.raft_id);
    // Such a node has nobody to connect to, because nothing connects to a fenced node.
    if !context.config.cluster.checks_address
        || (is_only_voter && image.nodes().all(|node| node.id == me.node || node.is_fenced()))
    {
        return false;
    }
    match membership.member(me.raft_id).filter(|logged| !logged.address.is_empty()) {
        Some(logged) => !addresses_of(logged).any(|logged| addresses_of(me).any(|current| current == logged)),
        None => !is_only_voter && !has_same_broker_address(context, image),
    }
}

fn addresses_of(peer: &Peer) -> impl Iterator<Item = &Address> {
    peer.listeners.iter().map(|(_, address)| address).chain([&peer.address])
}

/// Whether the node still listens where the other brokers last reached it.
fn has_same_broker_address(context: &DriverContext, image: &Image) -> bool {
    let Some(node) = image.node(context.me.node) else { return false };
    let Some(logged) = node.endpoint(&node.inter_broker_listener).or(node.endpoints.first()) else { return false };
    context.config.listeners.iter().any(|listener| {
        let host = if listener.advertised_host.is_empty() { &context.host_name } else { &listener.advertised_host };
        (host, listener.advertised_port) == (&logged.host, logged.port)
    })
}
