//! Stops and starts on a full disk, which also holds the only voter's metadata log.

use super::*;
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;

const PARTITIONS: i32 = 6;

fn values(count: u8) -> Vec<Vec<u8>> {
    (0..count).map(|nth| vec![nth; 3000]).collect()
}

async fn produce(server: &Server, index: i32, nth: u8) -> Result<i64, i16> {
    let records = numbered(9, nth.into(), &[vec![nth; 3000]]);
    server.leader("small", index).await.produce_to("small", index, records).await
}

async fn expect_records(server: &Server, count: u8) {
    for index in 0..PARTITIONS {
        assert!(server.leader("small", index).await.values_of("small", index).await == values(count), "{index}");
    }
}

/// Leaves three records of each partition of `small` only in the journal, and no space to store them.
async fn fill(server: &Server) {
    let mut link = server.topic("big", &[("file.delete.delay.ms", "0")]).await;
    for _ in 0..40 {
        link.produce("big", batch(&[vec![7; 500_000]])).await.unwrap();
    }
    server.create("small", PARTITIONS, &[]).await;
    for nth in 0..3 {
        for index in 0..PARTITIONS {
            assert_eq!(produce(server, index, nth).await, Ok(nth.into()));
        }
    }
    link.produce("big", batch(&["last"])).await.unwrap();
    server.machine.set_capacity(Some(0));
    assert!(server.files("/small-", ".log").is_empty());
}

async fn delete_big_and_resume(server: &mut Server) {
    server.machine.set_capacity(Some(server.machine.used_bytes()));
    let request = DeleteTopicsRequest { topic_names: vec!["big".into()], timeout_ms: 5000, ..Default::default() };
    assert_eq!(server.connect(0).await.call(5, &request).await.responses[0].error_code, code::NONE);
    server.pause(20 * SECOND).await;
    assert!(server.files("/big-", "").is_empty());
    for index in 0..PARTITIONS {
        assert_eq!(produce(server, index, 2).await, Ok(2), "a retry is still recognised");
        assert_eq!(produce(server, index, 3).await, Ok(3));
    }
    server.crash_and_restart().await;
    expect_records(server, 4).await;
}

#[test]
fn a_node_stops_starts_serves_reads_and_deletes_a_topic() {
    for order in [[0, 1, 2], [1, 2, 0], [2, 0, 1]] {
        in_both_views(&[], async |server| {
            fill(server).await;
            for ending in order {
                match ending {
                    0 => server.stop().await,
                    1 => server.kill(),
                    _ => server.cut_power(),
                }
                server.machine.set_capacity(Some(0));
                server.start().await;
                expect_records(server, 3).await;
                server.pause(10 * SECOND).await;
                expect_records(server, 3).await;
                assert_eq!(server.leader("big", 0).await.values_of("big", 0).await.len(), 41);
                assert_eq!(produce(server, 0, 3).await, Err(code::KAFKA_STORAGE_ERROR));
            }
            delete_big_and_resume(server).await;
        });
    }
}

#[test]
fn a_node_starts_with_another_number_of_cores_and_deletes_a_topic_that_is_changing_cores() {
    for (before, after) in [("cores=1", 3), ("cores=3", 1), ("cores=3", 2)] {
        scenario(&[before], async |server| {
            fill(server).await;
            server.kill();
            server.config.cores = Some(after);
            server.start().await;
            server.pause(10 * SECOND).await;
            delete_big_and_resume(server).await;
            assert_eq!(server.files("", ".roster").len(), usize::from(after));
        });
    }
}

#[test]
fn a_node_that_stopped_with_free_space_starts_without_any() {
    scenario(&[], async |server| {
        fill(server).await;
        server.machine.set_capacity(None);
        server.stop().await;
        server.machine.set_capacity(Some(0));
        server.start().await;
        expect_records(server, 3).await;
        delete_big_and_resume(server).await;
    });
}
