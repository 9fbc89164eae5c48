//! The journal's files. One more is kept ready while the journal is in use, up to their limit.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use crate::host::{File, Host, Instant, Open, Signal};
use crate::storage::layout;

/// How long the journal goes without a new file after one could not be made.
const GROWTH_PAUSE: Duration = Duration::from_secs(1);
/// Small enough that a group does not wait long behind it.
const FILL_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Slot {
    pub number: u32,
    pub path: PathBuf,
    pub file: Rc<dyn File>,
    /// The same file, for writes that are synced as they complete.
    pub syncing_file: Rc<dyn File>,
}

pub struct Slots {
    host: Host,
    folder: PathBuf,
    file_bytes: usize,
    limit: usize,
    made: Cell<usize>,
    spare: RefCell<Vec<Slot>>,
    making: Cell<bool>,
    /// The journal has asked for a slot in vain.
    awaited: Cell<bool>,
    next_attempt: Cell<Instant>,
    /// Raised when there is reason to ask again.
    changed: Rc<Signal>,
}

impl Slots {
    pub fn new(host: &Host, folder: PathBuf, file_bytes: usize, limit: usize, changed: Rc<Signal>) -> Rc<Self> {
        let (made, spare, making, awaited, next_attempt) = Default::default();
        Rc::new(Self {
            host: host.clone(),
            folder,
            file_bytes,
            limit,
            made,
            spare,
            making,
            awaited,
            next_attempt,
            changed,
        })
    }

    pub fn take(self: &Rc<Self>) -> Option<Slot> {
        let slot = self.spare.borrow_mut().pop();
        self.awaited.set(slot.is_none());
        let may_grow = self.made.get() < self.limit && self.host.now() >= self.next_attempt.get();
        if self.spare.borrow().is_empty() && may_grow && !self.making.replace(true) {
            self.host.spawn(self.clone().grow());
        }
        slot
    }

    pub fn give_back(&self, slot: Slot) {
        self.spare.borrow_mut().push(slot);
        self.changed.raise();
    }

    /// Whether the disk has refused a file that there should be.
    pub fn are_short(&self) -> bool {
        self.made.get() < self.limit && !self.making.get()
    }

    async fn grow(self: Rc<Self>) {
        let path = layout::journal_file(&self.folder, self.made.get() as u32);
        if let Ok(slot) = self.make(path.clone()).await {
            self.made.set(self.made.get() + 1);
            self.spare.borrow_mut().push(slot);
        } else {
            self.next_attempt.set(self.host.now() + GROWTH_PAUSE);
            // Gives back what room it took. Should that fail, the next attempt uses the same file.
            let _ = self.host.disk().remove_file(&path).await;
        }
        self.making.set(false);
        self.changed.raise();
    }

    /// A write to blocks that are only reserved also changes the file's metadata, which takes it longer, most of all
    /// if it is synced. So the file is filled with zeros for as long as nobody waits for it.
    async fn make(&self, path: PathBuf) -> io::Result<Slot> {
        let file = self.host.disk().open(&path, Open::Create).await?;
        file.reserve(self.file_bytes as u64).await?;
        let mut zeros = self.host.allocate(FILL_BYTES);
        zeros.fill(0);
        let zeros = zeros.freeze();
        for step in (0..self.file_bytes / FILL_BYTES).take_while(|_| !self.awaited.get()) {
            file.write((step * FILL_BYTES) as u64, zeros.clone()).await?;
        }
        let syncing_file = self.host.disk().open(&path, Open::SyncedWrites).await?;
        self.host.sync_file(&*file, &path).await;
        self.host.sync_folder(&self.folder).await;
        Ok(Slot { number: self.made.get() as u32, path, file, syncing_file })
    }
}
