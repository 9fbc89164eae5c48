//! A member's share session with one leader: its epoch, its partitions, and the acknowledgements not yet sent.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::RangeInclusive;

use crate::model::TopicId;
use crate::protocol::wire::share::share_acknowledge::{
    AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch, ShareAcknowledgeRequest,
};
use crate::protocol::wire::share::share_fetch::{FetchPartition, FetchTopic, ForgottenTopic, ShareFetchRequest};

const OPENING: i32 = 0;
const CLOSING: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcknowledgeType {
    /// The offset holds no record for a consumer.
    Gap = 0,
    Accept = 1,
    Release = 2,
    Renew = 4,
}

#[derive(Clone, Copy, Debug)]
pub enum AcquireMode {
    /// The limit on records is rounded up to whole batches.
    BatchOptimized = 0,
    RecordLimit = 1,
}

#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    pub wait_ms: i32,
    pub bytes: i32,
    pub records: i32,
    pub mode: AcquireMode,
}

/// Each request that it builds must be sent. If one fails as a whole, call [`Self::reset`].
pub struct ShareSession {
    group: String,
    member: String,
    topic_id: TopicId,
    /// The epoch of the next request.
    epoch: i32,
    /// The partitions to fetch from.
    pub partitions: BTreeSet<i32>,
    /// The partitions that the broker has in the session.
    added: BTreeSet<i32>,
    unsent: BTreeMap<i32, Vec<AcknowledgementBatch>>,
}

impl ShareSession {
    pub(super) fn new(group: &str, member: &str, topic_id: TopicId) -> Self {
        let (group, member, (partitions, added, unsent)) = (group.into(), member.into(), Default::default());
        Self { group, member, topic_id, epoch: OPENING, partitions, added, unsent }
    }

    pub fn is_open(&self) -> bool {
        self.epoch != OPENING
    }

    pub fn has_acknowledgements(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// The next fetch opens a new session, which cannot acknowledge the records of this one.
    pub fn reset(&mut self) {
        (self.epoch, self.added, self.unsent) = (OPENING, BTreeSet::new(), BTreeMap::new());
    }

    /// Adds an acknowledgement to the next request.
    pub fn acknowledge(&mut self, partition: i32, offsets: RangeInclusive<i64>, kind: AcknowledgeType) {
        assert!(self.is_open());
        let (batches, (first_offset, last_offset)) = (self.unsent.entry(partition).or_default(), offsets.into_inner());
        match batches.last_mut() {
            Some(last) if last.last_offset + 1 == first_offset && last.acknowledge_types == [kind as i8] => {
                last.last_offset = last_offset;
            }
            _ => batches.push(AcknowledgementBatch { first_offset, last_offset, acknowledge_types: vec![kind as i8] }),
        }
    }

    /// It names only the partitions that are new to the session or have acknowledgements.
    pub fn fetch_request(&mut self, limits: FetchLimits) -> ShareFetchRequest {
        let mut named = self.take_acknowledgements();
        self.partitions.difference(&self.added).for_each(|&index| _ = named.entry(index).or_default());
        let forgotten = Vec::from_iter(self.added.difference(&self.partitions).copied());
        self.added.clone_from(&self.partitions);
        let partition =
            |(partition_index, acknowledgement_batches)| FetchPartition { partition_index, acknowledgement_batches };
        let (topic_id, partitions) = (self.topic_id, Vec::from_iter(named.into_iter().map(partition)));
        ShareFetchRequest {
            group_id: Some(self.group.clone()),
            member_id: Some(self.member.clone()),
            share_session_epoch: self.take_epoch(),
            max_wait_ms: limits.wait_ms,
            min_bytes: 1,
            max_bytes: limits.bytes,
            max_records: limits.records,
            batch_size: limits.records,
            share_acquire_mode: limits.mode as i8,
            is_renew_ack: false,
            topics: Vec::from_iter((!partitions.is_empty()).then_some(FetchTopic { topic_id, partitions })),
            forgotten_topics_data: Vec::from_iter(
                (!forgotten.is_empty()).then_some(ForgottenTopic { topic_id, partitions: forgotten }),
            ),
        }
    }

    pub fn acknowledge_request(&mut self) -> ShareAcknowledgeRequest {
        assert!(self.is_open());
        let is_renewal = |batch: &AcknowledgementBatch| batch.acknowledge_types == [AcknowledgeType::Renew as i8];
        let is_renew_ack = self.unsent.values().flatten().any(is_renewal);
        let partition = |(partition_index, acknowledgement_batches)| AcknowledgePartition {
            partition_index,
            acknowledgement_batches,
        };
        let (topic_id, partitions) =
            (self.topic_id, Vec::from_iter(self.take_acknowledgements().into_iter().map(partition)));
        ShareAcknowledgeRequest {
            group_id: Some(self.group.clone()),
            member_id: Some(self.member.clone()),
            share_session_epoch: self.take_epoch(),
            is_renew_ack,
            topics: Vec::from_iter((!partitions.is_empty()).then_some(AcknowledgeTopic { topic_id, partitions })),
        }
    }

    /// Sends the last acknowledgements. The broker releases whatever else the session has acquired.
    pub fn close_request(&mut self) -> ShareAcknowledgeRequest {
        let request = ShareAcknowledgeRequest { share_session_epoch: CLOSING, ..self.acknowledge_request() };
        self.reset();
        request
    }

    fn take_epoch(&mut self) -> i32 {
        let next = self.epoch.checked_add(1).unwrap_or(1);
        mem::replace(&mut self.epoch, next)
    }

    /// A broker refuses batches that are out of order.
    fn take_acknowledgements(&mut self) -> BTreeMap<i32, Vec<AcknowledgementBatch>> {
        self.unsent.values_mut().for_each(|batches| batches.sort_by_key(|batch| batch.first_offset));
        mem::take(&mut self.unsent)
    }
}

#[cfg(test)]
mod tests {
    use super::AcknowledgeType::{Accept, Gap, Renew};
    use super::*;

