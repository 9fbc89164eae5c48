//! Compaction's reading and writing. It runs beside the shard, shares nothing with the log, and changes none of its files.
//!
//! First it learns the last offset of each key in the dirty part of the log, as far as its memory goes. Then it rewrites
//! the log up to there, a group of segments at a time.

mod keys;
mod output;
mod transactions;

use std::io;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use self::keys::Keys;
pub use self::output::Output;
use self::transactions::{Fate, Outcomes};
pub use self::transactions::{MarkerRules, Survivors};
use super::epochs::Epochs;
use super::index::Index;
use super::pacer::Pacer;
use super::scan::{Flaw, Scanner};
use super::{Aborted, ReadError, layout};
use crate::host::{Haste, Host, Open, Slice, Stalled, at_path};
use crate::model::{Levels, Offset, Set, Timestamp};
use crate::protocol::record::{self, BatchHeader, Marker, Record, Retained};

/// The size of a read or a write. Another topic's write may have to wait for one of them.
const STEP_BYTES: usize = 128 << 10;

/// A gentle compaction gives up once it is this far behind the slowest pace that a CPU with idle time would allow.
const STARVED_AFTER: Duration = Duration::from_secs(10);
const BYTES_PER_SECOND_MIN: u64 = 2 << 20;

pub struct Segment {
    pub offsets: Range<Offset>,
    pub size: u64,
    /// For one that may have gaps, what its index says of its base offsets.
    pub offset_sum: Option<i64>,
}

pub struct Task {
    pub folder: PathBuf,
    /// At least one, from the log's first on.
    pub segments: Vec<Segment>,
    pub epochs: Epochs,
    pub start: Offset,
    pub dirty_from: Offset,
    /// The tombstones below it go.
    pub expired_below: Offset,
    /// Where to stop at the latest.
    pub limit: Offset,
    /// The aborted transactions that may have records below `limit`.
    pub aborted: Vec<Aborted>,
    pub markers: MarkerRules,
    pub pinned: Set<Offset>,
    pub levels: Levels,
    pub segment_bytes: u64,
    pub run_bytes: u64,
    pub key_bytes: usize,
    pub haste: Haste,
    pub began: Timestamp,
    pub bytes_read: AtomicU64,
    /// Set once the shard has stopped waiting for the compaction.
    pub is_abandoned: Arc<AtomicBool>,
}

pub struct Cleaner {
    task: Task,
    keys: Keys,
    outcomes: Outcomes,
    horizon: Offset,
}

pub struct Rewritten {
    pub index: Index,
    pub is_different: bool,
    pub has_new_tombstones: bool,
    /// Past the last marker that was removed, or tombstone without a later record of its key.
    pub tombstones_gone_below: Offset,
    /// For the next group.
    pub survivors: Survivors,
}

/// What the cleaner's error holds if it has met damage.
#[derive(Debug, thiserror::Error)]
#[error("{what}")]
pub struct Unreadable {
    pub from: Offset,
    what: String,
}

/// What the cleaner's error holds if it has given up for want of CPU time.
#[derive(Debug, thiserror::Error)]
#[error("the compaction gets too little of the CPU")]
pub struct Starved;

impl Task {
    fn keep_pace(&self, host: &Host, bytes: u64) -> io::Result<()> {
        if self.is_abandoned.load(Ordering::SeqCst) {
            return Err(Stalled.into());
        }
        let earned = Duration::from_secs(self.bytes_read.fetch_add(bytes, Ordering::Relaxed) / BYTES_PER_SECOND_MIN);
        let is_starved = self.haste == Haste::Gentle && host.wall_time().since(self.began) > STARVED_AFTER + earned;
        if is_starved { Err(io::Error::other(Starved)) } else { Ok(()) }
    }

