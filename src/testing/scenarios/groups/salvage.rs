//! A corrupt batch in the sole replica of an internal topic, and SalvagePartition.

use std::path::PathBuf;

use super::pending::{stable, stage};
use super::*;
use crate::cluster::metadata::TRANSACTIONS_TOPIC;
use crate::protocol::record::{self, HEADER_BYTES};
use crate::protocol::wire::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use crate::protocol::wire::salvage_partition::{SalvagePartitionRequest, SalvagePartitionResponse};
use crate::testing::scenarios::cluster::harness::{Cluster, Role};
use crate::testing::scenarios::txn_producer::{TxnProducer, stable_offset_and_high_watermark};
use crate::testing::sim::World;

const ONE_PARTITION: [&str; 2] = ["offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"];
const ONE_BIT: u8 = 0x10;
const TWO_BITS: u8 = 0x11;

/// The file, position and size of each batch with records.
fn stored_batches(server: &Server, topic: &str) -> Vec<(PathBuf, usize, usize)> {
    let mut found = Vec::new();
    for path in server.files(&format!("{topic}-0/"), ".log") {
        let (bytes, mut at) = (server.machine.read_file(&path), 0);
        for (_, batch) in record::batches(&bytes).take_while(|(_, batch)| record::verify(batch).is_ok()) {
            found.extend((batch.len() > HEADER_BYTES).then(|| (path.clone(), at, batch.len())));
            at += batch.len();
        }
    }
    found
}

/// Flips bits in the stopped node's `nth` batch, and starts it. A negative `byte` counts from the batch's end.
async fn corrupt_and_start(server: &mut Server, topic: &str, nth: usize, byte: isize, mask: u8) {
    let (path, at, size) = stored_batches(server, topic).swap_remove(nth);
    server.machine.flip_bits(path, (at + byte.rem_euclid(size as isize) as usize) as u64, mask);
    server.start().await;
    server.pause(SECOND).await;
}

async fn call(server: &Server, request: &SalvagePartitionRequest) -> SalvagePartitionResponse {
    server.leader(&request.topic, 0).await.call(0, request).await
}

/// Returns what was lost.
async fn salvage(server: &Server, topic: &str) -> Vec<String> {
    let request = SalvagePartitionRequest { topic: topic.into(), ..Default::default() };
    let found = call(server, &request).await;
    assert!(found.is_corrupt && found == call(server, &request).await, "{found:?}");
    let mut rewrite = SalvagePartitionRequest { rewrite: true, ..request.clone() };
    if !found.losses.is_empty() {
        assert_eq!(call(server, &rewrite).await.error_code, code::INVALID_REQUEST);
    }
    rewrite.accepted_losses = found.losses.iter().map(|loss| loss.offsets.clone()).collect();
    assert_eq!(call(server, &rewrite).await, found);
    server.pause(SECOND).await;
    assert_eq!(call(server, &request).await, SalvagePartitionResponse::default());
    found.losses.into_iter().flat_map(|loss| loss.records).map(|record| record.content).collect()
}

async fn has_coordinator(server: &Server) -> bool {
    let mut link = server.leader(OFFSETS_TOPIC, 0).await;
    link.call(5, &ListGroupsRequest::default()).await.error_code == code::NONE
}

async fn commit_each(link: &mut TestConnection, offset: i64) {
    for partition in 0..4 {
        assert_eq!(link.commit("", -1, partition, offset).await, code::NONE);
    }
}

