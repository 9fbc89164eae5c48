//! Files with direct I/O, through blocking system calls, for background threads.

use std::fs;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::{descriptor, memory, quota_to_storage_full};
use crate::host::{LocalFuture, OpenMode, RawFile, Slice, yield_now};

struct BlockingFile(fs::File);

pub fn open(path: &Path, mode: OpenMode) -> io::Result<Box<dyn RawFile>> {
    Ok(Box::new(BlockingFile(descriptor::open(path, mode)?)))
}

/// Yields before each call, so that the thread's other jobs run and the watchdog sees progress.
pub fn blocking<'a, T>(call: impl FnOnce() -> io::Result<T> + 'a) -> LocalFuture<'a, io::Result<T>> {
    Box::pin(async {
        yield_now().await;
        call().map_err(quota_to_storage_full)
    })
}

impl RawFile for BlockingFile {
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<Slice>> {
        blocking(move || {
            let mut buffer = memory::allocate(len.max(1));
            let read = self.0.read_at(&mut buffer[..len], at)?;
            Ok(buffer.freeze().slice(0..read))
        })
    }

    fn write(&self, at: u64, whole: Slice) -> LocalFuture<'_, io::Result<usize>> {
        blocking(move || self.0.write_at(&whole, at))
    }

    fn write_buffered(&self, at: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        descriptor::write_all(self.0.as_fd(), at, parts)
    }

    fn fsync(&self) -> LocalFuture<'_, io::Result<()>> {
        blocking(|| self.0.sync_data())
    }

    fn fallocate(&self, range: Range<u64>) -> LocalFuture<'_, io::Result<()>> {
        blocking(|| descriptor::allocate(self.0.as_fd(), range))
    }

    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        blocking(move || self.0.set_len(len))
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
