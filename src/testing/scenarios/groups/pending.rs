//! Tests transactional offset commits.

use super::*;
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::protocol::wire::group::delete_groups::DeleteGroupsRequest;
use crate::protocol::wire::transaction::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use crate::testing::scenarios::txn_producer::TxnProducer;
use crate::testing::sim::for_seeds;

const UNSTABLE: Result<i64, i16> = Err(code::UNSTABLE_OFFSET_COMMIT);

fn for_each_txn_version(settings: &[&str], test: impl AsyncFn(&mut Server, &mut TestConnection, &mut TxnProducer)) {
    for is_v2 in [false, true] {
        scenario(&[settings, &["transaction.state.log.num.partitions=2"]].concat(), async |server, link| {
            let mut writer = TxnProducer::init(server, "w", is_v2).await;
            test(server, link, &mut writer).await;
        });
    }
}

fn staging(writer: &TxnProducer, partition_index: i32, committed_offset: i64) -> TxnOffsetCommitRequest {
    let partitions = vec![TxnOffsetCommitRequestPartition { partition_index, committed_offset, ..Default::default() }];
    TxnOffsetCommitRequest {
        transactional_id: writer.id.clone(),
        group_id: GROUP.into(),
        producer_id: writer.producer,
        producer_epoch: writer.epoch,
        topics: vec![TxnOffsetCommitRequestTopic { name: TOPIC.into(), partitions, ..Default::default() }],
        ..Default::default()
    }
}

async fn stage_with(link: &mut TestConnection, writer: &TxnProducer, request: &TxnOffsetCommitRequest) -> i16 {
    writer.add_group(GROUP).await;
    link.call(if writer.is_v2 { 5 } else { 3 }, request).await.topics[0].partitions[0].error_code
}

pub(super) async fn stage(link: &mut TestConnection, writer: &TxnProducer, partition: i32, offset: i64) {
    assert_eq!(stage_with(link, writer, &staging(writer, partition, offset)).await, code::NONE);
}

pub(super) async fn stage_as(
    link: &mut TestConnection,
    writer: &TxnProducer,
    member_id: &str,
    generation_id: i32,
) -> i16 {
    let request = TxnOffsetCommitRequest { member_id: member_id.into(), generation_id, ..staging(writer, 0, 1) };
    stage_with(link, writer, &request).await
}

pub(super) async fn end(server: &Server, writer: &mut TxnProducer, is_commit: bool) {
    writer.end(is_commit).await;
    server.pause(SECOND).await;
}

pub(super) async fn stable(link: &mut TestConnection, partition: i32) -> Result<i64, i16> {
    let topics = Some(vec![OffsetFetchRequestTopic { name: TOPIC.into(), partition_indexes: vec![partition] }]);
    let request = OffsetFetchRequest { group_id: GROUP.into(), topics, require_stable: true, ..Default::default() };
    let found = link.call(7, &request).await.topics.remove(0).partitions.remove(0);
    if found.error_code == code::NONE { Ok(found.committed_offset) } else { Err(found.error_code) }
}

#[test]
fn an_offset_is_unstable_until_its_marker_also_across_a_crash() {
    for_each_txn_version(&[], async |server, link, writer| {
        for (offset, is_commit, before, after) in [(3, false, -1, -1), (5, true, -1, 5), (9, false, 5, 5)] {
            stage(link, writer, 0, offset).await;
            *link = server.coordinator_after_crash().await;
            assert_eq!((stable(link, 0).await, stable(link, 1).await), (UNSTABLE, Ok(-1)));
            assert_eq!(link.committed(1).await, [before]);
            end(server, writer, is_commit).await;
            assert_eq!((stable(link, 0).await, link.listed().await.is_empty()), (Ok(after), after == -1));
        }
    });
}

#[test]
fn a_late_commit_on_an_abandoned_connection_does_not_replace_the_offsets_of_the_next_transaction() {
    scenario(&["transaction.state.log.num.partitions=2"], async |server, abandoned| {
        let (writer, link) = (&mut TxnProducer::init(server, "w", false).await, &mut server.coordinator().await);
        stage(link, writer, 0, 5).await;
        end(server, writer, true).await;
        stage(link, writer, 0, 9).await;
        assert_eq!(stage_with(abandoned, writer, &staging(writer, 0, 5)).await, code::NOT_COORDINATOR);
        assert!(abandoned.is_closed().await);
        end(server, writer, true).await;
        assert_eq!(stable(link, 0).await, Ok(9));
    });
}

