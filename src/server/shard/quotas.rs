//! A shard's part in the node's limits: it admits connections, and keeps its meter in step with the metadata and with
//! the other shards.

use std::net::SocketAddr;
use std::time::Duration;

use futures_lite::future;

use super::Shard;
use super::roster::Seat;
use crate::security::quota::Crowded;

/// The least time between two visits to the ledger, however many accounts are urgent.
const REST: Duration = Duration::from_millis(1);

impl Shard {
    pub(super) fn admit(&self, listener: &str, peer: SocketAddr) -> Result<Seat, Crowded> {
        let pass = self.admissions.admit(&self.api.broker.config, listener, peer.ip().to_canonical())?;
        self.roster.seat(pass).ok_or(Crowded::Core)
    }

    pub(super) async fn keep_accounts(&self) {
        future::zip(self.follow_quotas(), self.reconcile()).await;
    }

    async fn follow_quotas(&self) {
        let (broker, meter) = (&self.api.broker, &self.api.meter);
        loop {
            broker.new_image.until(|| meter.follow(broker.image().quotas())).await;
            self.roster.rouse_muted();
        }
    }

    async fn reconcile(&self) {
        let (host, meter) = (self.host(), &self.api.meter);
        loop {
            match meter.next_deadline() {
                Some(deadline) => _ = host.until(deadline, meter.urgency.wait()).await,
                None => meter.urgency.wait().await,
            }
            meter.reconcile(host.now());
            host.sleep(REST).await;
        }
    }
}
