use bytes::Bytes;

use super::client::{FETCH, PRODUCE, bytes_of, fetch_request, frame_of, metadata_request, produce_request};
use super::*;
use crate::metrics::{self, StateKind};
use crate::model::{LeaderEpoch, Timestamp};
use crate::protocol::checksum;
use crate::protocol::record::{self, BatchBuilder, Codec};
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::metadata::MetadataRequest;
use crate::protocol::wire::produce::ProduceRequest;

/// The batch with `bytes` written at `at`, and its CRC updated.
fn patched(batch: &[u8], at: usize, bytes: &[u8]) -> Bytes {
    let mut batch = batch.to_vec();
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    let crc = checksum::crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

fn timed(codec: Codec, times: &[i64]) -> Bytes {
    let mut builder = BatchBuilder::new(codec);
    times.iter().for_each(|&time| _ = builder.record(Timestamp(time), None, Some(b"x")));
    builder.build().into()
}

#[test]
fn the_broker_stamps_its_own_epoch_and_the_true_max_timestamp() {
    in_both_views(&[], async |server| {
        server.create("t", 1, &[]).await;
        server.crash_and_restart().await;
        let mut link = server.leader("t", 0).await;
        for (base, epoch) in [(0, -1_i32), (3, 0), (6, 77)] {
            let sent = patched(&patched(&timed(Codec::Gzip, &[10, 30, 20]), 12, &epoch.to_be_bytes()), 35, &[0xff; 8]);
            assert_eq!(link.produce("t", sent).await, Ok(base));
            let fetched = link.fetch("t", base).await;
            let header = record::verify(bytes_of(&fetched)).unwrap();
            assert_eq!((header.leader_epoch(), header.max_timestamp()), (LeaderEpoch(1), Timestamp(30)));
        }
    });
}

#[test]
fn every_codec_is_stored_as_the_producer_sent_it() {
    in_both_views(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        for codec in [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
            let sent = timed(codec, &[1, 2]);
            let base = link.produce("t", sent.clone()).await.unwrap();
            assert_eq!(bytes_of(&link.fetch("t", base).await)[16..], sent[16..]);
        }
    });
}

