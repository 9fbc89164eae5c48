//! The share-partitions that one shard leads (Kafka's SharePartitionManager). Each is loaded from its group's
//! coordinator when a fetch first needs it, and unloaded when it has been idle for a while.

mod context;
mod dead_letter_batch;
mod dead_letters;
mod lease;
mod persister;
mod read;
mod task;
mod waiters;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

pub use self::context::{Readiness, SharePartitionContext};
pub use self::lease::ShareFetchArrival;
pub use self::read::{AcquiredBatches, ShareRead};
pub use self::waiters::FetchWaiter;
use super::AcknowledgeError;
use crate::coordinator::rpc::CoordinatorRpc;
use crate::coordinator::runtime::{CoordinatorLimits, Growth};
use crate::host::Budget;
use crate::metrics::StateKind;
use crate::model::{Map, PartitionId};
use crate::replica::manager::ReplicaManager;
use crate::replica::partition::Partition;

/// How long a failed RPC waits for its next attempt.
const RETRY_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShareError {
    #[error("this broker does not lead the partition")]
    NotLeader,
    #[error("the share group has never been assigned this partition; join the group first")]
    Uninitialized,
    #[error("this core's memory for share-partitions is exhausted; raise core.memory.bytes")]
    MemoryFull,
    #[error("this member holds no lock in the partition; its leader may have changed")]
    NotLoaded,
    #[error("the group's coordinator has not confirmed the acknowledgements in time; they may still take effect")]
    TimedOut,
    #[error(transparent)]
    Acknowledge(#[from] AcknowledgeError),
}

type GroupContexts = Map<PartitionId, Rc<SharePartitionContext>>;

pub struct SharePartitionManager {
    broker: Rc<ReplicaManager>,
    rpc: Rc<CoordinatorRpc>,
    limits: CoordinatorLimits,
    /// By group. A context removes itself when it ends.
    contexts: RefCell<Map<Rc<str>, GroupContexts>>,
    is_stopped: Cell<bool>,
}

impl SharePartitionManager {
    pub fn new(broker: &Rc<ReplicaManager>, rpc: &Rc<CoordinatorRpc>, memory: Budget) -> Rc<Self> {
        let limits = CoordinatorLimits::new(StateKind::SharePartitions, memory);
        Rc::new(Self {
            broker: broker.clone(),
            rpc: rpc.clone(),
            limits,
            contexts: RefCell::default(),
            is_stopped: Cell::new(false),
        })
    }

    /// Never completes. Every share-partition is unloaded once the future is dropped.
    pub async fn run(&self) {
        struct Stop<'a>(&'a SharePartitionManager);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.is_stopped.set(true);
                self.0.contexts.take().values().flat_map(Map::values).for_each(|it| it.end(ShareError::NotLeader));
            }
        }
        let _stop = Stop(self);
        std::future::pending().await
    }

    pub fn limits(&self) -> &CoordinatorLimits {
        &self.limits
    }

    pub fn len(&self) -> usize {
        self.contexts.borrow().values().map(Map::len).sum()
    }

    /// The share-partition, if it is loaded or loading.
    pub fn get(&self, group: &str, partition: &Rc<Partition>) -> Option<Rc<SharePartitionContext>> {
        let context = self.contexts.borrow().get(group)?.get(&partition.log().id())?.clone();
        if Rc::ptr_eq(context.partition(), partition) {
            context.refresh_settings();
            Some(context)
        } else {
            context.end(ShareError::NotLeader);
            None
        }
    }

    /// This shard must lead the partition.
    pub fn get_or_load(
        self: &Rc<Self>,
        group: &str,
        partition: &Rc<Partition>,
    ) -> Result<Rc<SharePartitionContext>, ShareError> {
        if let Some(context) = self.get(group, partition) {
            return Ok(context);
        }
        if self.is_stopped.get() {
            return Err(ShareError::NotLeader);
        }
        let growth = (Growth::NewEntry, SharePartitionContext::BYTES + group.len());
        self.limits.check(self.broker.host.now(), group, growth, ShareError::MemoryFull)?;
        let context = SharePartitionContext::new(self, group.into(), partition);
        let mut contexts = self.contexts.borrow_mut();
        contexts.entry(group.into()).or_default().insert(partition.log().id(), context.clone());
        self.broker.host.spawn(task::run(context.clone()));
        Ok(context)
    }

    /// Releases the locks of a member whose share session has ended.
    pub fn release_member(&self, group: &str, member: &str) {
        let contexts = self.contexts.borrow();
        contexts.get(group).into_iter().flat_map(Map::values).for_each(|context| context.release_member(member));
    }

    fn remove(&self, group: &str, partition: PartitionId) {
        let mut contexts = self.contexts.borrow_mut();
        if contexts.get_mut(group).is_some_and(|own| own.swap_remove(&partition).is_some() && own.is_empty()) {
            contexts.swap_remove(group);
        }
    }
}
