//! Files and directories.
//!
//! Nothing survives a power cut until it is fsynced. A file's data and length need an fsync of the file. Its creation,
//! rename or removal needs an fsync of its directory. Until then, each sector of each write may or may not be on disk.
//!
//! Callers never see EINTR, EAGAIN or a short transfer, unless the kernel makes no progress for about 10 s.

use std::any::Any;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;

use super::retry::{RetryingFile, retry, retry_if};
use super::{Host, LocalFuture, RawFileSystem, Slice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    Existing,
    /// Creates the file if it is missing, and keeps its contents otherwise.
    Create,
    /// Opens an existing file with O_DSYNC: each write is durable when it completes. It does not make earlier writes
    /// durable.
    Dsync,
    /// Opens an existing file without O_DIRECT, for [`File::write_buffered`] and fsyncs.
    Buffered,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirEntry {
    pub name: String,
    pub is_dir: bool,
    pub len: u64,
    /// It is a directory on another file system: a mount point, or a symbolic link.
    pub is_on_other_device: bool,
}

/// An open file. `read` and `write` use direct I/O, so their positions and lengths are multiples of [`super::BLOCK`].
pub trait File {
    /// Returns fewer than `len` bytes only at the end of the file.
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<Slice>>;
    /// Writes a whole frozen [`super::Buffer`]. After an error, any part of it may have been written.
    fn write(&self, at: u64, whole: Slice) -> LocalFuture<'_, io::Result<()>>;
    /// Copies `parts` into the kernel's page cache, where they survive the process. It blocks the thread, normally
    /// without waiting for the disk, unless it covers part of a block that is not cached. A process that is killed
    /// meanwhile may have written only the blocks up to some point. It must not overlap a direct write in flight.
    fn write_buffered(&self, at: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()>;
    fn fsync(&self) -> LocalFuture<'_, io::Result<()>>;
    /// Grows the file with zeros to at least `len`, and allocates the growth on the disk.
    fn fallocate(&self, len: u64) -> LocalFuture<'_, io::Result<()>>;
    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>>;
    /// How many hard links the file has.
    fn link_count(&self) -> io::Result<u64>;
    /// Whether any process has the file open through another descriptor. True if the file system cannot tell.
    fn is_open_elsewhere(&self) -> bool;
}

/// The file system that holds a log directory.
pub struct FileSystem {
    host: Host,
    log_dir: PathBuf,
    raw: Box<dyn RawFileSystem>,
}

impl FileSystem {
    /// Has the effect of an fsync of every file and directory (`syncfs`). It fails like [`Host::fsync_file`] if any
    /// writeback has failed since the file system was opened. Calls must not overlap, because only one of them would
    /// learn of a failure.
    pub async fn sync(&self) -> io::Result<()> {
        self.host.check_online(&self.log_dir)?;
        match retry(&self.host, || self.raw.sync()).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.host.on_failed_syncfs(&self.log_dir, &error).await),
        }
    }
}

/// A full disk is reported as [`io::ErrorKind::StorageFull`]. In an offline log directory, every change fails.
#[derive(Clone, Copy)]
pub struct Disk<'a>(&'a Host);

impl Disk<'_> {
    async fn change<T, F: Future<Output = io::Result<T>>>(self, path: &Path, attempt: impl Fn() -> F) -> io::Result<T> {
        self.0.check_online(path)?;
        retry(self.0, attempt).await
    }

    pub async fn open(self, path: &Path, mode: OpenMode) -> io::Result<Rc<dyn File>> {
        if mode == OpenMode::Create {
            self.0.check_online(path)?;
        }
        let raw = retry(self.0, || self.0.raw_disk().open(path, mode)).await?;
        Ok(Rc::new(RetryingFile::new(self.0, raw, path)))
    }

    /// Reads a small file whole.
    pub async fn read_file(self, path: &Path) -> io::Result<Vec<u8>> {
        retry(self.0, || self.0.raw_disk().read_file(path)).await
    }

    /// Creates or overwrites a small file, and fsyncs it. It does not fsync the directory.
    pub async fn write_file(self, path: &Path, bytes: Vec<u8>) -> io::Result<()> {
        let bytes = Bytes::from(bytes);
        self.change(path, || self.0.raw_disk().write_file(path, bytes.clone())).await
    }

    /// Like [`Self::write_file`], without the fsync. The [`FileSystem`] that syncs it must already be open.
    pub async fn write_file_unsynced(self, path: &Path, bytes: Vec<u8>) -> io::Result<()> {
        let bytes = Bytes::from(bytes);
        self.change(path, || self.0.raw_disk().write_file_unsynced(path, bytes.clone())).await
    }

    /// Writes into an existing file through the page cache, with no alignment. After an error, any part may have been
    /// written. The [`FileSystem`] that syncs it must already be open.
    pub async fn write_at_unsynced(self, path: &Path, at: u64, bytes: Vec<u8>) -> io::Result<()> {
        let bytes = Bytes::from(bytes);
        self.change(path, || self.0.raw_disk().write_at_unsynced(path, at, bytes.clone())).await
    }

    /// Fails with [`io::ErrorKind::Unsupported`] unless a sync of this file system is known to be as safe as fsyncs.
    pub async fn open_file_system(self, log_dir: &Path) -> io::Result<FileSystem> {
        let raw = retry(self.0, || self.0.raw_disk().open_file_system(log_dir)).await?;
        Ok(FileSystem { host: self.0.clone(), log_dir: log_dir.to_owned(), raw })
    }

    pub async fn file_len(self, path: &Path) -> io::Result<u64> {
        retry(self.0, || self.0.raw_disk().file_len(path)).await
    }

    pub async fn rename(self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(from, || self.0.raw_disk().rename(from, to)).await
    }

    pub async fn remove_file(self, path: &Path) -> io::Result<()> {
        self.change(path, || self.0.raw_disk().remove_file(path)).await
    }

    /// Creates one directory. Returns false if it already existed.
    pub async fn create_dir(self, path: &Path) -> io::Result<bool> {
        self.change(path, || self.0.raw_disk().create_dir(path)).await
    }

    /// Removes an empty directory.
    pub async fn remove_dir(self, path: &Path) -> io::Result<()> {
        self.change(path, || self.0.raw_disk().remove_dir(path)).await
    }

    /// The total size of the file system that holds `path`, and the bytes still available to this user.
    pub async fn space(self, path: &Path) -> io::Result<(u64, u64)> {
        retry(self.0, || self.0.raw_disk().space(path)).await
    }

    pub async fn fsync_dir(self, path: &Path) -> io::Result<()> {
        self.change(path, || self.0.raw_disk().fsync_dir(path)).await
    }

    /// A directory's entries, sorted by name.
    pub async fn list(self, path: &Path) -> io::Result<Vec<DirEntry>> {
        retry(self.0, || self.0.raw_disk().list(path)).await
    }

    /// Creates the file and locks it until the guard is dropped, or fails with [`io::ErrorKind::WouldBlock`].
    pub async fn lock(self, path: &Path) -> io::Result<Box<dyn Any>> {
        retry_if(self.0, |error| error.kind() == io::ErrorKind::Interrupted, || self.0.raw_disk().lock(path)).await
    }
}

