//! The partitions that the metadata gives to this shard, and which log dir each is in.

use std::rc::Rc;
use std::sync::Arc;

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

pub fn config_of(topic: &Topic, config: &Config) -> Rc<TopicConfig> {
    let own = topic.configs.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    Rc::new(config.topic_defaults.with_overrides(own).expect("the controller accepts only settings that parse"))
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
        self.by_name.get(name)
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

    /// Needs no I/O, because a log gets its folder only with its first records.
    pub fn apply(&mut self, image: Arc<Image>) {
        for topic in image.topics() {
            let known = self.by_id.get(&topic.id).cloned();
            if known.as_ref().is_none_or(|known| !Arc::ptr_eq(&known.metadata, topic)) {
                let local = Rc::new(self.localise(topic, known.as_deref()));
                self.by_name.insert(topic.name.clone(), local.clone());
                self.by_id.insert(topic.id, local);
            }
        }
        self.opened.shrink_to_fit();
        self.image = image;
    }

    fn localise(&mut self, topic: &Arc<Topic>, known: Option<&LocalTopic>) -> LocalTopic {
        let config = config_of(topic, &self.config);
        let mut partitions = vec![None; topic.partitions.len()];
        for (index, state) in topic.partitions.iter().enumerate() {
            if state.leader == Some(self.broker) {
                let id = PartitionId { topic: topic.id, index: index as i32 };
                let existing = known.and_then(|known| known.partition(id.index).cloned());
                let existing = existing.or_else(|| self.opened.swap_remove(&id));
                let partition = existing.unwrap_or_else(|| self.create(topic, &config, index));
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
