//! The follower's side of replicating one partition from its leader.

use std::rc::Rc;

use bytes::Bytes;

use crate::model::{Offset, Timestamp};
use crate::protocol::record::{BatchHeader, CheckedBatch};
use crate::protocol::wire::replicate::{
    Ack, Batches, FollowerLogState, NO_EPOCH, NO_OFFSET, OpenStream, Report, Restart, StreamReset, Truncate, Update,
};
use crate::replica::manager::ReplicaManager;
use crate::replica::partition::{DelayedProduce, LeaderCheck, Partition, ReplicationHandle};
use crate::storage::Log;

/// No log gets this far, and no sum of offsets below it overflows.
const OFFSET_MAX: Offset = Offset(i64::MAX / 2);

enum ReceiverState {
    /// The metadata has not reached the leader's epochs yet, or another core still has the log.
    AwaitingMetadata,
    /// The leader has asked for the log state.
    LogStateRequested(Rc<Partition>),
    Copying(Rc<Partition>, LastAck),
}

/// The last ack that was sent, and the leader's log start offset.
struct LastAck {
    start: Offset,
    written: Offset,
    written_bytes: u64,
    has_readers: bool,
    leader_log_start: Offset,
}

/// A push that does not continue the follower's log. The stream is then reopened.
#[derive(Debug, thiserror::Error)]
#[error("a batch from the leader {0}")]
pub struct LogMismatch(String);

pub struct PartitionReceiver {
    open: OpenStream,
    pub handle: Rc<ReplicationHandle>,
    state: ReceiverState,
    /// Its ack is held back until the throttle allows.
    pub is_throttled: bool,
    has_refused: bool,
}

impl PartitionReceiver {
    pub fn new(open: OpenStream, handle: Rc<ReplicationHandle>) -> Self {
        handle.wake();
        Self { open, handle, state: ReceiverState::AwaitingMetadata, is_throttled: false, has_refused: false }
    }

    pub fn awaits_metadata(&self) -> bool {
        matches!(self.state, ReceiverState::AwaitingMetadata)
    }

    /// The partition, while its leader is still current.
    pub fn copying(&self) -> Option<&Rc<Partition>> {
        match &self.state {
            ReceiverState::Copying(partition, _) if self.handle.is_valid() => Some(partition),
            _ => None,
        }
    }

    pub fn on_truncate(&mut self, truncation: &Truncate) {
        // A leader of release 0.1 requests a truncation at any corruption, which may drop the last copy of a later
        // batch.
        let drops_intact = |log: &Log| {
            (log.last_epoch(), log.first_corrupt_offset()) == (Some(truncation.epoch), Some(truncation.end))
        };
        self.truncate_with(&[truncation.end], |partition| {
            !drops_intact(partition.log()) && partition.start_truncation(truncation.epoch, truncation.end)
        });
    }

    pub fn on_restart(&mut self, restart: &Restart) {
        let Restart { start, tombstones_gone_below, .. } = *restart;
        self.truncate_with(&[start, tombstones_gone_below], |partition| {
            partition.start_full_truncation(start, tombstones_gone_below)
        });
    }

    /// A replica that refuses to truncate reports itself unfit, and so leaves the ISR.
    fn truncate_with(&mut self, offsets: &[Offset], begin: impl FnOnce(&Rc<Partition>) -> bool) {
        if let Some(partition) = self.copying().cloned() {
            if !offsets.iter().all(|offset| (Offset(0)..=OFFSET_MAX).contains(offset)) || !begin(&partition) {
                self.has_refused = true;
                partition.detach(&self.handle);
            }
            self.state = ReceiverState::LogStateRequested(partition);
        }
    }

    pub fn on_update(
        &mut self,
        update: Update,
        now: Timestamp,
        delayed: &Rc<DelayedProduce>,
    ) -> Result<(), LogMismatch> {
        let (ReceiverState::Copying(partition, last_ack), Batches::Received(mut batches)) =
            (&mut self.state, update.batches)
        else {
            return Ok(());
        };
        if !self.handle.is_valid() || update.leader_epoch != partition.leader_epoch() {
            return Ok(());
        }
        partition.set_sync_below(update.offsets.fsync_below);
        while !batches.is_empty() {
            copy_next(partition, &mut batches, (self.open.producers_expired_below, now), delayed)?;
        }
        partition.on_leader_offsets(update.offsets.fully_replicated_offset, update.offsets.high_watermark);
        last_ack.leader_log_start = update.offsets.start;
        partition.follow_log_start(last_ack.leader_log_start);
        Ok(())
    }

