//! One connection to a broker: TLS, version negotiation, SASL, and then requests in order.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};

use super::{Connector, Error, Result, check, host_of};
use crate::config::Login;
use crate::protocol::wire::api_versions::{ApiVersion, ApiVersionsRequest};
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use crate::protocol::wire::group::offset_commit::OffsetCommitRequest;
use crate::protocol::wire::group::offset_fetch::OffsetFetchRequest;
use crate::protocol::wire::list_offsets::ListOffsetsRequest;
use crate::protocol::wire::metadata::MetadataRequest;
use crate::protocol::wire::produce::ProduceRequest;
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::protocol::wire::{self, Request, Writer};
use crate::security::sasl::{self, ClientFirst, Hash};

const CLIENT_ID: &str = "ringmill";
const REPLY_BYTES_MAX: u32 = 256 << 20;
/// The connect timeout is short, so that one host that is down leaves time for the others.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Extra time for the response of a broker that uses the request's whole timeout.
const REPLY_GRACE: Duration = Duration::from_secs(2);

trait Stream: Read + Write {}
impl<S: Read + Write> Stream for S {}

pub struct Connection {
    address: String,
    stream: Box<dyn Stream>,
    /// The same socket, for its timeouts.
    tcp: TcpStream,
    timeout: Duration,
    attempt: Duration,
    versions: Vec<ApiVersion>,
    correlation_id: i32,
}

/// The versions in which topics are named, and groups listed, in the one way that the commands use.
fn usable<R: Request>() -> RangeInclusive<i16> {
    match R::KEY {
        ProduceRequest::KEY => 3..=12,
        FetchRequest::KEY => 4..=12,
        OffsetCommitRequest::KEY => 2..=9,
        OffsetFetchRequest::KEY => 8..=9,
        FindCoordinatorRequest::KEY => 4..=*R::VERSIONS.end(),
        DeleteTopicsRequest::KEY => 1..=5,
        _ => R::VERSIONS,
    }
}

/// Whether a request can safely be abandoned and sent again.
fn is_idempotent<R: Request>() -> bool {
    const KEYS: &[i16] = &[
        ApiVersionsRequest::KEY,
        ConsumerGroupHeartbeatRequest::KEY,
        FetchRequest::KEY,
        FindCoordinatorRequest::KEY,
        ListOffsetsRequest::KEY,
        MetadataRequest::KEY,
        OffsetCommitRequest::KEY,
        OffsetFetchRequest::KEY,
        ProduceRequest::KEY,
    ];
    KEYS.contains(&R::KEY)
}

fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("the name has no address"));
    for candidate in address.to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&candidate, timeout.min(CONNECT_TIMEOUT)));
    }
    let stream = result?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout + REPLY_GRACE))?;
    stream.set_write_timeout(Some(timeout)).map(|()| stream)
}

fn secure(address: &str, mut tcp: TcpStream, connector: &Connector) -> io::Result<Box<dyn Stream>> {
    let Some(config) = connector.tls.clone() else { return Ok(Box::new(tcp)) };
    let name = ServerName::try_from(host_of(address).to_owned()).map_err(io::Error::other)?;
    let mut tls = ClientConnection::new(config, name).map_err(io::Error::other)?;
    tls.complete_io(&mut tcp)?;
    Ok(Box::new(StreamOwned::new(tls, tcp)))
}

impl Connection {
    pub fn open(address: &str, connector: &Connector) -> Result<Self> {
        let (timeout, attempt) = (connector.timeout, connector.attempt_timeout());
        let both = connect(address, attempt).and_then(|tcp| Ok((tcp.try_clone()?, tcp)));
        let (twin, tcp) = both.map_err(|cause| Error::Unreachable { address: address.into(), cause })?;
        let stream = secure(address, twin, connector).map_err(|cause| match cause.kind() {
            ErrorKind::InvalidData | ErrorKind::Other => Error::Handshake { address: address.into(), cause },
            _ => Error::ClosedEarly { address: address.into(), cause },
        })?;
        let versions = vec![ApiVersion { api_key: ApiVersionsRequest::KEY, min_version: 0, max_version: 0 }];
        let mut connection =
            Self { address: address.into(), stream, tcp, timeout, attempt, versions, correlation_id: 0 };
        connection.handshake(connector.login.as_ref()).map_err(|error| match error {
            Error::Lost { address, cause } => Error::ClosedEarly { address, cause },
            other => other,
        })?;
        Ok(connection)
    }

