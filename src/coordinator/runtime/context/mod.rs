//! One partition under one leader epoch: its state machine, its in-flight writes, and the task that drives both.

mod transactions;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future;

pub use self::transactions::TxnContext;
use super::load::{LoadError, load};
use super::operation::HeldReply;
use super::{CoordinatorOp, CoordinatorStateMachine, CoordinatorUnavailable, ReplyFuture, reply_channel};
use crate::host::{Budget, Instant, Signal, Sleep};
use crate::model::LeaderEpoch;
use crate::replica::manager::ReplicaManager;
use crate::replica::partition::{AckLevel, AppendError, DelayedProduce, Partition};
use crate::storage::ReadError;

/// Keeps a disk that rejects every write from causing back-to-back reloads.
const WRITE_FAILURE_BACKOFF: Duration = Duration::from_millis(500);
const LOAD_FAILURE_BACKOFF: Duration = Duration::from_secs(30);
/// How long a reply waits for the followers, as with Kafka's `offsets.commit.timeout.ms`.
pub const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// The memory charged for a write besides its bytes, for its replies and the queues on its way to the disk.
const WRITE_OVERHEAD_BYTES: usize = 512;

/// The records of one operation, with the replies of that operation and of later ones that logged nothing.
struct PendingWrite {
    delayed: Rc<DelayedProduce>,
    replies: Vec<HeldReply>,
}

enum ContextState<M> {
    Loading,
    Serving { machine: M, writes: VecDeque<PendingWrite> },
    Failed,
    Ended,
}

pub struct CoordinatorContext<M> {
    broker: Rc<ReplicaManager>,
    partition: Rc<Partition>,
    epoch: LeaderEpoch,
    uncommitted: Budget,
    state: RefCell<ContextState<M>>,
    /// Wakes the task for a first write to wait on, a changed deadline, or a failure.
    wakeup: Signal,
    ended: Signal,
}

impl<M: CoordinatorStateMachine> CoordinatorContext<M> {
    pub fn begin(
        broker: &Rc<ReplicaManager>,
        partition: &Rc<Partition>,
        shared: &Rc<M::Shared>,
        budget: &Budget,
    ) -> Rc<Self> {
        let context = Rc::new(Self {
            broker: broker.clone(),
            partition: partition.clone(),
            epoch: partition.leader_epoch(),
            uncommitted: budget.clone(),
            state: RefCell::new(ContextState::Loading),
            wakeup: Signal::default(),
            ended: Signal::default(),
        });
        let (task, shared) = (context.clone(), shared.clone());
        broker.host.spawn(async move { future::or(task.ended.wait(), task.run(&shared)).await });
        context
    }

    pub fn is_for(&self, partition: &Rc<Partition>) -> bool {
        Rc::ptr_eq(&self.partition, partition) && self.epoch == partition.leader_epoch()
    }

    pub fn partition(&self) -> &Rc<Partition> {
        &self.partition
    }

    pub fn end(&self) {
        self.state.replace(ContextState::Ended);
        self.ended.notify();
    }

    pub fn has_ended(&self) -> bool {
        matches!(*self.state.borrow(), ContextState::Ended)
    }

    /// Runs an operation, and returns its result once everything that it may have seen is committed.
    pub async fn execute<T>(
        &self,
        decide: impl FnOnce(&mut M, &mut CoordinatorOp) -> T,
    ) -> Result<T, CoordinatorUnavailable> {
        let (sender, committed) = reply_channel();
        let result = self.run_op(|machine, op| {
            op.reply(sender, ());
            decide(machine, op)
        })?;
        self.await_commit(committed).await.map(|()| result)
    }

    pub fn peek(&self, read: impl FnOnce(&M)) {
        if let ContextState::Serving { machine, .. } = &*self.state.borrow() {
            read(machine);
        }
    }

    async fn await_commit(&self, committed: ReplyFuture<()>) -> Result<(), CoordinatorUnavailable> {
        let host = &self.broker.host;
        host.timeout_at(host.now() + COMMIT_TIMEOUT, committed).await.unwrap_or(Err(CoordinatorUnavailable::Storage))
    }

    pub fn run_op<T>(&self, decide: impl FnOnce(&mut M, &mut CoordinatorOp) -> T) -> Result<T, CoordinatorUnavailable> {
        self.run_op_with_writes(|machine, run_op, _| decide(machine, run_op))
    }

