//! Transactional writes to a state machine's partition.
//!
//! The partition may reject these batches, based on its producer state. So they change the machine only after they are
//! appended, in the same way as a load would.

use std::collections::VecDeque;

use super::{CoordinatorContext, PendingWrite};
use crate::coordinator::rpc::MarkerWrite;
use crate::coordinator::runtime::load::replay;
use crate::coordinator::runtime::{
    CoordinatorOp, CoordinatorStateMachine, CoordinatorUnavailable, ReplyFuture, reply_channel,
};
use crate::model::{ProducerEpoch, ProducerId, Sequence};
use crate::replica::partition::{AppendError, VerificationGuard};

/// The transaction that an operation's pending records belong to.
pub struct TxnContext {
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
    /// The transaction coordinator's verification, unless the transaction was already open in the partition.
    pub guard: Option<VerificationGuard>,
    pub is_v2: bool,
}

impl<M: CoordinatorStateMachine> CoordinatorContext<M> {
    pub async fn execute_in_transaction<T>(
        &self,
        txn: TxnContext,
        decide: impl FnOnce(&mut M, &mut CoordinatorOp) -> T,
    ) -> Result<Result<T, AppendError>, CoordinatorUnavailable> {
        let (sender, committed) = reply_channel();
        let result = self.run_op_with_writes(|machine, op, writes| {
            op.reply(sender, ());
            let result = decide(machine, op);
            self.append_pending(machine, op, writes, txn).map(|()| result)
        })?;
        self.await_commit(committed).await.map(|()| result)
    }

    fn append_pending(
        &self,
        machine: &mut M,
        op: &mut CoordinatorOp,
        writes: &mut VecDeque<PendingWrite>,
        TxnContext { producer, epoch, guard, is_v2 }: TxnContext,
    ) -> Result<(), AppendError> {
        let Some(mut builder) = op.pending.take() else { return Ok(()) };
        assert!(op.batches.is_empty(), "these would be replayed in another order than they are logged");
        let bytes = builder.transactional().producer(producer, epoch, Sequence::NONE).build();
        let (batch, delayed) = (builder.checked(), self.delayed_produce(bytes.len(), false));
        match guard {
            Some(guard) => self.partition.append_verified(batch, guard, is_v2, op.wall_time, &delayed, 0)?,
            None => self.partition.append(batch, op.wall_time, &delayed, 0)?,
        };
        writes.push_back(PendingWrite { delayed, replies: Vec::new() });
        replay(machine, &bytes).expect("we built the batch");
        Ok(())
    }

    /// The reply comes once the marker is committed.
    pub fn append_marker(
        &self,
        MarkerWrite { marker, is_v2, must_fsync }: MarkerWrite,
    ) -> Result<Result<ReplyFuture<()>, AppendError>, CoordinatorUnavailable> {
        self.run_op_with_writes(|machine, op, writes| {
            let delayed = self.delayed_produce(0, must_fsync);
            let stored = self.partition.append_marker(marker, is_v2, op.wall_time, &delayed, 0)?;
            writes.push_back(PendingWrite { delayed, replies: Vec::new() });
            // A duplicate marker that is not logged must not end the producer's next transaction.
            if let Some(marker) = stored {
                machine.replay_marker(marker, Some(op));
            }
            let (sender, committed) = reply_channel();
            op.reply(sender, ());
            Ok(committed)
        })
    }
}
