//! An application's topology, checked for everything that does not depend on which topics exist.

use super::internal_topics;
use super::tasks::{ID_BYTES_MAX, TaskId};
use crate::cluster::metadata::is_internal;
use crate::coordinator::group::GroupError;
use crate::model::{Map, TopicName};
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::streams_group_heartbeat::{self as wire, CopartitionGroup, Subtopology, TopicInfo};

/// The memory charged for a subtopology, and for a name or a setting in one, besides the text.
const SUBTOPOLOGY_BYTES: usize = 256;
const ENTRY_BYTES: usize = 192;

#[derive(Debug)]
pub struct Topology {
    /// With the subtopologies in the order of [`sort_key`].
    stored: wire::Topology,
    /// For each source topic and repartition topic, the index of the subtopology that reads it.
    readers: Map<String, usize>,
}

/// Sorts numbers by their value.
fn sort_key(id: &str) -> (usize, &str) {
    (id.len(), id)
}

fn names(topics: &[TopicInfo]) -> impl Iterator<Item = &String> {
    topics.iter().map(|topic| &topic.name)
}

/// The topics whose partitions make up the subtopology's tasks.
pub fn inputs(subtopology: &Subtopology) -> impl Iterator<Item = &String> {
    subtopology.source_topics.iter().chain(names(&subtopology.repartition_source_topics))
}

/// Every topic that a topology names. One may be repeated.
pub fn topic_names(topology: &wire::Topology) -> impl Iterator<Item = &String> {
    let subtopologies = topology.subtopologies.iter();
    subtopologies.flat_map(|it| inputs(it).chain(names(&it.state_changelog_topics)).chain(&it.repartition_sink_topics))
}

pub fn check_topic_names(topology: &wire::Topology) -> Result<(), GroupError> {
    topic_names(topology).try_for_each(|name| {
        let problem = match name.parse::<TopicName>() {
            Ok(_) if is_internal(name) => "is one of the broker's internal topics",
            Ok(_) => return Ok(()),
            Err(_) => "is not a valid topic name",
        };
        Err(GroupError::InvalidTopology(format!("{name:.249} {problem}")))
    })
}

impl Topology {
    pub fn parse(mut stored: wire::Topology) -> Result<Self, String> {
        if stored.epoch < 0 {
            return Err("its epoch is negative".into());
        }
        stored.subtopologies.sort_by(|a, b| sort_key(&a.subtopology_id).cmp(&sort_key(&b.subtopology_id)));
        let (mut readers, mut last_id) = (Map::default(), None);
        for (index, subtopology) in stored.subtopologies.iter().enumerate() {
            let id = &subtopology.subtopology_id;
            let is_repeated = last_id.replace(id) == Some(id);
            let checked = if is_repeated { Err("is listed twice") } else { check_subtopology(subtopology) };
            checked.map_err(|problem| format!("the subtopology {id:.200} {problem}"))?;
            if let Some(topic) = inputs(subtopology).find(|&topic| readers.insert(topic.clone(), index).is_some()) {
                return Err(format!("the topic {topic:.249} is read twice"));
            }
        }
        let topology = Self { stored, readers };
        internal_topics::check_sizable(&topology)?;
        Ok(topology)
    }

    pub fn stored(&self) -> &wire::Topology {
        &self.stored
    }

    pub fn epoch(&self) -> i32 {
        self.stored.epoch
    }

    pub fn subtopologies(&self) -> &[Subtopology] {
        &self.stored.subtopologies
    }

    pub fn index_of(&self, subtopology: &str) -> Option<usize> {
        self.subtopologies().binary_search_by_key(&sort_key(subtopology), |it| sort_key(&it.subtopology_id)).ok()
    }

    pub fn reader_of(&self, topic: &str) -> Option<usize> {
        self.readers.get(topic).copied()
    }

    pub fn task_of(&self, topic: &str, partition: i32) -> Option<TaskId> {
        let reader = &self.subtopologies()[self.reader_of(topic)?];
        Some(TaskId { subtopology: (*reader.subtopology_id).into(), partition })
    }

    pub fn input_topics(&self) -> impl Iterator<Item = &String> {
        self.readers.keys()
    }

    /// The repartition topics and changelogs, which the coordinator creates.
    pub fn internal_topics(&self) -> impl Iterator<Item = &TopicInfo> {
        let subtopologies = self.subtopologies().iter();
        subtopologies.flat_map(|it| it.repartition_source_topics.iter().chain(&it.state_changelog_topics))
    }

    pub fn record_bytes(&self) -> usize {
        self.stored.to_versioned(0).len()
    }

    /// Covers the group's copies of the names too, in its topics' sizes and in the list of those that are missing.
    pub fn memory_bytes(&self) -> usize {
        let settings: usize = self.internal_topics().map(|topic| topic.topic_configs.len()).sum();
        let groups: usize = self.subtopologies().iter().map(|it| it.copartition_groups.len()).sum();
        let entries = topic_names(&self.stored).count() + settings + groups;
        SUBTOPOLOGY_BYTES * self.subtopologies().len() + ENTRY_BYTES * entries + 3 * self.record_bytes()
    }
}

fn check_subtopology(subtopology: &Subtopology) -> Result<(), &'static str> {
    let Subtopology { source_topics: sources, repartition_source_topics: repartitions, .. } = subtopology;
    let are_below = |indexes: &[i16], len| indexes.iter().all(|&it| usize::try_from(it).is_ok_and(|it| it < len));
    let is_valid = |group: &CopartitionGroup| {
        are_below(&group.source_topics, sources.len())
            && are_below(&group.repartition_source_topics, repartitions.len())
    };
    let faults = [
        (subtopology.subtopology_id.len() > ID_BYTES_MAX, "has an id of more than 255 bytes"),
        (inputs(subtopology).next().is_none(), "reads no topic"),
        (subtopology.state_changelog_topics.iter().any(|it| it.partitions != 0), "sets a changelog's partition count"),
        (repartitions.iter().any(|it| it.partitions < 0), "has a negative partition count"),
        (!subtopology.copartition_groups.iter().all(is_valid), "copartitions a topic that it does not read"),
    ];
    faults.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, fault)| Err(fault))
}
