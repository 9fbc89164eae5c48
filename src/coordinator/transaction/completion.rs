//! From a committed decision to its markers, and back to the machine.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::Service;
use crate::coordinator::rpc::MarkerOutcome;
use crate::host::{Event, Signal};
use crate::model::PartitionId;
use crate::protocol::record::Marker;

/// The pause between two attempts doubles from the first of these to the second.
const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(250);

pub struct Decision {
    pub id: Rc<str>,
    pub marker: Marker,
    pub is_v2: bool,
    pub must_sync: bool,
    pub partitions: Vec<PartitionId>,
    pub completion: Completion,
}

/// Is over once its machine has logged the transaction as complete, or has been dropped.
#[derive(Clone, Default)]
pub struct Completion(Rc<(Cell<bool>, Event)>);

impl Completion {
    pub fn is_over(&self) -> bool {
        self.0.0.get()
    }

    pub async fn over(&self) {
        self.0.1.until(|| self.is_over()).await;
    }
}

/// The machine's end of a [`Completion`], which is over when this is dropped.
#[derive(Default)]
pub struct Underway(Completion);

impl Underway {
    pub fn completion(&self) -> Completion {
        self.0.clone()
    }
}

impl Drop for Underway {
    fn drop(&mut self) {
        let (is_over, event) = &*self.0.0;
        is_over.set(true);
        event.notify();
    }
}

/// Committed decisions that no one has taken up yet. An id has one at most.
#[derive(Default)]
pub struct Decisions {
    queue: RefCell<Vec<Decision>>,
    arrived: Signal,
}

impl Decisions {
    pub fn push(&self, decision: Decision) {
        self.queue.borrow_mut().push(decision);
        self.arrived.raise();
    }
}

impl Service {
    /// It never completes.
    pub(super) async fn complete_decisions(&self) {
        let (decisions, mut underway) = (&self.commons().decisions, FuturesUnordered::new());
        poll_fn(|cx| {
            while decisions.arrived.poll(cx).is_ready() {
                underway.extend(decisions.queue.borrow_mut().drain(..).map(|decision| self.complete(decision)));
            }
            while let Poll::Ready(Some(())) = underway.poll_next_unpin(cx) {}
            Poll::Pending
        })
        .await
    }

    /// It gives up only with its machine, whose successor finds the decision in the log.
    async fn complete(&self, mut decision: Decision) {
        let completion = decision.completion.clone();
        let attempts = async {
            let mut pause = PAUSE_MIN;
            while !self.attempt(&mut decision).await {
                self.broker.host.sleep(pause).await;
                pause = PAUSE_MAX.min(2 * pause);
            }
        };
        future::or(completion.over(), attempts).await;
    }

    /// Says whether the transaction is complete, and otherwise keeps the partitions that still lack their markers.
    async fn attempt(&self, decision: &mut Decision) -> bool {
        let Decision { ref id, marker, is_v2, must_sync, ref mut partitions, .. } = *decision;
        let outcomes = self.relay.write_markers(marker, is_v2, must_sync, partitions).await;
        // If it is this coordinator that is outdated, then it cannot log the completion either.
        if outcomes.contains(&MarkerOutcome::Fenced) {
            let warning = format_args!("a partition has seen later epochs than the marker of {id:.200} has");
            self.commons().warn(self.broker.host.now(), warning);
        }
        let mut outcomes = outcomes.into_iter();
        partitions.retain(|_| outcomes.next() == Some(MarkerOutcome::Retry));
        partitions.is_empty()
            && self.machines.decide(&decision.id, |machine, turn| machine.complete(turn, decision)).await == Ok(Ok(()))
    }
}
