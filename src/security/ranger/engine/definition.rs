//! Ranger's names for Kafka's operations and resource types, and the service definition that gives them meaning.

use std::ops::{BitOr, Index, IndexMut};

use super::super::download::{AccessDef, Options, Resources, ServiceDef};
use super::matcher::{Matcher, Syntax};
use crate::model::Map;
use crate::security::{Operation, ResourceType};

/// Each access type that ringmill checks, with its category and implied operation in Ranger's stock definition.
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

const KINDS: [ResourceType; 5] = [
    ResourceType::Topic,
    ResourceType::Group,
    ResourceType::Cluster,
    ResourceType::TransactionalId,
    ResourceType::DelegationToken,
];

/// Ranger has no policies on the owners of delegation tokens, and its plugin denies every such request.
pub fn has_policies_on(kind: ResourceType) -> bool {
    KINDS.contains(&kind)
}

pub fn access_type(operation: Operation) -> &'static str {
    match operation {
        Operation::CreateTokens => "create_tokens",
        Operation::DescribeTokens => "describe_tokens",
        _ => ACCESS_TYPES.iter().find(|(known, ..)| *known == operation).expect("every other is listed").1,
    }
}

pub fn resource_type(kind: ResourceType) -> &'static str {
    match kind {
        ResourceType::Topic => "topic",
        ResourceType::Group => "consumergroup",
        ResourceType::Cluster => "cluster",
        ResourceType::TransactionalId => "transactionalid",
        ResourceType::DelegationToken => "delegationtoken",
        ResourceType::User => "user",
    }
}

pub fn kind_of(resource: &str) -> Option<ResourceType> {
    KINDS.into_iter().find(|kind| resource_type(*kind) == resource)
}

#[derive(Default)]
pub struct PerResourceType<T>([T; KINDS.len()]);

impl<T> Index<ResourceType> for PerResourceType<T> {
    type Output = T;

    fn index(&self, kind: ResourceType) -> &T {
        &self.0[kind as usize - KINDS[0] as usize]
    }
}

impl<T> IndexMut<ResourceType> for PerResourceType<T> {
    fn index_mut(&mut self, kind: ResourceType) -> &mut T {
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

    /// The operation with this access type, without those that it implies.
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

/// The definition of a Kafka service. If a download has none, Ranger's stock definition is used.
pub struct ServiceDefinition {
    pub syntax: PerResourceType<Syntax>,
    /// By access type or marker, in lower case.
    grants: Map<String, Operations>,
    /// The access types of tag policies begin with this and a colon.
    service_type: String,
    /// The service's resource types that ringmill never authorizes.
    other_resources: Vec<String>,
}

impl ServiceDefinition {
    pub fn new(given: Option<&ServiceDef>) -> Self {
        let syntax = |kind| {
            let resource = given.and_then(|def| def.resources.iter().find(|it| it.name == resource_type(kind)));
            Syntax::new(resource.map_or(&Options::default(), |resource| &resource.matcher_options))
        };
        let name = given.map(|def| &*def.name).filter(|name| !name.is_empty()).unwrap_or("kafka");
        let resources = given.iter().flat_map(|def| &def.resources).map(|resource| resource.name.clone());
        let mut definition = Self {
            syntax: PerResourceType(KINDS.map(syntax)),
            grants: Map::default(),
            service_type: name.into(),
            other_resources: resources.chain(["delegationtoken".into()]).collect(),
        };
        match given.filter(|def| !def.access_types.is_empty()) {
            Some(def) => definition.load(def),
            None => definition.load_stock(),
        }
        definition
    }

    fn load(&mut self, def: &ServiceDef) {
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

    fn load_stock(&mut self) {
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

    /// Ranger Admin lists the access types of all services, each with a prefix. The plugin's cache file has only this
    /// service's, without a prefix.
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

    /// Matchers that evaluate to [`Truth::Unknown`] for every resource.
    pub fn unknown_matchers(&self) -> impl Iterator<Item = (ResourceType, Matcher)> {
        KINDS.into_iter().map(|kind| (kind, Matcher::new(&[], false, &self.syntax[kind])))
    }

    pub fn matchers(&self, resources: &Resources) -> impl Iterator<Item = (ResourceType, Matcher)> {
        resources.iter().filter_map(|(resource, given)| {
            let kind = kind_of(resource)?;
            Some((kind, Matcher::new(&given.values, given.is_excludes, &self.syntax[kind])))
        })
    }
}
