//! What nodes say to each other. Node 1 runs, and the input speaks for node 2.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::time::Duration;

use super::requests::{body, framed};
use super::round::{Stage, on_stage};
use super::{Part, checksums, decoded, joined, pieces};
use crate::cluster::controller::{AllocateProducerIds, Order};
use crate::cluster::driver::protocol::{self, Answer, Ask, Directions, Hello, Identity, RaftMessage, Seek};
use crate::cluster::metadata::PEER_VERSIONS;
use crate::cluster::raft::Address;
use crate::host::{Listener, SocketOptions};
use crate::model::{BrokerId, Incarnation, LeaderEpoch, NodeId, Offset, PartitionId, ProducerEpoch, ProducerId, Uuid};
use crate::protocol::record::CheckedBatch;
use crate::protocol::wire::errand::{Enlistment, Errand, Errands, Inquiry, MarkerOutcome, Marking, Outcome, Outcomes};
use crate::protocol::wire::repair::RepairRequest;
use crate::protocol::wire::replicate::{
    Ack, Batches, Conversation, Cut, Greeting, Loss, Marks, NOWHERE, Opener, Opening, Position, Push, Report, Restart,
    Update, Welcome,
};
use crate::protocol::wire::{RequestHeader, encode_response, to_bytes};
use crate::testing::scenarios::client::{Link, batch, metadata_request, numbered, produce_request};
use crate::testing::scenarios::cluster::harness::{Cluster, Role};
use crate::testing::scenarios::writer::Writer;
use crate::testing::sim::World;

const ONE: NodeId = NodeId(1);
const TWO: NodeId = NodeId(2);
const INCARNATION: Incarnation = Incarnation(2);
/// Enough for a write and its sync.
const PAUSE: Duration = Duration::from_millis(30);
const PATIENCE: Duration = Duration::from_secs(3);

struct Pair {
    cluster: Cluster,
    id: Uuid,
    /// Node 2 leads the first, and node 1 the second. Each has a record.
    followed: PartitionId,
    led: PartitionId,
    writer: Writer,
    /// In the place of node 2, which is dead or else frozen.
    listener: Option<Box<dyn Listener>>,
}

impl Stage for Pair {
    fn set() -> Self {
        let settings = [
            "cores=1",
            "min.insync.replicas=1",
            "broker.session.timeout.ms=600000",
            "transaction.state.log.num.partitions=1",
            "transaction.state.log.replication.factor=1",
        ];
        let world = World::new(1);
        let mut cluster = Cluster::new(&world, &[Role::Both], &settings);
        cluster[ONE].config.core_memory_bytes = 4 << 20;
        world.run(async {
            cluster.start().await;
            let writer = Writer::init(&cluster[ONE], "w", true).await;
            cluster.add(Role::Broker, &[]);
            cluster[TWO].config.core_memory_bytes = 4 << 20;
            cluster.start().await;
            let (mut link, mut ids) = (cluster[ONE].connect(0).await, Vec::new());
            for (topic, replicas) in [("followed", [2, 1]), ("led", [1, 2])] {
                cluster.place(topic, &[&replicas], &[]).await;
                cluster.produce(topic, batch(&["first"])).await.unwrap();
                ids.push(PartitionId { topic: link.describe(topic).await.topic_id, index: 0 });
            }
            let id = link.call(12, &metadata_request("led", false)).await.cluster_id.unwrap();
            let id = base64::Engine::decode(&base64::engine::general_purpose::URL_SAFE_NO_PAD, id).unwrap();
            cluster[TWO].freeze();
            Self { cluster, id: Uuid(id.try_into().unwrap()), followed: ids[0], led: ids[1], writer, listener: None }
        })
    }

    /// A peer can tell a node things that stop it, or that make it wait for ever. None may make it panic.
    fn strike(&mut self) {
        let (host, world, node) = (self.cluster.host(), self.cluster.world.clone(), &mut self.cluster[ONE]);
        node.kill();
        world.run(host.until(host.now() + PATIENCE, node.try_start()));
    }
}

impl Pair {
    /// Sends each piece as a frame, on the link that `open` gives, and says whether anything came back.
    fn converse(&self, input: &[u8], open: impl Future<Output = Option<Link>>) -> bool {
        let host = self.cluster.host();
        let exchange = async {
            let mut link = open.await?;
            for piece in pieces(input).take(32) {
                link.write(&framed(&checksums::with_batches(piece))).await.ok()?;
                host.sleep(PAUSE).await;
            }
            link.frame().await.ok()
        };
        self.cluster.world.run(host.until(host.now() + PATIENCE, exchange)).flatten().is_some()
    }

