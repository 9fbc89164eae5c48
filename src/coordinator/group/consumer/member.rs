//! A member of a KIP-848 group, and each step of its way to its target.

use std::collections::{BTreeMap, BTreeSet};

use crate::cluster::metadata::Image;
use crate::coordinator::group::step::Account;
use crate::coordinator::group::{Refusal, Step};
use crate::host::{Charge, Instant};
use crate::model::{PartitionId, TopicId};
use crate::protocol::wire::group::consumer_group_describe as describe;
use crate::protocol::wire::group::records::{CurrentAssignment, MemberMetadata, TargetAssignment, TopicPartitions};
use crate::protocol::wire::millis;

/// What a member, a name that it subscribes to, and a partition of its cost beyond their strings, with the indexes.
const MEMBER_BYTES: usize = 1536;
const NAME_BYTES: usize = 64;
const PARTITION_BYTES: usize = 64;
/// A partition is in a member's target, and twice in what it holds.
pub(super) const ASSIGNED_PARTITION_BYTES: usize = 3 * PARTITION_BYTES;

pub type Partitions = BTreeSet<PartitionId>;
/// Each partition with the epoch in which the member got it.
type Holdings = BTreeMap<PartitionId, i32>;

/// The numbers are those of Kafka's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Settled = 0,
    /// It stays in its old epoch until it has given up `revoking`.
    Revoking = 1,
    /// Others still hold a part of its target.
    Awaiting = 2,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Current {
    pub epoch: i32,
    /// The epoch that the member still has if our reply was lost.
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Holdings,
    pub revoking: Holdings,
}

impl Current {
    /// For a member of a classic group.
    pub fn inherited(epoch: i32, assigned: &Partitions, revoking: &Partitions) -> Self {
        let progress = if revoking.is_empty() { Progress::Settled } else { Progress::Revoking };
        let since_now = |partitions: &Partitions| partitions.iter().map(|&partition| (partition, epoch)).collect();
        Self { epoch, previous_epoch: epoch, progress, assigned: since_now(assigned), revoking: since_now(revoking) }
    }

    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub fn held_since(&self, partition: PartitionId) -> Option<i32> {
        self.assigned.get(&partition).or(self.revoking.get(&partition)).copied()
    }

    pub fn is_settled_in(&self, epoch: i32) -> bool {
        self.epoch == epoch && self.progress == Progress::Settled
    }

    /// The next state on the way to `target`. `owned` is what the member says that it has, if it says anything.
    pub fn advance(
        &self,
        (target_epoch, target): (i32, &Partitions),
        owned: Option<&Partitions>,
        holders: impl Fn(&PartitionId) -> usize,
    ) -> Self {
        let may_own = |partitions: &Holdings| partitions.keys().any(|it| owned.is_none_or(|owned| owned.contains(it)));
        if may_own(&self.revoking) {
            return self.clone();
        }
        let (mut assigned, revoking): (Holdings, Holdings) =
            self.assigned.iter().partition(|(partition, _)| target.contains(partition));
        if may_own(&revoking) {
            return Self { progress: Progress::Revoking, assigned, revoking, ..*self };
        }
        for partition in target {
            if holders(partition) == usize::from(self.revoking.contains_key(partition)) {
                assigned.entry(*partition).or_insert(target_epoch);
            }
        }
        let progress = if assigned.len() < target.len() { Progress::Awaiting } else { Progress::Settled };
        let previous_epoch = if target_epoch == self.epoch { self.previous_epoch } else { self.epoch };
        Self { epoch: target_epoch, previous_epoch, progress, assigned, revoking: Holdings::new() }
    }

    pub fn stored(&self) -> CurrentAssignment {
        let stored = |holdings: &Holdings| {
            let topic = |(topic_id, partitions): (TopicId, Vec<i32>)| {
                let epochs = partitions.iter().map(|&index| holdings[&PartitionId { topic: topic_id, index }]);
                TopicPartitions { topic_id, assignment_epochs: Some(epochs.collect()), partitions }
            };
            by_topic(holdings.keys()).map(topic).collect()
        };
        CurrentAssignment {
            member_epoch: self.epoch,
            previous_member_epoch: self.previous_epoch,
            state: self.progress as i8,
            assigned_partitions: stored(&self.assigned),
            partitions_pending_revocation: stored(&self.revoking),
        }
    }
}

impl From<CurrentAssignment> for Current {
    fn from(stored: CurrentAssignment) -> Self {
        let holdings = |topics: &[TopicPartitions]| {
            let epochs = topics.iter().flat_map(|topic| {
                let given = topic.assignment_epochs.iter().flatten().copied();
                given.chain(std::iter::repeat(stored.member_epoch)).take(topic.partitions.len())
            });
            topics.iter().flat_map(|topic| ids(topic.topic_id, &topic.partitions)).zip(epochs).collect()
        };
        Self {
            epoch: stored.member_epoch,
            previous_epoch: stored.previous_member_epoch,
            progress: match stored.state {
                0 => Progress::Settled,
                1 => Progress::Revoking,
                _ => Progress::Awaiting,
            },
            assigned: holdings(&stored.assigned_partitions),
            revoking: holdings(&stored.partitions_pending_revocation),
        }
    }
}

