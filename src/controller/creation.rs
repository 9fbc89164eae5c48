//! The rules for new topics.

use std::collections::BTreeMap;

use super::draft::Draft;
use super::placement::{self, Replicas};
use super::{CreatedTopic, METADATA_TOPIC, NewTopic, Refusal};
use crate::config::{Config, TopicConfig};
use crate::metadata::{Image, PartitionState, Record, Topic};
use crate::model::{BrokerId, LeaderEpoch, Map, NodeId, TopicId, TopicName};

/// Kafka's limit.
const REQUEST_PARTITIONS_MAX: usize = 10_000;
/// A shard holds at most one partition for each such share of its memory budget.
const MEMORY_PER_PARTITION: usize = 16 << 10;

pub struct Rules {
    default_partitions: i32,
    default_replication_factor: i16,
    topic_defaults: TopicConfig,
    shard_partitions_max: usize,
}

impl Rules {
    pub fn new(config: &Config) -> Self {
        Self {
            default_partitions: config.num_partitions,
            default_replication_factor: config.default_replication_factor,
            topic_defaults: config.topic_defaults.clone(),
            shard_partitions_max: config.core_memory_bytes / MEMORY_PER_PARTITION,
        }
    }

    /// Decides one request, and adds the topics that pass to `draft`.
    pub fn create(
        &self,
        draft: &mut Draft,
        topics: &[NewTopic],
        mut new_id: impl FnMut() -> TopicId,
    ) -> Vec<Result<CreatedTopic, Refusal>> {
        let total: usize = topics.iter().map(|topic| self.partition_count(topic).unwrap_or(0)).sum();
        if total > REQUEST_PARTITIONS_MAX {
            let message =
                format!("one request may create {REQUEST_PARTITIONS_MAX} partitions, and this one asks for {total}");
            return vec![Err(Refusal::Policy(message)); topics.len()];
        }
        let mut mentions = Map::<&str, usize>::default();
        for topic in topics {
            *mentions.entry(&topic.name).or_default() += 1;
        }
        let decide = |new: &NewTopic| {
            if mentions[new.name.as_str()] > 1 {
                return Err(Refusal::InvalidRequest("the request names this topic more than once".into()));
            }
            let topic = self.check(draft.image(), new, new_id())?;
            let created = CreatedTopic {
                id: topic.id,
                partitions: topic.partitions.len() as i32,
                replication_factor: topic.partitions[0].replicas.len() as i16,
                configs: topic.configs.clone(),
            };
            draft.push(Record::Topic(topic));
            Ok(created)
        };
        topics.iter().map(decide).collect()
    }

    fn check(&self, image: &Image, new: &NewTopic, id: TopicId) -> Result<Topic, Refusal> {
        let name = check_name(image, &new.name)?;
        let configs = self.check_configs(&new.configs)?;
        let layout = if new.assignments.is_empty() {
            let factor = self.replication_factor(image, new)?;
            placement::place(image, self.partition_count(new)?, factor)
        } else {
            check_assignments(image, new)?
        };
        self.check_room(image, &layout)?;
        let first_state = |replicas: Replicas| PartitionState {
            leader: Some(replicas[0]),
            leader_epoch: LeaderEpoch(0),
            isr: replicas.clone(),
            replicas,
        };
        Ok(Topic { id, name, configs, partitions: layout.into_iter().map(first_state).collect() })
    }

    fn check_configs(&self, given: &[(String, Option<String>)]) -> Result<BTreeMap<String, String>, Refusal> {
        let mut configs = BTreeMap::new();
        for (name, value) in given {
            let null = || Refusal::InvalidConfig(format!("the topic setting {name:.200} cannot be null"));
            configs.insert(name.clone(), value.as_deref().ok_or_else(null)?.trim().to_owned());
        }
        let overrides = configs.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        self.topic_defaults.with_overrides(overrides).map_err(|error| Refusal::InvalidConfig(error.to_string()))?;
        Ok(configs)
    }

