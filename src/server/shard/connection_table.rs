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
/// How long a connection may make no progress while it holds memory that others wait for.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that holds no more than this is never closed for its memory. The limit on connections covers it.
const EXEMPT_BYTES: usize = 1 << 10;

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

#[derive(Default)]
pub struct ConnectionUsage {
    /// The memory that only closing the connection would free, in the pools for requests and for responses.
    pub request_bytes: Cell<usize>,
    pub response_bytes: Cell<usize>,
    /// Whether it is up to the client to make progress. A client is not stalled while it waits for memory or the disk.
    pub awaits_client: Cell<bool>,
    /// The last tick at which it had made progress, or was not expected to.
    last_progress: Cell<Instant>,
    /// Since when it has held the records of a response.
    pub holds_records_since: Cell<Option<Instant>>,
    must_release_records: Cell<bool>,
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

    /// Whether the connection has been asked to release its records since the last call.
    pub fn take_release_request(&self) -> bool {
        self.must_release_records.take()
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
            if usage.active.get() || !usage.awaits_client.get() {
                usage.last_progress.set(now);
            }
            if usage.provisional_until.is_some_and(|end| end <= now) {
                usage.direct(Directive::Close);
            } else if usage.active.take() || usage.is_muted.get() {
                usage.last_active.set(now);
            } else if now - usage.last_active.get() >= idle_max {
                usage.direct(Directive::Close);
            }
        }
    }

    /// Closes the stalled connections that hold the most, until half of what they hold is free. Returns their number.
    /// Closes none if together they hold less than `held_min`.
    pub fn evict_stalled(&self, held_min: usize, held: impl Fn(&ConnectionUsage) -> usize) -> u64 {
        let connections = self.connections.borrow();
        let is_stalled = |usage: &ConnectionUsage| self.now.get() - usage.last_progress.get() >= STALL_TIMEOUT;
        let mut stalled = Vec::from_iter(connections.values().filter(|it| held(it) > EXEMPT_BYTES && is_stalled(it)));
        let total: usize = stalled.iter().map(|usage| held(usage)).sum();
        if total < held_min {
            return 0;
        }
        stalled.sort_by_key(|usage| Reverse(held(usage)));
        let (mut wanted, mut closed) = (total.div_ceil(2), 0);
        for usage in stalled {
            if wanted > 0 {
                usage.direct(Directive::Evict);
                closed += 1;
            }
            wanted = wanted.saturating_sub(held(usage));
        }
        closed
    }

    /// Asks the connections that have held records for `hold_max` to release them.
    pub fn release_records(&self, now: Instant, hold_max: Duration) {
        for usage in self.connections.borrow().values() {
            if usage.holds_records_since.get().is_some_and(|since| since + hold_max <= now) {
                usage.must_release_records.set(true);
                usage.directive_changed.notify();
            }
        }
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
