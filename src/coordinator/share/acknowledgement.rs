//! Parses the acknowledgements that one request has for one partition.

use std::ops::Range;

use super::partition::IN_FLIGHT_MAX;
use crate::model::Offset;
use crate::protocol::wire::share::share_acknowledge::AcknowledgementBatch;

/// One for each lock, and one for each gap between two.
const RANGES_MAX: usize = 2 * IN_FLIGHT_MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AcknowledgeType {
    /// The offset has no record, because it was compacted.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AcknowledgeError {
    #[error("{0} to {1} is not a range of offsets")]
    InvalidRange(i64, i64),
    #[error("the acknowledgement batch at offset {0} does not follow the previous one")]
    OutOfOrder(Offset),
    #[error("the acknowledgement batch at offset {0} needs one type, or one for each offset")]
    TypeCount(Offset),
    #[error("{0} is not an acknowledge type of this request")]
    InvalidType(i8),
    #[error("there are more ranges of acknowledgements than a partition has locks")]
    TooMany,
    #[error("offset {0} has not been delivered")]
    NotDelivered(Offset),
    #[error("offset {0} is not acquired by this member; its lock may have expired")]
    NotAcquired(Offset),
    #[error("share.renew.acknowledge.enable is false for this group")]
    RenewDisabled,
}

/// Ranges of valid offsets that ascend and do not overlap.
#[derive(Debug)]
pub struct Acknowledgements(Vec<(Range<Offset>, AcknowledgeType)>);

impl Acknowledgements {
    /// Only a request with `is_renew_ack` may renew.
    pub fn parse(batches: &[AcknowledgementBatch], is_renew_ack: bool) -> Result<Self, AcknowledgeError> {
        let mut ranges: Vec<(Range<Offset>, _)> = Vec::new();
        for batch in batches {
            let (first, last, types) =
                (Offset(batch.first_offset), Offset(batch.last_offset), &batch.acknowledge_types);
            if !first.is_valid() || !last.is_valid() || last < first {
                return Err(AcknowledgeError::InvalidRange(first.0, last.0));
            }
            if ranges.last().is_some_and(|(previous, _)| first < previous.end) {
                return Err(AcknowledgeError::OutOfOrder(first));
            }
            let offsets_per_type = match types.len() as i64 {
                1 => last - first + 1,
                count if count == last - first + 1 => 1,
                _ => return Err(AcknowledgeError::TypeCount(first)),
            };
            let mut start = first;
            for same in types.chunk_by(|a, b| a == b) {
                if ranges.len() == RANGES_MAX {
                    return Err(AcknowledgeError::TooMany);
                }
                let end = start + same.len() as i64 * offsets_per_type;
                ranges.push((start..end, parse_type(same[0], is_renew_ack)?));
                start = end;
            }
        }
        Ok(Self(ranges))
    }

    /// The number of offsets at and after `start` that have this type.
    pub(super) fn count(&self, start: Offset, wanted: AcknowledgeType) -> u64 {
        let ranges = self.at_or_after(start).filter(|(_, kind)| *kind == wanted);
        ranges.map(|(offsets, _)| (offsets.end - offsets.start) as u64).sum()
    }

    /// The parts at and after `start`.
    pub(super) fn at_or_after(&self, start: Offset) -> impl Iterator<Item = (Range<Offset>, AcknowledgeType)> {
        let later = self.0.iter().filter(move |(offsets, _)| offsets.end > start);
        later.map(move |(offsets, kind)| (offsets.start.max(start)..offsets.end, *kind))
    }
}

fn parse_type(number: i8, is_renew_ack: bool) -> Result<AcknowledgeType, AcknowledgeError> {
    match number {
        0 => Ok(AcknowledgeType::Gap),
        1 => Ok(AcknowledgeType::Accept),
        2 => Ok(AcknowledgeType::Release),
        3 => Ok(AcknowledgeType::Reject),
        4 if is_renew_ack => Ok(AcknowledgeType::Renew),
        _ => Err(AcknowledgeError::InvalidType(number)),
    }
}
