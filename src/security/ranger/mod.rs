//! An authorizer that applies Apache Ranger's policies. `docs/ranger.md` is the operator's view.
//!
//! Shards use only [`Ranger`], which never waits for I/O. All blocking work is in [`RangerWorkers`], for which
//! `cli::serve` provides the threads and the clock.

mod audit;
mod denials;
mod download;
mod engine;
#[cfg(test)]
pub mod fuzz;
mod groups;
mod source;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, RwLock};

use jiff::tz::TimeZone;

use self::audit::{AuditEvent, Recorder};
pub use self::denials::DenialLimiter;
use self::engine::{Engine, LocalSettings};
use self::groups::GroupCache;
pub use self::groups::{GroupLookup, GroupsHandle};
pub use self::source::Refresher;
use super::audit::{AuditCounter, AuditError, AuditQueue, Auditor};
use super::{AccessRequest, Principal, tls};
use crate::config::RangerConfig;
use crate::host::Host;
use crate::model::Timestamp;

/// A decision that began before a schedule's start or end may reach a cache this long after it.
const EDGE_MARGIN_MS: i64 = 1000;

#[derive(Debug, thiserror::Error)]
pub enum RangerError {
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error("cannot keep Ranger's policies in {}: {}", .0.display(), .1)]
    Cache(PathBuf, io::Error),
    #[error("cannot set up TLS for Ranger Admin: {0}")]
    Tls(#[from] tls::SetupError),
    #[error("cannot start a thread for Ranger: {0}")]
    Thread(io::Error),
}

/// The facts about the process that Ranger needs.
pub struct ProcessInfo {
    pub host_name: String,
    pub zone: TimeZone,
    /// Distinguishes this process's audit records from all others.
    pub run_id: u128,
}

pub struct Ranger {
    /// Write-locked only to swap in a fully built engine.
    engine: RwLock<Engine>,
    version: AtomicU64,
    /// `None` if the operating system's groups are not used.
    groups: Option<GroupCache>,
    audit: Option<Arc<AuditQueue<AuditEvent>>>,
}

/// The blocking work that must run on threads outside the shards.
pub struct RangerWorkers {
    pub refresher: Refresher,
    /// Group lookups, each to be passed to [`Ranger::look_up`].
    pub lookups: flume::Receiver<GroupLookup>,
    pub auditor: Option<Auditor<Recorder>>,
}

/// A decision. It stays valid for as long as [`Ranger::version`] has the value that it had before the request.
pub struct AuditedDecision {
    pub is_allowed: bool,
    /// False for a denial that was forced by the limits of [`DenialLimiter`].
    pub is_cacheable: bool,
    audit_counter: Option<Arc<AuditCounter<AuditEvent>>>,
}

impl AuditedDecision {
    /// Counts one access for the audit. Call it for the first use and for each cache hit. It takes no lock and reads no
    /// clock.
    pub fn count(&self) {
        if let Some(audit_counter) = &self.audit_counter {
            audit_counter.count();
        }
    }

    pub fn heap_bytes(&self) -> usize {
        // The two numbers are the counts of the `Arc`.
        self.audit_counter.as_deref().map_or(0, |it| 2 * size_of::<usize>() + size_of_val(it) + it.event.heap_bytes())
    }
}

impl Ranger {
    /// Loads the cache or the policy file. It does not contact Ranger Admin yet.
    pub fn open(config: &RangerConfig, process: ProcessInfo) -> Result<(Arc<Self>, RangerWorkers), RangerError> {
        let auditor =
            config.audit.as_ref().map(|audit| Auditor::open(audit, Recorder::new(config, &process))).transpose()?;
        let audit = auditor.as_ref().map(Auditor::queue);
        let (groups, lookups) = GroupCache::new();
        let engine = Engine::new(LocalSettings { principals: config.principals.clone(), zone: process.zone });
        let groups = config.principals.has_system_groups.then_some(groups);
        let ranger = Arc::new(Self { engine: engine.clone().into(), version: AtomicU64::new(0), groups, audit });
        let refresher = Refresher::open(config, &process.host_name, engine, ranger.clone())?;
        Ok((ranger, RangerWorkers { refresher, lookups, auditor }))
    }

    /// Waits for the groups of a user who has just authenticated. While they are unknown, every deny on a group applies
    /// to the user, and no allow does.
    pub async fn resolve_groups(&self, host: &Host, principal: &Principal) -> Option<GroupsHandle> {
        Some(self.groups.as_ref()?.resolve(host, principal).await)
    }

    /// This audits nothing: see [`AuditedDecision::count`].
    pub fn decide(&self, request: &AccessRequest<'_>, now: Timestamp) -> AuditedDecision {
        self.evaluate(request, false, now)
    }

    /// The decision for one of Kafka's `super.users`, who is allowed everything and audited like any other user.
    pub fn allow_super_user(&self, request: &AccessRequest<'_>, now: Timestamp) -> AuditedDecision {
        self.evaluate(request, true, now)
    }

    /// Increases whenever a decision may have changed.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Call this several times a second, with the time of the previous call.
    pub fn tick(&self, last: Timestamp, now: Timestamp) {
        let engine = self.engine.read().expect("a panic aborts").clone();
        let dropped_unresolved_user = self.groups.as_ref().is_some_and(|groups| groups.sweep(now));
        if dropped_unresolved_user || engine.may_change(Timestamp(last.min(now).0 - EDGE_MARGIN_MS), last.max(now)) {
            self.invalidate_decisions();
        }
    }

    /// Performs one group lookup. `find` returns a user's operating system groups, and may block.
    pub fn look_up(&self, lookup: &GroupLookup, now: Timestamp, find: impl FnOnce(&str) -> io::Result<Vec<String>>) {
        if self.groups.as_ref().is_some_and(|groups| groups.look_up(lookup, now, find)) {
            self.invalidate_decisions();
        }
    }

    fn evaluate(&self, request: &AccessRequest<'_>, is_super_user: bool, now: Timestamp) -> AuditedDecision {
        let groups = self.groups.as_ref().map_or_else(|| Some(Arc::default()), |groups| groups.of(request.principal));
        let evaluation =
            self.engine.read().expect("a panic aborts").decide(request, groups.as_deref(), is_super_user, now);
        let queue = self.audit.as_ref().filter(|_| evaluation.is_audited);
        AuditedDecision {
            is_allowed: evaluation.is_allowed,
            is_cacheable: true,
            audit_counter: queue.map(|queue| AuditCounter::new(queue, AuditEvent::new(request, evaluation))),
        }
    }

    fn install(&self, engine: Engine) {
        // The old engine is freed here, after the lock is released.
        let _old = std::mem::replace(&mut *self.engine.write().expect("a panic aborts"), engine);
        self.invalidate_decisions();
    }

    fn invalidate_decisions(&self) {
        self.version.fetch_add(1, Ordering::Release);
    }
}
