//! Frees memory that others need: the cache shrinks, slow readers release their records, and as a last resort stalled
//! connections are closed.

use std::time::Duration;

use super::connection_table::STALL_TIMEOUT;
use super::{Shard, TICK};
use crate::metrics;

/// While fetches wait for memory, a response may keep its records for this long.
const RECORDS_HOLD_MAX: Duration = Duration::from_millis(100);

impl Shard {
    /// Never completes.
    pub(super) async fn shrink_cache_on_demand(&self) {
        let (broker, pools) = (&self.api.broker, self.api.broker.memory());
        loop {
            pools.until_cache_too_large().await;
            broker.shrink_cache();
        }
    }

    /// Never completes.
    pub(super) async fn release_records_on_demand(&self) {
        loop {
            self.api.records.until_waiters().await;
            self.connections.release_records(self.host().now(), RECORDS_HOLD_MAX);
            self.host().sleep(RECORDS_HOLD_MAX / 4).await;
            self.api.records.wake_if_room();
        }
    }

    /// Called on each tick of the connection table.
    pub(super) fn relieve_memory_pressure(&self) {
        let (api, connections) = (&self.api, &self.connections);
        // Before anyone has to wait, because responses get smaller as the budget fills.
        if api.records.room() < api.records.used() {
            connections.release_records(self.host().now(), TICK);
        }
        let mut closed = 0;
        if self.receive_pool.has_waiters() {
            // However little a stalled request holds, it may be the one that is allowed to exceed the budget.
            closed += connections.evict_stalled(0, |usage| usage.request_bytes.get());
        }
        if api.replies.has_waiters() && api.replies.is_exhausted() {
            // If clients that make progress hold nearly all of it, closing a few long polls and joins would not help.
            closed += connections.evict_stalled(api.replies.used() / 8, |usage| usage.response_bytes.get());
        }
        if closed > 0 {
            metrics::with(|meters| meters.evicted_connections.add(closed));
            self.warn(format_args!(
                "connections that have made no progress for {STALL_TIMEOUT:?} are closed, because other clients wait \
                 for their memory; core.memory.bytes sets how much a core has"
            ));
        }
        self.receive_pool.wake_waiters();
        api.replies.wake_if_room();
    }
}
