//! One connection to a broker: TLS, version negotiation, SASL, and then requests in order.
//!
//! The commands use [`Connection::call`], which blocks. The benchmark also pipelines requests on non-blocking sockets,
//! with [`Connection::fill`] and [`Connection::take`].

use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::stream::FrameStream;
use super::{Error, Result, check, host_of};
use crate::protocol::wire::api_versions::{ApiVersion, ApiVersionsRequest};
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use crate::protocol::wire::group::offset_commit::OffsetCommitRequest;
use crate::protocol::wire::group::offset_fetch::OffsetFetchRequest;
use crate::protocol::wire::list_offsets::ListOffsetsRequest;
use crate::protocol::wire::metadata::MetadataRequest;
use crate::protocol::wire::produce::ProduceRequest;
use crate::protocol::wire::share::share_acknowledge::ShareAcknowledgeRequest;
use crate::protocol::wire::share::share_fetch::ShareFetchRequest;
use crate::protocol::wire::share::share_group_heartbeat::ShareGroupHeartbeatRequest;
use crate::protocol::wire::{self, Request, Writer};
use crate::runtime::wall_time;
use crate::security::sasl::SaslClient;

/// The connect timeout is short, so that one host that is down leaves time for the others.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The settings that every connection of a client shares.
#[derive(Clone, Debug)]
pub struct Connector {
    pub client_id: &'static str,
    pub tls: Option<Arc<rustls::ClientConfig>>,
    pub login: Option<Arc<SaslClient>>,
    /// The API keys of which the client can use only some versions. Otherwise the newest common version is used.
    pub version_limits: &'static [(i16, RangeInclusive<i16>)],
    pub timeout: Duration,
    /// The timeout of an idempotent request, which the client may abandon and send to another broker.
    pub attempt_timeout: Duration,
    /// Extra time for the response of a broker that uses the request's whole timeout.
    pub response_grace: Duration,
}

pub struct Connection {
    address: String,
    connector: Connector,
    stream: FrameStream,
    /// The broker's versions. Empty until the handshake.
    versions: Vec<ApiVersion>,
    /// The correlation id of the next request.
    next_request: i32,
    /// The correlation id of the next response.
    next_response: i32,
}

/// Whether a request can safely be abandoned and sent again. A share session starts anew in that case.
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
        ShareAcknowledgeRequest::KEY,
        ShareFetchRequest::KEY,
        ShareGroupHeartbeatRequest::KEY,
    ];
    KEYS.contains(&R::KEY)
}

impl Connector {
    /// Connects, negotiates versions, and authenticates.
    pub fn open(&self, address: &str) -> Result<Connection> {
        let mut connection = self.open_without_handshake(address)?;
        if let Some(config) = self.tls.clone() {
            connection.stream.start_tls(config, host_of(address)).map_err(|cause| match cause.kind() {
                ErrorKind::InvalidData | ErrorKind::Other => Error::Handshake { address: address.into(), cause },
                _ => Error::ClosedEarly { address: address.into(), cause },
            })?;
        }
        connection.handshake(self.login.as_ref()).map_err(|error| match error {
            // In TLS 1.3, the client learns only now that the server has rejected its certificate.
            Error::Lost { address, cause } if cause.get_ref().is_some_and(|it| it.is::<rustls::Error>()) => {
                Error::Handshake { address, cause }
            }
            Error::Lost { address, cause } => Error::ClosedEarly { address, cause },
            other => other,
        })?;
        Ok(connection)
    }

    /// A connection that can carry only encoded frames, for a server that is not a broker.
    pub fn open_without_handshake(&self, address: &str) -> Result<Connection> {
        let connect = || {
            let stream = FrameStream::connect(address, self.attempt_timeout.min(CONNECT_TIMEOUT))?;
            stream.socket().set_read_timeout(Some(self.attempt_timeout + self.response_grace))?;
            stream.socket().set_write_timeout(Some(self.attempt_timeout)).map(|()| stream)
        };
        Ok(Connection {
            stream: connect().map_err(|cause| Error::Unreachable { address: address.into(), cause })?,
            address: address.into(),
            connector: self.clone(),
            versions: Vec::new(),
            next_request: 0,
            next_response: 0,
        })
    }
}

