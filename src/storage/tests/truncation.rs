use futures_util::future::join_all;

use super::*;

const COMPACT: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("delete.retention.ms", "0")];

#[test]
fn many_logs_cut_batches_from_the_journal_with_one_sync_and_no_read() {
    story(200, &[], async |stage, node| {
        let replicas: Vec<_> = (0..200).step_by(2).map(|index| node.replica(index)).collect();
        join_all(replicas.iter().map(|replica| replica.write("abc", SMALL))).await;
        node.host.sleep(2 * SECOND).await;
        let before = stage.machine.stats();
        join_all(replicas.iter().map(async |replica| replica.log.truncate(Offset(1)).await.unwrap())).await;
        let after = stage.machine.stats();
        assert!(
            after.reads == before.reads && after.writes + after.syncs <= before.writes + before.syncs + 4,
            "{after:?}"
        );

        let node = stage.start().await;
        for replica in (0..200).step_by(2).map(|index| node.replica(index)) {
            assert!(replica.tags().await == "a" && replica.knows_its_producer());
        }
    });
}

#[test]
fn a_drain_ends_before_a_batch_that_has_come_to_lie_across_its_goal() {
    story(1, &[], async |stage, node| {
        let replica = node.replica(0);
        replica.write("abc", SMALL).await;
        let goal = replica.log.end();
        replica.log.truncate(Offset(1)).await.unwrap();
        let mut wide = BatchBuilder::default();
        for value in [b"x", b"y", b"z"] {
            wide.record(node.host.wall_time(), None, Some(value));
        }
        replica.append(CheckedBatch::copied(wide.build()).unwrap(), LeaderEpoch(0));
        replica.settle().await;
        let mut arrivals = Vec::new();
        for _ in 0..3 {
            arrivals.push(replica.log.store_some(goal, usize::MAX).await.unwrap());
        }
        assert_eq!((arrivals, stage.files(".index").len()), (vec![false, true, true], 0));
        assert_eq!(replica.tags().await, "axyz");
    });
}

#[test]
fn a_cut_in_the_active_segment_takes_three_syncs_and_replays_nothing() {
    story(1, &[], async |stage, node| {
        let replica = node.replica(0);
        replica.write("abc", LARGE).await;
        node.host.sleep(20 * SECOND).await;
        let before = stage.machine.stats().syncs;
        replica.log.truncate(Offset(1)).await.unwrap();
        assert_eq!((stage.machine.stats().syncs - before, replica.keeper.replayed.get()), (3, 0));
        assert_eq!(stage.start().await.replica(0).tags().await, "a");
    });
}

#[test]
fn a_snapshot_of_uncommitted_batches_leaves_an_earlier_one_to_rebuild_from() {
    story(1, &[], async |stage, node| {
        node.replica(0).write("abcdefgh", LARGE).await;
        node.replica(0).commit(Offset(8));
        node.stop().await.unwrap();
        for tags in ["ij", "kl"] {
            let node = stage.start().await;
            node.replica(0).write(tags, SMALL).await;
            node.stop().await.unwrap();
        }
        let replica = stage.start().await.replica(0);
        assert_eq!(replica.log.committed(), Offset(8));
        replica.log.truncate(Offset(9)).await.unwrap();
        assert!(replica.knows_its_producer() && replica.keeper.replayed.get() == 1);
        let replica = stage.start().await.replica(0);
        assert!(replica.tags().await == "abcdefghi" && replica.knows_its_producer());
    });
}

#[test]
fn damage_is_reported_once_and_a_cut_removes_it() {
    for segment in [0, 1] {
        story(1, &[], async |stage, node| {
            node.replica(0).write("abcdef", LARGE).await;
            node.replica(0).commit(Offset(6));
            node.stop().await.unwrap();
            stage.machine.flip_byte(&stage.files(".log")[segment], 3000);
            let (replica, damaged) = (stage.start().await.replica(0), Offset(3 * segment as i64 + 1));
            assert!(replica.read(damaged).await.is_err() && replica.read(damaged).await.is_err());
            assert_eq!((replica.log.damage(), replica.keeper.damage_reports.get()), (Some(damaged), 1));
            replica.log.truncate(damaged).await.unwrap();
            assert_eq!((replica.log.damage(), replica.log.committed()), (None, damaged));
            replica.write("x", LARGE).await;
            assert!(replica.tags().await == ["ax", "abcdx"][segment] && replica.knows_its_producer());
        });
    }
}

#[test]
fn damage_that_the_first_step_of_recovery_finds_is_known_after_the_second() {
    story(1, &[], async |stage, node| {
        node.replica(0).write("abc", LARGE).await;
        node.host.sleep(2 * SECOND).await;
        stage.machine.flip_byte(&stage.files(".log")[0], 3000);
        assert_eq!(stage.start().await.replica(0).log.damage(), Some(Offset(1)));
    });
}

