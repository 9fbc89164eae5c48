//! What a transactional client must know of each request that it sends to a coordinator.

use crate::protocol::wire::Request;
use crate::protocol::wire::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use crate::protocol::wire::transaction::add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use crate::protocol::wire::transaction::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
};
use crate::protocol::wire::transaction::end_txn::{EndTxnRequest, EndTxnResponse};
use crate::protocol::wire::transaction::txn_offset_commit::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

/// What a copy of a request can do that arrives late.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Straggler {
    IsHarmless,
    /// Under the first protocol, nothing tells it from a request of the next transaction.
    HitsTheNext,
    /// It starts a session that nobody lives.
    Fences,
}

pub trait Coordinated: Request + Clone + 'static {
    const NAME: &str;
    /// Under the first protocol and under the second.
    const SENT_AS: [i16; 2];

    fn code(response: &Self::Response) -> i16;

    fn straggler(&self) -> Straggler {
        Straggler::IsHarmless
    }

    /// The group whose coordinator it goes to, if not to that of the transactional id.
    fn group(&self) -> Option<&str> {
        None
    }
}

impl Coordinated for InitProducerIdRequest {
    const NAME: &str = "InitProducerId";
    const SENT_AS: [i16; 2] = [4, 5];

    fn code(response: &InitProducerIdResponse) -> i16 {
        response.error_code
    }

    fn straggler(&self) -> Straggler {
        if self.producer_id < 0 { Straggler::Fences } else { Straggler::IsHarmless }
    }
}

impl Coordinated for AddPartitionsToTxnRequest {
    const NAME: &str = "AddPartitionsToTxn";
    const SENT_AS: [i16; 2] = [3, 3];

    /// The partitions share one, unless the others say that they were not attempted.
    fn code(response: &AddPartitionsToTxnResponse) -> i16 {
        let results = response.results_by_topic_v3_and_below.iter().flat_map(|topic| &topic.results_by_partition);
        results.map(|result| result.partition_error_code).min().expect("a partition was named")
    }
}

impl Coordinated for AddOffsetsToTxnRequest {
    const NAME: &str = "AddOffsetsToTxn";
    const SENT_AS: [i16; 2] = [3, 4];

    fn code(response: &AddOffsetsToTxnResponse) -> i16 {
        response.error_code
    }
}

impl Coordinated for TxnOffsetCommitRequest {
    const NAME: &str = "TxnOffsetCommit";
    const SENT_AS: [i16; 2] = [3, 5];

    fn code(response: &TxnOffsetCommitResponse) -> i16 {
        response.topics[0].partitions[0].error_code
    }

    fn straggler(&self) -> Straggler {
        Straggler::HitsTheNext
    }

    fn group(&self) -> Option<&str> {
        Some(&self.group_id)
    }
}

impl Coordinated for EndTxnRequest {
    const NAME: &str = "EndTxn";
    const SENT_AS: [i16; 2] = [3, 5];

    fn code(response: &EndTxnResponse) -> i16 {
        response.error_code
    }

    fn straggler(&self) -> Straggler {
        Straggler::HitsTheNext
    }
}
