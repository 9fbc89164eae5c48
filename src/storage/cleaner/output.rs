//! Writing a new segment from start to end, in small direct writes.

use std::io;
use std::rc::Rc;

use super::STEP_BYTES;
use crate::host::{BLOCK, Buffer, File, Haste, Host};

/// In a hurry the file is synced whenever it has grown by this much. Otherwise that follows each write, because a disk
/// may serve nothing else while it empties its cache.
const HURRIED_SYNC_BYTES: u64 = 16 << 20;

pub struct Output {
    host: Host,
    file: Rc<dyn File>,
    haste: Haste,
    written: u64,
    buffer: Buffer,
    filled: usize,
}

impl Output {
    pub fn new(host: &Host, file: Rc<dyn File>, haste: Haste) -> Self {
        Self { host: host.clone(), file, haste, written: 0, buffer: host.allocate(STEP_BYTES), filled: 0 }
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
                if self.haste == Haste::Gentle || self.written.is_multiple_of(HURRIED_SYNC_BYTES) {
                    self.file.sync().await?;
                }
            }
        }
        Ok(())
    }

    /// A sync that fails here loses nothing, because the file is then thrown away.
    pub async fn finish(self) -> io::Result<()> {
        if self.filled > 0 {
            let mut last = self.host.allocate(self.filled.next_multiple_of(BLOCK));
            last[..self.filled].copy_from_slice(&self.buffer[..self.filled]);
            last[self.filled..].fill(0);
            self.file.write(self.written, last.freeze()).await?;
            self.file.truncate(self.written + self.filled as u64).await?;
        }
        self.file.sync().await
    }
}
