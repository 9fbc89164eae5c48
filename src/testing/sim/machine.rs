//! A test's handle to a simulated machine: its power, its clock, its disk faults and its disk contents.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::contents::Contents;
use super::disk::Lock;
use super::executor::Executor;
use super::memory::Buffers;
use super::network::Network;
use super::process::Process;
use super::socket::{Pipe, Port};
use super::tree::Tree;
use crate::host::Event;
use crate::model::Uuid;

/// Counters since the machine was created. They include both small-file and direct I/O.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub reads: u64,
    pub writes: u64,
    pub bytes_read: u64,
    pub largest_read: usize,
    pub bytes_written: u64,
    /// Fsyncs of files and directories, and syncs of the file system. Synchronous writes are not counted.
    pub syncs: u64,
    /// Operations that [`Machine::interrupt_disk`] has failed or shortened.
    pub interruptions: u64,
    /// Reads that [`Machine::fail_reads`] has failed.
    pub read_errors: u64,
    pub bytes_since_sync: u64,
    /// The most bytes written, to any file, between two consecutive fsyncs.
    pub largest_flush: u64,
    /// The number of files that running processes have open.
    pub open_files: usize,
    pub bytes_sent: u64,
    /// The part of `bytes_sent` that was sent without a copy from a buffer returned by `allocate` or `File::read`.
    pub bytes_sent_from_buffers: u64,
}

impl Stats {
    pub(super) fn on_sync(&mut self) {
        self.syncs += 1;
        self.largest_flush = self.largest_flush.max(std::mem::take(&mut self.bytes_since_sync));
    }
}

/// See [`Machine::hang_job`].
#[derive(Clone, Copy)]
pub struct JobHang {
    pub jobs_before: u32,
    pub polls: u32,
    pub span: Duration,
}

/// The machine state that outlives a process.
pub struct Hardware {
    pub name: String,
    pub executor: Rc<Executor>,
    pub network: Rc<Network>,
    pub boot_id: Cell<Uuid>,
    /// How many times the file system has been remounted.
    pub mounts: Cell<u64>,
    /// False from power loss until the next process starts.
    pub has_power: Cell<bool>,
    pub powered: Event,
    /// The connections that were open at power loss.
    pub orphans: RefCell<Vec<Rc<Pipe>>>,
    /// How far the wall clock is ahead, in milliseconds.
    pub clock_error: Cell<i64>,
    pub tree: Tree,
    pub buffers: Buffers,
    pub ports: RefCell<BTreeMap<u16, Weak<Port>>>,
    pub locks: RefCell<Vec<Weak<Lock>>>,
    pub stats: RefCell<Stats>,
    pub capacity: Cell<Option<u64>>,
    pub fails_writes: Cell<bool>,
    pub fails_next_sync: Cell<bool>,
    pub failed_dir: RefCell<Option<PathBuf>>,
    pub supports_syncfs: Cell<bool>,
    pub syncfs_delay: Cell<Duration>,
    pub kills_next_buffered_write: Cell<bool>,
    pub interrupts_one_in: Cell<Option<u64>>,
    pub idle_after: Cell<Option<Duration>>,
    pub job_hang: Cell<Option<JobHang>>,
}

#[derive(Clone)]
pub struct Machine {
    hardware: Rc<Hardware>,
    processes: Rc<RefCell<Vec<Process>>>,
}

impl Machine {
    pub(super) fn new(name: &str, executor: Rc<Executor>, network: Rc<Network>) -> Self {
        let hardware = Hardware {
            name: name.into(),
            has_power: Cell::new(true),
            powered: Event::default(),
            orphans: RefCell::default(),
            clock_error: Cell::new(0),
            mounts: Cell::new(0),
            boot_id: Cell::new(new_boot_id(&executor)),
            executor,
            network,
            tree: Tree::default(),
            buffers: Buffers::default(),
            ports: RefCell::default(),
            locks: RefCell::default(),
            stats: RefCell::default(),
            capacity: Cell::new(None),
            fails_writes: Cell::new(false),
            fails_next_sync: Cell::new(false),
            failed_dir: RefCell::default(),
            supports_syncfs: Cell::new(true),
            syncfs_delay: Cell::default(),
            kills_next_buffered_write: Cell::new(false),
            interrupts_one_in: Cell::new(None),
            idle_after: Cell::new(None),
            job_hang: Cell::new(None),
        };
        let hardware = Rc::new(hardware);
        hardware.network.attach(&hardware);
        Self { hardware, processes: Rc::default() }
    }

