//! All ACLs of the cluster, indexed so that a request visits only those that can match it.

use std::cell::Cell;
use std::net::IpAddr;
use std::ops::Bound;

use rpds::{RedBlackTreeMapSync as Tree, RedBlackTreeSetSync as TreeSet};

use super::number::{ALL_OPERATIONS, ALLOW, DENY, LITERAL, PREFIXED};
use super::{Acl, AclFilter, Hosts, WILDCARD};
use crate::security::{AccessRequest, Operation, Principal, ResourceType};

const EVERY_USER: &str = "User:*";

/// By resource type and pattern type, and then by name.
type Patterns<T> = Tree<(i8, i8), Tree<String, T>>;

/// Cloning takes constant time. No tree has an empty entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    by_principal: Tree<String, Patterns<TreeSet<Rule>>>,
    /// How many ACLs have each pattern.
    counts: Patterns<usize>,
    count: usize,
    text_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    host: String,
    hosts: Hosts,
    operation: i8,
    permission: i8,
}

impl Rule {
    fn from_acl(acl: &Acl) -> Self {
        let &Acl { operation, permission, .. } = acl;
        let hosts = if permission == DENY { Hosts::parse_denied(&acl.host) } else { Hosts::parse(&acl.host) };
        Self { host: acl.host.clone(), hosts, operation, permission }
    }

    fn applies(&self, address: IpAddr, requested: Operation) -> bool {
        let implying: &[Operation] = match requested {
            _ if self.permission == DENY => &[],
            Operation::Describe => &[Operation::Read, Operation::Write, Operation::Delete, Operation::Alter],
            Operation::DescribeConfigs => &[Operation::AlterConfigs],
            _ => &[],
        };
        let is_named = |operation: &Operation| *operation as i8 == self.operation;
        (self.operation == ALL_OPERATIONS || is_named(&requested) || implying.iter().any(is_named))
            && self.hosts.contains(address)
    }
}

impl Acls {
    pub const COUNT_MAX: usize = 100_000;
    /// The limit on the total length of all names, principals and hosts.
    pub const TEXT_BYTES_MAX: usize = 16 << 20;

    pub fn has_room_for(&self, acl: &Acl) -> bool {
        self.count < Self::COUNT_MAX && self.text_bytes + acl.text_bytes() <= Self::TEXT_BYTES_MAX
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let names =
            self.by_principal.get(&acl.principal).and_then(|own| own.get(&(acl.resource_type, acl.pattern_type)));
        names.and_then(|names| names.get(&acl.name)).is_some_and(|rules| rules.contains(&Rule::from_acl(acl)))
    }

    pub fn insert(&mut self, acl: &Acl) {
        if !self.contains(acl) {
            self.edit(acl, |rules, count| {
                rules.insert_mut(Rule::from_acl(acl));
                *count += 1;
            });
            self.count += 1;
            self.text_bytes += acl.text_bytes();
        }
    }

    pub fn remove(&mut self, acl: &Acl) {
        if self.contains(acl) {
            self.edit(acl, |rules, count| {
                rules.remove_mut(&Rule::from_acl(acl));
                *count -= 1;
            });
            self.count -= 1;
            self.text_bytes -= acl.text_bytes();
        }
    }

    fn edit(&mut self, acl: &Acl, change: impl FnOnce(&mut TreeSet<Rule>, &mut usize)) {
        edit(&mut self.by_principal, &acl.principal, |own| {
            edit_pattern(own, acl, |rules| edit_pattern(&mut self.counts, acl, |count| change(rules, count)));
        });
    }

