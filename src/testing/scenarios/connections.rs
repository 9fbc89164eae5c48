use super::client::{FETCH, PRODUCE, fetch_request, frame_of, produce_request};
use super::*;
use crate::protocol::wire::fetch::FetchRequest;

#[test]
fn a_bad_frame_costs_only_its_own_connection() {
    scenario(&["socket.request.max.bytes=10000"], async |server| {
        let mut healthy = server.topic("t", &[]).await;
        let too_large = frame_of(PRODUCE, &produce_request("t", 0, batch(&[[0; 10_000]])));
        let frames: [&[u8]; 7] = [
            &too_large,
            &[0xff, 0xff, 0xff, 0xfb],
            b"GET / HTTP/1.1\r\n\r\n",
            &[0, 0, 0, 0],
            &[0, 0, 0, 10, 0x7f, 0, 0, 0, 0, 0, 0, 1, 0xff, 0xff],
            &[0, 0, 0, 10, 0, 0, 0, 2, 0, 0, 0, 1, 0xff, 0xff],
            &[0, 0, 0, 14, 0, 3, 0, 1, 0, 0, 0, 1, 0xff, 0xff, 0x7f, 0xff, 0xff, 0xff],
        ];
        for (offset, frame) in (0..).zip(frames) {
            let mut broken = server.leader("t", 0).await;
            assert!(broken.write(frame).await.is_err() || broken.is_closed().await);
            assert_eq!(healthy.produce("t", batch(&["x"])).await, Ok(offset));
        }
    });
}

#[test]
fn partial_frames_get_no_memory_for_their_announced_size_and_block_nobody_for_long() {
    scenario(&["cores=1"], async |server| {
        let (mut healthy, host) = (server.topic("t", &[]).await, server.host());
        let mut stalled = Vec::new();
        for _ in 0..20 {
            let mut link = server.connect(0).await;
            link.write(&[6, 0, 0, 0, 0, 0]).await.unwrap();
            stalled.push(link);
        }
        let began = host.now();
        healthy.produce("t", batch(&[vec![0; 1_000_000]])).await.unwrap();
        assert!(host.now() - began < SECOND);

        // These actually send a part of their frames, and then stop.
        for link in &mut stalled[..3] {
            host.timeout_at(host.now() + SECOND / 2, link.write(&vec![0; 1_500_000])).await;
        }
        let began = host.now();
        healthy.produce("t", batch(&["small"])).await.unwrap();
        healthy.produce("t", batch(&[vec![0; 1_000_000]])).await.unwrap();
        assert!(host.now() - began < SECOND);
        assert_eq!(healthy.produce("t", batch(&[vec![0; 3_000_000]])).await, Err(code::MESSAGE_TOO_LARGE));
        assert!(host.now() - began < SECOND);
    });
}

#[test]
fn clients_that_never_read_are_slowed_while_others_are_served() {
    scenario(&["cores=1"], async |server| {
        server.config.core_memory_bytes = 8 << 20;
        let mut link = server.topic("t", &[]).await;
        for _ in 0..40 {
            link.produce("t", batch(&[vec![0; 400_000]])).await.unwrap();
        }
        server.crash_and_restart().await;
        let before = server.machine.stats().bytes_read;
        let mut non_readers = Vec::new();
        for first in 0..20 {
            let mut link = server.connect(0).await;
            for offset in first..40 {
                link.send(FETCH, &fetch_request("t", &[(0, offset)])).await.unwrap();
            }
            non_readers.push(link);
        }
        server.pause(3 * SECOND).await;
        assert!(server.machine.stats().bytes_read - before < 10_000_000, "they asked for 240 MB");
        let mut link = server.connect(0).await;
        assert_eq!(link.produce("t", batch(&["x"])).await, Ok(40));
        assert_eq!(link.values_of("t", 0).await.len(), 41);
    });
}

#[test]
fn clients_that_never_read_delay_a_consumer_only_briefly_and_stay_connected() {
    scenario(&["cores=1"], async |server| {
        server.config.core_memory_bytes = 16 << 20;
        server.crash_and_restart().await;
        let (mut writer, host) = (server.topic("t", &[]).await, server.host());
        for _ in 0..40 {
            writer.produce("t", batch(&[vec![0; 400_000]])).await.unwrap();
        }
        let mut non_readers = Vec::new();
        for nth in 0..100 {
            let mut link = server.connect(0).await;
            for _ in 0..=nth % 2 {
                link.send(FETCH, &fetch_request("t", &[(0, nth % 40)])).await.unwrap();
            }
            non_readers.push(link);
        }
        let (began, mut newcomer) = (host.now(), server.connect(0).await);
        assert_eq!(newcomer.describe("t").await.error_code, code::NONE);
        assert!(host.now() - began < SECOND / 10);
        assert_eq!(newcomer.values_of("t", 0).await.len(), 40);
        assert!(host.now() - began < 2 * SECOND, "{:?}", host.now() - began);
        server.pause(60 * SECOND).await;
        for link in &mut non_readers {
            link.receive::<FetchRequest>(FETCH).await.unwrap();
        }
    });
}

#[test]
fn a_long_poll_is_not_evicted_while_slow_clients_hold_records() {
    scenario(&["cores=1"], async |server| {
        server.config.core_memory_bytes = 32 << 20;
        let mut waiting = server.topic("t", &[]).await;
        server.create("quiet", 1, &[]).await;
        for _ in 0..10 {
            waiting.produce("t", batch(&[vec![0; 400_000]])).await.unwrap();
        }
        waiting.send(FETCH, &FetchRequest { max_wait_ms: 10_000, ..fetch_request("quiet", &[(0, 0)]) }).await.unwrap();
        server.pause(6 * SECOND).await;
        let mut non_readers = Vec::new();
        for nth in 0..40 {
            let mut link = server.connect(0).await;
            link.send(FETCH, &fetch_request("t", &[(0, nth % 10)])).await.unwrap();
            non_readers.push(link);
        }
        waiting.receive::<FetchRequest>(FETCH).await.expect("the long poll is answered");
    });
}

#[test]
fn idle_connections_are_closed_and_busy_ones_kept() {
    scenario(&["connections.max.idle.ms=10000"], async |server| {
        let (mut idle, mut busy, host) = (server.connect(0).await, server.topic("t", &[]).await, server.host());
        for _ in 0..4 {
            server.pause(2 * SECOND).await;
            busy.produce("t", batch(&["x"])).await.unwrap();
        }
        assert_eq!(host.timeout_at(host.now() + SECOND, idle.is_closed()).await, None);
        assert_eq!(host.timeout_at(host.now() + 4 * SECOND, idle.is_closed()).await, Some(true));
        assert_eq!(busy.produce("t", batch(&["x"])).await, Ok(4));
    });
}

#[test]
fn a_full_core_rejects_connections_until_a_client_leaves_even_in_a_long_poll() {
    scenario(&["cores=1", "max.connections=1"], async |server| {
        let mut first = server.connect(0).await;
        first.create_topic("t", 1, &[]).await;
        first.send(FETCH, &FetchRequest { max_wait_ms: 500_000, ..fetch_request("t", &[(0, 0)]) }).await.unwrap();
        assert!(server.connect(0).await.is_closed().await);
        drop(first);
        server.pause(SECOND).await;
        assert_eq!(server.connect(0).await.produce("t", batch(&["x"])).await, Ok(0));
    });
}
