//! A compiled policy download: grouped by security zone, and indexed by resource and by tag.

use std::cmp::Reverse;
use std::sync::Arc;

use super::super::download::{self, ServicePolicies};
use super::auditing::Auditing;
use super::definition::{PerResourceType, ServiceDefinition, kind_of};
use super::index::MatcherIndex;
use super::matcher::{Matcher, Syntax};
use super::policy::{CompileContext, Policy};
use super::principals::PrincipalSet;
use super::truth::Truth;
use super::{LocalSettings, PolicyRequest, failing_closed, warning, with_service_list};
use crate::model::{Map, Timestamp};
use crate::security::ResourceType;

/// The zone of resources that are in no security zone.
const UNZONED: usize = 0;

pub struct Policies {
    pub definition: ServiceDefinition,
    pub super_users: PrincipalSet,
    pub auditing: Auditing,
    pub has_tag_service: bool,
    /// All policies. The zones' indexes point into this list.
    all: Vec<Policy>,
    zones: Vec<Zone>,
    zone_index: PerResourceType<MatcherIndex>,
}

#[derive(Default)]
pub struct Zone {
    pub name: Option<Arc<str>>,
    by_resource: PerResourceType<MatcherIndex>,
    by_tag: MatcherIndex,
    /// Every policy in `by_tag`.
    on_tags: Vec<usize>,
    has_tag_service: bool,
}

