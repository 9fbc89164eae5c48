//! Compares a follower's transaction state with a model of its log, under random truncations, crashes and cleanups.

use std::time::Duration;

use super::fixture::{Fixture, REMOTE, delayed_produce};
use crate::config::TopicConfig;
use crate::host::Priority;
use crate::model::{Map, Offset, ProducerEpoch, ProducerId, Sequence, Set};
use crate::protocol::record::{BatchBuilder, Marker};
use crate::replica::partition::AckLevel;
use crate::storage::AbortedTxn;
use crate::testing::sim::{World, for_seeds};

const PRODUCERS: i64 = 4;

/// The content of one offset.
#[derive(Clone, Copy)]
enum ModelEntry {
    Record { key: u8, producer: Option<ProducerId> },
    Marker { producer: ProducerId, is_commit: bool },
}

/// The expected state, computed from all entries that were not truncated.
struct Expected {
    last_stable: Offset,
    aborted: Vec<AbortedTxn>,
    /// The non-transactional and committed records, with their keys.
    visible: Vec<(Offset, u8)>,
}

impl Expected {
    fn of(entries: &[ModelEntry], committed: Offset) -> Self {
        let (mut open, mut aborted, mut visible) = (Map::<_, Vec<_>>::default(), Vec::new(), Vec::new());
        for (offset, entry) in (0..committed.0).map(Offset).zip(entries) {
            match *entry {
                ModelEntry::Record { key, producer: None } => visible.push((offset, key)),
                ModelEntry::Record { key, producer: Some(producer) } => {
                    open.entry(producer).or_default().push((offset, key))
                }
                ModelEntry::Marker { producer, is_commit } => match open.swap_remove(&producer) {
                    Some(records) if is_commit => visible.extend(records),
                    Some(records) => aborted.push(AbortedTxn { producer, first: records[0].0, marker: offset }),
                    None => {}
                },
            }
        }
        visible.sort();
        Self { last_stable: open.values().map(|records| records[0].0).fold(committed, Offset::min), aborted, visible }
    }
}

struct RandomRun {
    rig: Fixture,
    rng: fastrand::Rng,
    entries: Vec<ModelEntry>,
    committed: Offset,
    deletes: bool,
}

impl RandomRun {
    fn end(&self) -> Offset {
        Offset(self.entries.len() as i64)
    }

    fn compacts(&self) -> bool {
        self.rig.partition.config().cleanup.compact
    }

    fn between(&mut self, first: Offset, last: Offset) -> Offset {
        Offset(self.rng.i64(first.0..=last.0))
    }

    fn append(&mut self) {
        let (partition, now, epoch) = (&self.rig.partition, self.rig.host().wall_time(), ProducerEpoch(0));
        let (producer, key, is_commit) = (ProducerId(self.rng.i64(0..PRODUCERS)), self.rng.u8(..12), self.rng.bool());
        // The first producer's transactions are long.
        let (entry, batch) = if self.rng.u8(..if producer.0 == 0 { 12 } else { 2 }) == 0 {
            let marker = Marker { producer, epoch, is_commit, coordinator_epoch: 0 };
            (ModelEntry::Marker { producer, is_commit }, marker.batch(now))
        } else {
            let (mut builder, producer) = (BatchBuilder::default(), (self.rng.u8(..5) > 0).then_some(producer));
            producer.into_iter().for_each(|id| _ = builder.producer(id, epoch, Sequence(0)).transactional());
            builder.record(now, Some(&[key]), Some(&vec![0; if self.rng.u8(..9) == 0 { 600 } else { 1 }]));
            (ModelEntry::Record { key, producer }, builder.checked())
        };
        partition.append_as_follower(batch, partition.leader_epoch(), now, &delayed_produce(AckLevel::Written));
        self.entries.push(entry);
    }

    async fn truncate(&mut self) {
        // The model cannot predict what compaction has left of the records that an unclean election exposes.
        let is_unclean = !self.compacts() && self.rng.u8(..3) == 0;
        let least =
            if is_unclean { (self.committed + -40).max(self.rig.partition.log_start_offset()) } else { self.committed };
        let end = self.between(least, self.end());
        assert!(self.rig.partition.start_truncation(self.rig.partition.leader_epoch(), end));
        self.rig.wait_until_quiescent().await;
        assert_eq!(self.rig.partition.log().log_end_offset(), end);
        self.rig.elect(REMOTE);
    }

    async fn fail_writes(&mut self) {
        self.rig.machine.fail_writes(true);
        (0..4).for_each(|_| self.append());
        self.rig.wait_until_quiescent().await;
        self.rig.machine.fail_writes(false);
        while !self.rig.partition.log().is_writable() {
            self.rig.host().sleep(Duration::from_secs(1)).await;
        }
        self.rig.elect(REMOTE);
    }

