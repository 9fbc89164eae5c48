//! The names of the files in a log dir.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::host::FSYNC_TOKEN;
use crate::model::{Offset, ShardId, Timestamp, TopicName, Uuid};

pub const LOCK: &str = ".lock";
pub const DIR_IDENTITY: &str = "ringmill.meta";
/// Cannot collide with a partition directory, whose name ends in a dash and a number.
pub const JOURNALS: &str = "journal";
/// Holds partition directories that the metadata does not know.
const STRAYS: &str = "stray";
pub const CHECKPOINT: &str = "checkpoint";
pub const LOG_IDENTITY: &str = "partition.meta";
pub const SNAPSHOT: &str = "partition.snapshot";
/// An earlier snapshot, which covers only committed batches.
pub const FALLBACK: &str = "partition.fallback";

pub fn partition_dir_name(topic: &TopicName, index: i32) -> String {
    format!("{topic}-{index}")
}

/// Parses a directory name into its topic and partition index.
pub fn parse_partition_dir(name: &str) -> Option<(TopicName, i32)> {
    let (topic, index) = name.rsplit_once('-')?;
    let (topic, index) = (topic.parse().ok()?, index.parse().ok()?);
    (partition_dir_name(&topic, index) == name).then_some((topic, index))
}

/// The name of a complete copy that is about to replace this partition directory in another log dir. It is no longer than
/// that name, which may already have the maximum length.
pub fn future_dir_name(partition_dir: &str) -> String {
    let (topic, index) = partition_dir.rsplit_once('-').expect("it is a partition directory");
    format!("{topic}+{index}")
}

pub fn parse_future_dir(name: &str) -> Option<(TopicName, i32)> {
    let (topic, index) = name.rsplit_once('+')?;
    parse_partition_dir(&format!("{topic}-{index}"))
}

pub fn segment(dir: &Path, base: Offset) -> PathBuf {
    dir.join(format!("{:020}.log", base.0))
}

pub fn index(dir: &Path, base: Offset) -> PathBuf {
    dir.join(format!("{:020}.index", base.0))
}

pub fn start_marker(dir: &Path, base: Offset) -> PathBuf {
    dir.join(format!("{:020}.start", base.0))
}

/// A page of aborted transactions, whose first marker is at `first`.
pub fn aborts(dir: &Path, first: Offset) -> PathBuf {
    dir.join(format!("{:020}.aborted", first.0))
}

/// A compacted segment that will replace those from `offsets.start` up to `offsets.end`.
pub fn swap(dir: &Path, offsets: &Range<Offset>) -> PathBuf {
    dir.join(format!("{:020}.{:020}.swap", offsets.start.0, offsets.end.0))
}

/// A new parent for a stray partition directory, so that strays with the same name do not collide.
pub fn strays(log_dir: &Path, id: Uuid) -> PathBuf {
    log_dir.join(STRAYS).join(id.to_string())
}

/// A new trash name in a log dir, for a file or directory that is not needed after a restart.
pub fn trash(log_dir: &Path, id: Uuid) -> PathBuf {
    log_dir.join(format!("{id}.scrap"))
}

/// Like [`trash`], but the entry is not deleted before `due`, even after a restart.
pub fn delayed_trash(log_dir: &Path, id: Uuid, due: Timestamp) -> PathBuf {
    log_dir.join(format!("{id}.{}.scrap", due.0))
}

/// The time from which this trash entry may be deleted, or `None` if `name` is not a trash name.
pub fn trash_due(name: &str) -> Option<Timestamp> {
    let stem = name.strip_suffix(".scrap")?;
    let (id, due) = stem.split_once('.').unwrap_or((stem, "0"));
    due.parse().ok().filter(|_| id.len() == 22).map(Timestamp)
}

/// Whether a node creates entries with this name at the top level of a log dir.
pub fn is_log_dir_entry(name: &str) -> bool {
    [LOCK, DIR_IDENTITY, FSYNC_TOKEN, JOURNALS, STRAYS].contains(&name)
        || parse_partition_dir(name).is_some()
        || parse_future_dir(name).is_some()
        || trash_due(name).is_some()
        || manifest_shard(name).is_some()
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

pub fn journal_dir(log_dir: &Path, shard: ShardId) -> PathBuf {
    log_dir.join(JOURNALS).join(shard.to_string())
}

/// The manifest is outside the journal directory, so that each reveals the loss of the other.
pub fn manifest(log_dir: &Path, shard: ShardId) -> PathBuf {
    log_dir.join(format!("{shard}.roster"))
}

pub fn manifest_shard(name: &str) -> Option<ShardId> {
    name.strip_suffix(".roster")?.parse().ok().map(ShardId)
}

pub fn journal_file(dir: &Path, slot: u32) -> PathBuf {
    dir.join(format!("{slot}.journal"))
}

pub fn journal_slot(name: &str) -> Option<u32> {
    name.strip_suffix(".journal")?.parse().ok()
}
