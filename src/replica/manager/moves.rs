//! Moves replicas between the cores of a node. One core closes the log, and the other opens the same files.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;
use futures_util::StreamExt;

use super::ReplicaManager;
use super::replicas::Move;
use crate::replica::partition::Partition;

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
            Move::Close(partition) => {
                let closed = partition.release().await.map_err(|error| error.to_string());
                closed.map(|()| self.replicas.borrow_mut().on_closed(partition.log().id()))
            }
            Move::Open(log_dir, spec, replica) => {
                let opened = log_dir.adopt(spec.clone()).await.map_err(|error| error.to_string());
                opened.map(|log| self.replicas.borrow_mut().on_opened(Partition::new(log, replica.clone())))
            }
        };
        let cause = result.err()?;
        tracing::warn!("a partition cannot move to another core yet: {cause}");
        Some(planned)
    }
}
