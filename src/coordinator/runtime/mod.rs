//! Runs state machines whose state lies in the partitions of a compacted internal topic.
//!
//! A key belongs to one partition, and the shard that leads it is the key's coordinator. A decision changes the machine
//! at once, so that the next one can build on it, but no reply leaves before all that was logged until then is
//! committed. If a write fails, the machine is ahead of its log: it is dropped with those replies, and loaded again.

mod load;
mod promise;
mod tenure;
mod turn;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;

pub use self::promise::{Later, Promise, promise};
pub use self::tenure::Admission;
use self::tenure::Tenure;
pub use self::turn::Turn;
use crate::cluster::metadata::Image;
pub use crate::coordinator::rpc::partition_of;
use crate::host::{Budget, Instant};
use crate::model::ProducerId;
use crate::protocol::record::Marker;
use crate::protocol::wire::DecodeError;
use crate::replica::manager::Broker;
use crate::replica::partition::{AppendRefusal, Partition};

/// The state of one partition. It is synchronous, and learns the time and all else from its [`Turn`].
pub trait Machine: 'static {
    const TOPIC: &str;
    /// What the machines of one shard have in common.
    type Shared;

    fn new(shared: &Rc<Self::Shared>) -> Self;
    /// Applies a record of the log. Compaction may have removed any earlier one that has a successor.
    fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), DecodeError>;
    /// Applies a record that counts only if a marker commits its producer's transaction.
    fn replay_pending(&mut self, _: ProducerId, _key: &[u8], _value: Option<&[u8]>) -> Result<(), DecodeError> {
        Ok(())
    }
    /// Ends a producer's transaction. There is no turn during a load.
    fn replay_marker(&mut self, _: Marker, _: Option<&mut Turn>) {}
    fn on_loaded(&mut self, turn: &mut Turn);
    fn on_image(&mut self, turn: &mut Turn, previous: &Image);
    fn next_deadline(&self) -> Option<Instant>;
    /// Does a bounded part of what is due. It is called again for as long as the deadline is in the past.
    fn on_deadline(&mut self, turn: &mut Turn);
}

/// Clients retry after each of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    /// Also for a request that was under way when its machine was dropped, and that may have taken effect.
    #[error("this broker is not the coordinator")]
    NotCoordinator,
    #[error("the coordinator is loading its state")]
    Loading,
    #[error("the coordinator's disk refuses reads or writes, or too few of its replicas take them")]
    Storage,
}

/// One shard's machines, kept in step with the image.
pub struct Coordinator<M: Machine> {
    broker: Rc<Broker>,
    shared: Rc<M::Shared>,
    /// Charged for records until they are committed. Requests wait while it is spent.
    uncommitted: Budget,
    image: RefCell<Arc<Image>>,
    changes_seen: Cell<Option<u64>>,
    /// By partition. `None` once the shard has stopped.
    tenures: RefCell<Option<BTreeMap<usize, Rc<Tenure<M>>>>>,
}

impl<M: Machine> Coordinator<M> {
    pub fn new(broker: Rc<Broker>, shared: M::Shared, uncommitted_bytes: usize) -> Self {
        Self {
            broker,
            shared: Rc::new(shared),
            uncommitted: Budget::new(uncommitted_bytes),
            image: RefCell::default(),
            changes_seen: Cell::new(None),
            tenures: RefCell::new(Some(BTreeMap::new())),
        }
    }

    pub fn shared(&self) -> &M::Shared {
        &self.shared
    }

