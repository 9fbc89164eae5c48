//! Coordinator RPC between brokers: requests from coordinators to partition leaders, such as markers, and from leaders
//! to coordinators.
//!
//! A request is a direct call on the same shard, uses a mailbox to another core, and uses a connection to another node.
//! It is attempted once. One broker's requests to another start in the order in which they were sent, or never: under
//! transaction version 1, a marker that arrived after its own retry could end the producer's next transaction.

mod client;
mod cross_core;
mod in_flight;
mod marker;
mod server;
mod share;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, join_all};

use self::client::RpcClient;
pub use self::cross_core::CrossCoreQueues;
use self::in_flight::InFlight;
pub use self::marker::MarkerWrite;
use crate::cluster::metadata::{TRANSACTIONS_TOPIC, Topic};
use crate::host::{Budget, BudgetLimit, Charge, LocalFuture, Pool, RateLimitedLog};
use crate::model::{BrokerId, Map, PartitionId, ProducerId};
use crate::protocol::framing::ReceivePool;
use crate::protocol::record::Marker;
use crate::protocol::transport::{ChannelBuilder, InboundConnections, KEEPALIVE_INTERVAL, KeepaliveConfig};
pub use crate::protocol::wire::coordinator_rpc::{
    FindHangingTxns, MarkerResult, VerificationError, VerifyOrAddPartitions, WriteMarkers,
};
use crate::protocol::wire::coordinator_rpc::{RpcRequest, RpcResponse};
use crate::protocol::wire::share::rpc::{ShareRequest, ShareResponse, ShareRpcError};
use crate::replica::manager::{Limits, ReplicaManager};

/// The timeout of a request. It is longer than a coordinator's own wait for its followers.
const RPC_TIMEOUT: Duration = Duration::from_secs(6);
/// More partitions than this are split over several requests.
const PARTITIONS_MAX: usize = 4096;
/// No more requests are added to a message of this size.
const MESSAGE_BYTES: usize = 256 << 10;
/// The largest batch of dead letters. No other request or response is as large.
pub const BATCH_BYTES_MAX: usize = 8 << 20;
const FRAME_BYTES_MAX: usize = BATCH_BYTES_MAX + 2 * MESSAGE_BYTES;
/// The memory charged for a request while it is served, and for each of its partitions. Both exceed the encoded size.
const REQUEST_BYTES: usize = 512;
const PARTITION_BYTES: usize = 32;

/// Handles incoming requests. There is one result for each partition, in order, and the futures may be dropped at any
/// point.
pub trait RpcHandler {
    /// The markers have been assigned their offsets when this returns.
    fn write_markers(self: Rc<Self>, markers: WriteMarkers) -> LocalFuture<'static, Vec<MarkerResult>>;
    fn verify_or_add(
        self: Rc<Self>,
        verification: VerifyOrAddPartitions,
    ) -> LocalFuture<'static, Vec<Result<(), VerificationError>>>;
    /// Whether the coordinator knows each transaction, or `None` if it cannot be sure.
    fn is_known(self: Rc<Self>, query: FindHangingTxns) -> LocalFuture<'static, Option<Vec<bool>>>;
    fn serve_share(self: Rc<Self>, request: ShareRequest)
    -> LocalFuture<'static, Result<ShareResponse, ShareRpcError>>;
}

/// One shard's client and server for coordinator RPC.
pub struct CoordinatorRpc {
    broker: Rc<ReplicaManager>,
    cross_core: CrossCoreQueues,
    /// `None` unless [`Self::run`] is running.
    handler: RefCell<Option<Rc<dyn RpcHandler>>>,
    /// Requests in flight to other cores.
    cross_core_calls: Rc<InFlight>,
    clients: RefCell<Map<BrokerId, Rc<RpcClient>>>,
    callers: InboundConnections,
    /// Charged for other brokers' requests while they are served. Requests beyond the budget are rejected.
    /// Verifications may wait for markers, so markers have a separate budget.
    marker_budget: Budget,
    verification_budget: Budget,
    share_budget: Budget,
    /// Dead letters are large and may wait for long, and must not keep acknowledgements from being committed.
    dead_letter_budget: Budget,
    channels: ChannelBuilder,
    warnings: RateLimitedLog,
}

impl CoordinatorRpc {
    pub fn new(broker: &Rc<ReplicaManager>, cross_core: CrossCoreQueues, limits: &Limits) -> Rc<Self> {
        let queue = || Budget::in_pool(&broker.memory(), Pool::Requests, BudgetLimit::Fixed(limits.rpc_bytes / 5));
        let receive_pool = ReceivePool::in_budget(queue(), FRAME_BYTES_MAX);
        Rc::new(Self {
            broker: broker.clone(),
            cross_core,
            handler: RefCell::default(),
            cross_core_calls: Rc::default(),
            clients: RefCell::default(),
            callers: InboundConnections::default(),
            marker_budget: queue(),
            verification_budget: queue(),
            share_budget: queue(),
            dead_letter_budget: queue(),
            channels: ChannelBuilder::new(&broker.host, receive_pool, KeepaliveConfig::BETWEEN_BROKERS),
            warnings: RateLimitedLog::every(KEEPALIVE_INTERVAL),
        })
    }

