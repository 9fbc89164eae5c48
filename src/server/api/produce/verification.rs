//! Batches that would open a transaction on their partitions, and so wait for the coordinator's verification (KIP-890).

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::authorize::TopicAuthz;
use super::topic_of;
use crate::coordinator::rpc::{VerificationError, VerifyOrAddPartitions};
use crate::host::LocalFuture;
use crate::protocol::record::BatchHeader;
use crate::protocol::wire::produce::ProduceRequest;
use crate::replica::partition::Partition;
use crate::server::api::Api;
use crate::server::api::txn_verification::{VerificationResult, verify};

/// The first version of Produce that adds its partitions to the transaction (KIP-890).
pub const ADDS_PARTITIONS: i16 = 12;
/// The verification timeout while many requests are already waiting. They hold memory that all other producers need
/// too.
const OVERLOADED_TIMEOUT: Duration = Duration::from_millis(100);

pub struct PendingVerification {
    /// The batch's position in its request.
    pub slot: usize,
    /// `None` if this shard did not lead the partition, so that it was not verified.
    pub partition: Option<Rc<Partition>>,
    pub verified: VerificationResult,
}

/// The results are in request order.
pub type VerificationFuture = LocalFuture<'static, VecDeque<PendingVerification>>;

/// Starts one RPC for all such batches of a request that holds `bytes`. Returns `None` if there are none.
pub fn start(
    api: &Api,
    request: &ProduceRequest,
    authz: &TopicAuthz,
    version: i16,
    bytes: usize,
) -> Option<VerificationFuture> {
    let transactional_id = request.transactional_id.as_ref()?;
    let topics = request.topic_data.iter().enumerate();
    let batches = topics.flat_map(|(position, topic)| topic.partition_data.iter().map(move |it| (position, topic, it)));
    let (mut slots, mut partitions, mut id_and_epoch) = (Vec::new(), Vec::new(), None);
    for (slot, (position, topic, data)) in batches.enumerate() {
        let header = data.records.as_deref().and_then(BatchHeader::view).filter(|header| header.is_transactional());
        // A request is verified for one producer only. The partitions reject any other producer's batch that would open
        // a transaction.
        if let Some(producer) = header.and_then(BatchHeader::producer)
            && authz.on(position).is_ok()
            && *id_and_epoch.get_or_insert((producer.id, producer.epoch)) == (producer.id, producer.epoch)
            && let topic = topic_of(version, &topic.name, topic.topic_id).writable(&api.broker)
            && let partition = topic.and_then(|topic| topic.led(data.index).cloned()).ok()
            && partition.as_ref().is_none_or(|it| it.begin_verification(producer.id, producer.epoch).is_some())
        {
            partitions.extend(partition.clone());
            slots.push((slot, partition));
        }
    }
    let (producer, epoch) = id_and_epoch.filter(|_| !slots.is_empty())?;
    let (transactional_id, adds) = (transactional_id.clone(), version >= ADDS_PARTITIONS);
    let verification = VerifyOrAddPartitions { transactional_id, producer, epoch, adds, partitions: Vec::new() };
    let (rpc, host, is_overloaded) = (api.rpc.clone(), api.broker.host.clone(), api.verification_budget.is_exhausted());
    let waiting = api.verification_budget.charge(bytes);
    Some(Box::pin(async move {
        let (_waiting, requested) = (waiting, verify(&rpc, verification, &partitions));
        let results = if is_overloaded {
            host.timeout_at(host.now() + OVERLOADED_TIMEOUT, requested).await.unwrap_or_default()
        } else {
            requested.await
        };
        let mut results = results.into_iter();
        let pending = |(slot, partition): (usize, Option<Rc<Partition>>)| {
            let verified = partition.as_ref().and_then(|_| results.next());
            PendingVerification { slot, partition, verified: verified.unwrap_or(Err(VerificationError::Unavailable)) }
        };
        slots.into_iter().map(pending).collect()
    }))
}
