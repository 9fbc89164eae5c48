//! A process's operations on its machine's disk. Each takes effect at some moment between its start and its
//! completion, so operations overtake each other, and a crash can come on either side of the effect.

use std::any::Any;
use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::contents::{Contents, Edit, Stamp};
use super::machine::Hardware;
use super::memory;
use super::process::Life;
use super::tree::Tree;
use crate::host::{BLOCK, Disk, Entry, File, LocalFuture, Open, Slice};

/// The usual range of an operation's time, in microseconds.
const USUAL_MICROS: std::ops::Range<u64> = 20..400;
/// One operation in so many takes that many times as long.
const SLOW: u64 = 20;

#[derive(Clone)]
pub struct Drive(Rc<Life>);

impl Drive {
    pub fn new(life: Rc<Life>) -> Self {
        Self(life)
    }

    fn hardware(&self) -> &Rc<Hardware> {
        &self.0.hardware
    }

    async fn operate<T>(&self, effect: impl FnOnce(Stamp) -> T) -> T {
        let executor = self.0.executor();
        let micros = executor.random(USUAL_MICROS) * if executor.one_in(SLOW) { SLOW } else { 1 };
        let delay = if executor.one_in(2) { 0 } else { executor.random(..micros) };
        let [takes_effect, completes] = [delay, micros].map(|micros| executor.now() + Duration::from_micros(micros));
        self.0.survive_until(takes_effect).await;
        let outcome = effect(Stamp { operation: executor.new_id(), completes });
        self.0.survive_until(completes).await;
        outcome
    }

    fn on_path<'a, T: 'a>(
        &'a self,
        path: &Path,
        effect: impl FnOnce(&Tree, &Path, Stamp) -> T + 'a,
    ) -> LocalFuture<'a, T> {
        let path = path.to_owned();
        Box::pin(self.operate(move |stamp| effect(&self.hardware().tree, &path, stamp)))
    }

    fn read(&self, file: &RefCell<Contents>, at: u64, len: usize) -> Vec<u8> {
        let bytes = file.borrow().read(at, len);
        let mut stats = self.hardware().stats.borrow_mut();
        stats.reads += 1;
        stats.largest_read = stats.largest_read.max(bytes.len());
        stats.bytes_read += bytes.len() as u64;
        bytes
    }

    /// A write that does not fit leaves the blocks that do.
    fn write(&self, file: &RefCell<Contents>, at: u64, bytes: &[u8], stamp: Stamp) -> io::Result<()> {
        let hardware = self.hardware();
        let room = self.longest(file).saturating_sub(at);
        let fitting = &bytes[..room.min(bytes.len() as u64) as usize];
        let fails = hardware.fails_writes.get();
        if !fitting.is_empty() {
            let (mut file, edit) = (file.borrow_mut(), Edit::write(at, fitting));
            let edit = if fails { file.garble(edit, &hardware.executor) } else { edit };
            file.change(edit, stamp);
        }
        let mut stats = hardware.stats.borrow_mut();
        stats.writes += 1;
        stats.bytes_written += fitting.len() as u64;
        stats.bytes_since_sync += fitting.len() as u64;
        match fails {
            true => Err(broken()),
            false if fitting.len() < bytes.len() => Err(ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    }

    /// The length to which the file has room to grow.
    fn longest(&self, file: &RefCell<Contents>) -> u64 {
        let room = self.hardware().room();
        file.borrow().used_bytes().saturating_add(room - room % BLOCK as u64)
    }

    fn begin_sync(&self) -> io::Result<()> {
        self.hardware().stats.borrow_mut().on_sync();
        if self.hardware().fails_next_sync.take() { Err(broken()) } else { Ok(()) }
    }
}

fn broken() -> io::Error {
    io::Error::other("simulated input/output error")
}

impl Disk for Drive {
    fn open(&self, path: &Path, how: Open) -> LocalFuture<'_, io::Result<Rc<dyn File>>> {
        self.on_path(path, move |tree, path, stamp| {
            let contents = if how == Open::Create { tree.create_file(path, stamp) } else { tree.file(path) }?;
            self.0.open_files.update(|count| count + 1);
            Ok(Rc::new(OpenFile { drive: self.clone(), contents, how }) as Rc<dyn File>)
        })
    }

    fn read_file(&self, path: &Path) -> LocalFuture<'_, io::Result<Vec<u8>>> {
        self.on_path(path, |tree, path, _| Ok(self.read(&*tree.file(path)?, 0, usize::MAX)))
    }

    fn write_file(&self, path: &Path, bytes: Vec<u8>) -> LocalFuture<'_, io::Result<()>> {
        let written = self.on_path(path, move |tree, path, stamp| {
            let file = tree.create_file(path, stamp)?;
            file.borrow_mut().change(Edit::SetLen(0), stamp);
            self.write(&file, 0, &bytes, stamp).map(|()| file)
        });
        Box::pin(async move {
            let file = written.await?;
            self.operate(|_| file.borrow_mut().sync(|_| true)).await;
            self.hardware().stats.borrow_mut().on_sync();
            Ok(())
        })
    }

    fn file_len(&self, path: &Path) -> LocalFuture<'_, io::Result<u64>> {
        self.on_path(path, |tree, path, _| Ok(tree.file(path)?.borrow().len()))
    }

    fn rename(&self, from: &Path, to: &Path) -> LocalFuture<'_, io::Result<()>> {
        let to = to.to_owned();
        self.on_path(from, move |tree, from, stamp| tree.rename(from, &to, stamp))
    }

    fn remove_file(&self, path: &Path) -> LocalFuture<'_, io::Result<()>> {
        self.on_path(path, Tree::remove_file)
    }

    fn remove_folder(&self, path: &Path) -> LocalFuture<'_, io::Result<()>> {
        self.on_path(path, Tree::remove_folder)
    }

    fn space(&self, path: &Path) -> LocalFuture<'_, io::Result<(u64, u64)>> {
        self.on_path(path, |tree, _, _| {
            let usable = self.hardware().room().min(1 << 40);
            Ok((tree.used_bytes() + usable, usable))
        })
    }

    fn create_folder(&self, path: &Path) -> LocalFuture<'_, io::Result<bool>> {
        self.on_path(path, |tree, path, stamp| tree.create_folder(path, self.hardware().room() >= BLOCK as u64, stamp))
    }

    fn sync_folder(&self, path: &Path) -> LocalFuture<'_, io::Result<()>> {
        let path = path.to_owned();
        Box::pin(async move {
            let began = self.0.executor().now();
            self.operate(|_| self.begin_sync().and_then(|()| self.hardware().tree.sync_folder(&path, began))).await
        })
    }

    fn list(&self, path: &Path) -> LocalFuture<'_, io::Result<Vec<Entry>>> {
        self.on_path(path, |tree, path, _| tree.list(path))
    }

    fn lock(&self, path: &Path) -> LocalFuture<'_, io::Result<Box<dyn Any>>> {
        self.on_path(path, |tree, path, stamp| {
            let file = tree.create_file(path, stamp)?;
            let mut locks = self.hardware().locks.borrow_mut();
            locks.retain(|lock| lock.upgrade().is_some_and(|lock| lock.holder.is_alive()));
            if locks.iter().filter_map(Weak::upgrade).any(|lock| Rc::ptr_eq(&lock.file, &file)) {
                return Err(ErrorKind::WouldBlock.into());
            }
            let lock = Rc::new(Lock { file, holder: self.0.clone() });
            locks.push(Rc::downgrade(&lock));
            Ok(Box::new(lock) as Box<dyn Any>)
        })
    }
}

