//! A process's operations on its machine's disk. Each takes effect at a random moment between its start and its
//! completion, so operations can be reordered, and a crash can come before or after the effect.

use std::any::Any;
use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;

use super::contents::{Contents, Edit, OpStamp, SECTOR};
use super::machine::Hardware;
use super::memory;
use super::process::ProcessState;
use super::tree::Tree;
use crate::host::{BLOCK, DirEntry, LocalFuture, OpenMode, RawDisk, RawFile, RawFileSystem, Slice};

/// The normal latency range of an operation, in microseconds.
const USUAL_MICROS: Range<u64> = 20..400;
/// One in this many operations takes this many times as long.
const SLOW_FACTOR: u64 = 20;

#[derive(Clone)]
pub struct SimDisk(Rc<ProcessState>);

impl SimDisk {
    pub fn new(process: Rc<ProcessState>) -> Self {
        Self(process)
    }

    fn hardware(&self) -> &Rc<Hardware> {
        &self.0.hardware
    }

    async fn operate<T>(&self, effect: impl FnOnce(OpStamp) -> T) -> T {
        let executor = self.0.executor();
        let micros = executor.random(USUAL_MICROS) * if executor.one_in(SLOW_FACTOR) { SLOW_FACTOR } else { 1 };
        let delay = if executor.one_in(2) { 0 } else { executor.random(..micros) };
        let [takes_effect, completes] = [delay, micros].map(|micros| executor.now() + Duration::from_micros(micros));
        self.0.sleep_until_if_alive(takes_effect).await;
        let result = effect(OpStamp { operation: executor.new_id(), completes });
        self.0.sleep_until_if_alive(completes).await;
        result
    }

    fn is_interrupted(&self) -> bool {
        let hardware = self.hardware();
        let is_interrupted = hardware.interrupts_one_in.get().is_some_and(|cases| hardware.executor.one_in(cases));
        hardware.stats.borrow_mut().interruptions += u64::from(is_interrupted);
        is_interrupted
    }

    /// An operation that may fail with EINTR or EAGAIN instead of taking effect.
    async fn attempt<T>(&self, effect: impl FnOnce(OpStamp) -> io::Result<T>) -> io::Result<T> {
        self.operate(|stamp| match self.is_interrupted() {
            true if self.0.executor().one_in(2) => Err(ErrorKind::Interrupted.into()),
            true => Err(ErrorKind::WouldBlock.into()),
            false => effect(stamp),
        })
        .await
    }

    fn check_dir(&self, path: &Path) -> io::Result<()> {
        let has_failed = self.hardware().failed_dir.borrow().as_ref().is_some_and(|dir| path.starts_with(dir));
        if has_failed { Err(io_error()) } else { Ok(()) }
    }

    /// How many of `len` bytes a direct read or write transfers.
    fn transferred(&self, len: usize) -> usize {
        if len == 0 || !self.is_interrupted() {
            return len;
        }
        self.0.executor().random(..len.div_ceil(SECTOR) as u64) as usize * SECTOR
    }

