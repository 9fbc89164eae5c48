//! The records of one group. A value of `None` is a tombstone.

use bytes::Bytes;

use super::share::ShareGroupRecord;
use super::streams::StreamsGroupRecord;
use crate::model::Timestamp;
use crate::protocol::wire::DecodeError;
use crate::protocol::wire::group::records::{
    ConsumerGroupMetadata, CurrentMemberAssignment, GroupKey, GroupMetadata, MemberMetadata, NameKey, OffsetCommit,
    OffsetKey, RegularExpression, TargetAssignment, TargetAssignmentMetadata,
};
use crate::protocol::wire::group::{Versioned, version_of};

const LEGACY_OFFSET: i16 = 0;
const OFFSET: i16 = 1;
const CLASSIC: i16 = 2;
const EPOCH: i16 = 3;
const MEMBER: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const CURRENT: i16 = 8;
const PATTERN: i16 = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum GroupRecord {
    Offset { topic: String, partition: i32, value: Option<OffsetCommit> },
    Classic(Option<GroupMetadata>),
    Consumer(ConsumerGroupRecord),
    Share(ShareGroupRecord),
    Streams(StreamsGroupRecord),
}

/// The strings are member ids, except for that of `Pattern`.
#[derive(Clone, Debug, PartialEq)]
pub enum ConsumerGroupRecord {
    Epoch(Option<ConsumerGroupMetadata>),
    TargetEpoch(Option<TargetAssignmentMetadata>),
    Member(String, Option<MemberMetadata>),
    Target(String, Option<TargetAssignment>),
    Current(String, Option<CurrentMemberAssignment>),
    Pattern(String, Option<RegularExpression>),
}

pub(super) fn encode_value<T: Versioned>(version: i16, value: &Option<T>) -> Option<Vec<u8>> {
    value.as_ref().map(|value| value.to_versioned(version))
}

pub(super) fn decode_value<T: Versioned>(value: Option<&[u8]>) -> Result<Option<T>, DecodeError> {
    value.map(|value| T::from_logged(&Bytes::copy_from_slice(value))).transpose()
}

impl GroupRecord {
    /// The key and the value, in the versions that Kafka 4.4 writes.
    pub fn encode(&self, group: &str) -> (Vec<u8>, Option<Vec<u8>>) {
        let plain = |kind| GroupKey { group: group.into() }.to_versioned(kind);
        let named = |kind, name: &String| NameKey { group: group.into(), name: name.clone() }.to_versioned(kind);
        match self {
            Self::Offset { topic, partition, value } => {
                let key = OffsetKey { group: group.into(), topic: topic.clone(), partition: *partition };
                let has_expiry = value.as_ref().is_some_and(|value| value.expire_timestamp != Timestamp::NONE);
                (key.to_versioned(OFFSET), encode_value(if has_expiry { 1 } else { 4 }, value))
            }
            Self::Share(change) => change.encode(group),
            Self::Streams(change) => change.encode(group),
            Self::Classic(value) => (plain(CLASSIC), encode_value(3, value)),
            Self::Consumer(ConsumerGroupRecord::Epoch(value)) => (plain(EPOCH), encode_value(0, value)),
            Self::Consumer(ConsumerGroupRecord::TargetEpoch(value)) => (plain(TARGET_EPOCH), encode_value(0, value)),
            Self::Consumer(ConsumerGroupRecord::Member(id, value)) => (named(MEMBER, id), encode_value(0, value)),
            Self::Consumer(ConsumerGroupRecord::Target(id, value)) => (named(TARGET, id), encode_value(0, value)),
            Self::Consumer(ConsumerGroupRecord::Current(id, value)) => (named(CURRENT, id), encode_value(0, value)),
            Self::Consumer(ConsumerGroupRecord::Pattern(pattern, value)) => {
                (named(PATTERN, pattern), encode_value(0, value))
            }
        }
    }

