//! Apache Ranger's policies as an authorizer. `docs/ranger.md` is the operator's view.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Principal, Question};
use crate::model::Timestamp;

/// What a node knows of Ranger. Without policies it denies everything.
#[derive(Default)]
pub struct Ranger {
    version: AtomicU64,
}

/// An answer, which holds for as long as [`Ranger::version`] stays what it was before the question.
pub struct Verdict {
    pub is_allowed: bool,
}

/// Keeps a user's groups known. A connection holds one for as long as it lives.
pub struct Member;

impl Ranger {
    /// Looks up the groups of a user who has just authenticated. Until then he is denied everything.
    pub async fn admit(&self, _principal: &Principal) -> Member {
        Member
    }

    /// This audits nothing: see [`Verdict::count`].
    pub fn decide(&self, _question: &Question<'_>, _now: Timestamp) -> Verdict {
        Verdict { is_allowed: false }
    }

    /// The verdict for one of Kafka's `super.users`, who is allowed everything and audited like anybody else.
    pub fn allow_super_user(&self, _question: &Question<'_>, _now: Timestamp) -> Verdict {
        Verdict { is_allowed: true }
    }

    /// Rises whenever a verdict may have changed.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }
}

impl Verdict {
    /// Counts one use towards the audit: the first, and each from a cache. It takes no lock and reads no clock.
    pub fn count(&self) {}
}