#[test]
fn one_flipped_bit_in_any_field_loses_nothing_and_more_lose_only_that_batch() {
    let (base_offset, length, epoch, magic, crc, count) = (7, 11, 15, 16, 18, 60);
    let restorable = [base_offset, length, length - 3, epoch, magic, crc, count, -9].map(|byte| (byte, ONE_BIT));
    for (byte, mask) in restorable.into_iter().chain([(length, TWO_BITS), (crc, TWO_BITS)]) {
        for (nth, has_snapshot) in [(4, true), (5, false), (7, true), (7, false)] {
            scenario(&ONE_PARTITION, async |server, link| {
                commit_each(link, 10).await;
                commit_each(link, 20).await;
                server.stop().await;
                let snapshots = server.files(OFFSETS_TOPIC, ".snapshot");
                snapshots.iter().filter(|_| !has_snapshot).for_each(|path| server.machine.remove(path));
                corrupt_and_start(server, OFFSETS_TOPIC, nth, byte, mask).await;
                server.pause(100 * SECOND * u32::from(nth == 7)).await;
                assert!(!has_coordinator(server).await, "byte {byte} of batch {nth}");

                let (lost, mut expected) = (salvage(server, OFFSETS_TOPIC).await, [20; 4]);
                if (byte, mask) == (crc, TWO_BITS) {
                    assert_eq!(lost, [format!("the commit of offset 20 of t-{} in the group g", nth - 4)]);
                    expected[nth - 4] = 10;
                } else {
                    assert_eq!(lost, [""; 0], "byte {byte} of batch {nth}");
                }
                assert!(has_coordinator(server).await);
                assert_eq!(server.coordinator().await.committed(4).await, expected);
                assert_eq!(server.coordinator_after_crash().await.committed(4).await, expected);
            });
        }
    }
}

#[test]
fn a_compacted_log_is_salvaged_and_then_compacted_again_also_behind_one_port() {
    let settings = ["log.roll.ms=1000", "log.cleaner.min.cleanable.ratio=0", "advertised.brokers=nodes", "cores=3"];
    for (byte, mask) in [(7, ONE_BIT), (11, ONE_BIT), (18, TWO_BITS)] {
        scenario(&[&ONE_PARTITION[..], &settings].concat(), async |server, link| {
            let commit_and_compact = async |server: &Server, link: &mut TestConnection, offsets| {
                for offset in offsets {
                    assert_eq!(link.commit("", -1, 3, offset).await, code::NONE);
                    server.pause(40 * SECOND).await;
                }
                assert!(stored_batches(server, OFFSETS_TOPIC).len() <= 6);
            };
            commit_each(link, 10).await;
            commit_each(link, 20).await;
            commit_and_compact(server, link, 30..33).await;
            server.stop().await;
            corrupt_and_start(server, OFFSETS_TOPIC, 1, byte, mask).await;
            let lost = salvage(server, OFFSETS_TOPIC).await;
            assert_eq!(lost.len(), usize::from(mask == TWO_BITS));
            commit_and_compact(server, &mut server.coordinator().await, 40..48).await;
            let second = if lost.is_empty() { 20 } else { -1 };
            assert_eq!(server.coordinator_after_crash().await.committed(4).await, [20, second, 20, 47]);
        });
    }
}

/// Runs `test` once for each batch that `write` leaves in the topic, after that batch has been dropped.
fn for_each_lost_batch(
    topic: &str,
    write: impl AsyncFn(&Server, &mut TestConnection),
    test: impl AsyncFn(&Server, &mut TestConnection),
) -> String {
    let (mut nth, mut count, mut lost) = (0, 1, Vec::new());
    while nth < count {
        scenario(&ONE_PARTITION, async |server, link| {
            write(server, link).await;
            server.stop().await;
            count = stored_batches(server, topic).len();
            corrupt_and_start(server, topic, nth, 18, TWO_BITS).await;
            lost.extend(salvage(server, topic).await);
            server.crash_and_restart().await;
            test(server, &mut server.coordinator().await).await;
        });
        nth += 1;
    }
    lost.dedup();
    lost.join("; ")
}

#[test]
fn a_group_works_again_whichever_of_its_batches_is_lost() {
    let write = async |_: &Server, link: &mut TestConnection| {
        link.join_alone().await;
        link.consumer_heartbeat("a", 0).await;
        link.consumer_heartbeat("b", 0).await;
        link.consumer_heartbeat("a", -1).await;
        link.consumer_heartbeat("b", 0).await;
    };
    let lost = for_each_lost_batch(OFFSETS_TOPIC, write, async |server, link| {
        server.pause(100 * SECOND).await;
        assert_eq!(assigned_partitions(&link.consumer_heartbeat("c", 0).await), Some(vec![0, 1, 2, 3]));
    });
    assert_eq!(lost, "a change of the members or the assignment of the group g");
}