    /// Follows the image. It never completes, and nothing is appended once it has been dropped.
    pub async fn run(&self) {
        struct Stop<'a, M: Machine>(&'a Coordinator<M>);
        impl<M: Machine> Drop for Stop<'_, M> {
            fn drop(&mut self) {
                self.0.tenures.take().iter().flat_map(BTreeMap::values).for_each(|tenure| tenure.end());
            }
        }
        let _stop = Stop(self);
        loop {
            self.catch_up();
            let changes = self.broker.changes();
            self.broker.new_image.until(|| self.broker.changes() != changes).await;
        }
    }

    /// Has the machine that holds `key` decide something. Dropping the future does not undo the decision.
    pub async fn decide<T>(&self, key: &str, decide: impl FnOnce(&mut M, &mut Turn) -> T) -> Result<T, Unavailable> {
        self.await_room().await?;
        self.tenure_for(key)?.ask(decide).await
    }

    /// Like [`Self::decide`], for the machine of that partition.
    pub async fn decide_in<T>(
        &self,
        index: usize,
        decide: impl FnOnce(&mut M, &mut Turn) -> T,
    ) -> Result<T, Unavailable> {
        self.await_room().await?;
        self.catch_up();
        self.tenure_at(index)?.ask(decide).await
    }

    /// The partition that holds `key`, if this shard is its coordinator.
    pub fn partition_for(&self, key: &str) -> Result<Rc<Partition>, Unavailable> {
        Ok(self.tenure_for(key)?.partition().clone())
    }

    /// Like [`Self::decide`], for a decision that logs pending records. If the partition refuses them, nothing changes.
    pub async fn decide_in_transaction<T>(
        &self,
        partition: &Rc<Partition>,
        admission: Admission,
        decide: impl FnOnce(&mut M, &mut Turn) -> T,
    ) -> Result<Result<T, AppendRefusal>, Unavailable> {
        self.await_room().await?;
        self.tenure_of(partition)?.ask_in_transaction(admission, decide).await
    }

    /// Appends a marker and applies it. It waits for no room, so that markers keep their order.
    pub fn mark(
        &self,
        partition: &Rc<Partition>,
        marker: Marker,
        is_v2: bool,
        must_sync: bool,
    ) -> Result<Result<Later<()>, AppendRefusal>, Unavailable> {
        self.tenure_of(partition)?.mark(marker, is_v2, must_sync)
    }

    async fn await_room(&self) -> Result<(), Unavailable> {
        if self.uncommitted.is_spent() {
            let (host, room) = (&self.broker.host, poll_fn(|cx| self.uncommitted.poll_room(cx)));
            host.until(host.now() + tenure::COMMIT_PATIENCE, room).await.ok_or(Unavailable::Storage)?;
        }
        Ok(())
    }

    fn tenure_for(&self, key: &str) -> Result<Rc<Tenure<M>>, Unavailable> {
        let index = self.catch_up().topic(M::TOPIC).map(|topic| partition_of(key, topic));
        self.tenure_at(index.ok_or(Unavailable::NotCoordinator)?)
    }

    fn tenure_at(&self, index: usize) -> Result<Rc<Tenure<M>>, Unavailable> {
        self.tenures
            .borrow()
            .as_ref()
            .and_then(|tenures| tenures.get(&index).cloned())
            .ok_or(Unavailable::NotCoordinator)
    }

    fn tenure_of(&self, partition: &Rc<Partition>) -> Result<Rc<Tenure<M>>, Unavailable> {
        self.catch_up();
        let (tenures, index) = (self.tenures.borrow(), partition.log().id().index as usize);
        let tenure = tenures.as_ref().and_then(|tenures| tenures.get(&index));
        tenure.filter(|tenure| tenure.is_of(partition)).cloned().ok_or(Unavailable::NotCoordinator)
    }

    /// What `look` finds in each machine of this shard.
    pub async fn survey<T>(&self, look: impl Fn(&M) -> T) -> Result<Vec<T>, Unavailable> {
        self.catch_up();
        let tenures: Vec<_> = self.tenures.borrow().iter().flat_map(BTreeMap::values).cloned().collect();
        let mut found = Vec::new();
        for tenure in tenures {
            match tenure.ask(|machine, _| look(machine)).await {
                Err(Unavailable::NotCoordinator) if tenure.has_ended() => {}
                Err(Unavailable::NotCoordinator) => return Err(Unavailable::Storage),
                other => found.push(other?),
            }
        }
        Ok(found)
    }

    /// Like [`Self::survey`], at once: it passes over machines that are loading, and sees what is not yet committed.
    pub fn glance(&self, mut look: impl FnMut(&M)) {
        self.tenures.borrow().iter().flat_map(BTreeMap::values).for_each(|tenure| tenure.glance(&mut look));
    }

    fn catch_up(&self) -> Arc<Image> {
        let image = self.broker.image();
        let previous = self.image.replace(image.clone());
        if self.changes_seen.replace(Some(self.broker.changes())) != Some(self.broker.changes())
            && let Some(tenures) = self.tenures.borrow_mut().as_mut()
        {
            let topic = self.broker.topic(M::TOPIC);
            let led = |index: usize| topic.as_ref()?.partition(index as i32).filter(|partition| partition.is_elected());
            for (_, over) in tenures.extract_if(.., |&index, tenure| led(index).is_none_or(|it| !tenure.is_of(it))) {
                over.end();
            }
            tenures.values().for_each(|tenure| _ = tenure.turn(|machine, turn| machine.on_image(turn, &previous)));
            for index in 0..topic.as_ref().map_or(0, |topic| topic.metadata.partitions.len()) {
                if let Some(partition) = led(index) {
                    let begin = || Tenure::begin(&self.broker, partition, &self.shared, &self.uncommitted);
                    tenures.entry(index).or_insert_with(begin);
                }
            }
        }
        image
    }
}
