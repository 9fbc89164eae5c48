//! Which decisions are audited.

use super::super::download::{AuditFilter, ServicePolicies};
use super::definition::{Definition, Operations};
use super::matcher::Matcher;
use super::people::People;
use super::truth::Truth;
use super::{Local, Request, with_service_list};
use crate::security::{Operation, ResourceKind};

const FILTERS: &str = "ranger.plugin.audit.filters";

pub struct Auditing {
    /// `None` leaves it to the policies.
    mode: Option<bool>,
    excluded: People,
    filters: Vec<Filter>,
}

/// Each `None` matches everything.
struct Filter {
    is_allowed: Option<bool>,
    resources: Option<Vec<(ResourceKind, Matcher)>>,
    people: Option<People>,
    actions: Option<Operations>,
    accesses: Option<Operations>,
    is_audited: bool,
}

impl Auditing {
    pub fn new(given: &ServicePolicies, definition: &Definition, local: &Local, warnings: &mut Vec<String>) -> Self {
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
            excluded: People::new(
                &list(&local.people.unaudited_users, "users"),
                &list(&local.people.unaudited_groups, "groups"),
                &list(&local.people.unaudited_roles, "roles"),
            ),
            filters: filters.iter().filter_map(|filter| Filter::new(filter, definition)).collect(),
        }
    }

    pub fn covers(&self, request: &Request<'_>, is_allowed: bool, by_policies: bool) -> bool {
        // Whoever creates a topic is first tried on the cluster, so that refusal says nothing.
        if !is_allowed
            && (request.question.operation, request.question.kind) == (Operation::Create, ResourceKind::Cluster)
        {
            return false;
        }
        match self.filters.iter().find(|filter| filter.matches(request, is_allowed)) {
            Some(filter) => filter.is_audited,
            None => self.mode.unwrap_or(by_policies) && self.excluded.include(&request.person) != Truth::Yes,
        }
    }
}

impl Filter {
    /// `None` for one that changes nothing. No result is left undetermined in Kafka.
    fn new(given: &AuditFilter, definition: &Definition) -> Option<Self> {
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
            people: Some(People::new(&given.users, &given.groups, &given.roles)).filter(|people| !people.is_empty()),
            actions: operations(&given.actions, &Operations::named),
            accesses: operations(&given.access_types, &|name| definition.operations(name).unwrap_or_default()),
            is_audited: given.is_audited?,
        })
    }

    fn matches(&self, request: &Request<'_>, is_allowed: bool) -> bool {
        let is_meant = |(kind, matcher): &(ResourceKind, Matcher)| {
            *kind == request.question.kind && matcher.matches(&request.name) == Truth::Yes
        };
        self.is_allowed.is_none_or(|wanted| wanted == is_allowed)
            && [self.actions, self.accesses].into_iter().flatten().all(|set| set.has(request.question.operation))
            && self.people.as_ref().is_none_or(|people| people.include(&request.person) == Truth::Yes)
            && self.resources.as_ref().is_none_or(|resources| resources.iter().any(is_meant))
    }
}
