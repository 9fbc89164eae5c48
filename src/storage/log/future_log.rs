//! Copies a log to another log dir while it is in use, and then switches over to the copy (Kafka's future log).
//!
//! The copy has a trash name until it is complete. It is then renamed to `<topic>+<partition>`, the original is renamed
//! to trash, and the copy takes the partition's name. After a crash, startup deletes a complete copy if the original
//! still exists, and otherwise promotes it.

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::{Log, lifecycle};
use crate::host::{File, Host, OpenMode, at_path};
use crate::model::{Map, Offset};
use crate::storage::owners::LeasePurpose;
use crate::storage::{LogDir, block_end, block_start, layout};

/// The size of each read and write. A client's write may have to wait behind one.
const TRANSFER_BYTES: u64 = 256 << 10;
/// The most that is copied between two fsyncs.
const STEP_BYTES: u64 = 4 << 20;
/// How often each of the last two renames is tried, before the replica is left offline for the next startup.
const ATTEMPTS_MAX: u32 = 30;
const RETRY_BACKOFF: Duration = Duration::from_secs(1);

/// Its methods must not run concurrently, and are not cancel-safe.
pub struct FutureLog {
    log: Rc<Log>,
    destination: Rc<LogDir>,
    path: PathBuf,
    /// The log's count of rewrites when the copy began.
    rewrites: u64,
    has_dir: Cell<bool>,
    /// How many bytes of each segment and index have been copied and fsynced, by file name.
    copied: RefCell<Map<String, u64>>,
}

fn file_name(path: &Path) -> String {
    path.file_name().expect("it is in a log dir").display().to_string()
}

impl FutureLog {
    pub fn new(log: &Rc<Log>, destination: &Rc<LogDir>) -> Self {
        log.future_logs.update(|count| count + 1);
        Self {
            log: log.clone(),
            destination: destination.clone(),
            path: layout::trash(destination.path(), log.host().random_uuid()),
            rewrites: log.state().versions.rewrites(),
            has_dir: Cell::new(false),
            copied: RefCell::default(),
        }
    }

    pub fn destination(&self) -> &Path {
        self.destination.path()
    }

    /// False once a truncation, compaction or repair may have changed what was copied.
    pub fn is_current(&self) -> bool {
        self.log.state().versions.rewrites() == self.rewrites
    }

    /// The bytes that have been copied, and about how many offsets have not.
    pub fn progress(&self) -> (u64, i64) {
        let (mut bytes, mut lag) = (0, 0.0);
        for (offsets, size) in self.log.segments() {
            let copied = self.copied_of(offsets.start).min(size);
            bytes += copied;
            lag += (offsets.end - offsets.start) as f64 * (size - copied) as f64 / size.max(1) as f64;
        }
        (bytes, lag as i64)
    }

    fn host(&self) -> &Host {
        self.log.host()
    }

    fn segment_name(&self, base: Offset) -> String {
        file_name(&self.log.dir.segment_path(base))
    }

    fn copied_of(&self, base: Offset) -> u64 {
        self.copied.borrow().get(&self.segment_name(base)).copied().unwrap_or(0)
    }

    /// Copies the next few MiB. Returns their size, and whether they reached the end that the log had before.
    pub async fn step(&self) -> io::Result<(u64, bool)> {
        if !self.has_dir.replace(true) {
            lifecycle::create_files(&self.log).await?;
            self.host().disk().create_dir(&self.path).await.map_err(at_path(&self.path))?;
        }
        let segments = self.log.segments();
        let Some(at) = segments.iter().position(|(offsets, size)| self.copied_of(offsets.start) < *size) else {
            return Ok((0, true));
        };
        let (base, size, is_last) = (segments[at].0.start, segments[at].1, at + 1 == segments.len());
        let (name, from) = (self.segment_name(base), self.copied_of(base));
        let end = size.min(from + STEP_BYTES);
        let copied = async {
            self.copy_segment(&name, from..end).await?;
            if end == size && !is_last {
                self.copy_small_file(&file_name(&layout::index(self.log.dir(), base))).await?;
            }
            Ok(())
        };
        match copied.await {
            // Retention has deleted the segment meanwhile.
            Err(_) if self.log.locks.segments.is_write_locked() || self.log.state().segments.start() > base => {
                Ok((0, false))
            }
            copied => copied.map(|()| (end - from, is_last && end == size)),
        }
    }

