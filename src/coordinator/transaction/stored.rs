//! Encodes a transaction as a record of `__transaction_state`, and names its state for operators.

use std::time::Duration;

use bytes::Bytes;

use super::rules::{ProducerIdAndEpoch, Transaction, TxnResult, TxnState};
use crate::cluster::metadata::Image;
use crate::model::{PartitionId, ProducerEpoch, ProducerId, Timestamp};
use crate::protocol::wire::DecodeError;
use crate::protocol::wire::group::{Versioned, version_of};
use crate::protocol::wire::transaction::records::{LoggedTopic, TransactionLogKey, TransactionLogValue};

const KEY_VERSION: i16 = 0;
const VALUE_VERSION: i16 = 1;

/// Kafka's states, indexed by their number. We never enter the last two.
pub const STATE_NAMES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

pub fn encode_key(id: &str) -> Vec<u8> {
    TransactionLogKey { transactional_id: id.into() }.to_versioned(KEY_VERSION)
}

/// `None` for a record type that a later release has added.
pub fn decode_key(key: &[u8]) -> Result<Option<String>, DecodeError> {
    let decode = || TransactionLogKey::from_logged(&Bytes::copy_from_slice(key)).map(|key| key.transactional_id);
    (version_of(key)? == KEY_VERSION).then(decode).transpose()
}

fn id_and_epoch(producer: i64, epoch: i16) -> Option<ProducerIdAndEpoch> {
    (producer != -1).then_some(ProducerIdAndEpoch { producer: ProducerId(producer), epoch: ProducerEpoch(epoch) })
}

fn numbers(id_and_epoch: Option<ProducerIdAndEpoch>) -> (i64, i16) {
    id_and_epoch.map_or((-1, -1), |id_and_epoch| (id_and_epoch.producer.0, id_and_epoch.epoch.0))
}

impl Transaction {
    pub fn state_name(&self) -> &'static str {
        STATE_NAMES[self.status() as usize]
    }

    fn status(&self) -> i8 {
        match self.state {
            TxnState::Empty => 0,
            TxnState::Ongoing(_) => 1,
            TxnState::Prepare { txn_result, .. } => 3 - i8::from(txn_result.is_commit),
            TxnState::Complete(txn_result) => 5 - i8::from(txn_result.is_commit),
        }
    }

    /// A topic that `image` lacks has an empty name.
    pub fn topics(&self, image: &Image) -> impl Iterator<Item = LoggedTopic> {
        self.partitions().chunk_by(|a, b| a.topic == b.topic).map(|same| LoggedTopic {
            topic: image.topic_by_id(same[0].topic).map_or_else(String::new, |topic| topic.name.to_string()),
            partition_ids: same.iter().map(|partition| partition.index).collect(),
            topic_id: same[0].topic,
        })
    }

    pub(super) fn encode(&self, image: &Image, now: Timestamp) -> Vec<u8> {
        let marker_producer = self.marker_producer();
        let (previous_producer_id, previous_producer_epoch) = numbers(self.previous);
        let (next_producer_id, next_producer_epoch) =
            numbers((self.current != marker_producer).then_some(self.current));
        let is_v2 = matches!(self.state, TxnState::Prepare { txn_result, .. } | TxnState::Complete(txn_result) if txn_result.is_v2);
        let value = TransactionLogValue {
            producer_id: marker_producer.producer.0,
            producer_epoch: marker_producer.epoch.0,
            timeout_ms: self.timeout.as_millis() as i32,
            status: self.status(),
            partitions: (self.state != TxnState::Empty).then(|| self.topics(image).collect()),
            last_update_timestamp: now,
            start_timestamp: self.started,
            previous_producer_id,
            next_producer_id,
            client_transaction_version: if is_v2 { 2 } else { 0 },
            next_producer_epoch,
            previous_producer_epoch,
        };
        value.to_versioned(VALUE_VERSION)
    }

    /// Returns the transaction and when it was logged, or `None` for a state in which the transactional id does not
    /// exist.
    pub(super) fn decode(value: &[u8]) -> Result<Option<(Self, Timestamp)>, DecodeError> {
        let value = TransactionLogValue::from_logged(&Bytes::copy_from_slice(value))?;
        let topics = value.partitions.iter().flatten();
        let partitions = topics
            .flat_map(|topic| topic.partition_ids.iter().map(|&index| PartitionId { topic: topic.topic_id, index }))
            .collect();
        let marker_producer =
            ProducerIdAndEpoch { producer: ProducerId(value.producer_id), epoch: ProducerEpoch(value.producer_epoch) };
        let txn_result = TxnResult { is_commit: value.status % 2 == 0, is_v2: value.client_transaction_version >= 2 };
        let state = match value.status {
            0 => TxnState::Empty,
            1 => TxnState::Ongoing(partitions),
            2 | 3 => TxnState::Prepare { txn_result, marker_producer, partitions },
            4 | 5 => TxnState::Complete(txn_result),
            _ => return Ok(None),
        };
        let transaction = Self {
            current: id_and_epoch(value.next_producer_id, value.next_producer_epoch).unwrap_or(marker_producer),
            previous: id_and_epoch(value.previous_producer_id, value.previous_producer_epoch),
            timeout: Duration::from_millis(value.timeout_ms.unsigned_abs().into()),
            state,
            started: value.start_timestamp,
        };
        Ok(Some((transaction, value.last_update_timestamp)))
    }
}
