//! Jobs on many logs, which share syncs of the file system.

use futures_lite::future::or;
use futures_util::future::join_all;

use super::*;
use crate::testing::sim::for_seeds;

const LOGS: usize = 300;

async fn write_to_all(node: &Node, tags: &str) {
    let replicas = node.replicas.borrow().clone();
    join_all(replicas.iter().map(|replica| replica.write(tags, SMALL))).await;
}

async fn assert_all_hold(node: &Node, tags: &str) {
    let replicas = node.replicas.borrow().clone();
    for replica in replicas {
        assert_eq!(replica.tags().await, tags);
        assert!(replica.has_producer_state());
    }
}

async fn syncs_of<T>(machine: &Machine, work: impl Future<Output = T>) -> (usize, T) {
    let (before, result) = (machine.stats().syncs, work.await);
    ((machine.stats().syncs - before) as usize, result)
}

#[test]
fn creating_closing_and_recovering_many_logs_takes_few_syncs() {
    scenario(LOGS, &[("flush.messages", "1")], async |fixture, node| {
        write_to_all(&node, "a").await;
        let (creating_and_closing, ()) = syncs_of(&fixture.machine, async { node.stop().await.unwrap() }).await;
        write_to_all(&fixture.start().await, "b").await;
        let (replaying, node) = syncs_of(&fixture.machine, fixture.start()).await;
        write_to_all(&node, "c").await;
        node.host.sleep(20 * SECOND).await;
        let (scanning, node) = syncs_of(&fixture.machine, fixture.start()).await;
        let syncs = [creating_and_closing, replaying, scanning];
        assert!(syncs.iter().all(|&syncs| syncs < LOGS / 4), "{syncs:?}");
        assert_all_hold(&node, "abc").await;
    });
}

#[test]
fn each_file_is_fsynced_where_a_sync_of_the_file_system_is_unsupported() {
    scenario(LOGS, &[], async |fixture, node| {
        fixture.machine.disable_syncfs();
        write_to_all(&node, "a").await;
        assert!(syncs_of(&fixture.machine, async { node.stop().await.unwrap() }).await.0 > 5 * LOGS);
        assert_all_hold(&fixture.start().await, "a").await;
    });
}

#[test]
fn new_batches_are_fsynced_within_a_second_during_a_slow_sync_of_the_file_system() {
    scenario(8, &[], async |fixture, node| {
        let replicas = node.replicas.borrow().clone();
        let write_large = async |tags| _ = join_all(replicas.iter().map(|replica| replica.write(tags, LARGE))).await;
        write_large("a").await;
        node.host.sleep(2 * SECOND).await;
        fixture.machine.delay_syncfs(60 * SECOND);
        write_to_all(&node, "b").await;
        // As a drain does. The next fsync round syncs them in a group.
        for replica in &replicas {
            crate::storage::log::store(&replica.log).await.unwrap();
        }
        node.host.sleep(2 * SECOND).await;
        assert!(replicas.iter().any(|replica| replica.log.synced() == Offset(1)), "the sync is still in progress");
        write_to_all(&node, "c").await;
        assert!(!node.log_dirs[0][0].journal().is_synced());
        write_large("d").await;
        node.host.sleep(SECOND).await;
        assert!(replicas.iter().all(|replica| replica.log.synced() == Offset(4)));
        assert!(node.log_dirs.iter().flatten().all(|log_dir| log_dir.journal().is_synced()));
    });
}

#[test]
fn a_group_finishes_when_all_its_logs_must_roll_past_an_unreadable_block() {
    scenario(LOGS, &[], async |fixture, node| {
        write_to_all(&node, "a").await;
        node.stop().await.unwrap();
        let node = fixture.start().await;
        fixture.files(".log").iter().for_each(|path| fixture.machine.fail_reads(path, 0..1));
        write_to_all(&node, "b").await;
        // This makes the journal drain at full speed, in a group.
        let released = [0, 1].map(|index| node.replica(index).log);
        let release = join_all(released.iter().map(async |log| log.release().await.unwrap()));
        assert!(node.host.timeout_at(node.host.now() + 60 * SECOND, release).await.is_some());
        assert_eq!(fixture.files(".log").len(), 2 * LOGS);
        fixture.machine.clear_read_errors();
        assert_all_hold(&fixture.start().await, "ab").await;
    });
}

#[test]
fn power_loss_or_a_failed_sync_at_any_point_of_a_group_loses_nothing() {
    let halts = for_seeds(0..12, |seed| {
        let world = World::new(seed);
        let (machine, configs) = (world.machine("node"), vec![config(&[("flush.messages", "1")]); 40]);
        let start = async |process: &Process| {
            Node::start(process, 2, &configs, async |loss| matches!(loss, Loss::Tail(_))).await.unwrap()
        };
        // Cuts the power or fails a sync, within the time that the work takes.
        let interrupt = async || {
            world.host().sleep(Duration::from_micros(world.random() % 30_000)).await;
            if world.random().is_multiple_of(2) {
                machine.fail_next_sync();
                world.host().sleep(SECOND).await;
            }
        };
        let mut halts = 0;
        for tags in ["a", "ab", "abc"] {
            let process = machine.boot();
            world.run(process.run(async {
                let node = start(&process).await;
                write_to_all(&node, &tags[tags.len() - 1..]).await;
                or(async { node.stop().await.unwrap() }, interrupt()).await;
            }));
            halts += usize::from(process.halted().is_some_and(|cause| cause.starts_with("cannot sync /a:")));
            machine.clear_disk_faults();
            machine.cut_power();
            let process = machine.boot();
            world.run(process.run(or(async { drop(start(&process).await) }, interrupt())));
            machine.clear_disk_faults();
            machine.cut_power();
            world.run(async { assert_all_hold(&start(&machine.boot()).await, tags).await });
            machine.cut_power();
        }
        halts
    });
    assert!(halts.iter().sum::<usize>() > 0);
}
