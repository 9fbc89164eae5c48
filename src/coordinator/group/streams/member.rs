//! A member of a streams group, and how its tasks change roles on the way to its target.

use std::rc::Rc;

use super::tasks::{CurrentAssignment, Role, Task, TaskId, TaskOffsets, Tasks, task_bytes};
use crate::coordinator::group::GroupOp;
use crate::coordinator::group::operation::MemoryAccount;
use crate::coordinator::group::reconciliation::{MemberDeadlines, MemberState};
use crate::coordinator::group::ref_counts::RefCounts;
use crate::host::Charge;
use crate::protocol::wire::group::streams_records::StreamsMemberMetadata;

/// The memory charged for a member and for one of its tags, with their indexes and without their strings.
const MEMBER_BYTES: usize = 1536;
const TAG_BYTES: usize = 64;
/// A task is charged once in a member's target, and in its current assignment also for each of the two [`Holders`].
const CHARGES_PER_HELD_TASK: usize = 3;
pub const CHARGES_PER_TASK: usize = 1 + CHARGES_PER_HELD_TASK;

/// A client sends its offsets only when they change, or after an error. They are not logged, so a load loses them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OffsetsState {
    Current,
    Lost,
    /// The member has been given an error, so that it sends them again.
    Requested,
}

pub struct StreamsMember {
    pub metadata: StreamsMemberMetadata,
    pub target: Tasks,
    pub current: CurrentAssignment,
    /// `None` until the member reports any. Clients before Kafka 4.4 never do.
    pub offsets: Option<TaskOffsets>,
    pub offsets_state: OffsetsState,
    pub deadlines: MemberDeadlines,
    /// Whether the member's last reported tasks equal its assignment. Until then every response repeats the assignment.
    pub has_acknowledged: bool,
    memory: Charge,
}

impl StreamsMember {
    pub fn new(account: &MemoryAccount) -> Self {
        let (metadata, target, current, deadlines) = Default::default();
        Self {
            metadata,
            target,
            current,
            offsets: None,
            offsets_state: OffsetsState::Current,
            deadlines,
            has_acknowledged: false,
            memory: account.charge(0),
        }
    }

    pub fn recharge(&mut self, account: &MemoryAccount, id: &str) {
        let bytes = |(_, task): &Task| task_bytes(&task.subtopology);
        let target: usize = self.target.iter().map(bytes).sum();
        let held: usize = self.current.held().map(bytes).sum();
        let offsets = self.offsets.as_ref().map_or(0, TaskOffsets::bytes);
        self.memory = account.charge(memory_cost(id, &self.metadata) + target + CHARGES_PER_HELD_TASK * held + offsets);
    }

    pub fn renew_deadlines(&mut self, op: &mut GroupOp<'_>, session_timeout: std::time::Duration) {
        self.deadlines.renew_session(op, session_timeout);
        if self.current.state == MemberState::Unrevoked {
            self.deadlines.start_rebalance(op, self.metadata.rebalance_timeout_ms);
        }
    }

    pub fn has_warmed_up(&self, acceptable_lag: i64) -> bool {
        let mut warmups = self.target.iter().rev().take_while(|(role, _)| *role == Role::Warmup);
        self.offsets.as_ref().is_some_and(|offsets| warmups.any(|(_, id)| offsets.is_caught_up(id, acceptable_lag)))
    }

    /// Whether the member holds all of `owned`. A copy of a task's state may have got another role meanwhile.
    pub fn holds_all(&self, owned: &Tasks) -> bool {
        let holds = |task: &Task| self.current.held_since(task).is_some();
        owned.iter().all(|task| holds(task) || task.0 != Role::Active && task.1.in_each_role().any(|it| holds(&it)))
    }

    /// The next state on the way to the target. A task that stays with the member changes its role in one step,
    /// because a client discards the in-memory state of a task that it is told to give up.
    pub fn advance(&self, target_epoch: i32, owned: Option<&Tasks>, holders: &Holders) -> CurrentAssignment {
        if self.current.is_revoking(owned) {
            return self.current.clone();
        }
        let (mut start, mut wanted, mut promoted) = (self.current.clone(), self.target.clone(), Vec::new());
        for task in self.current.assigned.keys().filter(|task| !self.target.contains(task)) {
            match task.1.in_each_role().find(|it| self.target.contains(it)) {
                // The copy stays up to date until the active task is released.
                Some(active @ (Role::Active, _)) => {
                    wanted.insert(task.clone());
                    promoted.push((task, active));
                }
                Some(copy) => {
                    start.assigned.insert(copy, start.epoch);
                    if task.0 != Role::Active {
                        start.assigned.remove(task);
                    }
                }
                None => {}
            }
        }
        let process = Rc::from(&*self.metadata.process_id);
        let mut next =
            start.advance((target_epoch, &wanted), owned, |task| holders.is_free(&process, &self.current, task));
        for (copy, active) in promoted {
            if next.assigned.contains_key(&active) {
                next.assigned.remove(copy);
            }
        }
        next
    }
}

/// The total size of the strings, which approximates the size of the record.
pub fn metadata_bytes(metadata: &StreamsMemberMetadata) -> usize {
    let StreamsMemberMetadata { instance_id, rack_id, client_id, process_id, user_endpoint, .. } = metadata;
    let tags = metadata.client_tags.iter().flat_map(|tag| [&tag.key, &tag.value]);
    let strings = tags.chain(instance_id).chain(rack_id).chain(user_endpoint.iter().map(|it| &it.host));
    strings.chain([client_id, process_id]).map(|text| 1 + text.len()).sum()
}

/// The memory charged for a member without tasks.
pub fn memory_cost(id: &str, metadata: &StreamsMemberMetadata) -> usize {
    MEMBER_BYTES + TAG_BYTES * metadata.client_tags.len() + 2 * (id.len() + metadata_bytes(metadata))
}

/// Who holds which task. A task has one active holder, and one holder in each process, whose threads share a directory
/// for their state.
#[derive(Default)]
pub struct Holders {
    active: RefCounts<TaskId>,
    by_process: RefCounts<(Rc<str>, TaskId)>,
}

impl Holders {
    pub fn count(&mut self, member: &StreamsMember, change: isize) {
        let process = Rc::<str>::from(&*member.metadata.process_id);
        for (role, id) in member.current.held() {
            self.active.count((*role == Role::Active).then_some(id), change);
            self.by_process.count([&(process.clone(), id.clone())], change);
        }
    }

    /// Whether only the member with the assignment `own` stands in the way of its getting `task`.
    fn is_free(&self, process: &Rc<str>, own: &CurrentAssignment, task @ (role, id): &Task) -> bool {
        let own_count = |task: &Task| usize::from(own.held_since(task).is_some());
        (*role != Role::Active || self.active.get(id) == own_count(task))
            && self.by_process.get(&(process.clone(), id.clone()))
                == id.in_each_role().map(|it| own_count(&it)).sum::<usize>()
    }
}
