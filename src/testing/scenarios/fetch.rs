use super::client::{FETCH, bytes_of, fetch_request, offsets_of};
use super::*;
use crate::host::mailbox;
use crate::model::Uuid;
use crate::protocol::wire::fetch::{FetchRequest, FetchResponse, ForgottenTopic};

fn in_session(session_id: i32, session_epoch: i32, request: FetchRequest) -> FetchRequest {
    FetchRequest { session_id, session_epoch, ..request }
}

/// The partitions in a response, each with the offsets of its records.
fn contents(response: &FetchResponse) -> Vec<(i32, Vec<i64>)> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|data| (data.partition_index, offsets_of(data))).collect()
}

#[test]
fn a_fetch_starts_at_the_batch_that_holds_its_offset_wherever_that_is_kept() {
    in_both_views(&[], async |server| {
        let mut link = server.topic("t", &[("internal.segment.bytes", "100")]).await;
        for _ in 0..2 {
            link.produce("t", batch(&["a", "b"])).await.unwrap();
        }
        for source in ["journal", "cache", "disk"] {
            assert_eq!(offsets_of(&link.fetch("t", 1).await), [0, 1, 2, 3], "{source}");
            assert_eq!(offsets_of(&link.fetch("t", 3).await), [2, 3], "{source}");
            let at_end = link.fetch("t", 4).await;
            assert_eq!((at_end.error_code, at_end.high_watermark, bytes_of(&at_end)), (code::NONE, 4, &[][..]));
            assert_eq!(link.fetch("t", 5).await.error_code, code::OFFSET_OUT_OF_RANGE);
            assert_eq!(link.fetch("t", -1).await.error_code, code::OFFSET_OUT_OF_RANGE);
            server.pause(40 * SECOND).await;
        }
    });
}

#[test]
fn only_the_first_partition_with_records_may_exceed_the_limits() {
    in_both_views(&["cores=1"], async |server| {
        server.create("t", 3, &[]).await;
        let mut link = server.connect(0).await;
        for index in [1, 1, 2] {
            link.produce_to("t", index, batch(&[vec![0; 100 << 10]])).await.unwrap();
        }
        let mut request = fetch_request("t", &[(0, 0), (1, 0), (2, 0)]);
        let one_batch = [(0, vec![]), (1, vec![0]), (2, vec![])];
        assert_eq!(contents(&link.call(FETCH, &FetchRequest { max_bytes: 1, ..request.clone() }).await), one_batch);
        request.topics[0].partitions.iter_mut().for_each(|requested| requested.partition_max_bytes = 1);
        assert_eq!(contents(&link.call(FETCH, &request).await), one_batch);
    });
}

#[test]
fn a_fetch_waits_for_its_minimum_or_its_deadline_but_not_on_an_error() {
    in_both_views(&[], async |server| {
        let (mut reader, mut writer) = (server.topic("t", &[]).await, server.leader("t", 0).await);
        let waiting =
            |positions, min_bytes| FetchRequest { max_wait_ms: 10_000, min_bytes, ..fetch_request("t", positions) };
        let host = server.host();
        for (request, seconds) in
            [(waiting(&[(0, 0)], 1), 10), (waiting(&[(0, 0), (9, 0)], 1), 0), (waiting(&[], 1), 0)]
        {
            let began = host.now();
            reader.call(FETCH, &request).await;
            assert_eq!((host.now() - began).as_secs(), seconds);
        }
        let began = host.now();
        reader.send(FETCH, &waiting(&[(0, 0)], 1500)).await.unwrap();
        for _ in 0..3 {
            server.pause(SECOND).await;
            writer.produce("t", batch(&[[0; 500]])).await.unwrap();
        }
        assert_eq!(contents(&reader.receive::<FetchRequest>(FETCH).await.unwrap()), [(0, vec![0, 1, 2])]);
        assert_eq!((host.now() - began).as_secs(), 3);
    });
}

#[test]
fn a_session_sends_only_changes_and_waits_on_its_cached_partitions() {
    in_both_views(&["cores=1"], async |server| {
        server.create("t", 2, &[]).await;
        let (mut reader, mut writer) = (server.connect(0).await, server.connect(0).await);
        let full = reader.call(FETCH, &in_session(0, 0, fetch_request("t", &[(0, 0), (1, 0)]))).await;
        assert_eq!(contents(&full), [(0, vec![]), (1, vec![])]);
        let next = |epoch, positions| in_session(full.session_id, epoch, fetch_request("t", positions));
        assert_eq!(contents(&reader.call(FETCH, &next(1, &[])).await), []);

        reader.send(FETCH, &FetchRequest { max_wait_ms: 60_000, ..next(2, &[]) }).await.unwrap();
        server.pause(SECOND).await;
        writer.produce_to("t", 1, batch(&["x"])).await.unwrap();
        assert_eq!(contents(&reader.receive::<FetchRequest>(FETCH).await.unwrap()), [(1, vec![0])]);
        assert_eq!(contents(&reader.call(FETCH, &next(3, &[(1, 1)])).await), []);

        writer.produce_to("t", 1, batch(&["y"])).await.unwrap();
        let forgotten_topics_data =
            vec![ForgottenTopic { topic: "t".into(), partitions: vec![1], ..Default::default() }];
        assert_eq!(contents(&reader.call(FETCH, &FetchRequest { forgotten_topics_data, ..next(4, &[]) }).await), []);

        assert_eq!(reader.call(FETCH, &next(4, &[])).await.error_code, code::INVALID_FETCH_SESSION_EPOCH);
        assert_eq!(reader.call(13, &next(5, &[])).await.error_code, code::FETCH_SESSION_TOPIC_ID_ERROR);
        assert_eq!(reader.call(FETCH, &next(-1, &[])).await.session_id, 0);
        assert_eq!(reader.call(FETCH, &next(5, &[])).await.error_code, code::FETCH_SESSION_ID_NOT_FOUND);
    });
}

