//! What all clients of a random run have in common: connections that break, timeouts, and a view of the leaders that
//! may be stale. Whatever they hear goes to the checker.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::checker::{Check, Checker, Content, Entry, Partition, RecordId, Verdict};
use super::shape::one_of;
use crate::host::Host;
use crate::model::NodeId;
use crate::protocol::record;
use crate::protocol::wire::Request;
use crate::protocol::wire::fetch::{FetchRequest, PartitionData};
use crate::protocol::wire::leader::LeaderIdAndEpoch;
use crate::protocol::wire::metadata::{MetadataRequest, MetadataResponse};
use crate::server::api::code;
use crate::testing::scenarios::Link;
use crate::testing::scenarios::client::{FETCH, bytes_of, fetch_request, metadata_request};
use crate::testing::scenarios::cluster::harness::dial;

/// What a request gives the broker. The client itself waits a little longer.
pub const TIMEOUT_MS: i32 = 700;
const PATIENCE: Duration = Duration::from_millis(900);

/// Ends the run if a check has failed.
pub fn uphold(verdict: Verdict) {
    if let Err(violation) = verdict {
        tracing::error!("{violation}");
        panic!("{violation}");
    }
}

pub fn content_of(key: Option<&[u8]>, value: Option<&[u8]>) -> Content {
    Content { key: key.map(crc32c::crc32c), value: value.map(crc32c::crc32c) }
}

#[derive(Clone)]
pub struct View {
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
    links: BTreeMap<i32, Link>,
    views: BTreeMap<Partition, View>,
}

impl Client {
    pub fn new(host: Host, nodes: Vec<NodeId>, checker: Rc<RefCell<Checker>>) -> Self {
        let rng = Rng::with_seed(host.random());
        Self { host, rng, checker, nodes, links: BTreeMap::new(), views: BTreeMap::new() }
    }

    /// One that shares only the checker.
    pub fn another(&self, host: Host) -> Self {
        Self::new(host, self.nodes.clone(), self.checker.clone())
    }

    pub fn check(&self, judge: impl FnOnce(&mut Checker) -> Verdict) {
        let verdict = judge(&mut self.checker.borrow_mut());
        uphold(verdict);
    }

    /// Whether a code means success.
    pub fn succeeded(&self, broker: i32, request: &str, code: i16) -> bool {
        self.check(|checker| checker.answered(broker, request, code));
        code == code::NONE
    }

    pub async fn rest(&mut self, millis_max: u64) {
        self.host.sleep(Duration::from_micros(self.rng.u64(..millis_max * 1000))).await;
    }

    pub fn any_node(&mut self) -> NodeId {
        one_of(&mut self.rng, &self.nodes)
    }

    /// `None` if the connection breaks or time runs out. The connection is then closed, whatever is still in it.
    pub async fn converse<T>(&mut self, broker: i32, talk: impl AsyncFnOnce(&mut Link) -> io::Result<T>) -> Option<T> {
        let (known, host) = (self.links.remove(&broker), &self.host);
        let attempt = async {
            let mut link = if let Some(link) = known { link } else { dial(host, broker).await? };
            talk(&mut link).await.map(|outcome| (link, outcome))
        };
        let (link, outcome) = host.until(host.now() + PATIENCE, attempt).await?.ok()?;
        self.links.insert(broker, link);
        Some(outcome)
    }

    pub async fn call<R: Request>(&mut self, broker: i32, version: i16, request: &R) -> Option<R::Response> {
        self.converse(broker, async |link| link.try_call(version, request).await).await
    }

    /// Every topic, on a new connection if the old one has broken.
    pub async fn metadata(&mut self, broker: i32) -> Option<MetadataResponse> {
        let (request, was_connected) = (MetadataRequest::default(), self.links.contains_key(&broker));
        match self.call(broker, 12, &request).await {
            None if was_connected => self.call(broker, 12, &request).await,
            response => response,
        }
    }

