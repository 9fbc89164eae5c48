//! A connection to a broker, and the requests that set a client up. Each goes in the newest version that both know.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use rustls::{ClientConfig, ClientConnection};
use socket2::SockRef;

use crate::model::{ProducerEpoch, ProducerId, Timestamp};
use crate::protocol::wire::api_versions::{ApiVersion, ApiVersionsRequest};
use crate::protocol::wire::code;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::group::heartbeat::HeartbeatRequest;
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;
use crate::protocol::wire::metadata::MetadataRequest;
pub use crate::protocol::wire::produce::ACKS_ALL;
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::protocol::wire::{Request, Writer, decode_response, encode_request};

/// A broker that does not respond for this long has failed.
pub const TIMEOUT: Duration = Duration::from_secs(60);
const REPLY_BYTES_MAX: usize = 64 << 20;
/// This much is encrypted at once, and sent while it is in the CPU's cache.
const SEALED_BYTES_MAX: usize = 256 << 10;
const READ_BYTES_MIN: usize = 64 << 10;
/// A longer read would hold up the thread's other connections, and that would count as the broker's latency.
const READ_BYTES_MAX: usize = 128 << 10;

pub const USER: &str = "load";
/// Also of the key store. Both last for one run, on loopback.
pub const PASSWORD: &str = "benchmark";

/// A secured listener, and how to authenticate to it.
#[derive(Clone, Debug)]
pub enum SecuredListener {
    Tls(SocketAddr, Arc<ClientConfig>),
    /// As [`USER`], by PLAIN.
    Login(SocketAddr),
}

impl SecuredListener {
    pub fn open(&self) -> Result<Connection> {
        let (Self::Tls(address, _) | Self::Login(address)) = self;
        let mut connection = Connection::open_bare(*address)?;
        if let Self::Tls(_, config) = self {
            let mut tls = ClientConnection::new(config.clone(), address.ip().into())?;
            tls.set_buffer_limit(None);
            tls.complete_io(&mut connection.stream).context("the TLS handshake failed")?;
            let sealed = BufReader::with_capacity(READ_BYTES_MAX, connection.stream.try_clone()?);
            connection.tls = Some(Box::new((tls, sealed)));
            connection.negotiate()?;
        } else {
            connection.negotiate()?;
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
    /// With what has been read and not yet decrypted. rustls alone would read 4 KiB at a time.
    tls: Option<Box<(ClientConnection, BufReader<TcpStream>)>>,
    /// The bare server is not asked for any.
    versions: Vec<ApiVersion>,
    inbox: BytesMut,
    /// The correlation ids of the next request and the next reply.
    sent: i32,
    answered: i32,
}

/// A request with its size.
pub fn frame<R: Request>(version: i16, correlation_id: i32, request: &R) -> Vec<u8> {
    let mut writer = Writer::default();
    encode_request(&mut writer, version, correlation_id, "ringmill-bench", request);
    writer.finish().0
}

pub fn wall_time() -> Timestamp {
    Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
}

pub fn check(error_code: i16, request: &str) -> Result<()> {
    let name = code::name(error_code).unwrap_or("an error");
    ensure!(error_code == code::NONE, "{request} was answered with {name} ({error_code})");
    Ok(())
}

/// Where a broker that a reply names listens.
pub fn resolve(host: &str, port: i32) -> Result<SocketAddr> {
    let address = u16::try_from(port).ok().and_then(|port| (host, port).to_socket_addrs().ok()?.next());
    address.with_context(|| format!("a broker is said to be at {host}:{port}, which is no address"))
}

/// Retries what a broker rejects while it is starting. Attempts back off, because they take its CPU.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(error) if !error.is::<Lost>() && start.elapsed() < TIMEOUT => {
                thread::sleep((start.elapsed() / 10).max(Duration::from_millis(20)));
            }
            result => return result,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the connection to the broker was lost")]
pub struct Lost;

impl Connection {
    pub fn open(address: SocketAddr) -> Result<Self> {
        let mut connection = Self::open_bare(address)?;
        connection.negotiate().map(|()| connection)
    }

    pub fn open_bare(address: SocketAddr) -> Result<Self> {
        let stream =
            TcpStream::connect_timeout(&address, TIMEOUT).with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok(Self { stream, tls: None, versions: Vec::new(), inbox: BytesMut::new(), sent: 0, answered: 0 })
    }

