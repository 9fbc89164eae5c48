//! The one place where metadata changes. It decides requests on a draft, commits the draft's records through the
//! quorum, replays what was committed, publishes the new image, and only then replies.

mod client;
mod creation;
mod deletion;
mod draft;
mod placement;
mod refusal;
mod settings;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use bytes::Bytes;

pub use self::client::{Client, Inbox, Outcomes, channel};
use self::client::{Request, Urgency};
pub use self::creation::{CreatedTopic, Growth, NewTopic};
pub use self::deletion::{DeletedTopic, TopicKey};
use self::draft::Draft;
pub use self::refusal::Refusal;
pub use self::settings::{Alteration, Edit, Subject};
use crate::config::Config;
use crate::host::Host;
use crate::host::mailbox::Publisher;
use crate::metadata::{self, BadRecords, Image, Node, Record};
use crate::quorum::{self, Need, Quorum};

/// The name of the quorum's folder, which Kafka keeps from being a topic's.
pub const METADATA_TOPIC: &str = "__cluster_metadata";

/// How much of the room that is kept for a full disk may go to changed settings, such as a shorter retention.
const ALLOWANCE_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Quorum(#[from] quorum::OpenError),
    #[error("cannot replay the metadata log: {0}")]
    Records(#[from] BadRecords),
}

/// What decisions rest on besides the image. The rules for each kind of change have a file of their own.
struct Rules {
    host: Host,
    config: Config,
}

pub struct Controller {
    quorum: Quorum,
    rules: Rules,
    /// How much of [`ALLOWANCE_BYTES`] has been used since the disk last had room.
    allowance_used: usize,
    /// What has been committed.
    image: Arc<Image>,
    publishers: Vec<Publisher<Arc<Image>>>,
}

impl Controller {
    /// Replays the metadata log. If there is none, founds a cluster, but only if `found` allows it.
    pub async fn open(host: &Host, config: &Config, found: bool) -> Result<Self, OpenError> {
        let founding = found.then(|| metadata::encode([Record::Cluster(host.random_uuid())]));
        let folder = config.metadata_log_dir.join(METADATA_TOPIC);
        let mut controller = Self {
            quorum: Quorum::open(host, &folder, config.node_id, founding).await?,
            rules: Rules { host: host.clone(), config: config.clone() },
            allowance_used: 0,
            image: Arc::default(),
            publishers: Vec::new(),
        };
        controller.replay_committed()?;
        Ok(controller)
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.clone()
    }

    /// Announces a start of the node. Its partitions get new epochs, and are spread anew if its cores have changed.
    pub async fn register(&mut self, node: Node) -> Result<(), Refusal> {
        let mut draft = Draft::on(&self.image);
        draft.register(node);
        self.commit(draft, Urgency::Vital).await?;
        self.snapshot_if_due().await;
        Ok(())
    }

    /// Publishes the image, and serves requests until every [`Client`] has been dropped.
    pub async fn run(mut self, inbox: Inbox, publishers: Vec<Publisher<Arc<Image>>>) {
        self.publishers = publishers;
        self.publish();
        while let Ok(requests) = inbox.receive_all().await {
            self.serve(requests).await;
            self.snapshot_if_due().await;
        }
    }

    /// Each urgency has a commit of its own, so that a full disk refuses only what it must.
    async fn serve(&mut self, requests: Vec<Request>) {
        let those = |urgency| requests.iter().filter(move |request| request.urgency == urgency);
        for urgency in [Urgency::Vital, Urgency::Helpful, Urgency::Ordinary] {
            let mut draft = Draft::on(&self.image);
            let answers: Vec<_> = those(urgency).map(|request| (request.decide)(&self.rules, &mut draft)).collect();
            match self.commit(draft, urgency).await {
                Ok(()) => answers.into_iter().for_each(|answer| answer(None)),
                // A refusal may have rested on a change in the lost draft, so each request is judged again without it.
                Err(lost) => those(urgency).for_each(|request| self.answer_without_commit(request, Some(&lost))),
            }
        }
        those(Urgency::Trial).for_each(|request| self.answer_without_commit(request, None));
    }

    fn answer_without_commit(&self, request: &Request, lost: Option<&Refusal>) {
        (request.decide)(&self.rules, &mut Draft::on(&self.image))(lost);
    }

    async fn commit(&mut self, draft: Draft, urgency: Urgency) -> Result<(), Refusal> {
        let records = draft.into_records();
        if records.is_empty() {
            return Ok(());
        }
        let committed = self.append(metadata::encode(records), urgency).await;
        committed.map_err(|error| Refusal::Storage(format!("cannot write the metadata log: {error}")))?;
        self.replay_committed().expect("we can read what we have just written");
        self.publish();
        Ok(())
    }

    async fn append(&mut self, data: Bytes, urgency: Urgency) -> io::Result<()> {
        if urgency == Urgency::Vital {
            return self.quorum.commit(data, Need::Vital).await;
        }
        let used = self.allowance_used + data.len();
        self.allowance_used = match self.quorum.commit(data.clone(), Need::Ordinary).await {
            Err(error) if urgency == Urgency::Helpful && is_lack_of_room(&error) && used <= ALLOWANCE_BYTES => {
                self.quorum.commit(data, Need::Vital).await.map(|()| used)?
            }
            outcome => outcome.map(|()| 0)?,
        };
        Ok(())
    }

    fn replay_committed(&mut self) -> Result<(), BadRecords> {
        let image = Arc::make_mut(&mut self.image);
        for data in self.quorum.take_committed() {
            metadata::decode(&data)?.into_iter().for_each(|record| image.replay(record));
        }
        Ok(())
    }

    fn publish(&self) {
        self.publishers.iter().for_each(|publisher| publisher.publish(self.image()));
    }

    async fn snapshot_if_due(&mut self) {
        if self.quorum.is_due_for_snapshot(self.rules.config.metadata_snapshot_bytes)
            && let Err(error) = self.quorum.compact(metadata::encode(self.image.snapshot())).await
        {
            tracing::warn!("cannot write a snapshot of the metadata, and will try again later: {error}");
        }
    }
}

fn is_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
