//! One share group's view of one partition, on that partition's leader (Kafka's SharePartition): which records are
//! delivered next, who holds their locks, and when they are archived.
//!
//! - A change takes effect at once, and a failed write does not undo it. Only its confirmation waits for the commit.
//! - The limit of locks counts unfinished records. Kafka counts the offsets from the start offset on, so there one
//!   locked record soon stalls the whole group.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::acknowledgement::AcknowledgeType;
use super::record_states::{RecordState, RecordStates, UNDELIVERED};
use super::{AcknowledgeError, Acknowledgements, ArchiveCause, ShareSnapshot, SnapshotVersion};
use crate::host::Instant;
use crate::model::Offset;
use crate::protocol::wire::share::share_fetch::AcquiredRecords;

/// Rounding up to a whole batch may exceed `max_record_locks`, but not this, which bounds the size of a snapshot.
pub(super) const IN_FLIGHT_MAX: i64 = 16_384;

/// A response has every batch from its first acquired record to its last, so it skips at most this many in a row.
const SKIPPED_MAX: i64 = 512;

/// The group's settings.
#[derive(Clone, Copy, Debug)]
pub struct SharePartitionConfig {
    pub record_lock_duration: Duration,
    pub delivery_count_limit: i16,
    pub max_record_locks: i64,
    /// Whether rounding up to a whole batch may exceed `max_record_locks`.
    pub may_exceed_locks: bool,
    pub is_renew_enabled: bool,
    pub has_dead_letter_topic: bool,
}

/// A request's `max_records` and acquire mode (KIP-1206).
#[derive(Clone, Copy, Debug)]
pub enum AcquireLimit {
    /// Rounded up to the end of a batch.
    BatchOptimized(i64),
    RecordLimit(i64),
}

/// The result of reading the log.
pub struct LogRead<'a> {
    pub offsets: Range<Offset>,
    /// The batches to deliver, ascending. The other offsets are compacted, markers or aborted, and are archived.
    pub batches: &'a [Range<Offset>],
}

#[derive(Debug, PartialEq, Eq)]
pub struct DeadLetters {
    pub offsets: Range<Offset>,
    pub delivery_count: i16,
    pub cause: ArchiveCause,
}

pub struct SharePartition {
    config: SharePartitionConfig,
    states: RecordStates,
    committed: SnapshotVersion,
}

impl SharePartition {
    pub fn load(config: SharePartitionConfig, snapshot: &ShareSnapshot) -> Self {
        let states = RecordStates::load(snapshot);
        Self { config, committed: states.version(), states }
    }

    /// Existing locks keep their deadlines.
    pub fn reconfigure(&mut self, config: SharePartitionConfig) {
        self.config = config;
    }

    pub fn start_offset(&self) -> Offset {
        self.states.start()
    }

    /// Where to read for the next acquisition. `None` while the limit of locks is reached and nothing is released.
    pub fn next_fetch_offset(&self) -> Option<Offset> {
        self.acquirable().next().map(|offsets| offsets.start)
    }

    /// What to read to acquire up to `records`. It ends before a long run of records that cannot be acquired.
    pub fn next_fetch_range(&self, records: i64) -> Option<Range<Offset>> {
        let (mut range, mut missing) = (None::<Range<Offset>>, records.min(IN_FLIGHT_MAX));
        for offsets in self.acquirable() {
            if missing == 0 || range.as_ref().is_some_and(|range| offsets.start - range.end > SKIPPED_MAX) {
                break;
            }
            let count = missing.min(offsets.end - offsets.start);
            range = Some(range.map_or(offsets.start, |range| range.start)..offsets.start + count);
            missing -= count;
        }
        range
    }

    fn acquirable(&self) -> impl Iterator<Item = Range<Offset>> {
        let has_locks = self.has_free_locks();
        let is_acquirable = move |state: &RecordState| state.is_available() && (has_locks || *state != UNDELIVERED);
        let ranges = self.states.split(self.states.first_available()..Offset::LIMIT);
        ranges.filter(move |(_, state)| is_acquirable(state)).map(|(offsets, _)| offsets)
    }

    /// The number of ranges that have a state of their own, which determines the memory in use.
    pub fn range_count(&self) -> usize {
        self.states.range_count()
    }

    fn has_free_locks(&self) -> bool {
        self.states.in_flight() < self.config.max_record_locks.min(IN_FLIGHT_MAX)
    }

    /// Locks available records of `read` for the member. The states may have changed since the read began.
    pub fn acquire(
        &mut self,
        now: Instant,
        member: &Rc<str>,
        limit: AcquireLimit,
        read: &LogRead<'_>,
    ) -> Vec<AcquiredRecords> {
        let deadline = now + self.config.record_lock_duration;
        let mut acquisition = Acquisition { member, deadline, limit, count: 0, acquired: Vec::new() };
        let mut next = read.offsets.start;
        for batch in read.batches {
            self.archive_absent(next..batch.start);
            if acquisition.is_full() || !self.acquire_batch(&mut acquisition, batch, next) {
                return acquisition.acquired;
            }
            next = next.max(batch.end);
        }
        self.archive_absent(next..read.offsets.end);
        acquisition.acquired
    }

