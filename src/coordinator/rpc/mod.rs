//! Errands between brokers: markers on their way to partitions, and leaders' questions to transaction coordinators.
//!
//! An errand goes by a direct call on the same shard, by a mailbox to another core, and by a connection to another
//! node. It is tried once. A broker's errands to another begin in the order in which they were sent, or never: under
//! the first protocol, a marker that arrived after its own repeat could end the producer's next transaction.

mod counter;
mod courier;
mod post;
mod tickets;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, join_all};

use self::courier::Courier;
pub use self::post::Post;
use self::tickets::Tickets;
use crate::cluster::metadata::Topic;
use crate::host::{Budget, Charge, Complaints, LocalFuture, Signal, Socket};
use crate::model::{BrokerId, Map, PartitionId, ProducerId};
use crate::protocol::framing::Intake;
use crate::protocol::record::Marker;
pub use crate::protocol::wire::errand::{EnlistRefusal, Enlistment, Inquiry, MarkerOutcome, Marking};
use crate::protocol::wire::errand::{Errand, Outcome};
use crate::replica::manager::{Broker, Limits};
use crate::replica::replication::{BEAT, Channel};

pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// How long an errand may take. It outlasts a coordinator's own wait for its followers.
const PATIENCE: Duration = Duration::from_secs(6);
/// More partitions than this take several errands.
const PARTITIONS_MAX: usize = 4096;
/// A message takes no further errand beyond this.
const MESSAGE_BYTES: usize = 256 << 10;
const FRAME_BYTES_MAX: usize = 1 << 20;
/// What an errand costs while it is served, and each of its partitions. Either is more than it takes in a message.
const ERRAND_BYTES: usize = 512;
const PARTITION_BYTES: usize = 32;

/// Serves what arrives. There is one outcome for each partition, in order, and the futures may be dropped at any point.
pub trait Server {
    /// The markers have their offsets when this returns.
    fn mark(self: Rc<Self>, marking: Marking) -> LocalFuture<'static, Vec<MarkerOutcome>>;
    fn enlist(self: Rc<Self>, enlistment: Enlistment) -> LocalFuture<'static, Vec<Result<(), EnlistRefusal>>>;
    /// `None` unless the coordinator is sure.
    fn claim(self: Rc<Self>, inquiry: Inquiry) -> LocalFuture<'static, Option<Vec<bool>>>;
}

/// One shard's end of all errands.
pub struct Relay {
    broker: Rc<Broker>,
    post: Post,
    /// `None` unless it runs.
    server: RefCell<Option<Rc<dyn Server>>>,
    /// For errands to other cores.
    posted: Rc<Tickets>,
    couriers: RefCell<Map<BrokerId, Rc<Courier>>>,
    /// How to end the connection of each caller, which its next one does.
    callers: RefCell<Map<BrokerId, Rc<Signal>>>,
    /// Charged for other brokers' errands while they are served; beyond it they are turned away. Enlistments may wait
    /// for markers, so they cannot take the markers' room.
    markings: Budget,
    enlistments: Budget,
    intake: Intake,
    unsent: Budget,
    complaints: Complaints,
}

impl Relay {
    pub fn new(broker: &Rc<Broker>, post: Post, limits: &Limits) -> Rc<Self> {
        let share = limits.errand_bytes / 4;
        Rc::new(Self {
            broker: broker.clone(),
            post,
            server: RefCell::default(),
            posted: Rc::default(),
            couriers: RefCell::default(),
            callers: RefCell::default(),
            markings: Budget::new(share),
            enlistments: Budget::new(share),
            intake: Intake::new(share, FRAME_BYTES_MAX),
            unsent: Budget::new(share),
            complaints: Complaints::every(BEAT),
        })
    }

