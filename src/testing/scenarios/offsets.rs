use super::*;
use crate::model::Timestamp;
use crate::protocol::record::{BatchBuilder, Codec};
use crate::protocol::wire::list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};

async fn write(link: &mut TestConnection, topic: &str, codec: Codec, times: &[i64]) {
    let mut builder = BatchBuilder::new(codec);
    times.iter().for_each(|&time| _ = builder.record(Timestamp(time), None, Some(b"x")));
    link.produce(topic, builder.build().into()).await.unwrap();
}

async fn lookup(link: &mut TestConnection, topic: &str, target: i64) -> (i64, i64) {
    let response = link.list_offset(topic, target).await;
    assert_eq!(response.error_code, code::NONE);
    (response.offset, response.timestamp)
}

#[test]
fn a_time_is_found_record_by_record_in_every_codec() {
    in_both_views(&[], async |server| {
        for codec in [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
            let topic = format!("{codec:?}");
            let mut link = server.topic(&topic, &[]).await;
            write(&mut link, &topic, codec, &[100, 300, 200, 400, 400]).await;
            for (target, expected) in
                [(100, (0, 100)), (150, (1, 300)), (301, (3, 400)), (401, (-1, -1)), (-3, (3, 400))]
            {
                assert_eq!(lookup(&mut link, &topic, target).await, expected, "{topic} at {target}");
            }
        }
    });
}

#[test]
fn times_in_any_order_are_found_across_segments_and_restarts() {
    in_both_views(&[], async |server| {
        let mut link = server.topic("t", &[("internal.segment.bytes", "400")]).await;
        let times: Vec<_> = (0..90).map(|n| 10 * n + (server.world.random() % 200) as i64).collect();
        for some in times.chunks(3) {
            write(&mut link, "t", Codec::None, some).await;
        }
        let first_from =
            |target| (0..).zip(times.iter().copied()).find(|&(_, time)| time >= target).unwrap_or((-1, -1));
        for _ in 0..2 {
            for target in (0..1200).step_by(13) {
                assert_eq!(lookup(&mut link, "t", target).await, first_from(target));
            }
            assert_eq!(lookup(&mut link, "t", -3).await, first_from(*times.iter().max().unwrap()));
            assert_eq!((lookup(&mut link, "t", -2).await, lookup(&mut link, "t", -1).await), ((0, -1), (90, -1)));
            server.crash_and_restart().await;
            link = server.leader("t", 0).await;
        }
    });
}

#[test]
fn an_empty_log_has_bounds_and_no_times_and_odd_requests_are_refused() {
    in_both_views(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        for (target, offset) in [(-1, 0), (-2, 0), (-4, 0), (-3, -1), (-5, -1), (0, -1)] {
            assert_eq!(lookup(&mut link, "t", target).await, (offset, -1));
        }
        assert_eq!(link.list_offset("t", -9).await.error_code, code::UNSUPPORTED_VERSION);
        assert_eq!(link.list_offset("none", -1).await.error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
        let twice = ListOffsetsTopic { name: "t".into(), partitions: vec![ListOffsetsPartition::default(); 2] };
        let responses = link.call(7, &ListOffsetsRequest { topics: vec![twice], ..Default::default() }).await.topics;
        assert!(responses[0].partitions.iter().map(|response| response.error_code).eq([code::INVALID_REQUEST]));
        for (current_leader_epoch, expected) in [(-1, code::NONE), (-2, code::FENCED_LEADER_EPOCH)] {
            let partitions = vec![ListOffsetsPartition { current_leader_epoch, timestamp: -6, ..Default::default() }];
            let topics = vec![ListOffsetsTopic { name: "t".into(), partitions }];
            let response = link.call(11, &ListOffsetsRequest { topics, ..Default::default() }).await.topics.remove(0);
            assert_eq!((response.partitions[0].error_code, response.partitions[0].offset), (expected, -1));
        }
    });
}
