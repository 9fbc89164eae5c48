//! The partitions that the metadata assigns to this shard, and the log dir of each.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::NodeShared;
use super::log_dir_moves::WantedDirs;
use crate::cluster::metadata::{Image, PartitionState, Topic};
use crate::config::{Config, TopicConfig};
use crate::host::Instant;
use crate::metrics::TopicTraffic;
use crate::metrics::visits;
use crate::model::{BrokerId, LeaderEpoch, Map, PartitionId, Set, ShardId, TopicId, TopicName};
use crate::replica::partition::{Partition, PartitionShared, ReplicaState};
use crate::storage::{Claim, FutureLog, Log, LogDir, LogSpec, PartitionOwners, Resources};

/// A topic, with those of its partitions that have a replica on this shard.
pub struct LocalTopic {
    pub metadata: Arc<Topic>,
    partitions: Vec<Option<Rc<Partition>>>,
    /// Kept for as long as the topic exists, wherever its partitions go.
    pub traffic: Rc<TopicTraffic>,
}

impl LocalTopic {
    pub fn partition(&self, index: i32) -> Option<&Rc<Partition>> {
        self.partitions.get(usize::try_from(index).ok()?)?.as_ref()
    }
}

/// The disk operation needed to move a replica between cores.
pub enum Move {
    /// With a future log, the replica also moves to that log dir.
    Close(Rc<Partition>, Option<Rc<FutureLog>>),
    Open(Rc<LogDir>, LogSpec, Rc<ReplicaState>),
}

struct LogDirLoad {
    log_dir: Rc<LogDir>,
    logs: usize,
}

/// The replica that is being copied to another log dir.
struct FutureReplica {
    id: PartitionId,
    log: Rc<FutureLog>,
    /// Set once the copy has caught up. The next leader epoch switches to it.
    last_epoch: Option<LeaderEpoch>,
}

pub struct Replicas {
    broker: BrokerId,
    config: Arc<Config>,
    shared: Rc<PartitionShared>,
    resources: Rc<Resources>,
    dirs: Vec<LogDirLoad>,
    image: Arc<Image>,
    by_name: Map<TopicName, Rc<LocalTopic>>,
    by_id: Map<TopicId, Rc<LocalTopic>>,
    /// The partitions that also have replicas on other nodes.
    replicated: Map<PartitionId, Rc<Partition>>,
    owners: PartitionOwners,
    wanted_dirs: WantedDirs,
    future: Option<FutureReplica>,
    /// Replicas that were assigned to this shard while their log dir was offline.
    offline: Set<PartitionId>,
    /// Partitions opened from disk that no metadata image has claimed yet.
    opened: Map<PartitionId, Rc<Partition>>,
    /// Replicas reassigned to this shard that another core still owns.
    awaited: Set<PartitionId>,
    /// Replicas that the other core has released, while they are being opened.
    opening: Set<PartitionId>,
    /// Replicas reassigned to another core, while they are being closed.
    closing: Map<PartitionId, Rc<Partition>>,
    /// Replicas that have been closed for another core. If no core claims one, this shard must still delete it.
    closed: Map<PartitionId, Rc<Partition>>,
    moves: Vec<Move>,
    /// Leader partitions that may have followers without a `PartitionSender`.
    changed_leaders: Map<PartitionId, Rc<Partition>>,
}

/// Builds the arguments for opening a partition's log.
pub fn spec(
    shared: &Rc<PartitionShared>,
    topic: &Topic,
    config: &Rc<TopicConfig>,
    index: usize,
) -> (LogSpec, Rc<ReplicaState>) {
    let id = PartitionId { topic: topic.id, index: index as i32 };
    let leader_epoch = topic.partitions[index].leader_epoch;
    let replica = ReplicaState::new(shared, id, leader_epoch);
    (
        LogSpec { id, topic: topic.name.clone(), config: config.clone(), leader_epoch, listener: replica.clone() },
        replica,
    )
}

