//! The connections of a shard that have not finished their handshake. Anybody can make one, and it costs far more than
//! an idle connection, so only some at a time get in.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::roster::{Order, Standing};
use crate::host::{Event, Host, Instant};

/// How long a handshake may keep its place from one that waits. Without that, a storm of clients would push each other
/// out before any had finished.
pub const GRACE: Duration = Duration::from_secs(1);

pub struct Lobby {
    places: usize,
    issued: Cell<u64>,
    /// In the order in which they came, each with its time.
    guests: RefCell<BTreeMap<u64, (Instant, Rc<Standing>)>>,
    left: Event,
}

/// Is given up when it is dropped.
pub struct Place(Rc<Lobby>, u64);

impl Lobby {
    pub fn new(places: usize) -> Rc<Self> {
        Rc::new(Self { places, issued: Cell::new(0), guests: RefCell::default(), left: Event::default() })
    }

    /// Waits for a place, and calls `on_eviction` if the slowest handshake had to be closed for it.
    pub async fn enter(self: &Rc<Self>, host: &Host, guest: Rc<Standing>, on_eviction: impl Fn()) -> Place {
        let has_room = || self.guests.borrow().len() < self.places;
        while !has_room() {
            let (number, since) = self.oldest();
            if host.until(since + GRACE, self.left.until(has_room)).await.is_none()
                && let Some((_, slowest)) = self.guests.borrow_mut().remove(&number)
            {
                slowest.give(Order::Evict);
                on_eviction();
            }
        }
        let number = self.issued.replace(self.issued.get() + 1);
        self.guests.borrow_mut().insert(number, (host.now(), guest));
        Place(self.clone(), number)
    }

    fn oldest(&self) -> (u64, Instant) {
        self.guests.borrow().first_key_value().map(|(&number, &(since, _))| (number, since)).expect("it is full")
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.guests.borrow_mut().remove(&self.1);
        self.0.left.notify();
    }
}
