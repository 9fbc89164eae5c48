//! Runs state machines whose state is stored in the partitions of a compacted internal topic (Kafka's
//! CoordinatorRuntime).
//!
//! A key belongs to one partition, and the shard that leads it is the key's coordinator. An operation changes the state
//! machine at once, so that the next one can build on it, but no reply is sent before everything logged until then is
//! committed. If a write fails, the state machine is ahead of its log: it is dropped together with those replies, and
//! reloaded.

mod context;
mod limits;
mod load;
mod operation;
mod reply;
mod timers;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;

use self::context::CoordinatorContext;
pub use self::context::TxnContext;
pub use self::limits::{CoordinatorLimits, Growth};
pub use self::operation::CoordinatorOp;
pub use self::reply::{ReplyFuture, ReplySender, reply_channel};
pub use self::timers::Timers;
use crate::cluster::metadata::Image;
use crate::coordinator::rpc::MarkerWrite;
pub use crate::coordinator::rpc::partition_of;
use crate::host::{Budget, BudgetLimit, Pool};
use crate::model::ProducerId;
use crate::protocol::record::Marker;
use crate::protocol::wire::DecodeError;
use crate::replica::manager::ReplicaManager;
use crate::replica::partition::{AppendError, Partition};

/// The state of one partition (Kafka's CoordinatorShard). It is synchronous, and gets the time and all other inputs
/// from a [`CoordinatorOp`].
pub trait CoordinatorStateMachine: 'static {
    const TOPIC: &str;
    /// The runtime yields to the shard's other tasks after firing this many timers.
    const TIMERS_PER_YIELD: usize;
    /// The state that all machines of one shard share.
    type Shared;

    fn new(shared: &Rc<Self::Shared>) -> Self;
    fn limits(shared: &Self::Shared) -> &CoordinatorLimits;
    /// Applies a log record. Compaction may have removed any earlier record that has a later one with the same key.
    fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), DecodeError>;
    /// Applies a transactional record, which takes effect only if a marker commits it.
    fn replay_pending(&mut self, _: ProducerId, _key: &[u8], _value: Option<&[u8]>) -> Result<(), DecodeError> {
        Ok(())
    }
    /// Ends a producer's transaction. The operation is `None` during a load.
    fn replay_marker(&mut self, _: Marker, _: Option<&mut CoordinatorOp>) {}
    fn on_loaded(&mut self, op: &mut CoordinatorOp);
    fn on_image(&mut self, op: &mut CoordinatorOp, previous: &Image);
    fn timers(&mut self) -> &mut Timers;
    /// Called when the key's timer has fired, and is no longer set.
    fn on_timer(&mut self, op: &mut CoordinatorOp, key: &str);
}

/// Clients retry after each of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CoordinatorUnavailable {
    /// Also returned for a request that was in flight when its machine was dropped, and that may have taken effect.
    #[error("this broker is not the coordinator")]
    NotCoordinator,
    #[error("the coordinator is loading its state")]
    Loading,
    #[error("the coordinator's disk refuses reads or writes, or too few of its replicas take them")]
    Storage,
}

/// One shard's state machines, which it loads and unloads as the image changes.
pub struct CoordinatorRuntime<M: CoordinatorStateMachine> {
    broker: Rc<ReplicaManager>,
    shared: Rc<M::Shared>,
    /// Charged for records until they are committed. Requests wait while it is exhausted.
    uncommitted: Budget,
    image: RefCell<Arc<Image>>,
    changes_seen: Cell<Option<u64>>,
    /// By partition. `None` once the shard has stopped.
    contexts: RefCell<Option<BTreeMap<usize, Rc<CoordinatorContext<M>>>>>,
}

impl<M: CoordinatorStateMachine> CoordinatorRuntime<M> {
    pub fn new(broker: Rc<ReplicaManager>, shared: M::Shared, uncommitted_bytes: usize) -> Self {
        Self {
            uncommitted: Budget::in_pool(&broker.memory(), Pool::Unwritten, BudgetLimit::Fixed(uncommitted_bytes)),
            broker,
            shared: Rc::new(shared),
            image: RefCell::default(),
            changes_seen: Cell::new(None),
            contexts: RefCell::new(Some(BTreeMap::new())),
        }
    }

    pub fn shared(&self) -> &M::Shared {
        &self.shared
    }