    /// Shows `visit` each batch of a segment. Damage is an error of the kind `InvalidData`.
    async fn scan(
        &self,
        host: &Host,
        segment: &Segment,
        mut visit: impl AsyncFnMut(&BatchHeader, &Slice) -> io::Result<Result<ControlFlow<()>, record::Damage>>,
    ) -> io::Result<()> {
        let path = layout::segment(&self.folder, segment.offsets.start);
        let damaged = |(from, position), flaw: Flaw| {
            let what = ReadError::Damaged { path: path.clone(), position, cause: flaw.to_string() }.to_string();
            io::Error::new(io::ErrorKind::InvalidData, Unreadable { from, what })
        };
        self.keep_pace(host, 0)?;
        let file = host.disk().open(&path, Open::Existing).await.map_err(at_path(&path))?;
        let scanner = Scanner::new(&*file, segment.size, 0, segment.offsets.start).in_steps_of(STEP_BYTES as u64);
        let mut scanner = scanner.with_gaps_below(segment.offset_sum.map(|_| segment.offsets.end));
        let epoch_fits = |batch: &BatchHeader| self.epochs.at(batch.base_offset()) == Some(batch.leader_epoch());
        let (mut offset_sum, mut pacer, mut rested_at) = (0_i64, Pacer::new(host, self.haste), 0);
        while let position = scanner.position()
            && position < segment.size
        {
            if position - rested_at >= STEP_BYTES as u64 {
                pacer.rest().await;
                self.keep_pace(host, position - rested_at)?;
                rested_at = position;
            }
            let place = (scanner.offset(), position);
            let batch = scanner.next(epoch_fits).await.map_err(at_path(&path))?.map_err(|flaw| damaged(place, flaw))?;
            let header = BatchHeader::view(&batch).expect("it was verified");
            offset_sum = offset_sum.wrapping_add(header.base_offset().0);
            let flow = visit(header, &batch).await?.map_err(|damage| damaged(place, damage.into()))?;
            // A segment with gaps is read to its end, so that nothing is learnt from offsets that do not add up.
            if flow.is_break() && segment.offset_sum.is_none() {
                return Ok(());
            }
        }
        if segment.offset_sum.is_none_or(|sum| sum == offset_sum) {
            Ok(())
        } else {
            Err(damaged((segment.offsets.start, 0), Flaw::OffsetSum))
        }
    }
}

