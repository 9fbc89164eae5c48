//! The receive side of a TLS connection. Records are read straight into the caller's buffer and decrypted there, so
//! most bytes are never copied. Between reads a connection holds only a partial record, or data that did not fit.

use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use rustls::AlertDescription;

use super::cipher::{ALERT, Cipher, DATA, HANDSHAKE, HEADER_BYTES, KeySchedule, RECORD_MAX, invalid_data, record_len};
use crate::host::Socket;

const NEW_SESSION_TICKET: u8 = 4;
pub const KEY_UPDATE: u8 = 24;
const CLOSE_NOTIFY: u8 = 0;
const USER_CANCELED: u8 = 90;
/// Records without data cause work that no request limit sees. Each must be offset by this many bytes of data.
const EMPTY_RECORD_COST: usize = 1024;
/// A connection that owes more data than this is closed.
const OWED_BYTES_MAX: usize = 32 * EMPTY_RECORD_COST;

pub struct Incoming {
    cipher: Cipher,
    /// Received and not yet decrypted.
    ciphertext: Vec<u8>,
    /// Decrypted and not yet read by the caller.
    plaintext: BytesMut,
    /// The remaining bytes of a session ticket, which is skipped because sessions are never resumed.
    ticket_bytes_left: usize,
    owed_bytes: usize,
    /// The peer has requested a KeyUpdate.
    pub key_update_requested: bool,
    /// EOF or an error. It is reported after the data that came before it.
    end: Option<Result<(), String>>,
}

impl Incoming {
    pub fn new(cipher: Cipher, ciphertext: Vec<u8>) -> Self {
        let plaintext = BytesMut::new();
        Self {
            cipher,
            ciphertext,
            plaintext,
            ticket_bytes_left: 0,
            owed_bytes: 0,
            key_update_requested: false,
            end: None,
        }
    }

