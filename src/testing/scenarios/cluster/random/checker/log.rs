//! The expected log of a partition, reconstructed from acknowledgements and reads.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use super::{Check, CheckResult, Partition, Violation};

/// Identifies a record by producer and sequence, because tombstones have no value to identify them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId {
    pub producer: i64,
    pub sequence: i32,
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record {} of producer {}", self.sequence, self.producer)
    }
}

/// Digests of the key and the value. A tombstone has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content {
    pub key: Option<u32>,
    pub value: Option<u32>,
}

/// A record as it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadRecord {
    pub offset: i64,
    pub epoch: i32,
    pub id: RecordId,
    pub content: Content,
}

/// What is known of one offset.
#[derive(Clone, Copy)]
struct Slot {
    id: RecordId,
    is_acknowledged: bool,
    appender: Option<i32>,
    /// The first broker that served the record, and the leader epoch that it had there.
    read: Option<(i32, i32)>,
}

pub struct ExpectedLog {
    partition: Partition,
    /// Transactions occupy offsets that this checker knows nothing about.
    has_transactions: bool,
    sent: BTreeMap<RecordId, Content>,
    slots: BTreeMap<i64, Slot>,
    offsets: BTreeMap<RecordId, i64>,
    leaders: BTreeMap<i32, i32>,
}

impl ExpectedLog {
    pub fn new(partition: Partition, has_transactions: bool) -> Self {
        Self {
            partition,
            has_transactions,
            sent: BTreeMap::new(),
            slots: BTreeMap::new(),
            offsets: BTreeMap::new(),
            leaders: BTreeMap::new(),
        }
    }

    fn violation(&self, check: Check, evidence: fmt::Arguments<'_>) -> CheckResult {
        check.fails(format_args!("in {}, {evidence}", self.partition))
    }

    pub fn leaderships(&self) -> usize {
        self.leaders.len()
    }

    pub fn leads(&mut self, epoch: i32, broker: i32) -> CheckResult {
        match *self.leaders.entry(epoch).or_insert(broker) {
            same if same == broker => Ok(()),
            other => self.violation(Check::OneLeader, format_args!("brokers {other} and {broker} led epoch {epoch}")),
        }
    }

    pub fn sent(&mut self, id: RecordId, content: Content) {
        self.sent.insert(id, content);
    }

    pub fn acknowledged(&mut self, id: RecordId, offset: i64, appender: Option<i32>) -> CheckResult {
        if let Some(slot) = self.slots.get(&offset).filter(|slot| slot.id != id) {
            return self.missing_record(offset, slot, format_args!("then {id} was acknowledged there"));
        }
        let slot = self.slot_for(id, offset)?;
        (slot.is_acknowledged, slot.appender) = (true, slot.appender.or(appender));
        self.check_appender(offset)
    }

    pub fn read(&mut self, broker: i32, from: i64, entries: &[ReadRecord]) -> CheckResult {
        let mut next = entries.first().map_or(from, |first| first.offset.min(from));
        for entry in entries {
            if entry.offset < next {
                let (offset, before) = (entry.offset, next - 1);
                return self
                    .violation(Check::OrderKept, format_args!("broker {broker} served {offset} after {before}"));
            }
            self.check_gap(broker, next..entry.offset)?;
            self.read_one(broker, entry)?;
            next = entry.offset + 1;
        }
        Ok(())
    }

    fn read_one(&mut self, broker: i32, &ReadRecord { offset, epoch, id, content }: &ReadRecord) -> CheckResult {
        if self.sent.get(&id) != Some(&content) {
            let evidence = format_args!("broker {broker} has at {offset} a {id} that was never sent like that");
            return self.violation(Check::NoneInvented, evidence);
        }
        match self.slots.get(&offset) {
            Some(slot) if slot.id != id && slot.is_acknowledged => {
                return self.missing_record(offset, slot, format_args!("broker {broker} has {id} there"));
            }
            Some(&Slot { id: known, read: Some((first, its_epoch)), .. }) if (known, its_epoch) != (id, epoch) => {
                let evidence = format_args!(
                    "offset {offset} was {known} in epoch {its_epoch} on broker {first}, and is {id} in epoch {epoch} \
                     on broker {broker}"
                );
                return self.violation(if first == broker { Check::ReadsStay } else { Check::PrefixesEqual }, evidence);
            }
            _ => {}
        }
        self.slot_for(id, offset)?.read.get_or_insert((broker, epoch));
        self.check_appender(offset)
    }