#[test]
fn a_session_misses_no_record_while_partitions_are_added_removed_and_idle() {
    in_both_views(&["cores=1"], async |server| {
        server.create("t", 8, &[]).await;
        let (mut reader, mut writer) = (server.connect(0).await, server.connect(0).await);
        let session = reader.call(FETCH, &in_session(0, 0, fetch_request("t", &[(0, 0)]))).await.session_id;
        let (mut random, mut ends, mut requested) = (fastrand::Rng::with_seed(1), [0; 8], [None; 8]);
        requested[0] = Some(0);
        for epoch in 1..400 {
            let (written, moved) = (random.usize(..8), random.usize(..8));
            writer.produce_to("t", written as i32, batch(&["x"])).await.unwrap();
            ends[written] += 1;
            requested[moved] = (moved == 0 || random.bool()).then(|| ends[moved] - random.i64(0..=1.min(ends[moved])));
            let positions = Vec::from_iter(requested[moved].map(|offset| (moved as i32, offset)));
            let partitions = Vec::from_iter(positions.is_empty().then_some(moved as i32));
            let forgotten_topics_data = vec![ForgottenTopic { topic: "t".into(), partitions, ..Default::default() }];
            let request = FetchRequest { forgotten_topics_data, max_wait_ms: 1, ..fetch_request("t", &positions) };
            let request = FetchRequest { min_bytes: 1, ..in_session(session, epoch, request) };
            let mut got = contents(&reader.call(FETCH, &request).await);
            got.retain(|(_, offsets)| !offsets.is_empty());
            got.sort();
            let expected = (0..8).filter_map(|it| Some((it as i32, Vec::from_iter(requested[it]?..ends[it]))));
            assert_eq!(got, Vec::from_iter(expected.filter(|(_, offsets)| !offsets.is_empty())), "in request {epoch}");
            if epoch % 100 == 0 {
                server.pause(3 * SECOND).await;
            }
        }
    });
}

#[test]
fn partitions_take_turns_when_a_reply_has_room_for_one() {
    in_both_views(&["cores=1"], async |server| {
        server.create("t", 3, &[]).await;
        let mut link = server.connect(0).await;
        for index in [0, 1, 2, 0, 1, 2] {
            link.produce_to("t", index, batch(&["x"])).await.unwrap();
        }
        let (mut id, mut positions, mut served) = (0, vec![(0, 0), (1, 0), (2, 0)], Vec::<(i32, i64)>::new());
        for epoch in 0..3 {
            let request = FetchRequest { max_bytes: 1, ..in_session(id, epoch, fetch_request("t", &positions)) };
            let response = link.call(FETCH, &request).await;
            id = response.session_id;
            positions =
                contents(&response).iter().filter(|(_, offsets)| !offsets.is_empty()).map(|it| (it.0, 1)).collect();
            served.extend(&positions);
        }
        assert_eq!(served, [(0, 1), (1, 1), (2, 1)]);
    });
}

#[test]
fn a_full_cache_gives_no_session_until_one_has_been_idle() {
    in_both_views(&["max.incremental.fetch.session.cache.slots=1"], async |server| {
        let mut link = server.topic("t", &[]).await;
        let request = in_session(0, 0, fetch_request("t", &[(0, 0)]));
        assert_ne!(link.call(FETCH, &request).await.session_id, 0);
        assert_eq!(link.call(FETCH, &request).await.session_id, 0);
        server.pause(120 * SECOND).await;
        assert_ne!(link.call(FETCH, &request).await.session_id, 0);
    });
}

