//! What lies between the machines: a route from each to each, which a test can cut, delay and reset.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use super::executor::Executor;
use super::machine::Hardware;
use super::process::Life;
use super::socket::Pipe;
use crate::host::{Event, Instant, Socket};

pub struct Network {
    executor: Rc<Executor>,
    machines: RefCell<BTreeMap<String, Weak<Hardware>>>,
    routes: RefCell<BTreeMap<(String, String), Rc<Route>>>,
}

/// The way from one machine to another. The way back is a route of its own.
pub struct Route {
    executor: Rc<Executor>,
    cut_since: Cell<Option<Instant>>,
    delay: Cell<Duration>,
    healed: Event,
    pipes: RefCell<Vec<Weak<Pipe>>>,
}

impl Network {
    pub fn new(executor: Rc<Executor>) -> Self {
        Self { executor, machines: RefCell::default(), routes: RefCell::default() }
    }

    pub fn attach(&self, hardware: &Rc<Hardware>) {
        self.machines.borrow_mut().insert(hardware.name.clone(), Rc::downgrade(hardware));
    }

    pub fn route(&self, from: &str, to: &str) -> Rc<Route> {
        let new = || Route {
            executor: self.executor.clone(),
            cut_since: Cell::new(None),
            delay: Cell::default(),
            healed: Event::default(),
            pipes: RefCell::default(),
        };
        self.routes.borrow_mut().entry((from.into(), to.into())).or_insert_with(|| new().into()).clone()
    }

    pub fn heal(&self) {
        self.routes.borrow().values().for_each(|route| route.heal());
    }

    fn look_up(&self, host: &str, own: &Rc<Hardware>) -> io::Result<Rc<Hardware>> {
        let named = self.machines.borrow().get(host).and_then(Weak::upgrade);
        let local = || matches!(host, "localhost" | "127.0.0.1").then(|| own.clone());
        named.or_else(local).ok_or_else(|| io::Error::other(format!("no machine is named {host}")))
    }
}

/// The handshake needs both routes and a machine with power, and waits for as long as it lacks one of them.
pub async fn connect(life: Rc<Life>, host: String, port: u16) -> io::Result<Box<dyn Socket>> {
    let (own, network) = (&life.hardware, &life.hardware.network);
    let peer = network.look_up(&host, own)?;
    let (there, back) = (network.route(&own.name, &peer.name), network.route(&peer.name, &own.name));
    loop {
        life.survive_until(there.arrival() + back.delay.get()).await;
        if let Some(cut) = [&there, &back].into_iter().find(|route| route.is_cut()) {
            cut.healed.until(|| !cut.is_cut()).await;
        } else if !peer.has_power.get() {
            peer.powered.until(|| peer.has_power.get()).await;
        } else {
            return Ok(peer.port(port).ok_or(ErrorKind::ConnectionRefused)?.connect(&life, there, back));
        }
    }
}

impl Route {
    /// Holds back all that has not arrived yet, as TCP would. Nobody is told.
    pub fn cut(&self) {
        self.cut_since.update(|since| since.or(Some(self.executor.now())));
    }

    /// Adds to the time that whatever is sent from now on takes.
    pub fn delay(&self, by: Duration) {
        self.delay.set(by);
    }

    /// Ends a cut and a delay. What was held back arrives.
    pub fn heal(&self) {
        self.cut_since.set(None);
        self.delay.take();
        self.healed.notify();
    }

    pub(super) fn reset(&self) {
        self.pipes.take().iter().filter_map(Weak::upgrade).for_each(|pipe| pipe.reset_at(Instant::default()));
        self.healed.notify();
    }

    pub(super) fn carry(&self, pipe: &Rc<Pipe>) {
        let mut pipes = self.pipes.borrow_mut();
        if pipes.len() == pipes.capacity() {
            pipes.retain(|pipe| pipe.strong_count() > 0);
        }
        pipes.push(Rc::downgrade(pipe));
    }

    fn is_cut(&self) -> bool {
        self.cut_since.get().is_some()
    }

    /// When bytes that are sent now arrive, unless the route is cut by then.
    pub(super) fn arrival(&self) -> Instant {
        self.soonest_arrival() + Duration::from_micros(self.executor.random(5..100))
    }

    pub(super) fn soonest_arrival(&self) -> Instant {
        self.executor.now() + self.delay.get()
    }

    pub(super) fn has_delivered(&self, arrival: Instant) -> bool {
        arrival <= self.executor.now() && self.cut_since.get().is_none_or(|since| arrival < since)
    }

    pub(super) fn poll_delivery(&self, arrival: Instant, cx: &Context<'_>) -> Poll<()> {
        if self.has_delivered(arrival) {
            return Poll::Ready(());
        }
        if self.is_cut() {
            self.healed.register(cx.waker());
        } else {
            self.executor.set_timer(arrival, cx.waker().clone());
        }
        Poll::Pending
    }
}