    fn partition_count(&self, new: &NewTopic) -> Result<usize, Refusal> {
        match new.partitions {
            _ if !new.assignments.is_empty() => Ok(new.assignments.len()),
            -1 => Ok(self.default_partitions as usize),
            count @ 1.. => Ok(count as usize),
            count => Err(Refusal::InvalidPartitions(format!("a topic needs at least 1 partition, not {count}"))),
        }
    }

    fn replication_factor(&self, image: &Image, new: &NewTopic) -> Result<usize, Refusal> {
        let factor =
            if new.replication_factor == -1 { self.default_replication_factor } else { new.replication_factor };
        let nodes = image.nodes().len();
        match usize::try_from(factor) {
            Ok(0) | Err(_) => Err(format!("the replication factor must be at least 1, not {factor}")),
            Ok(factor) if factor > nodes => Err(format!(
                "a replication factor of {factor} needs as many nodes, and the cluster has {nodes}; the cores of a \
                 node appear as brokers, but count as one"
            )),
            Ok(factor) => Ok(factor),
        }
        .map_err(Refusal::InvalidReplicationFactor)
    }

    fn check_room(&self, image: &Image, layout: &[Replicas]) -> Result<(), Refusal> {
        let mut counts = BTreeMap::new();
        for &broker in layout.iter().flatten() {
            let count = counts.entry(broker).or_insert_with(|| image.replica_count(broker));
            *count += 1;
            if *count > self.shard_partitions_max {
                return Err(Refusal::Policy(format!(
                    "broker {broker} would hold more than {} partitions, which is one for each {} KiB of \
                     core.memory.bytes; raise that, or add cores",
                    self.shard_partitions_max,
                    MEMORY_PER_PARTITION >> 10
                )));
            }
        }
        Ok(())
    }
}

fn check_name(image: &Image, name: &str) -> Result<TopicName, Refusal> {
    if name == METADATA_TOPIC {
        return Err(Refusal::InvalidRequest(format!("the name {METADATA_TOPIC} is reserved")));
    }
    let name = name.parse::<TopicName>().map_err(|bad| Refusal::InvalidTopic(bad.to_string()))?;
    if image.topic(name.as_str()).is_some() {
        // Scripts and clients look for Kafka's own words here.
        return Err(Refusal::TopicExists(format!("Topic '{name}' already exists.")));
    }
    match image.colliding_topic(&name) {
        Some(other) => {
            Err(Refusal::InvalidTopic(format!("{name} collides with the topic {other}: '.' and '_' count as one")))
        }
        None => Ok(name),
    }
}

fn check_assignments(image: &Image, new: &NewTopic) -> Result<Vec<Replicas>, Refusal> {
    if (new.partitions, new.replication_factor) != (-1, -1) {
        let message = "with an assignment, the number of partitions and the replication factor must both be -1";
        return Err(Refusal::InvalidRequest(message.into()));
    }
    let mut assignments: Vec<_> = new.assignments.iter().collect();
    assignments.sort_by_key(|(index, _)| index);
    let factor = assignments[0].1.len();
    let check = |((index, brokers), expected): (&(i32, Vec<BrokerId>), i32)| {
        if *index != expected {
            return Err("the partitions must be numbered from 0, each once and with no gaps".into());
        }
        if brokers.is_empty() || brokers.len() != factor {
            return Err("every partition needs the same number of replicas, and at least 1".into());
        }
        check_replicas(image, brokers).map_err(|problem| format!("partition {index}: {problem}"))
    };
    assignments.into_iter().zip(0..).map(check).collect::<Result<_, String>>().map_err(Refusal::InvalidAssignment)
}

fn check_replicas(image: &Image, brokers: &[BrokerId]) -> Result<Replicas, String> {
    let mut nodes: Vec<NodeId> = Vec::new();
    for broker in brokers {
        let exists = broker.split().filter(|&(node, shard)| image.node(node).is_some_and(|node| shard.0 < node.cores));
        let (node, _) = exists.ok_or_else(|| format!("there is no broker {broker}"))?;
        if nodes.contains(&node) {
            return Err(format!("two replicas are on node {node}"));
        }
        nodes.push(node);
    }
    Ok(brokers.into())
}
