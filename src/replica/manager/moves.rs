//! Moving replicas between the cores of a node. One core closes the log, and the other opens the same files.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;
use futures_util::StreamExt;

use super::Broker;
use super::replicas::Move;
use crate::replica::partition::Partition;

/// How many logs are closed or opened at once.
const MOVES_MAX: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl Broker {
    /// Ends when the broker stops. A start opens whatever was on its way.
    pub(super) async fn move_replicas(self: Rc<Self>) {
        let (shard, mut failed) = (self.replicas.borrow().shard(), Vec::new());
        while !self.stopping.get() {
            let (changes, mut moves) = (self.changes(), self.replicas.borrow_mut().take_moves());
            moves.append(&mut failed);
            if moves.is_empty() {
                let changed = self.new_image.until(|| self.changes() != changes || self.stopping.get());
                future::or(self.siblings.rung(shard), changed).await;
            } else {
                let _moving = self.moving.lock().await;
                let outcomes =
                    futures_util::stream::iter(moves).map(|each| self.make(each)).buffer_unordered(MOVES_MAX);
                failed = outcomes.filter_map(future::ready).collect().await;
            }
            if !self.stopping.get() && self.replicas.borrow_mut().settle() {
                self.on_change();
            }
            if !failed.is_empty() {
                self.host.sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Gives the move back if it has failed.
    async fn make(&self, planned: Move) -> Option<Move> {
        if self.stopping.get() {
            return None;
        }
        let outcome = match &planned {
            Move::Close(partition) => {
                let closed = partition.release().await.map_err(|error| error.to_string());
                closed.map(|()| self.replicas.borrow_mut().on_closed(partition.log().id()))
            }
            Move::Open(store, spec, progress) => {
                let opened = store.adopt(spec.clone()).await.map_err(|error| error.to_string());
                opened.map(|log| self.replicas.borrow_mut().on_opened(Partition::new(log, progress.clone())))
            }
        };
        let cause = outcome.err()?;
        tracing::warn!("a partition cannot move to another core yet: {cause}");
        Some(planned)
    }
}
