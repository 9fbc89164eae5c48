//! One simulated file: its visible content, its durable content, and the unsynced changes between them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use super::executor::Executor;
use crate::host::{BLOCK, Instant};

pub const SECTOR: usize = 512;
const BLOCK_BYTES: u64 = BLOCK as u64;

type Block = Rc<[u8]>;

/// Absent blocks read as zeros, so a preallocated file costs no memory.
#[derive(Clone, Default)]
struct SparseFile {
    len: u64,
    blocks: BTreeMap<u64, Block>,
}

impl SparseFile {
    fn block(&self, index: u64) -> Vec<u8> {
        self.blocks.get(&index).map_or_else(|| vec![0; BLOCK], |block| block.to_vec())
    }

    /// The block at `index` after only some sectors of `new` have been written to it.
    fn torn(&self, index: u64, new: &[u8], mut persists: impl FnMut() -> bool) -> Block {
        let mut block = self.block(index);
        for (old, new) in block.chunks_mut(SECTOR).zip(new.chunks(SECTOR)).filter(|_| persists()) {
            old.copy_from_slice(new);
        }
        block.into()
    }

    fn set_len(&mut self, len: u64) {
        self.len = len;
        self.blocks.split_off(&len.div_ceil(BLOCK_BYTES));
        if let Some(last) = self.blocks.get_mut(&(len / BLOCK_BYTES)) {
            Rc::make_mut(last)[(len % BLOCK_BYTES) as usize..].fill(0);
        }
    }

    fn apply(&mut self, edit: &Edit) {
        match edit {
            Edit::Write { first, blocks, end } => {
                self.blocks.extend((*first..).zip(blocks.iter().cloned()));
                self.len = self.len.max(*end);
            }
            Edit::Grow(len) => self.len = self.len.max(*len),
            Edit::SetLen(len) => self.set_len(*len),
        }
    }

    fn apply_by_chance(&mut self, edit: &Edit, mut persists: impl FnMut() -> bool) {
        match edit {
            Edit::Write { first, blocks, end } => {
                for (index, block) in (*first..).zip(blocks) {
                    self.blocks.insert(index, self.torn(index, block, &mut persists));
                }
                self.apply_by_chance(&Edit::Grow(*end), persists);
            }
            _ if persists() => self.apply(edit),
            _ => {}
        }
    }
}

pub enum Edit {
    Write { first: u64, blocks: Vec<Block>, end: u64 },
    Grow(u64),
    SetLen(u64),
}

impl Edit {
    /// `at` must be block-aligned. A partial last block must be the last block of the file.
    pub fn write(at: u64, bytes: &[u8]) -> Self {
        let padded = |part: &[u8]| match BLOCK - part.len() {
            0 => Block::from(part),
            missing => [part, &vec![0; missing]].concat().into(),
        };
        Self::Write {
            first: at / BLOCK_BYTES,
            blocks: bytes.chunks(BLOCK).map(padded).collect(),
            end: at + bytes.len() as u64,
        }
    }
}

/// Identifies the operation that made a change, and when it completes. An fsync covers only operations that completed
/// before it began.
#[derive(Clone, Copy)]
pub struct OpStamp {
    pub operation: u64,
    pub completes: Instant,
}

struct Change {
    edit: Edit,
    stamp: OpStamp,
    is_synced: bool,
}

#[derive(Default)]
pub struct Contents {
    visible: SparseFile,
    durable: SparseFile,
    /// Starts at the oldest unsynced change.
    changes: Vec<Change>,
    /// The indexes of the blocks whose reads fail.
    unreadable: BTreeSet<u64>,
    /// The indexes of the blocks in the page cache. Their changes are as unsynced as those in the disk's own cache.
    cached: BTreeSet<u64>,
    pub open_count: usize,
}

impl Contents {
    pub fn len(&self) -> u64 {
        self.visible.len
    }

    pub fn used_bytes(&self) -> u64 {
        self.len().next_multiple_of(BLOCK_BYTES)
    }

