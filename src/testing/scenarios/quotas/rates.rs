use futures_util::future::join_all;

use super::*;
use crate::host::Instant;
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::produce::ProduceRequest;
use crate::testing::scenarios::client::{
    FETCH, PRODUCE, bytes_of, fetch_request, frame_of, offsets_of, produce_request,
};

const RATE: f64 = 20_000.0;
const BURST: f64 = 10.0 * RATE;
const MINUTE: Duration = Duration::from_secs(60);

fn request_of(partition: i32, bytes: usize) -> ProduceRequest {
    produce_request("t", partition, batch(&[vec![0; bytes]]))
}

async fn throttle_of(link: &mut TestConnection, bytes: usize) -> Duration {
    Duration::from_millis(link.call(PRODUCE, &request_of(0, bytes)).await.throttle_time_ms as u64)
}

/// Produces while ignoring throttle times, sleeping for `delay` after each response. Returns the bytes acknowledged
/// before `end`.
async fn push(server: &Server, partition: i32, bytes: usize, delay: Duration, end: Instant) -> f64 {
    let (mut link, frame) = (server.leader("t", partition).await, frame_of(PRODUCE, &request_of(partition, bytes)));
    let mut sent = 0;
    let work = async {
        loop {
            link.write(&frame).await.unwrap();
            assert_eq!(link.acknowledgement().await.unwrap().error_code, code::NONE);
            sent += frame.len();
            server.pause(delay).await;
        }
    };
    server.host().timeout_at::<()>(end, work).await;
    sent as f64
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 0.03, "{found} is not within 3% of {expected}");
}

#[test]
fn a_producer_gets_its_burst_and_then_its_rate() {
    scenario(&["cores=1", "quota.window.num=4", "quota.window.size.seconds=2"], async |server| {
        server.create("t", 1, &[]).await;
        set_quota(server, "client-id=story", PRODUCER, Some(RATE)).await;
        for seconds_of_rate in [66.0, 60.0] {
            assert_near(
                push(server, 0, 5000, Duration::ZERO, server.host().now() + MINUTE).await,
                seconds_of_rate * RATE,
            );
        }
    });
}

#[test]
fn cores_share_one_quota_however_unevenly_they_are_loaded() {
    scenario(&["cores=4"], async |server| {
        server.create("t", 4, &[]).await;
        set_quota(server, "user", PRODUCER, Some(RATE)).await;
        let loads = [(0, 8000, Duration::ZERO), (0, 3000, Duration::ZERO), (1, 2000, SECOND / 10), (2, 100, SECOND)];
        for expected in [BURST + 60.0 * RATE, 60.0 * RATE] {
            let end = server.host().now() + MINUTE;
            let sent =
                join_all(loads.map(|(partition, bytes, delay)| push(server, partition, bytes, delay, end))).await;
            assert_near(sent.iter().sum(), expected);
            assert!(sent[3] > 4000.0, "the modest one is not starved: {sent:?}");
        }
    });
}

#[test]
fn the_most_specific_quota_applies_after_changes_and_a_restart() {
    scenario(&["cores=1"], async |server| {
        server.create("t", 1, &[]).await;
        let holds_to = async |server: &Server, rate: f64| {
            assert_near(push(server, 0, 2000, Duration::ZERO, server.host().now() + MINUTE / 2).await, 40.0 * rate);
        };
        set_quota(server, "client-id=story", PRODUCER, Some(RATE / 4.0)).await;
        set_quota(server, "user=another", PRODUCER, Some(1.0)).await;
        holds_to(server, RATE / 4.0).await;
        set_quota(server, "user=ANONYMOUS client-id", PRODUCER, Some(RATE)).await;
        set_quota(server, "user", PRODUCER, Some(RATE / 2.0)).await;
        holds_to(server, RATE).await;
        server.crash_and_restart().await;
        holds_to(server, RATE).await;
        set_quota(server, "user=ANONYMOUS client-id", PRODUCER, None).await;
        holds_to(server, RATE / 2.0).await;
    });
}

#[test]
fn a_muted_connection_is_not_idle_and_is_unmuted_when_its_quota_is_removed() {
    scenario(&["connections.max.idle.ms=5000"], async |server| {
        let (mut link, host) = (server.topic("t", &[]).await, server.host());
        set_quota(server, "user", PRODUCER, Some(1000.0)).await;
        let began = host.now();
        let throttle = throttle_of(&mut link, 70_000).await;
        assert_near(throttle.as_secs_f64(), 60.0);
        assert!(host.now() - began < SECOND);
        assert_near(throttle_of(&mut link, 70_000).await.as_secs_f64(), 70.0);
        assert!((throttle..throttle + SECOND).contains(&(host.now() - began)));

        link.send(PRODUCE, &request_of(0, 70_000)).await.unwrap();
        set_quota(server, "user=another", PRODUCER, Some(1.0)).await;
        assert!(host.timeout_at(host.now() + 10 * SECOND, link.frame()).await.is_none());
        set_quota(server, "user", PRODUCER, None).await;
        let reply = host.timeout_at(host.now() + SECOND, link.receive::<ProduceRequest>(PRODUCE)).await;
        assert_eq!(reply.unwrap().unwrap().throttle_time_ms, 0);
    });
}

