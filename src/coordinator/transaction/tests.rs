//! Stories of one transactional id. Each step goes through the log's format, as it would through a failover.

use std::time::Duration;

use super::Refusal::{self, Completing, Fenced, NeedsProducerId, WrongProducer, WrongState};
use super::rules::State;
use super::{Ending, Session, Transaction};
use crate::cluster::metadata::Image;
use crate::model::{PartitionId, ProducerEpoch, ProducerId, Timestamp, Uuid};

const TIMEOUT: Duration = Duration::from_secs(60);
const NOW: Timestamp = Timestamp(1000);
const LAST_EPOCH: i16 = i16::MAX - 1;
const COMMIT_V1: Ending = Ending { is_commit: true, is_v2: false };
const ABORT_V1: Ending = Ending { is_commit: false, is_v2: false };
const COMMIT: Ending = Ending { is_commit: true, is_v2: true };
const ABORT: Ending = Ending { is_commit: false, is_v2: true };

fn session(producer: i64, epoch: i16) -> Session {
    Session { producer: ProducerId(producer), epoch: ProducerEpoch(epoch) }
}

fn partition(topic: u8, index: i32) -> PartitionId {
    PartitionId { topic: Uuid([topic; 16]), index }
}

/// Its first producer id is 7, and each new one is the next.
struct Id(Transaction);

impl Id {
    fn at(epoch: i16) -> Self {
        Self(Transaction {
            session: session(7, epoch),
            ..Transaction::new(None, TIMEOUT, Some(ProducerId(7))).unwrap()
        })
    }

    fn open_at(epoch: i16) -> Self {
        let mut id = Self::at(epoch);
        id.add(session(7, epoch)).unwrap();
        id
    }

    fn fresh(&self) -> Option<ProducerId> {
        Some(ProducerId(self.0.session.producer.0 + 1))
    }

    fn log(&mut self, next: Option<Transaction>) -> Session {
        if let Some(next) = next {
            self.0 = Transaction::decode(&next.encode(&Image::default(), NOW)).unwrap().unwrap().0;
            assert_eq!(self.0, next);
        }
        self.0.session
    }

    fn init(&mut self, claimed: Option<Session>) -> Result<Session, Refusal> {
        let session = self.log(Some(self.0.init(claimed, TIMEOUT, self.fresh())?));
        if self.0.state == State::Empty { Ok(session) } else { Err(Completing) }
    }

    fn add(&mut self, claimed: Session) -> Result<Session, Refusal> {
        Ok(self.log(self.0.add(claimed, &[partition(1, 0)], NOW)?))
    }

    fn end(&mut self, claimed: Session, ending: Ending) -> Result<Session, Refusal> {
        Ok(self.log(self.0.end(claimed, ending, NOW, self.fresh())?))
    }

    fn time_out(&mut self) {
        self.log(Some(self.0.timed_out()));
    }

    /// Returns what the markers carried, and whether they committed.
    fn mark(&mut self) -> (Session, bool) {
        let State::Decided { ending, signer, .. } = self.0.state else { panic!("nothing is decided") };
        self.log(Some(self.0.completed()));
        (signer, ending.is_commit)
    }
}

#[test]
fn partitions_are_listed_once_and_the_first_of_them_starts_the_clock() {
    let (mut id, me) = (Id::at(0), session(7, 0));
    id.log(id.0.add(me, &[partition(2, 1), partition(1, 3), partition(2, 1)], Timestamp(5)).unwrap());
    id.log(id.0.add(me, &[partition(2, 0), partition(1, 3)], Timestamp(9)).unwrap());
    assert_eq!(id.0.partitions(), [partition(1, 3), partition(2, 0), partition(2, 1)]);
    assert_eq!((id.0.started, id.0.add(me, &[partition(2, 0)], NOW)), (Timestamp(5), Ok(None)));
}

#[test]
fn in_the_first_protocol_an_end_may_be_repeated_and_not_reversed() {
    let (mut id, me) = (Id::at(3), session(7, 3));
    assert_eq!([id.end(me, COMMIT_V1), id.end(me, ABORT_V1)], [Err(WrongState); 2]);
    id.add(me).unwrap();
    assert_eq!(id.end(session(8, 3), COMMIT_V1), Err(WrongProducer));
    assert_eq!([id.end(session(7, 2), COMMIT_V1), id.end(session(7, 4), COMMIT_V1)], [Err(Fenced); 2]);
    assert_eq!(id.end(me, COMMIT_V1), Ok(me));
    assert_eq!([id.end(me, COMMIT_V1), id.add(me), id.init(None)], [Err(Completing); 3]);
    assert_eq!(id.end(me, ABORT_V1), Err(WrongState));
    assert_eq!(id.mark(), (me, true));
    assert_eq!([id.end(me, COMMIT_V1), id.end(me, ABORT_V1)], [Ok(me), Err(WrongState)]);
}

