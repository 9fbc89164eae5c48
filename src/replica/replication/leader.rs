//! A leader's connection to one follower: it connects, builds pushes from its partition senders, and reconnects.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Context;
use std::time::Duration;

use futures_lite::future;

use super::backlog::{Backlog, BacklogRead, Lane, READ_BYTES, ReadState};
use super::sender::{NextAction, PartitionSender, PushBuilder};
use super::{PUSH_BYTES, Replication};
use crate::cluster::metadata::BrokerState;
use crate::model::{BrokerEpoch, BrokerId, Map};
use crate::protocol::transport::handshake::{self, Established};
use crate::protocol::transport::{Disconnect, PeerChannel, ReconnectBackoff, until_disconnect};
use crate::protocol::wire::replicate::{Push, Report};
use crate::protocol::wire::{self, Writer};
use crate::replica::manager::ThrottleDirection;
use crate::replica::partition::{Partition, ReadyQueue, ReplicationHandle};
use crate::storage::ReadError;

/// The bounds of the reconnect backoff. A new image ends it early.
const BACKOFF_MIN: Duration = Duration::from_millis(10);
const BACKOFF_MAX: Duration = Duration::from_secs(1);
/// These bound a push that has few records.
const STREAMS_PER_PUSH: usize = 4096;
const READS_PER_PUSH: usize = 128;
/// The approximate encoded size of an update with one batch.
const UPDATE_BYTES: usize = 128;

pub struct LeaderConnection {
    follower: BrokerId,
    ready: Rc<ReadyQueue>,
    senders: RefCell<Map<u32, PartitionSender>>,
    next_stream_id: Cell<u32>,
}

impl LeaderConnection {
    pub fn start(peers: &Rc<Replication>, follower: BrokerId) -> Rc<Self> {
        let connection =
            Rc::new(Self { follower, ready: Rc::default(), senders: RefCell::default(), next_stream_id: Cell::new(0) });
        let (peers, task) = (peers.clone(), connection.clone());
        peers.broker.host.clone().spawn(async move {
            future::or(peers.stopped.until(|| peers.has_stopped.get()), task.run(&peers)).await;
            peers.leader_connections.borrow_mut().swap_remove(&follower);
        });
        connection
    }

    pub fn add_sender(&self, partition: &Rc<Partition>) -> Rc<ReplicationHandle> {
        let stream_id = self.next_stream_id.replace(self.next_stream_id.get().wrapping_add(1));
        let handle = ReplicationHandle::new(self.follower, &self.ready, stream_id);
        self.senders.borrow_mut().insert(stream_id, PartitionSender::new(partition, handle.clone(), stream_id));
        handle
    }

    /// Returns when no sender is left.
    async fn run(&self, peers: &Replication) {
        let (host, mut backoff) = (&peers.broker.host, ReconnectBackoff::new(BACKOFF_MIN, BACKOFF_MAX));
        loop {
            let began = host.now();
            let ended = match self.connect(peers).await {
                Ok(established) => PushSession::new(peers, self, established).run().await,
                Err(cause) => cause,
            };
            if ended.should_log() {
                peers.warn(format_args!("replication to broker {} is interrupted: {ended}", self.follower));
            }
            if !self.reset() {
                return;
            }
            let delay = backoff.delay_after(host.now() - began, &ended);
            host.timeout_at(host.now() + delay, peers.until_new_image()).await;
        }
    }

    async fn connect(&self, peers: &Replication) -> Result<Established, Disconnect> {
        self.check_unfenced(peers)?;
        handshake::connect::<Push>(&*peers.broker, &peers.reports, self.follower).await
    }

    /// The leader initiates the connection, and so never learns the follower's principal. The controller does, and
    /// keeps a node fenced if it lacks ClusterAction.
    fn check_unfenced(&self, peers: &Replication) -> Result<(), Disconnect> {
        if peers.broker.image().broker_state(self.follower) == BrokerState::Fenced {
            Err(Disconnect::Closed)
        } else {
            Ok(())
        }
    }

    /// Returns whether any sender is left.
    fn reset(&self) -> bool {
        while self.ready.next().is_some() {}
        let mut senders = self.senders.borrow_mut();
        senders.retain(|_, sender| sender.handle.is_valid());
        for sender in senders.values_mut() {
            sender.read_state = ReadState::NotNeeded;
            sender.handle.rearm();
            sender.on_reset(false);
            sender.reopen();
        }
        !senders.is_empty()
    }
}

/// One TCP connection of a [`LeaderConnection`].
struct PushSession<'a> {
    peers: &'a Replication,
    connection: &'a LeaderConnection,
    channel: PeerChannel,
    follower_epoch: BrokerEpoch,
    version: i16,
    builder: PushBuilder,
    backlog: Backlog,
    /// The streams to reopen at the next keepalive interval.
    backing_off: Vec<u32>,
}

impl<'a> PushSession<'a> {
    fn new(
        peers: &'a Replication,
        connection: &'a LeaderConnection,
        Established { channel, peer_epoch: follower_epoch, version, .. }: Established,
    ) -> Self {
        Self {
            peers,
            connection,
            channel,
            follower_epoch,
            version,
            builder: PushBuilder::default(),
            backlog: Backlog::new(),
            backing_off: Vec::new(),
        }
    }

