//! A deterministic in-memory implementation of `host`. Every shard of every node runs on one thread in virtual time.
//! One seed determines every delay, interleaving and torn sector, so a run replays exactly.
//!
//! A [`World`] holds [`Machine`]s, each with one disk and one address, on which a test boots a [`Process`]. There is a
//! [`Route`] from every machine to every other.

mod contents;
mod disk;
mod executor;
mod machine;
mod memory;
mod network;
mod process;
mod seeds;
mod socket;
#[cfg(test)]
mod tests;
mod trace;
mod tree;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use tracing::subscriber::DefaultGuard;

use self::executor::Executor;
pub use self::machine::Machine;
use self::network::Network;
pub use self::network::Route;
pub use self::process::Process;
pub use self::seeds::for_seeds;
use crate::host::{Host, Socket, SocketOptions};

pub const TESTER: &str = "tester";

#[derive(Clone)]
pub struct World(Rc<WorldInner>);

struct WorldInner {
    executor: Rc<Executor>,
    network: Rc<Network>,
    machines: RefCell<BTreeMap<String, Machine>>,
    /// The process that runs test code, on a machine that never crashes.
    tester: Process,
    _trace: Option<DefaultGuard>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let executor = Rc::new(Executor::new(seed));
        let network = Rc::new(Network::new(executor.clone()));
        let tester = Machine::new(TESTER, executor.clone(), network.clone()).boot();
        Self(Rc::new(WorldInner {
            _trace: trace::begin(&executor),
            executor,
            network,
            machines: RefCell::default(),
            tester,
        }))
    }

    /// Runs the simulation until `future` completes, and panics on deadlock. Other tasks continue in the next call.
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.0.executor.run(future)
    }

    /// A host for test code, which survives every crash.
    pub fn host(&self) -> Host {
        self.0.tester.host()
    }

    pub fn random(&self) -> u64 {
        self.0.executor.random(..)
    }

    /// A random generator for the test's own choices, seeded from the world's.
    pub fn rng(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.random())
    }

    /// The machine with this name, created with an empty disk on first use.
    pub fn machine(&self, name: &str) -> Machine {
        let mut machines = self.0.machines.borrow_mut();
        machines
            .entry(name.into())
            .or_insert_with(|| Machine::new(name, self.0.executor.clone(), self.0.network.clone()))
            .clone()
    }

    /// The route from one machine to another, by name. Test code runs on [`TESTER`].
    pub fn route(&self, from: &str, to: &str) -> Rc<Route> {
        self.0.network.route(from, to)
    }

    /// Resets every connection between two machines. Both ends notice immediately, and data in flight is lost.
    pub fn reset(&self, one: &str, other: &str) {
        self.route(one, other).reset();
        self.route(other, one).reset();
    }

    /// Heals every route.
    pub fn heal(&self) {
        self.0.network.heal();
    }

    /// Connects to the machine named `host`.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Socket>> {
        self.host().connect(host, port, SocketOptions::default()).await
    }
}

/// Tasks hold hosts, and hosts hold the executor, so nothing is freed until the tasks are dropped.
impl Drop for WorldInner {
    fn drop(&mut self) {
        let end = || {
            self.executor.reset_after_panic();
            self.machines.take().values().for_each(Machine::kill);
            self.tester.kill();
        };
        // Other seeds run after a failed one and need the memory. The failed run's destructors may panic too.
        if std::thread::panicking() { drop(catch_unwind(AssertUnwindSafe(end))) } else { end() }
    }
}
