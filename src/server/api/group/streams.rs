//! StreamsGroupHeartbeat, which also creates the application's internal topics, and StreamsGroupDescribe.

use super::admin::operations;
use super::membership::check_subscription;
use super::{authorize, client, code_of, decide, each_once};
use crate::cluster::controller::NewTopic;
use crate::cluster::metadata::OFFSETS_TOPIC;
use crate::coordinator::group::GroupError;
use crate::coordinator::group::streams::{self, StreamsReply};
use crate::protocol::wire::group::streams_group_describe::{
    DescribedGroup, StreamsGroupDescribeRequest, StreamsGroupDescribeResponse,
};
use crate::protocol::wire::group::streams_group_heartbeat::{
    StreamsGroupHeartbeatRequest, StreamsGroupHeartbeatResponse, TopicInfo,
};
use crate::server::api::authorize::{Describe, Read, Topic};
use crate::server::api::auto_creation::{create_on_demand, may_create};
use crate::server::api::{Call, Handler};

/// Kafka's answer to a request for a group's graph of processors, when it has no plugin that stores one.
const DESCRIPTION_NOT_STORED: i8 = 1;

impl Handler for StreamsGroupHeartbeatRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(self, call: &mut Call) -> StreamsGroupHeartbeatResponse {
        heartbeat(call, self).await.unwrap_or_else(|error| StreamsGroupHeartbeatResponse {
            error_code: code_of(&error),
            error_message: Some(error.to_string()),
            ..Default::default()
        })
    }
}

async fn heartbeat(
    call: &Call,
    request: StreamsGroupHeartbeatRequest,
) -> Result<StreamsGroupHeartbeatResponse, GroupError> {
    let group_id = request.group_id.clone();
    if let Some(topology) = &request.topology {
        streams::check_topic_names(topology).or_else(|error| authorize(call, Read, &group_id).and(Err(error)))?;
        check_subscription(call, &group_id, streams::topic_names(topology))?;
    }
    let mut reply =
        decide(call, Read, &group_id, |group, op| group.streams_heartbeat(op, client(call), request)).await?;
    if !reply.missing_topics.is_empty() {
        create_internal_topics(call, &mut reply).await;
    }
    Ok(reply.response)
}

/// As in Kafka, none is created unless the member may create them all. The group sees them at a later heartbeat.
async fn create_internal_topics(call: &Call, reply: &mut StreamsReply) {
    let topics = std::mem::take(&mut reply.missing_topics);
    let forbidden: Vec<_> = topics.iter().map(|topic| &topic.name).filter(|name| !may_create(call, name)).collect();
    if !forbidden.is_empty() {
        let names = streams::summary(forbidden.into_iter());
        return reply.explain_missing_topics(&format!("the client is not authorized to create {names}"));
    }
    let wanted = topics.into_iter().map(|topic| new_topic(topic).with_defaults_of(&call.api.broker.config));
    let created = create_on_demand(call, wanted).await;
    reply.response.throttle_time_ms = created.throttle_time_ms;
    if let Some(failure) = created.failure {
        reply.explain_missing_topics(&failure);
    }
}

fn new_topic(TopicInfo { name, partitions, replication_factor, topic_configs }: TopicInfo) -> NewTopic {
    NewTopic {
        name,
        partitions,
        replication_factor: if replication_factor == 0 { -1 } else { replication_factor },
        assignments: Vec::new(),
        configs: topic_configs.into_iter().map(|config| (config.key, Some(config.value))).collect(),
    }
}

impl Handler for StreamsGroupDescribeRequest {
    async fn handle(self, call: &mut Call) -> StreamsGroupDescribeResponse {
        let includes_operations = self.include_authorized_operations;
        let topology_description_status = if self.include_topology_description { DESCRIPTION_NOT_STORED } else { 0 };
        let describe = async move |call: &Call, group_id: String| {
            let found = decide(call, Describe, &group_id, |group, op| group.describe_streams(op)).await;
            match found.and_then(|group| check_topics(call, &group).map(|()| group)) {
                Ok(group) => DescribedGroup {
                    authorized_operations: operations(call, &group_id, includes_operations),
                    topology_description_status,
                    group_id,
                    ..group
                },
                Err(error) => DescribedGroup {
                    error_code: code_of(&error),
                    error_message: Some(error.to_string()),
                    group_id,
                    ..Default::default()
                },
            }
        };
        let groups = each_once(call, self.group_ids, String::as_str, describe).await;
        StreamsGroupDescribeResponse { groups, ..Default::default() }
    }
}

/// Checks that the client may describe every topic of the topology.
fn check_topics(call: &Call, group: &DescribedGroup) -> Result<(), GroupError> {
    let subtopologies = group.topology.iter().flat_map(|topology| topology.subtopologies.iter().flatten());
    let mut topics = subtopologies.flat_map(|it| {
        let internal = it.repartition_source_topics.iter().chain(&it.state_changelog_topics);
        it.source_topics.iter().chain(&it.repartition_sink_topics).chain(internal.map(|topic| &topic.name))
    });
    if topics.all(|name| call.authorize(Describe, Topic, name).is_ok()) {
        Ok(())
    } else {
        Err(GroupError::ForbiddenTopic)
    }
}
