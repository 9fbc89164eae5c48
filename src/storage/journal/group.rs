//! The format of a journal write: a header, then entries, then zeros to the end of the block.

use std::ops::Range;

use zerocopy::big_endian::{I32, U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Staged;
use crate::host::{BLOCK, Host, Slice};
use crate::model::{PartitionId, Uuid};
use crate::protocol::record;

const MAGIC: [u8; 4] = *b"RMJG";
const VERSION: u16 = 0;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct GroupHeader {
    /// Of the rest of this header, and of each entry up to the end of its batch's header, whose CRC covers the rest.
    checksum: U32,
    magic: [u8; 4],
    version: U16,
    reserved: U16,
    /// From the start of the header to the end of the last entry.
    len: U32,
    salt: U64,
    lap: U64,
}

/// A batch follows it, and gives its own length.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct EntryHeader {
    topic: [u8; 16],
    partition: I32,
    generation: U32,
}

pub const HEADER_BYTES: usize = size_of::<GroupHeader>();
const ENTRY_HEADER_BYTES: usize = size_of::<EntryHeader>();
const CHECKED_FROM: usize = size_of::<U32>();
const CHECKED_ENTRY_BYTES: usize = ENTRY_HEADER_BYTES + record::HEADER_BYTES;

pub fn entry_bytes(staged: &Staged) -> usize {
    ENTRY_HEADER_BYTES + staged.batch.len()
}

/// Each entry with the place of its batch in their group.
pub fn places(entries: &[Staged]) -> impl Iterator<Item = (&Staged, Range<usize>)> {
    entries.iter().scan(HEADER_BYTES, |at, staged| {
        let start = *at + ENTRY_HEADER_BYTES;
        *at = start + staged.batch.len();
        Some((staged, start..*at))
    })
}

/// The group, and its length without the padding.
pub fn encode(host: &Host, salt: u64, lap: u64, entries: &[Staged]) -> (Slice, usize) {
    let len = HEADER_BYTES + entries.iter().map(entry_bytes).sum::<usize>();
    let mut buffer = host.allocate(len.next_multiple_of(BLOCK));
    let memory = &mut buffer[..];
    let header = GroupHeader {
        checksum: U32::ZERO,
        magic: MAGIC,
        version: VERSION.into(),
        reserved: U16::ZERO,
        len: u32::try_from(len).expect("a group is smaller than its file").into(),
        salt: salt.into(),
        lap: lap.into(),
    };
    // What the checksum covers is gathered on the way, for it would be slow to read back.
    let mut checked = Vec::with_capacity(HEADER_BYTES + entries.len() * CHECKED_ENTRY_BYTES);
    checked.extend_from_slice(&header.as_bytes()[CHECKED_FROM..]);
    for (staged, place) in places(entries) {
        let (topic, partition, generation) = (staged.id.topic.0, staged.id.index.into(), staged.generation.into());
        let entry = EntryHeader { topic, partition, generation };
        memory[place.start - ENTRY_HEADER_BYTES..place.start].copy_from_slice(entry.as_bytes());
        checked.extend_from_slice(entry.as_bytes());
        checked.extend_from_slice(&staged.batch.copy_to(&mut memory[place], staged.base, staged.epoch));
    }
    memory[len..].fill(0);
    let header = GroupHeader { checksum: crc_fast::crc32_iscsi(&checked).into(), ..header };
    memory[..HEADER_BYTES].copy_from_slice(header.as_bytes());
    (buffer.freeze(), len)
}

fn checksum(group: &[u8], batch_starts: impl Iterator<Item = usize>) -> u32 {
    let headers = batch_starts.map(|start| &group[start - ENTRY_HEADER_BYTES..][..CHECKED_ENTRY_BYTES]);
    headers.fold(crc32c::crc32c(&group[CHECKED_FROM..HEADER_BYTES]), crc32c::crc32c_append)
}

pub struct Entry {
    pub log: PartitionId,
    pub generation: u32,
    pub batch: Slice,
}

pub struct Group {
    pub lap: u64,
    /// With its padding.
    pub len: usize,
    pub entries: Vec<Entry>,
}

/// The group at the start of `bytes`, if there is an intact one with this salt. A release with another version of
/// this format has a newer checkpoint too, which stops the start before its journal is read.
pub fn decode(bytes: &Slice, salt: u64) -> Option<Group> {
    let (header, _) = GroupHeader::ref_from_prefix(bytes).ok()?;
    let len = header.len.get() as usize;
    let ours = header.magic == MAGIC && header.version.get() == VERSION && header.salt.get() == salt;
    if !ours || !(HEADER_BYTES..=bytes.len()).contains(&len) {
        return None;
    }
    let (mut at, mut entries, mut starts) = (HEADER_BYTES, Vec::new(), Vec::new());
    while at < len {
        let (entry, rest) = EntryHeader::ref_from_prefix(&bytes[at..len]).ok()?;
        let start = at + ENTRY_HEADER_BYTES;
        at = start + record::verify(rest).ok()?.size();
        let log = PartitionId { topic: Uuid(entry.topic), index: entry.partition.get() };
        entries.push(Entry { log, generation: entry.generation.get(), batch: bytes.slice(start..at) });
        starts.push(start);
    }
    let intact = checksum(bytes, starts.into_iter()) == header.checksum.get();
    intact.then(|| Group { lap: header.lap.get(), len: len.next_multiple_of(BLOCK), entries })
}

/// The lap that the header at the start of `bytes` names, whether or not its group is intact.
pub fn lap_of(bytes: &[u8], salt: u64) -> Option<u64> {
    let (header, _) = GroupHeader::ref_from_prefix(bytes).ok()?;
    (header.salt.get() == salt).then(|| header.lap.get())
}
