//! Metadata, which also auto-creates requested topics if that is allowed.

use super::authorize::{self, Cluster, Create, Describe};
use super::auto_creation::{create_on_demand, may_create};
use super::broker_listing::BrokerView;
use super::code::{self, Code};
use super::{Call, Handler};
use crate::cluster::controller::NewTopic;
use crate::cluster::metadata::{Image, OFFSETS_TOPIC, PartitionState, TRANSACTIONS_TOPIC, Topic};
use crate::config::Config;
use crate::coordinator::group::offsets_topic;
use crate::coordinator::transaction::transactions_topic;
use crate::model::{PartitionId, Set, TopicId, TopicName};
use crate::protocol::wire::describe_topic_partitions::DescribeTopicPartitionsResponsePartition as DescribedPartition;
use crate::protocol::wire::leader::NodeEndpoint;
use crate::protocol::wire::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseBroker, MetadataResponsePartition,
    MetadataResponseTopic,
};
use crate::security::CLUSTER_NAME;

impl Handler for MetadataRequest {
    async fn handle(self, call: &mut Call) -> MetadataResponse {
        let is_by_id = |topic: &MetadataRequestTopic| topic.topic_id != TopicId::ZERO;
        let create = self.allow_auto_topic_creation && call.api.broker.config.auto_create_topics;
        let requested = self.topics.as_deref().unwrap_or_default();
        let mut throttle_time_ms = 0;
        if create && requested.iter().all(|topic| !is_by_id(topic) && topic.name.is_some()) {
            throttle_time_ms = create_missing(call, requested.iter().filter_map(|topic| topic.name.as_deref())).await;
        }
        let image = call.api.broker.image();
        let brokers = call.brokers(&image);
        let describe = |topic: &Topic| describe(topic, brokers, call.version);
        let mut topics = match self.topics.filter(|topics| call.version > 0 || !topics.is_empty()) {
            None => {
                let visible =
                    image.topics().filter(|topic| call.is_authorized(Describe, authorize::Topic, topic.name.as_str()));
                visible.map(|topic| describe(topic)).collect()
            }
            Some(requested)
                if call.version < 12 && requested.iter().any(|topic| is_by_id(topic) || topic.name.is_none()) =>
            {
                let refuse = |MetadataRequestTopic { topic_id, name }| MetadataResponseTopic {
                    topic_id,
                    ..refuse(name, code::INVALID_REQUEST)
                };
                return MetadataResponse { topics: requested.into_iter().map(refuse).collect(), ..Default::default() };
            }
            Some(requested) if requested.iter().any(is_by_id) => by_id(
                call,
                &image,
                requested.into_iter().filter(is_by_id).map(|topic| topic.topic_id).collect(),
                describe,
            ),
            Some(requested) => {
                let names = requested.into_iter().map(|topic| topic.name.unwrap_or_default()).collect();
                by_name(call, &image, names, create, describe)
            }
        };
        if self.include_topic_authorized_operations {
            for topic in topics.iter_mut().filter(|topic| topic.error_code != code::TOPIC_AUTHORIZATION_FAILED) {
                let operations = topic.name.as_ref().map(|name| call.authorized_operations(authorize::Topic, name));
                topic.topic_authorized_operations = operations.unwrap_or(topic.topic_authorized_operations);
            }
        }
        let mut response = MetadataResponse {
            cluster_id: Some(image.advertised_cluster_id()),
            controller_id: brokers.controller_id(call.api.broker.id),
            brokers: brokers.online_endpoints().into_iter().map(broker).collect(),
            topics,
            throttle_time_ms,
            ..Default::default()
        };
        if self.include_cluster_authorized_operations {
            response.cluster_authorized_operations = call.authorized_operations(Cluster, CLUSTER_NAME);
        }
        response
    }
}

fn broker(NodeEndpoint { node_id, host, port, rack }: NodeEndpoint) -> MetadataResponseBroker {
    MetadataResponseBroker { node_id, host, port, rack }
}

fn by_id(
    call: &Call,
    image: &Image,
    ids: Set<TopicId>,
    describe: impl Fn(&Topic) -> MetadataResponseTopic,
) -> Vec<MetadataResponseTopic> {
    let find = |id| {
        let topic = image.topic_by_id(id).ok_or(code::UNKNOWN_TOPIC_ID)?;
        call.authorize(Describe, authorize::Topic, topic.name.as_str()).map(|()| describe(topic))
    };
    let respond =
        |topic_id| find(topic_id).unwrap_or_else(|code| MetadataResponseTopic { topic_id, ..refuse(None, code) });
    ids.into_iter().map(respond).collect()
}