    fn on_path<'a, T: 'a>(
        &'a self,
        path: &Path,
        effect: impl FnOnce(&Tree, &Path, OpStamp) -> io::Result<T> + 'a,
    ) -> LocalFuture<'a, io::Result<T>> {
        let path = path.to_owned();
        Box::pin(
            self.attempt(move |stamp| self.check_dir(&path).and_then(|()| effect(&self.hardware().tree, &path, stamp))),
        )
    }

    fn read(&self, file: &RefCell<Contents>, at: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut stats = self.hardware().stats.borrow_mut();
        if !file.borrow().is_readable(at..at.saturating_add(len as u64)) {
            stats.read_errors += 1;
            return Err(io_error());
        }
        let bytes = file.borrow().read(at, len);
        stats.reads += 1;
        stats.largest_read = stats.largest_read.max(bytes.len());
        stats.bytes_read += bytes.len() as u64;
        Ok(bytes)
    }

    /// A write that does not fit still writes the blocks that do.
    fn write(&self, file: &RefCell<Contents>, at: u64, bytes: &[u8], stamp: OpStamp) -> io::Result<()> {
        let hardware = self.hardware();
        let room = self.max_len(file).saturating_sub(at);
        let fitting = &bytes[..room.min(bytes.len() as u64) as usize];
        let fails = hardware.fails_writes.get();
        if !fitting.is_empty() {
            let (mut file, edit) = (file.borrow_mut(), Edit::write(at, fitting));
            let edit = if fails { file.tear_failed_write(edit, &hardware.executor) } else { edit };
            file.change(edit, stamp);
        }
        let mut stats = hardware.stats.borrow_mut();
        stats.writes += 1;
        stats.bytes_written += fitting.len() as u64;
        stats.bytes_since_sync += fitting.len() as u64;
        match fails {
            true => Err(io_error()),
            false if fitting.len() < bytes.len() => Err(ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    }

    fn create_file(&self, path: &Path, bytes: Bytes) -> LocalFuture<'_, io::Result<Rc<RefCell<Contents>>>> {
        self.on_path(path, move |tree, path, stamp| {
            if tree.file(path).is_ok() {
                tree.remove_file(path, stamp)?;
            }
            let file = tree.create_file(path, stamp)?;
            file.borrow_mut().change(Edit::SetLen(0), stamp);
            self.write(&file, 0, &bytes, stamp).map(|()| file)
        })
    }

    /// The maximum length to which the file can grow.
    fn max_len(&self, file: &RefCell<Contents>) -> u64 {
        let room = self.hardware().free_bytes();
        file.borrow().used_bytes().saturating_add(room - room % BLOCK as u64)
    }

    fn begin_sync(&self) -> io::Result<()> {
        self.hardware().stats.borrow_mut().on_sync();
        if self.hardware().fails_next_sync.take() { Err(io_error()) } else { Ok(()) }
    }
}

fn io_error() -> io::Error {
    io::Error::other("simulated input/output error")
}

impl RawDisk for SimDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> LocalFuture<'_, io::Result<Box<dyn RawFile>>> {
        self.on_path(path, move |tree, path, stamp| {
            let contents = if mode == OpenMode::Create { tree.create_file(path, stamp) } else { tree.file(path) }?;
            self.0.open_files.update(|count| count + 1);
            contents.borrow_mut().open_count += 1;
            Ok(Box::new(OpenFile { disk: self.clone(), contents, mode, path: path.to_owned() }) as Box<dyn RawFile>)
        })
    }

    fn read_file(&self, path: &Path) -> LocalFuture<'_, io::Result<Vec<u8>>> {
        self.on_path(path, |tree, path, _| self.read(&*tree.file(path)?, 0, usize::MAX))
    }

    fn write_file_unsynced(&self, path: &Path, bytes: Bytes) -> LocalFuture<'_, io::Result<()>> {
        let written = self.create_file(path, bytes);
        Box::pin(async { written.await.map(drop) })
    }

    fn write_file(&self, path: &Path, bytes: Bytes) -> LocalFuture<'_, io::Result<()>> {
        let written = self.create_file(path, bytes);
        Box::pin(async move {
            let file = written.await?;
            self.operate(|_| file.borrow_mut().sync(|_| true)).await;
            self.hardware().stats.borrow_mut().on_sync();
            Ok(())
        })
    }

    fn write_at_unsynced(&self, path: &Path, at: u64, bytes: Bytes) -> LocalFuture<'_, io::Result<()>> {
        let opened = self.open(path, OpenMode::Buffered);
        Box::pin(async move {
            let file = opened.await?;
            self.attempt(|_| file.write_buffered(at, &mut [IoSlice::new(&bytes)])).await
        })
    }

    fn file_len(&self, path: &Path) -> LocalFuture<'_, io::Result<u64>> {
        self.on_path(path, |tree, path, _| Ok(tree.file(path)?.borrow().len()))
    }

    fn rename(&self, from: &Path, to: &Path) -> LocalFuture<'_, io::Result<()>> {
        let to = to.to_owned();
        self.on_path(from, move |tree, from, stamp| {
            // A longer name may need another block in its directory.
            let name_len = |path: &Path| path.file_name().map(|name| name.len());
            if name_len(&to) > name_len(from) && self.hardware().free_bytes() == 0 {
                return Err(ErrorKind::StorageFull.into());
            }
            tree.rename(from, &to, stamp)
        })
    }

    fn remove_file(&self, path: &Path) -> LocalFuture<'_, io::Result<()>> {
        self.on_path(path, Tree::remove_file)
    }

    fn remove_dir(&self, path: &Path) -> LocalFuture<'_, io::Result<()>> {
        self.on_path(path, Tree::remove_dir)
    }

    fn space(&self, path: &Path) -> LocalFuture<'_, io::Result<(u64, u64)>> {
        self.on_path(path, |tree, _, _| {
            let usable = self.hardware().free_bytes().min(1 << 40);
            Ok((tree.used_bytes() + usable, usable))
        })
    }

    fn create_dir(&self, path: &Path) -> LocalFuture<'_, io::Result<bool>> {
        self.on_path(path, |tree, path, stamp| {
            tree.create_dir(path, self.hardware().free_bytes() >= BLOCK as u64, stamp)
        })
    }

    fn fsync_dir(&self, path: &Path) -> LocalFuture<'_, io::Result<()>> {
        let path = path.to_owned();
        Box::pin(async move {
            let began = self.0.executor().now();
            self.check_dir(&path)?;
            self.attempt(|_| self.begin_sync().and_then(|()| self.hardware().tree.sync_dir(&path, began))).await
        })
    }

    fn open_file_system(&self, log_dir: &Path) -> LocalFuture<'_, io::Result<Box<dyn RawFileSystem>>> {
        self.on_path(log_dir, |_, _, _| match self.hardware().supports_syncfs.get() {
            true => Ok(Box::new(self.clone()) as Box<dyn RawFileSystem>),
            false => Err(ErrorKind::Unsupported.into()),
        })
    }

    fn list(&self, path: &Path) -> LocalFuture<'_, io::Result<Vec<DirEntry>>> {
        self.on_path(path, |tree, path, _| tree.list(path))
    }

    fn mount_id(&self, _: &Path) -> LocalFuture<'_, io::Result<u64>> {
        Box::pin(self.operate(|_| Ok(self.hardware().mounts.get())))
    }

    fn remove_file_blocking(&self, path: &Path) -> io::Result<()> {
        let executor = self.0.executor();
        self.check_dir(path)?;
        self.hardware().tree.remove_file(path, OpStamp { operation: executor.new_id(), completes: executor.now() })
    }

    fn lock(&self, path: &Path) -> LocalFuture<'_, io::Result<Box<dyn Any>>> {
        let path = path.to_owned();
        Box::pin(self.operate(move |stamp| {
            // EAGAIN would mean that the lock is held.
            if self.is_interrupted() {
                return Err(ErrorKind::Interrupted.into());
            }
            let file = self.hardware().tree.create_file(&path, stamp)?;
            let mut locks = self.hardware().locks.borrow_mut();
            locks.retain(|lock| lock.upgrade().is_some_and(|lock| lock.holder.is_alive()));
            if locks.iter().filter_map(Weak::upgrade).any(|lock| Rc::ptr_eq(&lock.file, &file)) {
                return Err(ErrorKind::WouldBlock.into());
            }
            let lock = Rc::new(Lock { file, holder: self.0.clone() });
            locks.push(Rc::downgrade(&lock));
            Ok(Box::new(lock) as Box<dyn Any>)
        }))
    }
}