#[test]
fn transactions_work_again_whichever_state_or_marker_is_lost() {
    let transact = async |server: &Server, link: &mut TestConnection, offset| {
        let mut writer = TxnProducer::init(server, "w", true).await;
        writer.write(&mut server.leader(TOPIC, 0).await, TOPIC, 0, 0).await.unwrap();
        stage(link, &writer, 0, offset).await;
        writer.end(true).await;
        server.pause(SECOND).await;
    };
    let test = async |server: &Server, link: &mut TestConnection| {
        transact(server, link, 9).await;
        assert_eq!(stable(link, 0).await, Ok(9));
        let (stable, end) = stable_offset_and_high_watermark(&mut server.leader(TOPIC, 0).await, TOPIC, 0).await;
        assert!(stable == end && end >= 4);
    };
    let lost = |topic| for_each_lost_batch(topic, async |server, link| transact(server, link, 5).await, test);
    assert_eq!(lost(TRANSACTIONS_TOPIC), "a state of the transactional id w");
    let in_offsets = "the commit of offset 5 of t-0 in the group g; the end of a transaction of producer ";
    assert!(lost(OFFSETS_TOPIC).starts_with(in_offsets));
}

#[test]
fn a_loss_that_cannot_be_read_is_reported_and_other_topics_are_refused() {
    scenario(&ONE_PARTITION, async |server, link| {
        commit_each(link, 10).await;
        server.stop().await;
        corrupt_and_start(server, OFFSETS_TOPIC, 2, HEADER_BYTES as isize, 0xff).await;
        assert_eq!(salvage(server, OFFSETS_TOPIC).await, ["records that cannot be listed"]);
        assert_eq!(server.coordinator().await.committed(4).await, [10, 10, -1, 10]);
        let request = SalvagePartitionRequest { topic: TOPIC.into(), rewrite: true, ..Default::default() };
        assert_eq!(call(server, &request).await.error_code, code::INVALID_TOPIC_EXCEPTION);
    });
}

#[test]
fn a_replicated_partition_without_an_intact_copy_is_salvaged_only_once_it_has_one_replica() {
    let world = World::new(1);
    let settings = [ONE_PARTITION[0], "offsets.topic.replication.factor=3"];
    let mut cluster = Cluster::new(&world, &[Role::Both; 3], &settings);
    world.run(async {
        cluster.start().await;
        cluster.create(TOPIC, 4, &[]).await;
        let first = cluster.nodes()[0];
        cluster[first].connect(0).await.call(3, &find_request(GROUP)).await;
        cluster.pause(10 * SECOND).await;
        commit_each(&mut cluster.leader_link(OFFSETS_TOPIC, 0).await, 10).await;
        cluster.pause(20 * SECOND).await;
        for node in cluster.nodes() {
            cluster[node].kill();
            let (path, at, _) = stored_batches(&cluster[node], OFFSETS_TOPIC).swap_remove(1);
            cluster[node].machine.flip_bits(path, at as u64 + 18, TWO_BITS);
        }
        cluster.start().await;
        cluster.pause(200 * SECOND).await;
        let (leader, topic) = (cluster.await_leader(OFFSETS_TOPIC, 0).await.leader_id, OFFSETS_TOPIC.to_owned());
        let server = &cluster[cluster.leader(OFFSETS_TOPIC, 0).await];
        let request = SalvagePartitionRequest { topic: topic.clone(), ..Default::default() };
        assert_eq!(call(server, &request).await.error_code, code::INVALID_REPLICA_ASSIGNMENT);

        let partitions = vec![ReassignablePartition { partition_index: 0, replicas: Some(vec![leader]) }];
        let topics = vec![ReassignableTopic { name: topic, partitions }];
        cluster.ask(leader, 1, &AlterPartitionReassignmentsRequest { topics, ..Default::default() }).await.unwrap();
        cluster.pause(10 * SECOND).await;
        assert_eq!(salvage(server, OFFSETS_TOPIC).await, ["the commit of offset 10 of t-1 in the group g"]);
        assert_eq!(server.coordinator().await.committed(4).await, [10, -1, 10, 10]);
    });
}
