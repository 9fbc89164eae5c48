//! Tests hanging background jobs and the watchdog.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use super::compaction::{COMPACT, FAST_CLEANUP, keyed};
use super::*;
use crate::host::{Host, Priority};
use crate::protocol::record::BatchBuilder;
use crate::testing::sim::Machine;

const HOUR: Duration = Duration::from_hours(1);

fn on_machine(test: impl AsyncFnOnce(&Machine, &Host)) {
    let world = World::new(1);
    let machine = world.machine("m");
    world.run(test(&machine, &machine.boot().host()));
}

#[test]
fn a_job_that_has_lost_its_wakeup_is_woken() {
    on_machine(async |_, host| {
        let mut is_first_poll = true;
        let unwoken = poll_fn(move |_| if std::mem::take(&mut is_first_poll) { Poll::Pending } else { Poll::Ready(7) });
        assert_eq!(host.spawn_background(Priority::Idle, async |_| unwoken.await).await, 7);
        assert_eq!(host.watchdog().stalls(), 1);
    });
}

#[test]
fn a_job_that_never_starts_at_idle_priority_moves_to_normal_priority() {
    on_machine(async |machine, host| {
        machine.keep_busy(Some(Duration::MAX));
        assert_eq!(host.spawn_background(Priority::Idle, async |_| 7).await, 7);
        assert_eq!(host.watchdog().stalls(), 1);
    });
}

#[test]
fn a_long_job_that_makes_progress_is_left_alone() {
    on_machine(async |_, host| {
        let work = async |host: Host| {
            for _ in 0..100 {
                host.sleep(20 * SECOND).await;
            }
        };
        host.try_spawn_background(Priority::Idle, work).await.unwrap();
        assert_eq!(host.watchdog().stalls(), 0);
    });
}

#[test]
fn only_a_few_hung_jobs_are_abandoned_at_a_time() {
    on_machine(async |_, host| {
        let has_one_ended = Arc::new(AtomicBool::new(false));
        for nth in 1..=5 {
            let has_ended = has_one_ended.clone();
            let work = async move |host: Host| {
                host.sleep(HOUR).await;
                has_ended.store(true, Ordering::Relaxed);
            };
            host.try_spawn_background(Priority::Idle, work).await.unwrap_err();
            assert_eq!(has_one_ended.load(Ordering::Relaxed), nth == 5);
        }
    });
}

#[test]
fn a_compaction_that_hangs_in_any_of_its_jobs_is_restarted() {
    for (jobs_before, polls) in [(0, 0), (0, 3), (1, 0), (1, 1), (1, 4), (3, 2)] {
        scenario(&FAST_CLEANUP, async |server| {
            let settings = [COMPACT[0], COMPACT[1], COMPACT[2], ("min.compaction.lag.ms", "20000")];
            let (mut link, now) = (server.topic("t", &settings).await, server.host().wall_time());
            for _ in 0..10 {
                link.produce("t", keyed(BatchBuilder::default(), now, "a=1")).await.unwrap();
            }
            server.machine.hang_job(jobs_before, polls, HOUR);
            server.pause(28 * SECOND).await;
            let stored = server.files("t-0", ".log").into_iter().filter(|path| server.machine.file_len(path) > 0);
            assert!(stored.count() > 2, "it hangs");
            server.pause(120 * SECOND).await;
            assert_eq!(client::offsets_of(&link.fetch("t", 0).await), [8, 9]);
            server.pause(2 * HOUR).await;
            assert_eq!(client::offsets_of(&link.fetch("t", 0).await), [8, 9]);
            assert_eq!(server.files("", ".scrap").len(), 0);
        });
    }
}
