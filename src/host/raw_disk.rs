//! The file and directory operations that a platform implements: one attempt at each, with the kernel's semantics.
//!
//! Any operation may fail with [`io::ErrorKind::Interrupted`] (EINTR) or [`io::ErrorKind::WouldBlock`] (EAGAIN), and
//! can then be retried. [`super::Host::disk`] and [`super::File`] do the retrying, and document each operation.

use std::any::Any;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

use super::{DirEntry, LocalFuture, OpenMode, Slice};

pub trait RawFile {
    /// May return fewer than `len` bytes anywhere in the file.
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<Slice>>;
    /// Takes a whole frozen [`super::Buffer`], and returns how many of its bytes were written.
    fn write(&self, at: u64, whole: Slice) -> LocalFuture<'_, io::Result<usize>>;
    /// Unlike the other operations, it resumes by itself after EINTR and short writes.
    fn write_buffered(&self, at: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()>;
    fn fsync(&self) -> LocalFuture<'_, io::Result<()>>;
    /// `fallocate`, which grows the file to `range.end`. On XFS it needs free space for the whole range, even for the
    /// blocks that the file already has.
    fn fallocate(&self, range: Range<u64>) -> LocalFuture<'_, io::Result<()>>;
    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>>;
    /// The file's length. An open file's inode is in memory, so this does not wait for the disk.
    fn size(&self) -> io::Result<u64>;
    fn link_count(&self) -> io::Result<u64>;
    fn is_open_elsewhere(&self) -> bool;
}

pub trait RawFileSystem {
    fn sync(&self) -> LocalFuture<'_, io::Result<()>>;
}

pub trait RawDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> LocalFuture<'_, io::Result<Box<dyn RawFile>>>;
    fn read_file(&self, path: &Path) -> LocalFuture<'_, io::Result<Vec<u8>>>;
    fn write_file(&self, path: &Path, bytes: Bytes) -> LocalFuture<'_, io::Result<()>>;
    fn write_file_unsynced(&self, path: &Path, bytes: Bytes) -> LocalFuture<'_, io::Result<()>>;
    fn write_at_unsynced(&self, path: &Path, at: u64, bytes: Bytes) -> LocalFuture<'_, io::Result<()>>;
    fn file_len(&self, path: &Path) -> LocalFuture<'_, io::Result<u64>>;
    fn rename(&self, from: &Path, to: &Path) -> LocalFuture<'_, io::Result<()>>;
    fn remove_file(&self, path: &Path) -> LocalFuture<'_, io::Result<()>>;
    fn create_dir(&self, path: &Path) -> LocalFuture<'_, io::Result<bool>>;
    fn remove_dir(&self, path: &Path) -> LocalFuture<'_, io::Result<()>>;
    fn space(&self, path: &Path) -> LocalFuture<'_, io::Result<(u64, u64)>>;
    fn fsync_dir(&self, path: &Path) -> LocalFuture<'_, io::Result<()>>;
    fn open_file_system(&self, log_dir: &Path) -> LocalFuture<'_, io::Result<Box<dyn RawFileSystem>>>;
    fn list(&self, path: &Path) -> LocalFuture<'_, io::Result<Vec<DirEntry>>>;
    /// Changes when the file system that holds `path` is mounted again.
    fn mount_id(&self, path: &Path) -> LocalFuture<'_, io::Result<u64>>;
    /// Blocks the shard until the file is removed. For a log directory that has failed.
    fn remove_file_blocking(&self, path: &Path) -> io::Result<()>;
    /// Here [`io::ErrorKind::WouldBlock`] means that another process holds the lock.
    fn lock(&self, path: &Path) -> LocalFuture<'_, io::Result<Box<dyn Any>>>;
}
