//! An idempotent producer for one partition, which retries at once and follows leader changes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringmill::internal::wire::code::{self, Code};
use ringmill::internal::wire::produce::ProduceRequest;
use ringmill::internal::{BatchBuilder, ProducerEpoch, ProducerId, Sequence};

use crate::client::{self, Connection, TIMEOUT, eventually, resolve, wall_time};
use crate::topic::Topic;

/// From one record to the next, unless its acknowledgement takes longer. The nodes' CPU stays free for the failover.
const INTERVAL: Duration = Duration::from_millis(5);
/// The errors of a partition whose leader is changing. Kafka's own producer retries them all.
const RETRIABLE: [Code; 9] = [
    code::UNKNOWN_TOPIC_OR_PARTITION,
    code::LEADER_NOT_AVAILABLE,
    code::NOT_LEADER_OR_FOLLOWER,
    code::REQUEST_TIMED_OUT,
    code::NOT_ENOUGH_REPLICAS,
    code::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    code::KAFKA_STORAGE_ERROR,
    code::FENCED_LEADER_EPOCH,
    code::UNKNOWN_LEADER_EPOCH,
];

pub struct Writer<'a> {
    topic: &'a Topic,
    partition: usize,
    nodes: &'a [SocketAddr],
    request_timeout: Duration,
    producer: (ProducerId, ProducerEpoch),
    leader: KnownLeader,
    connections: BTreeMap<SocketAddr, Connection>,
}

#[derive(Clone, Copy)]
struct KnownLeader {
    address: SocketAddr,
    epoch: i32,
}

enum Attempt {
    Stored {
        offset: i64,
    },
    /// The reply may have named the new leader (KIP-951).
    Failed {
        cause: anyhow::Error,
        hint: Option<KnownLeader>,
    },
}

impl<'a> Writer<'a> {
    pub fn new(topic: &'a Topic, partition: usize, nodes: &'a [SocketAddr], request_timeout: Duration) -> Result<Self> {
        let placement = topic.placement()?;
        let leader =
            KnownLeader { address: placement.leader(partition)?, epoch: placement.partitions[partition].leader_epoch };
        let producer = client::init_producer(&mut client::connect(leader.address)?)?;
        let connect = |&node| Ok((node, eventually(|| client::connect_with_timeout(node, request_timeout))?));
        let connections = nodes.iter().map(connect).collect::<Result<_>>()?;
        Ok(Self { topic, partition, nodes, request_timeout, producer, leader, connections })
    }

    /// Writes until a record is acknowledged after `until`. Returns the acknowledgement times, of which there is at
    /// least one.
    pub fn run(mut self, until: &OnceLock<Instant>) -> Result<Vec<Instant>> {
        let (partition, mut times) = (self.partition, Vec::new());
        while times.last().zip(until.get()).is_none_or(|(last, until)| last < until) {
            let (start, number) = (Instant::now(), times.len());
            let offset = self.store(&self.request(number)).with_context(|| format!("partition {partition}"))?;
            times.push(Instant::now());
            // A lost or duplicated record would shift this offset.
            ensure!(offset == number as i64, "record {number} of partition {partition} got offset {offset}");
            thread::sleep(INTERVAL.saturating_sub(start.elapsed()));
        }
        Ok(times)
    }

    fn request(&self, number: usize) -> ProduceRequest {
        let (mut builder, mut value) = (BatchBuilder::default(), [0; 200]);
        fastrand::fill(&mut value);
        builder.producer(self.producer.0, self.producer.1, Sequence(number as i32));
        builder.record(wall_time(), None, Some(&value));
        self.topic.produce([(self.partition, builder.build())].into_iter())
    }

    /// Sends the same batch until it is acknowledged, and returns its offset.
    fn store(&mut self, request: &ProduceRequest) -> Result<i64> {
        let (start, mut failures) = (Instant::now(), 0);
        loop {
            let hint = match self.attempt(request)? {
                Attempt::Stored { offset } => return Ok(offset),
                Attempt::Failed { hint, .. } if start.elapsed() < TIMEOUT => hint,
                Attempt::Failed { cause, .. } => return Err(cause.context(format!("no write for {TIMEOUT:?}"))),
            };
            failures += 1;
            let known = self.leader.epoch;
            let is_newer = |lead: &KnownLeader| lead.epoch > known;
            match hint.filter(is_newer).or_else(|| self.ask_for_leader(failures).filter(is_newer)) {
                Some(leader) => self.leader = leader,
                // Retries cost the nodes' CPU, so they back off while no new leader is known. That adds at most 2%.
                None => thread::sleep((start.elapsed() / 50).max(Duration::from_millis(1))),
            }
        }
    }

    fn attempt(&mut self, request: &ProduceRequest) -> Result<Attempt> {
        let response = match self.with_connection(self.leader.address, |connection| Ok(connection.call(request)?)) {
            Err(cause) if client::is_disconnect(&cause) => return Ok(Attempt::Failed { cause, hint: None }),
            response => response?,
        };
        let answer = response.responses.iter().flat_map(|topic| &topic.partition_responses).next();
        let answer = answer.context("Produce was answered with no partition")?;
        if answer.error_code == code::NONE {
            return Ok(Attempt::Stored { offset: answer.base_offset });
        }
        let cause = anyhow!("Produce was answered with error code {}", answer.error_code);
        if !RETRIABLE.contains(&answer.error_code) {
            bail!(cause);
        }
        let named = response.node_endpoints.iter().find(|node| node.node_id == answer.current_leader.leader_id);
        let address = named.map(|node| resolve(&node.host, node.port)).transpose()?;
        let hint = address.map(|address| KnownLeader { address, epoch: answer.current_leader.leader_epoch });
        Ok(Attempt::Failed { cause, hint })
    }

    /// Asks the nodes in turn, except the one that has just failed.
    fn ask_for_leader(&mut self, turn: usize) -> Option<KnownLeader> {
        let node = *self.nodes.iter().filter(|&&node| node != self.leader.address).cycle().nth(turn)?;
        let topic = self.topic;
        let placement = self.with_connection(node, |connection| topic.placement_by(connection)).ok()?;
        Some(KnownLeader {
            address: placement.leader(self.partition).ok()?,
            epoch: placement.partitions[self.partition].leader_epoch,
        })
    }

    /// A connection is kept until something on it fails.
    fn with_connection<T>(&mut self, node: SocketAddr, act: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let connection = match self.connections.entry(node) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(client::connect_with_timeout(node, self.request_timeout)?),
        };
        act(connection).inspect_err(|_| _ = self.connections.remove(&node))
    }
}
