//! Recovery, in two phases with a barrier between them. First every journal is replayed into its logs, regardless of
//! which shard wrote it. Then any shard can open any log, so the number of cores may change between restarts.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{LogDir, RetainedJournal};
use crate::host::{DirEntry, at_path};
use crate::model::{Map, PartitionId, Set, ShardId};
use crate::protocol::record::BatchHeader;
use crate::protocol::wire::stored::{self, StoredError};
use crate::storage::checkpoint::{Checkpoint, Manifest, RecoveryPoint};
use crate::storage::owners::LeasePurpose;
use crate::storage::{Log, LogSpec, Loss, RecoveryError, ignore_if_corrupt, is_disk_full, journal, layout, log};

/// The metadata's view of a log that a journal or manifest refers to.
pub enum LogStatus {
    Exists(LogSpec),
    /// Its topic has been deleted, or its replica has left this node.
    Deleted,
    Unknown,
}

/// The inputs of the first phase.
struct Recovery<'a, D, L> {
    log_dirs: &'a [PathBuf],
    /// The names of the directories in this log dir.
    subdirs: Set<String>,
    describe: D,
    on_loss: L,
}

/// What the first phase has done with one log.
#[derive(Default)]
struct RecoveredLog {
    known: Option<RecoveryPoint>,
    /// False if it has been deleted or lost.
    exists: bool,
    /// Why its journal entries could not be stored.
    disk_full: Option<io::Error>,
}

/// The state that one shard's files record for a log.
#[derive(Default)]
struct RecoveredState {
    known: Option<RecoveryPoint>,
    /// Whether the checkpoint lists the log, as synced beyond its snapshot.
    is_ahead: bool,
    /// Whether the first phase must bring the log's own files up to date.
    must_open: bool,
    entries: Vec<journal::JournalEntry>,
}

