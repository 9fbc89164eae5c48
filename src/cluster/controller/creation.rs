//! CreateTopics and CreatePartitions in the controller.

use std::collections::BTreeMap;

use super::command::Command;
use super::coordinator_topics::is_coordinator_topic;
use super::error::decide_unique;
use super::placement::CorePicker;
use super::{
    ChangeResults, Controller, ControllerError, METADATA_TOPIC, MetadataDelta, broker_config, placement, settings,
};
use crate::cluster::metadata::{Image, PartitionState, Record, Replicas, Topic};
use crate::config::{Config, Overrides, is_topic_in_peer_version_0};
use crate::host::Instant;
use crate::model::{BrokerId, NodeId, PartitionId, Set, TopicId, TopicName, Uuid};
use crate::protocol::wire::message;

/// Kafka's limit.
const REQUEST_PARTITIONS_MAX: usize = 10_000;
/// A shard holds at most one partition per this many bytes of its memory budget.
const MEMORY_PER_PARTITION: usize = 16 << 10;

message! {
    pub struct NewTopic {
        name: String,
        /// -1 means the default, and is required with `assignments`.
        partitions: i32,
        /// -1 means the default, and is required with `assignments`.
        replication_factor: i16,
        /// The replicas of each partition, or none to leave that to the controller.
        assignments: Vec<(i32, Vec<BrokerId>)>,
        configs: Vec<(String, Option<String>)>,
    }

    pub struct CreatedTopic {
        id: TopicId,
        partitions: i32,
        replication_factor: i16,
        configs: Vec<(String, String)>,
    }

    pub struct NewPartitions {
        name: String,
        /// The topic's total partition count afterwards.
        count: i32,
        /// The replicas of each new partition, or `None` to leave that to the controller.
        assignments: Option<Vec<Vec<BrokerId>>>,
    }

    pub struct CreateTopics {
        topics: Vec<NewTopic>,
    }

    pub struct AddPartitions {
        additions: Vec<NewPartitions>,
    }
}

impl NewTopic {
    /// Fills in the explicit defaults of the broker that received the request, which a dedicated controller's config
    /// may lack.
    pub fn with_defaults_of(mut self, broker: &Config) -> Self {
        if self.assignments.is_empty() && self.partitions == -1 {
            self.partitions = broker.num_partitions.unwrap_or(-1);
        }
        if self.assignments.is_empty() && self.replication_factor == -1 {
            self.replication_factor = broker.default_replication_factor.unwrap_or(-1);
        }
        self
    }
}

impl Command for CreateTopics {
    type Reply = ChangeResults<CreatedTopic>;

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<Self::Reply, ControllerError> {
        let results = controller.create(delta, &self.topics);
        controller.reconcile_new_partitions(now, delta, self.topics.iter().map(|it| it.name.as_str()));
        // The forwarding broker may not know of the newest node yet.
        if self.topics.iter().zip(&results).any(|(topic, it)| it.is_ok() && is_coordinator_topic(&topic.name)) {
            controller.grow_coordinator_topics(now, delta);
        }
        Ok(results)
    }
}

impl Command for AddPartitions {
    type Reply = ChangeResults<()>;

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<Self::Reply, ControllerError> {
        let results = controller.grow(delta, &self.additions);
        controller.reconcile_new_partitions(now, delta, self.additions.iter().map(|it| it.name.as_str()));
        Ok(results)
    }
}

/// The most replicas that a core may be given.
pub(super) fn replicas_max(config: &Config, image: &Image, core: BrokerId) -> usize {
    broker_config::core_memory_bytes(config, image, core) / MEMORY_PER_PARTITION
}

impl Controller {
    /// Decides one request, and adds the valid topics to `delta`.
    fn create(&mut self, delta: &mut MetadataDelta, topics: &[NewTopic]) -> ChangeResults<CreatedTopic> {
        if let Err(error) = check_total(topics.iter().map(|topic| self.partition_count(topic).unwrap_or(0))) {
            return vec![Err(error); topics.len()];
        }
        let decide = |new: &NewTopic| {
            let topic = self.check(delta.image(), new)?;
            if !is_topic_in_peer_version_0(&topic.configs) {
                self.require_peer_version(delta, 1)?;
            }
            let created = CreatedTopic {
                id: topic.id,
                partitions: topic.partitions.len() as i32,
                replication_factor: topic.partitions[0].replicas.len() as i16,
                configs: topic.configs.clone().into_iter().collect(),
            };
            delta.push(Record::Topic(topic));
            Ok(created)
        };
        decide_unique(topics, |new| &new.name, decide)
    }