impl Policies {
    pub fn new(given: &ServicePolicies, local: &LocalSettings, warnings: &mut Vec<String>) -> Self {
        let definition = ServiceDefinition::new(given.service_def.as_ref());
        let (mut zones, zone_index) = zones(given, &definition);
        let mut all = Vec::new();

        let operations = |access: &str| definition.operations(access);
        let dialect = CompileContext { def: given.service_def.as_ref(), operations: &operations, local: &local.zone };
        let zoned = given.security_zones.iter().flat_map(|(name, zone)| zone.policies.iter().map(move |it| (name, it)));
        for (zone, policy) in in_order(given.policies.iter().map(|it| (&it.zone_name, it)).chain(zoned)) {
            let mut problems = Vec::new();
            let zone_index_of_policy = zones.get_index_of(zone);
            for (kind, matcher) in matchers(policy, &definition, &mut problems) {
                zones[zone_index_of_policy.unwrap_or(UNZONED)].by_resource[kind].insert(matcher, all.len());
            }
            problems.extend(
                zone_index_of_policy.is_none().then(|| failing_closed(format_args!("the zone {zone:?} is unknown"))),
            );
            let policy = compile(policy, &dialect, problems, warnings);
            all.push(if zone_index_of_policy.is_some() { policy } else { policy.without_allows() });
        }

        let tag_service = given.tag_policies.as_ref();
        let operations = |access: &str| definition.operations_of_tag(access);
        let dialect = CompileContext {
            def: tag_service.and_then(|it| it.service_def.as_ref()),
            operations: &operations,
            ..dialect
        };
        for (zone, policy) in in_order(tag_service.iter().flat_map(|it| &it.policies).map(|it| (&it.zone_name, it))) {
            let Some(zone) = zones.get_mut(zone) else { continue };
            let mut problems = Vec::new();
            for resources in policy.additional_resources.iter().chain([&policy.resources]) {
                let (values, is_excludes) =
                    resources.get("tag").map_or((&[][..], false), |it| (&it.values, it.is_excludes));
                let matcher = Matcher::new(values, is_excludes, &Syntax::EXACT);
                problems.extend(matcher.is_ambiguous().then(|| failing_closed("its tag is a script, or is missing")));
                zone.by_tag.insert(matcher, all.len());
            }
            zone.on_tags.push(all.len());
            all.push(compile(policy, &dialect, problems, warnings));
        }

        let list = |ours, key| with_service_list(ours, given, key);
        Self {
            super_users: PrincipalSet::new(
                &list(&local.principals.super_users, "ranger.plugin.super.users"),
                &list(&local.principals.super_groups, "ranger.plugin.super.groups"),
                &[],
            ),
            auditing: Auditing::new(given, &definition, local, warnings),
            has_tag_service: tag_service.is_some(),
            definition,
            all,
            zones: zones.into_values().collect(),
            zone_index,
        }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn name_roles(&self) -> bool {
        self.all.iter().any(Policy::names_roles)
    }

    /// A resource that several zones claim is unzoned.
    pub fn zone_of(&self, request: &PolicyRequest<'_>) -> &Zone {
        let claims = self.zone_index[request.access.kind].find(&request.name);
        let mut zones = claims.filter(|(_, claim)| *claim == Truth::Yes).map(|(zone, _)| zone);
        &self.zones[zones.next().filter(|first| zones.all(|other| other == *first)).unwrap_or(UNZONED)]
    }

    /// Calls `visit` with each policy that may cover the resource, tag policies first. If `tags` is `None`, the
    /// resource may have any tag.
    pub fn visit<'a>(
        &'a self,
        zone: &Zone,
        request: &PolicyRequest<'_>,
        tags: Option<&Map<&str, Truth>>,
        mut visit: impl FnMut(&'a Policy, Truth),
    ) {
        let tag_zone = if zone.has_tag_service { zone } else { &self.zones[UNZONED] };
        if tags.is_none() {
            tag_zone.on_tags.iter().for_each(|&policy| visit(&self.all[policy], Truth::Unknown));
        }
        for (tag, &is_carried) in tags.into_iter().flatten() {
            let name = Syntax::EXACT.name(tag, "");
            tag_zone.by_tag.find(&name).for_each(|(policy, covers)| visit(&self.all[policy], covers.min(is_carried)));
        }
        let on_resource = zone.by_resource[request.access.kind].find(&request.name);
        on_resource.for_each(|(policy, covers)| visit(&self.all[policy], covers));
    }

    pub fn may_change(&self, from: Timestamp, to: Timestamp) -> bool {
        self.all.iter().any(|policy| policy.validity.may_change(from, to))
    }
}

/// A policy on an unknown resource type, or on none, may apply to any resource.
fn matchers(
    policy: &download::Policy,
    definition: &ServiceDefinition,
    problems: &mut Vec<String>,
) -> Vec<(ResourceType, Matcher)> {
    let resources = || policy.additional_resources.iter().chain([&policy.resources]);
    let mut matchers: Vec<_> = resources().flat_map(|resources| definition.matchers(resources)).collect();
    if matchers.iter().any(|(_, matcher)| matcher.is_ambiguous()) {
        problems.push(failing_closed("a resource is a script, or has no value"));
    }
    let mut types = resources().flat_map(|resources| resources.keys()).peekable();
    let problem = match types.peek() {
        None => Some("it names no resource".into()),
        Some(_) => {
            types.find(|it| !definition.knows_resource(it)).map(|it| format!("the resource type {it:?} is unknown"))
        }
    };
    if let Some(problem) = problem {
        problems.push(failing_closed(problem));
        matchers.extend(definition.unknown_matchers());
    }
    matchers
}

/// Builds the zones by name, still without policies, and the index of the resources that they claim.
fn zones<'a>(
    given: &'a ServicePolicies,
    definition: &ServiceDefinition,
) -> (Map<&'a str, Zone>, PerResourceType<MatcherIndex>) {
    let (mut zones, mut index) = (Map::from_iter([("", Zone::default())]), PerResourceType::<MatcherIndex>::default());
    for (name, zone) in given.security_zones.iter().filter(|(name, _)| !name.is_empty()) {
        for (resource, values) in zone.resources.iter().flatten() {
            let Some(kind) = kind_of(resource) else { continue };
            index[kind].insert(Matcher::new(values, false, &definition.syntax[kind]), zones.len());
        }
        let has_tag_service = zone.contains_associated_tag_service;
        zones.insert(name, Zone { name: Some(name.as_str().into()), has_tag_service, ..Zone::default() });
    }
    (zones, index)
}

/// The enabled access policies, each with its zone. When two agree, the audit names the first.
fn in_order<'a>(
    policies: impl Iterator<Item = (&'a String, &'a download::Policy)>,
) -> Vec<(&'a str, &'a download::Policy)> {
    let enabled = policies.filter(|(_, policy)| policy.is_enabled != Some(false) && policy.policy_type == 0);
    let mut policies: Vec<_> = enabled.map(|(zone, policy)| (zone.as_str(), policy)).collect();
    policies.sort_by_key(|(_, it)| (Reverse(!it.deny_policy_items.is_empty() || it.is_deny_all_else), &it.name));
    policies
}

fn compile(
    given: &download::Policy,
    dialect: &CompileContext<'_>,
    mut problems: Vec<String>,
    warnings: &mut Vec<String>,
) -> Policy {
    let policy = Policy::new(given, dialect, &mut problems);
    warnings.extend(warning(format_args!("policy {} {:?}", policy.id, given.name), problems));
    policy
}
