//! A broker's start, in two steps. No shard takes the second before all have taken the first.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::replicas::{self, Replicas};
use super::{Broker, Limits};
use crate::cluster::controller::Fault;
use crate::cluster::driver;
use crate::cluster::metadata::Image;
use crate::config::Config;
use crate::host::mailbox::Subscriber;
use crate::host::{Event, Host, Mutex};
use crate::model::{BrokerId, Map, NodeId, PartitionId, Set, ShardId};
use crate::replica::partition::{Commons, Partition};
use crate::security::Security;
use crate::storage::{Described, Loss, RecoveryError, Resources, Store, partition_folder_name};

const CONFESSION_PAUSE: Duration = Duration::from_millis(500);

/// A shard that has emptied its share of the journals.
pub struct Recovered {
    host: Host,
    shard: ShardId,
    config: Arc<Config>,
    image: Arc<Image>,
    limits: Limits,
    controller: driver::Client,
}

impl Recovered {
    pub async fn journals(
        host: &Host,
        shard: ShardId,
        config: Arc<Config>,
        image: Arc<Image>,
        limits: Limits,
        controller: driver::Client,
    ) -> Result<Self, RecoveryError> {
        let cores = image.node(config.node_id).expect("the node has registered").cores;
        // Another shard may open these logs next, so nothing of them stays in this one's caches.
        let resources = Resources::new(host, limits.storage.clone());
        let commons = Commons::new(host, limits.producer_entries);
        let describe = |id: PartitionId| match image.partition(id).and(image.topic_by_id(id.topic)) {
            Some(_) if image.partition(id).and_then(|state| state.replica_on(config.node_id)).is_none() => {
                Described::Deleted
            }
            Some(topic) => {
                let config = Rc::new(image.topic_config(topic, &config));
                Described::Exists(replicas::spec(&commons, topic, &config, id.index as usize).0)
            }
            None if image.was_deleted(id.topic) || image.has_forgotten_deletions() => Described::Deleted,
            None => Described::Unknown,
        };
        let on_loss = async |loss| confess(host, &controller, &image, config.node_id, loss).await;
        for dir in &config.log_dirs {
            Store::new(&resources, dir, shard).recover_journals(cores, &config.log_dirs, describe, on_loss).await?;
        }
        Ok(Self { host: host.clone(), shard, config, image, limits, controller })
    }

    /// Opens the partitions that have folders, and begins new journals.
    pub async fn open(
        self,
        images: Subscriber<Arc<Image>>,
        security: Arc<Security>,
    ) -> Result<Rc<Broker>, RecoveryError> {
        let resources = Resources::new(&self.host, self.limits.storage.clone());
        let commons = Commons::new(&self.host, self.limits.producer_entries);
        let mut stores = Vec::new();
        for dir in &self.config.log_dirs {
            let store = Store::new(&resources, dir, self.shard);
            let partitions = self.open_partitions(&store, &commons, &store.folders().await?).await?;
            store.start().await?;
            stores.push((store, partitions));
        }
        let Self { host, shard, config, image, controller, limits: Limits { siblings, .. } } = self;
        let id = config.node_id.broker(shard);
        let mut replicas = Replicas::new(id, config.clone(), commons, resources, siblings.clone(), stores);
        let incarnation = image.node(config.node_id).expect("the node has registered").incarnation;
        replicas.apply(image);
        let (replicas, last_expiry) = (RefCell::new(replicas), Cell::new(host.now()));
        let (producer_ids, stopping) = (RefCell::new(0..0), Cell::new(false));
        let new_image = Event::default();
        let broker = Rc::new(Broker {
            host,
            id,
            incarnation,
            changes: Cell::new(0),
            siblings,
            moving: Mutex::default(),
            config,
            security,
            controller,
            new_image,
            images,
            replicas,
            producer_ids,
            last_expiry,
            scrub: Cell::default(),
            stopping,
        });
        broker.start_cleanup();
        broker.host.spawn(broker.clone().keep_scrubbing());
        broker.host.spawn(broker.clone().move_replicas());
        Ok(broker)
    }

    async fn open_partitions(
        &self,
        store: &Rc<Store>,
        commons: &Rc<Commons>,
        folders: &Set<String>,
    ) -> Result<Vec<Rc<Partition>>, RecoveryError> {
        let broker = self.config.node_id.broker(self.shard);
        let (mut specs, mut ledgers) = (Vec::new(), Map::default());
        for topic in self.image.topics() {
            let config = Rc::new(self.image.topic_config(topic, &self.config));
            for (index, state) in topic.partitions.iter().enumerate() {
                if state.replicas.contains(&broker)
                    && folders.contains(&partition_folder_name(&topic.name, index as i32))
                {
                    let (spec, progress) = replicas::spec(commons, topic, &config, index);
                    ledgers.insert(spec.id, progress);
                    specs.push(spec);
                }
            }
        }
        let on_loss = async |loss| confess(&self.host, &self.controller, &self.image, self.config.node_id, loss).await;
        let logs = store.open_logs(specs, on_loss).await?;
        Ok(logs.into_iter().map(|log| Partition::new(log.clone(), ledgers[&log.id()].clone())).collect())
    }
}

/// Tells the controller which replicas have lost records. Returns whether all of them can be copied from elsewhere.
async fn confess(host: &Host, controller: &driver::Client, image: &Image, node: NodeId, loss: Loss) -> bool {
    let (mut lost, mut has_sole_replica) = (Map::<BrokerId, Vec<_>>::default(), false);
    let fault = if matches!(loss, Loss::Tail(_)) { Fault::Torn } else { Fault::Lost };
    let mut note = |id: PartitionId| {
        let Some(state) = image.partition(id) else { return };
        let Some(replica) = state.replica_on(node) else { return };
        let is_sole = state.replicas.len() == 1;
        has_sole_replica |= is_sole;
        // For any other loss of a sole replica the start fails, and the operator may yet restore the file.
        if !is_sole || matches!(loss, Loss::Missing(_)) {
            lost.entry(replica).or_default().push((id, fault));
        }
    };
    match loss {
        Loss::Log(id) | Loss::Missing(Some(id)) | Loss::Tail(Some(id)) => note(id),
        // The metadata may have moved replicas between cores since that journal was written.
        Loss::Journal(_) | Loss::Missing(None) | Loss::Tail(None) => image.partitions().for_each(|(_, id, _)| note(id)),
    }
    let incarnation = image.node(node).expect("the node has registered").incarnation;
    for (replica, faults) in &lost {
        // To go on without an answer would let the replica be elected with what it has left.
        while controller.step_aside(*replica, incarnation, faults.clone()).await.is_err() {
            host.sleep(CONFESSION_PAUSE).await;
        }
    }
    !has_sole_replica && !lost.is_empty()
}
