//! Sending. The caller's bytes are shared, so they are copied once, into a buffer of the shard's, and sealed there
//! while they are in the CPU's cache. A connection keeps that buffer only while the kernel has no room for it.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, Waker, ready};

use super::cipher::{ALERT, CONTENT_MAX, Cipher, DATA, HANDSHAKE, OVERHEAD_MAX, Schedule};
use super::incoming::KEY_UPDATE;
use crate::host::Socket;

/// For one system call.
const RECORDS_MAX: usize = 16;
/// So many connections of a shard can wait with a whole buffer, which makes 8 MiB. Others wait with one record.
const LENT_MAX: usize = 32;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static LENT: Cell<usize> = const { Cell::new(0) };
}

/// Records that have not all reached the kernel.
struct Batch {
    bytes: Vec<u8>,
    sent: usize,
    /// How much of the caller's data they hold.
    data_bytes: usize,
    is_lent: bool,
}

impl Batch {
    fn new() -> Self {
        let is_lent = LENT.get() < LENT_MAX;
        LENT.set(LENT.get() + usize::from(is_lent));
        let mut batch =
            Self { bytes: if is_lent { SPARE.take() } else { Vec::new() }, sent: 0, data_bytes: 0, is_lent };
        // A change of key may come first.
        batch.bytes.reserve_exact(batch.records_max() * (CONTENT_MAX + OVERHEAD_MAX) + 2 * OVERHEAD_MAX);
        batch
    }

    fn records_max(&self) -> usize {
        if self.is_lent { RECORDS_MAX } else { 1 }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if self.is_lent {
            LENT.set(LENT.get() - 1);
            self.bytes.clear();
            // The thread may be ending.
            _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.bytes)));
        }
    }
}

pub struct Outgoing {
    pub cipher: Cipher,
    batch: Option<Batch>,
}

impl Outgoing {
    pub fn new(cipher: Cipher) -> Self {
        Self { cipher, batch: None }
    }

    /// Data counts as written only once its whole batch is with the kernel, so nothing ever needs a flush. Until
    /// then the caller offers it again.
    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut dyn Socket,
        schedule: &mut dyn Schedule,
        wants_new_key: &mut bool,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let offered = parts.iter().map(|part| part.len()).sum();
        if self.batch.is_none() && offered > 0 {
            let mut batch = Batch::new();
            if std::mem::take(wants_new_key) || self.cipher.is_worn() {
                self.change_key(schedule, &mut batch)?;
            }
            batch.data_bytes = usize::min(offered, batch.records_max() * CONTENT_MAX);
            self.seal(parts, &mut batch);
            self.batch = Some(batch);
        }
        let Some(batch) = &mut self.batch else { return Poll::Ready(Ok(0)) };
        if batch.data_bytes > offered {
            return Poll::Ready(Err(io::Error::other("a write that had to wait was abandoned")));
        }
        while batch.sent < batch.bytes.len() {
            batch.sent += ready!(socket.poll_write(cx, &[IoSlice::new(&batch.bytes[batch.sent..])]))?;
        }
        let written = batch.data_bytes;
        self.batch = None;
        Poll::Ready(Ok(written))
    }

    fn seal(&mut self, parts: &[IoSlice<'_>], batch: &mut Batch) {
        let (mut parts, mut part) = (parts.iter(), &[][..]);
        for start in (0..batch.data_bytes).step_by(CONTENT_MAX) {
            let mut missing = CONTENT_MAX.min(batch.data_bytes - start);
            self.cipher.seal(DATA, &mut batch.bytes, |out| {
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

    fn change_key(&mut self, schedule: &mut dyn Schedule, batch: &mut Batch) -> io::Result<()> {
        if !self.cipher.is_tls13() {
            return Err(io::Error::other("the connection has sent all that is safe under one key of TLS 1.2"));
        }
        let next = schedule.next_for_sending()?;
        self.cipher.seal(HANDSHAKE, &mut batch.bytes, |out| out.extend([KEY_UPDATE, 0, 0, 1, 0]));
        self.cipher = next;
        Ok(())
    }

    /// Says close_notify, if that needs no waiting.
    pub fn close(&mut self, socket: &mut dyn Socket) {
        if self.batch.is_none() {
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
