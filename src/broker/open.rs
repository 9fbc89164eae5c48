//! A broker's start, in two steps. No shard takes the second before all have taken the first.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::replicas::{self, Replicas};
use super::{Broker, Limits};
use crate::cluster;
use crate::config::Config;
use crate::host::mailbox::Subscriber;
use crate::host::{Event, Host};
use crate::metadata::Image;
use crate::model::{Map, PartitionId, Set, ShardId};
use crate::partition::{Commons, Partition};
use crate::storage::{Described, RecoveryError, Resources, Store, partition_folder_name};

/// A shard that has emptied its share of the journals.
pub struct Recovered {
    host: Host,
    shard: ShardId,
    config: Arc<Config>,
    image: Arc<Image>,
    limits: Limits,
}

impl Recovered {
    pub async fn journals(
        host: &Host,
        shard: ShardId,
        config: Arc<Config>,
        image: Arc<Image>,
        limits: Limits,
    ) -> Result<Self, RecoveryError> {
        let cores = image.node(config.node_id).expect("the node has registered").cores;
        // Another shard may open these logs next, so nothing of them stays in this one's caches.
        let resources = Resources::new(host, limits.storage.clone());
        let commons = Commons::new(host, limits.producer_entries);
        let describe = |id: PartitionId| match image.partition(id).and(image.topic_by_id(id.topic)) {
            Some(topic) => {
                let config = Rc::new(image.topic_config(topic, &config));
                Described::Exists(replicas::spec(&commons, topic, &config, id.index as usize).0)
            }
            None if image.was_deleted(id.topic) || image.has_forgotten_deletions() => Described::Deleted,
            None => Described::Unknown,
        };
        for dir in &config.log_dirs {
            Store::new(&resources, dir, shard)
                .recover_journals(cores, &config.log_dirs, describe, async |_| false)
                .await?;
        }
        Ok(Self { host: host.clone(), shard, config, image, limits })
    }

    /// Opens the partitions that have folders, and begins new journals.
    pub async fn open(
        self,
        controller: cluster::Client,
        images: Subscriber<Arc<Image>>,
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
        let Self { host, shard, config, image, .. } = self;
        let id = config.node_id.broker(shard);
        let mut replicas = Replicas::new(id, config.clone(), commons, resources, stores);
        replicas.apply(image);
        let (replicas, last_expiry) = (RefCell::new(replicas), Cell::new(host.now()));
        let (producer_ids, stopping) = (RefCell::new(0..0), Cell::new(false));
        let new_image = Event::default();
        let broker = Rc::new(Broker {
            host,
            id,
            config,
            controller,
            new_image,
            images,
            replicas,
            producer_ids,
            last_expiry,
            stopping,
        });
        broker.start_cleanup();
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
                if state.leader == Some(broker) && folders.contains(&partition_folder_name(&topic.name, index as i32)) {
                    let (spec, progress) = replicas::spec(commons, topic, &config, index);
                    ledgers.insert(spec.id, progress);
                    specs.push(spec);
                }
            }
        }
        let logs = store.open_logs(specs, async |_| false).await?;
        Ok(logs.into_iter().map(|log| Partition::new(log.clone(), ledgers[&log.id()].clone())).collect())
    }
}
