//! Judges what the transactional clients have sent and seen. It knows nothing of the broker, the network or time.
//!
//! Whatever shows how a transaction ended is evidence of its fate: the reply to EndTxn, a record that a consumer was
//! given or told to skip, an offset that a group holds. All evidence must agree, and in the end be complete.

mod sessions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

pub use self::sessions::SessionId;
use self::sessions::Sessions;
use crate::testing::scenarios::cluster::random::checker::{Check, Partition, Verdict};

/// Counts the transactions of a run as they begin. It is also the offset that the transaction gives its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Txn(pub u32);

impl fmt::Display for Txn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "transaction {}", self.0)
    }
}

/// Names a record, whose value begins with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub txn: Txn,
    pub index: u32,
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record {} of {}", self.index, self.txn)
    }
}

/// A record in the reply to a read_committed fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub offset: i64,
    pub stamp: Stamp,
    /// Otherwise the list of aborted transactions had the consumer skip it.
    pub is_delivered: bool,
}

/// How much a run has put to the test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub commits: usize,
    pub aborts: usize,
    /// Transactions whose client never learnt how they ended.
    pub in_doubt: usize,
    pub fencings: usize,
    pub delivered: usize,
    pub skipped: usize,
}

/// When a request was first sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sent {
    InTime,
    /// A later epoch had been given out by then.
    Fenced,
}

struct Write {
    partition: Partition,
    key: u32,
    sent: Sent,
    offset: Option<i64>,
}

struct Transaction {
    session: SessionId,
    epoch: i16,
    writes: Vec<Write>,
    group: Option<(String, Sent)>,
    commit: Option<Sent>,
    /// Whether it is committed, and the first evidence of that.
    fate: Option<(bool, String)>,
}

#[derive(Default)]
pub struct History {
    pub sessions: Sessions,
    transactions: Vec<Transaction>,
    places: BTreeMap<(Partition, i64), Stamp>,
    tally: Tally,
}

impl History {
    pub fn tally(&self) -> Tally {
        let in_doubt = self.transactions.len() - self.tally.commits - self.tally.aborts;
        Tally { in_doubt, fencings: self.sessions.fencings(), ..self.tally }
    }

    fn get(&mut self, txn: Txn) -> &mut Transaction {
        &mut self.transactions[txn.0 as usize]
    }

    fn sent_now(&self, txn: Txn) -> Sent {
        let Transaction { session, epoch, .. } = self.transactions[txn.0 as usize];
        if self.sessions.is_fenced(session, epoch) { Sent::Fenced } else { Sent::InTime }
    }

    pub fn begin(&mut self, session: SessionId, epoch: i16) -> Txn {
        let transaction = Transaction { session, epoch, writes: Vec::new(), group: None, commit: None, fate: None };
        self.transactions.push(transaction);
        Txn(self.transactions.len() as u32 - 1)
    }

    pub fn writing(&mut self, txn: Txn, partition: Partition, key: u32) -> Stamp {
        let (sent, writes) = (self.sent_now(txn), &mut self.get(txn).writes);
        writes.push(Write { partition, key, sent, offset: None });
        Stamp { txn, index: writes.len() as u32 - 1 }
    }

    /// A record was acknowledged or read at an offset.
    pub fn written(&mut self, partition: Partition, stamp: Stamp, offset: i64) -> Verdict {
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
        match self.places.insert((partition, offset), stamp) {
            Some(other) if other != stamp => {
                Check::NoneLost.fails(format_args!("{offset} of {partition} held {other}, and then {stamp}"))
            }
            _ => Ok(()),
        }
    }

    /// A group is given offsets under one transactional id only, so they rise.
    pub fn staging(&mut self, txn: Txn, group: &str) {
        self.get(txn).group = Some((group.into(), self.sent_now(txn)));
    }

    pub fn staged(&mut self, txn: Txn) -> Verdict {
        match &self.get(txn).group {
            Some((group, Sent::Fenced)) => {
                Check::FencesHold.fails(format_args!("{txn} came too late, but {group} took its offset"))
            }
            _ => Ok(()),
        }
    }

