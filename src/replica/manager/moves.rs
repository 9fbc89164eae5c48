//! Moves replicas between the cores of a node. One core closes the log, and the other opens the same files. A move
//! between log dirs ends in the same way.

use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_lite::future;
use futures_util::StreamExt;

use super::ReplicaManager;
use super::replicas::Move;
use crate::host::mailbox;
use crate::model::{Map, PartitionId};
use crate::replica::partition::{AwaitedCommit, Partition};
use crate::storage::FutureLog;

/// How many logs are closed or opened at once.
const MOVES_MAX: usize = 8;
const RETRY_BACKOFF: Duration = Duration::from_millis(500);
/// How long the produces that were waiting when a replica was closed wait for its new core to commit them.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

type Handover = (AwaitedCommit, mailbox::Sender<bool>);

/// The replicas that were closed with produces waiting, and have not been reopened yet.
#[derive(Clone, Default)]
pub struct Handovers(Arc<Mutex<Map<PartitionId, Handover>>>);

impl Handovers {
    fn lock(&self) -> MutexGuard<'_, Map<PartitionId, Handover>> {
        self.0.lock().expect("a panic aborts")
    }
}

impl ReplicaManager {
    /// Runs until shutdown. The next startup opens any replica that was in the middle of a move.
    pub(super) async fn move_replicas(self: Rc<Self>) {
        let (shard, mut failed) = (self.replicas.borrow().shard(), Vec::new());
        while !self.stopping.get() {
            let (changes, mut moves) = (self.changes(), self.replicas.borrow_mut().take_moves());
            moves.append(&mut failed);
            if moves.is_empty() {
                let changed = self.new_image.until(|| self.changes() != changes || self.stopping.get());
                future::or(self.node_shared.owners.wait_for_unclaim(shard), changed).await;
            } else {
                let _moving = self.moving.lock().await;
                let results =
                    futures_util::stream::iter(moves).map(|each| self.execute_move(each)).buffer_unordered(MOVES_MAX);
                failed = results.filter_map(future::ready).collect().await;
            }
            if !self.stopping.get() && self.replicas.borrow_mut().advance_moves() {
                self.on_change();
            }
            if !failed.is_empty() {
                self.host.sleep(RETRY_BACKOFF).await;
            }
        }
    }

    /// Returns the move if it failed, so that it can be retried.
    async fn execute_move(&self, planned: Move) -> Option<Move> {
        if self.stopping.get() {
            return None;
        }
        let result = match &planned {
            Move::Close(partition, future) => self.close_replica(partition, future.as_deref()).await,
            Move::Open(log_dir, spec, replica) => match log_dir.adopt(spec.clone()).await {
                Err(error) if !log_dir.is_offline() => Err(error.to_string()),
                opened => {
                    let partition = opened.ok().map(|log| Partition::new(log, replica.clone()));
                    partition.iter().for_each(|partition| self.take_over_produces(partition));
                    self.replicas.borrow_mut().on_opened(spec.id, partition);
                    Ok(())
                }
            },
        };
        let cause = result.err()?;
        tracing::warn!("a partition cannot move to another core or log directory yet: {cause}");
        Some(planned)
    }

    fn hand_over_produces(&self, partition: Rc<Partition>, awaited: AwaitedCommit) {
        let (host, handovers, (sender, result)) =
            (self.host.clone(), self.node_shared.handovers.clone(), mailbox::queue(1));
        handovers.lock().insert(partition.log().id(), (awaited, sender));
        self.host.spawn(async move {
            let is_committed = host.timeout_at(host.now() + HANDOVER_TIMEOUT, result.receive()).await;
            if is_committed.is_none() {
                handovers.lock().swap_remove(&partition.log().id());
            }
            partition.complete_produces(is_committed == Some(Ok(true)));
        });
    }

    fn take_over_produces(&self, partition: &Rc<Partition>) {
        let Some((awaited, result)) = self.node_shared.handovers.lock().swap_remove(&partition.log().id()) else {
            return;
        };
        let (host, partition) = (self.host.clone(), partition.clone());
        self.host.spawn(async move {
            let is_committed = host.timeout_at(host.now() + HANDOVER_TIMEOUT, partition.wait_for_commit(awaited)).await;
            result.try_send(is_committed == Some(true));
        });
    }

    async fn close_replica(&self, partition: &Rc<Partition>, future: Option<&FutureLog>) -> Result<(), String> {
        let (log, released) = (partition.log(), partition.release().await);
        match partition.awaited_commit().filter(|_| released.is_ok()) {
            Some(awaited) => self.hand_over_produces(partition.clone(), awaited),
            None => partition.complete_produces(false),
        }
        match (released, future) {
            _ if log.log_dir().is_offline() => {
                log.close_offline();
                future.into_iter().for_each(FutureLog::discard);
            }
            (Err(error), Some(future)) => {
                self.abandon_move(log.id(), future, &error);
                self.replicas.borrow_mut().on_left_open(log.id());
                return Ok(());
            }
            (Err(error), None) => return Err(error.to_string()),
            (Ok(()), Some(future)) => match future.promote().await {
                Ok(()) => tracing::info!("{} has moved to {}", log.dir().display(), future.destination().display()),
                Err(error) => self.abandon_move(log.id(), future, &error),
            },
            (Ok(()), None) => {}
        }
        self.replicas.borrow_mut().on_closed(log.id());
        Ok(())
    }
}
