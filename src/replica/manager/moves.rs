//! Moves replicas between the cores of a node. One core closes the log, and the other opens the same files. A move
//! between log dirs ends in the same way.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;
use futures_util::StreamExt;

use super::ReplicaManager;
use super::replicas::Move;
use crate::replica::partition::Partition;
use crate::storage::FutureLog;

/// How many logs are closed or opened at once.
const MOVES_MAX: usize = 8;
const RETRY_BACKOFF: Duration = Duration::from_millis(500);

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
                    self.replicas.borrow_mut().on_opened(spec.id, partition);
                    Ok(())
                }
            },
        };
        let cause = result.err()?;
        tracing::warn!("a partition cannot move to another core or log directory yet: {cause}");
        Some(planned)
    }

    async fn close_replica(&self, partition: &Partition, future: Option<&FutureLog>) -> Result<(), String> {
        let log = partition.log();
        match (partition.release().await, future) {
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
