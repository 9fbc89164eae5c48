//! Verifies a partition with the coordinator before a producer's first write in a transaction (KIP-890). Otherwise a
//! stray or late batch could open a transaction that no marker ever ends.

use std::rc::Rc;

use crate::coordinator::rpc::{CoordinatorRpc, VerificationError, VerifyOrAddPartitions};
use crate::replica::partition::{Partition, VerificationGuard};

/// A producer may write while its previous transaction's marker is in flight or lost. That invalidates the first
/// verification, but nothing that a correct client does invalidates the second.
const ROUNDS: usize = 2;

/// The guard to append with, or `None` if the transaction is already open in the partition.
pub type VerificationResult = Result<Option<VerificationGuard>, VerificationError>;

/// Returns one result for each of `partitions`, which replace those in `verification`.
pub async fn verify(
    rpc: &Rc<CoordinatorRpc>,
    verification: VerifyOrAddPartitions,
    partitions: &[Rc<Partition>],
) -> Vec<VerificationResult> {
    let VerifyOrAddPartitions { producer, epoch, adds, .. } = verification;
    let mut results = vec![Err(VerificationError::Concurrent); partitions.len()];
    let mut unverified: Vec<usize> = (0..partitions.len()).collect();
    for _ in 0..ROUNDS {
        let mut guards = Vec::new();
        for index in unverified.drain(..) {
            match partitions[index].begin_verification(producer, epoch) {
                Some(guard) => guards.push((index, guard)),
                None => results[index] = Ok(None),
            }
        }
        if guards.is_empty() {
            break;
        }
        let requested = guards.iter().map(|&(index, _)| partitions[index].log().id()).collect();
        let responses =
            rpc.verify_or_add(VerifyOrAddPartitions { partitions: requested, ..verification.clone() }).await;
        for ((index, guard), response) in guards.into_iter().zip(responses) {
            let partition = &partitions[index];
            if let Some(abort) = partition.abort_before(producer, epoch).filter(|_| response.is_ok()) {
                // Abort the hanging transaction first, or the new transaction's marker would decide it too.
                rpc.abort_hanging(abort, partition.log().id()).await;
                unverified.push(index);
            } else if response.is_ok() && partition.is_guard_invalidated(guard, producer, adds) {
                unverified.push(index);
            } else {
                results[index] = response.map(|()| Some(guard));
            }
        }
    }
    results
}
