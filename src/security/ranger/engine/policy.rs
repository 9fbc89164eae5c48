//! One policy, and its opinion on a request for a resource that it covers.

use jiff::tz::TimeZone;

use super::super::download::{self, ServiceDef};
use super::condition::Condition;
use super::definition::Operations;
use super::people::People;
use super::schedule::Validity;
use super::truth::Truth;
use super::{Request, failing_closed};

/// What gives a policy's words their meaning, which differs between policies on resources and on tags.
pub struct Dialect<'a> {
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
    /// Those that it may or may not be about.
    doubtful_operations: Operations,
    /// `None` if it names nobody, and so was meant for somebody unknown.
    people: Option<People>,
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
        let mut deny = Rule {
            items: items(&given.deny_policy_items, can_deny),
            exceptions: items(&given.deny_exceptions, can_deny),
        };
        let has_denies = !given.deny_policy_items.is_empty() || !given.allow_exceptions.is_empty();
        if has_denies && !can_deny {
            doubts.push("its denies and exceptions are off, by the service's enableDenyAndExceptionsInPolicies".into());
        }
        let may_deny = |field: &&String| ["deny", "exception"].iter().any(|it| field.to_ascii_lowercase().contains(it));
        if let Some(field) = given.other_fields.keys().find(may_deny) {
            doubts.push(failing_closed(format_args!("the field {field:?} is unknown")));
            deny = Rule { items: vec![Item::unknown()], exceptions: Vec::new() };
        }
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

    /// For a policy that may or may not apply.
    pub fn without_allows(mut self) -> Self {
        self.conditions.push(Condition::Unknown);
        self
    }

    pub fn names_roles(&self) -> bool {
        let mut items =
            [&self.allow, &self.deny].into_iter().flat_map(|rule| rule.items.iter().chain(&rule.exceptions));
        items.any(|item| item.people.as_ref().is_some_and(People::has_roles))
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
        let (mut operations, mut doubtful_operations) = <(Operations, Operations)>::default();
        let mut doubt = |which: Operations, problem: String| {
            doubtful_operations = doubtful_operations | which;
            doubts.push(failing_closed(problem));
        };
        for download::Access { r#type: name, is_allowed } in &given.accesses {
            match (dialect.operations)(name) {
                None => doubt(Operations::ALL, format!("the access type {name:?} is unknown")),
                // Ranger's plugin skips it, but in a deny item it is an easy mistake.
                Some(named) if *is_allowed == Some(false) => doubt(named, format!("{name:?} has isAllowed false")),
                Some(named) => operations = operations | named,
            }
        }
        if given.accesses.is_empty() && !given.delegate_admin {
            doubt(Operations::ALL, "an item has no access type".into());
        }
        let people = Some(People::new(&given.users, &given.groups, &given.roles)).filter(|people| !people.is_empty());
        doubts.extend(people.is_none().then(|| failing_closed("an item names no user, group or role")));
        Self { operations, doubtful_operations, people, conditions: conditions(&given.conditions, dialect, doubts) }
    }

    fn unknown() -> Self {
        Self {
            operations: Operations::default(),
            doubtful_operations: Operations::ALL,
            people: None,
            conditions: Vec::new(),
        }
    }

    fn covers(&self, request: &Request<'_>) -> Truth {
        let operation = request.question.operation;
        Truth::from(self.operations.has(operation))
            .or(|| Truth::from(self.doubtful_operations.has(operation)).min(Truth::Unknown))
            .and(|| self.people.as_ref().map_or(Truth::Unknown, |people| people.include(&request.person)))
            .and(|| all_hold(&self.conditions, request))
    }
}

fn conditions(given: &[download::Condition], dialect: &Dialect<'_>, doubts: &mut Vec<String>) -> Vec<Condition> {
    given.iter().filter_map(|condition| Condition::new(condition, dialect.def, doubts)).collect()
}

fn all_hold(conditions: &[Condition], request: &Request<'_>) -> Truth {
    Truth::all(conditions, |condition| condition.holds(request.question.address))
}
