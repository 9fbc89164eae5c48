//! Files and folders.
//!
//! Nothing survives a power cut until it is synced: a file's bytes and length by the file's sync, and its name, new,
//! changed or removed, by its folder's. Until then each sector of each write may or may not have landed.

use std::any::Any;
use std::io;
use std::path::Path;
use std::rc::Rc;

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
    /// Grows the file with zeros to at least `len`, and takes the room for them on the disk.
    fn reserve(&self, len: u64) -> LocalFuture<'_, io::Result<()>>;
    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>>;
}

/// A full disk is reported as [`io::ErrorKind::StorageFull`].
pub trait Disk {
    fn open(&self, path: &Path, how: Open) -> LocalFuture<'_, io::Result<Rc<dyn File>>>;
    /// Reads a small file whole.
    fn read_file(&self, path: &Path) -> LocalFuture<'_, io::Result<Vec<u8>>>;
    /// Creates or overwrites a small file and syncs it, but not its folder.
    fn write_file(&self, path: &Path, bytes: Vec<u8>) -> LocalFuture<'_, io::Result<()>>;
    fn file_len(&self, path: &Path) -> LocalFuture<'_, io::Result<u64>>;
    fn rename(&self, from: &Path, to: &Path) -> LocalFuture<'_, io::Result<()>>;
    fn remove_file(&self, path: &Path) -> LocalFuture<'_, io::Result<()>>;
    /// Creates one folder. False means that it was there already.
    fn create_folder(&self, path: &Path) -> LocalFuture<'_, io::Result<bool>>;
    /// Removes an empty folder.
    fn remove_folder(&self, path: &Path) -> LocalFuture<'_, io::Result<()>>;
    /// The size of the file system that holds `path`, and how many more bytes this user may put on it.
    fn space(&self, path: &Path) -> LocalFuture<'_, io::Result<(u64, u64)>>;
    fn sync_folder(&self, path: &Path) -> LocalFuture<'_, io::Result<()>>;
    /// A folder's entries, sorted by name.
    fn list(&self, path: &Path) -> LocalFuture<'_, io::Result<Vec<Entry>>>;
    /// Creates the file and locks it until the guard is dropped, or fails with [`io::ErrorKind::WouldBlock`].
    fn lock(&self, path: &Path) -> LocalFuture<'_, io::Result<Box<dyn Any>>>;
}

/// Makes an error name its file, and keeps its kind.
pub fn at_path(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Host {
    /// Syncs a file or halts: after a failed sync nobody knows what the disk holds.
    pub async fn sync_file(&self, file: &dyn File, path: &Path) {
        if let Err(error) = file.sync().await {
            self.halt::<()>(format!("cannot sync {}: {error}", path.display())).await;
        }
    }

    /// Makes the names in a folder durable, or halts.
    pub async fn sync_folder(&self, path: &Path) {
        if let Err(error) = self.disk().sync_folder(path).await {
            self.halt::<()>(format!("cannot sync the folder {}: {error}", path.display())).await;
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
