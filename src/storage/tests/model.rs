//! What one log should hold, and the checks of a real one against that.

use super::*;
use crate::model::Map;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub offset: Offset,
    pub key: u8,
    /// No two records have the same. `None` is a tombstone.
    pub value: Option<u64>,
}

pub struct Batch {
    pub base: Offset,
    pub next: Offset,
    pub epoch: LeaderEpoch,
    pub producer: Option<BatchProducer>,
    pub entries: Vec<Entry>,
}

#[derive(Default)]
pub struct Model {
    pub is_compacted: bool,
    /// Where the first batch begins.
    pub origin: Offset,
    /// All that may be in the log, from the call of `append` until a truncation has returned.
    pub batches: Vec<Batch>,
    pub epoch: LeaderEpoch,
    pub committed: Offset,
    pub replicated: Offset,
    /// The start that has been promised.
    pub start: Offset,
    /// The log ends here at least, after a crash and after a power cut.
    pub written: Offset,
    pub synced: Offset,
    /// Below it, compaction may have acted on records that an unclean cut has taken back since.
    pub unclean_below: Offset,
    /// A restart at this offset is under way.
    pub restarting: Option<Offset>,
    /// The log has yet to write, so a start may find a former life of it.
    pub is_newborn: bool,
}

fn entries(bytes: &[u8]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (_, batch) in record::batches(bytes) {
        let note = |record: record::Record<'_>| {
            let value = record.value.map(|value| u64::from_be_bytes(*value.first_chunk().unwrap()));
            entries.push(Entry { offset: record.offset, key: record.key.unwrap()[0], value });
        };
        record::for_each_record(batch, note).unwrap();
    }
    entries
}

impl Model {
    pub fn end(&self) -> Offset {
        self.batches.last().map_or(self.origin, |last| last.next)
    }

    pub fn boundary(&self, offset: Offset) -> Offset {
        self.batches.iter().rfind(|batch| batch.next <= offset).map_or(self.origin.min(offset), |batch| batch.next)
    }

    pub fn last_of(&self, id: ProducerId) -> Option<(BatchProducer, Offset)> {
        self.batches.iter().rev().find_map(|batch| Some((batch.producer.filter(|it| it.id == id)?, batch.base)))
    }

    /// Nothing from `end` on is promised any more.
    pub fn unpromise(&mut self, end: Offset) {
        for offset in [&mut self.written, &mut self.synced, &mut self.start] {
            *offset = end.min(*offset);
        }
    }

    pub fn cut(&mut self, end: Offset) {
        self.unpromise(end);
        self.batches.retain(|batch| batch.next <= end);
        self.origin = if self.batches.is_empty() { end } else { self.origin };
        for offset in [&mut self.committed, &mut self.replicated, &mut self.unclean_below] {
            *offset = end.min(*offset);
        }
    }

    pub fn restart(&mut self, at: Offset) {
        let Self { is_compacted, epoch, .. } = *self;
        *self = Self {
            is_compacted,
            epoch,
            origin: at,
            committed: at,
            start: at,
            written: at,
            synced: at,
            ..Self::default()
        };
    }

    fn all(&self) -> impl Iterator<Item = &Entry> {
        self.batches.iter().flat_map(|batch| &batch.entries)
    }

    /// Every record that was read is one of the model's, and in order.
    pub fn check_read(&self, bytes: &[u8]) {
        let mut all = self.all();
        for entry in entries(bytes) {
            assert!(all.any(|known| *known == entry), "{entry:?} was read, which the log should not have");
        }
    }

    /// Takes over what a start has found, if that is one of the things that it may find.
    pub fn on_recovered(&mut self, log: &Log, had_power: bool) {
        // A cut down to a start that hides batches looks alike, but a later one may find those.
        if let Some(at) = self.restarting.take().filter(|&at| (log.start(), log.end(), log.size()) == (at, at, 0)) {
            self.restart(at);
        }
        let promised = if had_power { self.written } else { self.synced };
        assert!(log.end() >= promised, "the log ends at {}, and {promised} was promised", log.end());
        assert_eq!(log.end(), self.boundary(log.end()), "the log ends within a batch, or beyond the last");
        assert!(log.committed() <= self.committed.max(log.start()));
        self.cut(log.end());
        (self.written, self.synced) = (log.end(), log.end());
    }

    /// `bytes` are all that the log has, from `start` on.
    pub fn check(&self, replica: &Replica, start: Offset, bytes: &[u8]) {
        let log = &replica.log;
        assert_eq!((log.end(), log.damage()), (self.end(), None));
        assert!(
            (self.start..=self.committed.max(self.origin)).contains(&log.start()),
            "it starts at {}, not {}",
            log.start(),
            self.start
        );
        self.check_read(bytes);
        self.check_gaps(log, start, &entries(bytes));
        for (header, _) in record::batches(bytes) {
            let batch = self.batches.iter().find(|batch| batch.base == header.base_offset()).unwrap();
            assert_eq!((header.leader_epoch(), log.epoch_at(batch.base)), (batch.epoch, Some(batch.epoch)));
        }
        if let Some(last) = self.batches.last().filter(|last| last.base >= start.max(self.unclean_below)) {
            assert_eq!(log.last_epoch(), Some(last.epoch));
        }
        assert!(replica.keeper.producers.borrow().last_batches().all(|base| base < log.end()));
        for (batch, base) in (0..3).filter_map(|id| self.last_of(ProducerId(id))) {
            assert!(
                base < start.max(self.unclean_below) || replica.ends_with(batch, base),
                "{batch:?} at {base} is forgotten"
            );
        }
    }

    /// A record is missing only for a committed one of its key, or as a tombstone that the log admits to have removed.
    fn check_gaps(&self, log: &Log, start: Offset, found: &[Entry]) {
        let latest: Map<_, _> =
            self.all().filter(|it| it.offset < self.committed).map(|it| (it.key, it.offset)).collect();
        let is_found = |entry: &Entry| found.binary_search_by_key(&entry.offset, |it| it.offset).is_ok();
        for gone in self.all().filter(|entry| entry.offset >= start.max(self.unclean_below) && !is_found(entry)) {
            let is_superseded = latest.get(&gone.key).is_some_and(|&latest| latest > gone.offset);
            let has_expired = gone.value.is_none() && gone.offset < log.tombstones_gone_below().min(self.replicated);
            assert!(self.is_compacted && (is_superseded || has_expired), "{gone:?} is missing");
        }
    }
}