impl Connection {
    fn handshake(&mut self, login: Option<&Arc<SaslClient>>) -> Result<()> {
        self.versions = vec![ApiVersion { api_key: ApiVersionsRequest::KEY, min_version: 0, max_version: 0 }];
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

    fn authenticate(&mut self, client: &Arc<SaslClient>) -> Result<()> {
        let chosen = self.call(&client.handshake_request())?;
        let (mut exchange, mut response) = (client.begin(host_of(&self.address), chosen)?, Default::default());
        while let Some(request) = exchange.advance(response, wall_time())? {
            response = self.call(&request)?;
        }
        Ok(())
    }

    pub fn has_negotiated(&self) -> bool {
        !self.versions.is_empty()
    }

    /// The version in which `R` is sent.
    pub fn version<R: Request>(&self) -> Result<i16> {
        let limit = self.connector.version_limits.iter().find(|(key, _)| *key == R::KEY);
        let usable = limit.map_or(R::VERSIONS, |(_, versions)| versions.clone());
        let theirs = self.versions.iter().find(|theirs| theirs.api_key == R::KEY);
        let newest = theirs.map(|theirs| theirs.max_version.min(*usable.end()));
        newest.filter(|newest| usable.contains(newest)).ok_or(Error::Unsupported(R::KEY))
    }

    pub fn socket(&self) -> &TcpStream {
        self.stream.socket()
    }

    /// The error for a failure of the socket.
    pub fn lost(&self, cause: io::Error) -> Error {
        let cause = match cause.kind() {
            ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "it has not responded in time"),
            ErrorKind::UnexpectedEof => io::Error::new(ErrorKind::UnexpectedEof, "the broker has closed it"),
            _ => cause,
        };
        Error::Lost { address: self.address.clone(), cause }
    }

    /// Counts a request as sent, and returns its correlation id.
    pub fn next_correlation_id(&mut self) -> i32 {
        let id = self.next_request;
        self.next_request = id.wrapping_add(1);
        id
    }

    /// For requests that the caller has encoded, each with an id from [`Self::next_correlation_id`].
    pub fn writer(&mut self) -> &mut impl Write {
        &mut self.stream
    }

    /// Returns once the kernel has the whole request, even if the socket is non-blocking.
    pub fn send<R: Request>(&mut self, request: &R) -> Result<()> {
        let (mut frame, version, id) = (Writer::default(), self.version::<R>()?, self.next_correlation_id());
        wire::encode_request(&mut frame, version, id, self.connector.client_id, request);
        let frame = frame.finish().0;
        let (mut rest, mut progressed_at) = (&frame[..], Instant::now());
        loop {
            let result = if rest.is_empty() { self.stream.flush().map(|()| 0) } else { self.stream.write(rest) };
            match result {
                Ok(_) if rest.is_empty() => return Ok(()),
                Ok(count) => (rest, progressed_at) = (&rest[count..], Instant::now()),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
                        && progressed_at.elapsed() < self.connector.attempt_timeout =>
                {
                    thread::yield_now();
                }
                Err(error) => return Err(self.lost(error)),
            }
        }
    }

    /// Reads once from a non-blocking socket, which may have nothing to read.
    pub fn fill(&mut self) -> Result<()> {
        match self.stream.fill() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(self.lost(error)),
            _ => Ok(()),
        }
    }

    /// The next response without its size, if all of it has been read.
    pub fn take_frame(&mut self) -> Result<Option<Bytes>> {
        let Some(frame) = self.stream.take_frame().map_err(|cause| self.lost(cause))? else { return Ok(None) };
        if !frame.starts_with(&self.next_response.to_be_bytes()) {
            return Err(Error::OutOfOrder);
        }
        self.next_response = self.next_response.wrapping_add(1);
        Ok(Some(frame))
    }

    /// The next response, if all of it has been read.
    pub fn take<R: Request>(&mut self) -> Result<Option<R::Response>> {
        let Some(frame) = self.take_frame()? else { return Ok(None) };
        Ok(Some(wire::decode_response::<R>(&frame, self.version::<R>()?)?.1))
    }

    /// Waits for the next response.
    pub fn receive<R: Request>(&mut self) -> Result<R::Response> {
        let timeout = if is_idempotent::<R>() { self.connector.attempt_timeout } else { self.connector.timeout };
        self.socket()
            .set_read_timeout(Some(timeout + self.connector.response_grace))
            .map_err(|cause| self.lost(cause))?;
        loop {
            if let Some(response) = self.take::<R>()? {
                return Ok(response);
            }
            self.stream.fill().map_err(|cause| self.lost(cause))?;
        }
    }

    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.send(request)?;
        self.receive::<R>()
    }
}
