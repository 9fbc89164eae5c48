//! Makes every authorization decision: by Kafka's ACLs, by Ranger's policies, or by allowing everything.

use std::sync::Arc;
use std::time::Duration;

use super::acl::Acls;
use super::ranger::{self, DenialLimiter, GroupsHandle, Ranger};
use super::{AccessRequest, Principal};
use crate::config::{AuthorizerClass, AuthorizerConfig, Config};
use crate::host::Host;
use crate::model::Timestamp;

/// How often a permission is rechecked on a connection that uses it without sending requests, such as a follower's.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Authorizer {
    config: AuthorizerConfig,
    /// Set if and only if `authorizer.class.name` is Ranger's.
    ranger: Option<Arc<Ranger>>,
}

/// An authorization result. It stays valid until the ACLs or [`Authorizer::version`] change.
pub enum Decision {
    Plain(bool),
    Audited(ranger::AuditedDecision),
}

impl Decision {
    /// Reads the result without auditing an access.
    pub fn is_allowed(&self) -> bool {
        match self {
            Self::Plain(is_allowed) => *is_allowed,
            Self::Audited(decision) => decision.is_allowed,
        }
    }

    /// The heap bytes that caching it takes, or `None` if it must not be cached.
    pub fn cached_bytes(&self) -> Option<usize> {
        match self {
            Self::Plain(_) => Some(0),
            Self::Audited(decision) => decision.is_cacheable.then(|| decision.heap_bytes()),
        }
    }

    /// Returns whether access is allowed. Each call counts as one access in Ranger's audit.
    pub fn apply(&self) -> bool {
        match self {
            Self::Plain(is_allowed) => *is_allowed,
            Self::Audited(decision) => {
                decision.count();
                decision.is_allowed
            }
        }
    }
}

impl Authorizer {
    pub fn new(config: &Config, ranger: Option<Arc<Ranger>>) -> Self {
        assert_eq!(ranger.is_some(), config.authorizer.class == Some(AuthorizerClass::Ranger));
        Self { config: config.authorizer.clone(), ranger }
    }

    /// Looks up the principal's groups. Call it after authentication and before the first decision, and keep the result
    /// with the connection.
    pub async fn resolve_groups(&self, host: &Host, principal: &Principal) -> Option<GroupsHandle> {
        // No group can deny a super user, and a hung group lookup must not delay other nodes.
        self.ranger.as_ref().filter(|_| !self.is_unrestricted(principal))?.resolve_groups(host, principal).await
    }

    pub(super) fn resolves_groups(&self) -> bool {
        self.ranger.is_some()
    }

    /// Increases whenever a decision may have changed for a reason other than the ACLs.
    pub fn version(&self) -> u64 {
        self.ranger.as_deref().map_or(0, Ranger::version)
    }

    pub fn allows(&self, acls: &Acls, request: &AccessRequest<'_>, now: Timestamp) -> bool {
        self.decide(acls, request, now).apply()
    }

    pub fn decide(&self, acls: &Acls, request: &AccessRequest<'_>, now: Timestamp) -> Decision {
        let is_unrestricted = self.is_unrestricted(request.principal);
        match &self.ranger {
            Some(ranger) if is_unrestricted => Decision::Audited(ranger.allow_super_user(request, now)),
            Some(ranger) => Decision::Audited(ranger.decide(request, now)),
            None => Decision::Plain(is_unrestricted || acls.authorize(request).unwrap_or(self.config.allows_uncovered)),
        }
    }

    /// Decides on a resource name that a client has chosen, with limits on the cost of denials. ACLs need no limits,
    /// because their index is fast and they have no audit.
    pub fn decide_rate_limited(
        &self,
        denials: &mut DenialLimiter,
        acls: &Acls,
        request: &AccessRequest<'_>,
        now: Timestamp,
    ) -> Decision {
        match self.ranger.as_ref().filter(|_| !self.is_unrestricted(request.principal)) {
            Some(ranger) => Decision::Audited(denials.decide(ranger, request, now)),
            None => self.decide(acls, request, now),
        }
    }

    /// Whether it is allowed only because no ACL covers the resource.
    pub fn allows_by_default(&self, acls: &Acls, request: &AccessRequest<'_>) -> bool {
        self.config.allows_uncovered
            && self.ranger.is_none()
            && !self.is_unrestricted(request.principal)
            && acls.authorize(request).is_none()
    }

    /// Completes soon after `is_permitted` turns false. For a super user it never completes.
    pub async fn until_revoked(&self, host: &Host, principal: &Principal, is_permitted: impl Fn() -> bool) {
        if self.is_unrestricted(principal) {
            return std::future::pending().await;
        }
        let _member = self.resolve_groups(host, principal).await;
        loop {
            host.sleep(RECHECK_INTERVAL).await;
            if !is_permitted() {
                return;
            }
        }
    }

    /// Whether the operation is allowed on any resource of the request's type (Kafka: `authorizeByResourceType`). With
    /// Ranger, as with its plugin, this is false except for super users.
    pub fn allows_by_resource_type(&self, acls: &Acls, request: &AccessRequest<'_>) -> bool {
        // No ACL has the empty name, so it stands for all the names that only a wildcard covers.
        let is_open =
            || self.config.allows_uncovered && acls.authorize(&AccessRequest { name: "", ..*request }).is_none();
        self.is_unrestricted(request.principal)
            || (self.ranger.is_none() && (is_open() || acls.allows_by_resource_type(request)))
    }

    fn is_unrestricted(&self, principal: &Principal) -> bool {
        self.config.class.is_none() || self.config.super_users.contains(principal.as_str())
    }
}
