//! Files with direct I/O, through the shard's ring.

use std::fs;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Instant;

use glommio::io::{DmaFile, OpenOptions};
use nix::errno::Errno;
use nix::libc::O_DSYNC;

use super::{is, memory, off_shard, plain};
use crate::host::{File, LocalFuture, Open, Slice};
use crate::metrics::{self, DiskWork};

/// Dropping it queues a close on the ring.
struct DirectFile(DmaFile);

/// After opening a file, glommio looks its path up again and panics if it has gone. So we open the file first, and
/// give glommio a path that nobody can remove.
pub async fn open(path: PathBuf, how: Open) -> io::Result<Rc<dyn File>> {
    let create = how == Open::Create;
    let held = off_shard(move || fs::File::options().read(true).write(true).create(create).open(path)).await?;
    let flags = if how == Open::SyncedWrites { O_DSYNC } else { 0 };
    let file = OpenOptions::new().read(true).write(true).custom_flags(flags).dma_open(path_of(&held)).await;
    Ok(Rc::new(DirectFile(file.map_err(plain)?)))
}

/// A path that leads to the file for as long as it is open.
pub fn path_of(file: &fs::File) -> PathBuf {
    // The ring's workers cannot follow /proc/self before Linux 5.12.
    static PROCESS: LazyLock<PathBuf> = LazyLock::new(|| fs::read_link("/proc/self").unwrap_or_else(|_| "self".into()));
    Path::new("/proc").join(&*PROCESS).join(format!("fd/{}", file.as_raw_fd()))
}

async fn timed<T>(work: DiskWork, operation: impl Future<Output = glommio::Result<T, ()>>) -> io::Result<T> {
    let began = Instant::now();
    let outcome = operation.await;
    metrics::with(|meters| meters.on_disk(work, began.elapsed()));
    outcome.map_err(plain)
}

impl File for DirectFile {
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<Slice>> {
        Box::pin(async move {
            let read = if len == 0 {
                Default::default()
            } else {
                timed(DiskWork::Read, self.0.read_at_aligned(at, len)).await?
            };
            Ok(memory::share(read))
        })
    }

    fn write(&self, at: u64, whole: Slice) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(async move {
            let written = timed(DiskWork::Write, self.0.write_rc_at(memory::for_writing(&whole), at)).await?;
            if written < whole.len() {
                let message = format!("the disk took only {written} of {} bytes", whole.len());
                return Err(io::Error::new(io::ErrorKind::StorageFull, message));
            }
            Ok(())
        })
    }

    fn sync(&self) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(timed(DiskWork::Sync, self.0.fdatasync()))
    }

    fn reserve(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(async move {
            if len == 0 {
                return Ok(());
            }
            match self.0.pre_allocate(len, false).await.map_err(plain) {
                // Such a file system cannot set room aside, but the file still gets its length.
                Err(error) if is(&error, Errno::EOPNOTSUPP) => {
                    let is_shorter = self.0.file_size().await.map_err(plain)? < len;
                    if is_shorter { self.truncate(len).await } else { Ok(()) }
                }
                outcome => outcome,
            }
        })
    }

    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(async move { self.0.truncate(len).await.map_err(plain) })
    }
}
