//! Writes a new segment sequentially, in small direct writes.

use std::io;
use std::rc::Rc;

use super::STEP_BYTES;
use crate::host::{BLOCK, Buffer, File, Host, Priority};

/// At normal priority the file is fsynced each time it grows by this much. At idle priority it is fsynced after every
/// write, because a disk may serve no other I/O while it flushes its cache.
const FSYNC_INTERVAL_BYTES: u64 = 16 << 20;

pub struct SegmentWriter {
    host: Host,
    file: Rc<dyn File>,
    priority: Priority,
    written: u64,
    buffer: Buffer,
    filled: usize,
}

impl SegmentWriter {
    pub fn new(host: &Host, file: Rc<dyn File>, priority: Priority) -> Self {
        Self { host: host.clone(), file, priority, written: 0, buffer: host.allocate(STEP_BYTES), filled: 0 }
    }

    pub async fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some(part) = bytes.split_off(..bytes.len().min(STEP_BYTES - self.filled)).filter(|it| !it.is_empty())
        {
            self.buffer[self.filled..][..part.len()].copy_from_slice(part);
            self.filled += part.len();
            if self.filled == STEP_BYTES {
                let full = std::mem::replace(&mut self.buffer, self.host.allocate(STEP_BYTES));
                self.file.write(self.written, full.freeze()).await?;
                (self.written, self.filled) = (self.written + STEP_BYTES as u64, 0);
                if self.priority == Priority::Idle || self.written.is_multiple_of(FSYNC_INTERVAL_BYTES) {
                    self.file.fsync().await?;
                }
            }
        }
        Ok(())
    }

    /// A failed fsync loses no data here, because the file is then discarded.
    pub async fn finish(self) -> io::Result<()> {
        if self.filled > 0 {
            let mut last = self.host.allocate(self.filled.next_multiple_of(BLOCK));
            last[..self.filled].copy_from_slice(&self.buffer[..self.filled]);
            last[self.filled..].fill(0);
            self.file.write(self.written, last.freeze()).await?;
            self.file.truncate(self.written + self.filled as u64).await?;
        }
        self.file.fsync().await
    }
}
