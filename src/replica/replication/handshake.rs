//! The handshake of a connection between brokers: the two ends check each other, and negotiate a version.

use std::future::poll_fn;
use std::io;
use std::marker::PhantomData;
use std::net::IpAddr;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;

use super::channel::{Disconnect, PeerChannel};
use crate::host::{Socket, SocketOptions};
use crate::model::BrokerId;
use crate::protocol::wire::replicate::{Handshake, HandshakeRequest, HandshakeResponse, PeerProtocol};
use crate::protocol::wire::{self, RequestHeader, Writer};
use crate::replica::manager::ReplicaManager;
use crate::security::Principal;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// TLS and SASL take up to six round trips.
const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(5);

/// What is known about a connection before its handshake.
pub struct PeerOrigin {
    pub listener: Rc<str>,
    pub principal: Principal,
    pub address: IpAddr,
}

impl PeerOrigin {
    fn is_allowed(&self, broker: &ReplicaManager) -> bool {
        broker.security.allows_as_peer(&broker.host, broker.image().acls(), &self.principal, self.address)
    }

    /// Completes once the principal has lost ClusterAction.
    pub async fn until_revoked(&self, broker: &ReplicaManager) -> Disconnect {
        broker.security.authorizer.until_revoked(&broker.host, &self.principal, || self.is_allowed(broker)).await;
        Disconnect::Refused(format!("{} has lost ClusterAction on the cluster", self.principal))
    }
}

pub fn is_handshake<C: PeerProtocol>(frame: &[u8]) -> bool {
    frame.starts_with(&C::HANDSHAKE_KEY.to_be_bytes())
}

pub async fn connect<C: PeerProtocol>(
    broker: &ReplicaManager,
    to: BrokerId,
    channel: impl FnOnce(Box<dyn Socket>) -> PeerChannel,
) -> Result<(PeerChannel, HandshakeResponse), Disconnect> {
    let image = broker.image();
    let listener = &broker.config.cluster.inter_broker_listener;
    let unlisted =
        || Disconnect::Refused(format!("it has no listener named {listener}; see inter.broker.listener.name"));
    let (address, port) = image.address(to, listener).ok_or_else(unlisted)?;
    let connecting =
        broker.host.connect(address, port, SocketOptions { send_buffer: None, receive_buffer: None, backlog: 0 });
    let (host, late) = (&broker.host, || io::Error::from(io::ErrorKind::TimedOut));
    let socket = host.timeout_at(host.now() + CONNECT_TIMEOUT, connecting).await.ok_or_else(late)??;
    let authentication = broker.security.client_handshake(host, &broker.config, listener, socket, address);
    let mut channel = channel(
        host.timeout_at(host.now() + AUTHENTICATION_TIMEOUT, authentication).await.ok_or(Disconnect::TimedOut)??,
    );

    let (min_version, max_version) = C::VERSIONS.into_inner();
    let (cluster, from, broker_epoch) = (image.cluster_id(), broker.id, broker.broker_epoch);
    let mut frame = Writer::default();
    let handshake = HandshakeRequest { cluster, from, broker_epoch, to, min_version, max_version };
    wire::encode_request(&mut frame, 0, 0, "", &Handshake::<C>(handshake, PhantomData));
    channel.outbound.push_frames(frame);
    let reply = channel.exchange().await?;
    let (_, mut response) = wire::decode_response::<Handshake<C>>(&reply, 0)?;
    response.error.take().map_or(Ok((channel, response)), |reason| Err(Disconnect::Refused(reason)))
}

/// Returns the peer's broker id and the negotiated version, if the handshake is accepted.
pub async fn accept<C: PeerProtocol>(
    broker: &ReplicaManager,
    channel: &mut PeerChannel,
    origin: &PeerOrigin,
    frame: &Bytes,
) -> Option<(BrokerId, i16)> {
    let header = RequestHeader::peek(frame).ok()?;
    let handshake = wire::decode_request::<Handshake<C>>(frame).ok()?.0;
    let version = check::<C>(broker, origin, &handshake);
    let response = match &version {
        Ok(version) => HandshakeResponse { error: None, broker_epoch: broker.broker_epoch, version: *version },
        Err(reason) => HandshakeResponse { error: Some(reason.clone()), ..Default::default() },
    };
    let mut reply = Writer::default();
    wire::encode_response::<Handshake<C>>(&mut reply, header, &response);
    channel.outbound.push_frames(reply);
    let sent = poll_fn(|cx| match channel.poll_keepalive(cx).and_then(|_| channel.flush(cx)) {
        Ok(false) => Poll::Pending,
        result => Poll::Ready(result),
    });
    sent.await.ok()?;
    Some((handshake.from, version.ok()?))
}

fn check<C: PeerProtocol>(
    broker: &ReplicaManager,
    origin: &PeerOrigin,
    handshake: &HandshakeRequest,
) -> Result<i16, String> {
    let (image, expected) = (broker.image(), &broker.config.cluster.inter_broker_listener);
    let version = handshake.max_version.min(*C::VERSIONS.end());
    let sender = handshake.from.split().and_then(|(node, shard)| image.node(node).filter(|it| shard.0 < it.cores));
    if !origin.is_allowed(broker) {
        Err(format!("{} lacks ClusterAction on the cluster; see super.users", origin.principal))
    } else if *origin.listener != **expected {
        Err(format!("it takes {} on the listener {expected} only; see inter.broker.listener.name", C::NAME))
    } else if handshake.cluster != image.cluster_id() {
        Err(format!("it belongs to another cluster than {}", handshake.cluster))
    } else if handshake.to != broker.id {
        Err(format!("broker {} answers at its address; see advertised.listeners", broker.id))
    } else if version < handshake.min_version.max(*C::VERSIONS.start()) {
        Err(format!("it speaks only versions {:?} of {}", C::VERSIONS, C::NAME))
    } else if sender.is_none_or(|node| node.broker_epoch > handshake.broker_epoch) {
        Err(format!("it does not know broker {} with broker epoch {}", handshake.from, handshake.broker_epoch))
    } else {
        Ok(version)
    }
}