    /// The group's id and its record, or `None` for an unknown record type.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<(String, Self)>, DecodeError> {
        let (kind, key) = (version_of(key)?, Bytes::copy_from_slice(key));
        let name = || NameKey::from_versioned(&key).map(|key| key.name);
        let change = match kind {
            LEGACY_OFFSET | OFFSET => {
                let OffsetKey { group, topic, partition } = OffsetKey::from_versioned(&key)?;
                return Ok(Some((group, Self::Offset { topic, partition, value: decode_value(value)? })));
            }
            CLASSIC => Self::Classic(decode_value(value)?),
            EPOCH => Self::Consumer(ConsumerGroupRecord::Epoch(decode_value(value)?)),
            TARGET_EPOCH => Self::Consumer(ConsumerGroupRecord::TargetEpoch(decode_value(value)?)),
            MEMBER => Self::Consumer(ConsumerGroupRecord::Member(name()?, decode_value(value)?)),
            TARGET => Self::Consumer(ConsumerGroupRecord::Target(name()?, decode_value(value)?)),
            CURRENT => Self::Consumer(ConsumerGroupRecord::Current(name()?, decode_value(value)?)),
            PATTERN => Self::Consumer(ConsumerGroupRecord::Pattern(name()?, decode_value(value)?)),
            _ => match (ShareGroupRecord::decode(kind, &key, value)?, StreamsGroupRecord::decode(kind, &key, value)?) {
                (Some(change), _) => Self::Share(change),
                (_, Some(change)) => Self::Streams(change),
                (None, None) => return Ok(None),
            },
        };
        Ok(Some((GroupKey::from_versioned(&key)?.group, change)))
    }
}

impl ConsumerGroupRecord {
    pub fn is_tombstone(&self) -> bool {
        matches!(
            self,
            Self::Epoch(None)
                | Self::TargetEpoch(None)
                | Self::Member(_, None)
                | Self::Target(_, None)
                | Self::Current(_, None)
                | Self::Pattern(_, None)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::wire::arbitrary::Arbitrary;

    #[test]
    fn an_offset_has_kafkas_layout() {
        let value = OffsetCommit {
            offset: 7,
            leader_epoch: 3,
            metadata: "m".into(),
            commit_timestamp: Timestamp(9),
            topic_id: crate::model::Uuid([0xaa; 16]),
            ..Default::default()
        };
        let (key, value) = GroupRecord::Offset { topic: "t".into(), partition: 2, value: Some(value) }.encode("g");
        assert_eq!(key, b"\0\x01\0\x01g\0\x01t\0\0\0\x02");
        let fields = b"\0\x04\0\0\0\0\0\0\0\x07\0\0\0\x03\x02m\0\0\0\0\0\0\0\x09\x01\0\x10";
        assert_eq!(value.unwrap(), [&fields[..], &[0xaa; 16]].concat());
    }

    #[test]
    fn a_record_loads_even_if_no_request_could_be_as_large() {
        let member = MemberMetadata { subscribed_topic_names: vec!["t".into(); 1 << 20], ..Default::default() };
        let member = MemberMetadata { client_host: "/127.0.0.1".into(), ..member };
        let (key, value) = GroupRecord::Consumer(ConsumerGroupRecord::Member("m".into(), Some(member))).encode("g");
        assert!(matches!(GroupRecord::decode(&key, value.as_deref()), Ok(Some(_))));
    }

    #[test]
    fn every_change_is_read_as_it_was_written() {
        fn any<T: Arbitrary>(rng: &mut fastrand::Rng) -> T {
            T::arbitrary(rng)
        }
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let consumer = [
                ConsumerGroupRecord::Epoch(any(rng)),
                ConsumerGroupRecord::TargetEpoch(any(rng)),
                ConsumerGroupRecord::Member(any(rng), any(rng)),
                ConsumerGroupRecord::Target(any(rng), any(rng)),
                ConsumerGroupRecord::Current(any(rng), any(rng)),
                ConsumerGroupRecord::Pattern(any(rng), any(rng)),
            ];
            let streams = StreamsGroupRecord::one_of_each(rng).map(GroupRecord::Streams);
            for change in
                consumer.map(GroupRecord::Consumer).into_iter().chain(streams).chain([GroupRecord::Classic(any(rng))])
            {
                let (key, value) = change.encode("g");
                assert_eq!(GroupRecord::decode(&key, value.as_deref()), Ok(Some(("g".into(), change))));
            }
        }
        assert_eq!(GroupRecord::decode(b"\0\x63\0\x01g", Some(b"of a newer kind")), Ok(None));
    }
}
