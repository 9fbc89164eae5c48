//! Encrypted records that the kernel has not fully accepted yet. A connection has a send buffer only during a write,
//! and while its socket is full.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use rustls::unbuffered::{EncryptError, WriteTraffic};

use crate::host::Socket;

/// The most data in one TLS record.
const RECORD_DATA_MAX: usize = 16 << 10;
/// The most data per system call.
const LARGE_DATA_MAX: usize = 16 * RECORD_DATA_MAX;
/// This many connections of a shard can wait with a large buffer, which makes 8 MiB. Others wait with one record.
const LARGE_BUFFERS_MAX: usize = 32;

thread_local! {
    static FREE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static LARGE_BUFFERS: Cell<usize> = const { Cell::new(0) };
}

pub struct SendBuffer {
    /// Only grows, so that a reused buffer is not zeroed again.
    bytes: Vec<u8>,
    filled: usize,
    sent: usize,
    data_bytes: usize,
    is_large: bool,
}

impl SendBuffer {
    /// Starts with `records`, which are already encrypted.
    pub fn new(records: &[u8]) -> Self {
        let is_large = LARGE_BUFFERS.get() < LARGE_BUFFERS_MAX;
        LARGE_BUFFERS.set(LARGE_BUFFERS.get() + usize::from(is_large));
        let bytes = if is_large { FREE_BUFFER.take() } else { Vec::new() };
        let mut buffer = Self { bytes, filled: 0, sent: 0, data_bytes: 0, is_large };
        buffer.reserve(records.len());
        buffer.bytes[..records.len()].copy_from_slice(records);
        buffer.filled = records.len();
        buffer
    }

    /// How much of the caller's data the records hold.
    pub fn data_bytes(&self) -> usize {
        self.data_bytes
    }

    pub fn footprint(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn sent_bytes(&self) -> usize {
        self.sent
    }

    /// Encrypts a prefix of `parts`. Short parts are joined, because each record has a fixed cost.
    pub fn encrypt<D>(&mut self, traffic: &mut WriteTraffic<'_, D>, parts: &[IoSlice<'_>]) -> io::Result<()> {
        let data_max = if self.is_large { LARGE_DATA_MAX } else { RECORD_DATA_MAX };
        let mut joined = Vec::new();
        for part in parts {
            let part = &part[..part.len().min(data_max - self.data_bytes)];
            self.data_bytes += part.len();
            if part.len() < RECORD_DATA_MAX && parts.len() > 1 {
                joined.extend_from_slice(part);
            } else {
                self.append(|out| traffic.encrypt(&joined, out))?;
                self.append(|out| traffic.encrypt(part, out))?;
                joined.clear();
            }
        }
        self.append(|out| traffic.encrypt(&joined, out))
    }

    pub fn append(&mut self, mut encrypt: impl FnMut(&mut [u8]) -> Result<usize, EncryptError>) -> io::Result<()> {
        loop {
            match encrypt(&mut self.bytes[self.filled..]) {
                Ok(len) => {
                    self.filled += len;
                    return Ok(());
                }
                Err(EncryptError::InsufficientSize(size)) => self.reserve(size.required_size),
                Err(error) => return Err(io::Error::other(error)),
            }
        }
    }

    fn reserve(&mut self, room: usize) {
        if let Some(missing @ 1..) = (self.filled + room).checked_sub(self.bytes.len()) {
            self.bytes.reserve_exact(missing);
            self.bytes.resize(self.filled + room, 0);
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>, socket: &mut dyn Socket) -> Poll<io::Result<()>> {
        while self.sent < self.filled {
            self.sent += ready!(socket.poll_write(cx, &[IoSlice::new(&self.bytes[self.sent..self.filled])]))?;
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for SendBuffer {
    fn drop(&mut self) {
        if self.is_large {
            LARGE_BUFFERS.set(LARGE_BUFFERS.get() - 1);
            // The thread may be ending.
            _ = FREE_BUFFER.try_with(|free| free.set(std::mem::take(&mut self.bytes)));
        }
    }
}
