//! How any shard asks the controller for something.

use std::ops::Range;

use super::draft::Draft;
use super::{Alteration, CreatedTopic, DeletedTopic, Growth, NewTopic, Refusal, Rules, TopicKey};
use crate::host::mailbox::{self, Closed, Receiver, Sender};
use crate::model::{LeaderEpoch, PartitionId};

/// Callers wait while this many requests are queued. It also bounds how many are committed together.
const QUEUED_MAX: usize = 256;

/// One for each change of a request, in their order.
pub type Outcomes<T> = Vec<Result<T, Refusal>>;

/// What becomes of a request on a full disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// It passes, because it leaves the metadata no larger.
    Vital,
    /// It may be what frees the disk, and so passes within a small allowance.
    Helpful,
    /// It is refused.
    Ordinary,
    /// It is never committed.
    Trial,
}

impl Urgency {
    fn unless(self, validate_only: bool) -> Self {
        if validate_only { Self::Trial } else { self }
    }
}

/// Sends the outcomes of a decision. If it is given the reason why they were not committed, that replaces each success.
pub(super) type Answer = Box<dyn FnOnce(Option<&Refusal>)>;
type Decide = dyn Fn(&Rules, &mut Draft) -> Answer + Send;

pub(super) struct Request {
    pub urgency: Urgency,
    /// It may be called again on another draft, and only one of its answers is sent.
    pub decide: Box<Decide>,
}

pub fn channel() -> (Client, Inbox) {
    let (sender, receiver) = mailbox::queue(QUEUED_MAX);
    (Client(sender), Inbox(receiver))
}

/// By the time that a call returns, what it changed is durable and has been published to every shard.
#[derive(Clone)]
pub struct Client(Sender<Request>);

impl Client {
    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Result<Outcomes<CreatedTopic>, Closed> {
        self.ask(Urgency::Ordinary.unless(validate_only), move |rules, draft| rules.create(draft, &topics)).await
    }

    pub async fn add_partitions(&self, growths: Vec<Growth>, validate_only: bool) -> Result<Outcomes<()>, Closed> {
        self.ask(Urgency::Ordinary.unless(validate_only), move |rules, draft| rules.grow(draft, &growths)).await
    }

    pub async fn delete_topics(&self, topics: Vec<TopicKey>) -> Result<Outcomes<DeletedTopic>, Closed> {
        self.ask(Urgency::Vital, move |rules, draft| rules.delete(draft, &topics)).await
    }

    pub async fn alter_settings(
        &self,
        alterations: Vec<Alteration>,
        validate_only: bool,
    ) -> Result<Outcomes<()>, Closed> {
        self.ask(Urgency::Helpful.unless(validate_only), move |rules, draft| rules.alter(draft, &alterations)).await
    }

    /// A block of ids that nobody has had before.
    pub async fn allocate_producer_ids(&self) -> Result<Range<i64>, Refusal> {
        self.ask(Urgency::Vital, |_, draft| vec![Ok(draft.allocate_producer_ids())]).await?.remove(0)
    }

    /// Gives the partition an epoch above `current`, unless it has one already or has been deleted.
    pub async fn renew_epoch(&self, partition: PartitionId, current: LeaderEpoch) -> Result<(), Refusal> {
        let renew = move |_: &Rules, draft: &mut Draft| {
            draft.renew_epoch(partition, current);
            vec![Ok(())]
        };
        self.ask(Urgency::Vital, renew).await?.remove(0)
    }

    async fn ask<T: Send + 'static>(
        &self,
        urgency: Urgency,
        decide: impl Fn(&Rules, &mut Draft) -> Outcomes<T> + Send + 'static,
    ) -> Result<Outcomes<T>, Closed> {
        let (reply, answer) = mailbox::queue(1);
        let decide = move |rules: &Rules, draft: &mut Draft| -> Answer {
            let (outcomes, reply) = (decide(rules, draft), reply.clone());
            Box::new(move |lost| match lost {
                None => reply.offer(outcomes),
                Some(lost) => reply.offer(outcomes.into_iter().map(|outcome| outcome.and(Err(lost.clone()))).collect()),
            })
        };
        self.0.send(Request { urgency, decide: Box::new(decide) }).await?;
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
