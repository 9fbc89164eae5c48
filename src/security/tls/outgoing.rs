//! The send side of a TLS connection. The caller's bytes are shared, so they are copied once, into the shard's send
//! buffer, and encrypted there while in the CPU's cache. A connection keeps that buffer only while the socket is full.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, Waker, ready};

use super::cipher::{ALERT, CONTENT_MAX, Cipher, DATA, HANDSHAKE, KeySchedule, OVERHEAD_MAX};
use super::incoming::KEY_UPDATE;
use crate::host::Socket;

/// The most records per system call.
const RECORDS_MAX: usize = 16;
/// This many connections of a shard can wait with a full-size buffer, which makes 8 MiB. Others wait with one record.
const LARGE_BUFFERS_MAX: usize = 32;

thread_local! {
    static FREE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static LARGE_BUFFERS: Cell<usize> = const { Cell::new(0) };
}

/// Encrypted records that the kernel has not fully accepted yet.
struct PendingRecords {
    bytes: Vec<u8>,
    sent: usize,
    /// How much of the caller's data they hold.
    data_bytes: usize,
    is_large: bool,
}

impl PendingRecords {
    fn new() -> Self {
        let is_large = LARGE_BUFFERS.get() < LARGE_BUFFERS_MAX;
        LARGE_BUFFERS.set(LARGE_BUFFERS.get() + usize::from(is_large));
        let mut pending =
            Self { bytes: if is_large { FREE_BUFFER.take() } else { Vec::new() }, sent: 0, data_bytes: 0, is_large };
        // A KeyUpdate may come first.
        pending.bytes.reserve_exact(pending.records_max() * (CONTENT_MAX + OVERHEAD_MAX) + 2 * OVERHEAD_MAX);
        pending
    }

    fn records_max(&self) -> usize {
        if self.is_large { RECORDS_MAX } else { 1 }
    }
}

impl Drop for PendingRecords {
    fn drop(&mut self) {
        if self.is_large {
            LARGE_BUFFERS.set(LARGE_BUFFERS.get() - 1);
            self.bytes.clear();
            // The thread may be ending.
            _ = FREE_BUFFER.try_with(|free| free.set(std::mem::take(&mut self.bytes)));
        }
    }
}

pub struct Outgoing {
    pub cipher: Cipher,
    pending: Option<PendingRecords>,
}

impl Outgoing {
    pub fn new(cipher: Cipher) -> Self {
        Self { cipher, pending: None }
    }

    /// Data counts as written only once the kernel has accepted all its records, so no flush is ever needed. Until then
    /// the caller must pass the same data again.
    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut dyn Socket,
        schedule: &mut dyn KeySchedule,
        key_update_requested: &mut bool,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let offered = parts.iter().map(|part| part.len()).sum();
        if self.pending.is_none() && offered > 0 {
            let mut pending = PendingRecords::new();
            if std::mem::take(key_update_requested) || self.cipher.is_exhausted() {
                self.update_key(schedule, &mut pending)?;
            }
            pending.data_bytes = usize::min(offered, pending.records_max() * CONTENT_MAX);
            self.seal(parts, &mut pending);
            self.pending = Some(pending);
        }
        let Some(pending) = &mut self.pending else { return Poll::Ready(Ok(0)) };
        if pending.data_bytes > offered {
            return Poll::Ready(Err(io::Error::other("a write that had to wait was abandoned")));
        }
        while pending.sent < pending.bytes.len() {
            pending.sent += ready!(socket.poll_write(cx, &[IoSlice::new(&pending.bytes[pending.sent..])]))?;
        }
        let written = pending.data_bytes;
        self.pending = None;
        Poll::Ready(Ok(written))
    }

    fn seal(&mut self, parts: &[IoSlice<'_>], pending: &mut PendingRecords) {
        let (mut parts, mut part) = (parts.iter(), &[][..]);
        for start in (0..pending.data_bytes).step_by(CONTENT_MAX) {
            let mut missing = CONTENT_MAX.min(pending.data_bytes - start);
            self.cipher.seal(DATA, &mut pending.bytes, |out| {
                while missing > 0 {
                    if part.is_empty() {
                        part = parts.next().expect("the parts hold the batch");
                    }
                    let (piece, rest) = part.split_at(missing.min(part.len()));
                    out.extend_from_slice(piece);
                    (part, missing) = (rest, missing - piece.len());
                }
            });
        }
    }

    fn update_key(&mut self, schedule: &mut dyn KeySchedule, pending: &mut PendingRecords) -> io::Result<()> {
        if !self.cipher.is_tls13() {
            return Err(io::Error::other("the connection has sent all that is safe under one key of TLS 1.2"));
        }
        let next = schedule.next_for_sending()?;
        self.cipher.seal(HANDSHAKE, &mut pending.bytes, |out| out.extend([KEY_UPDATE, 0, 0, 1, 0]));
        self.cipher = next;
        Ok(())
    }

    /// Sends close_notify, if the socket can take it without waiting.
    pub fn close(&mut self, socket: &mut dyn Socket) {
        if self.pending.is_none() {
            let mut record = Vec::new();
            self.cipher.seal(ALERT, &mut record, |out| out.extend([1, 0]));
            let (mut rest, mut cx) = (&record[..], Context::from_waker(Waker::noop()));
            while !rest.is_empty()
                && let Poll::Ready(Ok(sent)) = socket.poll_write(&mut cx, &[IoSlice::new(rest)])
            {
                rest = &rest[sent..];
            }
        }
    }
}