#[test]
fn bad_batches_get_kafkas_codes_and_leave_no_trace() {
    in_both_views(&["batch.unpacked.max.bytes=100000"], async |server| {
        let mut link = server.topic("t", &[("max.message.bytes", "50000")]).await;
        let good = batch(&["one", "two"]);
        let bomb = BatchBuilder::new(Codec::Zstd).record(Timestamp(1), None, Some(&[0; 200_000])).build();
        let future = server.host().wall_time().0 + 3_700_000;
        for (records, code) in [
            ([&good[..good.len() - 1], &[7]].concat().into(), code::CORRUPT_MESSAGE),
            (batch(&[[0; 50_000]]), code::MESSAGE_TOO_LARGE),
            (bomb.into(), code::MESSAGE_TOO_LARGE),
            (Bytes::new(), code::INVALID_RECORD),
            (good.repeat(2).into(), code::INVALID_RECORD),
            (patched(&good, 16, &[1]), code::INVALID_RECORD),
            (patched(&good, 7, &[5]), code::INVALID_RECORD),
            (patched(&good, 60, &[3]), code::INVALID_RECORD),
            (patched(&good, 22, &[0x20]), code::INVALID_RECORD),
            (numbered(5, -1, &["x"]), code::INVALID_RECORD),
            (patched(&numbered(5, 0, &["x"]), 22, &[0x10]), code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
            (timed(Codec::None, &[1, future]), code::INVALID_TIMESTAMP),
        ] {
            assert_eq!(link.produce("t", records).await, Err(code));
        }
        let zstd = produce_request("t", 0, timed(Codec::Zstd, &[1]));
        let result = link.call(6, &zstd).await.responses.remove(0).partition_responses.remove(0);
        assert_eq!(result.error_code, code::UNSUPPORTED_COMPRESSION_TYPE);
        link.send(PRODUCE, &ProduceRequest { acks: 7, ..zstd }).await.unwrap();
        assert_eq!(link.acknowledgement().await.unwrap().error_code, code::INVALID_REQUIRED_ACKS);
        assert_eq!(link.produce_to("t", 1, good.clone()).await, Err(code::UNKNOWN_TOPIC_OR_PARTITION));
        assert_eq!(link.produce("t", good).await, Ok(0));
    });
}

#[test]
fn a_batch_must_fit_in_a_segment_and_a_sequence_error_reports_the_log_start_offset() {
    in_both_views(&[], async |server| {
        let mut link = server.topic("t", &[("max.message.bytes", "2000000"), ("segment.bytes", "1048576")]).await;
        for (records, expected) in [
            (batch(&[vec![0; 1 << 20]]), (code::RECORD_LIST_TOO_LARGE, -1)),
            (numbered(5, 1, &["x"]), (code::OUT_OF_ORDER_SEQUENCE_NUMBER, 0)),
        ] {
            let reply = link.call(PRODUCE, &produce_request("t", 0, records)).await.responses.remove(0);
            let result = &reply.partition_responses[0];
            assert_eq!((result.error_code, result.log_start_offset), expected);
        }
    });
}

#[test]
fn another_core_refuses_the_partition_and_names_its_leader() {
    scenario(&[], async |server| {
        server.create("t", 1, &[]).await;
        let owner = server.shard_of("t", 0).await;
        let mut response = server.connect(1 - owner).await.call(PRODUCE, &produce_request("t", 0, batch(&["x"]))).await;
        let result = response.responses.remove(0).partition_responses.remove(0);
        let leader = 1 + 10_000 * i32::from(owner);
        assert_eq!((result.error_code, result.current_leader.leader_id), (code::NOT_LEADER_OR_FOLLOWER, leader));
        let endpoint = &response.node_endpoints[0];
        assert_eq!((endpoint.node_id, endpoint.port), (leader, 9092 + 100 * i32::from(owner)));
    });
}

#[test]
fn replies_keep_their_order_and_acks_0_gets_none() {
    in_both_views(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        let silent = ProduceRequest { acks: 0, ..produce_request("t", 0, batch(&["silent"])) };
        link.send(FETCH, &FetchRequest { max_wait_ms: 300, ..fetch_request("t", &[(0, 0)]) }).await.unwrap();
        link.send(PRODUCE, &silent).await.unwrap();
        link.send(12, &metadata_request("t", false)).await.unwrap();
        link.receive::<FetchRequest>(FETCH).await.unwrap();
        link.receive::<MetadataRequest>(12).await.unwrap();
        assert_eq!(link.texts("t").await, ["silent"]);

        link.send(PRODUCE, &ProduceRequest { acks: 0, ..produce_request("none", 0, batch(&["x"])) }).await.unwrap();
        assert!(link.is_closed().await);
    });
}

#[test]
fn acks_0_batches_sent_before_a_disconnect_are_stored() {
    in_both_views(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        let silent = ProduceRequest { acks: 0, ..produce_request("t", 0, batch(&["x"])) };
        link.write(&frame_of(PRODUCE, &silent).repeat(3000)).await.unwrap();
        drop(link);
        server.pause(SECOND).await;
        assert_eq!(server.leader("t", 0).await.texts("t").await.len(), 3000);
    });
}

#[test]
fn a_retry_is_acknowledged_only_once_its_original_is_durable() {
    in_both_views(&[], async |server| {
        let mut first = server.topic("t", &[("flush.messages", "1")]).await;
        let mut second = server.leader("t", 0).await;
        let request = produce_request("t", 0, numbered(9, 0, &["once"]));
        first.send(PRODUCE, &request).await.unwrap();
        second.send(PRODUCE, &request).await.unwrap();
        assert_eq!(second.acknowledgement().await.unwrap().base_offset, 0);
        server.cut_power();
        server.start().await;
        assert_eq!(server.leader("t", 0).await.texts("t").await, ["once"]);
    });
}

