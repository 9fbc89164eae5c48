//! The journal's files. While the journal is in use, one spare file is kept ready, up to the limit.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use crate::host::{File, Host, Instant, OpenMode, Signal};
use crate::storage::layout;

/// The backoff after a journal file could not be created.
const GROWTH_BACKOFF: Duration = Duration::from_secs(1);
/// Small enough that a frame write does not wait long behind it.
const FILL_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Slot {
    pub number: u32,
    pub path: PathBuf,
    pub file: Rc<dyn File>,
    /// The same file, opened for synchronous writes.
    pub syncing_file: Rc<dyn File>,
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
        let syncing_file = self.host.disk().open(&path, OpenMode::Dsync).await?;
        self.host.fsync_file(&*file, &path).await;
        self.host.fsync_dir(&self.dir).await;
        Ok(Slot { number: self.created.get() as u32, path, file, syncing_file })
    }
}
