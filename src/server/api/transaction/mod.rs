//! The requests that go to the transaction coordinator.

mod add;
mod admin;
mod end;
mod init;

use super::Call;
use super::code::{self, Code};
use crate::coordinator::runtime::CoordinatorUnavailable;
use crate::coordinator::transaction::{ProducerIdAndEpoch, TxnError};
use crate::model::{ProducerEpoch, ProducerId};

fn id_and_epoch(producer_id: i64, producer_epoch: i16) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { producer: ProducerId(producer_id), epoch: ProducerEpoch(producer_epoch) }
}

fn code_of(error: TxnError) -> Code {
    match error {
        TxnError::Unavailable(CoordinatorUnavailable::NotCoordinator) | TxnError::Superseded => code::NOT_COORDINATOR,
        TxnError::Unavailable(CoordinatorUnavailable::Loading) | TxnError::NeedsProducerId => {
            code::COORDINATOR_LOAD_IN_PROGRESS
        }
        TxnError::Unavailable(CoordinatorUnavailable::Storage) | TxnError::MemoryFull => {
            code::COORDINATOR_NOT_AVAILABLE
        }
        TxnError::InvalidId => code::INVALID_REQUEST,
        TxnError::InvalidTimeout => code::INVALID_TRANSACTION_TIMEOUT,
        TxnError::WrongProducer => code::INVALID_PRODUCER_ID_MAPPING,
        TxnError::Fenced => code::PRODUCER_FENCED,
        TxnError::WrongState => code::INVALID_TXN_STATE,
        TxnError::Completing => code::CONCURRENT_TRANSACTIONS,
        TxnError::TooLarge => code::MESSAGE_TOO_LARGE,
    }
}

/// Returns the error code, allowing for older versions that do not know PRODUCER_FENCED. A superseded connection is
/// closed after the response.
fn refuse(call: &Call, error: TxnError, knows_fenced: bool) -> Code {
    if error == TxnError::Superseded {
        call.caller.is_superseded.set(true);
    }
    if error == TxnError::Fenced && !knows_fenced { code::INVALID_PRODUCER_EPOCH } else { code_of(error) }
}