impl LogDir {
    async fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        Ok(self.resources.host.list_if_present(dir).await?.unwrap_or_default())
    }

    /// Replays this shard's share of the log dir's journals, including those of shards that no longer exist, and checks
    /// that the directories in their manifests exist. `log_dirs` are the node's online log dirs. If the disk is too full
    /// for that, it returns what remains, for [`Self::retain_journal`].
    pub async fn recover_journals(
        self: &Rc<Self>,
        cores: u16,
        log_dirs: &[PathBuf],
        describe: impl Fn(PartitionId) -> LogStatus,
        on_loss: impl AsyncFn(Loss) -> bool,
    ) -> Result<Option<RetainedJournal>, RecoveryError> {
        self.resources.owners.expect_renewal(self.shard, &self.path);
        let entries = self.list(&self.path).await?;
        let writers = self.writers(cores, &entries).await?;
        let recovery = Recovery { log_dirs, subdirs: self.subdirs_among(entries), describe, on_loss };
        let mut retained = None::<RetainedJournal>;
        let (mut all, mut unchanged, mut obsolete) = (Map::default(), true, Vec::new());
        for writer in writers {
            // Use a temporary `LogDir`, so that its lists of logs are dropped along with those logs.
            let former = Self::new(&self.resources, &self.path, writer);
            former.supports_groups.set(self.supports_groups.get());
            let manifest = former.read_manifest().await?;
            let (known, journal) = former.recover_journal(&recovery, manifest.as_deref(), writer == self.shard).await?;
            journal.into_iter().for_each(|journal| retained.get_or_insert_default().merge(journal));
            if manifest.is_some() && writer != self.shard {
                obsolete.push(layout::manifest(&self.path, writer));
            }
            unchanged &= known == manifest.filter(|_| writer == self.shard).unwrap_or_default();
            known.into_iter().for_each(|known| known.merge_into(&mut all));
        }
        if !unchanged && retained.is_none() && is_disk_full(self.write_manifest(all.values().cloned().collect()).await)?
        {
            retained = Some(RetainedJournal::default());
        }
        if let Some(retained) = &mut retained {
            retained.files.append(&mut obsolete);
        }
        for path in obsolete {
            self.resources.host.disk().remove_file(&path).await.map_err(at_path(&path))?;
            self.resources.host.fsync_dir(&self.path).await?;
        }
        self.resources.owners.save_recovery_points(all.into_values());
        Ok(retained)
    }

    /// The shards whose files this shard recovers. If there are any, it includes this shard, which takes over their
    /// manifests.
    async fn writers(&self, cores: u16, files: &[DirEntry]) -> io::Result<BTreeSet<ShardId>> {
        let journals = self.list(&self.path.join(layout::JOURNALS)).await?;
        let journals = journals.iter().filter_map(|it| it.name.parse().ok().map(ShardId));
        let all = journals.chain(files.iter().filter_map(|it| layout::manifest_shard(&it.name)));
        Ok(all.filter(|writer| writer.0 % cores == self.shard.0).flat_map(|writer| [self.shard, writer]).collect())
    }

    /// Returns `None` if the shard has never had a manifest. A corrupt one reads as empty.
    async fn read_manifest(&self) -> Result<Option<Vec<RecoveryPoint>>, RecoveryError> {
        let path = layout::manifest(&self.path, self.shard);
        let Some(bytes) = self.resources.host.read_if_present(&path).await? else { return Ok(None) };
        Ok(Some(ignore_if_corrupt(&path, stored::open::<Manifest>(&bytes))?.unwrap_or_default().logs))
    }

    /// Returns the updated manifest. A shard's own checkpoint keeps the logs that have no entries, which are then
    /// scanned only in the second phase. Another shard's is left empty, because nobody would write it again.
    async fn recover_journal(
        self: &Rc<Self>,
        recovery: &Recovery<'_, impl Fn(PartitionId) -> LogStatus, impl AsyncFn(Loss) -> bool>,
        manifest: Option<&[RecoveryPoint]>,
        is_own: bool,
    ) -> Result<(Vec<RecoveryPoint>, Option<RetainedJournal>), RecoveryError> {
        let (host, on_loss, loss) = (&self.resources.host, &recovery.on_loss, Loss::Journal(self.shard));
        let dir = layout::journal_dir(&self.path, self.shard);
        let files = journal::list_files(host, &dir).await?;
        let checkpoint = self.read_checkpoint(&dir, !files.is_empty(), manifest.is_some(), on_loss).await?;
        let is_empty =
            files.is_empty() && checkpoint.as_ref().is_some_and(|it| it.logs.is_empty() && it.journal.is_empty());
        let (mut logs, mut known) = (Map::<PartitionId, RecoveredState>::default(), Map::default());
        manifest.into_iter().flatten().for_each(|listed| listed.clone().merge_into(&mut known));
        if let Some(checkpoint) = checkpoint {
            for entry in journal::read_entries(host, &dir, &files, &checkpoint, loss, on_loss).await? {
                logs.entry(entry.log).or_default().entries.push(entry);
            }
            for ahead in checkpoint.logs {
                logs.entry(ahead.log).or_default().is_ahead = true;
                ahead.merge_into(&mut known);
            }
        }
        known.into_iter().for_each(|(id, known)| logs.entry(id).or_default().known = Some(known));
        let (manifest, ahead) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
        let (replayed, disk_full) = (RefCell::new(Map::default()), RefCell::new(None));
        self.resources.owners.add_named_at_startup(logs.keys().copied());
        let recover = async |(id, mut recovered): (_, RecoveredState)| {
            let is_deferred = is_own && recovered.is_ahead && recovered.entries.is_empty();
            recovered.must_open = !is_deferred && (recovered.is_ahead || !recovered.entries.is_empty());
            let RecoveredLog { known, exists, disk_full: error } = self.recover_log(recovery, id, &recovered).await?;
            if exists && !recovered.entries.is_empty() {
                replayed.borrow_mut().insert(id, recovered.entries);
            }
            disk_full.replace_with(|first| first.take().or(error));
            ahead.borrow_mut().extend(known.clone().filter(|_| is_deferred));
            manifest.borrow_mut().extend(known);
            Ok::<_, RecoveryError>(())
        };
        self.for_each_log(logs, recover).await?;
        let files = Vec::from_iter(files.into_iter().map(|(slot, _)| layout::journal_file(&dir, slot)));
        let retired = match disk_full.into_inner() {
            Some(error) => Err(error),
            None if is_empty => Ok(()),
            None => self.begin_journal(ahead.into_inner()).await,
        };
        match retired {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                let (owners, entries) = (&self.resources.owners, replayed.into_inner());
                entries.keys().for_each(|&id| _ = owners.claim(id));
                let removed_shards = Vec::from_iter((!is_own).then_some(self.shard));
                return Ok((manifest.into_inner(), Some(RetainedJournal { entries, removed_shards, files })));
            }
            retired => retired?,
        }
        for path in files {
            host.disk().remove_file(&path).await.map_err(at_path(&path))?;
        }
        Ok((manifest.into_inner(), None))
    }

    async fn recover_log(
        self: &Rc<Self>,
        recovery: &Recovery<'_, impl Fn(PartitionId) -> LogStatus, impl AsyncFn(Loss) -> bool>,
        id: PartitionId,
        recovered: &RecoveredState,
    ) -> Result<RecoveredLog, RecoveryError> {
        let unchanged = RecoveredLog { known: recovered.known.clone(), exists: true, disk_full: None };
        let spec = match (recovery.describe)(id) {
            LogStatus::Exists(spec) => spec,
            LogStatus::Unknown if recovered.is_ahead || !recovered.entries.is_empty() => {
                let problem = format!("names topic id {}, which the metadata lacks; check metadata.log.dir", id.topic);
                return Err(RecoveryError::unusable(&layout::journal_dir(&self.path, self.shard), problem));
            }
            LogStatus::Deleted | LogStatus::Unknown => return Ok(RecoveredLog::default()),
        };
        let name = layout::partition_dir_name(&spec.topic, id.index);
        if self.resources.owners.is_superseded(&self.path.join(&name)) {
            return Ok(RecoveredLog::default());
        }
        if recovered.known.is_some() && !recovery.subdirs.contains(&name) {
            for dir in recovery.log_dirs.iter().filter(|_| recovered.entries.is_empty()) {
                // An operator has moved the directory to another log dir.
                if self.resources.host.list_if_present(&dir.join(&name)).await?.is_some() {
                    return Ok(unchanged);
                }
            }
            if !Loss::report_missing(Some(id), &recovery.on_loss, &self.path.join(&name)).await {
                self.save_to_strays(&name, recovered.entries.clone()).await?;
            }
            return Ok(RecoveredLog::default());
        }
        if !recovered.must_open {
            return Ok(unchanged);
        }
        let log = log::open(self, spec, LeasePurpose::Recovery, recovered.known.clone(), &recovery.on_loss).await?;
        log::replay_journal(&log, recovered.entries.clone());
        match log::close(&log).await {
            Ok(()) => {
                let known = self.manifest.borrow().contains_key(&log.serial()).then(|| log.recovery_point());
                Ok(RecoveredLog { known, ..unchanged })
            }
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                Ok(RecoveredLog { disk_full: Some(error), ..unchanged })
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Saves the only copy of batches whose log is missing, as a segment that Kafka's dump tool can read.
    async fn save_to_strays(&self, name: &str, entries: Vec<journal::JournalEntry>) -> io::Result<()> {
        let (host, batches) = (&self.resources.host, journal::live_batches(entries, 0));
        let Some(first) = batches.first().and_then(|batch| BatchHeader::view(batch)) else { return Ok(()) };
        let directory = layout::strays(&self.path, host.random_uuid()).join(name);
        let path = layout::segment(&directory, first.base_offset());
        host.ensure_dir(&directory).await?;
        host.replace_file(&path, Vec::from_iter(batches.iter().map(|batch| &batch[..])).concat()).await?;
        tracing::warn!("the last records of {name}, which only the journal held, are kept in {}", path.display());
        Ok(())
    }

    /// Returns `None` if there is no usable checkpoint.
    async fn read_checkpoint(
        &self,
        dir: &Path,
        has_files: bool,
        has_manifest: bool,
        on_loss: &impl AsyncFn(Loss) -> bool,
    ) -> Result<Option<Checkpoint>, RecoveryError> {
        let (path, loss) = (dir.join(layout::CHECKPOINT), Loss::Journal(self.shard));
        let problem = match self.resources.host.read_if_present(&path).await?.map(|bytes| stored::open(&bytes)) {
            Some(Ok(checkpoint)) => return Ok(Some(checkpoint)),
            Some(Err(newer @ StoredError::Newer { .. })) => return Err(RecoveryError::unusable(&path, newer)),
            Some(Err(error)) => error.to_string(),
            None if has_files => "is missing".to_owned(),
            None => {
                if has_manifest {
                    Loss::report_missing(None, on_loss, dir).await;
                }
                return Ok(None);
            }
        };
        let remedy = "restore it, or move its directory away to start without the records that only the journal holds";
        loss.report(on_loss, &path, &problem, remedy).await.map(|()| None)
    }

    /// The names of the directories in the log dir. It must be called before any log is opened.
    pub async fn subdirs(&self) -> io::Result<Set<String>> {
        Ok(self.subdirs_among(self.list(&self.path).await?))
    }

    fn subdirs_among(&self, mut entries: Vec<DirEntry>) -> Set<String> {
        entries.retain(|entry| entry.is_dir);
        if entries.iter().any(|it| it.is_on_other_device && layout::parse_partition_dir(&it.name).is_some()) {
            self.supports_groups.set(false);
        }
        entries.into_iter().map(|entry| entry.name).collect()
    }

    /// Opens logs that have directories here, or entries in the retained journal.
    pub async fn open_logs(
        self: &Rc<Self>,
        specs: Vec<LogSpec>,
        on_loss: impl AsyncFn(Loss) -> bool,
    ) -> Result<Vec<Rc<Log>>, RecoveryError> {
        let opened = RefCell::new(Vec::new());
        let open = async |spec: LogSpec| {
            let known = self.resources.owners.take_recovery_point(spec.id);
            let log = log::open(self, spec, LeasePurpose::Recovery, known, &on_loss).await?;
            self.replay_retained(&log);
            opened.borrow_mut().push(log);
            Ok::<_, RecoveryError>(())
        };
        self.for_each_log(specs, open).await?;
        Ok(opened.into_inner())
    }

    /// Opens, at runtime, a log that some shard has released in this log dir or is about to release. Can be retried
    /// after an error.
    pub async fn adopt(self: &Rc<Self>, spec: LogSpec) -> Result<Rc<Log>, RecoveryError> {
        let log_dir = self.clone();
        self.resources
            .host
            .uncancellable(
                async move { log::open(&log_dir, spec, LeasePurpose::Adoption, None, &async |_| false).await },
            )
            .await
    }
}
