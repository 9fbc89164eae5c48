//! The rules for new topics, and for new partitions of a topic.

use std::collections::BTreeMap;

use super::command::Command;
use super::coordinator_topics::is_coordinator_topic;
use super::refusal::each_once;
use super::{Controller, Draft, METADATA_TOPIC, Outcomes, Refusal, broker_config, placement, settings};
use crate::cluster::metadata::{Image, PartitionState, Record, Replicas, Topic};
use crate::config::{Config, Overrides};
use crate::host::Instant;
use crate::model::{BrokerId, NodeId, PartitionId, Set, TopicId, TopicName, Uuid};
use crate::protocol::wire::message;

/// Kafka's limit.
const REQUEST_PARTITIONS_MAX: usize = 10_000;
/// A shard holds at most one partition for each such share of its memory budget.
const MEMORY_PER_PARTITION: usize = 16 << 10;

message! {
    pub struct NewTopic {
        name: String,
        /// -1 means the default, and is required with `assignments`.
        partitions: i32,
        /// Likewise.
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

    pub struct Growth {
        name: String,
        /// How many partitions the topic is to have in all.
        count: i32,
        /// The replicas of each new partition, or `None` to leave that to the controller.
        assignments: Option<Vec<Vec<BrokerId>>>,
    }

    pub struct CreateTopics {
        topics: Vec<NewTopic>,
    }

    pub struct AddPartitions {
        growths: Vec<Growth>,
    }
}

impl NewTopic {
    /// Fills in the explicit defaults of the broker that was asked, which a dedicated controller's file may lack.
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
    type Reply = Outcomes<CreatedTopic>;

    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        let outcomes = controller.create(draft, &self.topics);
        controller.settle_new(now, draft, self.topics.iter().map(|it| it.name.as_str()));
        // The broker that asks may not have heard of the latest node.
        if self.topics.iter().zip(&outcomes).any(|(topic, it)| it.is_ok() && is_coordinator_topic(&topic.name)) {
            controller.grow_coordinator_topics(now, draft);
        }
        Ok(outcomes)
    }
}

impl Command for AddPartitions {
    type Reply = Outcomes<()>;

    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        let outcomes = controller.grow(draft, &self.growths);
        controller.settle_new(now, draft, self.growths.iter().map(|it| it.name.as_str()));
        Ok(outcomes)
    }
}

impl Controller {
    /// Decides one request, and adds the topics that pass to `draft`.
    fn create(&mut self, draft: &mut Draft, topics: &[NewTopic]) -> Outcomes<CreatedTopic> {
        if let Err(refusal) = check_total(topics.iter().map(|topic| self.partition_count(topic).unwrap_or(0))) {
            return vec![Err(refusal); topics.len()];
        }
        let decide = |new: &NewTopic| {
            let topic = self.check(draft.image(), new)?;
            let created = CreatedTopic {
                id: topic.id,
                partitions: topic.partitions.len() as i32,
                replication_factor: topic.partitions[0].replicas.len() as i16,
                configs: topic.configs.clone().into_iter().collect(),
            };
            draft.push(Record::Topic(topic));
            Ok(created)
        };
        each_once(topics, |new| &new.name, decide)
    }

    fn grow(&self, draft: &mut Draft, growths: &[Growth]) -> Outcomes<()> {
        let added = |growth| check_growth(draft.image(), growth).map_or(0, |(_, added)| added);
        if let Err(refusal) = check_total(growths.iter().map(added)) {
            return vec![Err(refusal); growths.len()];
        }
        let decide = |growth: &Growth| {
            let image = draft.image();
            let (topic, added) = check_growth(image, growth)?;
            let factor = topic.partitions[0].replication_factor();
            let layout = match &growth.assignments {
                None => placement::place(image, &topic.partitions, added, factor)?,
                Some(given) if given.len() == added => {
                    check_layout(image, (growth.count - added as i32..).zip(given), factor)?
                }
                Some(given) => {
                    let message = format!("{added} partitions are to be added, but {} are assigned", given.len());
                    return Err(Refusal::InvalidAssignment(message));
                }
            };
            let record = Record::PartitionsAdded(topic.id, self.first_states(image, &topic.name, layout)?);
            draft.push(record);
            Ok(())
        };
        each_once(growths, |growth| &growth.name, decide)
    }

    fn check(&mut self, image: &Image, new: &NewTopic) -> Result<Topic, Refusal> {
        let name = check_name(image, &new.name)?;
        let configs = self.check_configs(image, &name, &new.configs)?;
        let layout = if new.assignments.is_empty() {
            let factor = self.replication_factor(image, new)?;
            placement::place(image, &[], self.partition_count(new)?, factor)?
        } else {
            check_assignments(image, new)?
        };
        let partitions = self.first_states(image, &name, layout)?;
        Ok(Topic { id: Uuid::from_random(self.random.u64(..), self.random.u64(..)), name, configs, partitions })
    }

    fn first_states(
        &self,
        image: &Image,
        name: &TopicName,
        layout: Vec<Replicas>,
    ) -> Result<Vec<PartitionState>, Refusal> {
        self.check_room(image, &layout)?;
        let leader_epoch = image.first_epoch(name);
        let first_state = |replicas: Replicas| {
            // Nothing is committed yet, so an absent replica has all of it.
            let (isr, eligible): (Replicas, Replicas) =
                replicas.iter().copied().partition(|&broker| image.is_live(broker));
            let absent = || Refusal::InvalidAssignment("none of the brokers of a partition is live".into());
            let leader = Some(*isr.first().ok_or_else(absent)?);
            Ok(PartitionState { leader, leader_epoch, replicas, isr, eligible, ..PartitionState::default() })
        };
        layout.into_iter().map(first_state).collect()
    }

