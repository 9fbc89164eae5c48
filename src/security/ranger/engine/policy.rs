//! One policy, and its effect on a request for a resource that it covers.

use jiff::tz::TimeZone;

use super::super::download::{self, ServiceDef};
use super::condition::Condition;
use super::definition::Operations;
use super::principals::PrincipalSet;
use super::schedule::Validity;
use super::truth::Truth;
use super::{PolicyRequest, failing_closed};

/// The context for compiling a policy, which differs between resource policies and tag policies.
pub struct CompileContext<'a> {
    pub def: Option<&'a ServiceDef>,
    /// `None` for an unknown access type.
    pub operations: &'a dyn Fn(&str) -> Option<Operations>,
    pub local: &'a TimeZone,
}

pub struct Policy {
    pub id: i64,
    pub version: Option<i64>,
    pub priority: i32,
    pub is_audited: bool,
    pub validity: Validity,
    conditions: Vec<Condition>,
    allow: Rule,
    deny: Rule,
    denies_all_else: bool,
}

/// A deny beats an allow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Allow,
    Deny,
}

struct Rule {
    items: Vec<Item>,
    exceptions: Vec<Item>,
}

struct Item {
    operations: Operations,
    /// The operations that it may or may not cover.
    ambiguous_operations: Operations,
    /// `None` if it names no user, group or role, so that whom it was meant for is unknown.
    principals: Option<PrincipalSet>,
    conditions: Vec<Condition>,
}

impl Policy {
    pub fn new(given: &download::Policy, context: &CompileContext<'_>, problems: &mut Vec<String>) -> Self {
        let can_deny = context.def.and_then(|def| def.options.flag("enableDenyAndExceptionsInPolicies")) != Some(false);
        let mut items = |items: &[download::Item], are_enabled| {
            items.iter().filter(|_| are_enabled).map(|item| Item::new(item, context, problems)).collect()
        };
        let allow =
            Rule { items: items(&given.policy_items, true), exceptions: items(&given.allow_exceptions, can_deny) };
        let mut deny = Rule {
            items: items(&given.deny_policy_items, can_deny),
            exceptions: items(&given.deny_exceptions, can_deny),
        };
        let has_denies = !given.deny_policy_items.is_empty() || !given.allow_exceptions.is_empty();
        if has_denies && !can_deny {
            problems
                .push("its denies and exceptions are off, by the service's enableDenyAndExceptionsInPolicies".into());
        }
        let may_deny = |field: &&String| ["deny", "exception"].iter().any(|it| field.to_ascii_lowercase().contains(it));
        if let Some(field) = given.other_fields.keys().find(may_deny) {
            problems.push(failing_closed(format_args!("the field {field:?} is unknown")));
            deny = Rule { items: vec![Item::unknown()], exceptions: Vec::new() };
        }
        Self {
            id: given.id.unwrap_or(-1),
            version: given.version,
            priority: given.policy_priority,
            is_audited: given.is_audit_enabled != Some(false),
            validity: Validity::new(&given.validity_schedules, context.local, problems),
            conditions: conditions(&given.conditions, context, problems),
            allow,
            deny,
            denies_all_else: given.is_deny_all_else,
        }
    }

    /// Makes a policy deny-only, for when it is unknown whether it applies.
    pub fn without_allows(mut self) -> Self {
        self.conditions.push(Condition::Unknown);
        self
    }

    pub fn names_roles(&self) -> bool {
        let mut items =
            [&self.allow, &self.deny].into_iter().flat_map(|rule| rule.items.iter().chain(&rule.exceptions));
        items.any(|item| item.principals.as_ref().is_some_and(PrincipalSet::has_roles))
    }

    pub fn applies(&self, request: &PolicyRequest<'_>) -> Truth {
        self.validity.holds(request.now).and(|| all_hold(&self.conditions, request))
    }

    /// The policy's effect, given whether it `applies`.
    pub fn effect(&self, request: &PolicyRequest<'_>, applies: Truth) -> Option<Effect> {
        if self.deny.covers(request) != Truth::No {
            return Some(Effect::Deny);
        }
        match self.allow.covers(request) {
            Truth::Yes => (applies == Truth::Yes).then_some(Effect::Allow),
            Truth::Unknown | Truth::No => self.denies_all_else.then_some(Effect::Deny),
        }
    }
}

impl Rule {
    fn covers(&self, request: &PolicyRequest<'_>) -> Truth {
        let any = |items| Truth::any(items, |item: &Item| item.covers(request));
        any(&self.items).and(|| !any(&self.exceptions))
    }
}

impl Item {
    fn new(given: &download::Item, context: &CompileContext<'_>, problems: &mut Vec<String>) -> Self {
        let (mut operations, mut ambiguous_operations) = <(Operations, Operations)>::default();
        let mut mark_ambiguous = |which: Operations, problem: String| {
            ambiguous_operations = ambiguous_operations | which;
            problems.push(failing_closed(problem));
        };
        for download::Access { r#type: name, is_allowed } in &given.accesses {
            match (context.operations)(name) {
                None => mark_ambiguous(Operations::ALL, format!("the access type {name:?} is unknown")),
                // Ranger's plugin skips it, but in a deny item it is an easy mistake.
                Some(named) if *is_allowed == Some(false) => {
                    mark_ambiguous(named, format!("{name:?} has isAllowed false"))
                }
                Some(named) => operations = operations | named,
            }
        }
        if given.accesses.is_empty() && !given.delegate_admin {
            mark_ambiguous(Operations::ALL, "an item has no access type".into());
        }
        let principals = Some(PrincipalSet::new(&given.users, &given.groups, &given.roles))
            .filter(|principals| !principals.is_empty());
        problems.extend(principals.is_none().then(|| failing_closed("an item names no user, group or role")));
        Self {
            operations,
            ambiguous_operations,
            principals,
            conditions: conditions(&given.conditions, context, problems),
        }
    }

    fn unknown() -> Self {
        Self {
            operations: Operations::default(),
            ambiguous_operations: Operations::ALL,
            principals: None,
            conditions: Vec::new(),
        }
    }

    fn covers(&self, request: &PolicyRequest<'_>) -> Truth {
        let operation = request.access.operation;
        Truth::from(self.operations.has(operation))
            .or(|| Truth::from(self.ambiguous_operations.has(operation)).min(Truth::Unknown))
            .and(|| self.principals.as_ref().map_or(Truth::Unknown, |principals| principals.include(&request.subject)))
            .and(|| all_hold(&self.conditions, request))
    }
}

fn conditions(
    given: &[download::Condition],
    context: &CompileContext<'_>,
    problems: &mut Vec<String>,
) -> Vec<Condition> {
    given.iter().filter_map(|condition| Condition::new(condition, context.def, problems)).collect()
}

fn all_hold(conditions: &[Condition], request: &PolicyRequest<'_>) -> Truth {
    Truth::all(conditions, |condition| condition.holds(request.access.address))
}