    async fn run(mut self) -> Disconnect {
        until_disconnect(|cx| self.advance(cx)).await
    }

    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), Disconnect> {
        let senders = &mut *self.connection.senders.borrow_mut();
        let mut has_received = false;
        while let Some((frame, _)) = self.channel.poll_frame(cx)? {
            self.on_report(senders, wire::decode_response::<Push>(&frame, self.version)?.1);
            has_received = true;
        }
        let needs_keepalive = self.channel.poll_keepalive(cx)?;
        if needs_keepalive {
            self.on_keepalive(senders)?;
        }
        self.connection.ready.register_waker(cx);
        // Yield first, so that what a report has committed reaches producers and consumers before the next push is
        // built.
        if has_received && !needs_keepalive && self.connection.ready.len() > 0 {
            cx.waker().wake_by_ref();
            return Ok(());
        }
        if !self.channel.poll_flush(cx)? {
            return Ok(());
        }
        self.serve_ready(senders);
        self.serve_backlog(cx, senders);
        if needs_keepalive || self.builder.push != Push::default() {
            self.send();
        }
        if self.channel.poll_flush(cx)? && self.connection.ready.len() > 0 {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    fn on_report(&mut self, senders: &mut Map<u32, PartitionSender>, report: Report) {
        let (now, broker_epoch) = (self.peers.broker.host.now(), self.follower_epoch);
        for ack in &report.acks {
            senders.get_mut(&ack.stream_id).into_iter().for_each(|sender| sender.on_ack(now, broker_epoch, ack));
        }
        for reset in &report.resets {
            if let Some(sender) = senders.get_mut(&reset.stream_id).filter(|sender| !sender.is_backing_off()) {
                sender.on_reset(reset.is_unfit);
                self.backing_off.push(reset.stream_id);
            }
        }
        for position in &report.positions {
            if let Some(sender) = senders.get_mut(&position.stream_id).filter(|sender| !sender.is_backing_off()) {
                sender.on_log_state(now, broker_epoch, position, &mut self.builder.push);
                self.backing_off.extend(sender.is_backing_off().then_some(position.stream_id));
            }
        }
    }

    fn on_keepalive(&mut self, senders: &mut Map<u32, PartitionSender>) -> Result<(), Disconnect> {
        for stream_id in self.backing_off.drain(..) {
            senders.get_mut(&stream_id).into_iter().for_each(PartitionSender::reopen);
        }
        let image = self.peers.broker.image();
        let node = image.node_with(self.connection.follower);
        let is_replaced = node.is_none_or(|node| node.broker_epoch > self.follower_epoch);
        if senders.is_empty() || is_replaced {
            Err(Disconnect::Closed)
        } else {
            self.connection.check_unfenced(self.peers)
        }
    }

    fn serve_ready(&mut self, senders: &mut Map<u32, PartitionSender>) {
        for _ in 0..self.connection.ready.len().min(STREAMS_PER_PUSH) {
            let Some(room) = PUSH_BYTES.checked_sub(self.builder.record_bytes).filter(|&room| room > 0) else { return };
            let stream_id = self.connection.ready.next().expect("it was counted");
            let Some(sender) = senders.get_mut(&stream_id) else { continue };
            sender.handle.rearm();
            if !sender.handle.is_valid() {
                senders.swap_remove(&stream_id);
                self.builder.push.closed.push(stream_id);
                continue;
            }
            match sender.serve(&mut self.builder, room) {
                NextAction::NextPush => sender.handle.wake(),
                NextAction::Backlog => self.backlog.add(&self.peers.broker, stream_id, sender),
                NextAction::Nothing => {}
            }
        }
    }

    fn serve_backlog(&mut self, cx: &mut Context<'_>, senders: &mut Map<u32, PartitionSender>) {
        // Include one read even in a full push, or live batches could starve the backlog.
        for nth in 0..READS_PER_PUSH {
            if nth > 0 && self.builder.record_bytes + READ_BYTES > PUSH_BYTES {
                break;
            }
            let Some(read) = self.backlog.poll_read(cx, &self.peers.broker, senders) else { return };
            if let Some(sender) = senders.get_mut(&read.stream_id) {
                self.on_read(sender, read);
            }
        }
        cx.waker().wake_by_ref();
    }

    fn on_read(&mut self, sender: &mut PartitionSender, read: BacklogRead) {
        let broker = &self.peers.broker;
        sender.read_state = ReadState::NotNeeded;
        match read.result {
            Ok(reading) => {
                let bytes = sender.on_read(&mut self.builder, read.from, &reading, read.charge);
                if read.lane == Lane::Throttled
                    && broker.is_throttled(&sender.partition, ThrottleDirection::Sending, broker.id)
                {
                    broker.count_throttled(ThrottleDirection::Sending, bytes);
                }
            }
            Err(ReadError::Deleted) => sender.handle.wake(),
            Err(error) => {
                self.peers.warn(format_args!("broker {} cannot catch up: {error}", self.connection.follower));
                if !sender.is_backing_off() {
                    sender.on_reset(false);
                    self.backing_off.push(read.stream_id);
                }
            }
        }
    }

    fn send(&mut self) {
        let PushBuilder { push, parts, record_bytes } = &mut self.builder;
        let mut frame = Writer::from(Vec::with_capacity(UPDATE_BYTES * push.updates.len()));
        wire::encode_request(&mut frame, self.version, 0, "", push);
        self.channel.push(frame, parts.drain(..));
        push.updates.clear();
        (*push, *record_bytes) = (Push { updates: std::mem::take(&mut push.updates), ..Push::default() }, 0);
    }
}
