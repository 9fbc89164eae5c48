//! Fuzzes client requests against a full node that has resources of every kind.

use std::time::Duration;

use bytes::Bytes;

use super::batches::CODECS;
use super::round::{Fixture, with_fixture};
use super::{Part, checksums, joined, pieces};
use crate::model::Timestamp;
use crate::protocol::record::BatchBuilder;
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use crate::protocol::wire::group::consumer_protocol::{Assignment, SubscribedTopics, Subscription, TopicPartition};
use crate::protocol::wire::group::heartbeat::HeartbeatRequest;
use crate::protocol::wire::group::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};
use crate::protocol::wire::group::streams_group_heartbeat::StreamsGroupHeartbeatRequest;
use crate::protocol::wire::group::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::protocol::wire::{Request, RequestHeader};
use crate::testing::scenarios::authorization::SETTINGS;
use crate::testing::scenarios::authorization::probes::{Probe, probes};
use crate::testing::scenarios::authorization::resources::{
    TestResources, commit, consumer_join_request, streams_join_request,
};
use crate::testing::scenarios::authorization::test_broker::TestBroker;
use crate::testing::scenarios::client::{
    TestConnection, fetch_request, frame_of, metadata_request, numbered, produce_request,
};
use crate::testing::scenarios::compaction::{FAST_CLEANUP, keyed};
use crate::testing::scenarios::server::Server;
use crate::testing::scenarios::settings::{SET, edits};
use crate::testing::scenarios::share::requests::{
    REJECT, RELEASE, acknowledge_request, acknowledgement_batches, alter_offsets_request, describe_offsets_request,
    share_fetch_request,
};
use crate::testing::sim::World;

const OPEN_PORT: u16 = 9092;
const SASL_PORT: u16 = 9094;
/// A request may wait indefinitely, so after this timeout the next one uses a new connection.
const TIMEOUT: Duration = Duration::from_millis(200);

struct Node {
    server: Server,
    resources: TestResources,
    probes: Vec<Probe>,
    /// The only member of a classic group. It has joined, but not sent SyncGroup yet.
    member_id: String,
}

impl Fixture for Node {
    fn set_up() -> Self {
        let own = [
            "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256",
            "sasl.scram.initial.users=SCRAM-SHA-256=[name=alice,password=a]",
        ];
        let world = World::new(1);
        let mut server = Server::new(&world, &[&SETTINGS[..], &FAST_CLEANUP, &own].concat());
        server.config.core_memory_bytes = 4 << 20;
        world.run(async {
            server.start().await;
            let mut site = TestBroker::of(&server).await;
            let resources = TestResources::create(&mut site).await;
            let member_id = site.admin.call(3, &join("classic", resources.topic)).await.member_id;
            Self { server, resources, probes: probes(resources), member_id }
        })
    }

    /// Checks that the node can clean up and reload whatever it has accepted.
    fn tear_down(&mut self) {
        self.server.world.clone().run(async {
            self.server.pause(Duration::from_millis(1500)).await;
            self.server.kill();
            // A client may have unregistered the node, which then refuses to start.
            if self.server.try_start().await.is_ok() {
                self.server.pause(TIMEOUT).await;
            }
            assert_eq!(self.server.failure(), None);
        });
    }
}

impl Node {
    /// Sends each piece as a frame, and returns how many got no response.
    fn send_frames(&self, port: u16, input: &[u8]) -> usize {
        let (world, host) = (&self.server.world, self.server.host());
        world.run(async {
            let (mut connection, mut unanswered) = (None, 0);
            for piece in pieces(input) {
                let exchange = async {
                    let mut link = if let Some(link) = connection.take() {
                        link
                    } else {
                        TestConnection::open(world, port).await.ok()?
                    };
                    link.write(&framed(&checksums::with_batches(piece))).await.ok()?;
                    link.frame().await.ok().inspect(|_| connection = Some(link))
                };
                match host.timeout_at(host.now() + TIMEOUT, exchange).await.flatten() {
                    Some(reply) if port == OPEN_PORT => self.check(piece, &reply),
                    Some(_) => {}
                    None => unanswered += 1,
                }
            }
            unanswered
        })
    }

