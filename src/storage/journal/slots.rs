//! The journal's files. While the journal is in use, one spare file is kept ready, up to the limit.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use super::frame::HEADER_BYTES;
use crate::host::{BLOCK, File, Host, Instant, OpenMode, Signal, Slice};
use crate::storage::{block_end, block_start, layout};

/// The backoff after a journal file could not be created.
const GROWTH_BACKOFF: Duration = Duration::from_secs(1);
/// Small enough that a frame write does not wait long behind it.
const FILL_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Slot {
    pub number: u32,
    pub path: PathBuf,
    buffered: Rc<dyn File>,
    /// The same file, opened for synchronous direct writes.
    synchronous: Rc<dyn File>,
}

impl Slot {
    /// Copies a frame into the page cache. The frames before `at` must have been written the same way since the start
    /// of its block.
    pub fn write_buffered(&self, at: u64, frame: &[u8]) -> io::Result<()> {
        static ZEROS: [u8; BLOCK] = [0; BLOCK];
        let end = at + frame.len() as u64;
        // The first write to a block covers all of it, or the kernel would have to read the rest from the disk.
        let padding = if block_end(end) > block_end(at) { &ZEROS[..(block_end(end) - end) as usize] } else { &[] };
        if end <= block_start(at) + BLOCK as u64 {
            return self.buffered.write_buffered(at, &mut [frame, padding].map(IoSlice::new));
        }
        // A kill can end a write between two blocks. With the header written last, that does not look like data loss.
        let (header, entries) = frame.split_at(HEADER_BYTES);
        self.buffered.write_buffered(at, &mut [&ZEROS[..HEADER_BYTES], entries, padding].map(IoSlice::new))?;
        self.buffered.write_buffered(at, &mut [IoSlice::new(header)])
    }

    /// The frame is durable when this completes. Earlier frames may not be.
    pub async fn write_synchronously(&self, at: u64, frame: Slice) -> io::Result<()> {
        self.synchronous.write(at, frame).await
    }

    pub async fn fsync(&self, host: &Host) -> io::Result<()> {
        host.fsync_file(&*self.buffered, &self.path).await
    }
}

pub struct Slots {
    host: Host,
    dir: PathBuf,
    file_bytes: usize,
    limit: usize,
    created: Cell<usize>,
    spare: RefCell<Vec<Slot>>,
    is_creating: Cell<bool>,
    /// The journal requested a slot and none was available.
    awaited: Cell<bool>,
    next_attempt: Cell<Instant>,
    /// Notified when the journal should retry its request.
    changed: Rc<Signal>,
}

impl Slots {
    pub fn new(host: &Host, dir: PathBuf, file_bytes: usize, limit: usize, changed: Rc<Signal>) -> Rc<Self> {
        let (created, spare, is_creating, awaited, next_attempt) = Default::default();
        Rc::new(Self {
            host: host.clone(),
            dir,
            file_bytes,
            limit,
            created,
            spare,
            is_creating,
            awaited,
            next_attempt,
            changed,
        })
    }

    pub fn take(self: &Rc<Self>) -> Option<Slot> {
        let slot = self.spare.borrow_mut().pop();
        self.awaited.set(slot.is_none());
        let may_grow = self.created.get() < self.limit && self.host.now() >= self.next_attempt.get();
        if self.spare.borrow().is_empty() && may_grow && !self.is_creating.replace(true) {
            self.host.spawn(self.clone().grow());
        }
        slot
    }

    pub fn release(&self, slot: Slot) {
        self.spare.borrow_mut().push(slot);
        self.changed.notify();
    }

    /// Whether a file that should exist could not be created.
    pub fn is_short_of_files(&self) -> bool {
        self.created.get() < self.limit && !self.is_creating.get()
    }

    async fn grow(self: Rc<Self>) {
        let path = layout::journal_file(&self.dir, self.created.get() as u32);
        if let Ok(slot) = self.create(path.clone()).await {
            self.created.set(self.created.get() + 1);
            self.spare.borrow_mut().push(slot);
        } else {
            self.next_attempt.set(self.host.now() + GROWTH_BACKOFF);
            // Free the space that the file took. If this fails, the next attempt reuses the file.
            let _ = self.host.disk().remove_file(&path).await;
        }
        self.is_creating.set(false);
        self.changed.notify();
    }

    /// Writing to preallocated but unwritten blocks also updates file metadata, which is slower, especially for
    /// synchronous writes. So the file is filled with zeros until the journal starts waiting for it.
    async fn create(&self, path: PathBuf) -> io::Result<Slot> {
        let file = self.host.disk().open(&path, OpenMode::Create).await?;
        file.fallocate(self.file_bytes as u64).await?;
        let mut zeros = self.host.allocate(FILL_BYTES);
        zeros.fill(0);
        let zeros = zeros.freeze();
        for step in (0..self.file_bytes / FILL_BYTES).take_while(|_| !self.awaited.get()) {
            file.write((step * FILL_BYTES) as u64, zeros.clone()).await?;
        }
        self.host.fsync_file(&*file, &path).await?;
        drop(file);
        let buffered = self.host.disk().open(&path, OpenMode::Buffered).await?;
        let synchronous = self.host.disk().open(&path, OpenMode::Dsync).await?;
        self.host.fsync_dir(&self.dir).await?;
        Ok(Slot { number: self.created.get() as u32, path, buffered, synchronous })
    }
}
