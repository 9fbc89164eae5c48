//! Aborts hanging transactions, which no coordinator knows and which would block read_committed consumers forever.
//!
//! A coordinator can lose a transaction in an unclean election, or when all nodes lose power. A batch does not carry
//! its transactional id, so the leader asks every coordinator, and aborts only if none knows the transaction.

use std::rc::Rc;

use futures_util::future::join_all;

use super::{TxnCoordinator, TxnError};
use crate::host::{Instant, yield_now};
use crate::model::{Map, Offset, PartitionId, ProducerId};
use crate::protocol::record::Marker;
use crate::replica::partition::Partition;
use crate::replica::producer_state::ProducerDescription;

/// The most transactions checked in one round. The rest wait for the next.
const CANDIDATES_MAX: usize = 1024;

/// For each partition with open transactions, the first offset of the oldest, and when it was first seen here.
type FirstSeen = Map<PartitionId, (Offset, Instant)>;

struct HangingCandidate {
    partition: Rc<Partition>,
    producer: ProducerDescription,
}

impl TxnCoordinator {
    /// Whether each producer has a transaction in that partition of `__transaction_state` that includes its data
    /// partition.
    pub async fn knows(
        &self,
        coordinator_partition: usize,
        candidates: &[(ProducerId, PartitionId)],
    ) -> Result<Vec<bool>, TxnError> {
        self.machines.decide_in(coordinator_partition, |machine, op| machine.knows(op, candidates)).await?
    }

    /// Never completes.
    pub(super) async fn abort_hanging(&self) {
        let mut first_seen = FirstSeen::default();
        loop {
            self.broker.host.sleep(self.shared().config().hanging_txn_check_interval).await;
            let candidates = self.candidates(&mut first_seen).await;
            if candidates.is_empty() {
                continue;
            }
            let queried: Vec<_> = candidates.iter().map(|it| (it.producer.id, it.partition.log().id())).collect();
            if let Some(known) = self.rpc.find_hanging(&queried).await {
                let hanging = candidates.iter().zip(known).filter(|(_, is_known)| !is_known);
                join_all(hanging.map(|(candidate, _)| self.abort(candidate))).await;
            }
        }
    }

    /// The open transactions of each partition whose oldest has been open for longer than `transaction.max.timeout.ms`.
    async fn candidates(&self, first_seen: &mut FirstSeen) -> Vec<HangingCandidate> {
        let (earlier, now, mut candidates) = (std::mem::take(first_seen), self.broker.host.now(), Vec::new());
        for partition in self.broker.partitions_where(|it| it.is_leader() && it.has_open_transaction()) {
            let (id, mut open) = (partition.log().id(), partition.producers());
            open.retain(|producer| producer.open_from.is_some());
            open.sort_by_key(|producer| producer.open_from);
            let Some(oldest) = open.first().and_then(|producer| producer.open_from) else { continue };
            let since = earlier.get(&id).filter(|(offset, _)| *offset == oldest).map_or(now, |(_, since)| *since);
            first_seen.insert(id, (oldest, since));
            if now - since > self.shared().config().max_timeout {
                let queried = open.into_iter().take(CANDIDATES_MAX - candidates.len());
                candidates.extend(queried.map(|producer| HangingCandidate { partition: partition.clone(), producer }));
            }
            yield_now().await;
        }
        candidates
    }

    /// Aborts only if the producer's state is unchanged: anything that it wrote since the query may belong to a known
    /// transaction.
    async fn abort(&self, HangingCandidate { partition, producer }: &HangingCandidate) {
        self.broker.apply_pending_image();
        if partition.is_leader() && partition.producers().contains(producer) {
            let &ProducerDescription { id, epoch, coordinator_epoch, .. } = producer;
            let abort = Marker { producer: id, epoch, is_commit: false, coordinator_epoch };
            self.rpc.abort_hanging(abort, partition.log().id()).await;
        }
    }
}
