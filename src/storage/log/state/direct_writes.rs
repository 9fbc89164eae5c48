//! Tracks the batches that bypass the journal, and the task that stores them.

use crate::model::Offset;

/// Invariant: `lazy_end <= end`, and at most one task runs.
#[derive(Default)]
pub struct DirectWrites {
    /// The end of the last batch that bypasses the journal.
    end: Offset,
    /// The end of the last such batch that is not fsynced as it is written.
    lazy_end: Offset,
    has_task: bool,
}

impl DirectWrites {
    /// Asks for the log to be stored up to `end`. Returns whether the caller must start the task.
    pub fn request(&mut self, end: Offset, sync: bool) -> bool {
        self.end = self.end.max(end);
        if !sync {
            self.lazy_end = self.lazy_end.max(end);
        }
        !std::mem::replace(&mut self.has_task, true)
    }

    /// The offset up to which the task must store the log next. With `None`, the task must end.
    pub fn next_target(&mut self, stored: Offset, is_writable: bool) -> Option<Offset> {
        self.has_task = is_writable && stored < self.end;
        self.has_task.then_some(self.end)
    }

    /// Whether a batch beyond `synced` is not in the journal, so that an fsync of the journal would not cover it.
    pub fn has_unsynced(&self, synced: Offset) -> bool {
        self.lazy_end > synced
    }

    pub fn truncate(&mut self, end: Offset) {
        self.end = self.end.min(end);
        self.lazy_end = self.lazy_end.min(end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_task_serves_all_requests_until_it_has_caught_up() {
        let mut writes = DirectWrites::default();
        assert!(writes.request(Offset(3), false));
        assert!(!writes.request(Offset(5), true));
        assert_eq!(writes.next_target(Offset(3), true), Some(Offset(5)));
        assert!(writes.has_unsynced(Offset(2)) && !writes.has_unsynced(Offset(3)));
        assert_eq!(writes.next_target(Offset(5), true), None);
        assert!(writes.request(Offset(6), false));
    }
}
