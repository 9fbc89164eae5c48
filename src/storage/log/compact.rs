//! When a log is compacted, and the shard's part in it. The reading and writing is the cleaner's, in spare time.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::snapshot::{TombstonesSeen, Trimmed};
use super::{Log, State};
use crate::config::TopicConfig;
use crate::host::Haste;
use crate::model::{Offset, Set, Timestamp};
use crate::storage::cleaner::{Cleaner, MarkerRules, Segment, Survivors, Task, Unreadable};
use crate::storage::{ReadError, layout};

/// How many compactions a log remembers for the sake of their tombstones.
const SIGHTINGS_MAX: usize = 32;

impl Trimmed {
    fn remember(&mut self, seen: TombstonesSeen) {
        self.tombstones.push(seen);
        if self.tombstones.len() > SIGHTINGS_MAX {
            // Those tombstones then wait for the next sighting's turn, which is as little later as can be.
            let delay = |&at: &usize| self.tombstones[at + 1].at.0 - self.tombstones[at].at.0;
            self.tombstones.remove((0..SIGHTINGS_MAX).min_by_key(delay).expect("there are some"));
        }
    }
}

impl State {
    /// The tombstones below this offset have stayed long enough for every reader to see them, and every replica has.
    fn expired_below(&self, config: &TopicConfig, now: Timestamp) -> Offset {
        let is_old = |seen: &&TombstonesSeen| now.0.saturating_sub(seen.at.0) >= config.delete_retention_ms;
        self.trimmed
            .tombstones
            .iter()
            .take_while(is_old)
            .last()
            .map_or(Offset(0), |seen| seen.below.min(self.replicated))
    }

    /// The closed segments that may be compacted, and how many of them are clean.
    fn cleanable(&self, config: &TopicConfig, now: Timestamp, unstable: Option<Offset>) -> (usize, usize) {
        if self.committed < self.replayed_end {
            return (0, 0);
        }
        let doubted = (self.doubted.end > self.first_stored()).then_some(self.doubted.start);
        let stable = unstable.into_iter().chain(doubted).fold(self.committed, Offset::min);
        let clean_below = self.trimmed.clean_below.max(self.trimmed.start);
        let clean = (0..self.closed.len()).take_while(|&nth| self.end_of_closed(nth) <= clean_below).count();
        let lag = config.min_compaction_lag_ms;
        let is_old = |nth: usize| lag == 0 || now.0.saturating_sub(self.closed[nth].summary().aged_from.0) >= lag;
        let is_ripe = |&nth: &usize| self.end_of_closed(nth) <= stable && is_old(nth);
        (clean + (clean..self.closed.len()).take_while(is_ripe).count(), clean)
    }
}

impl Log {
    /// How much the log needs compacting, if it does: the share of it that is dirty, or more than 1 if it is overdue.
    pub async fn dirtiness(self: &Rc<Self>) -> Result<Option<f64>, ReadError> {
        self.unless_gone(self.measure_dirt().await)
    }

    async fn measure_dirt(self: &Rc<Self>) -> Result<Option<f64>, ReadError> {
        let (config, now) = (self.config(), self.host().wall_time());
        if !config.cleanup.compact {
            return Ok(None);
        }
        let is_overdue =
            |first: Timestamp| first.0 >= 0 && now.0.saturating_sub(first.0) > config.max_compaction_lag_ms;
        let wanted_below = self.state.borrow().compaction_wanted_below;
        self.roll_if(|active| is_overdue(active.first_timestamp) || active.base < wanted_below).await?;
        self.summarise().await?;
        let state = self.state.borrow();
        let (cleanable, clean) = state.cleanable(&config, now, self.ledger.first_unstable());
        let dirty = &state.closed[clean..cleanable];
        let expired_below = state.expired_below(&config, now);
        // A busy log loses its tombstones along the way. One that has gone quiet gets a single compaction for them.
        let has_only_old_tombstones = state.trimmed.tombstones.last().is_some_and(|last| last.below == expired_below);
        let bytes = |segments: &[super::Closed]| segments.iter().map(|closed| closed.size).sum::<u64>() as f64;
        let ratio = bytes(dirty) / bytes(&state.closed[..cleanable]).max(1.0);
        let is_wanted = state.trimmed.clean_below < wanted_below && !dirty.is_empty();
        Ok(if state.failed.is_some() || state.corruption.first().is_some() || cleanable == 0 {
            None
        } else if has_only_old_tombstones
            || is_wanted
            || dirty.iter().any(|closed| is_overdue(closed.summary().first_timestamp))
        {
            Some(1.0 + ratio)
        } else {
            (ratio > config.min_cleanable_ratio.0).then_some(ratio)
        })
    }

    /// Removes the records whose keys occur again later, as far as one load of keys goes. The batches with the base
    /// offsets in `pinned` stay even without a record.
    pub async fn compact(self: &Rc<Self>, pinned: Set<Offset>, haste: Haste) -> Result<(), ReadError> {
        let cuts = self.state.borrow().stored_cuts;
        match self.clean(pinned, haste, cuts).await {
            Err(_) if !self.is_uncut(cuts) => Ok(()),
            Err(ReadError::Io(error)) => {
                if let Some(unreadable) = error.get_ref().and_then(|inner| inner.downcast_ref::<Unreadable>()) {
                    self.note_damage(unreadable.from, unreadable);
                }
                Err(ReadError::Io(error))
            }
            other => other,
        }
    }

