//! Controller commands as other nodes may send them, for the fuzz target `peers`.

use bytes::Bytes;

use super::*;
use crate::cluster::metadata::Record;
use crate::security::Operation;
use crate::security::quota::{EntityName, QuotaEntity};
use crate::testing::fuzz::{Part, joined, pieces};
use crate::testing::scenarios::authorization::test_broker::on_topic;

/// A pseudo command kind, which lets the third node's session expire.
const EXPIRE_SESSION: u8 = 255;

fn piece<C: TaggedCommand>(command: C) -> Vec<u8> {
    [&[C::KIND as u8], &EncodedCommand::new(&command, false).body[..]].concat()
}

/// One command of each kind, ordered so that most of them change something.
fn examples() -> Vec<Vec<u8>> {
    let (fixture, partition) = Fixture::with_partition(2);
    let (leader_epoch, replica) = (fixture.state(partition).leader_epoch, fixture.member(BrokerId::numbered(2)));
    // With this many partitions, fencing a node produces a bulk update record.
    let topic = NewTopic { name: "u".into(), partitions: 16, replication_factor: 3, ..NewTopic::default() };
    let change = |subject, name: &str| ConfigChange {
        subject,
        replaces: false,
        edits: vec![(name.into(), ConfigOp::Set("1".into()))],
    };
    let changes = vec![
        change(ConfigResource::Topic("t".into()), "segment.ms"),
        change(ConfigResource::Cluster, "min.insync.replicas"),
    ];
    let edits = vec![QuotaEdit { key: "producer_byte_rate".into(), value: 1000.0, removes: false }];
    let reassignments = vec![Reassignment { partition, target: Some(brokers(&[10_002, 1])) }];
    vec![
        piece(fixture.proposal(partition, &brokers(&[1, 2]))),
        piece(BumpLeaderEpoch { partition, current: leader_epoch }),
        piece(ReportReplicaFaults { replica, faults: vec![(partition, ReplicaFault::Corrupt)], are_offline: true }),
        piece(ReportLogEnds { replica, logs: vec![LogEnd { partition, leader_epoch, ..LogEnd::default() }] }),
        piece(ElectLeaders { election: ElectionType::Unclean, partitions: vec![partition], needs_all_reports: true }),
        piece(AlterFsyncPromises {
            replica,
            changes: vec![FsyncPromiseChange { partition, leader_epoch, fsyncs: true }],
        }),
        piece(Reassign { reassignments, may_change_factor: true }),
        piece(CreateTopics { topics: vec![topic] }),
        piece(AddPartitions { additions: vec![NewPartitions { name: "t".into(), count: 2, assignments: None }] }),
        piece(AlterSettings { changes }),
        piece(AllocateProducerIds {}),
        piece(ReportLoad { core: replica, partitions: vec![Default::default()], ..ReportLoad::default() }),
        piece(CreateAcls { acls: vec![on_topic(Operation::Read, "t*")] }),
        piece(DeleteAcls { filters: vec![Default::default()] }),
        piece(AlterQuotas {
            changes: vec![QuotaChange {
                entity: QuotaEntity { user: EntityName::Default, client: EntityName::Absent, ..QuotaEntity::default() },
                edits,
            }],
        }),
        piece(AlterScramUsers { upsertions: vec![Default::default()], ..Default::default() }),
        piece(SeedScramUsers { initial: vec![Default::default()], ..Default::default() }),
        piece(CreateDelegationToken::default()),
        piece(ChangeTokenExpiry::default()),
        piece(BrokerHeartbeat {
            node: NodeId(1),
            broker_epoch: fixture.node(1).broker_epoch,
            wanted_state: BrokerState::ControlledShutdown,
        }),
        piece(SetClusterId { id: "orders".into() }),
        piece(BrokerRegistration {
            node: Node { cores: 1, process: Uuid([1; 16]), ..fixture.node(2) },
            previous_broker_epoch: None,
        }),
        vec![EXPIRE_SESSION],
        piece(UnregisterBroker { node: NodeId(3) }),
        piece(DeleteTopics { topics: vec![TopicKey { name: Some("t".into()), id: None }] }),
    ]
}

/// Decides one piece, replays it on the fixture, and returns its log entry.
fn apply(fixture: &mut Fixture, piece: &[u8]) -> Bytes {
    let Some((&kind, body)) = piece.split_first() else { return Bytes::new() };
    let encoded = EncodedCommand { kind: kind.into(), body: Bytes::copy_from_slice(body), ..EncodedCommand::default() };
    let mut delta = MetadataDelta::on(&fixture.image);
    if kind == EXPIRE_SESSION {
        fixture.now = fixture.now + SESSION;
        fixture.controller.sessions.iter_mut().take(2).for_each(|(_, end)| *end = Some(fixture.now + SESSION));
        fixture.controller.on_tick(fixture.now, &mut delta);
    } else {
        fixture.controller.decide(fixture.now, &mut delta, &encoded);
    }
    let entry = metadata::encode(delta.into_records());
    fixture.image.replay_stored(&entry).expect("what the controller decides can be replayed");
    entry
}

/// Each piece is a command's kind and its body.
pub fn commands() -> Part {
    let seeds = || examples().into_iter().chain([joined(examples())]).collect();
    Part::new("orders", seeds, |input| {
        let (mut fixture, _) = Fixture::with_partition(2);
        fixture.controller.config.core_memory_bytes = 4 << 20;
        pieces(input).all(|piece| !apply(&mut fixture, piece).is_empty())
    })
}

/// A snapshot, and entries with most kinds of record.
pub fn entries() -> Vec<Bytes> {
    let (mut fixture, _) = Fixture::with_partition(2);
    let mut entries = vec![metadata::encode(fixture.image.snapshot())];
    entries.extend(examples().iter().map(|piece| apply(&mut fixture, piece)));
    let acl = on_topic(Operation::Read, "t*");
    entries.push(metadata::encode([Record::AclRemoved(acl)]));
    entries
}
