//! Lets many tasks share one execution of a recurring operation.

use std::cell::{Cell, RefCell};
use std::io;

use crate::host::Event;

#[derive(Default)]
pub struct SingleFlight {
    begun: Cell<u64>,
    ended: Cell<u64>,
    /// The error of the last completed run.
    failure: RefCell<Option<(io::ErrorKind, String)>>,
    changed: Event,
}

impl SingleFlight {
    /// Not cancel-safe.
    pub async fn run(&self, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        self.begun.set(self.begun.get() + 1);
        let result = work.await;
        self.failure.replace(result.as_ref().err().map(|error| (error.kind(), error.to_string())));
        self.ended.set(self.begun.get());
        self.changed.notify();
        result
    }

    /// Waits for a run that starts after this call, and performs it unless another caller does.
    pub async fn run_or_join(&self, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        let too_early = self.begun.get();
        self.changed.until(|| self.ended.get() > too_early || self.ended.get() == self.begun.get()).await;
        if self.ended.get() > too_early { self.result() } else { self.run(work).await }
    }

    /// Waits for the next run to finish.
    pub async fn wait_for_next(&self) -> io::Result<()> {
        let ended = self.ended.get();
        self.changed.until(|| self.ended.get() > ended).await;
        self.result()
    }

    fn result(&self) -> io::Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), |(kind, text)| Err(io::Error::new(kind, text)))
    }
}
