//! A broker's standing with the controller: it registers, becomes live, stays so, and takes its leave.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;

use super::NodeError;
use crate::cluster::controller::{Heartbeat, Refusal, Registration};
use crate::cluster::driver::{Client, Seat};
use crate::cluster::metadata::{Node, Standing};
use crate::config::Config;
use crate::host::Host;
use crate::model::{Incarnation, NodeId, Uuid};
use crate::protocol::wire::message;
use crate::protocol::wire::stored::{self, Stored};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long a stop waits for its leaderships to be taken over. An election after a timeout fits in it.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(5);
/// The last word only saves the controller from finding out by itself.
const LAST_WORD_PATIENCE: Duration = Duration::from_millis(200);

pub const CLEAN_STOP: &str = "clean-stop";

message! {
    /// It is never removed, because it says nothing about any later incarnation.
    struct CleanStop {
        folder: Uuid,
        incarnation: Incarnation,
    }
}

impl Stored for CleanStop {
    const MAGIC: [u8; 4] = *b"RMCS";
    const VERSION: i16 = 0;
}

fn clean_stop_path(config: &Config) -> PathBuf {
    config.metadata_log_dir.join(CLEAN_STOP)
}

/// A file that cannot be read counts as none, which errs on the safe side.
pub async fn last_clean_stop(host: &Host, config: &Config, folder: Uuid) -> Option<Incarnation> {
    let bytes = host.read_if_present(&clean_stop_path(config)).await.ok()??;
    stored::open::<CleanStop>(&bytes).ok().filter(|stop| stop.folder == folder).map(|stop| stop.incarnation)
}

pub struct Registered<'a> {
    host: &'a Host,
    config: &'a Config,
    seat: &'a Rc<Seat>,
    id: NodeId,
    folder: Uuid,
    incarnation: Incarnation,
}

impl<'a> Registered<'a> {
    /// A dead node's id and addresses stay taken until it is fenced, so those refusals are not final at once.
    pub async fn new(
        host: &'a Host,
        config: &'a Config,
        seat: &'a Rc<Seat>,
        client: &Client,
        registration: Registration,
    ) -> Result<Self, NodeError> {
        let Node { id, folder, .. } = registration.node;
        let deadline = host.now() + config.cluster.registration_timeout;
        let session_end = deadline.min(host.now() + config.cluster.session_timeout + config.cluster.heartbeat_interval);
        loop {
            match client.register(registration.clone()).await {
                Ok(incarnation) => return Ok(Self { host, config, seat, id, folder, incarnation }),
                Err(Refusal::IdTaken(_)) if host.now() < deadline => host.sleep(RETRY_PAUSE).await,
                Err(Refusal::AddressTaken(_)) if host.now() < session_end => host.sleep(RETRY_PAUSE).await,
                Err(refusal) => bear_with(host, seat, refusal).await?,
            }
        }
    }

    async fn wish(&self, wish: Standing) -> Result<(), Refusal> {
        self.seat.heartbeat(Heartbeat { node: self.id, incarnation: self.incarnation, wish }).await
    }

    fn standing(&self) -> Result<Standing, NodeError> {
        match self.seat.image().node(self.id) {
            Some(node) if node.incarnation == self.incarnation => Ok(node.standing),
            Some(_) => Err(NodeError::Superseded(self.id)),
            None => Err(NodeError::Unregistered(self.id)),
        }
    }

    pub async fn become_live(&self) -> Result<(), NodeError> {
        while self.standing()? != Standing::Live {
            if let Err(refusal) = self.wish(Standing::Live).await {
                self.standing()?;
                bear_with(self.host, self.seat, refusal).await?;
            }
        }
        Ok(())
    }

    /// Sends heartbeats until the registration is void.
    pub async fn stay_live(&self) -> NodeError {
        let void = async {
            self.seat.until(|| self.standing().is_err()).await;
            self.standing().expect_err("we have waited for it")
        };
        future::or(void, self.beat()).await
    }

    async fn beat<T>(&self) -> T {
        let is_fenced = || matches!(self.standing(), Ok(Standing::Fenced));
        loop {
            // A node that would not learn of its leaderships had better be fenced.
            self.seat.until(|| !self.seat.is_left_behind()).await;
            let (leadership, sent) = (self.seat.leadership(), self.host.now());
            if is_fenced() {
                tracing::warn!("the controller has fenced this node, which now asks to be live again");
            }
            if let Err(refusal) = self.wish(Standing::Live).await {
                if let Refusal::AddressTaken(_) = refusal {
                    tracing::error!("this node stays fenced: {refusal}");
                }
                self.host.sleep(RETRY_PAUSE.max(self.config.cluster.heartbeat_interval / 4)).await;
                continue;
            }
            let news = self.seat.until(|| is_fenced() || self.seat.leadership() != leadership);
            match leadership {
                // A controller needs to hear from its own process only once.
                Some((_, true)) => news.await,
                _ => _ = self.host.until(sent + self.config.cluster.heartbeat_interval, news).await,
            }
        }
    }

    /// Returns when the image shows that others have taken what they can, or when that cannot be had.
    pub async fn hand_over(&self) {
        if self.config.cluster.controlled_shutdown
            && self.has_company()
            && !self.tell(Standing::Leaving, HANDOVER_PATIENCE).await
        {
            tracing::warn!("stopping without handing the partitions over, because no controller has answered");
        }
    }

    /// For a node whose shards have stopped with everything synced.
    pub async fn sign_off(&self) {
        if let Err(error) = self.note_clean_stop().await {
            tracing::warn!("cannot note the clean stop, so a reboot will count as a power cut: {error}");
        }
        if self.has_company() {
            self.tell(Standing::Fenced, LAST_WORD_PATIENCE).await;
        }
    }

    async fn note_clean_stop(&self) -> io::Result<()> {
        let stop = CleanStop { folder: self.folder, incarnation: self.incarnation };
        self.host.replace_file(&clean_stop_path(self.config), stored::seal(&stop)).await
    }

    fn has_company(&self) -> bool {
        !self.seat.is_sole_voter() || self.seat.image().nodes().any(|node| node.id != self.id && !node.is_fenced())
    }

    async fn tell(&self, wish: Standing, patience: Duration) -> bool {
        let hopeless = async {
            self.seat
                .until(|| self.seat.leadership().is_none_or(|(_, is_ours)| is_ours) && !self.seat.has_quorum_in_reach())
                .await;
            false
        };
        let told = future::or(hopeless, async { self.wish(wish).await.is_ok() });
        self.host.until(self.host.now() + patience, told).await == Some(true)
    }
}

/// Pauses if the refusal may pass, and fails otherwise.
pub async fn bear_with(host: &Host, seat: &Seat, refusal: Refusal) -> Result<(), NodeError> {
    match refusal {
        Refusal::Unavailable => tracing::warn!("{}", seat.whom_it_waits_for()),
        Refusal::Storage(_) if !seat.is_sole_voter() => host.sleep(RETRY_PAUSE).await,
        _ => return Err(refusal.into()),
    }
    Ok(())
}
