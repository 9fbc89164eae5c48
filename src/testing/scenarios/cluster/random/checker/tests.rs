//! Tests each check with a history that violates it, and the closest one that does not.

use super::*;

const PLAIN: Partition = Partition { topic: "plain", index: 0, is_compacted: false };
const COMPACTED: Partition = Partition { topic: "compacted", index: 0, is_compacted: true };

fn id(sequence: i32) -> RecordId {
    RecordId { producer: 1, sequence }
}

/// Records 0 and 1 share a key, which record 2 deletes. Every other record has its own key.
fn content(sequence: i32) -> Content {
    Content { key: Some(sequence.max(2) as u32), value: (sequence != 2).then_some(sequence as u32) }
}

/// Pairs of an offset and a sequence, in epoch 0.
fn entries(pairs: &[(i64, i32)]) -> Vec<ReadRecord> {
    pairs.iter().map(|&(offset, n)| ReadRecord { offset, epoch: 0, id: id(n), content: content(n) }).collect()
}

/// Five records were sent, and broker 1 acknowledged the first `acknowledged`, each at the offset equal to its
/// sequence.
fn after(partition: Partition, acknowledged: i32) -> Checker {
    let mut checker = Checker::default();
    (0..5).for_each(|sequence| checker.sent(partition, id(sequence), content(sequence)));
    (0..acknowledged).for_each(|n| checker.acknowledged(partition, id(n), n.into(), Some(1)).unwrap());
    checker
}

fn violated(result: CheckResult) -> Option<Check> {
    result.err().map(|violation| violation.check)
}

#[test]
fn a_valid_history_passes() {
    let mut checker = after(PLAIN, 2);
    assert_eq!(checker.read(PLAIN, 2, 1, &entries(&[(0, 0), (1, 1), (2, 2)])), Ok(()));
    assert_eq!(checker.acknowledged(PLAIN, id(2), 2, None), Ok(()));
    assert_eq!(checker.audit(PLAIN, 3, &entries(&[(0, 0), (1, 1), (2, 2)])), Ok(()));
    assert_eq!(checker.coverage(), Coverage { acknowledged: 3, read: 3, leaderships: 1, ..Coverage::default() });
}

#[test]
fn a_record_is_lost_if_it_is_replaced_skipped_or_missing_in_the_end() {
    let violation = after(PLAIN, 2).acknowledged(PLAIN, id(3), 1, None).unwrap_err();
    let message = "\"no acknowledged record is lost\" fails: in plain-0, record 1 of producer 1 was acknowledged at 1, \
                   and then record 3 of producer 1 was acknowledged there";
    assert_eq!(violation.to_string(), message);
    assert_eq!(violated(after(PLAIN, 2).read(PLAIN, 1, 1, &entries(&[(1, 3)]))), Some(Check::NoneLost));
    assert_eq!(violated(after(PLAIN, 2).read(PLAIN, 1, 0, &entries(&[(1, 1)]))), Some(Check::NoneLost));
    assert_eq!(violated(after(PLAIN, 2).audit(PLAIN, 1, &entries(&[(0, 0)]))), Some(Check::NoneLost));
}

#[test]
fn a_record_is_stored_once_in_order_and_as_it_was_sent() {
    assert_eq!(violated(after(PLAIN, 1).read(PLAIN, 1, 0, &entries(&[(0, 0), (1, 0)]))), Some(Check::NoneDoubled));
    assert_eq!(violated(after(PLAIN, 1).acknowledged(PLAIN, id(0), 1, None)), Some(Check::NoneDoubled));
    assert_eq!(violated(after(PLAIN, 0).read(PLAIN, 1, 0, &entries(&[(0, 1), (1, 0)]))), Some(Check::OrderKept));
    assert_eq!(violated(after(PLAIN, 0).read(PLAIN, 1, 1, &entries(&[(1, 1), (0, 0)]))), Some(Check::OrderKept));
    assert_eq!(violated(after(PLAIN, 0).read(PLAIN, 1, 0, &entries(&[(0, 9)]))), Some(Check::NoneInvented));
    let altered = ReadRecord { content: content(1), ..entries(&[(0, 0)])[0] };
    assert_eq!(violated(after(PLAIN, 0).read(PLAIN, 1, 0, &[altered])), Some(Check::NoneInvented));
}

