//! The partitions that one client reads, and which of them are worth a look.

use std::rc::Rc;
use std::time::Duration;

use indexmap::map::Entry;

use crate::host::Instant;
use crate::model::{Map, Offset, TopicId, TopicName};
use crate::protocol::wire::fetch::{FetchPartition, FetchRequest};
use crate::replica::partition::{Isolation, Watch};
use crate::server::api::routing::TopicRef;

/// A partition stirs its readers when its offsets or its role change. A reader learns of anything else, such as a
/// right that it has lost or a nearer replica, from a look at all its partitions, which it takes at least this often.
const REVIEW_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(Rc<str>),
    Id(TopicId),
}

impl TopicKey {
    fn new(name: &str, id: TopicId, by_id: bool) -> Self {
        if by_id { Self::Id(id) } else { Self::Name(TopicName::clip(name).into()) }
    }

    pub fn as_ref(&self) -> TopicRef<'_> {
        match self {
            Self::Name(name) => TopicRef::Name(name),
            Self::Id(id) => TopicRef::Id(*id),
        }
    }

    fn name_bytes(&self) -> usize {
        if let Self::Name(name) = self { name.len() } else { 0 }
    }
}

/// The log start, the last stable offset and the high watermark.
pub type Bounds = (Offset, Offset, Offset);

/// Where a client stands in one partition.
pub struct Place {
    pub asked: FetchPartition,
    pub told: Option<Bounds>,
    /// For a topic that is named by its id, the name that it had when the session first found it.
    pub name: Option<TopicName>,
    /// Partitions are served in the order of their ranks.
    rank: u64,
}

/// A place's index is its slot in the watch.
pub struct Wanted {
    pub places: Map<(TopicKey, i32), Place>,
    pub watch: Watch,
    /// The session that they go back to, with the epoch of its next request.
    pub(super) session: Option<(i32, i32)>,
    next_rank: u64,
    name_bytes: usize,
    next_review: Instant,
}

impl Wanted {
    pub fn new(isolation: Isolation) -> Self {
        let (places, watch) = (Map::default(), Watch::new(isolation));
        Self { places, watch, session: None, next_rank: 0, name_bytes: 0, next_review: Instant::default() }
    }

    /// Takes the partitions out of the request.
    pub fn update(&mut self, request: &mut FetchRequest, by_id: bool) {
        let isolation = super::isolation_of(request.isolation_level);
        if self.watch.isolation() != isolation {
            self.watch = Watch::new(isolation);
        }
        self.watch.resize(self.places.len());
        let known = self.places.len();
        for topic in std::mem::take(&mut request.topics) {
            let key = TopicKey::new(&topic.topic, topic.topic_id, by_id);
            for asked in topic.partitions {
                match self.places.entry((key.clone(), asked.partition)) {
                    Entry::Occupied(mut place) => {
                        place.get_mut().asked = asked;
                        if place.index() < known {
                            self.watch.stir(place.index());
                        }
                    }
                    Entry::Vacant(new) => {
                        new.insert(Place { asked, told: None, name: None, rank: self.next_rank });
                        self.next_rank += 1;
                        self.name_bytes += key.name_bytes();
                    }
                }
            }
        }
        self.watch.resize(self.places.len());
    }

    pub fn forget(&mut self, request: &FetchRequest, by_id: bool) {
        for topic in &request.forgotten_topics_data {
            let key = TopicKey::new(&topic.topic, topic.topic_id, by_id);
            for &index in &topic.partitions {
                // The last place moves into the slot, and follows its own partition once it has been looked at.
                if let Some((slot, ..)) = self.places.swap_remove_full(&(key.clone(), index)) {
                    self.name_bytes -= key.name_bytes();
                    self.watch.unfollow(slot);
                    self.watch.stir(slot);
                }
            }
        }
        self.watch.resize(self.places.len());
    }

    /// Spares the partitions the work of telling a client that may never come back.
    pub fn stop_watching(&mut self) {
        self.watch.resize(0);
    }

    /// The next look is at every partition.
    pub fn review_soon(&mut self) {
        self.next_review = Instant::default();
    }

    /// The slots to look at, in the order in which they are served. Who looks must stir those that it leaves with news.
    pub fn take_due(&mut self, now: Instant) -> Vec<usize> {
        let mut due = self.watch.take_stirred();
        if now >= self.next_review {
            self.next_review = now + REVIEW_PAUSE;
            due = (0..self.places.len()).collect();
        }
        due.sort_unstable_by_key(|&slot| self.places[slot].rank);
        due
    }

    pub fn send_to_the_back(&mut self, slot: usize) {
        self.places[slot].rank = self.next_rank;
        self.next_rank += 1;
    }

    pub fn footprint(&self) -> usize {
        self.name_bytes + self.places.capacity() * (size_of::<(u64, u64, (TopicKey, i32), Place)>() + Watch::SLOT_BYTES)
    }
}