    /// Checks that a response matches its request and can be decoded.
    fn check(&self, request: &[u8], reply: &Bytes) {
        let header = RequestHeader::peek(request).expect("it was answered");
        assert!(reply.starts_with(&header.correlation_id.to_be_bytes()));
        if let Some(probe) = self.probes.iter().find(|probe| probe.key == header.api_key) {
            (probe.read)(reply, header.api_version);
        }
    }

    fn requests(&self) -> Vec<Vec<u8>> {
        let TestResources { topic, topic_id, consumers, .. } = self.resources;
        let probed = self.probes.iter().flat_map(|it| it.versions.map(|version| (it.frame)(version).split_off(4)));
        let produce = |records| body(11, &produce_request(topic, 0, records));
        let compressed = CODECS.map(|codec| produce(keyed(BatchBuilder::new(codec), Timestamp(5), "a=1 b a=2")));
        let (group_id, member_id) = ("classic".to_owned(), self.member_id.clone());
        let assignment = assignment(topic).to_versioned(1).into();
        let assignments = vec![SyncGroupRequestAssignment { member_id: member_id.clone(), assignment }];
        let heartbeat = HeartbeatRequest { group_id, generation_id: 1, member_id, group_instance_id: None };
        let (group_id, member_id) = (heartbeat.group_id.clone(), heartbeat.member_id.clone());
        let sync = SyncGroupRequest { group_id, generation_id: 1, member_id, assignments, ..Default::default() };
        let pattern = ConsumerGroupHeartbeatRequest {
            subscribed_topic_regex: Some("or.*".into()),
            ..consumer_join_request("re", &[])
        };
        let owning = ConsumerGroupHeartbeatRequest { member_epoch: 2, ..consumer_join_request(consumers, &[topic]) };
        let stateful = streams_join_request("stateful", topic, &["stateful-changelog"]);
        let running = StreamsGroupHeartbeatRequest { member_epoch: 1, topology: None, ..stateful.clone() };
        let session = |session_epoch| FetchRequest { session_epoch, ..fetch_request(topic, &[(0, 0)]) };
        let settings = [("segment.ms", SET, "1"), ("retention.bytes", SET, "100"), ("cleanup.policy", 2, "compact")];
        let share_fetch = |epoch, acknowledgements| {
            let mut request = share_fetch_request("queue", "m", epoch, topic_id, &[0]);
            request.topics[0].partitions[0].acknowledgement_batches = acknowledgement_batches(acknowledgements);
            request
        };
        let sequences = [
            joined([
                body(0, &alter_offsets_request("queue", topic, &[0], 0)),
                body(2, &share_fetch(0, &[])),
                body(2, &share_fetch(1, &[(0, 0, RELEASE)])),
                body(2, &acknowledge_request(share_fetch(-1, &[(0, 0, REJECT)]))),
                body(1, &describe_offsets_request("queue", None)),
            ]),
            joined([body(5, &sync), body(4, &heartbeat), body(1, &consumer_join_request("classic", &[topic]))]),
            joined([body(1, &pattern), body(1, &owning), body(9, &commit(consumers, &[topic], 3))]),
            joined([body(1, &stateful), body(1, &running), body(1, &running)]),
            joined([body(12, &session(0)), body(12, &session(1))]),
            joined([produce(numbered(5, 0, &["a", "b"])), produce(numbered(5, 2, &["c"]))]),
            joined([body(1, &edits((2, topic), &settings)), compressed[0].clone(), compressed[1].clone()]),
            body(9, &JoinGroupRequest { group_instance_id: Some("i".into()), ..join(consumers, topic) }),
            body(3, &ApiVersionsRequest::default()),
        ];
        sequences.into_iter().chain(compressed).chain(probed).collect()
    }
}

/// A frame without its size prefix.
pub fn body<R: Request>(version: i16, request: &R) -> Vec<u8> {
    frame_of(version, request).split_off(4)
}

pub fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