    /// Serves incoming requests with `handler`. Never completes. Once the future is dropped, every request fails at
    /// once.
    pub async fn run(&self, handler: Rc<dyn RpcHandler>) {
        struct Stop<'a>(&'a CoordinatorRpc);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.handler.take();
                self.0.cross_core_calls.fail_all();
                self.0.clients.take().values().for_each(|client| client.stop());
                self.0.callers.close();
            }
        }
        let _stop = Stop(self);
        self.handler.replace(Some(handler));
        self.serve_cross_core().await;
    }

    /// Makes one attempt to abort a transaction that its coordinator no longer knows, in a partition that this shard
    /// leads.
    pub async fn abort_hanging(self: &Rc<Self>, abort: Marker, partition: PartitionId) {
        if let Some(topic) = self.broker.image().topic_by_id(partition.topic) {
            let (producer, name, index) = (abort.producer, &topic.name, partition.index);
            tracing::warn!(
                "no coordinator knows the transaction of producer {producer} in {name}-{index}; it is aborted"
            );
        }
        self.write_markers(MarkerWrite { marker: abort, is_v2: false, must_fsync: false }, &[partition]).await;
    }

    /// Makes one attempt at the partitions' current leaders, and returns one result for each partition.
    pub async fn write_markers(self: &Rc<Self>, write: MarkerWrite, partitions: &[PartitionId]) -> Vec<MarkerResult> {
        let (image, mut results) = (self.broker.image(), vec![MarkerResult::Retry; partitions.len()]);
        let mut targets = Vec::with_capacity(partitions.len());
        for (slot, &id) in partitions.iter().enumerate() {
            match image.partition(id) {
                Some(state) => targets.extend(state.leader.map(|leader| (leader, slot, (id, state.leader_epoch)))),
                None => results[slot] = MarkerResult::TopicDeleted,
            }
        }
        // Send remote requests first, so that they run while we handle the local ones.
        targets.sort_by_key(|&(leader, ..)| (leader == self.broker.id, leader));
        let chunks = || targets.chunk_by(|a, b| a.0 == b.0).flat_map(|led| led.chunks(PARTITIONS_MAX));
        let requests = chunks().map(|chunk| {
            let partitions = chunk.iter().map(|&(.., target)| target).collect();
            self.send(chunk[0].0, RpcRequest::WriteMarkers(write.request(partitions)))
        });
        for (chunk, result) in chunks().zip(join_all(requests).await) {
            if let RpcResponse::MarkersWritten(marked) = result {
                chunk.iter().zip(marked).for_each(|(&(_, slot, _), result)| results[slot] = result);
            }
        }
        results
    }

    /// Asks the coordinator to verify or to add the partitions, with one result for each.
    pub async fn verify_or_add(
        self: &Rc<Self>,
        mut verification: VerifyOrAddPartitions,
    ) -> Vec<Result<(), VerificationError>> {
        let (image, partitions) = (self.broker.image(), std::mem::take(&mut verification.partitions));
        let topic = image.topic(TRANSACTIONS_TOPIC);
        let coordinator = topic.and_then(|it| it.partitions[partition_of(&verification.transactional_id, it)].leader);
        let mut results = Vec::with_capacity(partitions.len());
        for chunk in partitions.chunks(PARTITIONS_MAX) {
            let (request, end) = (
                VerifyOrAddPartitions { partitions: chunk.into(), ..verification.clone() },
                results.len() + chunk.len(),
            );
            if let Some(coordinator) = coordinator
                && let RpcResponse::Verified(verified) = self.send(coordinator, RpcRequest::VerifyOrAdd(request)).await
            {
                results.extend(verified);
            }
            results.resize(end, Err(VerificationError::Unavailable));
        }
        results
    }

    /// Whether any coordinator will send each producer's marker to its partition. `None` unless all coordinators
    /// respond.
    pub async fn find_hanging(self: &Rc<Self>, candidates: &[(ProducerId, PartitionId)]) -> Option<Vec<bool>> {
        let (image, mut known) = (self.broker.image(), vec![false; candidates.len()]);
        for (coordinator_partition, state) in (0..).zip(&image.topic(TRANSACTIONS_TOPIC)?.partitions) {
            let request =
                RpcRequest::FindHanging(FindHangingTxns { coordinator_partition, candidates: candidates.into() });
            match self.send(state.leader?, request).await {
                RpcResponse::Known(theirs) if theirs.len() == known.len() => {
                    known.iter_mut().zip(theirs).for_each(|(known, is_theirs)| *known |= is_theirs);
                }
                _ => return None,
            }
        }
        Some(known)
    }

    /// The request has been sent or queued when this returns.
    fn send(self: &Rc<Self>, to: BrokerId, request: RpcRequest) -> LocalFuture<'static, RpcResponse> {
        if to == self.broker.id || !self.is_running() {
            return self.begin(request, None);
        }
        let result: LocalFuture<'static, RpcResponse> = if to.node == self.broker.id.node {
            Box::pin(self.send_to_core(to.shard, request))
        } else {
            let mut clients = self.clients.borrow_mut();
            Box::pin(clients.entry(to).or_insert_with(|| RpcClient::start(self, to)).submit(request))
        };
        let host = self.broker.host.clone();
        Box::pin(
            async move { host.timeout_at(host.now() + RPC_TIMEOUT, result).await.unwrap_or(RpcResponse::Unavailable) },
        )
    }

    /// Starts another broker's request, unless the budget is exhausted.
    fn admit(&self, request: RpcRequest) -> LocalFuture<'static, RpcResponse> {
        let budget = match request {
            RpcRequest::WriteMarkers(_) => &self.marker_budget,
            RpcRequest::VerifyOrAdd(_) | RpcRequest::FindHanging(_) => &self.verification_budget,
            RpcRequest::Share(ShareRequest::AppendDeadLetters(_)) => &self.dead_letter_budget,
            RpcRequest::Share(_) => &self.share_budget,
        };
        let (partitions, bytes) = size_of_request(&request);
        if budget.is_exhausted() || partitions > PARTITIONS_MAX {
            return Box::pin(std::future::ready(RpcResponse::Unavailable));
        }
        self.begin(request, Some(budget.charge(bytes)))
    }

    fn begin(&self, request: RpcRequest, memory: Option<Charge>) -> LocalFuture<'static, RpcResponse> {
        let Some(handler) = self.handler.borrow().clone() else {
            return Box::pin(std::future::ready(RpcResponse::Unavailable));
        };
        let result = match request {
            RpcRequest::WriteMarkers(markers) => {
                Either::Left(Either::Left(handler.write_markers(markers).map(RpcResponse::MarkersWritten)))
            }
            RpcRequest::VerifyOrAdd(verification) => {
                Either::Right(Either::Left(handler.verify_or_add(verification).map(RpcResponse::Verified)))
            }
            RpcRequest::Share(request) => {
                Either::Left(Either::Right(handler.serve_share(request).map(RpcResponse::Share)))
            }
            RpcRequest::FindHanging(query) => Either::Right(Either::Right(
                handler.is_known(query).map(|known| known.map_or(RpcResponse::Unavailable, RpcResponse::Known)),
            )),
        };
        let host = self.broker.host.clone();
        Box::pin(async move {
            let _memory = memory;
            host.timeout_at(host.now() + RPC_TIMEOUT, result).await.unwrap_or(RpcResponse::Unavailable)
        })
    }

    fn is_running(&self) -> bool {
        self.handler.borrow().is_some()
    }
}

