//! The leader's side of replicating one partition to one follower.

use std::collections::VecDeque;
use std::rc::Rc;

use super::backlog::{READ_BYTES, ReadState};
use super::batch_span::BatchSpan;
use crate::host::{Charge, Instant};
use crate::model::{BrokerEpoch, Offset};
use crate::protocol::framing::Part;
use crate::protocol::wire::replicate::{
    Ack, Batches, FollowerLogState, LeaderOffsets, NO_EPOCH, NO_OFFSET, OpenStream, Push, Restart, Truncate, Update,
};
use crate::replica::isr::FollowerPosition;
use crate::replica::partition::{Partition, ReplicationHandle};
use crate::storage::ReadCursor;

/// The send window: the most bytes of one partition that may be sent but not yet written by the follower.
const WINDOW_BYTES: usize = 8 << 20;

/// A push that is being built.
#[derive(Default)]
pub struct PushBuilder {
    pub push: Push,
    pub parts: Vec<Part>,
    pub record_bytes: usize,
}

enum SenderState {
    Closed,
    /// Something is wrong that an immediate retry would not fix.
    BackingOff,
    /// Waits for the follower's log state. After a truncation, this holds where its log ended before.
    AwaitingLogState(Option<Offset>),
    Restarted,
    Streaming(SendWindow),
}

struct SendWindow {
    sent: Offset,
    unacked_bytes: usize,
    /// The charges of unacknowledged backlog reads, each with the offset at which it ends.
    reads: VecDeque<(Offset, Charge)>,
    last_offsets: Option<LeaderOffsets>,
}

/// What a sender needs next from its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NextAction {
    Nothing,
    /// To be served again in the next push.
    NextPush,
    /// A backlog read.
    Backlog,
}

pub struct PartitionSender {
    pub partition: Rc<Partition>,
    pub handle: Rc<ReplicationHandle>,
    stream_id: u32,
    state: SenderState,
    /// The follower's broker epoch, if it has deleted its log to rebuild it through this stream. The leader then keeps
    /// every tombstone that it needs.
    rebuilt: Option<BrokerEpoch>,
    pub read_state: ReadState,
}

impl PartitionSender {
    pub fn new(partition: &Rc<Partition>, handle: Rc<ReplicationHandle>, stream_id: u32) -> Self {
        handle.wake();
        Self {
            partition: partition.clone(),
            handle,
            stream_id,
            state: SenderState::Closed,
            rebuilt: None,
            read_state: ReadState::NotNeeded,
        }
    }

    /// Whether the high watermark waits for the follower.
    pub fn is_awaited(&self) -> bool {
        self.partition.followers().is_some_and(|followers| followers.is_awaited(self.handle.peer))
    }

    /// Called when the follower has dropped the stream.
    pub fn on_reset(&mut self, is_unfit: bool) {
        self.partition.on_follower_disconnected(&self.handle, is_unfit);
        self.state = SenderState::BackingOff;
    }

    pub fn is_backing_off(&self) -> bool {
        matches!(self.state, SenderState::BackingOff)
    }

    pub fn reopen(&mut self) {
        self.state = SenderState::Closed;
        self.handle.wake();
    }

    /// Adds what is new to the push, up to `room` bytes.
    pub fn serve(&mut self, builder: &mut PushBuilder, room: usize) -> NextAction {
        let Some(partition_epoch) = self.partition.followers().map(|followers| followers.partition_epoch()) else {
            return NextAction::Nothing;
        };
        let (log, is_awaited) = (self.partition.log().clone(), self.is_awaited());
        let window = match &mut self.state {
            SenderState::Closed => {
                let (stream_id, leader_epoch) = (self.stream_id, self.partition.leader_epoch());
                let producers_expired_below = self.partition.oldest_producer_batch();
                builder.push.opens.push(OpenStream {
                    stream_id,
                    partition: log.id(),
                    leader_epoch,
                    partition_epoch,
                    producers_expired_below,
                });
                self.state = SenderState::AwaitingLogState(None);
                return NextAction::Nothing;
            }
            SenderState::BackingOff | SenderState::AwaitingLogState(_) | SenderState::Restarted => {
                return NextAction::Nothing;
            }
            SenderState::Streaming(window) => window,
        };
        let mut span = BatchSpan::new(window.sent, &mut builder.parts);
        let wants_more = window.unacked_bytes < WINDOW_BYTES && window.sent < log.log_end_offset();
        let is_behind =
            wants_more && (self.read_state != ReadState::NotNeeded || !is_awaited || !span.add_recent(&log, room));
        let need = if is_behind {
            NextAction::Backlog
        } else if wants_more && span.next < log.log_end_offset() {
            NextAction::NextPush
        } else {
            NextAction::Nothing
        };
        builder.record_bytes += span.bytes;
        let update = self.update(span, None);
        builder.push.updates.extend(update);
        need
    }

    /// The read for a follower that is behind, if it still is.
    pub fn backlog(&self, limit: usize) -> Option<ReadCursor> {
        let (log, SenderState::Streaming(window)) = (self.partition.log(), &self.state) else { return None };
        let from = window.sent.max(log.log_start_offset());
        self.handle.is_valid().then(|| ReadCursor::new(from, log.written().max(from), limit, true))
    }

