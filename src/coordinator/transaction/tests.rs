//! Tests of one transactional id. Each step goes through the log format, as it would in a failover.

use std::rc::Rc;
use std::time::Duration;

use super::TxnError::{self, Completing, Fenced, NeedsProducerId, WrongProducer, WrongState};
use super::rules::TxnState;
use super::{ProducerIdAndEpoch, Transaction, Transactions, TxnResult, TxnShared, stored};
use crate::cluster::metadata::Image;
use crate::config::Config;
use crate::coordinator::runtime::CoordinatorStateMachine;
use crate::host::Budget;
use crate::model::{PartitionId, ProducerEpoch, ProducerId, Timestamp, Uuid};
use crate::testing::allocator;

const TIMEOUT: Duration = Duration::from_secs(60);
const NOW: Timestamp = Timestamp(1000);
const LAST_EPOCH: i16 = i16::MAX - 1;
const COMMIT_V1: TxnResult = TxnResult { is_commit: true, is_v2: false };
const ABORT_V1: TxnResult = TxnResult { is_commit: false, is_v2: false };
const COMMIT: TxnResult = TxnResult { is_commit: true, is_v2: true };
const ABORT: TxnResult = TxnResult { is_commit: false, is_v2: true };

fn id_and_epoch(producer: i64, epoch: i16) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { producer: ProducerId(producer), epoch: ProducerEpoch(epoch) }
}

fn partition(topic: u8, index: i32) -> PartitionId {
    PartitionId { topic: Uuid([topic; 16]), index }
}

/// Its first producer id is 7, and each new one is the next.
struct Id(Transaction);

impl Id {
    fn at(epoch: i16) -> Self {
        Self(Transaction {
            current: id_and_epoch(7, epoch),
            ..Transaction::new(None, TIMEOUT, Some(ProducerId(7))).unwrap()
        })
    }

    fn open_at(epoch: i16) -> Self {
        let mut id = Self::at(epoch);
        id.add(id_and_epoch(7, epoch)).unwrap();
        id
    }

    fn fresh(&self) -> Option<ProducerId> {
        Some(ProducerId(self.0.current.producer.0 + 1))
    }

    fn log(&mut self, next: Option<Transaction>) -> ProducerIdAndEpoch {
        if let Some(next) = next {
            self.0 = Transaction::decode(&next.encode(&Image::default(), NOW)).unwrap().unwrap().0;
            assert_eq!(self.0, next);
        }
        self.0.current
    }

    fn init(&mut self, claimed: Option<ProducerIdAndEpoch>) -> Result<ProducerIdAndEpoch, TxnError> {
        let id_and_epoch = self.log(Some(self.0.init(claimed, TIMEOUT, self.fresh())?));
        if self.0.state == TxnState::Empty { Ok(id_and_epoch) } else { Err(Completing) }
    }

    fn add(&mut self, claimed: ProducerIdAndEpoch) -> Result<ProducerIdAndEpoch, TxnError> {
        Ok(self.log(self.0.add(claimed, &[partition(1, 0)], NOW)?))
    }

    fn end(&mut self, claimed: ProducerIdAndEpoch, txn_result: TxnResult) -> Result<ProducerIdAndEpoch, TxnError> {
        Ok(self.log(self.0.end(claimed, txn_result, NOW, self.fresh())?))
    }

    fn time_out(&mut self) {
        self.log(Some(self.0.timed_out()));
    }

    /// Returns what the markers carried, and whether they committed.
    fn write_markers(&mut self) -> (ProducerIdAndEpoch, bool) {
        let TxnState::Prepare { txn_result, marker_producer, .. } = self.0.state else { panic!("nothing is decided") };
        self.log(Some(self.0.completed()));
        (marker_producer, txn_result.is_commit)
    }
}

#[test]
fn partitions_are_listed_once_and_the_first_of_them_starts_the_clock() {
    let (mut id, me) = (Id::at(0), id_and_epoch(7, 0));
    id.log(id.0.add(me, &[partition(2, 1), partition(1, 3), partition(2, 1)], Timestamp(5)).unwrap());
    id.log(id.0.add(me, &[partition(2, 0), partition(1, 3)], Timestamp(9)).unwrap());
    assert_eq!(id.0.partitions(), [partition(1, 3), partition(2, 0), partition(2, 1)]);
    assert_eq!((id.0.started, id.0.add(me, &[partition(2, 0)], NOW)), (Timestamp(5), Ok(None)));
}

