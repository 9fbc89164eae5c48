//! What one replica does about transactions.

mod random;
mod rig;

use std::time::Duration;

use futures_lite::future::poll_once;

use self::rig::{ITSELF, OTHER, Rig, doubts, receipt};
use super::*;
use crate::model::{ProducerEpoch, ProducerId, Sequence};
use crate::protocol::record::{self, BatchBuilder, CheckedBatch, Marker};
use crate::replica::producer_state::Refusal;
use crate::testing::sim::World;

const COMMITTED: Assurance = Assurance::Committed(Duration::MAX);
const MINUTE: Duration = Duration::from_secs(60);

fn story(config: TopicConfig, leader: BrokerId, tell: impl AsyncFnOnce(&mut Rig)) {
    let world = World::new(1);
    world.run(async { tell(&mut Rig::new(&world, config, leader).await).await });
}

/// Each batch has a segment of its own.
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

impl Rig {
    fn check(&self, batch: &CheckedBatch) -> Option<Check> {
        batch.producer().and_then(|sender| self.partition.begin_check(sender.id, sender.epoch))
    }

    async fn append(&self, batch: CheckedBatch, check: Option<Check>) -> Result<i64, AppendRefusal> {
        let (now, receipt) = (self.host().wall_time(), receipt(COMMITTED));
        let (base, _) = match check {
            Some(check) => self.partition.append_checked(batch, check, false, now, &receipt, 0),
            None => self.partition.append(batch, now, &receipt, 0),
        }?;
        assert_eq!(doubts(&receipt).await, []);
        Ok(base.0)
    }

    async fn write(&self, batch: CheckedBatch) {
        self.append(batch.clone(), self.check(&batch)).await.unwrap();
    }

    async fn mark(&self, marker: Marker, is_v2: bool) -> Result<(), AppendRefusal> {
        let receipt = receipt(COMMITTED);
        self.partition.append_marker(marker, is_v2, self.host().wall_time(), &receipt, 0)?;
        assert_eq!(doubts(&receipt).await, []);
        Ok(())
    }

    async fn copy(&self, batch: CheckedBatch) {
        let (partition, now) = (&self.partition, self.host().wall_time());
        partition.copy(batch, partition.leader_epoch(), now, &receipt(Assurance::Written));
        self.rest().await;
    }

    async fn handed(&self) -> Vec<i64> {
        self.consume(self.partition.start(), 1000, |_, _, _| ()).await.into_iter().map(|offset| offset.0).collect()
    }

    /// Compacts after a while, and returns the base offsets of the batches that still have a record.
    async fn compact_after(&self, wait: Duration) -> Vec<i64> {
        self.host().sleep(wait).await;
        self.partition.compact(Haste::Hurried).await.unwrap();
        let reading = self.partition.read(Offset(0), usize::MAX, true).await.unwrap();
        reading.parts.iter().flat_map(|part| record::values(part)).map(|(offset, _)| offset.0).collect()
    }
}

#[test]
fn only_a_check_that_no_marker_or_election_has_overtaken_opens_a_transaction() {
    story(TopicConfig::default(), ITSELF, async |rig| {
        let first = batch(7, 0, 0, "a");
        assert_eq!(rig.append(first.clone(), None).await, Err(Refusal::NoTransaction.into()));
        let check = rig.check(&first);
        rig.mark(marker(7, 0, false), false).await.unwrap();
        assert_eq!(rig.append(first.clone(), check).await, Err(Refusal::CheckVoid.into()));
        let check = rig.check(&first);
        rig.elect(ITSELF);
        assert_eq!(rig.append(first.clone(), check).await, Err(AppendRefusal::NotLeader));

        let check = rig.check(&first);
        rig.mark(marker(8, 0, false), false).await.unwrap();
        assert_eq!(rig.append(first.clone(), check).await, Ok(2));
        assert_eq!(rig.check(&first), None);
        assert_eq!(rig.append(batch(7, 0, 1, "b"), None).await, Ok(3));
        let mut outside = BatchBuilder::default();
        outside.producer(ProducerId(7), ProducerEpoch(0), Sequence(2)).record(Timestamp(5), None, None);
        assert_eq!(rig.append(outside.checked(), None).await, Err(Refusal::InTransaction.into()));

        rig.mark(marker(7, 0, true), false).await.unwrap();
        assert_eq!(rig.append(first, None).await, Ok(2));
        assert_eq!(rig.append(batch(7, 0, 2, "c"), None).await, Err(Refusal::NoTransaction.into()));
        assert_eq!(rig.handed().await, [2, 3]);
    });
}

