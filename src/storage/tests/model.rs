//! A model of one log's expected content, and checks of a real log against it.

use super::*;
use crate::model::Map;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ModelRecord {
    pub offset: Offset,
    pub key: u8,
    /// Unique per record. `None` is a tombstone.
    pub value: Option<u64>,
}

pub struct ModelBatch {
    pub base: Offset,
    pub next: Offset,
    pub epoch: LeaderEpoch,
    pub producer: Option<BatchProducer>,
    pub entries: Vec<ModelRecord>,
}

#[derive(Default)]
pub struct Model {
    pub is_compacted: bool,
    /// The base offset of the first batch.
    pub origin: Offset,
    /// Every batch that may be in the log, from the call to `append` until a truncation has returned.
    pub batches: Vec<ModelBatch>,
    pub epoch: LeaderEpoch,
    pub committed: Offset,
    pub replicated: Offset,
    /// The log start offset that is guaranteed to be durable.
    pub start: Offset,
    /// The minimum log end offset after a crash (`written`) and after power loss (`synced`).
    pub written: Offset,
    pub synced: Offset,
    /// Below this offset, compaction may have acted on records that an unclean truncation has since removed.
    pub unclean_below: Offset,
    /// A full truncation to this offset is in progress.
    pub restarting: Option<Offset>,
    /// The log has not written anything yet, so recovery may find the partition's previous log.
    pub is_unwritten: bool,
}

fn entries(bytes: &[u8]) -> Vec<ModelRecord> {
    let mut entries = Vec::new();
    for (_, batch) in record::batches(bytes) {
        let note = |record: record::Record<'_>| {
            let value = record.value.map(|value| u64::from_be_bytes(*value.first_chunk().unwrap()));
            entries.push(ModelRecord { offset: record.offset, key: record.key.unwrap()[0], value });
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

    /// Withdraws all guarantees from `end` on.
    pub fn lower_guarantees(&mut self, end: Offset) {
        for offset in [&mut self.written, &mut self.synced, &mut self.start] {
            *offset = end.min(*offset);
        }
    }

    pub fn truncate(&mut self, end: Offset) {
        self.lower_guarantees(end);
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

    fn all(&self) -> impl Iterator<Item = &ModelRecord> {
        self.batches.iter().flat_map(|batch| &batch.entries)
    }

    /// Checks that every record read is in the model, and in order.
    pub fn check_read(&self, bytes: &[u8]) {
        let mut all = self.all();
        for entry in entries(bytes) {
            assert!(all.any(|known| *known == entry), "{entry:?} was read, which the log should not have");
        }
    }

    /// Ends a truncation that may have emptied the log. Returns whether it did, and if so restarts the model.
    pub fn end_truncation(&mut self, Replica { log, listener, .. }: &Replica) -> bool {
        // Check the size too: after a truncation down to a log start offset that hides batches, the offsets look the
        // same, but a later recovery may find those batches. If retention has deleted them, their producers remain.
        let has_producers = listener.producers.borrow().last_batches().next().is_some();
        let is_empty_at = |&at: &Offset| (log.log_start_offset(), log.log_end_offset(), log.size()) == (at, at, 0);
        self.restarting.take().filter(|at| is_empty_at(at) && !has_producers).map(|at| self.restart(at)).is_some()
    }

    /// Checks that recovery produced an allowed state, and adopts that state.
    pub fn on_recovered(&mut self, replica: &Replica, had_power: bool) {
        let log = &replica.log;
        self.end_truncation(replica);
        let guaranteed = if had_power { self.written } else { self.synced };
        assert!(
            log.log_end_offset() >= guaranteed,
            "the log ends at {}, and {guaranteed} was promised",
            log.log_end_offset()
        );
        assert_eq!(
            log.log_end_offset(),
            self.boundary(log.log_end_offset()),
            "the log ends within a batch, or beyond the last"
        );
        assert!(log.high_watermark() <= self.committed.max(log.log_start_offset()));
        self.truncate(log.log_end_offset());
        (self.written, self.synced) = (log.log_end_offset(), log.log_end_offset());
    }

    /// `bytes` is the log's whole content from `start` on.
    pub fn check(&self, replica: &Replica, start: Offset, bytes: &[u8]) {
        let log = &replica.log;
        assert_eq!((log.log_end_offset(), log.first_corrupt_offset()), (self.end(), None));
        assert!(
            (self.start..=self.committed.max(self.origin)).contains(&log.log_start_offset()),
            "it starts at {}, not {}",
            log.log_start_offset(),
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
        assert!(replica.listener.producers.borrow().last_batches().all(|base| base < log.log_end_offset()));
        for (batch, base) in (0..3).filter_map(|id| self.last_of(ProducerId(id))) {
            assert!(
                base < start.max(self.unclean_below) || replica.ends_with(batch, base),
                "{batch:?} at {base} is forgotten"
            );
        }
    }

    /// A record may be missing only if a later committed record has its key, or if it is a tombstone that the log
    /// reports as removed.
    fn check_gaps(&self, log: &Log, start: Offset, found: &[ModelRecord]) {
        let latest: Map<_, _> =
            self.all().filter(|it| it.offset < self.committed).map(|it| (it.key, it.offset)).collect();
        let is_found = |entry: &ModelRecord| found.binary_search_by_key(&entry.offset, |it| it.offset).is_ok();
        for gone in self.all().filter(|entry| entry.offset >= start.max(self.unclean_below) && !is_found(entry)) {
            let is_superseded = latest.get(&gone.key).is_some_and(|&latest| latest > gone.offset);
            let has_expired = gone.value.is_none() && gone.offset < log.tombstones_gone_below().min(self.replicated);
            assert!(self.is_compacted && (is_superseded || has_expired), "{gone:?} is missing");
        }
    }
}
