//! Hands a connection over to the service that another broker's handshake asks for.

use super::Shard;
use crate::protocol::transport::handshake::{Incoming, is_handshake};
use crate::protocol::wire::repair::RepairRequest;
use crate::protocol::wire::replicate::Push;
use crate::protocol::wire::txn_rpc::TxnRequests;
use crate::security::Principal;

#[derive(Clone, Copy, Debug)]
pub enum PeerService {
    Replication,
    Repair,
    TxnRpc,
}

impl PeerService {
    /// `None` if the frame is not a broker's handshake.
    pub fn requested_by(frame: &[u8]) -> Option<Self> {
        match frame {
            _ if is_handshake::<Push>(frame) => Some(Self::Replication),
            _ if is_handshake::<RepairRequest>(frame) => Some(Self::Repair),
            _ if is_handshake::<TxnRequests>(frame) => Some(Self::TxnRpc),
            _ => None,
        }
    }

    pub(super) fn spawn(self, shard: &Shard, incoming: Incoming<Principal>) {
        match self {
            Self::Replication => shard.host().spawn(shard.replication.clone().serve_leader(incoming)),
            Self::Repair => shard.host().spawn(shard.replication.clone().serve_repair(incoming)),
            Self::TxnRpc => shard.host().spawn(shard.api.rpc.clone().serve_connection(incoming)),
        }
    }
}