    /// Follows the image. Never completes, and nothing is appended once the future is dropped.
    pub async fn run(&self) {
        struct Stop<'a, M: CoordinatorStateMachine>(&'a CoordinatorRuntime<M>);
        impl<M: CoordinatorStateMachine> Drop for Stop<'_, M> {
            fn drop(&mut self) {
                self.0.contexts.take().iter().flat_map(BTreeMap::values).for_each(|context| context.end());
            }
        }
        let _stop = Stop(self);
        loop {
            self.catch_up();
            let changes = self.broker.changes();
            self.broker.new_image.until(|| self.broker.changes() != changes).await;
        }
    }

    /// Runs an operation on the machine that holds `key`. Dropping the future does not undo the operation.
    pub async fn decide<T>(
        &self,
        key: &str,
        decide: impl FnOnce(&mut M, &mut CoordinatorOp) -> T,
    ) -> Result<T, CoordinatorUnavailable> {
        self.await_budget().await?;
        self.context_for(key)?.execute(decide).await
    }

    /// Like [`Self::decide`], for the machine of that partition.
    pub async fn decide_in<T>(
        &self,
        index: usize,
        decide: impl FnOnce(&mut M, &mut CoordinatorOp) -> T,
    ) -> Result<T, CoordinatorUnavailable> {
        self.await_budget().await?;
        self.catch_up();
        self.context_at(index)?.execute(decide).await
    }

    /// The partition that holds `key`, if this shard is its coordinator.
    pub fn partition_for(&self, key: &str) -> Result<Rc<Partition>, CoordinatorUnavailable> {
        Ok(self.context_for(key)?.partition().clone())
    }

    /// Like [`Self::decide`], for an operation that logs transactional records. If the partition rejects them, nothing
    /// changes.
    pub async fn decide_in_transaction<T>(
        &self,
        partition: &Rc<Partition>,
        txn: TxnContext,
        decide: impl FnOnce(&mut M, &mut CoordinatorOp) -> T,
    ) -> Result<Result<T, AppendError>, CoordinatorUnavailable> {
        self.await_budget().await?;
        self.context_of(partition)?.execute_in_transaction(txn, decide).await
    }

    /// Appends a marker and applies it. It does not wait for the budget, so that markers keep their order.
    pub fn append_marker(
        &self,
        partition: &Rc<Partition>,
        write: MarkerWrite,
    ) -> Result<Result<ReplyFuture<()>, AppendError>, CoordinatorUnavailable> {
        self.context_of(partition)?.append_marker(write)
    }

    async fn await_budget(&self) -> Result<(), CoordinatorUnavailable> {
        if self.uncommitted.is_exhausted() {
            let (host, room) = (&self.broker.host, poll_fn(|cx| self.uncommitted.poll_room(cx)));
            host.timeout_at(host.now() + context::COMMIT_TIMEOUT, room).await.ok_or(CoordinatorUnavailable::Storage)?;
        }
        Ok(())
    }

    fn context_for(&self, key: &str) -> Result<Rc<CoordinatorContext<M>>, CoordinatorUnavailable> {
        let index = self.catch_up().topic(M::TOPIC).map(|topic| partition_of(key, topic));
        self.context_at(index.ok_or(CoordinatorUnavailable::NotCoordinator)?)
    }

    fn context_at(&self, index: usize) -> Result<Rc<CoordinatorContext<M>>, CoordinatorUnavailable> {
        self.contexts
            .borrow()
            .as_ref()
            .and_then(|contexts| contexts.get(&index).cloned())
            .ok_or(CoordinatorUnavailable::NotCoordinator)
    }

    fn context_of(&self, partition: &Rc<Partition>) -> Result<Rc<CoordinatorContext<M>>, CoordinatorUnavailable> {
        self.catch_up();
        let (contexts, index) = (self.contexts.borrow(), partition.log().id().index as usize);
        let context = contexts.as_ref().and_then(|contexts| contexts.get(&index));
        context.filter(|context| context.is_for(partition)).cloned().ok_or(CoordinatorUnavailable::NotCoordinator)
    }

    /// Applies `read` to each machine of this shard, and waits until what it saw is committed.
    pub async fn read_all<T>(&self, read: impl Fn(&M) -> T) -> Result<Vec<T>, CoordinatorUnavailable> {
        self.catch_up();
        let contexts: Vec<_> = self.contexts.borrow().iter().flat_map(BTreeMap::values).cloned().collect();
        let mut found = Vec::new();
        for context in contexts {
            match context.execute(|machine, _| read(machine)).await {
                Err(CoordinatorUnavailable::NotCoordinator) if context.has_ended() => {}
                Err(CoordinatorUnavailable::NotCoordinator) => return Err(CoordinatorUnavailable::Storage),
                other => found.push(other?),
            }
        }
        Ok(found)
    }

    /// Like [`Self::read_all`] without waiting: it skips machines that are loading, and sees uncommitted state.
    pub fn peek_all(&self, mut read: impl FnMut(&M)) {
        self.contexts.borrow().iter().flat_map(BTreeMap::values).for_each(|context| context.peek(&mut read));
    }

    fn catch_up(&self) -> Arc<Image> {
        let image = self.broker.image();
        let previous = self.image.replace(image.clone());
        if self.changes_seen.replace(Some(self.broker.changes())) != Some(self.broker.changes())
            && let Some(contexts) = self.contexts.borrow_mut().as_mut()
        {
            let topic = self.broker.topic(M::TOPIC);
            let led = |index: usize| topic.as_ref()?.partition(index as i32).filter(|partition| partition.is_elected());
            for (_, ended) in contexts.extract_if(.., |&index, context| led(index).is_none_or(|it| !context.is_for(it)))
            {
                ended.end();
            }
            contexts.values().for_each(|context| _ = context.run_op(|machine, op| machine.on_image(op, &previous)));
            for index in 0..topic.as_ref().map_or(0, |topic| topic.metadata.partitions.len()) {
                if let Some(partition) = led(index) {
                    let begin = || CoordinatorContext::begin(&self.broker, partition, &self.shared, &self.uncommitted);
                    contexts.entry(index).or_insert_with(begin);
                }
            }
        }
        image
    }
}
