//! Places the active tasks, and the warm-up tasks that precede their moves.
//!
//! Each task starts with the member that ran it, or else with one that has its state. Tasks then move until the loads
//! differ by at most one. A move that would make a task wait for its state is put off, and gets a warm-up task instead.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{GroupSpec, Loads, Placement, Role, TaskSpec};

struct Balancer<'a> {
    group: &'a GroupSpec<'a>,
    owners: Vec<Option<usize>>,
    loads: Loads,
    /// For each member, as (whether the task is new to it, partition, task). It gives away the last first, which takes
    /// from each subtopology in turn.
    held: Vec<BTreeSet<(bool, i32, usize)>>,
}

pub fn place(group: &GroupSpec<'_>) -> Vec<Placement> {
    let (tasks, members) = (group.tasks.len(), group.members.len());
    let mut balancer =
        Balancer { group, owners: vec![None; tasks], loads: Loads::new(members), held: vec![BTreeSet::new(); members] };
    balancer.place_unowned(|_, task| task.previous_in(Role::Active).next());
    balancer.place_unowned(Balancer::best_copy);
    let origins = balancer.owners.clone();
    balancer.place_unowned(|balancer, _| balancer.loads.ascending().next());

    balancer.move_to_copies(|task| task.previous_in(Role::Warmup).collect());
    balancer.move_to_copies(|task| task.previous_in(Role::Standby).collect());
    balancer.move_to_copies(|task| task.stored.iter().map(|&(_, member)| member).collect());
    while balancer.move_to_least_loaded() {}
    defer_cold_moves(group, &origins, balancer.owners.into_iter().flatten())
}

impl Balancer<'_> {
    fn set_owner(&mut self, task: usize, member: usize) {
        let (id, spec) = self.group.tasks.get_index(task).expect("it is a task's position");
        let entry = |member| (spec.previous_in(Role::Active).all(|it| it != member), id.partition, task);
        if let Some(old) = self.owners[task].replace(member) {
            self.loads.add(old, -1);
            self.held[old].remove(&entry(old));
        }
        self.loads.add(member, 1);
        self.held[member].insert(entry(member));
    }

    fn place_unowned(&mut self, choose: impl Fn(&Self, &TaskSpec) -> Option<usize>) {
        for (task, spec) in self.group.tasks.values().enumerate() {
            if self.owners[task].is_none()
                && let Some(member) = choose(self, spec)
            {
                self.set_owner(task, member);
            }
        }
    }

    /// A copy that is kept up to date is better than what is left on a disk.
    fn best_copy(&self, task: &TaskSpec) -> Option<usize> {
        let running = task.previous.iter().min_by_key(|&&(role, member)| (role, self.loads.of(member)));
        let stored = || task.stored.iter().min_by_key(|&&(offset, member)| (Reverse(offset), self.loads.of(member)));
        running.map(|&(_, member)| member).or_else(|| stored().map(|&(_, member)| member))
    }

    /// Makes those of the necessary moves whose destination is among a task's `holders`.
    fn move_to_copies(&mut self, holders: impl Fn(&TaskSpec) -> Vec<usize>) {
        let (tasks, members) = (self.group.tasks.len(), self.group.members.len());
        for (task, spec) in self.group.tasks.values().enumerate() {
            let source = self.owners[task].map_or(0, |owner| self.loads.of(owner));
            let destination = holders(spec).into_iter().min_by_key(|&member| self.loads.of(member));
            let has_room = |&member: &usize| self.loads.of(member) < tasks.div_ceil(members).min(source - 1);
            if let Some(member) = destination.filter(has_room).filter(|_| source > tasks / members) {
                self.set_owner(task, member);
            }
        }
    }

    /// Returns whether a task moved.
    fn move_to_least_loaded(&mut self) -> bool {
        let Some((least, most)) = self.loads.ascending().next().zip(self.loads.ascending().next_back()) else {
            return false;
        };
        let moved = self.held[most].last().filter(|_| self.loads.of(most) >= self.loads.of(least) + 2).copied();
        moved.inspect(|&(_, _, task)| self.set_owner(task, least)).is_some()
    }
}

/// Leaves a task at its origin while that has its state and its new owner does not. Warm-up tasks that have begun keep
/// their places among the limited number.
fn defer_cold_moves(
    group: &GroupSpec<'_>,
    origins: &[Option<usize>],
    owners: impl Iterator<Item = usize>,
) -> Vec<Placement> {
    let (mut placements, mut deferred) = (Vec::new(), Vec::new());
    for (task, (spec, owner)) in group.tasks.values().zip(owners).enumerate() {
        let process = group.process_of(owner);
        let needs_warmup = spec.is_stateful
            && group.settings.warmup_replicas > 0
            && group.members[owner].can_warm_up
            && !spec.caught_up.contains(&process);
        let has_state = |&origin: &usize| spec.previous.iter().any(|&(_, member)| member == origin);
        let stays_with = origins[task].filter(|&it| needs_warmup && group.process_of(it) != process).filter(has_state);
        if stays_with.is_some() {
            deferred.push((spec.previous_in(Role::Warmup).all(|it| it != owner), task, owner));
        }
        placements.push(vec![(Role::Active, stays_with.unwrap_or(owner))]);
    }
    deferred.sort_unstable();
    for (_, task, member) in deferred.into_iter().take(group.settings.warmup_replicas) {
        placements[task].push((Role::Warmup, member));
    }
    placements
}
