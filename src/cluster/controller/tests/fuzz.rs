//! Orders as other nodes may send them, for the fuzz target `peers`.

use bytes::Bytes;

use super::*;
use crate::cluster::metadata::Record;
use crate::security::Operation;
use crate::security::quota::{Entity, Name};
use crate::testing::fuzz::{Part, joined, pieces};
use crate::testing::scenarios::rights::site::on_topic;

/// In the place of a command's kind, it lets a session pass without a heartbeat of the third node.
const SILENCE: u8 = 255;

fn piece<C: Numbered>(command: C) -> Vec<u8> {
    [&[C::KIND as u8], &Order::new(&command, false).body[..]].concat()
}

/// One of each kind, in an order in which most of them change something.
fn examples() -> Vec<Vec<u8>> {
    let (desk, partition) = Desk::with_partition(2);
    let (leader_epoch, replica) = (desk.state(partition).leader_epoch, desk.member(BrokerId(2)));
    // With so many partitions, a node that leaves makes a sweep.
    let topic = NewTopic { name: "u".into(), partitions: 16, replication_factor: 3, ..NewTopic::default() };
    let alteration = |subject, name: &str| Alteration {
        subject,
        replaces: false,
        edits: vec![(name.into(), Edit::Set("1".into()))],
    };
    let alterations =
        vec![alteration(Subject::Topic("t".into()), "segment.ms"), alteration(Subject::Cluster, "min.insync.replicas")];
    let edits = vec![QuotaEdit { key: "producer_byte_rate".into(), value: 1000.0, removes: false }];
    let reassignments = vec![Reassignment { partition, target: Some(brokers(&[10_002, 1])) }];
    vec![
        piece(desk.proposal(partition, &brokers(&[1, 2]))),
        piece(RenewEpoch { partition, current: leader_epoch }),
        piece(StepAside { replica, faults: vec![(partition, Fault::Damaged)] }),
        piece(ReportLogs { replica, logs: vec![LogEnd { partition, leader_epoch, ..LogEnd::default() }] }),
        piece(ElectLeaders { election: Election::Unclean, partitions: vec![partition] }),
        piece(Reassign { reassignments, may_change_factor: true }),
        piece(CreateTopics { topics: vec![topic] }),
        piece(AddPartitions { growths: vec![Growth { name: "t".into(), count: 2, assignments: None }] }),
        piece(AlterSettings { alterations }),
        piece(AllocateProducerIds {}),
        piece(CreateAcls { acls: vec![on_topic(Operation::Read, "t*")] }),
        piece(DeleteAcls { filters: vec![Default::default()] }),
        piece(AlterQuotas {
            changes: vec![QuotaChange { entity: Entity { user: Name::Default, client: Name::Absent }, edits }],
        }),
        piece(AlterScramUsers { upsertions: vec![Default::default()], ..Default::default() }),
        piece(SeedScramUsers { initial: vec![Default::default()], ..Default::default() }),
        piece(Heartbeat { node: NodeId(1), incarnation: desk.node(1).incarnation, wish: Standing::Leaving }),
        piece(Registration {
            node: Node { cores: 1, process: Uuid([1; 16]), ..desk.node(2) },
            stopped_cleanly_as: None,
        }),
        vec![SILENCE],
        piece(Unregister { node: NodeId(3) }),
        piece(DeleteTopics { topics: vec![TopicKey { name: Some("t".into()), id: None }] }),
    ]
}

/// The entry that comes of a piece, which the desk has replayed.
fn obey(desk: &mut Desk, piece: &[u8]) -> Bytes {
    let Some((&kind, body)) = piece.split_first() else { return Bytes::new() };
    let order = Order { kind: kind.into(), body: Bytes::copy_from_slice(body), ..Order::default() };
    let mut draft = Draft::on(&desk.image);
    if kind == SILENCE {
        desk.now = desk.now + SESSION;
        desk.controller.sessions.iter_mut().take(2).for_each(|(_, end)| *end = Some(desk.now + SESSION));
        desk.controller.on_tick(desk.now, &mut draft);
    } else {
        desk.controller.decide(desk.now, &mut draft, &order);
    }
    let entry = metadata::encode(draft.into_records());
    desk.image.replay_stored(&entry).expect("what the controller decides can be replayed");
    entry
}

/// Each piece is a command's kind and its body.
pub fn orders() -> Part {
    let seeds = || examples().into_iter().chain([joined(examples())]).collect();
    Part::new("orders", seeds, |input| {
        let (mut desk, _) = Desk::with_partition(2);
        desk.controller.config.core_memory_bytes = 4 << 20;
        pieces(input).all(|piece| !obey(&mut desk, piece).is_empty())
    })
}

/// A snapshot, and entries with most kinds of record.
pub fn entries() -> Vec<Bytes> {
    let (mut desk, _) = Desk::with_partition(2);
    let mut entries = vec![metadata::encode(desk.image.snapshot())];
    entries.extend(examples().iter().map(|piece| obey(&mut desk, piece)));
    let acl = on_topic(Operation::Read, "t*");
    entries.push(metadata::encode([Record::EpochsRaised(NodeId(1)), Record::AclRemoved(acl)]));
    entries
}
