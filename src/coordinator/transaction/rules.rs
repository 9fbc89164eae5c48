//! The life of one transactional id. A request turns a [`Transaction`] into its successor, which is then logged whole.
//!
//! ```text
//! Empty --add--> Ongoing --end, timeout, init--> Decided --markers--> Complete --add--> Ongoing ...
//! ```

use std::time::Duration;

use super::Refusal;
use crate::model::{PartitionId, ProducerEpoch, ProducerId, Timestamp};

/// No client is given this epoch, so that a marker can always fence the one that it has.
const RESERVED_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX);

/// What a producer writes under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session {
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
}

impl Session {
    fn first(fresh: Option<ProducerId>) -> Result<Self, Refusal> {
        Ok(Self { producer: fresh.ok_or(Refusal::NeedsProducerId)?, epoch: ProducerEpoch(0) })
    }

    fn bumped(self) -> Self {
        Self { epoch: ProducerEpoch(self.epoch.0.saturating_add(1)), ..self }
    }

    /// This session, or else a new producer id if its epochs are exhausted.
    fn issuable(self, fresh: Option<ProducerId>) -> Result<Self, Refusal> {
        if self.epoch == RESERVED_EPOCH { Session::first(fresh) } else { Ok(self) }
    }
}

/// How a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    pub is_commit: bool,
    /// Whether it raises the epoch, as every end does in KIP-890's second protocol.
    pub is_v2: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    /// The partitions ascend.
    Ongoing(Vec<PartitionId>),
    /// `signer` is what the markers carry. It differs from the session only when the producer id has just changed.
    Decided {
        ending: Ending,
        signer: Session,
        partitions: Vec<PartitionId>,
    },
    Complete(Ending),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub session: Session,
    /// What the same client had before, for as long as it may not know better. It can ask for `session` with it.
    pub previous: Option<Session>,
    pub timeout: Duration,
    pub state: State,
    /// When the open or the last transaction began.
    pub started: Timestamp,
}

impl Transaction {
    /// A client may bring a session whose transactional id has expired since.
    pub fn new(claimed: Option<Session>, timeout: Duration, fresh: Option<ProducerId>) -> Result<Self, Refusal> {
        Ok(Self::empty(Session::first(fresh)?, claimed, timeout))
    }

    fn empty(session: Session, previous: Option<Session>, timeout: Duration) -> Self {
        Self { session, previous, timeout, state: State::Empty, started: Timestamp::NONE }
    }

    pub fn partitions(&self) -> &[PartitionId] {
        match &self.state {
            State::Ongoing(partitions) | State::Decided { partitions, .. } => partitions,
            State::Empty | State::Complete(_) => &[],
        }
    }

    /// The producer id and the epoch that the partitions know, or are about to.
    pub fn signer(&self) -> Session {
        if let State::Decided { signer, .. } = self.state { signer } else { self.session }
    }

    /// InitProducerId. A new client claims nothing, and one that recovers from an error claims its session (KIP-360).
    /// If the successor is not empty, it aborts an open transaction, and the request must come again.
    pub fn init(
        &self,
        claimed: Option<Session>,
        timeout: Duration,
        fresh: Option<ProducerId>,
    ) -> Result<Self, Refusal> {
        let is_retry = claimed.is_some() && claimed == self.previous;
        if !is_retry && claimed.is_some_and(|claimed| claimed != self.session) {
            return Err(Refusal::Fenced);
        }
        match self.state {
            State::Decided { .. } => Err(Refusal::Completing),
            State::Ongoing(_) => Ok(Self { previous: claimed, ..self.timed_out() }),
            State::Empty | State::Complete(_) => {
                let session = if is_retry { self.session } else { self.session.bumped() };
                Ok(Self::empty(session.issuable(fresh)?, claimed, timeout))
            }
        }
    }

