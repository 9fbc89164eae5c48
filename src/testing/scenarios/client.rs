//! A minimal client connection, which sends exactly what a scenario tells it to.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::rc::Rc;

use bytes::Bytes;

use super::code;
use super::server::ADDRESS;
use crate::config::Config;
use crate::host::{Host, Socket, SocketOptions};
use crate::model::{ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::protocol::record::{self, BatchBuilder};
use crate::protocol::wire::create_topics::{
    CreatableTopic, CreatableTopicConfig, CreatableTopicResult, CreateTopicsRequest,
};
use crate::protocol::wire::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData, Records};
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;
use crate::protocol::wire::list_offsets::{
    ListOffsetsPartition, ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsTopic,
};
use crate::protocol::wire::metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponseTopic};
use crate::protocol::wire::produce::{
    PartitionProduceData, PartitionProduceResponse, ProduceRequest, TopicProduceData,
};
use crate::protocol::wire::{self, Request, Writer};
use crate::security::Security;
use crate::testing::sim::World;

/// The last versions that name topics by their names.
pub const PRODUCE: i16 = 11;
pub const FETCH: i16 = 12;

fn build(mut builder: BatchBuilder, values: &[impl AsRef<[u8]>]) -> Bytes {
    values.iter().for_each(|value| _ = builder.record(Timestamp(1000), None, Some(value.as_ref())));
    builder.build().into()
}

pub fn batch(values: &[impl AsRef<[u8]>]) -> Bytes {
    build(BatchBuilder::default(), values)
}

/// A batch of an idempotent producer in its first epoch.
pub fn numbered(producer: i64, sequence: i32, values: &[impl AsRef<[u8]>]) -> Bytes {
    let mut builder = BatchBuilder::default();
    builder.producer(ProducerId(producer), ProducerEpoch(0), Sequence(sequence));
    build(builder, values)
}

pub fn produce_request(topic: &str, index: i32, records: Bytes) -> ProduceRequest {
    let partition_data = vec![PartitionProduceData { index, records: Some(records) }];
    ProduceRequest {
        acks: -1,
        timeout_ms: 30_000,
        topic_data: vec![TopicProduceData { name: topic.into(), partition_data, ..Default::default() }],
        ..Default::default()
    }
}

/// Fetches up to a megabyte from each of `positions`, which are partitions with their offsets, without waiting.
pub fn fetch_request(topic: &str, positions: &[(i32, i64)]) -> FetchRequest {
    let position = |&(partition, fetch_offset)| FetchPartition {
        partition,
        fetch_offset,
        partition_max_bytes: 1 << 20,
        ..Default::default()
    };
    let topic =
        FetchTopic { topic: topic.into(), partitions: positions.iter().map(position).collect(), ..Default::default() };
    FetchRequest { min_bytes: 1, topics: vec![topic], ..Default::default() }
}

pub fn metadata_request(topic: &str, create: bool) -> MetadataRequest {
    let topics = Some(vec![MetadataRequestTopic { name: Some(topic.into()), ..Default::default() }]);
    MetadataRequest { topics, allow_auto_topic_creation: create, ..Default::default() }
}

pub fn bytes_of(data: &PartitionData) -> &[u8] {
    let Records::Inline(bytes) = &data.records else { unreachable!("what is decoded is inline") };
    bytes
}

pub fn offsets_of(data: &PartitionData) -> Vec<i64> {
    record::values(bytes_of(data)).into_iter().map(|(offset, _)| offset.0).collect()
}

pub fn frame_of<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let mut writer = Writer::default();
    wire::encode_request(&mut writer, version, R::KEY.into(), "story", request);
    writer.finish().0
}

