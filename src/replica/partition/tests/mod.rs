//! Tests transactions on a single replica.

mod fixture;
mod random;

use std::time::Duration;

use futures_lite::future::poll_once;

use self::fixture::{Fixture, LOCAL, REMOTE, ack_errors, delayed_produce};
use super::*;
use crate::model::{ProducerEpoch, ProducerId, Sequence};
use crate::protocol::record::{self, BatchBuilder, CheckedBatch, Marker};
use crate::replica::producer_state::SequenceError;
use crate::testing::sim::World;

const COMMITTED: AckLevel = AckLevel::Committed(Duration::MAX);
const MINUTE: Duration = Duration::from_secs(60);

fn run_test(config: TopicConfig, leader: BrokerId, test: impl AsyncFnOnce(&mut Fixture)) {
    let world = World::new(1);
    world.run(async { test(&mut Fixture::new(&world, config, leader).await).await });
}

/// Each batch gets its own segment.
fn compacted() -> TopicConfig {
    let mut config = TopicConfig { segment_bytes: 1, delete_retention_ms: 600_000, ..TopicConfig::default() };
    (config.cleanup.compact, config.cleanup.delete) = (true, false);
    config
}

fn batch(producer: i64, epoch: i16, sequence: i32, key: &str) -> CheckedBatch {
    let mut builder = BatchBuilder::default();
    builder.producer(ProducerId(producer), ProducerEpoch(epoch), Sequence(sequence)).transactional();
    builder.record(Timestamp(5), Some(key.as_bytes()), Some(b"v")).checked()
}

fn plain(key: &str) -> CheckedBatch {
    BatchBuilder::default().record(Timestamp(5), Some(key.as_bytes()), Some(b"v")).checked()
}

fn marker(producer: i64, epoch: i16, is_commit: bool) -> Marker {
    Marker { producer: ProducerId(producer), epoch: ProducerEpoch(epoch), is_commit, coordinator_epoch: 3 }
}

impl Fixture {
    fn guard(&self, batch: &CheckedBatch) -> Option<VerificationGuard> {
        batch.producer().and_then(|sender| self.partition.begin_verification(sender.id, sender.epoch))
    }

    async fn append(&self, batch: CheckedBatch, guard: Option<VerificationGuard>) -> Result<i64, AppendError> {
        let (now, delayed) = (self.host().wall_time(), delayed_produce(COMMITTED));
        let (base, _) = match guard {
            Some(guard) => self.partition.append_verified(batch, guard, false, now, &delayed, 0),
            None => self.partition.append(batch, now, &delayed, 0),
        }?;
        assert_eq!(ack_errors(&delayed).await, []);
        Ok(base.0)
    }

    async fn write(&self, batch: CheckedBatch) {
        self.append(batch.clone(), self.guard(&batch)).await.unwrap();
    }

    async fn append_marker(&self, marker: Marker, is_v2: bool) -> Result<(), AppendError> {
        let delayed = delayed_produce(COMMITTED);
        self.partition.append_marker(marker, is_v2, self.host().wall_time(), &delayed, 0)?;
        assert_eq!(ack_errors(&delayed).await, []);
        Ok(())
    }

    async fn copy(&self, batch: CheckedBatch) {
        let (partition, now) = (&self.partition, self.host().wall_time());
        partition.append_as_follower(batch, partition.leader_epoch(), now, &delayed_produce(AckLevel::Written));
        self.wait_until_quiescent().await;
    }

    async fn consumed(&self) -> Vec<i64> {
        self.consume(self.partition.log_start_offset(), 1000, |_, _, _| ())
            .await
            .into_iter()
            .map(|offset| offset.0)
            .collect()
    }

    /// Waits, compacts, and returns the base offsets of the batches that still have a record.
    async fn compact_after(&self, wait: Duration) -> Vec<i64> {
        self.host().sleep(wait).await;
        self.partition.compact(Priority::Normal).await.unwrap();
        let reading = self.partition.read(Offset(0), usize::MAX, true).await.unwrap();
        reading.parts.iter().flat_map(|part| record::values(part)).map(|(offset, _)| offset.0).collect()
    }
}

