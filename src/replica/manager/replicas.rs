//! The partitions that the metadata gives to this shard, and which log dir each is in.

use std::rc::Rc;
use std::sync::Arc;

use super::LogDirUse;
use super::siblings::{Claim, Siblings};
use crate::cluster::metadata::{Image, Topic, shard_on};
use crate::config::{Config, TopicConfig};
use crate::model::{BrokerId, Map, PartitionId, Set, ShardId, TopicId, TopicName};
use crate::replica::partition::{Commons, Partition, Progress};
use crate::storage::{Log, LogSpec, Resources, Store};

/// A topic of the cluster, with those of its partitions that have a replica here.
pub struct LocalTopic {
    pub metadata: Arc<Topic>,
    partitions: Vec<Option<Rc<Partition>>>,
}

impl LocalTopic {
    pub fn partition(&self, index: i32) -> Option<&Rc<Partition>> {
        self.partitions.get(usize::try_from(index).ok()?)?.as_ref()
    }
}

/// What a move between cores needs done on the disk.
pub enum Move {
    Close(Rc<Partition>),
    Open(Rc<Store>, LogSpec, Rc<Progress>),
}

struct LogDir {
    store: Rc<Store>,
    logs: usize,
}

pub struct Replicas {
    broker: BrokerId,
    config: Arc<Config>,
    commons: Rc<Commons>,
    resources: Rc<Resources>,
    dirs: Vec<LogDir>,
    image: Arc<Image>,
    by_name: Map<TopicName, Rc<LocalTopic>>,
    by_id: Map<TopicId, Rc<LocalTopic>>,
    siblings: Arc<Siblings>,
    /// Partitions that were found on disk, until an image takes them.
    opened: Map<PartitionId, Rc<Partition>>,
    /// Replicas that have moved here from another core, which still has them.
    awaited: Set<PartitionId>,
    /// Those that it has let go of, while they are opened.
    arriving: Set<PartitionId>,
    /// Replicas that have moved to another core, while they are closed.
    leaving: Map<PartitionId, Rc<Partition>>,
    /// Those that are closed. If no core takes one, it is still this one's to delete.
    left: Map<PartitionId, Rc<Partition>>,
    moves: Vec<Move>,
    /// Led partitions that may have followers without a feed.
    restated: Map<PartitionId, Rc<Partition>>,
}

/// What a partition's log is opened with.
pub fn spec(commons: &Rc<Commons>, topic: &Topic, config: &Rc<TopicConfig>, index: usize) -> (LogSpec, Rc<Progress>) {
    let id = PartitionId { topic: topic.id, index: index as i32 };
    let leader_epoch = topic.partitions[index].leader_epoch;
    let progress = Progress::new(commons, id, leader_epoch);
    (
        LogSpec { id, topic: topic.name.clone(), config: config.clone(), leader_epoch, ledger: progress.clone() },
        progress,
    )
}

impl Replicas {
    /// `stores` come with the partitions that were opened in them.
    pub fn new(
        broker: BrokerId,
        config: Arc<Config>,
        commons: Rc<Commons>,
        resources: Rc<Resources>,
        siblings: Arc<Siblings>,
        stores: Vec<(Rc<Store>, Vec<Rc<Partition>>)>,
    ) -> Self {
        let dirs = stores.iter().map(|(store, opened)| LogDir { store: store.clone(), logs: opened.len() }).collect();
        let opened: Map<_, _> =
            stores.into_iter().flat_map(|(_, opened)| opened).map(|each| (each.log().id(), each)).collect();
        opened.keys().for_each(|&id| assert_eq!(siblings.claim(id), Claim::New));
        let (image, by_name, by_id, awaited, arriving, leaving, left, moves, restated) = Default::default();
        Self {
            broker,
            config,
            commons,
            resources,
            dirs,
            image,
            by_name,
            by_id,
            siblings,
            opened,
            awaited,
            arriving,
            leaving,
            left,
            moves,
            restated,
        }
    }