#[test]
fn topic_ids_and_leader_epochs_are_checked() {
    in_both_views(&[], async |server| {
        server.topic("t", &[]).await.produce("t", batch(&["x"])).await.unwrap();
        server.crash_and_restart().await;
        let mut link = server.leader("t", 0).await;
        let id = link.describe("t").await.topic_id;
        for (topic_id, epoch, expected) in [
            (id, 1, code::NONE),
            (id, -2, code::NONE),
            (id, 0, code::FENCED_LEADER_EPOCH),
            (id, 2, code::UNKNOWN_LEADER_EPOCH),
            (Uuid([7; 16]), 1, code::UNKNOWN_TOPIC_ID),
        ] {
            let mut request = fetch_request("", &[(0, 0)]);
            (request.topics[0].topic_id, request.topics[0].partitions[0].current_leader_epoch) = (topic_id, epoch);
            assert_eq!(link.call(18, &request).await.responses[0].partitions[0].error_code, expected);
        }
        let mut ahead = fetch_request("t", &[(0, 5)]);
        ahead.topics[0].partitions[0].last_fetched_epoch = 0;
        let diverging = link.fetch_with(&ahead).await.remove(0).diverging_epoch;
        assert_eq!((diverging.epoch, diverging.end_offset), (0, 1));
    });
}

#[test]
fn produce_and_fetch_copy_no_record_on_the_way_out_and_send_no_message_between_shards() {
    // Each core would report its load during the pauses.
    scenario(&["balancer.cores.enable=false"], async |server| {
        server.create("t", 2, &[]).await;
        let mut links = [server.leader("t", 0).await, server.leader("t", 1).await];
        let (messages, before) = (mailbox::messages_sent(), server.machine.stats());
        let mut fetched = 0;
        // Served first from the journal's buffers and the cache, and after the pause from disk.
        for pause in [0, 100] {
            for (index, link) in (0..).zip(&mut links) {
                for size in [100_000, 100] {
                    link.produce_to("t", index, batch(&[vec![1; size]])).await.unwrap();
                }
                server.pause(pause * SECOND).await;
                fetched += bytes_of(&link.fetch_with(&fetch_request("t", &[(index, 0)])).await[0]).len() as u64;
            }
        }
        let after = server.machine.stats();
        assert!(fetched > 600_000 && after.reads > before.reads);
        assert_eq!(after.bytes_sent_from_buffers - before.bytes_sent_from_buffers, fetched);
        assert_eq!(mailbox::messages_sent(), messages);
    });
}

#[test]
fn a_reader_of_a_backlog_does_not_send_the_readers_of_the_tail_to_the_disk() {
    scenario(&["cores=1"], async |server| {
        server.config.core_memory_bytes = 2 << 20;
        let mut link = server.topic("old", &[]).await;
        for _ in 0..60 {
            link.produce("old", batch(&[[1; 50_000]])).await.unwrap();
        }
        server.crash_and_restart().await;
        let mut link = server.topic("new", &[]).await;
        link.produce("new", batch(&[[2; 50_000]])).await.unwrap();
        assert_eq!(link.values_of("old", 0).await.len(), 60);
        let reads = server.machine.stats().reads;
        assert_eq!(link.values_of("new", 0).await.len(), 1);
        assert_eq!(server.machine.stats().reads, reads);
    });
}

#[test]
fn a_fetch_of_many_lagging_partitions_reads_and_holds_little_more_than_it_sends() {
    scenario(&["cores=1"], async |server| {
        server.create("t", 40, &[]).await;
        let mut link = server.connect(0).await;
        for index in 0..40 {
            for _ in 0..12 {
                link.produce_to("t", index, batch(&[[0; 40_000]])).await.unwrap();
            }
        }
        server.stop().await;
        server.start().await;
        let mut link = server.connect(0).await;
        // The first fetch is limited by `max_bytes`, and the second by the memory that its records pin.
        for (max_bytes, first, read_max) in [(100_000, 0, 2_000_000), (i32::MAX, 10, 4_000_000)] {
            let positions: Vec<_> = (first..40).map(|index| (index, 0)).collect();
            let mut request = FetchRequest { max_bytes, ..fetch_request("t", &positions) };
            request.topics[0].partitions.iter_mut().for_each(|requested| requested.partition_max_bytes = 50_000);
            let before = server.machine.stats().bytes_read;
            assert!(link.fetch_with(&request).await[..2].iter().all(|data| offsets_of(data) == [0]));
            assert!(server.machine.stats().bytes_read - before < read_max);
        }
    });
}

#[test]
fn a_name_that_no_topic_can_have_is_not_echoed_for_each_partition() {
    in_both_views(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        let id = link.call(FETCH, &in_session(0, 0, fetch_request("t", &[(0, 0)]))).await.session_id;
        let (names, positions) =
            (["a", "b"].map(|letter| letter.repeat(30_000)), Vec::from_iter((0..100).map(|index| (index, 0))));
        let mut request = in_session(id, 1, fetch_request(&names[0], &positions));
        request.topics.extend(fetch_request(&names[1], &positions).topics);
        let partitions = (0..100).step_by(2).collect();
        request.forgotten_topics_data =
            vec![ForgottenTopic { topic: names[0].clone(), partitions, ..Default::default() }];
        let topics = link.call(FETCH, &request).await.responses;
        assert!(topics.iter().map(|topic| (topic.topic.len(), topic.partitions.len())).eq([(250, 50), (250, 100)]));
    });
}
