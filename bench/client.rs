//! How the benchmark connects to brokers, and the requests that set up a client.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
pub use ringmill::internal::client::Connection;
use ringmill::internal::client::{Connector, Error};
pub use ringmill::internal::wall_time;
use ringmill::internal::wire::find_coordinator::FindCoordinatorRequest;
use ringmill::internal::wire::group::heartbeat::HeartbeatRequest;
use ringmill::internal::wire::init_producer_id::InitProducerIdRequest;
use ringmill::internal::wire::metadata::MetadataRequest;
pub use ringmill::internal::wire::produce::ACKS_ALL;
use ringmill::internal::wire::{Request, Writer, code, encode_request};
use ringmill::internal::{Login, Mechanism, ProducerEpoch, ProducerId, SaslClient, Secret};
use rustls::ClientConfig;

/// A broker that does not respond for this long has failed.
pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const TIMEOUT_MS: i32 = TIMEOUT.as_millis() as i32;
pub const USER: &str = "load";
/// Also the keystore's password. Both last for one run, on loopback.
pub const PASSWORD: &str = "benchmark";

/// Every request goes in the newest version that the broker knows.
const PLAINTEXT: Connector = Connector {
    client_id: "ringmill-bench",
    tls: None,
    login: None,
    version_limits: &[],
    timeout: TIMEOUT,
    attempt_timeout: TIMEOUT,
    response_grace: Duration::ZERO,
};

pub fn connect(address: SocketAddr) -> Result<Connection> {
    connect_with(address, &[])
}

/// A Produce or Metadata request fails as a disconnect after `attempt_timeout`.
pub fn connect_with_timeout(address: SocketAddr, attempt_timeout: Duration) -> Result<Connection> {
    Ok(Connector { attempt_timeout, ..PLAINTEXT }.open(&address.to_string())?)
}

/// Uses only these versions of these API keys.
pub fn connect_with(address: SocketAddr, version_limits: &'static [(i16, RangeInclusive<i16>)]) -> Result<Connection> {
    Ok(Connector { version_limits, ..PLAINTEXT }.open(&address.to_string())?)
}

/// The bare server knows no ApiVersions.
pub fn connect_to_bare(address: SocketAddr) -> Result<Connection> {
    Ok(PLAINTEXT.open_without_handshake(&address.to_string())?)
}

/// A secured listener, and how to authenticate to it.
#[derive(Clone, Debug)]
pub enum SecuredListener {
    Tls(SocketAddr, Arc<ClientConfig>),
    /// As [`USER`], by PLAIN.
    Login(SocketAddr),
}

impl SecuredListener {
    pub fn open(&self) -> Result<Connection> {
        let (address, connector) = match self {
            Self::Tls(address, config) => (address, Connector { tls: Some(config.clone()), ..PLAINTEXT }),
            Self::Login(address) => {
                let login = Login { mechanism: Mechanism::Plain, user: USER.into(), password: Secret::new(PASSWORD) };
                (address, Connector { login: Some(SaslClient::new(login)), ..PLAINTEXT })
            }
        };
        Ok(connector.open(&address.to_string())?)
    }
}

/// Encodes a request with its size prefix.
pub fn frame<R: Request>(version: i16, correlation_id: i32, request: &R) -> Vec<u8> {
    let mut writer = Writer::default();
    encode_request(&mut writer, version, correlation_id, PLAINTEXT.client_id, request);
    writer.finish().0
}

pub fn check(error_code: i16, request: &str) -> Result<()> {
    let name = code::name(error_code).unwrap_or("an error");
    ensure!(error_code == code::NONE, "{request} was answered with {name} ({error_code})");
    Ok(())
}

/// Returns early unless the named list of a response has entries, and the error code of each is 0. With
/// `topics.partitions`, the entries are the partitions of every topic. With no list, it checks the response's own code.
macro_rules! check_each {
    ($request:expr, $response:expr) => {
        $crate::client::check($response.error_code, $request)?
    };
    ($request:expr, $response:expr, $list:ident $(. $($inner:ident).+)?) => {{
        anyhow::ensure!(!$response.$list.is_empty(), "{} was answered with no {}", $request, stringify!($list));
        for entry in &$response.$list {
            $crate::client::check_each!($request, entry $(, $($inner).+)?);
        }
    }};
}
pub(crate) use check_each;

