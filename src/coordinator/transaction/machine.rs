//! The transactional ids of one partition of `__transaction_state`: it logs what the rules decide, keeps their
//! deadlines, and hands each decision on once it is committed.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::commons::Commons;
use super::completion::{Completion, Decision, Underway};
use super::connections::{Connection, ConnectionFence};
use super::rules::{Ending, Session, State, Transaction};
use super::{Refusal, stored};
use crate::cluster::metadata::Image;
use crate::coordinator::rpc::TRANSACTIONS_TOPIC;
use crate::coordinator::runtime::{Machine, Turn, Unavailable};
use crate::host::{Charge, Instant};
use crate::model::{Map, PartitionId, ProducerId, Timestamp};
use crate::protocol::record::Marker;
use crate::protocol::wire::DecodeError;

/// What an id costs beyond its text, with its places in the map and among the alarms.
const ENTRY_BYTES: usize = 320;
/// A partition is listed in the entry and in its decision, with the errand that is made of that.
const PARTITION_BYTES: usize = 4 * size_of::<PartitionId>();
/// How many ids are looked after before the shard's other tasks have a turn.
const ALARMS_PER_TURN: usize = 64;
/// What is due waits this long while the log takes no writes.
const UNWRITABLE_PAUSE: Duration = Duration::from_millis(500);

struct Entry {
    transaction: Transaction,
    updated: Timestamp,
    /// When an open transaction times out, or an idle id expires.
    due: Instant,
    /// At or before `due`. It stays where it is when that is put off, so a busy producer seldom moves it.
    alarm: Option<Instant>,
    /// Present while a decision's markers are written.
    underway: Option<Underway>,
    fence: ConnectionFence,
    memory: Charge,
}

impl Entry {
    fn fence_when_loaded(&self, turn: &Turn) -> ConnectionFence {
        let ended = match self.transaction.state {
            State::Ongoing(_) => self.transaction.started,
            State::Decided { ending, .. } | State::Complete(ending) if !ending.is_v2 => self.updated,
            _ => return ConnectionFence::default(),
        };
        let uptime = turn.now - Instant::default();
        ConnectionFence::loaded(Instant::default() + uptime.saturating_sub(turn.wall_time.since(ended)))
    }
}

pub struct Transactions {
    commons: Rc<Commons>,
    entries: Map<Rc<str>, Entry>,
    alarms: BTreeSet<(Instant, Rc<str>)>,
}

fn bytes_of(id: &str, transaction: &Transaction) -> usize {
    ENTRY_BYTES + id.len() + transaction.partitions().len() * PARTITION_BYTES
}

/// Holds the turn's reply until a write is committed, which alone proves that no successor has taken over.
pub fn prove_tenure(turn: &mut Turn) -> Result<(), Refusal> {
    turn.room.ok_or(Unavailable::Storage)?;
    // No client has the empty id.
    turn.log(&stored::encode_key(""), None);
    Ok(())
}

