//! The sticky task assignor. It balances the active tasks with as few moves as it can, lets a member warm up a task's
//! state before the task moves to it, and spreads standby tasks over processes and over the values of client tags.
//!
//! Tasks and members are numbered by their positions in [`GroupSpec`].

mod active;
mod standby;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::rc::Rc;

use super::tasks::{Role, TaskId, TaskOffsets, Tasks};
use crate::config::StreamsSettings;
use crate::model::Map;
use crate::protocol::wire::group::streams_group_heartbeat::KeyValue;

pub struct SubtopologySpec {
    pub id: Rc<str>,
    pub tasks: i32,
    pub is_stateful: bool,
}

pub struct MemberSpec<'a> {
    pub process: &'a str,
    /// Sorted by key.
    pub tags: &'a [KeyValue],
    /// The member's previous target assignment.
    pub previous: &'a Tasks,
    pub offsets: Option<&'a TaskOffsets>,
}

/// Returns a target for each of `members`, in order.
pub fn assign(subtopologies: &[SubtopologySpec], members: &[MemberSpec<'_>], settings: &StreamsSettings) -> Vec<Tasks> {
    let mut targets = vec![Tasks::new(); members.len()];
    if members.is_empty() {
        return targets;
    }
    let group = GroupSpec::new(subtopologies, members, settings);
    let mut placements = active::place(&group);
    standby::place(&group, &mut placements);
    for (id, placement) in group.tasks.keys().zip(placements) {
        for (role, member) in placement {
            targets[group.members[member].position].insert((role, id.clone()));
        }
    }
    targets
}

/// The members that hold one task, each with its role.
type Placement = Vec<(Role, usize)>;

#[derive(Default)]
struct TaskSpec {
    is_stateful: bool,
    previous: Placement,
    /// The members whose processes have some of the task's state, each with the sum of its offsets.
    stored: Vec<(i64, usize)>,
    /// The processes whose copy of the state is within the acceptable lag.
    caught_up: Vec<usize>,
}

impl TaskSpec {
    fn previous_in(&self, role: Role) -> impl Iterator<Item = usize> {
        self.previous.iter().filter(move |(it, _)| *it == role).map(|&(_, member)| member)
    }
}

struct Candidate<'a> {
    /// Among the caller's members.
    position: usize,
    process: usize,
    /// Its value for each of the rack-aware tags.
    tags: Vec<Option<&'a str>>,
    /// A member that reports no offsets could never show that it has caught up.
    can_warm_up: bool,
}

struct GroupSpec<'a> {
    /// The stateful ones first, so that those are spread evenly among themselves.
    tasks: Map<TaskId, TaskSpec>,
    /// Each process's first thread comes before any second one. Ties go to the earlier member, so tasks spread over
    /// processes even if there are more threads than tasks.
    members: Vec<Candidate<'a>>,
    processes: usize,
    settings: &'a StreamsSettings,
}

impl<'a> GroupSpec<'a> {
    fn new(subtopologies: &[SubtopologySpec], specs: &[MemberSpec<'a>], settings: &'a StreamsSettings) -> Self {
        let mut tasks = Map::default();
        for is_stateful in [true, false] {
            for subtopology in subtopologies.iter().filter(|it| it.is_stateful == is_stateful) {
                let ids =
                    (0..subtopology.tasks).map(|partition| TaskId { subtopology: subtopology.id.clone(), partition });
                tasks.extend(ids.map(|id| (id, TaskSpec { is_stateful, ..TaskSpec::default() })));
            }
        }
        let mut threads = Map::<&str, usize>::default();
        let mut order = BTreeSet::new();
        for (position, spec) in specs.iter().enumerate() {
            let entry = threads.entry(spec.process);
            let (process, thread) = (entry.index(), entry.or_default());
            order.insert((*thread, process, position));
            *thread += 1;
        }
        let mut group = Self { tasks, members: Vec::new(), processes: threads.len(), settings };
        order.into_iter().for_each(|(_, process, position)| group.add_member(&specs[position], position, process));
        group
    }

    fn add_member(&mut self, spec: &MemberSpec<'a>, position: usize, process: usize) {
        let member = self.members.len();
        for (role, id) in spec.previous {
            self.tasks.get_mut(id).into_iter().for_each(|task| task.previous.push((*role, member)));
        }
        for (offsets, (id, &offset)) in spec.offsets.iter().flat_map(|it| it.positions.iter().map(move |sum| (it, sum)))
        {
            if let Some(task) = self.tasks.get_mut(id) {
                task.stored.push((offset, member));
                task.caught_up
                    .extend(offsets.is_caught_up(id, self.settings.acceptable_recovery_lag).then_some(process));
            }
        }
        let value = |key: &String| Some(&*spec.tags[spec.tags.binary_search_by(|tag| tag.key.cmp(key)).ok()?].value);
        // A new coordinator has no offsets until the members report again.
        let can_warm_up = spec.offsets.is_some() || spec.previous.last().is_some_and(|(role, _)| *role == Role::Warmup);
        let tags = self.settings.rack_aware_tags.iter().map(value).collect();
        self.members.push(Candidate { position, process, tags, can_warm_up });
    }

    fn process_of(&self, member: usize) -> usize {
        self.members[member].process
    }
}

/// The number of tasks of each member.
struct Loads {
    by_member: Vec<usize>,
    /// As (load, member).
    ranked: BTreeSet<(usize, usize)>,
}

impl Loads {
    fn new(members: usize) -> Self {
        Self { by_member: vec![0; members], ranked: (0..members).map(|member| (0, member)).collect() }
    }

    fn of(&self, member: usize) -> usize {
        self.by_member[member]
    }

    fn add(&mut self, member: usize, change: isize) {
        let load = &mut self.by_member[member];
        self.ranked.remove(&(*load, member));
        *load = load.strict_add_signed(change);
        self.ranked.insert((*load, member));
    }

    fn ascending(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.ranked.iter().map(|&(_, member)| member)
    }
}
