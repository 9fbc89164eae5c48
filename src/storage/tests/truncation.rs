use futures_util::future::join_all;

use super::*;

const COMPACT: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("delete.retention.ms", "0")];

#[test]
fn many_logs_truncate_journalled_batches_with_one_fsync_and_no_read() {
    scenario(200, &[], async |fixture, node| {
        let replicas: Vec<_> = (0..200).step_by(2).map(|index| node.replica(index)).collect();
        join_all(replicas.iter().map(|replica| replica.write("abc", SMALL))).await;
        node.host.sleep(2 * SECOND).await;
        let before = fixture.machine.stats();
        join_all(replicas.iter().map(async |replica| replica.log.truncate(Offset(1)).await.unwrap())).await;
        let after = fixture.machine.stats();
        assert!(
            after.reads == before.reads && after.writes + after.syncs <= before.writes + before.syncs + 4,
            "{after:?}"
        );

        let node = fixture.start().await;
        for replica in (0..200).step_by(2).map(|index| node.replica(index)) {
            assert!(replica.tags().await == "a" && replica.has_producer_state());
        }
    });
}

#[test]
fn a_drain_stops_before_a_newer_batch_that_straddles_its_target() {
    scenario(1, &[], async |fixture, node| {
        let replica = node.replica(0);
        replica.write("abc", SMALL).await;
        let target = replica.log.log_end_offset();
        replica.log.truncate(Offset(1)).await.unwrap();
        let mut wide = BatchBuilder::default();
        for value in [b"x", b"y", b"z"] {
            wide.record(node.host.wall_time(), None, Some(value));
        }
        replica.append(CheckedBatch::copied(wide.build()).unwrap(), LeaderEpoch(0));
        replica.wait_until_written().await;
        let mut finished = Vec::new();
        for _ in 0..3 {
            finished.push(log::store_some(&replica.log, target, usize::MAX).await.unwrap());
        }
        assert_eq!((finished, fixture.files(".index").len()), (vec![false, true, true], 0));
        assert_eq!(replica.tags().await, "axyz");
    });
}

#[test]
fn truncating_the_active_segment_takes_three_fsyncs_and_replays_nothing() {
    scenario(1, &[], async |fixture, node| {
        let replica = node.replica(0);
        replica.write("abc", LARGE).await;
        node.host.sleep(20 * SECOND).await;
        let before = fixture.machine.stats().syncs;
        replica.log.truncate(Offset(1)).await.unwrap();
        assert_eq!((fixture.machine.stats().syncs - before, replica.listener.replayed.get()), (3, 0));
        assert_eq!(fixture.start().await.replica(0).tags().await, "a");
    });
}

#[test]
fn a_snapshot_of_uncommitted_batches_leaves_an_earlier_one_to_rebuild_from() {
    scenario(1, &[], async |fixture, node| {
        node.replica(0).write("abcdefgh", LARGE).await;
        node.replica(0).commit(Offset(8));
        node.stop().await.unwrap();
        for tags in ["ij", "kl"] {
            let node = fixture.start().await;
            node.replica(0).write(tags, SMALL).await;
            node.stop().await.unwrap();
        }
        let replica = fixture.start().await.replica(0);
        assert_eq!(replica.log.high_watermark(), Offset(8));
        replica.log.truncate(Offset(9)).await.unwrap();
        assert!(replica.has_producer_state() && replica.listener.replayed.get() == 1);
        let replica = fixture.start().await.replica(0);
        assert!(replica.tags().await == "abcdefghi" && replica.has_producer_state());
    });
}

