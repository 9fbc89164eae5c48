//! Writes the markers of prepared transactions, and then completes them in the state machine.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::TxnCoordinator;
use crate::coordinator::rpc::{MarkerResult, MarkerWrite};
use crate::host::{Event, Signal};
use crate::model::PartitionId;

/// The retry backoff doubles from the minimum to the maximum.
const BACKOFF_MIN: Duration = Duration::from_millis(5);
const BACKOFF_MAX: Duration = Duration::from_millis(250);

pub struct PreparedTxn {
    pub id: Rc<str>,
    pub marker: MarkerWrite,
    pub partitions: Vec<PartitionId>,
    pub completion: Completion,
}

/// Done once the machine has logged the transaction as complete, or has been dropped.
#[derive(Clone, Default)]
pub struct Completion(Rc<(Cell<bool>, Event)>);

impl Completion {
    pub fn is_done(&self) -> bool {
        self.0.0.get()
    }

    pub async fn wait(&self) {
        self.0.1.until(|| self.is_done()).await;
    }
}

/// The machine's end of a [`Completion`], which is done when this is dropped.
#[derive(Default)]
pub struct CompletionGuard(Completion);

impl CompletionGuard {
    pub fn completion(&self) -> Completion {
        self.0.clone()
    }
}

impl Drop for CompletionGuard {
    fn drop(&mut self) {
        let (is_done, event) = &*self.0.0;
        is_done.set(true);
        event.notify();
    }
}

/// Prepared transactions whose markers have not been started. An id has at most one.
#[derive(Default)]
pub struct PreparedQueue {
    queue: RefCell<Vec<PreparedTxn>>,
    arrived: Signal,
}

impl PreparedQueue {
    pub fn push(&self, txn: PreparedTxn) {
        self.queue.borrow_mut().push(txn);
        self.arrived.notify();
    }
}

impl TxnCoordinator {
    /// Never completes.
    pub(super) async fn complete_prepared(&self) {
        let (prepared, mut in_flight) = (&self.shared().prepared, FuturesUnordered::new());
        poll_fn(|cx| {
            while prepared.arrived.poll(cx).is_ready() {
                in_flight.extend(prepared.queue.borrow_mut().drain(..).map(|txn| self.complete(txn)));
            }
            while let Poll::Ready(Some(())) = in_flight.poll_next_unpin(cx) {}
            Poll::Pending
        })
        .await
    }

    /// Gives up only when the machine is dropped. Its successor then finds the prepared transaction in the log.
    async fn complete(&self, mut txn: PreparedTxn) {
        let completion = txn.completion.clone();
        let attempts = async {
            let mut backoff = BACKOFF_MIN;
            while !self.try_write_markers(&mut txn).await {
                self.broker.host.sleep(backoff).await;
                backoff = BACKOFF_MAX.min(2 * backoff);
            }
        };
        future::or(completion.wait(), attempts).await;
    }

    /// Returns whether the transaction is complete. Otherwise `txn` keeps the partitions that still lack their markers.
    async fn try_write_markers(&self, txn: &mut PreparedTxn) -> bool {
        let PreparedTxn { ref id, marker, ref mut partitions, .. } = *txn;
        let results = self.rpc.write_markers(marker, partitions).await;
        // If this coordinator is the stale one, it cannot log the completion either.
        if results.contains(&MarkerResult::Fenced) {
            let warning = format_args!("a partition has seen later epochs than the marker of {id:.200} has");
            self.shared().limits().warn(self.broker.host.now(), warning);
        }
        let mut results = results.into_iter();
        partitions.retain(|_| results.next() == Some(MarkerResult::Retry));
        partitions.is_empty()
            && self.machines.decide(&txn.id, |machine, op| machine.complete(op, txn)).await == Ok(Ok(()))
    }
}
