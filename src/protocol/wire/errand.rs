//! What brokers ask of each other for transactions. `docs/architecture.md` describes the exchange.

use std::ops::RangeInclusive;

use super::replicate::Conversation;
use super::{Request, choice, message};
use crate::model::{LeaderEpoch, PartitionId, ProducerEpoch, ProducerId};

impl Conversation for Errands {
    const GREETING_KEY: i16 = 10_012;
    const NAME: &str = "errands";
}

/// Its version is the one that the greeting has settled. Outcomes come in any order, and an empty message is a pulse.
impl Request for Errands {
    const KEY: i16 = 10_013;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = Outcomes;
}

message! {
    /// Each has a number, which its outcome repeats.
    pub struct Errands {
        errands: Vec<(u64, Errand)>,
    }

    pub struct Outcomes {
        outcomes: Vec<(u64, Outcome)>,
    }

    /// One marker for partitions of one leader.
    #[derive(Eq)]
    pub struct Marking {
        producer: ProducerId,
        epoch: ProducerEpoch,
        is_commit: bool,
        coordinator_epoch: i32,
        is_v2: bool,
        must_sync: bool,
        /// With its epoch, a marker that was delayed through two changes of leader cannot end a later transaction.
        partitions: Vec<(PartitionId, LeaderEpoch)>,
    }

    /// A leader's question to the coordinator, before a producer's first write of a transaction.
    #[derive(Eq)]
    pub struct Enlistment {
        transactional_id: String,
        producer: ProducerId,
        epoch: ProducerEpoch,
        partitions: Vec<PartitionId>,
        /// The second protocol adds the partitions. The first only verifies that the producer has.
        adds: bool,
    }

    /// A leader's question to a coordinator, about producers whose transactions have been open for too long.
    #[derive(Eq)]
    pub struct Inquiry {
        /// The partition of `__transaction_state`.
        ledger: i32,
        suspects: Vec<(ProducerId, PartitionId)>,
    }
}

choice! {
    pub enum Errand {
        Mark(Marking) = 0,
        Enlist(Enlistment) = 1,
        Inquire(Inquiry) = 2,
    }

    /// The lists follow the errand's partitions.
    pub enum Outcome {
        /// It was not served, or not in time.
        Unserved = 0,
        Marked(Vec<MarkerOutcome>) = 1,
        Enlisted(Vec<Result<(), EnlistRefusal>>) = 2,
        /// Whether the coordinator will send a marker.
        Claimed(Vec<bool>) = 3,
    }

    #[derive(Copy)]
    pub enum MarkerOutcome {
        /// The marker may or may not have been written.
        Retry = 0,
        /// It is committed.
        Done = 1,
        /// The topic has been deleted.
        Gone = 2,
        /// The partition has seen a later epoch of the producer or of its coordinator.
        Fenced = 3,
    }

    #[derive(Copy, thiserror::Error)]
    pub enum EnlistRefusal {
        #[error("the transaction's coordinator is not available")]
        Unavailable = 0,
        #[error("the producer's last transaction is still being completed")]
        Concurrent = 1,
        #[error("the producer's epoch is not its current one")]
        Fenced = 2,
        #[error("the transactional id has another producer id, or none")]
        UnknownProducer = 3,
        #[error("the partition is in no open transaction of this producer")]
        NotInTransaction = 4,
        #[error("the transaction cannot take more partitions")]
        TooLarge = 5,
    }
}