#[test]
fn a_marker_or_election_during_verification_keeps_the_transaction_from_opening() {
    run_test(TopicConfig::default(), LOCAL, async |fixture| {
        let first = batch(7, 0, 0, "a");
        assert_eq!(fixture.append(first.clone(), None).await, Err(SequenceError::NoTransaction.into()));
        let guard = fixture.guard(&first);
        fixture.append_marker(marker(7, 0, false), false).await.unwrap();
        assert_eq!(fixture.append(first.clone(), guard).await, Err(SequenceError::StaleVerification.into()));
        let guard = fixture.guard(&first);
        fixture.elect(LOCAL);
        assert_eq!(fixture.append(first.clone(), guard).await, Err(AppendError::NotLeader));

        let guard = fixture.guard(&first);
        fixture.append_marker(marker(8, 0, false), false).await.unwrap();
        assert_eq!(fixture.append(first.clone(), guard).await, Ok(2));
        assert_eq!(fixture.guard(&first), None);
        assert_eq!(fixture.append(batch(7, 0, 1, "b"), None).await, Ok(3));
        let mut outside = BatchBuilder::default();
        outside.producer(ProducerId(7), ProducerEpoch(0), Sequence(2)).record(Timestamp(5), None, None);
        assert_eq!(fixture.append(outside.checked(), None).await, Err(SequenceError::InTransaction.into()));

        fixture.append_marker(marker(7, 0, true), false).await.unwrap();
        assert_eq!(fixture.append(first, None).await, Ok(2));
        assert_eq!(fixture.append(batch(7, 0, 2, "c"), None).await, Err(SequenceError::NoTransaction.into()));
        assert_eq!(fixture.consumed().await, [2, 3]);
    });
}

#[test]
fn markers_fence_by_both_epochs_also_after_a_restart_and_a_repeat_ends_nothing() {
    run_test(TopicConfig::default(), LOCAL, async |fixture| {
        fixture.write(batch(7, 0, 0, "a")).await;
        for _ in 0..2 {
            fixture.append_marker(marker(7, 1, false), true).await.unwrap();
        }
        assert_eq!(fixture.partition.high_watermark(), Offset(2));
        fixture.stop().await;
        fixture.start(LOCAL).await;
        let fenced = SequenceError::OldEpoch { found: ProducerEpoch(0), current: ProducerEpoch(1) };
        assert_eq!(fixture.append(batch(7, 0, 1, "b"), fixture.guard(&batch(7, 0, 1, "b"))).await, Err(fenced.into()));
        assert_eq!(fixture.append_marker(marker(7, 0, true), false).await, Err(fenced.into()));

        fixture.write(batch(7, 1, 0, "c")).await;
        assert_eq!(fixture.append_marker(marker(7, 1, false), true).await, Err(SequenceError::LateMarker.into()));
        let stale_coordinator =
            fixture.append_marker(Marker { coordinator_epoch: 2, ..marker(7, 2, false) }, true).await;
        assert_eq!(stale_coordinator, Err(SequenceError::OldCoordinator { found: 2, current: 3 }.into()));
        assert_eq!(fixture.partition.last_stable_offset(), Offset(2));
        fixture.append_marker(marker(7, 2, true), true).await.unwrap();
        assert_eq!(fixture.consumed().await, [2]);
    });
}

#[test]
fn coordinator_batches_have_no_sequences_and_are_never_treated_as_duplicates() {
    run_test(TopicConfig::default(), LOCAL, async |fixture| {
        for offset in 0..2 {
            let unsequenced = batch(7, 0, Sequence::NONE.0, "a");
            assert_eq!(fixture.append(unsequenced.clone(), fixture.guard(&unsequenced)).await, Ok(offset));
        }
    });
}

#[test]
fn a_producer_never_expires_during_its_transaction_even_if_its_records_do() {
    run_test(TopicConfig::default(), LOCAL, async |fixture| {
        fixture.write(batch(7, 0, 0, "a")).await;
        fixture.write(plain("b")).await;
        fixture.write(plain("c")).await;
        fixture.partition.delete_before(Some(Offset(2))).await.unwrap();
        fixture.host().sleep(MINUTE).await;
        fixture.partition.expire_producers(fixture.host().wall_time(), MINUTE);
        assert_eq!(fixture.partition.last_stable_offset(), Offset(2));
        fixture.append_marker(marker(7, 0, true), false).await.unwrap();
        fixture.partition.expire_producers(fixture.host().wall_time(), MINUTE);
        assert_eq!((fixture.partition.producers().len(), fixture.consumed().await), (1, vec![2]));
        fixture.host().sleep(MINUTE).await;
        fixture.partition.expire_producers(fixture.host().wall_time(), MINUTE);
        assert_eq!(fixture.partition.producers(), []);
    });
}

