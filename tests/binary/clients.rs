//! librdkafka's producer and consumer, as the tests use them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::node::Node;

/// Only a broken broker takes this long.
pub const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct DeliveryCounter {
    pub delivered: AtomicUsize,
}

impl ClientContext for DeliveryCounter {}

impl ProducerContext for DeliveryCounter {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.delivered.fetch_add(result.is_ok().into(), Ordering::Relaxed);
    }
}

fn config(node: &Node, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", node.address()).set("reconnect.backoff.max.ms", "200");
    settings.iter().for_each(|&(key, value)| _ = config.set(key, value));
    config
}

pub fn producer(node: &Node, settings: &[(&str, &str)]) -> ThreadedProducer<DeliveryCounter> {
    config(node, settings).set("enable.idempotence", "true").create_with_context(DeliveryCounter::default()).unwrap()
}

/// Waits until `count` records have been acknowledged, and none has failed.
pub fn flush(producer: &ThreadedProducer<DeliveryCounter>, count: usize) {
    producer.flush(TIMEOUT).unwrap();
    assert_eq!(producer.context().delivered.load(Ordering::Relaxed), count);
}

pub fn consumer(node: &Node) -> BaseConsumer {
    config(node, &[("group.id", "unused"), ("enable.auto.commit", "false"), ("check.crcs", "true")]).create().unwrap()
}

/// Reads every record of a topic's first `partitions`, by partition.
pub fn read_all(node: &Node, topic: &str, partitions: i32) -> Vec<Vec<OwnedMessage>> {
    let (consumer, mut assignment, mut total) = (consumer(node), TopicPartitionList::new(), 0);
    for partition in 0..partitions {
        assignment.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        total += consumer.fetch_watermarks(topic, partition, TIMEOUT).unwrap().1;
    }
    consumer.assign(&assignment).unwrap();
    let (mut records, deadline) = (vec![Vec::new(); partitions as usize], Instant::now() + TIMEOUT);
    for _ in 0..total {
        let record = consumer.poll(deadline - Instant::now()).expect("a record is missing").unwrap().detach();
        records[rdkafka::Message::partition(&record) as usize].push(record);
    }
    records
}
