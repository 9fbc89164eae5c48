//! An established TLS connection. Records are read into one buffer per shard, so between reads a connection holds only
//! a partial record, and data that did not fit the caller's buffer.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::mem::take;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use rustls::unbuffered::WriteTraffic;

use super::endpoint::{self, Endpoint, Processed};
use super::send_buffer::SendBuffer;
use crate::host::{DetachedSocket, Socket, SocketBuffers};

/// The range of read sizes. Within it, a read is as large as the caller's buffer.
const READ_BYTES_MIN: usize = 4 << 10;
const READ_BYTES_MAX: usize = 256 << 10;
/// The limit for a partial record together with the earlier records of a partial handshake message.
const UNPROCESSED_MAX: usize = 64 << 10;
/// Key updates and empty records cost CPU and deliver nothing, and rustls limits each kind only while the other does
/// not occur. So every received byte adds to a debt, and every byte of data repays this much of it.
const OVERHEAD_PER_DATA_BYTE_MAX: usize = 64;
const OVERHEAD_DEBT_MAX: usize = 64 << 10;

thread_local!(static RECEIVE_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; UNPROCESSED_MAX + READ_BYTES_MAX]));

pub struct TlsSocket<E: Endpoint> {
    plain: Box<dyn Socket>,
    /// `None` once the socket is detached.
    tls: Option<E>,
    /// Received bytes that rustls cannot process until more arrive.
    unprocessed: Vec<u8>,
    overhead_debt: usize,
    /// Decrypted, and not yet read by the caller.
    plaintext: BytesMut,
    /// EOF or an error. It is reported after the data that came before it.
    end: Option<Result<(), String>>,
    /// Records that rustls has made by itself, such as alerts. They go after `sending`, and before any later data.
    responses: Vec<u8>,
    sending: Option<SendBuffer>,
    transferred_bytes: u64,
}

impl<E: Endpoint> TlsSocket<E> {
    /// `received` is what the handshake has left.
    pub fn new(plain: Box<dyn Socket>, tls: E, received: &mut [u8]) -> Self {
        let (unprocessed, overhead_debt, plaintext, end, responses, sending, transferred_bytes) = Default::default();
        let mut socket = Self {
            plain,
            tls: Some(tls),
            unprocessed,
            overhead_debt,
            plaintext,
            end,
            responses,
            sending,
            transferred_bytes,
        };
        socket.decrypt(received, 0, &mut |_| {});
        socket
    }

    /// Passes up to `room` bytes to `deliver`, in pieces, and returns how many.
    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        room: usize,
        mut deliver: impl FnMut(&[u8]),
    ) -> Poll<io::Result<usize>> {
        loop {
            if !self.plaintext.is_empty() {
                return Poll::Ready(Ok(self.take_plaintext(room, deliver)));
            }
            if let Some(end) = self.end.clone() {
                return Poll::Ready(end.map(|()| 0).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause)));
            }
            if let delivered @ 1.. = ready!(self.poll_read_once(cx, room, &mut deliver))? {
                return Poll::Ready(Ok(delivered));
            }
        }
    }

    fn take_plaintext(&mut self, room: usize, deliver: impl FnOnce(&[u8])) -> usize {
        let len = room.min(self.plaintext.len());
        deliver(&self.plaintext[..len]);
        self.plaintext.advance(len);
        if self.plaintext.is_empty() {
            self.plaintext = BytesMut::new();
        }
        len
    }

    fn poll_read_once(
        &mut self,
        cx: &mut Context<'_>,
        room: usize,
        deliver: &mut impl FnMut(&[u8]),
    ) -> Poll<io::Result<usize>> {
        RECEIVE_BUFFER.with_borrow_mut(|buffer| {
            let kept = self.unprocessed.len();
            let wanted = room.clamp(READ_BYTES_MIN, READ_BYTES_MAX);
            let read = ready!(self.plain.poll_read(cx, &mut buffer[kept..kept + wanted]))?;
            if read == 0 {
                // Many clients close without close_notify. A truncated Kafka frame is detected by its length.
                self.end = Some(Ok(()));
                return Poll::Ready(Ok(0));
            }
            self.transferred_bytes += read as u64;
            buffer[..kept].copy_from_slice(&self.unprocessed);
            Poll::Ready(Ok(self.decrypt(&mut buffer[..kept + read], room, deliver)))
        })
    }

    /// Delivers up to `room` bytes of the data in `received`, keeps the rest, and returns how many it delivered.
    fn decrypt(&mut self, received: &mut [u8], room: usize, deliver: &mut impl FnMut(&[u8])) -> usize {
        let (mut delivered, mut data_bytes) = (0, 0);
        let tls = self.tls.as_mut().expect("a detached socket is not read");
        let Processed { consumed, end } = endpoint::process(tls, received, &mut self.responses, |data| {
            let (fitting, rest) = data.split_at(data.len().min(room - delivered));
            deliver(fitting);
            delivered += fitting.len();
            data_bytes += data.len();
            self.plaintext.extend_from_slice(rest);
        });
        self.end = end.map(|end| end.map_err(|error| format!("TLS has failed: {error}")));
        self.overhead_debt = (self.overhead_debt + consumed).saturating_sub(data_bytes * OVERHEAD_PER_DATA_BYTE_MAX);
        if self.overhead_debt > OVERHEAD_DEBT_MAX {
            self.end.get_or_insert_with(|| Err("the peer sends too many TLS records without data".into()));
        }
        match &received[consumed..] {
            rest if rest.len() <= UNPROCESSED_MAX => self.unprocessed = rest.to_vec(),
            _ if matches!(self.end, Some(Err(_))) => {}
            _ => self.end = Some(Err(format!("more than {UNPROCESSED_MAX} bytes of TLS records cannot be processed"))),
        }
        self.try_send_responses();
        delivered
    }

    /// Sends as much as the socket takes without waiting. The next write sends the rest.
    fn try_send_responses(&mut self) {
        let cx = &mut Context::from_waker(Waker::noop());
        while self.sending.is_none()
            && !self.responses.is_empty()
            && let Poll::Ready(Ok(sent)) = self.plain.poll_write(cx, &[IoSlice::new(&self.responses)])
        {
            self.responses.drain(..sent);
        }
    }

    /// A buffer with the unsent responses and the records that `fill` adds.
    fn encrypt(
        &mut self,
        fill: impl FnOnce(&mut SendBuffer, &mut WriteTraffic<'_, E::Data>) -> io::Result<()>,
    ) -> io::Result<SendBuffer> {
        if let Some(Err(cause)) = &self.end {
            return Err(io::Error::other(cause.clone()));
        }
        let tls = self.tls.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        // This collects a KeyUpdate that rustls may have queued during the last write.
        endpoint::process(tls, &mut self.unprocessed, &mut self.responses, |_| {});
        let mut traffic = endpoint::writer(tls, &mut self.unprocessed).ok_or(io::ErrorKind::BrokenPipe)?;
        let mut buffer = SendBuffer::new(&take(&mut self.responses));
        fill(&mut buffer, &mut traffic).map(|()| buffer)
    }
}

