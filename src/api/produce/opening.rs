//! Batches that would open a transaction on their partitions. The coordinator is asked first, or a stray batch could
//! open one that no marker ever ends.

use std::rc::Rc;
use std::time::Duration;

use super::topic_of;
use crate::api::Api;
use crate::host::LocalFuture;
use crate::partition::{Check, Partition};
use crate::record::BatchHeader;
use crate::relay::{EnlistRefusal, Enlistment};
use crate::wire::produce::ProduceRequest;

/// The first version of Produce that adds its partitions to the transaction (KIP-890).
pub const ADDS_PARTITIONS: i16 = 12;
/// The wait for a coordinator while many requests wait already. Their memory is what every other producer needs too.
const CROWDED_PATIENCE: Duration = Duration::from_millis(100);

pub struct Opening {
    /// The batch's place in its request.
    pub slot: usize,
    pub partition: Rc<Partition>,
    pub check: Check,
    pub verdict: Result<(), EnlistRefusal>,
}

/// One errand for all such batches of a request of `bytes`, or `None` if it has none. They are returned in order.
pub fn enlist(
    api: &Api,
    request: &ProduceRequest,
    version: i16,
    bytes: usize,
) -> Option<LocalFuture<'static, Vec<Opening>>> {
    let transactional_id = request.transactional_id.as_ref()?;
    let batches =
        request.topic_data.iter().flat_map(|topic| topic.partition_data.iter().map(move |data| (topic, data)));
    let (mut openings, mut session) = (Vec::new(), None);
    for (slot, (topic, data)) in batches.enumerate() {
        let header = data.records.as_deref().and_then(BatchHeader::view).filter(|header| header.is_transactional());
        // A request speaks for one producer. The partitions refuse what any other would open.
        if let Some(producer) = header.and_then(BatchHeader::producer)
            && *session.get_or_insert((producer.id, producer.epoch)) == (producer.id, producer.epoch)
            && let Ok(partition) = topic_of(version, &topic.name, topic.topic_id).writable(&api.broker, data.index)
            && let Some(check) = partition.begin_check(producer.id, producer.epoch)
        {
            openings.push(Opening { slot, partition, check, verdict: Err(EnlistRefusal::Unavailable) });
        }
    }
    let (producer, epoch) = session.filter(|_| !openings.is_empty())?;
    let partitions = openings.iter().map(|opening| opening.partition.log().id()).collect();
    let adds = version >= ADDS_PARTITIONS;
    let enlistment = Enlistment { transactional_id: transactional_id.clone(), producer, epoch, partitions, adds };
    let (relay, host, is_crowded) = (api.relay.clone(), api.broker.host.clone(), api.enlisting.is_spent());
    let waiting = api.enlisting.charge(bytes);
    Some(Box::pin(async move {
        let (_waiting, asked) = (waiting, relay.enlist(enlistment));
        let verdicts = if is_crowded {
            host.until(host.now() + CROWDED_PATIENCE, asked).await.unwrap_or_default()
        } else {
            asked.await
        };
        openings.iter_mut().zip(verdicts).for_each(|(opening, verdict)| opening.verdict = verdict);
        openings
    }))
}
