//! What a node does between taking its seat in the quorum and leaving it.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use super::crew::{Crew, Plan};
use super::registration::{self, Registered};
use super::{NodeError, Ready, Surroundings};
use crate::cluster::controller::Registration;
use crate::cluster::driver::{Client, Seat};
use crate::cluster::metadata::{Endpoint, Image, Node, PEER_VERSIONS, StaticConfig, node_of};
use crate::config::Config;
use crate::host::{Host, mailbox};
use crate::metrics::{self, Census, Question};
use crate::model::{NodeId, ShardId, TopicId, TopicName, Uuid};
use crate::replica::manager::Limits;
use crate::security::Security;
use crate::storage::{self, DataFolders, Owner};

/// Why a step was not taken to its end.
pub enum End {
    Stopped,
    Failed(NodeError),
}

impl<E: Into<NodeError>> From<E> for End {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// A controller that is no broker has one core, which can get stuck like any other. It never completes.
async fn answer_without_shards(host: &Host, questions: flume::Receiver<Question>) -> Result<(), NodeError> {
    while let Ok(question) = questions.recv_async().await {
        match question {
            Question::IsLive(answer) => _ = answer.try_send(true),
            Question::Census(answer) => {
                _ = answer.try_send(Box::new(Census::new(metrics::with(Clone::clone), host.cpu_time())));
            }
        }
    }
    future::pending().await
}

pub struct Life<'a> {
    pub host: &'a Host,
    pub config: &'a Arc<Config>,
    pub security: &'a Arc<Security>,
    pub surroundings: &'a Surroundings,
    pub seat: &'a Rc<Seat>,
    pub client: Client,
    pub stop: Pin<&'a mut dyn Future<Output = ()>>,
}