    async fn dial(&self, port: u16) -> Option<Link> {
        Link::dial(&self.cluster.host(), "node1", port).await.ok()
    }

    async fn greet<C: Conversation>(&self) -> Option<Link> {
        let (from, to) = (BrokerId(2), BrokerId(1));
        let greeting = Greeting { cluster: self.id, from, to, incarnation: INCARNATION, ..Default::default() };
        let mut link = self.dial(9092).await?;
        link.try_call(0, &Opener::<C>(greeting, PhantomData)).await.ok()?.refusal.is_none().then_some(link)
    }
}

pub fn pushes() -> Part {
    let seeds = || {
        let opening = Opening { partition: Pair::set().followed, ..Default::default() };
        let open = body(0, &Push { openings: vec![opening], ..Default::default() });
        let update = |base: i64| {
            let batch = CheckedBatch::copied(numbered(5, 0, &["a", "b"])).unwrap();
            let (header, records) = batch.stamped(Offset(base), LeaderEpoch(0));
            let batches = Batches::Received([&header[..], &records].concat().into());
            let marks = Marks { high_watermark: Offset(1), sync_below: Offset(base + 1), ..Default::default() };
            body(0, &Push { updates: vec![Update { marks, batches, ..Default::default() }], ..Default::default() })
        };
        let cut = Push { cuts: vec![Cut { end: Offset(1), ..Default::default() }], ..Default::default() };
        let restart = Push { restarts: vec![Restart { start: Offset(9), ..Default::default() }], ..Default::default() };
        // A follower must refuse this one, or it would write a `partition.meta` that it cannot read.
        let unsound = Restart { start: Offset(20), tombstones_gone_below: Offset(-1), ..Default::default() };
        let unsound = Push { restarts: vec![unsound], ..Default::default() };
        let close = Push { closed: vec![0], ..Default::default() };
        vec![
            joined([open.clone(), body(0, &cut), update(1), update(3)]),
            joined([open.clone(), body(0, &restart), update(9), body(0, &close)]),
            joined([open, body(0, &unsound)]),
        ]
    };
    Part::new("pushes", seeds, |input| on_stage(|pair: &mut Pair| pair.converse(input, pair.greet::<Push>())))
}

pub fn repairs() -> Part {
    let seeds = || {
        let Pair { followed, led, .. } = Pair::set();
        let request = |partition| body(0, &RepairRequest { partition, compact_below: Offset(1), ..Default::default() });
        vec![joined([request(followed), request(led)])]
    };
    Part::new("repairs", seeds, |input| on_stage(|pair: &mut Pair| pair.converse(input, pair.greet::<RepairRequest>())))
}

/// A pair of its own, in which node 1 dials the input.
struct Dialling(Pair);

impl Stage for Dialling {
    fn set() -> Self {
        let mut pair = Pair::set();
        pair.cluster[TWO].kill();
        let (host, options) = (pair.cluster[TWO].machine.boot().host(), SocketOptions::default());
        pair.listener = Some(pair.cluster.world.run(host.listen("", 9092, options)).unwrap());
        Self(pair)
    }

    fn strike(&mut self) {
        self.0.strike();
    }
}

pub fn reports() -> Part {
    fn reply<R: crate::protocol::wire::Request>(response: &R::Response) -> Vec<u8> {
        let (mut frame, header) = (Default::default(), RequestHeader { api_key: 0, api_version: 0, correlation_id: 0 });
        encode_response::<R>(&mut frame, header, response);
        frame.finish().0.split_off(4)
    }
    let seeds = || {
        let position = |end| Position { end: Offset(end), damage: NOWHERE, ..Default::default() };
        let at = |end| reply::<Push>(&Report { positions: vec![position(end)], ..Default::default() });
        let ack = Ack { written: Offset(2), bytes: 69, ..Default::default() };
        let acked = reply::<Push>(&Report { acks: vec![ack], ..Default::default() });
        let lost = reply::<Push>(&Report { losses: vec![Loss::default()], ..Default::default() });
        vec![joined([at(1), acked]), joined([at(50), at(0), lost])]
    };
    let part = Part::new("reports", seeds, |input| {
        on_stage(|Dialling(pair): &mut Dialling| {
            let mut listener = pair.listener.take().expect("the stage has one");
            let welcome = async {
                let request = produce_request("led", 0, batch(&["next"]));
                pair.dial(9092).await?.send(11, &request).await.ok()?;
                loop {
                    let mut link = Link::over(poll_fn(|cx| listener.poll_accept(cx)).await.ok()?.0);
                    if link.frame().await.is_ok_and(|frame| frame.starts_with(&Push::GREETING_KEY.to_be_bytes())) {
                        let welcome = Welcome { incarnation: INCARNATION, ..Default::default() };
                        link.write(&framed(&reply::<Opener<Push>>(&welcome))).await.ok()?;
                        pair.cluster.pause(PAUSE).await;
                        return Some(link);
                    }
                }
            };
            let is_fed = pair.converse(input, welcome);
            pair.listener = Some(listener);
            is_fed
        })
    });
    Part { mutations: 20, ..part }
}

