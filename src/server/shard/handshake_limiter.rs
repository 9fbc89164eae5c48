//! Limits a shard's concurrent handshakes. Anyone can start one, and it costs far more than an idle connection.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::connection_table::{ConnectionUsage, Directive};
use crate::host::{Budget, Charge, Event, Host, Instant};
use crate::replica::manager::Limits;

/// If no handshake completes for this long, the oldest is evicted for one that waits. Without the delay, a storm of
/// clients would evict each other before any had finished.
pub const GRACE: Duration = Duration::from_secs(1);

pub struct HandshakeLimiter {
    host: Host,
    limit: usize,
    memory: Budget,
    issued: Cell<u64>,
    /// In arrival order, each with its start time.
    in_progress: RefCell<BTreeMap<u64, (Instant, Rc<ConnectionUsage>)>>,
    released: Event,
    /// When a handshake last ended without being evicted.
    last_release: Cell<Instant>,
}

/// Released when it is dropped.
pub struct HandshakePermit {
    limiter: Rc<HandshakeLimiter>,
    number: u64,
    _memory: Charge,
}

impl HandshakeLimiter {
    pub fn new(host: &Host, limit: usize, memory: Budget) -> Rc<Self> {
        let (issued, in_progress, released, last_release) = Default::default();
        Rc::new(Self { host: host.clone(), limit, memory, issued, in_progress, released, last_release })
    }

    /// Waits for a permit, and calls `on_eviction` if the slowest handshake had to be closed for it.
    pub async fn acquire(self: &Rc<Self>, connection: Rc<ConnectionUsage>, on_eviction: impl Fn()) -> HandshakePermit {
        let has_room = || self.in_progress.borrow().len() < self.limit;
        while !has_room() {
            let (number, since) = self.oldest();
            if self
                .host
                .timeout_at(since.max(self.last_release.get()) + GRACE, self.released.until(has_room))
                .await
                .is_none()
                && let Some((_, slowest)) = self.in_progress.borrow_mut().remove(&number)
            {
                slowest.direct(Directive::Evict);
                on_eviction();
            }
        }
        let number = self.issued.replace(self.issued.get() + 1);
        self.in_progress.borrow_mut().insert(number, (self.host.now(), connection));
        HandshakePermit { limiter: self.clone(), number, _memory: self.memory.charge(Limits::HANDSHAKE_BYTES) }
    }

    fn oldest(&self) -> (u64, Instant) {
        self.in_progress.borrow().first_key_value().map(|(&number, &(since, _))| (number, since)).expect("it is full")
    }
}

impl Drop for HandshakePermit {
    fn drop(&mut self) {
        let Self { limiter, number, .. } = self;
        if limiter.in_progress.borrow_mut().remove(number).is_some() {
            limiter.last_release.set(limiter.host.now());
            limiter.released.notify();
        }
    }
}