pub struct Lock {
    file: Rc<RefCell<Contents>>,
    holder: Rc<Life>,
}

struct OpenFile {
    drive: Drive,
    contents: Rc<RefCell<Contents>>,
    how: Open,
}

fn assert_aligned(at: u64, len: usize) {
    assert!(at.is_multiple_of(BLOCK as u64) && len.is_multiple_of(BLOCK), "{len} bytes at {at} are not whole blocks");
}

impl File for OpenFile {
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<Slice>> {
        assert_aligned(at, len);
        let read = move |_| Ok(memory::share(self.drive.hardware(), self.drive.read(&self.contents, at, len)));
        Box::pin(self.drive.operate(read))
    }

    fn write(&self, at: u64, whole: Slice) -> LocalFuture<'_, io::Result<()>> {
        assert_aligned(at, whole.len());
        memory::assert_writable(&whole);
        Box::pin(async move {
            let write = |stamp| self.drive.write(&self.contents, at, &whole, stamp).map(|()| stamp);
            let ours = self.drive.operate(write).await?;
            if self.how == Open::SyncedWrites {
                self.drive.begin_sync()?;
                self.contents.borrow_mut().sync(|stamp| stamp.operation == ours.operation);
            }
            Ok(())
        })
    }

    fn sync(&self) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(async {
            let began = self.drive.0.executor().now();
            self.drive.operate(|_| self.drive.begin_sync()).await?;
            self.contents.borrow_mut().sync(|stamp| stamp.completes <= began);
            Ok(())
        })
    }

    fn reserve(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(self.drive.operate(move |stamp| {
            if len > self.drive.longest(&self.contents) {
                return Err(ErrorKind::StorageFull.into());
            }
            self.contents.borrow_mut().change(Edit::Grow(len), stamp);
            Ok(())
        }))
    }

    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(self.drive.operate(move |stamp| {
            self.contents.borrow_mut().change(Edit::SetLen(len), stamp);
            Ok(())
        }))
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.drive.0.open_files.update(|count| count - 1);
    }
}
