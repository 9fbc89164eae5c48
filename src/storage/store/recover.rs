//! Recovery, in two steps with a barrier between them. First every journal is emptied into its logs, whichever shard
//! wrote it. Then any shard can open any log, so the number of cores may differ from the last start's.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::rc::Rc;

use super::Store;
use crate::host::{Entry, at_path};
use crate::model::{Map, PartitionId, Set, ShardId};
use crate::storage::checkpoint::{Checkpoint, Mark};
use crate::storage::{Log, LogSpec, RecoveryError, for_all, journal, layout};
use crate::wire::stored;

/// What the metadata says of a log that a journal names.
pub enum Described {
    Exists(LogSpec),
    Deleted,
    Unknown,
}

#[derive(Default)]
struct Unfinished {
    synced: Option<Mark>,
    entries: Vec<journal::Entry>,
}

impl Store {
    async fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        Ok(self.resources.host.list_if_present(folder).await?.unwrap_or_default())
    }

    /// Empties this shard's share of the log dir's journals, among them those of shards that no longer exist.
    pub async fn recover_journals(
        self: &Rc<Self>,
        cores: u16,
        describe: impl Fn(PartitionId) -> Described,
    ) -> Result<(), RecoveryError> {
        for entry in self.list(&self.log_dir.join(layout::JOURNALS)).await? {
            if let Some(writer) = entry.name.parse::<u16>().ok().filter(|writer| writer % cores == self.shard.0) {
                // A store of its own, whose lists of logs are forgotten with those logs.
                let former = Self::new(&self.resources, &self.log_dir, ShardId(writer));
                former.recover_journal(&describe).await?;
            }
        }
        Ok(())
    }

    async fn recover_journal(
        self: &Rc<Self>,
        describe: &impl Fn(PartitionId) -> Described,
    ) -> Result<(), RecoveryError> {
        let host = &self.resources.host;
        let folder = layout::journal_folder(&self.log_dir, self.shard);
        let files: Vec<_> =
            self.list(&folder).await?.iter().filter_map(|it| Some((layout::journal_slot(&it.name)?, it.len))).collect();
        let checkpoint = self.read_checkpoint(&folder, !files.is_empty()).await?;
        if files.is_empty() && checkpoint.logs.is_empty() && checkpoint.journal.is_empty() {
            return Ok(());
        }
        let mut logs = Map::<PartitionId, Unfinished>::default();
        for entry in journal::read_entries(host, &folder, &files, &checkpoint).await? {
            logs.entry(entry.log).or_default().entries.push(entry);
        }
        for synced in checkpoint.logs {
            logs.entry(synced.log).or_default().synced = Some(synced.mark);
        }
        for_all(logs, async |(id, unfinished)| {
            let unknown = format!("names topic id {}, which the metadata lacks; check metadata.log.dir", id.topic);
            let spec = match describe(id) {
                Described::Exists(spec) => spec,
                Described::Deleted => return Ok(()),
                Described::Unknown => return Err(RecoveryError::unusable(&folder, unknown)),
            };
            let log = Log::open(self, spec, unfinished.synced).await?;
            unfinished.entries.into_iter().for_each(|entry| log.replay(entry.generation, entry.batch));
            log.close().await.map_err(RecoveryError::from)
        })
        .await?;
        // Its new salt disowns the old files, and with them the entries that were skipped.
        self.write_checkpoint(0).await?;
        for (slot, _) in files {
            let path = layout::journal_file(&folder, slot);
            host.disk().remove_file(&path).await.map_err(at_path(&path))?;
        }
        Ok(())
    }

    async fn read_checkpoint(&self, folder: &Path, is_needed: bool) -> Result<Checkpoint, RecoveryError> {
        let path = folder.join(layout::CHECKPOINT);
        let problem = match self.resources.host.read_if_present(&path).await?.map(|bytes| stored::open(&bytes)) {
            Some(Ok(checkpoint)) => return Ok(checkpoint),
            None if !is_needed => return Ok(Checkpoint::default()),
            None => "is missing".to_owned(),
            Some(Err(error)) => error.to_string(),
        };
        let remedy = "restore it, or move its folder away to start without the records that only the journal holds";
        Err(RecoveryError::unusable(&path, format!("{problem}; {remedy}")))
    }

    /// The names of the folders in the log dir.
    pub async fn folders(&self) -> io::Result<Set<String>> {
        Ok(self.list(&self.log_dir).await?.into_iter().filter(|it| it.is_folder).map(|it| it.name).collect())
    }

    /// Opens logs that have folders here.
    pub async fn open_logs(self: &Rc<Self>, specs: Vec<LogSpec>) -> Result<Vec<Rc<Log>>, RecoveryError> {
        let opened = RefCell::new(Vec::new());
        let open = async |spec| Log::open(self, spec, None).await.map(|log| opened.borrow_mut().push(log));
        for_all(specs, open).await?;
        Ok(opened.into_inner())
    }
}
