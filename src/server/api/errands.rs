//! What brokers ask of this one for transactions.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use super::Api;
use super::code::{self, Code};
use super::routing::TopicRef;
use crate::coordinator::group::OFFSETS_TOPIC;
use crate::coordinator::rpc::{EnlistRefusal, Enlistment, Inquiry, MarkerOutcome, Marking, Server, TRANSACTIONS_TOPIC};
use crate::coordinator::transaction::{Refusal, Session};
use crate::host::LocalFuture;
use crate::model::PartitionId;
use crate::protocol::record::Marker;
use crate::replica::partition::{Assurance, Receipt};

/// How long a marker waits for the followers.
const MARKER_PATIENCE: Duration = Duration::from_secs(5);
/// What a marker costs on its way to the disk.
const MARKER_BYTES: usize = 512;

impl Server for Api {
    fn mark(self: Rc<Self>, marking: Marking) -> LocalFuture<'static, Vec<MarkerOutcome>> {
        let Marking { producer, epoch, is_commit, coordinator_epoch, is_v2, must_sync, partitions } = marking;
        let marker = Marker { producer, epoch, is_commit, coordinator_epoch };
        let codes = self.write_marker(marker, is_v2, must_sync, partitions.iter().map(|&(id, epoch)| (id, epoch.0)));
        let outcome = |code| match code {
            code::NONE => MarkerOutcome::Done,
            code::INVALID_PRODUCER_EPOCH | code::TRANSACTION_COORDINATOR_FENCED => MarkerOutcome::Fenced,
            // Such a partition can be in a transaction, but never has a record of it.
            code::INVALID_TOPIC_EXCEPTION => MarkerOutcome::Done,
            _ => MarkerOutcome::Retry,
        };
        Box::pin(async move { codes.await.into_iter().map(outcome).collect() })
    }

    fn enlist(self: Rc<Self>, enlistment: Enlistment) -> LocalFuture<'static, Vec<Result<(), EnlistRefusal>>> {
        Box::pin(async move {
            let Enlistment { transactional_id: id, producer, epoch, partitions, adds } = enlistment;
            let (transactions, claimed) = (&self.transactions, Session { producer, epoch });
            let outcomes = if adds {
                transactions.add(&id, claimed, &partitions, None).await.map(|()| vec![Ok(()); partitions.len()])
            } else {
                let outcome = |is_in: bool| is_in.then_some(()).ok_or(EnlistRefusal::NotInTransaction);
                transactions.verify(&id, claimed, &partitions).await.map(|each| each.into_iter().map(outcome).collect())
            };
            outcomes.unwrap_or_else(|refusal| vec![Err(for_leader(refusal)); partitions.len()])
        })
    }

    fn claim(self: Rc<Self>, inquiry: Inquiry) -> LocalFuture<'static, Option<Vec<bool>>> {
        Box::pin(async move { self.transactions.claims(inquiry.ledger.try_into().ok()?, &inquiry.suspects).await.ok() })
    }
}

fn for_leader(refusal: Refusal) -> EnlistRefusal {
    match refusal {
        Refusal::Unavailable(_) | Refusal::MemoryFull | Refusal::NeedsProducerId => EnlistRefusal::Unavailable,
        Refusal::Completing => EnlistRefusal::Concurrent,
        Refusal::Fenced => EnlistRefusal::Fenced,
        Refusal::InvalidId | Refusal::WrongProducer => EnlistRefusal::UnknownProducer,
        Refusal::InvalidTimeout | Refusal::WrongState => EnlistRefusal::NotInTransaction,
        Refusal::TooLarge => EnlistRefusal::TooLarge,
        Refusal::Superseded => unreachable!("an errand names no client connection"),
    }
}

impl Api {
    /// Appends the marker to each partition that is led here under the epoch beside it, which is -1 for any. It has
    /// its offsets when this returns, and the future has a code for each partition once it is committed.
    pub(super) fn write_marker(
        &self,
        marker: Marker,
        is_v2: bool,
        must_sync: bool,
        partitions: impl ExactSizeIterator<Item = (PartitionId, i32)>,
    ) -> LocalFuture<'static, Vec<Code>> {
        let (host, image, memory) = (self.broker.host.clone(), self.broker.image(), partitions.len() * MARKER_BYTES);
        let assurance =
            if must_sync { Assurance::Synced(MARKER_PATIENCE) } else { Assurance::Committed(MARKER_PATIENCE) };
        let (receipt, now) = (Receipt::new(assurance, self.replies.charge(memory), memory), host.wall_time());
        let mut in_groups = Vec::new();
        let mut append = |slot, id: PartitionId, believed_epoch| {
            let partition = TopicRef::Id(id.topic).led(&self.broker, id.index, believed_epoch)?;
            match image.topic_by_id(id.topic).ok_or(code::UNKNOWN_TOPIC_ID)?.name.as_str() {
                TRANSACTIONS_TOPIC => Err(code::INVALID_TOPIC_EXCEPTION),
                OFFSETS_TOPIC => {
                    let marked = self.groups.mark(&partition, marker, is_v2, must_sync);
                    let committed = marked.map_err(|_| code::NOT_LEADER_OR_FOLLOWER)?.map_err(code::of_append)?;
                    in_groups.push((slot, committed));
                    Ok(())
                }
                _ => partition.append_marker(marker, is_v2, now, &receipt, slot).map(drop).map_err(code::of_append),
            }
        };
        let appended = partitions.enumerate().map(|(slot, (id, epoch))| append(slot, id, epoch));
        let mut codes: Vec<_> = appended.map(|outcome| outcome.err().unwrap_or(code::NONE)).collect();
        Box::pin(async move {
            let deadline = host.now() + MARKER_PATIENCE;
            for (slot, doubt) in poll_fn(|cx| receipt.poll_doubts(cx)).await {
                codes[slot] = code::of_doubt(doubt);
            }
            for (slot, committed) in in_groups {
                codes[slot] = match host.until(deadline, committed).await {
                    Some(Ok(())) => code::NONE,
                    Some(Err(_)) => code::NOT_LEADER_OR_FOLLOWER,
                    None => code::REQUEST_TIMED_OUT,
                };
            }
            codes
        })
    }
}