#[test]
fn an_old_client_that_pipelines_with_acks_0_is_throttled_too() {
    scenario(&["cores=1"], async |server| {
        let (mut link, host) = (server.topic("t", &[]).await, server.host());
        set_quota(server, "client-id", PRODUCER, Some(RATE)).await;
        let (frame, began) = (frame_of(3, &ProduceRequest { acks: 0, ..request_of(0, 1000) }), host.now());
        link.write(&frame.repeat(1000)).await.unwrap();
        assert_eq!(link.list_offset("t", -1).await.offset, 1000);
        assert_near((host.now() - began).as_secs_f64(), (1000.0 * frame.len() as f64 - BURST) / RATE);
    });
}

#[test]
fn muted_connections_do_not_starve_others_of_memory_and_are_freed_on_disconnect() {
    scenario(&["cores=1", "max.connections=13"], async |server| {
        let (mut healthy, host) = (server.topic("t", &[]).await, server.host());
        set_quota(server, "client-id=story", PRODUCER, Some(1000.0)).await;
        let (frame, mut muted) = (frame_of(PRODUCE, &request_of(0, 400_000)), Vec::new());
        for number in 0..11 {
            let mut link = server.connect(0).await;
            link.write(&[&frame[..], &frame[..if number < 10 { 100 } else { 0 }]].concat()).await.unwrap();
            link.acknowledgement().await.unwrap();
            muted.push(link);
        }
        // If the receive budget were exhausted, this request would take the only oversize slot, and the next would have
        // to wait.
        let mut slow = server.connect(0).await;
        slow.write(&frame[..50_000]).await.unwrap();
        server.pause(SECOND).await;
        let (mut large, began) = (crate::protocol::wire::Writer::default(), host.now());
        crate::protocol::wire::encode_request(&mut large, PRODUCE, 0, "free", &request_of(0, 600_000));
        healthy.write(&large.finish().0).await.unwrap();
        assert_eq!(healthy.acknowledgement().await.unwrap().base_offset, 11);
        assert!(host.now() - began < SECOND);

        muted.pop();
        server.pause(20 * SECOND).await;
        assert_eq!(server.connect(0).await.list_offset("t", -1).await.offset, 12);
        for link in &mut muted {
            assert_eq!(host.timeout_at(host.now() + SECOND, link.is_closed()).await, None);
        }
    });
}

/// Reads a partition in one fetch session, ignoring throttle times, and returns the bytes received.
async fn drain(server: &Server, partition: i32, batches: i64) -> f64 {
    let (mut link, mut session, mut epoch) = (server.leader("t", partition).await, 0, 0);
    let (mut offset, mut last_sent, mut bytes) = (0, None, 0);
    while offset < batches {
        let mut request = fetch_request("t", &[(partition, offset)]);
        // A throttled request also updates the session, so the next one need not repeat the partition.
        if last_sent.replace(offset) == Some(offset) && epoch > 0 {
            request.topics.clear();
        }
        let reply = link.call(FETCH, &FetchRequest { session_id: session, session_epoch: epoch, ..request }).await;
        assert_eq!(reply.error_code, code::NONE);
        assert_eq!(reply.responses.is_empty(), reply.throttle_time_ms > 0);
        if epoch == 0 && reply.throttle_time_ms > 0 {
            assert_eq!(reply.session_id, 0);
            continue;
        }
        assert!(reply.session_id != 0 && (epoch == 0 || reply.session_id == session));
        (session, epoch) = (reply.session_id, epoch + 1);
        for data in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            assert_eq!(offsets_of(data)[0], offset);
            offset += offsets_of(data).len() as i64;
            bytes += bytes_of(data).len();
        }
    }
    bytes as f64
}

#[test]
fn consumers_on_two_cores_share_their_rate_and_keep_their_sessions() {
    scenario(&[], async |server| {
        server.create("t", 2, &[]).await;
        for (partition, batches) in [(0, 300), (1, 60)] {
            let mut link = server.leader("t", partition).await;
            for _ in 0..batches {
                link.produce_to("t", partition, batch(&[[0; 6000]])).await.unwrap();
            }
        }
        set_quota(server, "user=ANONYMOUS", CONSUMER, Some(RATE)).await;
        let began = server.host().now();
        let bytes: f64 = join_all([drain(server, 0, 300), drain(server, 1, 60)]).await.iter().sum();
        assert_near(bytes, BURST + RATE * (server.host().now() - began).as_secs_f64());
    });
}

#[test]
fn a_batch_larger_than_the_whole_window_is_still_fetched() {
    scenario(&[], async |server| {
        let (mut link, host) = (server.topic("t", &[]).await, server.host());
        for _ in 0..3 {
            link.produce("t", batch(&[[0; 100_000]])).await.unwrap();
        }
        set_quota(server, "client-id", CONSUMER, Some(1000.0)).await;
        // The second read starts over quota, so its request to create a session is throttled.
        for seconds in [190.0, 300.0] {
            let began = host.now();
            drain(server, 0, 3).await;
            assert_near((host.now() - began).as_secs_f64(), seconds);
        }
    });
}
