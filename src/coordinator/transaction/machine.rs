//! The state machine for one partition of `__transaction_state`. It logs the transitions that `rules` decides, runs the
//! timeouts, and queues each prepared transaction for its markers once it is committed.

use std::rc::Rc;
use std::time::Duration;

use super::completion::{Completion, CompletionGuard, PreparedTxn};
use super::connections::{ConnectionFence, ConnectionId};
use super::rules::{ProducerIdAndEpoch, Transaction, TxnResult, TxnState};
use super::shared::TxnShared;
use super::{TxnError, stored};
use crate::cluster::metadata::{Image, TRANSACTIONS_TOPIC};
use crate::coordinator::rpc::MarkerWrite;
use crate::coordinator::runtime::{
    CoordinatorLimits, CoordinatorOp, CoordinatorStateMachine, CoordinatorUnavailable, Growth, Timers,
};
use crate::host::{Charge, Instant};
use crate::model::{Dense, Map, PartitionId, ProducerId, Timestamp, dense_entry_bytes};
use crate::protocol::record::Marker;
use crate::protocol::wire::DecodeError;

/// The memory charged for an id besides its text. The last term is for the text's reference counts and padding.
const ENTRY_BYTES: usize = dense_entry_bytes::<Rc<str>, TxnEntry>() + 24;
/// The key of the timer at which idle ids expire. They have no timers of their own. No client has the empty id.
const EXPIRY_KEY: &str = "";
/// A partition is listed in the entry, in its [`PreparedTxn`], and in the RPC request built from that.
const PARTITION_BYTES: usize = 4 * size_of::<PartitionId>();
/// Work that is due is postponed by this much while the log rejects writes.
const UNWRITABLE_BACKOFF: Duration = Duration::from_millis(500);

struct TxnEntry {
    transaction: Transaction,
    updated: Timestamp,
    /// When an open transaction times out, or an idle id expires.
    due: Instant,
    /// Present while the transaction's markers are being written.
    completing: Option<CompletionGuard>,
    fence: ConnectionFence,
}

impl TxnEntry {
    fn fence_when_loaded(&self, op: &CoordinatorOp) -> ConnectionFence {
        let ended = match self.transaction.state {
            TxnState::Ongoing(_) => self.transaction.started,
            TxnState::Prepare { txn_result, .. } | TxnState::Complete(txn_result) if !txn_result.is_v2 => self.updated,
            _ => return ConnectionFence::default(),
        };
        let uptime = op.now - Instant::default();
        ConnectionFence::loaded(Instant::default() + uptime.saturating_sub(op.wall_time.since(ended)))
    }
}

pub struct Transactions {
    shared: Rc<TxnShared>,
    entries: Map<Rc<str>, TxnEntry>,
    timers: Timers,
    expiry_key: Rc<str>,
    /// For all entries.
    memory: Charge,
}

fn bytes_of(id: &str, transaction: &Transaction) -> usize {
    let timer = if transaction.is_idle() { 0 } else { Timers::BYTES };
    ENTRY_BYTES + id.len() + timer + transaction.partitions().len() * PARTITION_BYTES
}

/// Holds the operation's reply until a write is committed, which is the only proof that no other coordinator has taken
/// over.
pub fn confirm_leadership(op: &mut CoordinatorOp) -> Result<(), TxnError> {
    op.max_batch_bytes.ok_or(CoordinatorUnavailable::Storage)?;
    // No client has the empty id.
    op.log(&stored::encode_key(""), None);
    Ok(())
}

