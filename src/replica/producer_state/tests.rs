use super::*;
use crate::testing::allocator;

const NOW: Timestamp = Timestamp(1_000_000_000);
const DAY: Duration = Duration::from_secs(86_400);

/// A producer table and its log end offset. The log starts with one non-idempotent record.
struct Fixture {
    table: ProducerTable,
    end: Offset,
}

fn batch(id: i64, epoch: i16, first: i32, records: i32) -> BatchProducer {
    let first = Sequence(first);
    BatchProducer {
        id: ProducerId(id),
        epoch: ProducerEpoch(epoch),
        first,
        last: first.plus(records - 1),
        is_transactional: false,
    }
}

fn out_of_order(found: i32, expected: i32) -> Result<AppendDecision, SequenceError> {
    Err(SequenceError::OutOfOrder { found: Sequence(found), expected: Sequence(expected) })
}

impl Fixture {
    fn new(entries: &Budget) -> Self {
        Self { table: ProducerTable::new(entries), end: Offset(1) }
    }

    fn try_append(&mut self, batch: BatchProducer) -> Result<AppendDecision, SequenceError> {
        let decision = self.table.validate(batch, self.end, None);
        match decision {
            Ok(AppendDecision::Append) => {
                self.table.on_appended(batch, self.end, NOW);
                self.end = self.end + i64::from(batch.last.0.wrapping_sub(batch.first.0) & i32::MAX) + 1;
            }
            Err(SequenceError::TableFull) => self.table.on_rejected(batch),
            _ => {}
        }
        decision
    }

    fn write(&mut self, batch: BatchProducer) {
        assert_eq!(self.try_append(batch), Ok(AppendDecision::Append));
        self.table.on_written(self.end);
        self.table.on_committed(self.end);
    }
}

#[test]
fn truncation_undoes_written_batches_until_they_are_committed() {
    let mut fixture = Fixture::new(&Budget::new(10));
    fixture.write(batch(1, 0, 0, 2));
    for later in [batch(1, 0, 2, 2), batch(2, 0, 0, 1), batch(1, 1, 0, 1)] {
        assert_eq!(fixture.try_append(later), Ok(AppendDecision::Append));
    }
    fixture.table.on_written(fixture.end);
    fixture.table.roll_back();
    assert!(
        fixture.table.last_batches().any(|base| base == Offset(1)),
        "compaction keeps what a truncation would expose"
    );
    assert!(!fixture.table.truncate(Offset(1)));
    assert_eq!(fixture.try_append(batch(1, 1, 0, 1)), Ok(AppendDecision::Duplicate(Offset(6), NOW)));

    assert!(fixture.table.truncate(Offset(5)));
    assert_eq!(fixture.try_append(batch(1, 0, 2, 2)), Ok(AppendDecision::Duplicate(Offset(3), NOW)));
    assert_eq!(fixture.table.validate(batch(1, 0, 4, 1), Offset(5), None), Ok(AppendDecision::Append));
    assert_eq!(fixture.table.validate(batch(2, 0, 0, 1), Offset(5), None), Ok(AppendDecision::Append));

    let mut restored = ProducerTable::new(&Budget::new(10));
    assert!(restored.restore(&fixture.table.snapshot()));
    assert!(!restored.truncate(Offset(3)) && restored.truncate(Offset(5)));
}

#[test]
fn undo_is_bounded_and_replicated_batches_are_applied_to_a_full_table() {
    let mut table = ProducerTable::new(&Budget::new(1));
    for n in 0..=UNCOMMITTED_MAX as i64 {
        table.on_appended(batch(n, 0, 0, 1), Offset(n), NOW);
        table.on_written(Offset(n + 1));
    }
    assert_eq!(table.validate(batch(7, 0, 0, 1), Offset(9999), None), Ok(AppendDecision::Duplicate(Offset(7), NOW)));
    assert!(!table.truncate(Offset(0)) && table.truncate(Offset(1)));
    assert_eq!(table.last_batches().collect::<Vec<_>>(), [Offset(0)]);
}

