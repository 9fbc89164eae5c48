//! An image's most recent changes, from which a reader of an earlier image gets the delta without comparing all topics.

use std::sync::Arc;

use rpds::RedBlackTreeMapSync as Tree;

use crate::model::{TopicId, TopicName};

/// A reader that is further behind compares whole images, and that cost is spread over this many changes.
const CHANGES_MAX: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    /// The topic was created or deleted, or has more partitions.
    Resized(TopicId, TopicName),
    /// The topic's settings or the state of its partitions changed.
    Updated(TopicId),
    Acls,
}

impl Change {
    pub fn topic(&self) -> Option<TopicId> {
        match self {
            Self::Resized(id, _) | Self::Updated(id) => Some(*id),
            Self::Acls => None,
        }
    }
}

/// Identifies an image's last change, without keeping the image alive. The default is a position in no image.
#[derive(Clone, Default)]
pub struct HistoryPosition(Option<(u64, Arc<Change>)>);

/// The changes by sequence number. Images that share a change's `Arc` also share everything before it.
#[derive(Clone, Debug, Default)]
pub struct History(Tree<u64, Arc<Change>>);

/// Images with the same content are equal, however they were built.
impl PartialEq for History {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl History {
    pub fn push(&mut self, change: Change) {
        let number = self.0.last().map_or(0, |(last, _)| last + 1);
        self.0.insert_mut(number, Arc::new(change));
        if let Some(evicted) = number.checked_sub(CHANGES_MAX as u64) {
            self.0.remove_mut(&evicted);
        }
    }

    pub fn position(&self) -> HistoryPosition {
        HistoryPosition(self.0.last().map(|(&number, change)| (number, change.clone())))
    }

    /// Returns `None` if the position has been evicted, or is not in this history, as after loading a snapshot.
    pub fn since(&self, position: &HistoryPosition) -> Option<impl Iterator<Item = &Change> + use<'_>> {
        let (number, change) = position.0.as_ref()?;
        let is_known = self.0.get(number).is_some_and(|ours| Arc::ptr_eq(ours, change));
        is_known.then(|| self.0.range(number + 1..).map(|(_, change)| &**change))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::metadata::{Image, PartitionState, Record, Topic};
    use crate::model::{PartitionId, Set, Uuid};

    fn id(number: usize) -> TopicId {
        Uuid((number as u128 + 1).to_be_bytes())
    }

    fn topic(number: usize) -> Record {
        let (name, partitions) = (format!("t{number}").parse().unwrap(), vec![PartitionState::default()]);
        Record::Topic(Topic { id: id(number), name, configs: Default::default(), partitions })
    }

    fn after(image: &Image, records: impl IntoIterator<Item = Record>) -> Image {
        let mut image = image.clone();
        records.into_iter().for_each(|record| image.replay(record));
        image
    }

    #[test]
    fn the_delta_among_many_topics_visits_only_the_changes() {
        let before = after(&Image::default(), (0..2 * CHANGES_MAX).map(topic));
        let update = Record::Partition(PartitionId { topic: id(5), index: 0 }, PartitionState::default());
        let image = after(&before, [topic(99_999), Record::TopicDeleted(id(3)), update]);
        assert_eq!(image.changes_since(&before.position()).map(Iterator::count), Some(3));
        assert_eq!(image.changed_topics(&before), Set::from_iter([99_999, 3, 5].map(id)));
        assert_eq!(Vec::from_iter(image.deleted_topics(&before).iter().map(|topic| topic.id)), [id(3)]);
        assert!(image.changed_topics(&image).is_empty());
    }

    #[test]
    fn images_are_compared_if_the_earlier_one_is_too_old_or_no_ancestor() {
        let before = after(&Image::default(), (0..3).map(topic));
        let updates = (0..CHANGES_MAX).map(|_| Record::TopicSettings(id(1), Default::default()));
        let much_later = after(&before, [Record::TopicDeleted(id(0))].into_iter().chain(updates));
        let (one, other) = (after(&before, [topic(7)]), after(&before, [topic(8)]));
        let restored = after(&Image::default(), before.snapshot());
        for (image, previous, changed) in
            [(&much_later, &before, &[0, 1][..]), (&one, &other, &[7, 8]), (&restored, &before, &[0, 1, 2])]
        {
            assert!(image.changes_since(&previous.position()).is_none());
            assert_eq!(image.changed_topics(previous), Set::from_iter(changed.iter().copied().map(id)));
        }
    }
}
