//! One partition on its way to one follower, as the leader sees it.

use std::collections::VecDeque;
use std::rc::Rc;

use super::backlog::{READ_BYTES, Turn};
use super::parcel::Parcel;
use crate::host::{Charge, Instant};
use crate::model::{Incarnation, Offset};
use crate::protocol::framing::Part;
use crate::protocol::wire::replicate::{
    Ack, Batches, Cut, Marks, NO_EPOCH, NOWHERE, Opening, Position, Push, Restart, Update,
};
use crate::replica::isr::Place;
use crate::replica::partition::{Partition, Tie};
use crate::storage::Reading;

/// How many bytes of one partition a follower may have been sent and not yet have written.
const WINDOW_BYTES: usize = 8 << 20;

/// A push while it is put together.
#[derive(Default)]
pub struct Draft {
    pub push: Push,
    pub parts: Vec<Part>,
    pub record_bytes: usize,
}

enum Stage {
    Closed,
    /// Something is amiss that asking again at once would not mend.
    Resting,
    /// A position is awaited. If a cut was ordered, this is where the follower's log ended before.
    Asked(Option<Offset>),
    Restarted,
    Flowing(Flow),
}

struct Flow {
    sent: Offset,
    unacked_bytes: usize,
    /// For the reads among them, each with the offset at which it ends.
    reads: VecDeque<(Offset, Charge)>,
    told: Option<Marks>,
}

/// What a feed needs of its link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// Another turn, in the next push.
    Turn,
    /// A turn among those who are behind.
    Backlog,
}

pub struct Feed {
    pub partition: Rc<Partition>,
    pub tie: Rc<Tie>,
    number: u32,
    stage: Stage,
    /// The follower's incarnation, if it has dropped its records for this feed. The leader keeps every tombstone that
    /// it needs from then on.
    rebuilt: Option<Incarnation>,
    pub turn: Turn,
}

impl Feed {
    pub fn new(partition: &Rc<Partition>, tie: Rc<Tie>, number: u32) -> Self {
        tie.ring();
        Self { partition: partition.clone(), tie, number, stage: Stage::Closed, rebuilt: None, turn: Turn::NotNeeded }
    }

    /// Whether the high watermark waits for the follower.
    pub fn is_awaited(&self) -> bool {
        self.partition.followers().is_some_and(|followers| followers.is_awaited(self.tie.peer))
    }

    /// The follower has forgotten the feed.
    pub fn on_lost(&mut self, is_unfit: bool) {
        self.partition.on_follower_lost(&self.tie, is_unfit);
        self.stage = Stage::Resting;
    }

    pub fn is_resting(&self) -> bool {
        matches!(self.stage, Stage::Resting)
    }

    pub fn reopen(&mut self) {
        self.stage = Stage::Closed;
        self.tie.ring();
    }

    /// Adds what is new to the push, up to `room` bytes.
    pub fn serve(&mut self, draft: &mut Draft, room: usize) -> Need {
        let Some(revision) = self.partition.followers().map(|followers| followers.revision()) else {
            return Need::Nothing;
        };
        let (log, is_awaited) = (self.partition.log().clone(), self.is_awaited());
        let flow = match &mut self.stage {
            Stage::Closed => {
                let (feed, leader_epoch) = (self.number, self.partition.leader_epoch());
                let forgotten_below = self.partition.producers_forgotten_below();
                draft.push.openings.push(Opening {
                    feed,
                    partition: log.id(),
                    leader_epoch,
                    revision,
                    forgotten_below,
                });
                self.stage = Stage::Asked(None);
                return Need::Nothing;
            }
            Stage::Resting | Stage::Asked(_) | Stage::Restarted => return Need::Nothing,
            Stage::Flowing(flow) => flow,
        };
        let mut parcel = Parcel::new(flow.sent, &mut draft.parts);
        let wants_more = flow.unacked_bytes < WINDOW_BYTES && flow.sent < log.end();
        let is_behind = wants_more && (self.turn != Turn::NotNeeded || !is_awaited || !parcel.add_recent(&log, room));
        let need = if is_behind {
            Need::Backlog
        } else if wants_more && parcel.next < log.end() {
            Need::Turn
        } else {
            Need::Nothing
        };
        draft.record_bytes += parcel.bytes;
        let update = self.update(parcel, None);
        draft.push.updates.extend(update);
        need
    }

    /// What to read for a follower that is behind, if it still is.
    pub fn backlog(&self, limit: usize) -> Option<Reading> {
        let (log, Stage::Flowing(flow)) = (self.partition.log(), &self.stage) else { return None };
        let from = flow.sent.max(log.start());
        self.tie.holds().then(|| Reading::new(from, log.written().max(from), limit, true))
    }

