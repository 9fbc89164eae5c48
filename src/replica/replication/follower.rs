//! A follower's connection from one leader: it applies pushes, and reports what has been written.

use std::pin::Pin;
use std::rc::Rc;
use std::task::Context;

use super::Replication;
use super::receiver::PartitionReceiver;
use crate::host::Sleep;
use crate::model::{BrokerId, Map, Set};
use crate::protocol::transport::handshake::Established;
use crate::protocol::transport::{Disconnect, PeerChannel, until_disconnect};
use crate::protocol::wire::replicate::{Batches, Push, Report};
use crate::protocol::wire::{self, Request, RequestHeader};
use crate::replica::manager::ThrottleDirection;
use crate::replica::partition::{AckLevel, DelayedProduce, ReadyQueue, ReplicationHandle};

/// Yield to the shard's other tasks after this many pushes.
const PUSHES_PER_YIELD: usize = 4;
/// The memory charged for a batch besides its bytes, for the queues on its way to the disk.
const UPDATE_OVERHEAD_BYTES: usize = 256;

pub async fn run(peers: &Replication, Established { channel, peer: leader, version, .. }: Established) -> Disconnect {
    let (ready, receivers, report, awaiting_metadata, throttled, throttle) = Default::default();
    let mut connection = FollowerConnection {
        peers,
        channel,
        leader,
        version,
        ready,
        receivers,
        report,
        awaiting_metadata,
        throttled,
        throttle,
        changes_seen: 0,
    };
    until_disconnect(|cx| connection.advance(cx)).await
}

struct FollowerConnection<'a> {
    peers: &'a Replication,
    channel: PeerChannel,
    leader: BrokerId,
    version: i16,
    ready: Rc<ReadyQueue>,
    receivers: Map<u32, PartitionReceiver>,
    report: Report,
    /// The streams that wait for the broker's partitions to change.
    awaiting_metadata: Set<u32>,
    changes_seen: u64,
    /// The streams whose acks wait for the throttle. The send window limits their leader meanwhile.
    throttled: Set<u32>,
    throttle: Option<Sleep>,
}

impl FollowerConnection<'_> {
    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), Disconnect> {
        self.take_pushes(cx)?;
        let needs_keepalive = self.channel.poll_keepalive(cx)?;
        self.ready.register_waker(cx);
        self.release_throttled(cx);
        if self.channel.poll_flush(cx)? {
            self.serve_ready(cx);
            if needs_keepalive || self.report != Report::default() {
                let header = RequestHeader { api_key: Push::KEY, api_version: self.version, correlation_id: 0 };
                self.channel.push_response::<Push>(header, &std::mem::take(&mut self.report));
                self.channel.poll_flush(cx)?;
            }
        }
        Ok(())
    }

    fn take_pushes(&mut self, cx: &mut Context<'_>) -> Result<(), Disconnect> {
        for _ in 0..PUSHES_PER_YIELD {
            if self.peers.memory.poll_room(cx).is_pending() {
                self.channel.reset_keepalive();
                return Ok(());
            }
            let Some((frame, footprint)) = self.channel.poll_frame(cx)? else { return Ok(()) };
            self.on_push(wire::decode_request::<Push>(&frame)?, footprint)?;
        }
        cx.waker().wake_by_ref();
        Ok(())
    }

    fn on_push(&mut self, push: Push, footprint: usize) -> Result<(), Disconnect> {
        let broker = &self.peers.broker;
        // Apply the latest image first, so that a replica with a new leader accepts nothing more from this one.
        broker.apply_pending_image();
        push.closed.iter().for_each(|receiver| drop(self.receivers.swap_remove(receiver)));
        for open in push.opens {
            let handle = ReplicationHandle::new(self.leader, &self.ready, open.stream_id);
            self.receivers.insert(open.stream_id, PartitionReceiver::new(open, handle));
        }
        if self
            .receivers
            .len()
            .max(self.awaiting_metadata.len())
            .max(self.ready.len() / 2)
            .max(self.report.resets.len())
            > self.peers.streams_max
        {
            return Err(Disconnect::Refused("it opens more partitions than a core can have".into()));
        }
        for truncation in &push.truncations {
            self.receivers
                .get_mut(&truncation.stream_id)
                .into_iter()
                .for_each(|receiver| receiver.on_truncate(truncation));
        }
        for restart in &push.restarts {
            self.receivers.get_mut(&restart.stream_id).into_iter().for_each(|receiver| receiver.on_restart(restart));
        }
        let memory = self.peers.memory.charge(footprint + UPDATE_OVERHEAD_BYTES * push.updates.len());
        let (now, delayed) = (broker.host.wall_time(), DelayedProduce::new(AckLevel::Written, memory, 0));
        for update in push.updates {
            let (stream_id, has_batches) =
                (update.stream_id, matches!(&update.batches, Batches::Received(it) if !it.is_empty()));
            let Some(receiver) = self.receivers.get_mut(&stream_id) else { continue };
            if let (true, Batches::Received(batches), Some(partition)) =
                (update.is_backlog, &update.batches, receiver.copying())
                && broker.is_throttled(partition, ThrottleDirection::Receiving, broker.id)
            {
                broker.count_throttled(ThrottleDirection::Receiving, batches.len());
                self.throttled.extend((!std::mem::replace(&mut receiver.is_throttled, true)).then_some(stream_id));
            } else if has_batches && std::mem::take(&mut receiver.is_throttled) {
                receiver.handle.wake();
            }
            if let Err(mismatch) = receiver.on_update(update, now, &delayed) {
                self.peers.warn(format_args!("replication from broker {} starts again: {mismatch}", self.leader));
                receiver.reset(&mut self.report);
                self.receivers.swap_remove(&stream_id);
            }
        }
        Ok(())
    }

    fn release_throttled(&mut self, cx: &mut Context<'_>) {
        if self.throttled.is_empty() {
            return;
        }
        self.throttle = self.peers.broker.throttle_delay(ThrottleDirection::Receiving);
        if self.throttle.as_mut().is_none_or(|pause| Pin::new(pause).poll(cx).is_ready()) {
            for stream_id in self.throttled.drain(..) {
                if let Some(receiver) = self.receivers.get_mut(&stream_id) {
                    receiver.is_throttled = false;
                    receiver.handle.wake();
                }
            }
        }
    }

    fn serve_ready(&mut self, cx: &Context<'_>) {
        let broker = &self.peers.broker;
        if std::mem::replace(&mut self.changes_seen, broker.changes()) != broker.changes() {
            self.awaiting_metadata
                .drain(..)
                .filter_map(|stream_id| self.receivers.get(&stream_id))
                .for_each(|receiver| receiver.handle.wake());
        }
        // A stream that becomes ready again goes into the next report, because a report's acks take effect before its
        // log states.
        for _ in 0..self.ready.len() {
            let stream_id = self.ready.next().expect("it was counted");
            let Some(receiver) = self.receivers.get_mut(&stream_id) else { continue };
            receiver.handle.rearm();
            if !receiver.serve(broker, &mut self.report) {
                self.receivers.swap_remove(&stream_id);
            } else if receiver.awaits_metadata() {
                self.awaiting_metadata.insert(stream_id);
            }
        }
        if self.ready.len() > 0 {
            cx.waker().wake_by_ref();
        }
        if !self.awaiting_metadata.is_empty() {
            broker.new_image.register(cx.waker());
        }
    }
}
