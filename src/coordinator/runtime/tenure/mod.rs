//! One partition under one leader epoch: its machine, its writes under way, and the task that looks after both.

mod transactions;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future;

pub use self::transactions::Admission;
use super::load::load;
use super::turn::HeldReply;
use super::{Later, Machine, Turn, Unavailable, promise};
use crate::host::{Budget, Instant, Signal, Sleep};
use crate::model::LeaderEpoch;
use crate::replica::manager::Broker;
use crate::replica::partition::{AppendRefusal, Assurance, Partition, Receipt};

/// Keeps a disk that refuses every write from costing one load after another.
const PAUSE_AFTER_WRITE: Duration = Duration::from_millis(500);
const PAUSE_AFTER_LOAD: Duration = Duration::from_secs(30);
/// How long a reply waits for the followers, as with Kafka's `offsets.commit.timeout.ms`.
pub const COMMIT_PATIENCE: Duration = Duration::from_secs(5);
/// What a write costs beyond its bytes, in its replies and in the queues on its way to the disk.
const WRITE_OVERHEAD_BYTES: usize = 512;

/// The records of one turn, and the replies of that turn and of those after it that logged nothing.
struct Write {
    receipt: Rc<Receipt>,
    replies: Vec<HeldReply>,
}

enum State<M> {
    Loading,
    Serving { machine: M, writes: VecDeque<Write> },
    Failed,
    Ended,
}

pub struct Tenure<M> {
    broker: Rc<Broker>,
    partition: Rc<Partition>,
    epoch: LeaderEpoch,
    uncommitted: Budget,
    state: RefCell<State<M>>,
    /// Tells the task that there is a first write to wait for, another deadline, or a failure.
    stirred: Signal,
    ended: Signal,
}

impl<M: Machine> Tenure<M> {
    pub fn begin(broker: &Rc<Broker>, partition: &Rc<Partition>, shared: &Rc<M::Shared>, budget: &Budget) -> Rc<Self> {
        let tenure = Rc::new(Self {
            broker: broker.clone(),
            partition: partition.clone(),
            epoch: partition.leader_epoch(),
            uncommitted: budget.clone(),
            state: RefCell::new(State::Loading),
            stirred: Signal::default(),
            ended: Signal::default(),
        });
        let (task, shared) = (tenure.clone(), shared.clone());
        broker.host.spawn(async move { future::or(task.ended.wait(), task.run(&shared)).await });
        tenure
    }

    pub fn is_of(&self, partition: &Rc<Partition>) -> bool {
        Rc::ptr_eq(&self.partition, partition) && self.epoch == partition.leader_epoch()
    }

    pub fn partition(&self) -> &Rc<Partition> {
        &self.partition
    }

    pub fn end(&self) {
        self.state.replace(State::Ended);
        self.ended.raise();
    }

    pub fn has_ended(&self) -> bool {
        matches!(*self.state.borrow(), State::Ended)
    }

    /// Takes a turn, and returns its outcome once all that it may have seen is committed.
    pub async fn ask<T>(&self, decide: impl FnOnce(&mut M, &mut Turn) -> T) -> Result<T, Unavailable> {
        let (promise, committed) = promise();
        let outcome = self.turn(|machine, turn| {
            turn.reply(promise, ());
            decide(machine, turn)
        })?;
        self.await_commit(committed).await.map(|()| outcome)
    }

    pub fn glance(&self, look: impl FnOnce(&M)) {
        if let State::Serving { machine, .. } = &*self.state.borrow() {
            look(machine);
        }
    }

    async fn await_commit(&self, committed: Later<()>) -> Result<(), Unavailable> {
        let host = &self.broker.host;
        host.until(host.now() + COMMIT_PATIENCE, committed).await.unwrap_or(Err(Unavailable::Storage))
    }

    pub fn turn<T>(&self, decide: impl FnOnce(&mut M, &mut Turn) -> T) -> Result<T, Unavailable> {
        self.turn_with_writes(|machine, turn, _| decide(machine, turn))
    }

