//! The state transitions of one transactional id. A request turns a [`Transaction`] into its next state, which is then
//! logged in full.
//!
//! ```text
//! Empty --add--> Ongoing --end, timeout, init--> Prepare --markers--> Complete --add--> Ongoing ...
//! ```

use std::time::Duration;

use super::TxnError;
use crate::model::{PartitionId, ProducerEpoch, ProducerId, Timestamp};

/// No client is given this epoch, so that a marker can always fence the client's epoch.
const RESERVED_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX);

/// The identity under which a producer writes. It is packed because every transactional id holds up to three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed(2))]
pub struct ProducerIdAndEpoch {
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
}

impl ProducerIdAndEpoch {
    fn first(fresh: Option<ProducerId>) -> Result<Self, TxnError> {
        Ok(Self { producer: fresh.ok_or(TxnError::NeedsProducerId)?, epoch: ProducerEpoch(0) })
    }

    fn bumped(self) -> Self {
        Self { epoch: ProducerEpoch(self.epoch.0.saturating_add(1)), ..self }
    }

    /// Returns `self`, or a new producer id if its epochs are exhausted.
    fn issuable(self, fresh: Option<ProducerId>) -> Result<Self, TxnError> {
        if self.epoch == RESERVED_EPOCH { ProducerIdAndEpoch::first(fresh) } else { Ok(self) }
    }
}

/// How a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TxnResult {
    pub is_commit: bool,
    /// Whether the epoch is bumped, as it is at every end under transaction version 2 (KIP-890).
    pub is_v2: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TxnState {
    Empty,
    /// The partitions are sorted.
    Ongoing(Vec<PartitionId>),
    /// PrepareCommit or PrepareAbort. The markers carry `marker_producer`, which differs from `current` only when the
    /// producer id has just changed.
    Prepare {
        txn_result: TxnResult,
        marker_producer: ProducerIdAndEpoch,
        partitions: Vec<PartitionId>,
    },
    Complete(TxnResult),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub current: ProducerIdAndEpoch,
    /// The same client's previous id and epoch, kept while it may not know the new ones. It can use them to obtain
    /// `current`.
    pub previous: Option<ProducerIdAndEpoch>,
    pub timeout: Duration,
    pub state: TxnState,
    /// When the open or the last transaction began.
    pub started: Timestamp,
}

impl Transaction {
    /// `claimed` is set if the client brings an id and epoch whose transactional id has since expired.
    pub fn new(
        claimed: Option<ProducerIdAndEpoch>,
        timeout: Duration,
        fresh: Option<ProducerId>,
    ) -> Result<Self, TxnError> {
        Ok(Self::empty(ProducerIdAndEpoch::first(fresh)?, claimed, timeout))
    }

    fn empty(current: ProducerIdAndEpoch, previous: Option<ProducerIdAndEpoch>, timeout: Duration) -> Self {
        Self { current, previous, timeout, state: TxnState::Empty, started: Timestamp::NONE }
    }

    /// Whether no transaction is open or being completed.
    pub fn is_idle(&self) -> bool {
        matches!(self.state, TxnState::Empty | TxnState::Complete(_))
    }

    pub fn partitions(&self) -> &[PartitionId] {
        match &self.state {
            TxnState::Ongoing(partitions) | TxnState::Prepare { partitions, .. } => partitions,
            TxnState::Empty | TxnState::Complete(_) => &[],
        }
    }

    /// The producer id and epoch that the partitions know, or are about to.
    pub fn marker_producer(&self) -> ProducerIdAndEpoch {
        if let TxnState::Prepare { marker_producer, .. } = self.state { marker_producer } else { self.current }
    }

    /// InitProducerId. A new client claims nothing, and one that recovers from an error claims its id and epoch
    /// (KIP-360). If the next state is not `Empty`, it aborts an open transaction, and the request must be retried.
    pub fn init(
        &self,
        claimed: Option<ProducerIdAndEpoch>,
        timeout: Duration,
        fresh: Option<ProducerId>,
    ) -> Result<Self, TxnError> {
        let is_retry = claimed.is_some() && claimed == self.previous;
        if !is_retry && claimed.is_some_and(|claimed| claimed != self.current) {
            return Err(TxnError::Fenced);
        }
        match self.state {
            TxnState::Prepare { .. } => Err(TxnError::Completing),
            TxnState::Ongoing(_) => Ok(Self { previous: claimed, ..self.timed_out() }),
            TxnState::Empty | TxnState::Complete(_) => {
                let current = if is_retry { self.current } else { self.current.bumped() };
                Ok(Self::empty(current.issuable(fresh)?, claimed, timeout))
            }
        }
    }

