//! Keeps reads from disk apart from the removal and the replacement of the segments that they read.

use std::cell::Cell;

use crate::host::Event;

#[derive(Default)]
pub struct Gate {
    /// Rises as the gate shuts, and again as it opens. What was looked up under an earlier one may be in another file by
    /// now, or in none, and nothing is ever loaded under the one between.
    revision: Cell<u64>,
    inside: Cell<usize>,
    shut: Cell<bool>,
    changed: Event,
}

pub struct Pass<'a>(&'a Gate);
pub struct Shut<'a>(&'a Gate);

impl Gate {
    pub fn revision(&self) -> u64 {
        self.revision.get()
    }

    pub fn is_shut(&self) -> bool {
        self.shut.get()
    }

    /// `None` if the segments are no longer those of `revision`.
    pub async fn enter(&self, revision: u64) -> Option<Pass<'_>> {
        self.changed.until(|| !self.shut.get()).await;
        (revision == self.revision()).then(|| {
            self.inside.set(self.inside.get() + 1);
            Pass(self)
        })
    }

    /// Waits for the reads under way, and holds back new ones. The caller has the lock for housework.
    pub async fn shut(&self) -> Shut<'_> {
        assert!(!self.shut.replace(true));
        self.revision.set(self.revision() + 1);
        self.changed.until(|| self.inside.get() == 0).await;
        Shut(self)
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.0.inside.replace(self.0.inside.get() - 1) == 1 {
            self.0.changed.notify();
        }
    }
}

impl Drop for Shut<'_> {
    fn drop(&mut self) {
        self.0.revision.set(self.0.revision() + 1);
        self.0.shut.set(false);
        self.0.changed.notify();
    }
}