    fn turn_with_writes<T>(
        &self,
        decide: impl FnOnce(&mut M, &mut Turn, &mut VecDeque<Write>) -> T,
    ) -> Result<T, Unavailable> {
        let mut state = self.state.borrow_mut();
        let (machine, writes) = match &mut *state {
            State::Serving { machine, writes } => (machine, writes),
            State::Loading if self.partition.hindrance(true) == Some(AppendRefusal::TooFewReplicas) => {
                return Err(Unavailable::Storage);
            }
            State::Loading => return Err(Unavailable::Loading),
            State::Failed => return Err(Unavailable::Storage),
            State::Ended => return Err(Unavailable::NotCoordinator),
        };
        let mut turn = Turn::new(&self.broker, &self.partition);
        let before = (machine.next_deadline(), writes.is_empty());
        let outcome = decide(machine, &mut turn, writes);
        if self.append(turn, writes).is_err() {
            *state = State::Failed;
            self.stirred.raise();
            return Err(Unavailable::Storage);
        }
        if before != (machine.next_deadline(), writes.is_empty()) {
            self.stirred.raise();
        }
        Ok(outcome)
    }

    fn append(&self, turn: Turn, writes: &mut VecDeque<Write>) -> Result<(), AppendRefusal> {
        assert!(turn.pending.is_none(), "the turn is in no transaction");
        for (batch, bytes) in &turn.batches {
            let (batch, receipt) = (batch.checked(), self.receipt(*bytes, turn.must_sync));
            self.partition.append(batch, turn.wall_time, &receipt, 0)?;
            writes.push_back(Write { receipt, replies: Vec::new() });
        }
        match writes.back_mut() {
            Some(last) => last.replies.extend(turn.replies),
            None => turn.replies.into_iter().for_each(|deliver| deliver()),
        }
        Ok(())
    }

    fn receipt(&self, bytes: usize, must_sync: bool) -> Rc<Receipt> {
        let assurance = if must_sync { Assurance::Synced(Duration::MAX) } else { Assurance::Committed(Duration::MAX) };
        let memory = bytes + WRITE_OVERHEAD_BYTES;
        Receipt::new(assurance, self.uncommitted.charge(memory), memory)
    }

    async fn run(&self, shared: &Rc<M::Shared>) {
        let (host, index) = (&self.broker.host, self.partition.log().id().index);
        loop {
            let pause = match load(&self.partition, M::new(shared)).await {
                Ok(machine) => {
                    self.state.replace(State::Serving { machine, writes: VecDeque::new() });
                    let _ = self.turn(M::on_loaded);
                    let mut alarm = None;
                    poll_fn(|cx| self.poll_failure(cx, &mut alarm)).await;
                    if !self.partition.is_elected() || self.epoch != self.partition.leader_epoch() {
                        return self.end();
                    }
                    tracing::warn!("a write to {}-{index} failed, so its coordinator loads it again", M::TOPIC);
                    PAUSE_AFTER_WRITE
                }
                Err(error) => {
                    tracing::error!("{}-{index} has no coordinator, because it cannot be loaded: {error}", M::TOPIC);
                    PAUSE_AFTER_LOAD
                }
            };
            self.state.replace(State::Failed);
            host.sleep(pause).await;
            self.state.replace(State::Loading);
        }
    }

    /// Delivers replies and keeps the machine's deadlines, until a write fails.
    fn poll_failure(&self, cx: &mut Context<'_>, alarm: &mut Option<(Instant, Sleep)>) -> Poll<()> {
        while self.stirred.poll(cx).is_ready() {}
        let deadline = {
            let State::Serving { machine, writes } = &mut *self.state.borrow_mut() else { return Poll::Ready(()) };
            while let Some(Poll::Ready(doubts)) = writes.front().map(|write| write.receipt.poll_doubts(cx)) {
                if !doubts.is_empty() {
                    return Poll::Ready(());
                }
                writes.pop_front().into_iter().flat_map(|write| write.replies).for_each(|deliver| deliver());
            }
            machine.next_deadline()
        };
        if alarm.as_ref().map(|(at, _)| *at) != deadline {
            *alarm = deadline.map(|at| (at, self.broker.host.sleep_until(at)));
        }
        if let Some((_, sleep)) = alarm
            && Pin::new(sleep).poll(cx).is_ready()
            && self.uncommitted.poll_room(cx).is_ready()
        {
            let _ = self.turn(M::on_deadline);
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}
