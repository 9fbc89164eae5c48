//! Receiving. Records are read straight into the caller's buffer and opened there, so most bytes are never copied.
//! Between reads a connection holds only the part of a record that has come, or what the caller had no room for.

use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use rustls::AlertDescription;

use super::cipher::{ALERT, Cipher, DATA, HANDSHAKE, HEADER_BYTES, RECORD_MAX, Schedule, bad, record_len};
use crate::host::Socket;

const NEW_SESSION_TICKET: u8 = 4;
pub const KEY_UPDATE: u8 = 24;
const CLOSE_NOTIFY: u8 = 0;
const USER_CANCELED: u8 = 90;
/// Records that bring no data make work that no limit on requests sees. Each must be made up for by so much data.
const BARREN_BYTES: usize = 1024;
/// A connection that is further behind with that is ended.
const OWED_BYTES_MAX: usize = 32 * BARREN_BYTES;

pub struct Incoming {
    cipher: Cipher,
    /// Received and not yet opened.
    sealed: Vec<u8>,
    /// Opened and not yet taken.
    opened: BytesMut,
    /// What is still to come of a ticket, which nothing uses, as no session is resumed.
    ticket_bytes_left: usize,
    owed_bytes: usize,
    /// The peer has asked us to change our key.
    pub wants_new_key: bool,
    /// It is reported after the data that came before it.
    end: Option<Result<(), String>>,
}

impl Incoming {
    pub fn new(cipher: Cipher, sealed: Vec<u8>) -> Self {
        let opened = BytesMut::new();
        Self { cipher, sealed, opened, ticket_bytes_left: 0, owed_bytes: 0, wants_new_key: false, end: None }
    }

    pub fn poll_append(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut dyn Socket,
        schedule: &mut dyn Schedule,
        into: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        let (before, room) = (into.len(), into.capacity() - into.len());
        while into.len() == before {
            if !self.opened.is_empty() {
                self.hand_over(room, |bytes| into.extend_from_slice(bytes));
            } else if let Some(end) = &self.end {
                return Poll::Ready(end.clone().map(|()| 0).map_err(bad));
            } else if room >= record_len(&self.sealed)?.unwrap_or(HEADER_BYTES).max(self.sealed.len()) {
                ready!(self.poll_open(cx, socket, schedule, into))?;
            } else {
                ready!(self.poll_open_apart(cx, socket, schedule))?;
            }
        }
        Poll::Ready(Ok(into.len() - before))
    }

    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut dyn Socket,
        schedule: &mut dyn Schedule,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        while self.opened.is_empty() {
            if let Some(end) = &self.end {
                return Poll::Ready(end.clone().map(|()| 0).map_err(bad));
            }
            ready!(self.poll_open_apart(cx, socket, schedule))?;
        }
        Poll::Ready(Ok(self.hand_over(into.len(), |bytes| into[..bytes.len()].copy_from_slice(bytes))))
    }

    fn hand_over(&mut self, room: usize, take: impl FnOnce(&[u8])) -> usize {
        let len = room.min(self.opened.len());
        take(&self.opened[..len]);
        self.opened.advance(len);
        if self.opened.is_empty() {
            self.opened = BytesMut::new();
        }
        len
    }

    fn poll_open_apart(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut dyn Socket,
        schedule: &mut dyn Schedule,
    ) -> Poll<io::Result<()>> {
        let mut own = BytesMut::with_capacity(RECORD_MAX.max(self.sealed.len()));
        ready!(self.poll_open(cx, socket, schedule, &mut own))?;
        if !own.is_empty() {
            self.opened = own;
        }
        Poll::Ready(Ok(()))
    }

    /// Reads once unless a whole record is here, and appends the data of all whole records to `buffer`.
    fn poll_open(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut dyn Socket,
        schedule: &mut dyn Schedule,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<()>> {
        let (start, is_whole) = (buffer.len(), record_len(&self.sealed)?.is_some_and(|len| len <= self.sealed.len()));
        buffer.extend_from_slice(&self.sealed);
        if !is_whole {
            let read = socket.poll_append(cx, buffer);
            if !matches!(read, Poll::Ready(Ok(1..))) {
                buffer.truncate(start);
                ready!(read)?;
                // Many clients close without a word. A frame that is cut short shows by its length.
                self.end = Some(Ok(()));
                return Poll::Ready(Ok(()));
            }
        }
        let (mut filled, mut next) = (start, start);
        while self.end.is_none() {
            match self.open_next(schedule, &mut buffer[filled..], next - filled) {
                Ok(Some((record_bytes, data_bytes))) => (filled, next) = (filled + data_bytes, next + record_bytes),
                Ok(None) => break,
                Err(error) => self.end = Some(Err(error.to_string())),
            }
        }
        self.sealed = buffer[next..].to_vec();
        buffer.truncate(filled);
        Poll::Ready(Ok(()))
    }

    /// If a whole record begins at `start`, its length, and that of the data which is now at the front of `bytes`.
    fn open_next(
        &mut self,
        schedule: &mut dyn Schedule,
        bytes: &mut [u8],
        start: usize,
    ) -> io::Result<Option<(usize, usize)>> {
        let Some(record_bytes) = record_len(&bytes[start..])?.filter(|len| start + len <= bytes.len()) else {
            return Ok(None);
        };
        let (kind, len) = self.cipher.open(&mut bytes[..start + record_bytes], start)?;
        let data_bytes = if kind == DATA { len } else { 0 };
        self.owed_bytes =
            if data_bytes > 0 { self.owed_bytes.saturating_sub(data_bytes) } else { self.owed_bytes + BARREN_BYTES };
        match (kind, &bytes[..len]) {
            _ if self.owed_bytes > OWED_BYTES_MAX => return Err(bad("too many TLS records bring no data")),
            (HANDSHAKE, messages) if self.cipher.is_tls13() => self.on_messages(schedule, messages)?,
            (HANDSHAKE, _) => return Err(bad("the peer asks to renegotiate TLS, which ringmill does not do")),
            _ if self.ticket_bytes_left > 0 => return Err(bad("a TLS ticket is cut short")),
            (DATA, _) | (ALERT, [_, USER_CANCELED]) => {}
            (ALERT, [_, CLOSE_NOTIFY]) => self.end = Some(Ok(())),
            (ALERT, &[_, code]) => {
                return Err(bad(format!("the peer has ended TLS with the alert {:?}", AlertDescription::from(code))));
            }
            _ => return Err(bad(format!("a TLS record of kind {kind} is out of place"))),
        }
        Ok(Some((record_bytes, data_bytes)))
    }

    /// RFC 8446 4.6.
    fn on_messages(&mut self, schedule: &mut dyn Schedule, mut messages: &[u8]) -> io::Result<()> {
        loop {
            let skipped = self.ticket_bytes_left.min(messages.len());
            self.ticket_bytes_left -= skipped;
            match messages[skipped..] {
                [] => return Ok(()),
                [KEY_UPDATE, 0, 0, 1, is_requested @ (0 | 1)] => {
                    self.wants_new_key |= is_requested == 1;
                    self.cipher = schedule.next_for_receiving()?;
                    return Ok(());
                }
                [NEW_SESSION_TICKET, high, middle, low, ref rest @ ..] if schedule.is_client() => {
                    self.ticket_bytes_left = u32::from_be_bytes([0, high, middle, low]) as usize;
                    messages = rest;
                }
                _ => return Err(bad("a TLS message is out of place after the handshake")),
            }
        }
    }
}
