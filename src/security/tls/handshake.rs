//! The TLS handshake. The shard does the socket I/O, and every rustls step runs on its blocking thread.

use std::future::poll_fn;
use std::io;

use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::CertificateDer;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, UnbufferedStatus};
use rustls::{CommonState, ProtocolVersion};

use super::cipher::{ALERT, Cipher, HANDSHAKE, KeySchedule, record_len};
use super::incoming::Incoming;
use super::outgoing::Outgoing;
use super::socket::TlsSocket;
use crate::host::{Host, Socket};
use crate::security::handshake_io;

/// The most bytes that a peer may send before the handshake completes.
const RECEIVED_MAX: usize = 64 << 10;
const READ_BYTES: usize = 4 << 10;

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

pub enum Side {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

pub struct Established {
    pub socket: Box<dyn Socket>,
    /// The peer's verified certificate.
    pub certificate: Option<CertificateDer<'static>>,
}

pub async fn run(
    host: &Host,
    mut socket: Box<dyn Socket>,
    begin: impl FnOnce() -> Result<Side, rustls::Error> + Send + 'static,
) -> Result<Established, TlsError> {
    let (mut handshake, mut result) =
        host.spawn_blocking(|| begin().map(|side| Handshake::new(side).advance())).await?;
    loop {
        // After a failure this is the alert, from which the peer learns the cause.
        let sent = handshake_io::write(&mut *socket, &std::mem::take(&mut handshake.to_send)).await;
        let is_done = result?;
        sent?;
        if is_done {
            return handshake.finish(socket);
        }
        handshake.receive(&mut *socket).await?;
        (handshake, result) = host.spawn_blocking(move || handshake.advance()).await;
    }
}

struct Handshake {
    side: Side,
    received: Vec<u8>,
    received_in_all: usize,
    /// How much of `received` rustls may see. It gets one record at a time, so that it consumes nothing after the
    /// handshake.
    shown: usize,
    to_send: Vec<u8>,
}

impl Handshake {
    fn new(side: Side) -> Box<Self> {
        Box::new(Self { side, received: Vec::new(), received_in_all: 0, shown: 0, to_send: Vec::new() })
    }

    fn common(&self) -> &CommonState {
        match &self.side {
            Side::Client(connection) => connection,
            Side::Server(connection) => connection,
        }
    }

    fn next_record(&self) -> io::Result<Option<usize>> {
        let rest = &self.received[self.shown..];
        Ok(record_len(rest)?.filter(|&len| len <= rest.len()))
    }

    async fn receive(&mut self, socket: &mut dyn Socket) -> Result<(), TlsError> {
        while self.next_record()?.is_none() {
            let (len, room) = (self.received.len(), READ_BYTES.min(RECEIVED_MAX - self.received_in_all));
            if room == 0 {
                return Err(TlsError::TooLong);
            }
            self.received.resize(len + room, 0);
            let read = poll_fn(|cx| socket.poll_read(cx, &mut self.received[len..])).await?;
            self.received.truncate(len + read);
            match self.received.first() {
                _ if read == 0 => return Err(TlsError::Closed),
                Some(&(HANDSHAKE | ALERT)) => {}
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
        if result.is_err() {
            self.shown = 0;
            while self.common().wants_write() && matches!(self.step(), Ok(true)) {}
        }
        (self, result)
    }

    fn take_records(&mut self) -> Result<bool, TlsError> {
        loop {
            while self.step()? {}
            if !self.common().is_handshaking() {
                return Ok(true);
            }
            let Some(len) = self.next_record()? else { return Ok(false) };
            self.shown += len;
        }
    }

    /// Returns false once rustls needs more data from the peer.
    fn step(&mut self) -> Result<bool, TlsError> {
        let shown = &mut self.received[..self.shown];
        let (discard, can_continue) = match &mut self.side {
            Side::Client(connection) => handle_state(connection.process_tls_records(shown), &mut self.to_send),
            Side::Server(connection) => handle_state(connection.process_tls_records(shown), &mut self.to_send),
        };
        self.received.drain(..discard);
        self.shown -= discard;
        can_continue
    }

    fn finish(self, plain: Box<dyn Socket>) -> Result<Established, TlsError> {
        let certificate = self.common().peer_certificates().and_then(|chain| chain.first()).cloned();
        let is_tls13 = self.common().protocol_version() == Some(ProtocolVersion::TLSv1_3);
        let (secrets, schedule): (_, Box<dyn KeySchedule>) = match self.side {
            Side::Client(it) => {
                it.dangerous_into_kernel_connection().map(|(keys, rest)| (keys, Box::new(rest) as _))?
            }
            Side::Server(it) => {
                it.dangerous_into_kernel_connection().map(|(keys, rest)| (keys, Box::new(rest) as _))?
            }
        };
        let incoming = Incoming::new(Cipher::new(secrets.rx, is_tls13), self.received[self.shown..].to_vec());
        let outgoing = Outgoing::new(Cipher::new(secrets.tx, is_tls13));
        Ok(Established { socket: Box::new(TlsSocket { plain, schedule, incoming, outgoing }), certificate })
    }
}

fn handle_state<Data>(
    status: UnbufferedStatus<'_, '_, Data>,
    to_send: &mut Vec<u8>,
) -> (usize, Result<bool, TlsError>) {
    let can_continue = match status.state {
        Ok(ConnectionState::EncodeTlsData(mut record)) => {
            if let Err(EncodeError::InsufficientSize(size)) = record.encode(&mut []) {
                let start = to_send.len();
                to_send.resize(start + size.required_size, 0);
                record.encode(&mut to_send[start..]).expect("it has the room that it asked for");
            }
            Ok(true)
        }
        Ok(ConnectionState::TransmitTlsData(records)) => {
            records.done();
            Ok(true)
        }
        Ok(ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_)) => Ok(false),
        Ok(_) => Err(TlsError::Closed),
        Err(error) => Err(error.into()),
    };
    (status.discard, can_continue)
}
