//! A shard's open connections, and the choice of which to close.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::future::poll_fn;
use std::ops::Deref;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future;

use crate::host::{Event, Instant, Signal};
use crate::model::Map;
use crate::security::quota::ConnectionPermit;

/// How long a connection that was admitted over the limit has to send a broker handshake.
const PROVISIONAL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Directive {
    #[default]
    Serve,
    /// Start no more requests, and close once the produce requests are answered.
    Drain,
    Close,
    /// Close, because others need the memory.
    Evict,
}

/// The bytes that a connection holds of one budget, and since when it has made no progress with them.
#[derive(Default)]
pub struct HeldBytes(Cell<(usize, Instant)>);

impl HeldBytes {
    pub fn set(&self, bytes: usize, since: Instant) {
        self.0.set((bytes, since));
    }

    pub fn is_empty(&self) -> bool {
        self.0.get().0 == 0
    }
}

#[derive(Default)]
pub struct ConnectionUsage {
    /// These three are timed from the start of a frame.
    pub arriving: HeldBytes,
    pub replying: HeldBytes,
    pub sending_records: HeldBytes,
    /// These two are timed from when the socket last accepted any of the records.
    pub stalled: HeldBytes,
    pub stalled_first: HeldBytes,
    /// Whether it has read or written since the last tick.
    active: Cell<bool>,
    last_active: Cell<Instant>,
    /// The connection is throttled, so its silence does not count as idle.
    pub is_muted: Cell<bool>,
    provisional_until: Option<Instant>,
    directive: Cell<Directive>,
    directive_changed: Signal,
}

impl ConnectionUsage {
    pub fn direct(&self, directive: Directive) {
        self.directive.set(directive);
        self.directive_changed.notify();
    }
}

pub struct ConnectionTable {
    limit: usize,
    /// The time of the last tick, which is precise enough here and saves reading the clock.
    now: Cell<Instant>,
    issued: Cell<u64>,
    connections: RefCell<Map<u64, Rc<ConnectionUsage>>>,
    closed: Event,
}

impl ConnectionTable {
    pub fn new(now: Instant, limit: usize) -> Rc<Self> {
        Rc::new(Self {
            limit,
            now: Cell::new(now),
            issued: Cell::new(0),
            connections: RefCell::default(),
            closed: Event::default(),
        })
    }

    pub fn len(&self) -> usize {
        self.connections.borrow().len()
    }

    /// `None` when the shard is full.
    pub fn register(self: &Rc<Self>, permit: ConnectionPermit) -> Option<ConnectionHandle> {
        let mut connections = self.connections.borrow_mut();
        (connections.len() < self.limit).then(|| {
            let number = self.issued.replace(self.issued.get() + 1);
            let provisional_until = permit.is_provisional.then(|| self.now.get() + PROVISIONAL_TIMEOUT);
            let usage =
                Rc::new(ConnectionUsage { active: Cell::new(true), provisional_until, ..ConnectionUsage::default() });
            connections.insert(number, usage.clone());
            ConnectionHandle { table: self.clone(), number, usage, permit }
        })
    }

    pub fn advance(&self, now: Instant, idle_max: Duration) {
        self.now.set(now);
        for usage in self.connections.borrow().values() {
            if usage.provisional_until.is_some_and(|end| end <= now) {
                usage.direct(Directive::Close);
            } else if usage.active.take() || usage.is_muted.get() {
                usage.last_active.set(now);
            } else if now - usage.last_active.get() >= idle_max {
                usage.direct(Directive::Close);
            }
        }
    }

    /// Closes the largest of the connections that have held memory for `timeout`, until half of what they hold is free.
    pub fn evict_slow_clients(&self, timeout: Duration, held: impl Fn(&ConnectionUsage) -> &HeldBytes) {
        let mut slow_clients = self.slow_clients(timeout, held);
        slow_clients.sort_by_key(|&(bytes, _)| Reverse(bytes));
        let mut wanted = slow_clients.iter().map(|(bytes, _)| bytes).sum::<usize>().div_ceil(2);
        for (bytes, usage) in slow_clients {
            if wanted > 0 {
                usage.direct(Directive::Evict);
            }
            wanted = wanted.saturating_sub(bytes);
        }
    }

    /// Closes all such connections. For memory with a long queue of waiters, which moves only as fast as they are
    /// closed.
    pub fn evict_all_slow_clients(&self, timeout: Duration, held: impl Fn(&ConnectionUsage) -> &HeldBytes) {
        self.slow_clients(timeout, held).iter().for_each(|(_, usage)| usage.direct(Directive::Evict));
    }

    /// The connections that have held memory for `timeout`, each with the bytes that it holds.
    fn slow_clients(
        &self,
        timeout: Duration,
        held: impl Fn(&ConnectionUsage) -> &HeldBytes,
    ) -> Vec<(usize, Rc<ConnectionUsage>)> {
        let if_slow = |usage: &Rc<ConnectionUsage>| {
            let (bytes, since) = held(usage).0.get();
            (bytes > 0 && since + timeout <= self.now.get()).then(|| (bytes, usage.clone()))
        };
        self.connections.borrow().values().filter_map(if_slow).collect()
    }

    pub fn wake_muted(&self) {
        self.connections
            .borrow()
            .values()
            .filter(|it| it.is_muted.get())
            .for_each(|usage| usage.directive_changed.notify());
    }

    pub fn drain(&self) {
        self.connections.borrow().values().for_each(|usage| usage.direct(Directive::Drain));
    }

    pub fn evict_all(&self) {
        self.connections.borrow().values().for_each(|usage| usage.direct(Directive::Close));
    }

    pub async fn emptied(&self) {
        self.closed.until(|| self.connections.borrow().is_empty()).await;
    }
}

/// A connection's entry in the table, which is removed when this is dropped.
pub struct ConnectionHandle {
    table: Rc<ConnectionTable>,
    number: u64,
    usage: Rc<ConnectionUsage>,
    pub permit: ConnectionPermit,
}

impl ConnectionHandle {
    /// The task is woken when the directive changes.
    pub fn directive(&self, cx: &Context<'_>) -> Directive {
        while self.directive_changed.poll(cx).is_ready() {}
        self.directive.get()
    }

    /// The result of `work`, unless the connection is told to close first.
    pub async fn unless_closed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let dismissed =
            poll_fn(|cx| if self.directive(cx) == Directive::Serve { Poll::Pending } else { Poll::Ready(None) });
        future::or(dismissed, async { Some(work.await) }).await
    }

    pub fn usage(&self) -> Rc<ConnectionUsage> {
        self.usage.clone()
    }

    pub fn mark_active(&self) {
        self.active.set(true);
    }

    pub fn hold(&self, held: &HeldBytes, bytes: usize) {
        let (before, since) = held.0.get();
        held.0.set((bytes, if before == 0 { self.table.now.get() } else { since }));
    }
}

impl Deref for ConnectionHandle {
    type Target = ConnectionUsage;

    fn deref(&self) -> &ConnectionUsage {
        &self.usage
    }
}

impl Drop for ConnectionHandle {
    fn drop(&mut self) {
        self.table.connections.borrow_mut().swap_remove(&self.number);
        self.table.closed.notify();
    }
}
