//! A small blocking Kafka client for the commands and the benchmark. It works with any broker from Kafka 3.0 on.
#![allow(clippy::disallowed_methods, reason = "it runs outside every shard, on the real clock")]

mod connection;
mod consumer;
mod error;
mod member;
mod offsets;
mod producer;
pub mod share;
mod stream;

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::ops::RangeInclusive;
use std::thread;
use std::time::{Duration, Instant};

pub use self::connection::{Connection, Connector};
pub use self::consumer::{Consumer, StartOffset};
pub use self::error::{Error, check, check_with};
pub use self::member::GroupMember;
pub use self::offsets::{Offsets, TopicPartition};
pub use self::producer::Producer;
use crate::config::{ClientConfig, items};
use crate::protocol::wire::Request;
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::protocol::wire::code;
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::group::offset_commit::OffsetCommitRequest;
use crate::protocol::wire::group::offset_fetch::OffsetFetchRequest;
pub use crate::protocol::wire::list_offsets::{EARLIEST, LATEST};
use crate::protocol::wire::metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseTopic};
use crate::protocol::wire::produce::ProduceRequest;
use crate::protocol::wire::share::share_fetch::ShareFetchRequest;
use crate::security::sasl::SaslClient;
use crate::security::tls;

pub type Result<T> = std::result::Result<T, Error>;

const DEFAULT_PORT: u16 = 9092;
const RETRY_BACKOFF: Duration = Duration::from_millis(100);
/// A new topic takes a moment to reach every node's metadata.
const METADATA_PROPAGATION_TIME: Duration = Duration::from_secs(1);

/// The versions in which topics are named, groups listed and records acquired in the one way that [`Client`] uses.
const VERSION_LIMITS: &[(i16, RangeInclusive<i16>)] = &[
    (ProduceRequest::KEY, 3..=12),
    (FetchRequest::KEY, 4..=12),
    (OffsetCommitRequest::KEY, 2..=9),
    (OffsetFetchRequest::KEY, 8..=9),
    (FindCoordinatorRequest::KEY, 4..=*FindCoordinatorRequest::VERSIONS.end()),
    (DeleteTopicsRequest::KEY, 1..=5),
    (ShareFetchRequest::KEY, 2..=*ShareFetchRequest::VERSIONS.end()),
];

/// Routes requests to a cluster's brokers, and retries them.
pub struct Client {
    connector: Connector,
    bootstrap: Vec<String>,
    /// The brokers' addresses, from the last metadata.
    brokers: BTreeMap<i32, String>,
    /// By address.
    connections: BTreeMap<String, Connection>,
    /// Until a broker has responded, a failure to connect is most likely a wrong address, and is not retried, except by
    /// [`Self::wait_for_broker`].
    has_connected: bool,
    /// The address that failed last. Its host is tried last.
    last_failed: String,
}

impl Client {
    /// `timeout` bounds each request, including its retries.
    pub fn new(bootstrap: &str, config: ClientConfig, timeout: Duration) -> Result<Self> {
        let tls =
            config.tls.map(|it| tls::client_config(it.truststore.as_ref(), it.keystore.as_ref(), it.checks_host_name));
        Ok(Self {
            connector: Connector {
                client_id: "ringmill",
                tls: tls.transpose()?,
                login: config.login.map(SaslClient::new),
                version_limits: VERSION_LIMITS,
                timeout,
                // An unresponsive broker must leave time for its successor.
                attempt_timeout: timeout / 3,
                response_grace: Duration::from_secs(2),
            },
            bootstrap: items(bootstrap).map(|address| with_port(address, DEFAULT_PORT)).collect(),
            brokers: BTreeMap::new(),
            connections: BTreeMap::new(),
            has_connected: false,
            last_failed: String::new(),
        })
    }

    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    pub fn timeout(&self) -> Duration {
        self.connector.timeout
    }

    pub fn timeout_ms(&self) -> i32 {
        self.connector.timeout.as_millis().try_into().unwrap_or(i32::MAX)
    }

    /// Connects to a bootstrap server, waiting up to the timeout for one to start.
    pub fn wait_for_broker(&mut self) -> Result<()> {
        self.has_connected = true;
        self.retry(|client| client.call_any(&ApiVersionsRequest::default())).map(drop)
    }

