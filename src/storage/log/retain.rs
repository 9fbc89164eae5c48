//! Deleting records: a log's oldest segments, what lies before an offset, or the whole log.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::{Folder, Log, State};
use crate::config::TopicConfig;
use crate::model::{Offset, Timestamp};
use crate::storage::index::Index;
use crate::storage::{ReadError, layout, scrap};

const RENAME_RETRY: Duration = Duration::from_secs(1);

/// Kafka's rules for what is deleted, asked about one segment after another from the oldest on.
struct Retention {
    start: Offset,
    expired_before: Option<Timestamp>,
    /// How many bytes may go.
    excess: Option<u64>,
}

impl Retention {
    fn new(state: &State, config: &TopicConfig, now: Timestamp) -> Self {
        let limit = |limit: i64| Some(limit).filter(|&limit| config.cleanup.delete && limit >= 0);
        Self {
            start: state.trimmed.start,
            expired_before: limit(config.retention_ms).map(|age| Timestamp(now.0.saturating_sub(age))),
            excess: limit(config.retention_bytes).and_then(|bytes| state.stored_bytes().checked_sub(bytes as u64)),
        }
    }

    fn takes(&mut self, end: Offset, size: u64, aged_from: Timestamp) -> bool {
        self.excess = self.excess.and_then(|excess| excess.checked_sub(size));
        end <= self.start || self.excess.is_some() || self.expired_before.is_some_and(|limit| aged_from < limit)
    }
}

impl Log {
    /// How many of the closed segments are due, and the rules as they stand after those.
    fn due_segments(&self) -> (usize, Retention) {
        let state = self.state.borrow();
        let mut retention = Retention::new(&state, &self.config(), self.host().wall_time());
        let closed = state.closed.iter().enumerate();
        let due =
            closed.take_while(|&(nth, it)| retention.takes(state.end_of_closed(nth), it.size, it.summary().aged_from));
        (due.count(), retention)
    }

    /// Deletes the segments that the topic's retention, or a deletion of records, has no use for.
    pub async fn enforce_retention(self: &Rc<Self>) -> Result<(), ReadError> {
        self.summarise().await?;
        let is_due = |active: &Index| {
            let (closed, mut retention) = self.due_segments();
            let aged_from = Some(active.max_timestamp()).filter(|&time| time != Timestamp::NONE);
            closed == self.state.borrow().closed.len()
                && retention.takes(active.end, active.size, aged_from.unwrap_or(Timestamp(i64::MAX)))
        };
        let rolled = self.roll_if(is_due).await;
        let _housework = self.housework.lock().await;
        let (due, _) = self.due_segments();
        if due > 0 && !self.is_retired() {
            let end = self.state.borrow().end_of_closed(due - 1);
            // On a full disk this fails, and then deleting is what matters.
            let _ = self.snapshot_past(end).await;
            for _ in 0..due {
                self.delete_oldest().await?;
            }
        }
        Ok(rolled?)
    }

    /// One at a time and each durably, so that no crash leaves a hole in the log.
    async fn delete_oldest(&self) -> io::Result<()> {
        let base = {
            let state = self.state.borrow();
            // A roll has failed halfway, and this file is all that says where the log ends.
            if state.retired || (state.closed.len() == 1 && state.active.is_none()) {
                return Ok(());
            }
            state.closed[0].base
        };
        let _shut = self.gate.shut().await;
        self.remove_if_present(&layout::index(&self.folder, base)).await?;
        let scrap = scrap::make(self.host(), &layout::segment(&self.folder, base), self.store.log_dir()).await?;
        self.resources().files.close(self.id, base);
        self.host().sync_folder(&self.folder).await;
        self.state.borrow_mut().closed.remove(0);
        self.resources().scrap.remove_after(Duration::from_millis(self.config().file_delete_delay_ms), scrap);
        Ok(())
    }

    /// Hides the records below `offset`, which are written, for good. Their segments go with the next retention.
    pub async fn delete_before(self: &Rc<Self>, offset: Offset) -> io::Result<()> {
        let _writer = self.writer.lock().await;
        if offset <= self.start() {
            return Ok(());
        }
        // No power cut may leave the log shorter than its start.
        self.store_all().await?;
        self.sync().await?;
        self.record(|trimmed| trimmed.start = offset).await
    }

    pub(in crate::storage) fn is_retired(&self) -> bool {
        self.state.borrow().retired
    }

    /// Nothing that fails for a deleted log matters.
    pub(super) fn unless_retired(&self, outcome: io::Result<()>) -> io::Result<()> {
        if self.is_retired() { Ok(()) } else { outcome }
    }

    /// The topic has been deleted. Unwritten batches are rolled back at once, and the folder goes soon after.
    pub fn retire(self: &Rc<Self>) {
        if self.is_writable() {
            self.roll_back();
        }
        let mut state = self.state.borrow_mut();
        state.retired = true;
        self.store.on_snapshot(std::mem::take(&mut state.unsnapshotted_bytes));
        self.host().spawn(self.clone().remove_folder());
    }

    /// Whoever gets one of the locks after this finds the log retired, and leaves the folder's name alone.
    async fn remove_folder(self: Rc<Self>) {
        let _locks = (self.housework.lock().await, self.snapshotting.lock().await);
        let _more = (self.gate.shut().await, self.writer.lock().await);
        let folder = {
            let mut state = self.state.borrow_mut();
            let active = state.active.take().map(|active| active.index.base);
            let bases = state.closed.drain(..).map(|closed| closed.base).chain(active);
            bases.for_each(|base| self.resources().files.close(self.id, base));
            state.folder
        };
        if folder == Folder::Missing {
            return;
        }
        loop {
            match scrap::make(self.host(), &self.folder, self.store.log_dir()).await {
                Ok(scrap) => {
                    self.host().sync_folder(self.store.log_dir()).await;
                    return self.resources().scrap.remove_after(Duration::ZERO, scrap);
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => return,
                Err(error) => tracing::warn!("cannot remove the folder of a deleted topic yet: {error}"),
            }
            self.host().sleep(RENAME_RETRY).await;
        }
    }
}