    /// The slot for `offset`, which must be free or already hold this record.
    fn slot_for(&mut self, id: RecordId, offset: i64) -> Result<&mut Slot, Violation> {
        match self.offsets.insert(id, offset) {
            Some(known) if known == offset => {}
            Some(other) => {
                self.violation(Check::NoneDoubled, format_args!("{id} was at {other}, and is at {offset}"))?
            }
            None => self.check_order(id, offset)?,
        }
        Ok(self.slots.entry(offset).or_insert(Slot { id, is_acknowledged: false, appender: None, read: None }))
    }

    fn check_order(&self, id: RecordId, offset: i64) -> CheckResult {
        let earlier = self.offsets.range(..id).next_back().filter(|(_, at)| **at > offset);
        let later = self.offsets.range(id..).nth(1).filter(|(_, at)| **at < offset);
        match earlier.into_iter().chain(later).find(|(other, _)| other.producer == id.producer) {
            Some((other, at)) => self.violation(Check::OrderKept, format_args!("{id} is at {offset}, {other} at {at}")),
            None => Ok(()),
        }
    }

    /// The broker that appended a record must be the leader of the record's epoch.
    fn check_appender(&mut self, offset: i64) -> CheckResult {
        let Slot { appender: Some(broker), read: Some((_, epoch)), .. } = self.slots[&offset] else { return Ok(()) };
        self.leads(epoch, broker)
    }

    /// Gaps in a compacted log can only be checked by the final audit.
    fn check_gap(&self, broker: i32, gap: Range<i64>) -> CheckResult {
        if self.partition.is_compacted || gap.is_empty() {
            return Ok(());
        }
        match self.slots.range(gap.clone()).next() {
            Some((&offset, slot)) => self.missing_record(offset, slot, format_args!("broker {broker} lacks it")),
            None if self.has_transactions => Ok(()),
            None => self.violation(Check::PrefixesEqual, format_args!("broker {broker} lacks the offsets {gap:?}")),
        }
    }

    fn missing_record(&self, offset: i64, slot: &Slot, detail: fmt::Arguments<'_>) -> CheckResult {
        let (check, seen) =
            if slot.is_acknowledged { (Check::NoneLost, "acknowledged") } else { (Check::ReadsStay, "read") };
        self.violation(check, format_args!("{} was {seen} at {offset}, and {detail}", slot.id))
    }

    /// Returns for how many keys the replica has removed the final tombstone.
    pub fn audit(&mut self, broker: i32, entries: &[ReadRecord]) -> Result<usize, Violation> {
        self.read(broker, 0, entries)?;
        if !self.partition.is_compacted {
            let known_end = self.slots.last_key_value().map_or(0, |(last, _)| last + 1);
            return self.check_gap(broker, entries.last().map_or(0, |last| last.offset + 1)..known_end).map(|()| 0);
        }
        let held: BTreeMap<_, _> = entries.iter().map(|entry| (entry.content.key, entry)).collect();
        let last: BTreeMap<_, _> = self.slots.iter().map(|(&at, slot)| (self.sent[&slot.id].key, (at, slot))).collect();
        let mut removed = 0;
        for (key, (offset, slot)) in last {
            let is_deleted = self.sent[&slot.id].value.is_none();
            match held.get(&key) {
                Some(entry) if entry.offset == offset || is_deleted && entry.content.value.is_none() => {}
                None if is_deleted => removed += 1,
                Some(ReadRecord { offset: old, .. }) if is_deleted => {
                    let evidence =
                        format_args!("broker {broker} has the value at {old} without its tombstone at {offset}");
                    self.violation(Check::DeletedStays, evidence)?;
                }
                _ => {
                    self.missing_record(offset, slot, format_args!("broker {broker} lacks it, the last of its key"))?
                }
            }
        }
        Ok(removed)
    }
}
