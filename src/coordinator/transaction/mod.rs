//! The transaction coordinator. `docs/transactions.md` describes its guarantees.
//!
//! `rules` has the state transitions of one transactional id, and `machine` applies them to a partition of
//! `__transaction_state`. Both are synchronous. [`TxnCoordinator`] does the waiting: for commits, for producer ids, and
//! for the markers that `completion` writes.

mod completion;
mod connections;
mod error;
mod hanging;
mod machine;
mod rules;
mod shared;
mod stored;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;

pub use self::connections::ConnectionId;
pub use self::error::TxnError;
use self::machine::{Transactions, confirm_leadership};
pub use self::rules::{ProducerIdAndEpoch, Transaction, TxnResult};
use self::shared::TxnShared;
pub use self::stored::{STATE_NAMES, decode_key};
use crate::cluster::controller::NewTopic;
use crate::cluster::metadata::{Image, TRANSACTIONS_TOPIC};
use crate::config::{Config, default_min_insync_replicas, default_replication_factor};
use crate::coordinator::rpc::CoordinatorRpc;
use crate::coordinator::runtime::{CoordinatorOp, CoordinatorRuntime, CoordinatorUnavailable};
use crate::host::{Budget, Pool};
use crate::model::{PartitionId, ProducerId, Timestamp};
use crate::protocol::wire::millis;
use crate::replica::manager::{Limits, ReplicaManager};

/// The longest string that a record's key can hold.
const ID_BYTES_MAX: usize = i16::MAX as usize;
/// How long a request waits for its previous transaction's markers, or for a producer id. A client that is told to
/// retry would back off for far longer than those usually take.
const RETRY_WAIT: Duration = Duration::from_secs(1);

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
pub struct TxnCoordinator {
    broker: Rc<ReplicaManager>,
    rpc: Rc<CoordinatorRpc>,
    machines: CoordinatorRuntime<Transactions>,
}

impl TxnCoordinator {
    pub fn new(broker: &Rc<ReplicaManager>, rpc: &Rc<CoordinatorRpc>, limits: &Limits) -> Self {
        let shared = TxnShared::new(broker.config.clone(), limits.borrowing(&broker.memory(), Pool::State));
        let machines = CoordinatorRuntime::new(broker.clone(), shared, limits.coordinator_write_bytes);
        Self { broker: broker.clone(), rpc: rpc.clone(), machines }
    }

    /// Never completes, and nothing is appended once the future is dropped.
    pub async fn run(&self) {
        future::zip(self.machines.run(), future::zip(self.complete_prepared(), self.abort_hanging())).await;
    }

    pub fn shared(&self) -> &TxnShared {
        self.machines.shared()
    }

    /// InitProducerId: fences the previous producer epoch, and aborts any transaction that it left open.
    pub async fn init(
        &self,
        id: &str,
        claimed: Option<ProducerIdAndEpoch>,
        timeout_ms: i32,
        connection: ConnectionId,
    ) -> Result<ProducerIdAndEpoch, TxnError> {
        check_id(id)?;
        let timeout = millis(timeout_ms);
        if timeout.is_zero() || timeout > self.shared().config().max_timeout {
            return Err(TxnError::InvalidTimeout);
        }
        self.execute(id, |machine, op, fresh| machine.init(op, id, claimed, timeout, fresh, connection)).await
    }

    /// `connection` is the client's, or `None` if a broker sends the request for it.
    pub async fn add(
        &self,
        id: &str,
        claimed: ProducerIdAndEpoch,
        partitions: &[PartitionId],
        connection: Option<ConnectionId>,
    ) -> Result<(), TxnError> {
        // Requiring the partition in the image now lets this and every later coordinator tell when it has been deleted.
        let image = self.broker.image();
        if partitions.iter().any(|&partition| image.partition(partition).is_none()) {
            return Err(CoordinatorUnavailable::Loading.into());
        }
        self.execute(id, |machine, op, _| machine.add(op, id, claimed, partitions, connection)).await
    }

    /// Whether each partition is in the open transaction.
    pub async fn verify(
        &self,
        id: &str,
        claimed: ProducerIdAndEpoch,
        partitions: &[PartitionId],
    ) -> Result<Vec<bool>, TxnError> {
        self.execute(id, |machine, op, _| machine.verify(op, id, claimed, partitions)).await
    }

    /// Returns the producer id and epoch for the next transaction, once the decision is committed. The markers follow.
    pub async fn end(
        &self,
        id: &str,
        claimed: ProducerIdAndEpoch,
        txn_result: TxnResult,
        connection: ConnectionId,
    ) -> Result<ProducerIdAndEpoch, TxnError> {
        self.execute(id, |machine, op, fresh| machine.end(op, id, claimed, txn_result, fresh, connection)).await
    }

    pub async fn describe(&self, id: &str) -> Result<Option<Transaction>, TxnError> {
        self.execute(id, |machine, _, _| Ok(machine.get(id).cloned())).await
    }

    /// Applies `pick` to the transactional ids that this shard coordinates.
    pub async fn list<T>(&self, pick: impl Fn(&str, &Transaction) -> Option<T>) -> Result<Vec<T>, TxnError> {
        let read = |machine: &Transactions| machine.iter().filter_map(|(id, it)| pick(id, it)).collect::<Vec<_>>();
        Ok(self.machines.read_all(read).await?.into_iter().flatten().collect())
    }

    pub fn memory(&self) -> &Budget {
        self.machines.shared().limits().memory()
    }

    /// The start time of each transaction that has not ended on all its partitions.
    pub fn open_since(&self) -> Vec<Timestamp> {
        let mut times = Vec::new();
        self.machines.peek_all(|machine| {
            times.extend(machine.iter().filter(|(_, it)| !it.partitions().is_empty()).map(|(_, it)| it.started));
        });
        times
    }

    /// Runs the operation, and retries it once the markers or the producer id that it lacked have arrived.
    async fn execute<T>(
        &self,
        id: &str,
        operation: impl Fn(&mut Transactions, &mut CoordinatorOp, Option<ProducerId>) -> Result<T, TxnError>,
    ) -> Result<T, TxnError> {
        check_id(id)?;
        let (host, mut fresh) = (&self.broker.host, None);
        let deadline = host.now() + RETRY_WAIT;
        loop {
            let attempt = |machine: &mut Transactions, op: &mut CoordinatorOp| {
                let result = match operation(machine, op, fresh) {
                    // These errors are fatal for a client, and a deposed coordinator may not know its epoch, so confirm
                    // leadership first.
                    fatal @ Err(TxnError::Fenced | TxnError::WrongProducer | TxnError::WrongState) => {
                        confirm_leadership(op).and(fatal)
                    }
                    result => result,
                };
                result.map_err(|error| (error, machine.completion(id)))
            };
            match self.machines.decide(id, attempt).await? {
                Ok(result) => return Ok(result),
                Err((error @ TxnError::Completing, Some(completion))) => {
                    host.timeout_at(deadline, completion.wait()).await.ok_or(error)?;
                }
                Err((error @ TxnError::NeedsProducerId, _)) => {
                    let id = host.timeout_at(host.now() + RETRY_WAIT, self.broker.new_producer_id()).await;
                    fresh = Some(id.and_then(Result::ok).ok_or(error)?);
                }
                Err((error, _)) => return Err(error),
            }
        }
    }
}

fn check_id(id: &str) -> Result<(), TxnError> {
    if (1..=ID_BYTES_MAX).contains(&id.len()) { Ok(()) } else { Err(TxnError::InvalidId) }
}
