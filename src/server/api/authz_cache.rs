//! Caches a connection's authorization decisions, so that a request on the data path costs one lookup per topic.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use indexmap::Equivalent;

use crate::host::{Budget, Charge};
use crate::model::Map;
use crate::security::{Decision, Operation, ResourceType};

/// The cache limit per connection. It holds the decisions for about 1,500 topics, or half as many if they are audited.
const BYTES_MAX: usize = 256 << 10;
/// What a connection may cache even when its shard's budget is exhausted.
const BYTES_GRANTED: usize = 4 << 10;
/// Anyone can cause denials, so they must fit within [`BYTES_GRANTED`].
const DENIAL_BYTES_MAX: usize = BYTES_GRANTED / 2;
/// No topic has a longer name.
const NAME_BYTES_MAX: usize = 255;
/// The memory charged for an entry besides its name. A table may be half empty.
const ENTRY_BYTES: usize = 2 * size_of::<(u64, u64, Key, Decision)>();

/// Changes whenever a decision may have changed.
pub type AuthzVersion = (u64, u64);
type Key = (Operation, ResourceType, Box<str>);

/// A borrowed [`Key`], with the same hash.
#[derive(Clone, Copy, Hash)]
pub struct AuthzKey<'a>(pub Operation, pub ResourceType, pub &'a str);

impl Equivalent<Key> for AuthzKey<'_> {
    fn equivalent(&self, (operation, kind, name): &Key) -> bool {
        (self.0, self.1, self.2) == (*operation, *kind, name)
    }
}

/// The cached decisions of one connection.
#[derive(Default)]
pub struct AuthzCache(Rc<RefCell<Table>>);

#[derive(Default)]
struct Table {
    known: Map<Key, Decision>,
    denial_bytes: usize,
    /// Present exactly while the [`AuthzCacheOwner`] lists the table.
    memory: Option<Charge>,
}

/// Fills and clears the caches of one shard, so that an idle connection holds no stale decisions.
pub struct AuthzCacheOwner {
    version: Cell<AuthzVersion>,
    tables: RefCell<Vec<Weak<RefCell<Table>>>>,
    memory: Budget,
}

impl AuthzCacheOwner {
    pub fn new(memory: Budget) -> Self {
        Self { version: Cell::default(), tables: RefCell::default(), memory }
    }

    /// Applies the decision that is cached under `version`, or else the one from `decide`.
    pub fn apply(
        &self,
        cache: &AuthzCache,
        version: AuthzVersion,
        key: AuthzKey<'_>,
        decide: impl FnOnce() -> Decision,
    ) -> bool {
        if self.version.replace(version) != version {
            self.tables.take().iter().filter_map(Weak::upgrade).for_each(|table| drop(table.take()));
        }
        if let Some(decision) = cache.0.borrow().known.get(&key) {
            return decision.apply();
        }
        let decision = decide();
        let is_allowed = decision.apply();
        self.insert(cache, key, decision);
        is_allowed
    }

    fn insert(&self, cache: &AuthzCache, AuthzKey(operation, kind, name): AuthzKey<'_>, decision: Decision) {
        let Some(its_own) = decision.cached_bytes().filter(|_| name.len() <= NAME_BYTES_MAX) else { return };
        let (table, bytes) = (&mut *cache.0.borrow_mut(), ENTRY_BYTES + name.len() + its_own);
        let total = table.memory.as_ref().map_or(0, Charge::amount) + bytes;
        let denial_bytes = table.denial_bytes + if decision.is_allowed() { 0 } else { bytes };
        let most = if self.memory.is_exhausted() { BYTES_GRANTED } else { BYTES_MAX };
        if total <= most && denial_bytes <= DENIAL_BYTES_MAX {
            table.memory.get_or_insert_with(|| self.register(cache)).set(total);
            table.denial_bytes = denial_bytes;
            table.known.insert((operation, kind, name.into()), decision);
        }
    }

    fn register(&self, cache: &AuthzCache) -> Charge {
        let mut tables = self.tables.borrow_mut();
        if tables.len() == tables.capacity() {
            tables.retain(|table| table.strong_count() > 0);
            let living = tables.len();
            tables.reserve(living);
        }
        tables.push(Rc::downgrade(&cache.0));
        self.memory.charge(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(owner: &AuthzCacheOwner, cache: &AuthzCache, version: AuthzVersion, name: &str, fresh: bool) -> bool {
        owner.apply(cache, version, AuthzKey(Operation::Write, ResourceType::Topic, name), || Decision::Plain(fresh))
    }

    fn filled(owner: &AuthzCacheOwner, are_allowed: bool) -> AuthzCache {
        let cache = AuthzCache::default();
        for number in 0..10_000 {
            assert_eq!(check(owner, &cache, (0, 0), &number.to_string(), are_allowed), are_allowed);
        }
        cache
    }

    #[test]
    fn a_decision_is_cached_for_its_own_key_until_the_version_changes() {
        let (owner, cache) = (AuthzCacheOwner::new(Budget::new(1 << 20)), AuthzCache::default());
        assert!(check(&owner, &cache, (1, 0), "a", true));
        assert!(check(&owner, &cache, (1, 0), "a", false));
        assert!(!check(&owner, &cache, (1, 0), "b", false));
        let reading = AuthzKey(Operation::Read, ResourceType::Topic, "a");
        assert!(!owner.apply(&cache, (1, 0), reading, || Decision::Plain(false)));
        assert!(!check(&owner, &cache, (1, 1), "a", false));
        assert!(check(&owner, &cache, (2, 1), "a", true));
    }

    #[test]
    fn a_full_table_keeps_what_it_has_and_leaves_others_a_few() {
        for (share, most) in [(1 << 30, BYTES_MAX), (1 << 16, (1 << 16) + BYTES_GRANTED)] {
            let owner = AuthzCacheOwner::new(Budget::new(share));
            let first = filled(&owner, true);
            assert!(owner.memory.used() <= most);
            let second = filled(&owner, true);
            for cache in [first, second] {
                assert!((0..20).all(|number| check(&owner, &cache, (0, 0), &number.to_string(), false)));
            }
            assert_eq!(owner.memory.used(), 0);
        }
    }

    #[test]
    fn few_denials_and_no_long_names_are_kept() {
        let owner = AuthzCacheOwner::new(Budget::new(1 << 30));
        let cache = filled(&owner, false);
        assert!(check(&owner, &cache, (0, 0), &"x".repeat(30_000), true));
        assert!((1..=DENIAL_BYTES_MAX).contains(&owner.memory.used()));
    }

    #[test]
    fn idle_and_closed_connections_leave_nothing_behind() {
        let owner = AuthzCacheOwner::new(Budget::new(1 << 30));
        let idle = filled(&owner, true);
        assert!((0..1000).all(|_| check(&owner, &AuthzCache::default(), (0, 0), "a", true)));
        assert!(owner.tables.borrow().len() < 10);
        assert!(check(&owner, &AuthzCache::default(), (1, 0), "a", true));
        assert_eq!(owner.memory.used(), 0);
        assert!(!check(&owner, &idle, (1, 0), "0", false));
    }
}
