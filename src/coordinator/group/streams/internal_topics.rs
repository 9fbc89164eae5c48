//! Checks a topology against the topics that exist, and sizes its tasks and internal topics (Kafka's
//! InternalTopicManager).
//!
//! The counts must be those that Kafka computes, or an application could not keep the topics that it has.

use std::collections::{BTreeMap, BTreeSet};

use super::topology::{Topology, inputs};
use crate::model::Map;
use crate::protocol::wire::group::streams_group_heartbeat::{CopartitionGroup, Subtopology, TopicInfo};

/// How many names a message lists.
const NAMES_SHOWN: usize = 3;

type PartitionCounts = Map<String, i32>;

#[derive(Debug, PartialEq)]
pub struct Sizes {
    /// For each subtopology.
    pub tasks: Vec<i32>,
    pub internal_topics: PartitionCounts,
}

/// Why a group gets no tasks.
#[derive(Debug, PartialEq)]
pub enum TopicProblem {
    MissingSources(String),
    IncorrectlyPartitioned(String),
    /// Each has its partition count.
    MissingInternal(Vec<TopicInfo>),
}

/// Lists the first few of `items`.
pub fn summary<T: AsRef<str>>(items: impl ExactSizeIterator<Item = T>) -> String {
    let others = items.len().saturating_sub(NAMES_SHOWN);
    let shown: Vec<_> = items.take(NAMES_SHOWN).map(|item| item.as_ref().to_owned()).collect();
    if others == 0 { shown.join(", ") } else { format!("{} and {others} more", shown.join(", ")) }
}

/// Checks that every repartition topic's count follows from the source topics, or is given.
pub fn check_sizable(topology: &Topology) -> Result<(), String> {
    let counts = size_repartition_topics(topology, &|_| Some(1));
    let mut topics = topology
        .subtopologies()
        .iter()
        .flat_map(|it| it.repartition_source_topics.iter().map(|topic| &topic.name).chain(&it.repartition_sink_topics));
    match topics.find(|topic| !counts.contains_key(*topic)) {
        Some(topic) => Err(format!("no source topic leads to the repartition topic {topic:.249}")),
        None => Ok(()),
    }
}

/// `existing` returns a topic's partition count.
pub fn configure(topology: &Topology, existing: &dyn Fn(&str) -> Option<i32>) -> Result<Sizes, TopicProblem> {
    let sources = topology.subtopologies().iter().flat_map(|it| &it.source_topics);
    let missing: BTreeSet<_> = sources.filter(|topic| existing(topic).is_none()).collect();
    if !missing.is_empty() {
        return Err(TopicProblem::MissingSources(summary(missing.into_iter())));
    }
    let mut sizer = Sizer { existing, counts: size_repartition_topics(topology, existing) };
    for subtopology in topology.subtopologies() {
        for group in &subtopology.copartition_groups {
            sizer.copartition(subtopology, group).map_err(TopicProblem::IncorrectlyPartitioned)?;
        }
    }
    let tasks: Vec<_> = topology.subtopologies().iter().map(|it| sizer.task_count(it)).collect();
    for (subtopology, &count) in topology.subtopologies().iter().zip(&tasks) {
        sizer.counts.extend(subtopology.state_changelog_topics.iter().map(|topic| (topic.name.clone(), count)));
    }
    sizer.check_internal_topics(topology)?;
    Ok(Sizes { tasks, internal_topics: sizer.counts })
}

/// A repartition topic without a given count gets the greatest count among its writer's inputs. The subtopologies are
/// visited in order, and round again for those that had no sized input yet. The first writer of a topic decides.
fn size_repartition_topics(topology: &Topology, existing: &dyn Fn(&str) -> Option<i32>) -> PartitionCounts {
    let subtopologies = topology.subtopologies();
    let given = subtopologies.iter().flat_map(|it| &it.repartition_source_topics).filter(|it| it.partitions > 0);
    let mut counts: PartitionCounts = given.map(|topic| (topic.name.clone(), topic.partitions)).collect();
    let (mut to_visit, mut waiting) = (BTreeSet::from_iter(0..subtopologies.len()), BTreeSet::new());
    let mut index = 0;
    while let Some(&next) = to_visit.range(index..).next().or(to_visit.first()) {
        index = next;
        to_visit.remove(&index);
        let Subtopology { source_topics, repartition_source_topics, repartition_sink_topics, .. } =
            &subtopologies[index];
        let repartitioned = repartition_source_topics.iter().filter_map(|topic| counts.get(&topic.name).copied());
        let Some(count) = source_topics.iter().filter_map(|topic| existing(topic)).chain(repartitioned).max() else {
            waiting.insert(index);
            continue;
        };
        for sink in repartition_sink_topics {
            counts.entry(sink.clone()).or_insert(count);
            to_visit.extend(topology.reader_of(sink).and_then(|reader| waiting.take(&reader)));
        }
    }
    counts
}

struct Sizer<'a> {
    existing: &'a dyn Fn(&str) -> Option<i32>,
    /// What the internal topics should have.
    counts: PartitionCounts,
}

impl Sizer<'_> {
    /// What an input topic has, or will have.
    fn count_of(&self, topic: &str) -> i32 {
        (self.existing)(topic).unwrap_or_else(|| self.counts[topic])
    }

    fn task_count(&self, subtopology: &Subtopology) -> i32 {
        inputs(subtopology).map(|topic| self.count_of(topic)).max().expect("a subtopology reads a topic")
    }

    /// Source topics and given counts must agree, and the other topics follow them or else the largest among them.
    fn copartition(&mut self, subtopology: &Subtopology, group: &CopartitionGroup) -> Result<(), String> {
        let sources = group.source_topics.iter().map(|&index| &subtopology.source_topics[index as usize]);
        let repartitions =
            || group.repartition_source_topics.iter().map(|&it| &subtopology.repartition_source_topics[it as usize]);
        let fixed = sources.chain(repartitions().filter(|topic| topic.partitions > 0).map(|topic| &topic.name));
        let fixed: BTreeMap<_, _> = fixed.map(|topic| (topic, self.count_of(topic))).collect();
        if let Some((first, &count)) = fixed.first_key_value()
            && let Some((other, found)) = fixed.iter().find(|&(_, &it)| it != count)
        {
            return Err(format!("{first} has {count} partitions and {other} has {found}, but they are copartitioned"));
        }
        let largest = || repartitions().map(|topic| self.count_of(&topic.name)).max();
        if let Some(count) = fixed.values().next().copied().or_else(largest) {
            self.counts.extend(repartitions().filter(|it| it.partitions == 0).map(|it| (it.name.clone(), count)));
        }
        Ok(())
    }

    fn check_internal_topics(&self, topology: &Topology) -> Result<(), TopicProblem> {
        let mut missing = BTreeMap::new();
        for topic in topology.internal_topics() {
            let (name, partitions) = (&topic.name, self.counts[&topic.name]);
            match (self.existing)(name) {
                Some(found) if found == partitions => {}
                Some(found) => {
                    let detail = format!("{name} has {found} partitions, but the topology needs {partitions}");
                    return Err(TopicProblem::IncorrectlyPartitioned(detail));
                }
                None => _ = missing.insert(name, TopicInfo { partitions, ..topic.clone() }),
            }
        }
        if missing.is_empty() { Ok(()) } else { Err(TopicProblem::MissingInternal(missing.into_values().collect())) }
    }
}
