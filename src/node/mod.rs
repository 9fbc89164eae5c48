//! One process: it claims its folders, opens the metadata, starts a shard on each core, and stops them again.
//!
//! All of that is done on shard 0, which also runs the controller.

mod crew;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use self::crew::{Crew, Plan};
use crate::broker::{Limits, TooFewFiles};
use crate::cluster::{self, Seat};
use crate::config::{Config, ConfigError};
use crate::controller::{self, Registration};
use crate::host::{Host, Job, mailbox};
use crate::metadata::{Endpoint, Image, Node, PEER_VERSIONS, Standing};
use crate::model::{ShardId, TopicId, TopicName, Uuid};
use crate::shard::BindError;
use crate::storage::{self, DataFolders, FolderError, Owner, RecoveryError};

/// io_uring can hold the lock and the ports of a process for a moment after its death.
const PREDECESSOR_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Metadata(#[from] cluster::OpenError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Files(#[from] TooFewFiles),
    #[error(transparent)]
    Registration(#[from] controller::Refusal),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error("core {0} did not start")]
    Unstarted(ShardId),
    #[error("the stop left records in the journal, for the next start to recover: {0}")]
    Stop(io::Error),
}

/// What the node needs to know of its process.
pub struct Surroundings {
    /// For a node that is not told its cores, and has never run.
    pub default_cores: u16,
    pub file_limit: u64,
    pub host_name: String,
    /// Starts any shard but 0 on a host of its own.
    pub launch: Box<dyn Fn(ShardId, Job)>,
}

/// What a node that has started serves.
#[derive(Clone, Debug)]
pub struct Ready {
    pub cluster: Uuid,
    pub node: Node,
    pub partitions: usize,
}

/// Runs the node until `stop` completes.
pub async fn run(
    host: &Host,
    config: Arc<Config>,
    surroundings: Surroundings,
    on_ready: impl FnOnce(Ready),
    stop: impl Future<Output = ()>,
) -> Result<(), NodeError> {
    let (_folders, seat) = open(host, &config).await?;
    let last_cores = seat.image().node(config.node_id).map(|node| node.cores);
    let cores = config.cores.or(last_cores).unwrap_or(surroundings.default_cores);
    config.check_ports(cores)?;
    let limits = Limits::new(&config, cores, surroundings.file_limit)?;
    let node = describe(host, &config, cores, &surroundings.host_name);
    let (client, inbox) = cluster::channel();
    let (mut publishers, subscribers): (Vec<_>, Vec<_>) = (0..cores).map(|_| mailbox::latest()).unzip();
    let (publisher, images) = mailbox::latest();
    publishers.push(publisher);
    host.spawn(seat.run(config.clone(), inbox, publishers));
    let incarnation = client.register(Registration { node: node.clone(), stopped_cleanly_as: None }).await?;
    client.heartbeat(node.id, incarnation, Standing::Live).await?;

    let image: Arc<Image> = images.take().expect("a change is published before its reply");
    let partitions = node.brokers().map(|broker| image.replica_count(broker)).sum();
    let ready = Ready { cluster: image.cluster_id(), node, partitions };
    let plan = Plan { config, image, limits, controller: client };
    let crew = Crew::launch(host, plan, subscribers, &surroundings.launch);
    let started = crew.start().await;
    if started.is_ok() {
        on_ready(ready);
        stop.await;
    }
    let stopped = crew.dismiss().await;
    started.and(stopped)
}

async fn open(host: &Host, config: &Config) -> Result<(DataFolders, Seat), NodeError> {
    let mut paths = config.log_dirs.clone();
    if !paths.contains(&config.metadata_log_dir) {
        paths.push(config.metadata_log_dir.clone());
    }
    let mut folders = DataFolders::claim(host, &paths, config.node_id, PREDECESSOR_PATIENCE).await?;
    let seat = Seat::open(host, config, folders.are_new()).await?;
    let image = seat.image();
    folders.join(host, image.cluster_id(), config.node_id).await?;
    storage::survey(host, &config.log_dirs, |name, id, index| owner(&image, name, id, index)).await?;
    Ok((folders, seat))
}

fn owner(image: &Image, name: &TopicName, id: Option<TopicId>, index: i32) -> Owner {
    let topic = image.topic(name.as_str()).filter(|topic| id.is_none_or(|id| id == topic.id));
    match topic {
        Some(topic) if (index as usize) < topic.partitions.len() => Owner::Exists,
        _ if id.is_some_and(|id| image.was_deleted(id)) => Owner::Deleted,
        _ => Owner::Unknown,
    }
}

fn describe(host: &Host, config: &Config, cores: u16, host_name: &str) -> Node {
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
        boot: host.boot_id(),
        process: host.random_uuid(),
        peer_version_min: *PEER_VERSIONS.start(),
        peer_version_max: *PEER_VERSIONS.end(),
        ..Node::default()
    }
}
