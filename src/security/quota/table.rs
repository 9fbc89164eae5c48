//! The configured quotas, and which of them applies to a client.

use rpds::RedBlackTreeMapSync as Tree;

use crate::protocol::wire::{choice, message};

/// The longest user name or client id that a quota can name.
pub const NAME_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum QuotaType {
    Produce,
    Fetch,
}

impl QuotaType {
    pub const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

choice! {
    /// The user or client id component of a quota entity.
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
    }

    /// In bytes per second. Zero means no quota.
    #[derive(Copy, Eq)]
    pub struct Quota {
        produce: u64,
        fetch: u64,
    }
}

impl Quota {
    pub fn rate(self, quota_type: QuotaType) -> Option<u64> {
        Some(if quota_type == QuotaType::Produce { self.produce } else { self.fetch }).filter(|&rate| rate > 0)
    }

    pub fn set(&mut self, quota_type: QuotaType, rate: Option<u64>) {
        *(if quota_type == QuotaType::Produce { &mut self.produce } else { &mut self.fetch }) = rate.unwrap_or(0);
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

    /// The first entity with a rate of this type, in Kafka's order of precedence: by user, then by client id.
    pub(super) fn applying_to(&self, quota_type: QuotaType, user: &str, client: &str) -> Option<(QuotaEntity, u64)> {
        let levels = |name: &str| [EntityName::Exact(name.into()), EntityName::Default, EntityName::Absent].into_iter();
        levels(user)
            .flat_map(|user| levels(client).map(move |client| QuotaEntity { user: user.clone(), client }))
            .find_map(|entity| self.of(&entity).rate(quota_type).map(|rate| (entity, rate)))
    }
}
