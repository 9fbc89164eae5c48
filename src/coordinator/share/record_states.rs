//! The state of each offset of a share-partition, kept as ranges of equal state.

use std::ops::Range;
use std::rc::Rc;

use rangemap::RangeMap;

use super::{ArchiveCause, ShareSnapshot, SnapshotVersion, StateBatch, StoredState};
use crate::host::Instant;
use crate::model::Offset;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum RecordState {
    Available {
        delivery_count: i16,
    },
    Acquired {
        delivery_count: i16,
        member: Rc<str>,
        deadline: Instant,
    },
    /// Not yet in the dead-letter topic. `since` is the first snapshot that has this state.
    Archiving {
        delivery_count: i16,
        cause: ArchiveCause,
        since: SnapshotVersion,
    },
    /// Never delivered again. It includes Kafka's Acknowledged, so that the two form one range.
    Archived,
}

/// The state of an offset that has no entry.
pub(super) const UNDELIVERED: RecordState = RecordState::Available { delivery_count: 0 };

impl RecordState {
    pub fn is_available(&self) -> bool {
        matches!(self, Self::Available { .. })
    }

    fn is_in_flight(&self) -> bool {
        ![UNDELIVERED, Self::Archived].contains(self)
    }

    fn stored(&self) -> StoredState {
        match *self {
            Self::Available { delivery_count } => StoredState::Available { delivery_count },
            Self::Acquired { delivery_count, .. } => StoredState::Available { delivery_count: delivery_count - 1 },
            Self::Archiving { delivery_count, cause, .. } => StoredState::Archiving { delivery_count, cause },
            Self::Archived => StoredState::Archived,
        }
    }
}

pub(super) struct RecordStates {
    /// The first offset that is not archived. There is no entry before it.
    start: Offset,
    entries: RangeMap<Offset, RecordState>,
    /// The first offset that is available, so that a fetch need not look at every lock before it.
    first_available: Offset,
    in_flight: i64,
    version: SnapshotVersion,
}

impl RecordStates {
    pub fn load(snapshot: &ShareSnapshot) -> Self {
        let (since, start) = (SnapshotVersion::default(), snapshot.start_offset);
        let mut states = Self { start, entries: RangeMap::new(), first_available: start, in_flight: 0, version: since };
        for StateBatch { offsets, state } in &snapshot.batches {
            let state = match *state {
                StoredState::Available { delivery_count } => RecordState::Available { delivery_count },
                StoredState::Archiving { delivery_count, cause } => {
                    RecordState::Archiving { delivery_count, cause, since }
                }
                StoredState::Archived => RecordState::Archived,
            };
            states.update(offsets.clone(), |_| Some(state.clone()));
        }
        Self { version: since, ..states }
    }

    pub fn snapshot(&self) -> ShareSnapshot {
        let mut batches = Vec::<StateBatch>::new();
        for (offsets, state) in self.entries.iter() {
            match (batches.last_mut(), state.stored()) {
                (_, state) if state == UNDELIVERED.stored() => {}
                (Some(last), state) if last.offsets.end == offsets.start && last.state == state => {
                    last.offsets.end = offsets.end;
                }
                (_, state) => batches.push(StateBatch { offsets: offsets.clone(), state }),
            }
        }
        ShareSnapshot { start_offset: self.start, batches }
    }

    pub fn version(&self) -> SnapshotVersion {
        self.version
    }

    pub fn bump_version(&mut self) {
        self.version = self.version.next();
    }

    pub fn range_count(&self) -> usize {
        self.entries.len()
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn first_available(&self) -> Offset {
        self.first_available
    }

    /// The offset after the last one that has been delivered or archived.
    pub fn end(&self) -> Offset {
        self.entries.last_range_value().map_or(self.start, |(offsets, _)| offsets.end)
    }

    /// The number of records that have been delivered and are not archived.
    pub fn in_flight(&self) -> i64 {
        self.in_flight
    }

    /// The state of `offsets.start`, and how far it extends within `offsets`.
    fn first_in(&self, offsets: &Range<Offset>) -> (Range<Offset>, &RecordState) {
        let (end, state) = match self.entries.overlapping(offsets).next() {
            _ if offsets.start < self.start => (self.start, &RecordState::Archived),
            Some((entry, state)) if entry.start <= offsets.start => (entry.end, state),
            Some((entry, _)) => (entry.start, &UNDELIVERED),
            None => (offsets.end, &UNDELIVERED),
        };
        (offsets.start..end.min(offsets.end), state)
    }

    /// Splits `offsets` into ranges of equal state.
    pub fn split(&self, mut offsets: Range<Offset>) -> impl Iterator<Item = (Range<Offset>, &RecordState)> {
        std::iter::from_fn(move || {
            let (first, state) = (!offsets.is_empty()).then(|| self.first_in(&offsets))?;
            offsets.start = first.end;
            Some((first, state))
        })
    }

    /// The ranges that have been delivered or archived, from the start offset on.
    pub fn iter(&self) -> impl Iterator<Item = (&Range<Offset>, &RecordState)> {
        self.entries.iter()
    }

    /// Gives each part of `offsets` the state that `next` returns for its current one. Archived is final.
    pub fn update(&mut self, mut offsets: Range<Offset>, next: impl Fn(&RecordState) -> Option<RecordState>) {
        while !offsets.is_empty() {
            let (first, old) = self.first_in(&offsets);
            offsets.start = first.end;
            let Some(new) = next(old).filter(|_| *old != RecordState::Archived) else { continue };
            let change = i64::from(new.is_in_flight()) - i64::from(old.is_in_flight());
            if new.stored() != old.stored() {
                self.version = self.version.next();
            }
            self.in_flight += change * (first.end - first.start);
            if new.is_available() {
                self.first_available = self.first_available.min(first.start);
            }
            self.entries.insert(first, new);
        }
        let available = self.split(self.first_available..Offset::LIMIT).find(|(_, state)| state.is_available());
        self.first_available = available.map_or(Offset::LIMIT, |(offsets, _)| offsets.start);
        if let Some((archived, RecordState::Archived)) = self.entries.get_key_value(&self.start) {
            let archived = archived.clone();
            self.start = archived.end;
            self.entries.remove(archived);
        }
    }
}