fn assignment(topic: &str) -> Assignment {
    Assignment {
        assigned_partitions: vec![TopicPartition { topic: topic.into(), partitions: vec![0] }],
        user_data: None,
    }
}

fn subscription(topic: &str) -> Subscription {
    let owned_partitions = assignment(topic).assigned_partitions;
    Subscription { topics: vec![topic.into()], owned_partitions, rack_id: Some("r".into()), ..Default::default() }
}

pub fn join(group: &str, topic: &str) -> JoinGroupRequest {
    let metadata = subscription(topic).to_versioned(3).into();
    JoinGroupRequest {
        group_id: group.into(),
        session_timeout_ms: 30_000,
        rebalance_timeout_ms: 30_000,
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), metadata }],
        ..Default::default()
    }
}

pub fn frames() -> Part {
    // A JoinGroup may wait for the other members.
    let waiting = |input: &[u8]| usize::from(input.starts_with(&JoinGroupRequest::KEY.to_be_bytes()));
    let run = move |input: &[u8]| with_fixture(|node: &mut Node| node.send_frames(OPEN_PORT, input) <= waiting(input));
    Part::new("frames", || Node::set_up().requests(), run)
}

/// Sends the bytes unchanged, including size prefixes, without waiting for responses.
pub fn stream() -> Part {
    let seeds = || {
        let produce = frame_of(11, &produce_request("orders", 0, numbered(5, 0, &["a"])));
        vec![[&produce[..], &frame_of(12, &fetch_request("orders", &[(0, 0)])), &produce].concat()]
    };
    Part::new("a stream", seeds, |input| {
        with_fixture(|Node { server, .. }: &mut Node| {
            let exchange = async {
                let mut link = TestConnection::open(&server.world, OPEN_PORT).await.ok()?;
                link.write(&checksums::with_batches(input)).await.ok()?;
                server.pause(TIMEOUT / 10).await;
                link.frame().await.ok()
            };
            let host = server.host();
            server.world.run(host.timeout_at(host.now() + TIMEOUT, exchange)).flatten().is_some()
        })
    })
}

/// Fuzzes the SASL listener. Its only user has no permissions.
pub fn sasl() -> Part {
    let seeds = || {
        let choose = |version, mechanism: &str| body(version, &SaslHandshakeRequest { mechanism: mechanism.into() });
        let token = |text: &str| body(2, &SaslAuthenticateRequest { auth_bytes: text.to_owned().into() });
        let (plain, metadata) = (token("\0alice\0a"), body(12, &metadata_request("orders", true)));
        let scram = [choose(1, "SCRAM-SHA-256"), token("n,a=alice,n=alice,r=abc,x=1"), token("c=biws,r=abc,p=AAAA")];
        vec![
            joined([body(3, &ApiVersionsRequest::default()), choose(1, "PLAIN"), plain, metadata.clone()]),
            joined([choose(0, "PLAIN"), b"alice\0alice\0a".into(), metadata]),
            joined([choose(0, "SCRAM-SHA-256"), b"n,,n=a=2Cb=3D,r=abc".into()]),
            joined(&scram[..2]),
            joined(scram),
        ]
    };
    // An authentication failure is delayed on purpose.
    Part::new("logins", seeds, |input| with_fixture(|node: &mut Node| node.send_frames(SASL_PORT, input) <= 1))
}

pub fn consumer_protocol() -> Part {
    fn reads<T: Versioned + PartialEq + std::fmt::Debug>(bytes: &Bytes) -> bool {
        let Ok(value) = T::from_versioned(bytes) else { return false };
        let again = value.to_versioned(i16::from_be_bytes([bytes[0], bytes[1]])).into();
        assert_eq!(T::from_versioned(&again), Ok(value));
        true
    }
    let seeds =
        || (0..4).flat_map(|it| [subscription("t").to_versioned(it), assignment("t").to_versioned(it)]).collect();
    Part::new("the consumer protocol", seeds, |input| {
        let bytes = &Bytes::copy_from_slice(input);
        reads::<Subscription>(bytes) | reads::<Assignment>(bytes) | reads::<SubscribedTopics>(bytes)
    })
}