#[test]
fn a_reading_that_spans_a_truncation_keeps_only_what_is_committed() {
    story(1, &[], async |_, node| {
        let replica = node.replica(0);
        replica.write("abc", SMALL).await;
        replica.commit(Offset(1));
        let mut reading = Reading::new(Offset(0), Offset(3), usize::MAX, true);
        assert!(!replica.log.read_recent(&mut reading));
        replica.log.truncate(Offset(1)).await.unwrap();
        replica.write("x", SMALL).await;
        replica.log.read(&mut reading).await.unwrap();
        assert_eq!((reading.next, reading.parts.len()), (Offset(1), 1));
    });
}

#[test]
fn cleanup_stays_below_the_high_watermark() {
    story(1, &[("retention.bytes", "0")], async |_, node| {
        let replica = node.replica(0);
        replica.write("abcdefg", LARGE).await;
        replica.commit(Offset(5));
        replica.log.enforce_retention().await.unwrap();
        assert_eq!(replica.tags().await, "defg");
    });
    story(1, &COMPACT, async |_, node| {
        let replica = node.replica(0);
        replica.write("abcdefg", LARGE).await;
        replica.commit(Offset(5));
        replica.compact().await.unwrap();
        assert_eq!(replica.tags().await, "cdefg");
    });
}

#[test]
fn after_a_start_compaction_waits_until_what_was_found_is_committed() {
    story(1, &COMPACT, async |stage, node| {
        node.replica(0).write("abcde", LARGE).await;
        node.replica(0).commit(Offset(4));
        node.stop().await.unwrap();
        let replica = stage.start().await.replica(0);
        assert_eq!(replica.log.dirtiness().await.unwrap(), None);
        replica.commit(Offset(5));
        assert_eq!(replica.log.dirtiness().await.unwrap(), Some(1.0));
    });
}

#[test]
fn a_tombstone_stays_until_every_replica_has_it() {
    story(1, &COMPACT, async |stage, node| {
        let replica = node.replica(0);
        let tombstone = BatchBuilder::default().record(Timestamp(1), Some(b"gone"), None).build();
        replica.append(CheckedBatch::copied(tombstone).unwrap(), LeaderEpoch(0));
        replica.write("abcd", LARGE).await;
        replica.commit(Offset(5));
        for (replicated, tags) in [(0, "-cd"), (0, "-cd"), (1, "cd")] {
            replica.log.set_replicated(Offset(replicated));
            replica.compact().await.unwrap();
            assert_eq!(
                (replica.tags().await.as_str(), replica.log.tombstones_gone_below()),
                (tags, Offset(replicated))
            );
            assert_eq!(replica.log.dirtiness().await.unwrap(), None);
        }
        assert_eq!(stage.start().await.replica(0).log.tombstones_gone_below(), Offset(1));
    });
}

#[test]
fn fillers_have_no_time_and_are_compacted_away() {
    story(1, &COMPACT, async |_, node| {
        let (replica, now) = (node.replica(0), node.host.wall_time());
        replica.append(CheckedBatch::filler(100), LeaderEpoch(0));
        replica.settle().await;
        assert_eq!(replica.log.find_max_time(Offset(100)).await.unwrap(), None);
        replica.write("abcd", LARGE).await;
        replica.append(CheckedBatch::filler(100), LeaderEpoch(0));
        replica.settle().await;
        assert_eq!(replica.log.find_time(now, Offset(204)).await.unwrap().unwrap().0, Offset(100));
        replica.commit(Offset(204));
        replica.compact().await.unwrap();
        let left = replica.read(Offset(0)).await.unwrap();
        let bases: Vec<_> = record::batches(&left).map(|(header, _)| header.base_offset().0).collect();
        assert_eq!(bases, [102, 103, 104]);
    });
}

#[test]
fn a_followers_start_is_durable_and_many_share_one_write() {
    story(40, &[], async |stage, node| {
        let replicas: Vec<_> = (0..40).step_by(2).map(|index| node.replica(index)).collect();
        join_all(replicas.iter().map(|replica| replica.write("ab", SMALL))).await;
        replicas.iter().for_each(|replica| replica.commit(Offset(2)));
        node.host.sleep(20 * SECOND).await;
        let before = stage.machine.stats().syncs;
        join_all(replicas.iter().map(async |replica| replica.log.follow_start(Offset(1)).await.unwrap())).await;
        assert!(stage.machine.stats().syncs <= before + 4);
        let replica = stage.start().await.replica(38);
        assert_eq!((replica.log.start(), replica.log.committed()), (Offset(1), Offset(2)));
    });
}

#[test]
fn a_truncation_takes_nothing_from_another_hard_link_of_the_segment() {
    for (segment, end, left) in [(0, 2, "abx"), (1, 4, "abcdx")] {
        story(1, &[], async |stage, node| {
            node.replica(0).write("abcdef", LARGE).await;
            node.stop().await.unwrap();
            stage.machine.hard_link(&stage.files(".log")[segment], "/backup");
            let (replica, before) = (stage.start().await.replica(0), stage.machine.read_file("/backup"));
            replica.log.truncate(Offset(end)).await.unwrap();
            replica.write("x", LARGE).await;
            replica.host.sleep(2 * SECOND).await;
            assert_eq!(stage.start().await.replica(0).tags().await, left);
            assert!(stage.machine.read_file("/backup") == before);
        });
    }
}