    /// Whether what was learnt from the segments and the ledger after that many cuts still holds.
    pub(super) fn is_uncut(&self, cuts: u64) -> bool {
        let state = self.state.borrow();
        state.is_settled() && state.stored_cuts == cuts
    }

    async fn clean(self: &Rc<Self>, pinned: Set<Offset>, haste: Haste, cuts: u64) -> Result<(), ReadError> {
        self.summarise().await?;
        let Some(mut task) = self.task(pinned, haste) else { return Ok(()) };
        let (revision, expired_below) = (self.gate.revision(), task.expired_below);
        // No power cut may take the marker of a transaction whose records have superseded others.
        self.sync_written().await?;
        (task.aborted, task.limit) = match self.earliest_aborted(task.limit).await {
            Err(_) if self.gate.revision() != revision => return Ok(()),
            outcome => outcome?,
        };
        let is_abandoned = task.is_abandoned.clone();
        let learnt = self.host().try_in_spare_time(haste, async move |host| Cleaner::learn(&host, task).await).await;
        is_abandoned.store(learnt.is_err(), Ordering::SeqCst);
        let cleaner = match learnt.map_err(io::Error::from)? {
            Ok(cleaner) => Arc::new(cleaner),
            // Retention has taken a segment from under it.
            Err(_) if self.gate.revision() != revision => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let (below, rewritten) = (cleaner.horizon(), self.rewrite_all(&cleaner, cuts).await);
        self.host().in_spare_time(haste, async move |_| drop(cleaner)).await;
        let Some(saw_tombstones) = rewritten? else { return Ok(()) };
        let _writer = self.writer.lock().await;
        if !self.is_uncut(cuts) {
            return Ok(());
        }
        let at = self.host().wall_time();
        let recorded = self.record(|trimmed| {
            trimmed.clean_below = trimmed.clean_below.max(below);
            trimmed.tombstones.retain(|seen| seen.below > expired_below);
            if saw_tombstones {
                trimmed.remember(TombstonesSeen { below, at });
            }
        });
        Ok(recorded.await?)
    }

    fn task(&self, pinned: Set<Offset>, haste: Haste) -> Option<Task> {
        let (state, config, now) = (self.state.borrow(), self.config(), self.host().wall_time());
        let (cleanable, _) = state.cleanable(&config, now, self.ledger.first_unstable());
        let segment = |(nth, closed): (usize, &super::Closed)| Segment {
            offsets: closed.base..state.end_of_closed(nth),
            size: closed.size,
            offset_sum: (closed.base < state.trimmed.gaps_below).then_some(closed.summary().offset_sum),
        };
        (cleanable > 0 && config.cleanup.compact && state.is_settled()).then(|| Task {
            folder: self.folder.clone(),
            segments: state.closed[..cleanable].iter().enumerate().map(segment).collect(),
            epochs: state.epochs.clone(),
            start: state.trimmed.start,
            dirty_from: state.trimmed.clean_below.max(state.trimmed.start),
            expired_below: state.expired_below(&config, now),
            limit: state.end_of_closed(cleanable - 1),
            aborted: Vec::new(),
            markers: MarkerRules {
                removable_below: state.trimmed.clean_below.min(state.replicated),
                now,
                horizon: Timestamp(now.0.saturating_add(config.delete_retention_ms)),
            },
            pinned,
            haste,
            began: now,
            bytes_read: 0.into(),
            is_abandoned: Arc::default(),
            levels: config.levels,
            segment_bytes: config.segment_bytes.into(),
            run_bytes: self.resources().limits.run_bytes,
            key_bytes: self.resources().limits.cleaner_bytes,
        })
    }

    /// Oldest first, so that no tombstone goes before the values that it deletes. Says whether new tombstones were
    /// kept, or `None` if the log has lost a segment meanwhile.
    async fn rewrite_all(self: &Rc<Self>, cleaner: &Arc<Cleaner>, cuts: u64) -> io::Result<Option<bool>> {
        let (mut saw_tombstones, mut survivors) = (false, Survivors::default());
        for group in cleaner.groups() {
            let (bases, end) = cleaner.bounds(group.clone());
            let file = layout::scrap(self.store.log_dir(), self.host().random_uuid());
            let (theirs, target, before) = (cleaner.clone(), file.clone(), std::mem::take(&mut survivors));
            let rewrite = async move |host| theirs.rewrite(&host, group, before, &target).await;
            let written = self.host().try_in_spare_time(cleaner.haste(), rewrite).await.unwrap_or_else(|stalled| {
                cleaner.abandon();
                Err(stalled.into())
            });
            let is_there =
                self.is_uncut(cuts) && self.state.borrow().closed.iter().any(|closed| closed.base == bases[0]);
            let outcome = match written {
                _ if !is_there => Ok(false),
                Ok(mut rewritten) => {
                    survivors = std::mem::take(&mut rewritten.survivors);
                    saw_tombstones |= rewritten.has_new_tombstones;
                    if rewritten.is_different {
                        self.swap(&file, &rewritten, &bases, end, cuts).await
                    } else {
                        Ok(true)
                    }
                }
                Err(error) => Err(error),
            };
            // After a swap there is nothing under this name any more.
            self.resources().scrap.remove_after(Duration::ZERO, file);
            if !outcome? {
                return Ok(None);
            }
        }
        Ok(Some(saw_tombstones))
    }
}
