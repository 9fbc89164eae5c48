//! Share groups (KIP-932): their members, and the stored state of their share-partitions.
//!
//! Members share partitions, so none has to revoke anything, and each moves to its target at its next heartbeat. The
//! targets are not logged. After a load, they are computed again from the members' current assignments.

mod assignor;
mod heartbeat;
mod record;
mod states;

pub use self::heartbeat::check_heartbeat;
pub use self::record::ShareGroupRecord;
pub use self::states::{ShareStates, StartOffsetChange};
use super::consumer::{self, Partitions};
use super::operation::MemoryAccount;
use super::{GroupOp, GroupRecord};
use crate::cluster::metadata::HistoryPosition;
use crate::host::{Charge, Instant};
use crate::model::Map;
use crate::protocol::wire::share::records::{ShareGroupMetadata, ShareMemberMetadata};
use crate::protocol::wire::share::share_group_describe::{DescribedGroup, Member};

pub const PROTOCOL_TYPE: &str = "share";
/// The memory charged for a member, without its strings and partitions.
const MEMBER_BYTES: usize = 1024;
/// The same for a partition in a member's target or assignment.
const PARTITION_BYTES: usize = 64;

struct ShareMember {
    metadata: ShareMemberMetadata,
    epoch: i32,
    /// The epoch that the member still has if our response was lost.
    previous_epoch: i32,
    assigned: Partitions,
    target: Partitions,
    session_end: Instant,
    memory: Charge,
}

pub struct ShareGroup {
    metadata: ShareGroupMetadata,
    members: Map<String, ShareMember>,
    pub states: ShareStates,
    /// The last image that the targets were checked against. `None` if the members have changed since.
    checked_against: Option<HistoryPosition>,
    account: MemoryAccount,
}

fn metadata_bytes(metadata: &ShareMemberMetadata) -> usize {
    let strings = metadata.rack_id.iter().chain([&metadata.client_id, &metadata.client_host]);
    strings.map(String::len).sum::<usize>() + consumer::names_bytes(&metadata.subscribed_topic_names)
}

impl ShareGroup {
    pub fn new(account: MemoryAccount) -> Self {
        let (metadata, members, checked_against) = Default::default();
        Self { metadata, members, states: ShareStates::new(account.clone()), checked_against, account }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn state(&self) -> &'static str {
        if self.is_empty() { "Empty" } else { "Stable" }
    }

    fn write(&mut self, op: &mut GroupOp<'_>, change: ShareGroupRecord) {
        op.log(&GroupRecord::Share(change.clone()));
        self.replay(change);
    }

    /// After compaction either of a member's records may come first. The tombstone of its metadata is always its last.
    pub fn replay(&mut self, change: ShareGroupRecord) {
        match change {
            ShareGroupRecord::Epoch(value) => self.metadata = value.unwrap_or_default(),
            ShareGroupRecord::Member(id, Some(metadata)) => self.edit(&id, |member| member.metadata = metadata),
            ShareGroupRecord::Member(id, None) => _ = self.members.shift_remove(&id),
            ShareGroupRecord::Current(id, Some(current)) => self.edit(&id, |member| {
                (member.epoch, member.previous_epoch) = (current.member_epoch, current.previous_member_epoch);
                member.assigned = consumer::partitions_of(current.assigned_partitions.iter());
                member.target = member.assigned.clone();
            }),
            ShareGroupRecord::Current(_, None) => {}
            ShareGroupRecord::State(partition, value) => self.states.replay(partition, value),
        }
    }

    fn edit(&mut self, id: &str, edit: impl FnOnce(&mut ShareMember)) {
        let member = self.members.entry(id.into()).or_insert_with(|| {
            let (metadata, epoch, previous_epoch, assigned, target, session_end) = Default::default();
            ShareMember {
                metadata,
                epoch,
                previous_epoch,
                assigned,
                target,
                session_end,
                memory: self.account.charge(0),
            }
        });
        edit(member);
        let partitions = PARTITION_BYTES * (member.assigned.len() + member.target.len());
        member.memory.set(self.account.cost(MEMBER_BYTES + id.len() + metadata_bytes(&member.metadata) + partitions));
    }

    /// The records that remove a group that has no members.
    pub fn tombstones(&self) -> impl Iterator<Item = ShareGroupRecord> {
        self.states.iter().map(|(id, _)| ShareGroupRecord::State(id, None)).chain([ShareGroupRecord::Epoch(None)])
    }

    fn remove(&mut self, op: &mut GroupOp<'_>, id: &str) {
        self.write(op, ShareGroupRecord::Current(id.into(), None));
        self.write(op, ShareGroupRecord::Member(id.into(), None));
        self.checked_against = None;
    }

    pub fn resume(&mut self, op: &mut GroupOp<'_>) {
        let timeout = op.share_settings().session_timeout;
        self.members.values_mut().for_each(|member| member.session_end = op.deadline(timeout));
    }

    pub fn on_timer(&mut self, op: &mut GroupOp<'_>) {
        let late = self.members.iter().filter(|(_, member)| member.session_end <= op.now());
        let late: Vec<_> = late.map(|(id, _)| id.clone()).collect();
        for id in &late {
            tracing::info!("the group {:.200} removes {id:.200}, which has timed out", op.group_id);
            self.remove(op, id);
        }
        self.members.values().for_each(|member| op.wake_at(member.session_end));
        if !late.is_empty() {
            self.update_targets(op);
        }
    }

    pub fn describe(&self, op: &GroupOp<'_>) -> DescribedGroup {
        let describe = |(id, member): (&String, &ShareMember)| {
            let ShareMemberMetadata { rack_id, client_id, client_host, subscribed_topic_names } =
                member.metadata.clone();
            Member {
                member_id: id.clone(),
                rack_id,
                member_epoch: member.epoch,
                client_id,
                client_host,
                subscribed_topic_names,
                assignment: consumer::describe_assignment(&op.inner.image, &member.assigned),
            }
        };
        DescribedGroup {
            group_state: self.state().into(),
            group_epoch: self.metadata.epoch,
            assignment_epoch: self.metadata.epoch,
            assignor_name: "simple".into(),
            members: self.members.iter().map(describe).collect(),
            ..Default::default()
        }
    }
}
