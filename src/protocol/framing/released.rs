//! Records that were dropped from an unsent response to free their memory, and are read again as the socket drains.
//!
//! The start of the response has been sent by then, so only the very same bytes will do. Compaction, retention or a
//! truncation may have changed the log meanwhile. A batch's header has its offsets, its length, its leader epoch and
//! the CRC of all the rest, which storage verifies. So batches with the same headers are the same bytes.

use std::hash::Hasher;
use std::rc::{Rc, Weak};

use siphasher::sip::SipHasher13;

use crate::host::{Budget, ChargedSlice, LocalFuture, Slice};
use crate::model::Offset;
use crate::protocol::record::{self, HEADER_BYTES};

/// Consecutive small slices are read again together, up to this size.
const MERGED_BYTES_MAX: usize = 256 << 10;

/// The partition that a response's records came from.
pub trait RecordSource {
    /// Up to `bytes` of whole batches, starting with the one that contains `from`. Fewer if they cannot be read.
    fn read_again(self: Rc<Self>, from: Offset, bytes: usize) -> LocalFuture<'static, Vec<Slice>>;
}

#[derive(Clone)]
pub enum SourceRef {
    /// A slow client must not keep a removed partition alive.
    Partition(Weak<dyn RecordSource>),
    /// A way to reach a partition of another shard.
    Remote(Rc<dyn RecordSource>),
}

impl SourceRef {
    fn upgrade(&self) -> Option<Rc<dyn RecordSource>> {
        match self {
            Self::Partition(partition) => partition.upgrade(),
            Self::Remote(source) => Some(source.clone()),
        }
    }
}

/// One or more whole batches of a response.
#[derive(Clone)]
pub struct FetchedBatches {
    pub slice: ChargedSlice,
    pub source: SourceRef,
}

#[derive(Clone)]
pub struct ReleasedBatches {
    source: SourceRef,
    /// The last offset of the first batch. The batch's base offset may be below the log start offset.
    from: Offset,
    bytes: usize,
    /// How many of `bytes` have been sent already.
    pub sent: usize,
    headers: SipHasher13,
}

fn hash_headers(hasher: &mut SipHasher13, batches: &[u8]) {
    record::batches(batches).for_each(|(_, batch)| hasher.write(&batch[..HEADER_BYTES]));
}

impl ReleasedBatches {
    pub fn new(batches: &FetchedBatches, sent: usize) -> Self {
        let (first, _) = record::batches(&batches.slice).next().expect("a slice holds a batch");
        let (source, from) = (batches.source.clone(), Offset(first.next_offset().0 - 1));
        let mut released = Self { source, from, bytes: batches.slice.len(), sent, headers: SipHasher13::new() };
        hash_headers(&mut released.headers, &batches.slice);
        released
    }

    /// Adds the batches that follow these in the same partition, unless that would be too many.
    pub fn try_merge(&mut self, next: &FetchedBatches) -> bool {
        let fits = self.bytes + next.slice.len() <= MERGED_BYTES_MAX;
        if fits {
            self.bytes += next.slice.len();
            hash_headers(&mut self.headers, &next.slice);
        }
        fits
    }

    /// Waits for room in `records`. Returns `None` if the log no longer has the same batches.
    pub async fn read_again(self, records: Budget) -> Option<Vec<FetchedBatches>> {
        let _reserved = records.acquire(self.bytes).await;
        let slices = self.source.upgrade()?.read_again(self.from, self.bytes).await;
        let mut headers = SipHasher13::new();
        slices.iter().for_each(|slice| hash_headers(&mut headers, slice));
        let is_same = slices.iter().map(|slice| slice.len()).sum::<usize>() == self.bytes
            && headers.finish() == self.headers.finish();
        let charge = |slice: Slice| FetchedBatches { slice: slice.charge_to(&records), source: self.source.clone() };
        is_same.then(|| slices.into_iter().map(charge).collect())
    }
}
