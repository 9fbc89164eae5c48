use super::super::partition::IN_FLIGHT_MAX;
use super::AcknowledgeError::*;
use super::AcquireLimit::{BatchOptimized, RecordLimit};
use super::*;

const ALL: AcquireLimit = BatchOptimized(i64::MAX);
const SECOND: Duration = Duration::from_secs(1);

#[test]
fn only_the_record_limit_mode_splits_a_batch() {
    let mut queue = Fixture::uniform(DEFAULTS, 8, 10);
    assert_eq!(queue.fetch("a", BatchOptimized(15)), [(0, 19, 1)]);
    assert_eq!(queue.fetch("b", RecordLimit(15)), [(20, 34, 1)]);
    assert_eq!(queue.fetch("a", BatchOptimized(2)), [(35, 39, 1)]);
    assert_eq!(queue.partition.uncommitted_snapshot(), None);
}

#[test]
fn malformed_acknowledgements_are_refused() {
    let error = |batches: &[(i64, i64, &[i8])]| parse(batches, false).unwrap_err();
    assert_eq!(error(&[(3, 2, &[ACCEPT])]), InvalidRange(3, 2));
    assert_eq!(error(&[(-5, -2, &[ACCEPT])]), InvalidRange(-5, -2));
    assert_eq!(error(&[(0, i64::MAX, &[ACCEPT])]), InvalidRange(0, i64::MAX));
    assert_eq!(error(&[(5, 6, &[ACCEPT]), (0, 1, &[ACCEPT])]), OutOfOrder(Offset(0)));
    assert_eq!(error(&[(0, 3, &[ACCEPT, ACCEPT])]), TypeCount(Offset(0)));
    assert_eq!(error(&[(0, 3, &[])]), TypeCount(Offset(0)));
    assert_eq!(error(&[(0, 3, &[5])]), InvalidType(5));
    assert_eq!(error(&[(0, 3, &[RENEW])]), InvalidType(RENEW));
    assert_eq!(error(&[(0, 99_999, &[ACCEPT, RELEASE].repeat(50_000))]), TooMany);
}

#[test]
fn a_request_that_acknowledges_any_record_without_its_lock_changes_nothing() {
    let mut queue = Fixture::uniform(DEFAULTS, 3, 10);
    queue.fetch("a", RecordLimit(20));
    queue.fetch("b", RecordLimit(5));
    assert_eq!(queue.acknowledge("b", &[(0, 1, &[ACCEPT])]), Err(NotAcquired(Offset(0))));
    assert_eq!(queue.acknowledge("b", &[(24, 28, &[ACCEPT])]), Err(NotDelivered(Offset(25))));
    assert_eq!(queue.acknowledge("a", &[(0, 0, &[ACCEPT]), (18, 21, &[ACCEPT])]), Err(NotAcquired(Offset(20))));
    assert_eq!(queue.partition.uncommitted_snapshot(), None);

    queue.acknowledge("a", &[(18, 19, &[ACCEPT])]).unwrap();
    assert_eq!(queue.acknowledge("a", &[(18, 19, &[ACCEPT])]), Err(NotAcquired(Offset(18))));
}

#[test]
fn an_acknowledgement_before_the_start_offset_is_ignored_but_waits_for_the_same_commit() {
    let mut queue = Fixture::uniform(DEFAULTS, 2, 10);
    queue.fetch("a", ALL);
    let first = queue.acknowledge("a", &[(0, 9, &[ACCEPT])]);
    assert_eq!(queue.acknowledge("b", &[(0, 9, &[RELEASE])]), first);
    queue.acknowledge("a", &[(5, 12, &[ACCEPT])]).unwrap();
    assert_eq!(queue.commit(), ShareSnapshot { start_offset: Offset(13), batches: vec![] });
}

#[test]
fn a_new_leader_delivers_what_was_acquired_or_released_and_nothing_else() {
    let mut queue = Fixture::uniform(DEFAULTS, 1, 8);
    queue.fetch("a", ALL);
    queue.acknowledge("a", &[(0, 0, &[ACCEPT]), (2, 6, &[ACCEPT, GAP, REJECT, RELEASE, RENEW])]).unwrap();
    let snapshot = queue.commit();
    assert_eq!([0, 3, 8].map(|end| snapshot.lag(Offset(end))), [0, 1, 4]);
    queue.partition = SharePartition::load(DEFAULTS, &snapshot);
    assert_eq!(queue.partition.uncommitted_snapshot(), None);
    assert_eq!(queue.fetch("b", ALL), [(1, 1, 1), (5, 5, 2), (6, 7, 1)]);
}

