//! Keeps background work to half of the time, so that the disk and the CPU are often free when a request comes.

use std::time::Duration;

use crate::host::{Haste, Host, Instant};

/// A step that took longer has mostly waited for others.
const REST_MAX: Duration = Duration::from_millis(2);

pub struct Pacer {
    host: Host,
    pub haste: Haste,
    since: Instant,
}

impl Pacer {
    pub fn new(host: &Host, haste: Haste) -> Self {
        Self { host: host.clone(), haste, since: host.now() }
    }

    /// Rests for as long as the step since the last rest took.
    pub async fn rest(&mut self) {
        if self.haste == Haste::Gentle {
            self.host.sleep((self.host.now() - self.since).min(REST_MAX)).await;
        }
        self.since = self.host.now();
    }
}
