//! The open connections of a shard, and which of them must go.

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
use crate::security::quota::Pass;

/// How long a connection that is on trial has to greet as a broker.
const TRIAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Serve,
    /// Begin no more requests, and close once the produce requests are answered.
    Drain,
    Close,
    /// Close, because others need the memory.
    Evict,
}

/// The memory that a connection holds of one budget, and since when it has been getting nowhere with it.
#[derive(Default)]
pub struct Holding(Cell<(usize, Instant)>);

impl Holding {
    pub fn set(&self, bytes: usize, since: Instant) {
        self.0.set((bytes, since));
    }

    pub fn is_empty(&self) -> bool {
        self.0.get().0 == 0
    }
}

#[derive(Default)]
pub struct Standing {
    /// These three count from the start of a frame.
    pub arriving: Holding,
    pub replying: Holding,
    pub sending_records: Holding,
    /// These count from when the socket last took any of the records.
    pub stalled: Holding,
    pub stalled_first: Holding,
    /// Whether it has read or written since the last tick.
    active: Cell<bool>,
    last_active: Cell<Instant>,
    /// Its silence is our doing, and so does not count as idle.
    pub is_muted: Cell<bool>,
    trial_end: Option<Instant>,
    order: Cell<Order>,
    ordered: Signal,
}

impl Standing {
    pub fn give(&self, order: Order) {
        self.order.set(order);
        self.ordered.raise();
    }
}

pub struct Roster {
    limit: usize,
    /// The time of the last tick, which is exact enough here and costs no reading of the clock.
    now: Cell<Instant>,
    issued: Cell<u64>,
    seated: RefCell<Map<u64, Rc<Standing>>>,
    left: Event,
}

impl Roster {
    pub fn new(now: Instant, limit: usize) -> Rc<Self> {
        Rc::new(Self {
            limit,
            now: Cell::new(now),
            issued: Cell::new(0),
            seated: RefCell::default(),
            left: Event::default(),
        })
    }

    pub fn len(&self) -> usize {
        self.seated.borrow().len()
    }

    /// `None` when the shard is full.
    pub fn seat(self: &Rc<Self>, pass: Pass) -> Option<Seat> {
        let mut seated = self.seated.borrow_mut();
        (seated.len() < self.limit).then(|| {
            let number = self.issued.replace(self.issued.get() + 1);
            let trial_end = pass.is_on_trial.then(|| self.now.get() + TRIAL);
            let standing = Rc::new(Standing { active: Cell::new(true), trial_end, ..Standing::default() });
            seated.insert(number, standing.clone());
            Seat { roster: self.clone(), number, standing, pass }
        })
    }

    pub fn advance(&self, now: Instant, idle_max: Duration) {
        self.now.set(now);
        for standing in self.seated.borrow().values() {
            if standing.trial_end.is_some_and(|end| end <= now) {
                standing.give(Order::Close);
            } else if standing.active.take() || standing.is_muted.get() {
                standing.last_active.set(now);
            } else if now - standing.last_active.get() >= idle_max {
                standing.give(Order::Close);
            }
        }
    }

    /// Closes the largest of those that have held memory for `patience`, until half of what they hold is free.
    pub fn evict_hoarders(&self, patience: Duration, holding: impl Fn(&Standing) -> &Holding) {
        let mut hoarders = self.hoarders(patience, holding);
        hoarders.sort_by_key(|&(bytes, _)| Reverse(bytes));
        let mut wanted = hoarders.iter().map(|(bytes, _)| bytes).sum::<usize>().div_ceil(2);
        for (bytes, standing) in hoarders {
            if wanted > 0 {
                standing.give(Order::Evict);
            }
            wanted = wanted.saturating_sub(bytes);
        }
    }

    /// For memory that a long queue may be waiting for, which moves only as fast as they go.
    pub fn evict_all_hoarders(&self, patience: Duration, holding: impl Fn(&Standing) -> &Holding) {
        self.hoarders(patience, holding).iter().for_each(|(_, standing)| standing.give(Order::Evict));
    }

    /// Each with the bytes that it holds.
    fn hoarders(&self, patience: Duration, holding: impl Fn(&Standing) -> &Holding) -> Vec<(usize, Rc<Standing>)> {
        let hoard = |standing: &Rc<Standing>| {
            let (bytes, since) = holding(standing).0.get();
            (bytes > 0 && since + patience <= self.now.get()).then(|| (bytes, standing.clone()))
        };
        self.seated.borrow().values().filter_map(hoard).collect()
    }

    pub fn rouse_muted(&self) {
        self.seated.borrow().values().filter(|it| it.is_muted.get()).for_each(|standing| standing.ordered.raise());
    }

    pub fn drain(&self) {
        self.seated.borrow().values().for_each(|standing| standing.give(Order::Drain));
    }

    pub fn evict_all(&self) {
        self.seated.borrow().values().for_each(|standing| standing.give(Order::Close));
    }

    pub async fn emptied(&self) {
        self.left.until(|| self.seated.borrow().is_empty()).await;
    }
}

/// A connection's place in the roster, until it is dropped.
pub struct Seat {
    roster: Rc<Roster>,
    number: u64,
    standing: Rc<Standing>,
    pub pass: Pass,
}

impl Seat {
    /// The task is woken when the order changes.
    pub fn order(&self, cx: &Context<'_>) -> Order {
        while self.ordered.poll(cx).is_ready() {}
        self.order.get()
    }

    /// The outcome of `work`, unless the connection is told to leave first.
    pub async fn unless_dismissed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let dismissed = poll_fn(|cx| if self.order(cx) == Order::Serve { Poll::Pending } else { Poll::Ready(None) });
        future::or(dismissed, async { Some(work.await) }).await
    }

    pub fn standing(&self) -> Rc<Standing> {
        self.standing.clone()
    }

    pub fn mark_active(&self) {
        self.active.set(true);
    }

    pub fn hold(&self, holding: &Holding, bytes: usize) {
        let (before, since) = holding.0.get();
        holding.0.set((bytes, if before == 0 { self.roster.now.get() } else { since }));
    }
}

impl Deref for Seat {
    type Target = Standing;

    fn deref(&self) -> &Standing {
        &self.standing
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.roster.seated.borrow_mut().swap_remove(&self.number);
        self.roster.left.notify();
    }
}
