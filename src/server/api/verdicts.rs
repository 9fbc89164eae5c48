//! What the authorizer has told one connection, so that a request on the data path costs one lookup for each topic.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use indexmap::Equivalent;

use crate::host::{Budget, Charge};
use crate::model::Map;
use crate::security::{Operation, ResourceKind, Verdict};

/// A connection keeps no more. It holds the verdicts on about 1,500 topics, or half as many that are audited.
const BYTES_MAX: usize = 256 << 10;
/// What a connection may keep although its shard's share is spent.
const BYTES_GRANTED: usize = 4 << 10;
/// It takes no right to be denied, so denials must fit into what is granted anyway.
const DENIAL_BYTES_MAX: usize = BYTES_GRANTED / 2;
/// No topic has a longer name.
const NAME_BYTES_MAX: usize = 255;
/// Beyond the name. A table may be half empty.
const ENTRY_BYTES: usize = 2 * size_of::<(u64, u64, Key, Verdict)>();

/// Changes whenever a verdict may have.
pub type Stamp = (u64, u64);
type Key = (Operation, ResourceKind, Box<str>);

/// It hashes as a [`Key`] does.
#[derive(Clone, Copy, Hash)]
pub struct Asked<'a>(pub Operation, pub ResourceKind, pub &'a str);

impl Equivalent<Key> for Asked<'_> {
    fn equivalent(&self, (operation, kind, name): &Key) -> bool {
        (self.0, self.1, self.2) == (*operation, *kind, name)
    }
}

/// Those of one connection.
#[derive(Default)]
pub struct Verdicts(Rc<RefCell<Table>>);

#[derive(Default)]
struct Table {
    known: Map<Key, Verdict>,
    denial_bytes: usize,
    /// It is there exactly while the [`Keeper`] lists the table.
    memory: Option<Charge>,
}

/// Fills and empties the tables of one shard, so that an idle connection holds no verdict that is void.
pub struct Keeper {
    stamp: Cell<Stamp>,
    tables: RefCell<Vec<Weak<RefCell<Table>>>>,
    memory: Budget,
}

impl Keeper {
    pub fn new(bytes: usize) -> Self {
        Self { stamp: Cell::default(), tables: RefCell::default(), memory: Budget::new(bytes) }
    }

    /// Applies the verdict that is known under `stamp`, or else the one of `decide`.
    pub fn apply(&self, verdicts: &Verdicts, stamp: Stamp, asked: Asked<'_>, decide: impl FnOnce() -> Verdict) -> bool {
        if self.stamp.replace(stamp) != stamp {
            self.tables.take().iter().filter_map(Weak::upgrade).for_each(|table| drop(table.take()));
        }
        if let Some(verdict) = verdicts.0.borrow().known.get(&asked) {
            return verdict.apply();
        }
        let verdict = decide();
        let is_allowed = verdict.apply();
        self.keep(verdicts, asked, verdict);
        is_allowed
    }

    fn keep(&self, verdicts: &Verdicts, Asked(operation, kind, name): Asked<'_>, verdict: Verdict) {
        let Some(its_own) = verdict.bytes_to_keep().filter(|_| name.len() <= NAME_BYTES_MAX) else { return };
        let (table, bytes) = (&mut *verdicts.0.borrow_mut(), ENTRY_BYTES + name.len() + its_own);
        let total = table.memory.as_ref().map_or(0, Charge::amount) + bytes;
        let denial_bytes = table.denial_bytes + if verdict.is_allowed() { 0 } else { bytes };
        let most = if self.memory.is_spent() { BYTES_GRANTED } else { BYTES_MAX };
        if total <= most && denial_bytes <= DENIAL_BYTES_MAX {
            table.memory.get_or_insert_with(|| self.enlist(verdicts)).set(total);
            table.denial_bytes = denial_bytes;
            table.known.insert((operation, kind, name.into()), verdict);
        }
    }

    fn enlist(&self, verdicts: &Verdicts) -> Charge {
        let mut tables = self.tables.borrow_mut();
        if tables.len() == tables.capacity() {
            tables.retain(|table| table.strong_count() > 0);
            let living = tables.len();
            tables.reserve(living);
        }
        tables.push(Rc::downgrade(&verdicts.0));
        self.memory.charge(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(keeper: &Keeper, verdicts: &Verdicts, stamp: Stamp, name: &str, fresh: bool) -> bool {
        keeper.apply(verdicts, stamp, Asked(Operation::Write, ResourceKind::Topic, name), || Verdict::Plain(fresh))
    }

    fn filled(keeper: &Keeper, are_allowed: bool) -> Verdicts {
        let verdicts = Verdicts::default();
        for number in 0..10_000 {
            assert_eq!(ask(keeper, &verdicts, (0, 0), &number.to_string(), are_allowed), are_allowed);
        }
        verdicts
    }

    #[test]
    fn a_verdict_holds_for_its_own_question_until_the_stamp_changes() {
        let (keeper, verdicts) = (Keeper::new(1 << 20), Verdicts::default());
        assert!(ask(&keeper, &verdicts, (1, 0), "a", true));
        assert!(ask(&keeper, &verdicts, (1, 0), "a", false));
        assert!(!ask(&keeper, &verdicts, (1, 0), "b", false));
        let reading = Asked(Operation::Read, ResourceKind::Topic, "a");
        assert!(!keeper.apply(&verdicts, (1, 0), reading, || Verdict::Plain(false)));
        assert!(!ask(&keeper, &verdicts, (1, 1), "a", false));
        assert!(ask(&keeper, &verdicts, (2, 1), "a", true));
    }

    #[test]
    fn a_full_table_keeps_what_it_has_and_leaves_others_a_few() {
        for (share, most) in [(1 << 30, BYTES_MAX), (1 << 16, (1 << 16) + BYTES_GRANTED)] {
            let keeper = Keeper::new(share);
            let first = filled(&keeper, true);
            assert!(keeper.memory.used() <= most);
            let second = filled(&keeper, true);
            for verdicts in [first, second] {
                assert!((0..20).all(|number| ask(&keeper, &verdicts, (0, 0), &number.to_string(), false)));
            }
            assert_eq!(keeper.memory.used(), 0);
        }
    }

    #[test]
    fn few_denials_and_no_long_names_are_kept() {
        let keeper = Keeper::new(1 << 30);
        let verdicts = filled(&keeper, false);
        assert!(ask(&keeper, &verdicts, (0, 0), &"x".repeat(30_000), true));
        assert!((1..=DENIAL_BYTES_MAX).contains(&keeper.memory.used()));
    }

    #[test]
    fn idle_and_closed_connections_leave_nothing_behind() {
        let keeper = Keeper::new(1 << 30);
        let idle = filled(&keeper, true);
        assert!((0..1000).all(|_| ask(&keeper, &Verdicts::default(), (0, 0), "a", true)));
        assert!(keeper.tables.borrow().len() < 10);
        assert!(ask(&keeper, &Verdicts::default(), (1, 0), "a", true));
        assert_eq!(keeper.memory.used(), 0);
        assert!(!ask(&keeper, &idle, (1, 0), "0", false));
    }
}
