//! One partition on its way from its leader, as the follower sees it.

use std::rc::Rc;

use bytes::Bytes;

use crate::model::{Offset, Timestamp};
use crate::protocol::record::{BatchHeader, CheckedBatch};
use crate::protocol::wire::replicate::{
    Ack, Batches, Cut, Loss, NO_EPOCH, NOWHERE, Opening, Position, Report, Restart, Update,
};
use crate::replica::manager::Broker;
use crate::replica::partition::{Allegiance, Partition, Receipt, Tie};
use crate::storage::Log;

/// No log gets this far, and no sum of offsets below it overflows.
const OFFSET_MAX: Offset = Offset(i64::MAX / 2);

enum Stage {
    /// The metadata has not come as far as the leader's, or the log is still with another core.
    Awaited,
    /// The leader wants a position.
    Asked(Rc<Partition>),
    Copying(Rc<Partition>, Told),
}

/// The last ack, and the leader's start.
struct Told {
    start: Offset,
    written: Offset,
    written_bytes: u64,
    has_readers: bool,
    leaders_start: Offset,
}

/// A push that does not fit the follower's log. The feed is opened anew.
#[derive(Debug, thiserror::Error)]
#[error("a batch from the leader {0}")]
pub struct Misfit(String);

pub struct Tributary {
    opening: Opening,
    pub tie: Rc<Tie>,
    stage: Stage,
    /// Its ack is held back until the throttle allows.
    pub is_held: bool,
    has_refused: bool,
}

impl Tributary {
    pub fn new(opening: Opening, tie: Rc<Tie>) -> Self {
        tie.ring();
        Self { opening, tie, stage: Stage::Awaited, is_held: false, has_refused: false }
    }

    pub fn is_awaited(&self) -> bool {
        matches!(self.stage, Stage::Awaited)
    }

    /// The partition, while the leader's word counts.
    pub fn copying(&self) -> Option<&Rc<Partition>> {
        match &self.stage {
            Stage::Copying(partition, _) if self.tie.holds() => Some(partition),
            _ => None,
        }
    }

    pub fn on_cut(&mut self, cut: &Cut) {
        // A leader of release 0.1 orders a cut at any corruption, which may drop the last copy of a later batch.
        let drops_intact = |log: &Log| (log.last_epoch(), log.damage()) == (Some(cut.epoch), Some(cut.end));
        self.reshape(&[cut.end], |partition| !drops_intact(partition.log()) && partition.cut(cut.epoch, cut.end));
    }

    pub fn on_restart(&mut self, restart: &Restart) {
        let Restart { start, tombstones_gone_below, .. } = *restart;
        self.reshape(&[start, tombstones_gone_below], |partition| partition.restart_at(start, tombstones_gone_below));
    }

    /// A replica that will not obey counts as unfit, and so leaves the ISR.
    fn reshape(&mut self, offsets: &[Offset], begin: impl FnOnce(&Rc<Partition>) -> bool) {
        if let Some(partition) = self.copying().cloned() {
            if !offsets.iter().all(|offset| (Offset(0)..=OFFSET_MAX).contains(offset)) || !begin(&partition) {
                self.has_refused = true;
                partition.untie(&self.tie);
            }
            self.stage = Stage::Asked(partition);
        }
    }

    pub fn on_update(&mut self, update: Update, now: Timestamp, receipt: &Rc<Receipt>) -> Result<(), Misfit> {
        let (Stage::Copying(partition, told), Batches::Received(mut batches)) = (&mut self.stage, update.batches)
        else {
            return Ok(());
        };
        if !self.tie.holds() || update.leader_epoch != partition.leader_epoch() {
            return Ok(());
        }
        partition.follow_syncs(update.marks.sync_below);
        while !batches.is_empty() {
            copy_next(partition, &mut batches, (self.opening.forgotten_below, now), receipt)?;
        }
        partition.on_leaders_marks(update.marks.everywhere, update.marks.high_watermark);
        told.leaders_start = update.marks.start;
        partition.follow_start(told.leaders_start);
        Ok(())
    }