    pub fn poll_append(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut dyn Socket,
        schedule: &mut dyn KeySchedule,
        into: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        let (before, room) = (into.len(), into.capacity() - into.len());
        while into.len() == before {
            if !self.plaintext.is_empty() {
                self.take_plaintext(room, |bytes| into.extend_from_slice(bytes));
            } else if let Some(end) = &self.end {
                return Poll::Ready(end.clone().map(|()| 0).map_err(invalid_data));
            } else if room >= record_len(&self.ciphertext)?.unwrap_or(HEADER_BYTES).max(self.ciphertext.len()) {
                ready!(self.poll_decrypt(cx, socket, schedule, into))?;
            } else {
                ready!(self.poll_decrypt_buffered(cx, socket, schedule))?;
            }
        }
        Poll::Ready(Ok(into.len() - before))
    }

    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut dyn Socket,
        schedule: &mut dyn KeySchedule,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        while self.plaintext.is_empty() {
            if let Some(end) = &self.end {
                return Poll::Ready(end.clone().map(|()| 0).map_err(invalid_data));
            }
            ready!(self.poll_decrypt_buffered(cx, socket, schedule))?;
        }
        Poll::Ready(Ok(self.take_plaintext(into.len(), |bytes| into[..bytes.len()].copy_from_slice(bytes))))
    }

    fn take_plaintext(&mut self, room: usize, take: impl FnOnce(&[u8])) -> usize {
        let len = room.min(self.plaintext.len());
        take(&self.plaintext[..len]);
        self.plaintext.advance(len);
        if self.plaintext.is_empty() {
            self.plaintext = BytesMut::new();
        }
        len
    }

    fn poll_decrypt_buffered(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut dyn Socket,
        schedule: &mut dyn KeySchedule,
    ) -> Poll<io::Result<()>> {
        let mut own = BytesMut::with_capacity(RECORD_MAX.max(self.ciphertext.len()));
        ready!(self.poll_decrypt(cx, socket, schedule, &mut own))?;
        if !own.is_empty() {
            self.plaintext = own;
        }
        Poll::Ready(Ok(()))
    }

    /// Reads once, unless a whole record is buffered, and appends the data of all whole records to `buffer`.
    fn poll_decrypt(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut dyn Socket,
        schedule: &mut dyn KeySchedule,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<()>> {
        let (start, is_whole) =
            (buffer.len(), record_len(&self.ciphertext)?.is_some_and(|len| len <= self.ciphertext.len()));
        buffer.extend_from_slice(&self.ciphertext);
        if !is_whole {
            let read = socket.poll_append(cx, buffer);
            if !matches!(read, Poll::Ready(Ok(1..))) {
                buffer.truncate(start);
                ready!(read)?;
                // Many clients close without close_notify. A truncated Kafka frame is detected by its length.
                self.end = Some(Ok(()));
                return Poll::Ready(Ok(()));
            }
        }
        let (mut filled, mut next) = (start, start);
        while self.end.is_none() {
            match self.decrypt_next(schedule, &mut buffer[filled..], next - filled) {
                Ok(Some((record_bytes, data_bytes))) => (filled, next) = (filled + data_bytes, next + record_bytes),
                Ok(None) => break,
                Err(error) => self.end = Some(Err(error.to_string())),
            }
        }
        self.ciphertext = buffer[next..].to_vec();
        buffer.truncate(filled);
        Poll::Ready(Ok(()))
    }

    /// If a whole record starts at `start`, returns its length, and the length of its data, now at the front of
    /// `bytes`.
    fn decrypt_next(
        &mut self,
        schedule: &mut dyn KeySchedule,
        bytes: &mut [u8],
        start: usize,
    ) -> io::Result<Option<(usize, usize)>> {
        let Some(record_bytes) = record_len(&bytes[start..])?.filter(|len| start + len <= bytes.len()) else {
            return Ok(None);
        };
        let (kind, len) = self.cipher.open(&mut bytes[..start + record_bytes], start)?;
        let data_bytes = if kind == DATA { len } else { 0 };
        self.owed_bytes = if data_bytes > 0 {
            self.owed_bytes.saturating_sub(data_bytes)
        } else {
            self.owed_bytes + EMPTY_RECORD_COST
        };
        match (kind, &bytes[..len]) {
            _ if self.owed_bytes > OWED_BYTES_MAX => return Err(invalid_data("too many TLS records bring no data")),
            (HANDSHAKE, messages) if self.cipher.is_tls13() => self.on_messages(schedule, messages)?,
            (HANDSHAKE, _) => return Err(invalid_data("the peer asks to renegotiate TLS, which ringmill does not do")),
            _ if self.ticket_bytes_left > 0 => return Err(invalid_data("a TLS ticket is cut short")),
            (DATA, _) | (ALERT, [_, USER_CANCELED]) => {}
            (ALERT, [_, CLOSE_NOTIFY]) => self.end = Some(Ok(())),
            (ALERT, &[_, code]) => {
                return Err(invalid_data(format!(
                    "the peer has ended TLS with the alert {:?}",
                    AlertDescription::from(code)
                )));
            }
            _ => return Err(invalid_data(format!("a TLS record of kind {kind} is out of place"))),
        }
        Ok(Some((record_bytes, data_bytes)))
    }

    /// Handles post-handshake messages (RFC 8446 4.6).
    fn on_messages(&mut self, schedule: &mut dyn KeySchedule, mut messages: &[u8]) -> io::Result<()> {
        loop {
            let skipped = self.ticket_bytes_left.min(messages.len());
            self.ticket_bytes_left -= skipped;
            match messages[skipped..] {
                [] => return Ok(()),
                [KEY_UPDATE, 0, 0, 1, is_requested @ (0 | 1)] => {
                    self.key_update_requested |= is_requested == 1;
                    self.cipher = schedule.next_for_receiving()?;
                    return Ok(());
                }
                [NEW_SESSION_TICKET, high, middle, low, ref rest @ ..] if schedule.is_client() => {
                    self.ticket_bytes_left = u32::from_be_bytes([0, high, middle, low]) as usize;
                    messages = rest;
                }
                _ => return Err(invalid_data("a TLS message is out of place after the handshake")),
            }
        }
    }
}
