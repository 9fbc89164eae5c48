//! Hands work to the core that owns a partition or a coordinator, for listeners with one broker per node.
//!
//! A connection's own core reads its requests, and sends its responses. On each other core that it needs, it has a
//! [`ForwardedConnection`], which does the work in the order in which it was sent. Messages need no limit of their own:
//! each belongs to a request in progress, and those are bounded by the budgets of the connection's core.

mod calls;
mod connection;
mod replies;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

pub(super) use self::connection::Work;
use self::connection::{ForwardedConnection, WorkQueue};
use self::replies::{AnyReply, AwaitedReplies};
pub(super) use self::replies::{Replies, ReplyTo};
use super::{Api, Caller, CallerIdentity};
use crate::host::{Event, ForeignRefs, Host, ShardChannel, ShardEndpoint};
use crate::metrics;
use crate::model::{Map, Set, ShardId};

/// Yield to the shard's other tasks after receiving this many batches.
const BATCHES_PER_YIELD: usize = 64;

/// A connection's own core, and its number there.
type ConnectionKey = (ShardId, u64);

enum Message {
    Open(ConnectionKey, Box<CallerIdentity>),
    Work(ConnectionKey, Work),
    Close(ConnectionKey),
    Reply(u64, AnyReply),
    /// The core is stopping, and has no connections left.
    Drained(ShardId),
}

/// What the forwarders of one node share.
#[derive(Clone)]
pub struct ForwardingChannel(ShardChannel<Message>);

impl ForwardingChannel {
    pub fn new(cores: usize) -> Self {
        Self(ShardChannel::new(cores))
    }
}

/// One core's end of the forwarding, in both directions.
pub struct Forwarder {
    shard: ShardId,
    channel: ShardEndpoint<Message>,
    /// The frames and the records that other cores use in place.
    pub(super) foreign: ForeignRefs,
    awaited: AwaitedReplies,
    issued: Cell<u64>,
    /// The connections of other cores, until their tasks have ended.
    connections: RefCell<Map<ConnectionKey, Rc<WorkQueue>>>,
    drained_cores: Cell<u16>,
    is_stopped: Cell<bool>,
    /// Notified when a core has drained, and when a connection has ended.
    progress: Event,
}

impl Forwarder {
    pub fn new(channel: ForwardingChannel, shard: ShardId) -> Rc<Self> {
        let (foreign, awaited, issued, connections, drained_cores, is_stopped, progress) = Default::default();
        let channel = channel.0.into_endpoint(shard);
        Rc::new(Self { shard, channel, foreign, awaited, issued, connections, drained_cores, is_stopped, progress })
    }

    /// Starts the tasks that send and receive. They run until [`Self::stop`].
    pub fn start(self: &Rc<Self>, api: &Rc<Api>) {
        let (host, sender, receiver, api) = (&api.broker.host, self.clone(), self.clone(), api.clone());
        host.spawn(async move {
            while !sender.is_stopped.get() {
                sender.channel.until_unsent().await;
                sender.channel.flush();
            }
        });
        host.spawn(poll_fn(move |cx| receiver.poll_receive(cx, &api)));
    }

    fn poll_receive(self: &Rc<Self>, cx: &Context<'_>, api: &Rc<Api>) -> Poll<()> {
        if self.is_stopped.get() {
            return Poll::Ready(());
        }
        self.foreign.poll_collect(cx);
        for _ in 0..BATCHES_PER_YIELD {
            std::task::ready!(self.channel.poll_receive(cx)).into_iter().for_each(|message| self.handle(api, message));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn handle(self: &Rc<Self>, api: &Rc<Api>, message: Message) {
        match message {
            Message::Open(key, identity) => {
                let queue = Rc::new(WorkQueue::default());
                self.connections.borrow_mut().insert(key, queue.clone());
                api.broker.host.spawn(ForwardedConnection::new(api, self.clone(), key, *identity, queue).run());
            }
            Message::Work(key, work) => _ = self.connections.borrow().get(&key).map(|queue| queue.push(work)),
            Message::Close(key) => _ = self.connections.borrow().get(&key).map(|queue| queue.close()),
            Message::Reply(id, reply) => self.awaited.deliver(id, reply),
            Message::Drained(core) => {
                self.connections.borrow().iter().filter(|(key, _)| key.0 == core).for_each(|(_, queue)| queue.close());
                self.drained_cores.update(|count| count + 1);
                self.progress.notify();
            }
        }
    }

    fn other_cores(&self) -> impl Iterator<Item = ShardId> {
        (0..self.channel.shards()).map(ShardId).filter(|&core| core != self.shard)
    }

    /// Has the other cores drop what they watch for the `connection`, unless a later fetch has replaced it.
    pub(super) fn unwatch(&self, connection: u64, watcher: u64) {
        let message = || Message::Work((self.shard, connection), Work::Unwatch(watcher));
        self.other_cores().for_each(|core| self.channel.send(core, message()));
    }

    fn next_id(&self) -> u64 {
        self.issued.replace(self.issued.get() + 1)
    }

    /// Called once this core has no connections left. It serves the other cores' connections until they have ended too,
    /// or for `timeout`. Nothing is appended for them once this returns.
    pub async fn stop(&self, host: &Host, timeout: Duration) {
        self.other_cores().for_each(|core| self.channel.send(core, Message::Drained(self.shard)));
        let is_idle = || self.connections.borrow().is_empty();
        let is_done = || usize::from(self.drained_cores.get()) == self.other_cores().count() && is_idle();
        host.timeout_at(host.now() + timeout, self.progress.until(is_done)).await;
        self.is_stopped.set(true);
        self.connections.borrow().values().for_each(|queue| queue.close());
        self.progress.until(is_idle).await;
        self.channel.flush();
    }
}

/// The state of a connection that may forward work, on its own core.
pub(super) struct Forwarding {
    pub forwarder: Rc<Forwarder>,
    pub number: u64,
    /// The cores on which it has a [`ForwardedConnection`].
    opened: RefCell<Set<ShardId>>,
    /// The version of the metadata by which its last Produce was split.
    pub produce_routed_at: Cell<u64>,
    /// Whether it has ever forwarded a Produce with a transactional id.
    pub is_transactional: Cell<bool>,
    /// The one fetch context whose partitions the other cores watch for it.
    pub watched_fetch: Cell<Option<u64>>,
}

impl Forwarding {
    pub fn new(forwarder: Rc<Forwarder>) -> Self {
        let (opened, produce_routed_at, is_transactional, watched_fetch) = Default::default();
        Self { number: forwarder.next_id(), forwarder, opened, produce_routed_at, is_transactional, watched_fetch }
    }

    /// The shard, if it is another core of this node. The metadata may name one that the node had before its restart.
    pub fn if_other_core(&self, shard: ShardId) -> Option<ShardId> {
        (shard != self.forwarder.shard && shard.0 < self.forwarder.channel.shards()).then_some(shard)
    }

    pub fn send(&self, caller: &Caller, core: ShardId, work: Work) {
        let (channel, key) = (&self.forwarder.channel, (self.forwarder.shard, self.number));
        if self.opened.borrow_mut().insert(core) {
            channel.send(core, Message::Open(key, Box::new(caller.identity())));
        }
        metrics::with(|meters| meters.forwarded_requests.add(1));
        channel.send(core, Message::Work(key, work));
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        let key = (self.forwarder.shard, self.number);
        self.opened.get_mut().iter().for_each(|&core| self.forwarder.channel.send(core, Message::Close(key)));
    }
}