    /// The bytes before `bytes` must have been copied.
    async fn copy_segment(&self, name: &str, bytes: Range<u64>) -> io::Result<()> {
        let (host, from, to) = (self.host(), self.log.dir().join(name), self.path.join(name));
        let source = host.disk().open(&from, OpenMode::Existing).await.map_err(at_path(&from))?;
        let target = host.disk().open(&to, OpenMode::Create).await.map_err(at_path(&to))?;
        self.copied.borrow_mut().entry(name.to_owned()).or_insert(0);
        for at in (block_start(bytes.start)..bytes.end).step_by(TRANSFER_BYTES as usize) {
            let len = TRANSFER_BYTES.min(bytes.end - at);
            let read = source.read(at, block_end(len) as usize).await.map_err(at_path(&from))?;
            let read = read.get(..len as usize).ok_or(io::ErrorKind::UnexpectedEof.into()).map_err(at_path(&from))?;
            self.write_padded(&*target, at, read).await.map_err(at_path(&to))?;
        }
        target.truncate(bytes.end).await.map_err(at_path(&to))?;
        host.fsync_file(&*target, &to).await?;
        self.copied.borrow_mut().insert(name.to_owned(), bytes.end);
        Ok(())
    }

    async fn write_padded(&self, target: &dyn File, at: u64, bytes: &[u8]) -> io::Result<()> {
        let mut buffer = self.host().allocate(block_end(bytes.len() as u64) as usize);
        buffer[..bytes.len()].copy_from_slice(bytes);
        buffer[bytes.len()..].fill(0);
        target.write(at, buffer.freeze()).await
    }

    async fn copy_small_file(&self, name: &str) -> io::Result<()> {
        let Some(bytes) = self.host().read_if_present(&self.log.dir().join(name)).await? else { return Ok(()) };
        let (len, to) = (bytes.len() as u64, self.path.join(name));
        self.host().disk().write_file(&to, bytes).await.map_err(at_path(&to))?;
        self.copied.borrow_mut().insert(name.to_owned(), len);
        Ok(())
    }

    /// Copies the rest of the log, which has been released, and makes the copy the partition's directory. After an
    /// error the partition has its old directory, or is offline.
    pub async fn promote(&self) -> io::Result<()> {
        let (log, owners) = (&self.log, &self.log.resources().owners);
        let lease = owners
            .lease(log.id, LeasePurpose::Adoption)
            .filter(|lease| lease.inherited() == Some(log.dir()) && self.is_current());
        let lease = lease.ok_or_else(|| io::Error::other("the log has changed since it was copied"))?;
        self.copy_rest().await?;
        let (name, source) = (file_name(log.dir()), log.log_dir.path());
        let (staged, target) =
            (self.destination().join(layout::future_dir_name(&name)), self.destination().join(&name));
        if self.host().list_if_present(&target).await?.is_some() {
            return Err(at_path(&target)(io::ErrorKind::AlreadyExists.into()));
        }
        let trashed = layout::trash(source, self.host().random_uuid());
        self.rename(&self.path, &staged).await?;
        let replace = async {
            self.retry(source, async || self.rename(log.dir(), &trashed).await).await?;
            self.retry(&target, async || self.rename(&staged, &target).await).await
        };
        replace.await.inspect_err(|_| owners.mark_offline(log.id))?;
        log.dir.discard(trashed);
        lease.release(log.serial(), target);
        Ok(())
    }

    /// Deletes the copy in the background, unless it has been promoted.
    pub fn discard(&self) {
        self.log.dir.discard(self.path.clone());
    }

    async fn copy_rest(&self) -> io::Result<()> {
        let (disk, entries) = (self.host().disk(), self.log.dir.list().await?);
        let mut deleted = self.copied.borrow().clone();
        for entry in entries.iter().filter(|entry| !entry.is_dir) {
            match deleted.swap_remove(&entry.name) {
                Some(copied) if copied == entry.len && copied > 0 => {}
                copied if layout::segment_base(&entry.name).is_some() => {
                    self.copy_segment(&entry.name, copied.unwrap_or(0).min(entry.len)..entry.len).await?;
                }
                _ => self.copy_small_file(&entry.name).await?,
            }
        }
        for path in deleted.keys().map(|name| self.path.join(name)) {
            disk.remove_file(&path).await.map_err(at_path(&path))?;
        }
        self.host().fsync_dir(&self.path).await
    }

    /// Renames durably within one log dir.
    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.host().disk().rename(from, to).await.map_err(at_path(from))?;
        self.host().fsync_dir(to.parent().expect("it is in a log dir")).await
    }

    /// Gives up at once if the log dir of `path` is offline.
    async fn retry(&self, path: &Path, step: impl AsyncFn() -> io::Result<()>) -> io::Result<()> {
        for _ in 1..ATTEMPTS_MAX {
            match step().await {
                Err(error) if !self.host().is_offline(path) => tracing::warn!("{error}; trying again"),
                result => return result,
            }
            self.host().sleep(RETRY_BACKOFF).await;
        }
        step().await
    }
}

impl Drop for FutureLog {
    fn drop(&mut self) {
        self.log.future_logs.update(|count| count - 1);
    }
}
