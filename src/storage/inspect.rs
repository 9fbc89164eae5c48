//! Checking a log dir that no node has open. It only reads, through the page cache.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use super::checkpoint::{Checkpoint, Known, Mark, Roster};
use super::folder::FolderIdentity;
use super::log::LogIdentity;
use super::{journal, layout};
use crate::host::{Buffer, at_path};
use crate::model::{Map, NodeId, Offset, PartitionId, Uuid};
use crate::protocol::record::{self, BatchHeader, HEADER_BYTES};
use crate::protocol::wire::stored::{self, Stored};

const READ_BYTES: usize = 1 << 20;
/// A length beyond it is taken for damage, so that no garbage decides how much is held.
const BATCH_BYTES_MAX: u64 = 512 << 20;

#[derive(Default)]
pub struct Inspection {
    pub owner: Option<(Uuid, NodeId)>,
    pub logs: Vec<InspectedLog>,
    /// Batches in journals, which the next start stores unless their segments have them already.
    pub journalled: usize,
    pub findings: Vec<Finding>,
    known: Map<PartitionId, Known>,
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
    /// Otherwise it is what any crash leaves behind, and the next start deals with it.
    pub is_damage: bool,
    pub text: String,
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(at_path(folder))?;
    let mut names: Vec<_> = entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

/// `on_log` is told the number of each partition that is done, and how many there are.
pub fn inspect(dir: &Path, on_log: impl Fn(usize, usize)) -> io::Result<Inspection> {
    let (names, mut found) = (names_in(dir)?, Inspection::default());
    if !names.iter().any(|name| [layout::FOLDER_IDENTITY, layout::JOURNALS].contains(&name.as_str())) {
        return Err(at_path(dir)(io::Error::other("it is no data folder of ringmill")));
    }
    let lock = File::open(dir.join(layout::LOCK)).ok();
    if lock.as_ref().is_some_and(|lock| matches!(lock.try_lock_shared(), Err(fs::TryLockError::WouldBlock))) {
        return Err(at_path(dir)(io::Error::other("a node is using it; stop that first")));
    }
    found.owner = found.open::<FolderIdentity>(&dir.join(layout::FOLDER_IDENTITY)).map(|it| (it.cluster, it.node));
    for (name, shard) in names.iter().filter_map(|name| Some((name, layout::roster_shard(name)?))) {
        let journal = layout::journal_folder(dir, shard);
        if !journal.join(layout::CHECKPOINT).exists() {
            found.note(&journal, true, "it is gone, or lacks its checkpoint; records that only it held are lost");
        }
        let logs = found.open::<Roster>(&dir.join(name)).map(|roster| roster.logs);
        logs.into_iter().flatten().for_each(|known| known.merge_into(&mut found.known));
    }
    if names.iter().any(|name| name == layout::JOURNALS) {
        let journals = dir.join(layout::JOURNALS);
        names_in(&journals)?.iter().try_for_each(|shard| found.journal(&journals.join(shard)))?;
    }
    let logs: Vec<_> = names.iter().filter(|name| layout::partition_of_folder(name).is_some()).collect();
    for (done, name) in (1..).zip(&logs) {
        found.log(&dir.join(name), name)?;
        on_log(done, logs.len());
    }
    for PartitionId { topic, index } in std::mem::take(&mut found.known).into_keys() {
        let text = format!("partition {index} of the topic with the id {topic} has no folder");
        found.note(dir, true, format!("{text}; unless that was deleted or moved just before a crash, it is lost"));
    }
    Ok(found)
}

impl Inspection {
    fn note(&mut self, path: &Path, is_damage: bool, text: impl ToString) {
        self.findings.push(Finding { path: path.into(), is_damage, text: text.to_string() });
    }

    fn open<T: Stored>(&mut self, path: &Path) -> Option<T> {
        let opened = fs::read(path).and_then(|bytes| stored::open(&bytes).map_err(io::Error::other));
        opened.inspect_err(|error| self.note(path, true, error)).ok()
    }

    fn journal(&mut self, folder: &Path) -> io::Result<()> {
        let (path, names) = (folder.join(layout::CHECKPOINT), names_in(folder)?);
        let listed = names.iter().filter_map(|name| layout::journal_slot(name));
        // A crash may have interrupted its making.
        let is_new = !path.exists() && listed.clone().next().is_none();
        let Some(checkpoint) = (!is_new).then(|| self.open::<Checkpoint>(&path)).flatten() else { return Ok(()) };
        for slot in crate::model::Set::from_iter(listed.chain(checkpoint.journal.iter().map(|file| file.slot))) {
            let path = layout::journal_file(folder, slot);
            let Ok(bytes) = fs::read(&path).inspect_err(|error| self.note(&path, true, error)) else { continue };
            let (lap, is_torn) = journal::lap_in(&Buffer::new(bytes).freeze(), &checkpoint);
            let intact = lap.as_ref().map_or(0, |lap| lap.len as u64);
            self.journalled += lap.map_or(0, |lap| lap.entries.len());
            if checkpoint.journal.iter().any(|file| file.slot == slot && file.len > intact) {
                self.note(&path, true, format!("it is damaged at byte {intact}, within records that were synced"));
            } else if is_torn {
                self.note(&path, false, format!("it is torn at byte {intact}, beyond what was synced"));
            }
        }
        checkpoint.logs.into_iter().for_each(|known| known.merge_into(&mut self.known));
        Ok(())
    }

