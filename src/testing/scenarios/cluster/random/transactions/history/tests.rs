//! Tests each check with a history that violates it, and the closest one that does not.

use super::*;

const PLAIN: Partition = Partition { topic: "plain", index: 0, is_compacted: false };
const COMPACTED: Partition = Partition { topic: "compacted", index: 0, is_compacted: true };
const FIRST: Txn = Txn(0);
const STABLE: i64 = 100;

fn violated(result: CheckResult) -> Option<Check> {
    result.err().map(|violation| violation.check)
}

fn start(history: &mut History, epoch: i16) -> SessionId {
    let session = history.sessions.start("id");
    history.sessions.granted(session, 7, epoch).unwrap();
    session
}

/// Transaction n has a record with key 0 at offset n of both partitions, and an offset for the group.
fn open(history: &mut History, session: SessionId) -> Txn {
    let txn = history.begin(session, 0);
    for partition in [PLAIN, COMPACTED] {
        let stamp = history.writing(txn, partition, 0);
        history.written(partition, stamp, txn.0.into()).unwrap();
    }
    history.staging(txn, "group");
    history.staged(txn).unwrap();
    txn
}

#[derive(Clone, Copy, PartialEq)]
enum TxnEnd {
    Open,
    InDoubt,
    Committed,
    Aborted,
}

fn after(ends: &[TxnEnd]) -> History {
    let mut history = History::default();
    let session = start(&mut history, 0);
    for &end in ends {
        let txn = open(&mut history, session);
        if matches!(end, TxnEnd::InDoubt | TxnEnd::Committed) {
            history.committing(txn);
        }
        if matches!(end, TxnEnd::Committed | TxnEnd::Aborted) {
            history.ended(txn, end == TxnEnd::Committed).unwrap();
        }
    }
    history
}

fn seen(partition: Partition, txn: u32, is_delivered: bool) -> SeenRecord {
    SeenRecord {
        offset: txn.into(),
        stamp: RecordTag { txn: Txn(txn), index: partition.is_compacted.into() },
        is_delivered,
    }
}

fn read(history: &mut History, partition: Partition, is_delivered: bool) -> Option<Check> {
    violated(history.read(partition, 1, STABLE, &[seen(partition, 0, is_delivered)]))
}

#[test]
fn a_valid_history_passes() {
    let mut history = after(&[TxnEnd::Committed, TxnEnd::Aborted, TxnEnd::InDoubt]);
    let log = [seen(PLAIN, 0, true), seen(PLAIN, 1, false), seen(PLAIN, 2, true)];
    assert_eq!(history.read(PLAIN, 1, STABLE, &log), Ok(()));
    assert_eq!(history.offset_fetched("group", 2, history.last_committed("group")), Ok(()));
    assert_eq!(history.audit(PLAIN, 1, &log), Ok(()));
    assert_eq!(
        history.coverage(),
        TxnCoverage { commits: 1, aborts: 1, in_doubt: 1, fencings: 0, delivered: 2, skipped: 1 }
    );
}

#[test]
fn an_acknowledged_commit_must_be_complete() {
    let violation = after(&[TxnEnd::Committed]).audit(PLAIN, 2, &[]).unwrap_err();
    let message = "\"a transaction is all or nothing\" fails: of transaction 0, its commit was acknowledged, but \
                   broker 2 lacks its record at 0 of plain-0";
    assert_eq!(violation.to_string(), message);
    let mut history = after(&[TxnEnd::Committed, TxnEnd::Committed]);
    assert_eq!(read(&mut history, PLAIN, false), Some(Check::AllOrNothing));
    for stale in [-1, 0] {
        let result = history.offset_fetched("group", stale, history.last_committed("group"));
        assert_eq!(violated(result), Some(Check::AllOrNothing));
    }
}

#[test]
fn a_commit_in_doubt_is_all_or_nothing() {
    assert_eq!(after(&[TxnEnd::InDoubt]).audit(PLAIN, 1, &[]), Ok(()));
    for is_delivered in [true, false] {
        let mut history = after(&[TxnEnd::InDoubt]);
        assert_eq!(read(&mut history, PLAIN, is_delivered), None);
        assert_eq!(history.last_committed("group"), is_delivered.then_some(FIRST));
        assert_eq!(history.audit(COMPACTED, 1, &[]).is_err(), is_delivered);
        assert_eq!(history.offset_fetched("group", 0, None).is_ok(), is_delivered);
        assert_eq!(read(&mut history, COMPACTED, !is_delivered), Some(Check::AllOrNothing));
    }
    let mut history = after(&[TxnEnd::InDoubt]);
    assert_eq!(history.offset_fetched("group", 0, None), Ok(()));
    assert_eq!(violated(history.audit(PLAIN, 1, &[])), Some(Check::AllOrNothing));
}

