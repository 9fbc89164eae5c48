//! How a connection between brokers begins: the two ends check each other, and settle a version.

use std::future::poll_fn;
use std::io;
use std::marker::PhantomData;
use std::net::IpAddr;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;

use super::channel::{Break, Channel};
use crate::host::{Socket, SocketOptions};
use crate::model::BrokerId;
use crate::protocol::wire::replicate::{Conversation, Greeting, Opener, Welcome};
use crate::protocol::wire::{self, RequestHeader, Writer};
use crate::replica::manager::Broker;
use crate::security::Principal;

const PATIENCE: Duration = Duration::from_secs(2);
/// TLS and SASL take up to six round trips.
const INTRODUCTION_PATIENCE: Duration = Duration::from_secs(5);

/// What is known of a connection before its greeting.
pub struct Origin {
    pub listener: Rc<str>,
    pub principal: Principal,
    pub address: IpAddr,
}

impl Origin {
    fn is_allowed(&self, broker: &Broker) -> bool {
        broker.security.allows_as_peer(&broker.host, broker.image().acls(), &self.principal, self.address)
    }

    /// Completes once it may no longer speak as a broker.
    pub async fn until_revoked(&self, broker: &Broker) -> Break {
        broker.security.authorizer.until_revoked(&broker.host, &self.principal, || self.is_allowed(broker)).await;
        Break::Refused(format!("{} has lost ClusterAction on the cluster", self.principal))
    }
}

pub fn opens<C: Conversation>(frame: &[u8]) -> bool {
    frame.starts_with(&C::GREETING_KEY.to_be_bytes())
}

pub async fn dial<C: Conversation>(
    broker: &Broker,
    to: BrokerId,
    channel: impl FnOnce(Box<dyn Socket>) -> Channel,
) -> Result<(Channel, Welcome), Break> {
    let image = broker.image();
    let listener = &broker.config.cluster.inter_broker_listener;
    let unlisted = || Break::Refused(format!("it has no listener named {listener}; see inter.broker.listener.name"));
    let (address, port) = image.address(to, listener).ok_or_else(unlisted)?;
    let connect =
        broker.host.connect(address, port, SocketOptions { send_buffer: None, receive_buffer: None, backlog: 0 });
    let (host, late) = (&broker.host, || io::Error::from(io::ErrorKind::TimedOut));
    let socket = host.until(host.now() + PATIENCE, connect).await.ok_or_else(late)??;
    let introduction = broker.security.introduce(host, &broker.config, listener, socket, address);
    let mut channel =
        channel(host.until(host.now() + INTRODUCTION_PATIENCE, introduction).await.ok_or(Break::Silent)??);

    let (min_version, max_version) = C::VERSIONS.into_inner();
    let (cluster, from, incarnation) = (image.cluster_id(), broker.id, broker.incarnation);
    let mut frame = Writer::default();
    let greeting = Greeting { cluster, from, incarnation, to, min_version, max_version };
    wire::encode_request(&mut frame, 0, 0, "", &Opener::<C>(greeting, PhantomData));
    channel.outbound.push_frames(frame);
    let reply = channel.exchange().await?;
    let (_, mut welcome) = wire::decode_response::<Opener<C>>(&reply, 0)?;
    welcome.refusal.take().map_or(Ok((channel, welcome)), |refusal| Err(Break::Refused(refusal)))
}

/// Returns the caller and the version, if it is welcome.
pub async fn answer<C: Conversation>(
    broker: &Broker,
    channel: &mut Channel,
    origin: &Origin,
    frame: &Bytes,
) -> Option<(BrokerId, i16)> {
    let header = RequestHeader::peek(frame).ok()?;
    let greeting = wire::decode_request::<Opener<C>>(frame).ok()?.0;
    let version = check::<C>(broker, origin, &greeting);
    let welcome = match &version {
        Ok(version) => Welcome { refusal: None, incarnation: broker.incarnation, version: *version },
        Err(refusal) => Welcome { refusal: Some(refusal.clone()), ..Default::default() },
    };
    let mut reply = Writer::default();
    wire::encode_response::<Opener<C>>(&mut reply, header, &welcome);
    channel.outbound.push_frames(reply);
    let sent = poll_fn(|cx| match channel.poll_beat(cx).and_then(|_| channel.flush(cx)) {
        Ok(false) => Poll::Pending,
        outcome => Poll::Ready(outcome),
    });
    sent.await.ok()?;
    Some((greeting.from, version.ok()?))
}

fn check<C: Conversation>(broker: &Broker, origin: &Origin, greeting: &Greeting) -> Result<i16, String> {
    let (image, expected) = (broker.image(), &broker.config.cluster.inter_broker_listener);
    let version = greeting.max_version.min(*C::VERSIONS.end());
    let sender = greeting.from.split().and_then(|(node, shard)| image.node(node).filter(|it| shard.0 < it.cores));
    if !origin.is_allowed(broker) {
        Err(format!("{} lacks ClusterAction on the cluster; see super.users", origin.principal))
    } else if *origin.listener != **expected {
        Err(format!("it takes {} on the listener {expected} only; see inter.broker.listener.name", C::NAME))
    } else if greeting.cluster != image.cluster_id() {
        Err(format!("it belongs to another cluster than {}", greeting.cluster))
    } else if greeting.to != broker.id {
        Err(format!("broker {} answers at its address; see advertised.listeners", broker.id))
    } else if version < greeting.min_version.max(*C::VERSIONS.start()) {
        Err(format!("it speaks only versions {:?} of {}", C::VERSIONS, C::NAME))
    } else if sender.is_none_or(|node| node.incarnation > greeting.incarnation) {
        Err(format!("it does not know broker {} as incarnation {}", greeting.from, greeting.incarnation))
    } else {
        Ok(version)
    }
}
