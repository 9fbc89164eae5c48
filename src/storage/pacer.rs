//! Limits background work to a 50% duty cycle, so that the disk and the CPU are often free when a request arrives.

use std::time::Duration;

use crate::host::{Host, Instant, Priority};

/// Caps the pause, because a step that took longer spent most of its time waiting for other work.
const SLEEP_MAX: Duration = Duration::from_millis(2);

pub struct Pacer {
    host: Host,
    pub priority: Priority,
    since: Instant,
}

impl Pacer {
    pub fn new(host: &Host, priority: Priority) -> Self {
        Self { host: host.clone(), priority, since: host.now() }
    }

    /// At idle priority, sleeps for as long as the work since the last pause took.
    pub async fn pause(&mut self) {
        if self.priority == Priority::Idle {
            self.host.sleep((self.host.now() - self.since).min(SLEEP_MAX)).await;
        }
        self.since = self.host.now();
    }
}
