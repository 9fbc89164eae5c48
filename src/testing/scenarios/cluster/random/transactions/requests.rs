//! Describes each request that a transactional client sends to a coordinator.

use crate::protocol::wire::Request;
use crate::protocol::wire::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use crate::protocol::wire::transaction::add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use crate::protocol::wire::transaction::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
};
use crate::protocol::wire::transaction::end_txn::{EndTxnRequest, EndTxnResponse};
use crate::protocol::wire::transaction::txn_offset_commit::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

/// The effect of a delayed duplicate of a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LateDuplicate {
    IsHarmless,
    /// With transaction version 1, it is indistinguishable from a request of the next transaction.
    AffectsNextTxn,
    /// It starts a session that no client owns, and fences the current one.
    Fences,
}

pub trait CoordinatorRequest: Request + Clone + 'static {
    const NAME: &str;
    /// The API version to use with transaction version 1 and 2.
    const VERSION_BY_TXN_VERSION: [i16; 2];

    fn code(response: &Self::Response) -> i16;

    fn late_duplicate(&self) -> LateDuplicate {
        LateDuplicate::IsHarmless
    }

    /// The group whose coordinator receives the request, or `None` for the transaction coordinator.
    fn group(&self) -> Option<&str> {
        None
    }
}

impl CoordinatorRequest for InitProducerIdRequest {
    const NAME: &str = "InitProducerId";
    const VERSION_BY_TXN_VERSION: [i16; 2] = [4, 5];

    fn code(response: &InitProducerIdResponse) -> i16 {
        response.error_code
    }

    fn late_duplicate(&self) -> LateDuplicate {
        if self.producer_id < 0 { LateDuplicate::Fences } else { LateDuplicate::IsHarmless }
    }
}

impl CoordinatorRequest for AddPartitionsToTxnRequest {
    const NAME: &str = "AddPartitionsToTxn";
    const VERSION_BY_TXN_VERSION: [i16; 2] = [3, 3];

    /// All partitions have the same code, except those that report OPERATION_NOT_ATTEMPTED.
    fn code(response: &AddPartitionsToTxnResponse) -> i16 {
        let results = response.results_by_topic_v3_and_below.iter().flat_map(|topic| &topic.results_by_partition);
        results.map(|result| result.partition_error_code).min().expect("a partition was named")
    }
}

impl CoordinatorRequest for AddOffsetsToTxnRequest {
    const NAME: &str = "AddOffsetsToTxn";
    const VERSION_BY_TXN_VERSION: [i16; 2] = [3, 4];

    fn code(response: &AddOffsetsToTxnResponse) -> i16 {
        response.error_code
    }
}

impl CoordinatorRequest for TxnOffsetCommitRequest {
    const NAME: &str = "TxnOffsetCommit";
    const VERSION_BY_TXN_VERSION: [i16; 2] = [3, 5];

    fn code(response: &TxnOffsetCommitResponse) -> i16 {
        response.topics[0].partitions[0].error_code
    }

    fn late_duplicate(&self) -> LateDuplicate {
        LateDuplicate::AffectsNextTxn
    }

    fn group(&self) -> Option<&str> {
        Some(&self.group_id)
    }
}

impl CoordinatorRequest for EndTxnRequest {
    const NAME: &str = "EndTxn";
    const VERSION_BY_TXN_VERSION: [i16; 2] = [3, 5];

    fn code(response: &EndTxnResponse) -> i16 {
        response.error_code
    }

    fn late_duplicate(&self) -> LateDuplicate {
        LateDuplicate::AffectsNextTxn
    }
}