    /// `at` must be block-aligned.
    pub fn read(&self, at: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; self.len().saturating_sub(at).min(len as u64) as usize];
        let first = at / BLOCK_BYTES;
        for (index, block) in self.visible.blocks.range(first..first + bytes.len().div_ceil(BLOCK) as u64) {
            let rest = &mut bytes[(index - first) as usize * BLOCK..];
            let len = rest.len().min(BLOCK);
            rest[..len].copy_from_slice(&block[..len]);
        }
        bytes
    }

    /// The indexes of the blocks that contain any of these bytes.
    fn blocks_of(&self, bytes: Range<u64>) -> Range<u64> {
        let end = bytes.end.min(self.len());
        if bytes.start < end { bytes.start / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES) } else { 0..0 }
    }

    pub fn fail_reads(&mut self, bytes: Range<u64>) {
        self.unreadable.extend(self.blocks_of(bytes));
    }

    pub fn clear_read_errors(&mut self) {
        self.unreadable.clear();
    }

    pub fn is_readable(&self, bytes: Range<u64>) -> bool {
        self.unreadable.range(self.blocks_of(bytes)).next().is_none()
    }

    /// Brings the blocks of a buffered write into the page cache. Returns those that the kernel must read first,
    /// because the write covers them only in part.
    pub fn cache(&mut self, bytes: Range<u64>) -> Vec<Range<u64>> {
        let blocks = self.blocks_of(bytes.clone()).filter(|&index| self.cached.insert(index));
        let new = blocks.map(|index| index * BLOCK_BYTES..(index + 1) * BLOCK_BYTES);
        new.filter(|block| block.start < bytes.start || block.end > bytes.end).collect()
    }

    /// A direct write drops its blocks from the page cache.
    pub fn uncache(&mut self, bytes: Range<u64>) {
        self.blocks_of(bytes).for_each(|index| _ = self.cached.remove(&index));
    }

    pub fn change(&mut self, edit: Edit, stamp: OpStamp) {
        match &edit {
            Edit::Write { first, blocks, .. } => {
                self.unreadable.retain(|index| !(*first..first + blocks.len() as u64).contains(index));
            }
            Edit::SetLen(len) => _ = self.unreadable.split_off(&len.div_ceil(BLOCK_BYTES)),
            Edit::Grow(_) => {}
        }
        self.visible.apply(&edit);
        self.changes.push(Change { edit, stamp, is_synced: false });
    }

    /// The partial effect of a failed write.
    pub fn tear_failed_write(&self, mut edit: Edit, executor: &Executor) -> Edit {
        if let Edit::Write { first, blocks, .. } = &mut edit {
            let mut persists = random_persistence(executor);
            for (index, block) in (*first..).zip(blocks) {
                *block = self.visible.torn(index, block, &mut persists);
            }
        }
        edit
    }

    pub fn sync(&mut self, covers: impl Fn(OpStamp) -> bool) {
        self.changes.iter_mut().for_each(|change| change.is_synced |= covers(change.stamp));
        let synced = self.changes.iter().take_while(|change| change.is_synced).count();
        self.changes.drain(..synced).for_each(|change| self.durable.apply(&change.edit));
    }

    /// The kernel completes a dead process's in-flight writes, so the next fsync covers them.
    pub fn finish_writes(&mut self) {
        self.changes.iter_mut().for_each(|change| change.stamp.completes = Instant::default());
    }

    /// Randomly keeps or loses each unsynced sector and length change, as after power loss or a failed fsync.
    pub fn tear_unsynced(&mut self, executor: &Executor) {
        self.cached.clear();
        if self.changes.is_empty() {
            return;
        }
        let mut persists = random_persistence(executor);
        for change in self.changes.drain(..) {
            match change.is_synced {
                true => self.durable.apply(&change.edit),
                false => self.durable.apply_by_chance(&change.edit, &mut persists),
            }
        }
        // Sectors may have persisted beyond a length change that was lost.
        self.durable.set_len(self.durable.len);
        self.visible = self.durable.clone();
    }

    pub fn flip_bits(&mut self, at: u64, mask: u8) {
        assert!(at < self.len(), "the file has only {} bytes", self.len());
        let mut block = self.visible.block(at / BLOCK_BYTES);
        block[(at % BLOCK_BYTES) as usize] ^= mask;
        self.visible.blocks.insert(at / BLOCK_BYTES, block.into());
        self.changes.clear();
        self.durable = self.visible.clone();
    }
}

/// Decides whether each of a series of changes persists. The probability varies between series, because at 50% a large
/// write would never survive whole, or lose just one sector.
pub fn random_persistence(executor: &Executor) -> impl FnMut() -> bool {
    const PERCENT: [u64; 6] = [0, 10, 50, 90, 99, 100];
    let percent = PERCENT[executor.random(..PERCENT.len() as u64) as usize];
    move || executor.random(..100) < percent
}
