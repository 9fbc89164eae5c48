//! A broker's lifecycle with the controller: registration, unfencing, heartbeats and controlled shutdown (Kafka's
//! BrokerLifecycleManager).

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use futures_lite::future;

use super::NodeError;
use crate::cluster::controller::{BrokerHeartbeat, BrokerRegistration, ControllerError};
use crate::cluster::driver::{ControllerClient, RaftDriver};
use crate::cluster::metadata::{BrokerState, Node};
use crate::config::Config;
use crate::host::Host;
use crate::model::{BrokerEpoch, NodeId, Uuid};
use crate::protocol::wire::message;
use crate::protocol::wire::stored::{self, Stored};

const RETRY_BACKOFF: Duration = Duration::from_millis(100);
/// How long a shutdown waits for its leaderships to move. It is long enough for a Raft election after a timeout.
const CONTROLLED_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// The final heartbeat only saves the controller from detecting the shutdown by itself.
const FINAL_HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(200);

pub const CLEAN_SHUTDOWN_FILE: &str = "clean-stop";

message! {
    /// The file is never removed, because it says nothing about any later broker epoch.
    struct CleanShutdown {
        directory_id: Uuid,
        broker_epoch: BrokerEpoch,
    }
}

impl Stored for CleanShutdown {
    const MAGIC: [u8; 4] = *b"RMCS";
    const VERSION: i16 = 0;
}

fn clean_shutdown_path(config: &Config) -> PathBuf {
    config.metadata_log_dir.join(CLEAN_SHUTDOWN_FILE)
}

/// An unreadable file counts as an unclean shutdown, which is the safe choice.
pub async fn last_clean_shutdown(host: &Host, config: &Config, directory_id: Uuid) -> Option<BrokerEpoch> {
    let bytes = host.read_if_present(&clean_shutdown_path(config)).await.ok()??;
    stored::open::<CleanShutdown>(&bytes)
        .ok()
        .filter(|stop| stop.directory_id == directory_id)
        .map(|stop| stop.broker_epoch)
}

pub struct RegisteredBroker<'a> {
    host: &'a Host,
    config: &'a Config,
    driver: &'a RaftDriver,
    id: NodeId,
    directory_id: Uuid,
    broker_epoch: BrokerEpoch,
}

impl<'a> RegisteredBroker<'a> {
    /// A dead node's id and addresses stay taken until it is fenced, so those errors are retried for a while.
    pub async fn new(
        host: &'a Host,
        config: &'a Config,
        driver: &'a RaftDriver,
        client: &ControllerClient,
        registration: BrokerRegistration,
    ) -> Result<Self, NodeError> {
        let Node { id, directory_id, peer_version_min, .. } = registration.node;
        let deadline = host.now() + config.cluster.registration_timeout;
        let session_end = deadline.min(host.now() + config.cluster.session_timeout + config.cluster.heartbeat_interval);
        loop {
            match client.register(registration.clone()).await {
                Ok(broker_epoch) => return Ok(Self { host, config, driver, id, directory_id, broker_epoch }),
                Err(ControllerError::IdTaken(_)) if host.now() < deadline => host.sleep(RETRY_BACKOFF).await,
                Err(ControllerError::AddressTaken(_)) if host.now() < session_end => host.sleep(RETRY_BACKOFF).await,
                Err(ControllerError::Incompatible(cause)) if peer_version_min > 0 => {
                    return Err(NodeError::OlderNodes(cause));
                }
                Err(error) => back_off_or_fail(host, driver, error).await?,
            }
        }
    }

    async fn heartbeat(&self, wanted_state: BrokerState) -> Result<(), ControllerError> {
        self.driver.heartbeat(BrokerHeartbeat { node: self.id, broker_epoch: self.broker_epoch, wanted_state }).await
    }

    fn state(&self) -> Result<BrokerState, NodeError> {
        match self.driver.image().node(self.id) {
            Some(node) if node.broker_epoch == self.broker_epoch => Ok(node.state),
            Some(_) => Err(NodeError::Superseded(self.id)),
            None => Err(NodeError::Unregistered(self.id)),
        }
    }

