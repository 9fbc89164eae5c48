use super::client::offsets_of;
use super::*;
use crate::host::OpenMode;
use crate::model::Timestamp;
use crate::protocol::record::BatchBuilder;
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;

const CHECKS: [&str; 2] = ["log.retention.check.interval.ms=1000", "connections.max.idle.ms=-1"];
const EARLIEST: i64 = -2;

async fn write_now(server: &Server, link: &mut TestConnection, size: usize) -> Result<i64, i16> {
    let record = BatchBuilder::default().record(server.host().wall_time(), None, Some(&vec![0; size])).build();
    link.produce("t", record.into()).await
}

#[test]
fn retention_by_size_keeps_at_least_that_much_and_removes_the_files_after_their_delay() {
    scenario(&CHECKS, async |server| {
        let settings =
            [("internal.segment.bytes", "100000"), ("retention.bytes", "200000"), ("file.delete.delay.ms", "9000")];
        let mut link = server.topic("t", &settings).await;
        for _ in 0..20 {
            write_now(server, &mut link, 40_000).await.unwrap();
        }
        server.pause(2 * SECOND).await;
        assert_eq!(link.list_offset("t", EARLIEST).await.offset, 14);
        assert_eq!(link.fetch("t", 13).await.error_code, code::OFFSET_OUT_OF_RANGE);
        assert_eq!(offsets_of(&link.fetch("t", 14).await), Vec::from_iter(14..20));
        assert_eq!((server.files("t-0", ".log").len(), server.files("", ".scrap").len()), (3, 7));
        server.pause(9 * SECOND).await;
        assert_eq!(server.files("", ".scrap").len(), 0);
    });
}

#[test]
fn retention_by_age_may_delete_everything_but_keeps_the_end_offset_and_producer_state() {
    scenario(&CHECKS, async |server| {
        let mut link = server.topic("t", &[("retention.ms", "60000")]).await;
        let mut builder = BatchBuilder::default();
        builder.producer(Default::default(), Default::default(), Default::default());
        let sent = builder.record(server.host().wall_time(), None, Some(b"x")).build();
        link.produce("t", sent.clone().into()).await.unwrap();
        server.pause(59 * SECOND).await;
        assert_eq!(link.list_offset("t", EARLIEST).await.offset, 0);
        server.pause(3 * SECOND).await;
        server.cut_power();
        server.start().await;
        let mut link = server.leader("t", 0).await;
        assert_eq!(link.list_offset("t", EARLIEST).await.offset, 1);
        assert_eq!(link.produce("t", sent.into()).await, Ok(0));
        assert_eq!(write_now(server, &mut link, 1).await, Ok(1));
        assert_eq!(server.files("", ".scrap").len(), 0);
    });
}

#[test]
fn records_without_a_time_and_topics_that_only_compact_are_not_deleted_at_once() {
    scenario(&CHECKS, async |server| {
        for (topic, policy, time) in [("timeless", "delete", Timestamp::NONE), ("compacted", "compact", Timestamp(1))] {
            let settings = [("internal.segment.bytes", "1"), ("retention.ms", "60000"), ("cleanup.policy", policy)];
            let mut link = server.topic(topic, &settings).await;
            for key in [b"a", b"b"] {
                link.produce(topic, BatchBuilder::default().record(time, Some(key), Some(b"x")).build().into())
                    .await
                    .unwrap();
            }
            server.pause(30 * SECOND).await;
            assert_eq!(link.list_offset(topic, EARLIEST).await.offset, 0);
            server.pause(60 * SECOND).await;
            assert_eq!(link.list_offset(topic, EARLIEST).await.offset, i64::from(policy == "delete"));
        }
    });
}

#[test]
fn retention_frees_a_full_disk_also_of_active_segments() {
    for segment_bytes in ["1048576", "1073741824"] {
        scenario(&CHECKS, async |server| {
            let settings = [("segment.bytes", segment_bytes), ("retention.ms", "60000"), ("file.delete.delay.ms", "0")];
            let mut link = server.topic("t", &settings).await;
            server.machine.set_capacity(Some(8 << 20));
            while write_now(server, &mut link, 100_000).await.is_ok() {}
            server.pause(2 * SECOND).await;
            server.machine.set_capacity(Some(server.machine.used_bytes() - (1 << 20)));
            let end = link.list_offset("t", -1).await.offset;
            server.pause(65 * SECOND).await;
            assert_eq!(write_now(server, &mut link, 100_000).await, Ok(end));
            server.crash_and_restart().await;
            assert_eq!(server.leader("t", 0).await.list_offset("t", EARLIEST).await.offset, end);
        });
    }
}

