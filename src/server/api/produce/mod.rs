//! Produce. A connection's next Produce starts as soon as this one's batches have their offsets, so that one disk write
//! can take the batches of many requests.

mod append;
mod authorize;
mod early_batches;
mod error;
mod forward;
mod retriable;
mod verification;

use std::task::{Context, Poll, ready};

use bytes::Bytes;

use self::append::Appends;
pub(super) use self::append::batch_rules;
use self::authorize::TopicAuthz;
pub use self::early_batches::EarlyFirstBatches;
pub use self::forward::{ForwardedAppends, ForwardedBatches};
use self::forward::{ForwardedShares, Routes};
pub use self::retriable::RecentRetriableErrors;
use super::broker_listing::BrokerView;
use super::routing::TopicRef;
use super::{Api, Caller, CloseReason, code};
use crate::host::Instant;
use crate::metrics::{self, RequestKind};
use crate::model::{Timestamp, TopicId};
use crate::protocol::wire::produce::{ProduceRequest, ProduceResponse, TopicProduceResponse};
use crate::protocol::wire::{self, RequestHeader, Writer};
use crate::replica::manager::ReplicaManager;

const BY_ID: i16 = 13;

pub struct PendingProduce {
    header: RequestHeader,
    began: Instant,
    acks: i16,
    throttle_time_ms: i32,
    local: Appends,
    forwarded: ForwardedShares,
}

fn topic_of(version: i16, name: &str, id: TopicId) -> TopicRef<'_> {
    if version >= BY_ID { TopicRef::Id(id) } else { TopicRef::Name(name) }
}

/// Counts the request, with its size field, against its quotas. Returns the throttle in milliseconds.
fn charge_quota(api: &Api, caller: &Caller, frame: &Bytes) -> i32 {
    let (client_id, bytes, clock) = (wire::client_id(frame), size_of::<i32>() + frame.len(), || api.broker.host.now());
    let throttle = caller.quota.on_produce(&api.quota_usage, caller.principal(), &client_id, bytes, clock);
    api.request_throttle(caller, &client_id).max(throttle.as_millis() as i32)
}

impl PendingProduce {
    /// Whether the caller's next request may start. If it `follows_others`, they are appended on this core.
    #[inline]
    pub fn may_begin(cx: &Context<'_>, api: &Api, caller: &Caller, follows_others: bool) -> bool {
        api.accepted.poll_room(cx).is_ready()
            && caller.forwarding.as_ref().is_none_or(|it| forward::may_begin(cx, api, it, follows_others))
    }

    /// `footprint` is the memory that the frame keeps alive. Call this right after [`Self::may_begin`].
    pub fn new(api: &Api, caller: &Caller, frame: Bytes, mut footprint: usize) -> Result<Self, CloseReason> {
        let (header, mut request) = (RequestHeader::peek(&frame)?, wire::decode_request::<ProduceRequest>(&frame)?);
        let version = header.api_version;
        // Before the authorization, which may apply a newer image than `may_begin` has seen.
        let routes = caller.forwarding.as_ref().and_then(|it| Routes::of(&api.broker, it, &request, version));
        let authz = TopicAuthz::of(api, caller, &request, version);
        let forwarded = routes
            .map(|routes| routes.forward(api, caller, &mut request, &wire::client_id(&frame), &authz, &mut footprint));
        Ok(Self {
            header,
            began: api.broker.host.poll_started_at(),
            acks: request.acks,
            local: Appends::new(api, request, version, authz, api.accepted.charge(footprint)),
            throttle_time_ms: if api.quota_usage.applies_to_produce() { charge_quota(api, caller, &frame) } else { 0 },
            forwarded: forwarded.unwrap_or_default(),
        })
    }

    /// Whether this core's batches have their offsets. Other cores append theirs in the order of the requests too.
    pub fn is_appended(&self) -> bool {
        self.local.is_appended()
    }

    /// Appends batches until all are done or it is time to yield, and then wakes the task for the rest.
    pub fn append_some(&mut self, cx: &mut Context<'_>, broker: &ReplicaManager, caller: &Caller, now: Timestamp) {
        self.local.append_some(cx, broker, caller, now);
    }

    /// Once every batch is acknowledged or has failed, adds the response to `replies`, unless acks is 0.
    pub fn poll_reply(
        &mut self,
        cx: &Context<'_>,
        broker: &ReplicaManager,
        caller: &Caller,
        replies: &mut Writer,
    ) -> Poll<Result<(), CloseReason>> {
        ready!(self.forwarded.poll(cx));
        let mut responses = ready!(self.local.poll_responses(cx, broker, caller));
        self.forwarded.add_responses_to(&mut responses);
        let mut response = ProduceResponse { responses, throttle_time_ms: self.throttle_time_ms, ..Default::default() };
        metrics::with(|meters| meters.on_request(RequestKind::Produce, broker.host.poll_started_at() - self.began));
        let mut recent_errors = caller.retriable_errors.borrow_mut();
        recent_errors.begin_reply();
        for TopicProduceResponse { name, topic_id, partition_responses } in &mut response.responses {
            for response in partition_responses.iter_mut().filter(|response| response.error_code != code::NONE) {
                recent_errors.rewrite_error(topic_of(self.header.api_version, name, *topic_id), response);
                metrics::with(|meters| meters.on_error(response.error_code));
            }
        }
        let responses = || response.responses.iter().flat_map(|topic| &topic.partition_responses);
        if let Some(failed) = responses().find(|answer| answer.error_code != code::NONE) {
            if self.acks == 0 {
                return Poll::Ready(Err(CloseReason::Unacknowledged(failed.error_code)));
            }
            response.node_endpoints = BrokerView::new(&broker.applied_image(), caller)
                .hinted_endpoints(responses().map(|it| it.current_leader.leader_id));
        }
        if self.acks != 0 {
            wire::encode_response::<ProduceRequest>(replies, self.header, &response);
        }
        Poll::Ready(Ok(()))
    }
}