    /// Acquires the batch's records at and after `from`. Returns whether the acquisition may go on.
    fn acquire_batch(&mut self, acquisition: &mut Acquisition<'_>, batch: &Range<Offset>, from: Offset) -> bool {
        let locks_max = match acquisition.limit {
            AcquireLimit::BatchOptimized(_) if self.config.may_exceed_locks && self.has_free_locks() => IN_FLIGHT_MAX,
            _ => self.config.max_record_locks.min(IN_FLIGHT_MAX),
        };
        let mut next = batch.start.max(from);
        while let Some((offsets, previous)) = self.first_available(next..batch.end) {
            let throttle = self.throttle(previous, batch);
            let allowed = match throttle {
                Some(_) if acquisition.count > 0 => 0,
                Some(records) => records,
                None if previous == 0 => locks_max - self.states.in_flight(),
                None => i64::MAX,
            };
            next = offsets.start + allowed.min(acquisition.room()).clamp(0, offsets.end - offsets.start);
            acquisition.lock(&mut self.states, offsets.start..next, previous.saturating_add(1));
            if next < offsets.end || throttle.is_some() {
                return false;
            }
        }
        true
    }

    /// The first range of available records, with its delivery count.
    fn first_available(&self, offsets: Range<Offset>) -> Option<(Range<Offset>, i16)> {
        self.states.split(offsets).find_map(|(offsets, state)| match *state {
            RecordState::Available { delivery_count } => Some((offsets, delivery_count)),
            _ => None,
        })
    }

    /// Whether the first available record of `offsets` has to be the first of its response, and ends it.
    pub fn is_throttled(&self, offsets: Range<Offset>) -> bool {
        self.first_available(offsets).is_some_and(|(offsets, count)| self.throttle(count, &offsets).is_some())
    }

    /// Records that have failed often are delivered apart from others, in ever smaller numbers, and alone on the last
    /// attempt. So a record that crashes its consumer does not use up the attempts of its neighbours.
    fn throttle(&self, delivery_count: i16, batch: &Range<Offset>) -> Option<i64> {
        let limit = self.config.delivery_count_limit;
        let threshold = (limit - limit / 2).max(2);
        let halvings = u32::try_from(delivery_count - threshold).ok()? + 1;
        Some(if delivery_count >= limit - 1 { 1 } else { (batch.end - batch.start).unbounded_shr(halvings).max(1) })
    }

    /// Archives offsets that have nothing to deliver, such as those before the log start offset. A member that holds
    /// one of them may still acknowledge it.
    pub fn archive_absent(&mut self, offsets: Range<Offset>) {
        let archive = |state: &RecordState| state.is_available().then_some(RecordState::Archived);
        self.states.update(offsets, archive);
    }

    /// Applies all acknowledgements or none, and ignores those before the start offset. They may be confirmed once the
    /// returned version is committed.
    pub fn acknowledge(
        &mut self,
        now: Instant,
        member: &Rc<str>,
        acknowledgements: &Acknowledgements,
    ) -> Result<SnapshotVersion, AcknowledgeError> {
        let (start, config) = (self.states.start(), self.config);
        acknowledgements.at_or_after(start).try_for_each(|(offsets, kind)| self.check(member, offsets, kind))?;
        for (offsets, kind) in acknowledgements.at_or_after(start) {
            let since = self.states.version().next();
            self.states.update(offsets, |state| {
                let &RecordState::Acquired { delivery_count, .. } = state else { return None };
                Some(match kind {
                    AcknowledgeType::Gap | AcknowledgeType::Accept => RecordState::Archived,
                    AcknowledgeType::Release => config.after_release(delivery_count, since),
                    AcknowledgeType::Reject => config.after_failure(delivery_count, ArchiveCause::Rejected, since),
                    AcknowledgeType::Renew => {
                        let deadline = now + config.record_lock_duration;
                        RecordState::Acquired { delivery_count, member: member.clone(), deadline }
                    }
                })
            });
        }
        Ok(self.states.version())
    }

    fn check(&self, sender: &Rc<str>, offsets: Range<Offset>, kind: AcknowledgeType) -> Result<(), AcknowledgeError> {
        let is_held = |state: &RecordState| matches!(state, RecordState::Acquired { member, .. } if member == sender);
        if kind == AcknowledgeType::Renew && !self.config.is_renew_enabled {
            return Err(AcknowledgeError::RenewDisabled);
        }
        match self.states.split(offsets).find(|(_, state)| !is_held(state)) {
            Some((other, _)) if other.start >= self.states.end() => Err(AcknowledgeError::NotDelivered(other.start)),
            Some((other, _)) => Err(AcknowledgeError::NotAcquired(other.start)),
            None => Ok(()),
        }
    }

