//! The cluster's metadata at one point of the log (Kafka's MetadataImage).

use std::ops::Bound;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync as Tree;

use super::deletions::Deletions;
use super::history::{Change, History, HistoryPosition};
use super::partition::BulkUpdate;
use super::{
    BadRecords, BalancerMoves, BrokerState, Node, PartitionState, QuorumId, Record, ReplicaLoad, Topic, decode,
};
use crate::config::{Config, ConfigLayers, Overrides, TopicConfig};
use crate::model::{
    BrokerEpoch, BrokerId, LeaderEpoch, NodeId, PartitionId, ProducerId, Set, TopicId, TopicName, Uuid,
};
use crate::security::acl::Acls;
use crate::security::quota::Quotas;
use crate::security::sasl::{ScramUsers, TokenChange};

/// Changes only by [`Image::replay`]. A clone takes constant time and shares everything that neither side changes, so
/// a topic that is the same in two images has the same `Arc` in both.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    cluster_id: Uuid,
    configured_cluster_id: Option<Arc<str>>,
    recovered_quorum: Option<QuorumId>,
    nodes: Tree<NodeId, Node>,
    last_broker_epoch: BrokerEpoch,
    topics: Tree<TopicName, Arc<Topic>>,
    next_producer_id: ProducerId,
    deletions: Deletions,
    scram_users: ScramUsers,
    /// Per node, and under `None` for the whole cluster. No entry is empty.
    dynamic_settings: Tree<Option<NodeId>, Overrides>,
    /// No entry is empty.
    group_settings: Tree<String, Overrides>,
    peer_version: i16,
    balancer_moves: Arc<BalancerMoves>,
    acls: Acls,
    quotas: Quotas,
    history: History,
    // The rest are indexes of `topics`.
    names: Tree<TopicId, TopicName>,
    names_by_metric_name: Tree<String, TopicName>,
    load: ReplicaLoad,
    partition_count: usize,
}

/// Metrics write a topic's dots as underscores, so Kafka allows only one topic for each such name.
fn metric_name(name: &TopicName) -> Option<String> {
    name.as_str().contains(['.', '_']).then(|| name.as_str().replace('.', "_"))
}

impl Image {
    /// The id that the log directories hold. It is unique even if the same settings bootstrap a second one.
    pub fn cluster_id(&self) -> Uuid {
        self.cluster_id
    }

    pub fn quorum_id(&self) -> QuorumId {
        self.recovered_quorum.unwrap_or(QuorumId::first(self.cluster_id))
    }

    /// The id that clients see.
    pub fn advertised_cluster_id(&self) -> String {
        self.configured_cluster_id.as_deref().map_or_else(|| self.cluster_id.to_string(), Into::into)
    }

    pub fn has_configured_cluster_id(&self) -> bool {
        self.configured_cluster_id.is_some()
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    /// Ordered by id.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.values()
    }

    /// The node, if it has such a shard.
    pub fn node_with(&self, broker: BrokerId) -> Option<&Node> {
        self.node(broker.node).filter(|node| broker.shard.0 < node.cores)
    }

    /// The state of the broker's node. A broker that does not exist counts as fenced.
    pub fn broker_state(&self, broker: BrokerId) -> BrokerState {
        self.node_with(broker).map_or(BrokerState::Fenced, |node| node.state)
    }

    pub fn is_live(&self, broker: BrokerId) -> bool {
        self.broker_state(broker) == BrokerState::Unfenced
    }

    /// Whether the broker has reported that its replica of the partition is in an offline log directory.
    pub fn is_in_offline_dir(&self, broker: BrokerId, partition: PartitionId) -> bool {
        self.node(broker.node).is_some_and(|node| node.offline_replicas.binary_search(&partition).is_ok())
    }

    /// The host and port that the broker advertises for a listener, whether it is fenced or not.
    pub fn address(&self, broker: BrokerId, listener: &str) -> Option<(&str, u16)> {
        let node = self.node_with(broker)?;
        let endpoint = node.endpoint(listener)?;
        let step = if endpoint.is_one_broker { 0 } else { node.port_step };
        Some((&endpoint.host, endpoint.port.checked_add(broker.shard.0.checked_mul(step)?)?))
    }

    pub fn last_broker_epoch(&self) -> BrokerEpoch {
        self.last_broker_epoch
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(self.names.get(&id)?)
    }

