//! Recovery, in two steps with a barrier between them. First every journal is emptied into its logs, whichever shard
//! wrote it. Then any shard can open any log, so the number of cores may differ from the last start's.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::Store;
use crate::host::{Entry, at_path};
use crate::model::{Map, PartitionId, Set, ShardId};
use crate::protocol::record::BatchHeader;
use crate::protocol::wire::stored::{self, StoredError};
use crate::storage::checkpoint::{Checkpoint, Known, Roster};
use crate::storage::{Log, LogSpec, Loss, RecoveryError, for_all, journal, layout, unless_damaged};

/// What the metadata says of a log that a journal or a roster names.
pub enum Described {
    Exists(LogSpec),
    /// Its topic has been deleted, or its replica has left this node.
    Deleted,
    Unknown,
}

/// What the first step goes by.
struct Recovery<'a, D, L> {
    log_dirs: &'a [PathBuf],
    /// The names of the folders in this log dir.
    folders: Set<String>,
    describe: D,
    on_loss: L,
}

/// What one shard's files say of a log.
#[derive(Default)]
struct Traces {
    known: Option<Known>,
    /// Whether the journal or the checkpoint names it.
    is_unfinished: bool,
    entries: Vec<journal::Entry>,
}

impl Store {
    async fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        Ok(self.resources.host.list_if_present(folder).await?.unwrap_or_default())
    }

    /// Empties this shard's share of the log dir's journals, among them those of shards that no longer exist, and looks
    /// for the folders that their rosters list. `log_dirs` are all of the node's.
    pub async fn recover_journals(
        self: &Rc<Self>,
        cores: u16,
        log_dirs: &[PathBuf],
        describe: impl Fn(PartitionId) -> Described,
        on_loss: impl AsyncFn(Loss) -> bool,
    ) -> Result<(), RecoveryError> {
        let recovery = Recovery { log_dirs, folders: self.folders().await?, describe, on_loss };
        let (mut all, mut unchanged, mut obsolete) = (Map::default(), true, Vec::new());
        for writer in self.writers(cores).await? {
            // A store of its own, whose lists of logs are forgotten with those logs.
            let former = Self::new(&self.resources, &self.log_dir, writer);
            let roster = former.read_roster().await?;
            let known = former.recover_journal(&recovery, roster.as_deref()).await?;
            if roster.is_some() && writer != self.shard {
                obsolete.push(layout::roster(&self.log_dir, writer));
            }
            unchanged &= known == roster.filter(|_| writer == self.shard).unwrap_or_default();
            known.into_iter().for_each(|known| known.merge_into(&mut all));
        }
        if !unchanged {
            self.write_roster(all.values().cloned().collect()).await?;
        }
        for path in obsolete {
            self.resources.host.disk().remove_file(&path).await.map_err(at_path(&path))?;
            self.resources.host.sync_folder(&self.log_dir).await;
        }
        self.resources.limits.tenancy.pass_on(all.into_values());
        Ok(())
    }

    /// The shards whose files this one recovers. If there are any it is among them, because it takes over their rosters.
    async fn writers(&self, cores: u16) -> io::Result<BTreeSet<ShardId>> {
        let (journals, files) =
            (self.list(&self.log_dir.join(layout::JOURNALS)).await?, self.list(&self.log_dir).await?);
        let journals = journals.iter().filter_map(|it| it.name.parse().ok().map(ShardId));
        let all = journals.chain(files.iter().filter_map(|it| layout::roster_shard(&it.name)));
        Ok(all.filter(|writer| writer.0 % cores == self.shard.0).flat_map(|writer| [self.shard, writer]).collect())
    }

    /// `None` if the shard has never had one. A damaged one lists nothing.
    async fn read_roster(&self) -> Result<Option<Vec<Known>>, RecoveryError> {
        let path = layout::roster(&self.log_dir, self.shard);
        let Some(bytes) = self.resources.host.read_if_present(&path).await? else { return Ok(None) };
        Ok(Some(unless_damaged(&path, stored::open::<Roster>(&bytes))?.unwrap_or_default().logs))
    }

    /// Returns the roster as it should be now.
    async fn recover_journal(
        self: &Rc<Self>,
        recovery: &Recovery<'_, impl Fn(PartitionId) -> Described, impl AsyncFn(Loss) -> bool>,
        roster: Option<&[Known]>,
    ) -> Result<Vec<Known>, RecoveryError> {
        let (host, on_loss, loss) = (&self.resources.host, &recovery.on_loss, Loss::Journal(self.shard));
        let folder = layout::journal_folder(&self.log_dir, self.shard);
        let files: Vec<_> =
            self.list(&folder).await?.iter().filter_map(|it| Some((layout::journal_slot(&it.name)?, it.len))).collect();
        let checkpoint = self.read_checkpoint(&folder, !files.is_empty(), roster.is_some(), on_loss).await?;
        let is_empty =
            files.is_empty() && checkpoint.as_ref().is_some_and(|it| it.logs.is_empty() && it.journal.is_empty());
        let (mut logs, mut known) = (Map::<PartitionId, Traces>::default(), Map::default());
        roster.into_iter().flatten().for_each(|listed| listed.clone().merge_into(&mut known));
        if let Some(checkpoint) = checkpoint {
            for entry in journal::read_entries(host, &folder, &files, &checkpoint, loss, on_loss).await? {
                logs.entry(entry.log).or_default().entries.push(entry);
            }
            logs.values_mut().for_each(|traces| traces.is_unfinished = true);
            for ahead in checkpoint.logs {
                logs.entry(ahead.log).or_default().is_unfinished = true;
                ahead.merge_into(&mut known);
            }
        }
        known.into_iter().for_each(|(id, known)| logs.entry(id).or_default().known = Some(known));
        let roster = RefCell::new(Vec::new());
        let recover = async |(id, traces)| {
            self.recover_log(recovery, id, traces).await.map(|known| roster.borrow_mut().extend(known))
        };
        for_all(logs, recover).await?;
        if !is_empty {
            self.begin_journal(Vec::new()).await?;
        }
        for (slot, _) in files {
            let path = layout::journal_file(&folder, slot);
            host.disk().remove_file(&path).await.map_err(at_path(&path))?;
        }
        Ok(roster.into_inner())
    }

    async fn recover_log(
        self: &Rc<Self>,
        recovery: &Recovery<'_, impl Fn(PartitionId) -> Described, impl AsyncFn(Loss) -> bool>,
        id: PartitionId,
        traces: Traces,
    ) -> Result<Option<Known>, RecoveryError> {
        let spec = match (recovery.describe)(id) {
            Described::Exists(spec) => spec,
            Described::Unknown if traces.is_unfinished => {
                let problem = format!("names topic id {}, which the metadata lacks; check metadata.log.dir", id.topic);
                return Err(RecoveryError::unusable(&layout::journal_folder(&self.log_dir, self.shard), problem));
            }
            Described::Deleted | Described::Unknown => return Ok(None),
        };
        let name = layout::partition_folder_name(&spec.topic, id.index);
        if traces.known.is_some() && !recovery.folders.contains(&name) {
            for dir in recovery.log_dirs.iter().filter(|_| traces.entries.is_empty()) {
                // An operator has moved it there.
                if self.resources.host.list_if_present(&dir.join(&name)).await?.is_some() {
                    return Ok(traces.known);
                }
            }
            if !Loss::report_missing(Some(id), &recovery.on_loss, &self.log_dir.join(&name)).await {
                self.set_aside(&name, traces.entries).await?;
            }
            return Ok(None);
        }
        if !traces.is_unfinished {
            return Ok(traces.known);
        }
        let log = Log::open(self, spec, traces.known, &recovery.on_loss).await?;
        log.replay(traces.entries);
        log.close().await?;
        Ok(self.roster.borrow().contains_key(&log.serial()).then(|| log.known()))
    }

    /// Keeps the only copy of batches that have no log to continue, as a segment that Kafka's dump tool reads.
    async fn set_aside(&self, name: &str, entries: Vec<journal::Entry>) -> io::Result<()> {
        let (host, batches) = (&self.resources.host, journal::in_effect(entries, 0));
        let Some(first) = batches.first().and_then(|batch| BatchHeader::view(batch)) else { return Ok(()) };
        let directory = self.log_dir.join(layout::STRAYS).join(host.random_uuid().to_string()).join(name);
        let path = layout::segment(&directory, first.base_offset());
        host.ensure_folder(&directory).await?;
        host.replace_file(&path, Vec::from_iter(batches.iter().map(|batch| &batch[..])).concat()).await?;
        tracing::warn!("the last records of {name}, which only the journal held, are kept in {}", path.display());
        Ok(())
    }

    /// `None` if there is none to go by.
    async fn read_checkpoint(
        &self,
        folder: &Path,
        has_files: bool,
        has_roster: bool,
        on_loss: &impl AsyncFn(Loss) -> bool,
    ) -> Result<Option<Checkpoint>, RecoveryError> {
        let (path, loss) = (folder.join(layout::CHECKPOINT), Loss::Journal(self.shard));
        let problem = match self.resources.host.read_if_present(&path).await?.map(|bytes| stored::open(&bytes)) {
            Some(Ok(checkpoint)) => return Ok(Some(checkpoint)),
            Some(Err(newer @ StoredError::Newer { .. })) => return Err(RecoveryError::unusable(&path, newer)),
            Some(Err(error)) => error.to_string(),
            None if has_files => "is missing".to_owned(),
            None => {
                if has_roster {
                    Loss::report_missing(None, on_loss, folder).await;
                }
                return Ok(None);
            }
        };
        let remedy = "restore it, or move its folder away to start without the records that only the journal holds";
        loss.report(on_loss, &path, &problem, remedy).await.map(|()| None)
    }

    /// The names of the folders in the log dir.
    pub async fn folders(&self) -> io::Result<Set<String>> {
        Ok(self.list(&self.log_dir).await?.into_iter().filter(|it| it.is_folder).map(|it| it.name).collect())
    }

    /// Opens logs that have folders here.
    pub async fn open_logs(
        self: &Rc<Self>,
        specs: Vec<LogSpec>,
        on_loss: impl AsyncFn(Loss) -> bool,
    ) -> Result<Vec<Rc<Log>>, RecoveryError> {
        let opened = RefCell::new(Vec::new());
        let open = async |spec: LogSpec| {
            let known = self.resources.limits.tenancy.take_known(spec.id);
            Log::open(self, spec, known, &on_loss).await.map(|log| opened.borrow_mut().push(log))
        };
        for_all(specs, open).await?;
        Ok(opened.into_inner())
    }

    /// Opens, while the store serves, a log that some shard has released in this log dir, or is about to. After an
    /// error it can be asked again.
    pub async fn adopt(self: &Rc<Self>, spec: LogSpec) -> Result<Rc<Log>, RecoveryError> {
        let store = self.clone();
        self.resources.host.to_the_end(async move { Log::open(&store, spec, None, &async |_| false).await }).await
    }
}
