//! Starts the replica manager in two phases: journal recovery, then opening the partitions. No shard begins the second
//! phase until all have finished the first.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::replicas::{self, Replicas};
use super::{Limits, NodeShared, ReplicaManager};
use crate::cluster::controller::ReplicaFault;
use crate::cluster::driver;
use crate::cluster::metadata::Image;
use crate::config::Config;
use crate::host::mailbox::Subscriber;
use crate::host::{Event, Host, Mutex, RateLimitedLog, is_disk_failure};
use crate::model::{BrokerId, Map, NodeId, PartitionId, Set, ShardId};
use crate::replica::partition::{Partition, PartitionShared};
use crate::security::Security;
use crate::storage::{Claim, LogDir, LogStatus, Loss, RecoveryError, Resources, RetainedJournal, partition_dir_name};

const PROMISE_WARNING_INTERVAL: Duration = Duration::from_secs(600);
const LOSS_REPORT_BACKOFF: Duration = Duration::from_millis(500);

/// A shard that has replayed its share of the journals.
pub struct RecoveredShard {
    host: Host,
    shard: ShardId,
    config: Arc<Config>,
    image: Arc<Image>,
    limits: Limits,
    node_shared: NodeShared,
    controller: driver::ControllerClient,
    /// For each log dir, the journal that a full disk has kept it from draining.
    retained: Vec<Option<RetainedJournal>>,
}

impl RecoveredShard {
    pub async fn recover_journals(
        host: &Host,
        shard: ShardId,
        config: Arc<Config>,
        image: Arc<Image>,
        limits: Limits,
        node_shared: NodeShared,
        controller: driver::ControllerClient,
    ) -> Result<Self, RecoveryError> {
        let cores = image.node(config.node_id).expect("the node has registered").cores;
        let (disk_host, online) = (host.with_log_dirs(&node_shared.log_dirs), node_shared.log_dirs.online());
        // Another shard may open these logs next, so use temporary resources that leave nothing in this shard's caches.
        let resources = Resources::new(&disk_host, limits.storage, &node_shared.owners);
        let shared = PartitionShared::new(host, limits.producer_budget(resources.memory()));
        let describe = |id: PartitionId| match image.partition(id).and(image.topic_by_id(id.topic)) {
            Some(_) if image.partition(id).and_then(|state| state.replica_on(config.node_id)).is_none() => {
                LogStatus::Deleted
            }
            Some(topic) => {
                let config = Rc::new(image.topic_config(topic, &config));
                LogStatus::Exists(replicas::spec(&shared, topic, &config, id.index as usize).0)
            }
            None if image.was_deleted(id.topic) || image.has_evicted_deletions() => LogStatus::Deleted,
            None => LogStatus::Unknown,
        };
        let on_loss = async |loss| report_data_loss(host, &controller, &image, config.node_id, loss).await;
        let mut retained = Vec::new();
        for dir in &config.log_dirs {
            let log_dir = LogDir::new(&resources, dir, shard);
            let recover = log_dir.recover_journals(cores, &online, describe, on_loss);
            retained.push(unless_offline(&disk_host, dir, recover).await?);
        }
        Ok(Self { host: host.clone(), shard, config, image, limits, node_shared, controller, retained })
    }

    /// Opens the partitions that have directories, and starts new journals.
    pub async fn open(
        mut self,
        images: Subscriber<Arc<Image>>,
        security: Arc<Security>,
    ) -> Result<Rc<ReplicaManager>, RecoveryError> {
        let disk_host = self.host.with_log_dirs(&self.node_shared.log_dirs);
        let resources = Resources::new(&disk_host, self.limits.storage, &self.node_shared.owners);
        let shared = PartitionShared::new(&self.host, self.limits.producer_budget(resources.memory()));
        let mut log_dirs = Vec::new();
        for (retained, dir) in std::mem::take(&mut self.retained).into_iter().zip(&self.config.log_dirs) {
            let log_dir = LogDir::new(&resources, dir, self.shard);
            let open = async {
                let partitions = self.open_partitions(&log_dir, &shared, retained).await?;
                Ok(log_dir.start().await.map(|()| partitions)?)
            };
            log_dirs.push((log_dir.clone(), unless_offline(&disk_host, dir, open).await?));
        }
        if self.node_shared.log_dirs.has_offline() {
            self.mark_unopened_offline(log_dirs.iter().flat_map(|(_, partitions)| partitions));
        }
        let Self { host, shard, config, image, controller, node_shared, .. } = self;
        let id = config.node_id.broker(shard);
        let mut replicas = Replicas::new(id, config.clone(), shared, resources, &node_shared, log_dirs);
        let broker_epoch = image.node(config.node_id).expect("the node has registered").broker_epoch;
        replicas.apply(image);
        let (replicas, last_expiry) = (RefCell::new(replicas), Cell::new(host.now()));
        let (producer_ids, stopping) = (RefCell::new(0..0), Cell::new(false));
        let new_image = Event::default();
        let broker = Rc::new(ReplicaManager {
            host,
            id,
            broker_epoch,
            changes: Cell::new(0),
            node_shared,
            moving: Mutex::default(),
            salvaging: Mutex::default(),
            config,
            security,
            controller,
            new_image,
            images,
            replicas,
            producer_ids,
            last_expiry,
            scrub: Cell::default(),
            load: Cell::default(),
            promise_warnings: RateLimitedLog::every(PROMISE_WARNING_INTERVAL),
            stopping,
        });
        broker.start_cleanup();
        broker.host.spawn(broker.clone().run_scrubber());
        broker.host.spawn(broker.clone().move_replicas());
        if broker.node_shared.log_dirs.has_several_dirs() {
            broker.host.spawn(broker.clone().move_between_log_dirs());
        }
        Ok(broker)
    }

