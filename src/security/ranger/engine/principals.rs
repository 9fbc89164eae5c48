//! Users, their groups and their roles.

use super::super::download;
use super::truth::Truth;
use crate::model::{Map, Set};

/// The group that everybody is in.
const PUBLIC: &str = "public";

/// The roles that list each user, group and role as a member.
#[derive(Default)]
pub struct Roles {
    of_user: Map<String, Vec<String>>,
    of_group: Map<String, Vec<String>>,
    of_role: Map<String, Vec<String>>,
}

impl Roles {
    pub fn new(given: download::Roles) -> Self {
        let mut all = Self::default();
        for download::Role { name, users, groups, roles } in given.ranger_roles {
            for (members, map) in [(users, &mut all.of_user), (groups, &mut all.of_group), (roles, &mut all.of_role)] {
                members.into_iter().for_each(|member| map.entry(member.name).or_default().push(name.clone()));
            }
        }
        all
    }

    fn held_by(&self, user: &str, groups: &Set<&str>) -> Set<&str> {
        let direct = groups.iter().filter_map(|group| self.of_group.get(*group)).chain(self.of_user.get(user));
        let mut held: Set<&str> = direct.flatten().map(String::as_str).collect();
        let mut visited = 0;
        while let Some(&role) = held.get_index(visited) {
            held.extend(self.of_role.get(role).into_iter().flatten().map(String::as_str));
            visited += 1;
        }
        held
    }
}

/// The user that a request is authorized for, with their groups and roles.
pub struct Subject<'a> {
    name: &'a str,
    groups: Set<&'a str>,
    roles: Set<&'a str>,
    /// Whether the user is in a group, or has a role, that is not listed here.
    in_other_group: Truth,
    in_other_role: Truth,
}

impl<'a> Subject<'a> {
    /// `None` stands for a source of groups, or for the roles, that could not be loaded.
    pub fn new(name: &'a str, sources: [Option<&'a [String]>; 2], roles: Option<&'a Roles>) -> Self {
        let groups: Set<&str> = sources.into_iter().flatten().flatten().map(String::as_str).chain([PUBLIC]).collect();
        let unknown_if = |is_missing| if is_missing { Truth::Unknown } else { Truth::No };
        let lacks_groups = sources.contains(&None);
        Self {
            name,
            roles: roles.map(|roles| roles.held_by(name, &groups)).unwrap_or_default(),
            groups,
            in_other_group: unknown_if(lacks_groups),
            in_other_role: unknown_if(roles.is_none_or(|roles| lacks_groups && !roles.of_group.is_empty())),
        }
    }
}

/// A set of users, groups and roles.
#[derive(Default)]
pub struct PrincipalSet {
    users: Set<String>,
    groups: Set<String>,
    roles: Set<String>,
}

impl PrincipalSet {
    pub fn new(users: &[String], groups: &[String], roles: &[String]) -> Self {
        let [users, groups, roles] = [users, groups, roles].map(|names| names.iter().cloned().collect());
        Self { users, groups, roles }
    }

    pub fn is_empty(&self) -> bool {
        self.users.is_empty() && self.groups.is_empty() && self.roles.is_empty()
    }

    pub fn has_roles(&self) -> bool {
        !self.roles.is_empty()
    }

    pub fn include(&self, subject: &Subject<'_>) -> Truth {
        let among = |listed: &Set<String>, held: &Set<&str>, otherwise| {
            Truth::from(!listed.is_empty())
                .and(|| Truth::from(held.iter().any(|name| listed.contains(*name))).max(otherwise))
        };
        Truth::from(self.users.contains(subject.name) || self.users.contains("{USER}"))
            .or(|| among(&self.groups, &subject.groups, subject.in_other_group))
            .or(|| among(&self.roles, &subject.roles, subject.in_other_role))
    }
}