#[test]
fn in_the_second_protocol_a_late_end_cannot_touch_the_next_transaction() {
    let (mut id, old, new) = (Id::open_at(3), session(7, 3), session(7, 4));
    assert_eq!(id.end(old, COMMIT), Ok(new));
    assert_eq!([id.end(old, COMMIT), id.add(new), id.end(new, ABORT)], [Err(Completing); 3]);
    assert_eq!(id.mark(), (new, true));
    assert_eq!([id.end(old, COMMIT), id.end(old, ABORT), id.add(old)], [Ok(new), Err(WrongState), Err(Fenced)]);
    assert_eq!(id.end(new, COMMIT), Err(WrongState));
    id.add(new).unwrap();
    assert_eq!([id.end(old, COMMIT), id.end(old, ABORT), id.init(Some(old))], [Err(Fenced); 3]);
    assert_eq!(id.0.state_name(), "Ongoing");
}

#[test]
fn aborting_nothing_raises_the_epoch_and_needs_no_markers() {
    let mut id = Id::at(0);
    assert_eq!([id.end(session(7, 0), ABORT), id.end(session(7, 0), ABORT)], [Ok(session(7, 1)); 2]);
    assert_eq!((id.0.state_name(), id.add(session(7, 0))), ("CompleteAbort", Err(Fenced)));
    assert_eq!(id.end(session(7, 1), ABORT), Ok(session(7, 2)));
}

#[test]
fn a_new_session_aborts_the_old_one_which_has_no_way_back() {
    let (mut id, zombie) = (Id::open_at(3), session(7, 3));
    assert_eq!(id.init(None), Err(Completing));
    assert_eq!(id.mark(), (session(7, 4), false));
    for _ in 0..2 {
        assert_eq!([id.add(zombie), id.end(zombie, ABORT), id.end(zombie, COMMIT_V1)], [Err(Fenced); 3]);
        assert_eq!(id.init(Some(zombie)), Err(Fenced));
        assert!(id.init(None).unwrap().epoch > ProducerEpoch(4));
    }
}

#[test]
fn a_producer_that_raises_its_own_epoch_may_retry() {
    let (mut id, old, new) = (Id::open_at(3), session(7, 3), session(7, 4));
    assert_eq!(id.init(Some(old)), Err(Completing));
    assert_eq!(id.mark(), (new, false));
    assert_eq!([id.init(Some(old)), id.init(Some(old))], [Ok(new); 2]);
    assert_eq!([id.init(Some(new)), id.init(Some(new))], [Ok(session(7, 5)); 2]);
    assert_eq!([id.init(Some(old)), id.init(Some(session(9, 5))), id.end(new, ABORT)], [Err(Fenced); 3]);
}

#[test]
fn a_producer_whose_id_has_expired_gets_a_new_one_however_often_it_asks() {
    let expired = Some(session(2, 9));
    assert_eq!(Transaction::new(expired, TIMEOUT, None), Err(NeedsProducerId));
    assert_eq!(Id(Transaction::new(expired, TIMEOUT, Some(ProducerId(7))).unwrap()).init(expired), Ok(session(7, 0)));
}

#[test]
fn a_timeout_fences_until_the_producer_has_accepted_the_abort() {
    let (mut id, old, new) = (Id::open_at(3), session(7, 3), session(7, 4));
    id.time_out();
    assert_eq!(id.mark(), (new, false));
    assert_eq!([id.add(old), id.end(old, COMMIT_V1), id.end(old, COMMIT)], [Err(Fenced); 3]);
    assert_eq!([id.end(old, ABORT), id.init(Some(old))], [Ok(new); 2]);
}

#[test]
fn thirty_three_thousand_transactions_take_a_second_producer_id() {
    let (mut id, mut me) = (Id::at(0), session(7, 0));
    for count in 0..33_000 {
        let ending = if count % 5 == 0 { ABORT } else { COMMIT };
        id.add(me).unwrap();
        let next = id.end(me, ending).unwrap();
        assert_eq!([id.end(me, ending), id.add(next)], [Err(Completing); 2]);
        assert_eq!(id.mark(), (session(me.producer.0, me.epoch.0 + 1), ending.is_commit));
        assert_eq!(id.end(me, ending), Ok(next));
        assert!(id.add(me).is_err());
        me = next;
    }
    assert_eq!(me, session(8, (33_000 - i32::from(i16::MAX)) as i16));
}

#[test]
fn an_init_at_the_last_epoch_takes_a_new_producer_id_and_knows_its_retry() {
    let (mut id, last) = (Id::at(LAST_EPOCH), session(7, LAST_EPOCH));
    assert_eq!(id.0.init(Some(last), TIMEOUT, None), Err(NeedsProducerId));
    assert_eq!([id.init(Some(last)), id.init(Some(last))], [Ok(session(8, 0)); 2]);
    assert_eq!(id.add(last), Err(WrongProducer));
}

#[test]
fn the_epoch_that_fences_the_last_is_never_given_out() {
    let (last, reserved) = (session(7, LAST_EPOCH), session(7, i16::MAX));
    let recoveries: [fn(&mut Id, Session) -> _; 3] =
        [|id, last| id.end(last, ABORT), |id, last| id.init(Some(last)), |id, _| id.init(None)];
    for recover in recoveries {
        let mut id = Id::open_at(LAST_EPOCH);
        id.time_out();
        assert_eq!((id.mark(), id.add(reserved)), ((reserved, false), Err(Fenced)));
        assert_eq!(recover(&mut id, last), Ok(session(8, 0)));
        assert_eq!(recover(&mut id, last).map(|it| it.producer), Ok(ProducerId(8)));
    }
}