    /// Releases the locks of a member whose share session has ended.
    pub fn release_member(&mut self, closed: &str) {
        self.release_if(|member, _| member == closed);
    }

    /// When the first lock expires.
    pub fn next_deadline(&self) -> Option<Instant> {
        let deadlines = self.states.iter().filter_map(|(_, state)| match state {
            RecordState::Acquired { deadline, .. } => Some(*deadline),
            _ => None,
        });
        deadlines.min()
    }

    /// Returns the number of records whose locks have expired.
    pub fn expire_locks(&mut self, now: Instant) -> i64 {
        self.release_if(|_, deadline| deadline <= now)
    }

    fn release_if(&mut self, is_selected: impl Fn(&str, Instant) -> bool) -> i64 {
        let selected = self.states.iter().filter_map(|(offsets, state)| match state {
            RecordState::Acquired { delivery_count, member, deadline } if is_selected(member, *deadline) => {
                Some((offsets.clone(), *delivery_count))
            }
            _ => None,
        });
        let mut count = 0;
        for (offsets, delivery_count) in Vec::from_iter(selected) {
            count += offsets.end - offsets.start;
            let released = self.config.after_release(delivery_count, self.states.version().next());
            self.states.update(offsets, |_| Some(released.clone()));
        }
        count
    }

    /// The state to write, if it differs from the committed one. After a failed write, ask again.
    pub fn uncommitted_snapshot(&self) -> Option<(SnapshotVersion, ShareSnapshot)> {
        self.has_uncommitted().then(|| (self.states.version(), self.states.snapshot()))
    }

    pub fn is_committed(&self, version: SnapshotVersion) -> bool {
        version <= self.committed
    }

    pub fn has_uncommitted(&self) -> bool {
        !self.is_committed(self.states.version())
    }

    /// Makes [`Self::uncommitted_snapshot`] return the state even if it has not changed.
    pub fn request_write(&mut self) {
        self.states.bump_version();
    }

    pub fn on_committed(&mut self, version: SnapshotVersion) {
        self.committed = self.committed.max(version);
    }

    /// What to write to the dead-letter topic. Each waits until its state is committed, because a new leader could
    /// otherwise deliver a record that is already there.
    pub fn dead_letters(&self) -> impl Iterator<Item = DeadLetters> {
        self.states.iter().filter_map(|(offsets, state)| match *state {
            RecordState::Archiving { delivery_count, cause, since } if since <= self.committed => {
                Some(DeadLetters { offsets: offsets.clone(), delivery_count, cause })
            }
            _ => None,
        })
    }

    /// Called once the dead-letter topic has committed these records.
    pub fn on_dead_letters_committed(&mut self, offsets: Range<Offset>) {
        let archive = |state: &_| matches!(state, RecordState::Archiving { .. }).then_some(RecordState::Archived);
        self.states.update(offsets, archive);
    }
}

impl SharePartitionConfig {
    fn after_release(&self, delivery_count: i16, since: SnapshotVersion) -> RecordState {
        if delivery_count < self.delivery_count_limit {
            RecordState::Available { delivery_count }
        } else {
            self.after_failure(delivery_count, ArchiveCause::DeliveryCountExceeded, since)
        }
    }

    fn after_failure(&self, delivery_count: i16, cause: ArchiveCause, since: SnapshotVersion) -> RecordState {
        if self.has_dead_letter_topic {
            RecordState::Archiving { delivery_count, cause, since }
        } else {
            RecordState::Archived
        }
    }
}

/// The records that one request has acquired so far.
struct Acquisition<'a> {
    member: &'a Rc<str>,
    deadline: Instant,
    limit: AcquireLimit,
    count: i64,
    acquired: Vec<AcquiredRecords>,
}

impl Acquisition<'_> {
    fn is_full(&self) -> bool {
        let (AcquireLimit::BatchOptimized(records) | AcquireLimit::RecordLimit(records)) = self.limit;
        self.count >= records
    }

    /// How many more records it may take from the current batch.
    fn room(&self) -> i64 {
        match self.limit {
            AcquireLimit::BatchOptimized(_) => i64::MAX,
            AcquireLimit::RecordLimit(records) => records - self.count,
        }
    }

    fn lock(&mut self, states: &mut RecordStates, offsets: Range<Offset>, delivery_count: i16) {
        let (first_offset, last_offset) = (offsets.start.0, offsets.end.0 - 1);
        match self.acquired.last_mut() {
            _ if offsets.is_empty() => return,
            Some(last) if last.last_offset + 1 == first_offset && last.delivery_count == delivery_count => {
                last.last_offset = last_offset;
            }
            _ => self.acquired.push(AcquiredRecords { first_offset, last_offset, delivery_count }),
        }
        self.count += offsets.end - offsets.start;
        let (member, deadline) = (self.member, self.deadline);
        states.update(offsets, |_| Some(RecordState::Acquired { delivery_count, member: member.clone(), deadline }));
    }
}
