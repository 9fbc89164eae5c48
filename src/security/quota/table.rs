//! The quotas that are set, and which of them applies to a client.

use rpds::RedBlackTreeMapSync as Tree;

use crate::protocol::wire::{choice, message};

/// The longest user name or client id that a quota can name.
pub const NAME_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    Produce,
    Fetch,
}

impl Flow {
    pub const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

choice! {
    /// What an entity says of the user, or of the client id.
    #[derive(PartialOrd, Ord, Hash)]
    pub enum Name {
        /// All of them share the quota.
        Absent = 0,
        /// Each has the quota to itself.
        Default = 1,
        Exact(String) = 2,
    }
}

message! {
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub struct Entity {
        user: Name,
        client: Name,
    }

    /// In bytes a second. Zero stands for none.
    #[derive(Copy, Eq)]
    pub struct Quota {
        produce: u64,
        fetch: u64,
    }
}

impl Quota {
    pub fn rate(self, flow: Flow) -> Option<u64> {
        Some(if flow == Flow::Produce { self.produce } else { self.fetch }).filter(|&rate| rate > 0)
    }

    pub fn set(&mut self, flow: Flow, rate: Option<u64>) {
        *(if flow == Flow::Produce { &mut self.produce } else { &mut self.fetch }) = rate.unwrap_or(0);
    }
}

/// A clone takes constant time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quotas {
    /// None is empty.
    entities: Tree<Entity, Quota>,
}

impl Quotas {
    pub fn of(&self, entity: &Entity) -> Quota {
        self.entities.get(entity).copied().unwrap_or_default()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Entity, &Quota)> {
        self.entities.iter()
    }

    pub fn set(&mut self, entity: Entity, quota: Quota) {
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

    /// The first entity with a rate for `flow`, in Kafka's order: the user decides, and then the client id.
    pub(super) fn applying_to(&self, flow: Flow, user: &str, client: &str) -> Option<(Entity, u64)> {
        let levels = |name: &str| [Name::Exact(name.into()), Name::Default, Name::Absent].into_iter();
        levels(user)
            .flat_map(|user| levels(client).map(move |client| Entity { user: user.clone(), client }))
            .find_map(|entity| self.of(&entity).rate(flow).map(|rate| (entity, rate)))
    }
}