    async fn clean(&mut self) {
        let partition = self.rig.partition.clone();
        let cleaning = async move {
            partition.enforce_retention().await.unwrap();
            partition.compact(Priority::Normal).await.unwrap();
        };
        let host = self.rig.host();
        let cleaned = host.uncancellable(cleaning);
        if self.rng.u8(..4) > 0 {
            return futures_lite::future::zip(cleaned, self.check()).await.0;
        }
        let deadline = host.now() + Duration::from_micros(self.rng.u64(..60_000));
        host.timeout_at(deadline, cleaned).await;
        self.rig.machine.cut_power();
        self.rig.start(REMOTE).await;
    }

    async fn lose_files(&mut self) {
        self.rig.stop().await;
        let suffix = self.rng.choice([".aborted", ".aborted", ".snapshot", ".meta"]).unwrap();
        for path in self.rig.files(suffix) {
            if self.rng.bool() { self.rig.machine.remove(&path) } else { self.rig.machine.flip_byte(&path, 15) }
        }
        self.rig.start(REMOTE).await;
    }

    async fn step(&mut self) {
        match self.rng.u8(..24) {
            0 | 1 => self.truncate().await,
            2 => self.fail_writes().await,
            3..=6 => self.clean().await,
            7 => self.lose_files().await,
            8 => self.rig.release_and_adopt(REMOTE).await,
            9 => {
                if self.rng.bool() {
                    self.rig.process.kill()
                } else {
                    self.rig.machine.cut_power()
                }
                self.rig.start(REMOTE).await;
            }
            10 if self.deletes => {
                let start = self.between(self.rig.partition.log_start_offset(), self.committed);
                self.rig.partition.log().delete_before(start).await.unwrap();
            }
            11 if self.deletes && self.rng.u8(..4) == 0 => {
                // The follower skips some records, and does not learn which transactions were open.
                self.entries.extend([ModelEntry::Record { key: 0, producer: None }; 3]);
                self.committed = self.end();
                assert!(self.rig.partition.start_full_truncation(self.end(), Offset(0)));
            }
            12 | 13 => self.rig.host().sleep(Duration::from_secs(6)).await,
            _ => {
                (0..self.rng.u8(1..20)).for_each(|_| self.append());
                self.committed = self.between(self.committed, self.end());
            }
        }
        self.rig.wait_until_quiescent().await;
        self.entries.truncate(self.rig.partition.log().log_end_offset().0 as usize);
        self.committed = self.committed.min(self.end());
        self.rig.partition.on_leader_offsets(self.committed, self.committed);
    }

    async fn check(&mut self) {
        let (partition, expected) = (self.rig.partition.clone(), Expected::of(&self.entries, self.committed));
        let (start, last_stable) = (partition.log_start_offset(), partition.last_stable_offset());
        assert_eq!(partition.high_watermark(), self.committed);
        // If a transaction's first records were deleted, the replica may know it only from a later record.
        assert!(
            last_stable == expected.last_stable || (last_stable > expected.last_stable && expected.last_stable < start)
        );
        let (from, is_whole) = (self.between(start, last_stable), !self.compacts() && !self.deletes);
        let is_listed = |from, next, listed: &[AbortedTxn]| {
            let overlapping = expected.aborted.iter().filter(|it| it.marker >= from && it.first < next);
            assert!(!is_whole || listed.iter().eq(overlapping), "{from}..{next} came with {listed:?}");
        };
        let consumed = self.rig.consume(from, self.rng.usize(..2000), is_listed).await;
        assert!(
            consumed.iter().all(|offset| expected.visible.binary_search_by_key(offset, |it| it.0).is_ok()),
            "{consumed:?}"
        );
        let mut later_keys = Set::default();
        for &(offset, key) in expected.visible.iter().rev().filter(|(offset, _)| (from..last_stable).contains(offset)) {
            let is_superseded = !later_keys.insert(key) && self.compacts();
            assert!(is_superseded || consumed.binary_search(&offset).is_ok(), "{offset} is missing from {consumed:?}");
        }
    }
}

#[test]
fn a_reader_gets_the_committed_records_and_no_others_whatever_happens_to_the_log() {
    for_seeds(0..12, |seed| {
        let (world, mut config) = (World::new(seed), TopicConfig::default());
        let mut rng = world.rng();
        (config.segment_bytes, config.delete_retention_ms) = (rng.u32(200..4000), 1000);
        config.cleanup.compact = seed % 2 == 1;
        world.run(async {
            let (rig, deletes) = (Fixture::new(&world, config, REMOTE).await, seed % 4 >= 2);
            let mut run = RandomRun { rig, rng, entries: Vec::new(), committed: Offset(0), deletes };
            for _ in 0..150 {
                run.step().await;
                run.check().await;
            }
        });
    });
}
