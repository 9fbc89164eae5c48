//! The one place that says whether somebody may do something: by Kafka's ACLs, by Ranger's policies, or always.

use std::sync::Arc;
use std::time::Duration;

use super::acl::Acls;
use super::ranger::{self, Denials, Member, Ranger};
use super::{Principal, Question};
use crate::config::{AuthorizerClass, AuthorizerConfig, Config};
use crate::host::Host;
use crate::model::Timestamp;

/// How often a right is checked that is used without requests.
const REVIEW_PAUSE: Duration = Duration::from_secs(1);

pub struct Authorizer {
    config: AuthorizerConfig,
    /// It is there exactly if the class is Ranger's.
    ranger: Option<Arc<Ranger>>,
}

/// It holds until the ACLs or [`Authorizer::version`] change.
pub enum Verdict {
    Plain(bool),
    Audited(ranger::Verdict),
}

impl Verdict {
    /// This is not audited.
    pub fn is_allowed(&self) -> bool {
        match self {
            Self::Plain(is_allowed) => *is_allowed,
            Self::Audited(verdict) => verdict.is_allowed,
        }
    }

    /// What it takes beyond its own size, or `None` if it must not be kept.
    pub fn bytes_to_keep(&self) -> Option<usize> {
        match self {
            Self::Plain(_) => Some(0),
            Self::Audited(verdict) => verdict.is_reusable.then(|| verdict.heap_bytes()),
        }
    }

    /// Whether it allows. Each call counts as one access in Ranger's audit.
    pub fn apply(&self) -> bool {
        match self {
            Self::Plain(is_allowed) => *is_allowed,
            Self::Audited(verdict) => {
                verdict.count();
                verdict.is_allowed
            }
        }
    }
}

impl Authorizer {
    pub fn new(config: &Config, ranger: Option<Arc<Ranger>>) -> Self {
        assert_eq!(ranger.is_some(), config.authorizer.class == Some(AuthorizerClass::Ranger));
        Self { config: config.authorizer.clone(), ranger }
    }

    /// To be awaited after authentication and before the first question. The connection keeps the result.
    pub async fn admit(&self, host: &Host, principal: &Principal) -> Option<Member> {
        // No group can deny a super user, and a directory that hangs must not hold up the other nodes.
        self.ranger.as_ref().filter(|_| !self.is_above_the_rules(principal))?.admit(host, principal).await
    }

    /// Rises whenever a verdict may have changed for another reason than the ACLs.
    pub fn version(&self) -> u64 {
        self.ranger.as_deref().map_or(0, Ranger::version)
    }

    pub fn allows(&self, acls: &Acls, question: &Question<'_>, now: Timestamp) -> bool {
        self.decide(acls, question, now).apply()
    }

    pub fn decide(&self, acls: &Acls, question: &Question<'_>, now: Timestamp) -> Verdict {
        let is_above = self.is_above_the_rules(question.principal);
        match &self.ranger {
            Some(ranger) if is_above => Verdict::Audited(ranger.allow_super_user(question, now)),
            Some(ranger) => Verdict::Audited(ranger.decide(question, now)),
            None => Verdict::Plain(is_above || acls.judge(question).unwrap_or(self.config.allows_uncovered)),
        }
    }

    /// For a name that a client has chosen. ACLs need no limits, because their index is fast and they have no audit.
    pub fn decide_within(
        &self,
        denials: &mut Denials,
        acls: &Acls,
        question: &Question<'_>,
        now: Timestamp,
    ) -> Verdict {
        match self.ranger.as_ref().filter(|_| !self.is_above_the_rules(question.principal)) {
            Some(ranger) => Verdict::Audited(denials.decide(ranger, question, now)),
            None => self.decide(acls, question, now),
        }
    }

    /// Whether it is allowed only because no ACL covers the resource.
    pub fn allows_by_default(&self, acls: &Acls, question: &Question<'_>) -> bool {
        self.config.allows_uncovered
            && self.ranger.is_none()
            && !self.is_above_the_rules(question.principal)
            && acls.judge(question).is_none()
    }

    /// Completes soon after `has_right` has turned false, which for a super user it cannot.
    pub async fn until_revoked(&self, host: &Host, principal: &Principal, has_right: impl Fn() -> bool) {
        if self.is_above_the_rules(principal) {
            return std::future::pending().await;
        }
        let _member = self.admit(host, principal).await;
        loop {
            host.sleep(REVIEW_PAUSE).await;
            if !has_right() {
                return;
            }
        }
    }

    /// Whether it is allowed on any resource of the question's kind. Ranger's plugin never says so.
    pub fn allows_on_some(&self, acls: &Acls, question: &Question<'_>) -> bool {
        // No ACL has the empty name, so it stands for all the names that only a wildcard covers.
        let is_open = || self.config.allows_uncovered && acls.judge(&Question { name: "", ..*question }).is_none();
        self.is_above_the_rules(question.principal)
            || (self.ranger.is_none() && (is_open() || acls.allow_some(question)))
    }

    fn is_above_the_rules(&self, principal: &Principal) -> bool {
        self.config.class.is_none() || self.config.super_users.contains(principal.as_str())
    }
}