#[test]
fn in_transaction_v1_an_end_may_be_repeated_but_not_reversed() {
    let (mut id, me) = (Id::at(3), id_and_epoch(7, 3));
    assert_eq!([id.end(me, COMMIT_V1), id.end(me, ABORT_V1)], [Err(WrongState); 2]);
    id.add(me).unwrap();
    assert_eq!(id.end(id_and_epoch(8, 3), COMMIT_V1), Err(WrongProducer));
    assert_eq!([id.end(id_and_epoch(7, 2), COMMIT_V1), id.end(id_and_epoch(7, 4), COMMIT_V1)], [Err(Fenced); 2]);
    assert_eq!(id.end(me, COMMIT_V1), Ok(me));
    assert_eq!([id.end(me, COMMIT_V1), id.add(me), id.init(None)], [Err(Completing); 3]);
    assert_eq!(id.end(me, ABORT_V1), Err(WrongState));
    assert_eq!(id.write_markers(), (me, true));
    assert_eq!([id.end(me, COMMIT_V1), id.end(me, ABORT_V1)], [Ok(me), Err(WrongState)]);
}

#[test]
fn in_transaction_v2_a_late_end_cannot_affect_the_next_transaction() {
    let (mut id, old, new) = (Id::open_at(3), id_and_epoch(7, 3), id_and_epoch(7, 4));
    assert_eq!(id.end(old, COMMIT), Ok(new));
    assert_eq!([id.end(old, COMMIT), id.add(new), id.end(new, ABORT)], [Err(Completing); 3]);
    assert_eq!(id.write_markers(), (new, true));
    assert_eq!([id.end(old, COMMIT), id.end(old, ABORT), id.add(old)], [Ok(new), Err(WrongState), Err(Fenced)]);
    assert_eq!(id.end(new, COMMIT), Err(WrongState));
    id.add(new).unwrap();
    assert_eq!([id.end(old, COMMIT), id.end(old, ABORT), id.init(Some(old))], [Err(Fenced); 3]);
    assert_eq!(id.0.state_name(), "Ongoing");
}

#[test]
fn aborting_nothing_raises_the_epoch_and_needs_no_markers() {
    let mut id = Id::at(0);
    assert_eq!([id.end(id_and_epoch(7, 0), ABORT), id.end(id_and_epoch(7, 0), ABORT)], [Ok(id_and_epoch(7, 1)); 2]);
    assert_eq!((id.0.state_name(), id.add(id_and_epoch(7, 0))), ("CompleteAbort", Err(Fenced)));
    assert_eq!(id.end(id_and_epoch(7, 1), ABORT), Ok(id_and_epoch(7, 2)));
}

#[test]
fn a_new_producer_aborts_and_permanently_fences_the_old_one() {
    let (mut id, zombie) = (Id::open_at(3), id_and_epoch(7, 3));
    assert_eq!(id.init(None), Err(Completing));
    assert_eq!(id.write_markers(), (id_and_epoch(7, 4), false));
    for _ in 0..2 {
        assert_eq!([id.add(zombie), id.end(zombie, ABORT), id.end(zombie, COMMIT_V1)], [Err(Fenced); 3]);
        assert_eq!(id.init(Some(zombie)), Err(Fenced));
        assert!(id.init(None).unwrap().epoch > ProducerEpoch(4));
    }
}

#[test]
fn a_producer_that_raises_its_own_epoch_may_retry() {
    let (mut id, old, new) = (Id::open_at(3), id_and_epoch(7, 3), id_and_epoch(7, 4));
    assert_eq!(id.init(Some(old)), Err(Completing));
    assert_eq!(id.write_markers(), (new, false));
    assert_eq!([id.init(Some(old)), id.init(Some(old))], [Ok(new); 2]);
    assert_eq!([id.init(Some(new)), id.init(Some(new))], [Ok(id_and_epoch(7, 5)); 2]);
    assert_eq!([id.init(Some(old)), id.init(Some(id_and_epoch(9, 5))), id.end(new, ABORT)], [Err(Fenced); 3]);
}