    fn log(&mut self, folder: &Path, name: &str) -> io::Result<()> {
        let names = names_in(folder)?;
        if names.iter().all(|name| name.starts_with(layout::LOG_IDENTITY) && name != layout::LOG_IDENTITY) {
            self.note(folder, false, "a crash has interrupted its making");
            return Ok(());
        }
        names.iter().filter(|name| is_derived(name)).for_each(|name| self.derived(&folder.join(name)));
        let identity = self.open::<LogIdentity>(&folder.join(layout::LOG_IDENTITY));
        // Without it, nothing says where compaction has been.
        let gaps_below = identity.as_ref().map_or(Offset(i64::MAX), |it| it.trimmed.gaps_below);
        let identity = identity.unwrap_or_default();
        let known = self.known.swap_remove(&identity.log).filter(|known| known.generation >= identity.generation);
        if !identity.cuts.is_empty() || names.iter().any(|name| layout::swap_offsets(name).is_some()) {
            self.note(folder, false, "a crash has interrupted a cut or a compaction, so it is not checked");
            return Ok(());
        }
        let synced =
            known.map(|known| known.mark).filter(|it| it.offset > identity.synced.offset).unwrap_or(identity.synced);
        let bases: Vec<_> = names.iter().filter_map(|name| layout::segment_base(name)).collect();
        let (first, mut is_whole) = (bases.first().copied().unwrap_or_default(), true);
        let start = first.max(identity.trimmed.start);
        let mut log =
            InspectedLog { name: name.into(), segments: bases.len(), start, end: first, ..Default::default() };
        for &base in &bases {
            let path = layout::segment(folder, base);
            if is_whole && base != log.end && !(log.end < base && base <= gaps_below) {
                self.note(&path, true, format!("the segment before it ends at offset {}", log.end));
            }
            log.end = base;
            let flaw = scan(&path, base < gaps_below, &mut log).map_err(at_path(&path))?;
            is_whole = flaw.is_none_or(|flaw| self.judge(&path, flaw, Some(&base) == bases.last(), base, &synced));
        }
        if is_whole && log.end < synced.offset && (synced.position > 0 || !bases.is_empty()) {
            self.note(folder, true, format!("it ends at offset {}, and was synced up to {}", log.end, synced.offset));
        }
        self.logs.push(log);
        Ok(())
    }

    /// Says whether the log is whole in spite of the flaw. Only the last segment can be torn, or end in reserved zeros.
    fn judge(&mut self, path: &Path, flaw: Flaw, is_last: bool, base: Offset, synced: &Mark) -> bool {
        let is_beyond = is_last && (base, flaw.position) >= (synced.segment, synced.position);
        match flaw.cause {
            Some(cause) if is_beyond => {
                self.note(path, false, format!("it is torn at byte {}, beyond what was synced: {cause}", flaw.position))
            }
            None if is_beyond => {}
            cause => {
                let cause = cause.unwrap_or("there are zeros in the place of a batch".into());
                self.note(path, true, format!("it is damaged at byte {}: {cause}", flaw.position));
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

struct Flaw {
    position: u64,
    /// `None` for zeros.
    cause: Option<String>,
}

/// Adds a segment's batches to `log`, up to the first flaw.
fn scan(path: &Path, has_gaps: bool, log: &mut InspectedLog) -> io::Result<Option<Flaw>> {
    let (mut file, mut batch, mut position) = (BufReader::with_capacity(READ_BYTES, File::open(path)?), Vec::new(), 0);
    loop {
        batch.clear();
        if (&mut file).take(HEADER_BYTES as u64).read_to_end(&mut batch)? == 0 {
            return Ok(None);
        }
        let flaw = |cause| Ok(Some(Flaw { position, cause }));
        if batch.iter().all(|&byte| byte == 0) {
            return flaw(None);
        }
        if let Some((base, size)) = BatchHeader::view(&batch).map(|header| (header.base_offset(), header.size() as u64))
        {
            if base != log.end && !(has_gaps && base > log.end && base.is_sound()) {
                return flaw(Some(format!("a batch has base offset {base} where {} belongs", log.end)));
            }
            (&mut file).take(size.min(BATCH_BYTES_MAX).saturating_sub(HEADER_BYTES as u64)).read_to_end(&mut batch)?;
        }
        match record::verify(&batch) {
            Ok(header) => log.end = header.next_offset(),
            Err(damage) => return flaw(Some(damage.to_string())),
        }
        position += batch.len() as u64;
        log.batches += 1;
        log.bytes += batch.len() as u64;
    }
}
