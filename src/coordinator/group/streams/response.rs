//! The response to a StreamsGroupHeartbeat: the member's tasks, its statuses, and where the application's state is.

use std::collections::BTreeMap;

use super::StreamsGroup;
use super::internal_topics::{TopicProblem, summary};
use super::member::StreamsMember;
use super::request::Heartbeat;
use super::target::Delay;
use super::tasks::{self, Role};
use super::topology::{Topology, inputs};
use crate::cluster::metadata::Image;
use crate::config::StreamsSettings;
use crate::coordinator::group::GroupOp;
use crate::coordinator::group::reconciliation::{MemberState, WAITING_INTERVAL};
use crate::protocol::wire::group::streams_group_heartbeat::{
    EndpointToPartitions, Status, StreamsGroupHeartbeatRequest as Request, StreamsGroupHeartbeatResponse as Response,
    TopicInfo, TopicPartition,
};

/// The numbers are Kafka's.
#[derive(Clone, Copy)]
enum StatusCode {
    StaleTopology = 0,
    MissingSourceTopics = 1,
    IncorrectlyPartitionedTopics = 2,
    MissingInternalTopics = 3,
    ShutdownApplication = 4,
    AssignmentDelayed = 5,
    /// A client fails on this one at version 0.
    MissingClientTags = 6,
}

pub struct StreamsReply {
    pub response: Response,
    /// The internal topics that must be created, with the member's permissions.
    pub missing_topics: Vec<TopicInfo>,
}

impl StreamsReply {
    pub(super) fn to_leave(Request { member_id, member_epoch, .. }: Request) -> Self {
        Self { response: Response { member_id, member_epoch, ..Default::default() }, missing_topics: Vec::new() }
    }

    /// Tells the member why the missing topics were not created.
    pub fn explain_missing_topics(&mut self, reason: &str) {
        let mut statuses = self.response.status.iter_mut().flatten();
        if let Some(status) = statuses.find(|it| it.status_code == StatusCode::MissingInternalTopics as i8) {
            status.status_detail += &format!("; {reason}");
        }
    }
}

impl StreamsGroup {
    pub(super) fn reply(
        &self,
        op: &GroupOp<'_>,
        settings: &StreamsSettings,
        heartbeat: Heartbeat,
        tasks_changed: bool,
        delay: Option<Delay>,
    ) -> StreamsReply {
        let Heartbeat { client, request, .. } = heartbeat;
        let member = &self.members[&request.member_id];
        let problem = self.topics.as_ref().and_then(|topics| topics.sizes.as_ref().err());
        // Kafka Streams waits for two intervals before it gives up on its source topics.
        let is_waiting = (delay.is_some() || member.current.state == MemberState::Unreleased)
            && !matches!(problem, Some(TopicProblem::MissingSources(_)));
        let usual = settings.timing.heartbeat_interval;
        let interval = if is_waiting && member.has_acknowledged { usual.min(WAITING_INTERVAL) } else { usual };
        let sends_tasks = tasks_changed || !member.has_acknowledged || request.member_epoch != member.current.epoch;
        let [active_tasks, standby_tasks, warmup_tasks] =
            if sends_tasks { tasks::to_lists(member.current.assigned.keys()).map(Some) } else { Default::default() };
        let required_tags = if client.version > 0 { &settings.rack_aware_tags[..] } else { &[] };
        let has_endpoints = request.endpoint_information_epoch == self.endpoint_epoch;
        let response = Response {
            member_epoch: member.current.epoch,
            heartbeat_interval_ms: interval.as_millis() as i32,
            task_offset_interval_ms: settings.task_offset_interval.as_millis() as i32,
            acceptable_recovery_lag: settings.acceptable_recovery_lag,
            status: Some(self.statuses(member, delay, problem, required_tags)),
            active_tasks,
            standby_tasks,
            warmup_tasks,
            endpoint_information_epoch: self.endpoint_epoch,
            partitions_by_user_endpoint: (!has_endpoints).then(|| self.endpoints(&op.inner.image)),
            member_id: request.member_id,
            ..Default::default()
        };
        let missing_topics = if let Some(TopicProblem::MissingInternal(topics)) = problem { &topics[..] } else { &[] };
        StreamsReply { response, missing_topics: missing_topics.into() }
    }

    fn statuses(
        &self,
        member: &StreamsMember,
        delay: Option<Delay>,
        problem: Option<&TopicProblem>,
        required_tags: &[String],
    ) -> Vec<Status> {
        use StatusCode::*;
        let own_epoch = member.metadata.topology_epoch;
        let stale = self.topology.as_ref().map(Topology::epoch).filter(|&epoch| own_epoch < epoch).map(|epoch| {
            (StaleTopology, format!("the member has the topology epoch {own_epoch}, and the group has {epoch}"))
        });
        let delayed = delay.map(|delay| (AssignmentDelayed, format!("the assignment waits for {}", delay.cause())));
        let topics = problem.map(|problem| match problem {
            TopicProblem::MissingSources(names) => (MissingSourceTopics, format!("source topics are missing: {names}")),
            TopicProblem::IncorrectlyPartitioned(detail) => (IncorrectlyPartitionedTopics, detail.clone()),
            TopicProblem::MissingInternal(topics) => {
                let names = summary(topics.iter().map(|topic| &topic.name));
                (MissingInternalTopics, format!("internal topics are missing: {names}"))
            }
        });
        let requester = self.shutdown_requester.as_ref();
        let shutdown = requester.map(|id| (ShutdownApplication, format!("the member {id} has asked for a shutdown")));
        let lacks = |key: &&String| member.metadata.client_tags.binary_search_by(|tag| tag.key.cmp(key)).is_err();
        let lacked: Vec<_> = required_tags.iter().filter(lacks).map(|key| format!("client.tag.{key}")).collect();
        let tags = (!lacked.is_empty())
            .then(|| (MissingClientTags, format!("rack-aware assignment needs {}", summary(lacked.iter()))));
        let statuses = [stale, delayed, topics, shutdown, tags].into_iter().flatten();
        statuses.map(|(code, status_detail)| Status { status_code: code as i8, status_detail }).collect()
    }

    /// For interactive queries: the input partitions of the tasks of each member that has an endpoint.
    fn endpoints(&self, image: &Image) -> Vec<EndpointToPartitions> {
        let Some(topology) = &self.topology else { return Vec::new() };
        let of_member = |member: &StreamsMember| {
            Some(EndpointToPartitions {
                user_endpoint: member.metadata.user_endpoint.clone()?,
                active_partitions: input_partitions(topology, image, member, true),
                standby_partitions: input_partitions(topology, image, member, false),
            })
        };
        self.members.values().filter_map(of_member).collect()
    }
}

fn input_partitions(topology: &Topology, image: &Image, member: &StreamsMember, active: bool) -> Vec<TopicPartition> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    let tasks = Vec::from_iter(member.current.assigned.keys().filter(|(role, _)| (*role == Role::Active) == active));
    for same in tasks.chunk_by(|(role, a), (other, b)| role == other && a.subtopology == b.subtopology) {
        let subtopology = topology.index_of(&same[0].1.subtopology).map(|index| &topology.subtopologies()[index]);
        for topic in subtopology.into_iter().flat_map(inputs) {
            let count = image.topic(topic).map_or(0, |it| it.partitions.len() as i32);
            for partition in same.iter().map(|(_, task)| task.partition).take_while(|&index| index < count) {
                topics.entry(topic).or_default().push(partition);
            }
        }
    }
    topics.into_iter().map(|(topic, partitions)| TopicPartition { topic: topic.clone(), partitions }).collect()
}