#[test]
fn corruption_is_reported_once_and_truncation_removes_it() {
    for segment in [0, 1] {
        scenario(1, &[], async |fixture, node| {
            node.replica(0).write("abcdef", LARGE).await;
            node.replica(0).commit(Offset(6));
            node.stop().await.unwrap();
            fixture.machine.flip_byte(&fixture.files(".log")[segment], 3000);
            let (replica, corrupt) = (fixture.start().await.replica(0), Offset(3 * segment as i64 + 1));
            assert!(replica.read(corrupt).await.is_err() && replica.read(corrupt).await.is_err());
            assert_eq!(
                (replica.log.first_corrupt_offset(), replica.listener.corruption_reports.get()),
                (Some(corrupt), 1)
            );
            replica.log.truncate(corrupt).await.unwrap();
            assert_eq!((replica.log.first_corrupt_offset(), replica.log.high_watermark()), (None, corrupt));
            replica.write("x", LARGE).await;
            assert!(replica.tags().await == ["ax", "abcdx"][segment] && replica.has_producer_state());
        });
    }
}

#[test]
fn corruption_found_in_the_first_phase_of_recovery_is_known_after_the_second() {
    scenario(1, &[], async |fixture, node| {
        node.replica(0).write("abc", LARGE).await;
        node.host.sleep(2 * SECOND).await;
        fixture.machine.flip_byte(&fixture.files(".log")[0], 3000);
        assert_eq!(fixture.start().await.replica(0).log.first_corrupt_offset(), Some(Offset(1)));
    });
}

#[test]
fn a_read_that_spans_a_truncation_keeps_only_committed_batches() {
    scenario(1, &[], async |_, node| {
        let replica = node.replica(0);
        replica.write("abc", SMALL).await;
        replica.commit(Offset(1));
        let mut cursor = ReadCursor::new(Offset(0), Offset(3), usize::MAX, true);
        assert!(!replica.log.read_recent(&mut cursor));
        replica.log.truncate(Offset(1)).await.unwrap();
        replica.write("x", SMALL).await;
        replica.log.read(&mut cursor).await.unwrap();
        assert_eq!((cursor.next, cursor.parts.len()), (Offset(1), 1));
    });
}

#[test]
fn cleanup_stays_below_the_high_watermark() {
    scenario(1, &[("retention.bytes", "0")], async |_, node| {
        let replica = node.replica(0);
        replica.write("abcdefg", LARGE).await;
        replica.commit(Offset(5));
        replica.log.enforce_retention().await.unwrap();
        assert_eq!(replica.tags().await, "defg");
    });
    scenario(1, &COMPACT, async |_, node| {
        let replica = node.replica(0);
        replica.write("abcdefg", LARGE).await;
        replica.commit(Offset(5));
        replica.compact().await.unwrap();
        assert_eq!(replica.tags().await, "cdefg");
    });
}

#[test]
fn after_startup_compaction_waits_until_the_recovered_batches_are_committed() {
    scenario(1, &COMPACT, async |fixture, node| {
        node.replica(0).write("abcde", LARGE).await;
        node.replica(0).commit(Offset(4));
        node.stop().await.unwrap();
        let replica = fixture.start().await.replica(0);
        assert_eq!(replica.log.dirtiness().await.unwrap(), None);
        replica.commit(Offset(5));
        assert_eq!(replica.log.dirtiness().await.unwrap(), Some(1.0));
    });
}

#[test]
fn a_tombstone_stays_until_every_replica_has_it() {
    scenario(1, &COMPACT, async |fixture, node| {
        let replica = node.replica(0);
        let tombstone = BatchBuilder::default().record(Timestamp(1), Some(b"gone"), None).build();
        replica.append(CheckedBatch::copied(tombstone).unwrap(), LeaderEpoch(0));
        replica.write("abcd", LARGE).await;
        replica.commit(Offset(5));
        for (replicated, tags) in [(0, "-cd"), (0, "-cd"), (1, "cd")] {
            replica.log.set_fully_replicated_offset(Offset(replicated));
            replica.compact().await.unwrap();
            assert_eq!(
                (replica.tags().await.as_str(), replica.log.tombstones_gone_below()),
                (tags, Offset(replicated))
            );
            assert_eq!(replica.log.dirtiness().await.unwrap(), None);
        }
        assert_eq!(fixture.start().await.replica(0).log.tombstones_gone_below(), Offset(1));
    });
}

