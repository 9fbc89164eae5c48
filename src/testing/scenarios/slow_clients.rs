//! Clients on slow links, clients that pause, and clients that stall, while memory is short.

use bytes::Bytes;
use futures_lite::future::zip;
use futures_util::future::join_all;

use super::client::{FETCH, PRODUCE, fetch_request, frame_of, produce_request};
use super::compaction::{COMPACT, FAST_CLEANUP, keyed};
use super::*;
use crate::config::Config;
use crate::metrics;
use crate::protocol::record::BatchBuilder;
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::metadata::{MetadataRequest, MetadataRequestTopic};
use crate::security::tls::Tls;
use crate::security::tls::authority::Authority;

const MEGABIT: usize = 125_000;

fn reread_bytes() -> u64 {
    metrics::with(|meters| meters.reread_bytes.get())
}

/// A batch in which no shift by less than 251 bytes goes unnoticed.
fn patterned(bytes: usize) -> Bytes {
    batch(&[&Vec::from_iter(0..251).repeat(bytes / 251 + 1)[..bytes]])
}

async fn response_to(link: &mut TestConnection, request: &FetchRequest) -> Bytes {
    link.send(FETCH, request).await.unwrap();
    link.frame().await.unwrap()
}

/// Reads `rate` bytes a second, and returns the frame, or as much of it as came before the connection was closed.
async fn receive_slowly(server: &Server, link: &mut TestConnection, rate: usize) -> Vec<u8> {
    let (size, mut frame) = (u32::from_be_bytes(link.read(4).await.unwrap().try_into().unwrap()) as usize, Vec::new());
    while frame.len() < size
        && let Ok(more) = link.read(rate.min(size - frame.len())).await
    {
        frame.extend(more);
        server.pause(SECOND).await;
    }
    frame
}

async fn produce_slowly(server: &Server, records: Bytes, rate: usize) -> i16 {
    let mut link = server.connect(0).await;
    for piece in frame_of(PRODUCE, &produce_request("t", 0, records)).chunks(rate) {
        link.write(piece).await.unwrap();
        server.pause(SECOND).await;
    }
    link.acknowledgement().await.unwrap().error_code
}

/// Returns a request for each of `count` batches of 0.9 MB, with its response.
async fn write_large_batches(server: &Server, count: i64) -> Vec<(FetchRequest, Bytes)> {
    let (mut link, mut fetches) = (server.topic("t", &[]).await, Vec::new());
    for _ in 0..count {
        link.produce("t", patterned(900_000)).await.unwrap();
    }
    for request in (0..count).map(|offset| fetch_request("t", &[(0, offset)])) {
        let response = response_to(&mut link, &request).await;
        fetches.push((request, response));
    }
    fetches
}

/// Restarts the node with so little memory that a few responses fill it.
async fn restart_with_little_memory(server: &mut Server) {
    server.config.core_memory_bytes = 8 << 20;
    server.crash_and_restart().await;
}

/// Fetches more than the memory of [`restart_with_little_memory`] holds, and reads none of it.
async fn make_others_release(server: &Server) {
    let (mut link, mut non_readers) = (server.topic("pressure", &[]).await, Vec::new());
    for offset in 0..6 {
        link.produce("pressure", patterned(900_000)).await.unwrap();
        non_readers.push(server.connect(0).await);
        non_readers.last_mut().unwrap().send(FETCH, &fetch_request("pressure", &[(0, offset)])).await.unwrap();
    }
    server.pause(3 * SECOND).await;
}

/// Its response has 400 kB, and no records that could be released.
fn request_with_large_response() -> MetadataRequest {
    let unknown = |number| MetadataRequestTopic { name: Some(format!("{number:0>200}")), ..Default::default() };
    let topics = Some((0..2000).map(unknown).collect());
    MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() }
}

/// Starts a fetch of many partitions that is answered after a minute.
async fn begin_long_poll(server: &Server) -> TestConnection {
    server.create("empty", 20, &[]).await;
    let (mut link, positions) = (server.connect(0).await, Vec::from_iter((0..20).map(|index| (index, 0))));
    link.send(FETCH, &FetchRequest { max_wait_ms: 60_000, ..fetch_request("empty", &positions) }).await.unwrap();
    link
}

#[test]
fn eighty_consumers_on_slow_links_get_their_records_and_a_newcomer_hardly_waits() {
    scenario(&["cores=1"], async |server| {
        let (fetches, before) = (write_large_batches(server, 80).await, reread_bytes());
        let consume = async |(request, expected): &(FetchRequest, Bytes)| {
            let mut link = server.connect(0).await;
            link.send(FETCH, request).await.unwrap();
            assert!(receive_slowly(server, &mut link, MEGABIT).await == *expected);
        };
        let newcomer = async {
            server.pause(2 * SECOND).await;
            let began = server.host().now();
            assert!(response_to(&mut server.connect(0).await, &fetches[0].0).await == fetches[0].1);
            assert!(server.host().now() - began < 2 * SECOND);
        };
        zip(join_all(fetches.iter().map(consume)), newcomer).await;
        assert!(reread_bytes() > before, "72 MB do not fit");
    });
}

