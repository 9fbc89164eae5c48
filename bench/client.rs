//! A connection to a broker, and the requests that set a client up. Each request goes in our newest version.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use rustls::{ClientConfig, ClientConnection};
use socket2::SockRef;

use crate::api::code;
use crate::model::{ProducerEpoch, ProducerId};
use crate::wire::find_coordinator::FindCoordinatorRequest;
use crate::wire::group::heartbeat::HeartbeatRequest;
use crate::wire::init_producer_id::InitProducerIdRequest;
use crate::wire::metadata::MetadataRequest;
use crate::wire::sasl::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::wire::{Request, Writer, decode_response, encode_request};

/// A broker that is silent for this long has failed.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const ACKS_ALL: i16 = -1;
const REPLY_BYTES_MAX: usize = 64 << 20;
/// So much is encrypted at once, and sent while it is in the CPU's cache.
const SEALED_BYTES_MAX: usize = 256 << 10;
const READ_BYTES_MIN: usize = 64 << 10;

pub const USER: &str = "load";
/// Also of the key store. Both last for one run, on loopback.
pub const PASSWORD: &str = "benchmark";

/// A secured listener, and how to get in.
#[derive(Clone, Debug)]
pub enum Door {
    Tls(SocketAddr, Arc<ClientConfig>),
    /// As [`USER`], by PLAIN.
    Login(SocketAddr),
}

impl Door {
    pub fn open(&self) -> Result<Connection> {
        let (Self::Tls(address, _) | Self::Login(address)) = self;
        let mut connection = Connection::open(*address)?;
        if let Self::Tls(_, config) = self {
            let mut tls = ClientConnection::new(config.clone(), address.ip().into())?;
            tls.set_buffer_limit(None);
            tls.complete_io(&mut connection.stream).context("the TLS handshake failed")?;
            connection.tls = Some(Box::new(tls));
        } else {
            check(connection.call(&SaslHandshakeRequest { mechanism: "PLAIN".into() })?.error_code, "SaslHandshake")?;
            let login = SaslAuthenticateRequest { auth_bytes: format!("\0{USER}\0{PASSWORD}").into() };
            check(connection.call(&login)?.error_code, "SaslAuthenticate")?;
        }
        Ok(connection)
    }
}

/// It blocks until it is told otherwise.
pub struct Connection {
    pub stream: TcpStream,
    tls: Option<Box<ClientConnection>>,
    inbox: BytesMut,
    /// The correlation ids of the next request and the next reply.
    sent: i32,
    answered: i32,
}

/// A request with its size.
pub fn frame<R: Request>(correlation_id: i32, request: &R) -> Vec<u8> {
    let mut writer = Writer::default();
    encode_request(&mut writer, *R::VERSIONS.end(), correlation_id, "ringmill-bench", request);
    writer.finish().0
}

pub fn check(error_code: i16, request: &str) -> Result<()> {
    ensure!(error_code == 0, "{request} was answered with error code {error_code}");
    Ok(())
}

/// Where a broker that a reply names listens.
pub fn resolve(host: &str, port: i32) -> Result<SocketAddr> {
    let address = u16::try_from(port).ok().and_then(|port| (host, port).to_socket_addrs().ok()?.next());
    address.with_context(|| format!("a broker is said to be at {host}:{port}, which is no address"))
}

/// Repeats what a broker refuses while it is getting ready. Attempts thin out, because they take its CPU.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(error) if !error.is::<Lost>() && start.elapsed() < PATIENCE => {
                thread::sleep((start.elapsed() / 10).max(Duration::from_millis(20)));
            }
            outcome => return outcome,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the connection to the broker was lost")]
pub struct Lost;