impl Transactions {
    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.entries.get(id).map(|entry| &entry.transaction)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.entries.iter().map(|(id, entry)| (&**id, &entry.transaction))
    }

    /// What to wait for after [`Refusal::Completing`].
    pub fn completion(&self, id: &str) -> Option<Completion> {
        self.entries.get(id)?.underway.as_ref().map(Underway::completion)
    }

    pub fn init(
        &mut self,
        turn: &mut Turn,
        id: &str,
        claimed: Option<Session>,
        timeout: Duration,
        fresh: Option<ProducerId>,
        connection: Connection,
    ) -> Result<Session, Refusal> {
        let next = match self.get(id) {
            Some(known) => known.init(claimed, timeout, fresh)?,
            None => {
                self.commons.check_newcomer(turn.now, id, ENTRY_BYTES + id.len())?;
                Transaction::new(claimed, timeout, fresh)?
            }
        };
        let fence = self.fence(id).init(connection)?;
        let outcome = if next.state == State::Empty { Ok(next.session) } else { Err(Refusal::Completing) };
        self.write(turn, id, next)?;
        self.entries[id].fence = fence;
        outcome
    }

    pub fn add(
        &mut self,
        turn: &mut Turn,
        id: &str,
        claimed: Session,
        added: &[PartitionId],
        connection: Option<Connection>,
    ) -> Result<(), Refusal> {
        let known = self.known(id)?;
        let next = known.add(claimed, added, turn.wall_time)?;
        connection.map_or(Ok(()), |connection| self.fence(id).check(connection))?;
        let Some(next) = next else { return Ok(()) };
        self.commons.check_growth(turn.now, id, bytes_of(id, &next) - bytes_of(id, known))?;
        self.write(turn, id, next)
    }

    /// Whether each partition is in the open transaction. An outdated yes would let a late batch in behind its marker.
    pub fn verify(
        &self,
        turn: &mut Turn,
        id: &str,
        claimed: Session,
        partitions: &[PartitionId],
    ) -> Result<Vec<bool>, Refusal> {
        let open = self.known(id)?.open_to(claimed)?;
        prove_tenure(turn)?;
        Ok(partitions.iter().map(|partition| open.binary_search(partition).is_ok()).collect())
    }

    /// Returns the session for the next transaction.
    pub fn end(
        &mut self,
        turn: &mut Turn,
        id: &str,
        claimed: Session,
        ending: Ending,
        fresh: Option<ProducerId>,
        connection: Connection,
    ) -> Result<Session, Refusal> {
        let known = self.known(id)?;
        let next = known.end(claimed, ending, turn.wall_time, fresh)?;
        let session = next.as_ref().unwrap_or(known).session;
        // Under version 2 the epoch shows that a request is late.
        let fence = if ending.is_v2 { self.fence(id) } else { self.fence(id).end(connection, turn.now)? };
        match next {
            Some(next) => self.write(turn, id, next)?,
            // A deposed coordinator may take the end of a transaction that it never saw for a retry.
            None => prove_tenure(turn)?,
        }
        self.entries[id].fence = fence;
        Ok(session)
    }

    /// The decision's markers are all committed.
    pub fn complete(&mut self, turn: &mut Turn, decision: &Decision) -> Result<(), Refusal> {
        if decision.completion.is_over() {
            return Ok(());
        }
        self.write(turn, &decision.id, self.known(&decision.id)?.completed())
    }

    /// Which of these producers have a transaction here that will bring a marker to that partition.
    pub fn claims(&self, turn: &mut Turn, suspects: &[(ProducerId, PartitionId)]) -> Result<Vec<bool>, Refusal> {
        prove_tenure(turn)?;
        let open = self.iter().filter(|(_, transaction)| !transaction.partitions().is_empty());
        let open: Map<_, _> = open.map(|(_, it)| (it.signer().producer, it.partitions())).collect();
        let is_claimed = |(producer, id): &_| open.get(producer).is_some_and(|open| open.binary_search(id).is_ok());
        Ok(suspects.iter().map(is_claimed).collect())
    }

    fn fence(&self, id: &str) -> ConnectionFence {
        self.entries.get(id).map(|entry| entry.fence).unwrap_or_default()
    }

    fn known(&self, id: &str) -> Result<&Transaction, Refusal> {
        self.get(id).ok_or(Refusal::WrongProducer)
    }

    /// Logs the successor, and acts on it.
    fn write(&mut self, turn: &mut Turn, id: &str, next: Transaction) -> Result<(), Refusal> {
        let room = turn.room.ok_or(Unavailable::Storage)?;
        let (key, value) = (stored::encode_key(id), next.encode(&turn.image, turn.wall_time));
        if matches!(next.state, State::Ongoing(_)) && key.len() + value.len() > room {
            return Err(Refusal::TooLarge);
        }
        turn.log(&key, Some(&value));
        // The list of partitions too: a commit that had lost one of them would be a commit in part.
        let must_sync = self.commons.any_syncs(&turn.image, next.partitions());
        if must_sync {
            turn.sync();
        }
        let index = self.store(id, next, turn.wall_time);
        self.schedule(turn, index);
        self.hand_on(turn, index, must_sync);
        Ok(())
    }

    fn store(&mut self, id: &str, transaction: Transaction, updated: Timestamp) -> usize {
        let bytes = bytes_of(id, &transaction);
        if let Some((index, _, entry)) = self.entries.get_full_mut(id) {
            (entry.transaction, entry.updated, entry.underway) = (transaction, updated, None);
            entry.memory.set(bytes);
            return index;
        }
        let memory = self.commons.charge(bytes);
        let entry = Entry {
            transaction,
            updated,
            due: Instant::default(),
            alarm: None,
            underway: None,
            fence: ConnectionFence::default(),
            memory,
        };
        self.entries.insert_full(id.into(), entry).0
    }

    /// Has the markers written once the decision is committed.
    fn hand_on(&mut self, turn: &mut Turn, index: usize, must_sync: bool) {
        let (id, entry) = self.entries.get_index_mut(index).expect("it was just stored");
        let State::Decided { ending, signer, partitions } = &entry.transaction.state else { return };
        let (Session { producer, epoch }, Ending { is_commit, is_v2 }) = (*signer, *ending);
        let decision = Decision {
            id: id.clone(),
            marker: Marker { producer, epoch, is_commit, coordinator_epoch: turn.leader_epoch.0 },
            is_v2,
            must_sync,
            partitions: partitions.clone(),
            completion: entry.underway.insert(Underway::default()).completion(),
        };
        let commons = self.commons.clone();
        turn.on_commit(move || commons.decisions.push(decision));
    }

    fn schedule(&mut self, turn: &Turn, index: usize) {
        let (entry, config) = (&mut self.entries[index], self.commons.config());
        let after = |since, span: Duration| turn.now + span.saturating_sub(turn.wall_time.since(since));
        entry.due = match entry.transaction.state {
            State::Ongoing(_) => after(entry.transaction.started, entry.transaction.timeout),
            State::Decided { .. } => return,
            State::Empty | State::Complete(_) => {
                round_up(after(entry.updated, config.id_expiration), config.id_expiration_check_interval)
            }
        };
        self.wake_by(index, self.entries[index].due);
    }

    fn wake_by(&mut self, index: usize, at: Instant) {
        let (id, entry) = self.entries.get_index_mut(index).expect("the index is current");
        if entry.alarm.is_none_or(|alarm| at < alarm) {
            entry.alarm.replace(at).inspect(|&later| _ = self.alarms.remove(&(later, id.clone())));
            self.alarms.insert((at, id.clone()));
        }
    }

    fn on_alarm(&mut self, turn: &mut Turn, id: &str) {
        let (index, _, entry) = self.entries.get_full_mut(id).expect("an alarm has its entry");
        entry.alarm = None;
        let next = match entry.transaction.state {
            State::Decided { .. } if entry.underway.is_some() => return,
            _ if turn.room.is_none() => return self.wake_by(index, turn.now + UNWRITABLE_PAUSE),
            // An earlier coordinator's decision is logged again, because that one may not have lived to sync it.
            State::Decided { .. } => entry.transaction.clone(),
            _ if turn.now < entry.due => return self.wake_by(index, self.entries[index].due),
            State::Ongoing(_) => {
                tracing::info!("the transaction of {id:.200} is aborted, because it has timed out");
                entry.transaction.timed_out()
            }
            State::Empty | State::Complete(_) => {
                turn.log(&stored::encode_key(id), None);
                return drop(self.entries.swap_remove_index(index));
            }
        };
        self.write(turn, id, next).expect("the log has room, and only an open transaction can be too large");
    }
}

