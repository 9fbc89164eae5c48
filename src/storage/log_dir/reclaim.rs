//! Gives preallocated space back when the disk is full, so that no write is refused while any shard still holds some.

use std::io;
use std::path::PathBuf;
use std::rc::Weak;
use std::time::Duration;

use futures_lite::future;
use futures_util::future::join_all;

use super::LogDir;
use crate::host::mailbox::{self, Receiver, Sender};
use crate::storage::{for_each_concurrent, log};

/// How long a write waits for all log dirs to respond, before it tries again anyway.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a log dir waits for logs that are busy, and how often it checks them.
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);
const BUSY_BACKOFF: Duration = Duration::from_millis(10);
/// Another log dir with more free space than this is not on the full file system.
const NEARLY_FULL_BYTES: u64 = 256 << 20;

pub struct ReclaimRequest {
    full_log_dir: PathBuf,
    /// Dropped when the request has been handled.
    _done: Sender<()>,
}

impl LogDir {
    /// Asks every log dir of every shard to release its preallocation, and waits for them. Not cancel-safe.
    pub(in crate::storage) async fn reclaim_space(&self) {
        let ask = async |reclaimer: Sender<ReclaimRequest>| {
            let (done, response) = mailbox::queue(1);
            _ = reclaimer.send(ReclaimRequest { full_log_dir: self.path.clone(), _done: done }).await;
            _ = response.receive().await;
        };
        let ask_all = async {
            let (host, reclaimers) = (&self.resources.host, self.resources.owners.reclaimers());
            host.timeout_at(host.now() + RESPONSE_TIMEOUT, join_all(reclaimers.into_iter().map(ask))).await;
            Ok(())
        };
        _ = self.reclaiming.run_or_join(ask_all).await;
    }

    /// While this is true, each write releases its log's preallocation.
    pub(in crate::storage) fn is_releasing_space(&self) -> bool {
        self.is_releasing_space.get()
    }

    pub(super) async fn serve_reclaims(&self, requests: Receiver<ReclaimRequest>) {
        let stopped = async || {
            self.stop_requested.until(|| self.is_stopping()).await;
            None
        };
        while let Some(request) = future::or(stopped(), async { requests.receive().await.ok() }).await {
            let is_nearly_full = |space: io::Result<_>| space.is_ok_and(|(_, free)| free < NEARLY_FULL_BYTES);
            if request.full_log_dir == self.path || is_nearly_full(self.resources.host.disk().space(&self.path).await) {
                self.release_preallocation().await;
            }
        }
    }

    /// It waits for no log's lock, because the holder may be waiting for this.
    async fn release_preallocation(&self) {
        let (host, mut logs) =
            (&self.resources.host, Vec::from_iter(self.manifest.borrow().values().filter_map(Weak::upgrade)));
        let deadline = host.now() + BUSY_TIMEOUT;
        self.is_releasing_space.set(true);
        loop {
            let result = for_each_concurrent(&logs, async |log| log::release_unless_busy(log).await).await;
            logs.retain(|log| log::has_spare_blocks(log));
            if logs.is_empty() || result.is_err() || self.is_due(Some(deadline)) {
                return self.is_releasing_space.set(false);
            }
            host.sleep(BUSY_BACKOFF).await;
        }
    }
}