#[test]
fn a_committed_reader_wakes_when_the_marker_is_committed_and_not_before() {
    run_test(TopicConfig::default(), REMOTE, async |fixture| {
        let fetches = [Isolation::Committed, Isolation::Uncommitted].map(|isolation| {
            let mut fetch = DelayedFetch::new(isolation);
            fetch.resize(1);
            fetch.watch(0, &fixture.partition);
            fetch
        });
        let [mut committed_fetch, uncommitted_fetch] = fetches.each_ref().map(|fetch| fetch.wait_for_bytes(1));
        for batch in [batch(7, 0, 0, "a"), plain("b"), marker(7, 0, true).batch(Timestamp(5))] {
            fixture.copy(batch).await;
        }
        fixture.partition.on_leader_offsets(Offset(0), Offset(2));
        assert_eq!((poll_once(&mut committed_fetch).await, poll_once(uncommitted_fetch).await), (None, Some(())));
        assert_eq!(fixture.partition.latest(Isolation::Committed).offset, Offset(0));
        assert_eq!(fixture.partition.find_time(Timestamp(0), Isolation::Committed).await.unwrap(), None);
        fixture.partition.on_leader_offsets(Offset(0), Offset(3));
        assert_eq!(
            (poll_once(&mut committed_fetch).await, fixture.partition.last_stable_offset()),
            (Some(()), Offset(3))
        );
    });
}

#[test]
fn compaction_waits_for_the_result_and_a_marker_outlasts_its_records() {
    run_test(compacted(), LOCAL, async |fixture| {
        fixture.write(batch(7, 0, 0, "k")).await;
        fixture.append_marker(marker(7, 0, true), false).await.unwrap();
        fixture.write(batch(7, 0, 1, "k")).await;
        for key in ["x", "x"] {
            fixture.write(plain(key)).await;
        }
        assert_eq!(fixture.compact_after(MINUTE).await, [0, 1, 2, 3, 4]);
        fixture.append_marker(marker(7, 0, false), false).await.unwrap();
        fixture.write(batch(7, 0, 2, "y")).await;
        fixture.append_marker(marker(7, 0, true), false).await.unwrap();
        fixture.write(plain("z")).await;
        assert_eq!(fixture.compact_after(MINUTE).await, [0, 1, 4, 5, 6, 7, 8]);
        assert_eq!(fixture.compact_after(9 * MINUTE).await, [0, 1, 4, 5, 6, 7, 8]);
        assert_eq!(fixture.compact_after(2 * MINUTE).await, [0, 1, 4, 6, 7, 8]);
        assert_eq!(
            (fixture.partition.log().tombstones_gone_below(), fixture.consumed().await),
            (Offset(6), vec![0, 4, 6, 8])
        );

        fixture.write(plain("k")).await;
        fixture.write(plain("end")).await;
        assert_eq!(fixture.compact_after(20 * MINUTE).await, [1, 4, 6, 7, 8, 9, 10]);
        assert_eq!(fixture.compact_after(20 * MINUTE).await, [4, 6, 7, 8, 9, 10]);
    });
}

#[test]
fn a_marker_stays_until_every_replica_has_it() {
    run_test(compacted(), REMOTE, async |fixture| {
        for batch in [batch(7, 0, 0, "a"), marker(7, 0, false).batch(Timestamp(5)), batch(7, 0, 1, "b")] {
            fixture.copy(batch).await;
        }
        fixture.copy(marker(7, 0, true).batch(Timestamp(5))).await;
        fixture.copy(plain("end")).await;
        fixture.partition.on_leader_offsets(Offset(1), Offset(5));
        for _ in 0..3 {
            assert_eq!(fixture.compact_after(20 * MINUTE).await, [1, 2, 3, 4]);
        }
        fixture.partition.on_leader_offsets(Offset(2), Offset(5));
        assert_eq!(fixture.compact_after(MINUTE).await, [2, 3, 4]);
    });
}

#[test]
fn aborted_txn_pages_are_rebuilt_if_lost_and_deleted_with_their_records() {
    run_test(TopicConfig { segment_bytes: 1000, retention_ms: -1, ..TopicConfig::default() }, LOCAL, async |fixture| {
        for sequence in 0..40 {
            fixture.write(batch(7, 0, sequence, "a")).await;
            fixture.append_marker(marker(7, 0, sequence == 20), false).await.unwrap();
            fixture.host().sleep(MINUTE).await;
        }
        fixture.stop().await;
        let pages = fixture.files(".aborted");
        assert_eq!(pages.len(), 12);
        pages.iter().for_each(|page| fixture.machine.remove(page));
        fixture.start(LOCAL).await;
        assert_eq!((fixture.consumed().await, fixture.files(".aborted")), (vec![40], pages));
        fixture.partition.delete_before(None).await.unwrap();
        fixture.partition.enforce_retention().await.unwrap();
        assert!(fixture.files(".aborted").is_empty());
    });
}

