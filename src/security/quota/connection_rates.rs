//! The rates at which a node accepts connections: `max.connection.creation.rate` (KIP-612), and the quotas of addresses.

use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use super::node_usage::Nanos;
use crate::config::{Config, ConnectionLimits};
use crate::model::Map;

/// The most addresses whose usage is kept. Further ones are counted together, until others have paid theirs off.
const ADDRESSES_MAX: usize = 16_384;
const SWEEP_INTERVAL: Nanos = 1_000_000_000;

/// Its lock is taken only when a connection opens and a rate applies to it.
#[derive(Default)]
pub struct ConnectionRates(Mutex<Usage>);

#[derive(Default)]
struct Usage {
    node: PaidUntil,
    listeners: Map<String, PaidUntil>,
    addresses: Map<IpAddr, PaidUntil>,
    overflow: PaidUntil,
    next_sweep: Nanos,
}

/// The time until which the connections so far use up a rate.
#[derive(Clone, Copy, Default)]
struct PaidUntil(Nanos);

impl PaidUntil {
    /// Counts a connection, and returns by how much that exceeds the burst.
    fn count(&mut self, now: Nanos, rate: f64, burst: Duration) -> Duration {
        self.0 = self.0.max(now).saturating_add((1e9 / rate) as Nanos);
        Duration::from_nanos(self.0 - now).saturating_sub(burst)
    }
}

impl ConnectionRates {
    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.0.lock().expect("a panic aborts")
    }

    /// Counts an accepted connection, and returns how long its port must wait before it accepts the next. As with
    /// `max.connections`, the node's rate exempts the inter-broker listener if there are others.
    pub fn on_accepted(&self, config: &Config, limits: &ConnectionLimits, listener: &str, now: Nanos) -> Duration {
        let is_exempt = listener == config.cluster.inter_broker_listener && config.listeners.len() > 1;
        let rates = [limits.node.rate().filter(|_| !is_exempt), limits.of_listener(listener).rate()];
        if rates == [None; 2] {
            return Duration::ZERO;
        }
        let Usage { node, listeners, .. } = &mut *self.usage();
        let counted = rates.into_iter().zip([node, listeners.entry(listener.into()).or_default()]);
        let delays = counted.filter_map(|(rate, paid)| Some(paid.count(now, rate?, config.quotas.burst())));
        delays.max().unwrap_or_default()
    }

    /// Whether the address is within its `rate`. A rejected connection is not counted.
    pub fn admit(&self, address: IpAddr, rate: f64, burst: Duration, now: Nanos) -> bool {
        let Usage { addresses, overflow, next_sweep, .. } = &mut *self.usage();
        if now >= *next_sweep {
            *next_sweep = now + SWEEP_INTERVAL;
            addresses.retain(|_, paid| paid.0 > now);
        }
        let has_room = addresses.len() < ADDRESSES_MAX || addresses.contains_key(&address);
        let paid = if has_room { addresses.entry(address).or_default() } else { overflow };
        let mut after = *paid;
        let is_admitted = after.count(now, rate, burst).is_zero();
        if is_admitted {
            *paid = after;
        }
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_beyond_the_limit_share_one_rate_until_there_is_room() {
        let rates = ConnectionRates::default();
        let admit =
            |number: usize, now| rates.admit((number as u32).to_be_bytes().into(), 1.0, Duration::from_secs(1), now);
        assert!((0..=ADDRESSES_MAX).all(|number| admit(number, 0)));
        assert!(!admit(0, 0) && !admit(ADDRESSES_MAX + 1, 0));
        assert_eq!(rates.usage().addresses.len(), ADDRESSES_MAX);
        assert!((1..4).all(|number| admit(ADDRESSES_MAX + number, SWEEP_INTERVAL)));
    }
}
