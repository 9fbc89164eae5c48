//! A shard's files. Direct reads and writes, and fsyncs, go through its ring.

use std::fs;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::sync::Arc;

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};

use super::ring::Operation;
use super::{clock, descriptor, memory, on_blocking_pool};
use crate::host::{LocalFuture, OpenMode, RawFile, Slice};
use crate::metrics::{self, DiskOperation};

/// Each operation shares the descriptor, so that its number is not reused before the kernel has looked it up.
struct RingFile(Arc<fs::File>);

pub async fn open(path: PathBuf, mode: OpenMode) -> io::Result<Box<dyn RawFile>> {
    let file = on_blocking_pool(move || descriptor::open(&path, mode)).await?;
    Ok(Box::new(RingFile(Arc::new(file))))
}

impl RingFile {
    fn fd(&self) -> Fd {
        Fd(self.0.as_raw_fd())
    }

    /// # Safety
    ///
    /// As for [`Operation::start`], with `buffer` as the resources.
    async unsafe fn run<B: Unpin + 'static>(
        &self,
        kind: DiskOperation,
        entry: squeue::Entry,
        buffer: B,
    ) -> io::Result<(usize, B)> {
        let began = clock::now();
        // SAFETY: the caller guarantees it.
        let result = unsafe { Operation::start(entry, (buffer, self.0.clone())) }.await;
        metrics::with(|meters| meters.on_disk(kind, clock::now() - began));
        result.map(|(count, (buffer, _))| (count, buffer))
    }
}

/// The ring takes a 32-bit length. A longer transfer comes out short, and `host` resumes it.
fn transfer_len(len: usize) -> u32 {
    len.min(1 << 30) as u32
}

impl RawFile for RingFile {
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<Slice>> {
        Box::pin(async move {
            let mut buffer = memory::allocate(len.max(1));
            let entry = opcode::Read::new(self.fd(), buffer.as_mut_ptr(), transfer_len(len)).offset(at).build();
            // SAFETY: the entry points into the buffer's heap memory, which nothing else refers to.
            let (read, buffer) = unsafe { self.run(DiskOperation::Read, entry, buffer) }.await?;
            Ok(buffer.freeze().slice(0..read))
        })
    }

    fn write(&self, at: u64, whole: Slice) -> LocalFuture<'_, io::Result<usize>> {
        Box::pin(async move {
            let entry = opcode::Write::new(self.fd(), whole.as_ptr(), transfer_len(whole.len())).offset(at).build();
            // SAFETY: the entry points into the slice's heap memory, which is frozen.
            Ok(unsafe { self.run(DiskOperation::Write, entry, whole) }.await?.0)
        })
    }

    /// On the ring, ext4 would hand each write to a worker thread, which costs several times the copy.
    fn write_buffered(&self, at: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        descriptor::write_all(self.0.as_fd(), at, parts)
    }

    fn fsync(&self) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(async {
            let entry = opcode::Fsync::new(self.fd()).flags(FsyncFlags::DATASYNC).build();
            // SAFETY: an fsync uses no memory of ours.
            unsafe { self.run(DiskOperation::Sync, entry, ()) }.await.map(drop)
        })
    }

    fn fallocate(&self, range: Range<u64>) -> LocalFuture<'_, io::Result<()>> {
        let file = self.0.clone();
        Box::pin(on_blocking_pool(move || descriptor::allocate(file.as_fd(), range)))
    }

    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        let file = self.0.clone();
        Box::pin(on_blocking_pool(move || file.set_len(len)))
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
