//! Tracks which session of each transactional id was granted which epoch, and whether fencing a session was justified.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::testing::scenarios::cluster::random::checker::{Check, CheckResult};

/// INVALID_PRODUCER_EPOCH, INVALID_TXN_STATE, PRODUCER_FENCED and TRANSACTION_ABORTABLE.
const FENCING: [i16; 4] = [47, 48, 90, 120];

/// One instance of a producer. The next instance with its transactional id starts only after this one has its first
/// epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId {
    pub name: &'static str,
    number: u32,
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "session {} of {}", self.number, self.name)
    }
}

#[derive(Default)]
struct TransactionalId {
    sessions: u32,
    producer: Option<i64>,
    holders: BTreeMap<i16, SessionId>,
    /// InitProducerId requests for a new session that got no response. Each may still arrive, and fence the current
    /// holder of the id.
    lost_starts: u32,
}

#[derive(Default)]
pub struct SessionHistory {
    ids: BTreeMap<&'static str, TransactionalId>,
    /// The sessions that were fenced for a valid reason, and have not been granted an epoch since.
    fenced: BTreeSet<SessionId>,
    fencings: usize,
}

impl SessionHistory {
    pub fn fencings(&self) -> usize {
        self.fencings
    }

    fn id_of(&mut self, session: SessionId) -> &mut TransactionalId {
        self.ids.get_mut(session.name).expect("the session has started")
    }

    pub fn start(&mut self, name: &'static str) -> SessionId {
        let id = self.ids.entry(name).or_default();
        id.sessions += 1;
        SessionId { name, number: id.sessions }
    }

    pub fn start_lost(&mut self, session: SessionId) {
        self.id_of(session).lost_starts += 1;
    }

    /// Records an epoch granted by InitProducerId, or by EndTxn with transaction version 2. No run is long enough to
    /// exhaust the epochs.
    pub fn granted(&mut self, session: SessionId, producer: i64, epoch: i16) -> CheckResult {
        self.fenced.remove(&session);
        let id = self.id_of(session);
        if let Some(former) = id.producer.replace(producer).filter(|&former| former != producer) {
            return Check::FencesHold.fails(format_args!("{session} is producer {producer}, and fences no {former}"));
        }
        let below = id.holders.range(..=epoch).next_back().filter(|(_, holder)| **holder > session);
        let above = id.holders.range(epoch..).next().filter(|(_, holder)| **holder < session);
        if let Some((its, other)) = below.or(above) {
            return Check::FencesHold.fails(format_args!("{session} was given epoch {epoch}, and {other} epoch {its}"));
        }
        id.holders.insert(epoch, session);
        Ok(())
    }

    pub fn is_fenced(&self, session: SessionId, epoch: i16) -> bool {
        self.ids[session.name].holders.last_key_value().is_some_and(|(&latest, _)| latest > epoch)
    }

    /// Checks a non-retriable error. `is_overdue` means that the session's transaction may have timed out.
    pub fn on_fatal_error(&mut self, session: SessionId, request: &str, code: i16, is_overdue: bool) -> CheckResult {
        let (is_known, id) = (self.fenced.contains(&session), self.id_of(session));
        let is_explained = is_known || is_overdue || id.sessions > session.number;
        if !FENCING.contains(&code) || !is_explained && id.lost_starts == 0 {
            return Check::FatalHasCause.fails(format_args!("{request} of {session} was answered with {code}"));
        }
        id.lost_starts -= u32::from(!is_explained);
        self.fencings += usize::from(self.fenced.insert(session));
        Ok(())
    }
}