impl RawFileSystem for SimDisk {
    /// A crash before it completes leaves any part of the changes unsynced.
    fn sync(&self) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(async {
            let (began, tree) = (self.0.executor().now(), &self.hardware().tree);
            self.0.sleep_until_if_alive(began + self.hardware().syncfs_delay.get()).await;
            self.attempt(|_| Ok(())).await?;
            self.begin_sync().inspect_err(|_| tree.tear_unsynced_files(self.0.executor()))?;
            tree.sync_all(began);
            Ok(())
        })
    }
}

pub struct Lock {
    file: Rc<RefCell<Contents>>,
    holder: Rc<ProcessState>,
}

struct OpenFile {
    disk: SimDisk,
    contents: Rc<RefCell<Contents>>,
    mode: OpenMode,
    /// Where it was opened. No file is renamed to another log directory.
    path: PathBuf,
}

fn assert_aligned(at: u64, len: usize) {
    assert!(at.is_multiple_of(BLOCK as u64) && len.is_multiple_of(BLOCK), "{len} bytes at {at} are not whole blocks");
}

impl OpenFile {
    fn begin_sync(&self) -> io::Result<()> {
        self.disk
            .check_dir(&self.path)
            .and_then(|()| self.disk.begin_sync())
            .inspect_err(|_| self.contents.borrow_mut().tear_unsynced(self.disk.0.executor()))
    }