    /// The partitions that `claimed` may write to.
    pub fn writable_partitions(&self, claimed: ProducerIdAndEpoch) -> Result<&[PartitionId], TxnError> {
        self.check(claimed)?;
        if let TxnState::Prepare { .. } = self.state { Err(TxnError::Completing) } else { Ok(self.partitions()) }
    }

    /// Returns `None` if the transaction is open and already has all the partitions.
    pub fn add(
        &self,
        claimed: ProducerIdAndEpoch,
        added: &[PartitionId],
        now: Timestamp,
    ) -> Result<Option<Self>, TxnError> {
        let known = self.writable_partitions(claimed)?;
        let is_open = matches!(self.state, TxnState::Ongoing(_));
        if is_open && added.iter().all(|partition| known.binary_search(partition).is_ok()) {
            return Ok(None);
        }
        let mut partitions = [known, added].concat();
        partitions.sort();
        partitions.dedup();
        let started = if is_open { self.started } else { now };
        Ok(Some(Self { previous: None, state: TxnState::Ongoing(partitions), started, ..*self }))
    }

    /// EndTxn. Returns `None` for a retry of an end that has already happened.
    pub fn end(
        &self,
        claimed: ProducerIdAndEpoch,
        txn_result: TxnResult,
        now: Timestamp,
        fresh: Option<ProducerId>,
    ) -> Result<Option<Self>, TxnError> {
        let last = match self.state {
            TxnState::Prepare { txn_result, .. } | TxnState::Complete(txn_result) => Some(txn_result),
            TxnState::Empty | TxnState::Ongoing(_) => None,
        };
        // Under transaction version 2 the previous epoch identifies a retry, and the current one the end of the next
        // transaction.
        let is_late = txn_result.is_v2 && last.is_some_and(|last| last.is_v2) && self.previous == Some(claimed);
        if !is_late {
            self.check(claimed)?;
        }
        let is_retry = is_late || !txn_result.is_v2;
        match &self.state {
            TxnState::Ongoing(_) => self.prepared(txn_result, fresh).map(Some),
            // The transaction may have timed out, and a client recovers from that only if it is told that it was
            // fenced.
            _ if is_late && txn_result.is_commit && last.is_some_and(|last| !last.is_commit) => Err(TxnError::Fenced),
            _ if is_retry && last.is_none_or(|last| last.is_commit != txn_result.is_commit) => {
                Err(TxnError::WrongState)
            }
            TxnState::Prepare { .. } => Err(TxnError::Completing),
            _ if is_retry => {
                let current = self.current.issuable(fresh)?;
                Ok((current != self.current).then(|| Self { current, ..self.clone() }))
            }
            _ if txn_result.is_commit => Err(TxnError::WrongState),
            // The client cannot know whether its writes have opened a transaction. The new epoch fences late ones.
            _ => Ok(Some(Self { started: now, ..self.prepared(txn_result, fresh)? })),
        }
    }

    /// Aborts under a new epoch. The client cannot write again until it has learned of the abort and obtained that
    /// epoch.
    pub fn timed_out(&self) -> Self {
        let marker_producer = self.current.bumped();
        self.ended(TxnResult { is_commit: false, is_v2: true }, marker_producer, marker_producer)
    }

    /// The next state once every partition has its marker.
    pub fn completed(&self) -> Self {
        let TxnState::Prepare { txn_result, .. } = self.state else {
            panic!("markers were written without a decision")
        };
        Self { state: TxnState::Complete(txn_result), ..*self }
    }

    fn prepared(&self, txn_result: TxnResult, fresh: Option<ProducerId>) -> Result<Self, TxnError> {
        let marker_producer = if txn_result.is_v2 { self.current.bumped() } else { self.current };
        Ok(self.ended(txn_result, marker_producer, marker_producer.issuable(fresh)?))
    }

    fn ended(&self, txn_result: TxnResult, marker_producer: ProducerIdAndEpoch, current: ProducerIdAndEpoch) -> Self {
        let state = match self.partitions() {
            [] => TxnState::Complete(txn_result),
            partitions => TxnState::Prepare { txn_result, marker_producer, partitions: partitions.into() },
        };
        Self { current, previous: txn_result.is_v2.then_some(self.current), state, ..*self }
    }

    fn check(&self, claimed: ProducerIdAndEpoch) -> Result<(), TxnError> {
        if claimed == self.current && claimed.epoch != RESERVED_EPOCH {
            Ok(())
        } else if [self.current, self.marker_producer()].iter().any(|known| { known.producer } == { claimed.producer })
        {
            Err(TxnError::Fenced)
        } else {
            Err(TxnError::WrongProducer)
        }
    }
}
