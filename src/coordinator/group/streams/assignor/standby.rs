//! Places the standby tasks of stateful tasks, each in a process that does not hold the task yet.
//!
//! A standby goes where it differs from the task's other holders in the most rack-aware tags. Among such members, one
//! that has held the task keeps it unless it has its share of all tasks. Otherwise the least loaded gets it.

use super::{GroupSpec, Loads, Placement, Role};

pub fn place(group: &GroupSpec<'_>, placements: &mut [Placement]) {
    let wanted = group.settings.standby_replicas.min(group.processes - 1);
    let stateful = group.tasks.values().take_while(|task| task.is_stateful).count();
    let mut loads = Loads::new(group.members.len());
    placements.iter().flatten().for_each(|&(_, member)| loads.add(member, 1));
    let total = placements.iter().map(Vec::len).sum::<usize>() + wanted * stateful;
    let share = total / group.members.len();
    // The remainder lets this many more members have one task above their share.
    let mut extra =
        (total % group.members.len()).saturating_sub(loads.ascending().filter(|&it| loads.of(it) > share).count());
    let lacks = |placement: &Placement| placement.iter().filter(|(role, _)| *role == Role::Standby).count() < wanted;

    for (task, placement) in group.tasks.values().zip(&mut placements[..stateful]) {
        for member in [Role::Standby, Role::Warmup, Role::Active].into_iter().flat_map(|role| task.previous_in(role)) {
            let has_room = loads.of(member) < share + extra.min(1);
            if lacks(placement) && has_room && is_among_best(group, &loads, placement, member) {
                extra -= usize::from(loads.of(member) == share);
                placement.push((Role::Standby, member));
                loads.add(member, 1);
            }
        }
    }
    for placement in &mut placements[..stateful] {
        while lacks(placement)
            && let Some((_, member)) = best(group, &loads, placement)
        {
            placement.push((Role::Standby, member));
            loads.add(member, 1);
        }
    }
}

/// In how many tags the member differs from all of a task's holders, or `None` if its process is among them.
fn diversity(group: &GroupSpec<'_>, placement: &Placement, member: usize) -> Option<usize> {
    let (own, holders) = (&group.members[member], || placement.iter().map(|&(_, holder)| &group.members[holder]));
    let differs = |&tag: &usize| own.tags[tag].is_some() && holders().all(|holder| holder.tags[tag] != own.tags[tag]);
    holders().all(|holder| holder.process != own.process).then(|| (0..own.tags.len()).filter(differs).count())
}

/// The least loaded of the members with the highest diversity, as (diversity, member).
fn best(group: &GroupSpec<'_>, loads: &Loads, placement: &Placement) -> Option<(usize, usize)> {
    let mut best = None;
    for (score, member) in loads.ascending().filter_map(|member| Some((diversity(group, placement, member)?, member))) {
        best = best.filter(|&(highest, _)| highest >= score).or(Some((score, member)));
        if score == group.settings.rack_aware_tags.len() {
            break;
        }
    }
    best
}

fn is_among_best(group: &GroupSpec<'_>, loads: &Loads, placement: &Placement, member: usize) -> bool {
    let is_highest = |score| best(group, loads, placement).is_some_and(|(highest, _)| score == highest);
    diversity(group, placement, member).is_some_and(is_highest)
}
