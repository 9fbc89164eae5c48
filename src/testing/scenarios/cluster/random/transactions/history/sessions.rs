//! Which session of each transactional id was given which epoch, and whether one had cause to be turned away.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::testing::scenarios::cluster::random::checker::{Check, Verdict};

/// INVALID_PRODUCER_EPOCH, INVALID_TXN_STATE, PRODUCER_FENCED and TRANSACTION_ABORTABLE.
const FENCING: [i16; 4] = [47, 48, 90, 120];

/// One life of a producer. The next of its transactional id begins only after it has been given its first epoch.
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
    /// Requests for a new session that got no reply. Each may yet arrive, and fence whoever holds the id then.
    lost_starts: u32,
}

#[derive(Default)]
pub struct Sessions {
    ids: BTreeMap<&'static str, TransactionalId>,
    /// Those that were turned away with cause, and have had no epoch since.
    excused: BTreeSet<SessionId>,
    fencings: usize,
}

impl Sessions {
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

    /// By InitProducerId, or by EndTxn under the second protocol. No run is long enough to exhaust the epochs.
    pub fn granted(&mut self, session: SessionId, producer: i64, epoch: i16) -> Verdict {
        self.excused.remove(&session);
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

    /// A code that clients do not retry. `is_overdue` says that the session's transaction may have timed out.
    pub fn refused(&mut self, session: SessionId, request: &str, code: i16, is_overdue: bool) -> Verdict {
        let (is_known, id) = (self.excused.contains(&session), self.id_of(session));
        let is_explained = is_known || is_overdue || id.sessions > session.number;
        if !FENCING.contains(&code) || !is_explained && id.lost_starts == 0 {
            return Check::FatalHasCause.fails(format_args!("{request} of {session} was answered with {code}"));
        }
        id.lost_starts -= u32::from(!is_explained);
        self.fencings += usize::from(self.excused.insert(session));
        Ok(())
    }
}
