//! Producers' transactions in a machine's partition.
//!
//! The partition may refuse their batches, by what it knows of the producer. So these change the machine only once they
//! are appended, and then just as a load would.

use std::collections::VecDeque;

use super::{Tenure, Write};
use crate::coordinator::runtime::load::replay;
use crate::coordinator::runtime::{Later, Machine, Turn, Unavailable, promise};
use crate::model::{ProducerEpoch, ProducerId, Sequence};
use crate::protocol::record::Marker;
use crate::replica::partition::{AppendRefusal, Check};

/// The transaction that a turn's pending records belong to.
pub struct Admission {
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
    /// What its coordinator has confirmed, unless it was open in the partition already.
    pub check: Option<Check>,
    pub is_v2: bool,
}

impl<M: Machine> Tenure<M> {
    pub async fn ask_in_transaction<T>(
        &self,
        admission: Admission,
        decide: impl FnOnce(&mut M, &mut Turn) -> T,
    ) -> Result<Result<T, AppendRefusal>, Unavailable> {
        let (promise, committed) = promise();
        let outcome = self.turn_with_writes(|machine, turn, writes| {
            turn.reply(promise, ());
            let outcome = decide(machine, turn);
            self.append_pending(machine, turn, writes, admission).map(|()| outcome)
        })?;
        self.await_commit(committed).await.map(|()| outcome)
    }

    fn append_pending(
        &self,
        machine: &mut M,
        turn: &mut Turn,
        writes: &mut VecDeque<Write>,
        Admission { producer, epoch, check, is_v2 }: Admission,
    ) -> Result<(), AppendRefusal> {
        let Some(mut builder) = turn.pending.take() else { return Ok(()) };
        assert!(turn.batches.is_empty(), "these would be replayed in another order than they are logged");
        let bytes = builder.transactional().producer(producer, epoch, Sequence::NONE).build();
        let (batch, receipt) = (builder.checked(), self.receipt(bytes.len(), false));
        match check {
            Some(check) => self.partition.append_checked(batch, check, is_v2, turn.wall_time, &receipt, 0)?,
            None => self.partition.append(batch, turn.wall_time, &receipt, 0)?,
        };
        writes.push_back(Write { receipt, replies: Vec::new() });
        replay(machine, &bytes).expect("we built the batch");
        Ok(())
    }

    /// The reply comes once the marker is committed.
    pub fn mark(
        &self,
        marker: Marker,
        is_v2: bool,
        must_sync: bool,
    ) -> Result<Result<Later<()>, AppendRefusal>, Unavailable> {
        self.turn_with_writes(|machine, turn, writes| {
            let receipt = self.receipt(0, must_sync);
            let stored = self.partition.append_marker(marker, is_v2, turn.wall_time, &receipt, 0)?;
            writes.push_back(Write { receipt, replies: Vec::new() });
            // A repeat that is not logged must not end the producer's next transaction.
            if let Some(marker) = stored {
                machine.replay_marker(marker, Some(turn));
            }
            let (promise, committed) = promise();
            turn.reply(promise, ());
            Ok(committed)
        })
    }
}