    pub async fn unfence(&self) -> Result<(), NodeError> {
        while self.state()? != BrokerState::Unfenced {
            if let Err(error) = self.heartbeat(BrokerState::Unfenced).await {
                self.state()?;
                back_off_or_fail(self.host, self.driver, error).await?;
            }
        }
        Ok(())
    }

    /// Sends heartbeats until the registration is superseded or removed.
    pub async fn keep_unfenced(&self) -> NodeError {
        let invalidated = async {
            self.driver.until(|| self.state().is_err()).await;
            self.state().expect_err("we have waited for it")
        };
        future::or(invalidated, self.heartbeat_loop()).await
    }

    async fn heartbeat_loop<T>(&self) -> T {
        let is_fenced = || matches!(self.state(), Ok(BrokerState::Fenced));
        loop {
            // Pause heartbeats while the image lags: a node that cannot learn of its leaderships should be fenced.
            self.driver.until(|| !self.driver.is_lagging()).await;
            let (leadership, sent) = (self.driver.leadership(), self.host.now());
            if is_fenced() {
                tracing::warn!("the controller has fenced this node, which now asks to be live again");
            }
            if let Err(error) = self.heartbeat(BrokerState::Unfenced).await {
                if let ControllerError::AddressTaken(_) = error {
                    tracing::error!("this node stays fenced: {error}");
                }
                self.host.sleep(RETRY_BACKOFF.max(self.config.cluster.heartbeat_interval / 4)).await;
                continue;
            }
            let changed = self.driver.until(|| is_fenced() || self.driver.leadership() != leadership);
            match leadership {
                // The active controller needs only one heartbeat from its own process.
                Some((_, true)) => changed.await,
                _ => _ = self.host.timeout_at(sent + self.config.cluster.heartbeat_interval, changed).await,
            }
        }
    }

    /// Returns when the image shows that every movable leadership has moved, or when that is not possible.
    pub async fn controlled_shutdown(&self) {
        if self.config.cluster.controlled_shutdown
            && self.has_peers()
            && !self.try_heartbeat(BrokerState::ControlledShutdown, CONTROLLED_SHUTDOWN_TIMEOUT).await
        {
            tracing::warn!("stopping without handing the partitions over, because no controller has answered");
        }
    }

    /// Call after all shards have stopped. The shutdown is clean if they have fsynced everything.
    pub async fn record_shutdown(&self, is_clean: bool) {
        if is_clean && let Err(error) = self.write_clean_shutdown().await {
            tracing::warn!("cannot record the clean shutdown, so a reboot will count as a power cut: {error}");
        }
        if self.has_peers() {
            self.try_heartbeat(BrokerState::Fenced, FINAL_HEARTBEAT_TIMEOUT).await;
        }
    }

    async fn write_clean_shutdown(&self) -> io::Result<()> {
        let stop = CleanShutdown { directory_id: self.directory_id, broker_epoch: self.broker_epoch };
        self.host.replace_file(&clean_shutdown_path(self.config), stored::seal(&stop)).await
    }

    fn has_peers(&self) -> bool {
        !self.driver.is_sole_voter() || self.driver.image().nodes().any(|node| node.id != self.id && !node.is_fenced())
    }

    async fn try_heartbeat(&self, wanted_state: BrokerState, timeout: Duration) -> bool {
        let no_quorum = async {
            self.driver
                .until(|| {
                    self.driver.leadership().is_none_or(|(_, is_ours)| is_ours) && !self.driver.can_reach_majority()
                })
                .await;
            false
        };
        let sent = future::or(no_quorum, async { self.heartbeat(wanted_state).await.is_ok() });
        self.host.timeout_at(self.host.now() + timeout, sent).await == Some(true)
    }
}

/// Backs off if the error may be transient, and fails otherwise.
pub async fn back_off_or_fail(host: &Host, driver: &RaftDriver, error: ControllerError) -> Result<(), NodeError> {
    match error {
        ControllerError::Unavailable => tracing::warn!("{}", driver.describe_wait()),
        ControllerError::Storage(_) if !driver.is_sole_voter() => host.sleep(RETRY_BACKOFF).await,
        _ => return Err(error.into()),
    }
    Ok(())
}
