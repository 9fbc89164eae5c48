//! Lets many tasks wait for one piece of work that is done over and over.

use std::cell::{Cell, RefCell};
use std::io;

use crate::host::Event;

#[derive(Default)]
pub struct Rounds {
    begun: Cell<u64>,
    ended: Cell<u64>,
    /// Of the last round that ended.
    failure: RefCell<Option<(io::ErrorKind, String)>>,
    changed: Event,
}

impl Rounds {
    /// The future must not be dropped.
    pub async fn run(&self, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        self.begun.set(self.begun.get() + 1);
        let outcome = work.await;
        self.failure.replace(outcome.as_ref().err().map(|error| (error.kind(), error.to_string())));
        self.ended.set(self.begun.get());
        self.changed.notify();
        outcome
    }

    /// Waits for a round that begins after this call, and runs it unless another caller does.
    pub async fn share(&self, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        let too_early = self.begun.get();
        self.changed.until(|| self.ended.get() > too_early || self.ended.get() == self.begun.get()).await;
        if self.ended.get() > too_early { self.outcome() } else { self.run(work).await }
    }

    /// Waits for the next round to end.
    pub async fn watch(&self) -> io::Result<()> {
        let ended = self.ended.get();
        self.changed.until(|| self.ended.get() > ended).await;
        self.outcome()
    }

    fn outcome(&self) -> io::Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), |(kind, text)| Err(io::Error::new(kind, text)))
    }
}
