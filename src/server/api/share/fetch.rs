//! ShareFetch: applies the acknowledgements, waits for their commit, and then acquires records.
//!
//! In that order a consumer holds no locks while it waits for the coordinator, and idle ones take the new records.

use std::rc::{Rc, Weak};
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::acknowledge::RequestedAcknowledgements;
use super::acquire::{CoreFetch, FetchedPartitions};
use super::{FINAL_EPOCH, INITIAL_EPOCH, SessionUpdate, refusal};
use crate::coordinator::share::AcquiredBatches;
use crate::host::{ForeignSlices, Instant, LocalFuture, Slice};
use crate::metrics;
use crate::model::{Map, PartitionId, ShardId, TopicId};
use crate::protocol::framing::{FetchedBatches, SourceRef};
use crate::protocol::wire::fetch::Records;
use crate::protocol::wire::millis;
use crate::protocol::wire::share::share_fetch::{
    AcquiredRecords, PartitionData, ShareFetchRequest, ShareFetchResponse, ShareFetchableTopicResponse,
};
use crate::replica::partition::Partition;
use crate::security::quota::FetchQuota;
use crate::server::api::code::{self, ApiError};
use crate::server::api::fetch::{check_quota, remote_source};
use crate::server::api::{Call, Handler};

const BATCH_OPTIMIZED: i8 = 0;
const RECORD_LIMIT: i8 = 1;

/// A partition's acquired records, and their batches as the response sends them.
type Delivery = (Vec<AcquiredRecords>, Vec<FetchedBatches>);
type SessionPartitions = Vec<(PartitionId, Instant)>;

/// The response's partitions, each with its batches.
#[derive(Default)]
struct Responses(Map<TopicId, Map<i32, (PartitionData, Vec<FetchedBatches>)>>);

impl Responses {
    fn entry(&mut self, PartitionId { topic, index }: PartitionId) -> &mut (PartitionData, Vec<FetchedBatches>) {
        let blank = || (PartitionData { partition_index: index, ..Default::default() }, Vec::new());
        self.0.entry(topic).or_default().entry(index).or_insert_with(blank)
    }

    fn into_topics(self, call: &mut Call) -> Vec<ShareFetchableTopicResponse> {
        let mut topics = Vec::with_capacity(self.0.len());
        for (topic, partitions) in self.0 {
            let mut response =
                ShareFetchableTopicResponse { topic_id: topic, partitions: Vec::with_capacity(partitions.len()) };
            for (index, (mut data, mut batches)) in partitions {
                let code = if data.error_code == code::NONE { data.acknowledge_error_code } else { data.error_code };
                data.current_leader = call.leader_hint(PartitionId { topic, index }, code);
                response.partitions.push(data);
                call.records.append(&mut batches);
            }
            topics.push(response);
        }
        topics
    }
}

impl Handler for ShareFetchRequest {
    async fn handle(self, call: &mut Call) -> ShareFetchResponse {
        serve(call, self).await.unwrap_or_else(|ApiError { code, message }| ShareFetchResponse {
            error_code: code,
            error_message: message,
            ..Default::default()
        })
    }
}

fn check(request: &ShareFetchRequest) -> Result<(), ApiError> {
    let limits = [request.max_bytes, request.min_bytes, request.max_records, request.max_wait_ms];
    let mut partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
    let fault = if request.is_renew_ack && limits != [0; 4] {
        "a fetch that renews locks must have 0 for MaxBytes, MinBytes, MaxRecords and MaxWaitMs"
    } else if ![BATCH_OPTIMIZED, RECORD_LIMIT].contains(&request.share_acquire_mode) {
        "the acquire mode is neither 0 nor 1"
    } else if request.share_session_epoch == INITIAL_EPOCH
        && partitions.any(|it| !it.acknowledgement_batches.is_empty())
    {
        "a fetch that opens a share session cannot have acknowledgements"
    } else {
        return Ok(());
    };
    Err(refusal(code::INVALID_REQUEST, fault))
}

