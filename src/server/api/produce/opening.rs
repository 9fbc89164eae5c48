//! Batches that would open a transaction on their partitions, and so wait for the word of its coordinator.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::{Rights, topic_of};
use crate::coordinator::rpc::{EnlistRefusal, Enlistment};
use crate::host::LocalFuture;
use crate::protocol::record::BatchHeader;
use crate::protocol::wire::produce::ProduceRequest;
use crate::replica::partition::Partition;
use crate::server::api::Api;
use crate::server::api::enlisting::{Clearance, clear};

/// The first version of Produce that adds its partitions to the transaction (KIP-890).
pub const ADDS_PARTITIONS: i16 = 12;
/// The wait for a coordinator while many requests wait already. Their memory is what every other producer needs too.
const CROWDED_PATIENCE: Duration = Duration::from_millis(100);

pub struct Opening {
    /// The batch's place in its request.
    pub slot: usize,
    /// `None` if it was not led here, so that the coordinator has not been asked about it.
    pub partition: Option<Rc<Partition>>,
    pub clearance: Clearance,
}

/// They come in the order of their request.
pub type Enlisting = LocalFuture<'static, VecDeque<Opening>>;

/// One errand for all such batches of a request that holds `bytes`, or `None` if it has none.
pub fn enlist(api: &Api, request: &ProduceRequest, rights: &Rights, version: i16, bytes: usize) -> Option<Enlisting> {
    let transactional_id = request.transactional_id.as_ref()?;
    let topics = request.topic_data.iter().enumerate();
    let batches = topics.flat_map(|(place, topic)| topic.partition_data.iter().map(move |it| (place, topic, it)));
    let (mut slots, mut partitions, mut session) = (Vec::new(), Vec::new(), None);
    for (slot, (place, topic, data)) in batches.enumerate() {
        let header = data.records.as_deref().and_then(BatchHeader::view).filter(|header| header.is_transactional());
        // A request speaks for one producer. The partitions refuse what any other would open.
        if let Some(producer) = header.and_then(BatchHeader::producer)
            && rights.on(place).is_ok()
            && *session.get_or_insert((producer.id, producer.epoch)) == (producer.id, producer.epoch)
            && let topic = topic_of(version, &topic.name, topic.topic_id).writable(&api.broker)
            && let partition = topic.and_then(|topic| topic.led(data.index).cloned()).ok()
            && partition.as_ref().is_none_or(|it| it.begin_check(producer.id, producer.epoch).is_some())
        {
            partitions.extend(partition.clone());
            slots.push((slot, partition));
        }
    }
    let (producer, epoch) = session.filter(|_| !slots.is_empty())?;
    let (transactional_id, adds) = (transactional_id.clone(), version >= ADDS_PARTITIONS);
    let enlistment = Enlistment { transactional_id, producer, epoch, adds, partitions: Vec::new() };
    let (relay, host, is_crowded) = (api.relay.clone(), api.broker.host.clone(), api.enlisting.is_spent());
    let waiting = api.enlisting.charge(bytes);
    Some(Box::pin(async move {
        let (_waiting, asked) = (waiting, clear(&relay, enlistment, &partitions));
        let clearances = if is_crowded {
            host.until(host.now() + CROWDED_PATIENCE, asked).await.unwrap_or_default()
        } else {
            asked.await
        };
        let mut clearances = clearances.into_iter();
        let opening = |(slot, partition): (usize, Option<Rc<Partition>>)| {
            let clearance = partition.as_ref().and_then(|_| clearances.next());
            Opening { slot, partition, clearance: clearance.unwrap_or(Err(EnlistRefusal::Unavailable)) }
        };
        slots.into_iter().map(opening).collect()
    }))
}
