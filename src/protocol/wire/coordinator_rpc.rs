//! The messages of coordinator RPC between brokers. `docs/internals/coordinators.md` describes the exchange.

use std::ops::RangeInclusive;

use super::replicate::PeerProtocol;
use super::share::rpc::{ShareRequest, ShareResponse, ShareRpcError};
use super::{Request, choice, message};
use crate::model::{LeaderEpoch, PartitionId, ProducerEpoch, ProducerId};

impl PeerProtocol for RpcRequests {
    const HANDSHAKE_KEY: i16 = 10_012;
    const NAME: &str = "coordinator RPC";
}

/// Uses the version negotiated in the handshake. Responses come in any order, and an empty message is a keepalive.
impl Request for RpcRequests {
    const KEY: i16 = 10_013;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = RpcResponses;
}

message! {
    /// Each request has a call id, which its response repeats.
    pub struct RpcRequests {
        requests: Vec<(u64, RpcRequest)>,
    }

    pub struct RpcResponses {
        results: Vec<(u64, RpcResponse)>,
    }

    /// One marker for partitions of one leader.
    #[derive(Eq)]
    pub struct WriteMarkers {
        producer: ProducerId,
        epoch: ProducerEpoch,
        is_commit: bool,
        coordinator_epoch: i32,
        is_v2: bool,
        must_fsync: bool,
        /// The leader epoch keeps a marker that was delayed across two leader changes from ending a later transaction.
        partitions: Vec<(PartitionId, LeaderEpoch)>,
    }

    /// Sent by a leader to the coordinator before a producer's first write in a transaction (KIP-890).
    #[derive(Eq)]
    pub struct VerifyOrAddPartitions {
        transactional_id: String,
        producer: ProducerId,
        epoch: ProducerEpoch,
        partitions: Vec<PartitionId>,
        /// Transaction version 2 adds the partitions. Version 1 only verifies that the producer has added them.
        adds: bool,
    }

    /// Sent by a leader to a coordinator, about producers whose transactions have been open for too long.
    #[derive(Eq)]
    pub struct FindHangingTxns {
        /// The partition of `__transaction_state`.
        coordinator_partition: i32,
        candidates: Vec<(ProducerId, PartitionId)>,
    }
}

choice! {
    pub enum RpcRequest {
        WriteMarkers(WriteMarkers) = 0,
        VerifyOrAdd(VerifyOrAddPartitions) = 1,
        FindHanging(FindHangingTxns) = 2,
        /// Sent only to a node that serves share groups.
        Share(ShareRequest) = 3,
    }

    /// The lists are in the order of the request's partitions.
    pub enum RpcResponse {
        /// The request was not served, or timed out.
        Unavailable = 0,
        MarkersWritten(Vec<MarkerResult>) = 1,
        Verified(Vec<Result<(), VerificationError>>) = 2,
        /// Whether the coordinator will send a marker.
        Known(Vec<bool>) = 3,
        Share(Result<ShareResponse, ShareRpcError>) = 4,
    }

    #[derive(Copy)]
    pub enum MarkerResult {
        /// The marker may or may not have been written.
        Retry = 0,
        /// The marker is committed.
        Done = 1,
        /// The topic has been deleted.
        TopicDeleted = 2,
        /// The partition has seen a later epoch of the producer or of its coordinator.
        Fenced = 3,
    }

    #[derive(Copy, thiserror::Error)]
    pub enum VerificationError {
        #[error("the transaction's coordinator is not available")]
        Unavailable = 0,
        #[error("the producer's last transaction is still being completed")]
        Concurrent = 1,
        #[error("the producer's epoch is not its current one")]
        Fenced = 2,
        #[error("the transactional id has another producer id, or none")]
        UnknownProducer = 3,
        #[error("the partition is in no open transaction of this producer")]
        NotInTransaction = 4,
        #[error("the transaction cannot take more partitions")]
        TooLarge = 5,
    }
}
