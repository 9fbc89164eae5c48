//! Recomputes the checksums of mutated bytes, following the formats in `docs/internals/storage.md`.

use crate::host::BLOCK;
use crate::protocol::record::{self, HEADER_BYTES};

const SEAL_BYTES: usize = 14;
const JOURNAL_HEADER_BYTES: usize = 32;
const ENTRY_HEADER_BYTES: usize = 24;

fn length_at(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn put(bytes: &mut [u8], at: usize, value: u32) {
    bytes[at..at + 4].copy_from_slice(&value.to_be_bytes());
}

/// Fixes the input's length and checksum as a sealed value. Nested sealed values get their checksums fixed too.
pub fn sealed(input: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    let Some(body_bytes) = bytes.len().checked_sub(SEAL_BYTES) else { return bytes };
    put(&mut bytes, 6, body_bytes as u32);
    for at in (0..=body_bytes).rev().filter(|&at| input[at..].starts_with(b"RM")) {
        let value = &mut bytes[at..];
        if let Some(body) = length_at(value, 6).and_then(|len| value[SEAL_BYTES..].get(..len)) {
            let checksum = crc32fast::hash(&[&value[..10], body].concat());
            put(value, 10, checksum);
        }
    }
    bytes
}

/// Fixes the CRC of everything in the input that looks like a batch, at any position.
pub fn with_batches(input: &[u8]) -> Vec<u8> {
    let (mut bytes, mut at) = (input.to_vec(), 0);
    while at + HEADER_BYTES <= bytes.len() {
        let rest = &mut bytes[at..];
        let size = 12 + length_at(rest, 8).expect("a header is left");
        if rest[16] == 2 && (HEADER_BYTES..=rest.len()).contains(&size) {
            put(rest, 17, crc32c::crc32c(&rest[21..size]));
            at += size;
        } else {
            at += 1;
        }
    }
    bytes
}

/// Fixes the input's length and CRC as a single batch.
pub fn batch(input: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    if bytes.len() >= HEADER_BYTES {
        put(&mut bytes, 8, input.len() as u32 - 12);
    }
    with_batches(&bytes)
}

/// Fixes the input's length and checksums as a journal frame.
pub fn journal_frame(input: &[u8]) -> Vec<u8> {
    let Some((header, entries)) = input.split_at_checked(JOURNAL_HEADER_BYTES) else { return input.into() };
    let mut bytes = [header, &with_batches(entries)].concat();
    put(&mut bytes, 12, input.len() as u32);
    let (mut checksum, mut at) = (crc32c::crc32c(&bytes[4..JOURNAL_HEADER_BYTES]), JOURNAL_HEADER_BYTES);
    while let Some(Ok(header)) = bytes.get(at + ENTRY_HEADER_BYTES..).map(record::verify) {
        checksum = crc32c::crc32c_append(checksum, &bytes[at..at + ENTRY_HEADER_BYTES + HEADER_BYTES]);
        at += ENTRY_HEADER_BYTES + header.size();
    }
    put(&mut bytes, 0, checksum);
    bytes
}

pub fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
    bytes
}

/// The frames of a journal file, without their padding.
pub fn journal_frames(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    unpadded(file, |frame| length_at(frame, 12).filter(|_| frame[4..].starts_with(b"RMJG")))
}

/// The frames of a Raft log file, without their padding.
pub fn raft_frames(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    unpadded(file, |frame| length_at(frame, 6).filter(|_| frame.starts_with(b"RMQ")).map(|len| SEAL_BYTES + len))
}

fn unpadded(mut file: &[u8], len_of: fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = len_of(file)?;
        file.split_off(..len.next_multiple_of(BLOCK))?.get(..len)
    })
}