    pub fn image(&self) -> &Arc<Image> {
        &self.image
    }

    pub fn commons(&self) -> &Rc<Commons> {
        &self.commons
    }

    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    pub fn by_name(&self, name: &str) -> Option<&Rc<LocalTopic>> {
        self.by_name.get(TopicName::clip(name))
    }

    pub fn by_id(&self, id: TopicId) -> Option<&Rc<LocalTopic>> {
        self.by_id.get(&id)
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Rc<Partition>> {
        self.by_id.values().flat_map(|topic| topic.partitions.iter().flatten())
    }

    pub fn replicated(&self) -> impl Iterator<Item = &Rc<Partition>> {
        let all = self.by_id.values().flat_map(|topic| topic.partitions.iter().zip(&topic.metadata.partitions));
        all.filter(|(_, state)| state.replicas.len() > 1).filter_map(|(partition, _)| partition.as_ref())
    }

    pub fn take_restated(&mut self) -> Vec<Rc<Partition>> {
        std::mem::take(&mut self.restated).into_values().collect()
    }

    pub fn take_moves(&mut self) -> Vec<Move> {
        std::mem::take(&mut self.moves)
    }

    pub fn logs_by_store(&self) -> Vec<(Rc<Store>, Vec<Rc<Log>>)> {
        let logs_in = |store| {
            self.partitions()
                .chain(self.leaving.values())
                .map(|it| it.log())
                .filter(|log| log.is_in(store))
                .cloned()
                .collect()
        };
        self.dirs.iter().map(|dir| (dir.store.clone(), logs_in(&dir.store))).collect()
    }

    pub fn uses(&self) -> Vec<LogDirUse> {
        let describe = |store: &Rc<Store>| {
            let topics = self.by_id.values();
            let all =
                topics.flat_map(|topic| topic.partitions.iter().flatten().map(|it| (&topic.metadata.name, it.log())));
            let partitions =
                all.filter(|(_, log)| log.is_in(store)).map(|(name, log)| (name.clone(), log.id().index, log.size()));
            LogDirUse { path: store.log_dir().to_owned(), space: None, partitions: partitions.collect() }
        };
        self.dirs.iter().map(|dir| describe(&dir.store)).collect()
    }

    /// Waits for no I/O: a log gets its folder only with its first records, and gives it up in the background.
    pub fn apply(&mut self, image: Arc<Image>) {
        let has_same_defaults = image.has_same_defaults(&self.image);
        self.image = image.clone();
        let deleted: Vec<_> = self.by_id.extract_if(.., |&id, _| image.topic_by_id(id).is_none()).collect();
        for (_, topic) in deleted {
            self.by_name.swap_remove(&topic.metadata.name);
            topic.partitions.iter().flatten().for_each(|partition| self.let_go(partition));
        }
        for topic in image.topics() {
            let known = self.by_id.get(&topic.id);
            if !has_same_defaults || known.is_none_or(|known| !Arc::ptr_eq(&known.metadata, topic)) {
                self.localise(topic);
            }
        }
        self.settle();
    }

    fn localise(&mut self, topic: &Arc<Topic>) {
        let (known, now) = (self.by_id.get(&topic.id).cloned(), self.commons.host().now());
        let config = Rc::new(self.image.topic_config(topic, &self.config));
        let mut partitions = vec![None; topic.partitions.len()];
        for (index, state) in topic.partitions.iter().enumerate() {
            let existing = known.as_ref().and_then(|known| known.partition(index as i32).cloned());
            if !state.replicas.contains(&self.broker) {
                existing.iter().for_each(|partition| self.let_go(partition));
            } else if let Some(partition) = existing.or_else(|| self.acquire(topic, &config, index)) {
                partition.log().configure(&config);
                partition.assume(now, self.broker, state);
                if partition.is_elected() && state.replicas.len() > 1 {
                    self.restated.insert(partition.log().id(), partition.clone());
                }
                partitions[index] = Some(partition);
            }
        }
        let local = Rc::new(LocalTopic { metadata: topic.clone(), partitions });
        self.by_name.insert(topic.name.clone(), local.clone());
        self.by_id.insert(topic.id, local);
    }

    /// `None` while the replica is on its way from another core.
    fn acquire(&mut self, topic: &Topic, config: &Rc<TopicConfig>, index: usize) -> Option<Rc<Partition>> {
        let id = PartitionId { topic: topic.id, index: index as i32 };
        if self.opened.contains_key(&id) || self.arriving.contains(&id) {
            return self.opened.swap_remove(&id);
        }
        let (spec, progress) = spec(&self.commons, topic, config, index);
        match self.siblings.claim(id) {
            Claim::New => {
                // Like Kafka, takes the log dir with the fewest partitions.
                let dir = self.dirs.iter_mut().min_by_key(|dir| dir.logs).expect("log.dirs is never empty");
                dir.logs += 1;
                return Some(Partition::new(Log::empty(&dir.store, spec), progress));
            }
            Claim::Left { dir } => {
                self.dirs[dir].logs += 1;
                self.arriving.insert(id);
                self.moves.push(Move::Open(self.dirs[dir].store.clone(), spec, progress));
            }
            Claim::Refused => _ = self.awaited.insert(id),
        }
        None
    }

    fn let_go(&mut self, partition: &Rc<Partition>) {
        let (id, dir) = (partition.log().id(), self.dir_of(partition));
        self.dirs[dir].logs -= 1;
        if self.is_on_this_node(id) {
            partition.resign();
            self.leaving.insert(id, partition.clone());
            self.moves.push(Move::Close(partition.clone()));
        } else {
            partition.retire();
            self.siblings.abandon(id);
        }
    }

    pub fn on_closed(&mut self, id: PartitionId) {
        let partition = self.leaving.swap_remove(&id).expect("it was being closed");
        self.siblings.leave(id, self.dir_of(&partition), self.shard());
        self.left.insert(id, partition);
    }

    pub fn on_opened(&mut self, partition: Rc<Partition>) {
        let id = partition.log().id();
        self.arriving.swap_remove(&id);
        self.awaited.insert(id);
        self.opened.insert(id, partition);
    }

    /// Takes the moves between cores as far as they can go now. Returns whether any was under way.
    pub fn settle(&mut self) -> bool {
        let (image, shard) = (self.image.clone(), self.shard());
        let topics: Set<_> = std::mem::take(&mut self.awaited).into_iter().map(|id| id.topic).collect();
        topics.iter().filter_map(|&id| image.topic_by_id(id)).for_each(|topic| self.localise(topic));
        // The metadata has moved on while these were opened.
        std::mem::take(&mut self.opened).values().for_each(|partition| self.let_go(partition));
        for (id, partition) in std::mem::take(&mut self.left) {
            let is_orphaned = !self.is_on_this_node(id);
            match self.siblings.is_left_by(id, shard, is_orphaned) {
                true if is_orphaned => {
                    partition.retire();
                    self.siblings.abandon(id);
                }
                true => _ = self.left.insert(id, partition),
                false => {}
            }
        }
        !topics.is_empty()
    }

    pub fn is_on_this_node(&self, id: PartitionId) -> bool {
        let is_here = |&replica: &BrokerId| shard_on(self.config.node_id, replica).is_some();
        self.image.partition(id).is_some_and(|state| state.replicas.iter().any(is_here))
    }

    pub fn shard(&self) -> ShardId {
        shard_on(self.config.node_id, self.broker).expect("a broker is on its node")
    }

    fn dir_of(&self, partition: &Partition) -> usize {
        self.dirs
            .iter()
            .position(|dir| partition.log().is_in(&dir.store))
            .expect("a log is in one of its shard's stores")
    }
}
