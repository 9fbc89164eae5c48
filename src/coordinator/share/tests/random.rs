//! Random requests, failed writes and leader changes, checked against a model that has one entry for each record.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::testing::sim::for_seeds;

const MEMBERS: [&str; 3] = ["a", "b", "c"];

#[derive(Default)]
struct Record {
    lock: Option<(&'static str, Instant)>,
    /// Since the last leader change.
    delivery_count: Option<i16>,
    was_accepted: bool,
    /// It was rejected, or delivered for the last time.
    has_failed: bool,
    /// An acceptance or a rejection that is confirmed once this version is committed.
    unconfirmed: Option<SnapshotVersion>,
    is_confirmed: bool,
    is_dead_letter: bool,
}

struct Model {
    rng: Rng,
    config: SharePartitionConfig,
    queue: Fixture,
    records: BTreeMap<i64, Record>,
    stored: ShareSnapshot,
    write: Option<(SnapshotVersion, ShareSnapshot)>,
}

impl Model {
    fn new(seed: u64) -> Self {
        let (mut rng, mut end) = (Rng::with_seed(seed), 0);
        let (delivery_count_limit, max_record_locks) = (rng.i16(2..7), rng.i64(5..40));
        let config = SharePartitionConfig {
            delivery_count_limit,
            max_record_locks,
            has_dead_letter_topic: rng.bool(),
            ..DEFAULTS
        };
        let batches = Vec::from_iter((0..30).map(|_| {
            let first = end + rng.i64(-6..3).max(0);
            end = first + rng.i64(1..8);
            first..end
        }));
        let records = batches.iter().cloned().flatten().map(|offset| (offset, Record::default())).collect();
        Self {
            rng,
            config,
            queue: Fixture::new(config, batches),
            records,
            stored: ShareSnapshot::default(),
            write: None,
        }
    }

    fn step(&mut self) {
        let member = self.rng.choice(MEMBERS).unwrap();
        match self.rng.u8(..40) {
            0..10 => self.fetch(member),
            10..24 => self.acknowledge(member),
            24..32 => self.advance_write(),
            32..35 => self.write_dead_letters(),
            35..38 => self.advance_time(),
            38 => {
                self.queue.partition.release_member(member);
                self.records.values_mut().for_each(|record| _ = record.lock.take_if(|lock| lock.0 == member));
            }
            _ => self.change_leader(),
        }
    }

    fn fetch(&mut self, member: &'static str) {
        let max_records = self.rng.i64(1..12);
        let limit = [AcquireLimit::BatchOptimized, AcquireLimit::RecordLimit][self.rng.usize(..2)](max_records);
        // The read may have begun before other requests changed the state.
        let acquired = match self.rng.u8(..5) {
            0 => self.queue.fetch_from(Offset(self.rng.i64(0..self.queue.log_end.0)), member, limit),
            _ => self.queue.fetch(member, limit),
        };
        let count: i64 = acquired.iter().map(|(first, last, _)| last - first + 1).sum();
        assert!(count <= max_records || matches!(limit, AcquireLimit::BatchOptimized(_)));
        for (offset, count) in
            acquired.into_iter().flat_map(|(first, last, count)| (first..=last).map(move |it| (it, count)))
        {
            let record = self.records.get_mut(&offset).expect("only records are delivered");
            let deadline = self.queue.now + self.config.record_lock_duration;
            assert_eq!(record.lock.replace((member, deadline)), None, "{offset} is locked twice");
            assert!(!record.is_confirmed && !record.is_dead_letter, "{offset} is delivered after its end");
            assert!(record.delivery_count.replace(count).is_none_or(|previous| count == previous + 1));
            assert!(count <= self.config.delivery_count_limit);
            record.has_failed |= count == self.config.delivery_count_limit;
        }
    }

    fn acknowledge(&mut self, member: &'static str) {
        let is_held = |record: &Record| record.lock.is_some_and(|lock| lock.0 == member);
        let held = self.records.iter().filter(|(_, record)| is_held(record)).map(|(offset, _)| *offset);
        let types: [&[i8]; 6] = [&[ACCEPT], &[ACCEPT], &[RELEASE], &[RELEASE], &[REJECT], &[RENEW]];
        let batches = held.filter_map(|offset| Some((offset, offset, *types.get(self.rng.usize(..8))?)));
        let batches = Vec::from_iter(batches);
        let version = self.queue.acknowledge(member, &batches).expect("the member has the locks");
        for (offset, _, types) in batches {
            let record = self.records.get_mut(&offset).unwrap();
            record.lock = (types == [RENEW]).then_some((member, self.queue.now + self.config.record_lock_duration));
            record.was_accepted |= types == [ACCEPT];
            record.has_failed |= types == [REJECT];
            record.unconfirmed = [ACCEPT, REJECT].contains(&types[0]).then_some(version);
        }
    }

    /// Begins or ends a write. One that fails may have been stored.
    fn advance_write(&mut self) {
        let Some((version, snapshot)) = self.write.take() else {
            self.write = self.queue.partition.uncommitted_snapshot();
            return;
        };
        let (is_stored, is_answered) = (self.rng.u8(..8) > 0, self.rng.u8(..8) > 0);
        if is_stored {
            self.stored = snapshot;
        }
        if is_stored && is_answered {
            self.queue.partition.on_committed(version);
            for record in self.records.values_mut() {
                record.is_confirmed |= record.unconfirmed.is_some_and(|needed| needed <= version);
            }
        }
    }

    fn write_dead_letters(&mut self) {
        for DeadLetters { offsets, .. } in Vec::from_iter(self.queue.partition.dead_letters()) {
            for offset in offsets.start.0..offsets.end.0 {
                self.records.get_mut(&offset).unwrap().is_dead_letter = true;
            }
            if self.rng.bool() {
                self.queue.partition.on_dead_letters_committed(offsets);
            }
        }
    }

    fn advance_time(&mut self) {
        self.queue.advance(Duration::from_secs(self.rng.u64(..20)));
        self.records.values_mut().for_each(|record| _ = record.lock.take_if(|lock| lock.1 <= self.queue.now));
        let first_deadline = self.records.values().filter_map(|record| Some(record.lock?.1)).min();
        assert_eq!(self.queue.partition.next_deadline(), first_deadline);
    }

    fn change_leader(&mut self) {
        if let Some((_, snapshot)) = self.write.take().filter(|_| self.rng.bool()) {
            self.stored = snapshot;
        }
        self.queue.partition = SharePartition::load(self.config, &self.stored);
        for record in self.records.values_mut() {
            (record.lock, record.delivery_count, record.unconfirmed) = (None, None, None);
        }
    }
}

#[test]
fn every_record_is_delivered_to_one_member_at_a_time_until_it_is_accepted_or_has_failed() {
    for_seeds(0..200, |seed| {
        let mut model = Model::new(seed);
        for steps in 0.. {
            if model.stored.lag(model.queue.log_end) == 0 {
                break;
            }
            assert!(steps < 100_000, "the group makes no progress from {:?}", model.stored);
            model.step();
        }
        assert_eq!(model.stored, ShareSnapshot { start_offset: model.queue.log_end, batches: Vec::new() });
        for (offset, record) in &model.records {
            let is_kept = record.is_dead_letter == model.config.has_dead_letter_topic;
            assert!(record.was_accepted || (record.has_failed && is_kept), "{offset} is lost");
            assert!(record.has_failed || !record.is_dead_letter, "{offset} is a dead letter without cause");
        }
    });
}
