//! The records of a streams group. A value of `None` is a tombstone.

use bytes::Bytes;

use crate::coordinator::group::record::{decode_value, encode_value};
use crate::protocol::wire::DecodeError;
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::records::{GroupKey, NameKey, TargetAssignmentMetadata};
use crate::protocol::wire::group::streams_group_heartbeat::Topology;
use crate::protocol::wire::group::streams_records::{
    CurrentTasks, StreamsGroupMetadata, StreamsMemberMetadata, TargetTasks,
};

const EPOCH: i16 = 17;
const MEMBER: i16 = 19;
const TARGET_EPOCH: i16 = 20;
const TARGET: i16 = 21;
const CURRENT: i16 = 22;
const TOPOLOGY: i16 = 23;

/// The strings are member ids.
#[derive(Clone, Debug, PartialEq)]
pub enum StreamsGroupRecord {
    Epoch(Option<StreamsGroupMetadata>),
    TargetEpoch(Option<TargetAssignmentMetadata>),
    Topology(Option<Topology>),
    Member(String, Option<StreamsMemberMetadata>),
    Target(String, Option<TargetTasks>),
    Current(String, Option<CurrentTasks>),
}

impl StreamsGroupRecord {
    pub fn encode(&self, group: &str) -> (Vec<u8>, Option<Vec<u8>>) {
        let plain = |kind| GroupKey { group: group.into() }.to_versioned(kind);
        let named = |kind, id: &String| NameKey { group: group.into(), name: id.clone() }.to_versioned(kind);
        match self {
            Self::Epoch(value) => (plain(EPOCH), encode_value(0, value)),
            Self::TargetEpoch(value) => (plain(TARGET_EPOCH), encode_value(0, value)),
            Self::Topology(value) => (plain(TOPOLOGY), encode_value(0, value)),
            Self::Member(id, value) => (named(MEMBER, id), encode_value(0, value)),
            Self::Target(id, value) => (named(TARGET, id), encode_value(0, value)),
            Self::Current(id, value) => (named(CURRENT, id), encode_value(0, value)),
        }
    }

    /// `None` if the record is of another `kind`.
    pub fn decode(kind: i16, key: &Bytes, value: Option<&[u8]>) -> Result<Option<Self>, DecodeError> {
        let id = || NameKey::from_versioned(key).map(|key| key.name);
        Ok(Some(match kind {
            EPOCH => Self::Epoch(decode_value(value)?),
            TARGET_EPOCH => Self::TargetEpoch(decode_value(value)?),
            TOPOLOGY => Self::Topology(decode_value(value)?),
            MEMBER => Self::Member(id()?, decode_value(value)?),
            TARGET => Self::Target(id()?, decode_value(value)?),
            CURRENT => Self::Current(id()?, decode_value(value)?),
            _ => return Ok(None),
        }))
    }

    pub fn is_tombstone(&self) -> bool {
        use StreamsGroupRecord::*;
        matches!(
            self,
            Epoch(None) | TargetEpoch(None) | Topology(None) | Member(_, None) | Target(_, None) | Current(_, None)
        )
    }

    #[cfg(test)]
    pub fn one_of_each(rng: &mut fastrand::Rng) -> [Self; 6] {
        use crate::protocol::wire::arbitrary::Arbitrary;
        [
            Self::Epoch(Arbitrary::arbitrary(rng)),
            Self::TargetEpoch(Arbitrary::arbitrary(rng)),
            Self::Topology(Arbitrary::arbitrary(rng)),
            Self::Member("m".into(), Arbitrary::arbitrary(rng)),
            Self::Target("m".into(), Arbitrary::arbitrary(rng)),
            Self::Current("m".into(), Arbitrary::arbitrary(rng)),
        ]
    }
}