pub fn errands() -> Part {
    let seeds = || {
        let Pair { led, writer, .. } = Pair::set();
        let (producer, epoch) = (ProducerId(writer.producer), ProducerEpoch(writer.epoch));
        let errands = [
            Errand::Enlist(Enlistment {
                transactional_id: writer.id,
                producer,
                epoch,
                partitions: vec![led],
                adds: true,
            }),
            Errand::Inquire(Inquiry { ledger: 0, suspects: vec![(producer, led)] }),
            Errand::Mark(Marking { producer, epoch, partitions: vec![(led, LeaderEpoch(0))], ..Default::default() }),
        ];
        errands.map(|errand| body(0, &Errands { errands: vec![(7, errand)] })).into()
    };
    let run = |input: &[u8]| on_stage(|pair: &mut Pair| pair.converse(input, pair.greet::<Errands>()));
    Part { mutations: 50, ..Part::new("errands", seeds, run) }
}

/// The controller listener, as a third node that has been greeted.
pub fn seat() -> Part {
    let seeds = || {
        let (cluster, address) = (Pair::set().id, Address { host: "node3".into(), port: 9093 });
        let seek = body(0, &Seek { cluster, address, ..Default::default() });
        let errands = [
            protocol::Errand::Decide(Order::new(&AllocateProducerIds {}, false)),
            protocol::Errand::DescribeQuorum,
            protocol::Errand::AddVoter(Default::default()),
            protocol::Errand::RemoveVoter(Default::default()),
        ];
        let others = [
            body(0, &Directions { cluster, configured: vec![ONE], ..Default::default() }),
            body(0, &RaftMessage { cluster, ..Default::default() }),
            body(0, &Answer { id: 1, outcome: protocol::Outcome::Done((1, "reply".into())) }),
        ];
        let asks = errands.map(|errand| body(0, &Ask { id: 1, errand }));
        asks.into_iter().chain(others).map(|message| joined([&seek, &message])).collect()
    };
    let part = Part::new("the quorum's listener", seeds, |input| {
        on_stage(|pair: &mut Pair| {
            let greet = async {
                let ((version_min, version_max), node) = (PEER_VERSIONS.into_inner(), NodeId(3));
                let identity =
                    Identity { node, raft_id: 3, process: 3, version_min, version_max, ..Default::default() };
                let serial = pair.cluster.host().wall_time().0.cast_unsigned();
                let mut link = pair.dial(9093).await?;
                link.try_call(0, &Hello { identity, serial }).await.ok().map(|_| link)
            };
            pair.converse(input, greet)
        })
    });
    Part { mutations: 50, ..part }
}

/// Greetings, and the replies that the parts above never send.
pub fn replies() -> Part {
    let seeds = || {
        let outcomes = [Outcome::Marked(vec![MarkerOutcome::Done]), Outcome::Enlisted(vec![Ok(())]), Outcome::Unserved];
        let welcome = Welcome { refusal: Some("no".into()), ..Default::default() };
        let outcomes = Outcomes { outcomes: (0..).zip(outcomes).collect() };
        vec![
            to_bytes(&outcomes, 0),
            to_bytes(&welcome, 0),
            to_bytes(&Greeting::default(), 0),
            to_bytes(&Hello::default(), 0),
        ]
    };
    Part::new("greetings and outcomes", seeds, |input| {
        decoded::<Outcomes>(input).is_some()
            | decoded::<Welcome>(input).is_some()
            | decoded::<Greeting>(input).is_some()
            | decoded::<Hello>(input).is_some()
    })
}
