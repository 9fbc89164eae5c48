//! A transaction that its coordinator no longer knows is aborted, or it would hold back its partitions' readers for ever.
//!
//! A coordinator can forget one in an unclean election, or when the power fails everywhere. A batch does not name its
//! transactional id, so the leader asks every coordinator, and acts only when each has disowned the transaction.

use std::rc::Rc;

use futures_util::future::join_all;

use super::{Refusal, Service};
use crate::host::{Instant, yield_now};
use crate::model::{Map, Offset, PartitionId, ProducerId};
use crate::protocol::record::Marker;
use crate::replica::partition::Partition;
use crate::replica::producer_state::Described;

/// How many transactions one round asks about. The rest wait for the next.
const SUSPECTS_MAX: usize = 1024;

/// For each partition that has open transactions, where the oldest begins and when it was first seen here.
type Sightings = Map<PartitionId, (Offset, Instant)>;

struct Suspect {
    partition: Rc<Partition>,
    producer: Described,
}

impl Service {
    /// Which of these producers have a transaction in that partition of `__transaction_state` that includes theirs.
    pub async fn claims(&self, ledger: usize, suspects: &[(ProducerId, PartitionId)]) -> Result<Vec<bool>, Refusal> {
        self.machines.decide_in(ledger, |machine, turn| machine.claims(turn, suspects)).await?
    }

    /// It never completes.
    pub(super) async fn abort_orphans(&self) {
        let mut sightings = Sightings::default();
        loop {
            self.broker.host.sleep(self.commons().config().orphan_check_interval).await;
            let suspects = self.suspects(&mut sightings).await;
            if suspects.is_empty() {
                continue;
            }
            let asked: Vec<_> = suspects.iter().map(|it| (it.producer.id, it.partition.log().id())).collect();
            if let Some(claimed) = self.relay.inquire(&asked).await {
                let orphans = suspects.iter().zip(claimed).filter(|(_, is_claimed)| !is_claimed);
                join_all(orphans.map(|(orphan, _)| self.abort(orphan))).await;
            }
        }
    }

    /// The open transactions of each partition whose oldest has been open for longer than any may.
    async fn suspects(&self, sightings: &mut Sightings) -> Vec<Suspect> {
        let (earlier, now, mut suspects) = (std::mem::take(sightings), self.broker.host.now(), Vec::new());
        for partition in self.broker.partitions_that(|it| it.is_leader() && it.has_open_transaction()) {
            let (id, mut open) = (partition.log().id(), partition.producers());
            open.retain(|producer| producer.open_from.is_some());
            open.sort_by_key(|producer| producer.open_from);
            let Some(oldest) = open.first().and_then(|producer| producer.open_from) else { continue };
            let since = earlier.get(&id).filter(|(offset, _)| *offset == oldest).map_or(now, |(_, since)| *since);
            sightings.insert(id, (oldest, since));
            if now - since > self.commons().config().max_timeout {
                let asked = open.into_iter().take(SUSPECTS_MAX - suspects.len());
                suspects.extend(asked.map(|producer| Suspect { partition: partition.clone(), producer }));
            }
            yield_now().await;
        }
        suspects
    }

    /// Whatever the producer has written since the question may belong to a transaction that is known.
    async fn abort(&self, Suspect { partition, producer }: &Suspect) {
        self.broker.catch_up();
        if partition.is_leader() && partition.producers().contains(producer) {
            let &Described { id, epoch, coordinator_epoch, .. } = producer;
            let abort = Marker { producer: id, epoch, is_commit: false, coordinator_epoch };
            self.relay.abort_forgotten(abort, partition.log().id()).await;
        }
    }
}