fn by_name(
    call: &Call,
    image: &Image,
    names: Set<String>,
    create: bool,
    describe: impl Fn(&Topic) -> MetadataResponseTopic,
) -> Vec<MetadataResponseTopic> {
    let respond = |name: String| {
        let found = image.topic(&name);
        if call.authorize(Describe, authorize::Topic, &name).is_err()
            || (found.is_none() && create && !may_create(call, &name))
        {
            return refuse(Some(name), code::TOPIC_AUTHORIZATION_FAILED);
        }
        match found {
            Some(topic) => describe(topic),
            None if name.parse::<TopicName>().is_err() => refuse(Some(name), code::INVALID_TOPIC_EXCEPTION),
            None => refuse(Some(name), code::UNKNOWN_TOPIC_OR_PARTITION),
        }
    };
    names.into_iter().map(respond).collect()
}

/// Creates the topics before the response is built, so that it has their partitions. Kafka answers that they are
/// unknown, after which a group of kafka-go readers waits for ever. Returns the throttle time in milliseconds.
async fn create_missing(call: &Call, names: impl Iterator<Item = &str>) -> i32 {
    let (broker, image) = (&call.api.broker, call.api.broker.image());
    let missing: Set<_> = names
        .filter(|name| image.topic(name).is_none() && name.parse::<TopicName>().is_ok())
        .filter(|name| call.is_authorized(Describe, authorize::Topic, name))
        // Denials are logged and audited once, when the response is built.
        .filter(|name| {
            call.is_authorized(Create, Cluster, CLUSTER_NAME) || call.is_authorized(Create, authorize::Topic, name)
        })
        .filter(|name| may_create(call, name))
        .collect();
    if missing.is_empty() {
        return 0;
    }
    create_on_demand(call, missing.iter().map(|name| with_defaults(name, &broker.config, &image)))
        .await
        .throttle_time_ms
}

fn with_defaults(name: &str, config: &Config, image: &Image) -> NewTopic {
    if name == OFFSETS_TOPIC {
        return offsets_topic(config, image);
    }
    if name == TRANSACTIONS_TOPIC {
        return transactions_topic(config, image);
    }
    NewTopic { name: name.into(), partitions: -1, replication_factor: -1, ..NewTopic::default() }
        .with_defaults_of(config)
}

fn refuse(name: Option<String>, error_code: Code) -> MetadataResponseTopic {
    MetadataResponseTopic { error_code, name, ..Default::default() }
}

fn describe(topic: &Topic, brokers: BrokerView<'_>, version: i16) -> MetadataResponseTopic {
    let partitions = (0..)
        .zip(&topic.partitions)
        .map(|(index, state)| partition(PartitionId { topic: topic.id, index }, state, brokers, version));
    MetadataResponseTopic {
        name: Some(topic.name.to_string()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: partitions.collect(),
        ..Default::default()
    }
}

fn partition(
    id: PartitionId,
    state: &PartitionState,
    brokers: BrokerView<'_>,
    version: i16,
) -> MetadataResponsePartition {
    let DescribedPartition { leader_id, leader_epoch, mut replica_nodes, mut isr_nodes, offline_replicas, .. } =
        brokers.partition(id, state);
    // Version 0 clients expect an address for every replica.
    let hides_replicas = version == 0 && !offline_replicas.is_empty();
    if hides_replicas {
        replica_nodes.retain(|id| !offline_replicas.contains(id));
        isr_nodes.retain(|id| !offline_replicas.contains(id));
    }
    let error_code = match leader_id {
        -1 if state.leader.is_some() && version >= 6 => code::LISTENER_NOT_FOUND,
        -1 => code::LEADER_NOT_AVAILABLE,
        _ if hides_replicas => code::REPLICA_NOT_AVAILABLE,
        _ => code::NONE,
    };
    MetadataResponsePartition {
        error_code,
        partition_index: id.index,
        leader_id,
        leader_epoch,
        replica_nodes,
        isr_nodes,
        offline_replicas,
    }
}
