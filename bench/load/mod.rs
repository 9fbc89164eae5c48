//! The load generator: a topic with its clients, which can be run again and again.

mod consumer;
mod link;
mod patterns;
mod producer;
mod template;
mod transactions;
mod transactor;

use std::net::SocketAddr;
use std::ops::AddAssign;
use std::time::Duration;

use anyhow::{Result, bail};
use hdrhistogram::Histogram;

use super::client::{Door, PATIENCE};
use super::topic::Topic;
use super::workload::{BACKLOG_READ, BACKLOG_WRITTEN, Pattern, Traffic};
use crate::model::Offset;
use consumer::Consumer;
use producer::Producer;
use transactions::Transactions;

/// A run begins nothing new once it has reached either.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub time: Duration,
    pub bytes: u64,
}

impl Limit {
    pub fn bytes(bytes: u64) -> Self {
        Self { time: Duration::from_hours(24), bytes }
    }
}

/// What was acknowledged or, where there are consumers, received. The bytes are those of whole batches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub records: u64,
    pub bytes: u64,
}

impl AddAssign for Work {
    fn add_assign(&mut self, more: Self) {
        self.records += more.records;
        self.bytes += more.bytes;
    }
}

pub struct Load {
    pub traffic: Traffic,
    topic: Topic,
    producers: Vec<Producer>,
    consumers: Vec<Consumer>,
    /// Transactional traffic has these in the place of producers and consumers.
    transactions: Option<Transactions>,
    /// Those of the last run, in nanoseconds.
    latencies: Histogram<u64>,
}

impl Load {
    /// Creates a topic and connects to it. A backlog is written now.
    pub fn new(address: SocketAddr, traffic: Traffic, topic_settings: &[(&str, String)]) -> Result<Self> {
        Self::through(address, None, traffic, topic_settings)
    }

    /// Likewise, with producers that enter by the door of a broker that is alone.
    pub fn through(
        address: SocketAddr,
        door: Option<&Door>,
        traffic: Traffic,
        topic_settings: &[(&str, String)],
    ) -> Result<Self> {
        let shape = traffic.shape;
        let topic = Topic::create(address, shape.partitions, traffic.replicas, topic_settings)?;
        let latencies = Histogram::new_with_max(PATIENCE.as_nanos() as u64, 3)?;
        if traffic.transactional {
            let transactions = Some(Transactions::open(address, &topic, shape, traffic.pattern != Pattern::Flood)?);
            return Ok(Self { traffic, topic, producers: Vec::new(), consumers: Vec::new(), transactions, latencies });
        }
        let leaders = topic.leaders()?;
        let producers = (0..shape.producers).map(|place| Producer::open(&topic, &leaders, door, shape, place));
        let mut producers = producers.collect::<Result<Vec<_>>>()?;
        let mut consumers = Vec::new();
        if traffic.from_follower {
            consumers.push(Consumer::open_at_follower(&topic)?);
        } else if traffic.pattern != Pattern::Flood {
            let [leader] = leaders.as_slice() else { bail!("a consumer reads from one leader only") };
            let each = shape.partitions / shape.producers;
            for first in (0..shape.partitions).step_by(each) {
                consumers.push(Consumer::open(leader.address, &topic, first..first + each)?);
            }
        }
        match traffic.pattern {
            Pattern::Flood => {}
            Pattern::Paced(_) => consumers[0].start_polling()?,
            Pattern::Backlog => _ = patterns::flood(&mut producers, Limit::bytes(BACKLOG_WRITTEN))?,
        }
        Ok(Self { traffic, topic, producers, consumers, transactions: None, latencies })
    }

    pub fn run(&mut self, limit: Limit) -> Result<Work> {
        self.latencies.reset();
        if let Some(transactions) = &mut self.transactions {
            let Pattern::Paced(interval) = self.traffic.pattern else { return transactions.flood(limit) };
            return transactions.pace(interval.unwrap_or_default(), limit.time, &mut self.latencies);
        }
        match self.traffic.pattern {
            Pattern::Flood => patterns::flood(&mut self.producers, limit),
            Pattern::Paced(interval) => {
                let (producer, consumer) = (&mut self.producers[0], &mut self.consumers[0]);
                patterns::pace(producer, consumer, interval, limit.time, &mut self.latencies)
            }
            Pattern::Backlog => patterns::reread(&mut self.consumers, BACKLOG_READ, limit.time),
        }
    }

    pub fn ask_each_leader_once(&mut self) -> Result<Work> {
        let leaders = self.producers[0].links.len() as u64;
        patterns::flood_requests(&mut self.producers[..1], PATIENCE, leaders)
    }

    /// A quantile of the last run's latencies in seconds, if it took any.
    pub fn latency(&self, quantile: f64) -> Option<f64> {
        (!self.latencies.is_empty()).then(|| self.latencies.value_at_quantile(quantile) as f64 / 1e9)
    }

    pub fn latencies(&self) -> &Histogram<u64> {
        &self.latencies
    }

    pub fn end_offsets(&self) -> Result<Vec<Offset>> {
        self.topic.end_offsets()
    }

    pub fn audit(&mut self) -> Result<()> {
        if let Some(transactions) = &mut self.transactions {
            return transactions.audit(&self.topic);
        }
        let links = || self.producers.iter().flat_map(|producer| &producer.links);
        self.topic.audit(|index| links().map(|link| link.acknowledged()[index]).sum())
    }
}