impl Replicas {
    /// Each of `log_dirs` comes with the partitions that were opened in it, which this shard has claimed.
    pub fn new(
        broker: BrokerId,
        config: Arc<Config>,
        shared: Rc<PartitionShared>,
        resources: Rc<Resources>,
        node: &NodeShared,
        log_dirs: Vec<(Rc<LogDir>, Vec<Rc<Partition>>)>,
    ) -> Self {
        let dirs = log_dirs
            .iter()
            .map(|(log_dir, opened)| LogDirLoad { log_dir: log_dir.clone(), logs: opened.len() })
            .collect();
        let opened: Map<_, _> =
            log_dirs.into_iter().flat_map(|(_, opened)| opened).map(|each| (each.log().id(), each)).collect();
        let (image, by_name, by_id, awaited, opening, closing, closed, moves, changed_leaders) = Default::default();
        Self {
            broker,
            config,
            shared,
            resources,
            dirs,
            image,
            by_name,
            by_id,
            replicated: Map::default(),
            owners: node.owners.clone(),
            wanted_dirs: node.wanted_dirs.clone(),
            future: None,
            offline: Set::default(),
            opened,
            awaited,
            opening,
            closing,
            closed,
            moves,
            changed_leaders,
        }
    }

    pub fn image(&self) -> &Arc<Image> {
        &self.image
    }

    pub fn shared(&self) -> &Rc<PartitionShared> {
        &self.shared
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
        self.replicated.values()
    }

    pub fn take_changed_leaders(&mut self) -> Vec<Rc<Partition>> {
        std::mem::take(&mut self.changed_leaders).into_values().collect()
    }

    pub fn take_moves(&mut self) -> Vec<Move> {
        std::mem::take(&mut self.moves)
    }

    pub fn logs_by_log_dir(&self) -> Vec<(Rc<LogDir>, Vec<Rc<Log>>)> {
        let logs_in = |log_dir| {
            self.partitions()
                .chain(self.closing.values())
                .map(|it| it.log())
                .filter(|log| log.is_in(log_dir))
                .cloned()
                .collect()
        };
        self.dirs.iter().map(|dir| (dir.log_dir.clone(), logs_in(&dir.log_dir))).collect()
    }

    pub fn log_dir(&self, path: &Path) -> &Rc<LogDir> {
        &self.dirs.iter().find(|dir| dir.log_dir.path() == path).expect("shards share log.dirs").log_dir
    }

    /// The replicas that are being closed for another core or log dir.
    pub fn closing(&self) -> impl Iterator<Item = &Rc<Partition>> {
        self.closing.values()
    }

    /// The replicas of this shard that are in offline log dirs.
    pub fn offline(&self) -> impl Iterator<Item = PartitionId> {
        let is_assigned =
            |&id: &PartitionId| self.image.partition(id).is_some_and(|it| it.replicas.contains(&self.broker));
        self.offline.iter().copied().filter(is_assigned)
    }

    pub fn close_offline_log_dirs(&mut self) {
        for partition in self.closing().filter(|partition| partition.log().log_dir().is_offline()) {
            partition.log().close_offline();
        }
        self.image.clone().topics().for_each(|topic| self.apply_topic(topic, true));
        self.dirs.iter().filter(|dir| dir.log_dir.is_offline()).for_each(|dir| dir.log_dir.stop_offline());
    }

    pub fn future_log(&self, id: PartitionId) -> Option<&FutureLog> {
        self.future.as_ref().filter(|future| future.id == id).map(|future| &*future.log)
    }

    pub fn begin_future_log(&mut self, id: PartitionId, log: Rc<FutureLog>) {
        self.future = Some(FutureReplica { id, log, last_epoch: None });
    }

    pub fn promote_future_log_after(&mut self, epoch: LeaderEpoch) {
        self.future.iter_mut().for_each(|future| future.last_epoch = Some(epoch));
    }

    pub fn end_future_log(&mut self) {
        self.future = None;
    }

    /// Visits only the topics that have changed. Does no I/O: a log's directory is created with its first records, and
    /// is deleted in the background.
    pub fn apply(&mut self, image: Arc<Image>) {
        let previous = std::mem::replace(&mut self.image, image.clone());
        let (changed, has_same_defaults) = (image.changed_topics(&previous), image.has_same_defaults(&previous));
        for id in changed.iter().filter(|&&id| image.topic_by_id(id).is_none()) {
            let Some(topic) = self.by_id.swap_remove(id) else { continue };
            self.by_name.swap_remove(&topic.metadata.name);
            topic.partitions.iter().flatten().for_each(|partition| self.remove_partition(partition));
        }
        if has_same_defaults {
            changed.iter().filter_map(|&id| image.topic_by_id(id)).for_each(|topic| self.apply_topic(topic, true));
        } else {
            image.topics().for_each(|topic| self.apply_topic(topic, false));
        }
        self.advance_moves();
    }

