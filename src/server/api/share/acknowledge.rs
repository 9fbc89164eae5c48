//! ShareAcknowledge, and the acknowledgements of a ShareFetch.

use std::rc::Rc;
use std::sync::Arc;

use super::{FINAL_EPOCH, INITIAL_EPOCH, SessionKey, SessionUpdate};
use crate::coordinator::share::{Acknowledgements, ShareError};
use crate::model::{Map, PartitionId};
use crate::protocol::wire::share::share_acknowledge::{
    AcknowledgementBatch, PartitionData, ShareAcknowledgeRequest, ShareAcknowledgeResponse,
    ShareAcknowledgeTopicResponse,
};
use crate::server::api::authorize::Read;
use crate::server::api::code::{self, ApiError};
use crate::server::api::routing::TopicRef;
use crate::server::api::{Call, Handler};

/// A request's acknowledgements. Those of a partition that is listed twice are joined.
#[derive(Default)]
pub(super) struct RequestedAcknowledgements(Map<PartitionId, Vec<AcknowledgementBatch>>);

impl RequestedAcknowledgements {
    pub fn add(&mut self, partition: PartitionId, mut batches: Vec<AcknowledgementBatch>) {
        self.0.entry(partition).or_default().append(&mut batches);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns a result for each partition, once its acknowledgements are committed.
    pub async fn apply(
        self,
        call: &Call,
        key: &Arc<SessionKey>,
        is_renew_ack: bool,
    ) -> Vec<(PartitionId, Result<(), ApiError>)> {
        if self.is_empty() {
            return Vec::new();
        }
        let key = key.clone();
        let on_core = async move |call: &Call, partitions: Vec<(PartitionId, Vec<_>)>| {
            let member = Rc::from(key.member.as_str());
            let apply =
                |(id, batches): (_, Vec<_>)| (id, acknowledge(call, &key.group, &member, id, &batches, is_renew_ack));
            let mut results = Vec::with_capacity(partitions.len());
            for (id, applied) in Vec::from_iter(partitions.into_iter().map(apply)) {
                results.push((id, async { Ok(applied?.await?) }.await));
            }
            results
        };
        call.split_by_core(Vec::from_iter(self.0), |(id, _)| call.core_of_partition(*id), on_core).await
    }
}

fn acknowledge(
    call: &Call,
    group: &str,
    member: &Rc<str>,
    id: PartitionId,
    batches: &[AcknowledgementBatch],
    is_renew_ack: bool,
) -> Result<impl Future<Output = Result<(), ShareError>> + use<>, ApiError> {
    let (api, topic) = (&call.api, TopicRef::Id(id.topic));
    api.authorize_topic(&call.caller, Read, topic)?;
    let partition = topic.led(&api.broker, id.index, -1)?;
    let acknowledgements = Acknowledgements::parse(batches, is_renew_ack).map_err(ShareError::from)?;
    let context = api.share_partitions.get(group, &partition).ok_or(ShareError::NotLoaded)?;
    Ok(context.acknowledge(member, &acknowledgements)?)
}

impl Handler for ShareAcknowledgeRequest {
    async fn handle(self, call: &mut Call) -> ShareAcknowledgeResponse {
        serve(call, self).await.unwrap_or_else(|ApiError { code, message }| ShareAcknowledgeResponse {
            error_code: code,
            error_message: message,
            ..Default::default()
        })
    }
}

async fn serve(call: &Call, request: ShareAcknowledgeRequest) -> Result<ShareAcknowledgeResponse, ApiError> {
    let (key, epoch) = (call.share_session_key(request.group_id, request.member_id)?, request.share_session_epoch);
    if epoch == INITIAL_EPOCH {
        return Err(code::INVALID_SHARE_SESSION_EPOCH.into());
    }
    let update = SessionUpdate { epoch, acquires: false, added: Vec::new(), forgotten: Vec::new() };
    let session = call.update_share_session(key, update).await?.session;
    let mut acknowledgements = RequestedAcknowledgements::default();
    for topic in request.topics {
        for partition in topic.partitions.into_iter().filter(|it| !it.acknowledgement_batches.is_empty()) {
            let id = PartitionId { topic: topic.topic_id, index: partition.partition_index };
            acknowledgements.add(id, partition.acknowledgement_batches);
        }
    }
    let mut topics = Map::<_, Vec<_>>::default();
    for (id, result) in acknowledgements.apply(call, &session.key, request.is_renew_ack).await {
        let (error_code, error_message) = code::with_message(result);
        let (partition_index, current_leader) = (id.index, call.leader_hint(id, error_code));
        topics.entry(id.topic).or_default().push(PartitionData {
            partition_index,
            error_code,
            error_message,
            current_leader,
        });
    }
    let acquisition_lock_timeout_ms = call.acquisition_lock_timeout_ms(&session.key.group);
    if epoch == FINAL_EPOCH {
        call.close_share_session(session).await;
    }
    let leaders = topics.values().flatten().map(|partition| partition.current_leader.leader_id);
    Ok(ShareAcknowledgeResponse {
        acquisition_lock_timeout_ms,
        node_endpoints: call.brokers(&call.api.broker.applied_image()).hinted_endpoints(leaders),
        responses: topics
            .into_iter()
            .map(|(topic_id, partitions)| ShareAcknowledgeTopicResponse { topic_id, partitions })
            .collect(),
        ..Default::default()
    })
}
