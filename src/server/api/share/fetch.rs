//! ShareFetch: applies the acknowledgements, waits for their commit, and then acquires records.
//!
//! In that order a consumer holds no locks while it waits for the coordinator, and idle ones take the new records.

use super::acknowledge::RequestedAcknowledgements;
use super::acquire::{Claim, CoreFetch};
use super::cores::fetch_on_cores;
use super::session::SessionPartitions;
use super::{FINAL_EPOCH, INITIAL_EPOCH, SessionUpdate, refusal};
use crate::metrics;
use crate::model::{Map, PartitionId, TopicId};
use crate::protocol::framing::FetchedBatches;
use crate::protocol::wire::fetch::Records;
use crate::protocol::wire::millis;
use crate::protocol::wire::share::share_fetch::{
    PartitionData, ShareFetchRequest, ShareFetchResponse, ShareFetchableTopicResponse,
};
use crate::security::quota::FetchQuota;
use crate::server::api::code::{self, ApiError};
use crate::server::api::fetch::check_quota;
use crate::server::api::{Call, Handler};

const BATCH_OPTIMIZED: i8 = 0;
const RECORD_LIMIT: i8 = 1;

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
    let update = SessionUpdate { epoch, acquires: request.max_records > 0, added, forgotten: forgotten.collect() };
    let updated = call.update_share_session(key.clone(), update).await?;

    for (id, result) in acknowledgements.apply(call, &key, request.is_renew_ack).await {
        let (data, _) = responses.entry(id);
        (data.acknowledge_error_code, data.acknowledge_error_message) = code::with_message(result);
    }
    let mut response = ShareFetchResponse::default();
    if epoch == FINAL_EPOCH {
        call.close_share_session(updated.session).await;
    } else if !updated.partitions.is_empty() {
        let size = |bytes: i32| usize::try_from(bytes).unwrap_or(0).min(call.api.broker.config.fetch_max_bytes);
        let fetch = CoreFetch {
            session: updated.session,
            claim: Claim::default(),
            max_records: request.max_records.into(),
            max_bytes: size(request.max_bytes),
            is_record_limit: request.share_acquire_mode == RECORD_LIMIT,
            min_bytes: size(request.min_bytes.min(request.max_bytes)),
            arrived_at,
            deadline: arrived_at + millis(request.max_wait_ms),
            waits_for_records: true,
        };
        response.throttle_time_ms = fetch_within_quota(call, fetch, updated.partitions, &mut responses).await;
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
    partitions: SessionPartitions,
    responses: &mut Responses,
) -> i32 {
    let (api, quota, mut total) = (&call.api, check_quota(call, fetch.arrived_at), 0);
    match quota {
        Some(FetchQuota::Throttle(throttle)) => return throttle.as_millis() as i32,
        Some(FetchQuota::Serve { bytes_max }) => fetch.max_bytes = fetch.max_bytes.min(bytes_max),
        None => {}
    }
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