    /// Sends what was read for [`Self::backlog`], and returns its size. `from` is where the read began.
    pub fn on_read(
        &mut self,
        builder: &mut PushBuilder,
        from: Offset,
        reading: &ReadCursor,
        mut charge: Charge,
    ) -> usize {
        let (log, SenderState::Streaming(window)) = (self.partition.log().clone(), &self.state) else { return 0 };
        self.handle.wake();
        if !self.handle.is_valid() || from != window.sent.max(log.log_start_offset()) {
            return 0;
        }
        let mut span = BatchSpan::new(window.sent, &mut builder.parts);
        if let Err(start) = span.add_read(&log, reading) {
            self.restart(&mut builder.push, start);
            return 0;
        }
        // Under steady load the written end always trails the log end offset, so the last read also takes the unwritten
        // batches.
        if span.next >= log.written() && span.bytes < READ_BYTES {
            span.add_recent(&log, READ_BYTES - span.bytes);
        }
        let bytes = span.bytes;
        builder.record_bytes += bytes;
        charge.set(bytes);
        let update = self.update(span, Some(charge));
        builder.push.updates.extend(update);
        bytes
    }

    fn update(&mut self, span: BatchSpan<'_>, read: Option<Charge>) -> Option<Update> {
        let is_backlog = read.is_some() && !self.is_awaited();
        let (partition, SenderState::Streaming(window)) = (&self.partition, &mut self.state) else { return None };
        let (start, high_watermark) = (partition.log_start_offset(), partition.high_watermark());
        let offsets = LeaderOffsets {
            start,
            fully_replicated_offset: partition.fully_replicated_offset()?,
            high_watermark,
            fsync_below: partition.sync_below(),
        };
        window.sent = span.next;
        window.unacked_bytes += span.bytes;
        window.reads.extend(read.filter(|_| span.bytes > 0).map(|charge| (span.next, charge)));
        (window.last_offsets.replace(offsets) != Some(offsets) || span.bytes > 0).then(|| Update {
            stream_id: self.stream_id,
            leader_epoch: partition.leader_epoch(),
            offsets,
            is_backlog,
            batches: Batches::Sent(span.pieces),
        })
    }

    pub fn on_ack(&mut self, now: Instant, broker_epoch: BrokerEpoch, ack: &Ack) {
        let SenderState::Streaming(window) = &mut self.state else { return };
        let was_full = window.unacked_bytes >= WINDOW_BYTES;
        window.unacked_bytes = window.unacked_bytes.saturating_sub(ack.bytes as usize);
        while window.reads.pop_front_if(|(end, _)| *end <= ack.written).is_some() {}
        let position = FollowerPosition { broker_epoch, start: ack.start, written: ack.written.min(window.sent) };
        let has_first_reader = !self.handle.has_readers.replace(ack.has_readers) && ack.has_readers;
        self.partition.on_follower_position(now, &self.handle, position);
        if was_full || has_first_reader {
            self.handle.wake();
        }
    }

    /// Decides whether the follower's log can be continued. Two logs that have the same epoch at an offset are equal
    /// up to there, because an epoch has one leader, which assigns each offset once.
    pub fn on_log_state(
        &mut self,
        now: Instant,
        broker_epoch: BrokerEpoch,
        log_state: &FollowerLogState,
        push: &mut Push,
    ) {
        let end_before_truncation = match self.state {
            SenderState::AwaitingLogState(end_before_truncation) if self.handle.is_valid() => end_before_truncation,
            SenderState::Restarted if self.handle.is_valid() => {
                self.rebuilt = Some(broker_epoch).filter(|_| log_state.last_epoch == NO_EPOCH);
                None
            }
            _ => return,
        };
        let (log, &FollowerLogState { start, end, last_epoch, corruption, .. }) =
            (self.partition.log().clone(), log_state);
        let is_blank = last_epoch == NO_EPOCH;
        let ours = log.epoch_at(Offset(end.0.saturating_sub(1)));
        let matches = (Offset(0)..=log.log_end_offset()).contains(&end) && (is_blank || ours == Some(last_epoch));
        let may_lack_tombstones = end < log.tombstones_gone_below() && self.rebuilt != Some(broker_epoch);
        if self.partition.has_incomplete_state() {
            // The leader's own epochs are unreliable until it is repaired.
            self.on_reset(false);
        } else if corruption != NO_OFFSET && matches {
            self.on_reset(true);
        } else if matches && !may_lack_tombstones {
            self.state = SenderState::Streaming(SendWindow {
                sent: end,
                unacked_bytes: 0,
                reads: VecDeque::new(),
                last_offsets: None,
            });
            self.partition.on_follower_position(
                now,
                &self.handle,
                FollowerPosition { broker_epoch, start, written: end },
            );
            self.handle.wake();
        } else if let Some((epoch, its_end)) = self.partition.end_of_epoch(last_epoch)
            && !(matches
                || is_blank
                || end_before_truncation == Some(end)
                || (ours.is_none() && end <= log.log_start_offset()))
        {
            self.truncate(push, Truncate { stream_id: self.stream_id, epoch, end: its_end }, end);
        } else {
            self.restart(push, log.log_start_offset());
        }
    }

    fn truncate(&mut self, push: &mut Push, truncate: Truncate, end: Offset) {
        self.partition.on_follower_disconnected(&self.handle, false);
        push.truncations.push(truncate);
        // The truncation may drop tombstones that the leader has removed since the rebuild.
        self.rebuilt = None;
        self.state = SenderState::AwaitingLogState(Some(end));
    }

    fn restart(&mut self, push: &mut Push, start: Offset) {
        self.partition.on_follower_disconnected(&self.handle, false);
        let tombstones_gone_below = self.partition.log().tombstones_gone_below();
        push.restarts.push(Restart { stream_id: self.stream_id, start, tombstones_gone_below });
        self.state = SenderState::Restarted;
    }
}