#[test]
fn duplicates_are_detected_after_any_kind_of_restart_and_ids_are_never_reused() {
    in_both_views(&[], async |server| {
        let mut ids = vec![server.topic("t", &[]).await.producer_id().await];
        for round in 0..3 {
            let mut link = server.leader("t", 0).await;
            assert_eq!(link.produce("t", numbered(ids[0], round, &["x"])).await, Ok(round.into()));
            server.pause(SECOND).await;
            match round {
                0 => server.kill(),
                1 => server.cut_power(),
                _ => server.stop().await,
            }
            server.start().await;
            let mut link = server.leader("t", 0).await;
            for sequence in 0..=round {
                assert_eq!(link.produce("t", numbered(ids[0], sequence, &["x"])).await, Ok(sequence.into()));
            }
            for shard in 0..2 {
                let id = server.connect(shard).await.producer_id().await;
                assert!(!ids.contains(&id));
                ids.push(id);
            }
        }
    });
}

#[test]
fn an_expired_producer_continues_at_any_sequence() {
    in_both_views(
        &["producer.id.expiration.ms=5000", "producer.id.expiration.check.interval.ms=1000"],
        async |server| {
            let mut link = server.topic("t", &[]).await;
            assert_eq!(link.produce("t", numbered(9, 17, &["x"])).await, Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER));
            assert_eq!(link.produce("t", numbered(9, 0, &["x"])).await, Ok(0));
            assert_eq!(link.produce("t", numbered(9, 17, &["x"])).await, Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER));
            server.pause(7 * SECOND).await;
            assert_eq!(link.produce("t", numbered(9, 17, &["x"])).await, Ok(1));
        },
    );
}

#[test]
fn a_full_table_keeps_producers_that_may_retry_and_makes_new_ones_wait() {
    in_both_views(&["producer.table.max.entries=1", "connections.max.idle.ms=-1"], async |server| {
        let mut link = server.topic("t", &[]).await;
        assert_eq!(link.produce("t", numbered(1, 0, &["old"])).await, Ok(0));
        server.pause(14 * 60 * SECOND).await;
        let refusals = || metrics::with(|meters| meters.state_refusals(StateKind::Producers));
        let before = refusals();
        link.send(PRODUCE, &produce_request("t", 0, numbered(2, 0, &["new"]))).await.unwrap();
        let refused = link.acknowledgement().await.unwrap();
        assert_eq!((refused.error_code, refusals()), (code::NOT_ENOUGH_REPLICAS, before + 1));
        assert!(refused.error_message.unwrap().contains("raise core.memory.bytes"));
        assert_eq!(link.produce("t", numbered(1, 0, &["old"])).await, Ok(0));
        server.pause(72 * SECOND).await;
        assert_eq!(link.produce("t", numbered(2, 0, &["new"])).await, Ok(1));
    });
}

#[test]
fn segments_roll_by_size_and_by_age_and_a_clean_shutdown_leaves_no_padding() {
    in_both_views(&[], async |server| {
        let mut link = server.topic("sized", &[("internal.segment.bytes", "250")]).await;
        let sent = batch(&[[7; 40]]);
        for _ in 0..5 {
            link.produce("sized", sent.clone()).await.unwrap();
        }
        let mut link = server.topic("aged", &[("segment.ms", "100")]).await;
        for time in [1000, 1100, 1101, 1150] {
            link.produce("aged", timed(Codec::None, &[time])).await.unwrap();
        }
        server.stop().await;
        let batches = |topic, size: usize| -> Vec<_> {
            let lens = server.files(topic, ".log").into_iter().map(|path| server.machine.file_len(path) as usize);
            lens.map(|len| (len / size, len % size)).collect()
        };
        assert_eq!(batches("sized-0", sent.len()), [(2, 0), (2, 0), (1, 0)]);
        assert_eq!(batches("aged-0", timed(Codec::None, &[0]).len()), [(2, 0), (2, 0)]);
    });
}