    fn apply_topic(&mut self, topic: &Arc<Topic>, has_same_defaults: bool) {
        let (known, now) = (self.by_id.get(&topic.id).cloned(), self.shared.host().now());
        let config = Rc::new(self.image.topic_config(topic, &self.config));
        let applied =
            known.as_ref().map(|it| &it.metadata).filter(|it| has_same_defaults && it.configs == topic.configs);
        visits::count(topic.partitions.len());
        let mut partitions = vec![None; topic.partitions.len()];
        for (index, state) in topic.partitions.iter().enumerate() {
            let mut existing = known.as_ref().and_then(|known| known.partition(index as i32).cloned());
            if let Some(partition) = existing.take_if(|partition| self.must_close(partition, state)) {
                self.remove_partition(&partition);
            }
            if !state.replicas.contains(&self.broker) {
                continue;
            }
            if existing.is_some() && applied.is_some_and(|applied| applied.partitions[index] == *state) {
                partitions[index] = existing;
            } else if let Some(partition) = existing.or_else(|| self.acquire(topic, &config, index)) {
                partition.log().configure(&config);
                self.apply_state(now, &partition, state);
                partitions[index] = Some(partition);
            }
        }
        let traffic = self.by_id.get(&topic.id).map(|known| known.traffic.clone()).unwrap_or_default();
        let local = Rc::new(LocalTopic { metadata: topic.clone(), partitions, traffic });
        self.by_name.insert(topic.name.clone(), local.clone());
        self.by_id.insert(topic.id, local);
    }

    fn must_close(&self, partition: &Partition, state: &PartitionState) -> bool {
        let future = self.future.as_ref().filter(|future| future.id == partition.log().id());
        !state.replicas.contains(&self.broker)
            || partition.log().log_dir().is_offline()
            || future.is_some_and(|future| future.last_epoch.is_some_and(|last| last < state.leader_epoch))
    }

    fn apply_state(&mut self, now: Instant, partition: &Rc<Partition>, state: &PartitionState) {
        let id = partition.log().id();
        partition.apply_leadership(now, self.broker, state);
        // If a log dir is lost, only their directories show that the other replicas are not. One without a leader may be
        // waiting for its old directory to return.
        if self.dirs.len() > 1 && state.leader.is_some() {
            partition.log().create_dir_soon();
        }
        if state.replicas.len() == 1 {
            self.replicated.swap_remove(&id);
            return;
        }
        self.replicated.insert(id, partition.clone());
        if partition.is_elected() {
            self.changed_leaders.insert(id, partition.clone());
        }
    }

    /// Returns `None` while the replica is moving here from another core, and if it is offline.
    fn acquire(&mut self, topic: &Topic, config: &Rc<TopicConfig>, index: usize) -> Option<Rc<Partition>> {
        let id = PartitionId { topic: topic.id, index: index as i32 };
        if self.opened.contains_key(&id) || self.opening.contains(&id) {
            return self.opened.swap_remove(&id);
        }
        let (spec, replica) = spec(&self.shared, topic, config, index);
        match self.owners.claim(id) {
            Claim::New => {
                // As in Kafka, use the log dir with the fewest partitions, and a cordoned one only if all are.
                let (layers, wanted) = (self.image.layers(&self.config), self.wanted_dirs.get(id));
                let rank = |LogDirLoad { log_dir, logs }: &&mut LogDirLoad| {
                    let is_wanted = wanted.as_deref() == Some(log_dir.path());
                    (log_dir.is_offline(), !is_wanted, layers.is_cordoned(log_dir.path()), *logs)
                };
                let dir = self.dirs.iter_mut().min_by_key(rank).expect("log.dirs is never empty");
                dir.logs += 1;
                return Some(Partition::new(Log::empty(&dir.log_dir, spec), replica));
            }
            Claim::Released { log_dir } => {
                let dir =
                    self.dirs.iter_mut().find(|dir| dir.log_dir.path() == log_dir).expect("shards share log.dirs");
                dir.logs += 1;
                self.opening.insert(id);
                self.moves.push(Move::Open(dir.log_dir.clone(), spec, replica));
            }
            Claim::InUse => _ = self.awaited.insert(id),
            Claim::Offline => _ = self.offline.insert(id),
        }
        None
    }

