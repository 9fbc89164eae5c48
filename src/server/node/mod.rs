//! One broker process: it locks its directories, joins its cluster, starts a shard on each core, and stops them again.
//!
//! All of that runs on shard 0, which also runs the node's Raft driver.

mod dynamic_settings;
mod lifecycle;
mod lost_replicas;
mod registration;
mod shard_threads;

use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use self::dynamic_settings::DynamicSettings;
use self::lifecycle::{Interrupted, Lifecycle};
use crate::cluster::controller;
use crate::cluster::driver::{self, RaftDriver};
use crate::cluster::metadata::Node;
use crate::config::{Config, ConfigError, LogLevels, Loggers};
use crate::host::{BackgroundJob, Host, Listener, LogDirHealth, SocketOptions};
use crate::metrics::Registry;
use crate::model::{Map, NodeId, ShardId};
use crate::replica::manager::TooFewFiles;
use crate::security::audit::AuditLog;
use crate::security::ranger::Ranger;
use crate::security::{Security, SecurityError};
use crate::server::api::ControllerApi;
use crate::server::shard::BindError;
use crate::storage::{DataDirError, DataDirs, RecoveryError};

/// io_uring can hold the lock and the ports of a process for a moment after its death.
const PREDECESSOR_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Dir(#[from] DataDirError),
    #[error(transparent)]
    Metadata(#[from] driver::OpenError),
    #[error(transparent)]
    Membership(#[from] driver::QuorumFailure),
    #[error("giving up after initial.broker.registration.timeout.ms of {0}")]
    NoQuorum(String),
    #[error("another process has registered as node {0}; give each node a node.id of its own")]
    Superseded(NodeId),
    #[error("node {0} has been unregistered; start it again if it is to come back")]
    Unregistered(NodeId),
    #[error(
        "{0}; advertised.brokers=nodes and node ids from 10000 on need this release on every node, so set \
         advertised.brokers=cores until all are upgraded"
    )]
    OlderNodes(String),
    #[error("cannot listen on {0} for the quorum: {1}; stop the process that has the port, or change listeners")]
    ControllerPort(String, io::Error),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Security(#[from] SecurityError),
    #[error(
        "cannot apply the node's dynamic settings: {0}; correct that, or start with \
         dynamic.listener.config.enable=false and delete them"
    )]
    DynamicSettings(String),
    #[error(transparent)]
    Files(#[from] TooFewFiles),
    #[error(transparent)]
    Registration(#[from] controller::ControllerError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error("core {0} did not start")]
    CoreNotStarted(ShardId),
    #[error("the shutdown left records in the journal, for the next startup to recover: {0}")]
    Stop(io::Error),
}

/// What the node needs from its process environment.
pub struct ProcessEnv {
    /// Used if `cores` is not configured and the node has never run.
    pub default_cores: u16,
    pub file_limit: u64,
    /// How many logs it takes to form a sync group. The simulator lowers it.
    pub grouped_logs_min: usize,
    pub usable_memory: u64,
    pub host_name: String,
    pub log_dirs: LogDirHealth,
    /// The data directories that have failed a test write, each with the cause.
    pub unusable_dirs: Map<PathBuf, String>,
    /// The Ranger authorizer, if one is configured. Its threads belong to the process.
    pub ranger: Option<Arc<Ranger>>,
    pub audit: AuditLog,
    pub registry: Arc<Registry>,
    pub set_log_levels: fn(LogLevels),
    /// Starts any shard but 0 on its own host.
    pub launch: Box<dyn Fn(ShardId, BackgroundJob)>,
}

/// Describes a node that has finished starting.
#[derive(Clone, Debug)]
pub struct Ready {
    /// The id that clients see.
    pub cluster: String,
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
        || name == registration::CLEAN_SHUTDOWN_FILE
}

/// Runs the node until `stop` completes.
pub async fn run(
    host: &Host,
    config: Arc<Config>,
    env: ProcessEnv,
    on_ready: impl FnOnce(Ready),
    stop: impl Future<Output = ()>,
) -> Result<(), NodeError> {
    let security = Arc::new(Security::load(host, &config, env.ranger.clone()).await?.with_audit(env.audit.clone()));
    let mut dirs =
        DataDirs::claim(&host.with_log_dirs(&env.log_dirs), &config, &env.unusable_dirs, PREDECESSOR_TIMEOUT).await?;
    let listeners = listen_for_peers(host, &config).await?;
    let raft = RaftDriver::open(host, config.clone(), security.clone(), dirs.cluster(), &env.host_name).await?;
    let dynamic = DynamicSettings::new(host, &config, &security, &raft);
    // Other nodes may accept only the credentials in the dynamic settings. An error counts once the node has caught up.
    _ = dynamic.apply().await;
    let (client, stop) = (raft.start(listeners), pin!(stop));
    let loggers = Arc::new(Loggers::new(config.log_levels, env.set_log_levels));
    raft.serve_admin_clients(|quorum| ControllerApi::new(host, &config, &security, &client, &loggers, quorum));
    let lifecycle = Lifecycle {
        host,
        config: &config,
        security: &security,
        env: &env,
        driver: &raft,
        dynamic: &dynamic,
        loggers,
        client,
        stop,
    };
    let end =
        future::or(lifecycle.run(&mut dirs, on_ready), future::or(security.reload_forever(host), dynamic.follow()))
            .await;
    raft.stop().await;
    match end {
        Ok(()) | Err(Interrupted::Stopped) => Ok(()),
        Err(Interrupted::Failed(error)) => Err(error),
    }
}

async fn listen_for_peers(host: &Host, config: &Config) -> Result<Vec<Box<dyn Listener>>, NodeError> {
    let options = SocketOptions { send_buffer: None, receive_buffer: None, backlog: config.socket_listen_backlog };
    let mut sockets = Vec::new();
    for listener in &config.cluster.controller_listeners {
        let listen = || host.listen(&listener.host, listener.port, options);
        let bound = host.retry_while(io::ErrorKind::AddrInUse, PREDECESSOR_TIMEOUT, listen).await;
        let url = || format!("{}://{}:{}", listener.name, listener.host, listener.port);
        sockets.push(bound.map_err(|cause| NodeError::ControllerPort(url(), cause))?);
    }
    Ok(sockets)
}
