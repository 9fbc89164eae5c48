//! One policy, and its opinion on a request for a resource that it covers.

use jiff::tz::TimeZone;

use super::super::download::{self, ServiceDef};
use super::Request;
use super::condition::Condition;
use super::definition::Operations;
use super::people::People;
use super::schedule::Validity;
use super::truth::Truth;

/// What gives a policy's words their meaning, which differs between policies on resources and on tags.
pub struct Dialect<'a> {
    pub def: Option<&'a ServiceDef>,
    pub operations: &'a dyn Fn(&str) -> Operations,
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
pub enum Opinion {
    Allow,
    Deny,
}

struct Rule {
    items: Vec<Item>,
    exceptions: Vec<Item>,
}

struct Item {
    operations: Operations,
    people: People,
    conditions: Vec<Condition>,
}

impl Policy {
    pub fn new(given: &download::Policy, dialect: &Dialect<'_>, doubts: &mut Vec<String>) -> Self {
        let can_deny = dialect.def.and_then(|def| def.options.flag("enableDenyAndExceptionsInPolicies")) != Some(false);
        let mut items = |items: &[download::Item], are_enabled| {
            items.iter().filter(|_| are_enabled).map(|item| Item::new(item, dialect, doubts)).collect()
        };
        let allow =
            Rule { items: items(&given.policy_items, true), exceptions: items(&given.allow_exceptions, can_deny) };
        let deny = Rule {
            items: items(&given.deny_policy_items, can_deny),
            exceptions: items(&given.deny_exceptions, can_deny),
        };
        Self {
            id: given.id.unwrap_or(-1),
            version: given.version,
            priority: given.policy_priority,
            is_audited: given.is_audit_enabled != Some(false),
            validity: Validity::new(&given.validity_schedules, dialect.local, doubts),
            conditions: conditions(&given.conditions, dialect, doubts),
            allow,
            deny,
            denies_all_else: given.is_deny_all_else,
        }
    }

    pub fn names_roles(&self) -> bool {
        let mut items =
            [&self.allow, &self.deny].into_iter().flat_map(|rule| rule.items.iter().chain(&rule.exceptions));
        items.any(|item| item.people.has_roles())
    }

    pub fn applies(&self, request: &Request<'_>) -> Truth {
        self.validity.holds(request.now).and(|| all_hold(&self.conditions, request))
    }

    /// For a policy that `applies`, or perhaps does.
    pub fn opinion(&self, request: &Request<'_>, applies: Truth) -> Option<Opinion> {
        if self.deny.covers(request) != Truth::No {
            return Some(Opinion::Deny);
        }
        match self.allow.covers(request) {
            Truth::Yes => (applies == Truth::Yes).then_some(Opinion::Allow),
            Truth::Unknown | Truth::No => self.denies_all_else.then_some(Opinion::Deny),
        }
    }
}

impl Rule {
    fn covers(&self, request: &Request<'_>) -> Truth {
        let any = |items| Truth::any(items, |item: &Item| item.covers(request));
        any(&self.items).and(|| !any(&self.exceptions))
    }
}

impl Item {
    fn new(given: &download::Item, dialect: &Dialect<'_>, doubts: &mut Vec<String>) -> Self {
        let accesses = given.accesses.iter().filter(|access| access.is_allowed != Some(false));
        Self {
            operations: accesses.map(|access| (dialect.operations)(&access.r#type)).collect(),
            people: People::new(&given.users, &given.groups, &given.roles),
            conditions: conditions(&given.conditions, dialect, doubts),
        }
    }

    fn covers(&self, request: &Request<'_>) -> Truth {
        Truth::from(self.operations.has(request.question.operation))
            .and(|| self.people.include(&request.person))
            .and(|| all_hold(&self.conditions, request))
    }
}

fn conditions(given: &[download::Condition], dialect: &Dialect<'_>, doubts: &mut Vec<String>) -> Vec<Condition> {
    given.iter().filter_map(|condition| Condition::new(condition, dialect.def, doubts)).collect()
}

fn all_hold(conditions: &[Condition], request: &Request<'_>) -> Truth {
    Truth::all(conditions, |condition| condition.holds(request.question.address))
}
