use fastrand::Rng;

use super::*;
use crate::model::{PartitionId, Uuid};

fn topic(number: usize) -> TopicId {
    Uuid([number as u8; 16])
}

fn all_of(counts: &[i32]) -> Subscription {
    counts.iter().enumerate().map(|(number, &count)| (topic(number), count)).collect()
}

/// Member i has subscription i modulo their number. Checks that each partition has one owner, who subscribes to it.
fn reassign(assignor: Assignor, subscriptions: &[Subscription], previous: &[Partitions]) -> Vec<Partitions> {
    let names: Vec<_> = (0..previous.len()).map(|member| format!("{member:04}")).collect();
    let candidate = |(member, previous): (usize, _)| MemberSpec {
        name: names[member].as_str(),
        subscription: member % subscriptions.len(),
        previous,
    };
    let targets = assign(assignor, subscriptions, &previous.iter().enumerate().map(candidate).collect::<Vec<_>>());
    let mut given: Vec<_> = targets.iter().flatten().copied().collect();
    given.sort_unstable();
    let every = |(topic, demand): (TopicId, TopicSubscribers)| {
        (0..demand.partitions).map(move |index| PartitionId { topic, index })
    };
    assert!(demands(subscriptions).into_iter().flat_map(every).eq(given));
    for (target, subscription) in targets.iter().zip(subscriptions.iter().cycle()) {
        assert!(target.iter().all(|partition| subscription.contains_key(&partition.topic)));
    }
    targets
}

fn taken_away(before: &[Partitions], after: &[Partitions]) -> usize {
    before.iter().zip(after).map(|(before, after)| before.difference(after).count()).sum()
}

#[test]
fn uniform_is_even_and_moves_only_what_it_must() {
    let mut rng = Rng::with_seed(1);
    let subscription = [all_of(&[700, 1, 1299])];
    let mut targets = Vec::new();
    for _ in 0..30 {
        targets.retain(|_| rng.u8(..10) > 0);
        targets.resize(targets.len() + rng.usize(1..40), Partitions::new());
        let next = reassign(Assignor::Uniform, &subscription, &targets);
        let (quota, larger) = (2000 / next.len(), 2000 % next.len());
        assert!(next.iter().all(|target| (quota..=quota + 1).contains(&target.len())));
        let above_quota: Vec<_> = targets.iter().filter(|it| it.len() > quota).map(|it| it.len() - quota).collect();
        assert_eq!(taken_away(&targets, &next), above_quota.iter().sum::<usize>() - larger.min(above_quota.len()));
        targets = next;
    }
}

#[test]
fn uniform_leaves_no_move_that_would_even_out_different_subscriptions() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..200 {
        let all = all_of(&[(); 6].map(|()| rng.i32(1..30)));
        let mut targets = vec![Partitions::new(); 4];
        for _ in 0..3 {
            let some = |_| all.clone().into_iter().filter(|_| rng.bool()).collect();
            let subscriptions: Vec<Subscription> = (0..4).map(some).collect();
            targets.resize(targets.len() + rng.usize(..4), Partitions::new());
            targets = reassign(Assignor::Uniform, &subscriptions, &targets);
            for (taker, wanted) in targets.iter().zip(subscriptions.iter().cycle()) {
                let mut spare = targets.iter().filter(|giver| giver.len() >= taker.len() + 2).flatten();
                assert!(spare.all(|partition| !wanted.contains_key(&partition.topic)));
            }
            assert_eq!(reassign(Assignor::Uniform, &subscriptions, &targets), targets);
        }
    }
}

#[test]
fn range_gives_a_member_the_same_run_of_each_topic_and_keeps_the_members_order() {
    let subscription = [all_of(&[7, 7])];
    let runs = |targets: &[Partitions], number| -> Vec<Vec<i32>> {
        let run =
            |target: &Partitions| target.iter().filter(|it| it.topic == topic(number)).map(|it| it.index).collect();
        targets.iter().map(run).collect()
    };
    let mut targets = reassign(Assignor::Range, &subscription, &vec![Partitions::new(); 3]);
    assert_eq!(runs(&targets, 0), [vec![0, 1, 2], vec![3, 4], vec![5, 6]]);
    targets.insert(0, Partitions::new());
    targets = reassign(Assignor::Range, &subscription, &targets);
    assert_eq!(runs(&targets, 0), [vec![6], vec![0, 1], vec![2, 3], vec![4, 5]]);
    assert_eq!(runs(&targets, 0), runs(&targets, 1));
    reassign(Assignor::Range, &[all_of(&[2]), all_of(&[2, 9])], &targets);
}
