//! StreamsGroupDescribe.

use super::StreamsGroup;
use super::internal_topics::Sizes;
use super::member::StreamsMember;
use super::tasks::{self, OffsetSums, Task};
use super::topology::Topology;
use crate::config::STREAMS_ASSIGNOR;
use crate::protocol::wire::group::streams_group_describe::{self as wire, Assignment, DescribedGroup, Member};
use crate::protocol::wire::group::streams_group_heartbeat::{Subtopology, TaskOffset, TopicInfo};

impl StreamsGroup {
    pub fn describe(&self) -> DescribedGroup {
        let sizes = self.ready_topology().map(|(_, sizes)| sizes);
        DescribedGroup {
            group_state: self.state().into(),
            group_epoch: self.metadata.epoch,
            assignment_epoch: self.target.assignment_epoch,
            topology: self.topology.as_ref().map(|topology| describe_topology(topology, sizes)),
            members: self.members.iter().map(|(id, member)| describe_member(id, member)).collect(),
            assignor_name: Some(STREAMS_ASSIGNOR.into()),
            ..Default::default()
        }
    }
}

/// Internal topics have their partition counts once they are ready, and until then those that the members sent.
fn describe_topology(topology: &Topology, sizes: Option<&Sizes>) -> wire::Topology {
    let sized = |topic: &TopicInfo| TopicInfo {
        partitions: sizes.map_or(topic.partitions, |sizes| sizes.internal_topics[&topic.name]),
        ..topic.clone()
    };
    let describe = |subtopology: &Subtopology| wire::Subtopology {
        subtopology_id: subtopology.subtopology_id.clone(),
        source_topics: subtopology.source_topics.clone(),
        repartition_sink_topics: subtopology.repartition_sink_topics.clone(),
        state_changelog_topics: subtopology.state_changelog_topics.iter().map(sized).collect(),
        repartition_source_topics: subtopology.repartition_source_topics.iter().map(sized).collect(),
    };
    let subtopologies = Some(topology.subtopologies().iter().map(describe).collect());
    wire::Topology { epoch: topology.epoch(), subtopologies }
}

fn describe_member(id: &str, member: &StreamsMember) -> Member {
    let (metadata, offsets) = (member.metadata.clone(), member.offsets.as_ref());
    Member {
        member_id: id.into(),
        member_epoch: member.current.epoch,
        instance_id: metadata.instance_id,
        rack_id: metadata.rack_id,
        client_id: metadata.client_id,
        client_host: metadata.client_host,
        topology_epoch: metadata.topology_epoch,
        process_id: metadata.process_id,
        user_endpoint: metadata.user_endpoint,
        client_tags: metadata.client_tags,
        task_offsets: offsets.map(|it| describe_offsets(&it.positions)).unwrap_or_default(),
        task_end_offsets: offsets.map(|it| describe_offsets(&it.ends)).unwrap_or_default(),
        assignment: describe_tasks(member.current.assigned.keys()),
        target_assignment: describe_tasks(&member.target),
        is_classic: false,
    }
}

fn describe_tasks<'a>(tasks: impl IntoIterator<Item = &'a Task>) -> Assignment {
    let [active_tasks, standby_tasks, warmup_tasks] = tasks::to_lists(tasks);
    Assignment { active_tasks, standby_tasks, warmup_tasks }
}

fn describe_offsets(sums: &OffsetSums) -> Vec<TaskOffset> {
    let offsets = sums.iter().map(|(task, &offset)| TaskOffset {
        subtopology_id: task.subtopology.to_string(),
        partition: task.partition,
        offset,
    });
    offsets.collect()
}
