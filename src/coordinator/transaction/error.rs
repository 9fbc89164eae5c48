//! The errors with which the transaction coordinator rejects a request.

use crate::coordinator::runtime::CoordinatorUnavailable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TxnError {
    #[error(transparent)]
    Unavailable(#[from] CoordinatorUnavailable),
    #[error("a transactional id has from 1 to 32767 bytes")]
    InvalidId,
    #[error("a transaction's timeout lies between 1 ms and transaction.max.timeout.ms")]
    InvalidTimeout,
    #[error("the transactional id is unknown, or has another producer id")]
    WrongProducer,
    #[error("the producer's epoch is not the current one")]
    Fenced,
    #[error("the request may be left over from an earlier transaction, because its connection is superseded")]
    Superseded,
    #[error("no transaction is open, or it has ended the other way")]
    WrongState,
    #[error("the markers of the last transaction are still being written")]
    Completing,
    #[error("a new producer id is needed, and the controller has given none")]
    NeedsProducerId,
    #[error("this core's memory for transactional ids is exhausted; raise core.memory.bytes")]
    MemoryFull,
    #[error("the transaction's list of partitions exceeds max.message.bytes of __transaction_state")]
    TooLarge,
}