#[test]
fn consumers_that_pause_between_polls_are_never_closed() {
    scenario(&["cores=1"], async |server| {
        let fetches = write_large_batches(server, 30).await;
        let consume = async |(request, expected): &(FetchRequest, Bytes)| {
            let mut link = server.connect(0).await;
            for pause in [2, 2, 60] {
                link.send(FETCH, request).await.unwrap();
                server.pause(pause * SECOND).await;
                assert!(link.frame().await.unwrap() == expected);
            }
        };
        join_all(fetches.iter().map(consume)).await;
    });
}

#[test]
fn forty_producers_on_slow_links_are_all_acknowledged() {
    scenario(&["cores=1"], async |server| {
        server.create("t", 1, &[]).await;
        let codes = join_all((0..40).map(|_| produce_slowly(server, patterned(1_000_000), MEGABIT))).await;
        assert_eq!(codes, [code::NONE; 40]);
    });
}

#[test]
fn a_record_of_20_mb_is_written_and_read_over_a_slow_link() {
    scenario(&["cores=1", "message.max.bytes=50000000"], async |server| {
        let (mut link, records) = (server.topic("t", &[]).await, patterned(20_000_000));
        assert_eq!(produce_slowly(server, records, 16 * MEGABIT).await, code::NONE);
        let request = fetch_request("t", &[(0, 0)]);
        let expected = response_to(&mut link, &request).await;
        link.send(FETCH, &request).await.unwrap();
        assert!(expected.len() > 20_000_000 && receive_slowly(server, &mut link, 16 * MEGABIT).await == expected);
    });
}

#[test]
fn a_response_of_many_batches_is_the_same_after_its_release_with_and_without_tls() {
    let keys = Authority::new("ours").settings("node", &[server::ADDRESS]);
    let listeners = ["cores=1", "listeners=PLAINTEXT://:9092,SSL://:9094"];
    scenario(&Vec::from_iter(keys.iter().map(String::as_str).chain(listeners)), async |server| {
        server.create("t", 3, &[]).await;
        let mut plain = server.connect(0).await;
        for number in 0..300 {
            let bytes = if number % 100 == 50 { 100_000 } else { 1000 + number };
            plain.produce_to("t", number as i32 % 3, patterned(bytes)).await.unwrap();
        }
        let (host, request) = (server.host(), fetch_request("t", &[(0, 1), (1, 0), (2, 0)]));
        let config = Config::load(None, &[&keys[..], &["listeners=SSL://:1".into()]].concat()).unwrap().0;
        let tls = Tls::load(&host, "SSL", &config.tls["SSL"]).await.unwrap();
        let socket = server.world.connect(server::ADDRESS, 9094).await.unwrap();
        let mut secure = TestConnection::over(tls.connect(&host, socket, server::ADDRESS).await.unwrap());
        let (expected, mut non_readers) = (response_to(&mut plain, &request).await, Vec::new());
        server.create("pressure", 1, &[]).await;
        for link in [&mut plain, &mut secure] {
            link.send(FETCH, &request).await.unwrap();
        }
        for offset in 0..30 {
            let mut link = server.connect(0).await;
            link.produce("pressure", patterned(900_000)).await.unwrap();
            link.send(FETCH, &fetch_request("pressure", &[(0, offset)])).await.unwrap();
            non_readers.push(link);
        }
        server.pause(3 * SECOND).await;
        for link in [&mut plain, &mut secure] {
            let before = reread_bytes();
            assert!(receive_slowly(server, link, 50_000).await == expected);
            assert!(reread_bytes() > before);
        }
    });
}

#[test]
fn a_released_response_survives_the_compaction_of_other_batches_and_never_has_wrong_bytes() {
    scenario(&[&FAST_CLEANUP[..], &["cores=1"]].concat(), async |server| {
        restart_with_little_memory(server).await;
        let mut writer = server.topic("t", &COMPACT).await;
        let mut write = async |keys: &[&str]| {
            let text = Vec::from_iter(keys.iter().map(|key| format!("{key}={}", key.repeat(200_000)))).join(" ");
            writer.produce("t", keyed(BatchBuilder::default(), server.host().wall_time(), &text)).await.unwrap();
        };
        let mut readers = Vec::new();
        for (offset, keys) in [(0, ["a", "b"]), (2, ["c", "d"]), (4, ["e", "f"])] {
            write(&keys).await;
            let (mut link, request) = (server.connect(0).await, fetch_request("t", &[(0, offset)]));
            let expected = response_to(&mut link, &request).await;
            link.send(FETCH, &request).await.unwrap();
            server.pause(SECOND / 100).await;
            readers.push((link, expected));
        }
        make_others_release(server).await;
        // The first batch loses a record, and the second disappears, so that another of its size takes its place.
        for keys in [&["a"][..], &["c", "d"], &["g"]] {
            write(keys).await;
        }
        server.pause(10 * SECOND).await;
        for ((mut link, expected), is_intact) in readers.into_iter().zip([false, false, true]) {
            let received = receive_slowly(server, &mut link, 10_000).await;
            assert!(expected.starts_with(&received));
            assert_eq!(received.len() == expected.len(), is_intact);
        }
    });
}