#[test]
fn what_was_read_stays_and_is_the_same_everywhere() {
    let once_read = || {
        let mut checker = after(PLAIN, 0);
        checker.read(PLAIN, 1, 0, &entries(&[(0, 0)])).unwrap();
        checker
    };
    assert_eq!(violated(once_read().read(PLAIN, 1, 0, &entries(&[(0, 1)]))), Some(Check::ReadsStay));
    assert_eq!(violated(once_read().acknowledged(PLAIN, id(1), 0, None)), Some(Check::ReadsStay));
    assert_eq!(violated(once_read().audit(PLAIN, 1, &[])), Some(Check::ReadsStay));
    assert_eq!(violated(once_read().read(PLAIN, 2, 0, &entries(&[(0, 1)]))), Some(Check::PrefixesEqual));
    let restamped = ReadRecord { epoch: 1, ..entries(&[(0, 0)])[0] };
    assert_eq!(violated(once_read().read(PLAIN, 2, 0, &[restamped])), Some(Check::PrefixesEqual));
}

#[test]
fn an_epoch_has_one_leader_by_metadata_and_by_who_appended() {
    let mut checker = after(PLAIN, 1);
    assert_eq!(checker.leads(PLAIN, 0, 2).and(checker.leads(PLAIN, 1, 3)), Ok(()));
    assert_eq!(violated(checker.leads(PLAIN, 1, 2)), Some(Check::OneLeader));
    assert_eq!(violated(checker.read(PLAIN, 2, 0, &entries(&[(0, 0)]))), Some(Check::OneLeader));
}

#[test]
fn epochs_and_ends_only_rise_though_brokers_may_lag_each_other() {
    let mut checker = Checker::default();
    assert_eq!(checker.described(PLAIN, 1, 5).and(checker.described(PLAIN, 2, 4)), Ok(()));
    assert_eq!(violated(checker.described(PLAIN, 1, 4)), Some(Check::EpochsRise));
    assert_eq!(checker.listed_latest(PLAIN, 1, 9).and(checker.listed_latest(PLAIN, 2, 9)), Ok(()));
    assert_eq!(violated(checker.listed_latest(PLAIN, 2, 8)), Some(Check::LatestRises));
}

#[test]
fn responses_never_have_unknown_errors_or_reused_producer_ids() {
    let mut checker = Checker::default();
    assert_eq!([6, -1].map(|code| violated(checker.on_response(1, "Fetch", code))), [None, Some(Check::NoFatalError)]);
    assert_eq!([7, 8, 7].map(|id| violated(checker.issued(id))), [None, None, Some(Check::IdsUnique)]);
}

#[test]
fn a_group_is_at_its_last_acknowledged_commit_or_a_later_one() {
    let mut checker = Checker::default();
    checker.commit_sent("g", 4);
    assert_eq!(checker.commit_fetched("g", -1), Ok(()));
    checker.commit_acknowledged("g", 4);
    checker.commit_sent("g", 5);
    let failed = Some(Check::CommitsSurvive);
    assert_eq!(
        [-1, 3, 4, 5, 6].map(|at| violated(checker.commit_fetched("g", at))),
        [failed, failed, None, None, failed]
    );
}

#[test]
fn compaction_keeps_each_keys_last_value_and_brings_no_deleted_one_back() {
    let audit = |pairs: &[(i64, i32)]| violated(after(COMPACTED, 4).audit(COMPACTED, 1, &entries(pairs)));
    assert_eq!([audit(&[(1, 1), (2, 2), (3, 3)]), audit(&[(2, 2), (3, 3)]), audit(&[(3, 3)])], [None; 3]);
    assert_eq!(audit(&[(1, 1), (3, 3)]), Some(Check::DeletedStays));
    assert_eq!(audit(&[(2, 2)]), Some(Check::NoneLost));
}
