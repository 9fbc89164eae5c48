//! The delay between two attempts to connect to a peer.

use std::time::Duration;

use super::Disconnect;

/// TLS and SASL handshakes are expensive for both ends, and their failure is rarely fixed within milliseconds.
const UNAUTHORIZED_DELAY: Duration = Duration::from_secs(1);

/// An exponential backoff, which starts over after an attempt that lasted longer than the maximum delay.
pub struct ReconnectBackoff {
    min: Duration,
    max: Duration,
    /// Always within `min..=max`.
    next: Duration,
}

impl ReconnectBackoff {
    pub fn new(min: Duration, max: Duration) -> Self {
        Self { min, max, next: min }
    }

    /// The delay after an attempt that ended with `cause`. `lasted` includes the time that it was connected.
    pub fn delay_after(&mut self, lasted: Duration, cause: &Disconnect) -> Duration {
        let delay = match cause {
            Disconnect::Unauthorized(_) => UNAUTHORIZED_DELAY,
            _ if lasted > self.max => Duration::ZERO,
            _ => self.next,
        };
        self.next = (2 * delay).clamp(self.min, self.max);
        delay
    }

    /// Lowers the next delay to at most `limit`.
    pub fn lower_to(&mut self, limit: Duration) {
        self.next = self.next.min(limit).max(self.min);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(attempts: &[(u64, Disconnect)]) -> Vec<u128> {
        let mut backoff = ReconnectBackoff::new(Duration::from_millis(10), Duration::from_millis(50));
        let delay = |(lasted, cause): &(u64, _)| backoff.delay_after(Duration::from_millis(*lasted), cause).as_millis();
        attempts.iter().map(delay).collect()
    }

    #[test]
    fn the_delay_doubles_up_to_the_maximum_and_starts_over_after_a_long_attempt() {
        let attempts = [0, 0, 0, 0, 50, 51, 0].map(|lasted| (lasted, Disconnect::Closed));
        assert_eq!(delays(&attempts), [10, 20, 40, 50, 50, 0, 10]);
    }

    #[test]
    fn failed_authentication_is_retried_slowly_however_long_it_took() {
        let unauthorized = |lasted| (lasted, Disconnect::Unauthorized(String::new()));
        assert_eq!(delays(&[unauthorized(0), unauthorized(5000), (0, Disconnect::Closed)]), [1000, 1000, 50]);
    }
}
