//! The checks of a StreamsGroupHeartbeat that need no group.

use super::member::{memory_cost, metadata_bytes};
use super::tasks::{self, ID_BYTES_MAX, OffsetSums, Tasks, offset_sums};
use super::topology::Topology;
use super::topology_cost;
use crate::coordinator::group::operation::check_faults;
use crate::coordinator::group::reconciliation::{HeartbeatFields, JOINING, OWNED_MAX};
use crate::coordinator::group::{ClientInfo, GroupError, GroupOp};
use crate::protocol::wire::group::streams_group_heartbeat::StreamsGroupHeartbeatRequest as Request;
use crate::protocol::wire::group::streams_records::StreamsMemberMetadata;

/// A valid request.
pub struct Heartbeat {
    pub(super) client: ClientInfo,
    /// Without its topology.
    pub(super) request: Request,
    pub(super) topology: Option<Topology>,
    pub(super) owned: Option<Tasks>,
    pub(super) positions: Option<OffsetSums>,
    pub(super) ends: Option<OffsetSums>,
}

impl Heartbeat {
    pub fn parse(client: ClientInfo, mut request: Request) -> Result<Self, GroupError> {
        check_fields(&request)?;
        let topology = request.topology.take().map(Topology::parse).transpose().map_err(GroupError::InvalidTopology)?;
        let owned = match (&request.active_tasks, &request.standby_tasks, &request.warmup_tasks) {
            (Some(active), Some(standby), Some(warmup)) => Some(tasks::from_lists([active, standby, warmup])),
            (None, None, None) => None,
            _ => return Err(GroupError::InvalidRequest("a member must give all three lists of tasks, or none")),
        };
        let positions = request.task_offsets.as_deref().map(offset_sums).transpose()?;
        let ends = request.task_end_offsets.as_deref().map(offset_sums).transpose()?;
        Ok(Self { client, request, topology, owned, positions, ends })
    }

    pub fn is_joining(&self) -> bool {
        self.request.member_epoch == JOINING
    }

    /// The member's metadata after this request. A joining member sends all fields, and keeps nothing from before.
    pub(super) fn metadata(&self, known: Option<&StreamsMemberMetadata>) -> StreamsMemberMetadata {
        let (request, old) = (&self.request, known.filter(|_| !self.is_joining()).cloned().unwrap_or_default());
        let mut client_tags = request.client_tags.clone().unwrap_or(old.client_tags);
        client_tags.sort_by(|a, b| a.key.cmp(&b.key));
        client_tags.dedup_by(|a, b| a.key == b.key);
        StreamsMemberMetadata {
            instance_id: request.instance_id.clone().or(old.instance_id),
            rack_id: request.rack_id.clone().or(old.rack_id),
            client_id: self.client.id.clone(),
            client_host: self.client.host.clone(),
            rebalance_timeout_ms: match request.rebalance_timeout_ms {
                -1 => old.rebalance_timeout_ms,
                given => given,
            },
            topology_epoch: self.topology.as_ref().map_or(old.topology_epoch, Topology::epoch),
            process_id: request.process_id.clone().unwrap_or(old.process_id),
            user_endpoint: request.user_endpoint.clone().or(old.user_endpoint),
            client_tags,
        }
    }

    /// Checks that the log and the memory budget have space for a new member, and for its topology if it is the first.
    pub fn check_new_member(&self, op: &GroupOp<'_>, is_first: bool) -> Result<(), GroupError> {
        let (metadata, topology) = (self.metadata(None), self.topology.as_ref().filter(|_| is_first));
        op.check_storable(metadata_bytes(&metadata) + topology.map_or(0, Topology::record_bytes))?;
        op.check_new_member(memory_cost(&self.request.member_id, &metadata) + topology.map_or(0, topology_cost))
    }
}

fn check_fields(request: &Request) -> Result<(), GroupError> {
    let fields = HeartbeatFields {
        group_id: &request.group_id,
        member_id: &request.member_id,
        member_epoch: request.member_epoch,
        instance_id: request.instance_id.as_ref(),
        rack_id: request.rack_id.as_ref(),
        rebalance_timeout_ms: request.rebalance_timeout_ms,
    };
    fields.check(false)?;
    let is_joining = request.member_epoch == JOINING;
    let lists = [&request.active_tasks, &request.standby_tasks, &request.warmup_tasks];
    let owns_nothing = lists.into_iter().all(|list| list.as_ref().is_some_and(Vec::is_empty));
    let mut subtopologies = request.topology.iter().flat_map(|topology| &topology.subtopologies);
    let has_regex = subtopologies.any(|it| !it.source_topic_regex.is_empty());
    let owned = lists.into_iter().flatten().flatten().map(|it| &it.subtopology_id);
    let offsets = [&request.task_offsets, &request.task_end_offsets].into_iter().flatten().flatten();
    let mut ids = owned.chain(offsets.map(|it| &it.subtopology_id)).chain(&request.process_id);
    let tasks: usize = lists.into_iter().flatten().flatten().map(|it| it.partitions.len()).sum();
    let reported = [&request.task_offsets, &request.task_end_offsets].into_iter().flatten().map(Vec::len).max();
    check_faults([
        (tasks.max(reported.unwrap_or(0)) > OWNED_MAX, "a member has at most 250,000 tasks"),
        (has_regex, "a streams group cannot subscribe by regular expression; use group.protocol=classic"),
        (ids.any(|id| id.len() > ID_BYTES_MAX), "the id of a process or a subtopology is longer than 255 bytes"),
        (is_joining && !owns_nothing, "a member that joins must give empty lists of tasks"),
        (is_joining != request.topology.is_some(), "a member must give its topology when it joins, and only then"),
    ])
}