    /// Those new partitions that have enough replicas in sync need no eligible ones.
    fn settle_new<'a>(&self, now: Instant, draft: &mut Draft, names: impl Iterator<Item = &'a str>) {
        let mut unsettled = Vec::new();
        for topic in names.collect::<Set<_>>().into_iter().filter_map(|name| draft.image().topic(name)) {
            let waiting = (0..).zip(&topic.partitions).filter(|(_, state)| !state.eligible.is_empty());
            unsettled.extend(waiting.map(|(index, _)| (PartitionId { topic: topic.id, index }, ())));
        }
        self.revise(now, draft, unsettled, |_, ()| {});
    }

    fn check_configs(
        &self,
        image: &Image,
        topic: &TopicName,
        given: &[(String, Option<String>)],
    ) -> Result<Overrides, Refusal> {
        let mut configs = Overrides::new();
        for (name, value) in given {
            let null = || Refusal::InvalidConfig(format!("the topic setting {name:.200} cannot be null"));
            configs.insert(name.clone(), settings::storable(name, value.as_deref().ok_or_else(null)?)?);
        }
        self.topic_settings(image, topic, configs)
    }

    fn partition_count(&self, new: &NewTopic) -> Result<usize, Refusal> {
        match new.partitions {
            _ if !new.assignments.is_empty() => Ok(new.assignments.len()),
            -1 => Ok(self.config.num_partitions.unwrap_or(1) as usize),
            count @ 1.. => Ok(count as usize),
            count => Err(Refusal::InvalidPartitions(format!("a topic needs at least 1 partition, not {count}"))),
        }
    }

    fn replication_factor(&self, image: &Image, new: &NewTopic) -> Result<usize, Refusal> {
        let given = Some(new.replication_factor).filter(|&factor| factor != -1);
        let Some(factor) = given.or(self.config.default_replication_factor) else {
            return self.automatic_replication_factor(image);
        };
        let refusal =
            || Refusal::InvalidReplicationFactor(format!("the replication factor must be at least 1, not {factor}"));
        usize::try_from(factor).ok().filter(|&factor| factor > 0).ok_or_else(refusal)
    }

    fn automatic_replication_factor(&self, image: &Image) -> Result<usize, Refusal> {
        let nodes = image.nodes().len();
        let factor = self.config.automatic_replication_factor(nodes) as usize;
        if factor > nodes {
            return Err(Refusal::InvalidReplicationFactor(format!(
                "by default a topic gets {factor} replicas here, and the number of nodes that have registered as \
                 brokers is {nodes}; start the others, give the topic a replication factor, or set \
                 default.replication.factor"
            )));
        }
        Ok(factor)
    }

    fn check_room(&self, image: &Image, layout: &[Replicas]) -> Result<(), Refusal> {
        let mut counts = BTreeMap::new();
        for &broker in layout.iter().flatten() {
            let most = broker_config::core_memory_bytes(&self.config, image, broker) / MEMORY_PER_PARTITION;
            let count = counts.entry(broker).or_insert_with(|| image.replica_count(broker));
            *count += 1;
            if *count > most {
                return Err(Refusal::Policy(format!(
                    "broker {broker} would hold more than {most} partitions, which is one for each {} KiB of \
                     core.memory.bytes; raise that, or add cores",
                    MEMORY_PER_PARTITION >> 10
                )));
            }
        }
        Ok(())
    }
}

fn check_total(counts: impl Iterator<Item = usize>) -> Result<(), Refusal> {
    match counts.sum() {
        ..=REQUEST_PARTITIONS_MAX => Ok(()),
        total => Err(Refusal::Policy(format!(
            "one request may create {REQUEST_PARTITIONS_MAX} partitions, and this one asks for {total}"
        ))),
    }
}

/// The topic, and how many partitions it is to gain.
fn check_growth<'a>(image: &'a Image, growth: &Growth) -> Result<(&'a Topic, usize), Refusal> {
    let topic = image.topic(&growth.name).ok_or(Refusal::UnknownTopic)?;
    if topic.is_internal() {
        let message = format!("{} cannot grow: its keys would belong to other partitions than hold them", topic.name);
        return Err(Refusal::InvalidTopic(message));
    }
    let (present, wanted) = (topic.partitions.len(), growth.count);
    match i64::from(wanted) - present as i64 {
        added @ 1.. => Ok((topic, added as usize)),
        // Kafka's own words, which clients look for.
        0 => Err(Refusal::InvalidPartitions(format!("Topic already has {present} partition(s)."))),
        _ => Err(Refusal::InvalidPartitions(format!(
            "the topic has {present} partitions, and cannot shrink to {wanted}"
        ))),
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
    if assignments.iter().zip(0..).any(|((index, _), expected)| *index != expected) {
        let message = "the partitions must be numbered from 0, each once and with no gaps";
        return Err(Refusal::InvalidAssignment(message.into()));
    }
    check_layout(image, assignments.iter().map(|(index, brokers)| (*index, brokers)), assignments[0].1.len())
}

fn check_layout<'a>(
    image: &Image,
    assignments: impl Iterator<Item = (i32, &'a Vec<BrokerId>)>,
    factor: usize,
) -> Result<Vec<Replicas>, Refusal> {
    let check = |(index, brokers): (i32, &Vec<BrokerId>)| {
        if brokers.len() != factor {
            return Err("every partition needs the same number of replicas".into());
        }
        check_replicas(image, brokers).map_err(|problem| format!("partition {index}: {problem}"))
    };
    assignments.map(check).collect::<Result<_, String>>().map_err(Refusal::InvalidAssignment)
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
