//! Parses each kind of checksummed file on its own, for the fuzz targets.

use std::fmt::Debug;

use super::aborted_index::AbortedTxnPage;
use super::checkpoint::{Checkpoint, Manifest};
use super::data_dirs::DataDirIdentity;
use super::index::Index;
use super::log::{LogIdentity, Snapshot};
use crate::protocol::wire::stored::{self, Stored};

/// Opens the file, and checks that it survives a round trip.
fn open<T: Stored + PartialEq + Debug>(bytes: &[u8]) -> Option<T> {
    let value = stored::open(bytes).ok()?;
    assert_eq!(stored::open(&stored::seal(&value)).as_ref(), Ok(&value));
    Some(value)
}

/// Checks that the chunks lead from the base offset to the end, and cover each byte once.
fn walk(index: Index) {
    let (mut offset, mut position) = (index.base, 0);
    while let Some(chunk) = index.chunk_at(offset) {
        assert_eq!((chunk.offsets.start, chunk.bytes.start, index.before(&chunk).size), (offset, position, position));
        (offset, position) = (chunk.offsets.end, position + chunk.len() as u64);
    }
    assert_eq!((offset, position), (index.end, index.size));
}

/// Whether the bytes are a sealed file of any kind.
pub fn opens(bytes: &[u8]) -> bool {
    open(bytes).or(open(bytes).map(|snapshot: Snapshot| snapshot.index)).map(walk).is_some()
        || open::<AbortedTxnPage>(bytes).is_some()
        || open::<Checkpoint>(bytes).is_some()
        || open::<Manifest>(bytes).is_some()
        || open::<LogIdentity>(bytes).is_some()
        || open::<DataDirIdentity>(bytes).is_some()
}
