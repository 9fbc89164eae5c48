//! Apache Ranger's policies as an authorizer. `docs/ranger.md` is the operator's view.
//!
//! Shards use [`Ranger`] alone, which never waits for I/O. All that blocks is in the [`Duties`], for which `runtime`
//! has threads and the clock.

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

pub use self::audit::Auditor;
use self::audit::Tally;
pub use self::denials::Denials;
use self::engine::{Engine, Local};
use self::groups::Groups;
pub use self::groups::{Lookup, Member};
pub use self::source::Refresher;
use super::{Principal, Question, tls};
use crate::config::RangerConfig;
use crate::host::Host;
use crate::model::Timestamp;

/// A verdict that was begun before the edge of a schedule may reach a cache this much after it.
const EDGE_MARGIN_MS: i64 = 1000;

#[derive(Debug, thiserror::Error)]
pub enum RangerError {
    #[error("cannot write Ranger's audit to {}: {}", .0.display(), .1)]
    Audit(PathBuf, io::Error),
    #[error("cannot keep Ranger's policies in {}: {}", .0.display(), .1)]
    Cache(PathBuf, io::Error),
    #[error("cannot use TLS towards Ranger Admin: {0}")]
    Tls(#[from] tls::SetupError),
    #[error("cannot start a thread for Ranger: {0}")]
    Thread(io::Error),
}

/// What Ranger needs to know of the process.
pub struct Whereabouts {
    pub host_name: String,
    pub zone: TimeZone,
    /// Sets this run's audit records apart from all others.
    pub run: u128,
}

pub struct Ranger {
    /// Written only to swap in one that is ready.
    engine: RwLock<Engine>,
    version: AtomicU64,
    /// `None` if the operating system's do not count.
    groups: Option<Groups>,
    audit: Option<Arc<audit::Queue>>,
}

/// The work that must go on beside the shards.
pub struct Duties {
    pub refresher: Refresher,
    /// Each is for [`Ranger::look_up`].
    pub lookups: flume::Receiver<Lookup>,
    pub auditor: Option<Auditor>,
}

/// An answer, which holds for as long as [`Ranger::version`] stays what it was before the question.
pub struct Verdict {
    pub is_allowed: bool,
    /// False for one that is owed to the limits of [`Denials`].
    pub is_reusable: bool,
    tally: Option<Arc<Tally>>,
}

impl Verdict {
    /// Counts one use towards the audit: the first, and each from a cache. It takes no lock and reads no clock.
    pub fn count(&self) {
        if let Some(tally) = &self.tally {
            tally.count();
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.tally.as_deref().map_or(0, Tally::bytes)
    }
}

impl Ranger {
    /// It reads the cache or the policy file, and does not ask Admin yet.
    pub fn open(config: &RangerConfig, whereabouts: Whereabouts) -> Result<(Arc<Self>, Duties), RangerError> {
        let auditing = config.audit.as_ref().map(|audit| Auditor::open(audit, config, &whereabouts)).transpose()?;
        let (audit, auditor) = auditing.unzip();
        let (groups, lookups) = Groups::new();
        let engine = Engine::new(Local { people: config.people.clone(), zone: whereabouts.zone });
        let groups = config.people.has_system_groups.then_some(groups);
        let ranger = Arc::new(Self { engine: engine.clone().into(), version: AtomicU64::new(0), groups, audit });
        let refresher = Refresher::open(config, &whereabouts.host_name, engine, ranger.clone())?;
        Ok((ranger, Duties { refresher, lookups, auditor }))
    }

    /// Waits for the groups of a user who has just authenticated. While they are unknown, every deny on a group
    /// applies to him, and no allow.
    pub async fn admit(&self, host: &Host, principal: &Principal) -> Option<Member> {
        Some(self.groups.as_ref()?.admit(host, principal).await)
    }

    /// This audits nothing: see [`Verdict::count`].
    pub fn decide(&self, question: &Question<'_>, now: Timestamp) -> Verdict {
        self.verdict(question, false, now)
    }

    /// The verdict for one of Kafka's `super.users`, who is allowed everything and audited like anybody else.
    pub fn allow_super_user(&self, question: &Question<'_>, now: Timestamp) -> Verdict {
        self.verdict(question, true, now)
    }

    /// Rises whenever a verdict may have changed.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// To be called several times a second, with the time of the last call.
    pub fn tick(&self, last: Timestamp, now: Timestamp) {
        let engine = self.engine.read().expect("a panic aborts").clone();
        let has_lost_a_doubt = self.groups.as_ref().is_some_and(|groups| groups.sweep(now));
        if has_lost_a_doubt || engine.may_change(Timestamp(last.min(now).0 - EDGE_MARGIN_MS), last.max(now)) {
            self.void_verdicts();
        }
    }

    /// `find` gives the operating system's groups of a user, and may block.
    pub fn look_up(&self, lookup: &Lookup, now: Timestamp, find: impl FnOnce(&str) -> io::Result<Vec<String>>) {
        if self.groups.as_ref().is_some_and(|groups| groups.look_up(lookup, now, find)) {
            self.void_verdicts();
        }
    }

    fn verdict(&self, question: &Question<'_>, is_super_user: bool, now: Timestamp) -> Verdict {
        let groups = self.groups.as_ref().map_or_else(|| Some(Arc::default()), |groups| groups.of(question.principal));
        let decision =
            self.engine.read().expect("a panic aborts").decide(question, groups.as_deref(), is_super_user, now);
        let queue = self.audit.as_ref().filter(|_| decision.is_audited);
        Verdict {
            is_allowed: decision.is_allowed,
            is_reusable: true,
            tally: queue.map(|queue| Tally::new(queue, question, decision)),
        }
    }

    fn enforce(&self, engine: Engine) {
        // The old one is freed here, after the lock.
        let _old = std::mem::replace(&mut *self.engine.write().expect("a panic aborts"), engine);
        self.void_verdicts();
    }

    fn void_verdicts(&self) {
        self.version.fetch_add(1, Ordering::Release);
    }
}
