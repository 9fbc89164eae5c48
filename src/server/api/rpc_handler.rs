//! Handles coordinator RPC from other brokers.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use super::Api;
use super::code::{self, Code};
use super::routing::TopicRef;
use crate::cluster::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::rpc::{
    FindHangingTxns, MarkerResult, MarkerWrite, RpcHandler, VerificationError, VerifyOrAddPartitions, WriteMarkers,
};
use crate::coordinator::transaction::{ProducerIdAndEpoch, TxnError};
use crate::host::LocalFuture;
use crate::model::PartitionId;
use crate::protocol::wire::share::rpc::{ShareRequest, ShareResponse, ShareRpcError};
use crate::replica::partition::{AckLevel, DelayedProduce};

/// How long a marker waits for the followers.
const MARKER_TIMEOUT: Duration = Duration::from_secs(5);
/// The memory charged for a marker on its way to the disk.
const MARKER_BYTES: usize = 512;

impl RpcHandler for Api {
    fn write_markers(self: Rc<Self>, markers: WriteMarkers) -> LocalFuture<'static, Vec<MarkerResult>> {
        let partitions = markers.partitions.iter().map(|&(id, epoch)| (id, epoch.0));
        let codes = self.write_marker(MarkerWrite::from(&markers), partitions);
        let result = |code| match code {
            code::NONE => MarkerResult::Done,
            code::INVALID_PRODUCER_EPOCH | code::TRANSACTION_COORDINATOR_FENCED => MarkerResult::Fenced,
            // Such a partition can be added to a transaction, but never holds its records.
            code::INVALID_TOPIC_EXCEPTION => MarkerResult::Done,
            _ => MarkerResult::Retry,
        };
        Box::pin(async move { codes.await.into_iter().map(result).collect() })
    }

    fn verify_or_add(
        self: Rc<Self>,
        verification: VerifyOrAddPartitions,
    ) -> LocalFuture<'static, Vec<Result<(), VerificationError>>> {
        Box::pin(async move {
            let VerifyOrAddPartitions { transactional_id: id, producer, epoch, partitions, adds } = verification;
            let (transactions, claimed) = (&self.transactions, ProducerIdAndEpoch { producer, epoch });
            let results = if adds {
                transactions.add(&id, claimed, &partitions, None).await.map(|()| vec![Ok(()); partitions.len()])
            } else {
                let result = |is_in: bool| is_in.then_some(()).ok_or(VerificationError::NotInTransaction);
                transactions.verify(&id, claimed, &partitions).await.map(|each| each.into_iter().map(result).collect())
            };
            results.unwrap_or_else(|error| vec![Err(verification_error(error)); partitions.len()])
        })
    }

    fn is_known(self: Rc<Self>, query: FindHangingTxns) -> LocalFuture<'static, Option<Vec<bool>>> {
        Box::pin(async move {
            self.transactions.knows(query.coordinator_partition.try_into().ok()?, &query.candidates).await.ok()
        })
    }

    fn serve_share(
        self: Rc<Self>,
        request: ShareRequest,
    ) -> LocalFuture<'static, Result<ShareResponse, ShareRpcError>> {
        Box::pin(async move { self.serve_share_rpc(request).await })
    }
}

fn verification_error(error: TxnError) -> VerificationError {
    match error {
        TxnError::Unavailable(_) | TxnError::MemoryFull | TxnError::NeedsProducerId => VerificationError::Unavailable,
        TxnError::Completing => VerificationError::Concurrent,
        TxnError::Fenced => VerificationError::Fenced,
        TxnError::InvalidId | TxnError::WrongProducer => VerificationError::UnknownProducer,
        TxnError::InvalidTimeout | TxnError::WrongState => VerificationError::NotInTransaction,
        TxnError::TooLarge => VerificationError::TooLarge,
        TxnError::Superseded => unreachable!("an RPC names no client connection"),
    }
}

impl Api {
    /// Appends the marker to each partition that this shard leads under the given epoch, where -1 matches any. The
    /// markers have their offsets when this returns. The future yields a code for each partition once they are
    /// committed.
    pub(super) fn write_marker(
        &self,
        write: MarkerWrite,
        partitions: impl ExactSizeIterator<Item = (PartitionId, i32)>,
    ) -> LocalFuture<'static, Vec<Code>> {
        let (host, image, memory) = (self.broker.host.clone(), self.broker.image(), partitions.len() * MARKER_BYTES);
        let ack_level =
            if write.must_fsync { AckLevel::Synced(MARKER_TIMEOUT) } else { AckLevel::Committed(MARKER_TIMEOUT) };
        let (delayed, now) = (DelayedProduce::new(ack_level, self.replies.charge(memory), memory), host.wall_time());
        let mut in_groups = Vec::new();
        let mut append = |slot, id: PartitionId, expected_epoch| {
            let partition = TopicRef::Id(id.topic).led(&self.broker, id.index, expected_epoch)?;
            match image.topic_by_id(id.topic).ok_or(code::UNKNOWN_TOPIC_ID)?.name.as_str() {
                TRANSACTIONS_TOPIC => Err(code::INVALID_TOPIC_EXCEPTION),
                OFFSETS_TOPIC => {
                    let marked = self.groups.append_marker(&partition, write);
                    let committed = marked.map_err(|_| code::NOT_LEADER_OR_FOLLOWER)?.map_err(code::of_append)?;
                    in_groups.push((slot, committed));
                    Ok(())
                }
                _ => partition
                    .append_marker(write.marker, write.is_v2, now, &delayed, slot)
                    .map(drop)
                    .map_err(code::of_append),
            }
        };
        let appended = partitions.enumerate().map(|(slot, (id, epoch))| append(slot, id, epoch));
        let mut codes: Vec<_> = appended.map(|result| result.err().unwrap_or(code::NONE)).collect();
        Box::pin(async move {
            let deadline = host.now() + MARKER_TIMEOUT;
            for (slot, error) in poll_fn(|cx| delayed.poll_errors(cx)).await {
                codes[slot] = code::of_ack_error(error);
            }
            for (slot, committed) in in_groups {
                codes[slot] = match host.timeout_at(deadline, committed).await {
                    Some(Ok(())) => code::NONE,
                    Some(Err(_)) => code::NOT_LEADER_OR_FOLLOWER,
                    None => code::REQUEST_TIMED_OUT,
                };
            }
            codes
        })
    }
}