/// Resolves the address of a broker that a response names.
pub fn resolve(host: &str, port: i32) -> Result<SocketAddr> {
    let address = u16::try_from(port).ok().and_then(|port| (host, port).to_socket_addrs().ok()?.next());
    address.with_context(|| format!("a broker is said to be at {host}:{port}, which is no address"))
}

/// Retries what a broker rejects while it is starting. Attempts back off, because they take its CPU.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(error) if !matches!(error.downcast_ref(), Some(Error::Lost { .. })) && start.elapsed() < TIMEOUT => {
                thread::sleep((start.elapsed() / 10).max(Duration::from_millis(20)));
            }
            result => return result,
        }
    }
}

pub fn is_disconnect(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(Error::is_disconnect)
}

pub fn count_brokers(connection: &mut Connection) -> Result<usize> {
    let response = connection.call(&MetadataRequest { topics: Some(Vec::new()), ..Default::default() })?;
    check(response.error_code, "Metadata")?;
    Ok(response.brokers.len())
}

/// FindCoordinator's key type.
#[derive(Clone, Copy)]
pub enum CoordinatorType {
    Group = 0,
    Transaction = 1,
}

pub fn find_coordinator(connection: &mut Connection, key_type: CoordinatorType, key: &str) -> Result<SocketAddr> {
    let (key_type, coordinator_keys) = (key_type as i8, vec![key.into()]);
    let response = connection.call(&FindCoordinatorRequest { key_type, coordinator_keys, ..Default::default() })?;
    check_each!("FindCoordinator", response, coordinators);
    resolve(&response.coordinators[0].host, response.coordinators[0].port)
}

/// Waits until a standalone broker has loaded the group's coordinator.
pub fn await_coordinator(connection: &mut Connection, group: &str) -> Result<()> {
    eventually(|| {
        find_coordinator(connection, CoordinatorType::Group, group)?;
        let unknown = HeartbeatRequest { group_id: group.into(), member_id: "nobody".into(), ..Default::default() };
        match connection.call(&unknown)?.error_code {
            code::UNKNOWN_MEMBER_ID => Ok(()),
            other => bail!("Heartbeat was answered with error code {other}"),
        }
    })
}

pub fn init_producer(connection: &mut Connection) -> Result<(ProducerId, ProducerEpoch)> {
    eventually(|| {
        let response = connection.call(&InitProducerIdRequest::default())?;
        check(response.error_code, "InitProducerId")?;
        Ok((ProducerId(response.producer_id), ProducerEpoch(response.producer_epoch)))
    })
}

#[cfg(test)]
mod tests {
    use ringmill::internal::wire::list_offsets::{
        ListOffsetsPartitionResponse, ListOffsetsResponse, ListOffsetsTopicResponse,
    };

    use super::*;

    fn checked(codes: &[i16]) -> Result<()> {
        let partition = |&error_code: &i16| ListOffsetsPartitionResponse { error_code, ..Default::default() };
        let topic =
            ListOffsetsTopicResponse { partitions: codes.iter().map(partition).collect(), ..Default::default() };
        let response = ListOffsetsResponse { topics: vec![topic], ..Default::default() };
        check_each!("ListOffsets", response, topics.partitions);
        Ok(())
    }

    #[test]
    fn an_error_in_any_entry_fails_the_check_and_so_does_an_empty_list() {
        checked(&[0, 0]).unwrap();
        let errors = [&[0, 3][..], &[]].map(|codes| checked(codes).unwrap_err().to_string());
        assert_eq!(errors[0], "ListOffsets was answered with UNKNOWN_TOPIC_OR_PARTITION (3)");
        assert_eq!(errors[1], "ListOffsets was answered with no partitions");
    }
}
