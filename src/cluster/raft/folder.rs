//! The quorum's folder: two log files that take turns, and the mark that says which one counts, and how far.
//!
//! A frame is synced first and the mark that covers it second. So whatever lies past the mark was never promised to
//! anyone, however it is torn, and whatever is wrong before the mark is damage. A snapshot starts the other file
//! afresh, in room that it already owns, so the log goes on when the disk is full.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};

use super::file::BlockFile;
use super::format::{Frame, Mark};
use super::log::Log;
use super::{Need, OpenError, Peer, Roster};
use crate::host::{BLOCK, Host, Open, at_path};
use crate::model::NodeId;
use crate::protocol::wire::stored::{self, StoredError};

const MARK: &str = "mark";
/// A generation lies in the file of its parity.
const LOGS: [&str; 2] = ["even.log", "odd.log"];

/// The room that both files keep past the end of the log, for what must be written even on a full disk.
const HEADROOM: u64 = 1 << 20;
const GROWTH_STEP: u64 = 256 << 10;
/// More than a frame adds to the data of its entries, with its padding.
const FRAME_OVERHEAD: u64 = 2 * BLOCK as u64;

/// One task at a time stores. Others may take room meanwhile.
pub struct Folder {
    mark: Cell<Mark>,
    /// False while the disk may hold a later mark than ours, or may yet lose ours.
    mark_is_certain: Cell<bool>,
    mark_file: BlockFile,
    logs: [BlockFile; 2],
    /// Where the generation's first frame ends.
    snapshot_end: Cell<u64>,
}

impl Folder {
    /// Opens the folder and reads its log. If it holds none, it begins an empty one, but only if it may `create` it.
    pub async fn open(host: &Host, path: &Path, node: NodeId, create: bool) -> Result<(Self, Log), OpenError> {
        let entries = host.list_if_present(path).await?.unwrap_or_default();
        let len_of = |name| entries.iter().find(|entry| entry.name == name).map(|entry| entry.len);
        let mark_path = path.join(MARK);
        let mark = match host.read_if_present(&mark_path).await? {
            Some(bytes) => Mark::from_blocks(&bytes).map_err(|cause| unreadable(&mark_path, 0, cause))?,
            None if LOGS.into_iter().any(|name| len_of(name).is_some()) => return Err(OpenError::Missing(mark_path)),
            None => Mark::default(),
        };
        let mark = match mark.generation {
            0 if !create => return Err(OpenError::Empty(path.into())),
            0 if mark.raft_id == 0 || mark.node != node => begin(host, path, node).await?,
            0 => mark,
            _ if mark.node != node => return Err(OpenError::OtherNode { path: path.into(), owner: mark.node, node }),
            generation if len_of(LOGS[parity(generation)]).is_none() => {
                return Err(OpenError::Missing(path.join(LOGS[parity(generation)])));
            }
            _ => mark,
        };
        let open = |name| BlockFile::open(host, path.join(name), Open::Create, len_of(name).unwrap_or(0));
        let (mark_file, logs) = (open(MARK).await?, [open(LOGS[0]).await?, open(LOGS[1]).await?]);
        host.sync_folder(path).await;
        // The last process may have died between writing the mark and syncing it, and we are about to vouch for it.
        mark_file.sync().await;
        let (mark, mark_is_certain) = (Cell::new(mark), Cell::new(false));
        let folder = Self { mark, mark_is_certain, mark_file, logs, snapshot_end: Cell::new(0) };
        let log = folder.read_log().await?;
        Ok((folder, log))
    }

    /// Moves a damaged folder out of the way. The next [`Folder::open`] begins a new member.
    pub async fn set_aside(host: &Host, path: &Path) -> io::Result<PathBuf> {
        let aside = path.with_added_extension(format!("{:016x}.damaged", host.random()));
        host.disk().rename(path, &aside).await.map_err(at_path(path))?;
        Ok(aside)
    }

    async fn read_log(&self) -> Result<Log, OpenError> {
        let (mark, file) = (self.mark.get(), &self.logs[parity(self.mark.get().generation)]);
        let (log, snapshot_end) = parse_log(mark, file.path(), &file.read_prefix(mark.end).await?)?;
        self.snapshot_end.set(snapshot_end);
        Ok(log)
    }

    pub fn raft_id(&self) -> u64 {
        self.mark.get().raft_id
    }

