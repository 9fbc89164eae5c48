//! The connections of a shard that have not finished their handshake. Anybody can make one, and it costs far more than
//! an idle connection, so only some at a time get in.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::roster::{Order, Standing};
use crate::host::{Event, Host, Instant};

/// How long no handshake may end before the oldest makes way for one that waits. Without that, a storm of clients would
/// push each other out before any had finished.
pub const GRACE: Duration = Duration::from_secs(1);

pub struct Lobby {
    host: Host,
    places: usize,
    issued: Cell<u64>,
    /// In the order in which they came, each with its time.
    guests: RefCell<BTreeMap<u64, (Instant, Rc<Standing>)>>,
    left: Event,
    /// When a guest last left of its own accord.
    last_moved: Cell<Instant>,
}

/// Is given up when it is dropped.
pub struct Place(Rc<Lobby>, u64);

impl Lobby {
    pub fn new(host: &Host, places: usize) -> Rc<Self> {
        let (issued, guests, left, last_moved) = Default::default();
        Rc::new(Self { host: host.clone(), places, issued, guests, left, last_moved })
    }

    /// Waits for a place, and calls `on_eviction` if the slowest handshake had to be closed for it.
    pub async fn enter(self: &Rc<Self>, guest: Rc<Standing>, on_eviction: impl Fn()) -> Place {
        let has_room = || self.guests.borrow().len() < self.places;
        while !has_room() {
            let (number, since) = self.oldest();
            if self.host.until(since.max(self.last_moved.get()) + GRACE, self.left.until(has_room)).await.is_none()
                && let Some((_, slowest)) = self.guests.borrow_mut().remove(&number)
            {
                slowest.give(Order::Evict);
                on_eviction();
            }
        }
        let number = self.issued.replace(self.issued.get() + 1);
        self.guests.borrow_mut().insert(number, (self.host.now(), guest));
        Place(self.clone(), number)
    }

    fn oldest(&self) -> (u64, Instant) {
        self.guests.borrow().first_key_value().map(|(&number, &(since, _))| (number, since)).expect("it is full")
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Self(lobby, number) = self;
        if lobby.guests.borrow_mut().remove(number).is_some() {
            lobby.last_moved.set(lobby.host.now());
            lobby.left.notify();
        }
    }
}
