//! Files and folders.
//!
//! Nothing survives a power cut until it is synced: a file's bytes and length by the file's sync, and its name, new,
//! changed or removed, by its folder's. Until then each sector of each write may or may not have landed.
//!
//! Callers never see EINTR, EAGAIN or a short transfer, unless the kernel makes no progress for about 10 s.

use std::any::Any;
use std::io;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;

use super::retry::{RetryingFile, retry, retry_if};
use super::{Host, LocalFuture, Slice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Existing,
    /// Creates the file if it is missing, and keeps its contents otherwise.
    Create,
    /// An existing file whose writes are synced when they complete. Earlier writes are not synced by them.
    SyncedWrites,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub is_folder: bool,
    pub len: u64,
}

/// A file opened for direct I/O. Positions and lengths of reads and writes are multiples of [`super::BLOCK`].
pub trait File {
    /// Returns fewer than `len` bytes only at the end of the file.
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<Slice>>;
    /// Writes a whole frozen [`super::Buffer`]. After an error, any part of it may have been written.
    fn write(&self, at: u64, whole: Slice) -> LocalFuture<'_, io::Result<()>>;
    fn sync(&self) -> LocalFuture<'_, io::Result<()>>;
    /// Grows the file with zeros to at least `len`, and allocates the growth on the disk.
    fn reserve(&self, len: u64) -> LocalFuture<'_, io::Result<()>>;
    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>>;
    /// How many hard links the file has.
    fn link_count(&self) -> io::Result<u64>;
    /// Whether any process has the file open through another descriptor. True if the file system cannot tell.
    fn is_open_elsewhere(&self) -> bool;
}

/// A full disk is reported as [`io::ErrorKind::StorageFull`].
#[derive(Clone, Copy)]
pub struct Disk<'a>(&'a Host);

impl Disk<'_> {
    pub async fn open(self, path: &Path, how: Open) -> io::Result<Rc<dyn File>> {
        let raw = retry(self.0, || self.0.raw_disk().open(path, how)).await?;
        Ok(Rc::new(RetryingFile::new(self.0, raw)))
    }

    /// Reads a small file whole.
    pub async fn read_file(self, path: &Path) -> io::Result<Vec<u8>> {
        retry(self.0, || self.0.raw_disk().read_file(path)).await
    }

    /// Creates a small file, in place of any that has the name, and syncs it, but not its folder.
    pub async fn write_file(self, path: &Path, bytes: Vec<u8>) -> io::Result<()> {
        let bytes = Bytes::from(bytes);
        retry(self.0, || self.0.raw_disk().write_file(path, bytes.clone())).await
    }

    pub async fn file_len(self, path: &Path) -> io::Result<u64> {
        retry(self.0, || self.0.raw_disk().file_len(path)).await
    }

    pub async fn rename(self, from: &Path, to: &Path) -> io::Result<()> {
        retry(self.0, || self.0.raw_disk().rename(from, to)).await
    }

    pub async fn remove_file(self, path: &Path) -> io::Result<()> {
        retry(self.0, || self.0.raw_disk().remove_file(path)).await
    }

    /// Creates one folder. False means that it was there already.
    pub async fn create_folder(self, path: &Path) -> io::Result<bool> {
        retry(self.0, || self.0.raw_disk().create_folder(path)).await
    }

    /// Removes an empty folder.
    pub async fn remove_folder(self, path: &Path) -> io::Result<()> {
        retry(self.0, || self.0.raw_disk().remove_folder(path)).await
    }

    /// The size of the file system that holds `path`, and how many more bytes this user may put on it.
    pub async fn space(self, path: &Path) -> io::Result<(u64, u64)> {
        retry(self.0, || self.0.raw_disk().space(path)).await
    }

    pub async fn sync_folder(self, path: &Path) -> io::Result<()> {
        retry(self.0, || self.0.raw_disk().sync_folder(path)).await
    }

    /// A folder's entries, sorted by name.
    pub async fn list(self, path: &Path) -> io::Result<Vec<Entry>> {
        retry(self.0, || self.0.raw_disk().list(path)).await
    }

    /// Creates the file and locks it until the guard is dropped, or fails with [`io::ErrorKind::WouldBlock`].
    pub async fn lock(self, path: &Path) -> io::Result<Box<dyn Any>> {
        retry_if(self.0, |error| error.kind() == io::ErrorKind::Interrupted, || self.0.raw_disk().lock(path)).await
    }
}

/// Makes an error name its file, and keeps its kind.
pub fn at_path(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Host {
    pub fn disk(&self) -> Disk<'_> {
        Disk(self)
    }

    /// Syncs a file or halts: after a failed sync nobody knows what the disk holds.
    pub async fn sync_file(&self, file: &dyn File, path: &Path) {
        if let Err(error) = file.sync().await {
            self.halt_after_failed_fsync::<()>(path, error).await;
        }
    }

    /// Makes the names in a folder durable, or halts.
    pub async fn sync_folder(&self, path: &Path) {
        if let Err(error) = self.disk().sync_folder(path).await {
            self.halt_after_failed_fsync::<()>(path, error).await;
        }
    }

    /// Creates a folder and its missing parents, durably.
    pub async fn ensure_folder(&self, path: &Path) -> io::Result<()> {
        match self.disk().create_folder(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound && folder_of(path) != path => {
                Box::pin(self.ensure_folder(folder_of(path))).await?;
                self.disk().create_folder(path).await
            }
            other => other,
        }
        .map_err(at_path(path))?;
        self.sync_folder(folder_of(path)).await;
        Ok(())
    }

    /// Replaces a small file durably. After a crash it holds the old bytes or the new, never a mix.
    pub async fn replace_file(&self, path: &Path, bytes: Vec<u8>) -> io::Result<()> {
        let draft = path.with_added_extension("tmp");
        if let Err(error) = self.disk().write_file(&draft, bytes).await {
            let _ = self.disk().remove_file(&draft).await;
            return Err(at_path(&draft)(error));
        }
        self.disk().rename(&draft, path).await.map_err(at_path(path))?;
        self.sync_folder(folder_of(path)).await;
        Ok(())
    }

    /// A folder's entries, or `None` if it does not exist.
    pub async fn list_if_present(&self, path: &Path) -> io::Result<Option<Vec<Entry>>> {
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
