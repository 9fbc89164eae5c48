//! Assigns the partitions of a share group (Kafka's SimpleAssignor).
//!
//! Each topic is assigned by itself. Its partitions get the same number of members, the least that leaves no member
//! without one. A member keeps its partitions where the balance allows it, so none is left unread in a rebalance.

use std::collections::BTreeSet;

use crate::coordinator::group::consumer::Partitions;
use crate::model::{PartitionId, TopicId};

/// Adds the topic's partitions to the `targets` of its `subscribers`, which are indexes into `previous` and `targets`.
pub fn assign_topic(
    (topic, partitions): (TopicId, usize),
    subscribers: &[usize],
    previous: &[&Partitions],
    targets: &mut [Partitions],
) {
    let members_per_partition = subscribers.len().div_ceil(partitions);
    let mut vacancies = vec![members_per_partition; partitions];
    let places = members_per_partition * partitions;
    let (least, mut extras) = (places / subscribers.len(), places % subscribers.len());
    let id = |index| PartitionId { topic, index };
    let mut assigned = vec![BTreeSet::new(); subscribers.len()];

    for (own, &member) in assigned.iter_mut().zip(subscribers) {
        for index in previous[member].range(id(0)..id(partitions as i32)).map(|it| it.index as usize) {
            if vacancies[index] > 0 && own.len() < least + usize::from(extras > 0) {
                own.insert(index);
                vacancies[index] -= 1;
            }
        }
        extras -= usize::from(own.len() > least);
    }

    let mut vacant =
        Vec::from_iter((0..partitions).rev().flat_map(|index| std::iter::repeat_n(index, vacancies[index])));
    for quota in [least, least + 1] {
        for own in &mut assigned {
            while own.len() < quota
                && let Some(at) = vacant.iter().rposition(|index| !own.contains(index))
            {
                own.insert(vacant.remove(at));
            }
        }
    }
    for (own, &member) in assigned.into_iter().zip(subscribers) {
        targets[member].extend(own.into_iter().map(|index| id(index as i32)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assign(partitions: usize, previous: &[Partitions]) -> Vec<Partitions> {
        let (mut targets, members) = (vec![Partitions::new(); previous.len()], Vec::from_iter(0..previous.len()));
        assign_topic((TopicId::ZERO, partitions), &members, &Vec::from_iter(previous), &mut targets);
        targets
    }

    fn spread(counts: impl Iterator<Item = usize> + Clone) -> (usize, usize) {
        (counts.clone().min().unwrap(), counts.max().unwrap())
    }

    #[test]
    fn every_member_and_every_partition_has_its_even_share_as_members_come_and_go() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for partitions in 1..14 {
            let mut targets = vec![Partitions::new()];
            for _ in 0..300 {
                match targets.len() {
                    count @ 2.. if rng.bool() => _ = targets.remove(rng.usize(..count)),
                    _ => targets.push(Partitions::new()),
                }
                targets = assign(partitions, &targets);
                let members_of = |index| targets.iter().flatten().filter(|it| it.index == index).count();
                for (least, most) in
                    [spread(targets.iter().map(Partitions::len)), spread((0..partitions as i32).map(members_of))]
                {
                    assert!(least >= 1 && most - least <= 1, "{targets:?}");
                }
            }
        }
    }

    #[test]
    fn a_member_that_joins_takes_partitions_from_the_others_and_nothing_else_moves() {
        let mut before = assign(12, &vec![Partitions::new(); 3]);
        before.push(Partitions::new());
        let after = assign(12, &before);
        assert!((0..3).all(|member| after[member].len() == 3 && after[member].is_subset(&before[member])));
        assert_eq!(assign(12, &after), after);
    }
}