    /// Takes note of what a broker says of a partition, unless a later epoch is known, and returns the epoch.
    pub fn learn(&mut self, partition: Partition, broker: i32, metadata: &MetadataResponse) -> Option<i32> {
        let topic = metadata.topics.iter().find(|topic| topic.name.as_deref() == Some(partition.topic))?;
        self.succeeded(broker, "Metadata", topic.error_code);
        let described = topic.partitions.iter().find(|described| described.partition_index == partition.index)?;
        self.succeeded(broker, "Metadata", described.error_code);
        let (leader, epoch) = (Some(described.leader_id).filter(|&leader| leader >= 0), described.leader_epoch);
        self.adopt(partition, View { leader, epoch, replicas: described.replica_nodes.clone() });
        Some(epoch)
    }

    fn adopt(&mut self, partition: Partition, view: View) {
        if let Some(leader) = view.leader {
            self.check(|checker| checker.leads(partition, view.epoch, leader));
        }
        if self.views.get(&partition).is_none_or(|known| known.epoch <= view.epoch) {
            self.views.insert(partition, view);
        }
    }

    pub fn view(&self, partition: Partition) -> Option<View> {
        self.views.get(&partition).cloned()
    }

    /// Goes at once to a newer leader that a reply names (KIP-951). Otherwise it backs off and asks any node.
    pub async fn reorient(&mut self, partition: Partition, hint: Option<&LeaderIdAndEpoch>) {
        if let (Some(&LeaderIdAndEpoch { leader_id: leader @ 0.., leader_epoch: epoch }), Some(known)) =
            (hint, self.view(partition))
        {
            let is_news = epoch > known.epoch;
            self.adopt(partition, View { leader: Some(leader), epoch, ..known });
            if is_news {
                return;
            }
        }
        self.rest(120).await;
        let broker = self.any_node().0;
        if let Some(metadata) = self.call(broker, 12, &metadata_request(partition.topic, false)).await {
            self.learn(partition, broker, &metadata);
        }
    }

    /// The reply to a fetch of one partition, with its records and the offset after them.
    pub async fn fetch(
        &mut self,
        partition: Partition,
        broker: i32,
        request: &FetchRequest,
    ) -> Option<(PartitionData, Vec<Entry>, i64)> {
        let mut response = self.call(broker, FETCH, request).await?;
        self.succeeded(broker, "Fetch", response.error_code);
        let data = response.responses.pop()?.partitions.pop()?;
        self.succeeded(broker, "Fetch", data.error_code);
        let from = request.topics[0].partitions[0].fetch_offset;
        let (entries, next) = entries_of(bytes_of(&data)).unwrap_or_else(|damage| {
            uphold(Check::NoneInvented.fails(format_args!("in {partition} on broker {broker}, from {from}, {damage}")));
            unreachable!()
        });
        self.check(|checker| checker.read(partition, broker, from, &entries));
        Some((data, entries, next.max(from)))
    }

    /// All that a replica serves, and its high watermark.
    pub async fn read_replica(&mut self, partition: Partition, broker: i32) -> Result<(Vec<Entry>, i64), String> {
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
                // An audit tells whether anything that mattered lay before it.
                code::OFFSET_OUT_OF_RANGE if data.log_start_offset > position => position = data.log_start_offset,
                code => return Err(failure(&format!("no records and the code {code}"))),
            }
        }
    }
}

fn entries_of(bytes: &[u8]) -> Result<(Vec<Entry>, i64), record::Damage> {
    let (mut entries, mut next) = (Vec::new(), 0);
    for (header, batch) in record::batches(bytes) {
        record::verify(batch)?;
        next = header.next_offset().0;
        // These have a checker of their own.
        if header.is_transactional() {
            continue;
        }
        let (producer, first) = header.producer().map_or((-1, -1), |producer| (producer.id.0, producer.first.0));
        record::for_each_record(batch, |record| {
            entries.push(Entry {
                offset: record.offset.0,
                epoch: header.leader_epoch().0,
                id: RecordId { producer, sequence: first + (record.offset - header.base_offset()) as i32 },
                content: content_of(record.key, record.value),
            });
        })?;
    }
    Ok((entries, next))
}