    /// The partitions that `claimed` may write to.
    pub fn open_to(&self, claimed: Session) -> Result<&[PartitionId], Refusal> {
        self.check(claimed)?;
        if let State::Decided { .. } = self.state { Err(Refusal::Completing) } else { Ok(self.partitions()) }
    }

    /// `None` if the transaction is open and has them all.
    pub fn add(&self, claimed: Session, added: &[PartitionId], now: Timestamp) -> Result<Option<Self>, Refusal> {
        let known = self.open_to(claimed)?;
        let is_open = matches!(self.state, State::Ongoing(_));
        if is_open && added.iter().all(|partition| known.binary_search(partition).is_ok()) {
            return Ok(None);
        }
        let mut partitions = [known, added].concat();
        partitions.sort();
        partitions.dedup();
        let started = if is_open { self.started } else { now };
        Ok(Some(Self { previous: None, state: State::Ongoing(partitions), started, ..*self }))
    }

    /// EndTxn. `None` for a retry of the end that has happened.
    pub fn end(
        &self,
        claimed: Session,
        ending: Ending,
        now: Timestamp,
        fresh: Option<ProducerId>,
    ) -> Result<Option<Self>, Refusal> {
        let last = match self.state {
            State::Decided { ending, .. } | State::Complete(ending) => Some(ending),
            State::Empty | State::Ongoing(_) => None,
        };
        // In the second protocol the old epoch marks a retry, and the current one the end of the next transaction.
        let is_late = ending.is_v2 && last.is_some_and(|last| last.is_v2) && self.previous == Some(claimed);
        if !is_late {
            self.check(claimed)?;
        }
        let is_retry = is_late || !ending.is_v2;
        match &self.state {
            State::Ongoing(_) => self.decided(ending, fresh).map(Some),
            // It may have timed out, which a client survives only if it is told that it was fenced.
            _ if is_late && ending.is_commit && last.is_some_and(|last| !last.is_commit) => Err(Refusal::Fenced),
            _ if is_retry && last.is_none_or(|last| last.is_commit != ending.is_commit) => Err(Refusal::WrongState),
            State::Decided { .. } => Err(Refusal::Completing),
            _ if is_retry => {
                let session = self.session.issuable(fresh)?;
                Ok((session != self.session).then(|| Self { session, ..self.clone() }))
            }
            _ if ending.is_commit => Err(Refusal::WrongState),
            // The client cannot know whether its writes have opened a transaction. The new epoch fences late ones.
            _ => Ok(Some(Self { started: now, ..self.decided(ending, fresh)? })),
        }
    }

    /// Aborts under a new epoch. The client can write no more, until it has learnt of the abort and asked for that.
    pub fn timed_out(&self) -> Self {
        let signer = self.session.bumped();
        self.ended(Ending { is_commit: false, is_v2: true }, signer, signer)
    }

    /// Every partition has its marker.
    pub fn completed(&self) -> Self {
        let State::Decided { ending, .. } = self.state else { panic!("markers were written without a decision") };
        Self { state: State::Complete(ending), ..*self }
    }

    fn decided(&self, ending: Ending, fresh: Option<ProducerId>) -> Result<Self, Refusal> {
        let signer = if ending.is_v2 { self.session.bumped() } else { self.session };
        Ok(self.ended(ending, signer, signer.issuable(fresh)?))
    }

    fn ended(&self, ending: Ending, signer: Session, session: Session) -> Self {
        let state = match self.partitions() {
            [] => State::Complete(ending),
            partitions => State::Decided { ending, signer, partitions: partitions.into() },
        };
        Self { session, previous: ending.is_v2.then_some(self.session), state, ..*self }
    }

    fn check(&self, claimed: Session) -> Result<(), Refusal> {
        if claimed == self.session && claimed.epoch != RESERVED_EPOCH {
            Ok(())
        } else if [self.session, self.signer()].iter().any(|known| known.producer == claimed.producer) {
            Err(Refusal::Fenced)
        } else {
            Err(Refusal::WrongProducer)
        }
    }
}