#[test]
fn markers_fence_by_both_epochs_also_after_a_restart_and_a_repeat_ends_nothing() {
    story(TopicConfig::default(), ITSELF, async |rig| {
        rig.write(batch(7, 0, 0, "a")).await;
        for _ in 0..2 {
            rig.mark(marker(7, 1, false), true).await.unwrap();
        }
        assert_eq!(rig.partition.high_watermark(), Offset(2));
        rig.stop().await;
        rig.start(ITSELF).await;
        let fenced = Refusal::OldEpoch { found: ProducerEpoch(0), current: ProducerEpoch(1) };
        assert_eq!(rig.append(batch(7, 0, 1, "b"), rig.check(&batch(7, 0, 1, "b"))).await, Err(fenced.into()));
        assert_eq!(rig.mark(marker(7, 0, true), false).await, Err(fenced.into()));

        rig.write(batch(7, 1, 0, "c")).await;
        assert_eq!(rig.mark(marker(7, 1, false), true).await, Err(Refusal::LateMarker.into()));
        let deposed = rig.mark(Marker { coordinator_epoch: 2, ..marker(7, 2, false) }, true).await;
        assert_eq!(deposed, Err(Refusal::OldCoordinator { found: 2, current: 3 }.into()));
        assert_eq!(rig.partition.last_stable(), Offset(2));
        rig.mark(marker(7, 2, true), true).await.unwrap();
        assert_eq!(rig.handed().await, [2]);
    });
}

#[test]
fn a_coordinators_batches_have_no_sequences_and_are_never_taken_for_retries() {
    story(TopicConfig::default(), ITSELF, async |rig| {
        for offset in 0..2 {
            let unsequenced = batch(7, 0, Sequence::NONE.0, "a");
            assert_eq!(rig.append(unsequenced.clone(), rig.check(&unsequenced)).await, Ok(offset));
        }
    });
}

#[test]
fn a_producer_never_expires_during_its_transaction_even_if_its_records_do() {
    story(TopicConfig::default(), ITSELF, async |rig| {
        rig.write(batch(7, 0, 0, "a")).await;
        rig.write(plain("b")).await;
        rig.write(plain("c")).await;
        rig.partition.delete_before(Some(Offset(2))).await.unwrap();
        rig.host().sleep(MINUTE).await;
        rig.partition.expire_producers(rig.host().wall_time(), MINUTE);
        assert_eq!(rig.partition.last_stable(), Offset(2));
        rig.mark(marker(7, 0, true), false).await.unwrap();
        rig.partition.expire_producers(rig.host().wall_time(), MINUTE);
        assert_eq!((rig.partition.producers().len(), rig.handed().await), (1, vec![2]));
        rig.host().sleep(MINUTE).await;
        rig.partition.expire_producers(rig.host().wall_time(), MINUTE);
        assert_eq!(rig.partition.producers(), []);
    });
}

