//! Splits a Produce request by the cores that lead its partitions. The records stay in the frame that they came in.

use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use smallvec::SmallVec;

use super::append::Appends;
use super::authorize::TopicAuthz;
use super::topic_of;
use crate::host::ForeignRef;
use crate::model::{ShardId, Timestamp};
use crate::protocol::wire::produce::{PartitionProduceData, ProduceRequest, TopicProduceData, TopicProduceResponse};
use crate::replica::manager::ReplicaManager;
use crate::server::api::forwarding::{Forwarder, Forwarding, Replies, ReplyTo, Work};
use crate::server::api::{Api, Caller};

/// The memory charged for a forwarded batch besides its bytes, for its response and the messages.
const BATCH_OVERHEAD_BYTES: usize = 256;

/// After a change of the metadata, a partition may be on another core than before. So the connection's earlier requests
/// must be complete, or a batch could overtake one that is still on its way to the previous core.
pub(super) fn may_begin(cx: &Context<'_>, api: &Api, forwarding: &Forwarding, follows_others: bool) -> bool {
    api.broker.apply_pending_image();
    if !follows_others {
        forwarding.produce_routed_at.set(api.broker.changes());
    }
    // Requests behind a transactional one may wait for its coordinator, so they leave half of the budget to others.
    let budget = &api.forwarded_out;
    if follows_others && forwarding.is_transactional.get() && budget.used() > budget.guaranteed() / 2 {
        return false;
    }
    forwarding.produce_routed_at.get() == api.broker.changes() && budget.poll_room(cx).is_ready()
}

/// For each batch of a request, the other core that leads its partition, if any.
pub(super) struct Routes<'a> {
    forwarding: &'a Forwarding,
    version: i16,
    cores: SmallVec<[Option<ShardId>; 8]>,
}

impl<'a> Routes<'a> {
    /// `None` if everything is for this core.
    pub fn of(
        broker: &ReplicaManager,
        forwarding: &'a Forwarding,
        request: &ProduceRequest,
        version: i16,
    ) -> Option<Self> {
        let mut cores = SmallVec::new();
        for TopicProduceData { name, topic_id, partition_data } in &request.topic_data {
            let topic = topic_of(version, name, *topic_id).find(broker).ok();
            let core_of = |data: &PartitionProduceData| {
                let leader = topic.as_ref()?.metadata.partition(data.index)?.leader?;
                forwarding.if_other_core(leader.shard).filter(|_| leader.node == broker.id.node)
            };
            cores.extend(partition_data.iter().map(core_of));
        }
        cores.iter().any(Option::is_some).then_some(Self { forwarding, version, cores })
    }

    /// Takes the other cores' batches out of the request, and their bytes out of `footprint`, and sends them.
    pub fn forward(
        self,
        api: &Api,
        caller: &Caller,
        request: &mut ProduceRequest,
        client_id: &Bytes,
        authz: &TopicAuthz,
        footprint: &mut usize,
    ) -> ForwardedShares {
        let batches = self.cores.iter().flatten().count();
        let memory = Rc::new(api.forwarded_out.charge(*footprint + batches * BATCH_OVERHEAD_BYTES));
        // The charge is usually released when the reply wakes this core. But that may wait for a slow follower, which
        // must not hold up other partitions.
        let wakes_owner = api.forwarded_out.used() > api.forwarded_out.guaranteed() / 4;
        self.forwarding.is_transactional.update(|was| was || request.transactional_id.is_some());
        let shares = self.take_shares(request, authz);
        let (forwarder, acks, timeout_ms) = (&self.forwarding.forwarder, request.acks, request.timeout_ms);
        let send = |Share { core, topic_data, positions, bytes }| {
            *footprint = footprint.saturating_sub(bytes);
            let request =
                ProduceRequest { transactional_id: request.transactional_id.clone(), acks, timeout_ms, topic_data };
            let (replies, frame) = (Replies::new(forwarder), forwarder.foreign.share(memory.clone(), wakes_owner));
            let batches = ForwardedBatches {
                request,
                version: self.version,
                client_id: client_id.clone(),
                bytes,
                frame,
                reply_to: replies.address(),
            };
            self.forwarding.send(caller, core, Work::Produce(batches));
            AwaitedShare { positions, replies, responses: None }
        };
        ForwardedShares(shares.into_iter().map(send).collect())
    }

