//! The cluster's metadata at one point of the log.

use std::sync::Arc;

use rpds::RedBlackTreeMapSync as Tree;

use super::{Node, PartitionState, Record, Topic, shard_on};
use crate::model::{BrokerId, NodeId, PartitionId, ProducerId, TopicId, TopicName, Uuid};

/// Changes only by [`Image::replay`]. A clone takes constant time and shares everything that neither side changes, so
/// a topic that is the same in two images has the same `Arc` in both.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    cluster_id: Uuid,
    nodes: Tree<NodeId, Node>,
    topics: Tree<TopicName, Arc<Topic>>,
    next_producer_id: ProducerId,
    // The rest are indexes of `topics`.
    names: Tree<TopicId, TopicName>,
    names_by_metric_name: Tree<String, TopicName>,
    replica_counts: Tree<BrokerId, usize>,
}

/// Metrics write a topic's dots as underscores, so Kafka allows only one topic for each such name.
fn metric_name(name: &TopicName) -> Option<String> {
    name.as_str().contains(['.', '_']).then(|| name.as_str().replace('.', "_"))
}

impl Image {
    pub fn cluster_id(&self) -> Uuid {
        self.cluster_id
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    /// Ordered by id.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.values()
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

    pub fn partition(&self, id: PartitionId) -> Option<&PartitionState> {
        self.topic_by_id(id.topic)?.partitions.get(usize::try_from(id.index).ok()?)
    }

    /// The topic whose name equals `name` if dots and underscores count as the same.
    pub fn colliding_topic(&self, name: &TopicName) -> Option<&TopicName> {
        self.names_by_metric_name.get(&metric_name(name)?)
    }

    pub fn replica_count(&self, broker: BrokerId) -> usize {
        self.replica_counts.get(&broker).copied().unwrap_or(0)
    }

    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    pub fn replay(&mut self, record: Record) {
        match record {
            Record::Cluster(id) => self.cluster_id = id,
            Record::Node(node) => self.nodes.insert_mut(node.id, node),
            Record::Topic(topic) => self.add_topic(topic),
            Record::Partition(id, state) => self.replace_partition(id, state),
            Record::EpochsRaised(node) => self.raise_epochs(node),
            Record::NextProducerId(id) => {
                assert!(id >= self.next_producer_id, "producer ids are never reused");
                self.next_producer_id = id;
            }
        }
    }

    /// The records that build this image from nothing.
    pub fn snapshot(&self) -> impl Iterator<Item = Record> {
        let nodes = self.nodes().cloned().map(Record::Node);
        let topics = self.topics().map(|topic| Record::Topic(Topic::clone(topic)));
        [Record::Cluster(self.cluster_id), Record::NextProducerId(self.next_producer_id)]
            .into_iter()
            .chain(nodes)
            .chain(topics)
    }

    fn add_topic(&mut self, topic: Topic) {
        assert!(!self.topics.contains_key(&topic.name) && !self.names.contains_key(&topic.id), "a topic is added once");
        for partition in &topic.partitions {
            self.count_replicas(partition, 1);
        }
        if let Some(metric_name) = metric_name(&topic.name) {
            self.names_by_metric_name.insert_mut(metric_name, topic.name.clone());
        }
        self.names.insert_mut(topic.id, topic.name.clone());
        self.topics.insert_mut(topic.name.clone(), Arc::new(topic));
    }

    fn replace_partition(&mut self, id: PartitionId, state: PartitionState) {
        self.count_replicas(&state, 1);
        let old = std::mem::replace(&mut self.partitions_mut(id.topic)[id.index as usize], state);
        self.count_replicas(&old, -1);
    }

    fn raise_epochs(&mut self, node: NodeId) {
        let is_led = |partition: &PartitionState| partition.leader.and_then(|leader| shard_on(node, leader)).is_some();
        let topics: Vec<_> =
            self.topics().filter(|topic| topic.partitions.iter().any(is_led)).map(|topic| topic.id).collect();
        for topic in topics {
            for partition in self.partitions_mut(topic).iter_mut().filter(|partition| is_led(partition)) {
                partition.leader_epoch = partition.leader_epoch.next();
            }
        }
    }

    fn partitions_mut(&mut self, id: TopicId) -> &mut [PartitionState] {
        let topic = self.names.get(&id).and_then(|name| self.topics.get_mut(name));
        &mut Arc::make_mut(topic.expect("a record names only topics that exist")).partitions
    }

    fn count_replicas(&mut self, partition: &PartitionState, change: isize) {
        for &broker in &partition.replicas {
            match self.replica_count(broker).strict_add_signed(change) {
                0 => _ = self.replica_counts.remove_mut(&broker),
                count => self.replica_counts.insert_mut(broker, count),
            }
        }
    }
}
