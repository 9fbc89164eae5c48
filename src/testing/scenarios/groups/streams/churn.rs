//! Seeded runs in which threads come and go, responses are lost, and the coordinator loads a compacted log.

use super::*;
use crate::protocol::wire::group::delete_groups::DeleteGroupsRequest;
use crate::testing::sim::for_seeds;

const SETTINGS: [&str; 6] = [
    "group.streams.num.standby.replicas=1",
    "offsets.topic.segment.bytes=1048576",
    "log.roll.ms=2000",
    "log.cleaner.backoff.ms=500",
    "log.cleaner.min.cleanable.ratio=0.01",
    "log.cleaner.delete.retention.ms=1000",
];

fn check_exclusive(threads: &[StreamThread]) {
    for (index, first) in threads.iter().enumerate() {
        for second in &threads[..index] {
            let roles = if first.first.process_id == second.first.process_id { 3 } else { 1 };
            let [first, second] = [first, second].map(|thread| thread.partitions()[..roles].concat());
            assert!(first.iter().all(|task| !second.contains(task)), "{first:?} and {second:?} overlap");
        }
    }
}

/// What the log holds of the group, in an order that does not depend on the log's.
async fn logged_state(link: &mut TestConnection) -> DescribedGroup {
    let mut group = DescribedGroup { topology: None, ..describe(link).await };
    group.members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
    group.members.iter_mut().for_each(|member| (member.task_offsets, member.task_end_offsets) = Default::default());
    group
}

#[test]
fn no_task_has_two_owners_and_the_group_settles() {
    for_seeds(0..6, |seed| {
        ready_scenario(&SETTINGS, async |server, link| {
            let (mut rng, mut threads) = (fastrand::Rng::with_seed(seed), Vec::<StreamThread>::new());
            for step in 0..250 {
                let who = rng.usize(..threads.len().max(1));
                match rng.u8(..40) {
                    _ if threads.is_empty() => {
                        if rng.bool() {
                            link.call(2, &DeleteGroupsRequest { groups_names: vec![GROUP.into()] }).await;
                        }
                        threads.push(StreamThread::new(&format!("a{step}")));
                    }
                    0..3 if threads.len() < 5 => {
                        threads.push(StreamThread::new(&format!("{}{step}", rng.char('a'..='c'))))
                    }
                    3..6 if threads[who].epoch > 0 => threads.swap_remove(who).leave(link, -1).await,
                    6..9 => threads[who].lag = Some(rng.i64(0..20_000)),
                    9 => {
                        let before = logged_state(link).await;
                        *link = server.coordinator_after_crash().await;
                        assert_eq!(logged_state(link).await, before, "seed {seed}");
                    }
                    10..14 => server.pause(SECOND).await,
                    14..18 if threads[who].epoch > 0 => _ = threads[who].clone().heartbeat(link).await,
                    _ => {}
                }
                if let Some(thread) = threads.get_mut(who) {
                    let mut code = thread.heartbeat(link).await.error_code;
                    if code == code::COORDINATOR_LOAD_IN_PROGRESS {
                        code = thread.heartbeat(link).await.error_code;
                    }
                    assert_eq!(code, code::NONE, "seed {seed}, step {step}");
                }
                check_exclusive(&threads);
            }
            threads.iter_mut().for_each(|thread| thread.lag = Some(0));
            for _ in 0..4 {
                settle(link, &mut threads.iter_mut().collect::<Vec<_>>()).await;
            }
            let loads: Vec<_> = threads.iter().map(|thread| thread.active().len()).collect();
            let is_balanced = loads.iter().all(|load| loads.iter().all(|other| *load <= other + 1));
            assert!(loads.is_empty() || is_balanced && loads.iter().sum::<usize>() == 4, "seed {seed}: {loads:?}");
        });
    });
}