    /// Retries while the error is retriable.
    pub fn retry<T>(&mut self, mut attempt_fn: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            match attempt_fn(self) {
                Err(error) => self.backoff(error, began)?,
                result => return result,
            }
        }
    }

    /// Sleeps before another attempt, or returns the error if it must not be retried.
    fn backoff(&self, error: Error, since: Instant) -> Result<()> {
        if !(error.is_retriable() && self.has_connected && since.elapsed() < self.connector.timeout) {
            return Err(error);
        }
        thread::sleep(RETRY_BACKOFF);
        Ok(())
    }

    /// A connection on which anything fails is closed, because a response may still be in flight.
    fn with_connection<T>(&mut self, address: &str, act: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let known = self.connections.remove(address);
        let result = known.map_or_else(|| self.connector.open(address), Ok).and_then(|mut connection| {
            self.has_connected = true;
            act(&mut connection).inspect(|_| _ = self.connections.insert(address.into(), connection))
        });
        result.inspect_err(|_| self.last_failed = address.into())
    }

    fn address_of(&self, broker: i32) -> Result<String> {
        self.brokers.get(&broker).cloned().ok_or_else(|| Error::from_code(code::LEADER_NOT_AVAILABLE))
    }

    /// Sends a request to a broker that the last metadata listed.
    pub fn call<R: Request>(&mut self, broker: i32, request: &R) -> Result<R::Response> {
        self.with_connection(&self.address_of(broker)?, |connection| connection.call(request))
    }

    /// Sends each broker its request, and then waits for the responses.
    fn call_each<R: Request>(&mut self, requests: impl Iterator<Item = (i32, R)>) -> Vec<(i32, Result<R::Response>)> {
        let mut send = |broker, request| {
            let address = self.address_of(broker)?;
            self.with_connection(&address, |connection| connection.send(&request)).map(|()| address)
        };
        let sent = Vec::from_iter(requests.map(|(broker, request)| (broker, send(broker, request))));
        // Every response is read, even if others failed, or it would be taken for a later request's.
        let mut receive = |address: Result<String>| self.with_connection(&address?, |it| it.receive::<R>());
        sent.into_iter().map(|(broker, address)| (broker, receive(address))).collect()
    }

    /// The request is sent once, to the first broker that can be reached.
    pub fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let known = self.connections.keys().chain(&self.bootstrap).chain(self.brokers.values());
        let (mut addresses, mut first_failure) = (Vec::<String>::new(), None);
        for address in known {
            if !addresses.contains(address) {
                addresses.push(address.clone());
            }
        }
        addresses.sort_by_key(|address| (host_of(address) == host_of(&self.last_failed), *address == self.last_failed));
        for address in addresses {
            match self.with_connection(&address, |connection| connection.call(request)) {
                Err(error @ (Error::Unreachable { .. } | Error::ClosedEarly { .. })) => {
                    first_failure.get_or_insert(error);
                }
                result => return result,
            }
        }
        Err(first_failure.unwrap_or(Error::NoAddress))
    }

    /// The metadata of the named topics, or of all.
    pub fn metadata(&mut self, topics: Option<&[String]>) -> Result<MetadataResponse> {
        self.metadata_creating(topics, false)
    }

    fn metadata_creating(&mut self, topics: Option<&[String]>, may_create: bool) -> Result<MetadataResponse> {
        let named = |name: &String| MetadataRequestTopic { name: Some(name.clone()), ..Default::default() };
        let topics = topics.map(|names| names.iter().map(named).collect());
        let request = MetadataRequest { topics, allow_auto_topic_creation: may_create, ..Default::default() };
        let mut response = self.retry(|client| client.call_any(&request))?;
        self.brokers = response.brokers.iter().map(|it| (it.node_id, address(&it.host, it.port))).collect();
        response.topics.sort_by(|one, other| one.name.cmp(&other.name));
        response.topics.iter_mut().for_each(|topic| topic.partitions.sort_by_key(|it| it.partition_index));
        Ok(response)
    }

    /// One topic's metadata, with its partitions in order.
    pub fn topic(&mut self, name: &str, may_create: bool) -> Result<MetadataResponseTopic> {
        let began = Instant::now();
        self.retry(|client| {
            loop {
                let topic = client.metadata_creating(Some(&[name.into()]), may_create)?.topics.pop();
                let topic = topic.ok_or(Error::IncompleteResponse)?;
                if topic.error_code != code::UNKNOWN_TOPIC_OR_PARTITION || began.elapsed() >= METADATA_PROPAGATION_TIME
                {
                    return check(topic.error_code).map(|()| topic);
                }
                thread::sleep(RETRY_BACKOFF);
            }
        })
    }

    /// Sends a request to the group's coordinator, and retries while `read` returns a retriable error.
    pub fn call_coordinator<R: Request, T>(
        &mut self,
        group: &str,
        request: &R,
        read: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        self.retry(|client| {
            let search = FindCoordinatorRequest { coordinator_keys: vec![group.into()], ..Default::default() };
            let found = client.call_any(&search)?.coordinators.pop().ok_or(Error::IncompleteResponse)?;
            check_with(found.error_code, found.error_message)?;
            read(client.with_connection(&address(&found.host, found.port), |connection| connection.call(request))?)
        })
    }
}

pub fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Adds `port` to a host that has none. Like Kafka's clients, it drops a leading `NAME://`.
pub fn with_port(text: &str, port: u16) -> String {
    let text = text.split_once("://").map_or(text, |(_, rest)| rest);
    let host = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    if !host.contains(':') || host.parse::<Ipv6Addr>().is_ok() { address(host, port.into()) } else { text.into() }
}

pub fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

#[test]
fn a_host_without_a_port_gets_the_default() {
    let given = ["one", "one:1", "::1", "[::1]", "[::1]:1", "SSL://one:1"];
    assert_eq!(given.map(|it| with_port(it, 9)), ["one:9", "one:1", "[::1]:9", "[::1]:9", "[::1]:1", "one:1"]);
}