    /// `visits` counts the entries that it looks at.
    pub fn select<'a>(&'a self, filter: &'a AclFilter, visits: &'a Cell<usize>) -> impl Iterator<Item = Acl> {
        let visit = move || visits.update(|count| count + 1);
        let patterns = one_or_all(&self.by_principal, filter.principal.as_deref()).flat_map(move |(principal, own)| {
            own.iter().flat_map(move |(&types, names)| {
                visit();
                one_or_all(names, filter.exact_name())
                    .inspect(move |_| visit())
                    .map(move |named| (principal, types, named))
            })
        });
        patterns.filter(|&(_, types, (name, _))| filter.selects_resource(types.0, types.1, name)).flat_map(
            move |(principal, (resource_type, pattern_type), (name, rules))| {
                let rules = rules
                    .iter()
                    .inspect(move |_| visit())
                    .filter(|rule| filter.selects_rule(&rule.host, rule.operation, rule.permission));
                rules.map(move |&Rule { ref host, operation, permission, .. }| {
                    let (name, principal, host) = (name.clone(), principal.clone(), host.clone());
                    Acl { resource_type, name, pattern_type, principal, host, operation, permission }
                })
            },
        )
    }

    pub fn all(&self) -> Vec<Acl> {
        self.select(&AclFilter::default(), &Cell::default()).collect()
    }

    /// Whether the ACLs allow the request, or `None` if no ACL of any principal covers the resource.
    pub fn authorize(&self, request: &AccessRequest<'_>) -> Option<bool> {
        let &AccessRequest { principal, address, operation, kind, name } = request;
        let rules = self.of_principal(principal).flat_map(|own| covering(own, kind, name)).flatten();
        let mut is_allowed = false;
        for rule in rules.filter(|rule| rule.applies(address, operation)) {
            if rule.permission == DENY {
                return Some(false);
            }
            is_allowed = true;
        }
        (is_allowed || covering(&self.counts, kind, name).next().is_some()).then_some(is_allowed)
    }

    /// Whether some pattern of the request's resource type allows it, and is not entirely covered by a deny. The name
    /// is ignored.
    pub fn allows_by_resource_type(&self, request: &AccessRequest<'_>) -> bool {
        let &AccessRequest { principal, address, operation, kind, .. } = request;
        let has_rule = |rules: &TreeSet<Rule>, permission| {
            rules.iter().any(|rule| rule.permission == permission && rule.applies(address, operation))
        };
        let is_not_denied = |pattern_type, name: &str| {
            self.of_principal(principal).all(|own| match pattern_type {
                LITERAL if name == WILDCARD => !wildcard(own, kind).is_some_and(|rules| has_rule(rules, DENY)),
                LITERAL => !covering(own, kind, name).any(|rules| has_rule(rules, DENY)),
                _ => {
                    !wildcard(own, kind).into_iter().chain(prefixes(own, kind, name)).any(|rules| has_rule(rules, DENY))
                }
            })
        };
        self.of_principal(principal).any(|own| {
            [LITERAL, PREFIXED].into_iter().any(|pattern_type| {
                let mut names = own.get(&(kind as i8, pattern_type)).into_iter().flatten();
                names.any(|(name, rules)| has_rule(rules, ALLOW) && is_not_denied(pattern_type, name))
            })
        })
    }

    fn of_principal(&self, principal: &Principal) -> impl Iterator<Item = &Patterns<TreeSet<Rule>>> {
        [self.by_principal.get(principal.as_str()), self.by_principal.get(EVERY_USER)].into_iter().flatten()
    }
}

fn one_or_all<'a, T>(tree: &'a Tree<String, T>, key: Option<&'a str>) -> impl Iterator<Item = (&'a String, &'a T)> {
    let bound = key.map_or(Bound::Unbounded, Bound::Included);
    tree.range::<str, _>((bound, bound))
}

fn covering<'a, T>(patterns: &'a Patterns<T>, kind: ResourceType, name: &'a str) -> impl Iterator<Item = &'a T> {
    let literal = patterns.get(&(kind as i8, LITERAL)).and_then(|names| names.get(name));
    literal.into_iter().chain(wildcard(patterns, kind)).chain(prefixes(patterns, kind, name))
}

fn wildcard<T>(patterns: &Patterns<T>, kind: ResourceType) -> Option<&T> {
    patterns.get(&(kind as i8, LITERAL))?.get(WILDCARD)
}

/// Yields the prefixed patterns that match `name`, longest first. The last key up to a name is its longest prefix, or
/// else bounds that prefix's length.
fn prefixes<'a, T>(patterns: &'a Patterns<T>, kind: ResourceType, mut name: &'a str) -> impl Iterator<Item = &'a T> {
    let names = patterns.get(&(kind as i8, PREFIXED));
    std::iter::from_fn(move || {
        while !name.is_empty() {
            let (key, value) = names?.range::<str, _>((Bound::Unbounded, Bound::Included(name))).next_back()?;
            let shared = name.bytes().zip(key.bytes()).take_while(|(ours, theirs)| ours == theirs).count();
            let is_prefix = shared == key.len();
            name = &name[..name.floor_char_boundary(shared.saturating_sub(is_prefix.into()))];
            if is_prefix {
                return Some(value);
            }
        }
        None
    })
}

fn edit_pattern<T: Clone + Default + PartialEq>(patterns: &mut Patterns<T>, acl: &Acl, change: impl FnOnce(&mut T)) {
    edit(patterns, &(acl.resource_type, acl.pattern_type), |names| edit(names, &acl.name, change));
}

/// An absent value is treated as the default, and a default value is removed.
fn edit<K: Ord + Clone, V: Clone + Default + PartialEq>(tree: &mut Tree<K, V>, key: &K, change: impl FnOnce(&mut V)) {
    let mut value = tree.get(key).cloned().unwrap_or_default();
    change(&mut value);
    if value == V::default() {
        tree.remove_mut(key);
    } else {
        tree.insert_mut(key.clone(), value);
    }
}
