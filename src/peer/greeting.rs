//! How a replication connection begins: the two ends check each other, and settle a version.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;

use super::Peers;
use super::channel::{Break, Channel};
use crate::broker::Broker;
use crate::host::SocketOptions;
use crate::model::BrokerId;
use crate::wire::replicate::{Greeting, Push, Welcome};
use crate::wire::{self, Request, RequestHeader, Writer};

const PATIENCE: Duration = Duration::from_secs(2);

pub async fn dial(peers: &Peers, follower: BrokerId) -> Result<(Channel, Welcome), Break> {
    let (broker, image) = (&peers.broker, peers.broker.image());
    let listener = &broker.config.cluster.inter_broker_listener;
    let unlisted = || Break::Refused(format!("it has no listener named {listener}; see inter.broker.listener.name"));
    let (address, port) = image.address(follower, listener).ok_or_else(unlisted)?;
    let connect =
        broker.host.connect(address, port, SocketOptions { send_buffer: None, receive_buffer: None, backlog: 0 });
    let socket = broker.host.until(broker.host.now() + PATIENCE, connect).await;
    let mut channel =
        Channel::new(&broker.host, &peers.reports, socket.unwrap_or(Err(io::ErrorKind::TimedOut.into()))?);

    let (min_version, max_version) = Push::VERSIONS.into_inner();
    let (cluster, leader, incarnation) = (image.cluster_id(), broker.id, broker.incarnation);
    let mut frame = Writer::default();
    let greeting = Greeting { cluster, leader, incarnation, follower, min_version, max_version };
    wire::encode_request(&mut frame, 0, 0, "", &greeting);
    channel.outbound.push_frames(frame);
    let (reply, _) = poll_fn(|cx| {
        let reply = channel.flush(cx).and(channel.poll_beat(cx)).and_then(|_| channel.poll_frame(cx));
        reply.transpose().map_or(Poll::Pending, Poll::Ready)
    })
    .await?;
    let (_, mut welcome) = wire::decode_response::<Greeting>(&reply, 0)?;
    welcome.refusal.take().map_or(Ok((channel, welcome)), |refusal| Err(Break::Refused(refusal)))
}

/// Returns the leader and the version, if it is welcome.
pub async fn answer(peers: &Peers, channel: &mut Channel, listener: &str, frame: &Bytes) -> Option<(BrokerId, i16)> {
    let (broker, header) = (&peers.broker, RequestHeader::peek(frame).ok()?);
    let greeting = wire::decode_request::<Greeting>(frame).ok()?;
    let version = check(broker, listener, &greeting);
    let welcome = match &version {
        Ok(version) => Welcome { refusal: None, incarnation: broker.incarnation, version: *version },
        Err(refusal) => Welcome { refusal: Some(refusal.clone()), ..Default::default() },
    };
    let mut reply = Writer::default();
    wire::encode_response::<Greeting>(&mut reply, header, &welcome);
    channel.outbound.push_frames(reply);
    let sent = poll_fn(|cx| match channel.poll_beat(cx).and_then(|_| channel.flush(cx)) {
        Ok(false) => Poll::Pending,
        outcome => Poll::Ready(outcome),
    });
    sent.await.ok().filter(|_| !peers.has_stopped.get())?;
    Some((greeting.leader, version.ok()?))
}

fn check(broker: &Broker, listener: &str, greeting: &Greeting) -> Result<i16, String> {
    let (image, expected) = (broker.image(), &broker.config.cluster.inter_broker_listener);
    let version = greeting.max_version.min(*Push::VERSIONS.end());
    let sender = greeting.leader.split().and_then(|(node, shard)| image.node(node).filter(|it| shard.0 < it.cores));
    if listener != expected {
        Err(format!("it takes replication on the listener {expected} only; see inter.broker.listener.name"))
    } else if greeting.cluster != image.cluster_id() {
        Err(format!("it belongs to another cluster than {}", greeting.cluster))
    } else if greeting.follower != broker.id {
        Err(format!("broker {} answers at its address; see advertised.listeners", broker.id))
    } else if version < greeting.min_version.max(*Push::VERSIONS.start()) {
        Err(format!("it speaks only versions {:?} of replication", Push::VERSIONS))
    } else if sender.is_none_or(|node| node.incarnation > greeting.incarnation) {
        Err(format!("it does not know broker {} as incarnation {}", greeting.leader, greeting.incarnation))
    } else {
        Ok(version)
    }
}
