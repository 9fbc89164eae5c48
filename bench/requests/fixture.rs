//! A connection to a standalone broker, and the topics, groups, transactional ids and users that the requests name.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringmill::internal::wire::Request;

use super::{groups, name_of, security, transactions};
use crate::broker::Endpoint;
use crate::client::{self, Connection, SecuredListener, TIMEOUT};
use crate::load::{Load, Pace, Plan};
use crate::topic::Topic;
use crate::traffic::Traffic;

/// A request that creates or alters things names one for each ten of the size.
const ALTERED_DIVISOR: usize = 10;
const RETRY_BACKOFF: Duration = Duration::from_micros(200);

pub struct Fixture {
    connection: Connection,
    pub secured_listener: SecuredListener,
    pub requests_sent: u64,
    /// It has as many partitions as the size, each with a record of an idempotent producer.
    pub topic: Topic,
    /// Topics of one partition, [`Self::altered`] in number.
    pub small_topics: Vec<Topic>,
    names_taken: usize,
}

impl Fixture {
    /// Creates `size` partitions, groups, transactional ids, ACLs, quotas and users.
    pub fn create(endpoint: &Endpoint, size: usize) -> Result<Self> {
        let mut load = Load::new(endpoint.address, &Traffic { partitions: size, batches: size, ..Traffic::default() })?;
        load.run(Plan::new(Pace::Once, Duration::ZERO))?;
        let small_topics = (0..size.div_ceil(ALTERED_DIVISOR)).map(|_| Topic::create(endpoint.address, 1, 1, &[]));
        let mut fixture = Self {
            connection: client::connect_with(endpoint.address, transactions::VERSION_LIMITS)?,
            secured_listener: endpoint.secured_listener.clone().context("the broker has no SASL listener")?,
            requests_sent: 0,
            topic: load.topic()?.clone(),
            small_topics: small_topics.collect::<Result<_>>()?,
            names_taken: 0,
        };
        groups::populate(&mut fixture)?;
        transactions::populate(&mut fixture)?;
        security::populate(&mut fixture)?;
        Ok(fixture)
    }

    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.requests_sent += 1;
        Ok(self.connection.call(request)?)
    }

    /// Sends a request again while `must_retry`. The retries add to its cost, and do not count as requests.
    pub fn call_retrying<R: Request>(
        &mut self,
        request: &R,
        must_retry: impl Fn(&R::Response) -> bool,
    ) -> Result<R::Response> {
        let (mut response, start) = (self.call(request)?, Instant::now());
        while must_retry(&response) {
            ensure!(start.elapsed() < TIMEOUT, "{} has been retried for {TIMEOUT:?}", name_of(request));
            thread::sleep(RETRY_BACKOFF);
            response = self.connection.call(request)?;
        }
        Ok(response)
    }

    pub fn size(&self) -> usize {
        self.topic.partitions
    }

    pub fn altered(&self) -> usize {
        self.small_topics.len()
    }

    /// The name and the partitions of the topic.
    pub fn partitions(&self) -> (String, Vec<i32>) {
        (self.topic.name.clone(), (0..self.size() as i32).collect())
    }

    /// The names of the groups, and also of the transactional ids and the users.
    pub fn names(&self) -> Vec<String> {
        (0..self.size()).map(|number| format!("name-{number}")).collect()
    }

    /// A name that nothing has yet.
    pub fn new_name(&mut self) -> String {
        self.names_taken += 1;
        format!("new-{}", self.names_taken)
    }
}