    /// Adds what is new to the report. Returns `false` if the stream is reset.
    pub fn serve(&mut self, broker: &ReplicaManager, report: &mut Report) -> bool {
        let OpenStream { stream_id, partition: id, leader_epoch, partition_epoch, .. } = self.open;
        if self.awaits_metadata() {
            let partition = broker.partition(id);
            let leader_check = match &partition {
                Some(partition) => partition.attach_leader(&self.handle, leader_epoch, partition_epoch),
                None => LeaderCheck::Unknown,
            };
            match (leader_check, partition) {
                (LeaderCheck::Current, Some(partition)) => self.state = ReceiverState::LogStateRequested(partition),
                (LeaderCheck::Fenced, _) => return self.reset(report),
                _ => return true,
            }
        }
        match &mut self.state {
            ReceiverState::LogStateRequested(it) | ReceiverState::Copying(it, _)
                if !self.handle.is_valid() || !it.log().is_writable() =>
            {
                return self.reset(report);
            }
            // The replica's epochs are unreliable until it is repaired, so they cannot show where it has diverged.
            ReceiverState::LogStateRequested(partition) if partition.has_incomplete_state() => {
                return self.reset(report);
            }
            ReceiverState::LogStateRequested(partition) if partition.is_quiescent() => {
                let log = partition.log();
                let (start, end, written_bytes) =
                    (log.log_start_offset(), log.log_end_offset(), partition.written_bytes());
                let last_epoch = log.last_epoch().unwrap_or(NO_EPOCH);
                let corruption = log.first_corrupt_offset().filter(|_| partition.awaits_repair()).unwrap_or(NO_OFFSET);
                if partition.has_readers() {
                    self.handle.wake();
                }
                report.positions.push(FollowerLogState { stream_id, start, end, last_epoch, corruption });
                self.state = ReceiverState::Copying(
                    partition.clone(),
                    LastAck { start, written: end, written_bytes, has_readers: false, leader_log_start: start },
                );
            }
            ReceiverState::Copying(partition, last_ack) if !self.is_throttled => {
                partition.follow_log_start(last_ack.leader_log_start);
                let (start, written, written_bytes) = (
                    partition.durable_log_start().unwrap_or(last_ack.start),
                    partition.log().written(),
                    partition.written_bytes(),
                );
                let has_readers = partition.has_readers();
                if (start, written, has_readers) != (last_ack.start, last_ack.written, last_ack.has_readers) {
                    report.acks.push(Ack {
                        stream_id,
                        start,
                        written,
                        bytes: written_bytes - last_ack.written_bytes,
                        has_readers,
                    });
                    *last_ack = LastAck { start, written, written_bytes, has_readers, ..*last_ack };
                }
            }
            _ => {}
        }
        true
    }

    /// Tells the leader that the stream is dropped, and returns `false`.
    pub fn reset(&self, report: &mut Report) -> bool {
        let is_unfit = match &self.state {
            ReceiverState::LogStateRequested(it) | ReceiverState::Copying(it, _) => {
                self.has_refused || !it.log().is_writable() || it.awaits_repair()
            }
            ReceiverState::AwaitingMetadata => false,
        };
        report.resets.push(StreamReset { stream_id: self.open.stream_id, is_unfit });
        false
    }
}

impl Drop for PartitionReceiver {
    fn drop(&mut self) {
        if let ReceiverState::LogStateRequested(partition) | ReceiverState::Copying(partition, _) = &self.state {
            partition.detach(&self.handle);
        }
    }
}

fn copy_next(
    partition: &Partition,
    batches: &mut Bytes,
    (producers_expired_below, now): (Offset, Timestamp),
    delayed: &Rc<DelayedProduce>,
) -> Result<(), LogMismatch> {
    let log = partition.log();
    let header = BatchHeader::view(batches).filter(|header| header.size() <= batches.len());
    let header = header.ok_or_else(|| LogMismatch("is cut short".into()))?;
    let (base, epoch, size) = (header.base_offset(), header.leader_epoch(), header.size());
    if base != log.log_end_offset()
        || header.next_offset() > OFFSET_MAX
        || !(log.last_epoch().unwrap_or_default()..=partition.leader_epoch()).contains(&epoch)
    {
        return Err(LogMismatch(format!(
            "has offset {base} and epoch {epoch}, but the log ends at {}",
            log.log_end_offset()
        )));
    }
    // Producers that the leader has expired are expired here at once, or a long log would fill the table with them.
    let time = if base < producers_expired_below { Timestamp(0) } else { header.append_time().unwrap_or(now) };
    let batch =
        CheckedBatch::copied(batches.split_to(size)).map_err(|error| LogMismatch(format!("is invalid: {error}")))?;
    partition.append_as_follower(batch, epoch, time, delayed);
    Ok(())
}
