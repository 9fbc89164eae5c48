//! The partitions that one client fetches, and which of them need to be read.

use std::sync::Arc;
use std::time::Duration;

use indexmap::map::Entry;

use super::watch::RemoteChanges;
use crate::host::Instant;
use crate::model::{Map, Offset, TopicId, TopicName};
use crate::protocol::wire::fetch::{FetchPartition, FetchRequest};
use crate::replica::partition::{DelayedFetch, Isolation};
use crate::server::api::routing::TopicRef;

/// A partition wakes its fetches when its offsets or its role change. Anything else, such as a revoked permission or a
/// new preferred replica, is found by a full pass over all partitions, at least this often.
const FULL_PASS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(Arc<str>),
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
pub type PartitionOffsets = (Offset, Offset, Offset);

/// The fetch state of one partition.
pub struct CachedPartition {
    pub requested: FetchPartition,
    pub last_sent: Option<PartitionOffsets>,
    /// For a topic that is named by its id, the name that it had when the session first found it.
    pub name: Option<TopicName>,
    /// Partitions are served in the order of their ranks.
    rank: u64,
}

/// The partitions of one fetch or session. A partition's index is its slot in the [`DelayedFetch`].
pub struct FetchContext {
    pub partitions: Map<(TopicKey, i32), CachedPartition>,
    pub delayed: DelayedFetch,
    /// Set if the connection forwards to other cores.
    pub remote: Option<RemoteChanges>,
    /// The session to return to, with the epoch of its next request.
    pub(super) session: Option<(i32, i32)>,
    next_rank: u64,
    name_bytes: usize,
    next_full_pass: Instant,
}

impl FetchContext {
    pub fn new(isolation: Isolation) -> Self {
        let (partitions, delayed) = (Map::default(), DelayedFetch::new(isolation));
        Self {
            partitions,
            delayed,
            remote: None,
            session: None,
            next_rank: 0,
            name_bytes: 0,
            next_full_pass: Instant::default(),
        }
    }

    /// Takes the partitions out of the request.
    pub fn update(&mut self, request: &mut FetchRequest, by_id: bool) {
        let isolation = super::isolation_of(request.isolation_level);
        if self.delayed.isolation() != isolation {
            self.delayed = DelayedFetch::new(isolation);
        }
        self.delayed.resize(self.partitions.len());
        let known = self.partitions.len();
        for topic in std::mem::take(&mut request.topics) {
            let key = TopicKey::new(&topic.topic, topic.topic_id, by_id);
            for requested in topic.partitions {
                match self.partitions.entry((key.clone(), requested.partition)) {
                    Entry::Occupied(mut cached) => {
                        cached.get_mut().requested = requested;
                        if cached.index() < known {
                            self.delayed.mark_ready(cached.index());
                        }
                    }
                    Entry::Vacant(new) => {
                        new.insert(CachedPartition { requested, last_sent: None, name: None, rank: self.next_rank });
                        self.next_rank += 1;
                        self.name_bytes += key.name_bytes();
                    }
                }
            }
        }
        self.delayed.resize(self.partitions.len());
    }

    pub fn forget(&mut self, request: &FetchRequest, by_id: bool) {
        for topic in &request.forgotten_topics_data {
            let key = TopicKey::new(&topic.topic, topic.topic_id, by_id);
            for &index in &topic.partitions {
                // The last partition moves into the slot, and is watched again once it has been read.
                if let Some((slot, ..)) = self.partitions.swap_remove_full(&(key.clone(), index)) {
                    self.name_bytes -= key.name_bytes();
                    self.delayed.unwatch(slot);
                    self.delayed.mark_ready(slot);
                }
            }
        }
        self.delayed.resize(self.partitions.len());
    }

    /// Saves the partitions the work of notifying a client that may never come back.
    pub fn stop_watching(&mut self) {
        self.delayed.resize(0);
        self.remote = None;
    }

    pub fn has_session(&self) -> bool {
        self.session.is_some()
    }

    /// Makes the next pass read every partition.
    pub fn force_full_pass(&mut self) {
        self.next_full_pass = Instant::default();
    }

    /// The slots to read, in the order in which they are served. The caller must mark those that it leaves with unsent
    /// changes as ready again.
    pub fn take_due(&mut self, now: Instant) -> Vec<usize> {
        self.remote.iter().for_each(|remote| remote.apply(&self.delayed));
        let mut due = self.delayed.take_ready();
        if now >= self.next_full_pass {
            self.next_full_pass = now + FULL_PASS_INTERVAL;
            due = (0..self.partitions.len()).collect();
        }
        due.sort_unstable_by_key(|&slot| self.partitions[slot].rank);
        due
    }

    pub fn send_to_the_back(&mut self, slot: usize) {
        self.partitions[slot].rank = self.next_rank;
        self.next_rank += 1;
    }

    pub fn footprint(&self) -> usize {
        self.name_bytes
            + self.partitions.capacity()
                * (size_of::<(u64, u64, (TopicKey, i32), CachedPartition)>() + DelayedFetch::SLOT_BYTES)
    }
}
