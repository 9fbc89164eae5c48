//! The quorum's folder: two log files that take turns, and the mark that says which one counts, and how far.
//!
//! A frame is synced first and the mark that covers it second. So whatever lies past the mark was never promised to
//! anyone, however it is torn, and whatever is wrong before the mark is damage. A snapshot starts the other file
//! afresh, in room that it already owns, so the log goes on when the disk is full.

use std::io;
use std::path::{Path, PathBuf};

use super::OpenError;
use super::file::BlockFile;
use super::format::{Frame, Mark};
use super::log::Log;
use crate::host::{BLOCK, Host, Open};
use crate::model::NodeId;
use crate::wire::stored::{self, StoredError};

const MARK: &str = "mark";
/// A generation lies in the file of its parity.
const LOGS: [&str; 2] = ["even.log", "odd.log"];

/// The room that both files keep past the end of the log, for what must be written even on a full disk.
const HEADROOM: u64 = 1 << 20;
const GROWTH_STEP: u64 = 256 << 10;

pub struct Folder {
    mark: Mark,
    /// False while the disk may hold a later mark than ours, or may yet lose ours.
    mark_is_certain: bool,
    mark_file: BlockFile,
    logs: [BlockFile; 2],
    /// Where the generation's first frame ends.
    snapshot_end: u64,
}

impl Folder {
    /// Opens the folder and reads its log. If it holds none, the result is `None`, unless we may `create` one.
    pub async fn open(host: &Host, path: &Path, node: NodeId, create: bool) -> Result<Option<(Self, Log)>, OpenError> {
        let entries = host.list_if_present(path).await?.unwrap_or_default();
        let len_of = |name| entries.iter().find(|entry| entry.name == name).map(|entry| entry.len);
        let mark_path = path.join(MARK);
        let mark = match host.read_if_present(&mark_path).await? {
            Some(bytes) => Mark::from_blocks(&bytes).map_err(|cause| unreadable(&mark_path, 0, cause))?,
            None if LOGS.into_iter().any(|name| len_of(name).is_some()) => return Err(OpenError::Missing(mark_path)),
            None => Mark::default(),
        };
        let mark = match mark.generation {
            0 if create => begin(host, path, node).await?,
            0 => return Ok(None),
            _ if mark.node != node => return Err(OpenError::OtherNode { path: path.into(), owner: mark.node, node }),
            generation if len_of(LOGS[parity(generation)]).is_none() => {
                return Err(OpenError::Missing(path.join(LOGS[parity(generation)])));
            }
            _ => mark,
        };
        let open = |name| BlockFile::open(host, path.join(name), Open::Create, len_of(name).unwrap_or(0));
        let (mark_file, logs) = (open(MARK).await?, [open(LOGS[0]).await?, open(LOGS[1]).await?]);
        host.sync_folder(path).await;
        let mut folder = Self { mark, mark_is_certain: false, mark_file, logs, snapshot_end: 0 };
        let log = folder.read_log().await?;
        Ok(Some((folder, log)))
    }

    async fn read_log(&mut self) -> Result<Log, OpenError> {
        let Mark { raft_id, generation, end, .. } = self.mark;
        let file = &self.logs[parity(generation)];
        let bytes = file.read_prefix(end).await?;
        let (mut log, mut at) = (Log::default(), 0);
        while at < end {
            let rest = bytes.get(at as usize..).unwrap_or_default();
            let frame: Frame = stored::open(rest).map_err(|cause| unreadable(file.path(), at, cause))?;
            if (frame.raft_id, frame.generation) != (raft_id, generation) {
                let cause = "it belongs to another log, or to an earlier use of this file".into();
                return Err(OpenError::Damaged { path: file.path().into(), position: at, cause });
            }
            at += u64::from(frame.blocks) * BLOCK as u64;
            if self.snapshot_end == 0 {
                self.snapshot_end = at;
            }
            log.absorb(frame);
        }
        Ok(log)
    }

    pub fn raft_id(&self) -> u64 {
        self.mark.raft_id
    }

    pub fn is_empty(&self) -> bool {
        self.mark.generation == 0
    }

    /// Takes room for `bytes` more, and the headroom past them. A snapshot is no larger than the log that it replaces,
    /// so the same length suits the file that will take it.
    pub async fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        let len = (self.mark.end + bytes + HEADROOM).next_multiple_of(GROWTH_STEP);
        for log in &mut self.logs {
            log.reserve(len).await?;
        }
        Ok(())
    }

    pub fn room(&self) -> u64 {
        self.logs[parity(self.mark.generation)].reserved().saturating_sub(self.mark.end)
    }

    /// Whether the log has grown by `limit` since its snapshot, or is using up its headroom.
    pub fn is_due_for_snapshot(&self, limit: u64) -> bool {
        let grown = self.mark.end - self.snapshot_end;
        grown >= limit || self.room() < HEADROOM / 2 && grown >= HEADROOM / 4
    }

    /// Makes a frame durable. One with a snapshot replaces the log. After an error the frame does not count, unless
    /// the node stops before it stores another: then it may.
    pub async fn store(&mut self, frame: &mut Frame) -> io::Result<()> {
        if !self.mark_is_certain {
            self.set_mark(self.mark.clone()).await?;
        }
        let (generation, at) = match frame.snapshot.index {
            0 => (self.mark.generation, self.mark.end),
            _ => (self.mark.generation + 1, 0),
        };
        let blocks = frame.seal(self.mark.raft_id, generation);
        let end = at + blocks.len() as u64;
        self.logs[parity(generation)].write_and_sync(at, &blocks).await?;
        self.set_mark(Mark { generation, end, ..self.mark }).await?;
        if at == 0 {
            self.snapshot_end = end;
        }
        Ok(())
    }

    async fn set_mark(&mut self, mark: Mark) -> io::Result<()> {
        self.mark_is_certain = false;
        self.mark_file.write_and_sync(0, &mark.to_blocks()).await?;
        (self.mark, self.mark_is_certain) = (mark, true);
        Ok(())
    }
}

/// The mark comes before the log files, so that log files without a mark are known to have lost it.
async fn begin(host: &Host, path: &Path, node: NodeId) -> io::Result<Mark> {
    let mark = Mark { node, raft_id: host.random().max(1), generation: 0, end: 0 };
    host.ensure_folder(path).await?;
    host.replace_file(&path.join(MARK), mark.to_blocks()).await?;
    Ok(mark)
}

fn parity(generation: u64) -> usize {
    (generation % 2) as usize
}

fn unreadable(path: &Path, position: u64, cause: StoredError) -> OpenError {
    let path = PathBuf::from(path);
    match cause {
        StoredError::Newer { .. } => OpenError::Newer { path, cause },
        _ => OpenError::Damaged { path, position, cause: cause.to_string() },
    }
}