    fn negotiate(&mut self) -> Result<()> {
        self.versions = vec![ApiVersion { api_key: ApiVersionsRequest::KEY, min_version: 0, max_version: 0 }];
        let response = self.call(&ApiVersionsRequest::default())?;
        self.versions = response.api_keys;
        check(response.error_code, "ApiVersions")
    }

    pub fn is_bare(&self) -> bool {
        self.versions.is_empty()
    }

    pub fn version<R: Request>(&self) -> Result<i16> {
        let theirs = self.versions.iter().find(|theirs| theirs.api_key == R::KEY);
        let newest = theirs.map(|theirs| theirs.max_version.min(*R::VERSIONS.end()));
        let shared = newest.filter(|newest| R::VERSIONS.contains(newest));
        shared.with_context(|| format!("the broker knows none of our versions of API {}", R::KEY))
    }

    /// Counts a request as sent, and returns its correlation id.
    pub fn next_correlation_id(&mut self) -> i32 {
        let id = self.sent;
        self.sent = id.wrapping_add(1);
        id
    }

    /// Returns once the kernel has all of it, even if the socket does not block.
    pub fn send<R: Request>(&mut self, request: &R) -> Result<()> {
        let frame = frame(self.version::<R>()?, self.next_correlation_id(), request);
        let (mut rest, mut blocked_since) = (&frame[..], None);
        loop {
            match if rest.is_empty() { self.flush().map(|()| None) } else { self.write(rest).map(Some) } {
                Ok(None) => return Ok(()),
                Ok(Some(count)) => rest = &rest[count..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ensure!(blocked_since.get_or_insert_with(Instant::now).elapsed() < TIMEOUT, Lost);
                    thread::yield_now();
                }
                Err(error) => return Err(error).context(Lost),
            }
        }
    }

    /// What it takes may stay here until `flush`.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match self.tls.as_deref_mut() {
            Some((tls, _)) => tls.writer().write(&bytes[..bytes.len().min(SEALED_BYTES_MAX)]),
            None => self.stream.write(bytes),
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        while let Some((tls, _)) = self.tls.as_deref_mut().filter(|(tls, _)| tls.wants_write()) {
            tls.write_tls(&mut self.stream)?;
        }
        Ok(())
    }

    fn receive(&mut self) -> io::Result<usize> {
        let Some((tls, sealed)) = self.tls.as_deref_mut() else {
            let spare = self.inbox.spare_capacity_mut();
            let room = spare.len().min(READ_BYTES_MAX);
            let count = SockRef::from(&self.stream).recv(&mut spare[..room])?;
            // SAFETY: `recv` has initialised `count` bytes of the spare capacity.
            unsafe { self.inbox.set_len(self.inbox.len() + count) };
            return Ok(count);
        };
        loop {
            let (count, len) = (tls.read_tls(sealed)?, self.inbox.len());
            self.inbox.resize(len + tls.process_new_packets().map_err(io::Error::other)?.plaintext_bytes_to_read(), 0);
            tls.reader().read_exact(&mut self.inbox[len..])?;
            if sealed.buffer().is_empty() {
                return Ok(count);
            }
        }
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

    /// The next reply without its size, if all of it has been read.
    pub fn take_frame(&mut self) -> Result<Option<Bytes>> {
        let Some(length) = self.frame_bytes()?.filter(|&length| length <= self.inbox.len()) else { return Ok(None) };
        let mut frame = self.inbox.split_to(length).freeze();
        frame.advance(4);
        let id = i32::from_be_bytes(*frame.first_chunk().context("a reply is malformed")?);
        ensure!(id == self.answered, "the reply to request {id} came in the place of {}", self.answered);
        self.answered = id.wrapping_add(1);
        Ok(Some(frame))
    }

    pub fn take<R: Request>(&mut self) -> Result<Option<R::Response>> {
        let Some(frame) = self.take_frame()? else { return Ok(None) };
        Ok(Some(decode_response::<R>(&frame, self.version::<R>()?).context("a reply is malformed")?.1))
    }

    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.send(request)?;
        loop {
            if let Some(response) = self.take::<R>()? {
                return Ok(response);
            }
            ensure!(self.fill()?, "the broker has not answered for {TIMEOUT:?}");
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
