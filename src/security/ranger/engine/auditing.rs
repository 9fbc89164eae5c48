//! Which decisions are audited.

use super::super::download::{AuditFilter, ServicePolicies};
use super::definition::{Operations, ServiceDefinition};
use super::matcher::Matcher;
use super::principals::PrincipalSet;
use super::truth::Truth;
use super::{LocalSettings, PolicyRequest, with_service_list};
use crate::security::{Operation, ResourceType};

const FILTERS: &str = "ranger.plugin.audit.filters";

pub struct Auditing {
    /// `None` lets each policy decide.
    mode: Option<bool>,
    excluded: PrincipalSet,
    filters: Vec<Filter>,
}

/// A field that is `None` matches everything.
struct Filter {
    is_allowed: Option<bool>,
    resources: Option<Vec<(ResourceType, Matcher)>>,
    principals: Option<PrincipalSet>,
    actions: Option<Operations>,
    accesses: Option<Operations>,
    is_audited: bool,
}

impl Auditing {
    pub fn new(
        given: &ServicePolicies,
        definition: &ServiceDefinition,
        local: &LocalSettings,
        warnings: &mut Vec<String>,
    ) -> Self {
        let list = |ours, what| with_service_list(ours, given, &format!("ranger.plugin.audit.exclude.{what}"));
        let text = given.service_config.text(FILTERS).filter(|text| !text.trim().is_empty()).unwrap_or("[]");
        let filters = serde_json::from_str(text).or_else(|_| serde_json::from_str(&text.replace('\'', "\"")));
        let filters: Vec<AuditFilter> = filters.unwrap_or_else(|error| {
            warnings.push(format!("the service's {FILTERS} cannot be read, and are ignored: {error}"));
            Vec::new()
        });
        Self {
            mode: [("audit-all", true), ("audit-none", false)]
                .into_iter()
                .find_map(|(mode, is_audited)| given.audit_mode.eq_ignore_ascii_case(mode).then_some(is_audited)),
            excluded: PrincipalSet::new(
                &list(&local.principals.unaudited_users, "users"),
                &list(&local.principals.unaudited_groups, "groups"),
                &list(&local.principals.unaudited_roles, "roles"),
            ),
            filters: filters.iter().filter_map(|filter| Filter::new(filter, definition)).collect(),
        }
    }

    pub fn covers(&self, request: &PolicyRequest<'_>, is_allowed: bool, by_policies: bool) -> bool {
        // Topic creation is first authorized on the cluster and then on the topic, so that first denial is not worth
        // auditing.
        if !is_allowed && (request.access.operation, request.access.kind) == (Operation::Create, ResourceType::Cluster)
        {
            return false;
        }
        match self.filters.iter().find(|filter| filter.matches(request, is_allowed)) {
            Some(filter) => filter.is_audited,
            None => self.mode.unwrap_or(by_policies) && self.excluded.include(&request.subject) != Truth::Yes,
        }
    }
}

impl Filter {
    /// Returns `None` for a filter without effect. In Kafka no access result is ever undetermined.
    fn new(given: &AuditFilter, definition: &ServiceDefinition) -> Option<Self> {
        let is_allowed = match given.access_result.as_deref() {
            None => None,
            Some("ALLOWED") => Some(true),
            Some("DENIED") => Some(false),
            Some(_) => return None,
        };
        let operations = |names: &[String], meaning: &dyn Fn(&str) -> Operations| {
            (!names.is_empty()).then(|| names.iter().map(|name| meaning(name)).collect())
        };
        Some(Self {
            is_allowed,
            resources: (!given.resources.is_empty()).then(|| definition.matchers(&given.resources).collect()),
            principals: Some(PrincipalSet::new(&given.users, &given.groups, &given.roles))
                .filter(|principals| !principals.is_empty()),
            actions: operations(&given.actions, &Operations::named),
            accesses: operations(&given.access_types, &|name| definition.operations(name).unwrap_or_default()),
            is_audited: given.is_audited?,
        })
    }

    fn matches(&self, request: &PolicyRequest<'_>, is_allowed: bool) -> bool {
        let is_meant = |(kind, matcher): &(ResourceType, Matcher)| {
            *kind == request.access.kind && matcher.matches(&request.name) == Truth::Yes
        };
        self.is_allowed.is_none_or(|wanted| wanted == is_allowed)
            && [self.actions, self.accesses].into_iter().flatten().all(|set| set.has(request.access.operation))
            && self.principals.as_ref().is_none_or(|principals| principals.include(&request.subject) == Truth::Yes)
            && self.resources.as_ref().is_none_or(|resources| resources.iter().any(is_meant))
    }
}
