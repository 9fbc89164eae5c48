//! Validates what the transactional clients have sent and observed. It is independent of the broker, the network and
//! time.
//!
//! Evidence of how a transaction ended can be the response to EndTxn, a record that a consumer received or was told to
//! skip, or a group's committed offset. All evidence must agree, and must be complete at the end.

mod sessions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use self::sessions::SessionHistory;
pub use self::sessions::SessionId;
use crate::testing::scenarios::cluster::random::checker::{Check, CheckResult, Partition};

/// A run's transactions are numbered in the order they begin. The number is also the offset that the transaction
/// commits for its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Txn(pub u32);

impl fmt::Display for Txn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "transaction {}", self.0)
    }
}

/// Identifies a record, and is the prefix of its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordTag {
    pub txn: Txn,
    pub index: u32,
}

impl fmt::Display for RecordTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record {} of {}", self.index, self.txn)
    }
}

/// A record in the response to a `read_committed` fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeenRecord {
    pub offset: i64,
    pub stamp: RecordTag,
    /// If false, the list of aborted transactions made the consumer skip it.
    pub is_delivered: bool,
}

/// How much a run has exercised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TxnCoverage {
    pub commits: usize,
    pub aborts: usize,
    /// Transactions whose client never learned how they ended.
    pub in_doubt: usize,
    pub fencings: usize,
    pub delivered: usize,
    pub skipped: usize,
}

/// Whether the session was already fenced when a request was first sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sent {
    InTime,
    /// A later epoch had already been granted.
    Fenced,
}

struct TxnWrite {
    partition: Partition,
    key: u32,
    sent: Sent,
    offset: Option<i64>,
}

struct TxnHistory {
    session: SessionId,
    epoch: i16,
    writes: Vec<TxnWrite>,
    group: Option<(String, Sent)>,
    commit: Option<Sent>,
    /// Whether the transaction committed, and the first evidence for that.
    result: Option<(bool, String)>,
}

#[derive(Default)]
pub struct History {
    pub sessions: SessionHistory,
    transactions: Vec<TxnHistory>,
    by_offset: BTreeMap<(Partition, i64), RecordTag>,
    coverage: TxnCoverage,
}

impl History {
    pub fn coverage(&self) -> TxnCoverage {
        let in_doubt = self.transactions.len() - self.coverage.commits - self.coverage.aborts;
        TxnCoverage { in_doubt, fencings: self.sessions.fencings(), ..self.coverage }
    }

    fn get(&mut self, txn: Txn) -> &mut TxnHistory {
        &mut self.transactions[txn.0 as usize]
    }

    fn sent_now(&self, txn: Txn) -> Sent {
        let TxnHistory { session, epoch, .. } = self.transactions[txn.0 as usize];
        if self.sessions.is_fenced(session, epoch) { Sent::Fenced } else { Sent::InTime }
    }

    pub fn begin(&mut self, session: SessionId, epoch: i16) -> Txn {
        let transaction = TxnHistory { session, epoch, writes: Vec::new(), group: None, commit: None, result: None };
        self.transactions.push(transaction);
        Txn(self.transactions.len() as u32 - 1)
    }

    pub fn writing(&mut self, txn: Txn, partition: Partition, key: u32) -> RecordTag {
        let (sent, writes) = (self.sent_now(txn), &mut self.get(txn).writes);
        writes.push(TxnWrite { partition, key, sent, offset: None });
        RecordTag { txn, index: writes.len() as u32 - 1 }
    }

    /// A record was acknowledged or read at an offset.
    pub fn written(&mut self, partition: Partition, stamp: RecordTag, offset: i64) -> CheckResult {
        let transaction = self.transactions.get_mut(stamp.txn.0 as usize);
        let write = transaction.and_then(|it| it.writes.get_mut(stamp.index as usize));
        let Some(write) = write.filter(|write| write.partition == partition) else {
            return Check::NoneInvented.fails(format_args!("nobody sent {stamp} to {partition}"));
        };
        if write.sent == Sent::Fenced {
            return Check::FencesHold
                .fails(format_args!("{stamp} was sent too late, but is at {offset} of {partition}"));
        }
        if let Some(other) = write.offset.replace(offset).filter(|&other| other != offset) {
            return Check::NoneDoubled.fails(format_args!("{stamp} is at {other} and at {offset} of {partition}"));
        }
        match self.by_offset.insert((partition, offset), stamp) {
            Some(other) if other != stamp => {
                Check::NoneLost.fails(format_args!("{offset} of {partition} held {other}, and then {stamp}"))
            }
            _ => Ok(()),
        }
    }

    /// Only one transactional id commits offsets for a group, so they increase.
    pub fn staging(&mut self, txn: Txn, group: &str) {
        self.get(txn).group = Some((group.into(), self.sent_now(txn)));
    }

    pub fn staged(&mut self, txn: Txn) -> CheckResult {
        match &self.get(txn).group {
            Some((group, Sent::Fenced)) => {
                Check::FencesHold.fails(format_args!("{txn} came too late, but {group} took its offset"))
            }
            _ => Ok(()),
        }
    }