#[test]
fn offsets_outside_an_open_transaction_are_refused() {
    for_each_txn_version(&[], async |server, link, writer| {
        let late = staging(writer, 0, 7);
        stage(link, writer, 0, 5).await;
        end(server, writer, true).await;
        let (version, expected) =
            if writer.is_v2 { (5, code::INVALID_PRODUCER_EPOCH) } else { (3, code::INVALID_TXN_STATE) };
        assert_eq!(link.call(version, &late).await.topics[0].partitions[0].error_code, expected);
        if !writer.is_v2 {
            assert_eq!(link.call(4, &late).await.topics[0].partitions[0].error_code, code::TRANSACTION_ABORTABLE);
        }
        let nameless = TxnOffsetCommitRequest { transactional_id: String::new(), ..late };
        assert_eq!(link.call(version, &nameless).await.topics[0].partitions[0].error_code, code::INVALID_REQUEST);
        assert_eq!(stable(link, 0).await, Ok(5));
    });
}

#[test]
fn a_classic_group_fences_by_generation_and_takes_anonymous_offsets() {
    for_each_txn_version(&[], async |_, link, writer| {
        assert_eq!(stage_as(link, writer, "a", 1).await, code::ILLEGAL_GENERATION, "there is no group");
        let joined = link.call(3, &join_request("", None, &[])).await;
        let (member, generation) = (&joined.member_id, joined.generation_id);
        assert_eq!(stage_as(link, writer, member, generation + 1).await, code::ILLEGAL_GENERATION);
        assert_eq!(stage_as(link, writer, "other", generation).await, code::UNKNOWN_MEMBER_ID);
        assert_eq!(stable(link, 0).await, Ok(-1));
        assert_eq!(stage_as(link, writer, member, generation).await, code::NONE, "even before the assignment");
        assert_eq!(stage_as(link, writer, "", -1).await, code::NONE);
    });
}

#[test]
fn a_kip_848_group_fences_by_epoch_with_codes_that_producers_know() {
    for_each_txn_version(&[], async |_, link, writer| {
        let epoch = link.consumer_heartbeat("a", 0).await.member_epoch;
        assert_eq!(stage_as(link, writer, "a", epoch + 1).await, code::ILLEGAL_GENERATION);
        let mut by_id =
            TxnOffsetCommitRequest { member_id: "a".into(), generation_id: epoch + 1, ..staging(writer, 0, 1) };
        by_id.topics[0].topic_id = link.describe(TOPIC).await.topic_id;
        assert_eq!(link.call(6, &by_id).await.topics[0].partitions[0].error_code, code::STALE_MEMBER_EPOCH);
        assert_eq!(stage_as(link, writer, "b", epoch).await, code::UNKNOWN_MEMBER_ID);
        assert_eq!(stage_as(link, writer, "a", epoch).await, code::NONE);
        assert_eq!(stage_as(link, writer, "", -1).await, code::NONE);
    });
}

#[test]
fn an_offset_does_not_expire_while_one_is_pending_and_committed_ones_expire() {
    for_each_txn_version(
        &["offsets.retention.minutes=1", "offsets.retention.check.interval.ms=10000"],
        async |server, link, writer| {
            stage(link, writer, 0, 4).await;
            end(server, writer, true).await;
            server.pause(80 * SECOND).await;
            assert!(link.listed().await.is_empty());
            assert_eq!(link.commit_with(9, &commit_request("", -1, &[(0, 5), (1, 6)])).await, code::NONE);
            stage(link, writer, 0, 7).await;
            server.pause(80 * SECOND).await;
            assert_eq!((link.committed(2).await, stable(link, 0).await), (vec![5, -1], UNSTABLE));
        },
    );
}

#[test]
fn deleting_a_group_or_a_topic_removes_pending_offsets() {
    for_each_txn_version(&[], async |server, link, writer| {
        stage(link, writer, 0, 5).await;
        let deleted = link.call(2, &DeleteGroupsRequest { groups_names: vec![GROUP.into()] }).await;
        assert_eq!((deleted.results[0].error_code, stable(link, 0).await), (code::NONE, Ok(-1)));
        stage(link, writer, 1, 6).await;
        link.call(5, &DeleteTopicsRequest { topic_names: vec![TOPIC.into()], ..Default::default() }).await;
        server.create(TOPIC, 4, &[]).await;
        assert_eq!(stable(link, 1).await, Ok(-1));
        stage(link, writer, 2, 7).await;
        end(server, writer, true).await;
        assert_eq!(link.committed(3).await, [-1, -1, 7]);
        *link = server.coordinator_after_crash().await;
        assert_eq!(link.committed(3).await, [-1, -1, 7]);
    });
}

