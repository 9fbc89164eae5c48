//! Judges what the clients of a cluster have seen. It knows nothing of the broker, the network or time.

mod log;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;

use self::log::Log;
pub use self::log::{Content, Entry, RecordId};

const UNKNOWN_SERVER_ERROR: i16 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Check {
    #[error("no acknowledged record is lost")]
    NoneLost,
    #[error("no record is doubled")]
    NoneDoubled,
    #[error("what is read was written")]
    NoneInvented,
    #[error("order is kept")]
    OrderKept,
    #[error("an epoch has one leader")]
    OneLeader,
    #[error("no broker's epoch goes back")]
    EpochsRise,
    #[error("committed prefixes are equal")]
    PrefixesEqual,
    #[error("nothing that was read is cut")]
    ReadsStay,
    #[error("the latest offset never falls")]
    LatestRises,
    #[error("no error is fatal")]
    NoFatalError,
    #[error("acknowledged commits survive")]
    CommitsSurvive,
    #[error("a deleted key stays deleted")]
    DeletedStays,
    #[error("no producer id is given twice")]
    IdsUnique,
    #[error("no node ends without cause")]
    NodesRun,
    #[error("the cluster recovers")]
    Recovers,
    #[error("a transaction is all or nothing")]
    AllOrNothing,
    #[error("only what is committed is read")]
    ReadsCommitted,
    #[error("no fenced producer writes")]
    FencesHold,
    #[error("no last stable offset stays stuck")]
    StableMoves,
    #[error("no fatal code comes without cause")]
    FatalHasCause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("\"{check}\" fails: {evidence}")]
pub struct Violation {
    pub check: Check,
    pub evidence: String,
}

pub type Verdict = Result<(), Violation>;

impl Check {
    pub fn fails(self, evidence: impl fmt::Display) -> Verdict {
        Err(Violation { check: self, evidence: evidence.to_string() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: &'static str,
    pub index: i32,
    pub is_compacted: bool,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// How much a run has put to the test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub acknowledged: usize,
    pub read: usize,
    pub commits: usize,
    pub leaderships: usize,
    /// Of those that an audit no longer found.
    pub tombstones_removed: usize,
}

#[derive(Default)]
pub struct Checker {
    has_transactions: bool,
    logs: BTreeMap<Partition, Log>,
    /// The highest that each broker has described.
    epochs: BTreeMap<(Partition, i32), i32>,
    latest: BTreeMap<Partition, i64>,
    producers: BTreeSet<i64>,
    /// For each group, from its last acknowledged offset to its last sent one.
    commits: BTreeMap<String, RangeInclusive<i64>>,
    tally: Tally,
}

impl Checker {
    /// For partitions that also hold the records and markers of transactions, which it is not shown.
    pub fn beside_transactions() -> Self {
        Self { has_transactions: true, ..Self::default() }
    }

    fn log(&mut self, partition: Partition) -> &mut Log {
        self.logs.entry(partition).or_insert_with(|| Log::new(partition, self.has_transactions))
    }

    pub fn tally(&self) -> Tally {
        Tally { leaderships: self.logs.values().map(Log::leaderships).sum(), ..self.tally }
    }

    pub fn answered(&self, broker: i32, request: &str, code: i16) -> Verdict {
        if code == UNKNOWN_SERVER_ERROR { self.refused_for_good(broker, request, code) } else { Ok(()) }
    }

    /// A request that was in order got an error which clients do not retry.
    pub fn refused_for_good(&self, broker: i32, request: &str, code: i16) -> Verdict {
        Check::NoFatalError.fails(format_args!("broker {broker} answered {request} with {code}"))
    }

    pub fn issued(&mut self, producer: i64) -> Verdict {
        if self.producers.insert(producer) { Ok(()) } else { Check::IdsUnique.fails(format_args!("{producer} was")) }
    }

    pub fn sent(&mut self, partition: Partition, id: RecordId, content: Content) {
        self.log(partition).sent(id, content);
    }

    /// `appender` is the broker that acknowledged, if the record was sent only once, and so cannot have been a duplicate.
    pub fn acknowledged(&mut self, partition: Partition, id: RecordId, offset: i64, appender: Option<i32>) -> Verdict {
        self.tally.acknowledged += 1;
        self.log(partition).acknowledged(id, offset, appender)
    }

    /// All that a broker gave for a fetch from `from`, which may begin before that.
    pub fn read(&mut self, partition: Partition, broker: i32, from: i64, entries: &[Entry]) -> Verdict {
        self.tally.read += entries.len();
        self.log(partition).read(broker, from, entries)
    }

    /// The whole of a replica, once every record is acknowledged and nothing more is written.
    pub fn audit(&mut self, partition: Partition, broker: i32, entries: &[Entry]) -> Verdict {
        self.tally.tombstones_removed += self.log(partition).audit(broker, entries)?;
        Ok(())
    }

    /// Somebody says that `broker` leads in `epoch`, or it has acted as if it did.
    pub fn leads(&mut self, partition: Partition, epoch: i32, broker: i32) -> Verdict {
        self.log(partition).leads(epoch, broker)
    }

    /// Each broker is asked by one client, one request at a time, or replies could overtake each other.
    pub fn described(&mut self, partition: Partition, broker: i32, epoch: i32) -> Verdict {
        match self.epochs.insert((partition, broker), epoch) {
            Some(before) if before > epoch => {
                Check::EpochsRise.fails(format_args!("broker {broker} gave {partition} epoch {before}, then {epoch}"))
            }
            _ => Ok(()),
        }
    }

    /// As one client hears it, which never returns to an older epoch: a deposed leader may well be behind.
    pub fn listed_latest(&mut self, partition: Partition, broker: i32, offset: i64) -> Verdict {
        match self.latest.insert(partition, offset) {
            Some(before) if before > offset => Check::LatestRises
                .fails(format_args!("{partition} ended at {before}, and then at {offset} on broker {broker}")),
            _ => Ok(()),
        }
    }

    /// A group's offsets rise from 0, and each is sent when the one before has been answered.
    pub fn commit_sent(&mut self, group: &str, offset: i64) {
        let possible = self.commits.entry(group.into()).or_insert(-1..=-1);
        *possible = *possible.start()..=offset;
    }

    pub fn commit_acknowledged(&mut self, group: &str, offset: i64) {
        self.tally.commits += 1;
        self.commits.insert(group.into(), offset..=offset);
    }

    pub fn groups(&self) -> Vec<String> {
        self.commits.keys().cloned().collect()
    }

    pub fn commit_fetched(&self, group: &str, offset: i64) -> Verdict {
        match &self.commits[group] {
            possible if possible.contains(&offset) => Ok(()),
            possible => Check::CommitsSurvive.fails(format_args!("{group} is at {offset}, and not in {possible:?}")),
        }
    }
}