#[test]
fn small_appends_to_many_partitions_share_one_write() {
    scenario(&["cores=1"], async |server| {
        server.create("t", 50, &[]).await;
        let mut link = server.connect(0).await;
        link.produce("t", batch(&["makes the journal's first files"])).await.unwrap();
        server.pause(SECOND / 2).await;
        let mut request = ProduceRequest { acks: -1, ..Default::default() };
        request
            .topic_data
            .extend((0..50).flat_map(|index| produce_request("t", index, batch(&[[1; 1000]])).topic_data));
        let before = server.machine.stats().writes;
        let results = link.call(PRODUCE, &request).await.responses;
        assert!(results.iter().all(|topic| topic.partition_responses[0].error_code == code::NONE));
        assert_eq!((results.len(), server.machine.stats().writes - before), (50, 1));
    });
}

#[test]
fn a_topic_may_stamp_the_time_and_force_a_codec_and_a_retry_gets_the_first_stamp() {
    for (name, codec) in
        [("uncompressed", Codec::None), ("gzip", Codec::Gzip), ("snappy", Codec::Snappy), ("lz4", Codec::Lz4)]
    {
        in_both_views(&[], async |server| {
            let mut link =
                server.topic("t", &[("message.timestamp.type", "LogAppendTime"), ("compression.type", name)]).await;
            let mut builder = BatchBuilder::new(Codec::Zstd);
            builder.producer(Default::default(), Default::default(), Default::default());
            let sent =
                builder.record(Timestamp(5), None, Some(b"x")).record(Timestamp(i64::MAX), None, Some(b"y")).build();
            let (before, mut stamps) = (server.host().wall_time().0, Vec::new());
            for _ in 0..2 {
                link.send(PRODUCE, &produce_request("t", 0, sent.clone().into())).await.unwrap();
                stamps.push(link.acknowledgement().await.unwrap().log_append_time_ms);
                server.pause(SECOND).await;
                server.crash_and_restart().await;
                link = server.leader("t", 0).await;
            }
            assert!(stamps[0] == stamps[1] && (before..before + 1000).contains(&stamps[0]));
            let fetched = link.fetch("t", 0).await;
            let header = record::verify(bytes_of(&fetched)).unwrap();
            assert_eq!((header.codec(), header.append_time()), (codec, Some(Timestamp(stamps[0]))));
            assert_eq!(link.texts("t").await, ["x", "y"]);
            let newest = link.list_offset("t", -3).await;
            assert_eq!((newest.offset, newest.timestamp), (0, stamps[0]));
        });
    }
}

#[test]
fn under_a_steady_load_every_fsync_flushes_little() {
    // The first size goes through the journal and is drained, and the second goes straight to its segment.
    for size in [30_000, 60_000] {
        in_both_views(&["cores=1", "core.memory.bytes=134217728"], async move |server| {
            let (mut link, records) = (server.topic("t", &[]).await, batch(&[vec![0; size]]));
            for _ in 0..20_000_000 / size {
                link.produce("t", records.clone()).await.unwrap();
                server.pause(SECOND / 200).await;
            }
            let largest = server.machine.stats().largest_flush;
            assert!(largest < 3 << 20, "{largest} bytes, in batches of {size}");
        });
    }
}

#[test]
fn every_invalid_record_is_named_up_to_a_limit_for_each_response() {
    in_both_views(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        let future = i64::MAX / 2;
        let mixed = produce_request("t", 0, timed(Codec::Gzip, &[future, 1, future, 2, future]));
        let refused = link.call(PRODUCE, &mixed).await.responses.remove(0).partition_responses.remove(0);
        let named: Vec<_> = refused.record_errors.iter().map(|error| error.batch_index).collect();
        assert_eq!((refused.error_code, named), (code::INVALID_TIMESTAMP, vec![0, 2, 4]));
        assert!(refused.record_errors[1].batch_index_error_message.as_ref().unwrap().starts_with("record 2 "));

        let mut many = produce_request("t", 0, timed(Codec::None, &[future; 6000]));
        many.topic_data[0].partition_data = vec![many.topic_data[0].partition_data[0].clone(); 3];
        let refused = link.call(PRODUCE, &many).await.responses.remove(0).partition_responses;
        assert_eq!(refused.iter().map(|batch| batch.record_errors.len()).collect::<Vec<_>>(), [6000, 4000, 1]);
    });
}