    /// All writes have been acknowledged, and the commit is about to be sent.
    pub fn committing(&mut self, txn: Txn) {
        self.get(txn).commit = Some(self.sent_now(txn));
    }

    pub fn ended(&mut self, txn: Txn, is_commit: bool) -> CheckResult {
        *if is_commit { &mut self.coverage.commits } else { &mut self.coverage.aborts } += 1;
        self.record_result(txn, is_commit, || {
            format!("its {} was acknowledged", if is_commit { "commit" } else { "abort" })
        })
    }

    fn record_result(&mut self, txn: Txn, is_commit: bool, evidence: impl Fn() -> String) -> CheckResult {
        let transaction = self.get(txn);
        match transaction.commit {
            None if is_commit => {
                return Check::ReadsCommitted.fails(format_args!("nobody has committed {txn}, but {}", evidence()));
            }
            Some(Sent::Fenced) if is_commit => {
                return Check::FencesHold.fails(format_args!("{txn} was committed too late, but {}", evidence()));
            }
            _ => {}
        }
        match transaction.result.get_or_insert_with(|| (is_commit, evidence())) {
            (result, _) if *result == is_commit => Ok(()),
            (_, first) => Check::AllOrNothing.fails(format_args!("of {txn}, {first}, but {}", evidence())),
        }
    }

    /// Checks the response to one `read_committed` fetch.
    pub fn read(&mut self, partition: Partition, broker: i32, last_stable: i64, records: &[SeenRecord]) -> CheckResult {
        for &SeenRecord { offset, stamp, is_delivered } in records {
            let how = if is_delivered { "delivered" } else { "listed as aborted" };
            let evidence = || format!("{offset} of {partition} was {how} by broker {broker}");
            self.written(partition, stamp, offset)?;
            if offset >= last_stable {
                return Check::ReadsCommitted.fails(format_args!("{}, which is stable to {last_stable}", evidence()));
            }
            *if is_delivered { &mut self.coverage.delivered } else { &mut self.coverage.skipped } += 1;
            self.record_result(stamp.txn, is_delivered, evidence)?;
        }
        Ok(())
    }

    pub fn groups(&self) -> BTreeSet<String> {
        self.transactions.iter().filter_map(|it| Some(it.group.as_ref()?.0.clone())).collect()
    }

    pub fn latest_group(&self) -> Option<String> {
        self.transactions.iter().rev().find_map(|it| Some(it.group.as_ref()?.0.clone()))
    }

    fn committed(&self) -> impl Iterator<Item = (Txn, &TxnHistory, &str)> {
        (0..).map(Txn).zip(&self.transactions).filter_map(|(txn, transaction)| match &transaction.result {
            Some((true, evidence)) => Some((txn, transaction, evidence.as_str())),
            _ => None,
        })
    }

    /// The last transaction known to be committed that has an offset for `group`.
    pub fn last_committed(&self, group: &str) -> Option<Txn> {
        self.committed().filter(|(_, it, _)| it.has_offset_for(group)).map(|(txn, ..)| txn).last()
    }

    /// Checks an OffsetFetch result. `least` is a committed transaction that the response had to reflect.
    pub fn offset_fetched(&mut self, group: &str, offset: i64, least: Option<Txn>) -> CheckResult {
        if let Some(least) = least.filter(|least| offset < least.0.into()) {
            return Check::AllOrNothing.fails(format_args!("{least} is committed, but {group} is at {offset}"));
        }
        if offset == -1 {
            return Ok(());
        }
        if !self.transactions.get(offset as usize).is_some_and(|it| it.has_offset_for(group)) {
            return Check::NoneInvented.fails(format_args!("nobody sent the offset {offset} to {group}"));
        }
        self.record_result(Txn(offset as u32), true, || format!("{group} was at its offset"))
    }

    /// Checks a replica's whole content, once no transaction is open and all other evidence is recorded. A record may
    /// be missing only if a later committed record has the same key.
    pub fn audit(&self, partition: Partition, broker: i32, records: &[SeenRecord]) -> CheckResult {
        let delivered = || records.iter().filter(|record| record.is_delivered);
        let key_of = |stamp: RecordTag| self.transactions[stamp.txn.0 as usize].writes[stamp.index as usize].key;
        let present: BTreeSet<_> = delivered().map(|record| record.offset).collect();
        let latest: BTreeMap<_, _> = delivered().map(|record| (key_of(record.stamp), record.offset)).collect();
        for (txn, transaction, evidence) in self.committed() {
            for write in transaction.writes.iter().filter(|write| write.partition == partition) {
                let offset = write.offset.expect("a commit follows the acknowledgements");
                let is_superseded = partition.is_compacted && latest.get(&write.key).is_some_and(|&last| last > offset);
                if !present.contains(&offset) && !is_superseded {
                    let lack = format_args!("broker {broker} lacks its record at {offset} of {partition}");
                    return Check::AllOrNothing.fails(format_args!("of {txn}, {evidence}, but {lack}"));
                }
            }
        }
        Ok(())
    }
}

impl TxnHistory {
    fn has_offset_for(&self, group: &str) -> bool {
        self.group.as_ref().is_some_and(|(its, _)| its == group)
    }
}
