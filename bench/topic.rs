//! A topic: its creation, where its partitions are, and where they end.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use ringmill::internal::wire::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use ringmill::internal::wire::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use ringmill::internal::wire::describe_configs::TOPIC_RESOURCE;
use ringmill::internal::wire::group::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ringmill::internal::wire::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use ringmill::internal::wire::list_offsets::{LATEST, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};
use ringmill::internal::wire::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponseBroker, MetadataResponsePartition,
};
use ringmill::internal::wire::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use ringmill::internal::{Offset, TopicId};

use super::client::{self, ACKS_ALL, Connection, TIMEOUT_MS, check, check_each, eventually, resolve};

pub const PREFIX: &str = "bench-";

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: TopicId,
    pub partitions: usize,
    replicas: usize,
    /// The broker that its metadata is requested from.
    bootstrap: SocketAddr,
}

/// A broker, and the partitions that it leads.
pub struct Leader {
    pub address: SocketAddr,
    pub partitions: Vec<usize>,
}

/// What one broker's Metadata says of a topic.
pub struct Placement {
    brokers: Vec<MetadataResponseBroker>,
    /// All of them, in order.
    pub partitions: Vec<MetadataResponsePartition>,
}

impl Topic {
    /// Creates a topic with a fresh name, and waits until each partition is served.
    pub fn create(
        bootstrap: SocketAddr,
        partitions: usize,
        replicas: usize,
        settings: &[(&str, String)],
    ) -> Result<Self> {
        let config =
            |(name, value): &(&str, String)| CreatableTopicConfig { name: (*name).into(), value: Some(value.clone()) };
        let wanted = CreatableTopic {
            num_partitions: partitions as i32,
            replication_factor: replicas as i16,
            configs: settings.iter().map(config).collect(),
            ..Default::default()
        };
        Self::submit(bootstrap, wanted, partitions, replicas)
    }

    /// The same, with the brokers of each partition given. The first of them leads it.
    pub fn create_on<const N: usize>(bootstrap: SocketAddr, brokers: &[[i32; N]]) -> Result<Self> {
        let assign = |(partition_index, ids): (i32, &[i32; N])| CreatableReplicaAssignment {
            partition_index,
            broker_ids: ids.into(),
        };
        let assignments = (0..).zip(brokers).map(assign).collect();
        let wanted = CreatableTopic { num_partitions: -1, replication_factor: -1, assignments, ..Default::default() };
        Self::submit(bootstrap, wanted, brokers.len(), N)
    }

    /// Creates topics of one partition and one replica with one request, and does not wait until they are served.
    pub fn create_many(bootstrap: SocketAddr, connection: &mut Connection, count: usize) -> Result<Vec<Self>> {
        let wanted = CreatableTopic { num_partitions: 1, replication_factor: 1, ..Default::default() };
        Self::request(bootstrap, connection, vec![wanted; count], 1, 1)
    }

    fn submit(bootstrap: SocketAddr, mut wanted: CreatableTopic, partitions: usize, replicas: usize) -> Result<Self> {
        if replicas > 1 {
            wanted.configs.push(CreatableTopicConfig { name: "min.insync.replicas".into(), value: Some("2".into()) });
        }
        let topic =
            Self::request(bootstrap, &mut client::connect(bootstrap)?, vec![wanted], partitions, replicas)?.remove(0);
        eventually(|| topic.audit(|_| 0))?;
        Ok(topic)
    }

    /// Gives each topic a fresh name.
    fn request(
        bootstrap: SocketAddr,
        connection: &mut Connection,
        mut topics: Vec<CreatableTopic>,
        partitions: usize,
        replicas: usize,
    ) -> Result<Vec<Self>> {
        topics.iter_mut().for_each(|topic| topic.name = format!("{PREFIX}{:012x}", fastrand::u64(..1 << 48)));
        let count = topics.len();
        let results = connection.call(&CreateTopicsRequest { topics, ..Default::default() })?.topics;
        ensure!(results.len() == count, "CreateTopics was answered for {} of {count} topics", results.len());
        let mut created = Vec::new();
        for result in results {
            check(result.error_code, "CreateTopics").with_context(|| result.error_message.unwrap_or_default())?;
            created.push(Self { name: result.name, id: result.topic_id, partitions, replicas, bootstrap });
        }
        Ok(created)
    }

    pub fn delete(&self) -> Result<()> {
        let response = self.connect()?.call(&delete_topic(&self.name))?;
        response.responses.iter().try_for_each(|answer| check(answer.error_code, "DeleteTopics"))
    }

    pub fn connect(&self) -> Result<Connection> {
        client::connect(self.bootstrap)
    }

    /// Names it for every version of Produce.
    pub fn produce_data(&self) -> TopicProduceData {
        TopicProduceData { name: self.name.clone(), topic_id: self.id, partition_data: Vec::new() }
    }

    /// A batch for each of these partitions, which have one leader.
    pub fn produce(&self, batches: impl Iterator<Item = (usize, Vec<u8>)>) -> ProduceRequest {
        let data = |(index, batch): (usize, Vec<u8>)| PartitionProduceData {
            index: index as i32,
            records: Some(batch.into()),
        };
        let topic_data = vec![TopicProduceData { partition_data: batches.map(data).collect(), ..self.produce_data() }];
        ProduceRequest { transactional_id: None, acks: ACKS_ALL, timeout_ms: TIMEOUT_MS, topic_data }
    }

    pub fn append(&self, leader: &mut Connection, batches: impl Iterator<Item = (usize, Vec<u8>)>) -> Result<()> {
        let response = leader.call(&self.produce(batches))?;
        check_each!("Produce", response, responses.partition_responses);
        Ok(())
    }