#[test]
fn pending_offsets_count_against_the_groups_memory_until_their_marker() {
    for_each_txn_version(&[], async |server, link, first| {
        let large = |writer: &TxnProducer| {
            let mut request = staging(writer, 0, 1);
            let partition = |partition_index| TxnOffsetCommitRequestPartition {
                partition_index,
                committed_metadata: Some("x".repeat(4000)),
                ..Default::default()
            };
            request.topics = vec![TxnOffsetCommitRequestTopic {
                name: "wide".into(),
                partitions: (0..100).map(partition).collect(),
                ..Default::default()
            }];
            request
        };
        server.create("wide", 100, &[]).await;
        *link = server.coordinator_with_little_memory().await;
        // The transaction coordinator must load too.
        server.pause(SECOND).await;
        assert_eq!(stage_with(link, first, &large(first)).await, code::NONE);
        for number in 0.. {
            let writer = TxnProducer::init(server, &format!("w{number}"), first.is_v2).await;
            let code = stage_with(link, &writer, &large(&writer)).await;
            if code != code::NONE {
                assert_eq!(code, code::INVALID_COMMIT_OFFSET_SIZE);
                end(server, first, false).await;
                return assert_eq!(stage_with(link, &writer, &large(&writer)).await, code::NONE);
            }
            assert!(number < 20, "existing groups have under 8 MiB");
        }
    });
}

/// The model keeps a log of each partition's offsets, in which the last committed record wins.
#[test]
fn the_later_record_wins_live_after_a_load_and_after_compaction() {
    let settings = [
        "transaction.state.log.num.partitions=2",
        "offsets.topic.segment.bytes=1048576",
        "log.roll.ms=2000",
        "log.cleaner.backoff.ms=500",
        "log.cleaner.min.cleanable.ratio=0.01",
        "log.cleaner.delete.retention.ms=1000",
    ];
    for_seeds(0..4, |seed| {
        scenario(&settings, async |server, link| {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut writers = [TxnProducer::init(server, "a", false).await, TxnProducer::init(server, "b", true).await];
            // Each record has its partition, its offset, and its producer while it is pending.
            let mut log: Vec<(i32, i64, Option<usize>)> = Vec::new();
            for offset in 0..120 {
                let (partition, who) = (random.i32(0..3), random.usize(0..2));
                match random.u8(0..16) {
                    0..3 => {
                        assert_eq!(link.commit("", -1, partition, offset).await, code::NONE);
                        log.push((partition, offset, None));
                    }
                    3..9 => {
                        stage(link, &writers[who], partition, offset).await;
                        log.push((partition, offset, Some(who)));
                    }
                    9..15 if log.iter().any(|record| record.2 == Some(who)) => {
                        let is_commit = random.bool();
                        end(server, &mut writers[who], is_commit).await;
                        log.retain_mut(|record| record.2.take_if(|it| *it == who).is_none() || is_commit);
                    }
                    15 => {
                        *link = server.coordinator_after_crash().await;
                        // Wait for the transaction coordinator to load too.
                        server.pause(SECOND).await;
                    }
                    _ => server.pause(SECOND).await,
                }
                for (partition, committed) in (0..).zip(link.committed(3).await) {
                    let records = || log.iter().filter(|record| record.0 == partition);
                    assert_eq!(committed, records().rfind(|record| record.2.is_none()).map_or(-1, |record| record.1));
                    let is_pending = records().any(|record| record.2.is_some());
                    assert_eq!(stable(link, partition).await, if is_pending { UNSTABLE } else { Ok(committed) });
                }
            }
            let mut kept = 0;
            for index in 0..2 {
                let request = crate::testing::scenarios::client::fetch_request(OFFSETS_TOPIC, &[(index, 0)]);
                let data = server.leader(OFFSETS_TOPIC, index).await.fetch_with(&request).await.remove(0);
                kept += crate::testing::scenarios::client::offsets_of(&data).len() as i64;
            }
            assert!(kept < server.group_records().await, "nothing was compacted");
        });
    });
}
