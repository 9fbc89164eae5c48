//! The previous process's journal, when startup finds the disk too full to drain it or to begin a new one.
//!
//! Its files stay as they are, and its batches are served from memory. To the rest of the log dir it is cycle 0 of the
//! new journal, which takes no frames until that cycle is drained. A crash meanwhile replays the same files again.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use super::LogDir;
use crate::host::at_path;
use crate::model::{Map, PartitionId, ShardId};
use crate::storage::journal::JournalEntry;
use crate::storage::{Log, log};

/// It holds at most the contents of the journal files that one shard recovers.
#[derive(Default)]
pub struct RetainedJournal {
    /// The entries of each log that has yet to be opened.
    pub(super) entries: Map<PartitionId, Vec<JournalEntry>>,
    /// The shards that no longer exist, and whose journals are retained along with this shard's.
    pub(super) removed_shards: Vec<ShardId>,
    /// The journal files, and the manifests of removed shards.
    pub(super) files: Vec<PathBuf>,
}

impl RetainedJournal {
    /// Whether the partition has entries. This shard has then claimed it, and must open it even if it has no directory
    /// or is assigned to another core.
    pub fn has_entries_of(&self, id: PartitionId) -> bool {
        self.entries.contains_key(&id)
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.entries.into_iter().for_each(|(id, entries)| self.entries.entry(id).or_default().extend(entries));
        self.removed_shards.extend(other.removed_shards);
        self.files.extend(other.files);
    }
}

impl LogDir {
    /// Takes over what [`Self::recover_journals`] returned. It must be called before any log is opened.
    pub fn retain_journal(&self, retained: RetainedJournal) {
        tracing::warn!(
            "{} is full, so core {} keeps its last journal until there is space; reads and deletions work meanwhile",
            self.path.display(),
            self.shard
        );
        self.retained.replace(Some(retained));
        self.journal.suspend();
    }

    pub(super) fn replay_retained(&self, log: &Rc<Log>) {
        let entries = self.retained.borrow_mut().as_mut().and_then(|it| it.entries.swap_remove(&log.id()));
        if let Some(entries) = entries {
            log::replay_journal(log, entries);
            self.journal.add_retained_log(log);
            // New batches must wait for the new generation that a repair begins. Otherwise one could close a gap before
            // an entry that was not replayed, and the next startup would replay that.
            log::fail(log, &self.undrained());
        }
    }

    fn undrained(&self) -> io::Error {
        io::Error::new(io::ErrorKind::StorageFull, format!("{} has no space to drain its journal", self.path.display()))
    }

    /// Begins the new journal, if the retained one has been drained.
    pub(super) async fn retire_retained(&self) -> io::Result<()> {
        let remains = self.retained.borrow().as_ref().map(|it| (it.removed_shards.clone(), it.files.clone()));
        let Some((removed_shards, files)) = remains else { return Ok(()) };
        if self.first_undrained_cycle.get() == 0 {
            return Err(self.undrained());
        }
        self.begin_journal_for_open_logs().await?;
        self.mark_manifest_due();
        self.write_manifest_if_due().await?;
        for shard in removed_shards {
            Self::new(&self.resources, &self.path, shard).begin_journal(Vec::new()).await?;
        }
        for file in files {
            match self.resources.host.disk().remove_file(&file).await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(at_path(&file)(error)),
                _ => {}
            }
        }
        self.resources.host.fsync_dir(&self.path).await?;
        self.retained.take();
        self.journal.resume();
        self.checkpoint_is_stale.set(true);
        Ok(())
    }
}