    /// Any replica that no online log dir has may be in an offline one.
    fn mark_unopened_offline<'a>(&self, opened: impl Iterator<Item = &'a Rc<Partition>>) {
        let (broker, opened) = (self.config.node_id.broker(self.shard), Set::from_iter(opened.map(|it| it.log().id())));
        for (_, id, state) in self.image.partitions() {
            if state.replicas.contains(&broker) && !opened.contains(&id) {
                self.node_shared.owners.mark_offline(id);
            }
        }
    }

    async fn open_partitions(
        &self,
        log_dir: &Rc<LogDir>,
        shared: &Rc<PartitionShared>,
        retained: Option<RetainedJournal>,
    ) -> Result<Vec<Rc<Partition>>, RecoveryError> {
        let broker = self.config.node_id.broker(self.shard);
        let (owners, dir_names) = (&self.node_shared.owners, log_dir.subdirs().await?);
        let (mut specs, mut replica_states) = (Vec::new(), Map::default());
        for topic in self.image.topics() {
            let config = Rc::new(self.image.topic_config(topic, &self.config));
            for (index, state) in topic.partitions.iter().enumerate() {
                let id = PartitionId { topic: topic.id, index: index as i32 };
                // If another shard has the claim, its retained journal has entries of the partition. It hands the
                // replica over once they are drained.
                if retained.as_ref().is_some_and(|journal| journal.has_entries_of(id))
                    || (state.replicas.contains(&broker)
                        && dir_names.contains(&partition_dir_name(&topic.name, id.index))
                        && owners.claim(id) == Claim::New)
                {
                    let (spec, replica_state) = replicas::spec(shared, topic, &config, index);
                    replica_states.insert(spec.id, replica_state);
                    specs.push(spec);
                }
            }
        }
        retained.into_iter().for_each(|journal| log_dir.retain_journal(journal));
        let on_loss =
            async |loss| report_data_loss(&self.host, &self.controller, &self.image, self.config.node_id, loss).await;
        let logs = log_dir.open_logs(specs, on_loss).await?;
        Ok(logs.into_iter().map(|log| Partition::new(log.clone(), replica_states[&log.id()].clone())).collect())
    }
}

/// Skips `recovery` if the log dir is offline. A disk failure takes it offline, if the node can run without it.
async fn unless_offline<T: Default>(
    host: &Host,
    log_dir: &Path,
    recovery: impl Future<Output = Result<T, RecoveryError>>,
) -> Result<T, RecoveryError> {
    if host.is_offline(log_dir) {
        return Ok(T::default());
    }
    match recovery.await {
        Err(RecoveryError::Io(error)) if is_disk_failure(&error) && host.try_take_offline(log_dir, &error) => {
            Ok(T::default())
        }
        result => result,
    }
}

/// Tells the controller which replicas have lost records. Returns whether all of them can be restored from other
/// replicas.
async fn report_data_loss(
    host: &Host,
    controller: &driver::ControllerClient,
    image: &Image,
    node: NodeId,
    loss: Loss,
) -> bool {
    let (mut lost, mut has_sole_replica) = (Map::<BrokerId, Vec<_>>::default(), false);
    let fault = if matches!(loss, Loss::Tail(_)) { ReplicaFault::Torn } else { ReplicaFault::Lost };
    let mut record_loss = |id: PartitionId| {
        let Some(state) = image.partition(id) else { return };
        let Some(replica) = state.replica_on(node) else { return };
        let is_sole = state.replicas.len() == 1;
        has_sole_replica |= is_sole;
        // Any other loss on a sole replica fails startup, so that the operator can still restore the file.
        if !is_sole || matches!(loss, Loss::Missing(_)) {
            lost.entry(replica).or_default().push((id, fault));
        }
    };
    match loss {
        Loss::Log(id) | Loss::Missing(Some(id)) | Loss::Tail(Some(id)) => record_loss(id),
        // The metadata may have moved replicas between cores since that journal was written.
        Loss::Journal(_) | Loss::Missing(None) | Loss::Tail(None) => {
            image.partitions().for_each(|(_, id, _)| record_loss(id))
        }
    }
    let broker_epoch = image.node(node).expect("the node has registered").broker_epoch;
    for (replica, faults) in &lost {
        // Continuing without an acknowledgement would let the replica be elected with an incomplete log.
        while controller.report_replica_faults(*replica, broker_epoch, faults.clone()).await.is_err() {
            host.sleep(LOSS_REPORT_BACKOFF).await;
        }
    }
    !has_sole_replica && !lost.is_empty()
}