#[test]
fn a_producer_whose_id_has_expired_gets_a_new_one_however_often_it_asks() {
    let expired = Some(id_and_epoch(2, 9));
    assert_eq!(Transaction::new(expired, TIMEOUT, None), Err(NeedsProducerId));
    assert_eq!(
        Id(Transaction::new(expired, TIMEOUT, Some(ProducerId(7))).unwrap()).init(expired),
        Ok(id_and_epoch(7, 0))
    );
}

#[test]
fn a_timeout_fences_until_the_producer_has_accepted_the_abort() {
    let (mut id, old, new) = (Id::open_at(3), id_and_epoch(7, 3), id_and_epoch(7, 4));
    id.time_out();
    assert_eq!(id.write_markers(), (new, false));
    assert_eq!([id.add(old), id.end(old, COMMIT_V1), id.end(old, COMMIT)], [Err(Fenced); 3]);
    assert_eq!([id.end(old, ABORT), id.init(Some(old))], [Ok(new); 2]);
}

#[test]
fn thirty_three_thousand_transactions_take_a_second_producer_id() {
    let (mut id, mut me) = (Id::at(0), id_and_epoch(7, 0));
    for count in 0..33_000 {
        let txn_result = if count % 5 == 0 { ABORT } else { COMMIT };
        id.add(me).unwrap();
        let next = id.end(me, txn_result).unwrap();
        assert_eq!([id.end(me, txn_result), id.add(next)], [Err(Completing); 2]);
        assert_eq!(id.write_markers(), (id_and_epoch(me.producer.0, me.epoch.0 + 1), txn_result.is_commit));
        assert_eq!(id.end(me, txn_result), Ok(next));
        assert!(id.add(me).is_err());
        me = next;
    }
    assert_eq!(me, id_and_epoch(8, (33_000 - i32::from(i16::MAX)) as i16));
}

#[test]
fn an_init_at_the_last_epoch_takes_a_new_producer_id_and_knows_its_retry() {
    let (mut id, last) = (Id::at(LAST_EPOCH), id_and_epoch(7, LAST_EPOCH));
    assert_eq!(id.0.init(Some(last), TIMEOUT, None), Err(NeedsProducerId));
    assert_eq!([id.init(Some(last)), id.init(Some(last))], [Ok(id_and_epoch(8, 0)); 2]);
    assert_eq!(id.add(last), Err(WrongProducer));
}

#[test]
fn the_reserved_fencing_epoch_is_never_issued() {
    let (last, reserved) = (id_and_epoch(7, LAST_EPOCH), id_and_epoch(7, i16::MAX));
    let recoveries: [fn(&mut Id, ProducerIdAndEpoch) -> _; 3] =
        [|id, last| id.end(last, ABORT), |id, last| id.init(Some(last)), |id, _| id.init(None)];
    for recover in recoveries {
        let mut id = Id::open_at(LAST_EPOCH);
        id.time_out();
        assert_eq!((id.write_markers(), id.add(reserved)), ((reserved, false), Err(Fenced)));
        assert_eq!(recover(&mut id, last), Ok(id_and_epoch(8, 0)));
        assert_eq!(recover(&mut id, last).map(|it| it.producer), Ok(ProducerId(8)));
    }
}

#[test]
fn an_idle_id_takes_about_the_memory_that_it_is_charged_and_returns_it() {
    let shared = Rc::new(TxnShared::new(Config::load(None, &[]).unwrap().0.into(), Budget::new(usize::MAX)));
    for count in [100, 900, 5000] {
        let (mut machine, value) = (Transactions::new(&shared), Id::at(0).0.encode(&Image::default(), NOW));
        let mut replay_all =
            |value| (0..count).for_each(|n| machine.replay(&stored::encode_key(&format!("id-{n}")), value).unwrap());
        let used = allocator::growth(|| [Some(&*value); 2].into_iter().for_each(&mut replay_all));
        allocator::assert_covers(shared.limits().memory().used(), used);
        assert_eq!((allocator::growth(|| replay_all(None)), shared.limits().memory().used()), (-used, 0));
    }
}