    fn grow(&self, delta: &mut MetadataDelta, additions: &[NewPartitions]) -> ChangeResults<()> {
        let added = |addition| check_new_partitions(delta.image(), addition).map_or(0, |(_, added)| added);
        if let Err(error) = check_total(additions.iter().map(added)) {
            return vec![Err(error); additions.len()];
        }
        let decide = |addition: &NewPartitions| {
            let image = delta.image();
            let (topic, added) = check_new_partitions(image, addition)?;
            let factor = topic.partitions[0].replication_factor();
            let layout = match &addition.assignments {
                None => placement::place(image, &topic.partitions, added, factor)?,
                Some(given) if given.len() == added => {
                    check_layout(image, &topic.partitions, (addition.count - added as i32..).zip(given), factor)?
                }
                Some(given) => {
                    let message = format!("{added} partitions are to be added, but {} are assigned", given.len());
                    return Err(ControllerError::InvalidAssignment(message));
                }
            };
            let record = Record::PartitionsAdded(topic.id, self.initial_states(image, &topic.name, layout)?);
            delta.push(record);
            Ok(())
        };
        decide_unique(additions, |addition| &addition.name, decide)
    }

    fn check(&mut self, image: &Image, new: &NewTopic) -> Result<Topic, ControllerError> {
        let name = check_name(image, &new.name)?;
        let configs = self.check_configs(image, &name, &new.configs)?;
        let layout = if new.assignments.is_empty() {
            let factor = self.replication_factor(image, new)?;
            placement::place(image, &[], self.partition_count(new)?, factor)?
        } else {
            check_assignments(image, new)?
        };
        let partitions = self.initial_states(image, &name, layout)?;
        Ok(Topic { id: Uuid::from_random(self.random.u64(..), self.random.u64(..)), name, configs, partitions })
    }

    fn initial_states(
        &self,
        image: &Image,
        name: &TopicName,
        layout: Vec<Replicas>,
    ) -> Result<Vec<PartitionState>, ControllerError> {
        self.check_capacity(image, &layout)?;
        let leader_epoch = image.first_epoch(name);
        let initial_state = |replicas: Replicas| {
            // Nothing is committed yet, so an offline replica lacks nothing and goes into the ELR.
            let (isr, elr): (Replicas, Replicas) = replicas.iter().copied().partition(|&broker| image.is_live(broker));
            let absent = || ControllerError::InvalidAssignment("none of the brokers of a partition is live".into());
            let leader = Some(*isr.first().ok_or_else(absent)?);
            Ok(PartitionState { leader, leader_epoch, replicas, isr, elr, ..PartitionState::default() })
        };
        layout.into_iter().map(initial_state).collect()
    }

    /// Clears the ELR of new partitions whose ISR is large enough.
    fn reconcile_new_partitions<'a>(
        &self,
        now: Instant,
        delta: &mut MetadataDelta,
        names: impl Iterator<Item = &'a str>,
    ) {
        let mut with_elr = Vec::new();
        for topic in names.collect::<Set<_>>().into_iter().filter_map(|name| delta.image().topic(name)) {
            let waiting = (0..).zip(&topic.partitions).filter(|(_, state)| !state.elr.is_empty());
            with_elr.extend(waiting.map(|(index, _)| (PartitionId { topic: topic.id, index }, ())));
        }
        self.change_partitions(now, delta, with_elr, |_, ()| {});
    }

    fn check_configs(
        &self,
        image: &Image,
        topic: &TopicName,
        given: &[(String, Option<String>)],
    ) -> Result<Overrides, ControllerError> {
        let mut configs = Overrides::new();
        for (name, value) in given {
            let null = || ControllerError::InvalidConfig(format!("the topic setting {name:.200} cannot be null"));
            configs.insert(name.clone(), settings::storable(name, value.as_deref().ok_or_else(null)?)?);
        }
        self.topic_settings(image, topic, configs)
    }

    fn partition_count(&self, new: &NewTopic) -> Result<usize, ControllerError> {
        match new.partitions {
            _ if !new.assignments.is_empty() => Ok(new.assignments.len()),
            -1 => Ok(self.config.num_partitions.unwrap_or(1) as usize),
            count @ 1.. => Ok(count as usize),
            count => {
                Err(ControllerError::InvalidPartitions(format!("a topic needs at least 1 partition, not {count}")))
            }
        }
    }

    fn replication_factor(&self, image: &Image, new: &NewTopic) -> Result<usize, ControllerError> {
        let given = Some(new.replication_factor).filter(|&factor| factor != -1);
        let Some(factor) = given.or(self.config.default_replication_factor) else {
            return self.automatic_replication_factor(image);
        };
        let error = || {
            ControllerError::InvalidReplicationFactor(format!(
                "the replication factor must be at least 1, not {factor}"
            ))
        };
        usize::try_from(factor).ok().filter(|&factor| factor > 0).ok_or_else(error)
    }

    fn automatic_replication_factor(&self, image: &Image) -> Result<usize, ControllerError> {
        let nodes = image.nodes().len();
        let factor = self.config.automatic_replication_factor(nodes) as usize;
        if factor > nodes {
            return Err(ControllerError::InvalidReplicationFactor(format!(
                "by default a topic gets {factor} replicas here, and the number of nodes that have registered as \
                 brokers is {nodes}; start the others, give the topic a replication factor, or set \
                 default.replication.factor"
            )));
        }
        Ok(factor)
    }

    fn check_capacity(&self, image: &Image, layout: &[Replicas]) -> Result<(), ControllerError> {
        let mut counts = BTreeMap::new();
        for &broker in layout.iter().flatten() {
            let most = replicas_max(&self.config, image, broker);
            let count = counts.entry(broker).or_insert_with(|| image.replica_count(broker));
            *count += 1;
            if *count > most {
                return Err(ControllerError::Policy(format!(
                    "core {} of node {} would hold more than {most} partitions, which is one for each {} KiB of \
                     core.memory.bytes; raise that, or add cores",
                    broker.shard,
                    broker.node,
                    MEMORY_PER_PARTITION >> 10
                )));
            }
        }
        Ok(())
    }
}