    /// Adds what is new to the report. Returns false if the feed is lost.
    pub fn serve(&mut self, broker: &Broker, report: &mut Report) -> bool {
        let Opening { feed, partition: id, leader_epoch, revision, .. } = self.opening;
        if self.is_awaited() {
            let partition = broker.partition(id);
            let allegiance = match &partition {
                Some(partition) => partition.tie_leader(&self.tie, leader_epoch, revision),
                None => Allegiance::NotYet,
            };
            match (allegiance, partition) {
                (Allegiance::Given, Some(partition)) => self.stage = Stage::Asked(partition),
                (Allegiance::Over, _) => return self.lose(report),
                _ => return true,
            }
        }
        match &mut self.stage {
            Stage::Asked(it) | Stage::Copying(it, _) if !self.tie.holds() || !it.log().is_writable() => {
                return self.lose(report);
            }
            // Its epochs are uncertain until it is repaired, so they say nothing about where it has diverged.
            Stage::Asked(partition) if partition.lacks_state() => return self.lose(report),
            Stage::Asked(partition) if partition.is_at_rest() => {
                let log = partition.log();
                let (start, end, written_bytes) = (log.start(), log.end(), partition.written_bytes());
                let last_epoch = log.last_epoch().unwrap_or(NO_EPOCH);
                let damage = log.damage().filter(|_| partition.awaits_repair()).unwrap_or(NOWHERE);
                if partition.has_readers() {
                    self.tie.ring();
                }
                report.positions.push(Position { feed, start, end, last_epoch, damage });
                self.stage = Stage::Copying(
                    partition.clone(),
                    Told { start, written: end, written_bytes, has_readers: false, leaders_start: start },
                );
            }
            Stage::Copying(partition, told) if !self.is_held => {
                partition.follow_start(told.leaders_start);
                let (start, written, written_bytes) = (
                    partition.recorded_start().unwrap_or(told.start),
                    partition.log().written(),
                    partition.written_bytes(),
                );
                let has_readers = partition.has_readers();
                if (start, written, has_readers) != (told.start, told.written, told.has_readers) {
                    report.acks.push(Ack {
                        feed,
                        start,
                        written,
                        bytes: written_bytes - told.written_bytes,
                        has_readers,
                    });
                    *told = Told { start, written, written_bytes, has_readers, ..*told };
                }
            }
            _ => {}
        }
        true
    }

    /// Tells the leader that the feed is forgotten, and returns false.
    pub fn lose(&self, report: &mut Report) -> bool {
        let is_unfit = match &self.stage {
            Stage::Asked(it) | Stage::Copying(it, _) => {
                self.has_refused || !it.log().is_writable() || it.awaits_repair()
            }
            Stage::Awaited => false,
        };
        report.losses.push(Loss { feed: self.opening.feed, is_unfit });
        false
    }
}

impl Drop for Tributary {
    fn drop(&mut self) {
        if let Stage::Asked(partition) | Stage::Copying(partition, _) = &self.stage {
            partition.untie(&self.tie);
        }
    }
}

fn copy_next(
    partition: &Partition,
    batches: &mut Bytes,
    (forgotten_below, now): (Offset, Timestamp),
    receipt: &Rc<Receipt>,
) -> Result<(), Misfit> {
    let log = partition.log();
    let header = BatchHeader::view(batches).filter(|header| header.size() <= batches.len());
    let header = header.ok_or_else(|| Misfit("is cut short".into()))?;
    let (base, epoch, size) = (header.base_offset(), header.leader_epoch(), header.size());
    if base != log.end()
        || header.next_offset() > OFFSET_MAX
        || !(log.last_epoch().unwrap_or_default()..=partition.leader_epoch()).contains(&epoch)
    {
        return Err(Misfit(format!("has offset {base} and epoch {epoch}, but the log ends at {}", log.end())));
    }
    // Producers that the leader has forgotten expire at once, or a long log would fill the table with them.
    let time = if base < forgotten_below { Timestamp(0) } else { header.append_time().unwrap_or(now) };
    let batch = CheckedBatch::copied(batches.split_to(size)).map_err(|flaw| Misfit(format!("is unsound: {flaw}")))?;
    partition.copy(batch, epoch, time, receipt);
    Ok(())
}
