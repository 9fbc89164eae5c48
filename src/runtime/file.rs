//! Files with direct I/O, through the shard's ring.

use std::fs;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Instant;

use glommio::io::{DmaFile, OpenOptions, OwnedDmaFile};

use super::{descriptor, memory, on_blocking_pool, to_io_error};
use crate::host::{LocalFuture, OpenMode, RawFile, Slice};
use crate::metrics::{self, DiskOperation};

/// Dropping it queues a close on the ring.
struct DirectFile(DmaFile);

/// After opening a file, glommio looks its path up again and panics if it has gone. So we open the file first, and give
/// glommio its `/proc` path, which cannot be removed.
pub async fn open(path: PathBuf, mode: OpenMode) -> io::Result<Box<dyn RawFile>> {
    let held = on_blocking_pool(move || descriptor::options(mode).open(path)).await?;
    let flags = descriptor::sync_flag(mode);
    let file = OpenOptions::new().read(true).write(true).custom_flags(flags).dma_open(path_of(&held)).await;
    Ok(Box::new(DirectFile(file.map_err(to_io_error)?)))
}

/// The file's `/proc` path, which is valid for as long as the file is open.
pub fn path_of(file: &fs::File) -> PathBuf {
    // The ring's workers cannot follow /proc/self before Linux 5.12.
    static PROCESS: LazyLock<PathBuf> = LazyLock::new(|| fs::read_link("/proc/self").unwrap_or_else(|_| "self".into()));
    Path::new("/proc").join(&*PROCESS).join(format!("fd/{}", file.as_raw_fd()))
}

async fn timed<T>(work: DiskOperation, operation: impl Future<Output = glommio::Result<T, ()>>) -> io::Result<T> {
    let began = Instant::now();
    let result = operation.await;
    metrics::with(|meters| meters.on_disk(work, began.elapsed()));
    result.map_err(to_io_error)
}

impl RawFile for DirectFile {
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<Slice>> {
        Box::pin(async move {
            let read = if len == 0 {
                Default::default()
            } else {
                timed(DiskOperation::Read, self.0.read_at_aligned(at, len)).await?
            };
            Ok(memory::share(read))
        })
    }

    fn write(&self, at: u64, whole: Slice) -> LocalFuture<'_, io::Result<usize>> {
        Box::pin(timed(DiskOperation::Write, self.0.write_rc_at(memory::for_writing(&whole), at)))
    }

    fn fsync(&self) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(timed(DiskOperation::Sync, self.0.fdatasync()))
    }

    /// glommio's `fallocate` always starts at offset 0, so this one runs on a blocking thread.
    fn fallocate(&self, range: Range<u64>) -> LocalFuture<'_, io::Result<()>> {
        let file = OwnedDmaFile::from(self.0.clone());
        Box::pin(on_blocking_pool(move || {
            // SAFETY: `file` shares the descriptor, and keeps it open.
            descriptor::allocate(unsafe { BorrowedFd::borrow_raw(file.as_raw_fd()) }, range)
        }))
    }

    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(async move { self.0.truncate(len).await.map_err(to_io_error) })
    }

    fn size(&self) -> io::Result<u64> {
        descriptor::size(self.0.as_fd())
    }

    fn link_count(&self) -> io::Result<u64> {
        descriptor::link_count(self.0.as_fd())
    }

    fn is_open_elsewhere(&self) -> bool {
        descriptor::is_open_elsewhere(self.0.as_fd())
    }
}