impl Connection {
    pub fn open(address: SocketAddr) -> Result<Self> {
        let stream =
            TcpStream::connect_timeout(&address, PATIENCE).with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { stream, tls: None, inbox: BytesMut::new(), sent: 0, answered: 0 })
    }

    /// Counts a request as sent, and returns its correlation id.
    pub fn next_correlation_id(&mut self) -> i32 {
        let id = self.sent;
        self.sent = id.wrapping_add(1);
        id
    }

    pub fn in_flight(&self) -> usize {
        self.sent.wrapping_sub(self.answered) as usize
    }

    pub fn send<R: Request>(&mut self, request: &R) -> Result<()> {
        let frame = frame(self.next_correlation_id(), request);
        let mut rest = &frame[..];
        while !rest.is_empty() {
            rest = &rest[self.write(rest).context(Lost)?..];
        }
        self.flush().context(Lost)
    }

    /// What it takes may stay here until `flush`.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match &mut self.tls {
            Some(tls) => tls.writer().write(&bytes[..bytes.len().min(SEALED_BYTES_MAX)]),
            None => self.stream.write(bytes),
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.stream)?;
        }
        Ok(())
    }

    /// rustls reads 4 KiB, which holds a whole pipeline's replies to Produce.
    fn receive(&mut self) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            let count = SockRef::from(&self.stream).recv(self.inbox.spare_capacity_mut())?;
            // SAFETY: `recv` has initialised `count` bytes of the spare capacity.
            unsafe { self.inbox.set_len(self.inbox.len() + count) };
            return Ok(count);
        };
        let (count, len) = (tls.read_tls(&mut self.stream)?, self.inbox.len());
        self.inbox.resize(len + tls.process_new_packets().map_err(io::Error::other)?.plaintext_bytes_to_read(), 0);
        tls.reader().read_exact(&mut self.inbox[len..])?;
        Ok(count)
    }

    /// Reads once. Returns false if nothing came.
    pub fn fill(&mut self) -> Result<bool> {
        let missing = self.frame_bytes()?.unwrap_or(0).saturating_sub(self.inbox.len());
        self.inbox.reserve(if missing == 0 { READ_BYTES_MIN } else { missing });
        match self.receive() {
            Ok(0) => bail!(Lost),
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => self.fill(),
            Err(error) => Err(error).context(Lost),
        }
    }

    /// The length of the first reply in the inbox, with its size.
    fn frame_bytes(&self) -> Result<Option<usize>> {
        let Some(&size) = self.inbox.first_chunk() else { return Ok(None) };
        let size = u32::from_be_bytes(size) as usize;
        ensure!(size <= REPLY_BYTES_MAX, "a reply announces {size} bytes, so this is not Kafka's protocol");
        Ok(Some(4 + size))
    }

    /// The next reply, if all of it has been read.
    pub fn take<R: Request>(&mut self) -> Result<Option<R::Response>> {
        let Some(length) = self.frame_bytes()?.filter(|&length| length <= self.inbox.len()) else { return Ok(None) };
        let mut frame: Bytes = self.inbox.split_to(length).freeze();
        frame.advance(4);
        let (id, response) = decode_response::<R>(&frame, *R::VERSIONS.end()).context("a reply is malformed")?;
        ensure!(id == self.answered, "the reply to request {id} came in the place of {}", self.answered);
        self.answered = id.wrapping_add(1);
        Ok(Some(response))
    }

    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.send(request)?;
        loop {
            if let Some(response) = self.take::<R>()? {
                return Ok(response);
            }
            ensure!(self.fill()?, "the broker has not answered for {PATIENCE:?}");
        }
    }

    pub fn count_brokers(&mut self) -> Result<usize> {
        let response = self.call(&MetadataRequest { topics: Some(Vec::new()), ..Default::default() })?;
        check(response.error_code, "Metadata")?;
        Ok(response.brokers.len())
    }

    /// Waits until the broker, which is alone, has loaded the group's coordinator.
    pub fn await_coordinator(&mut self, group: &str) -> Result<()> {
        eventually(|| {
            let found =
                self.call(&FindCoordinatorRequest { coordinator_keys: vec![group.into()], ..Default::default() })?;
            found.coordinators.iter().try_for_each(|found| check(found.error_code, "FindCoordinator"))?;
            let stranger =
                HeartbeatRequest { group_id: group.into(), member_id: "nobody".into(), ..Default::default() };
            match self.call(&stranger)?.error_code {
                code::UNKNOWN_MEMBER_ID => Ok(()),
                other => bail!("Heartbeat was answered with error code {other}"),
            }
        })
    }

    pub fn init_producer(&mut self) -> Result<(ProducerId, ProducerEpoch)> {
        eventually(|| {
            let response = self.call(&InitProducerIdRequest::default())?;
            check(response.error_code, "InitProducerId")?;
            Ok((ProducerId(response.producer_id), ProducerEpoch(response.producer_epoch)))
        })
    }
}
