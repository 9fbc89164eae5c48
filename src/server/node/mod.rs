//! One process: it claims its folders, joins its cluster, starts a shard on each core, and stops them again.
//!
//! All of that is done on shard 0, which also has the node's seat in the quorum.

mod crew;
mod life;
mod registration;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use self::life::{End, Life};
use crate::cluster::controller;
use crate::cluster::driver::{self, Seat};
use crate::cluster::metadata::Node;
use crate::config::{Config, ConfigError};
use crate::host::{Host, Job, Listener, SocketOptions};
use crate::metrics::Registry;
use crate::model::{NodeId, ShardId, Uuid};
use crate::replica::manager::TooFewFiles;
use crate::security::ranger::Ranger;
use crate::security::{Security, SecurityError};
use crate::server::shard::BindError;
use crate::storage::{DataFolders, FolderError, RecoveryError};

/// io_uring can hold the lock and the ports of a process for a moment after its death.
const PREDECESSOR_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Metadata(#[from] driver::OpenError),
    #[error(transparent)]
    Membership(#[from] driver::Failure),
    #[error("giving up after initial.broker.registration.timeout.ms of {0}")]
    NoQuorum(String),
    #[error("another process has registered as node {0}; give each node a node.id of its own")]
    Superseded(NodeId),
    #[error("node {0} has been unregistered; start it again if it is to come back")]
    Unregistered(NodeId),
    #[error("cannot listen on {0}:{1} for the quorum: {2}; stop the process that has the port, or change listeners")]
    ControllerPort(String, u16, io::Error),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Security(#[from] SecurityError),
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
    pub usable_memory: u64,
    pub host_name: String,
    /// If the configuration has one. Its threads belong to the process.
    pub ranger: Option<Arc<Ranger>>,
    pub registry: Arc<Registry>,
    /// Starts any shard but 0 on a host of its own.
    pub launch: Box<dyn Fn(ShardId, Job)>,
}

/// What a node that has started serves.
#[derive(Clone, Debug)]
pub struct Ready {
    pub cluster: Uuid,
    /// `None` if it is only a controller.
    pub node: Option<Node>,
    pub partitions: usize,
    pub core_memory_bytes: usize,
}

/// Whether a node makes entries with this name at the top of its data directories.
pub fn is_data_entry(name: &str) -> bool {
    let name = name.strip_suffix(".tmp").unwrap_or(name);
    crate::storage::is_log_dir_entry(name)
        || name.starts_with(crate::cluster::controller::METADATA_TOPIC)
        || name == registration::CLEAN_STOP
}

/// Runs the node until `stop` completes.
pub async fn run(
    host: &Host,
    config: Arc<Config>,
    surroundings: Surroundings,
    on_ready: impl FnOnce(Ready),
    stop: impl Future<Output = ()>,
) -> Result<(), NodeError> {
    let security = Arc::new(Security::load(host, &config, surroundings.ranger.clone()).await?);
    let mut paths = config.log_dirs.clone();
    let metadata_alone = Some(&*config.metadata_log_dir).filter(|_| !paths.contains(&config.metadata_log_dir));
    paths.extend(metadata_alone.map(Into::into));
    let replaceable = metadata_alone.filter(|_| !config.cluster.is_alone);
    let mut folders = DataFolders::claim(host, &paths, replaceable, config.node_id, PREDECESSOR_PATIENCE).await?;
    let listener = listen_for_peers(host, &config).await?;
    let seat = Seat::open(host, config.clone(), security.clone(), folders.cluster(), &surroundings.host_name).await?;
    let (client, stop) = (seat.start(listener), pin!(stop));
    let life =
        Life { host, config: &config, security: &security, surroundings: &surroundings, seat: &seat, client, stop };
    let end = futures_lite::future::or(life.run(&mut folders, on_ready), security.watch(host)).await;
    seat.stop().await;
    match end {
        Ok(()) | Err(End::Stopped) => Ok(()),
        Err(End::Failed(error)) => Err(error),
    }
}

async fn listen_for_peers(host: &Host, config: &Config) -> Result<Option<Box<dyn Listener>>, NodeError> {
    let Some(listener) = config.cluster.controller_listener.as_ref().filter(|_| config.cluster.is_controller) else {
        return Ok(None);
    };
    let options = SocketOptions { send_buffer: None, receive_buffer: None, backlog: config.socket_listen_backlog };
    let listen = || host.listen(&listener.host, listener.port, options);
    let bound = host.retry_while(io::ErrorKind::AddrInUse, PREDECESSOR_PATIENCE, listen).await;
    bound.map(Some).map_err(|cause| NodeError::ControllerPort(listener.host.clone(), listener.port, cause))
}
