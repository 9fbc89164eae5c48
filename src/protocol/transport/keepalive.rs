//! Detects a peer that has stopped responding, such as a machine that lost power. TCP can take minutes to notice.

use std::time::Duration;

use super::Disconnect;

/// Between brokers, each end sends something at least this often.
pub const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);

/// The timeouts are checked once per interval, so they fire up to one interval late.
#[derive(Clone, Copy)]
pub struct KeepaliveConfig {
    pub interval: Duration,
    /// How long the peer may send nothing, unless it is allowed to be idle.
    pub idle_timeout: Duration,
    /// How long the peer may send nothing once a response is expected.
    pub response_timeout: Duration,
}

impl KeepaliveConfig {
    pub const BETWEEN_BROKERS: Self = Self {
        interval: KEEPALIVE_INTERVAL,
        idle_timeout: KEEPALIVE_INTERVAL.saturating_mul(4),
        response_timeout: KEEPALIVE_INTERVAL.saturating_mul(4),
    };
}

/// Measures silence in whole intervals, so that receiving needs no clock reading.
pub(super) struct Keepalive {
    config: KeepaliveConfig,
    /// The intervals that have ended since the peer's last byte.
    silent: u32,
    /// The intervals that have ended since a response was first expected, with no byte from the peer.
    unanswered: Option<u32>,
    may_idle: bool,
}

impl Keepalive {
    pub fn new(config: KeepaliveConfig) -> Self {
        Self { config, silent: 0, unanswered: None, may_idle: false }
    }

    pub fn interval(&self) -> Duration {
        self.config.interval
    }

    pub fn reset(&mut self) {
        (self.silent, self.unanswered) = (0, None);
    }

    pub fn expect_response(&mut self) {
        self.unanswered.get_or_insert(0);
    }

    pub fn allow_idle(&mut self, may_idle: bool) {
        self.may_idle = may_idle;
    }

    pub fn on_interval(&mut self) -> Result<(), Disconnect> {
        self.silent = self.silent.saturating_add(1);
        self.unanswered = self.unanswered.map(|intervals| intervals + 1);
        // The silence may have begun at the very end of its first interval, so that one does not count.
        let exceeds = |intervals: u32, timeout| self.config.interval.saturating_mul(intervals - 1) >= timeout;
        let is_idle = !self.may_idle && exceeds(self.silent, self.config.idle_timeout);
        let is_unanswered = self.unanswered.is_some_and(|intervals| exceeds(intervals, self.config.response_timeout));
        if is_idle || is_unanswered { Err(Disconnect::TimedOut) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many more intervals the connection survives, up to 100.
    fn survives(keepalive: &mut Keepalive) -> usize {
        (0..100).take_while(|_| keepalive.on_interval().is_ok()).count()
    }

    #[test]
    fn a_broker_times_out_at_the_fifth_interval_after_its_last_byte() {
        let mut keepalive = Keepalive::new(KeepaliveConfig::BETWEEN_BROKERS);
        keepalive.on_interval().unwrap();
        keepalive.reset();
        assert_eq!(survives(&mut keepalive), 4);
    }

    #[test]
    fn a_peer_that_may_be_idle_times_out_only_from_the_first_unanswered_request() {
        let config = KeepaliveConfig { response_timeout: 2 * KEEPALIVE_INTERVAL, ..KeepaliveConfig::BETWEEN_BROKERS };
        let mut keepalive = Keepalive::new(config);
        keepalive.allow_idle(true);
        assert_eq!(survives(&mut keepalive), 100);
        keepalive.expect_response();
        keepalive.on_interval().unwrap();
        keepalive.expect_response();
        assert_eq!(survives(&mut keepalive), 1);
    }
}
