//! The handshake of a connection between brokers: the two ends check each other, and negotiate a version.

use std::fmt::Display;
use std::marker::PhantomData;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future;

use super::{ChannelBuilder, ConnectTimeouts, Disconnect, PeerChannel};
use crate::host::{Host, Socket};
use crate::model::{BrokerEpoch, BrokerId, Uuid};
use crate::protocol::wire::replicate::{Handshake, HandshakeRequest, HandshakeResponse, PeerProtocol, Push};
use crate::protocol::wire::{self, RequestHeader};

/// TLS and SASL take up to six round trips.
const TIMEOUTS: ConnectTimeouts =
    ConnectTimeouts { tcp: Duration::from_secs(2), authentication: Duration::from_secs(5) };
/// How often a connection on another listener than this node's inter-broker listener is checked again.
const LISTENER_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What the handshake needs from this end's metadata and security settings.
pub trait LocalBroker {
    type Principal: Display;

    fn host(&self) -> &Host;
    fn identity(&self) -> BrokerIdentity;
    fn inter_broker_listener(&self) -> &str;
    /// Whether the broker is unfenced, and has registered this listener as its own inter-broker listener.
    fn connects_on(&self, broker: BrokerId, listener: &str) -> bool;
    /// The broker's host and port on this end's inter-broker listener.
    fn address_of(&self, broker: BrokerId) -> Option<(String, u16)>;
    /// `None` if the broker is not registered.
    fn broker_epoch_of(&self, broker: BrokerId) -> Option<BrokerEpoch>;
    /// Runs the client side of the inter-broker listener's TLS and SASL handshakes.
    async fn authenticate(&self, socket: Box<dyn Socket>, server_name: &str) -> Result<Box<dyn Socket>, Disconnect>;
    /// Whether the peer has ClusterAction on the cluster.
    fn is_authorized(&self, origin: &PeerOrigin<Self::Principal>) -> bool;
    /// Completes soon after the peer has lost that permission.
    async fn until_revoked(&self, origin: &PeerOrigin<Self::Principal>);
}

pub struct BrokerIdentity {
    pub cluster: Uuid,
    pub id: BrokerId,
    pub broker_epoch: BrokerEpoch,
}

/// What the listener knows about a connection.
pub struct PeerOrigin<Principal> {
    pub listener: Rc<str>,
    pub principal: Principal,
    pub address: IpAddr,
}

/// An authenticated connection that has sent a handshake, and awaits the response.
pub struct Incoming<Principal> {
    pub socket: Box<dyn Socket>,
    pub origin: PeerOrigin<Principal>,
    pub handshake: Bytes,
}

/// A connection after its handshake.
pub struct Established {
    pub channel: PeerChannel,
    pub peer: BrokerId,
    pub peer_epoch: BrokerEpoch,
    pub version: i16,
}

pub fn is_handshake<P: PeerProtocol>(frame: &[u8]) -> bool {
    frame.starts_with(&P::HANDSHAKE_KEY.to_be_bytes())
}

/// The broker that a handshake is for. The request is the same in every protocol.
pub fn addressee(handshake: &Bytes) -> Option<BrokerId> {
    Some(wire::decode_request::<Handshake<Push>>(handshake).ok()?.0.to)
}

pub async fn connect<P: PeerProtocol>(
    local: &impl LocalBroker,
    channels: &ChannelBuilder,
    to: BrokerId,
) -> Result<Established, Disconnect> {
    let (address, port) = local.address_of(to).ok_or_else(|| {
        let listener = local.inter_broker_listener();
        Disconnect::Refused(format!("it has no listener named {listener}; see inter.broker.listener.name"))
    })?;
    let authenticate = async |socket| local.authenticate(socket, &address).await;
    let mut channel = channels.build(super::connect(local.host(), (&address, port), TIMEOUTS, authenticate).await?);

    let BrokerIdentity { cluster, id: from, broker_epoch } = local.identity();
    let (min_version, max_version) = P::VERSIONS.into_inner();
    let request = HandshakeRequest { cluster, from, broker_epoch, to, min_version, max_version };
    match channel.call(0, &Handshake::<P>(request, PhantomData)).await? {
        HandshakeResponse { error: Some(reason), .. } => Err(Disconnect::Refused(reason)),
        HandshakeResponse { error: None, broker_epoch: peer_epoch, version } => {
            Ok(Established { channel, peer: to, peer_epoch, version })
        }
    }
}

