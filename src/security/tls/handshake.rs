//! The TLS handshake. The shard does the socket I/O, and every rustls step runs on its blocking thread.

use std::future::poll_fn;
use std::io;

use rustls::ContentType;
use rustls::pki_types::CertificateDer;

use super::endpoint::{self, Endpoint, Processed};
use super::socket::TlsSocket;
use crate::host::{Host, Socket};
use crate::security::handshake_io;

/// The most bytes that a peer may send before the handshake completes.
const RECEIVED_MAX: usize = 64 << 10;
const READ_BYTES: usize = 4 << 10;
const RECORD_HEADER_BYTES: usize = 5;
/// The longest encrypted payload that any version of TLS allows.
const RECORD_PAYLOAD_MAX: usize = (16 << 10) + 2048;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("the TLS handshake failed: {0}")]
    Io(#[from] io::Error),
    #[error("the TLS handshake failed: {}", super::trust::explain(.0))]
    Refused(#[from] rustls::Error),
    #[error("the peer closed the connection during the TLS handshake")]
    Closed,
    #[error("the peer does not speak TLS; its security.protocol or its port is probably wrong")]
    NotTls,
    #[error("the peer's TLS handshake is longer than {RECEIVED_MAX} bytes")]
    TooLong,
    #[error("{0:?} is not a valid server name for a certificate")]
    Name(String),
    #[error("the subject of the client's certificate cannot be read")]
    Subject,
    #[error("none of ssl.principal.mapping.rules matches the subject {0:?}")]
    NoRule(String),
}

pub struct Established {
    pub socket: Box<dyn Socket>,
    /// The peer's verified certificate.
    pub certificate: Option<CertificateDer<'static>>,
}

pub async fn run<E: Endpoint>(
    host: &Host,
    mut socket: Box<dyn Socket>,
    begin: impl FnOnce() -> Result<E, rustls::Error> + Send + 'static,
) -> Result<Established, TlsError> {
    let (mut handshake, mut result) = host.spawn_blocking(|| begin().map(|tls| Handshake::new(tls).advance())).await?;
    loop {
        // After a failure this is the alert, from which the peer learns the cause.
        let sent = handshake_io::write(&mut *socket, &std::mem::take(&mut handshake.to_send)).await;
        let is_done = result?;
        sent?;
        if is_done {
            return Ok(handshake.finish(socket));
        }
        handshake.receive(&mut *socket).await?;
        (handshake, result) = host.spawn_blocking(move || handshake.advance()).await;
    }
}

struct Handshake<E> {
    tls: E,
    received: Vec<u8>,
    received_in_all: usize,
    /// How much of `received` rustls may see. It gets one record at a time, so that it decrypts no application
    /// data here.
    shown: usize,
    to_send: Vec<u8>,
}

impl<E: Endpoint> Handshake<E> {
    fn new(tls: E) -> Box<Self> {
        Box::new(Self { tls, received: Vec::new(), received_in_all: 0, shown: 0, to_send: Vec::new() })
    }

    /// The length of the next record, if all of it has arrived. A record that is too long is refused by its header.
    fn next_record(&self) -> Option<usize> {
        let rest = &self.received[self.shown..];
        let &[.., high, low] = rest.first_chunk::<RECORD_HEADER_BYTES>()?;
        let payload = Some(usize::from(u16::from_be_bytes([high, low]))).filter(|&len| len <= RECORD_PAYLOAD_MAX);
        Some(RECORD_HEADER_BYTES + payload.unwrap_or(0)).filter(|&len| len <= rest.len())
    }

    async fn receive(&mut self, socket: &mut dyn Socket) -> Result<(), TlsError> {
        while self.next_record().is_none() {
            let (len, room) = (self.received.len(), READ_BYTES.min(RECEIVED_MAX - self.received_in_all));
            if room == 0 {
                return Err(TlsError::TooLong);
            }
            self.received.resize(len + room, 0);
            let read = poll_fn(|cx| socket.poll_read(cx, &mut self.received[len..])).await?;
            self.received.truncate(len + read);
            match self.received.first().copied().map(ContentType::from) {
                _ if read == 0 => return Err(TlsError::Closed),
                Some(ContentType::Handshake | ContentType::Alert) => {}
                _ if self.received_in_all == 0 => return Err(TlsError::NotTls),
                _ => {}
            }
            self.received_in_all += read;
        }
        Ok(())
    }

    /// Processes the received records. Returns true once the handshake is complete.
    fn advance(mut self: Box<Self>) -> (Box<Self>, Result<bool, TlsError>) {
        let result = self.take_records();
        (self, result)
    }

    fn take_records(&mut self) -> Result<bool, TlsError> {
        loop {
            let shown = &mut self.received[..self.shown];
            let Processed { consumed, end } = endpoint::process(&mut self.tls, shown, &mut self.to_send, |_| {});
            self.received.drain(..consumed);
            self.shown -= consumed;
            if let Some(end) = end {
                return Err(end.map_or_else(TlsError::from, |()| TlsError::Closed));
            }
            if !self.tls.common().is_handshaking() {
                return Ok(true);
            }
            let Some(len) = self.next_record() else { return Ok(false) };
            self.shown += len;
        }
    }

    fn finish(mut self, plain: Box<dyn Socket>) -> Established {
        let certificate = self.tls.common().peer_certificates().and_then(|chain| chain.first()).cloned();
        Established { socket: Box::new(TlsSocket::new(plain, self.tls, &mut self.received)), certificate }
    }
}