#[test]
fn fillers_have_no_time_and_are_compacted_away() {
    scenario(1, &COMPACT, async |_, node| {
        let (replica, now) = (node.replica(0), node.host.wall_time());
        replica.append(CheckedBatch::filler(100), LeaderEpoch(0));
        replica.wait_until_written().await;
        assert_eq!(replica.log.find_max_time(Offset(100)).await.unwrap(), None);
        replica.write("abcd", LARGE).await;
        replica.append(CheckedBatch::filler(100), LeaderEpoch(0));
        replica.wait_until_written().await;
        assert_eq!(replica.log.find_time(now, Offset(204)).await.unwrap().unwrap().0, Offset(100));
        replica.commit(Offset(204));
        replica.compact().await.unwrap();
        let left = replica.read(Offset(0)).await.unwrap();
        let bases: Vec<_> = record::batches(&left).map(|(header, _)| header.base_offset().0).collect();
        assert_eq!(bases, [102, 103, 104]);
    });
}

#[test]
fn a_log_start_offset_is_durable_and_many_share_one_write() {
    scenario(40, &[], async |fixture, node| {
        let replicas: Vec<_> = (0..40).step_by(2).map(|index| node.replica(index)).collect();
        join_all(replicas.iter().map(|replica| replica.write("ab", SMALL))).await;
        replicas.iter().for_each(|replica| replica.commit(Offset(2)));
        node.host.sleep(20 * SECOND).await;
        let before = fixture.machine.stats().syncs;
        join_all(replicas.iter().map(async |replica| replica.log.delete_before(Offset(1)).await.unwrap())).await;
        assert!(fixture.machine.stats().syncs <= before + 4);
        let replica = fixture.start().await.replica(38);
        assert_eq!((replica.log.log_start_offset(), replica.log.high_watermark()), (Offset(1), Offset(2)));
    });
}

#[test]
fn after_a_clean_stop_the_log_start_offset_does_not_depend_on_the_manifest() {
    scenario(1, &[], async |fixture, node| {
        let replica = node.replica(0);
        replica.write("ab", SMALL).await;
        replica.commit(Offset(2));
        replica.log.delete_before(Offset(1)).await.unwrap();
        fixture.start().await.stop().await.unwrap();
        fixture.files(".roster").iter().for_each(|manifest| fixture.machine.remove(manifest));
        assert_eq!(fixture.start().await.replica(0).log.log_start_offset(), Offset(1));
    });
}

#[test]
fn a_truncation_that_cannot_read_its_segment_leaves_the_log_usable_for_a_repair() {
    scenario(1, &[], async |fixture, node| {
        node.replica(0).write("abc", LARGE).await;
        node.stop().await.unwrap();
        let replica = fixture.start().await.replica(0);
        fixture.machine.fail_reads(&fixture.files(".log")[0], 0..u64::MAX / 2);
        assert!(replica.log.truncate(Offset(1)).await.is_err());
        assert!(replica.log.is_writable() && replica.log.first_corrupt_offset().is_some());
        assert_eq!(replica.log.log_end_offset(), Offset(3));
    });
}

#[test]
fn truncation_does_not_modify_another_hard_link_of_the_segment() {
    for (segment, end, left) in [(0, 2, "abx"), (1, 4, "abcdx")] {
        scenario(1, &[], async |fixture, node| {
            node.replica(0).write("abcdef", LARGE).await;
            node.stop().await.unwrap();
            fixture.machine.hard_link(&fixture.files(".log")[segment], "/backup");
            let (replica, before) = (fixture.start().await.replica(0), fixture.machine.read_file("/backup"));
            replica.log.truncate(Offset(end)).await.unwrap();
            replica.write("x", LARGE).await;
            replica.host.sleep(2 * SECOND).await;
            assert_eq!(fixture.start().await.replica(0).tags().await, left);
            assert!(fixture.machine.read_file("/backup") == before);
        });
    }
}
