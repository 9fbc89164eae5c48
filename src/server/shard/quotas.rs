//! A shard's part in the node's limits: it admits connections, and keeps its quota usage in step with the metadata and
//! the other shards.

use std::net::SocketAddr;
use std::time::Duration;

use futures_lite::future;

use super::Shard;
use super::connection_table::ConnectionHandle;
use crate::security::quota::ConnectionLimitError;

/// The minimum interval between two reconciliations with the node's usage, however many buckets are urgent.
const RECONCILE_INTERVAL_MIN: Duration = Duration::from_millis(1);

impl Shard {
    pub(super) fn admit(&self, listener: &str, peer: SocketAddr) -> Result<ConnectionHandle, ConnectionLimitError> {
        let permit = self.admissions.admit(&self.api.broker.config, listener, peer.ip().to_canonical())?;
        self.connections.register(permit).ok_or(ConnectionLimitError::Core)
    }

    pub(super) async fn run_quotas(&self) {
        future::zip(self.follow_quotas(), self.reconcile()).await;
    }

    async fn follow_quotas(&self) {
        let (broker, usage) = (&self.api.broker, &self.api.quota_usage);
        loop {
            broker.new_image.until(|| usage.update_quotas(broker.image().quotas())).await;
            self.connections.wake_muted();
        }
    }

    async fn reconcile(&self) {
        let (host, usage) = (self.host(), &self.api.quota_usage);
        loop {
            match usage.next_deadline() {
                Some(deadline) => _ = host.timeout_at(deadline, usage.reconcile_requested.wait()).await,
                None => usage.reconcile_requested.wait().await,
            }
            usage.reconcile(host.now());
            host.sleep(RECONCILE_INTERVAL_MIN).await;
        }
    }
}
