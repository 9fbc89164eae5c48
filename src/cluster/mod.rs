//! The node's seat in the quorum. It has the controller decide orders on a draft, commits the draft's records, replays
//! what was committed, publishes the new image, and only then replies.

mod calls;
mod client;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use self::client::Request;
pub use self::client::{Client, Inbox, channel};
use crate::config::Config;
use crate::controller::{Controller, Draft, METADATA_TOPIC, Order, Refusal, Urgency};
use crate::host::Host;
use crate::host::mailbox::Publisher;
use crate::metadata::{self, BadRecords, Image, Record};
use crate::quorum::{self, Need, Quorum};

/// How much of the room that is kept for a full disk may go to changed settings, such as a shorter retention.
const ALLOWANCE_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Quorum(#[from] quorum::OpenError),
    #[error("cannot replay the metadata log: {0}")]
    Records(#[from] BadRecords),
}

pub struct Seat {
    host: Host,
    quorum: Quorum,
    snapshot_bytes: u64,
    /// How much of [`ALLOWANCE_BYTES`] has been used since the disk last had room.
    allowance_used: usize,
    /// What has been committed.
    image: Arc<Image>,
    publishers: Vec<Publisher<Arc<Image>>>,
}

impl Seat {
    /// Replays the metadata log. If there is none, founds a cluster, but only if `found` allows it.
    pub async fn open(host: &Host, config: &Config, found: bool) -> Result<Self, OpenError> {
        let founding = found.then(|| metadata::encode([Record::Cluster(host.random_uuid())]));
        let folder = config.metadata_log_dir.join(METADATA_TOPIC);
        let mut seat = Self {
            quorum: Quorum::open(host, &folder, config.node_id, founding).await?,
            host: host.clone(),
            snapshot_bytes: config.metadata_snapshot_bytes,
            allowance_used: 0,
            image: Arc::default(),
            publishers: Vec::new(),
        };
        seat.replay_committed()?;
        Ok(seat)
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.clone()
    }

    /// Publishes the image, and serves requests until every [`Client`] has been dropped.
    pub async fn run(mut self, config: Arc<Config>, inbox: Inbox, publishers: Vec<Publisher<Arc<Image>>>) {
        self.publishers = publishers;
        self.publish();
        let mut controller = Controller::new(&config, &self.image, self.host.now(), self.host.random());
        loop {
            match self.host.until(controller.next_deadline(), inbox.receive_all()).await {
                Some(Ok(requests)) => self.serve(&mut controller, requests).await,
                Some(Err(_)) => return,
                None => {}
            }
            if self.host.now() >= controller.next_deadline() {
                let mut draft = Draft::on(&self.image);
                controller.on_tick(self.host.now(), &mut draft);
                _ = self.commit(draft, Urgency::Vital).await;
            }
            self.snapshot_if_due().await;
        }
    }

    /// Each urgency has a commit of its own, so that a full disk refuses only what it must.
    async fn serve(&mut self, controller: &mut Controller, requests: Vec<Request>) {
        let those = |urgency| requests.iter().filter(move |request| request.order.urgency() == urgency);
        for urgency in [Urgency::Vital, Urgency::Helpful, Urgency::Ordinary] {
            let (now, mut draft) = (self.host.now(), Draft::on(&self.image));
            let replies: Vec<_> = those(urgency).map(|each| controller.decide(now, &mut draft, &each.order)).collect();
            match self.commit(draft, urgency).await {
                Ok(()) => those(urgency).zip(replies).for_each(|(request, reply)| request.reply.offer(reply)),
                // A refusal may have rested on a change in the lost draft, so each request is judged again without it.
                Err(lost) => those(urgency).for_each(|each| self.answer_without_commit(controller, each, Some(&lost))),
            }
        }
        those(Urgency::Trial).for_each(|request| self.answer_without_commit(controller, request, None));
    }

    fn answer_without_commit(&self, controller: &mut Controller, request: &Request, lost: Option<&Refusal>) {
        let mut draft = Draft::on(&self.image);
        let reply = controller.decide(self.host.now(), &mut draft, &request.order);
        let lost = lost.filter(|_| !draft.into_records().is_empty());
        request.reply.offer(lost.cloned().map_or(reply, Order::refusal));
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
        if self.quorum.is_due_for_snapshot(self.snapshot_bytes)
            && let Err(error) = self.quorum.compact(metadata::encode(self.image.snapshot())).await
        {
            tracing::warn!("cannot write a snapshot of the metadata, and will try again later: {error}");
        }
    }
}

fn is_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
