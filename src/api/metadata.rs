//! Metadata, which also creates the topics that it is asked about if it may.

use super::code::{self, Code};
use super::{Call, Handler, routing};
use crate::config::Config;
use crate::controller::{NewTopic, Refusal};
use crate::group::{OFFSETS_TOPIC, offsets_topic};
use crate::metadata::{Image, PartitionState, Topic};
use crate::model::{BrokerId, Set, TopicId, TopicName};
use crate::wire::leader::NodeEndpoint;
use crate::wire::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseBroker, MetadataResponsePartition,
    MetadataResponseTopic,
};

/// Everything that Kafka's ACLs can allow on a topic, as a bit for each operation's code. Nothing is forbidden here.
pub const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

impl Handler for MetadataRequest {
    async fn handle(self, call: &mut Call) -> MetadataResponse {
        let image = call.api.broker.image();
        let is_by_id = |topic: &MetadataRequestTopic| topic.topic_id != TopicId::ZERO;
        let mut topics = match self.topics.filter(|topics| call.version > 0 || !topics.is_empty()) {
            None => image.topics().map(|topic| describe(topic)).collect(),
            Some(asked) if call.version < 12 && asked.iter().any(|topic| is_by_id(topic) || topic.name.is_none()) => {
                asked.into_iter().map(|topic| refuse(topic.name, code::INVALID_REQUEST)).collect()
            }
            Some(asked) if asked.iter().any(is_by_id) => {
                by_id(&image, asked.into_iter().filter(is_by_id).map(|topic| topic.topic_id).collect())
            }
            Some(asked) => {
                let names = asked.into_iter().map(|topic| topic.name.unwrap_or_default()).collect();
                by_name(call, &image, names, self.allow_auto_topic_creation).await
            }
        };
        if self.include_topic_authorized_operations {
            topics.iter_mut().for_each(|topic| topic.topic_authorized_operations = TOPIC_OPERATIONS);
        }
        let mut response = MetadataResponse {
            brokers: brokers(&image, &call.caller.listener),
            cluster_id: Some(image.cluster_id().to_string()),
            // Every broker takes admin requests.
            controller_id: call.api.broker.id.0,
            topics,
            ..Default::default()
        };
        if self.include_cluster_authorized_operations {
            response.cluster_authorized_operations = CLUSTER_OPERATIONS;
        }
        response
    }
}

pub fn brokers(image: &Image, listener: &str) -> Vec<MetadataResponseBroker> {
    let describe = |id: BrokerId| {
        let NodeEndpoint { node_id, host, port, rack } = routing::address(image, listener, id)?;
        Some(MetadataResponseBroker { node_id, host, port, rack })
    };
    image.nodes().flat_map(|node| node.brokers()).filter_map(describe).collect()
}

fn by_id(image: &Image, ids: Set<TopicId>) -> Vec<MetadataResponseTopic> {
    let unknown = |topic_id| MetadataResponseTopic { topic_id, ..refuse(None, code::UNKNOWN_TOPIC_ID) };
    ids.into_iter().map(|id| image.topic_by_id(id).map_or_else(|| unknown(id), |topic| describe(topic))).collect()
}

async fn by_name(call: &Call, image: &Image, names: Set<String>, create: bool) -> Vec<MetadataResponseTopic> {
    let broker = &call.api.broker;
    let (mut topics, mut missing) = (Vec::new(), Vec::new());
    for name in names {
        match image.topic(&name) {
            Some(topic) => topics.push(describe(topic)),
            None if name.parse::<TopicName>().is_err() => {
                topics.push(refuse(Some(name), code::INVALID_TOPIC_EXCEPTION))
            }
            None if create && broker.config.auto_create_topics => missing.push(name),
            None => topics.push(refuse(Some(name), code::UNKNOWN_TOPIC_OR_PARTITION)),
        }
    }
    if !missing.is_empty() {
        let wanted = missing.iter().map(|name| with_defaults(name, &broker.config)).collect();
        let outcomes = broker.controller.create_topics(wanted, false);
        let mut refusals =
            missing.iter().zip(outcomes.await.unwrap_or_default()).filter_map(|(name, it)| Some((name, it.err()?)));
        if let Some((name, refusal)) = refusals.find(|(_, refusal)| !matches!(refusal, Refusal::TopicExists(_))) {
            tracing::warn!("the topic {name} cannot be created on demand: {refusal}");
        }
        // As in Kafka, the request that creates a topic does not see it yet.
        topics.extend(missing.into_iter().map(|name| refuse(Some(name), code::UNKNOWN_TOPIC_OR_PARTITION)));
    }
    topics
}

fn with_defaults(name: &str, config: &Config) -> NewTopic {
    if name == OFFSETS_TOPIC {
        return offsets_topic(&config.groups);
    }
    NewTopic { name: name.into(), partitions: -1, replication_factor: -1, assignments: Vec::new(), configs: Vec::new() }
}

fn refuse(name: Option<String>, error_code: Code) -> MetadataResponseTopic {
    MetadataResponseTopic { error_code, name, ..Default::default() }
}

fn describe(topic: &Topic) -> MetadataResponseTopic {
    let ids = |brokers: &[BrokerId]| brokers.iter().map(|broker| broker.0).collect();
    let partition = |(partition_index, state): (i32, &PartitionState)| MetadataResponsePartition {
        error_code: if state.leader.is_some() { code::NONE } else { code::LEADER_NOT_AVAILABLE },
        partition_index,
        leader_id: state.leader.map_or(-1, |leader| leader.0),
        leader_epoch: state.leader_epoch.0,
        replica_nodes: ids(&state.replicas),
        isr_nodes: ids(&state.isr),
        offline_replicas: Vec::new(),
    };
    MetadataResponseTopic {
        name: Some(topic.name.to_string()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: (0..).zip(&topic.partitions).map(partition).collect(),
        ..Default::default()
    }
}
