//! The partitions that the metadata gives to this shard, and which log dir each is in.

use std::rc::Rc;
use std::sync::Arc;

use super::LogDirUse;
use crate::config::{Config, TopicConfig};
use crate::metadata::{Image, Topic};
use crate::model::{BrokerId, Map, PartitionId, TopicId, TopicName};
use crate::partition::{Commons, Partition, Progress};
use crate::storage::{Log, LogSpec, Resources, Store};

/// A topic of the cluster, with those of its partitions that are led here.
pub struct LocalTopic {
    pub metadata: Arc<Topic>,
    partitions: Vec<Option<Rc<Partition>>>,
}

impl LocalTopic {
    pub fn partition(&self, index: i32) -> Option<&Rc<Partition>> {
        self.partitions.get(usize::try_from(index).ok()?)?.as_ref()
    }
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
    /// Partitions that were found on disk at the start, until the first image takes them.
    opened: Map<PartitionId, Rc<Partition>>,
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
        stores: Vec<(Rc<Store>, Vec<Rc<Partition>>)>,
    ) -> Self {
        let dirs = stores.iter().map(|(store, opened)| LogDir { store: store.clone(), logs: opened.len() }).collect();
        let opened = stores.into_iter().flat_map(|(_, opened)| opened).map(|each| (each.log().id(), each)).collect();
        let (by_name, by_id) = Default::default();
        Self { broker, config, commons, resources, dirs, image: Arc::default(), by_name, by_id, opened }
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

    pub fn logs_by_store(&self) -> Vec<(Rc<Store>, Vec<Rc<Log>>)> {
        let logs_in = |store| self.partitions().map(|it| it.log()).filter(|log| log.is_in(store)).cloned().collect();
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
        let deleted: Vec<_> = self.by_id.extract_if(.., |&id, _| image.topic_by_id(id).is_none()).collect();
        for (_, topic) in deleted {
            self.by_name.swap_remove(&topic.metadata.name);
            for partition in topic.partitions.iter().flatten() {
                self.dirs.iter_mut().filter(|dir| partition.log().is_in(&dir.store)).for_each(|dir| dir.logs -= 1);
                partition.retire();
            }
        }
        let has_same_defaults = image.has_same_defaults(&self.image);
        self.image = image.clone();
        for topic in image.topics() {
            let known = self.by_id.get(&topic.id).cloned();
            if !has_same_defaults || known.as_ref().is_none_or(|known| !Arc::ptr_eq(&known.metadata, topic)) {
                let local = Rc::new(self.localise(topic, known.as_deref()));
                self.by_name.insert(topic.name.clone(), local.clone());
                self.by_id.insert(topic.id, local);
            }
        }
        self.opened.shrink_to_fit();
    }

    fn localise(&mut self, topic: &Arc<Topic>, known: Option<&LocalTopic>) -> LocalTopic {
        let config = Rc::new(self.image.topic_config(topic, &self.config));
        let mut partitions = vec![None; topic.partitions.len()];
        for (index, state) in topic.partitions.iter().enumerate() {
            if state.leader == Some(self.broker) {
                let id = PartitionId { topic: topic.id, index: index as i32 };
                let existing = known.and_then(|known| known.partition(id.index).cloned());
                let existing = existing.or_else(|| self.opened.swap_remove(&id));
                let partition = existing.unwrap_or_else(|| self.create(topic, &config, index));
                partition.log().configure(&config);
                partition.lead_under(state.leader_epoch);
                partitions[index] = Some(partition);
            }
        }
        LocalTopic { metadata: topic.clone(), partitions }
    }

    /// Like Kafka, takes the log dir with the fewest partitions.
    fn create(&mut self, topic: &Topic, config: &Rc<TopicConfig>, index: usize) -> Rc<Partition> {
        let dir = self.dirs.iter_mut().min_by_key(|dir| dir.logs).expect("log.dirs is never empty");
        dir.logs += 1;
        let (spec, progress) = spec(&self.commons, topic, config, index);
        Partition::new(Log::empty(&dir.store, spec), progress)
    }
}
