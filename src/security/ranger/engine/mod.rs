//! Evaluates Ranger's policies, without I/O or a clock. Downloads are compiled once, and then only read.

mod auditing;
mod condition;
mod definition;
mod index;
mod matcher;
mod policies;
mod policy;
mod principals;
mod schedule;
mod tags;
#[cfg(test)]
mod tests;
mod truth;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use jiff::tz::TimeZone;

pub use self::definition::{access_type, kind_of, resource_type};
use self::matcher::FoldedName;
use self::policies::Policies;
use self::policy::{Effect, Policy};
use self::principals::{Roles, Subject};
use self::tags::Tags;
use self::truth::Truth;
use super::download::{self, ServicePolicies, ServiceTags, UserStore};
use crate::config::{RangerPrincipals, items};
use crate::model::Timestamp;
use crate::security::AccessRequest;

/// The node's own settings, which supplement the downloads.
pub struct LocalSettings {
    pub principals: RangerPrincipals,
    /// The time zone of recurrences.
    pub zone: TimeZone,
}

/// Clones share everything. A `None` is a download that has not arrived yet, so its contents are unknown.
#[derive(Clone)]
pub struct Engine {
    local: Arc<LocalSettings>,
    policies: Arc<Policies>,
    roles: Option<Arc<Roles>>,
    stored_groups: Option<Arc<BTreeMap<String, Vec<String>>>>,
    /// Kept with their download, because a new service definition may change what its resource names mean.
    tags: Option<Arc<(Tags, Arc<ServiceTags>)>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Evaluation {
    pub is_allowed: bool,
    pub is_audited: bool,
    /// The id and the version of the policy that decided.
    pub policy: Option<(i64, Option<i64>)>,
    pub zone: Option<Arc<str>>,
    pub tags: Vec<String>,
}

struct PolicyRequest<'a> {
    access: &'a AccessRequest<'a>,
    name: FoldedName<'a>,
    subject: Subject<'a>,
    now: Timestamp,
}

impl Engine {
    /// An engine without policies, which allows only super users and audits everything.
    pub fn new(local: LocalSettings) -> Self {
        let policies = Arc::new(no_policies(&local));
        Self { local: Arc::new(local), policies, roles: None, stored_groups: None, tags: None }
    }

    pub fn clear_policies(&mut self) {
        self.policies = Arc::new(no_policies(&self.local));
    }

    /// Returns a warning for each policy that cannot be evaluated exactly.
    pub fn set_policies(&mut self, given: &ServicePolicies) -> Vec<String> {
        let mut warnings = Vec::new();
        self.policies = Arc::new(Policies::new(given, &self.local, &mut warnings));
        if let Some(tags) = self.tags.take() {
            warnings.extend(self.set_tags(tags.1.clone()));
        }
        warnings
    }

    /// Returns a warning for each tag that cannot be evaluated exactly.
    pub fn set_tags(&mut self, given: Arc<ServiceTags>) -> Vec<String> {
        let mut warnings = Vec::new();
        let tags = Tags::new(&given, &self.policies.definition, &self.local.zone, &mut warnings);
        self.tags = Some(Arc::new((tags, given)));
        warnings
    }

    pub fn set_roles(&mut self, given: download::Roles) {
        self.roles = Some(Arc::new(Roles::new(given)));
    }

    pub fn set_user_store(&mut self, given: UserStore) {
        self.stored_groups = Some(Arc::new(given.user_group_mapping));
    }

    pub fn policy_count(&self) -> usize {
        self.policies.count()
    }

    pub fn names_roles(&self) -> bool {
        self.policies.name_roles()
    }

    pub fn has_tag_service(&self) -> bool {
        self.policies.has_tag_service
    }

    /// Whether a schedule may begin or end within this time.
    pub fn may_change(&self, from: Timestamp, to: Timestamp) -> bool {
        self.policies.may_change(from, to) || self.tags.as_ref().is_some_and(|tags| tags.0.may_change(from, to))
    }

    /// `groups` are the user's operating system groups, if known. `is_super_user` is true for Kafka's `super.users`.
    pub fn decide(
        &self,
        access: &AccessRequest<'_>,
        groups: Option<&[String]>,
        is_super_user: bool,
        now: Timestamp,
    ) -> Evaluation {
        if !definition::has_policies_on(access.kind) {
            return Evaluation { is_allowed: is_super_user, is_audited: true, ..Evaluation::default() };
        }
        let (policies, user) = (&*self.policies, access.principal.name());
        let name = policies.definition.syntax[access.kind].name(access.name, user);
        let subject = Subject::new(user, [groups, self.stored_groups_of(user)], self.roles.as_deref());
        let request = PolicyRequest { access, name, subject, now };
        let (zone, tags) = (policies.zone_of(&request), self.tags.as_ref().map(|tags| tags.0.on(&request)));

        let (mut strongest, mut is_audited) = (None::<(&Policy, Effect)>, false);
        policies.visit(zone, &request, tags.as_ref(), |policy, covers| {
            let applies = covers.and(|| policy.applies(&request));
            if applies == Truth::No {
                return;
            }
            is_audited |= policy.is_audited;
            if let Some(opinion) = policy.effect(&request, applies)
                && strongest.is_none_or(|(other, theirs)| (policy.priority, opinion) > (other.priority, theirs))
            {
                strongest = Some((policy, opinion));
            }
        });

        let is_super_user = is_super_user || policies.super_users.include(&request.subject) == Truth::Yes;
        let is_allowed = is_super_user || matches!(strongest, Some((_, Effect::Allow)));
        Evaluation {
            is_allowed,
            is_audited: policies.auditing.covers(&request, is_allowed, is_audited),
            policy: strongest.filter(|_| !is_super_user).map(|(policy, _)| (policy.id, policy.version)),
            zone: zone.name.clone(),
            tags: tags.into_iter().flatten().map(|(tag, _)| tag.into()).collect(),
        }
    }

    fn stored_groups_of(&self, user: &str) -> Option<&[String]> {
        if !self.local.principals.has_stored_groups {
            return Some(&[]);
        }
        Some(self.stored_groups.as_ref()?.get(user).map_or(&[], Vec::as_slice))
    }
}

fn no_policies(local: &LocalSettings) -> Policies {
    Policies::new(&ServicePolicies { audit_mode: "audit-all".into(), ..Default::default() }, local, &mut Vec::new())
}

/// Merges the node's own list with the one under `key` in the service's configuration.
fn with_service_list(ours: &[String], given: &ServicePolicies, key: &str) -> Vec<String> {
    let theirs = items(given.service_config.text(key).unwrap_or_default());
    ours.iter().cloned().chain(theirs.map(String::from)).collect()
}

fn warning(subject: impl Display, mut problems: Vec<String>) -> Option<String> {
    problems.sort_unstable();
    problems.dedup();
    (!problems.is_empty()).then(|| format!("{subject}: {}", problems.join("; ")))
}

/// The warning text for something that evaluates to [`Truth::Unknown`].
fn failing_closed(problem: impl Display) -> String {
    format!("{problem}, so it denies, and never allows")
}
