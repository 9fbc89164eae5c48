//! Tells an operator what a corrupt batch of an internal topic seems to have held, and what follows from its loss.

use super::group::{GroupRecord, ShareGroupRecord};
use super::transaction;
use crate::cluster::metadata::TRANSACTIONS_TOPIC;
use crate::model::Codec;
use crate::protocol::record::{self, BatchHeader, HEADER_BYTES, Marker, Record};
use crate::protocol::wire::salvage_partition::LostRecord;

const OFFSET: &str = "Unless the group has committed since, it goes back to its previous commit and reads records \
                      again. If compaction has removed that one, auto.offset.reset applies, which may skip records. \
                      Stop its consumers first. Afterwards check the offset with `ringmill group describe`, and set \
                      it with `ringmill group reset`.";
const DELETED_OFFSET: &str = "The deleted offset may return, until it expires or is deleted again.";
const GROUP: &str = "The group may go back to its earlier members and assignment. Restart its consumers, so that \
                     they join again. Its offsets are not affected.";
const SHARE_STATE: &str = "Unless the group has acknowledged records of the partition since, it goes back to its \
                           previous state and gets accepted records again. If compaction has removed that one, \
                           share.auto.offset.reset applies, which may skip records. Check the group with \
                           `ringmill group lag`.";
const MARKER: &str = "The offsets that this producer's transaction committed share the result of its next transaction, \
                      or are aborted after transaction.max.timeout.ms. Consumers may wait until then. Check the \
                      offsets of its groups.";
const TRANSACTION: &str = "Unless the id has changed state since, it goes back to its previous state or is forgotten, \
                           and a producer that this record had fenced may write again. A transaction that is open, or \
                           whose markers were not all written, may be aborted on some of its partitions even if its \
                           commit is acknowledged. So stop its producer first, and start it again afterwards.";
const UNKNOWN_OFFSETS: &str = "Any group of this partition may have lost a commit or a change of its members. Check \
                               the offsets of the groups, and restart their consumers.";
const UNKNOWN_TRANSACTIONS: &str = "Any transactional id of this partition may have lost a change of state. Restart \
                                    their producers, and check the transactions that were ending at the time.";

/// Lists at most `limit` distinct records, and then one entry for all that it cannot read or has no room for.
pub fn describe(topic: &str, mut bytes: &[u8], limit: usize) -> Vec<LostRecord> {
    let (mut records, mut is_complete) = (Vec::new(), !bytes.is_empty());
    let mut add = |record: Option<LostRecord>| match record {
        Some(record) if records.contains(&record) => true,
        Some(record) if records.len() < limit => {
            records.push(record);
            true
        }
        _ => false,
    };
    while !bytes.is_empty() {
        let size =
            BatchHeader::view(bytes).map(BatchHeader::size).filter(|it| (HEADER_BYTES..bytes.len()).contains(it));
        let (batch, rest) = bytes.split_at(size.unwrap_or(bytes.len()));
        bytes = rest;
        // Coordinators do not compress, and a corrupt stream could unpack to any size.
        let is_plain = |batch: &Vec<u8>| BatchHeader::view(batch).is_some_and(|it| it.codec() == Codec::None);
        let (mut count, batch) = (0, record::reframed(batch).filter(is_plain).unwrap_or_default());
        if let Some(marker) = Marker::read(&batch) {
            let content = format!("the end of a transaction of producer {}", marker.producer.0);
            is_complete &= add(Some(LostRecord { content, consequence: MARKER.into() }));
            continue;
        }
        let read = record::for_each_record(&batch, |record| {
            is_complete &= add(if topic == TRANSACTIONS_TOPIC { of_transaction(record) } else { of_group(record) });
            count += 1;
        });
        is_complete &= read.is_ok() && count > 0;
    }
    if !is_complete {
        let consequence = if topic == TRANSACTIONS_TOPIC { UNKNOWN_TRANSACTIONS } else { UNKNOWN_OFFSETS };
        records.push(LostRecord { content: "records that cannot be listed".into(), consequence: consequence.into() });
    }
    records
}

fn of_transaction(record: Record<'_>) -> Option<LostRecord> {
    let id = transaction::decode_key(record.key?).ok()??;
    Some(LostRecord { content: format!("a state of the transactional id {id:.200}"), consequence: TRANSACTION.into() })
}

fn of_group(record: Record<'_>) -> Option<LostRecord> {
    let key = record.key?;
    let (group, change) = GroupRecord::decode(key, record.value).or_else(|_| GroupRecord::decode(key, None)).ok()??;
    let (content, consequence) = match change {
        GroupRecord::Offset { topic, partition, value } => {
            let (what, consequence) = match value {
                Some(commit) => (format!("the commit of offset {}", commit.offset), OFFSET),
                None if record.value.is_some() => ("a commit".into(), OFFSET),
                None => ("the deletion of the offset".into(), DELETED_OFFSET),
            };
            (format!("{what} of {topic:.249}-{partition} in the group {group:.200}"), consequence)
        }
        GroupRecord::Share(ShareGroupRecord::State(partition, _)) => (
            format!("a state of partition {} of a topic in the share group {group:.200}", partition.index),
            SHARE_STATE,
        ),
        _ => (format!("a change of the members or the assignment of the group {group:.200}"), GROUP),
    };
    Some(LostRecord { content, consequence: consequence.into() })
}
