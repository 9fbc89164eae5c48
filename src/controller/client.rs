//! How any shard asks the controller for something, and what it may be told.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::host::mailbox::{self, Closed, Receiver, Sender};
use crate::model::{BrokerId, LeaderEpoch, PartitionId, TopicId};

/// Callers wait while this many requests are queued. It also bounds how many are committed together.
const QUEUED_MAX: usize = 256;

#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    /// -1 means the default, and is required with `assignments`.
    pub partitions: i32,
    /// Likewise.
    pub replication_factor: i16,
    /// The replicas of each partition, or none to leave that to the controller.
    pub assignments: Vec<(i32, Vec<BrokerId>)>,
    pub configs: Vec<(String, Option<String>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreatedTopic {
    pub id: TopicId,
    pub partitions: i32,
    pub replication_factor: i16,
    pub configs: BTreeMap<String, String>,
}

/// Its text is meant for the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    InvalidTopic(String),
    #[error("{0}")]
    TopicExists(String),
    #[error("{0}")]
    InvalidPartitions(String),
    #[error("{0}")]
    InvalidReplicationFactor(String),
    #[error("{0}")]
    InvalidAssignment(String),
    #[error("{0}")]
    InvalidConfig(String),
    #[error("{0}")]
    InvalidRequest(String),
    #[error("{0}")]
    Policy(String),
    #[error("{0}")]
    Storage(String),
    #[error("the node is stopping")]
    Stopping,
}

impl From<Closed> for Refusal {
    fn from(_: Closed) -> Self {
        Self::Stopping
    }
}

pub(super) enum Request {
    Creation(Creation),
    ProducerIds(Sender<Result<Range<i64>, Refusal>>),
    Renewal { partition: PartitionId, current: LeaderEpoch, reply: Sender<Result<(), Refusal>> },
}

pub(super) struct Creation {
    pub topics: Vec<NewTopic>,
    pub validate_only: bool,
    pub reply: Sender<Vec<Result<CreatedTopic, Refusal>>>,
}

pub fn channel() -> (Client, Inbox) {
    let (sender, receiver) = mailbox::queue(QUEUED_MAX);
    (Client(sender), Inbox(receiver))
}

/// By the time that a call returns, what it changed is durable and has been published to every shard.
#[derive(Clone)]
pub struct Client(Sender<Request>);

impl Client {
    /// One outcome for each of `topics`, in their order.
    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Result<Vec<Result<CreatedTopic, Refusal>>, Closed> {
        self.ask(|reply| Request::Creation(Creation { topics, validate_only, reply })).await
    }

    /// A block of ids that nobody has had before.
    pub async fn allocate_producer_ids(&self) -> Result<Range<i64>, Refusal> {
        self.ask(Request::ProducerIds).await?
    }

    /// Gives the partition an epoch above `current`, unless it has one already.
    pub async fn renew_epoch(&self, partition: PartitionId, current: LeaderEpoch) -> Result<(), Refusal> {
        self.ask(|reply| Request::Renewal { partition, current, reply }).await?
    }

    async fn ask<T: Send>(&self, request: impl FnOnce(Sender<T>) -> Request) -> Result<T, Closed> {
        let (reply, answer) = mailbox::queue(1);
        self.0.send(request(reply)).await?;
        answer.receive().await
    }
}

pub struct Inbox(Receiver<Request>);

impl Inbox {
    /// Waits for a request, and takes along those that are queued behind it.
    pub(super) async fn receive_all(&self) -> Result<Vec<Request>, Closed> {
        let first = self.0.receive().await?;
        Ok([first].into_iter().chain(std::iter::from_fn(|| self.0.try_receive())).take(QUEUED_MAX).collect())
    }
}
