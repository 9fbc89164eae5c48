//! A node's lifecycle between starting its Raft driver and stopping it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use super::dynamic_settings::DynamicSettings;
use super::registration::{self, RegisteredBroker};
use super::shard_threads::{ShardPlan, ShardThreads};
use super::{NodeError, ProcessEnv, Ready, lost_replicas};
use crate::cluster::controller::{BrokerRegistration, SetClusterId};
use crate::cluster::driver::{ControllerClient, RaftDriver};
use crate::cluster::metadata::{Endpoint, Image, Node, PEER_VERSIONS, StaticConfig};
use crate::config::{AdvertisedBrokers, Config, Loggers};
use crate::host::{Host, mailbox};
use crate::metrics::{self, MetricsSnapshot, Query};
use crate::model::{NodeId, ShardId, TopicId, TopicName};
use crate::replica::manager::{Limits, NodeShared};
use crate::security::Security;
use crate::storage::{self, DataDirError, DataDirs, DirChanges, DirStatus, PartitionOwners};

/// Why a lifecycle step was interrupted.
pub enum Interrupted {
    Stopped,
    Failed(NodeError),
}

impl<E: Into<NodeError>> From<E> for Interrupted {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Answers health and metrics queries on a controller-only node, whose one core can stall like any other. Never
/// completes.
async fn serve_queries_without_shards(host: &Host, queries: flume::Receiver<Query>) -> Result<(), NodeError> {
    let snapshot = async || MetricsSnapshot::new(metrics::with(Clone::clone), host.cpu_time());
    metrics::serve_queries(queries, || true, snapshot).await
}

pub struct Lifecycle<'a> {
    pub host: &'a Host,
    pub config: &'a Arc<Config>,
    pub security: &'a Arc<Security>,
    pub env: &'a ProcessEnv,
    pub driver: &'a RaftDriver,
    pub dynamic: &'a DynamicSettings<'a>,
    pub loggers: Arc<Loggers>,
    pub client: ControllerClient,
    pub stop: Pin<&'a mut dyn Future<Output = ()>>,
}

