//! The base of all clients in a randomized run: connections that can break, timeouts, and a possibly stale view of the
//! leaders. Every response is passed to the checker.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::checker::{Check, CheckResult, Checker, Content, Partition, ReadRecord, RecordId};
use super::shape::one_of;
use crate::host::Host;
use crate::model::NodeId;
use crate::protocol::checksum;
use crate::protocol::record;
use crate::protocol::wire::Request;
use crate::protocol::wire::fetch::{FetchRequest, PartitionData};
use crate::protocol::wire::leader::LeaderIdAndEpoch;
use crate::protocol::wire::metadata::{MetadataRequest, MetadataResponse};
use crate::server::api::code;
use crate::testing::scenarios::TestConnection;
use crate::testing::scenarios::client::{FETCH, bytes_of, fetch_request, metadata_request};
use crate::testing::scenarios::cluster::harness::dial;

/// The timeout in requests. The client itself waits slightly longer.
pub const TIMEOUT_MS: i32 = 700;
const CLIENT_TIMEOUT: Duration = Duration::from_millis(900);

/// Panics if a check has failed.
pub fn assert_check(result: CheckResult) {
    if let Err(violation) = result {
        tracing::error!("{violation}");
        panic!("{violation}");
    }
}

pub fn content_of(key: Option<&[u8]>, value: Option<&[u8]>) -> Content {
    Content { key: key.map(checksum::crc32c), value: value.map(checksum::crc32c) }
}

#[derive(Clone)]
pub struct PartitionView {
    pub leader: Option<i32>,
    pub epoch: i32,
    pub replicas: Vec<i32>,
}

pub struct Client {
    pub host: Host,
    pub rng: Rng,
    pub checker: Rc<RefCell<Checker>>,
    /// The nodes that are brokers.
    pub nodes: Vec<NodeId>,
    links: BTreeMap<i32, TestConnection>,
    views: BTreeMap<Partition, PartitionView>,
}

impl Client {
    pub fn new(host: Host, nodes: Vec<NodeId>, checker: Rc<RefCell<Checker>>) -> Self {
        let rng = Rng::with_seed(host.random());
        Self { host, rng, checker, nodes, links: BTreeMap::new(), views: BTreeMap::new() }
    }

    /// A new client that shares only the checker with this one.
    pub fn fork(&self, host: Host) -> Self {
        Self::new(host, self.nodes.clone(), self.checker.clone())
    }

    pub fn check(&self, check: impl FnOnce(&mut Checker) -> CheckResult) {
        let result = check(&mut self.checker.borrow_mut());
        assert_check(result);
    }

    /// Reports the error code to the checker, and returns whether it means success.
    pub fn succeeded(&self, broker: i32, request: &str, code: i16) -> bool {
        self.check(|checker| checker.on_response(broker, request, code));
        code == code::NONE
    }

    pub async fn sleep_up_to(&mut self, millis_max: u64) {
        self.host.sleep(Duration::from_micros(self.rng.u64(..millis_max * 1000))).await;
    }

    pub fn any_node(&mut self) -> NodeId {
        one_of(&mut self.rng, &self.nodes)
    }

    /// Returns `None` on a connection error or timeout. The connection is then closed, discarding any pending data.
    pub async fn with_connection<T>(
        &mut self,
        broker: i32,
        exchange: impl AsyncFnOnce(&mut TestConnection) -> io::Result<T>,
    ) -> Option<T> {
        let (known, host) = (self.links.remove(&broker), &self.host);
        let attempt = async {
            let mut link = if let Some(link) = known { link } else { dial(host, broker).await? };
            exchange(&mut link).await.map(|result| (link, result))
        };
        let (link, result) = host.timeout_at(host.now() + CLIENT_TIMEOUT, attempt).await?.ok()?;
        self.links.insert(broker, link);
        Some(result)
    }

    pub async fn call<R: Request>(&mut self, broker: i32, version: i16, request: &R) -> Option<R::Response> {
        self.with_connection(broker, async |link| link.try_call(version, request).await).await
    }

    /// Fetches the metadata of all topics, retrying on a new connection if the old one is broken.
    pub async fn metadata(&mut self, broker: i32) -> Option<MetadataResponse> {
        let (request, was_connected) = (MetadataRequest::default(), self.links.contains_key(&broker));
        match self.call(broker, 12, &request).await {
            None if was_connected => self.call(broker, 12, &request).await,
            response => response,
        }
    }

