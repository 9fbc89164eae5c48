//! Hands a connection over to the service that another broker's handshake asks for, on the shard that it names.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;

use super::Shard;
use crate::config::AdvertisedBrokers;
use crate::host::DetachedSocket;
use crate::host::mailbox::{self, Receiver, Sender};
use crate::protocol::transport::handshake::{Incoming, PeerOrigin, addressee, is_handshake};
use crate::protocol::wire::coordinator_rpc::RpcRequests;
use crate::protocol::wire::repair::RepairRequest;
use crate::protocol::wire::replicate::Push;
use crate::security::Principal;

/// Beyond this many connections that wait for one shard, a new one is closed, and its broker connects again.
const QUEUED_PEERS_MAX: usize = 1024;

/// An [`Incoming`] on its way to another shard.
struct DetachedPeer {
    service: PeerService,
    socket: DetachedSocket,
    listener: String,
    principal: Principal,
    address: IpAddr,
    handshake: Bytes,
}

/// One queue for each shard of the node.
#[derive(Clone)]
pub struct PeerQueues(Arc<[(Sender<DetachedPeer>, Receiver<DetachedPeer>)]>);

impl PeerQueues {
    pub fn new(cores: usize) -> Self {
        Self((0..cores).map(|_| mailbox::queue(QUEUED_PEERS_MAX)).collect())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum PeerService {
    Replication,
    Repair,
    CoordinatorRpc,
}

impl PeerService {
    /// `None` if the frame is not a broker's handshake.
    pub fn requested_by(frame: &[u8]) -> Option<Self> {
        match frame {
            _ if is_handshake::<Push>(frame) => Some(Self::Replication),
            _ if is_handshake::<RepairRequest>(frame) => Some(Self::Repair),
            _ if is_handshake::<RpcRequests>(frame) => Some(Self::CoordinatorRpc),
            _ => None,
        }
    }

    fn spawn(self, shard: &Shard, incoming: Incoming<Principal>) {
        match self {
            Self::Replication => shard.host().spawn(shard.replication.clone().serve_leader(incoming)),
            Self::Repair => shard.host().spawn(shard.replication.clone().serve_repair(incoming)),
            Self::CoordinatorRpc => shard.host().spawn(shard.api.rpc.clone().serve_connection(incoming)),
        }
    }
}

impl Shard {
    /// Behind one port, a broker's connection may have come to any core. It moves, so that replicated records never
    /// cross cores.
    pub(super) fn serve_peer(&self, service: PeerService, incoming: Incoming<Principal>) {
        let broker = &self.api.broker;
        let is_shared = broker.config.advertised_brokers(&incoming.origin.listener) == AdvertisedBrokers::Nodes;
        let other =
            addressee(&incoming.handshake).filter(|&to| is_shared && to.node == broker.id.node && to != broker.id);
        let Some((queue, _)) = other.and_then(|to| self.peers.0.get(usize::from(to.shard.0))) else {
            return service.spawn(self, incoming);
        };
        let Incoming { mut socket, origin: PeerOrigin { listener, principal, address }, handshake } = incoming;
        match socket.detach() {
            Ok(socket) => {
                let listener = listener.to_string();
                queue.try_send(DetachedPeer { service, socket, listener, principal, address, handshake });
            }
            Err(error) => self.warn(format_args!("cannot move a broker's connection to its core: {error}")),
        }
    }

    /// Never completes.
    pub(super) async fn take_over_peers(&self) {
        let (_, queue) = &self.peers.0[usize::from(self.api.broker.id.shard.0)];
        while let Ok(DetachedPeer { service, socket, listener, principal, address, handshake }) = queue.receive().await
        {
            let origin = PeerOrigin { listener: listener.into(), principal, address };
            service.spawn(self, Incoming { socket: socket(self.host()), origin, handshake });
        }
    }
}
