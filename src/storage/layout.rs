//! The names of the files in a log dir.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::host::FSYNC_TOKEN;
use crate::model::{Offset, ShardId, Timestamp, TopicName, Uuid};

pub const LOCK: &str = ".lock";
pub const FOLDER_IDENTITY: &str = "ringmill.meta";
/// No partition's folder can have this name, because theirs end in a dash and a number.
pub const JOURNALS: &str = "journal";
/// Where partitions' folders go that the metadata does not know.
pub const STRAYS: &str = "stray";
pub const CHECKPOINT: &str = "checkpoint";
pub const LOG_IDENTITY: &str = "partition.meta";
pub const SNAPSHOT: &str = "partition.snapshot";
/// An earlier snapshot, which covers only committed batches.
pub const FALLBACK: &str = "partition.fallback";

pub fn partition_folder_name(topic: &TopicName, index: i32) -> String {
    format!("{topic}-{index}")
}

/// The topic and the index that a folder's name stands for.
pub fn partition_of_folder(name: &str) -> Option<(TopicName, i32)> {
    let (topic, index) = name.rsplit_once('-')?;
    let (topic, index) = (topic.parse().ok()?, index.parse().ok()?);
    (partition_folder_name(&topic, index) == name).then_some((topic, index))
}

pub fn segment(folder: &Path, base: Offset) -> PathBuf {
    folder.join(format!("{:020}.log", base.0))
}

pub fn index(folder: &Path, base: Offset) -> PathBuf {
    folder.join(format!("{:020}.index", base.0))
}

pub fn start_marker(folder: &Path, base: Offset) -> PathBuf {
    folder.join(format!("{:020}.start", base.0))
}

/// A page of aborted transactions, whose first marker is at `first`.
pub fn aborts(folder: &Path, first: Offset) -> PathBuf {
    folder.join(format!("{:020}.aborted", first.0))
}

/// A compacted segment that is to replace those from `offsets.start` up to `offsets.end`.
pub fn swap(folder: &Path, offsets: &Range<Offset>) -> PathBuf {
    folder.join(format!("{:020}.{:020}.swap", offsets.start.0, offsets.end.0))
}

/// A new name in a log dir, for a file or a folder that nothing needs after a restart.
pub fn scrap(log_dir: &Path, id: Uuid) -> PathBuf {
    log_dir.join(format!("{id}.scrap"))
}

/// Like [`scrap`], for one that not even a restart removes before `due`.
pub fn delayed_scrap(log_dir: &Path, id: Uuid, due: Timestamp) -> PathBuf {
    log_dir.join(format!("{id}.{}.scrap", due.0))
}

/// When the scrap with this name may be removed, if it is the name of one.
pub fn scrap_due(name: &str) -> Option<Timestamp> {
    let stem = name.strip_suffix(".scrap")?;
    let (id, due) = stem.split_once('.').unwrap_or((stem, "0"));
    due.parse().ok().filter(|_| id.len() == 22).map(Timestamp)
}

/// Whether a node makes entries with this name at the top of a log dir.
pub fn is_log_dir_entry(name: &str) -> bool {
    [LOCK, FOLDER_IDENTITY, FSYNC_TOKEN, JOURNALS, STRAYS].contains(&name)
        || partition_of_folder(name).is_some()
        || scrap_due(name).is_some()
        || roster_shard(name).is_some()
}

fn offset(digits: &str) -> Option<Offset> {
    (digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit())).then(|| digits.parse().ok().map(Offset))?
}

pub fn segment_base(name: &str) -> Option<Offset> {
    offset(name.strip_suffix(".log")?)
}

pub fn index_base(name: &str) -> Option<Offset> {
    offset(name.strip_suffix(".index")?)
}

pub fn start_marker_base(name: &str) -> Option<Offset> {
    offset(name.strip_suffix(".start")?)
}

pub fn aborts_first(name: &str) -> Option<Offset> {
    offset(name.strip_suffix(".aborted")?)
}

pub fn swap_offsets(name: &str) -> Option<Range<Offset>> {
    let (start, end) = name.strip_suffix(".swap")?.split_once('.')?;
    Some(offset(start)?..offset(end)?)
}

pub fn journal_folder(log_dir: &Path, shard: ShardId) -> PathBuf {
    log_dir.join(JOURNALS).join(shard.to_string())
}

/// Outside the journal's folder, so that each shows the loss of the other.
pub fn roster(log_dir: &Path, shard: ShardId) -> PathBuf {
    log_dir.join(format!("{shard}.roster"))
}

pub fn roster_shard(name: &str) -> Option<ShardId> {
    name.strip_suffix(".roster")?.parse().ok().map(ShardId)
}

pub fn journal_file(folder: &Path, slot: u32) -> PathBuf {
    folder.join(format!("{slot}.journal"))
}

pub fn journal_slot(name: &str) -> Option<u32> {
    name.strip_suffix(".journal")?.parse().ok()
}
