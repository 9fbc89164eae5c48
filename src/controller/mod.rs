//! The one place where metadata changes. It decides requests on a draft, commits the draft's records through the
//! quorum, replays what was committed, publishes the new image, and only then replies.

mod client;
mod creation;
mod draft;
mod placement;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::client::{Client, CreatedTopic, Inbox, NewTopic, Refusal, channel};
use self::client::{Creation, Request};
use self::creation::Rules;
use self::draft::Draft;
use crate::config::Config;
use crate::host::Host;
use crate::host::mailbox::Publisher;
use crate::metadata::{self, BadRecords, Image, Node, Record};
use crate::quorum::{self, Need, Quorum};

/// The name of the quorum's folder, which Kafka keeps from being a topic's.
pub const METADATA_TOPIC: &str = "__cluster_metadata";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Quorum(#[from] quorum::OpenError),
    #[error("cannot replay the metadata log: {0}")]
    Records(#[from] BadRecords),
}

pub struct Controller {
    host: Host,
    quorum: Quorum,
    rules: Rules,
    snapshot_bytes: u64,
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
            host: host.clone(),
            quorum: Quorum::open(host, &folder, config.node_id, founding).await?,
            rules: Rules::new(config),
            snapshot_bytes: config.metadata_snapshot_bytes,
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
        self.commit(draft, Need::Vital).await?;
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

    /// Ids and epochs are committed apart from topics, so that they still pass when a full disk refuses those.
    async fn serve(&mut self, requests: Vec<Request>) {
        let mut draft = Draft::on(&self.image);
        let (mut creations, mut blocks, mut renewals) = (Vec::new(), Vec::new(), Vec::new());
        for request in requests {
            match request {
                Request::Creation(creation) => creations.push(creation),
                Request::ProducerIds(reply) => blocks.push((reply, draft.allocate_producer_ids())),
                Request::Renewal { partition, current, reply } => {
                    draft.renew_epoch(partition, current);
                    renewals.push(reply);
                }
            }
        }
        let outcome = self.commit(draft, Need::Vital).await;
        blocks.into_iter().for_each(|(reply, block)| reply.offer(outcome.clone().map(|()| block)));
        renewals.into_iter().for_each(|reply| reply.offer(outcome.clone()));
        self.create_topics(creations).await;
    }

    async fn create_topics(&mut self, requests: Vec<Creation>) {
        let (trials, requests): (Vec<_>, Vec<_>) = requests.into_iter().partition(|request| request.validate_only);
        let mut draft = Draft::on(&self.image);
        let decided: Vec<_> = requests.iter().map(|request| self.decide(&mut draft, request)).collect();
        let outcome = self.commit(draft, Need::Ordinary).await;
        for (request, results) in requests.iter().zip(decided) {
            request.reply.offer(match &outcome {
                Ok(()) => results,
                // A refusal may have rested on a topic of the lost draft, so the request is judged again without it.
                Err(lost) => self.try_out(request).into_iter().map(|result| result.and(Err(lost.clone()))).collect(),
            });
        }
        trials.iter().for_each(|request| request.reply.offer(self.try_out(request)));
    }

    fn decide(&self, draft: &mut Draft, request: &Creation) -> Vec<Result<CreatedTopic, Refusal>> {
        self.rules.create(draft, &request.topics, || self.host.random_uuid())
    }

    fn try_out(&self, request: &Creation) -> Vec<Result<CreatedTopic, Refusal>> {
        self.decide(&mut Draft::on(&self.image), request)
    }

    async fn commit(&mut self, draft: Draft, need: Need) -> Result<(), Refusal> {
        let records = draft.into_records();
        if records.is_empty() {
            return Ok(());
        }
        let committed = self.quorum.commit(metadata::encode(records), need).await;
        committed.map_err(|error| Refusal::Storage(format!("cannot write the metadata log: {error}")))?;
        self.replay_committed().expect("we can read what we have just written");
        self.publish();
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
        if self.quorum.is_due_for_snapshot(self.snapshot_bytes)
            && let Err(error) = self.quorum.compact(metadata::encode(self.image.snapshot())).await
        {
            tracing::warn!("cannot write a snapshot of the metadata, and will try again later: {error}");
        }
    }
}