    const LIMITS: FetchLimits = FetchLimits { wait_ms: 0, bytes: 1, records: 1, mode: AcquireMode::RecordLimit };

    fn session() -> ShareSession {
        ShareSession { partitions: [0, 1].into(), ..ShareSession::new("g", "m", TopicId::default()) }
    }

    /// The epoch, the named partitions and the forgotten ones.
    fn fetch(session: &mut ShareSession) -> (i32, Vec<i32>, Vec<i32>) {
        let request = session.fetch_request(LIMITS);
        let named = request.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.partition_index);
        let forgotten = request.forgotten_topics_data.into_iter().flat_map(|topic| topic.partitions);
        (request.share_session_epoch, named.collect(), forgotten.collect())
    }

    #[test]
    fn a_fetch_names_only_what_has_changed_until_the_session_is_reset() {
        let mut session = session();
        assert_eq!(fetch(&mut session), (0, vec![0, 1], vec![]));
        assert_eq!(fetch(&mut session), (1, vec![], vec![]));
        session.acknowledge(1, 0..=0, Accept);
        session.partitions = [1, 2].into();
        assert_eq!(fetch(&mut session), (2, vec![1, 2], vec![0]));
        session.acknowledge(1, 1..=1, Accept);
        session.reset();
        assert!(!session.has_acknowledgements());
        assert_eq!(fetch(&mut session), (0, vec![1, 2], vec![]));
    }

    #[test]
    fn acknowledgements_are_merged_and_sorted() {
        let mut session = session();
        fetch(&mut session);
        for (offsets, kind) in [(3..=3, Gap), (0..=1, Accept), (2..=2, Accept), (4..=4, Accept), (5..=6, Renew)] {
            session.acknowledge(0, offsets, kind);
        }
        let request = session.acknowledge_request();
        let batches = request.topics[0].partitions[0].acknowledgement_batches.iter();
        let batches = Vec::from_iter(batches.map(|it| (it.first_offset, it.last_offset, it.acknowledge_types[0])));
        assert_eq!((batches, request.is_renew_ack), (vec![(0, 2, 1), (3, 3, 0), (4, 4, 1), (5, 6, 4)], true));
        assert_eq!((session.close_request().share_session_epoch, session.is_open()), (CLOSING, false));
    }
}