    fn run_op_with_writes<T>(
        &self,
        decide: impl FnOnce(&mut M, &mut CoordinatorOp, &mut VecDeque<PendingWrite>) -> T,
    ) -> Result<T, CoordinatorUnavailable> {
        let mut state = self.state.borrow_mut();
        let (machine, writes) = match &mut *state {
            ContextState::Serving { machine, writes } => (machine, writes),
            ContextState::Loading if self.partition.check_append(true) == Some(AppendError::NotEnoughReplicas) => {
                return Err(CoordinatorUnavailable::Storage);
            }
            ContextState::Loading => return Err(CoordinatorUnavailable::Loading),
            ContextState::Failed => return Err(CoordinatorUnavailable::Storage),
            ContextState::Ended => return Err(CoordinatorUnavailable::NotCoordinator),
        };
        let mut op = CoordinatorOp::new(&self.broker, &self.partition);
        let before = (machine.timers().next_deadline(), writes.is_empty());
        let result = decide(machine, &mut op, writes);
        if self.append(op, writes).is_err() {
            *state = ContextState::Failed;
            self.wakeup.notify();
            return Err(CoordinatorUnavailable::Storage);
        }
        if before != (machine.timers().next_deadline(), writes.is_empty()) {
            self.wakeup.notify();
        }
        Ok(result)
    }

    fn append(&self, op: CoordinatorOp, writes: &mut VecDeque<PendingWrite>) -> Result<(), AppendError> {
        assert!(op.pending.is_none(), "the operation is not transactional");
        for (batch, bytes) in &op.batches {
            let (batch, delayed) = (batch.checked(), self.delayed_produce(*bytes, op.must_fsync));
            self.partition.append(batch, op.wall_time, &delayed, 0)?;
            writes.push_back(PendingWrite { delayed, replies: Vec::new() });
        }
        match writes.back_mut() {
            Some(last) => last.replies.extend(op.replies),
            None => op.replies.into_iter().for_each(|deliver| deliver()),
        }
        Ok(())
    }

    fn delayed_produce(&self, bytes: usize, must_fsync: bool) -> Rc<DelayedProduce> {
        let ack_level = if must_fsync { AckLevel::Synced(Duration::MAX) } else { AckLevel::Committed(Duration::MAX) };
        let memory = bytes + WRITE_OVERHEAD_BYTES;
        DelayedProduce::new(ack_level, self.uncommitted.charge(memory), memory)
    }

    async fn run(&self, shared: &Rc<M::Shared>) {
        let (host, index) = (&self.broker.host, self.partition.log().id().index);
        loop {
            let loading = M::limits(shared).begin_load();
            let loaded = load(&self.partition, M::new(shared)).await;
            drop(loading);
            let backoff = match loaded {
                Ok(machine) => {
                    self.state.replace(ContextState::Serving { machine, writes: VecDeque::new() });
                    let _ = self.run_op(M::on_loaded);
                    let mut timer = None;
                    poll_fn(|cx| self.poll_failure(cx, &mut timer)).await;
                    if !self.partition.is_elected() || self.epoch != self.partition.leader_epoch() {
                        return self.end();
                    }
                    tracing::warn!("a write to {}-{index} failed, so its coordinator loads it again", M::TOPIC);
                    WRITE_FAILURE_BACKOFF
                }
                Err(error) => {
                    let remedy = match error {
                        LoadError::Read(ReadError::Corrupt { .. }) => "; see `ringmill cluster salvage --help`",
                        _ => "",
                    };
                    let topic = M::TOPIC;
                    tracing::error!("{topic}-{index} has no coordinator, because it cannot be loaded: {error}{remedy}");
                    LOAD_FAILURE_BACKOFF
                }
            };
            self.state.replace(ContextState::Failed);
            host.sleep(backoff).await;
            self.state.replace(ContextState::Loading);
        }
    }

    /// Delivers replies and runs the machine's timers, until a write fails.
    fn poll_failure(&self, cx: &mut Context<'_>, timer: &mut Option<(Instant, Sleep)>) -> Poll<()> {
        while self.wakeup.poll(cx).is_ready() {}
        let deadline = {
            let ContextState::Serving { machine, writes } = &mut *self.state.borrow_mut() else {
                return Poll::Ready(());
            };
            while let Some(Poll::Ready(errors)) = writes.front().map(|write| write.delayed.poll_errors(cx)) {
                if !errors.is_empty() {
                    return Poll::Ready(());
                }
                writes.pop_front().into_iter().flat_map(|write| write.replies).for_each(|deliver| deliver());
            }
            machine.timers().next_deadline()
        };
        if timer.as_ref().map(|(at, _)| *at) != deadline {
            *timer = deadline.map(|at| (at, self.broker.host.sleep_until(at)));
        }
        if let Some((_, sleep)) = timer
            && Pin::new(sleep).poll(cx).is_ready()
            && self.uncommitted.poll_room(cx).is_ready()
        {
            let _ = self.run_op(fire_timers);
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

/// Fires some of the timers that are due. The rest keep the next deadline in the past.
fn fire_timers<M: CoordinatorStateMachine>(machine: &mut M, op: &mut CoordinatorOp) {
    for _ in 0..M::TIMERS_PER_YIELD {
        let Some(key) = machine.timers().pop_due(op.now) else { return };
        machine.on_timer(op, &key);
    }
}
