//! Lets a write wait until its batches are written or committed. Kafka's counterpart is `DelayedProduce`.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::host::{Charge, Instant, Signal};
use crate::model::Offset;

/// The durability that a write waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckLevel {
    /// This replica has written the batch.
    Written,
    /// Every in-sync replica has written it, within this timeout. If the leader is the only one, it has also fsynced
    /// the batch, unless the topic has a flush setting.
    Committed(Duration),
    /// Every in-sync replica has also fsynced the batch and all earlier ones, regardless of the topic's
    /// `flush.messages`.
    Synced(Duration),
}

/// Why a write did not reach its [`AckLevel`]. The batch may still be committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AckError {
    #[error("the partition's disk refuses writes")]
    Unwritable,
    #[error("this broker has ceased to lead the partition")]
    NotLeader,
    #[error("the in-sync replicas have not all written the batch in time")]
    TimedOut,
    #[error("fewer replicas than min.insync.replicas are left in sync")]
    NotEnoughReplicas,
}

/// Tracks the batches of one request. Their partitions keep it, and thus its memory charge, until all of them have
/// completed.
pub struct DelayedProduce {
    ack_level: AckLevel,
    unwritten: Cell<usize>,
    pending: Cell<usize>,
    errors: RefCell<Vec<(usize, AckError)>>,
    completed: Signal,
    /// When a periodic check first saw it waiting. This saves a clock read per request.
    waiting_since: Cell<Option<Instant>>,
    memory: RefCell<Charge>,
    /// The bytes that stay charged while waiting for followers. The rest is released, so that a slow follower does not
    /// block other partitions.
    retained_bytes: usize,
}

impl DelayedProduce {
    pub fn new(ack_level: AckLevel, memory: Charge, retained_bytes: usize) -> Rc<Self> {
        Rc::new(Self {
            ack_level,
            unwritten: Cell::new(0),
            pending: Cell::new(0),
            errors: RefCell::default(),
            completed: Signal::default(),
            waiting_since: Cell::new(None),
            memory: RefCell::new(memory),
            retained_bytes,
        })
    }

    pub(super) fn needs_commit(&self) -> bool {
        self.ack_level != AckLevel::Written
    }

    pub(super) fn needs_sync(&self) -> bool {
        matches!(self.ack_level, AckLevel::Synced(_))
    }

    fn timeout(&self) -> Duration {
        match self.ack_level {
            AckLevel::Written => Duration::MAX,
            AckLevel::Committed(timeout) | AckLevel::Synced(timeout) => timeout,
        }
    }

    fn on_written(&self) {
        if self.unwritten.replace(self.unwritten.get() - 1) == 1 {
            self.memory.borrow_mut().set(self.retained_bytes);
        }
    }

    fn on_completed(&self) {
        if self.pending.replace(self.pending.get() - 1) == 1 {
            self.completed.notify();
        }
    }

    fn is_overdue(&self, now: Instant) -> bool {
        let since = self.waiting_since.get().unwrap_or(now);
        self.waiting_since.set(Some(since));
        now - since >= self.timeout() && now > since
    }

    /// Once all batches have completed, returns the slots and errors of those that failed.
    pub fn poll_errors(&self, cx: &Context<'_>) -> Poll<Vec<(usize, AckError)>> {
        while self.pending.get() > 0 {
            std::task::ready!(self.completed.poll(cx));
        }
        Poll::Ready(self.errors.take())
    }
}

struct ProduceWaiter {
    end: Offset,
    delayed: Rc<DelayedProduce>,
    slot: usize,
}

impl ProduceWaiter {
    fn error(&self, error: AckError) {
        self.delayed.errors.borrow_mut().push((self.slot, error));
        self.delayed.on_completed();
    }

    /// Keeps the queue sorted. Only a retry arrives out of order.
    fn enqueue(self, queue: &mut VecDeque<Self>) {
        if queue.back().is_none_or(|last| last.end <= self.end) {
            queue.push_back(self);
        } else {
            queue.insert(queue.partition_point(|earlier| earlier.end <= self.end), self);
        }
    }
}

/// The writes waiting on one partition, ordered by the end offsets of their batches.
#[derive(Default)]
pub struct ProduceWaiters {
    unwritten: VecDeque<ProduceWaiter>,
    uncommitted: VecDeque<ProduceWaiter>,
}

impl ProduceWaiters {
    /// Registers a waiter for the appended batch that ends at `end`. The pair is the current high watermark and written
    /// offset.
    pub fn add(
        &mut self,
        end: Offset,
        (committed, written): (Offset, Offset),
        delayed: &Rc<DelayedProduce>,
        slot: usize,
    ) {
        let queue = if end > written {
            delayed.unwritten.update(|count| count + 1);
            &mut self.unwritten
        } else if end > committed && delayed.needs_commit() {
            &mut self.uncommitted
        } else {
            return;
        };
        delayed.pending.update(|count| count + 1);
        ProduceWaiter { end, delayed: delayed.clone(), slot }.enqueue(queue);
    }

    pub fn advance(&mut self, committed: Offset, written: Offset) {
        while let Some(waiter) = self.uncommitted.pop_front_if(|waiter| waiter.end <= committed) {
            waiter.delayed.on_completed();
        }
        while let Some(waiter) = self.unwritten.pop_front_if(|waiter| waiter.end <= written) {
            waiter.delayed.on_written();
            if waiter.end > committed && waiter.delayed.needs_commit() {
                waiter.enqueue(&mut self.uncommitted);
            } else {
                waiter.delayed.on_completed();
            }
        }
    }

    pub fn fail_unwritten(&mut self, error: AckError) {
        for waiter in std::mem::take(&mut self.unwritten) {
            waiter.delayed.on_written();
            waiter.error(error);
        }
    }

    pub fn fail_all(&mut self, error: AckError) {
        self.fail_unwritten(error);
        std::mem::take(&mut self.uncommitted).iter().for_each(|waiter| waiter.error(error));
    }

    pub fn is_empty(&self) -> bool {
        self.unwritten.is_empty() && self.uncommitted.is_empty()
    }

    /// Takes out those that a later leader epoch of the same log can complete. It does not know which need an fsync.
    pub fn take_transferable(&mut self) -> Self {
        let split = |queue: &mut VecDeque<ProduceWaiter>| {
            let (kept, taken) = std::mem::take(queue).into_iter().partition(|waiter| waiter.delayed.needs_sync());
            *queue = kept;
            taken
        };
        Self { unwritten: split(&mut self.unwritten), uncommitted: split(&mut self.uncommitted) }
    }

    /// Fails the waiters that have timed out, or all uncommitted ones if `is_under_min_isr`.
    pub fn expire(&mut self, now: Instant, is_under_min_isr: bool) {
        self.uncommitted.retain(|waiter| {
            let error = if is_under_min_isr {
                Some(AckError::NotEnoughReplicas)
            } else {
                waiter.delayed.is_overdue(now).then_some(AckError::TimedOut)
            };
            error.inspect(|&error| waiter.error(error)).is_none()
        });
        if self.uncommitted.is_empty() {
            self.uncommitted.shrink_to(4);
        }
    }
}
