//! The ids and last leader epochs of deleted topics.

use rpds::{QueueSync, RedBlackTreeMapSync, RedBlackTreeSetSync};

use crate::model::{LeaderEpoch, TopicId, TopicName};
use crate::protocol::checksum;
use crate::protocol::wire::message;

const REMEMBERED_MAX: usize = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deletions {
    /// The oldest first.
    order: QueueSync<TopicId>,
    ids: RedBlackTreeSetSync<TopicId>,
    /// Keyed by name hash, which bounds the table. A collision only makes an epoch start higher.
    first_epochs: RedBlackTreeMapSync<u16, LeaderEpoch>,
}

message! {
    /// [`Deletions`] in a snapshot.
    pub struct PastDeletions {
        ids: Vec<TopicId>,
        first_epochs: Vec<FirstEpoch>,
    }

    pub struct FirstEpoch {
        name_hash: u16,
        epoch: LeaderEpoch,
    }
}

/// The hash is stored, so it can never change.
fn name_hash(name: &TopicName) -> u16 {
    checksum::crc32(name.as_str().as_bytes()) as u16
}

impl Deletions {
    pub fn contains(&self, id: TopicId) -> bool {
        self.ids.contains(&id)
    }

    /// Whether neither has changed since one was cloned from the other.
    pub fn is_clone_of(&self, other: &Self) -> bool {
        self.ids.ptr_eq(&other.ids)
    }

    pub fn is_full(&self) -> bool {
        self.order.len() == REMEMBERED_MAX
    }

    pub fn first_epoch(&self, name: &TopicName) -> LeaderEpoch {
        self.first_epochs.get(&name_hash(name)).copied().unwrap_or_default()
    }

    pub fn add(&mut self, id: TopicId, name: &TopicName, last_epoch: LeaderEpoch) {
        self.remember(id);
        self.first_epochs.insert_mut(name_hash(name), self.first_epoch(name).max(last_epoch.next()));
    }

    fn remember(&mut self, id: TopicId) {
        if let Some(&oldest) = self.order.peek().filter(|_| self.is_full()) {
            self.ids.remove_mut(&oldest);
            self.order.dequeue_mut();
        }
        self.order.enqueue_mut(id);
        self.ids.insert_mut(id);
    }
}

impl From<&Deletions> for PastDeletions {
    fn from(deletions: &Deletions) -> Self {
        let first_epochs = deletions.first_epochs.iter().map(|(&name_hash, &epoch)| FirstEpoch { name_hash, epoch });
        Self { ids: deletions.order.iter().copied().collect(), first_epochs: first_epochs.collect() }
    }
}

impl From<PastDeletions> for Deletions {
    fn from(past: PastDeletions) -> Self {
        let first_epochs = past.first_epochs.iter().map(|first| (first.name_hash, first.epoch)).collect();
        let mut deletions = Self { first_epochs, ..Self::default() };
        past.ids.into_iter().for_each(|id| deletions.remember(id));
        deletions
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Uuid;

    #[test]
    fn the_oldest_id_is_evicted_first_even_after_a_snapshot_and_epochs_are_kept() {
        let id = |number: usize| Uuid((number as u128).to_be_bytes());
        let (first, other) = ("first".parse().unwrap(), "other".parse().unwrap());
        let mut deletions = Deletions::default();
        deletions.add(id(0), &first, LeaderEpoch(7));
        for number in 1..REMEMBERED_MAX {
            assert!(!deletions.is_full());
            deletions.add(id(number), &other, LeaderEpoch(0));
        }
        let mut restored = Deletions::from(PastDeletions::from(&deletions));
        assert!(restored == deletions && restored.is_full() && restored.contains(id(0)));
        restored.add(id(REMEMBERED_MAX), &other, LeaderEpoch(0));
        assert_eq!([0, 1, REMEMBERED_MAX].map(|number| restored.contains(id(number))), [false, true, true]);
        assert_eq!([&first, &other].map(|name| restored.first_epoch(name).0), [8, 1]);
    }
}
