//! Moves replicas between the log dirs of a node (Kafka's `ReplicaAlterLogDirsThread`).
//!
//! A shard copies one replica at a time, while it keeps serving it. Once the copy has caught up, the shard asks for a new
//! leader epoch. When that arrives, the replica is closed and reopened, as in a move between cores.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::{ReplicaManager, ThrottleDirection};
use crate::model::{Map, PartitionId};
use crate::replica::partition::Partition;
use crate::storage::{FutureLog, LogDir};

/// How often an idle shard looks for a requested move.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Added for each request, so that a shard spends little time on those of other shards.
const POLL_INTERVAL_PER_MOVE: Duration = Duration::from_micros(50);
const RETRY_BACKOFF: Duration = Duration::from_millis(500);

/// The log dir to which each replica is to move, on whichever core it is. It has at most one entry per partition.
#[derive(Clone, Default)]
pub struct WantedDirs(Arc<Mutex<Map<PartitionId, PathBuf>>>);

impl WantedDirs {
    fn lock(&self) -> MutexGuard<'_, Map<PartitionId, PathBuf>> {
        self.0.lock().expect("a panic aborts")
    }

    pub fn all(&self) -> Map<PartitionId, PathBuf> {
        self.lock().clone()
    }

    pub fn partitions(&self) -> Vec<PartitionId> {
        self.lock().keys().copied().collect()
    }

    pub fn get(&self, id: PartitionId) -> Option<PathBuf> {
        self.lock().get(&id).cloned()
    }

    pub fn insert(&self, id: PartitionId, dir: &Path) {
        self.lock().insert(id, dir.to_owned());
    }

    /// Does nothing if another log dir has been asked for meanwhile.
    pub fn remove(&self, id: PartitionId, dir: &Path) {
        let mut wanted = self.lock();
        if wanted.get(&id).is_some_and(|it| it == dir) {
            wanted.swap_remove(&id);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveError {
    UnknownLogDir,
    /// The log dir or the replica is offline.
    Offline,
    Cordoned,
    /// The node has no replica yet. If it gets one, it is created in that log dir.
    NoReplica,
}

impl ReplicaManager {
    /// Asks for the node's replica to be moved to `dir`, which is an absolute path. Asking for its current log dir
    /// cancels a move.
    pub fn move_to_log_dir(&self, id: PartitionId, dir: &Path) -> Result<(), MoveError> {
        let is_named = |known: &&PathBuf| std::path::absolute(known).is_ok_and(|known| known == dir);
        let dir = self.config.log_dirs.iter().find(is_named).ok_or(MoveError::UnknownLogDir)?;
        let image = self.image();
        if self.node_shared.log_dirs.is_offline(dir) || image.is_in_offline_dir(self.id, id) {
            return Err(MoveError::Offline);
        }
        let is_current = self.partition(id).is_some_and(|partition| partition.log().log_dir().path() == dir);
        if image.layers(&self.config).is_cordoned(dir) && !is_current {
            return Err(MoveError::Cordoned);
        }
        if self.node_shared.log_dirs.has_several_dirs() {
            self.node_shared.wanted_dirs.insert(id, dir);
        }
        self.replicas.borrow().is_on_this_node(id).then_some(()).ok_or(MoveError::NoReplica)
    }

    /// Runs until shutdown, which discards the unfinished moves.
    pub(super) async fn move_between_log_dirs(self: Rc<Self>) {
        while !self.stopping.get() {
            let wanted = self.node_shared.wanted_dirs.partitions();
            for &id in wanted.iter().take_while(|_| !self.stopping.get()) {
                match self.wanted_move(id) {
                    Some((partition, destination)) => self.move_replica(&partition, &destination).await,
                    None => self.host.yield_if_due().await,
                }
            }
            self.host.sleep(POLL_INTERVAL + POLL_INTERVAL_PER_MOVE * wanted.len() as u32).await;
        }
    }

    async fn move_replica(&self, partition: &Rc<Partition>, destination: &Rc<LogDir>) {
        let (log, future) = (partition.log(), Rc::new(FutureLog::new(partition.log(), destination)));
        self.replicas.borrow_mut().begin_future_log(log.id(), future.clone());
        match self.copy(partition, &future).await {
            Ok(true) => self.switch_to_future_log(partition).await,
            Ok(false) => future.discard(),
            Err(error) => self.abandon_move(log.id(), &future, &error),
        }
        self.replicas.borrow_mut().end_future_log();
    }

    pub(super) fn abandon_move(&self, id: PartitionId, future: &FutureLog, cause: &io::Error) {
        future.discard();
        // Otherwise the move starts over.
        if future.is_current() {
            tracing::error!("a replica is not moved to {}: {cause}", future.destination().display());
            self.node_shared.wanted_dirs.remove(id, future.destination());
        }
    }

    /// Returns `None` unless this shard has the replica. Drops a request that is fulfilled or pointless.
    fn wanted_move(&self, id: PartitionId) -> Option<(Rc<Partition>, Rc<LogDir>)> {
        let (image, dir) = (self.image(), self.node_shared.wanted_dirs.get(id)?);
        let (partition, destination) = (self.partition(id), self.replicas.borrow().log_dir(&dir).clone());
        let is_done = partition.as_ref().is_some_and(|it| it.log().is_in(&destination));
        if is_done || destination.is_offline() || image.is_in_offline_dir(self.id, id) || image.was_deleted(id.topic) {
            self.node_shared.wanted_dirs.remove(id, &dir);
            return None;
        }
        Some((partition?, destination))
    }

    /// Returns whether the copy has caught up, and is still wanted.
    async fn copy(&self, partition: &Rc<Partition>, future: &FutureLog) -> io::Result<bool> {
        let id = partition.log().id();
        let is_wanted = || {
            let is_hosted = self.partition(id).is_some_and(|current| Rc::ptr_eq(&current, partition));
            let is_asked = self.node_shared.wanted_dirs.get(id).is_some_and(|dir| dir == future.destination());
            is_hosted && is_asked && future.is_current() && !self.stopping.get()
        };
        while is_wanted() {
            if let Some(delay) = self.throttle_delay(ThrottleDirection::BetweenLogDirs) {
                delay.await;
                continue;
            }
            match future.step().await {
                Ok((bytes, has_caught_up)) => {
                    self.count_throttled(ThrottleDirection::BetweenLogDirs, bytes as usize);
                    if has_caught_up {
                        return Ok(is_wanted());
                    }
                }
                Err(error) if is_wanted() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(false)
    }

    /// Returns once the replica is being closed.
    async fn switch_to_future_log(&self, partition: &Partition) {
        let (id, epoch) = (partition.log().id(), partition.leader_epoch());
        self.replicas.borrow_mut().promote_future_log_after(epoch);
        let is_over = || self.stopping.get() || self.replicas.borrow().future_log(id).is_none();
        while !is_over() && self.controller.bump_leader_epoch(id, epoch).await.is_err() {
            self.host.sleep(RETRY_BACKOFF).await;
        }
        self.new_image.until(is_over).await;
    }
}
