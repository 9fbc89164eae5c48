//! The format of one journal write: a header, the entries, and zero padding.

use std::ops::Range;

use zerocopy::big_endian::{I32, U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::StagedBatch;
use crate::host::{BLOCK, Host, Slice};
use crate::model::{PartitionId, Uuid};
use crate::protocol::checksum;
use crate::protocol::record;

const MAGIC: [u8; 4] = *b"RMJG";

/// How a frame is written. The number is the version in its header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    Direct = 0,
    Buffered = 1,
}

impl WriteMode {
    /// A frame starts and ends at a multiple of this. So no header spans two blocks, and no block is written both ways.
    pub const fn alignment(self) -> usize {
        match self {
            Self::Direct => BLOCK,
            Self::Buffered => HEADER_BYTES,
        }
    }
}

/// What ties a frame to its place in the journal.
#[derive(Clone, Copy)]
pub struct Placement {
    pub salt: u64,
    pub cycle: u64,
    pub mode: WriteMode,
    /// The bytes between the previous frame and this one, which alignment leaves unused. Replay checks them, or it
    /// could not tell that power loss has taken a frame from there.
    pub skipped: usize,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct FrameHeader {
    /// See [`FrameChecksum`].
    checksum: U32,
    magic: [u8; 4],
    version: U16,
    skipped: U16,
    /// From the start of the header to the end of the last entry.
    len: U32,
    salt: U64,
    cycle: U64,
}

/// Followed by a batch, which encodes its own length.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct EntryHeader {
    topic: [u8; 16],
    partition: I32,
    generation: U32,
}

pub const HEADER_BYTES: usize = size_of::<FrameHeader>();
const ENTRY_HEADER_BYTES: usize = size_of::<EntryHeader>();

/// Covers the frame header after its checksum field, and each entry up to the end of its batch header. The batch's own
/// CRC covers the rest. The bytes are collected as they pass, because reading them back from the frame would be slow.
struct FrameChecksum(Vec<u8>);

impl FrameChecksum {
    fn new(header: &FrameHeader, expected_entries: usize) -> Self {
        let mut covered =
            Vec::with_capacity(HEADER_BYTES + expected_entries * (ENTRY_HEADER_BYTES + record::HEADER_BYTES));
        covered.extend_from_slice(&header.as_bytes()[size_of_val(&header.checksum)..]);
        Self(covered)
    }

    /// `batch` starts with the batch header.
    fn add(&mut self, entry: &EntryHeader, batch: &[u8]) {
        self.0.extend_from_slice(entry.as_bytes());
        self.0.extend_from_slice(&batch[..record::HEADER_BYTES]);
    }

    fn finish(self) -> u32 {
        checksum::crc32c(&self.0)
    }
}

pub fn entry_bytes(staged: &StagedBatch) -> usize {
    ENTRY_HEADER_BYTES + staged.batch.len()
}

/// Each entry with the byte range of its batch in the frame.
pub fn batch_ranges(entries: &[StagedBatch]) -> impl Iterator<Item = (&StagedBatch, Range<usize>)> {
    entries.iter().scan(HEADER_BYTES, |at, staged| {
        let start = *at + ENTRY_HEADER_BYTES;
        *at = start + staged.batch.len();
        Some((staged, start..*at))
    })
}

/// Returns the frame, and its length without padding.
pub fn encode(host: &Host, placement: Placement, entries: &[StagedBatch]) -> (Slice, usize) {
    let len = HEADER_BYTES + entries.iter().map(entry_bytes).sum::<usize>();
    let Placement { salt, cycle, mode, skipped } = placement;
    let mut buffer = host.allocate(len.next_multiple_of(mode.alignment()));
    let memory = &mut buffer[..];
    let header = FrameHeader {
        checksum: U32::ZERO,
        magic: MAGIC,
        version: (mode as u16).into(),
        skipped: u16::try_from(skipped).expect("less than a block").into(),
        len: u32::try_from(len).expect("a frame is smaller than its file").into(),
        salt: salt.into(),
        cycle: cycle.into(),
    };
    let mut checksum = FrameChecksum::new(&header, entries.len());
    for (staged, range) in batch_ranges(entries) {
        let (topic, partition, generation) = (staged.id.topic.0, staged.id.index.into(), staged.generation.into());
        let entry = EntryHeader { topic, partition, generation };
        memory[range.start - ENTRY_HEADER_BYTES..range.start].copy_from_slice(entry.as_bytes());
        checksum.add(&entry, &staged.batch.copy_to(&mut memory[range], staged.base, staged.epoch));
    }
    memory[len..].fill(0);
    let header = FrameHeader { checksum: checksum.finish().into(), ..header };
    memory[..HEADER_BYTES].copy_from_slice(header.as_bytes());
    (buffer.freeze(), len)
}

#[derive(Clone)]
pub struct JournalEntry {
    pub log: PartitionId,
    pub generation: u32,
    pub batch: Slice,
}

pub struct JournalFrame {
    pub cycle: u64,
    /// See [`Placement::skipped`].
    pub skipped: usize,
    /// Includes the padding.
    pub len: usize,
    pub entries: Vec<JournalEntry>,
}

/// Decodes the frame at the start of `bytes`, if it is intact and has this salt. A release that changes this format
/// also writes a newer checkpoint version, which fails startup before the journal is read.
pub fn decode(bytes: &Slice, salt: u64) -> Option<JournalFrame> {
    let (header, _) = FrameHeader::ref_from_prefix(bytes).ok()?;
    let len = header.len.get() as usize;
    let mode =
        [WriteMode::Direct, WriteMode::Buffered].into_iter().find(|&mode| mode as u16 == header.version.get())?;
    let ours = header.magic == MAGIC && header.salt.get() == salt;
    if !ours || !(HEADER_BYTES..=bytes.len()).contains(&len) {
        return None;
    }
    let (mut at, mut entries, mut checksum) = (HEADER_BYTES, Vec::new(), FrameChecksum::new(header, 0));
    while at < len {
        let (entry, rest) = EntryHeader::ref_from_prefix(&bytes[at..len]).ok()?;
        let start = at + ENTRY_HEADER_BYTES;
        at = start + record::verify(rest).ok()?.size();
        let log = PartitionId { topic: Uuid(entry.topic), index: entry.partition.get() };
        entries.push(JournalEntry { log, generation: entry.generation.get(), batch: bytes.slice(start..at) });
        checksum.add(entry, rest);
    }
    let intact = checksum.finish() == header.checksum.get();
    let (cycle, skipped) = (header.cycle.get(), header.skipped.get().into());
    intact.then(|| JournalFrame { cycle, skipped, len: len.next_multiple_of(mode.alignment()), entries })
}

/// The cycle in the header at the start of `bytes`, even if the frame is not intact.
pub fn cycle_of(bytes: &[u8], salt: u64) -> Option<u64> {
    let (header, _) = FrameHeader::ref_from_prefix(bytes).ok()?;
    (header.salt.get() == salt).then(|| header.cycle.get())
}