    /// Sends what was read for [`Self::backlog`], and returns its size. `from` is where the read began.
    pub fn on_read(&mut self, draft: &mut Draft, from: Offset, reading: &Reading, mut charge: Charge) -> usize {
        let (log, Stage::Flowing(flow)) = (self.partition.log().clone(), &self.stage) else { return 0 };
        self.tie.ring();
        if !self.tie.holds() || from != flow.sent.max(log.start()) {
            return 0;
        }
        let mut parcel = Parcel::new(flow.sent, &mut draft.parts);
        if let Err(start) = parcel.add_read(&log, reading) {
            self.restart(&mut draft.push, start);
            return 0;
        }
        // Under a steady load the written end is never the end, so the last stretch takes the unwritten batches along.
        if parcel.next >= log.written() && parcel.bytes < READ_BYTES {
            parcel.add_recent(&log, READ_BYTES - parcel.bytes);
        }
        let bytes = parcel.bytes;
        draft.record_bytes += bytes;
        charge.set(bytes);
        let update = self.update(parcel, Some(charge));
        draft.push.updates.extend(update);
        bytes
    }

    fn update(&mut self, parcel: Parcel<'_>, read: Option<Charge>) -> Option<Update> {
        let is_backlog = read.is_some() && !self.is_awaited();
        let (partition, Stage::Flowing(flow)) = (&self.partition, &mut self.stage) else { return None };
        let (start, high_watermark) = (partition.start(), partition.high_watermark());
        let marks =
            Marks { start, everywhere: partition.everywhere()?, high_watermark, sync_below: partition.sync_below() };
        flow.sent = parcel.next;
        flow.unacked_bytes += parcel.bytes;
        flow.reads.extend(read.filter(|_| parcel.bytes > 0).map(|charge| (parcel.next, charge)));
        (flow.told.replace(marks) != Some(marks) || parcel.bytes > 0).then(|| Update {
            feed: self.number,
            leader_epoch: partition.leader_epoch(),
            marks,
            is_backlog,
            batches: Batches::Sent(parcel.pieces),
        })
    }

    pub fn on_ack(&mut self, now: Instant, incarnation: Incarnation, ack: &Ack) {
        let Stage::Flowing(flow) = &mut self.stage else { return };
        let was_full = flow.unacked_bytes >= WINDOW_BYTES;
        flow.unacked_bytes = flow.unacked_bytes.saturating_sub(ack.bytes as usize);
        while flow.reads.pop_front_if(|(end, _)| *end <= ack.written).is_some() {}
        let place = Place { incarnation, start: ack.start, written: ack.written.min(flow.sent) };
        let has_first_reader = !self.tie.has_readers.replace(ack.has_readers) && ack.has_readers;
        self.partition.on_follower_place(now, &self.tie, place);
        if was_full || has_first_reader {
            self.tie.ring();
        }
    }

    /// Decides whether the follower's log can be continued. Two logs that have the same epoch at an offset are equal
    /// up to there, because an epoch has one leader, which assigns each offset once.
    pub fn on_position(&mut self, now: Instant, incarnation: Incarnation, position: &Position, push: &mut Push) {
        let before_cut = match self.stage {
            Stage::Asked(before_cut) if self.tie.holds() => before_cut,
            Stage::Restarted if self.tie.holds() => {
                self.rebuilt = Some(incarnation).filter(|_| position.last_epoch == NO_EPOCH);
                None
            }
            _ => return,
        };
        let (log, &Position { start, end, last_epoch, damage, .. }) = (self.partition.log().clone(), position);
        let is_blank = last_epoch == NO_EPOCH;
        let ours = log.epoch_at(Offset(end.0.saturating_sub(1)));
        let matches = (Offset(0)..=log.end()).contains(&end) && (is_blank || ours == Some(last_epoch));
        let may_lack_tombstones = end < log.tombstones_gone_below() && self.rebuilt != Some(incarnation);
        if self.partition.lacks_state() {
            // Its own epochs are uncertain until it is repaired.
            self.on_lost(false);
        } else if damage != NOWHERE && matches {
            self.on_lost(true);
        } else if matches && !may_lack_tombstones {
            self.stage = Stage::Flowing(Flow { sent: end, unacked_bytes: 0, reads: VecDeque::new(), told: None });
            self.partition.on_follower_place(now, &self.tie, Place { incarnation, start, written: end });
            self.tie.ring();
        } else if let Some((epoch, its_end)) = self.partition.end_of_epoch(last_epoch)
            && !(matches || is_blank || before_cut == Some(end) || (ours.is_none() && end <= log.start()))
        {
            self.cut(push, Cut { feed: self.number, epoch, end: its_end }, end);
        } else {
            self.restart(push, log.start());
        }
    }

    fn cut(&mut self, push: &mut Push, cut: Cut, end: Offset) {
        self.partition.on_follower_lost(&self.tie, false);
        push.cuts.push(cut);
        // It may cut off tombstones that the leader has removed since the rebuild.
        self.rebuilt = None;
        self.stage = Stage::Asked(Some(end));
    }

    fn restart(&mut self, push: &mut Push, start: Offset) {
        self.partition.on_follower_lost(&self.tie, false);
        let tombstones_gone_below = self.partition.log().tombstones_gone_below();
        push.restarts.push(Restart { feed: self.number, start, tombstones_gone_below });
        self.stage = Stage::Restarted;
    }
}