    /// Starts a process. Any running ones continue, and keep their locks and ports.
    pub fn boot(&self) -> Process {
        self.power_on();
        let process = Process::start(self.hardware.clone());
        let mut processes = self.processes.borrow_mut();
        processes.retain(|process| process.state().is_alive());
        processes.push(process.clone());
        process
    }

    /// Restores power. The machine resets its old connections, and refuses new ones until a process listens.
    pub fn power_on(&self) {
        self.hardware.has_power.set(true);
        self.hardware.orphans.take().iter().for_each(|pipe| pipe.reset_after_reboot());
        self.hardware.powered.notify();
    }

    pub fn name(&self) -> &str {
        &self.hardware.name
    }

    /// Steps the wall clock forward or back. The monotonic clock is unaffected.
    pub fn jump_clock(&self, millis: i64) {
        self.hardware.clock_error.update(|error| error + millis);
    }

    /// Kills every process. What they have written stays in the page cache, unsynced.
    pub fn kill(&self) {
        self.processes.take().iter().for_each(Process::kill);
    }

    /// Kills the process that next makes a buffered write to several blocks, after only some of them are written.
    pub fn kill_within_next_buffered_write(&self) {
        self.hardware.kills_next_buffered_write.set(true);
    }

    /// Kills every process. Each unsynced sector, length and directory entry then independently persists or is lost.
    /// Peers notice nothing until the machine is back.
    pub fn cut_power(&self) {
        self.hardware.has_power.set(false);
        self.kill();
        self.hardware.tree.cut_power(&self.hardware.executor);
        self.hardware.boot_id.set(new_boot_id(&self.hardware.executor));
    }

    /// Kills every process and loses unsynced data as power loss would, as when a file system shuts down and is
    /// remounted. The machine stays up, with the same boot id.
    pub fn remount(&self) {
        self.kill();
        self.hardware.tree.cut_power(&self.hardware.executor);
        self.hardware.mounts.update(|mounts| mounts + 1);
    }