#[test]
fn a_committed_reader_wakes_when_the_marker_is_committed_and_not_before() {
    story(TopicConfig::default(), OTHER, async |rig| {
        let watches = [Isolation::Committed, Isolation::Uncommitted].map(|isolation| {
            let mut watch = Watch::new(isolation);
            watch.resize(1);
            watch.follow(0, &rig.partition);
            watch
        });
        let [mut patient, eager] = watches.each_ref().map(|watch| watch.for_bytes(1));
        for batch in [batch(7, 0, 0, "a"), plain("b"), marker(7, 0, true).batch(Timestamp(5))] {
            rig.copy(batch).await;
        }
        rig.partition.on_leaders_marks(Offset(0), Offset(2));
        assert_eq!((poll_once(&mut patient).await, poll_once(eager).await), (None, Some(())));
        assert_eq!(rig.partition.latest(Isolation::Committed).offset, Offset(0));
        assert_eq!(rig.partition.find_time(Timestamp(0), Isolation::Committed).await.unwrap(), None);
        rig.partition.on_leaders_marks(Offset(0), Offset(3));
        assert_eq!((poll_once(&mut patient).await, rig.partition.last_stable()), (Some(()), Offset(3)));
    });
}

#[test]
fn compaction_waits_for_the_outcome_and_a_marker_outlasts_its_records() {
    story(compacted(), ITSELF, async |rig| {
        rig.write(batch(7, 0, 0, "k")).await;
        rig.mark(marker(7, 0, true), false).await.unwrap();
        rig.write(batch(7, 0, 1, "k")).await;
        for key in ["x", "x"] {
            rig.write(plain(key)).await;
        }
        assert_eq!(rig.compact_after(MINUTE).await, [0, 1, 2, 3, 4]);
        rig.mark(marker(7, 0, false), false).await.unwrap();
        rig.write(batch(7, 0, 2, "y")).await;
        rig.mark(marker(7, 0, true), false).await.unwrap();
        rig.write(plain("z")).await;
        assert_eq!(rig.compact_after(MINUTE).await, [0, 1, 4, 5, 6, 7, 8]);
        assert_eq!(rig.compact_after(9 * MINUTE).await, [0, 1, 4, 5, 6, 7, 8]);
        assert_eq!(rig.compact_after(2 * MINUTE).await, [0, 1, 4, 6, 7, 8]);
        assert_eq!((rig.partition.log().tombstones_gone_below(), rig.handed().await), (Offset(6), vec![0, 4, 6, 8]));

        rig.write(plain("k")).await;
        rig.write(plain("end")).await;
        assert_eq!(rig.compact_after(20 * MINUTE).await, [1, 4, 6, 7, 8, 9, 10]);
        assert_eq!(rig.compact_after(20 * MINUTE).await, [4, 6, 7, 8, 9, 10]);
    });
}

#[test]
fn a_marker_stays_until_every_replica_has_it() {
    story(compacted(), OTHER, async |rig| {
        for batch in [batch(7, 0, 0, "a"), marker(7, 0, false).batch(Timestamp(5)), batch(7, 0, 1, "b")] {
            rig.copy(batch).await;
        }
        rig.copy(marker(7, 0, true).batch(Timestamp(5))).await;
        rig.copy(plain("end")).await;
        rig.partition.on_leaders_marks(Offset(1), Offset(5));
        for _ in 0..3 {
            assert_eq!(rig.compact_after(20 * MINUTE).await, [1, 2, 3, 4]);
        }
        rig.partition.on_leaders_marks(Offset(2), Offset(5));
        assert_eq!(rig.compact_after(MINUTE).await, [2, 3, 4]);
    });
}

#[test]
fn many_aborts_go_to_pages_which_are_remade_if_lost_and_leave_with_their_records() {
    story(TopicConfig { segment_bytes: 1000, retention_ms: -1, ..TopicConfig::default() }, ITSELF, async |rig| {
        for sequence in 0..40 {
            rig.write(batch(7, 0, sequence, "a")).await;
            rig.mark(marker(7, 0, sequence == 20), false).await.unwrap();
            rig.host().sleep(MINUTE).await;
        }
        rig.stop().await;
        let pages = rig.files(".aborted");
        assert_eq!(pages.len(), 12);
        pages.iter().for_each(|page| rig.machine.remove(page));
        rig.start(ITSELF).await;
        assert_eq!((rig.handed().await, rig.files(".aborted")), (vec![40], pages));
        rig.partition.delete_before(None).await.unwrap();
        rig.partition.enforce_retention().await.unwrap();
        assert!(rig.files(".aborted").is_empty());
    });
}