async fn serve(call: &mut Call, mut request: ShareFetchRequest) -> Result<ShareFetchResponse, ApiError> {
    let (key, epoch) =
        (call.share_session_key(request.group_id.take(), request.member_id.take())?, request.share_session_epoch);
    check(&request)?;
    let (arrived_at, mut responses) = (call.api.broker.host.now(), Responses::default());
    let (mut added, mut acknowledgements) = (Vec::new(), RequestedAcknowledgements::default());
    for topic in request.topics {
        for partition in topic.partitions {
            let id = PartitionId { topic: topic.topic_id, index: partition.partition_index };
            added.push(id);
            responses.entry(id);
            if !partition.acknowledgement_batches.is_empty() {
                acknowledgements.add(id, partition.acknowledgement_batches);
            }
        }
    }
    let forgotten = request
        .forgotten_topics_data
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|&index| PartitionId { topic: topic.topic_id, index }));
    let updated =
        call.update_share_session(key.clone(), SessionUpdate { epoch, added, forgotten: forgotten.collect() }).await?;

    for (id, result) in acknowledgements.apply(call, &key, request.is_renew_ack).await {
        let (data, _) = responses.entry(id);
        (data.acknowledge_error_code, data.acknowledge_error_message) = code::with_message(result);
    }
    let mut response = ShareFetchResponse::default();
    if epoch == FINAL_EPOCH {
        call.close_share_session(updated.session).await;
    } else if request.max_records > 0 && !updated.partitions.is_empty() {
        let size = |bytes: i32| usize::try_from(bytes).unwrap_or(0).min(call.api.broker.config.fetch_max_bytes);
        let fetch = CoreFetch {
            session: updated.session,
            is_done: Arc::default(),
            max_records: request.max_records.into(),
            max_bytes: size(request.max_bytes),
            is_record_limit: request.share_acquire_mode == RECORD_LIMIT,
            min_bytes: size(request.min_bytes.min(request.max_bytes)),
            arrived_at,
            deadline: arrived_at + millis(request.max_wait_ms),
            waits_for_records: true,
        };
        response.throttle_time_ms =
            fetch_within_quota(call, fetch, updated.partitions, epoch as usize, &mut responses).await;
    }
    response.acquisition_lock_timeout_ms = call.acquisition_lock_timeout_ms(&key.group);
    response.responses = responses.into_topics(call);
    let leaders = response.responses.iter().flat_map(|topic| &topic.partitions).map(|it| it.current_leader.leader_id);
    Ok(ShareFetchResponse {
        node_endpoints: call.brokers(&call.api.broker.applied_image()).hinted_endpoints(leaders),
        ..response
    })
}

/// Returns the throttle time in milliseconds. A throttled consumer acquires nothing.
async fn fetch_within_quota(
    call: &Call,
    mut fetch: CoreFetch,
    mut partitions: SessionPartitions,
    turn: usize,
    responses: &mut Responses,
) -> i32 {
    let (api, quota, mut total) = (&call.api, check_quota(call, fetch.arrived_at), 0);
    match quota {
        Some(FetchQuota::Throttle(throttle)) => return throttle.as_millis() as i32,
        Some(FetchQuota::Serve { bytes_max }) => fetch.max_bytes = fetch.max_bytes.min(bytes_max),
        None => {}
    }
    // Each request starts with another partition, so that a backlog in one does not starve the others.
    let first = turn % partitions.len();
    partitions.rotate_left(first);
    for (id, result) in fetch_on_cores(call, fetch, partitions).await {
        let (data, sent) = responses.entry(id);
        match result {
            Ok((acquired_records, batches)) => {
                let bytes = batches.iter().map(|it| it.slice.len()).sum();
                api.broker.topic_by_id(id.topic).inspect(|topic| topic.traffic.fetched_bytes.add(bytes as u64));
                (data.acquired_records, data.records, *sent) = (acquired_records, Records::Spliced(bytes), batches);
                total += bytes;
            }
            Err(ApiError { code, message }) => {
                metrics::with(|meters| meters.on_error(code));
                (data.error_code, data.error_message) = (code, message);
            }
        }
    }
    metrics::with(|meters| meters.fetched_bytes.add(total as u64));
    if quota.is_some() {
        call.caller.quota.on_fetched(&api.quota_usage, api.broker.host.now(), total);
    }
    0
}

