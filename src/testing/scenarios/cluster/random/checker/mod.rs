//! Validates what a cluster's clients have observed. It is independent of the broker, the network and time.

mod log;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;

use self::log::ExpectedLog;
pub use self::log::{Content, ReadRecord, RecordId};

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
    #[error("no record is locked by two consumers")]
    OneHolder,
    #[error("no record comes again once its acceptance or rejection is confirmed")]
    FinishedStays,
    #[error("no record is delivered more often than its limit")]
    AttemptsBounded,
    #[error("every record is accepted or becomes a dead letter")]
    NoneSkipped,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("\"{check}\" fails: {evidence}")]
pub struct Violation {
    pub check: Check,
    pub evidence: String,
}

pub type CheckResult = Result<(), Violation>;

impl Check {
    pub fn fails(self, evidence: impl fmt::Display) -> CheckResult {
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

/// How much a run has exercised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub acknowledged: usize,
    pub read: usize,
    pub commits: usize,
    pub leaderships: usize,
    /// The tombstones that an audit no longer found.
    pub tombstones_removed: usize,
    /// Between cores, of leaderships, and of replicas between nodes.
    pub balancer_moves: [usize; 3],
}

#[derive(Default)]
pub struct Checker {
    has_transactions: bool,
    logs: BTreeMap<Partition, ExpectedLog>,
    /// The highest leader epoch that each broker has reported for each partition.
    epochs: BTreeMap<(Partition, i32), i32>,
    latest: BTreeMap<Partition, i64>,
    producers: BTreeSet<i64>,
    /// For each group, the range from its last acknowledged offset to its last sent one.
    commits: BTreeMap<String, RangeInclusive<i64>>,
    coverage: Coverage,
}

impl Checker {
    /// For partitions that also hold transactional records and markers, which this checker does not see.
    pub fn with_transactions() -> Self {
        Self { has_transactions: true, ..Self::default() }
    }

    fn log(&mut self, partition: Partition) -> &mut ExpectedLog {
        self.logs.entry(partition).or_insert_with(|| ExpectedLog::new(partition, self.has_transactions))
    }

    pub fn coverage(&self) -> Coverage {
        Coverage { leaderships: self.logs.values().map(ExpectedLog::leaderships).sum(), ..self.coverage }
    }

    pub fn on_response(&self, broker: i32, request: &str, code: i16) -> CheckResult {
        if code == UNKNOWN_SERVER_ERROR { self.on_fatal_error(broker, request, code) } else { Ok(()) }
    }

    /// A valid request got a non-retriable error.
    pub fn on_fatal_error(&self, broker: i32, request: &str, code: i16) -> CheckResult {
        Check::NoFatalError.fails(format_args!("broker {broker} answered {request} with {code}"))
    }

    pub fn issued(&mut self, producer: i64) -> CheckResult {
        if self.producers.insert(producer) {
            Ok(())
        } else {
            Check::IdsUnique.fails(format_args!("{producer} was given before"))
        }
    }

    pub fn sent(&mut self, partition: Partition, id: RecordId, content: Content) {
        self.log(partition).sent(id, content);
    }

    /// `appender` is the acknowledging broker, if the record was sent only once and so cannot have been a duplicate.
    pub fn acknowledged(
        &mut self,
        partition: Partition,
        id: RecordId,
        offset: i64,
        appender: Option<i32>,
    ) -> CheckResult {
        self.coverage.acknowledged += 1;
        self.log(partition).acknowledged(id, offset, appender)
    }

    /// The records that a broker returned for a fetch at `from`. They may start before `from`.
    pub fn read(&mut self, partition: Partition, broker: i32, from: i64, entries: &[ReadRecord]) -> CheckResult {
        self.coverage.read += entries.len();
        self.log(partition).read(broker, from, entries)
    }

    /// Checks a replica's whole content, once every record is acknowledged and writes have stopped.
    pub fn audit(&mut self, partition: Partition, broker: i32, entries: &[ReadRecord]) -> CheckResult {
        self.coverage.tombstones_removed += self.log(partition).audit(broker, entries)?;
        Ok(())
    }

    /// Records that `broker` is the leader in `epoch`, according to metadata or to its own behavior.
    pub fn leads(&mut self, partition: Partition, epoch: i32, broker: i32) -> CheckResult {
        self.log(partition).leads(epoch, broker)
    }

    /// Only one client may query each broker, one request at a time, or responses could be reordered.
    pub fn described(&mut self, partition: Partition, broker: i32, epoch: i32) -> CheckResult {
        match self.epochs.insert((partition, broker), epoch) {
            Some(before) if before > epoch => {
                Check::EpochsRise.fails(format_args!("broker {broker} gave {partition} epoch {before}, then {epoch}"))
            }
            _ => Ok(()),
        }
    }

    /// The offsets must come from one client that never returns to an older epoch, because a stale leader may be
    /// behind.
    pub fn listed_latest(&mut self, partition: Partition, broker: i32, offset: i64) -> CheckResult {
        match self.latest.insert(partition, offset) {
            Some(before) if before > offset => Check::LatestRises
                .fails(format_args!("{partition} ended at {before}, and then at {offset} on broker {broker}")),
            _ => Ok(()),
        }
    }

    /// A group's offsets increase from 0, and each is sent after the previous one got a response.
    pub fn commit_sent(&mut self, group: &str, offset: i64) {
        let possible = self.commits.entry(group.into()).or_insert(-1..=-1);
        *possible = *possible.start()..=offset;
    }

    pub fn commit_acknowledged(&mut self, group: &str, offset: i64) {
        self.coverage.commits += 1;
        self.commits.insert(group.into(), offset..=offset);
    }

    pub fn groups(&self) -> Vec<String> {
        self.commits.keys().cloned().collect()
    }

    pub fn commit_fetched(&self, group: &str, offset: i64) -> CheckResult {
        match &self.commits[group] {
            possible if possible.contains(&offset) => Ok(()),
            possible => Check::CommitsSurvive.fails(format_args!("{group} is at {offset}, and not in {possible:?}")),
        }
    }
}