#[test]
fn a_compaction_takes_on_only_so_many_aborts_and_the_next_goes_on() {
    story(TopicConfig { segment_bytes: 4000, ..compacted() }, ITSELF, async |rig| {
        rig.write(plain("k")).await;
        for sequence in 0..500 {
            rig.write(batch(7, 0, sequence, "k")).await;
            rig.mark(marker(7, 0, false), false).await.unwrap();
        }
        let first_aborted = |offsets: Vec<i64>| offsets.into_iter().find(|offset| offset % 2 == 1);
        assert_eq!(first_aborted(rig.compact_after(MINUTE).await), Some(1 + 2 * 192));
        assert!(first_aborted(rig.compact_after(MINUTE).await) > Some(900));
        assert_eq!(rig.handed().await, [0]);
    });
}

#[test]
fn what_is_asked_to_be_synced_survives_a_power_cut_with_all_before_it_on_either_side() {
    crate::testing::sim::for_seeds(0..8, |seed| {
        let (world, leader) = (World::new(seed), [ITSELF, OTHER][seed as usize % 2]);
        world.run(async {
            let mut rig = Rig::new(&world, TopicConfig::default(), leader).await;
            let (receipt, now) = (receipt(Assurance::Synced(Duration::MAX)), rig.host().wall_time());
            let earlier = plain(&"k".repeat([1, 600][seed as usize / 2 % 2]));
            if leader == ITSELF {
                rig.write(earlier).await;
                rig.partition.append_marker(marker(7, 0, true), false, now, &receipt, 0).unwrap();
                assert_eq!((doubts(&receipt).await, rig.partition.sync_below()), (vec![], Offset(2)));
            } else {
                rig.copy(earlier).await;
                rig.partition.follow_syncs(Offset(2));
                rig.copy(marker(7, 0, true).batch(now)).await;
            }
            rig.machine.cut_power();
            rig.start(leader).await;
            assert_eq!(rig.partition.log().end(), Offset(2));
        });
    });
}

#[test]
fn a_commit_under_a_later_epoch_aborts_what_its_coordinator_forgot() {
    story(TopicConfig::default(), ITSELF, async |rig| {
        for (producer, is_v2) in [(7, false), (8, true)] {
            rig.write(batch(producer, 0, 0, "forgotten")).await;
            let next = batch(producer, 1, 0, "next");
            assert_eq!(rig.append(next.clone(), rig.check(&next)).await, Err(Refusal::CheckVoid.into()));
            rig.mark(marker(producer, 1 + i16::from(is_v2), true), is_v2).await.unwrap();
        }
        rig.write(plain("a")).await;
        assert_eq!(rig.handed().await, [4]);
    });
}

#[test]
fn a_transaction_whose_marker_is_damaged_is_not_read_as_committed() {
    story(TopicConfig::default(), ITSELF, async |rig| {
        rig.write(plain("a")).await;
        rig.write(batch(7, 0, 0, "aborted")).await;

        rig.mark(marker(7, 0, false), false).await.unwrap();
        rig.write(batch(7, 0, 1, "committed")).await;
        rig.mark(marker(7, 0, true), false).await.unwrap();
        rig.stop().await;
        rig.files("snapshot").iter().for_each(|snapshot| rig.machine.remove(snapshot));
        // The marker is so much younger than the records that it has begun a segment.
        rig.machine.flip_byte(&rig.files("2.log")[0], 70);
        for _ in 0..2 {
            rig.start(ITSELF).await;
            let read = async |from| rig.partition.read_stable(Offset(from), 1000, true, &mut Vec::new()).await;
            assert_eq!(read(0).await.unwrap().next, Offset(1));
            assert!(matches!(read(1).await, Err(crate::storage::ReadError::Damaged { .. })));
            assert_eq!(read(3).await.unwrap().next, Offset(5));
            rig.stop().await;
        }
    });
}