    pub fn metadata(&self) -> MetadataRequest {
        let topics = Some(vec![MetadataRequestTopic { name: Some(self.name.clone()), ..Default::default() }]);
        MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() }
    }

    pub fn list_latest_offsets(&self, partitions: &[usize]) -> ListOffsetsRequest {
        let latest = |&index: &usize| ListOffsetsPartition {
            partition_index: index as i32,
            timestamp: LATEST,
            ..Default::default()
        };
        let topics =
            vec![ListOffsetsTopic { name: self.name.clone(), partitions: partitions.iter().map(latest).collect() }];
        ListOffsetsRequest { replica_id: -1, isolation_level: 0, topics, timeout_ms: TIMEOUT_MS }
    }

    /// Commits offset 0, as a consumer does that was assigned its partitions and has not joined the group.
    pub fn offset_commit(&self, group: &str, partitions: impl Iterator<Item = usize>) -> OffsetCommitRequest {
        let partition = |index| OffsetCommitRequestPartition {
            partition_index: index as i32,
            committed_metadata: Some(String::new()),
            ..Default::default()
        };
        let (name, topic_id, partitions) = (self.name.clone(), self.id, partitions.map(partition).collect());
        let topics = vec![OffsetCommitRequestTopic { name, topic_id, partitions }];
        OffsetCommitRequest { group_id: group.into(), topics, ..Default::default() }
    }

    pub fn configure(&self, name: &str, value: &str) -> Result<()> {
        let resources = vec![set_config(&self.name, name, value)];
        let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
        let response = self.connect()?.call(&request)?;
        response.responses.iter().try_for_each(|answer| check(answer.error_code, "IncrementalAlterConfigs"))
    }

    pub fn placement(&self) -> Result<Placement> {
        self.placement_by(&mut self.connect()?)
    }

    pub fn placement_by(&self, connection: &mut Connection) -> Result<Placement> {
        let response = connection.call(&self.metadata())?;
        let topic = response.topics.into_iter().next().context("Metadata was answered with no topic")?;
        check(topic.error_code, "Metadata")?;
        let mut partitions = topic.partitions;
        partitions.sort_by_key(|partition| partition.partition_index);
        ensure!(partitions.len() == self.partitions, "Metadata lists {} partitions", partitions.len());
        Ok(Placement { brokers: response.brokers, partitions })
    }

    /// A standalone broker is reached at the bootstrap address.
    pub fn leaders(&self) -> Result<Vec<Leader>> {
        let (placement, mut led) = (self.placement()?, BTreeMap::<_, Vec<_>>::new());
        if placement.brokers.len() == 1 {
            return Ok(vec![Leader { address: self.bootstrap, partitions: (0..self.partitions).collect() }]);
        }
        for index in 0..self.partitions {
            led.entry(placement.leader(index)?).or_default().push(index);
        }
        Ok(led.into_iter().map(|(address, partitions)| Leader { address, partitions }).collect())
    }

    /// In the order of the partitions.
    pub fn end_offsets(&self) -> Result<Vec<Offset>> {
        let mut ends = Vec::new();
        for leader in self.leaders()? {
            let response = client::connect(leader.address)?.call(&self.list_latest_offsets(&leader.partitions))?;
            ends.extend(response.topics.into_iter().flat_map(|topic| topic.partitions));
        }
        ensure!(ends.len() == self.partitions, "ListOffsets was answered for {} partitions", ends.len());
        ends.sort_by_key(|end| end.partition_index);
        ends.iter().map(|end| check(end.error_code, "ListOffsets").map(|()| Offset(end.offset))).collect()
    }

    /// Checks that each partition ends where its `acknowledged` records do, with all its replicas in sync.
    pub fn audit(&self, acknowledged: impl Fn(usize) -> i64) -> Result<()> {
        for (index, end) in self.end_offsets()?.into_iter().enumerate() {
            let records = acknowledged(index);
            ensure!(
                end.0 == records,
                "partition {index} ends at offset {end}, but {records} records were acknowledged"
            );
        }
        if self.replicas > 1 {
            self.placement()?.partitions.iter().try_for_each(|partition| check_in_sync(partition, self.replicas))?;
        }
        Ok(())
    }
}

pub fn delete_topic(name: &str) -> DeleteTopicsRequest {
    let topics = vec![DeleteTopicState { name: Some(name.into()), ..Default::default() }];
    DeleteTopicsRequest { topics, topic_names: vec![name.into()], timeout_ms: TIMEOUT_MS }
}

pub fn set_config(topic: &str, name: &str, value: &str) -> AlterConfigsResource {
    let configs = vec![AlterableConfig { name: name.into(), value: Some(value.into()), ..Default::default() }];
    AlterConfigsResource { resource_type: TOPIC_RESOURCE, resource_name: topic.into(), configs }
}

pub fn check_in_sync(partition: &MetadataResponsePartition, replicas: usize) -> Result<()> {
    let (index, in_sync) = (partition.partition_index, &partition.isr_nodes);
    ensure!(in_sync.len() == replicas, "partition {index} is in sync on {in_sync:?}, and not on {replicas} brokers");
    Ok(())
}

impl Placement {
    pub fn broker(&self, id: i32) -> Result<&MetadataResponseBroker> {
        self.brokers
            .iter()
            .find(|broker| broker.node_id == id)
            .with_context(|| format!("Metadata lists no broker {id}"))
    }

    pub fn address(&self, id: i32) -> Result<SocketAddr> {
        self.broker(id).and_then(|broker| resolve(&broker.host, broker.port))
    }

    pub fn leader(&self, index: usize) -> Result<SocketAddr> {
        self.address(self.partitions[index].leader_id).with_context(|| format!("partition {index} has no leader"))
    }
}