#[test]
fn a_topic_may_be_deleted_during_any_operation_and_its_name_reused() {
    scenario(&["log.retention.check.interval.ms=10", "log.cleaner.backoff.ms=10"], async |server| {
        server.config.core_memory_bytes = 256 << 10;
        let settings =
            [("internal.segment.bytes", "50000"), ("cleanup.policy", "compact,delete"), ("retention.bytes", "900000")];
        for round in 0..40_u32 {
            let mut link = server.topic("t", &settings).await;
            for offset in 0..30 {
                let size = [10, 40_000][offset as usize % 3 % 2];
                let sent = BatchBuilder::default()
                    .record(server.host().wall_time(), Some(&[offset as u8]), Some(&vec![0; size]))
                    .build();
                assert_eq!(link.produce("t", sent.into()).await, Ok(offset));
            }
            if round % 2 == 0 {
                server.crash_and_restart().await;
            }
            let (mut link, mut admin) = (server.leader("t", 0).await, server.connect(0).await);
            let search = async { link.list_offset("t", -3).await };
            let request = DeleteTopicsRequest { topic_names: vec!["t".into()], ..Default::default() };
            let (_, deleted) = futures_lite::future::zip(search, admin.call(5, &request)).await;
            assert_eq!(deleted.responses[0].error_code, code::NONE);
            if round % 3 == 0 {
                server.pause(Duration::from_micros(server.world.random() % 3000)).await;
                server.cut_power();
                server.start().await;
            }
        }
        server.pause(70 * SECOND).await;
        assert_eq!(["/t-0/", ".scrap", "stray"].map(|part| server.files(part, "").len()), [0; 3]);
    });
}

#[test]
fn a_backup_keeps_the_segments_that_retention_compaction_and_topic_deletion_remove() {
    for remover in ["retention", "compaction", "topic deletion"] {
        scenario(&[CHECKS[0], CHECKS[1], "log.cleaner.backoff.ms=1000"], async |server| {
            let policy = ("cleanup.policy", if remover == "compaction" { "compact" } else { "delete" });
            let ages = [("retention.ms", "20000"), ("min.compaction.lag.ms", "20000"), ("file.delete.delay.ms", "0")];
            let settings = [&ages[..], &[policy, ("internal.segment.bytes", "1")]].concat();
            let mut link = server.topic("t", &settings).await;
            for _ in 0..4 {
                let now = server.host().wall_time();
                let sent = BatchBuilder::default().record(now, Some(b"key"), Some(&[7; 400_000])).build();
                link.produce("t", sent.into()).await.unwrap();
            }
            let (segments, backup) = (server.files("t-0", ".log"), server.machine.boot().host());
            let before = [0, 1].map(|nth| server.machine.read_file(&segments[nth]));
            server.machine.hard_link(&segments[0], "/backup");
            let being_copied = backup.disk().open(&segments[1], OpenMode::Existing).await.unwrap();
            if remover == "topic deletion" {
                delete_topic(server).await;
            }
            server.pause(50 * SECOND).await;
            let kept: u64 = server.files("t-0", ".log").iter().map(|path| server.machine.file_len(path)).sum();
            assert!(kept < 1_000_000 && server.files(".scrap", "").is_empty(), "{remover}");
            assert!(server.machine.read_file("/backup") == before[0], "{remover}");
            assert!(*being_copied.read(0, 1 << 20).await.unwrap() == before[1], "{remover}");
        });
    }
}

#[test]
fn the_files_of_a_deleted_topic_stay_for_their_delay_also_across_restarts() {
    for restarts in [0, 2] {
        scenario(&CHECKS, async |server| {
            let mut link = server.topic("t", &[("file.delete.delay.ms", "300000")]).await;
            write_now(server, &mut link, 400_000).await.unwrap();
            let end_of_delay = server.host().now() + 300 * SECOND;
            delete_topic(server).await;
            server.pause(SECOND).await;
            for _ in 0..restarts {
                server.crash_and_restart().await;
                server.pause(100 * SECOND).await;
            }
            server.host().sleep_until(end_of_delay).await;
            let [segment] = &server.files(".scrap", ".log")[..] else { panic!("the segment has gone") };
            assert!(server.machine.file_len(segment) > 400_000);
            server.pause(5 * SECOND).await;
            assert_eq!(server.files(".scrap", "").len(), 0);
        });
    }
}

async fn delete_topic(server: &Server) {
    let request = DeleteTopicsRequest { topic_names: vec!["t".into()], ..Default::default() };
    assert_eq!(server.connect(0).await.call(5, &request).await.responses[0].error_code, code::NONE);
}
