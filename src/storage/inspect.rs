//! Offline verification of a log dir that no node has open. It is read-only, and uses the page cache.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use super::checkpoint::{Checkpoint, LogPosition, Manifest, RecoveryPoint};
use super::data_dirs::DataDirIdentity;
use super::log::LogIdentity;
use super::scan::{Expectation, ScanError};
use super::{journal, layout};
use crate::host::{Buffer, at_path};
use crate::model::{Map, NodeId, Offset, PartitionId, Uuid};
use crate::protocol::record::{CorruptBatch, HEADER_BYTES};
use crate::protocol::wire::stored::{self, Stored};

const READ_BYTES: usize = 1 << 20;
/// A larger length is treated as corruption, so that garbage cannot control the size of an allocation.
const BATCH_BYTES_MAX: usize = 512 << 20;

#[derive(Default)]
pub struct Inspection {
    pub owner: Option<(Uuid, NodeId)>,
    pub logs: Vec<InspectedLog>,
    /// Batches in journals. The next startup stores them, unless their segments already have them.
    pub journalled: usize,
    pub findings: Vec<Finding>,
    known: Map<PartitionId, RecoveryPoint>,
}

#[derive(Default)]
pub struct InspectedLog {
    pub name: String,
    pub segments: usize,
    pub batches: u64,
    pub bytes: u64,
    pub start: Offset,
    pub end: Offset,
}

pub struct Finding {
    pub path: PathBuf,
    /// If false, the finding is a normal result of a crash, and the next startup handles it.
    pub is_corruption: bool,
    pub text: String,
}

fn names_in(dir: &Path) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(dir).and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(at_path(dir))?;
    let mut names: Vec<_> = entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

/// `on_log` is called after each partition, with the number done and the total.
pub fn inspect(dir: &Path, on_log: impl Fn(usize, usize)) -> io::Result<Inspection> {
    let (names, mut found) = (names_in(dir)?, Inspection::default());
    if !names.iter().any(|name| [layout::DIR_IDENTITY, layout::JOURNALS].contains(&name.as_str())) {
        return Err(at_path(dir)(io::Error::other("it is no data directory of ringmill")));
    }
    let lock = File::open(dir.join(layout::LOCK)).ok();
    if lock.as_ref().is_some_and(|lock| matches!(lock.try_lock_shared(), Err(fs::TryLockError::WouldBlock))) {
        return Err(at_path(dir)(io::Error::other("a node is using it; stop that first")));
    }
    found.owner = found.open::<DataDirIdentity>(&dir.join(layout::DIR_IDENTITY)).map(|it| (it.cluster, it.node));
    for (name, shard) in names.iter().filter_map(|name| Some((name, layout::manifest_shard(name)?))) {
        let journal = layout::journal_dir(dir, shard);
        if !journal.join(layout::CHECKPOINT).exists() {
            found.note(&journal, true, "it is gone, or lacks its checkpoint; records that only it held are lost");
        }
        let logs = found.open::<Manifest>(&dir.join(name)).map(|manifest| manifest.logs);
        logs.into_iter().flatten().for_each(|known| known.merge_into(&mut found.known));
    }
    if names.iter().any(|name| name == layout::JOURNALS) {
        let journals = dir.join(layout::JOURNALS);
        names_in(&journals)?.iter().try_for_each(|shard| found.journal(&journals.join(shard)))?;
    }
    let logs: Vec<_> = names.iter().filter(|name| layout::parse_partition_dir(name).is_some()).collect();
    for (done, name) in (1..).zip(&logs) {
        found.log(&dir.join(name), name)?;
        on_log(done, logs.len());
    }
    for PartitionId { topic, index } in std::mem::take(&mut found.known).into_keys() {
        let text = format!("partition {index} of the topic with the id {topic} has no directory");
        found.note(dir, true, format!("{text}; unless that was deleted or moved just before a crash, it is lost"));
    }
    Ok(found)
}

impl Inspection {
    fn note(&mut self, path: &Path, is_corruption: bool, text: impl ToString) {
        self.findings.push(Finding { path: path.into(), is_corruption, text: text.to_string() });
    }

    fn open<T: Stored>(&mut self, path: &Path) -> Option<T> {
        let opened = fs::read(path).and_then(|bytes| stored::open(&bytes).map_err(io::Error::other));
        opened.inspect_err(|error| self.note(path, true, error)).ok()
    }

    fn journal(&mut self, dir: &Path) -> io::Result<()> {
        let (path, names) = (dir.join(layout::CHECKPOINT), names_in(dir)?);
        let listed = names.iter().filter_map(|name| layout::journal_slot(name));
        // A crash may have interrupted the creation of the journal.
        let is_new = !path.exists() && listed.clone().next().is_none();
        let Some(checkpoint) = (!is_new).then(|| self.open::<Checkpoint>(&path)).flatten() else { return Ok(()) };
        for slot in crate::model::Set::from_iter(listed.chain(checkpoint.journal.iter().map(|file| file.slot))) {
            let path = layout::journal_file(dir, slot);
            let Ok(bytes) = fs::read(&path).inspect_err(|error| self.note(&path, true, error)) else { continue };
            let (cycle, is_torn) = journal::decode_cycle(&Buffer::new(bytes).freeze(), &checkpoint);
            let intact = cycle.as_ref().map_or(0, |cycle| cycle.len as u64);
            self.journalled += cycle.map_or(0, |cycle| cycle.entries.len());
            if checkpoint.journal.iter().any(|file| file.slot == slot && file.len > intact) {
                self.note(&path, true, format!("it is corrupt at byte {intact}, within records that were synced"));
            } else if is_torn {
                self.note(&path, false, format!("it is torn at byte {intact}, beyond what was synced"));
            }
        }
        checkpoint.logs.into_iter().for_each(|known| known.merge_into(&mut self.known));
        Ok(())
    }