pub struct Member {
    pub metadata: MemberMetadata,
    pub target: Partitions,
    pub current: Current,
    session_end: Instant,
    /// Heartbeats do not keep a member that fails to revoke, or as a classic one to join or to sync.
    pub(super) action_by: Option<Instant>,
    /// Whether the last partitions that it has reported are those that it is assigned. Until then each reply repeats
    /// them: a client that loses a reply does not always ask for everything again.
    pub(super) has_acknowledged: bool,
    memory: Charge,
}

impl Member {
    pub(super) fn new(account: &Account) -> Self {
        Self {
            metadata: Self::blank_metadata(),
            target: Partitions::new(),
            current: Current::default(),
            session_end: Instant::default(),
            action_by: None,
            has_acknowledged: false,
            memory: account.charge(0),
        }
    }

    pub(super) fn blank_metadata() -> MemberMetadata {
        MemberMetadata { classic: None, ..Default::default() }
    }

    pub(super) fn weigh(&mut self, account: &Account, id: &str) {
        let partitions = self.target.len() + 2 * (self.current.assigned.len() + self.current.revoking.len());
        let names = self.metadata.subscribed_topic_names.len();
        let fixed = MEMBER_BYTES + NAME_BYTES * names + PARTITION_BYTES * partitions;
        self.memory = account.charge(fixed + 2 * (id.len() + metadata_bytes(&self.metadata)));
    }

    /// Whether it speaks the classic protocol.
    pub fn is_classic(&self) -> bool {
        self.metadata.classic.is_some()
    }

    pub(super) fn renew_session(&mut self, step: &mut Step<'_>) {
        let own = self.metadata.classic.as_ref().map(|classic| millis(classic.session_timeout_ms));
        self.session_end = step.deadline(own.unwrap_or(step.config.consumer.session_timeout));
    }

    /// Gives the member its rebalance timeout, unless that is running already.
    pub(super) fn demand_action(&mut self, step: &mut Step<'_>) {
        self.action_by.get_or_insert_with(|| step.deadline(millis(self.metadata.rebalance_timeout_ms)));
    }

    pub(super) fn deadline(&self) -> Instant {
        self.action_by.map_or(self.session_end, |action_by| action_by.min(self.session_end))
    }

    pub(super) fn check_epoch(&self, epoch: i32) -> Result<(), Refusal> {
        match epoch == self.current.epoch {
            true => Ok(()),
            false if self.is_classic() => Err(Refusal::IllegalGeneration),
            false => Err(Refusal::StaleEpoch),
        }
    }

    pub(super) fn describe(&self, id: &str, image: &Image) -> describe::Member {
        let named = |(topic_id, partitions)| {
            let topic_name = image.topic_by_id(topic_id)?.name.to_string();
            Some(describe::TopicPartitions { topic_id, topic_name, partitions })
        };
        let held: Partitions = self.current.held().copied().collect();
        let assigned = by_topic(&held).filter_map(named).collect();
        let metadata = self.metadata.clone();
        describe::Member {
            member_id: id.into(),
            instance_id: metadata.instance_id,
            rack_id: metadata.rack_id,
            member_epoch: self.current.epoch,
            client_id: metadata.client_id,
            client_host: metadata.client_host,
            subscribed_topic_names: metadata.subscribed_topic_names,
            subscribed_topic_regex: Some(metadata.subscribed_topic_regex.unwrap_or_default()),
            assignment: describe::Assignment { topic_partitions: assigned },
            target_assignment: describe::Assignment {
                topic_partitions: by_topic(&self.target).filter_map(named).collect(),
            },
            member_type: i8::from(!self.is_classic()),
        }
    }
}

/// The empty expression is how a member takes its last one back.
pub(super) fn pattern_of(metadata: &MemberMetadata) -> Option<&String> {
    metadata.subscribed_topic_regex.as_ref().filter(|pattern| !pattern.is_empty())
}

pub(super) fn names_bytes(names: &[String]) -> usize {
    names.iter().map(|name| NAME_BYTES + name.len()).sum()
}

/// The bytes of its strings, which is about the size of its record.
pub(super) fn metadata_bytes(metadata: &MemberMetadata) -> usize {
    let MemberMetadata { instance_id, rack_id, subscribed_topic_regex: pattern, client_id, .. } = metadata;
    let strings = metadata.subscribed_topic_names.iter().chain(instance_id).chain(rack_id).chain(pattern);
    let protocols = metadata.classic.iter().flat_map(|classic| &classic.supported_protocols);
    strings.chain([client_id]).map(|text| 1 + text.len()).sum::<usize>()
        + protocols.map(|protocol| protocol.name.len() + protocol.metadata.len()).sum::<usize>()
}

/// A subscription in the form in which it is stored and compared.
pub fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort_unstable();
    names.dedup();
    names
}

pub(super) fn ids(topic: TopicId, indexes: &[i32]) -> impl Iterator<Item = PartitionId> {
    indexes.iter().map(move |&index| PartitionId { topic, index })
}

pub(super) fn partitions_of<'a>(topics: impl Iterator<Item = &'a TopicPartitions>) -> Partitions {
    topics.flat_map(|topic| ids(topic.topic_id, &topic.partitions)).collect()
}

pub(super) fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.into_iter().for_each(|partition| topics.entry(partition.topic).or_default().push(partition.index));
    topics.into_iter()
}

pub fn stored_target(target: &Partitions) -> TargetAssignment {
    let topic = |(topic_id, partitions)| TopicPartitions { topic_id, partitions, assignment_epochs: None };
    TargetAssignment { topic_partitions: by_topic(target).map(topic).collect() }
}
