//! Consumers that read a stored log from its start, as fast as they can.

use anyhow::Result;

use super::consumer::Consumer;
use crate::traffic::GB;

pub const WRITTEN: u64 = 4 * GB;
/// The remainder is twice ringmill's memory, so no byte that is read can still be in its tail cache.
const READ: u64 = 3 * GB;

pub struct Backlog {
    /// Each with the bytes that it has still to read.
    readers: Vec<(Consumer, u64)>,
    pub bytes_read: u64,
}

impl Backlog {
    pub fn new(consumers: Vec<Consumer>) -> Self {
        Self { readers: consumers.into_iter().map(|consumer| (consumer, 0)).collect(), bytes_read: 0 }
    }

    pub fn begin(&mut self) -> Result<()> {
        let partitions: usize = self.readers.iter().map(|(consumer, _)| consumer.partitions()).sum();
        self.bytes_read = 0;
        self.readers.iter_mut().try_for_each(|(consumer, left)| {
            *left = READ / partitions as u64 * consumer.partitions() as u64;
            consumer.rewind();
            consumer.fetch()
        })
    }

    pub fn serve(&mut self, index: usize) -> Result<()> {
        let ((consumer, left), mut bytes) = (&mut self.readers[index], 0);
        if !consumer.poll(&mut |_, work| bytes += work.bytes)? {
            return Ok(());
        }
        self.bytes_read += bytes;
        *left = left.saturating_sub(bytes);
        if *left > 0 { consumer.fetch() } else { Ok(()) }
    }

    pub fn is_read(&self) -> bool {
        self.readers.iter().all(|&(_, left)| left == 0)
    }
}