impl Life<'_> {
    /// It always ends with an [`End`].
    pub async fn run(mut self, folders: &mut DataFolders, on_ready: impl FnOnce(Ready)) -> Result<(), End> {
        self.join().await?;
        let cluster = self.seat.image().cluster_id();
        folders.join(self.host, cluster, self.config.node_id).await?;
        if self.config.cluster.is_broker {
            return self.serve(folders, on_ready).await;
        }
        on_ready(Ready { cluster, node: None, partitions: 0, core_memory_bytes: 0 });
        let watched = answer_without_shards(self.host, self.surroundings.registry.enrol(ShardId(0)));
        let end = self.unless_ended(watched).await;
        self.seat.step_down().await;
        end
    }

    /// For a wait that may be dropped at any point.
    async fn unless_ended<T>(&mut self, work: impl Future<Output = Result<T, NodeError>>) -> Result<T, End> {
        let stop = async {
            self.stop.as_mut().await;
            Err(End::Stopped)
        };
        let failure = async { Err(self.seat.failure().await.into()) };
        future::or(stop, future::or(failure, async { Ok(work.await?) })).await
    }

    /// A controller waits for ever, because the others may need it to come to a majority.
    async fn join(&mut self) -> Result<(), End> {
        let (host, seat, cluster) = (self.host, self.seat, &self.config.cluster);
        let (client, initial) = (self.client.clone(), &self.security.sasl.initial);
        let caught_up = async {
            while let Err(refusal) = seat.catch_up().await? {
                registration::bear_with(host, seat, refusal).await?;
            }
            let unseeded = initial.unseeded(seat.image().scram_users());
            while !unseeded.is_empty()
                && let Err(refusal) = client.seed_scram_users(unseeded.clone()).await
            {
                registration::bear_with(host, seat, refusal).await?;
            }
            Ok(())
        };
        if cluster.is_controller {
            return self.unless_ended(caught_up).await;
        }
        let in_time = host.until(host.now() + cluster.registration_timeout, caught_up);
        self.unless_ended(async { in_time.await.unwrap_or_else(|| Err(NodeError::NoQuorum(seat.whom_it_waits_for()))) })
            .await
    }

    async fn serve(&mut self, folders: &DataFolders, on_ready: impl FnOnce(Ready)) -> Result<(), End> {
        let (host, config, seat, client) = (self.host, self.config, self.seat, self.client.clone());
        let former = seat.image().node(config.node_id).map(|node| (node.cores, node.folder));
        let cores = config.cores.or(former.map(|(cores, _)| cores)).unwrap_or(self.surroundings.default_cores);
        config.check_ports(cores)?;
        let core_memory_bytes = config.fitted_memory(self.surroundings.usable_memory, cores);
        let limits = Limits::new(config, cores, core_memory_bytes, self.surroundings.file_limit)?;
        let node = self.describe(cores, folders.id(former.map(|(_, folder)| folder))).await;
        let stopped_cleanly_as = registration::last_clean_stop(host, config, node.folder).await;
        let registration = Registration { node: node.clone(), stopped_cleanly_as };
        let registered = self.unless_ended(Registered::new(host, config, seat, &client, registration)).await?;

        // This image has the registration, and so is newer than any that the node has ever served or acted on.
        let image = seat.image();
        if image.node(node.id).is_none_or(|known| known.process != node.process) {
            return Err(NodeError::Superseded(node.id).into());
        }
        let (publishers, subscribers) = (0..cores).map(|_| mailbox::latest()).unzip();
        seat.publish_to(publishers);
        let defaults = image.layers(config).topic_config(&Default::default());
        let delete_delay = Duration::from_millis(defaults.file_delete_delay_ms);
        storage::survey(host, &config.log_dirs, delete_delay, |name, id, index| {
            owner(&image, node.id, name, id, index)
        })
        .await?;
        let partitions = node.brokers().map(|broker| image.replica_count(broker)).sum();
        let ready = Ready { cluster: image.cluster_id(), node: Some(node), partitions, core_memory_bytes };
        let (security, registry) = (self.security.clone(), self.surroundings.registry.clone());
        let plan = Plan { config: config.clone(), security, registry, image, limits, controller: client };
        let crew = Crew::launch(host, plan, subscribers, &self.surroundings.launch);
        if let Err(error) = crew.open().await {
            _ = crew.dismiss().await;
            return Err(error.into());
        }

        let mut end = self.unless_ended(registered.become_live()).await;
        if end.is_ok() {
            crew.go_on();
            on_ready(ready);
            end = self.unless_ended(async { Err(registered.stay_live().await) }).await;
        }
        if matches!(end, Err(End::Stopped)) {
            registered.hand_over().await;
        }
        seat.step_down().await;
        match (crew.dismiss().await, &end) {
            (Ok(()), _) => registered.sign_off().await,
            (Err(error), Err(End::Stopped)) => return Err(error.into()),
            (Err(error), _) => tracing::warn!("{error}"),
        }
        end
    }

    async fn describe(&self, cores: u16, folder: Uuid) -> Node {
        let (config, host_name) = (self.config, &self.surroundings.host_name);
        let endpoints = config.listeners.iter().map(|listener| Endpoint {
            listener: listener.name.clone(),
            host: if listener.advertised_host.is_empty() { host_name } else { &listener.advertised_host }.to_owned(),
            port: listener.advertised_port,
        });
        Node {
            id: config.node_id,
            rack: config.rack.clone(),
            cores,
            port_step: config.port_step,
            endpoints: endpoints.collect(),
            folder,
            min_insync_replicas: config.topic_defaults.explicit_min_in_sync().unwrap_or(0),
            static_config: StaticConfig::of(config),
            boot: self.host.write_cache_id(&config.log_dirs).await,
            process: self.host.random_uuid(),
            peer_version_min: *PEER_VERSIONS.start(),
            peer_version_max: *PEER_VERSIONS.end(),
            ..Node::default()
        }
    }
}

/// A replica that has moved to other nodes is as good as deleted.
fn owner(image: &Image, node: NodeId, name: &TopicName, id: Option<TopicId>, index: i32) -> Owner {
    let topic = image.topic(name.as_str()).filter(|topic| id.is_none_or(|id| id == topic.id));
    match topic.and_then(|topic| topic.partition(index)) {
        Some(state) if state.replicas.iter().any(|&replica| node_of(replica) == node) => Owner::Exists,
        Some(_) if id.is_some() => Owner::Deleted,
        _ if id.is_some_and(|id| image.was_deleted(id)) => Owner::Deleted,
        _ => Owner::Unknown,
    }
}