    fn remove_partition(&mut self, partition: &Rc<Partition>) {
        let (id, dir) = (partition.log().id(), self.dir_of(partition));
        self.dirs[dir].logs -= 1;
        self.replicated.swap_remove(&id);
        let leader = self.image.partition(id).and_then(|state| state.leader);
        let goes_on_leading = partition.is_elected() && leader.is_some_and(|leader| leader.node == self.broker.node);
        if goes_on_leading && !partition.log().log_dir().is_offline() {
            partition.resign_keeping_produces();
        } else {
            partition.resign();
        }
        // A copy that has not caught up is discarded by the task that is writing it.
        let future = self.future.take_if(|future| future.id == id).filter(|future| future.last_epoch.is_some());
        if partition.log().log_dir().is_offline() {
            partition.log().close_offline();
        } else if self.is_on_this_node(id) {
            self.closing.insert(id, partition.clone());
            return self.moves.push(Move::Close(partition.clone(), future.map(|future| future.log)));
        } else {
            partition.delete();
        }
        self.owners.unclaim(id);
        future.iter().for_each(|future| future.log.discard());
    }

    pub fn on_closed(&mut self, id: PartitionId) {
        let partition = self.closing.swap_remove(&id).expect("it was being closed");
        self.owners.unclaim(id);
        self.closed.insert(id, partition);
    }

    /// The replica could not be closed for another log dir, and goes back into service.
    pub fn on_left_open(&mut self, id: PartitionId) {
        let partition = self.closing.swap_remove(&id).expect("it was being closed");
        let dir = self.dir_of(&partition);
        self.dirs[dir].logs += 1;
        self.on_opened(id, Some(partition));
    }

    /// `partition` is `None` if the log dir has gone offline before the log was open.
    pub fn on_opened(&mut self, id: PartitionId, partition: Option<Rc<Partition>>) {
        self.opening.swap_remove(&id);
        self.awaited.insert(id);
        match partition {
            Some(partition) if partition.log().log_dir().is_offline() => self.remove_partition(&partition),
            Some(partition) => _ = self.opened.insert(id, partition),
            None => {
                self.owners.mark_offline(id);
                self.owners.unclaim(id);
            }
        }
    }

    /// Advances the moves between cores as far as possible. Returns whether any was in progress.
    pub fn advance_moves(&mut self) -> bool {
        let image = self.image.clone();
        let topics: Set<_> = std::mem::take(&mut self.awaited).into_iter().map(|id| id.topic).collect();
        topics.iter().filter_map(|&id| image.topic_by_id(id)).for_each(|topic| self.apply_topic(topic, true));
        // The metadata changed while these were being opened, and no longer assigns them to this shard.
        std::mem::take(&mut self.opened).values().for_each(|partition| self.remove_partition(partition));
        // On a full disk a log cannot be closed, and its deletion may be what frees the space.
        for (&id, partition) in &self.closing {
            if !self.is_on_this_node(id) && !partition.log().is_closed() {
                partition.delete();
            }
        }
        for (id, partition) in std::mem::take(&mut self.closed) {
            if !self.is_on_this_node(id) {
                // This leaves the directory alone if another shard has claimed it.
                partition.delete();
            } else if self.owners.is_left_by(partition.log()) {
                self.closed.insert(id, partition);
            }
        }
        !topics.is_empty()
    }

    pub fn is_on_this_node(&self, id: PartitionId) -> bool {
        let is_here = |&replica: &BrokerId| replica.node == self.config.node_id;
        self.image.partition(id).is_some_and(|state| state.replicas.iter().any(is_here))
    }

    pub fn shard(&self) -> ShardId {
        self.broker.shard
    }

    /// The index in `log.dirs` of the partition's log dir.
    pub fn dir_of(&self, partition: &Partition) -> usize {
        self.dirs
            .iter()
            .position(|dir| partition.log().is_in(&dir.log_dir))
            .expect("a log is in one of its shard's log dirs")
    }
}