/// A node's config, the security state loaded from it, and the name of a listener.
type CredentialsState = (Config, Security, &'static str);

thread_local! {
    static CREDENTIALS: RefCell<Option<Rc<CredentialsState>>> = RefCell::default();
}

/// While a scenario holds this, each connection that it opens authenticates to the listener as a node would.
pub struct TestCredentials;

impl TestCredentials {
    pub fn install(config: Config, security: Security, listener: &'static str) -> Self {
        CREDENTIALS.set(Some(Rc::new((config, security, listener))));
        Self
    }
}

impl Drop for TestCredentials {
    fn drop(&mut self) {
        CREDENTIALS.take();
    }
}

pub struct TestConnection(Box<dyn Socket>);

impl TestConnection {
    pub async fn open(world: &World, port: u16) -> io::Result<Self> {
        world.connect(ADDRESS, port).await.map(Self)
    }

    pub async fn dial(host: &Host, machine: &str, port: u16) -> io::Result<Self> {
        let link = Self::dial_unauthenticated(host, machine, port).await?;
        let Some(credentials) = CREDENTIALS.with_borrow(Clone::clone) else { return Ok(link) };
        let (config, security, listener) = &*credentials;
        Box::pin(security.client_handshake(host, config, listener, link.0, machine))
            .await
            .map(Self)
            .map_err(io::Error::other)
    }

    pub async fn dial_unauthenticated(host: &Host, machine: &str, port: u16) -> io::Result<Self> {
        host.connect(machine, port, SocketOptions::default()).await.map(Self)
    }

    pub fn socket(&mut self) -> &mut dyn Socket {
        &mut *self.0
    }

    pub fn over(socket: Box<dyn Socket>) -> Self {
        Self(socket)
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[poll_fn(|cx| self.0.poll_write(cx, &[IoSlice::new(bytes)])).await?..];
        }
        Ok(())
    }

    pub async fn read(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let (mut bytes, mut filled) = (vec![0; len], 0);
        while filled < len {
            match poll_fn(|cx| self.0.poll_read(cx, &mut bytes[filled..])).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => filled += read,
            }
        }
        Ok(bytes)
    }

    pub async fn is_closed(&mut self) -> bool {
        self.read(1).await.is_err()
    }

    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<()> {
        self.write(&frame_of(version, request)).await
    }

    pub async fn frame(&mut self) -> io::Result<Bytes> {
        let size = u32::from_be_bytes(self.read(4).await?.try_into().unwrap());
        Ok(self.read(size as usize).await?.into())
    }

    /// A request's correlation id is its API key, so an out-of-order response is detected.
    pub async fn receive<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let (id, response) = wire::decode_response::<R>(&self.frame().await?, version).unwrap();
        assert_eq!(id, i32::from(R::KEY));
        Ok(response)
    }

    pub async fn try_call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        self.send(version, request).await?;
        self.receive::<R>(version).await
    }

    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.try_call(version, request).await.unwrap()
    }

    pub async fn create_topic(
        &mut self,
        name: &str,
        num_partitions: i32,
        settings: &[(&str, &str)],
    ) -> CreatableTopicResult {
        let configs =
            settings.iter().map(|&(name, value)| CreatableTopicConfig { name: name.into(), value: Some(value.into()) });
        let (name, configs) = (name.into(), configs.collect());
        let topic = CreatableTopic { name, num_partitions, replication_factor: -1, configs, ..Default::default() };
        self.call(7, &CreateTopicsRequest { topics: vec![topic], ..Default::default() }).await.topics.remove(0)
    }

    pub async fn describe(&mut self, topic: &str) -> MetadataResponseTopic {
        self.call(12, &metadata_request(topic, false)).await.topics.remove(0)
    }

    pub async fn producer_id(&mut self) -> i64 {
        let response = self.call(4, &InitProducerIdRequest::default()).await;
        assert_eq!((response.error_code, response.producer_epoch), (code::NONE, 0));
        response.producer_id
    }

    pub async fn acknowledgement(&mut self) -> io::Result<PartitionProduceResponse> {
        Ok(self.receive::<ProduceRequest>(PRODUCE).await?.responses.remove(0).partition_responses.remove(0))
    }

    /// The base offset, or the error code.
    pub async fn produce_to(&mut self, topic: &str, index: i32, records: Bytes) -> Result<i64, i16> {
        self.send(PRODUCE, &produce_request(topic, index, records)).await.unwrap();
        let answer = self.acknowledgement().await.unwrap();
        if answer.error_code == code::NONE { Ok(answer.base_offset) } else { Err(answer.error_code) }
    }

    pub async fn produce(&mut self, topic: &str, records: Bytes) -> Result<i64, i16> {
        self.produce_to(topic, 0, records).await
    }

    pub async fn fetch_with(&mut self, request: &FetchRequest) -> Vec<PartitionData> {
        self.call(FETCH, request).await.responses.into_iter().flat_map(|topic| topic.partitions).collect()
    }

    pub async fn fetch(&mut self, topic: &str, offset: i64) -> PartitionData {
        self.fetch_with(&fetch_request(topic, &[(0, offset)])).await.remove(0)
    }

    /// Every value of a partition whose offsets run from 0 without a gap.
    pub async fn values_of(&mut self, topic: &str, index: i32) -> Vec<Vec<u8>> {
        let mut values = Vec::new();
        loop {
            let data = self.fetch_with(&fetch_request(topic, &[(index, values.len() as i64)])).await.remove(0);
            assert_eq!(data.error_code, code::NONE);
            for (offset, value) in record::values(bytes_of(&data)) {
                assert_eq!(offset.0, values.len() as i64);
                values.push(value);
            }
            if values.len() as i64 == data.high_watermark {
                return values;
            }
        }
    }

    pub async fn texts(&mut self, topic: &str) -> Vec<String> {
        self.values_of(topic, 0).await.into_iter().map(|value| String::from_utf8(value).unwrap()).collect()
    }

    pub async fn list_offset(&mut self, topic: &str, timestamp: i64) -> ListOffsetsPartitionResponse {
        let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
        let request = ListOffsetsRequest {
            topics: vec![ListOffsetsTopic { name: topic.into(), partitions }],
            ..Default::default()
        };
        self.call(10, &request).await.topics.remove(0).partitions.remove(0)
    }
}
