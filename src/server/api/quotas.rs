//! Counts requests against `request_percentage` (KIP-124) and `controller_mutation_rate` (KIP-599).

use std::cell::Cell;
use std::time::Duration;

use super::code::{self, ApiError};
use super::{Api, Call, Caller};
use crate::cluster::controller::NewTopic;
use crate::security::quota::QuotaType;

fn millis(throttle: Duration) -> i32 {
    throttle.as_millis() as i32
}

impl Api {
    /// Counts a request, and returns its throttle time in milliseconds.
    #[inline]
    pub(super) fn request_throttle(&self, caller: &Caller, client_id: &[u8]) -> i32 {
        if !self.quota_usage.has(QuotaType::Request) {
            return 0;
        }
        millis(caller.quota.on_request(&self.quota_usage, caller.principal(), client_id, self.broker.host.now()))
    }

    /// Prepares [`Self::count_busy_time`] for work that another core has forwarded.
    pub(super) fn on_forwarded(&self, caller: &Caller, client_id: &[u8]) {
        if self.quota_usage.has(QuotaType::Request) {
            caller.quota.on_forwarded(&self.quota_usage, caller.principal(), client_id);
        }
    }

    /// Counts the current poll of the caller's task, which must be about to end.
    #[inline]
    pub fn count_busy_time(&self, caller: &Caller) {
        if self.quota_usage.has(QuotaType::Request) {
            let now = self.broker.host.now();
            caller.quota.on_busy(&self.quota_usage, now, now - self.broker.host.poll_started_at());
        }
    }
}

/// The most that a request is charged if its client leaves before the result is known. No request creates more.
const UNCOUNTED_MAX: usize = 10_000;

/// The partitions that one request may create or delete.
pub struct MutationQuota<'a> {
    call: &'a Call,
    /// `None` if no quota applies.
    left: Cell<Option<f64>>,
    /// Whether the client knows THROTTLING_QUOTA_EXCEEDED. An older one is served, and then muted.
    is_strict: bool,
    /// The partitions that were admitted, until [`Self::count`].
    uncounted: Cell<usize>,
}

impl<'a> MutationQuota<'a> {
    pub fn of(call: &'a Call, is_strict: bool) -> Self {
        let Call { api, caller, client_id, .. } = call;
        let left = caller.quota.mutations_left(&api.quota_usage, caller.principal(), client_id, api.broker.host.now());
        Self { call, left: Cell::new(left), is_strict, uncounted: Cell::new(0) }
    }

    /// Admits a change of about so many `partitions`. As in Kafka, any change is admitted while some burst is left.
    pub fn admit(&self, partitions: usize) -> Result<(), ApiError> {
        match self.left.get() {
            Some(left) if left < 0.0 && self.is_strict && partitions > 0 => Err(ApiError {
                code: code::THROTTLING_QUOTA_EXCEEDED,
                message: Some("the client has exceeded its controller_mutation_rate".into()),
            }),
            left => {
                self.left.set(left.map(|left| left - partitions as f64));
                self.uncounted.update(|before| before.saturating_add(partitions));
                Ok(())
            }
        }
    }

    /// A topic that exists costs nothing, so its client learns that at once.
    pub fn admit_topic(&self, topic: &NewTopic) -> Result<(), ApiError> {
        let partitions = topic.assignments.len().max(topic.partitions.max(1) as usize);
        self.admit(if self.call.api.broker.applied_image().topic(&topic.name).is_some() { 0 } else { partitions })
    }

    /// Counts the partitions of the changes that have succeeded, and returns the throttle time in milliseconds.
    pub fn count(&self, partitions: usize) -> i32 {
        let Call { api, caller, .. } = self.call;
        self.uncounted.set(0);
        millis(caller.quota.on_mutated(&api.quota_usage, api.broker.host.now(), partitions))
    }
}

/// The controller carries a change out even if its client has disconnected.
impl Drop for MutationQuota<'_> {
    fn drop(&mut self) {
        if self.uncounted.get() > 0 {
            self.count(self.uncounted.get().min(UNCOUNTED_MAX));
        }
    }
}