impl<E: Endpoint + Send + 'static> Socket for TlsSocket<E> {
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut filled = 0;
        self.poll_receive(cx, into.len(), |data| {
            into[filled..][..data.len()].copy_from_slice(data);
            filled += data.len();
        })
    }

    fn poll_append(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>> {
        assert!(into.capacity() > into.len(), "a read needs room");
        self.poll_receive(cx, into.capacity() - into.len(), |data| into.extend_from_slice(data))
    }

    /// Data counts as written only once the kernel has accepted all its records, so no flush is ever needed.
    fn poll_write(&mut self, cx: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let sending = match self.sending.take() {
            Some(sending) => sending,
            None => self.encrypt(|buffer, traffic| buffer.encrypt(traffic, parts))?,
        };
        let (written, sending) = (sending.data_bytes(), self.sending.insert(sending));
        if written > parts.iter().map(|part| part.len()).sum() {
            return Poll::Ready(Err(io::Error::other("a write that had to wait was abandoned")));
        }
        let (sent_before, flushed) = (sending.sent_bytes(), sending.poll_flush(cx, &mut *self.plain));
        self.transferred_bytes += (sending.sent_bytes() - sent_before) as u64;
        ready!(flushed)?;
        self.sending = None;
        self.try_send_responses();
        Poll::Ready(Ok(written))
    }

    fn buffers(&self) -> SocketBuffers {
        SocketBuffers {
            receive_bytes: self.unprocessed.capacity() + self.plaintext.capacity(),
            send_bytes: self.responses.capacity() + self.sending.as_ref().map_or(0, SendBuffer::footprint),
            pending_write_bytes: self.sending.as_ref().map_or(0, SendBuffer::data_bytes),
            transferred_bytes: self.transferred_bytes,
        }
    }

    fn abort(&mut self) {
        self.plain.abort();
    }

    fn detach(&mut self) -> io::Result<DetachedSocket> {
        if self.sending.is_some() {
            return Err(io::Error::other("a write is pending"));
        }
        let (plain, tls, end) = (self.plain.detach()?, self.tls.take(), self.end.take());
        let (unprocessed, plaintext, responses) =
            (take(&mut self.unprocessed), take(&mut self.plaintext), take(&mut self.responses));
        let (overhead_debt, transferred_bytes, sending) = (self.overhead_debt, self.transferred_bytes, None);
        Ok(Box::new(move |host| {
            let plain = plain(host);
            Box::new(Self {
                plain,
                tls,
                unprocessed,
                overhead_debt,
                plaintext,
                end,
                responses,
                sending,
                transferred_bytes,
            })
        }))
    }
}

impl<E: Endpoint> Drop for TlsSocket<E> {
    /// Sends close_notify, if the socket can take it without waiting.
    fn drop(&mut self) {
        if self.sending.is_none()
            && let Ok(mut last) = self.encrypt(|buffer, traffic| buffer.append(|out| traffic.queue_close_notify(out)))
        {
            _ = last.poll_flush(&mut Context::from_waker(Waker::noop()), &mut *self.plain);
        }
    }
}