/// The core of the first partition is asked first. If it has nothing, all wait together until one has a result.
async fn fetch_on_cores(call: &Call, fetch: CoreFetch, partitions: SessionPartitions) -> FetchedPartitions<Delivery> {
    if call.caller.forwarding.is_none() {
        return fetch_locally(call, fetch, partitions).await;
    }
    let mut by_core = Map::<_, SessionPartitions>::default();
    partitions.into_iter().for_each(|each| by_core.entry(call.core_of_partition(each.0)).or_default().push(each));
    if let Some((&core, own)) = by_core.first().filter(|_| by_core.len() > 1) {
        let results = fetch_on(call, core, CoreFetch { waits_for_records: false, ..fetch.clone() }, own.clone()).await;
        if !results.is_empty() {
            return results;
        }
    }
    let mut waiting = Vec::from_iter(by_core.keys().copied());
    let begin = |(core, own)| fetch_on(call, core, fetch.clone(), own).map(move |results| (core, results));
    let mut fetches = FuturesUnordered::from_iter(by_core.into_iter().map(begin));
    let (first, mut results) = fetches.next().await.expect("the session has a partition");
    *fetch.is_done() = true;
    waiting.retain(|&core| core != first);
    let interrupt = |call: &Call| call.caller.share.waiter.borrow().iter().for_each(|waiter| waiter.wakeup.notify());
    for core in waiting {
        match core {
            Some(core) => drop(call.on_core(core, async move |call| interrupt(call))),
            None => interrupt(call),
        }
    }
    while let Some((_, mut others)) = fetches.next().await {
        results.append(&mut others);
    }
    results
}

fn fetch_on(
    call: &Call,
    core: Option<ShardId>,
    fetch: CoreFetch,
    partitions: SessionPartitions,
) -> LocalFuture<'_, FetchedPartitions<Delivery>> {
    let Some(core) = core else { return Box::pin(fetch_locally(call, fetch, partitions)) };
    let remote = call.on_core(core, async move |call| {
        let export = |AcquiredBatches { records, parts }| {
            (records, ForeignSlices::new(&call.api.forwarder().foreign, parts.iter()))
        };
        Vec::from_iter(fetch.run(call, &partitions).await.into_iter().map(|(id, result)| (id, result.map(export))))
    });
    Box::pin(async move {
        let import = |(id, result): (_, Result<(_, ForeignSlices), _>)| {
            let charge = |(records, parts): (_, ForeignSlices)| {
                (records, charged(call, parts.into_slices(), remote_source(call, core, id)))
            };
            (id, result.map(charge))
        };
        remote.await.into_iter().map(import).collect()
    })
}

async fn fetch_locally(call: &Call, fetch: CoreFetch, partitions: SessionPartitions) -> FetchedPartitions<Delivery> {
    let deliver = |(id, result): (_, Result<AcquiredBatches, _>)| {
        let source = call.api.broker.partition(id).as_ref().map_or_else(Weak::<Partition>::new, Rc::downgrade);
        let source = SourceRef::Partition(source);
        (id, result.map(|AcquiredBatches { records, parts }| (records, charged(call, parts.into_iter(), source))))
    };
    fetch.run(call, &partitions).await.into_iter().map(deliver).collect()
}

fn charged(call: &Call, parts: impl Iterator<Item = Slice>, source: SourceRef) -> Vec<FetchedBatches> {
    parts.map(|part| FetchedBatches { slice: part.charge_to(&call.api.records), source: source.clone() }).collect()
}
