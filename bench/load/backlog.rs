//! Consumers that read a stored log from its start, as fast as they can.

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollTimeout};

use super::consumer::Consumer;
use crate::client::TIMEOUT;
use crate::traffic::GB;

pub const WRITTEN: u64 = 4 * GB;
/// The remainder is twice [`BACKLOG_MEMORY_BYTES`], so no byte that is read can still be in a cache of that size.
const READ: u64 = 3 * GB;
/// ringmill's memory while it has to read a backlog from the disk.
pub const BACKLOG_MEMORY_BYTES: u64 = 512 << 20;
pub const CONSUMERS: usize = 4;

pub struct Backlog {
    /// Each with the bytes that it has read.
    readers: Vec<(Consumer, u64)>,
    /// A consumer stops once it has read this much for each of its partitions.
    partition_bytes: u64,
}

impl Backlog {
    pub fn new(consumers: Vec<Consumer>) -> Self {
        Self { readers: consumers.into_iter().map(|consumer| (consumer, 0)).collect(), partition_bytes: 0 }
    }

    pub fn watch(&self, epoll: &Epoll, first_token: u64) -> Result<()> {
        (first_token..).zip(&self.readers).try_for_each(|(token, (consumer, _))| consumer.watch(epoll, token))
    }

    /// Starts reading again from the start of the log.
    pub fn begin(&mut self) -> Result<()> {
        for (consumer, read) in &mut self.readers {
            consumer.rewind();
            *read = 0;
        }
        self.fetch_until(READ)
    }

    /// Blocks until the first `bytes` of the log have been read.
    pub fn read_until(&mut self, bytes: u64) -> Result<()> {
        let (epoll, mut events) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, [EpollEvent::empty(); CONSUMERS]);
        self.watch(&epoll, 0)?;
        self.fetch_until(bytes)?;
        while !self.is_read() {
            let ready = match epoll.wait(&mut events, EpollTimeout::try_from(TIMEOUT)?) {
                Err(Errno::EINTR) => continue,
                ready => ready?,
            };
            ensure!(ready > 0, "no fetch has been answered for {TIMEOUT:?}");
            events[..ready].iter().try_for_each(|event| self.serve(event.data() as usize))?;
        }
        Ok(())
    }

    fn fetch_until(&mut self, bytes: u64) -> Result<()> {
        let partitions: usize = self.readers.iter().map(|(consumer, _)| consumer.partitions()).sum();
        self.partition_bytes = bytes / partitions as u64;
        (0..self.readers.len()).try_for_each(|index| self.fetch_if_behind(index))
    }

    fn fetch_if_behind(&mut self, index: usize) -> Result<()> {
        if self.is_behind(index) { self.readers[index].0.fetch() } else { Ok(()) }
    }

    fn is_behind(&self, index: usize) -> bool {
        let (consumer, read) = &self.readers[index];
        *read < self.partition_bytes * consumer.partitions() as u64
    }

    pub fn serve(&mut self, index: usize) -> Result<()> {
        let (consumer, read) = &mut self.readers[index];
        if consumer.poll(&mut |_, work| *read += work.bytes)? { self.fetch_if_behind(index) } else { Ok(()) }
    }

    pub fn is_read(&self) -> bool {
        !(0..self.readers.len()).any(|index| self.is_behind(index))
    }

    pub fn bytes_read(&self) -> u64 {
        self.readers.iter().map(|(_, read)| read).sum()
    }
}