    /// The batches of forbidden topics stay, to be refused here.
    fn take_shares(&self, request: &mut ProduceRequest, authz: &TopicAuthz) -> SmallVec<[Share; 1]> {
        let (mut shares, mut cores) = (SmallVec::<[Share; 1]>::new(), self.cores.iter());
        for (position, TopicProduceData { name, topic_id, partition_data }) in request.topic_data.iter_mut().enumerate()
        {
            partition_data.retain_mut(|data| {
                let core = cores.next().expect("each batch has a route");
                let Some(core) = core.filter(|_| authz.on(position).is_ok()) else { return true };
                let found = shares.iter().position(|share| share.core == core).unwrap_or_else(|| {
                    shares.push(Share { core, ..Share::default() });
                    shares.len() - 1
                });
                let share = &mut shares[found];
                if share.positions.last() != Some(&position) {
                    share.positions.push(position);
                    let topic =
                        TopicProduceData { name: name.clone(), topic_id: *topic_id, partition_data: Vec::new() };
                    share.topic_data.push(topic);
                }
                share.bytes += data.records.as_ref().map_or(0, |records| records.len());
                share.topic_data.last_mut().expect("just ensured").partition_data.push(std::mem::take(data));
                false
            });
        }
        shares
    }
}

/// The batches of one request for one other core.
#[derive(Default)]
struct Share {
    core: ShardId,
    topic_data: Vec<TopicProduceData>,
    /// Where each of those topics is in the request.
    positions: SmallVec<[usize; 1]>,
    bytes: usize,
}

struct AwaitedShare {
    positions: SmallVec<[usize; 1]>,
    replies: Replies<Vec<TopicProduceResponse>>,
    responses: Option<Vec<TopicProduceResponse>>,
}

/// The shares of one request that other cores are working on.
#[derive(Default)]
pub(super) struct ForwardedShares(Vec<AwaitedShare>);

impl ForwardedShares {
    #[inline]
    pub fn poll(&mut self, cx: &Context<'_>) -> Poll<()> {
        for share in self.0.iter_mut().filter(|share| share.responses.is_none()) {
            share.responses = Some(ready!(share.replies.poll_next(cx)));
        }
        Poll::Ready(())
    }

    /// `topics` has an entry for each topic of the request. As in Kafka, a topic's partitions are in no fixed order.
    #[inline]
    pub fn add_responses_to(&mut self, topics: &mut [TopicProduceResponse]) {
        for AwaitedShare { positions, responses, .. } in self.0.drain(..) {
            for (position, topic) in positions.into_iter().zip(responses.expect("the share was polled")) {
                topics[position].partition_responses.extend(topic.partition_responses);
            }
        }
    }
}

/// A share on its way to its core. Its topics are authorized.
pub struct ForwardedBatches {
    request: ProduceRequest,
    version: i16,
    client_id: Bytes,
    bytes: usize,
    /// The charge for the frame, on the connection's core.
    frame: ForeignRef,
    reply_to: ReplyTo<Vec<TopicProduceResponse>>,
}

/// A share on its core.
pub struct ForwardedAppends {
    appends: Appends,
    frame: Option<ForeignRef>,
    reply_to: ReplyTo<Vec<TopicProduceResponse>>,
}

impl ForwardedAppends {
    pub fn new(api: &Api, caller: &Caller, batches: ForwardedBatches) -> Self {
        let ForwardedBatches { request, version, client_id, bytes, frame, reply_to } = batches;
        api.on_forwarded(caller, &client_id);
        let appends = Appends::new(api, request, version, TopicAuthz::default(), api.forwarded_in.charge(bytes));
        Self { appends, frame: Some(frame), reply_to }
    }

    pub fn poll_append(
        &mut self,
        cx: &mut Context<'_>,
        broker: &ReplicaManager,
        caller: &Caller,
        now: impl FnOnce() -> Timestamp,
    ) -> Poll<()> {
        if !self.appends.is_appended() {
            self.appends.append_some(cx, broker, caller, now());
        }
        self.frame.take_if(|_| self.appends.is_appended());
        if self.appends.is_appended() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Sends the responses, once every batch is acknowledged or has failed.
    pub fn poll_reply(
        &mut self,
        cx: &Context<'_>,
        broker: &ReplicaManager,
        caller: &Caller,
        forwarder: &Forwarder,
    ) -> Poll<()> {
        if !self.appends.is_appended() {
            return Poll::Pending;
        }
        self.appends.poll_responses(cx, broker, caller).map(|responses| self.reply_to.send(forwarder, responses))
    }
}
