//! Fuzzes the protocols between nodes. Node 1 runs, and the input impersonates node 2.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::time::Duration;

use super::requests::{body, framed};
use super::round::{Fixture, with_fixture};
use super::{Part, checksums, decoded, joined, pieces};
use crate::cluster::controller::{AllocateProducerIds, EncodedCommand};
use crate::cluster::driver::protocol::{
    self, Forward, ForwardResponse, JoinRequest, JoinResponse, NodeIdentity, QuorumHandshake, RaftMessage,
};
use crate::cluster::metadata::PEER_VERSIONS;
use crate::cluster::raft::Address;
use crate::host::{Listener, SocketOptions};
use crate::model::{BrokerEpoch, BrokerId, LeaderEpoch, NodeId, Offset, PartitionId, ProducerEpoch, ProducerId, Uuid};
use crate::protocol::record::CheckedBatch;
use crate::protocol::wire::coordinator_rpc::{
    FindHangingTxns, MarkerResult, RpcRequest, RpcRequests, RpcResponse, RpcResponses, VerifyOrAddPartitions,
    WriteMarkers,
};
use crate::protocol::wire::repair::RepairRequest;
use crate::protocol::wire::replicate::{
    Ack, Batches, FollowerLogState, Handshake, HandshakeRequest, HandshakeResponse, LeaderOffsets, NO_OFFSET,
    OpenStream, PeerProtocol, Push, Report, Restart, StreamReset, Truncate, Update,
};
use crate::protocol::wire::share::rpc::{
    AppendDeadLetters, LoadShareState, ShareRequest, ShareResponse, WriteShareState,
};
use crate::protocol::wire::{RequestHeader, encode_response, to_bytes};
use crate::testing::scenarios::client::{TestConnection, batch, metadata_request, numbered, produce_request};
use crate::testing::scenarios::cluster::harness::{Cluster, Role};
use crate::testing::scenarios::txn_producer::TxnProducer;
use crate::testing::sim::World;

const ONE: NodeId = NodeId(1);
const TWO: NodeId = NodeId(2);
const BROKER_EPOCH: BrokerEpoch = BrokerEpoch(2);
/// Long enough for a write and its fsync.
const STEP_DELAY: Duration = Duration::from_millis(30);
const TIMEOUT: Duration = Duration::from_secs(3);

struct Pair {
    cluster: Cluster,
    id: Uuid,
    /// Node 2 leads `followed`, and node 1 leads `led`. Each has one record.
    followed: PartitionId,
    led: PartitionId,
    writer: TxnProducer,
    /// Listens in place of node 2, which is killed in that case and otherwise frozen.
    listener: Option<Box<dyn Listener>>,
}

impl Fixture for Pair {
    fn set_up() -> Self {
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
            let writer = TxnProducer::init(&cluster[ONE], "w", true).await;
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

    /// A peer can send messages that halt a node or make it wait forever, but none may make it panic.
    fn tear_down(&mut self) {
        let (host, world, node) = (self.cluster.host(), self.cluster.world.clone(), &mut self.cluster[ONE]);
        node.kill();
        world.run(host.timeout_at(host.now() + TIMEOUT, node.try_start()));
    }
}

impl Pair {
    /// Sends each piece as a frame on the connection from `open`, and returns whether there was any response.
    fn send_frames(&self, input: &[u8], open: impl Future<Output = Option<TestConnection>>) -> bool {
        let host = self.cluster.host();
        let exchange = async {
            let mut link = open.await?;
            for piece in pieces(input).take(32) {
                link.write(&framed(&checksums::with_batches(piece))).await.ok()?;
                host.sleep(STEP_DELAY).await;
            }
            link.frame().await.ok()
        };
        self.cluster.world.run(host.timeout_at(host.now() + TIMEOUT, exchange)).flatten().is_some()
    }

    async fn dial(&self, port: u16) -> Option<TestConnection> {
        TestConnection::dial(&self.cluster.host(), "node1", port).await.ok()
    }

