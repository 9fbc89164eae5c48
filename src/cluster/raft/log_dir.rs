//! The metadata log directory: two log files that alternate, and a superblock (the file `mark`) that says which one is
//! current and where it ends.
//!
//! A frame is fsynced first, and the superblock that covers it second. So anything past the superblock's end was never
//! acknowledged, however it is torn, and any error before that end is corruption. A snapshot restarts the other file,
//! in space that it has preallocated, so the log keeps working on a full disk.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};

use super::file::BlockFile;
use super::format::{RaftFrame, Superblock};
use super::log::RaftLog;
use super::{RaftOpenError, SpaceClass};
use crate::host::{BLOCK, Host, OpenMode, at_path};
use crate::model::NodeId;
use crate::protocol::wire::stored::{self, StoredError};

const SUPERBLOCK: &str = "mark";
/// An empty file that says that another quorum has replaced this log's.
const FENCED: &str = "fenced";
/// A generation is stored in the file for its parity.
const LOGS: [&str; 2] = ["even.log", "odd.log"];

/// The space that both files preallocate past the end of the log, for writes that must succeed on a full disk.
const HEADROOM: u64 = 1 << 20;
const GROWTH_STEP: u64 = 256 << 10;
/// An upper bound on what a frame adds to its entries' data, including padding.
const FRAME_OVERHEAD: u64 = 2 * BLOCK as u64;

/// Only one task at a time may store frames. Others may reserve space meanwhile.
pub struct RaftLogDir {
    superblock: Cell<Superblock>,
    /// False while the disk may hold a newer superblock than ours, or ours is not yet durable.
    superblock_is_durable: Cell<bool>,
    superblock_file: BlockFile,
    logs: [BlockFile; 2],
    /// Where the generation's first frame ends.
    snapshot_end: Cell<u64>,
}

impl RaftLogDir {
    /// Opens the directory and reads its log. If there is none and `create` is set, it creates an empty one.
    pub async fn open(host: &Host, path: &Path, node: NodeId, create: bool) -> Result<(Self, RaftLog), RaftOpenError> {
        let entries = host.list_if_present(path).await?.unwrap_or_default();
        let len_of = |name| entries.iter().find(|entry| entry.name == name).map(|entry| entry.len);
        if len_of(FENCED).is_some() {
            return Err(RaftOpenError::Fenced(path.into()));
        }
        let superblock_path = path.join(SUPERBLOCK);
        let superblock = match host.read_if_present(&superblock_path).await? {
            Some(bytes) => Superblock::from_blocks(&bytes).map_err(|cause| unreadable(&superblock_path, 0, cause))?,
            None if LOGS.into_iter().any(|name| len_of(name).is_some()) => {
                return Err(RaftOpenError::Missing(superblock_path));
            }
            None => Superblock::default(),
        };
        let superblock = match superblock.generation {
            0 if !create => return Err(RaftOpenError::Empty(path.into())),
            0 if superblock.raft_id == 0 || superblock.node != node => initialize(host, path, node).await?,
            0 => superblock,
            _ if superblock.node != node => {
                return Err(RaftOpenError::OtherNode { path: path.into(), owner: superblock.node, node });
            }
            generation if len_of(LOGS[parity(generation)]).is_none() => {
                return Err(RaftOpenError::Missing(path.join(LOGS[parity(generation)])));
            }
            _ => superblock,
        };
        let open = |name| BlockFile::open(host, path.join(name), OpenMode::Create, len_of(name).unwrap_or(0));
        let (superblock_file, logs) = (open(SUPERBLOCK).await?, [open(LOGS[0]).await?, open(LOGS[1]).await?]);
        host.fsync_dir(path).await?;
        // The previous process may have died between writing the superblock and fsyncing it, and we are about to rely
        // on it.
        superblock_file.fsync().await?;
        let (superblock, superblock_is_durable) = (Cell::new(superblock), Cell::new(false));
        let dir = Self { superblock, superblock_is_durable, superblock_file, logs, snapshot_end: Cell::new(0) };
        let log = dir.read_log().await?;
        Ok((dir, log))
    }

    /// Renames a corrupt directory out of the way. The next [`RaftLogDir::open`] creates a new member.
    pub async fn quarantine(host: &Host, path: &Path) -> io::Result<PathBuf> {
        let moved_to = path.with_added_extension(format!("{:016x}.damaged", host.random()));
        host.disk().rename(path, &moved_to).await.map_err(at_path(path))?;
        Ok(moved_to)
    }

    /// Makes every later [`RaftLogDir::open`] fail.
    pub async fn fence(host: &Host, path: &Path) -> io::Result<()> {
        host.replace_file(&path.join(FENCED), Vec::new()).await
    }

    async fn read_log(&self) -> Result<RaftLog, RaftOpenError> {
        let (superblock, file) = (self.superblock.get(), &self.logs[parity(self.superblock.get().generation)]);
        let (log, snapshot_end) = parse_log(superblock, file.path(), &file.read_prefix(superblock.end).await?)?;
        self.snapshot_end.set(snapshot_end);
        Ok(log)
    }

    pub fn raft_id(&self) -> u64 {
        self.superblock.get().raft_id
    }