fn check_total(counts: impl Iterator<Item = usize>) -> Result<(), ControllerError> {
    match counts.sum() {
        ..=REQUEST_PARTITIONS_MAX => Ok(()),
        total => Err(ControllerError::Policy(format!(
            "one request may create {REQUEST_PARTITIONS_MAX} partitions, and this one asks for {total}"
        ))),
    }
}

/// Returns the topic and the number of partitions to add.
fn check_new_partitions<'a>(image: &'a Image, addition: &NewPartitions) -> Result<(&'a Topic, usize), ControllerError> {
    let topic = image.topic(&addition.name).ok_or(ControllerError::UnknownTopic)?;
    if topic.is_internal() {
        let message = format!("{} cannot grow: its keys would map to different partitions", topic.name);
        return Err(ControllerError::InvalidTopic(message));
    }
    let (present, wanted) = (topic.partitions.len(), addition.count);
    match i64::from(wanted) - present as i64 {
        added @ 1.. => Ok((topic, added as usize)),
        // Kafka's exact message, which clients match on.
        0 => Err(ControllerError::InvalidPartitions(format!("Topic already has {present} partition(s)."))),
        _ => Err(ControllerError::InvalidPartitions(format!(
            "the topic has {present} partitions, and cannot shrink to {wanted}"
        ))),
    }
}

fn check_name(image: &Image, name: &str) -> Result<TopicName, ControllerError> {
    if name == METADATA_TOPIC {
        return Err(ControllerError::InvalidRequest(format!("the name {METADATA_TOPIC} is reserved")));
    }
    let name = name.parse::<TopicName>().map_err(|bad| ControllerError::InvalidTopic(bad.to_string()))?;
    if image.topic(name.as_str()).is_some() {
        // Kafka's exact message, which scripts and clients match on.
        return Err(ControllerError::TopicExists(format!("Topic '{name}' already exists.")));
    }
    match image.colliding_topic(&name) {
        Some(other) => Err(ControllerError::InvalidTopic(format!(
            "{name} collides with the topic {other}: '.' and '_' count as one"
        ))),
        None => Ok(name),
    }
}

fn check_assignments(image: &Image, new: &NewTopic) -> Result<Vec<Replicas>, ControllerError> {
    if (new.partitions, new.replication_factor) != (-1, -1) {
        let message = "with an assignment, the number of partitions and the replication factor must both be -1";
        return Err(ControllerError::InvalidRequest(message.into()));
    }
    let mut assignments: Vec<_> = new.assignments.iter().collect();
    assignments.sort_by_key(|(index, _)| index);
    if assignments.iter().zip(0..).any(|((index, _), expected)| *index != expected) {
        let message = "the partitions must be numbered from 0, each once and with no gaps";
        return Err(ControllerError::InvalidAssignment(message.into()));
    }
    check_layout(image, &[], assignments.iter().map(|(index, brokers)| (*index, brokers)), assignments[0].1.len())
}

fn check_layout<'a>(
    image: &Image,
    present: &[PartitionState],
    assignments: impl Iterator<Item = (i32, &'a Vec<BrokerId>)>,
    factor: usize,
) -> Result<Vec<Replicas>, ControllerError> {
    let mut cores = CorePicker::new(image, present);
    let check = |(index, brokers): (i32, &Vec<BrokerId>)| {
        if brokers.len() != factor {
            return Err("every partition needs the same number of replicas".into());
        }
        broker_config::check_uncordoned(image, brokers, &[])
            .and_then(|()| check_replicas(image, &cores.pick(brokers, &[])))
            .map_err(|problem| format!("partition {index}: {problem}"))
    };
    assignments.map(check).collect::<Result<_, String>>().map_err(ControllerError::InvalidAssignment)
}

pub(super) fn check_replicas(image: &Image, brokers: &[BrokerId]) -> Result<Replicas, String> {
    if brokers.is_empty() {
        return Err("a partition needs at least 1 replica".into());
    }
    let mut nodes: Vec<NodeId> = Vec::new();
    for broker in brokers {
        let node = image.node_with(*broker).ok_or_else(|| format!("there is no broker {broker}"))?.id;
        if nodes.contains(&node) {
            return Err(format!("two replicas are on node {node}"));
        }
        nodes.push(node);
    }
    Ok(brokers.into())
}