    /// Ordered by name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    /// Like [`Self::topics`], without those whose names come before `first`.
    pub fn topics_from<'a>(&'a self, first: &'a str) -> impl Iterator<Item = &'a Arc<Topic>> {
        self.topics.range::<str, _>((Bound::Included(first), Bound::Unbounded)).map(|(_, topic)| topic)
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub fn partition(&self, id: PartitionId) -> Option<&PartitionState> {
        self.topic_by_id(id.topic)?.partition(id.index)
    }

    /// Ordered by their topics' names, and then by index.
    pub fn partitions(&self) -> impl Iterator<Item = (&Topic, PartitionId, &PartitionState)> {
        self.topics().flat_map(|topic| {
            (0..).zip(&topic.partitions).map(|(index, state)| (&**topic, PartitionId { topic: topic.id, index }, state))
        })
    }

    /// The topic whose name equals `name` if dots and underscores count as the same.
    pub fn colliding_topic(&self, name: &TopicName) -> Option<&TopicName> {
        self.names_by_metric_name.get(&metric_name(name)?)
    }

    pub fn replica_count(&self, broker: BrokerId) -> usize {
        self.load.replicas(broker)
    }

    pub fn load(&self) -> &ReplicaLoad {
        &self.load
    }

    pub fn balancer_moves(&self) -> &BalancerMoves {
        &self.balancer_moves
    }

    pub fn acls(&self) -> &Acls {
        &self.acls
    }

    pub fn scram_users(&self) -> &ScramUsers {
        &self.scram_users
    }

    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    /// Whether the topic is among the last 65,536 that were deleted.
    pub fn was_deleted(&self, id: TopicId) -> bool {
        self.deletions.contains(id)
    }

    /// Whether [`Self::was_deleted`] may return `false` for a deleted topic.
    pub fn has_evicted_deletions(&self) -> bool {
        self.deletions.is_full()
    }

    /// The leader epoch for a new partition. It is above every epoch of deleted topics with that name, because a client
    /// that ignores topic ids would treat a lower one as stale metadata.
    pub fn first_epoch(&self, name: &TopicName) -> LeaderEpoch {
        self.deletions.first_epoch(name)
    }

    /// The dynamic settings of a node or, with `None`, of the whole cluster.
    pub fn dynamic_settings(&self, node: Option<NodeId>) -> &Overrides {
        static NONE: Overrides = Overrides::new();
        self.dynamic_settings.get(&node).unwrap_or(&NONE)
    }

    pub fn group_settings(&self, group: &str) -> &Overrides {
        static NONE: Overrides = Overrides::new();
        self.group_settings.get(group).unwrap_or(&NONE)
    }

    /// The groups that have settings of their own, ordered by id.
    pub fn configured_groups(&self) -> impl ExactSizeIterator<Item = &String> {
        self.group_settings.keys()
    }

    /// The peer version that a node needs in order to read the metadata.
    pub fn peer_version(&self) -> i16 {
        self.peer_version
    }

    /// A node of a release without share and streams groups. It would ignore their records and refuse their RPCs.
    pub fn node_without_new_group_types(&self) -> Option<NodeId> {
        self.nodes().find(|node| !node.has_new_group_types()).map(|node| node.id)
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    /// The topic defaults on the node with this `config`.
    pub fn layers<'a>(&'a self, config: &'a Config) -> ConfigLayers<'a> {
        ConfigLayers {
            file: config,
            cluster: self.dynamic_settings(None),
            node: self.dynamic_settings(Some(config.node_id)),
        }
    }

    /// A topic's effective settings on the node with this `config`.
    pub fn topic_config(&self, topic: &Topic, config: &Config) -> TopicConfig {
        self.layers(config).topic_config(&topic.configs)
    }

    /// If so, a topic that is the same in both images has the same [`Self::topic_config`] in both.
    pub fn has_same_defaults(&self, other: &Self) -> bool {
        self.dynamic_settings.ptr_eq(&other.dynamic_settings) || self.dynamic_settings == other.dynamic_settings
    }

    pub fn position(&self) -> HistoryPosition {
        self.history.position()
    }

    /// Oldest first. With `None` anything may have changed.
    pub fn changes_since(&self, position: &HistoryPosition) -> Option<impl Iterator<Item = &Change> + use<'_>> {
        self.history.since(position)
    }

    /// The topics that may have been created, changed or deleted since `previous`.
    pub fn changed_topics(&self, previous: &Self) -> Set<TopicId> {
        if let Some(changes) = self.changes_since(&previous.position()) {
            return changes.filter_map(Change::topic).collect();
        }
        let is_in = |image: &Self, topic: &Arc<Topic>| {
            image.topic(topic.name.as_str()).is_some_and(|other| Arc::ptr_eq(topic, other))
        };
        let (old, new) =
            (previous.topics().filter(|it| !is_in(self, it)), self.topics().filter(|it| !is_in(previous, it)));
        old.chain(new).map(|topic| topic.id).collect()
    }

    /// The topics of `previous` that this image lacks.
    pub fn deleted_topics<'a>(&self, previous: &'a Self) -> Vec<&'a Arc<Topic>> {
        if self.deletions.is_clone_of(&previous.deletions) {
            return Vec::new();
        }
        let deleted = self.changed_topics(previous).into_iter().filter(|id| !self.names.contains_key(id));
        deleted.filter_map(|id| previous.topic_by_id(id)).collect()
    }

    /// Replays the records of an entry or a snapshot. After an error the image must be discarded.
    pub fn replay_stored(&mut self, data: &[u8]) -> Result<(), BadRecords> {
        for record in decode(data)? {
            if !self.can_apply(&record) {
                return Err(BadRecords::Inconsistent(format!("{:.200}", format!("{record:?}"))));
            }
            self.replay(record);
        }
        Ok(())
    }

    /// Whether a controller with this image could have produced the record.
    fn can_apply(&self, record: &Record) -> bool {
        match record {
            Record::BrokerState(id, _) => self.nodes.contains_key(id),
            Record::NextProducerId(id) => *id >= self.next_producer_id,
            Record::Topic(topic) => !self.topics.contains_key(&topic.name) && !self.names.contains_key(&topic.id),
            Record::TopicDeleted(id) | Record::TopicSettings(id, _) | Record::PartitionsAdded(id, _) => {
                self.names.contains_key(id)
            }
            Record::Partition(id, _) => self.partition(*id).is_some(),
            Record::BulkUpdate(bulk_update) => bulk_update.fits(self.partitions().map(|(_, _, state)| state)),
            _ => true,
        }
    }

    pub fn replay(&mut self, record: Record) {
        match record {
            Record::Cluster(id) => self.cluster_id = id,
            Record::ConfiguredClusterId(id) => self.configured_cluster_id = Some(id.into()),
            Record::QuorumRecovered(id) => self.recovered_quorum = Some(id),
            Record::Node(node) => {
                self.last_broker_epoch = self.last_broker_epoch.max(node.broker_epoch);
                self.nodes.insert_mut(node.id, node);
            }
            Record::BrokerState(id, state) => {
                self.nodes.get_mut(&id).expect("a record names only nodes that exist").state = state;
            }
            Record::NodeRemoved(id) => _ = self.nodes.remove_mut(&id),
            Record::LastBrokerEpoch(last) => self.last_broker_epoch = last,
            Record::BulkUpdate(bulk_update) => self.bulk_update(&bulk_update),
            Record::Topic(topic) => self.add_topic(topic),
            Record::Partition(id, state) => self.replace_partition(id, state),
            Record::NextProducerId(id) => {
                assert!(id >= self.next_producer_id, "producer ids are never reused");
                self.next_producer_id = id;
            }
            Record::BalancerMoves(moves) => self.balancer_moves = moves.into(),
            Record::AclAdded(acl) => self.acls_mut().insert(&acl),
            Record::AclRemoved(acl) => self.acls_mut().remove(&acl),
            Record::Scram(change) => self.scram_users.replay(change),
            Record::DelegationToken(change) => self.scram_users.tokens.replay(change),
            Record::TopicDeleted(id) => self.delete_topic(id),
            Record::PastDeletions(past) => self.deletions = past.into(),
            Record::PartitionsAdded(id, added) => {
                self.on_resized(id, &added, 1);
                self.topic_mut(id).partitions.extend(added);
            }
            Record::Quota(entity, quota) => self.quotas.set(entity, quota),
            Record::TopicSettings(id, own) => self.topic_mut(id).configs = own,
            Record::NodeSettings(node, dynamic) if dynamic.is_empty() => _ = self.dynamic_settings.remove_mut(&node),
            Record::NodeSettings(node, dynamic) => self.dynamic_settings.insert_mut(node, dynamic),
            Record::PeerVersion(version) => self.peer_version = version,
            Record::GroupSettings(id, own) if own.is_empty() => _ = self.group_settings.remove_mut(&id),
            Record::GroupSettings(id, own) => self.group_settings.insert_mut(id, own),
        }
    }

    /// The records that build this image from nothing.
    pub fn snapshot(&self) -> impl Iterator<Item = Record> {
        let nodes = self.nodes().cloned().map(Record::Node);
        let topics = self.topics().map(|topic| Record::Topic(Topic::clone(topic)));
        let settings = self.dynamic_settings.iter().map(|(&node, dynamic)| Record::NodeSettings(node, dynamic.clone()));
        let moves = Some(self.balancer_moves().clone()).filter(|moves| !moves.partitions.is_empty());
        let deletions = Record::PastDeletions((&self.deletions).into());
        [Record::Cluster(self.cluster_id), Record::NextProducerId(self.next_producer_id), deletions]
            .into_iter()
            .chain(self.configured_cluster_id.as_deref().map(|id| Record::ConfiguredClusterId(id.into())))
            .chain(self.recovered_quorum.map(Record::QuorumRecovered))
            .chain([Record::LastBrokerEpoch(self.last_broker_epoch)])
            .chain(self.scram_users.snapshot().map(Record::Scram))
            .chain(nodes)
            .chain((self.peer_version > 0).then_some(Record::PeerVersion(self.peer_version)))
            .chain(self.scram_users.tokens.iter().map(|token| Record::DelegationToken(TokenChange::Set(token.clone()))))
            .chain(settings)
            .chain(moves.map(Record::BalancerMoves))
            .chain(self.group_settings.iter().map(|(id, own)| Record::GroupSettings(id.clone(), own.clone())))
            .chain(self.acls.all().into_iter().map(Record::AclAdded))
            .chain(self.quotas.iter().map(|(entity, quota)| Record::Quota(entity.clone(), *quota)))
            .chain(topics)
    }

    fn add_topic(&mut self, topic: Topic) {
        assert!(!self.topics.contains_key(&topic.name) && !self.names.contains_key(&topic.id), "a topic is added once");
        if let Some(metric_name) = metric_name(&topic.name) {
            self.names_by_metric_name.insert_mut(metric_name, topic.name.clone());
        }
        self.names.insert_mut(topic.id, topic.name.clone());
        self.on_resized(topic.id, &topic.partitions, 1);
        self.topics.insert_mut(topic.name.clone(), Arc::new(topic));
    }

    fn delete_topic(&mut self, id: TopicId) {
        let topic = self.topic_by_id(id).expect("a record names only topics that exist").clone();
        self.on_resized(id, &topic.partitions, -1);
        if let Some(metric_name) = metric_name(&topic.name) {
            self.names_by_metric_name.remove_mut(&metric_name);
        }
        self.names.remove_mut(&id);
        self.topics.remove_mut(&topic.name);
        let last_epoch = topic.partitions.iter().map(|partition| partition.leader_epoch).max();
        self.deletions.add(id, &topic.name, last_epoch.unwrap_or_default());
    }

    /// The topic gains `partitions` with a `change` of 1, or loses them with -1.
    fn on_resized(&mut self, id: TopicId, partitions: &[PartitionState], change: isize) {
        partitions.iter().for_each(|partition| self.load.count(&partition.replicas, change));
        self.partition_count = self.partition_count.strict_add_signed(change * partitions.len() as isize);
        self.history.push(Change::Resized(id, self.names[&id].clone()));
    }

    fn replace_partition(&mut self, id: PartitionId, state: PartitionState) {
        self.load.count(&state.replicas, 1);
        let old = std::mem::replace(&mut self.topic_mut(id.topic).partitions[id.index as usize], state);
        self.load.count(&old.replicas, -1);
    }

    fn bulk_update(&mut self, bulk_update: &BulkUpdate) {
        let changes = self.partitions().zip(bulk_update.steps()).filter_map(|((_, id, _), change)| Some((id, change?)));
        for of_topic in changes.collect::<Vec<_>>().chunk_by(|(one, _), (next, _)| one.topic == next.topic) {
            let topic = self.topic_mut(of_topic[0].0.topic);
            of_topic.iter().for_each(|(id, change)| change.apply(&mut topic.partitions[id.index as usize]));
        }
    }

    fn acls_mut(&mut self) -> &mut Acls {
        self.history.push(Change::Acls);
        &mut self.acls
    }

    fn topic_mut(&mut self, id: TopicId) -> &mut Topic {
        self.history.push(Change::Updated(id));
        let topic = self.names.get(&id).and_then(|name| self.topics.get_mut(name));
        Arc::make_mut(topic.expect("a record names only topics that exist"))
    }
}
