//! The one log that a partition must turn out to have, pieced together from acknowledgements and reads.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use super::{Check, Partition, Verdict, Violation};

/// Tombstones have no value to be known by, but every batch names its producer and its sequences.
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

/// Digests of the key and of the value, which a tombstone lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content {
    pub key: Option<u32>,
    pub value: Option<u32>,
}

/// A record as it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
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
    /// The first broker that served it, and the epoch that it had there.
    read: Option<(i32, i32)>,
}

pub struct Log {
    partition: Partition,
    /// They take up offsets of which nothing is known here.
    has_transactions: bool,
    sent: BTreeMap<RecordId, Content>,
    slots: BTreeMap<i64, Slot>,
    offsets: BTreeMap<RecordId, i64>,
    leaders: BTreeMap<i32, i32>,
}

impl Log {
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

    fn breaks(&self, check: Check, evidence: fmt::Arguments<'_>) -> Verdict {
        check.fails(format_args!("in {}, {evidence}", self.partition))
    }

    pub fn leaderships(&self) -> usize {
        self.leaders.len()
    }

    pub fn leads(&mut self, epoch: i32, broker: i32) -> Verdict {
        match *self.leaders.entry(epoch).or_insert(broker) {
            same if same == broker => Ok(()),
            other => self.breaks(Check::OneLeader, format_args!("brokers {other} and {broker} led epoch {epoch}")),
        }
    }

    pub fn sent(&mut self, id: RecordId, content: Content) {
        self.sent.insert(id, content);
    }

    pub fn acknowledged(&mut self, id: RecordId, offset: i64, appender: Option<i32>) -> Verdict {
        if let Some(slot) = self.slots.get(&offset).filter(|slot| slot.id != id) {
            return self.gone(offset, slot, format_args!("then {id} was acknowledged there"));
        }
        let slot = self.place(id, offset)?;
        (slot.is_acknowledged, slot.appender) = (true, slot.appender.or(appender));
        self.check_appender(offset)
    }

    pub fn read(&mut self, broker: i32, from: i64, entries: &[Entry]) -> Verdict {
        let mut next = entries.first().map_or(from, |first| first.offset.min(from));
        for entry in entries {
            if entry.offset < next {
                let (offset, before) = (entry.offset, next - 1);
                return self.breaks(Check::OrderKept, format_args!("broker {broker} served {offset} after {before}"));
            }
            self.check_gap(broker, next..entry.offset)?;
            self.read_one(broker, entry)?;
            next = entry.offset + 1;
        }
        Ok(())
    }

    fn read_one(&mut self, broker: i32, &Entry { offset, epoch, id, content }: &Entry) -> Verdict {
        if self.sent.get(&id) != Some(&content) {
            let evidence = format_args!("broker {broker} has at {offset} a {id} that was never sent like that");
            return self.breaks(Check::NoneInvented, evidence);
        }
        match self.slots.get(&offset) {
            Some(slot) if slot.id != id && slot.is_acknowledged => {
                return self.gone(offset, slot, format_args!("broker {broker} has {id} there"));
            }
            Some(&Slot { id: known, read: Some((first, its_epoch)), .. }) if (known, its_epoch) != (id, epoch) => {
                let evidence = format_args!(
                    "offset {offset} was {known} in epoch {its_epoch} on broker {first}, and is {id} in epoch {epoch} \
                     on broker {broker}"
                );
                return self.breaks(if first == broker { Check::ReadsStay } else { Check::PrefixesEqual }, evidence);
            }
            _ => {}
        }
        self.place(id, offset)?.read.get_or_insert((broker, epoch));
        self.check_appender(offset)
    }

    /// The slot of an offset that is free, or holds this record already.
    fn place(&mut self, id: RecordId, offset: i64) -> Result<&mut Slot, Violation> {
        match self.offsets.insert(id, offset) {
            Some(known) if known == offset => {}
            Some(other) => self.breaks(Check::NoneDoubled, format_args!("{id} was at {other}, and is at {offset}"))?,
            None => self.check_order(id, offset)?,
        }
        Ok(self.slots.entry(offset).or_insert(Slot { id, is_acknowledged: false, appender: None, read: None }))
    }

    fn check_order(&self, id: RecordId, offset: i64) -> Verdict {
        let earlier = self.offsets.range(..id).next_back().filter(|(_, at)| **at > offset);
        let later = self.offsets.range(id..).nth(1).filter(|(_, at)| **at < offset);
        match earlier.into_iter().chain(later).find(|(other, _)| other.producer == id.producer) {
            Some((other, at)) => self.breaks(Check::OrderKept, format_args!("{id} is at {offset}, {other} at {at}")),
            None => Ok(()),
        }
    }

    /// Whoever appended a record led the epoch that it is stamped with.
    fn check_appender(&mut self, offset: i64) -> Verdict {
        let Slot { appender: Some(broker), read: Some((_, epoch)), .. } = self.slots[&offset] else { return Ok(()) };
        self.leads(epoch, broker)
    }

    /// What compaction may leave out can only be told in the end.
    fn check_gap(&self, broker: i32, gap: Range<i64>) -> Verdict {
        if self.partition.is_compacted || gap.is_empty() {
            return Ok(());
        }
        match self.slots.range(gap.clone()).next() {
            Some((&offset, slot)) => self.gone(offset, slot, format_args!("broker {broker} lacks it")),
            None if self.has_transactions => Ok(()),
            None => self.breaks(Check::PrefixesEqual, format_args!("broker {broker} lacks the offsets {gap:?}")),
        }
    }

    fn gone(&self, offset: i64, slot: &Slot, fate: fmt::Arguments<'_>) -> Verdict {
        let (check, seen) =
            if slot.is_acknowledged { (Check::NoneLost, "acknowledged") } else { (Check::ReadsStay, "read") };
        self.breaks(check, format_args!("{} was {seen} at {offset}, and {fate}", slot.id))
    }

    /// Returns how many of the keys' last tombstones the replica has removed.
    pub fn audit(&mut self, broker: i32, entries: &[Entry]) -> Result<usize, Violation> {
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
                Some(Entry { offset: old, .. }) if is_deleted => {
                    let evidence =
                        format_args!("broker {broker} has the value at {old} without its tombstone at {offset}");
                    self.breaks(Check::DeletedStays, evidence)?;
                }
                _ => self.gone(offset, slot, format_args!("broker {broker} lacks it, the last of its key"))?,
            }
        }
        Ok(removed)
    }
}
