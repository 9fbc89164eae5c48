use super::*;

const NOW: Timestamp = Timestamp(1_000_000_000);
const DAY: Duration = Duration::from_secs(86_400);

/// A table with the end of its log, which starts with one plain record.
struct Story {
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

fn out_of_order(found: i32, expected: i32) -> Result<Verdict, Refusal> {
    Err(Refusal::OutOfOrder { found: Sequence(found), expected: Sequence(expected) })
}

impl Story {
    fn new(entries: &Budget) -> Self {
        Self { table: ProducerTable::new(entries), end: Offset(1) }
    }

    fn offer(&mut self, batch: BatchProducer) -> Result<Verdict, Refusal> {
        let verdict = self.table.judge(batch, self.end, None);
        match verdict {
            Ok(Verdict::Append) => {
                self.table.on_appended(batch, self.end, NOW);
                self.end = self.end + i64::from(batch.last.0.wrapping_sub(batch.first.0) & i32::MAX) + 1;
            }
            Err(Refusal::TableFull) => self.table.on_turned_away(batch),
            _ => {}
        }
        verdict
    }

    fn write(&mut self, batch: BatchProducer) {
        assert_eq!(self.offer(batch), Ok(Verdict::Append));
        self.table.on_written(self.end);
        self.table.on_committed(self.end);
    }
}

#[test]
fn a_cut_takes_back_written_batches_until_they_are_committed() {
    let mut story = Story::new(&Budget::new(10));
    story.write(batch(1, 0, 0, 2));
    for later in [batch(1, 0, 2, 2), batch(2, 0, 0, 1), batch(1, 1, 0, 1)] {
        assert_eq!(story.offer(later), Ok(Verdict::Append));
    }
    story.table.on_written(story.end);
    story.table.roll_back();
    assert!(story.table.last_batches().any(|base| base == Offset(1)), "compaction keeps what a cut would uncover");
    assert!(!story.table.cut(Offset(1)));
    assert_eq!(story.offer(batch(1, 1, 0, 1)), Ok(Verdict::Duplicate(Offset(6), NOW)));

    assert!(story.table.cut(Offset(5)));
    assert_eq!(story.offer(batch(1, 0, 2, 2)), Ok(Verdict::Duplicate(Offset(3), NOW)));
    assert_eq!(story.table.judge(batch(1, 0, 4, 1), Offset(5), None), Ok(Verdict::Append));
    assert_eq!(story.table.judge(batch(2, 0, 0, 1), Offset(5), None), Ok(Verdict::Append));

    let mut restored = ProducerTable::new(&Budget::new(10));
    assert!(restored.restore(&story.table.snapshot()));
    assert!(!restored.cut(Offset(3)) && restored.cut(Offset(5)));
}

#[test]
fn only_so_many_written_batches_can_be_cut_and_copies_are_noted_in_a_full_table() {
    let mut table = ProducerTable::new(&Budget::new(1));
    for n in 0..=UNCOMMITTED_MAX as i64 {
        table.on_appended(batch(n, 0, 0, 1), Offset(n), NOW);
        table.on_written(Offset(n + 1));
    }
    assert_eq!(table.judge(batch(7, 0, 0, 1), Offset(9999), None), Ok(Verdict::Duplicate(Offset(7), NOW)));
    assert!(!table.cut(Offset(0)) && table.cut(Offset(1)));
    assert_eq!(table.last_batches().collect::<Vec<_>>(), [Offset(0)]);
}

#[test]
fn the_last_five_batches_are_known_also_from_a_snapshot() {
    let mut story = Story::new(&Budget::new(9));
    (0..6).for_each(|n| story.write(batch(7, 0, 2 * n, 2)));
    story.write(batch(8, 3, 40, 1));
    let mut restored = Story::new(&Budget::new(9));
    assert!(!restored.table.restore(b"no snapshot"));
    assert!(restored.table.restore(&story.table.snapshot()));
    for mut story in [story, restored] {
        for n in 1..6 {
            assert_eq!(story.offer(batch(7, 0, 2 * n, 2)), Ok(Verdict::Duplicate(Offset(1 + 2 * i64::from(n)), NOW)));
        }
        assert_eq!(story.offer(batch(7, 0, 0, 2)), out_of_order(0, 12));
        assert_eq!(story.offer(batch(7, 0, 10, 1)), out_of_order(10, 12));
        assert_eq!(story.offer(batch(8, 3, 40, 1)), Ok(Verdict::Duplicate(Offset(13), NOW)));
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let mut story = Story::new(&Budget::new(9));
    story.write(batch(7, 0, 0, 1));
    assert_eq!(story.offer(batch(7, 1, 1, 1)), out_of_order(1, 0));
    story.write(batch(7, 1, 0, 1));
    let fenced = Refusal::OldEpoch { found: ProducerEpoch(0), current: ProducerEpoch(1) };
    assert_eq!(story.offer(batch(7, 0, 0, 1)), Err(fenced));
}

#[test]
fn a_batch_may_span_the_wrap_of_sequences() {
    let mut story = Story::new(&Budget::new(9));
    story.write(batch(7, 0, i32::MAX - 1, 3));
    assert_eq!(story.offer(batch(7, 0, i32::MAX - 1, 3)), Ok(Verdict::Duplicate(Offset(1), NOW)));
    story.write(batch(7, 0, 1, 1));
}

#[test]
fn an_unknown_producer_starts_anywhere_unless_the_log_never_held_a_record() {
    let mut story = Story::new(&Budget::new(9));
    assert_eq!(story.table.judge(batch(7, 0, 17, 1), Offset(0), None), out_of_order(17, 0));
    story.write(batch(7, 0, 17, 1));
    story.table.expire(Timestamp(NOW.0 + 86_399_999), DAY);
    assert_eq!(story.offer(batch(7, 0, 30, 1)), out_of_order(30, 18));
    story.table.expire(Timestamp(NOW.0 + 86_400_000), DAY);
    story.write(batch(7, 0, 30, 1));
}

#[test]
fn a_roll_back_restores_all_five_batches_and_keeps_a_newcomer_in_order() {
    let mut story = Story::new(&Budget::new(9));
    (0..5).for_each(|n| story.write(batch(7, 0, n, 1)));
    for unwritten in [batch(7, 0, 5, 1), batch(8, 0, 0, 1), batch(7, 1, 0, 1), batch(8, 0, 1, 1)] {
        assert_eq!(story.offer(unwritten), Ok(Verdict::Append));
    }
    story.table.roll_back();
    assert_eq!(story.offer(batch(7, 0, 0, 1)), Ok(Verdict::Duplicate(Offset(1), NOW)));
    assert_eq!(story.offer(batch(8, 0, 1, 1)), out_of_order(1, 0));
    story.write(batch(7, 0, 5, 1));
    story.write(batch(8, 0, 0, 1));
}

#[test]
fn a_full_shard_turns_newcomers_away_and_later_takes_them_in_order() {
    let entries = Budget::new(1);
    let (mut one, mut other) = (Story::new(&entries), Story::new(&entries));
    one.write(batch(7, 0, 0, 1));
    assert_eq!(other.offer(batch(8, 0, 0, 1)), Err(Refusal::TableFull));
    one.write(batch(7, 0, 1, 1));
    one.table.expire(Timestamp(NOW.0 + 900_000), RETRY_WINDOW);
    assert_eq!(other.offer(batch(8, 0, 1, 1)), out_of_order(1, 0));
    other.write(batch(8, 0, 0, 1));
}

#[test]
fn a_batch_older_than_those_remembered_is_known_to_be_stored_under_a_later_leader() {
    let mut story = Story::new(&Budget::new(10));
    let first = Sequence(i32::MAX - 2);
    let nth = |n: i32| batch(1, 0, first.plus(2 * n).0, 2);
    (0..8).for_each(|n| story.write(nth(n)));
    let mut restored = ProducerTable::new(&Budget::new(10));
    assert!(restored.restore(&story.table.snapshot()));

    for table in [&story.table, &restored] {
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
fn a_gap_that_recovery_finds_vouches_for_nothing_before_it() {
    let mut table = ProducerTable::new(&Budget::new(10));
    for (base, sequence) in (0..).zip([0, 1, 10, 11, 12, 13, 14, 15]) {
        table.replay(batch(1, 0, sequence, 1), Offset(base), NOW);
        assert_eq!(table.stored_below(batch(1, 0, 5, 1), Offset(8)), None);
    }
    assert_eq!(table.stored_below(batch(1, 0, 10, 1), Offset(8)), Some(Offset(3)));
}