    /// Makes sure that a frame with `data_bytes` will fit.
    pub async fn make_room(&self, data_bytes: usize, need: Need) -> io::Result<()> {
        let bytes = data_bytes as u64 + FRAME_OVERHEAD;
        match self.reserve(self.mark.get().end + bytes).await {
            Err(_) if need == Need::Vital && self.room() >= bytes => Ok(()),
            reserved => reserved,
        }
    }

    /// Takes room up to `end`, and the headroom past it. A snapshot is no larger than the log that it replaces, so the
    /// same length suits the file that will take it.
    async fn reserve(&self, end: u64) -> io::Result<()> {
        for log in &self.logs {
            log.reserve((end + HEADROOM).next_multiple_of(GROWTH_STEP)).await?;
        }
        Ok(())
    }

    fn room(&self) -> u64 {
        let mark = self.mark.get();
        self.logs[parity(mark.generation)].reserved().saturating_sub(mark.end)
    }

    /// Whether the log has grown by `limit` since its snapshot, or is using up its headroom.
    pub fn is_due_for_snapshot(&self, limit: u64) -> bool {
        let grown = self.mark.get().end - self.snapshot_end.get();
        grown >= limit.max(1) || self.room() < HEADROOM / 2 && grown >= HEADROOM / 4
    }

    /// Makes a frame durable. One with a snapshot replaces the log. After an error the frame does not count, unless
    /// the node stops before it stores another: then it may.
    pub async fn store(&self, frame: &mut Frame) -> io::Result<()> {
        let mark = self.mark.get();
        if !self.mark_is_certain.get() {
            self.set_mark(mark).await?;
        }
        let (generation, at) = match frame.snapshot.index {
            0 => (mark.generation, mark.end),
            _ => (mark.generation + 1, 0),
        };
        let blocks = frame.seal(mark.raft_id, generation);
        let end = at + blocks.len() as u64;
        // What has been decided may use the headroom. Only a new log must not begin without it.
        self.reserve(end).await.or_else(|error| if mark.generation == 0 { Err(error) } else { Ok(()) })?;
        self.logs[parity(generation)].write_and_sync(at, &blocks).await?;
        self.set_mark(Mark { generation, end, ..mark }).await?;
        if at == 0 {
            self.snapshot_end.set(end);
        }
        Ok(())
    }

    async fn set_mark(&self, mark: Mark) -> io::Result<()> {
        self.mark_is_certain.set(false);
        self.mark_file.write_and_sync(0, &mark.to_blocks()).await?;
        self.mark.set(mark);
        self.mark_is_certain.set(true);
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

/// The log that the mark covers, and where its first frame ends.
fn parse_log(
    Mark { node, raft_id, generation, end }: Mark,
    path: &Path,
    bytes: &[u8],
) -> Result<(Log, u64), OpenError> {
    let (mut log, mut at, mut snapshot_end) = (Log::default(), 0, 0);
    while at < end {
        let rest = bytes.get(at as usize..).unwrap_or_default();
        let mut frame: Frame = stored::open(rest).map_err(|cause| unreadable(path, at, cause))?;
        if (frame.raft_id, frame.generation) != (raft_id, generation) {
            let cause = "it belongs to another log, or to an earlier use of this file".into();
            return Err(OpenError::Damaged { path: path.into(), position: at, cause });
        }
        let len = u64::from(frame.blocks) * BLOCK as u64;
        if at == 0 {
            snapshot_end = len;
            if frame.snapshot.roster.is_empty() {
                frame.snapshot.roster = Roster::founded_by(vec![Peer { node, raft_id, ..Peer::default() }]);
            }
        }
        if !(1..=rest.len() as u64).contains(&len) || !log.admits(&frame) {
            return Err(unreadable(path, at, StoredError::Unsound));
        }
        log.absorb(frame);
        at += len;
    }
    if log.holds_its_commit() { Ok((log, snapshot_end)) } else { Err(unreadable(path, end, StoredError::Unsound)) }
}

/// Checks a folder that no node has open, and returns the length of its log. It blocks, and only reads.
pub fn inspect(folder: &Path) -> Result<u64, OpenError> {
    let read = |path: &Path| std::fs::read(path).map_err(at_path(path));
    let mark_path = folder.join(MARK);
    let mark = Mark::from_blocks(&read(&mark_path)?).map_err(|cause| unreadable(&mark_path, 0, cause))?;
    if mark.generation > 0 {
        let path = folder.join(LOGS[parity(mark.generation)]);
        parse_log(mark, &path, &read(&path)?)?;
    }
    Ok(mark.end)
}