#[test]
fn a_compaction_handles_a_bounded_number_of_aborts_and_the_next_continues() {
    run_test(TopicConfig { segment_bytes: 4000, ..compacted() }, LOCAL, async |fixture| {
        fixture.write(plain("k")).await;
        for sequence in 0..500 {
            fixture.write(batch(7, 0, sequence, "k")).await;
            fixture.append_marker(marker(7, 0, false), false).await.unwrap();
        }
        let first_aborted = |offsets: Vec<i64>| offsets.into_iter().find(|offset| offset % 2 == 1);
        assert_eq!(first_aborted(fixture.compact_after(MINUTE).await), Some(1 + 2 * 192));
        assert!(first_aborted(fixture.compact_after(MINUTE).await) > Some(900));
        assert_eq!(fixture.consumed().await, [0]);
    });
}

#[test]
fn a_synced_append_and_all_earlier_ones_survive_power_loss_on_leader_and_follower() {
    crate::testing::sim::for_seeds(0..8, |seed| {
        let (world, leader) = (World::new(seed), [LOCAL, REMOTE][seed as usize % 2]);
        world.run(async {
            let mut fixture = Fixture::new(&world, TopicConfig::default(), leader).await;
            let (delayed, now) = (delayed_produce(AckLevel::Synced(Duration::MAX)), fixture.host().wall_time());
            let earlier = plain(&"k".repeat([1, 600][seed as usize / 2 % 2]));
            if leader == LOCAL {
                fixture.write(earlier).await;
                fixture.partition.append_marker(marker(7, 0, true), false, now, &delayed, 0).unwrap();
                assert_eq!((ack_errors(&delayed).await, fixture.partition.sync_below()), (vec![], Offset(2)));
            } else {
                fixture.copy(earlier).await;
                fixture.partition.set_sync_below(Offset(2));
                fixture.copy(marker(7, 0, true).batch(now)).await;
            }
            fixture.machine.cut_power();
            fixture.start(leader).await;
            assert_eq!(fixture.partition.log().log_end_offset(), Offset(2));
        });
    });
}

#[test]
fn a_commit_under_a_later_epoch_aborts_a_hanging_transaction() {
    run_test(TopicConfig::default(), LOCAL, async |fixture| {
        for (producer, is_v2) in [(7, false), (8, true)] {
            fixture.write(batch(producer, 0, 0, "forgotten")).await;
            let next = batch(producer, 1, 0, "next");
            assert_eq!(
                fixture.append(next.clone(), fixture.guard(&next)).await,
                Err(SequenceError::StaleVerification.into())
            );
            fixture.append_marker(marker(producer, 1 + i16::from(is_v2), true), is_v2).await.unwrap();
        }
        fixture.write(plain("a")).await;
        assert_eq!(fixture.consumed().await, [4]);
    });
}

#[test]
fn a_transaction_whose_marker_is_corrupt_is_not_read_as_committed() {
    run_test(TopicConfig::default(), LOCAL, async |fixture| {
        fixture.write(plain("a")).await;
        fixture.write(batch(7, 0, 0, "aborted")).await;

        fixture.append_marker(marker(7, 0, false), false).await.unwrap();
        fixture.write(batch(7, 0, 1, "committed")).await;
        fixture.append_marker(marker(7, 0, true), false).await.unwrap();
        fixture.stop().await;
        fixture.files("snapshot").iter().for_each(|snapshot| fixture.machine.remove(snapshot));
        // The marker's timestamp is so much later than the records' that it rolled a new segment.
        fixture.machine.flip_byte(&fixture.files("2.log")[0], 70);
        for _ in 0..2 {
            fixture.start(LOCAL).await;
            let read = async |from| fixture.partition.read_stable(Offset(from), 1000, true, &mut Vec::new()).await;
            assert_eq!(read(0).await.unwrap().next, Offset(1));
            assert!(matches!(read(1).await, Err(crate::storage::ReadError::Corrupt { .. })));
            assert_eq!(read(3).await.unwrap().next, Offset(5));
            fixture.stop().await;
        }
    });
}