/// So that ids expire in bunches, and share a write.
fn round_up(at: Instant, step: Duration) -> Instant {
    let beyond = (at - Instant::default()).as_nanos() % step.as_nanos();
    at + (step - Duration::from_nanos(beyond as u64))
}

impl Machine for Transactions {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    type Shared = Commons;

    fn new(commons: &Rc<Commons>) -> Self {
        Self { commons: commons.clone(), entries: Map::default(), alarms: BTreeSet::new() }
    }

    fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), DecodeError> {
        let Some(id) = stored::decode_key(key)? else { return Ok(()) };
        match value.map(Transaction::decode).transpose()?.flatten() {
            Some((transaction, updated)) => _ = self.store(&id, transaction, updated),
            None => drop(self.entries.swap_remove(id.as_str())),
        }
        Ok(())
    }

    fn on_loaded(&mut self, turn: &mut Turn) {
        for index in 0..self.entries.len() {
            self.entries[index].fence = self.entries[index].fence_when_loaded(turn);
            match self.entries[index].transaction.state {
                State::Decided { .. } => self.wake_by(index, turn.now),
                _ => self.schedule(turn, index),
            }
        }
    }

    fn on_image(&mut self, _: &mut Turn, _: &Image) {}

    fn next_deadline(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at)
    }

    fn on_deadline(&mut self, turn: &mut Turn) {
        for _ in 0..ALARMS_PER_TURN {
            let Some((_, id)) = self.alarms.first().filter(|(at, _)| *at <= turn.now).cloned() else { return };
            self.alarms.pop_first();
            self.on_alarm(turn, &id);
        }
    }
}
