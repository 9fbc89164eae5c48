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
        let (broker, usage, address) = (&self.api.broker, &self.api.quota_usage, peer.ip().to_canonical());
        let (now, burst) = (|| usage.clock(broker.host.now()), broker.config.quotas.burst());
        let is_exceeded = |&rate: &f64| !self.admissions.rates.admit(address, rate, burst, now());
        if let Some(rate) = usage.connection_rate(address).filter(is_exceeded) {
            return Err(ConnectionLimitError::AddressRate(rate as u32));
        }
        let permit = self.admissions.admit(&broker.config, &broker.security.connection_limits(), listener, address)?;
        tracing::debug!("{peer} has connected to {listener}");
        self.connections.register(permit).ok_or(ConnectionLimitError::Core)
    }

    /// Counts an accepted connection, and waits until the next may be accepted. Meanwhile the kernel queues them.
    pub(super) async fn limit_accept_rate(&self, listener: &str) {
        let (broker, now) = (&self.api.broker, self.api.quota_usage.clock(self.host().now()));
        let limits = broker.security.connection_limits();
        let delay = self.admissions.rates.on_accepted(&broker.config, &limits, listener, now);
        if !delay.is_zero() {
            self.warn(format_args!("new connections to {listener} are delayed by max.connection.creation.rate"));
            self.host().sleep(delay).await;
        }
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
