//! Tasks, the roles in which members hold them, and their form in messages and records.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::coordinator::group::GroupError;
use crate::coordinator::group::reconciliation::{AssignedEpochs, Reconciliation};
use crate::protocol::wire::group::streams_group_heartbeat::{TaskIds, TaskOffset};
use crate::protocol::wire::group::streams_records::{CurrentTasks, HeldTaskIds, TargetTasks};

/// Limits the ids of subtopologies and processes, which are compared for each task. Kafka Streams uses numbers and UUIDs.
pub const ID_BYTES_MAX: usize = 255;
/// The memory charged for one entry in a set of tasks, besides its subtopology's id.
const TASK_BYTES: usize = 96;
/// Kafka numbers the states of a streams group's members from 1.
const FIRST_STATE: i8 = 1;

/// A subtopology's work on one partition of each of its input topics.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub subtopology: Rc<str>,
    pub partition: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Active,
    /// Keeps a copy of the task's state, for a failover.
    Standby,
    /// Builds a copy of the task's state, before the task moves to this member.
    Warmup,
}

pub const ROLES: [Role; 3] = [Role::Active, Role::Standby, Role::Warmup];

pub type Task = (Role, TaskId);
pub type Tasks = BTreeSet<Task>;
pub type CurrentAssignment = Reconciliation<Task>;

impl TaskId {
    pub fn in_each_role(&self) -> impl Iterator<Item = Task> {
        ROLES.into_iter().map(|role| (role, self.clone()))
    }
}

pub fn task_bytes(subtopology: &str) -> usize {
    TASK_BYTES + subtopology.len()
}

fn ids(subtopology: &str, partitions: &[i32]) -> impl Iterator<Item = TaskId> {
    let subtopology = Rc::<str>::from(subtopology);
    partitions.iter().map(move |&partition| TaskId { subtopology: subtopology.clone(), partition })
}

/// Takes a list for each of [`ROLES`].
pub fn from_lists(lists: [&[TaskIds]; 3]) -> Tasks {
    let entries = ROLES.into_iter().zip(lists).flat_map(|(role, list)| list.iter().map(move |entry| (role, entry)));
    entries.flat_map(|(role, entry)| ids(&entry.subtopology_id, &entry.partitions).map(move |id| (role, id))).collect()
}

/// Returns a list for each of [`ROLES`]. `tasks` must be sorted.
pub fn to_lists<'a>(tasks: impl IntoIterator<Item = &'a Task>) -> [Vec<TaskIds>; 3] {
    let mut lists: [Vec<TaskIds>; 3] = Default::default();
    for (role, TaskId { subtopology, partition }) in tasks {
        let list = &mut lists[*role as usize];
        match list.last_mut().filter(|last| last.subtopology_id == **subtopology) {
            Some(last) => last.partitions.push(*partition),
            None => list.push(TaskIds { subtopology_id: subtopology.to_string(), partitions: vec![*partition] }),
        }
    }
    lists
}

impl From<&Tasks> for TargetTasks {
    fn from(target: &Tasks) -> Self {
        let [active_tasks, standby_tasks, warmup_tasks] = to_lists(target);
        Self { active_tasks, standby_tasks, warmup_tasks }
    }
}

impl From<&CurrentAssignment> for CurrentTasks {
    fn from(current: &CurrentAssignment) -> Self {
        let [active_tasks, standby_tasks, warmup_tasks] = stored_with_epochs(&current.assigned);
        let [active, standby, warmup] = stored_with_epochs(&current.revoking);
        Self {
            member_epoch: current.epoch,
            previous_member_epoch: current.previous_epoch,
            state: FIRST_STATE + current.state as i8,
            active_tasks,
            standby_tasks,
            warmup_tasks,
            active_tasks_pending_revocation: active,
            standby_tasks_pending_revocation: standby,
            warmup_tasks_pending_revocation: warmup,
        }
    }
}

/// Only active tasks commit offsets, so only their epochs are stored.
fn stored_with_epochs(held: &AssignedEpochs<Task>) -> [Vec<HeldTaskIds>; 3] {
    // Active tasks sort first.
    let mut epochs = held.iter().take_while(|((role, _), _)| *role == Role::Active).map(|(_, &epoch)| epoch);
    let mut with_epochs = |TaskIds { subtopology_id, partitions }| {
        let own: Vec<_> = epochs.by_ref().take(partitions.len()).collect();
        HeldTaskIds { subtopology_id, partitions, assignment_epochs: (!own.is_empty()).then_some(own) }
    };
    to_lists(held.keys()).map(|list| list.into_iter().map(&mut with_epochs).collect())
}

impl From<CurrentTasks> for CurrentAssignment {
    fn from(stored: CurrentTasks) -> Self {
        let with_epochs = |lists: [&[HeldTaskIds]; 3]| {
            let mut held = AssignedEpochs::new();
            for (role, list) in ROLES.into_iter().zip(lists) {
                for entry in list {
                    let given = entry.assignment_epochs.iter().flatten().copied();
                    let tasks = ids(&entry.subtopology_id, &entry.partitions).map(|id| (role, id));
                    held.extend(tasks.zip(given.chain(std::iter::repeat(stored.member_epoch))));
                }
            }
            held
        };
        Self {
            epoch: stored.member_epoch,
            previous_epoch: stored.previous_member_epoch,
            state: stored.state.wrapping_sub(FIRST_STATE).into(),
            assigned: with_epochs([&stored.active_tasks, &stored.standby_tasks, &stored.warmup_tasks]),
            revoking: with_epochs([
                &stored.active_tasks_pending_revocation,
                &stored.standby_tasks_pending_revocation,
                &stored.warmup_tasks_pending_revocation,
            ]),
        }
    }
}

/// For each task, the sum of the offsets of its changelog partitions.
pub type OffsetSums = BTreeMap<TaskId, i64>;

pub fn offset_sums(reported: &[TaskOffset]) -> Result<OffsetSums, GroupError> {
    let entry =
        |it: &TaskOffset| (TaskId { subtopology: (*it.subtopology_id).into(), partition: it.partition }, it.offset);
    let sums: OffsetSums = reported.iter().map(entry).collect();
    if sums.len() == reported.len() { Ok(sums) } else { Err(GroupError::InvalidRequest("a task has two offsets")) }
}

pub fn sums_bytes(sums: &OffsetSums) -> usize {
    sums.keys().map(|task| task_bytes(&task.subtopology)).sum()
}

/// How far a member's copies of state have come, as it last reported. This is not logged.
#[derive(Clone, Debug, Default)]
pub struct TaskOffsets {
    pub positions: OffsetSums,
    pub ends: OffsetSums,
}

impl TaskOffsets {
    pub fn is_caught_up(&self, task: &TaskId, acceptable_lag: i64) -> bool {
        // A client sends the greatest value for a sum that it does not know.
        let known = |sums: &OffsetSums| sums.get(task).copied().filter(|&sum| sum != i64::MAX);
        let both = known(&self.ends).zip(known(&self.positions));
        both.is_some_and(|(end, position)| end.saturating_sub(position) <= acceptable_lag)
    }

    pub fn bytes(&self) -> usize {
        sums_bytes(&self.positions) + sums_bytes(&self.ends)
    }
}