#[test]
fn a_released_response_of_a_deleted_topic_ends_with_its_connection() {
    scenario(&["cores=1"], async |server| {
        restart_with_little_memory(server).await;
        let ((request, expected), mut link) = (write_large_batches(server, 1).await.remove(0), server.connect(0).await);
        link.send(FETCH, &request).await.unwrap();
        make_others_release(server).await;
        let deletion = DeleteTopicsRequest { topic_names: vec!["t".into()], ..Default::default() };
        assert_eq!(server.connect(0).await.call(5, &deletion).await.responses[0].error_code, code::NONE);
        server.topic("t", &[]).await.produce("t", batch(&[vec![1; 900_000]])).await.unwrap();
        let received = receive_slowly(server, &mut link, 10_000).await;
        assert!(received.len() < expected.len() && expected.starts_with(&received));
    });
}

#[test]
fn a_stalled_request_is_closed_only_when_others_wait_and_only_after_ten_seconds() {
    scenario(&["cores=1", "message.max.bytes=50000000"], async |server| {
        let (mut waiting, host) = (server.topic("t", &[]).await, server.host());
        // Each of these frames is too large for the pool, so they are received one at a time.
        let (records, mut stalled) = (patterned(15_000_000), server.connect(0).await);
        let frame = frame_of(PRODUCE, &produce_request("t", 0, records.clone()));
        stalled.write(&frame[..1_000_000]).await.unwrap();
        assert_eq!(host.timeout_at(host.now() + 60 * SECOND, stalled.is_closed()).await, None);
        stalled.write(&frame[1_000_000..1_000_001]).await.unwrap();
        let began = host.now();
        assert_eq!(waiting.produce("t", patterned(1_000_000)).await, Ok(0));
        assert!(host.now() - began < SECOND);
        assert_eq!(waiting.produce("t", records).await, Ok(1));
        assert!((10 * SECOND..13 * SECOND).contains(&(host.now() - began)), "{:?}", host.now() - began);
        assert!(stalled.is_closed().await);
    });
}

#[test]
fn unread_responses_are_closed_after_ten_seconds_when_others_wait() {
    scenario(&["cores=1"], async |server| {
        restart_with_little_memory(server).await;
        let (mut waiting, host) = (server.topic("t", &[]).await, server.host());
        let request = request_with_large_response();
        let (began, mut non_readers) = (host.now(), Vec::new());
        for _ in 0..8 {
            non_readers.push(server.connect(0).await);
            non_readers.last_mut().unwrap().send(12, &request).await.unwrap();
        }
        server.pause(SECOND).await;
        assert_eq!(waiting.describe("t").await.error_code, code::NONE);
        assert!((10 * SECOND..15 * SECOND).contains(&(host.now() - began)), "{:?}", host.now() - began);
    });
}

#[test]
fn a_long_poll_with_a_request_behind_it_is_not_closed_while_large_requests_wait_for_each_other() {
    scenario(&["cores=1", "message.max.bytes=50000000"], async |server| {
        server.create("t", 1, &[]).await;
        let mut polling = begin_long_poll(server).await;
        polling.send(FETCH, &fetch_request("t", &[(0, 0)])).await.unwrap();
        let codes = join_all((0..2).map(|_| produce_slowly(server, patterned(15_000_000), 8 * MEGABIT))).await;
        assert_eq!(codes, [code::NONE; 2]);
        assert!(polling.frame().await.is_ok() && polling.frame().await.is_ok());
    });
}

#[test]
fn a_long_poll_is_not_closed_while_slow_readers_hold_the_memory_for_responses() {
    scenario(&["cores=1"], async |server| {
        restart_with_little_memory(server).await;
        let (mut polling, request) = (begin_long_poll(server).await, request_with_large_response());
        let read_slowly = async |_| {
            let mut link = server.connect(0).await;
            link.send(12, &request).await.unwrap();
            assert!(receive_slowly(server, &mut link, 20_000).await.len() > 400_000);
        };
        join_all((0..8).map(read_slowly)).await;
        assert!(polling.frame().await.is_ok());
    });
}
