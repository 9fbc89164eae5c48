//! The requests that go to the coordinator of transactions.

mod add;
mod admin;
mod end;
mod init;

use super::Call;
use super::code::{self, Code};
use crate::coordinator::runtime::Unavailable;
use crate::coordinator::transaction::{Refusal, Session};
use crate::model::{ProducerEpoch, ProducerId};

fn session(producer_id: i64, producer_epoch: i16) -> Session {
    Session { producer: ProducerId(producer_id), epoch: ProducerEpoch(producer_epoch) }
}

fn code_of(refusal: Refusal) -> Code {
    match refusal {
        Refusal::Unavailable(Unavailable::NotCoordinator) | Refusal::Superseded => code::NOT_COORDINATOR,
        Refusal::Unavailable(Unavailable::Loading) | Refusal::NeedsProducerId => code::COORDINATOR_LOAD_IN_PROGRESS,
        Refusal::Unavailable(Unavailable::Storage) | Refusal::MemoryFull => code::COORDINATOR_NOT_AVAILABLE,
        Refusal::InvalidId => code::INVALID_REQUEST,
        Refusal::InvalidTimeout => code::INVALID_TRANSACTION_TIMEOUT,
        Refusal::WrongProducer => code::INVALID_PRODUCER_ID_MAPPING,
        Refusal::Fenced => code::PRODUCER_FENCED,
        Refusal::WrongState => code::INVALID_TXN_STATE,
        Refusal::Completing => code::CONCURRENT_TRANSACTIONS,
        Refusal::TooLarge => code::MESSAGE_TOO_LARGE,
    }
}

/// Returns the code for a request whose older versions do not know PRODUCER_FENCED, and has a superseded connection
/// closed after the reply.
fn refuse(call: &Call, refusal: Refusal, knows_fenced: bool) -> Code {
    if refusal == Refusal::Superseded {
        call.caller.is_superseded.set(true);
    }
    if refusal == Refusal::Fenced && !knows_fenced { code::INVALID_PRODUCER_EPOCH } else { code_of(refusal) }
}
