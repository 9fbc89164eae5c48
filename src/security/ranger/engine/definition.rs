//! Ranger's words for Kafka's operations and resources, and what a service's definition makes of them.

use std::ops::{BitOr, Index, IndexMut};

use super::super::download::{AccessDef, Options, Resources, ServiceDef};
use super::matcher::{Matcher, Syntax};
use crate::model::Map;
use crate::security::{Operation, ResourceKind};

/// Each access type that is ever asked for, with the category and the implication that Ranger ships it with.
const ACCESS_TYPES: [(Operation, &str, &str, Option<Operation>); 10] = [
    (Operation::Read, "consume", "read", Some(Operation::Describe)),
    (Operation::Write, "publish", "update", Some(Operation::Describe)),
    (Operation::Create, "create", "create", None),
    (Operation::Delete, "delete", "delete", Some(Operation::Describe)),
    (Operation::Alter, "configure", "manage", Some(Operation::Describe)),
    (Operation::Describe, "describe", "read", None),
    (Operation::ClusterAction, "cluster_action", "manage", None),
    (Operation::DescribeConfigs, "describe_configs", "read", None),
    (Operation::AlterConfigs, "alter_configs", "manage", Some(Operation::DescribeConfigs)),
    (Operation::IdempotentWrite, "idempotent_write", "update", None),
];

const KINDS: [ResourceKind; 4] =
    [ResourceKind::Topic, ResourceKind::Group, ResourceKind::Cluster, ResourceKind::TransactionalId];

pub fn access_type(operation: Operation) -> &'static str {
    ACCESS_TYPES.iter().find(|(known, ..)| *known == operation).expect("every operation is listed").1
}

pub fn resource_type(kind: ResourceKind) -> &'static str {
    match kind {
        ResourceKind::Topic => "topic",
        ResourceKind::Group => "consumergroup",
        ResourceKind::Cluster => "cluster",
        ResourceKind::TransactionalId => "transactionalid",
    }
}

pub fn kind_of(resource: &str) -> Option<ResourceKind> {
    KINDS.into_iter().find(|kind| resource_type(*kind) == resource)
}

#[derive(Default)]
pub struct PerKind<T>([T; KINDS.len()]);

impl<T> Index<ResourceKind> for PerKind<T> {
    type Output = T;

    fn index(&self, kind: ResourceKind) -> &T {
        &self.0[kind as usize - KINDS[0] as usize]
    }
}

impl<T> IndexMut<ResourceKind> for PerKind<T> {
    fn index_mut(&mut self, kind: ResourceKind) -> &mut T {
        &mut self.0[kind as usize - KINDS[0] as usize]
    }
}

#[derive(Clone, Copy, Default)]
pub struct Operations(u16);

impl Operations {
    pub const ALL: Self = Self(u16::MAX);

    fn of(operation: Operation) -> Self {
        Self(1 << operation as u16)
    }

    /// Without what the access type implies.
    pub fn named(name: &str) -> Self {
        ACCESS_TYPES.iter().filter(|known| known.1.eq_ignore_ascii_case(name)).map(|known| Self::of(known.0)).collect()
    }

    pub fn has(self, operation: Operation) -> bool {
        self.0 & Self::of(operation).0 != 0
    }
}

impl BitOr for Operations {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Self> for Operations {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        sets.into_iter().fold(Self::default(), BitOr::bitor)
    }
}

/// The definition of a Kafka service. Where a download has none, it is the one that Ranger ships.
pub struct Definition {
    pub syntax: PerKind<Syntax>,
    /// By access type or marker, in lower case.
    grants: Map<String, Operations>,
    /// The access types of tag policies begin with this and a colon.
    service_type: String,
    /// The types of resource that the service has, and that no request here is about.
    other_resources: Vec<String>,
}

impl Definition {
    pub fn new(given: Option<&ServiceDef>) -> Self {
        let syntax = |kind| {
            let resource = given.and_then(|def| def.resources.iter().find(|it| it.name == resource_type(kind)));
            Syntax::new(resource.map_or(&Options::default(), |resource| &resource.matcher_options))
        };
        let name = given.map(|def| &*def.name).filter(|name| !name.is_empty()).unwrap_or("kafka");
        let resources = given.iter().flat_map(|def| &def.resources).map(|resource| resource.name.clone());
        let mut definition = Self {
            syntax: PerKind(KINDS.map(syntax)),
            grants: Map::default(),
            service_type: name.into(),
            other_resources: resources.chain(["delegationtoken".into()]).collect(),
        };
        match given.filter(|def| !def.access_types.is_empty()) {
            Some(def) => definition.learn(def),
            None => definition.assume_shipped(),
        }
        definition
    }

    fn learn(&mut self, def: &ServiceDef) {
        let granted = |access: &AccessDef| -> Operations {
            access.implied_grants.iter().chain([&access.name]).map(|name| Operations::named(name)).collect()
        };
        for access in &def.access_types {
            self.define(&access.name, &access.category, granted(access));
        }
        for marker in &def.marker_access_types {
            self.grants.insert(marker.name.to_ascii_lowercase(), granted(marker));
        }
    }

    fn assume_shipped(&mut self) {
        for (operation, name, category, implied) in ACCESS_TYPES {
            self.define(name, category, implied.into_iter().chain([operation]).map(Operations::of).collect());
        }
        self.define("alter", "manage", Operations::default());
        self.define("kafka_admin", "manage", Operations::ALL);
    }

    fn define(&mut self, name: &str, category: &str, granted: Operations) {
        for name in [name, &format!("_{category}"), "_all"] {
            let known = self.grants.entry(name.to_ascii_lowercase()).or_default();
            *known = *known | granted;
        }
    }

    /// With what the access type implies, or `None` if it is unknown.
    pub fn operations(&self, access: &str) -> Option<Operations> {
        let named = || Some(Operations::named(access)).filter(|operations| operations.0 != 0);
        self.grants.get(&access.to_ascii_lowercase()).copied().or_else(named)
    }

    /// Admin lists the access types of all services, each with a prefix. The cache of Ranger's plugin has only this
    /// service's, without one.
    pub fn operations_of_tag(&self, access: &str) -> Option<Operations> {
        let is_ours =
            |prefix: &str| [&self.service_type, "kafka"].iter().any(|it| prefix.trim().eq_ignore_ascii_case(it));
        match access.split_once(':') {
            Some((prefix, access)) if is_ours(prefix) => self.operations(access),
            Some(_) => Some(Operations::default()),
            None => self.operations(access),
        }
    }

    pub fn knows_resource(&self, resource: &str) -> bool {
        kind_of(resource).is_some() || self.other_resources.iter().any(|known| known == resource)
    }

    /// Matchers that may or may not cover any resource.
    pub fn unknown_matchers(&self) -> impl Iterator<Item = (ResourceKind, Matcher)> {
        KINDS.into_iter().map(|kind| (kind, Matcher::new(&[], false, &self.syntax[kind])))
    }

    pub fn matchers(&self, resources: &Resources) -> impl Iterator<Item = (ResourceKind, Matcher)> {
        resources.iter().filter_map(|(resource, given)| {
            let kind = kind_of(resource)?;
            Some((kind, Matcher::new(&given.values, given.is_excludes, &self.syntax[kind])))
        })
    }
}