impl Transactions {
    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.entries.get(id).map(|entry| &entry.transaction)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.entries.iter().map(|(id, entry)| (&**id, &entry.transaction))
    }

    /// The completion to wait for after [`TxnError::Completing`].
    pub fn completion(&self, id: &str) -> Option<Completion> {
        self.entries.get(id)?.completing.as_ref().map(CompletionGuard::completion)
    }

    pub fn init(
        &mut self,
        op: &mut CoordinatorOp,
        id: &str,
        claimed: Option<ProducerIdAndEpoch>,
        timeout: Duration,
        fresh: Option<ProducerId>,
        connection: ConnectionId,
    ) -> Result<ProducerIdAndEpoch, TxnError> {
        let next = match self.get(id) {
            Some(known) => known.init(claimed, timeout, fresh)?,
            None => {
                self.shared.limits().check(
                    op.now,
                    id,
                    (Growth::NewEntry, ENTRY_BYTES + id.len()),
                    TxnError::MemoryFull,
                )?;
                Transaction::new(claimed, timeout, fresh)?
            }
        };
        let fence = self.fence(id).init(connection)?;
        let result = if next.state == TxnState::Empty { Ok(next.current) } else { Err(TxnError::Completing) };
        self.write(op, id, next)?;
        self.entries[id].fence = fence;
        result
    }

    pub fn add(
        &mut self,
        op: &mut CoordinatorOp,
        id: &str,
        claimed: ProducerIdAndEpoch,
        added: &[PartitionId],
        connection: Option<ConnectionId>,
    ) -> Result<(), TxnError> {
        let known = self.known(id)?;
        let next = known.add(claimed, added, op.wall_time)?;
        connection.map_or(Ok(()), |connection| self.fence(id).check(connection))?;
        let Some(next) = next else { return Ok(()) };
        let growth = bytes_of(id, &next) - bytes_of(id, known);
        self.shared.limits().check(op.now, id, (Growth::Existing, growth), TxnError::MemoryFull)?;
        self.write(op, id, next)
    }

    /// Whether each partition is in the open transaction. A stale `true` would let a late batch in after its marker.
    pub fn verify(
        &self,
        op: &mut CoordinatorOp,
        id: &str,
        claimed: ProducerIdAndEpoch,
        partitions: &[PartitionId],
    ) -> Result<Vec<bool>, TxnError> {
        let open = self.known(id)?.writable_partitions(claimed)?;
        confirm_leadership(op)?;
        Ok(partitions.iter().map(|partition| open.binary_search(partition).is_ok()).collect())
    }

    /// Returns the producer id and epoch for the next transaction.
    pub fn end(
        &mut self,
        op: &mut CoordinatorOp,
        id: &str,
        claimed: ProducerIdAndEpoch,
        txn_result: TxnResult,
        fresh: Option<ProducerId>,
        connection: ConnectionId,
    ) -> Result<ProducerIdAndEpoch, TxnError> {
        let known = self.known(id)?;
        let next = known.end(claimed, txn_result, op.wall_time, fresh)?;
        let current = next.as_ref().unwrap_or(known).current;
        // Under transaction version 2, the epoch identifies a late request.
        let fence = if txn_result.is_v2 { self.fence(id) } else { self.fence(id).end(connection, op.now)? };
        match next {
            Some(next) => self.write(op, id, next)?,
            // A deposed coordinator could mistake the end of a transaction that it never saw for a retry.
            None => confirm_leadership(op)?,
        }
        self.entries[id].fence = fence;
        Ok(current)
    }

    /// Called when all of the transaction's markers are committed.
    pub fn complete(&mut self, op: &mut CoordinatorOp, txn: &PreparedTxn) -> Result<(), TxnError> {
        if txn.completion.is_done() {
            return Ok(());
        }
        self.write(op, &txn.id, self.known(&txn.id)?.completed())
    }

    /// Whether each producer has a transaction here that will send a marker to its partition.
    pub fn knows(
        &self,
        op: &mut CoordinatorOp,
        candidates: &[(ProducerId, PartitionId)],
    ) -> Result<Vec<bool>, TxnError> {
        confirm_leadership(op)?;
        let open = self.iter().filter(|(_, transaction)| !transaction.partitions().is_empty());
        let open: Map<_, _> = open.map(|(_, it)| (it.marker_producer().producer, it.partitions())).collect();
        let is_known = |(producer, id): &_| open.get(producer).is_some_and(|open| open.binary_search(id).is_ok());
        Ok(candidates.iter().map(is_known).collect())
    }

    fn fence(&self, id: &str) -> ConnectionFence {
        self.entries.get(id).map(|entry| entry.fence).unwrap_or_default()
    }

    fn known(&self, id: &str) -> Result<&Transaction, TxnError> {
        self.get(id).ok_or(TxnError::WrongProducer)
    }

    /// Logs the next state, and acts on it.
    fn write(&mut self, op: &mut CoordinatorOp, id: &str, next: Transaction) -> Result<(), TxnError> {
        let room = op.max_batch_bytes.ok_or(CoordinatorUnavailable::Storage)?;
        let (key, value) = (stored::encode_key(id), next.encode(&op.image, op.wall_time));
        if matches!(next.state, TxnState::Ongoing(_)) && key.len() + value.len() > room {
            return Err(TxnError::TooLarge);
        }
        op.log(&key, Some(&value));
        // Fsync the partition list too: losing a partition from it would make the commit partial.
        let must_fsync = self.shared.any_needs_fsync(&op.image, next.partitions());
        if must_fsync {
            op.require_fsync();
        }
        let index = self.store(id, next, op.wall_time);
        self.schedule(op, index);
        self.queue_markers(op, index, must_fsync);
        Ok(())
    }

    fn store(&mut self, id: &str, transaction: Transaction, updated: Timestamp) -> usize {
        let bytes = self.memory.amount() + bytes_of(id, &transaction);
        if let Some((index, _, entry)) = self.entries.get_full_mut(id) {
            self.memory.set(bytes - bytes_of(id, &entry.transaction));
            (entry.transaction, entry.updated, entry.completing) = (transaction, updated, None);
            return index;
        }
        self.memory.set(bytes);
        let entry = TxnEntry {
            transaction,
            updated,
            due: Instant::default(),
            completing: None,
            fence: ConnectionFence::default(),
        };
        self.entries.reserve_one();
        self.entries.insert_full(id.into(), entry).0
    }

    fn remove(&mut self, id: &str) {
        if let Some(entry) = self.entries.swap_remove(id) {
            self.memory.set(self.memory.amount() - bytes_of(id, &entry.transaction));
            self.entries.trim();
        }
    }

    /// Queues the markers to be written once the prepare record is committed.
    fn queue_markers(&mut self, op: &mut CoordinatorOp, index: usize, must_fsync: bool) {
        let (id, entry) = self.entries.get_index_mut(index).expect("it was just stored");
        let TxnState::Prepare { txn_result, marker_producer, partitions } = &entry.transaction.state else { return };
        let (ProducerIdAndEpoch { producer, epoch }, TxnResult { is_commit, is_v2 }) = (*marker_producer, *txn_result);
        let marker = Marker { producer, epoch, is_commit, coordinator_epoch: op.leader_epoch.0 };
        let txn = PreparedTxn {
            id: id.clone(),
            marker: MarkerWrite { marker, is_v2, must_fsync },
            partitions: partitions.clone(),
            completion: entry.completing.insert(CompletionGuard::default()).completion(),
        };
        let shared = self.shared.clone();
        op.on_commit(move || shared.prepared.push(txn));
    }

    fn schedule(&mut self, op: &CoordinatorOp, index: usize) {
        let (entry, config) = (&mut self.entries[index], self.shared.config());
        let after = |since, span: Duration| op.now + span.saturating_sub(op.wall_time.since(since));
        entry.due = match entry.transaction.state {
            TxnState::Ongoing(_) => after(entry.transaction.started, entry.transaction.timeout),
            TxnState::Prepare { .. } => return,
            TxnState::Empty | TxnState::Complete(_) => {
                round_up(after(entry.updated, config.id_expiration), config.id_expiration_check_interval)
            }
        };
        self.wake_when_due(index);
    }

    fn wake_when_due(&mut self, index: usize) {
        let (id, entry) = self.entries.get_index(index).expect("the index is current");
        if entry.transaction.is_idle() {
            self.timers.cancel(id);
            self.timers.wake_by(&self.expiry_key, entry.due);
        } else {
            self.timers.wake_by(id, entry.due);
        }
    }

    /// Sets a timer for each idle id that has expired, so that the runtime removes them a few at a time. It runs at
    /// most once per check interval, because expiry times are rounded to that.
    fn find_expired(&mut self, now: Instant) {
        let (idle, mut next) = (self.entries.iter().filter(|(_, entry)| entry.transaction.is_idle()), None);
        for (id, entry) in idle {
            if entry.due <= now {
                self.timers.wake_by(id, now);
            } else {
                next = Some(entry.due.min(next.unwrap_or(entry.due)));
            }
        }
        next.into_iter().for_each(|next| self.timers.wake_by(&self.expiry_key, next));
    }

    fn wake_by(&mut self, index: usize, at: Instant) {
        let (id, _) = self.entries.get_index(index).expect("the index is current");
        self.timers.wake_by(id, at);
    }
}