impl Lifecycle<'_> {
    /// Always ends with an [`Interrupted`].
    pub async fn run(mut self, dirs: &mut DataDirs, on_ready: impl FnOnce(Ready)) -> Result<(), Interrupted> {
        self.join().await?;
        let cluster = self.driver.image().cluster_id();
        dirs.join(cluster, self.config.node_id).await?;
        self.unless_interrupted(self.dynamic.apply()).await?;
        if self.config.cluster.is_broker {
            return self.serve(dirs, on_ready).await;
        }
        dirs.record_siblings().await.map_err(DataDirError::from)?;
        let cluster = self.driver.image().advertised_cluster_id();
        on_ready(Ready { cluster, node: None, partitions: 0, core_memory_bytes: 0 });
        let watched = serve_queries_without_shards(self.host, self.env.registry.register(ShardId(0)));
        let end = self.unless_interrupted(watched).await;
        self.driver.step_down().await;
        end
    }

    /// Runs `work` until a stop or a quorum failure. `work` may be dropped at any point.
    async fn unless_interrupted<T>(
        &mut self,
        work: impl Future<Output = Result<T, NodeError>>,
    ) -> Result<T, Interrupted> {
        let stop = async {
            self.stop.as_mut().await;
            Err(Interrupted::Stopped)
        };
        let failure = async { Err(self.driver.failure().await.into()) };
        future::or(stop, future::or(failure, async { Ok(work.await?) })).await
    }

    /// A controller waits forever, because the others may need it for a majority.
    async fn join(&mut self) -> Result<(), Interrupted> {
        let (host, driver, cluster) = (self.host, self.driver, &self.config.cluster);
        let (client, initial) = (self.client.clone(), self.security.sasl().initial.clone());
        let configured_id = self.config.cluster_id.clone().map(|id| SetClusterId { id });
        let caught_up = async {
            while let Err(error) = driver.catch_up().await? {
                registration::back_off_or_fail(host, driver, error).await?;
            }
            while let Some(command) = &configured_id
                && command.is_needed(&driver.image())?
                && let Err(error) = client.set_cluster_id(command.clone()).await
            {
                registration::back_off_or_fail(host, driver, error).await?;
            }
            let unseeded = initial.unseeded(driver.image().scram_users());
            while !unseeded.is_empty()
                && let Err(error) = client.seed_scram_users(unseeded.clone()).await
            {
                registration::back_off_or_fail(host, driver, error).await?;
            }
            Ok(())
        };
        if cluster.is_controller {
            return self.unless_interrupted(caught_up).await;
        }
        let in_time = host.timeout_at(host.now() + cluster.registration_timeout, caught_up);
        self.unless_interrupted(async {
            in_time.await.unwrap_or_else(|| Err(NodeError::NoQuorum(driver.describe_wait())))
        })
        .await
    }

    async fn serve(&mut self, dirs: &mut DataDirs, on_ready: impl FnOnce(Ready)) -> Result<(), Interrupted> {
        let (host, config, driver, client) = (self.host, self.config, self.driver, self.client.clone());
        let previous = driver.image().node(config.node_id).cloned();
        let cores = config.cores.or(previous.as_ref().map(|node| node.cores)).unwrap_or(self.env.default_cores);
        config.check_ports(cores)?;
        let config = &Arc::new(config.for_machine(self.env.usable_memory, cores));
        let core_memory_bytes = config.core_memory_bytes;
        let limits = Limits::new(config, cores, self.env.file_limit, self.env.grouped_logs_min)?;
        let report = lost_replicas::report(host, driver, &client, &self.env.log_dirs, dirs, previous);
        let changes = self.unless_interrupted(report).await?;
        let node = self.describe(config, cores, changes).await;
        let previous_broker_epoch = registration::last_clean_shutdown(host, config, node.directory_id).await;
        let registration = BrokerRegistration { node: node.clone(), previous_broker_epoch };
        let registered =
            self.unless_interrupted(RegisteredBroker::new(host, config, driver, &client, registration)).await?;
        dirs.record_siblings().await.map_err(DataDirError::from)?;

        // This image has the registration, and so is newer than any that the node has ever served or acted on.
        let image = driver.image();
        let known = image.node(node.id).filter(|known| known.process == node.process);
        let node = known.ok_or(NodeError::Superseded(node.id))?.clone();
        let (publishers, subscribers) = (0..cores).map(|_| mailbox::latest()).unzip();
        driver.publish_to(publishers);
        let defaults = image.layers(config).topic_config(&Default::default());
        let delete_delay = Duration::from_millis(defaults.file_delete_delay_ms);
        let (disk_host, owners) =
            (host.with_log_dirs(&self.env.log_dirs), PartitionOwners::new(cores, node.broker_epoch));
        let status_of = |name: &_, id, index| owner(&image, node.id, name, id, index);
        storage::sweep_log_dirs(&disk_host, &self.env.log_dirs, &owners, delete_delay, status_of).await?;
        let partitions = node.brokers().map(|broker| image.replica_count(broker)).sum();
        let ready = Ready { cluster: image.advertised_cluster_id(), node: Some(node), partitions, core_memory_bytes };
        let (security, registry) = (self.security.clone(), self.env.registry.clone());
        let node_shared = NodeShared::new(owners.clone(), self.env.log_dirs.clone(), self.loggers.clone());
        let plan =
            ShardPlan { config: config.clone(), security, registry, image, limits, node_shared, controller: client };
        let threads = ShardThreads::launch(host, plan, subscribers, &self.env.launch);
        if let Err(error) = threads.open(storage::remove_superseded(&disk_host, &owners)).await {
            _ = threads.stop().await;
            return Err(error.into());
        }

        let mut end = self.unless_interrupted(registered.unfence()).await;
        if end.is_ok() {
            end = threads.serve().await.map_err(Into::into);
        }
        if end.is_ok() {
            on_ready(ready);
            end = self.unless_interrupted(async { Err(registered.keep_unfenced().await) }).await;
        }
        if matches!(end, Err(Interrupted::Stopped)) {
            registered.controlled_shutdown().await;
        }
        driver.step_down().await;
        match (threads.stop().await, &end) {
            // An offline log directory may have lost what it had not fsynced.
            (Ok(()), _) => registered.record_shutdown(!self.env.log_dirs.has_offline()).await,
            (Err(error), Err(Interrupted::Stopped)) => return Err(error.into()),
            (Err(error), _) => tracing::warn!("{error}"),
        }
        end
    }

    async fn describe(&self, config: &Config, cores: u16, dirs: DirChanges) -> Node {
        let host_name = &self.env.host_name;
        let endpoints = config.listeners.iter().map(|listener| Endpoint {
            listener: listener.name.clone(),
            host: if listener.advertised_host.is_empty() { host_name } else { &listener.advertised_host }.to_owned(),
            port: listener.advertised_port,
            is_one_broker: listener.brokers == AdvertisedBrokers::Nodes,
        });
        let node = Node {
            id: config.node_id,
            rack: config.rack.clone(),
            cores,
            port_step: config.port_step,
            endpoints: endpoints.collect(),
            inter_broker_listener: config.cluster.inter_broker_listener.clone(),
            directory_id: dirs.set_id,
            online_dirs: dirs.ids.online,
            offline_dirs: dirs.ids.offline,
            min_insync_replicas: config.topic_defaults.explicit_min_isr().unwrap_or(0),
            static_config: StaticConfig::of(config),
            boot: self.host.write_cache_id(&self.env.log_dirs.online()).await,
            process: self.host.random_uuid(),
            peer_version_max: *PEER_VERSIONS.end(),
            ..Node::default()
        };
        Node { peer_version_min: node.required_peer_version(), ..node }
    }
}

/// A replica that has moved to other nodes counts as deleted.
fn owner(image: &Image, node: NodeId, name: &TopicName, id: Option<TopicId>, index: i32) -> DirStatus {
    let topic = image.topic(name.as_str()).filter(|topic| id.is_none_or(|id| id == topic.id));
    match topic.and_then(|topic| topic.partition(index)) {
        Some(state) if state.replicas.iter().any(|&replica| replica.node == node) => DirStatus::Exists,
        Some(_) if id.is_some() => DirStatus::Deleted,
        _ if id.is_some_and(|id| image.was_deleted(id)) => DirStatus::Deleted,
        _ => DirStatus::Unknown,
    }
}