    /// Updates the view of a partition from a broker's metadata, unless a later epoch is known. Returns the epoch in
    /// the metadata.
    pub fn update_view(&mut self, partition: Partition, broker: i32, metadata: &MetadataResponse) -> Option<i32> {
        let topic = metadata.topics.iter().find(|topic| topic.name.as_deref() == Some(partition.topic))?;
        self.succeeded(broker, "Metadata", topic.error_code);
        let described = topic.partitions.iter().find(|described| described.partition_index == partition.index)?;
        self.succeeded(broker, "Metadata", described.error_code);
        let (leader, epoch) = (Some(described.leader_id).filter(|&leader| leader >= 0), described.leader_epoch);
        self.adopt(partition, PartitionView { leader, epoch, replicas: described.replica_nodes.clone() });
        Some(epoch)
    }

    fn adopt(&mut self, partition: Partition, view: PartitionView) {
        if let Some(leader) = view.leader {
            self.check(|checker| checker.leads(partition, view.epoch, leader));
        }
        if self.views.get(&partition).is_none_or(|known| known.epoch <= view.epoch) {
            self.views.insert(partition, view);
        }
    }

    pub fn view(&self, partition: Partition) -> Option<PartitionView> {
        self.views.get(&partition).cloned()
    }

    /// Switches immediately to a newer leader named in a response (KIP-951). Otherwise backs off and refreshes the
    /// metadata from any node.
    pub async fn refresh_leader(&mut self, partition: Partition, hint: Option<&LeaderIdAndEpoch>) {
        if let (Some(&LeaderIdAndEpoch { leader_id: leader @ 0.., leader_epoch: epoch }), Some(known)) =
            (hint, self.view(partition))
        {
            let is_newer = epoch > known.epoch;
            self.adopt(partition, PartitionView { leader: Some(leader), epoch, ..known });
            if is_newer {
                return;
            }
        }
        self.sleep_up_to(120).await;
        let broker = self.any_node().0;
        if let Some(metadata) = self.call(broker, 12, &metadata_request(partition.topic, false)).await {
            self.update_view(partition, broker, &metadata);
        }
    }

    /// Fetches one partition. Returns the response, its records and the offset after them.
    pub async fn fetch(
        &mut self,
        partition: Partition,
        broker: i32,
        request: &FetchRequest,
    ) -> Option<(PartitionData, Vec<ReadRecord>, i64)> {
        let mut response = self.call(broker, FETCH, request).await?;
        self.succeeded(broker, "Fetch", response.error_code);
        let data = response.responses.pop()?.partitions.pop()?;
        self.succeeded(broker, "Fetch", data.error_code);
        let from = request.topics[0].partitions[0].fetch_offset;
        let (entries, next) = entries_of(bytes_of(&data)).unwrap_or_else(|corruption| {
            assert_check(
                Check::NoneInvented.fails(format_args!("in {partition} on broker {broker}, from {from}, {corruption}")),
            );
            unreachable!()
        });
        self.check(|checker| checker.read(partition, broker, from, &entries));
        Some((data, entries, next.max(from)))
    }

    /// Every record that a replica serves, and its high watermark.
    pub async fn read_replica(&mut self, partition: Partition, broker: i32) -> Result<(Vec<ReadRecord>, i64), String> {
        let (mut all, mut position) = (Vec::new(), 0);
        loop {
            let request = fetch_request(partition.topic, &[(partition.index, position)]);
            let fetched = self.fetch(partition, broker, &request).await;
            let failure = |what: &str| format!("a fetch of {partition} from {position} on broker {broker} got {what}");
            let (data, entries, next) = fetched.ok_or_else(|| failure("no reply"))?;
            all.extend(entries.into_iter().filter(|entry| entry.offset >= position));
            match data.error_code {
                code::NONE if next >= data.high_watermark => return Ok((all, data.high_watermark)),
                code::NONE if next > position => position = next,
                // The final audit checks whether any required record was below the log start offset.
                code::OFFSET_OUT_OF_RANGE if data.log_start_offset > position => position = data.log_start_offset,
                code => return Err(failure(&format!("no records and the code {code}"))),
            }
        }
    }
}

pub fn entries_of(bytes: &[u8]) -> Result<(Vec<ReadRecord>, i64), record::CorruptBatch> {
    let (mut entries, mut next) = (Vec::new(), 0);
    for (header, batch) in record::batches(bytes) {
        record::verify(batch)?;
        next = header.next_offset().0;
        // Transactional batches have their own checker.
        if header.is_transactional() {
            continue;
        }
        let (producer, first) = header.producer().map_or((-1, -1), |producer| (producer.id.0, producer.first.0));
        record::for_each_record(batch, |record| {
            entries.push(ReadRecord {
                offset: record.offset.0,
                epoch: header.leader_epoch().0,
                id: RecordId { producer, sequence: first + (record.offset - header.base_offset()) as i32 },
                content: content_of(record.key, record.value),
            });
        })?;
    }
    Ok((entries, next))
}
