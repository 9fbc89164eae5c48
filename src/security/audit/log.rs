//! The node's audit log of logins, denials and administrative changes. `docs/audit.md` describes its lines.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Serialize;

use super::{AuditCounter, AuditFormat, AuditQueue, AuditSummary, Auditor, QUEUED_MAX, clip};
use crate::model::NodeId;
use crate::security::{AccessRequest, Principal};

/// Any client can cause a flood of logins and denials. They may fill only this much of the queue, so that no change is
/// dropped for them.
const FLOODED: usize = QUEUED_MAX / 2;
/// With more events waiting, a request keeps only its first change, which bounds their memory.
const LONG_LINES_MAX: usize = 4096;

#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct AuditEvent {
    #[serde(flatten)]
    kind: EventKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    principal: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    delegation_token: bool,
    address: IpAddr,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum EventKind {
    Login { listener: String, mechanism: &'static str },
    FailedLogin { listener: String, reason: String },
    Denial { operation: String, resource_type: String, resource: String },
    Change(ChangeRequest),
}

/// A request that changes the cluster, and what became of it.
#[derive(Default, PartialEq, Eq, Hash, Serialize)]
pub struct ChangeRequest {
    pub request: &'static str,
    pub changes: Vec<String>,
    /// Whether there were more changes than a line holds.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// The names of the response's error codes, or `None` if the client left before it was known.
    pub errors: Option<Vec<&'static str>>,
}

/// The shards' end. It never waits. The default one records nothing.
#[derive(Clone, Default)]
pub struct AuditLog(Option<Arc<AuditQueue<AuditEvent>>>);

impl AuditLog {
    pub fn to(auditor: &Auditor<AuditLogFormat>) -> Self {
        Self(Some(auditor.queue()))
    }

    pub fn is_enabled(&self) -> bool {
        self.0.is_some()
    }

    pub fn on_login(&self, listener: &str, address: IpAddr, principal: &Principal, mechanism: &'static str) {
        self.record(FLOODED, Some(principal), address, || EventKind::Login { listener: listener.into(), mechanism });
    }

    pub fn on_failed_login(&self, listener: &str, address: IpAddr, reason: &dyn std::fmt::Display) {
        let kind = || EventKind::FailedLogin { listener: listener.into(), reason: clip(&reason.to_string()).into() };
        self.record(FLOODED, None, address, kind);
    }

    pub fn on_denial(&self, request: &AccessRequest<'_>) {
        self.record(FLOODED, Some(request.principal), request.address, || EventKind::Denial {
            operation: format!("{:?}", request.operation),
            resource_type: format!("{:?}", request.kind),
            resource: clip(request.name).into(),
        });
    }

    pub fn on_change(&self, principal: &Principal, address: IpAddr, mut change: ChangeRequest) {
        if self.0.as_ref().is_some_and(|queue| queue.len() > LONG_LINES_MAX) && change.changes.len() > 1 {
            (change.changes, change.truncated) = (change.changes[..1].into(), true);
        }
        let is_denied = change.errors.iter().flatten().any(|error| error.ends_with("AUTHORIZATION_FAILED"));
        self.record(if is_denied { FLOODED } else { QUEUED_MAX }, Some(principal), address, || {
            EventKind::Change(change)
        });
    }

    fn record(
        &self,
        queued_max: usize,
        principal: Option<&Principal>,
        address: IpAddr,
        kind: impl FnOnce() -> EventKind,
    ) {
        let Some(queue) = &self.0 else { return };
        if queue.len() >= queued_max {
            queue.dropped.fetch_add(1, Ordering::Relaxed);
            return;
        }
        let (delegation_token, principal) =
            (principal.is_some_and(Principal::is_delegated), principal.map(|it| clip(it.as_str()).into()));
        AuditCounter::new(queue, AuditEvent { kind: kind(), principal, delegation_token, address }).count();
    }
}

/// One JSON object for each line.
pub struct AuditLogFormat(pub NodeId);

impl AuditFormat for AuditLogFormat {
    const NAME: &str = "the audit log";
    type Event = AuditEvent;

    fn line(&mut self, event: &AuditEvent, summary: &AuditSummary) -> Vec<u8> {
        #[derive(Serialize)]
        struct Line<'a> {
            time: String,
            node: i32,
            #[serde(flatten)]
            event: &'a AuditEvent,
            count: u64,
        }
        let time = format!("{:.3}", jiff::Timestamp::from_millisecond(summary.first.0).unwrap_or_default());
        serde_json::to_vec(&Line { time, node: self.0.0, event, count: summary.count })
            .expect("strings and numbers are JSON")
    }
}