/// The partition of an internal topic that holds `key`. Uses Java's `String.hashCode`, as Kafka does.
pub fn partition_of(key: &str, topic: &Topic) -> usize {
    let hash = key.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % topic.partitions.len()
}

/// The request's number of partitions, and the memory charged for it.
fn size_of_request(request: &RpcRequest) -> (usize, usize) {
    let (partitions, other_bytes) = match request {
        RpcRequest::WriteMarkers(markers) => (markers.partitions.len(), 0),
        RpcRequest::VerifyOrAdd(verification) => (verification.partitions.len(), verification.transactional_id.len()),
        RpcRequest::FindHanging(query) => (query.candidates.len(), 0),
        RpcRequest::Share(request) => share::size_of_request(request),
    };
    (partitions, REQUEST_BYTES + other_bytes + partitions * PARTITION_BYTES)
}

/// At least the encoded size of the response.
fn size_of_response(response: &RpcResponse) -> usize {
    let entries = match response {
        RpcResponse::MarkersWritten(results) => results.len(),
        RpcResponse::Verified(results) => results.len(),
        RpcResponse::Known(results) => results.len(),
        RpcResponse::Share(Ok(ShareResponse::Loaded(loaded))) => loaded.snapshot.batches.len(),
        RpcResponse::Share(Ok(ShareResponse::EndOffsets(offsets))) => offsets.len(),
        RpcResponse::Share(_) | RpcResponse::Unavailable => 0,
    };
    REQUEST_BYTES + entries * PARTITION_BYTES
}