/// Rounds up so that ids expire in batches, and share a write.
fn round_up(at: Instant, step: Duration) -> Instant {
    let beyond = (at - Instant::default()).as_nanos() % step.as_nanos();
    at + (step - Duration::from_nanos(beyond as u64))
}

impl CoordinatorStateMachine for Transactions {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    const TIMERS_PER_YIELD: usize = 64;
    type Shared = TxnShared;

    fn new(shared: &Rc<TxnShared>) -> Self {
        let (expiry_key, memory) = (EXPIRY_KEY.into(), shared.limits().memory().charge(0));
        Self { shared: shared.clone(), entries: Map::default(), timers: Timers::default(), expiry_key, memory }
    }

    fn limits(shared: &TxnShared) -> &CoordinatorLimits {
        shared.limits()
    }

    fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), DecodeError> {
        let Some(id) = stored::decode_key(key)?.filter(|id| id != EXPIRY_KEY) else { return Ok(()) };
        match value.map(Transaction::decode).transpose()?.flatten() {
            Some((transaction, updated)) => _ = self.store(&id, transaction, updated),
            None => self.remove(&id),
        }
        Ok(())
    }

    fn on_loaded(&mut self, op: &mut CoordinatorOp) {
        for index in 0..self.entries.len() {
            self.entries[index].fence = self.entries[index].fence_when_loaded(op);
            match self.entries[index].transaction.state {
                TxnState::Prepare { .. } => self.wake_by(index, op.now),
                _ => self.schedule(op, index),
            }
        }
    }

    fn on_image(&mut self, _: &mut CoordinatorOp, _: &Image) {}

    fn timers(&mut self) -> &mut Timers {
        &mut self.timers
    }

    fn on_timer(&mut self, op: &mut CoordinatorOp, id: &str) {
        if id == EXPIRY_KEY {
            return self.find_expired(op.now);
        }
        let (index, _, entry) = self.entries.get_full(id).expect("a timer has its entry");
        let next = match entry.transaction.state {
            TxnState::Prepare { .. } if entry.completing.is_some() => return,
            _ if op.max_batch_bytes.is_none() => return self.wake_by(index, op.now + UNWRITABLE_BACKOFF),
            // Log an earlier coordinator's prepare record again, because it may have died before the fsync.
            TxnState::Prepare { .. } => entry.transaction.clone(),
            _ if op.now < entry.due => return self.wake_when_due(index),
            TxnState::Ongoing(_) => {
                tracing::info!("the transaction of {id:.200} is aborted, because it has timed out");
                entry.transaction.timed_out()
            }
            TxnState::Empty | TxnState::Complete(_) => {
                op.log(&stored::encode_key(id), None);
                return self.remove(id);
            }
        };
        self.write(op, id, next).expect("the log has room, and only an open transaction can be too large");
    }
}