    async fn handshake<C: PeerProtocol>(&self) -> Option<TestConnection> {
        let (from, to) = (BrokerId::numbered(2), BrokerId::numbered(1));
        let handshake =
            HandshakeRequest { cluster: self.id, from, to, broker_epoch: BROKER_EPOCH, ..Default::default() };
        let mut link = self.dial(9092).await?;
        link.try_call(0, &Handshake::<C>(handshake, PhantomData)).await.ok()?.error.is_none().then_some(link)
    }
}

pub fn pushes() -> Part {
    let seeds = || {
        let opening = OpenStream { partition: Pair::set_up().followed, ..Default::default() };
        let open = body(0, &Push { opens: vec![opening], ..Default::default() });
        let update = |base: i64| {
            let batch = CheckedBatch::copied(numbered(5, 0, &["a", "b"])).unwrap();
            let (header, records) = batch.stamped(Offset(base), LeaderEpoch(0));
            let batches = Batches::Received([&header[..], &records].concat().into());
            let marks =
                LeaderOffsets { high_watermark: Offset(1), fsync_below: Offset(base + 1), ..Default::default() };
            body(
                0,
                &Push { updates: vec![Update { offsets: marks, batches, ..Default::default() }], ..Default::default() },
            )
        };
        let cut = Push { truncations: vec![Truncate { end: Offset(1), ..Default::default() }], ..Default::default() };
        let restart = Push { restarts: vec![Restart { start: Offset(9), ..Default::default() }], ..Default::default() };
        // A follower must reject this, or it would write a `partition.meta` that it cannot read.
        let invalid = Restart { start: Offset(20), tombstones_gone_below: Offset(-1), ..Default::default() };
        let invalid = Push { restarts: vec![invalid], ..Default::default() };
        let close = Push { closed: vec![0], ..Default::default() };
        vec![
            joined([open.clone(), body(0, &cut), update(1), update(3)]),
            joined([open.clone(), body(0, &restart), update(9), body(0, &close)]),
            joined([open, body(0, &invalid)]),
        ]
    };
    Part::new("pushes", seeds, |input| {
        with_fixture(|pair: &mut Pair| pair.send_frames(input, pair.handshake::<Push>()))
    })
}

pub fn repairs() -> Part {
    let seeds = || {
        let Pair { followed, led, .. } = Pair::set_up();
        let request = |partition| body(0, &RepairRequest { partition, compact_below: Offset(1), ..Default::default() });
        vec![joined([request(followed), request(led)])]
    };
    Part::new("repairs", seeds, |input| {
        with_fixture(|pair: &mut Pair| pair.send_frames(input, pair.handshake::<RepairRequest>()))
    })
}

/// A separate pair, in which node 1 connects to the fuzzer.
struct OutboundPair(Pair);

impl Fixture for OutboundPair {
    fn set_up() -> Self {
        let mut pair = Pair::set_up();
        pair.cluster[TWO].kill();
        let (host, options) = (pair.cluster[TWO].machine.boot().host(), SocketOptions::default());
        pair.listener = Some(pair.cluster.world.run(host.listen("", 9092, options)).unwrap());
        Self(pair)
    }