    /// The rest of a partly written block is unchanged.
    fn write_within_blocks(&self, at: u64, bytes: &[u8], stamp: OpStamp) -> io::Result<()> {
        self.disk.check_dir(&self.path)?;
        let start = at as usize % BLOCK;
        let (first_block, end) = (at - start as u64, start + bytes.len());
        if start == 0 && end.is_multiple_of(BLOCK) {
            return self.disk.write(&self.contents, at, bytes, stamp);
        }
        let mut merged = self.contents.borrow().read(first_block, end.next_multiple_of(BLOCK));
        merged.resize(merged.len().max(end), 0);
        merged[start..end].copy_from_slice(bytes);
        self.disk.write(&self.contents, first_block, &merged, stamp)
    }
}

impl RawFile for OpenFile {
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<Slice>> {
        assert_aligned(at, len);
        assert_ne!(self.mode, OpenMode::Buffered);
        Box::pin(self.disk.attempt(move |_| {
            self.disk.check_dir(&self.path)?;
            let mut bytes = self.disk.read(&self.contents, at, len)?;
            bytes.truncate(self.disk.transferred(bytes.len()));
            Ok(memory::share(self.disk.hardware(), bytes))
        }))
    }

    fn write(&self, at: u64, whole: Slice) -> LocalFuture<'_, io::Result<usize>> {
        assert_aligned(at, whole.len());
        assert_ne!(self.mode, OpenMode::Buffered);
        memory::assert_writable(&whole);
        Box::pin(async move {
            let write = |stamp| {
                let len = self.disk.transferred(whole.len());
                self.contents.borrow_mut().uncache(at..at + len as u64);
                self.write_within_blocks(at, &whole[..len], stamp).map(|()| (stamp, len))
            };
            let (ours, len) = self.disk.attempt(write).await?;
            if self.mode == OpenMode::Dsync {
                self.begin_sync()?;
                self.contents.borrow_mut().sync(|stamp| stamp.operation == ours.operation);
            }
            Ok(len)
        })
    }

    /// It takes effect at once. A killed process leaves it in the page cache, and power loss may take any of its
    /// sectors.
    fn write_buffered(&self, at: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        assert_eq!(self.mode, OpenMode::Buffered);
        if !self.disk.0.is_alive() {
            return Err(io_error());
        }
        let mut bytes = parts.iter().map(|part| &**part).collect::<Vec<_>>().concat();
        let (executor, start) = (self.disk.0.executor(), at as usize % BLOCK);
        let blocks = (start + bytes.len()).div_ceil(BLOCK) as u64;
        let is_killed = blocks > 1 && self.disk.hardware().kills_next_buffered_write.take();
        if is_killed {
            bytes.truncate(executor.random(1..blocks) as usize * BLOCK - start);
        }
        let uncached = self.contents.borrow_mut().cache(at..at + bytes.len() as u64);
        uncached.iter().try_for_each(|block| self.disk.read(&self.contents, block.start, BLOCK).map(drop))?;
        self.write_within_blocks(at, &bytes, OpStamp { operation: executor.new_id(), completes: executor.now() })?;
        if is_killed {
            self.disk.0.end();
            return Err(io_error());
        }
        Ok(())
    }

    fn fsync(&self) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(async {
            let began = self.disk.0.executor().now();
            self.disk.attempt(|_| self.begin_sync()).await?;
            self.contents.borrow_mut().sync(|stamp| stamp.completes <= began);
            Ok(())
        })
    }

    /// As on XFS, every whole block in the range counts against the free space, even if the file already has it.
    fn fallocate(&self, range: Range<u64>) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(self.disk.attempt(move |stamp| {
            let blocks = range.end.div_ceil(BLOCK as u64) - range.start.div_ceil(BLOCK as u64);
            if blocks > self.disk.hardware().free_bytes() / BLOCK as u64 {
                return Err(ErrorKind::StorageFull.into());
            }
            self.contents.borrow_mut().change(Edit::Grow(range.end), stamp);
            Ok(())
        }))
    }

    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(self.disk.attempt(move |stamp| {
            self.disk.check_dir(&self.path)?;
            self.contents.borrow_mut().change(Edit::SetLen(len), stamp);
            Ok(())
        }))
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.contents.borrow().len())
    }

    fn link_count(&self) -> io::Result<u64> {
        Ok(self.disk.hardware().tree.link_count(&self.contents))
    }

    fn is_open_elsewhere(&self) -> bool {
        self.contents.borrow().open_count > 1
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.disk.0.open_files.update(|count| count - 1);
        self.contents.borrow_mut().open_count -= 1;
    }
}