    fn handshake(&mut self, login: Option<&Login>) -> Result<()> {
        let offer = self.call(&ApiVersionsRequest::default())?;
        check(offer.error_code)?;
        self.versions = offer.api_keys;
        match login {
            Some(login) => self.authenticate(login),
            // A SASL listener signals that it needs authentication only by closing the connection on any other request.
            None => {
                let nothing = MetadataRequest { topics: Some(Vec::new()), ..Default::default() };
                self.call(&nothing).map(drop)
            }
        }
    }

    fn authenticate(&mut self, Login { mechanism, user, password }: &Login) -> Result<()> {
        let chosen = self.call(&SaslHandshakeRequest { mechanism: mechanism.name().into() })?;
        if chosen.error_code != 0 {
            return Err(Error::Login(format!("the listener does not take {mechanism}, but {:?}", chosen.mechanisms)));
        }
        let Some(hash) = Hash::of(*mechanism) else {
            return self.exchange(sasl::plain_token(user, password)).map(drop);
        };
        let unproved = || Error::Login("the broker cannot show that it has the user's credential".into());
        let (opening, claim) = ClientFirst::new(hash, user, sasl::random_text());
        let challenged = opening.on_challenge(&self.exchange(claim)?).ok_or_else(unproved)?;
        let key = hash.salted_password(password.expose(), &challenged.salt, challenged.iterations);
        let (expected, proof) = challenged.prove(&key);
        if expected.matches(&self.exchange(proof)?) { Ok(()) } else { Err(unproved()) }
    }

    fn exchange(&mut self, token: impl Into<Bytes>) -> Result<Bytes> {
        let answer = self.call(&SaslAuthenticateRequest { auth_bytes: token.into() })?;
        match answer.error_code {
            0 => Ok(answer.auth_bytes),
            _ => Err(Error::Login(answer.error_message.unwrap_or_else(|| "the broker refuses it".into()))),
        }
    }

    fn version<R: Request>(&self) -> Result<i16> {
        let theirs = self.versions.iter().find(|theirs| theirs.api_key == R::KEY);
        let newest = theirs.map(|theirs| theirs.max_version.min(*usable::<R>().end()));
        newest.filter(|newest| usable::<R>().contains(newest)).ok_or(Error::Unsupported(R::KEY))
    }

    fn lost(&self, cause: io::Error) -> Error {
        let cause = match cause.kind() {
            ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "it has not answered in time"),
            ErrorKind::UnexpectedEof => io::Error::new(ErrorKind::UnexpectedEof, "the broker has closed it"),
            _ => cause,
        };
        Error::Lost { address: self.address.clone(), cause }
    }

    /// Its response must be received before the next request is sent.
    pub fn send<R: Request>(&mut self, request: &R) -> Result<()> {
        let mut frame = Writer::default();
        self.correlation_id = self.correlation_id.wrapping_add(1);
        wire::encode_request(&mut frame, self.version::<R>()?, self.correlation_id, CLIENT_ID, request);
        self.stream.write_all(&frame.finish().0).and_then(|()| self.stream.flush()).map_err(|cause| self.lost(cause))
    }

    pub fn receive<R: Request>(&mut self) -> Result<R::Response> {
        let timeout = if is_idempotent::<R>() { self.attempt } else { self.timeout } + REPLY_GRACE;
        let frame = self.tcp.set_read_timeout(Some(timeout)).and_then(|()| self.read_frame());
        let frame = frame.map_err(|cause| self.lost(cause))?;
        let (id, response) = wire::decode_response::<R>(&frame.into(), self.version::<R>()?)?;
        if id == self.correlation_id { Ok(response) } else { Err(Error::IncompleteResponse) }
    }

    fn read_frame(&mut self) -> io::Result<Vec<u8>> {
        let (mut size, mut frame) = ([0; 4], Vec::new());
        self.stream.read_exact(&mut size)?;
        let size = u32::from_be_bytes(size);
        if size > REPLY_BYTES_MAX {
            return Err(io::Error::other(format!("a reply announces {size} bytes, so this is not Kafka's protocol")));
        }
        let read = (&mut self.stream).take(size.into()).read_to_end(&mut frame)?;
        if read == size as usize { Ok(frame) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.send(request)?;
        self.receive::<R>()
    }
}
