//! The records of a share group. A value of `None` is a tombstone.

use bytes::Bytes;

use crate::coordinator::group::record::{decode_value, encode_value};
use crate::model::PartitionId;
use crate::protocol::wire::DecodeError;
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::records::{GroupKey, NameKey};
use crate::protocol::wire::share::records::{
    ShareGroupMetadata, ShareMemberAssignment, ShareMemberMetadata, ShareState, ShareStateKey,
};

const MEMBER: i16 = 10;
const EPOCH: i16 = 11;
const CURRENT: i16 = 14;
/// Not a record of Kafka's.
const STATE: i16 = 10_000;

/// The strings are member ids.
#[derive(Clone, Debug, PartialEq)]
pub enum ShareGroupRecord {
    Epoch(Option<ShareGroupMetadata>),
    Member(String, Option<ShareMemberMetadata>),
    Current(String, Option<ShareMemberAssignment>),
    State(PartitionId, Option<ShareState>),
}

impl ShareGroupRecord {
    pub fn encode(&self, group: &str) -> (Vec<u8>, Option<Vec<u8>>) {
        let group = group.to_owned();
        match self {
            Self::Epoch(value) => (GroupKey { group }.to_versioned(EPOCH), encode_value(0, value)),
            Self::Member(id, value) => {
                (NameKey { group, name: id.clone() }.to_versioned(MEMBER), encode_value(0, value))
            }
            Self::Current(id, value) => {
                (NameKey { group, name: id.clone() }.to_versioned(CURRENT), encode_value(0, value))
            }
            Self::State(id, value) => {
                (ShareStateKey { group, partition: *id }.to_versioned(STATE), encode_value(0, value))
            }
        }
    }

    /// `None` if the record is of another `kind`.
    pub fn decode(kind: i16, key: &Bytes, value: Option<&[u8]>) -> Result<Option<Self>, DecodeError> {
        Ok(Some(match kind {
            EPOCH => Self::Epoch(decode_value(value)?),
            MEMBER => Self::Member(NameKey::from_versioned(key)?.name, decode_value(value)?),
            CURRENT => Self::Current(NameKey::from_versioned(key)?.name, decode_value(value)?),
            STATE => Self::State(ShareStateKey::from_versioned(key)?.partition, decode_value(value)?),
            _ => return Ok(None),
        }))
    }

    pub fn is_tombstone(&self) -> bool {
        matches!(self, Self::Epoch(None) | Self::Member(_, None) | Self::Current(_, None) | Self::State(_, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coordinator::group::GroupRecord;
    use crate::protocol::wire::arbitrary::Arbitrary;
    use crate::protocol::wire::share::records::{DeliveryState, StoredBatch, StoredSnapshot};

    #[test]
    fn every_change_is_read_as_it_was_written() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let batches = vec![StoredBatch { state: DeliveryState::Rejected, delivery_count: 2, ..Default::default() }];
        let state = ShareState {
            topic: "t".into(),
            snapshot: StoredSnapshot { batches, ..Default::default() },
            ..Default::default()
        };
        for index in 0..100 {
            for change in [
                ShareGroupRecord::Epoch(Arbitrary::arbitrary(rng)),
                ShareGroupRecord::Member("m".into(), Arbitrary::arbitrary(rng)),
                ShareGroupRecord::Current("m".into(), Arbitrary::arbitrary(rng)),
                ShareGroupRecord::State(PartitionId { index, ..Default::default() }, rng.bool().then(|| state.clone())),
            ] {
                let (key, value) = change.encode("g");
                assert_eq!(
                    GroupRecord::decode(&key, value.as_deref()),
                    Ok(Some(("g".into(), GroupRecord::Share(change))))
                );
            }
        }
    }
}
