//! The coordinator of transactions. `docs/transactions.md` describes what it guarantees.
//!
//! `rules` are those of one transactional id, and `machine` applies them to a partition of `__transaction_state`. Both
//! are synchronous. [`Service`] is what waits: for commits, for producer ids, and for the markers of `completion`.

mod commons;
mod completion;
mod connections;
mod machine;
mod orphans;
mod refusal;
mod rules;
mod stored;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;

use self::commons::Commons;
pub use self::connections::Connection;
use self::machine::{Transactions, prove_tenure};
pub use self::refusal::Refusal;
pub use self::rules::{Ending, Session, Transaction};
pub use self::stored::STATE_NAMES;
use crate::cluster::controller::NewTopic;
use crate::cluster::metadata::Image;
use crate::config::{Config, default_min_insync_replicas, default_replication_factor};
use crate::coordinator::rpc::{Relay, TRANSACTIONS_TOPIC};
use crate::coordinator::runtime::{Coordinator, Turn, Unavailable};
use crate::model::{PartitionId, ProducerId, Timestamp};
use crate::protocol::wire::millis;
use crate::replica::manager::{Broker, Limits};

/// The longest string that a record's key can hold.
const ID_BYTES_MAX: usize = i16::MAX as usize;
/// How long a request is held for the markers of its last transaction, or for a producer id. Told to come again, a
/// client would pause for far longer than those usually take.
const HOLD: Duration = Duration::from_secs(1);

pub fn transactions_topic(node: &Config, image: &Image) -> NewTopic {
    let (config, automatic) = (&node.transactions, default_replication_factor(image.nodes().len()));
    let replication_factor = config.topic_replication_factor.unwrap_or(automatic);
    // A minimum of 1 is not stored, so that it rises when the topic is given more replicas.
    let default_min_isr = Some(default_min_insync_replicas(replication_factor as usize)).filter(|&it| it > 1);
    let min_isr = config.topic_min_isr.or(default_min_isr).map(|it| ("min.insync.replicas", it.to_string()));
    let configs = [
        ("cleanup.policy", "compact".into()),
        ("compression.type", "uncompressed".into()),
        ("segment.bytes", config.topic_segment_bytes.to_string()),
        ("unclean.leader.election.enable", "false".into()),
    ];
    NewTopic {
        name: TRANSACTIONS_TOPIC.into(),
        partitions: config.topic_partitions,
        replication_factor,
        assignments: Vec::new(),
        configs: configs.into_iter().chain(min_isr).map(|(name, value)| (name.into(), Some(value))).collect(),
    }
}

/// One shard's part in coordinating transactions. Its futures may be dropped at any point.
pub struct Service {
    broker: Rc<Broker>,
    relay: Rc<Relay>,
    machines: Coordinator<Transactions>,
}

impl Service {
    pub fn new(broker: &Rc<Broker>, relay: &Rc<Relay>, limits: &Limits) -> Self {
        let commons = Commons::new(broker.config.clone(), limits.transaction_bytes);
        let machines = Coordinator::new(broker.clone(), commons, limits.transaction_write_bytes);
        Self { broker: broker.clone(), relay: relay.clone(), machines }
    }

    /// It never completes, and nothing is appended once it has been dropped.
    pub async fn run(&self) {
        future::zip(self.machines.run(), future::zip(self.complete_decisions(), self.abort_orphans())).await;
    }

    pub fn commons(&self) -> &Commons {
        self.machines.shared()
    }

    /// Begins a session, which fences the last one and aborts what that has left open.
    pub async fn init(
        &self,
        id: &str,
        claimed: Option<Session>,
        timeout_ms: i32,
        connection: Connection,
    ) -> Result<Session, Refusal> {
        check_id(id)?;
        let timeout = millis(timeout_ms);
        if timeout.is_zero() || timeout > self.commons().config().max_timeout {
            return Err(Refusal::InvalidTimeout);
        }
        self.ask(id, |machine, turn, fresh| machine.init(turn, id, claimed, timeout, fresh, connection)).await
    }

