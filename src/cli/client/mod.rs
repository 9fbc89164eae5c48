//! A small Kafka client that blocks, for the commands. It speaks to any broker from Kafka 3.0 on.
#![allow(clippy::disallowed_methods, reason = "it runs outside every shard, on the real clock")]

mod connection;
mod consumer;
mod error;
mod member;
mod offsets;
mod producer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use self::connection::Connection;
pub use self::consumer::{Consumer, Start};
pub use self::error::{Error, check, check_with};
pub use self::member::Member;
pub use self::offsets::{Offsets, TopicPartition};
pub use self::producer::Producer;
use crate::config::{ClientConfig, Login, items};
use crate::protocol::wire::Request;
use crate::protocol::wire::code;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
pub use crate::protocol::wire::list_offsets::{EARLIEST, LATEST};
use crate::protocol::wire::metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseTopic};
use crate::security::tls;

pub type Result<T> = std::result::Result<T, Error>;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// News of a topic takes a moment to reach every node.
const NEWS_TIME: Duration = Duration::from_secs(1);

/// What every connection needs.
struct Dialler {
    tls: Option<Arc<rustls::ClientConfig>>,
    login: Option<Login>,
    patience: Duration,
}

impl Dialler {
    /// For a request that can be repeated. A broker that has fallen silent must leave time for its successor.
    fn attempt(&self) -> Duration {
        self.patience / 3
    }
}

pub struct Client {
    dialler: Dialler,
    bootstrap: Vec<String>,
    /// The addresses of the brokers, as last heard.
    brokers: BTreeMap<i32, String>,
    /// By address.
    connections: BTreeMap<String, Connection>,
    /// Until a broker has answered, a failure to connect is most likely a wrong address, and is not tried again.
    has_reached: bool,
    /// The address that failed last. Its machine is the last to be asked.
    suspect: String,
}

impl Client {
    /// `patience` bounds each request, and the retries of one that may yet succeed.
    pub fn new(bootstrap: &str, config: ClientConfig, patience: Duration) -> Result<Self> {
        let tls = config.tls.map(|it| tls::client_config(it.trust.as_ref(), it.keys.as_ref(), it.checks_host_name));
        Ok(Self {
            dialler: Dialler { tls: tls.transpose()?, login: config.login, patience },
            bootstrap: items(bootstrap).map(Into::into).collect(),
            brokers: BTreeMap::new(),
            connections: BTreeMap::new(),
            has_reached: false,
            suspect: String::new(),
        })
    }

    pub fn patience(&self) -> Duration {
        self.dialler.patience
    }

    pub fn patience_ms(&self) -> i32 {
        self.dialler.patience.as_millis().try_into().unwrap_or(i32::MAX)
    }

    /// Repeats `attempt` while its failure may pass.
    pub fn persist<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            match attempt(self) {
                Err(error) => self.bear_with(error, began)?,
                outcome => return outcome,
            }
        }
    }

    /// Pauses before another attempt, or gives the error back.
    fn bear_with(&self, error: Error, since: Instant) -> Result<()> {
        if !(error.may_pass() && self.has_reached && since.elapsed() < self.dialler.patience) {
            return Err(error);
        }
        thread::sleep(RETRY_PAUSE);
        Ok(())
    }

    /// A connection on which anything fails is closed, because a reply may still be on its way.
    fn with<T>(&mut self, address: &str, act: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let known = self.connections.remove(address);
        let outcome = known.map_or_else(|| Connection::open(address, &self.dialler), Ok).and_then(|mut connection| {
            self.has_reached = true;
            act(&mut connection).inspect(|_| _ = self.connections.insert(address.into(), connection))
        });
        outcome.inspect_err(|_| self.suspect = address.into())
    }

    fn address_of(&self, broker: i32) -> Result<String> {
        self.brokers.get(&broker).cloned().ok_or_else(|| Error::refusal(code::LEADER_NOT_AVAILABLE))
    }

    /// For a broker that the last metadata has listed.
    pub fn ask<R: Request>(&mut self, broker: i32, request: &R) -> Result<R::Response> {
        self.with(&self.address_of(broker)?, |connection| connection.call(request))
    }

    /// The request is sent once, to the first broker that can be reached.
    pub fn ask_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let known = self.connections.keys().chain(&self.bootstrap).chain(self.brokers.values());
        let (mut addresses, mut first_failure) = (Vec::<String>::new(), None);
        for address in known {
            if !addresses.contains(address) {
                addresses.push(address.clone());
            }
        }
        addresses.sort_by_key(|address| (host_of(address) == host_of(&self.suspect), *address == self.suspect));
        for address in addresses {
            match self.with(&address, |connection| connection.call(request)) {
                Err(error @ (Error::Unreachable { .. } | Error::Rebuffed { .. })) => {
                    first_failure.get_or_insert(error);
                }
                outcome => return outcome,
            }
        }
        Err(first_failure.unwrap_or(Error::NoAddress))
    }

    /// Of the named topics, or of all.
    pub fn metadata(&mut self, topics: Option<&[String]>) -> Result<MetadataResponse> {
        self.metadata_creating(topics, false)
    }

    fn metadata_creating(&mut self, topics: Option<&[String]>, may_create: bool) -> Result<MetadataResponse> {
        let named = |name: &String| MetadataRequestTopic { name: Some(name.clone()), ..Default::default() };
        let topics = topics.map(|names| names.iter().map(named).collect());
        let request = MetadataRequest { topics, allow_auto_topic_creation: may_create, ..Default::default() };
        let mut response = self.persist(|client| client.ask_any(&request))?;
        self.brokers = response.brokers.iter().map(|it| (it.node_id, address(&it.host, it.port))).collect();
        response.topics.sort_by(|one, other| one.name.cmp(&other.name));
        response.topics.iter_mut().for_each(|topic| topic.partitions.sort_by_key(|it| it.partition_index));
        Ok(response)
    }

    /// It has its partitions in order.
    pub fn topic(&mut self, name: &str, may_create: bool) -> Result<MetadataResponseTopic> {
        let began = Instant::now();
        self.persist(|client| {
            loop {
                let topic = client.metadata_creating(Some(&[name.into()]), may_create)?.topics.pop();
                let topic = topic.ok_or(Error::Unanswered)?;
                if topic.error_code != code::UNKNOWN_TOPIC_OR_PARTITION || began.elapsed() >= NEWS_TIME {
                    return check(topic.error_code).map(|()| topic);
                }
                thread::sleep(RETRY_PAUSE);
            }
        })
    }

    /// Asks the group's coordinator, and again while `read` finds a refusal that may pass.
    pub fn ask_coordinator<R: Request, T>(
        &mut self,
        group: &str,
        request: &R,
        read: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        self.persist(|client| {
            let search = FindCoordinatorRequest { coordinator_keys: vec![group.into()], ..Default::default() };
            let found = client.ask_any(&search)?.coordinators.pop().ok_or(Error::Unanswered)?;
            check_with(found.error_code, found.error_message)?;
            read(client.with(&address(&found.host, found.port), |connection| connection.call(request))?)
        })
    }
}

pub fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}
