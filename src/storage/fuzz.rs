//! The sealed files by themselves, for the fuzz targets.

use std::fmt::Debug;

use super::aborts::Page;
use super::checkpoint::{Checkpoint, Roster};
use super::folder::FolderIdentity;
use super::index::Index;
use super::log::{LogIdentity, Snapshot};
use crate::protocol::wire::stored::{self, Stored};

/// Checks that sealing it gives the same again.
fn open<T: Stored + PartialEq + Debug>(bytes: &[u8]) -> Option<T> {
    let value = stored::open(bytes).ok()?;
    assert_eq!(stored::open(&stored::seal(&value)).as_ref(), Ok(&value));
    Some(value)
}

/// Its runs lead from its base to its end, and cover each byte once.
fn walk(index: Index) {
    let (mut offset, mut position) = (index.base, 0);
    while let Some(run) = index.run_at(offset) {
        assert_eq!((run.offsets.start, run.bytes.start, index.before(&run).size), (offset, position, position));
        (offset, position) = (run.offsets.end, position + run.len() as u64);
    }
    assert_eq!((offset, position), (index.end, index.size));
}

/// Whether the bytes are a sealed file of any kind.
pub fn opens(bytes: &[u8]) -> bool {
    open(bytes).or(open(bytes).map(|snapshot: Snapshot| snapshot.index)).map(walk).is_some()
        || open::<Page>(bytes).is_some()
        || open::<Checkpoint>(bytes).is_some()
        || open::<Roster>(bytes).is_some()
        || open::<LogIdentity>(bytes).is_some()
        || open::<FolderIdentity>(bytes).is_some()
}