#[test]
fn only_a_committed_record_supersedes_a_key_and_only_under_compaction() {
    let (committed, aborted) =
        (after(&[TxnEnd::Committed, TxnEnd::Committed]), after(&[TxnEnd::Committed, TxnEnd::Aborted]));
    assert_eq!(committed.audit(COMPACTED, 1, &[seen(COMPACTED, 1, true)]), Ok(()));
    assert_eq!(violated(committed.audit(COMPACTED, 1, &[seen(COMPACTED, 0, true)])), Some(Check::AllOrNothing));
    assert_eq!(violated(committed.audit(PLAIN, 1, &[seen(PLAIN, 1, true)])), Some(Check::AllOrNothing));
    assert_eq!(violated(aborted.audit(COMPACTED, 1, &[seen(COMPACTED, 1, false)])), Some(Check::AllOrNothing));
}

#[test]
fn nothing_open_or_aborted_or_beyond_the_last_stable_offset_is_read() {
    for end in [TxnEnd::Open, TxnEnd::Aborted] {
        assert_eq!(read(&mut after(&[end]), PLAIN, false), None);
        assert_eq!(read(&mut after(&[end]), PLAIN, true), Some(Check::ReadsCommitted));
        assert_eq!(violated(after(&[end]).offset_fetched("group", 0, None)), Some(Check::ReadsCommitted));
    }
    let stable_to = |offset| violated(after(&[TxnEnd::Committed]).read(PLAIN, 1, offset, &[seen(PLAIN, 0, true)]));
    assert_eq!((stable_to(0), stable_to(1)), (Some(Check::ReadsCommitted), None));
}

#[test]
fn a_record_was_sent_and_has_exactly_one_offset() {
    let (mut history, stamp) = (after(&[TxnEnd::Open]), RecordTag { txn: FIRST, index: 0 });
    assert_eq!(violated(history.written(COMPACTED, stamp, 0)), Some(Check::NoneInvented));
    assert_eq!(violated(history.offset_fetched("other", 0, None)), Some(Check::NoneInvented));
    assert_eq!(violated(history.written(PLAIN, stamp, 1)), Some(Check::NoneDoubled));
    let other = history.writing(FIRST, PLAIN, 0);
    assert_eq!(violated(history.written(PLAIN, other, 0)), Some(Check::NoneLost));
}

#[test]
fn what_a_zombie_sends_after_its_successor_has_an_epoch_must_fail() {
    let mut history = after(&[TxnEnd::InDoubt, TxnEnd::Open]);
    let (late, early) = (Txn(1), history.writing(Txn(1), PLAIN, 0));
    start(&mut history, 1);
    assert_eq!(history.ended(FIRST, true), Ok(()));
    assert_eq!(history.written(PLAIN, early, 5), Ok(()));

    let stamp = history.writing(late, PLAIN, 0);
    assert_eq!(violated(history.written(PLAIN, stamp, 6)), Some(Check::FencesHold));
    history.staging(late, "group");
    assert_eq!(violated(history.staged(late)), Some(Check::FencesHold));
    history.committing(late);
    assert_eq!(violated(history.ended(late, true)), Some(Check::FencesHold));
}

#[test]
fn a_successor_keeps_the_producer_id_and_has_higher_epochs() {
    let mut history = History::default();
    let (old, new) = (start(&mut history, 1), start(&mut history, 4));
    assert_eq!(history.sessions.granted(old, 7, 2), Ok(()));
    for (session, producer, epoch) in [(old, 7, 4), (old, 7, 5), (new, 7, 2), (new, 7, 0), (new, 8, 5)] {
        assert_eq!(violated(history.sessions.granted(session, producer, epoch)), Some(Check::FencesHold));
    }
}

#[test]
fn a_session_is_fenced_only_by_a_successor_a_timeout_or_a_delayed_init() {
    let refused = |history: &mut History, session, code, is_overdue| {
        violated(history.sessions.on_fatal_error(session, "EndTxn", code, is_overdue))
    };
    let mut history = History::default();
    let (replaced, late) = (start(&mut history, 0), start(&mut history, 1));
    assert_eq!(refused(&mut history, replaced, 90, false), None);
    assert_eq!(refused(&mut history, replaced, 49, true), Some(Check::FatalHasCause));
    assert_eq!(refused(&mut history, late, 90, false), Some(Check::FatalHasCause));
    assert_eq!(refused(&mut history, late, 90, true), None);

    history.sessions.start_lost(late);
    let unlucky = start(&mut history, 3);
    assert_eq!(refused(&mut history, unlucky, 47, false), None);
    assert_eq!(refused(&mut history, unlucky, 90, false), None);
    let next = start(&mut history, 5);
    assert_eq!(refused(&mut history, next, 90, false), Some(Check::FatalHasCause));
}
