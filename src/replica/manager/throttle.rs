//! Limits the rate at which a node sends and receives the batches of throttled replicas. Kafka's counterpart is
//! `ReplicationQuotaManager`.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use crate::model::Timestamp;

/// A throttled sender rechecks at least this often, so that a new rate or a clock step takes effect.
const DELAY_MAX: Duration = Duration::from_millis(250);
/// Caps the debt that a backward clock step or one large batch can cause.
const DEBT_MAX_MS: i64 = 60_000;

#[derive(Clone, Copy)]
pub enum ThrottleDirection {
    Sending,
    Receiving,
    /// From one of the node's log dirs to another.
    BetweenLogDirs,
}

#[derive(Default)]
pub struct ReplicationThrottle {
    /// For each direction, the time in microseconds until which the bytes so far consume the rate.
    busy_until: [AtomicI64; 3],
}

impl ReplicationThrottle {
    pub fn record(&self, direction: ThrottleDirection, now: Timestamp, bytes: usize, rate: u64) {
        let (now, cost) = (now.0 * 1000, (bytes as u64 * 1_000_000 / rate.max(1)) as i64);
        let charge = |until: i64| Some((until.max(now) + cost).min(now + DEBT_MAX_MS * 1000));
        let _ = self.busy_until[direction as usize].fetch_update(Ordering::Relaxed, Ordering::Relaxed, charge);
    }

    /// Returns `None` if more may be transferred now.
    pub fn delay(&self, direction: ThrottleDirection, now: Timestamp) -> Option<Duration> {
        let limit = (now.0 + DEBT_MAX_MS) * 1000;
        let until = self.busy_until[direction as usize].fetch_min(limit, Ordering::Relaxed);
        Some(Timestamp(until / 1000).since(now).min(DELAY_MAX)).filter(|delay| !delay.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use super::ThrottleDirection::{Receiving, Sending};
    use super::*;

    #[test]
    fn bytes_delay_their_own_direction_until_the_rate_has_paid_for_them() {
        let throttle = ReplicationThrottle::default();
        throttle.record(Sending, Timestamp(1000), 100, 1000);
        assert_eq!(throttle.delay(Sending, Timestamp(1040)), Some(Duration::from_millis(60)));
        assert_eq!(throttle.delay(Receiving, Timestamp(1040)), None);
        assert_eq!(throttle.delay(Sending, Timestamp(1100)), None);
    }
}