    fn tear_down(&mut self) {
        self.0.tear_down();
    }
}

pub fn reports() -> Part {
    fn reply<R: crate::protocol::wire::Request>(response: &R::Response) -> Vec<u8> {
        let (mut frame, header) = (Default::default(), RequestHeader { api_key: 0, api_version: 0, correlation_id: 0 });
        encode_response::<R>(&mut frame, header, response);
        frame.finish().0.split_off(4)
    }
    let seeds = || {
        let position = |end| FollowerLogState { end: Offset(end), corruption: NO_OFFSET, ..Default::default() };
        let at = |end| reply::<Push>(&Report { positions: vec![position(end)], ..Default::default() });
        let ack = Ack { written: Offset(2), bytes: 69, ..Default::default() };
        let acked = reply::<Push>(&Report { acks: vec![ack], ..Default::default() });
        let lost = reply::<Push>(&Report { resets: vec![StreamReset::default()], ..Default::default() });
        vec![joined([at(1), acked]), joined([at(50), at(0), lost])]
    };
    let part = Part::new("reports", seeds, |input| {
        with_fixture(|OutboundPair(pair): &mut OutboundPair| {
            let mut listener = pair.listener.take().expect("the fixture has a listener");
            let handshake_response = async {
                let request = produce_request("led", 0, batch(&["next"]));
                pair.dial(9092).await?.send(11, &request).await.ok()?;
                loop {
                    let mut link = TestConnection::over(poll_fn(|cx| listener.poll_accept(cx)).await.ok()?.0);
                    if link.frame().await.is_ok_and(|frame| frame.starts_with(&Push::HANDSHAKE_KEY.to_be_bytes())) {
                        let handshake_response = HandshakeResponse { broker_epoch: BROKER_EPOCH, ..Default::default() };
                        link.write(&framed(&reply::<Handshake<Push>>(&handshake_response))).await.ok()?;
                        pair.cluster.pause(STEP_DELAY).await;
                        return Some(link);
                    }
                }
            };
            let got_response = pair.send_frames(input, handshake_response);
            pair.listener = Some(listener);
            got_response
        })
    });
    Part { mutations: 20, ..part }
}

pub fn txn_requests() -> Part {
    let seeds = || {
        let Pair { led, writer, .. } = Pair::set_up();
        let (producer, epoch) = (ProducerId(writer.producer), ProducerEpoch(writer.epoch));
        let txn_requests = [
            RpcRequest::VerifyOrAdd(VerifyOrAddPartitions {
                transactional_id: writer.id,
                producer,
                epoch,
                partitions: vec![led],
                adds: true,
            }),
            RpcRequest::Share(ShareRequest::Load(LoadShareState { partition: led, ..Default::default() })),
            RpcRequest::Share(ShareRequest::Write(WriteShareState { partition: led, ..Default::default() })),
            RpcRequest::Share(ShareRequest::ListEndOffsets(vec![led])),
            RpcRequest::Share(ShareRequest::AppendDeadLetters(AppendDeadLetters {
                partition: led,
                batch: batch(&["a"]),
            })),
            RpcRequest::FindHanging(FindHangingTxns { coordinator_partition: 0, candidates: vec![(producer, led)] }),
            RpcRequest::WriteMarkers(WriteMarkers {
                producer,
                epoch,
                partitions: vec![(led, LeaderEpoch(0))],
                ..Default::default()
            }),
        ];
        txn_requests.map(|request| body(0, &RpcRequests { requests: vec![(7, request)] })).into()
    };
    let run = |input: &[u8]| with_fixture(|pair: &mut Pair| pair.send_frames(input, pair.handshake::<RpcRequests>()));
    Part { mutations: 50, ..Part::new("coordinator RPCs", seeds, run) }
}

/// Fuzzes the controller listener, as a third node that has completed the handshake.
pub fn raft_listener() -> Part {
    let seeds = || {
        let (cluster, address) = (Pair::set_up().id, Address { host: "node3".into(), port: 9093 });
        let seek = body(0, &JoinRequest { cluster, address, ..Default::default() });
        let requests = [
            protocol::ControllerRequest::Decide(EncodedCommand::new(&AllocateProducerIds {}, false)),
            protocol::ControllerRequest::DescribeQuorum,
            protocol::ControllerRequest::AddVoter(Default::default()),
            protocol::ControllerRequest::UnregisterController(NodeId(3)),
            protocol::ControllerRequest::RemoveVoter(Default::default()),
        ];
        let others = [
            body(0, &JoinResponse { cluster, configured_voters: vec![ONE], ..Default::default() }),
            body(0, &RaftMessage { cluster, ..Default::default() }),
            body(0, &ForwardResponse { id: 1, result: protocol::ForwardResult::Done((1, "reply".into())) }),
        ];
        let forwards = requests.map(|request| body(0, &Forward { id: 1, request }));
        forwards.into_iter().chain(others).map(|message| joined([&seek, &message])).collect()
    };
    let part = Part::new("the quorum's listener", seeds, |input| {
        with_fixture(|pair: &mut Pair| {
            let handshake = async {
                let ((version_min, version_max), node) = (PEER_VERSIONS.into_inner(), NodeId(3));
                let identity =
                    NodeIdentity { node, raft_id: 3, process: 3, version_min, version_max, ..Default::default() };
                let serial = pair.cluster.host().wall_time().0.cast_unsigned();
                let mut link = pair.dial(9093).await?;
                link.try_call(0, &QuorumHandshake { identity, serial }).await.ok().map(|_| link)
            };
            pair.send_frames(input, handshake)
        })
    });
    Part { mutations: 50, ..part }
}

/// Fuzzes handshakes, and the responses that the parts above never send.
pub fn replies() -> Part {
    let seeds = || {
        let results = [
            RpcResponse::MarkersWritten(vec![MarkerResult::Done]),
            RpcResponse::Verified(vec![Ok(())]),
            RpcResponse::Share(Ok(ShareResponse::Loaded(Default::default()))),
            RpcResponse::Unavailable,
        ];
        let handshake_response = HandshakeResponse { error: Some("no".into()), ..Default::default() };
        let results = RpcResponses { results: (0..).zip(results).collect() };
        vec![
            to_bytes(&results, 0),
            to_bytes(&handshake_response, 0),
            to_bytes(&HandshakeRequest::default(), 0),
            to_bytes(&QuorumHandshake::default(), 0),
        ]
    };
    Part::new("handshakes and responses", seeds, |input| {
        decoded::<RpcResponses>(input).is_some()
            | decoded::<HandshakeResponse>(input).is_some()
            | decoded::<HandshakeRequest>(input).is_some()
            | decoded::<QuorumHandshake>(input).is_some()
    })
}