    fn log(&mut self, dir: &Path, name: &str) -> io::Result<()> {
        let names = names_in(dir)?;
        if names.iter().all(|name| name.starts_with(layout::LOG_IDENTITY) && name != layout::LOG_IDENTITY) {
            self.note(dir, false, "a crash has interrupted its creation");
            return Ok(());
        }
        names.iter().filter(|name| is_derived(name)).for_each(|name| self.derived(&dir.join(name)));
        let identity = self.open::<LogIdentity>(&dir.join(layout::LOG_IDENTITY));
        // Without the identity file, any segment may have been compacted.
        let gaps_below = identity.as_ref().map_or(Offset(i64::MAX), |it| it.cleanup_state.gaps_below);
        let identity = identity.unwrap_or_default();
        let known = self.known.swap_remove(&identity.log).filter(|known| known.generation >= identity.generation);
        if !identity.pending_truncations.is_empty() || names.iter().any(|name| layout::swap_offsets(name).is_some()) {
            self.note(dir, false, "a crash has interrupted a truncation or a compaction, so it is not checked");
            return Ok(());
        }
        let synced =
            known.map(|known| known.synced).filter(|it| it.offset > identity.synced.offset).unwrap_or(identity.synced);
        let bases: Vec<_> = names.iter().filter_map(|name| layout::segment_base(name)).collect();
        let (first, mut is_intact) = (bases.first().copied().unwrap_or_default(), true);
        let start = first.max(identity.cleanup_state.start);
        let mut log =
            InspectedLog { name: name.into(), segments: bases.len(), start, end: first, ..Default::default() };
        for &base in &bases {
            let path = layout::segment(dir, base);
            if is_intact && base != log.end && !(log.end < base && base <= gaps_below) {
                self.note(&path, true, format!("the segment before it ends at offset {}", log.end));
            }
            log.end = base;
            let failure = scan(&path, base < gaps_below, &mut log).map_err(at_path(&path))?;
            is_intact = failure
                .is_none_or(|failure| self.report_failure(&path, failure, Some(&base) == bases.last(), base, &synced));
        }
        if is_intact && log.end < synced.offset && (synced.position > 0 || !bases.is_empty()) {
            self.note(dir, true, format!("it ends at offset {}, and was synced up to {}", log.end, synced.offset));
        }
        self.logs.push(log);
        Ok(())
    }

    /// Returns whether the log is intact despite the failure. Only the last segment can be torn, or end in preallocated
    /// zeros.
    fn report_failure(
        &mut self,
        path: &Path,
        failure: ScanFailure,
        is_last: bool,
        base: Offset,
        synced: &LogPosition,
    ) -> bool {
        let is_beyond = is_last && (base, failure.position) >= (synced.segment, synced.position);
        match failure.cause {
            Some(cause) if is_beyond => self.note(
                path,
                false,
                format!("it is torn at byte {}, beyond what was synced: {cause}", failure.position),
            ),
            None if is_beyond => {}
            cause => {
                let cause = cause.unwrap_or("there are zeros in the place of a batch".into());
                self.note(path, true, format!("it is corrupt at byte {}: {cause}", failure.position));
            }
        }
        is_beyond
    }

    fn derived(&mut self, path: &Path) {
        if let Err(error) = fs::read(path).and_then(|bytes| stored::check(&bytes).map_err(io::Error::other)) {
            self.note(path, true, format!("{error}; the node makes it anew from the segments"));
        }
    }
}

fn is_derived(name: &str) -> bool {
    [layout::SNAPSHOT, layout::FALLBACK].contains(&name)
        || layout::index_base(name).or(layout::aborts_first(name)).is_some()
}

struct ScanFailure {
    position: u64,
    /// `None` for zeros.
    cause: Option<String>,
}

/// Adds a segment's batches to `log`, up to the first invalid one.
fn scan(path: &Path, has_gaps: bool, log: &mut InspectedLog) -> io::Result<Option<ScanFailure>> {
    let (mut file, mut batch, mut position) = (BufReader::with_capacity(READ_BYTES, File::open(path)?), Vec::new(), 0);
    loop {
        batch.clear();
        if (&mut file).take(HEADER_BYTES as u64).read_to_end(&mut batch)? == 0 {
            return Ok(None);
        }
        let failure = |cause| Ok(Some(ScanFailure { position, cause }));
        if batch.iter().all(|&byte| byte == 0) {
            return failure(None);
        }
        let expected = Expectation::new(log.end, has_gaps.then_some(Offset::LIMIT));
        if let Err(ScanError::Batch(CorruptBatch::Truncated { needed })) = expected.check(&batch, |_| true) {
            (&mut file).take((needed.min(BATCH_BYTES_MAX) - batch.len()) as u64).read_to_end(&mut batch)?;
        }
        match expected.check(&batch, |_| true) {
            Ok(header) => log.end = header.next_offset(),
            Err(corruption) => return failure(Some(corruption.to_string())),
        }
        position += batch.len() as u64;
        log.batches += 1;
        log.bytes += batch.len() as u64;
    }
}
