//! Validates what the consumers of a share group have observed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use crate::host::Instant;
use crate::testing::scenarios::cluster::random::checker::{Check, CheckResult, Partition};
use crate::testing::scenarios::share::requests::{ACCEPT, REJECT};

pub const LOCK_DURATION: Duration = Duration::from_secs(1);
pub const DELIVERY_COUNT_LIMIT: i16 = 3;

/// A point in a run.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub time: Instant,
    /// How many share-partitions have been loaded so far, on all nodes. A load ends the earlier locks.
    pub loads: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub partition: Partition,
    pub offset: i64,
    pub count: i16,
    pub requested: Moment,
    pub received: Instant,
}

#[derive(Clone, Debug)]
pub struct DeadLetter {
    pub is_rejected: bool,
    pub delivery_count: i16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShareCoverage {
    pub deliveries: usize,
    pub redeliveries: usize,
    pub confirmed: usize,
    /// The locks that were checked against each other.
    pub locks: usize,
    pub dead_letters: usize,
}

#[derive(Debug, Default)]
struct RecordHistory {
    /// The types of the acknowledgements that were sent, whatever became of them.
    sent: Vec<i8>,
    finished_at: Option<Instant>,
    /// The times during which a consumer is sure to have had the lock, unless there was a load.
    locks: Vec<(Range<Instant>, u64)>,
}

#[derive(Default)]
pub struct History {
    records: BTreeMap<(Partition, i64), RecordHistory>,
    pub coverage: ShareCoverage,
}

impl History {
    fn of(&mut self, delivery: &Delivery) -> &mut RecordHistory {
        self.records.entry((delivery.partition, delivery.offset)).or_default()
    }

    pub fn delivered(&mut self, delivery: &Delivery) -> CheckResult {
        self.coverage.deliveries += 1;
        self.coverage.redeliveries += usize::from(delivery.count > 1);
        match self.of(delivery).finished_at {
            Some(at) if at < delivery.requested.time => {
                Check::FinishedStays.fails(format_args!("{delivery:?} after {at:?}"))
            }
            _ if (1..=DELIVERY_COUNT_LIMIT).contains(&delivery.count) => Ok(()),
            _ => Check::AttemptsBounded.fails(format_args!("{delivery:?}")),
        }
    }

    pub fn acknowledging(&mut self, delivery: &Delivery, kind: i8) {
        self.of(delivery).sent.push(kind);
    }

    /// The session of the delivery was still open when its acknowledgement, which was `sent` then, arrived.
    pub fn held_until(&mut self, delivery: &Delivery, sent: Moment) -> CheckResult {
        let held = delivery.received..sent.time.min(delivery.requested.time + LOCK_DURATION);
        if held.is_empty() || sent.loads != delivery.requested.loads {
            return Ok(());
        }
        self.coverage.locks += 1;
        let locks = &mut self.of(delivery).locks;
        if let Some(other) =
            locks.iter().find(|(it, loads)| *loads == sent.loads && it.start < held.end && held.start < it.end)
        {
            return Check::OneHolder
                .fails(format_args!("{delivery:?} was held during {held:?}, and by another during {other:?}"));
        }
        locks.push((held, sent.loads));
        Ok(())
    }

    pub fn confirmed(&mut self, delivery: &Delivery, kind: i8, now: Instant) {
        if [ACCEPT, REJECT].contains(&kind) {
            self.coverage.confirmed += 1;
            self.of(delivery).finished_at.get_or_insert(now);
        }
    }

    /// Checks a record that the group has finished with.
    pub fn audit(&mut self, partition: Partition, offset: i64, dead_letters: &[DeadLetter]) -> CheckResult {
        self.coverage.dead_letters += usize::from(!dead_letters.is_empty());
        let record = self.records.entry((partition, offset)).or_default();
        let has_cause = |it: &DeadLetter| match it.is_rejected {
            true => record.sent.contains(&REJECT),
            false => it.delivery_count == DELIVERY_COUNT_LIMIT,
        };
        match dead_letters {
            [] if record.sent.contains(&ACCEPT) => Ok(()),
            [_, ..] if dead_letters.iter().all(has_cause) => Ok(()),
            _ => Check::NoneSkipped
                .fails(format_args!("offset {offset} of {partition} has {record:?} and {dead_letters:?}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::scenarios::cluster::random::shape::PARTITIONS;

    fn at(millis: u64, loads: u64) -> Moment {
        Moment { time: Instant::default() + Duration::from_millis(millis), loads }
    }

    fn delivery(millis: u64, loads: u64) -> Delivery {
        Delivery {
            partition: PARTITIONS[0],
            offset: 0,
            count: 1,
            requested: at(millis, loads),
            received: at(millis + 1, loads).time,
        }
    }

    fn failed(result: CheckResult) -> Option<Check> {
        result.err().map(|violation| violation.check)
    }

    #[test]
    fn two_locks_may_overlap_only_after_an_expiry_or_a_load() {
        for (second, loads, expected) in [(500, 0, Some(Check::OneHolder)), (500, 1, None), (1000, 0, None)] {
            let mut history = History::default();
            assert_eq!(history.held_until(&delivery(0, 0), at(2000, 0)), Ok(()));
            assert_eq!(failed(history.held_until(&delivery(second, loads), at(2000, loads))), expected);
        }
    }

    #[test]
    fn only_a_fetch_that_was_sent_before_the_confirmation_may_have_the_record() {
        let mut history = History::default();
        history.confirmed(&delivery(0, 0), ACCEPT, at(10, 0).time);
        assert_eq!([9, 11].map(|it| failed(history.delivered(&delivery(it, 1)))), [None, Some(Check::FinishedStays)]);
    }

    #[test]
    fn a_rejected_record_needs_its_dead_letter() {
        let (mut history, letter) = (History::default(), DeadLetter { is_rejected: true, delivery_count: 1 });
        assert_eq!(failed(history.audit(PARTITIONS[0], 0, std::slice::from_ref(&letter))), Some(Check::NoneSkipped));
        history.acknowledging(&delivery(0, 0), REJECT);
        assert_eq!(failed(history.audit(PARTITIONS[0], 0, &[])), Some(Check::NoneSkipped));
        assert_eq!(history.audit(PARTITIONS[0], 0, &[letter]), Ok(()));
    }
}
