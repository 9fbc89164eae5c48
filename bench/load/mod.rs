//! The load generator: a topic with its clients, which can be run again and again.

mod consumer;
mod patterns;
mod producer;
mod template;

use std::net::SocketAddr;
use std::ops::AddAssign;
use std::time::Duration;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;

use super::client::{Connection, PATIENCE, Topic};
use super::workload::{BACKLOG_READ, BACKLOG_WRITTEN, Pattern, Traffic};
use crate::model::Offset;
use consumer::Consumer;
use producer::Producer;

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
    address: SocketAddr,
    topic: Topic,
    producers: Vec<Producer>,
    consumers: Vec<Consumer>,
    /// Those of the last run, in nanoseconds.
    latencies: Histogram<u64>,
}

impl Load {
    /// Creates a topic and connects to it. A backlog is written now.
    pub fn new(address: SocketAddr, traffic: Traffic, topic_settings: &[(&str, String)]) -> Result<Self> {
        let shape = traffic.shape;
        let topic = Connection::open(address)?.create_topic(shape.partitions, topic_settings)?;
        let producers = (0..shape.connections).map(|place| Producer::open(address, &topic, shape, place));
        let mut producers = producers.collect::<Result<Vec<_>>>()?;
        let mut consumers = Vec::new();
        if traffic.pattern != Pattern::Flood {
            let each = shape.partitions / shape.connections;
            for first in (0..shape.partitions).step_by(each) {
                consumers.push(Consumer::open(address, &topic, first..first + each)?);
            }
        }
        match traffic.pattern {
            Pattern::Flood => {}
            Pattern::Paced(_) => consumers[0].start_polling()?,
            Pattern::Backlog => _ = patterns::flood(&mut producers, Limit::bytes(BACKLOG_WRITTEN))?,
        }
        let latencies = Histogram::new_with_max(PATIENCE.as_nanos() as u64, 3)?;
        Ok(Self { traffic, address, topic, producers, consumers, latencies })
    }

    pub fn run(&mut self, limit: Limit) -> Result<Work> {
        self.latencies.reset();
        match self.traffic.pattern {
            Pattern::Flood => patterns::flood(&mut self.producers, limit),
            Pattern::Paced(interval) => {
                let (producer, consumer) = (&mut self.producers[0], &mut self.consumers[0]);
                patterns::pace(producer, consumer, interval, limit.time, &mut self.latencies)
            }
            Pattern::Backlog => patterns::reread(&mut self.consumers, BACKLOG_READ, limit.time),
        }
    }

    /// A quantile of the last run's latencies in seconds, if it took any.
    pub fn latency(&self, quantile: f64) -> Option<f64> {
        (!self.latencies.is_empty()).then(|| self.latencies.value_at_quantile(quantile) as f64 / 1e9)
    }

    pub fn latencies(&self) -> &Histogram<u64> {
        &self.latencies
    }

    pub fn end_offsets(&self) -> Result<Vec<Offset>> {
        Connection::open(self.address)?.end_offsets(&self.topic)
    }

    /// Checks that each partition ends where its acknowledged records do.
    pub fn audit(&self) -> Result<()> {
        let ends = self.end_offsets()?;
        ensure!(ends.len() == self.topic.partitions, "ListOffsets was answered for only {} partitions", ends.len());
        for (index, end) in ends.into_iter().enumerate() {
            let records: i64 = self.producers.iter().map(|producer| producer.acknowledged()[index]).sum();
            ensure!(
                end.0 == records,
                "partition {index} ends at offset {end}, but {records} records were acknowledged"
            );
        }
        Ok(())
    }
}
