//! The host seam in memory. Every shard of every node runs on one thread, in virtual time, and one seed decides every
//! delay, interleaving and torn sector, so a run replays exactly.
//!
//! A [`World`] holds [`Machine`]s, each with one disk and one address, on which a test boots a [`Process`].

mod contents;
mod disk;
mod executor;
mod machine;
mod memory;
mod net;
mod process;
#[cfg(test)]
mod tests;
mod tree;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use self::executor::Executor;
pub use self::machine::Machine;
use self::net::Network;
pub use self::process::Process;
use crate::host::{Host, Socket, SocketOptions};

#[derive(Clone)]
pub struct World(Rc<Parts>);

struct Parts {
    executor: Rc<Executor>,
    network: Rc<Network>,
    machines: RefCell<BTreeMap<String, Machine>>,
    /// Where test code runs, on a machine that nothing crashes.
    tester: Process,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let executor = Rc::new(Executor::new(seed));
        let network = Rc::<Network>::default();
        let tester = Machine::new("tester", executor.clone(), network.clone()).boot();
        Self(Rc::new(Parts { executor, network, machines: RefCell::default(), tester }))
    }

    /// Runs the world until `future` completes, and panics if it never can. Other tasks go on in the next call.
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.0.executor.run(future)
    }

    /// A host for test code, which outlives every crash.
    pub fn host(&self) -> Host {
        self.0.tester.host()
    }

    pub fn random(&self) -> u64 {
        self.0.executor.random(..)
    }

    /// A generator for a test's own choices, seeded from the world's.
    pub fn rng(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.random())
    }

    /// The machine of that name, which starts with an empty disk.
    pub fn machine(&self, name: &str) -> Machine {
        let mut machines = self.0.machines.borrow_mut();
        machines
            .entry(name.into())
            .or_insert_with(|| Machine::new(name, self.0.executor.clone(), self.0.network.clone()))
            .clone()
    }

    /// Connects to the machine named `host`. Any other name, such as 127.0.0.1, means whichever has the port open.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Socket>> {
        self.host().connect(host, port, SocketOptions::default()).await
    }
}

/// Tasks hold hosts and hosts hold the executor, so nothing is freed until the tasks are dropped.
impl Drop for Parts {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.machines.take().values().for_each(Machine::kill);
            self.tester.kill();
        }
    }
}