#[test]
fn a_lock_ends_at_its_deadline_or_with_its_session_and_counts_as_an_attempt() {
    let mut queue = Fixture::uniform(DEFAULTS, 1, 4);
    queue.fetch("a", ALL);
    queue.advance(20 * SECOND);
    queue.acknowledge("a", &[(1, 1, &[RENEW])]).unwrap();
    assert_eq!(queue.partition.next_deadline(), Some(queue.now + 10 * SECOND));
    queue.advance(10 * SECOND);
    assert_eq!(queue.acknowledge("a", &[(0, 0, &[ACCEPT])]), Err(NotAcquired(Offset(0))));
    assert_eq!(queue.fetch("b", ALL), [(0, 0, 2), (2, 3, 2)]);
    queue.partition.release_member("a");
    assert_eq!(queue.fetch("b", ALL), [(1, 1, 2)]);

    queue.partition.reconfigure(SharePartitionConfig { is_renew_enabled: false, ..DEFAULTS });
    assert_eq!(queue.acknowledge("b", &[(1, 1, &[RENEW])]), Err(RenewDisabled));
}

#[test]
fn a_record_that_crashes_its_consumers_does_not_use_up_its_neighbours_attempts() {
    let (mut queue, mut accepted) = (Fixture::uniform(DEFAULTS, 2, 16), Vec::new());
    let mut crashes = Vec::new();
    while let &[(first, last, count)] = &queue.fetch("a", ALL)[..] {
        if (first..=last).contains(&3) {
            crashes.push((first, last, count));
            queue.partition.release_member("a");
        } else {
            accepted.extend(first..=last);
            queue.acknowledge("a", &[(first, last, &[ACCEPT])]).unwrap();
        }
    }
    assert_eq!(crashes, [(0, 31, 1), (0, 31, 2), (0, 31, 3), (0, 7, 4), (3, 3, 5)]);
    assert_eq!(accepted, Vec::from_iter((0..32).filter(|offset| *offset != 3)));
    assert_eq!(queue.commit().start_offset, Offset(32));
}

#[test]
fn a_member_that_never_acknowledges_costs_only_its_own_locks() {
    let mut queue = Fixture::uniform(SharePartitionConfig { max_record_locks: 100, ..DEFAULTS }, 1000, 10);
    queue.fetch("stuck", RecordLimit(30));
    for first in (30..7030).step_by(70) {
        assert_eq!(queue.fetch("a", ALL), [(first, first + 69, 1)]);
        assert_eq!(queue.partition.next_fetch_offset(), None);
        queue.acknowledge("a", &[(first, first + 69, &[ACCEPT])]).unwrap();
    }
    assert_eq!(queue.commit().batches, [StateBatch { offsets: offsets(30..7030), state: StoredState::Archived }]);
}

#[test]
fn a_large_batch_may_exceed_the_limit_of_locks_only_up_to_a_bound() {
    assert_eq!(Fixture::uniform(DEFAULTS, 2, 3000).fetch("a", ALL), [(0, 2999, 1)]);
    assert_eq!(Fixture::uniform(DEFAULTS, 2, 3000).fetch("a", RecordLimit(2500)), [(0, 1999, 1)]);
    assert_eq!(Fixture::uniform(DEFAULTS, 1, 1 << 30).fetch("a", ALL), [(0, IN_FLIGHT_MAX - 1, 1)]);
    let short_of_memory = SharePartitionConfig { may_exceed_locks: false, ..DEFAULTS };
    assert_eq!(Fixture::uniform(short_of_memory, 2, 3000).fetch("a", ALL), [(0, 1999, 1)]);
}

#[test]
fn offsets_without_records_to_deliver_are_archived() {
    let mut queue = Fixture::new(DEFAULTS, [5..7, 1 << 40..(1 << 40) + 1]);
    queue.log_end = queue.log_end + 2;
    assert_eq!(queue.fetch("a", ALL), [(5, 6, 1), (1 << 40, 1 << 40, 1)]);
    assert_eq!(queue.commit().lag(queue.log_end), 3);

    queue.acknowledge("a", &[(5, 5, &[RELEASE])]).unwrap();
    queue.partition.archive_absent(offsets(0..10));
    assert_eq!(queue.commit().start_offset, Offset(6));
    queue.acknowledge("a", &[(6, 6, &[ACCEPT])]).unwrap();
    assert_eq!(queue.commit().start_offset, Offset(1 << 40));
}

#[test]
fn a_dead_letter_is_written_after_its_state_and_before_the_start_offset_passes_it() {
    let config = SharePartitionConfig { has_dead_letter_topic: true, delivery_count_limit: 2, ..DEFAULTS };
    let mut queue = Fixture::uniform(config, 1, 2);
    queue.fetch("a", ALL);
    queue.acknowledge("a", &[(0, 1, &[REJECT, RELEASE])]).unwrap();
    queue.fetch("a", ALL);
    queue.advance(30 * SECOND);
    assert_eq!(queue.partition.dead_letters().count(), 0);

    queue.partition = SharePartition::load(config, &queue.commit());
    let expected = [
        DeadLetters { offsets: offsets(0..1), delivery_count: 1, cause: ArchiveCause::Rejected },
        DeadLetters { offsets: offsets(1..2), delivery_count: 2, cause: ArchiveCause::DeliveryCountExceeded },
    ];
    assert_eq!(Vec::from_iter(queue.partition.dead_letters()), expected);
    assert_eq!(queue.fetch("a", ALL), []);
    queue.partition.on_dead_letters_committed(offsets(0..2));
    assert_eq!(queue.commit().start_offset, Offset(2));
}
