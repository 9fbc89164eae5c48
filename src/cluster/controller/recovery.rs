//! Turns the metadata of one surviving node into that of a new quorum. The old quorum may have committed any number of
//! changes that the survivor has not seen.

use crate::cluster::metadata::{BrokerState, Image, PartitionState, Record, Replicas};
use crate::model::{BrokerEpoch, LeaderEpoch, ProducerId, Uuid};

/// Nodes of older releases cannot read a recovered log.
const PEER_VERSION: i16 = 2;
// Each counter skips more than the old quorum can have used unseen. A thousand recoveries leave half of every range.
const LEADER_EPOCH_GAP: i32 = 1_000_000;
const BROKER_EPOCH_GAP: i64 = 1 << 32;
const PRODUCER_ID_GAP: i64 = 1 << 40;

/// `quorum` is random. Returns `None` if a counter would overflow.
pub fn recovered(old: &Image, quorum: Uuid) -> Option<Image> {
    let mut new = old.clone();
    new.replay(Record::PeerVersion(old.peer_version().max(PEER_VERSION)));
    new.replay(Record::QuorumRecovered(old.quorum_id().next(quorum)));
    new.replay(Record::NextProducerId(ProducerId(old.next_producer_id().0.checked_add(PRODUCER_ID_GAP)?)));
    new.replay(Record::LastBrokerEpoch(BrokerEpoch(old.last_broker_epoch().0.checked_add(BROKER_EPOCH_GAP)?)));
    // Nothing connects to a fenced node, so its old addresses are never used.
    old.nodes().for_each(|node| new.replay(Record::BrokerState(node.id, BrokerState::Fenced)));
    for (_, id, state) in old.partitions() {
        new.replay(Record::Partition(id, without_leader(old, state)?));
    }
    Some(new)
}

/// The ISR may have changed, so any replica could be the only complete one. As after a power cut, the longest log leads
/// once all have reported, except those of removed nodes.
fn without_leader(image: &Image, state: &PartitionState) -> Option<PartitionState> {
    let is_lost = [&state.isr, &state.elr, &state.last_known_elr].iter().all(|set| set.is_empty());
    Some(PartitionState {
        leader: None,
        leader_epoch: LeaderEpoch(state.leader_epoch.0.checked_add(LEADER_EPOCH_GAP)?),
        isr: Replicas::new(),
        elr: Replicas::new(),
        last_known_elr: state.replicas.iter().copied().filter(|it| !is_lost && image.node(it.node).is_some()).collect(),
        fsyncing: Replicas::new(),
        ..state.clone()
    })
}