impl Cleaner {
    pub async fn learn(host: &Host, mut task: Task) -> io::Result<Self> {
        let end = task.segments.last().expect("a task has a segment").offsets.end;
        let records = usize::try_from(end - task.dirty_from).unwrap_or(0);
        let mut keys = Keys::new((host.random(), host.random()), task.key_bytes, records);
        let (outcomes, mut unlearnt) = (Outcomes::new(std::mem::take(&mut task.aborted)), None);
        for segment in task.segments.iter().filter(|segment| segment.offsets.end > task.dirty_from) {
            let learn = async |header: &BatchHeader, batch: &Slice| {
                let mut learnt = Ok(());
                unlearnt = unlearnt.or((header.base_offset() >= task.limit).then_some(task.limit));
                let has_keys = !header.is_control() && !outcomes.is_aborted(header);
                if header.next_offset() > task.dirty_from && unlearnt.is_none() && has_keys {
                    learnt = record::for_each_record(batch, |Record { offset, key, .. }| {
                        if unlearnt.is_none()
                            && offset >= task.dirty_from
                            && !key.is_none_or(|key| keys.note(key, offset))
                        {
                            unlearnt = Some(offset);
                        }
                    });
                }
                Ok(learnt.map(|()| if unlearnt.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }))
            };
            task.scan(host, segment, learn).await?;
            if unlearnt.is_some() {
                break;
            }
        }
        Ok(Self { task, keys, outcomes, horizon: unlearnt.unwrap_or(end) })
    }

    pub fn haste(&self) -> Haste {
        self.task.haste
    }

    /// The keys of the records from here on are not known, and those records all stay.
    pub fn horizon(&self) -> Offset {
        self.horizon
    }

    /// The runs of segments that are each to become one, because they would fit in one as they are.
    pub fn groups(&self) -> Vec<Range<usize>> {
        let (mut groups, mut size) = (Vec::<Range<usize>>::new(), 0);
        for (nth, segment) in self.task.segments.iter().take_while(|it| it.offsets.start < self.horizon).enumerate() {
            size += segment.size;
            match groups.last_mut() {
                Some(last) if size <= self.task.segment_bytes => last.end += 1,
                _ => {
                    groups.push(nth..nth + 1);
                    size = segment.size;
                }
            }
        }
        groups
    }

    /// The bases of a group's segments, and where the last one ends.
    pub fn bounds(&self, group: Range<usize>) -> (Vec<Offset>, Offset) {
        let end = self.task.segments[group.end - 1].offsets.end;
        (self.task.segments[group].iter().map(|segment| segment.offsets.start).collect(), end)
    }

    /// The rewrite that is under way stops at its next step, and removes its file.
    pub fn abandon(&self) {
        self.task.is_abandoned.store(true, Ordering::SeqCst);
    }

    /// Writes what stays of a group to a new file, and syncs it.
    pub async fn rewrite(
        &self,
        host: &Host,
        group: Range<usize>,
        survivors: Survivors,
        target: &Path,
    ) -> io::Result<Rewritten> {
        let outcome = self.write_group(host, group, survivors, target).await;
        if self.task.is_abandoned.load(Ordering::SeqCst) {
            // The shard may have tried to remove it before it was created.
            _ = host.disk().remove_file(target).await;
        }
        outcome
    }

    async fn write_group(
        &self,
        host: &Host,
        group: Range<usize>,
        survivors: Survivors,
        target: &Path,
    ) -> io::Result<Rewritten> {
        let segments = &self.task.segments[group];
        let file = host.disk().open(target, Open::Create).await.map_err(at_path(target))?;
        let mut output = Output::new(host, file, self.task.haste);
        let index = Index::empty(segments[0].offsets.start);
        let mut rewritten = Rewritten {
            index,
            is_different: segments.len() > 1,
            has_new_tombstones: false,
            tombstones_gone_below: Offset(0),
            survivors,
        };
        for segment in segments {
            let copy = async |header: &BatchHeader, batch: &Slice| {
                let kept = match self.sift(header, batch, &mut rewritten) {
                    Ok(kept) => kept,
                    Err(damage) => return Ok(Err(damage)),
                };
                let bytes = match &kept {
                    Retained::All => &batch[..],
                    Retained::Some(fewer) => fewer,
                    Retained::Nothing(empty) if self.pins(header) => empty,
                    Retained::Nothing(_) => &[],
                };
                rewritten.survivors.note(header, !bytes.is_empty());
                rewritten.is_different |= !matches!(kept, Retained::All) && bytes != &batch[..];
                if let Some(header) = BatchHeader::view(bytes) {
                    rewritten.index.push_batch(header, self.task.run_bytes);
                }
                output.append(bytes).await.map_err(at_path(target))?;
                Ok(Ok(ControlFlow::Continue(())))
            };
            self.task.scan(host, segment, copy).await?;
        }
        output.finish().await.map_err(at_path(target))?;
        Ok(rewritten)
    }

    /// A producer's last batch stays, and so does the last batch of all, by which a reader gets to the end.
    fn pins(&self, batch: &BatchHeader) -> bool {
        batch.next_offset() >= self.horizon || self.task.pinned.contains(&batch.base_offset())
    }

    /// Markers all have one key, and do not supersede each other.
    fn sift_marker(&self, header: &BatchHeader, batch: &[u8], rewritten: &mut Rewritten) -> Retained {
        let Some(marker) = Marker::read(batch) else { return Retained::All };
        match rewritten.survivors.fate(marker, header, &self.task.markers) {
            Fate::Doomed(horizon) => Retained::Some(marker.with_delete_horizon(header, horizon)),
            Fate::Goes if !self.pins(header) => {
                rewritten.tombstones_gone_below = header.next_offset();
                Retained::Nothing(Vec::new())
            }
            Fate::Goes | Fate::Stays => Retained::All,
        }
    }

    fn sift(&self, header: &BatchHeader, batch: &[u8], rewritten: &mut Rewritten) -> Result<Retained, record::Damage> {
        if header.base_offset() >= self.horizon {
            return Ok(Retained::All);
        }
        if header.is_control() {
            return Ok(self.sift_marker(header, batch, rewritten));
        }
        if self.outcomes.is_aborted(header) {
            return record::retain(batch, self.task.levels, |_| false);
        }
        record::retain(batch, self.task.levels, |Record { offset, key, value, .. }| {
            if offset >= self.horizon {
                return true;
            }
            // As in Kafka, a record from before the topic was compacted goes if it has no key.
            let is_last = offset >= self.task.start && key.is_some_and(|key| !self.keys.occurs_after(key, offset));
            let is_tombstone = is_last && value.is_none();
            rewritten.has_new_tombstones |= is_tombstone && offset >= self.task.dirty_from;
            if is_tombstone && offset < self.task.expired_below {
                rewritten.tombstones_gone_below = offset + 1;
                return false;
            }
            is_last
        })
    }
}