    /// `connection` is that of the client, unless a broker asks for it.
    pub async fn add(
        &self,
        id: &str,
        claimed: Session,
        partitions: &[PartitionId],
        connection: Option<Connection>,
    ) -> Result<(), Refusal> {
        // Knowing of a partition now, this coordinator and every later one can tell when it has been deleted.
        let image = self.broker.image();
        if partitions.iter().any(|&partition| image.partition(partition).is_none()) {
            return Err(Unavailable::Loading.into());
        }
        self.ask(id, |machine, turn, _| machine.add(turn, id, claimed, partitions, connection)).await
    }

    /// Whether each partition is in the open transaction.
    pub async fn verify(&self, id: &str, claimed: Session, partitions: &[PartitionId]) -> Result<Vec<bool>, Refusal> {
        self.ask(id, |machine, turn, _| machine.verify(turn, id, claimed, partitions)).await
    }

    /// Returns the session for the next transaction once the decision is committed. The markers follow.
    pub async fn end(
        &self,
        id: &str,
        claimed: Session,
        ending: Ending,
        connection: Connection,
    ) -> Result<Session, Refusal> {
        self.ask(id, |machine, turn, fresh| machine.end(turn, id, claimed, ending, fresh, connection)).await
    }

    pub async fn describe(&self, id: &str) -> Result<Option<Transaction>, Refusal> {
        self.ask(id, |machine, _, _| Ok(machine.get(id).cloned())).await
    }

    /// What `pick` makes of the ids that this shard coordinates.
    pub async fn list<T>(&self, pick: impl Fn(&str, &Transaction) -> Option<T>) -> Result<Vec<T>, Refusal> {
        let look = |machine: &Transactions| machine.iter().filter_map(|(id, it)| pick(id, it)).collect::<Vec<_>>();
        Ok(self.machines.survey(look).await?.into_iter().flatten().collect())
    }

    /// When each transaction began that has not ended on all its partitions.
    pub fn open_since(&self) -> Vec<Timestamp> {
        let mut times = Vec::new();
        self.machines.glance(|machine| {
            times.extend(machine.iter().filter(|(_, it)| !it.partitions().is_empty()).map(|(_, it)| it.started));
        });
        times
    }

    /// Takes the step, and again whenever what it lacked has come.
    async fn ask<T>(
        &self,
        id: &str,
        step: impl Fn(&mut Transactions, &mut Turn, Option<ProducerId>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        check_id(id)?;
        let (host, mut fresh) = (&self.broker.host, None);
        let deadline = host.now() + HOLD;
        loop {
            let attempt = |machine: &mut Transactions, turn: &mut Turn| {
                let outcome = match step(machine, turn, fresh) {
                    // These end a client, whose session a deposed coordinator may never have heard of.
                    fatal @ Err(Refusal::Fenced | Refusal::WrongProducer | Refusal::WrongState) => {
                        prove_tenure(turn).and(fatal)
                    }
                    outcome => outcome,
                };
                outcome.map_err(|refusal| (refusal, machine.completion(id)))
            };
            match self.machines.decide(id, attempt).await? {
                Ok(outcome) => return Ok(outcome),
                Err((refusal @ Refusal::Completing, Some(completion))) => {
                    host.until(deadline, completion.over()).await.ok_or(refusal)?;
                }
                Err((refusal @ Refusal::NeedsProducerId, _)) => {
                    let id = host.until(host.now() + HOLD, self.broker.new_producer_id()).await;
                    fresh = Some(id.and_then(Result::ok).ok_or(refusal)?);
                }
                Err((refusal, _)) => return Err(refusal),
            }
        }
    }
}

fn check_id(id: &str) -> Result<(), Refusal> {
    if (1..=ID_BYTES_MAX).contains(&id.len()) { Ok(()) } else { Err(Refusal::InvalidId) }
}
