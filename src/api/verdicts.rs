//! What the authorizer has told one connection, so that a request on the data path costs one lookup for each topic.

use indexmap::Equivalent;

use crate::host::{Budget, Charge};
use crate::model::Map;
use crate::security::{Operation, ResourceKind, Verdict};

/// A connection that would exceed it forgets all. It holds the verdicts on about 1,500 topics.
const BYTES_MAX: usize = 256 << 10;
/// What a connection may keep although its shard's share is spent.
const BYTES_GRANTED: usize = 512;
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

#[derive(Default)]
pub struct Verdicts {
    stamp: Stamp,
    known: Map<Key, Verdict>,
    memory: Option<Charge>,
}

impl Verdicts {
    /// Applies the verdict that is known under `stamp`, or else the one of `decide`.
    pub fn apply(&mut self, stamp: Stamp, asked: Asked<'_>, budget: &Budget, decide: impl FnOnce() -> Verdict) -> bool {
        if self.stamp != stamp {
            *self = Self { stamp, ..Self::default() };
        }
        if let Some(verdict) = self.known.get(&asked) {
            return verdict.apply();
        }
        let verdict = decide();
        let is_allowed = verdict.apply();
        self.keep(asked, verdict, budget);
        is_allowed
    }

    fn keep(&mut self, Asked(operation, kind, name): Asked<'_>, verdict: Verdict, budget: &Budget) {
        let (bytes, most) = (ENTRY_BYTES + name.len(), if budget.is_spent() { BYTES_GRANTED } else { BYTES_MAX });
        if bytes > most {
            return;
        }
        if self.memory.as_ref().is_some_and(|memory| memory.amount() + bytes > most) {
            *self = Self { stamp: self.stamp, ..Self::default() };
        }
        let memory = self.memory.get_or_insert_with(|| budget.charge(0));
        memory.set(memory.amount() + bytes);
        self.known.insert((operation, kind, name.into()), verdict);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(verdicts: &mut Verdicts, stamp: Stamp, name: &str, budget: &Budget, fresh: bool) -> bool {
        verdicts.apply(stamp, Asked(Operation::Write, ResourceKind::Topic, name), budget, || Verdict::Plain(fresh))
    }

    #[test]
    fn a_verdict_holds_for_its_own_question_until_the_stamp_changes() {
        let (mut verdicts, budget) = (Verdicts::default(), Budget::new(1 << 20));
        assert!(ask(&mut verdicts, (1, 0), "a", &budget, true));
        assert!(ask(&mut verdicts, (1, 0), "a", &budget, false));
        assert!(!ask(&mut verdicts, (1, 0), "b", &budget, false));
        let reading = Asked(Operation::Read, ResourceKind::Topic, "a");
        assert!(!verdicts.apply((1, 0), reading, &budget, || Verdict::Plain(false)));
        assert!(!ask(&mut verdicts, (1, 1), "a", &budget, false));
        assert!(ask(&mut verdicts, (2, 1), "a", &budget, true));
    }

    #[test]
    fn a_connection_stays_within_its_limit_and_that_of_its_shard() {
        for (share, most) in [(1 << 30, BYTES_MAX), (4096, 4096 + BYTES_GRANTED)] {
            let (mut verdicts, budget) = (Verdicts::default(), Budget::new(share));
            for number in 0..10_000 {
                assert!(ask(&mut verdicts, (0, 0), &number.to_string(), &budget, true));
                assert!((1..=most).contains(&budget.used()));
            }
            drop(verdicts);
            assert_eq!(budget.used(), 0);
        }
    }
}