    /// Has `server` serve what arrives. It never completes. Once it has been dropped, every errand fails at once.
    pub async fn run(&self, server: Rc<dyn Server>) {
        struct Stop<'a>(&'a Relay);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.server.take();
                self.0.posted.void_all();
                self.0.couriers.take().values().for_each(|courier| courier.dismiss());
                self.0.callers.take().values().for_each(|end| end.raise());
            }
        }
        let _stop = Stop(self);
        self.server.replace(Some(server));
        self.serve_post().await;
    }

    /// One attempt to end a transaction that its coordinator no longer knows, in a partition that is led here.
    pub async fn abort_forgotten(self: &Rc<Self>, abort: Marker, partition: PartitionId) {
        if let Some(topic) = self.broker.image().topic_by_id(partition.topic) {
            let (producer, name, index) = (abort.producer, &topic.name, partition.index);
            tracing::warn!(
                "no coordinator knows the transaction of producer {producer} in {name}-{index}; it is aborted"
            );
        }
        let (is_v2, must_sync) = (false, false);
        self.write_markers(abort, is_v2, must_sync, &[partition]).await;
    }

    /// One attempt at the partitions' present leaders, with one outcome for each partition.
    pub async fn write_markers(
        self: &Rc<Self>,
        marker: Marker,
        is_v2: bool,
        must_sync: bool,
        partitions: &[PartitionId],
    ) -> Vec<MarkerOutcome> {
        let (image, mut outcomes) = (self.broker.image(), vec![MarkerOutcome::Retry; partitions.len()]);
        let mut targets = Vec::with_capacity(partitions.len());
        for (slot, &id) in partitions.iter().enumerate() {
            match image.partition(id) {
                Some(state) => targets.extend(state.leader.map(|leader| (leader, slot, (id, state.leader_epoch)))),
                None => outcomes[slot] = MarkerOutcome::Gone,
            }
        }
        // Other brokers' errands leave first, so that they work meanwhile.
        targets.sort_by_key(|&(leader, ..)| (leader == self.broker.id, leader));
        let shares = || targets.chunk_by(|a, b| a.0 == b.0).flat_map(|led| led.chunks(PARTITIONS_MAX));
        let Marker { producer, epoch, is_commit, coordinator_epoch } = marker;
        let errands = shares().map(|share| {
            let partitions = share.iter().map(|&(.., target)| target).collect();
            let marking = Marking { producer, epoch, is_commit, coordinator_epoch, is_v2, must_sync, partitions };
            self.send(share[0].0, Errand::Mark(marking))
        });
        for (share, outcome) in shares().zip(join_all(errands).await) {
            if let Outcome::Marked(marked) = outcome {
                share.iter().zip(marked).for_each(|(&(_, slot, _), outcome)| outcomes[slot] = outcome);
            }
        }
        outcomes
    }

    /// Asks the coordinator to verify or to add the partitions, with one outcome for each.
    pub async fn enlist(self: &Rc<Self>, mut enlistment: Enlistment) -> Vec<Result<(), EnlistRefusal>> {
        let (image, partitions) = (self.broker.image(), std::mem::take(&mut enlistment.partitions));
        let topic = image.topic(TRANSACTIONS_TOPIC);
        let coordinator = topic.and_then(|it| it.partitions[partition_of(&enlistment.transactional_id, it)].leader);
        let mut outcomes = Vec::with_capacity(partitions.len());
        for share in partitions.chunks(PARTITIONS_MAX) {
            let (errand, end) =
                (Enlistment { partitions: share.into(), ..enlistment.clone() }, outcomes.len() + share.len());
            if let Some(coordinator) = coordinator
                && let Outcome::Enlisted(enlisted) = self.send(coordinator, Errand::Enlist(errand)).await
            {
                outcomes.extend(enlisted);
            }
            outcomes.resize(end, Err(EnlistRefusal::Unavailable));
        }
        outcomes
    }

    /// Whether any coordinator will send each of these producers' markers to that partition. `None` unless all answer.
    pub async fn inquire(self: &Rc<Self>, suspects: &[(ProducerId, PartitionId)]) -> Option<Vec<bool>> {
        let (image, mut claimed) = (self.broker.image(), vec![false; suspects.len()]);
        for (ledger, state) in (0..).zip(&image.topic(TRANSACTIONS_TOPIC)?.partitions) {
            let errand = Errand::Inquire(Inquiry { ledger, suspects: suspects.into() });
            match self.send(state.leader?, errand).await {
                Outcome::Claimed(theirs) if theirs.len() == claimed.len() => {
                    claimed.iter_mut().zip(theirs).for_each(|(claimed, is_theirs)| *claimed |= is_theirs);
                }
                _ => return None,
            }
        }
        Some(claimed)
    }

    /// The errand is on its way when this returns.
    fn send(self: &Rc<Self>, to: BrokerId, errand: Errand) -> LocalFuture<'static, Outcome> {
        let outcome: LocalFuture<'static, Outcome> = match to.split() {
            _ if to == self.broker.id || !self.is_running() => return self.begin(errand, None),
            Some((node, shard)) if node == self.broker.config.node_id => Box::pin(self.post_to(shard, errand)),
            _ => {
                let mut couriers = self.couriers.borrow_mut();
                Box::pin(couriers.entry(to).or_insert_with(|| Courier::start(self, to)).take(errand))
            }
        };
        let host = self.broker.host.clone();
        Box::pin(async move { host.until(host.now() + PATIENCE, outcome).await.unwrap_or(Outcome::Unserved) })
    }

    /// Begins another broker's errand, unless there are too many.
    fn admit(&self, errand: Errand) -> LocalFuture<'static, Outcome> {
        let budget = if matches!(errand, Errand::Mark(_)) { &self.markings } else { &self.enlistments };
        let (partitions, bytes) = bulk_of(&errand);
        if budget.is_spent() || partitions > PARTITIONS_MAX {
            return Box::pin(std::future::ready(Outcome::Unserved));
        }
        self.begin(errand, Some(budget.charge(bytes)))
    }

    fn begin(&self, errand: Errand, memory: Option<Charge>) -> LocalFuture<'static, Outcome> {
        let Some(server) = self.server.borrow().clone() else { return Box::pin(std::future::ready(Outcome::Unserved)) };
        let outcome = match errand {
            Errand::Mark(marking) => Either::Left(server.mark(marking).map(Outcome::Marked)),
            Errand::Enlist(enlistment) => Either::Right(Either::Left(server.enlist(enlistment).map(Outcome::Enlisted))),
            Errand::Inquire(inquiry) => Either::Right(Either::Right(
                server.claim(inquiry).map(|claimed| claimed.map_or(Outcome::Unserved, Outcome::Claimed)),
            )),
        };
        let host = self.broker.host.clone();
        Box::pin(async move {
            let _memory = memory;
            host.until(host.now() + PATIENCE, outcome).await.unwrap_or(Outcome::Unserved)
        })
    }

    fn is_running(&self) -> bool {
        self.server.borrow().is_some()
    }

    fn channel(&self, socket: Box<dyn Socket>) -> Channel {
        Channel::new(&self.broker.host, &self.intake, &self.unsent, socket)
    }
}

/// The partition of an internal topic that holds `key`. It goes by Java's `String.hashCode`, as Kafka does.
pub fn partition_of(key: &str, topic: &Topic) -> usize {
    let hash = key.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % topic.partitions.len()
}

/// How many partitions the errand names, and the bytes that it is reckoned at.
fn bulk_of(errand: &Errand) -> (usize, usize) {
    let (partitions, name) = match errand {
        Errand::Mark(marking) => (marking.partitions.len(), 0),
        Errand::Enlist(enlistment) => (enlistment.partitions.len(), enlistment.transactional_id.len()),
        Errand::Inquire(inquiry) => (inquiry.suspects.len(), 0),
    };
    (partitions, ERRAND_BYTES + name + partitions * PARTITION_BYTES)
}
