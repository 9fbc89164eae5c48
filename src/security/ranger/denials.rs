//! Limits what one connection's denied requests cost the shard and the audit, since any client can cause denials.

use std::sync::Arc;
use std::time::Duration;

use super::audit::AuditEvent;
use super::engine::Evaluation;
use super::{AuditedDecision, Ranger};
use crate::model::Timestamp;
use crate::security::audit::AuditCounter;
use crate::security::{AccessRequest, Operation, ResourceType};

/// Once a request reaches either limit, its remaining resources are denied without evaluating policies.
pub(super) const IN_REQUEST_MAX: usize = 1000;
pub(super) const NAME_BYTES_IN_REQUEST_MAX: usize = 128 << 10;
/// The most denials per interval that are audited by resource name. The rest are audited under [`UNNAMED`].
pub(super) const NAMED_MAX: usize = 100;
const INTERVAL: Duration = Duration::from_secs(5);
const UNNAMED: &str = "(too many to name)";

type Counter = Arc<AuditCounter<AuditEvent>>;

#[derive(Default)]
pub struct DenialLimiter {
    in_request: usize,
    name_bytes_in_request: usize,
    interval_start: Timestamp,
    named: usize,
    unnamed: Vec<((Operation, ResourceType), Counter)>,
}

impl DenialLimiter {
    pub fn begin_request(&mut self) {
        (self.in_request, self.name_bytes_in_request) = (0, 0);
    }

    /// As [`Ranger::decide`], within the limits.
    pub fn decide(&mut self, ranger: &Ranger, request: &AccessRequest<'_>, now: Timestamp) -> AuditedDecision {
        if self.in_request >= IN_REQUEST_MAX || self.name_bytes_in_request >= NAME_BYTES_IN_REQUEST_MAX {
            return self.deny_unnamed(ranger, request);
        }
        let decision = ranger.decide(request, now);
        if decision.is_allowed {
            return decision;
        }
        self.in_request += 1;
        self.name_bytes_in_request += request.name.len();
        if decision.audit_counter.is_none() || self.take_name(now) {
            decision
        } else {
            self.deny_unnamed(ranger, request)
        }
    }

    fn take_name(&mut self, now: Timestamp) -> bool {
        if now < self.interval_start || now.since(self.interval_start) >= INTERVAL {
            (self.interval_start, self.named) = (now, 0);
        }
        self.named += 1;
        self.named <= NAMED_MAX
    }

    fn deny_unnamed(&mut self, ranger: &Ranger, request: &AccessRequest<'_>) -> AuditedDecision {
        let key = (request.operation, request.kind);
        let counter = ranger.audit.as_ref().map(|queue| {
            let index = self.unnamed.iter().position(|(other, _)| *other == key).unwrap_or_else(|| {
                let counter = AuditCounter::new(
                    queue,
                    AuditEvent::new(&AccessRequest { name: UNNAMED, ..*request }, Evaluation::default()),
                );
                self.unnamed.push((key, counter));
                self.unnamed.len() - 1
            });
            self.unnamed[index].1.clone()
        });
        AuditedDecision { is_allowed: false, is_cacheable: false, audit_counter: counter }
    }
}