/// Adds the path to an error's message, and keeps its kind.
pub fn at_path(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), PathError { path: path.to_owned(), cause })
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
struct PathError {
    path: PathBuf,
    cause: io::Error,
}

/// False for errors that only show a lack of space, memory or file descriptors.
pub fn is_disk_failure(error: &io::Error) -> bool {
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    match error.get_ref().and_then(|inner| inner.downcast_ref::<PathError>()) {
        Some(PathError { cause, .. }) => is_disk_failure(cause),
        None if matches!(error.raw_os_error(), Some(ENFILE | EMFILE)) => false,
        None => !matches!(
            error.kind(),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::OutOfMemory
        ),
    }
}

fn parent_dir(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Host {
    pub fn disk(&self) -> Disk<'_> {
        Disk(self)
    }

    /// Fsyncs a file. After an error its contents on disk are unknown, so its log directory is then offline. If it is
    /// in none, or the node needs that directory, the node halts instead.
    pub async fn fsync_file(&self, file: &dyn File, path: &Path) -> io::Result<()> {
        self.after_fsync(path, file.fsync().await).await
    }

    /// Like [`Self::fsync_file`], for a directory.
    pub async fn fsync_dir(&self, path: &Path) -> io::Result<()> {
        self.after_fsync(path, self.disk().fsync_dir(path).await).await
    }

    async fn after_fsync(&self, path: &Path, result: io::Result<()>) -> io::Result<()> {
        match result {
            // A concurrent fsync may have been the only one to learn of a failure.
            Ok(()) => self.check_online(path).map_err(at_path(path)),
            Err(error) => Err(Box::pin(self.on_failed_fsync(path, &error)).await),
        }
    }

    /// Creates a directory and its missing parents, durably.
    pub async fn ensure_dir(&self, path: &Path) -> io::Result<()> {
        match self.disk().create_dir(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound && parent_dir(path) != path => {
                Box::pin(self.ensure_dir(parent_dir(path))).await?;
                self.disk().create_dir(path).await
            }
            other => other,
        }
        .map_err(at_path(path))?;
        self.fsync_dir(parent_dir(path)).await
    }

    /// Replaces a small file durably. After a crash it holds the old bytes or the new, never a mix.
    pub async fn replace_file(&self, path: &Path, bytes: Vec<u8>) -> io::Result<()> {
        self.replace_file_with(path, async |temporary| self.disk().write_file(temporary, bytes).await).await?;
        self.fsync_dir(parent_dir(path)).await
    }

    /// Like [`Self::replace_file`], for a caller that does the syncs: `write` must create and sync the new file at the
    /// path that it gets, and the directory must be synced afterwards.
    pub async fn replace_file_with(
        &self,
        path: &Path,
        write: impl AsyncFnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let temporary = path.with_added_extension("tmp");
        if let Err(error) = write(&temporary).await {
            let _ = self.disk().remove_file(&temporary).await;
            return Err(at_path(&temporary)(error));
        }
        self.disk().rename(&temporary, path).await.map_err(at_path(path))
    }

    /// A directory's entries, or `None` if it does not exist.
    pub async fn list_if_present(&self, path: &Path) -> io::Result<Option<Vec<DirEntry>>> {
        match self.disk().list(path).await {
            Ok(entries) => Ok(Some(entries)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(at_path(path)(error)),
        }
    }

    /// A small file's bytes, or `None` if it does not exist.
    pub async fn read_if_present(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        match self.disk().read_file(path).await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(at_path(path)(error)),
        }
    }
}

#[test]
fn a_lack_of_file_descriptors_is_no_disk_failure_even_with_a_path() {
    let is_failure = |errno| is_disk_failure(&at_path("/a".as_ref())(io::Error::from_raw_os_error(errno)));
    assert_eq!([5, 24, 28].map(is_failure), [true, false, false]);
}
