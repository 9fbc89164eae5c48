//! The configured quotas, and which of them applies to a client.

use std::net::IpAddr;

use rpds::RedBlackTreeMapSync as Tree;

use crate::protocol::wire::{choice, message};

/// The longest user name or client id that a quota can name.
pub const NAME_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum QuotaType {
    Produce,
    Fetch,
    /// Counted in hundredths of a second of a core's time.
    Request,
    /// Counted in partitions that are created or deleted.
    Mutation,
    /// The only quota of an address, and of nothing else.
    Connection,
}

impl QuotaType {
    pub const ALL: [Self; 5] = [Self::Produce, Self::Fetch, Self::Request, Self::Mutation, Self::Connection];
    /// The quotas of users and client ids.
    pub const OF_CLIENTS: [Self; 4] = [Self::Produce, Self::Fetch, Self::Request, Self::Mutation];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Request => "request_percentage",
            Self::Mutation => "controller_mutation_rate",
            Self::Connection => "connection_creation_rate",
        }
    }
}

choice! {
    /// The user, client id or address component of a quota entity.
    #[derive(PartialOrd, Ord, Hash)]
    pub enum EntityName {
        /// The component is not specified: all users, or all client ids, share the quota.
        Absent = 0,
        /// `<default>`: each user, or each client id, has the quota to itself.
        Default = 1,
        Exact(String) = 2,
    }
}

message! {
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub struct QuotaEntity {
        user: EntityName,
        client: EntityName,
        /// An address in its canonical form. It excludes the other two.
        ip: EntityName [..] tag 0,
    }

    /// Rates per second. Zero means no quota. The tagged ones need peer version 1.
    #[derive(Copy)]
    pub struct Quota {
        produce: u64,
        fetch: u64,
        request: f64 [..] tag 0,
        mutation: f64 [..] tag 1,
        connection: u32 [..] tag 2,
    }
}

impl Quota {
    pub fn rate(self, quota_type: QuotaType) -> Option<f64> {
        let rate = match quota_type {
            QuotaType::Produce => self.produce as f64,
            QuotaType::Fetch => self.fetch as f64,
            QuotaType::Request => self.request,
            QuotaType::Mutation => self.mutation,
            QuotaType::Connection => self.connection.into(),
        };
        (rate > 0.0).then_some(rate)
    }

    pub fn set(&mut self, quota_type: QuotaType, rate: Option<f64>) {
        let rate = rate.unwrap_or(0.0);
        match quota_type {
            QuotaType::Produce => self.produce = rate as u64,
            QuotaType::Fetch => self.fetch = rate as u64,
            QuotaType::Request => self.request = rate,
            QuotaType::Mutation => self.mutation = rate,
            QuotaType::Connection => self.connection = rate as u32,
        }
    }

    pub fn has_only_byte_rates(self) -> bool {
        self == Self { produce: self.produce, fetch: self.fetch, ..Self::default() }
    }
}

/// Cloning takes constant time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quotas {
    /// No entry is empty.
    entities: Tree<QuotaEntity, Quota>,
}

impl Quotas {
    pub fn of(&self, entity: &QuotaEntity) -> Quota {
        self.entities.get(entity).copied().unwrap_or_default()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&QuotaEntity, &Quota)> {
        self.entities.iter()
    }

    pub fn set(&mut self, entity: QuotaEntity, quota: Quota) {
        if quota == Quota::default() {
            self.entities.remove_mut(&entity);
        } else {
            self.entities.insert_mut(entity, quota);
        }
    }

    /// Whether neither has changed since one was cloned from the other.
    pub(super) fn is_clone_of(&self, other: &Self) -> bool {
        self.entities.ptr_eq(&other.entities)
    }

    /// The new connections per second that an address may open.
    pub(super) fn connection_rate(&self, address: IpAddr) -> Option<f64> {
        let rate = |ip| self.of(&QuotaEntity { ip, ..QuotaEntity::default() }).rate(QuotaType::Connection);
        rate(EntityName::Exact(address.to_string())).or_else(|| rate(EntityName::Default))
    }

    /// The first entity with a rate of this type, in Kafka's order of precedence: by user, then by client id.
    pub(super) fn applying_to(&self, quota_type: QuotaType, user: &str, client: &str) -> Option<(QuotaEntity, f64)> {
        let levels = |name: &str| [EntityName::Exact(name.into()), EntityName::Default, EntityName::Absent].into_iter();
        levels(user)
            .flat_map(|user| {
                levels(client).map(move |client| QuotaEntity { user: user.clone(), client, ip: EntityName::Absent })
            })
            .find_map(|entity| self.of(&entity).rate(quota_type).map(|rate| (entity, rate)))
    }
}