    /// Makes sure that a frame with `data_bytes` will fit.
    pub async fn reserve_space(&self, data_bytes: usize, class: SpaceClass) -> io::Result<()> {
        let bytes = data_bytes as u64 + FRAME_OVERHEAD;
        match self.reserve(self.superblock.get().end + bytes).await {
            Err(_) if class == SpaceClass::Vital && self.free_bytes() >= bytes => Ok(()),
            reserved => reserved,
        }
    }

    /// Preallocates up to `end` plus the headroom. A snapshot is no larger than the log that it replaces, so the same
    /// length is enough for the other file.
    async fn reserve(&self, end: u64) -> io::Result<()> {
        for log in &self.logs {
            log.reserve((end + HEADROOM).next_multiple_of(GROWTH_STEP)).await?;
        }
        Ok(())
    }

    fn free_bytes(&self) -> u64 {
        let superblock = self.superblock.get();
        self.logs[parity(superblock.generation)].reserved().saturating_sub(superblock.end)
    }

    /// Whether the log has grown by `limit` since its snapshot, or is using up its headroom.
    pub fn is_due_for_snapshot(&self, limit: u64) -> bool {
        let grown = self.superblock.get().end - self.snapshot_end.get();
        grown >= limit.max(1) || self.free_bytes() < HEADROOM / 2 && grown >= HEADROOM / 4
    }

    /// Makes a frame durable. A frame with a snapshot replaces the log. After an error the frame is not part of the
    /// log, except that it may be if the node stops before it stores another.
    pub async fn store(&self, frame: &mut RaftFrame) -> io::Result<()> {
        let superblock = self.superblock.get();
        if !self.superblock_is_durable.get() {
            self.write_superblock(superblock).await?;
        }
        let (generation, at) = match frame.snapshot.index {
            0 => (superblock.generation, superblock.end),
            _ => (superblock.generation + 1, 0),
        };
        let blocks = frame.seal(superblock.raft_id, generation);
        let end = at + blocks.len() as u64;
        // A frame that is already decided may use the headroom. Only a new log must not start without it.
        self.reserve(end).await.or_else(|error| if superblock.generation == 0 { Err(error) } else { Ok(()) })?;
        self.logs[parity(generation)].write_and_fsync(at, &blocks).await?;
        self.write_superblock(Superblock { generation, end, ..superblock }).await?;
        if at == 0 {
            self.snapshot_end.set(end);
        }
        Ok(())
    }

    async fn write_superblock(&self, superblock: Superblock) -> io::Result<()> {
        self.superblock_is_durable.set(false);
        self.superblock_file.write_and_fsync(0, &superblock.to_blocks()).await?;
        self.superblock.set(superblock);
        self.superblock_is_durable.set(true);
        Ok(())
    }
}

/// Writes the superblock before the log files exist, so log files without one always mean that it was lost.
async fn initialize(host: &Host, path: &Path, node: NodeId) -> io::Result<Superblock> {
    let superblock = Superblock { node, raft_id: host.random().max(1), generation: 0, end: 0 };
    host.ensure_dir(path).await?;
    host.replace_file(&path.join(SUPERBLOCK), superblock.to_blocks()).await?;
    Ok(superblock)
}

fn parity(generation: u64) -> usize {
    (generation % 2) as usize
}

fn unreadable(path: &Path, position: u64, cause: StoredError) -> RaftOpenError {
    let path = PathBuf::from(path);
    match cause {
        StoredError::Newer { .. } => RaftOpenError::Newer { path, cause },
        _ => RaftOpenError::Corrupt { path, position, cause: cause.to_string() },
    }
}

/// Returns the log that the superblock covers, and the end of its first frame.
fn parse_log(
    Superblock { raft_id, generation, end, .. }: Superblock,
    path: &Path,
    bytes: &[u8],
) -> Result<(RaftLog, u64), RaftOpenError> {
    let (mut log, mut at, mut snapshot_end) = (RaftLog::default(), 0, 0);
    while at < end {
        let rest = bytes.get(at as usize..).unwrap_or_default();
        let frame: RaftFrame = stored::open(rest).map_err(|cause| unreadable(path, at, cause))?;
        if (frame.raft_id, frame.generation) != (raft_id, generation) {
            let cause = "it belongs to another log, or to an earlier use of this file".into();
            return Err(RaftOpenError::Corrupt { path: path.into(), position: at, cause });
        }
        let len = u64::from(frame.blocks) * BLOCK as u64;
        if at == 0 {
            snapshot_end = len;
        }
        if !(1..=rest.len() as u64).contains(&len) || !log.can_append(&frame) {
            return Err(unreadable(path, at, StoredError::Invalid));
        }
        log.append_frame(frame);
        at += len;
    }
    if log.contains_commit_index() { Ok((log, snapshot_end)) } else { Err(unreadable(path, end, StoredError::Invalid)) }
}

/// Checks a directory that no node has open, and returns the length of its log. It blocks, and only reads.
pub fn inspect(dir: &Path) -> Result<u64, RaftOpenError> {
    let read = |path: &Path| std::fs::read(path).map_err(at_path(path));
    let superblock_path = dir.join(SUPERBLOCK);
    let superblock =
        Superblock::from_blocks(&read(&superblock_path)?).map_err(|cause| unreadable(&superblock_path, 0, cause))?;
    if superblock.generation > 0 {
        let path = dir.join(LOGS[parity(superblock.generation)]);
        parse_log(superblock, &path, &read(&path)?)?;
    }
    Ok(superblock.end)
}
