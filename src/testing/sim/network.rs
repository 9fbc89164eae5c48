//! The simulated network: a route from every machine to every other, which a test can cut, delay and reset.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use super::executor::Executor;
use super::machine::Hardware;
use super::process::ProcessState;
use super::socket::Pipe;
use crate::host::{Event, Instant, Socket};

pub struct Network {
    executor: Rc<Executor>,
    machines: RefCell<BTreeMap<String, Weak<Hardware>>>,
    routes: RefCell<BTreeMap<(String, String), Rc<Route>>>,
}

/// One direction between two machines. The reverse direction is a separate route.
pub struct Route {
    executor: Rc<Executor>,
    cut_since: Cell<Option<Instant>>,
    delay: Cell<Duration>,
    healed: Event,
    pipes: RefCell<Vec<Weak<Pipe>>>,
    /// How often the first machine has tried to connect to the second.
    pub dials: Cell<u64>,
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
            dials: Cell::new(0),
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

/// The TCP handshake waits until both routes are up and the peer has power.
pub async fn connect(process: Rc<ProcessState>, host: String, port: u16) -> io::Result<Box<dyn Socket>> {
    let (own, network) = (&process.hardware, &process.hardware.network);
    let peer = network.look_up(&host, own)?;
    let (outbound, inbound) = (network.route(&own.name, &peer.name), network.route(&peer.name, &own.name));
    outbound.dials.update(|dials| dials + 1);
    loop {
        process.sleep_until_if_alive(outbound.arrival() + inbound.delay.get()).await;
        if let Some(cut) = [&outbound, &inbound].into_iter().find(|route| route.is_cut()) {
            cut.healed.until(|| !cut.is_cut()).await;
        } else if !peer.has_power.get() {
            peer.powered.until(|| peer.has_power.get()).await;
        } else {
            return Ok(peer.port(port).ok_or(ErrorKind::ConnectionRefused)?.connect(&process, outbound, inbound));
        }
    }
}

impl Route {
    /// Holds back all data that has not arrived yet, as TCP retransmission would. Neither end is notified.
    pub fn cut(&self) {
        self.cut_since.update(|since| since.or(Some(self.executor.now())));
    }

    /// Adds latency to everything sent from now on.
    pub fn delay(&self, by: Duration) {
        self.delay.set(by);
    }

    /// Removes any cut and delay. Data that was held back arrives.
    pub fn heal(&self) {
        self.cut_since.set(None);
        self.delay.take();
        self.healed.notify();
    }

    pub(super) fn reset(&self) {
        self.pipes.take().iter().filter_map(Weak::upgrade).for_each(|pipe| pipe.reset_at(Instant::default()));
        self.healed.notify();
    }

    pub(super) fn register_pipe(&self, pipe: &Rc<Pipe>) {
        let mut pipes = self.pipes.borrow_mut();
        if pipes.len() == pipes.capacity() {
            pipes.retain(|pipe| pipe.strong_count() > 0);
        }
        pipes.push(Rc::downgrade(pipe));
    }

    fn is_cut(&self) -> bool {
        self.cut_since.get().is_some()
    }

    /// The arrival time of bytes sent now, unless the route is cut before then.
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