    /// Files can grow only while the disk holds less than this. `Some(0)` makes it full at once.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.hardware.capacity.set(bytes);
    }

    /// The usage that counts against the capacity: each file's length in whole blocks, plus one block per directory.
    pub fn used_bytes(&self) -> u64 {
        self.hardware.tree.used_bytes()
    }

    /// While this is on, every write fails after changing some of its sectors.
    pub fn fail_writes(&self, is_on: bool) {
        self.hardware.fails_writes.set(is_on);
    }

    /// Makes each idle-priority job wait this long for the CPU.
    pub fn keep_busy(&self, span: Option<Duration>) {
        self.hardware.idle_after.set(span);
    }

    /// Lets `jobs_before` background jobs start, and makes the next hang for `span` once it has been polled `polls`
    /// times. Waking it does not help.
    pub fn hang_job(&self, jobs_before: u32, polls: u32, span: Duration) {
        self.hardware.job_hang.set(Some(JobHang { jobs_before, polls, span }));
    }

    /// With `Some(n)`, one in `n` disk operations fails with EINTR or EAGAIN and has no effect. One in `n` of the
    /// remaining direct reads and writes is short: it transfers fewer sectors, possibly none.
    pub fn interrupt_disk(&self, one_in: Option<u64>) {
        self.hardware.interrupts_one_in.set(one_in);
    }

    /// Fails with EIO every read of a block that contains any of these `bytes`, up to the file's current length. A
    /// block recovers when it is overwritten or truncated away. The errors survive restarts and power loss, and follow
    /// the file through a rename, so a file that replaces it has none.
    pub fn fail_reads(&self, path: impl AsRef<Path>, bytes: Range<u64>) {
        self.file(path.as_ref()).borrow_mut().fail_reads(bytes);
    }

    /// Undoes every [`Self::fail_reads`]. The blocks keep their content.
    pub fn clear_read_errors(&self) {
        self.hardware.tree.clear_read_errors();
    }

    /// Fails the next fsync of an open file or a directory, or the next synchronous write. As on Linux, each unsynced
    /// sector and length of that file is then permanently kept or lost, although the machine stays up with the same
    /// boot id and the next fsync succeeds. A directory's entries stay unsynced. If the next sync is of the whole file
    /// system, that happens to every file.
    pub fn fail_next_sync(&self) {
        self.hardware.fails_next_sync.set(true);
    }

    /// Fails every operation in this directory with EIO, as when its disk has died. Only `None` clears the fault.
    pub fn fail_dir(&self, dir: Option<&Path>) {
        self.hardware.failed_dir.replace(dir.map(Into::into));
    }

    /// Makes the file system one that must not be synced as a whole.
    pub fn disable_syncfs(&self) {
        self.hardware.supports_syncfs.set(false);
    }

    /// Makes each sync of the file system take this much longer, as when another program has much unsynced data.
    pub fn delay_syncfs(&self, delay: Duration) {
        self.hardware.syncfs_delay.set(delay);
    }

    /// Clears all disk faults except read errors and a failed directory. Data that they have lost stays lost.
    pub fn clear_disk_faults(&self) {
        self.fail_writes(false);
        self.set_capacity(None);
        self.interrupt_disk(None);
        self.hardware.fails_next_sync.set(false);
        self.hardware.kills_next_buffered_write.set(false);
    }

    /// Every file, sorted.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.hardware.tree.paths()
    }

    pub fn file_len(&self, path: impl AsRef<Path>) -> u64 {
        self.file(path.as_ref()).borrow().len()
    }

    pub fn read_file(&self, path: impl AsRef<Path>) -> Vec<u8> {
        self.file(path.as_ref()).borrow().read(0, usize::MAX)
    }

    /// Durably inverts one byte. This also makes the rest of the file durable.
    pub fn flip_byte(&self, path: impl AsRef<Path>, at: u64) {
        self.flip_bits(path, at, 0xff);
    }

    /// Like [`Self::flip_byte`], for the bits of `mask`.
    pub fn flip_bits(&self, path: impl AsRef<Path>, at: u64, mask: u8) {
        self.file(path.as_ref()).borrow_mut().flip_bits(at, mask);
    }

    /// Durably creates a hard link in an existing directory.
    pub fn hard_link(&self, existing: impl AsRef<Path>, new: impl AsRef<Path>) {
        let (existing, new) = (existing.as_ref(), new.as_ref());
        self.hardware.tree.link(existing, new).unwrap_or_else(|error| panic!("{}: {error}", existing.display()));
    }

    /// Durably removes a file or a whole directory. This also makes its parent directory durable.
    pub fn remove(&self, path: impl AsRef<Path>) {
        let path = path.as_ref();
        self.hardware.tree.destroy(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    }

    pub fn stats(&self) -> Stats {
        let processes = self.processes.borrow();
        let running = processes.iter().map(Process::state).filter(|state| state.is_alive());
        Stats { open_files: running.map(|state| state.open_files.get()).sum(), ..*self.hardware.stats.borrow() }
    }

    fn file(&self, path: &Path) -> Rc<RefCell<Contents>> {
        self.hardware.tree.file(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }
}

fn new_boot_id(executor: &Executor) -> Uuid {
    Uuid::from_random(0, executor.new_id())
}

impl Hardware {
    pub fn port(&self, number: u16) -> Option<Rc<Port>> {
        self.ports.borrow().get(&number)?.upgrade().filter(|port| port.is_open())
    }

    /// The hang, if any, for a background job that starts now.
    pub fn take_job_hang(&self) -> Option<JobHang> {
        let hang = self.job_hang.take()?;
        self.job_hang.set(hang.jobs_before.checked_sub(1).map(|jobs_before| JobHang { jobs_before, ..hang }));
        (hang.jobs_before == 0).then_some(hang)
    }

    /// The free space on the disk.
    pub fn free_bytes(&self) -> u64 {
        self.capacity.get().map_or(u64::MAX, |capacity| capacity.saturating_sub(self.tree.used_bytes()))
    }
}