#[test]
fn the_last_five_batches_are_known_also_from_a_snapshot() {
    let mut fixture = Fixture::new(&Budget::new(9));
    (0..6).for_each(|n| fixture.write(batch(7, 0, 2 * n, 2)));
    fixture.write(batch(8, 3, 40, 1));
    let mut restored = Fixture::new(&Budget::new(9));
    assert!(!restored.table.restore(b"no snapshot"));
    assert!(restored.table.restore(&fixture.table.snapshot()));
    for mut fixture in [fixture, restored] {
        for n in 1..6 {
            assert_eq!(
                fixture.try_append(batch(7, 0, 2 * n, 2)),
                Ok(AppendDecision::Duplicate(Offset(1 + 2 * i64::from(n)), NOW))
            );
        }
        assert_eq!(fixture.try_append(batch(7, 0, 0, 2)), out_of_order(0, 12));
        assert_eq!(fixture.try_append(batch(7, 0, 10, 1)), out_of_order(10, 12));
        assert_eq!(fixture.try_append(batch(8, 3, 40, 1)), Ok(AppendDecision::Duplicate(Offset(13), NOW)));
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let mut fixture = Fixture::new(&Budget::new(9));
    fixture.write(batch(7, 0, 0, 1));
    assert_eq!(fixture.try_append(batch(7, 1, 1, 1)), out_of_order(1, 0));
    fixture.write(batch(7, 1, 0, 1));
    let fenced = SequenceError::OldEpoch { found: ProducerEpoch(0), current: ProducerEpoch(1) };
    assert_eq!(fixture.try_append(batch(7, 0, 0, 1)), Err(fenced));
}

#[test]
fn a_batch_may_span_the_wrap_of_sequences() {
    let mut fixture = Fixture::new(&Budget::new(9));
    fixture.write(batch(7, 0, i32::MAX - 1, 3));
    assert_eq!(fixture.try_append(batch(7, 0, i32::MAX - 1, 3)), Ok(AppendDecision::Duplicate(Offset(1), NOW)));
    fixture.write(batch(7, 0, 1, 1));
}

#[test]
fn an_unknown_producer_starts_anywhere_unless_the_log_never_held_a_record() {
    let mut fixture = Fixture::new(&Budget::new(9));
    assert_eq!(fixture.table.validate(batch(7, 0, 17, 1), Offset(0), None), out_of_order(17, 0));
    fixture.write(batch(7, 0, 17, 1));
    fixture.table.expire(Timestamp(NOW.0 + 86_399_999), DAY);
    assert_eq!(fixture.try_append(batch(7, 0, 30, 1)), out_of_order(30, 18));
    fixture.table.expire(Timestamp(NOW.0 + 86_400_000), DAY);
    fixture.write(batch(7, 0, 30, 1));
}

#[test]
fn a_rollback_restores_all_five_batches_and_keeps_a_new_producer_in_order() {
    let mut fixture = Fixture::new(&Budget::new(9));
    (0..5).for_each(|n| fixture.write(batch(7, 0, n, 1)));
    for unwritten in [batch(7, 0, 5, 1), batch(8, 0, 0, 1), batch(7, 1, 0, 1), batch(8, 0, 1, 1)] {
        assert_eq!(fixture.try_append(unwritten), Ok(AppendDecision::Append));
    }
    fixture.table.roll_back();
    assert_eq!(fixture.try_append(batch(7, 0, 0, 1)), Ok(AppendDecision::Duplicate(Offset(1), NOW)));
    assert_eq!(fixture.try_append(batch(8, 0, 1, 1)), out_of_order(1, 0));
    fixture.write(batch(7, 0, 5, 1));
    fixture.write(batch(8, 0, 0, 1));
}

#[test]
fn a_full_shard_rejects_new_producers_and_later_accepts_them_in_order() {
    let entries = Budget::new(1);
    let (mut one, mut other) = (Fixture::new(&entries), Fixture::new(&entries));
    one.write(batch(7, 0, 0, 1));
    assert_eq!(other.try_append(batch(8, 0, 0, 1)), Err(SequenceError::TableFull));
    one.write(batch(7, 0, 1, 1));
    one.table.expire(Timestamp(NOW.0 + 900_000), RETRY_WINDOW);
    assert_eq!(other.try_append(batch(8, 0, 1, 1)), out_of_order(1, 0));
    other.write(batch(8, 0, 0, 1));
}

#[test]
fn a_batch_older_than_those_retained_is_known_to_be_stored_under_a_later_leader() {
    let mut fixture = Fixture::new(&Budget::new(10));
    let first = Sequence(i32::MAX - 2);
    let nth = |n: i32| batch(1, 0, first.plus(2 * n).0, 2);
    (0..8).for_each(|n| fixture.write(nth(n)));
    let mut restored = ProducerTable::new(&Budget::new(10));
    assert!(restored.restore(&fixture.table.snapshot()));

    for table in [&fixture.table, &restored] {
        let stored_below = |batch| table.stored_below(batch, Offset(5));
        assert_eq!([0, 1, 2].map(nth).map(stored_below), [Some(Offset(7)); 3]);
        assert_eq!(table.stored_below(nth(0), Offset(1)), None, "it has only ever written to this leader");
        assert_eq!(stored_below(nth(-1)), None, "the partition never saw that one");
        assert_eq!(stored_below(nth(9)), None, "a gap");
        assert_eq!(stored_below(batch(1, 0, nth(2).first.0, 20)), None, "its end is new");
        assert_eq!(stored_below(batch(1, 1, nth(0).first.0, 2)), None, "another epoch");
    }
}

#[test]
fn batches_before_a_sequence_gap_found_in_recovery_are_not_reported_as_stored() {
    let mut table = ProducerTable::new(&Budget::new(10));
    for (base, sequence) in (0..).zip([0, 1, 10, 11, 12, 13, 14, 15]) {
        table.replay(batch(1, 0, sequence, 1), Offset(base), NOW);
        assert_eq!(table.stored_below(batch(1, 0, 5, 1), Offset(8)), None);
    }
    assert_eq!(table.stored_below(batch(1, 0, 10, 1), Offset(8)), Some(Offset(3)));
}

#[test]
fn expiry_keeps_exactly_the_producers_whose_last_batch_or_marker_can_be_undone() {
    const COUNT: i64 = 100_000;
    let mut table = ProducerTable::new(&Budget::new(1));
    (0..COUNT).for_each(|n| table.on_appended(batch(n, 0, 0, 1), Offset(n), Timestamp(0)));
    let marker = Marker { producer: ProducerId(0), epoch: ProducerEpoch(0), is_commit: true, coordinator_epoch: 0 };
    table.on_marker_appended(marker, Offset(COUNT), Timestamp(0));
    table.on_committed(Offset(COUNT / 2));
    table.expire(NOW, DAY);
    assert!(table.describe().iter().map(|it| it.id.0).eq([0].into_iter().chain(COUNT / 2..COUNT)));
    assert!(table.truncate(Offset(COUNT / 2)));
    assert_eq!(table.last_batches().collect::<Vec<_>>(), [Offset(0)]);
}

#[test]
fn a_producer_takes_about_the_memory_that_it_is_charged() {
    for count in [100, 900, 1800, 20_000] {
        let mut fixture = Fixture::new(&Budget::new(usize::MAX));
        let used = allocator::growth(|| (0..count).for_each(|n| fixture.write(batch(n as i64, 0, 0, 1))));
        allocator::assert_covers(count * ENTRY_BYTES, used);
        assert!(allocator::growth(|| fixture.table.expire(NOW, Duration::ZERO)) <= -used);
    }
}