/// Responds to the handshake, and then runs `serve` until it ends or the peer loses its permission. Returns the peer
/// and why the connection ended, or `None` if the handshake failed, which the other end reports.
pub async fn accept<P: PeerProtocol, L: LocalBroker>(
    local: &L,
    channels: &ChannelBuilder,
    Incoming { socket, origin, handshake }: Incoming<L::Principal>,
    serve: impl AsyncFnOnce(Established) -> Disconnect,
) -> Option<(BrokerId, Disconnect)> {
    let header = RequestHeader::peek(&handshake).ok()?;
    let request = wire::decode_request::<Handshake<P>>(&handshake).ok()?.0;
    let response = match negotiate::<P, L>(local, &origin, &request) {
        Ok(version) => HandshakeResponse { error: None, broker_epoch: local.identity().broker_epoch, version },
        Err(reason) => HandshakeResponse { error: Some(reason), ..Default::default() },
    };
    let mut channel = channels.build(socket);
    channel.push_response::<Handshake<P>>(header, &response);
    if channel.flush().await.is_err() || response.error.is_some() {
        return None;
    }
    let revoked = async {
        local.until_revoked(&origin).await;
        Disconnect::Unauthorized(format!("{} has lost ClusterAction on the cluster", origin.principal))
    };
    let (peer, peer_epoch, version) = (request.from, request.broker_epoch, response.version);
    let ended = future::or(revoked, until_listener_is_refused(local, &origin.listener, peer));
    Some((peer, future::or(ended, serve(Established { channel, peer, peer_epoch, version })).await))
}

/// Without an authorizer, only this keeps the clients of other listeners from acting as brokers. The peer's own choice
/// counts too, so that `inter.broker.listener.name` can change one node at a time. That comes from its registration,
/// which only the quorum can write.
fn accepts_on(local: &impl LocalBroker, listener: &str, peer: BrokerId) -> bool {
    listener == local.inter_broker_listener() || local.connects_on(peer, listener)
}

async fn until_listener_is_refused(local: &impl LocalBroker, listener: &str, peer: BrokerId) -> Disconnect {
    if listener == local.inter_broker_listener() {
        return future::pending().await;
    }
    while accepts_on(local, listener, peer) {
        local.host().sleep(LISTENER_CHECK_INTERVAL).await;
    }
    Disconnect::Closed
}

/// Returns the version to use, or the reason for refusing, worded for the other end's log.
fn negotiate<P: PeerProtocol, L: LocalBroker>(
    local: &L,
    origin: &PeerOrigin<L::Principal>,
    request: &HandshakeRequest,
) -> Result<i16, String> {
    let (me, listener) = (local.identity(), local.inter_broker_listener());
    let version = request.max_version.min(*P::VERSIONS.end());
    if !local.is_authorized(origin) {
        Err(format!("{} lacks ClusterAction on the cluster; see super.users", origin.principal))
    } else if !accepts_on(local, &origin.listener, request.from) {
        Err(format!(
            "it takes {} on the listener {listener} only, or on the one that an unfenced broker has registered; see \
             inter.broker.listener.name",
            P::NAME
        ))
    } else if request.cluster != me.cluster {
        Err(format!("it belongs to another cluster than {}", request.cluster))
    } else if request.to != me.id {
        Err(format!("broker {} answers at its address; see advertised.listeners", me.id))
    } else if version < request.min_version.max(*P::VERSIONS.start()) {
        Err(format!("it speaks only versions {:?} of {}", P::VERSIONS, P::NAME))
    } else if local.broker_epoch_of(request.from).is_none_or(|registered| registered > request.broker_epoch) {
        Err(format!("it does not know broker {} with broker epoch {}", request.from, request.broker_epoch))
    } else {
        Ok(version)
    }
}
