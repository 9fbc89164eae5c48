//! Authorizes a client's requests. `docs/security.md` lists the permissions that each one needs.
//!
//! `authorize` is an access: it is audited, and a denial is logged. `is_authorized` is only a query, and leaves no
//! trace.

use std::time::Duration;

use super::authz_cache::{AuthzCacheOwner, AuthzKey};
use super::code::{self, Code};
use super::routing::TopicRef;
use super::{Api, Call, Caller};
use crate::host::{Budget, BudgetLimit, Instant, Pool, RateLimitedLog};
use crate::metrics;
use crate::model::TopicName;
use crate::replica::manager::{Limits, ReplicaManager};
pub(super) use crate::security::Operation::*;
pub(super) use crate::security::ResourceType::{Cluster, Group, Topic, TransactionalId};
use crate::security::{AccessRequest, CLUSTER_NAME, Operation, ResourceType, Security};

/// A shard logs one denial per interval, and counts the others.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

/// The authorization state of one shard.
pub struct AuthzState {
    /// Whether no authorizer is configured.
    is_disabled: bool,
    cache_owner: AuthzCacheOwner,
    denials: RateLimitedLog,
}

impl AuthzState {
    pub fn new(broker: &ReplicaManager, limits: &Limits) -> Self {
        Self {
            is_disabled: broker.config.authorizer.class.is_none(),
            cache_owner: AuthzCacheOwner::new(Budget::in_pool(
                &broker.memory(),
                Pool::State,
                BudgetLimit::Fixed(limits.authz_cache_bytes),
            )),
            denials: RateLimitedLog::every(LOG_INTERVAL),
        }
    }

    pub fn is_disabled(&self) -> bool {
        self.is_disabled
    }
}

/// Counts, audits and logs a denial.
pub(super) fn on_denial(security: &Security, log: &RateLimitedLog, now: Instant, request: &AccessRequest<'_>) {
    metrics::with(|meters| meters.denials.add(1));
    security.audit.on_denial(request);
    let Some(skipped) = log.admit(now) else { return };
    let others = match skipped {
        0 => String::new(),
        count => format!("; {count} earlier denials were not logged"),
    };
    let (&AccessRequest { principal, address, operation, kind, .. }, name) = (request, TopicName::clip(request.name));
    tracing::warn!("{principal} at {address} is denied {operation:?} on the {kind:?} {name:?}{others}");
}

impl Api {
    /// The error code depends only on the resource type, not on whether the resource exists.
    pub(super) fn authorize(
        &self,
        caller: &Caller,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), Code> {
        if self.authz.is_disabled || self.authorize_cached(caller, AuthzKey(operation, kind, name)) {
            Ok(())
        } else {
            Err(denial(kind))
        }
    }

    /// Permissions are by name, so an id with no name is rejected as unknown.
    pub(super) fn authorize_topic(
        &self,
        caller: &Caller,
        operation: Operation,
        topic: TopicRef<'_>,
    ) -> Result<(), Code> {
        match topic {
            _ if self.authz.is_disabled => Ok(()),
            TopicRef::Name(name) => self.authorize(caller, operation, Topic, name),
            TopicRef::Id(id) => {
                self.broker.apply_pending_image();
                let topic = self.broker.topic_by_id(id).ok_or(code::UNKNOWN_TOPIC_ID)?;
                self.authorize(caller, operation, Topic, topic.metadata.name.as_str())
            }
        }
    }

    fn authorize_cached(&self, caller: &Caller, key: AuthzKey<'_>) -> bool {
        self.broker.apply_pending_image();
        let stamp = (self.broker.changes(), self.broker.security.authorizer.version());
        let decide = || {
            let (broker, denials) = (&self.broker, &mut *caller.denials.borrow_mut());
            let (image, now) = (broker.applied_image(), broker.host.wall_time());
            broker.security.authorizer.decide_rate_limited(denials, image.acls(), &caller.access_request(key), now)
        };
        let is_allowed = self.authz.cache_owner.apply(&caller.authz_cache, stamp, key, decide);
        if !is_allowed {
            on_denial(&self.broker.security, &self.authz.denials, self.broker.host.now(), &caller.access_request(key));
        }
        is_allowed
    }
}

impl Caller {
    fn access_request<'a>(&'a self, AuthzKey(operation, kind, name): AuthzKey<'a>) -> AccessRequest<'a> {
        AccessRequest { principal: self.principal(), address: self.address, operation, kind, name }
    }
}

impl Call {
    pub(super) fn authorize(&self, operation: Operation, kind: ResourceType, name: &str) -> Result<(), Code> {
        self.api.authorize(&self.caller, operation, kind, name)
    }

    pub(super) fn authorize_cluster(&self, operation: Operation) -> Result<(), Code> {
        self.authorize(operation, Cluster, CLUSTER_NAME)
    }

    /// Removes and returns the topics for which the client lacks the permission.
    pub(super) fn take_forbidden<T>(&self, operation: Operation, topics: &mut Vec<T>, name: fn(&T) -> &str) -> Vec<T> {
        topics.extract_if(.., |topic| self.authorize(operation, Topic, name(topic)).is_err()).collect()
    }

    /// For deciding what a response lists or omits.
    pub(super) fn is_authorized(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        let (broker, access_request) = (&self.api.broker, self.caller.access_request(AuthzKey(operation, kind, name)));
        let decide = || {
            broker.security.authorizer.decide(broker.applied_image().acls(), &access_request, broker.host.wall_time())
        };
        self.api.authz.is_disabled || decide().is_allowed()
    }

    /// For a cluster permission that can replace another. Using it is audited, but lacking it is not logged.
    pub(super) fn has_cluster_override(&self, operation: Operation) -> bool {
        self.is_authorized(operation, Cluster, CLUSTER_NAME) && self.authorize_cluster(operation).is_ok()
    }

    pub(super) fn is_authorized_on_any(&self, operation: Operation, kind: ResourceType) -> bool {
        let (broker, access_request) = (&self.api.broker, self.caller.access_request(AuthzKey(operation, kind, "")));
        broker.security.authorizer.allows_by_resource_type(broker.applied_image().acls(), &access_request)
    }

    pub(super) fn authorized_operations(&self, kind: ResourceType, name: &str) -> i32 {
        operation_bits(kind, |operation| self.is_authorized(operation, kind, name))
    }
}

/// A response's "authorized operations": one bit for each operation's code (KIP-430).
pub(super) fn operation_bits(kind: ResourceType, is_authorized: impl Fn(Operation) -> bool) -> i32 {
    let possible: &[Operation] = match kind {
        Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
        Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
        Cluster if !is_authorized(Describe) => &[],
        Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
        TransactionalId => &[Write, Describe],
        ResourceType::DelegationToken => &[Describe],
        ResourceType::User => &[CreateTokens, DescribeTokens],
    };
    possible.iter().filter(|&&it| is_authorized(it)).map(|&it| 1 << it as i32).sum()
}

pub(super) fn denial(kind: ResourceType) -> Code {
    match kind {
        Topic => code::TOPIC_AUTHORIZATION_FAILED,
        Group => code::GROUP_AUTHORIZATION_FAILED,
        Cluster => code::CLUSTER_AUTHORIZATION_FAILED,
        TransactionalId => code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        ResourceType::DelegationToken | ResourceType::User => code::DELEGATION_TOKEN_AUTHORIZATION_FAILED,
    }
}