    /// All of it has been acknowledged, and the commit is about to be sent.
    pub fn committing(&mut self, txn: Txn) {
        self.get(txn).commit = Some(self.sent_now(txn));
    }

    pub fn ended(&mut self, txn: Txn, is_commit: bool) -> Verdict {
        *if is_commit { &mut self.tally.commits } else { &mut self.tally.aborts } += 1;
        self.settle(txn, is_commit, || format!("its {} was acknowledged", if is_commit { "commit" } else { "abort" }))
    }

    fn settle(&mut self, txn: Txn, is_commit: bool, evidence: impl Fn() -> String) -> Verdict {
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
        match transaction.fate.get_or_insert_with(|| (is_commit, evidence())) {
            (fate, _) if *fate == is_commit => Ok(()),
            (_, first) => Check::AllOrNothing.fails(format_args!("of {txn}, {first}, but {}", evidence())),
        }
    }

    /// The reply to one read_committed fetch.
    pub fn read(&mut self, partition: Partition, broker: i32, last_stable: i64, records: &[Seen]) -> Verdict {
        for &Seen { offset, stamp, is_delivered } in records {
            let how = if is_delivered { "delivered" } else { "listed as aborted" };
            let evidence = || format!("{offset} of {partition} was {how} by broker {broker}");
            self.written(partition, stamp, offset)?;
            if offset >= last_stable {
                return Check::ReadsCommitted.fails(format_args!("{}, which is stable to {last_stable}", evidence()));
            }
            *if is_delivered { &mut self.tally.delivered } else { &mut self.tally.skipped } += 1;
            self.settle(stamp.txn, is_delivered, evidence)?;
        }
        Ok(())
    }

    pub fn groups(&self) -> BTreeSet<String> {
        self.transactions.iter().filter_map(|it| Some(it.group.as_ref()?.0.clone())).collect()
    }

    pub fn latest_group(&self) -> Option<String> {
        self.transactions.iter().rev().find_map(|it| Some(it.group.as_ref()?.0.clone()))
    }

    fn committed(&self) -> impl Iterator<Item = (Txn, &Transaction, &str)> {
        (0..).map(Txn).zip(&self.transactions).filter_map(|(txn, transaction)| match &transaction.fate {
            Some((true, evidence)) => Some((txn, transaction, evidence.as_str())),
            _ => None,
        })
    }

    /// The last transaction with an offset for a group that is known to be committed.
    pub fn last_committed(&self, group: &str) -> Option<Txn> {
        self.committed().filter(|(_, it, _)| it.has_offset_for(group)).map(|(txn, ..)| txn).last()
    }

    /// What OffsetFetch gave. `least` is a committed transaction that the reply had to reflect.
    pub fn offset_fetched(&mut self, group: &str, offset: i64, least: Option<Txn>) -> Verdict {
        if let Some(least) = least.filter(|least| offset < least.0.into()) {
            return Check::AllOrNothing.fails(format_args!("{least} is committed, but {group} is at {offset}"));
        }
        if offset == -1 {
            return Ok(());
        }
        if !self.transactions.get(offset as usize).is_some_and(|it| it.has_offset_for(group)) {
            return Check::NoneInvented.fails(format_args!("nobody sent the offset {offset} to {group}"));
        }
        self.settle(Txn(offset as u32), true, || format!("{group} was at its offset"))
    }

    /// The whole of a replica, when nothing is open and all other evidence is in. Only a later committed record of the
    /// same key excuses a missing one.
    pub fn audit(&self, partition: Partition, broker: i32, records: &[Seen]) -> Verdict {
        let delivered = || records.iter().filter(|record| record.is_delivered);
        let key_of = |stamp: Stamp| self.transactions[stamp.txn.0 as usize].writes[stamp.index as usize].key;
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

impl Transaction {
    fn has_offset_for(&self, group: &str) -> bool {
        self.group.as_ref().is_some_and(|(its, _)| its == group)
    }
}
