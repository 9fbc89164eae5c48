//! Tests of the controller's state machine alone. Commands, replies and records all go through their encodings.

mod balancer;
mod defaults;
mod elections;
mod fsync_promises;
pub mod fuzz;
mod membership;
mod placement;
mod random;
mod reassignment;

use super::*;
use crate::cluster::metadata::{self, BrokerState, Node, PartitionState};
use crate::model::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, Uuid};

const SESSION: Duration = Duration::from_secs(9);

/// A controller that commits every delta immediately.
struct Fixture {
    config: Config,
    controller: Controller,
    image: Image,
    now: Instant,
    /// The size of the last delta's log entry, or 0 if it was empty.
    entry_bytes: usize,
    drops_deltas: bool,
    ids_generated: u64,
}

/// What happened to a node before it restarts.
#[derive(Clone, Copy, Debug, PartialEq)]
enum RestartKind {
    Crash,
    CleanReboot,
    PowerCut,
    Wipe,
}

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId::numbered).collect()
}

impl Fixture {
    /// Nodes 1 and up, live, with these numbers of cores. The controller is none of them.
    fn new(cores: &[u16], settings: &[&str]) -> Self {
        let given = ["node.id=99", "broker.session.timeout.ms=9000"].iter().chain(settings).map(ToString::to_string);
        let (config, image, now) =
            (Config::load(None, &given.collect::<Vec<_>>()).unwrap().0, Image::default(), Instant::default());
        let controller = Controller::new(&config, &image, now, 0);
        let mut fixture =
            Self { config, controller, image, now, entry_bytes: 0, drops_deltas: false, ids_generated: 0 };
        (1..).zip(cores).for_each(|(id, &cores)| fixture.join(Node { id: NodeId(id), cores, ..Node::default() }));
        fixture
    }

    /// Three nodes, and the partition `[1, 2, 3]`.
    fn with_partition(min_insync: usize) -> (Self, PartitionId) {
        let mut fixture = Self::new(&[2, 2, 2], &[&format!("min.insync.replicas={min_insync}")]);
        let id = fixture.assign("t", &[1, 2, 3]);
        (fixture, id)
    }

    fn delta<T>(&mut self, decide: impl FnOnce(&mut Controller, Instant, &mut MetadataDelta) -> T) -> T {
        let mut delta = MetadataDelta::on(&self.image);
        let result = decide(&mut self.controller, self.now, &mut delta);
        let records = delta.into_records();
        self.entry_bytes = 0;
        if !records.is_empty() && !self.drops_deltas {
            let entry = metadata::encode(records);
            self.entry_bytes = entry.len();
            metadata::decode(&entry).unwrap().into_iter().for_each(|record| self.image.replay(record));
        }
        result
    }

    fn submit<C: TaggedCommand>(&mut self, command: C) -> Result<C::Reply, ControllerError> {
        decode_reply(
            &self.delta(|controller, now, delta| controller.decide(now, delta, &EncodedCommand::new(&command, false))),
        )
    }

    fn fail_over(&mut self) {
        self.ids_generated += 1;
        self.controller = Controller::new(&self.config, &self.image, self.now, self.ids_generated);
    }

    /// Advances time. Only the nodes in `heartbeating` send heartbeats meanwhile.
    fn wait(&mut self, span: Duration, heartbeating: &[i32]) {
        let end = self.now + span;
        while self.controller.next_deadline() <= end {
            self.now = self.controller.next_deadline();
            heartbeating.iter().for_each(|&node| self.heartbeat(node, BrokerState::Unfenced));
            self.delta(Controller::on_tick);
        }
        self.now = end;
    }

    fn next_uuid(&mut self) -> Uuid {
        self.ids_generated += 1;
        Uuid::from_random(0, self.ids_generated)
    }

    fn node(&self, id: i32) -> Node {
        self.image.node(NodeId(id)).unwrap().clone()
    }

    fn member(&self, broker: BrokerId) -> BrokerAndEpoch {
        BrokerAndEpoch {
            broker,
            broker_epoch: self.image.node(broker.node).map(|node| node.broker_epoch).unwrap_or_default(),
        }
    }

    fn register(
        &mut self,
        node: Node,
        previous_broker_epoch: Option<BrokerEpoch>,
    ) -> Result<BrokerEpoch, ControllerError> {
        let process = self.next_uuid();
        self.submit(BrokerRegistration { node: Node { process, ..node }, previous_broker_epoch })
    }

    fn join(&mut self, node: Node) {
        let id = node.id.0;
        self.register(node, None).unwrap();
        self.heartbeat(id, BrokerState::Unfenced);
    }

    fn heartbeat(&mut self, node: i32, heartbeat: BrokerState) {
        self.submit(BrokerHeartbeat {
            node: NodeId(node),
            broker_epoch: self.node(node).broker_epoch,
            wanted_state: heartbeat,
        })
        .unwrap();
    }

    fn kill(&mut self, nodes: &[i32]) {
        for &node in nodes {
            let Node { id, broker_epoch, .. } = self.node(node);
            self.delta(|controller, now, delta| controller.fence_at_once(now, delta, id, broker_epoch));
        }
    }

    /// Leaves the node fenced.
    fn register_after(&mut self, id: i32, kind: RestartKind) -> Result<BrokerEpoch, ControllerError> {
        let previous = self.node(id);
        let boot = if kind == RestartKind::Crash { previous.boot } else { self.next_uuid() };
        let dir = if kind == RestartKind::Wipe { self.next_uuid() } else { previous.directory_id };
        let previous_broker_epoch = (kind == RestartKind::CleanReboot).then_some(previous.broker_epoch);
        self.register(Node { boot, directory_id: dir, ..previous }, previous_broker_epoch)
    }

    fn restart(&mut self, id: i32, kind: RestartKind) {
        self.register_after(id, kind).unwrap();
        self.heartbeat(id, BrokerState::Unfenced);
    }

    fn create(
        &mut self,
        name: &str,
        partitions: i32,
        replication_factor: i16,
    ) -> Result<CreatedTopic, ControllerError> {
        let topic = NewTopic { name: name.into(), partitions, replication_factor, ..NewTopic::default() };
        self.submit(CreateTopics { topics: vec![topic] })?.remove(0)
    }

    fn assign(&mut self, name: &str, replicas: &[i32]) -> PartitionId {
        let assignments = vec![(0, brokers(replicas))];
        let topic =
            NewTopic { name: name.into(), partitions: -1, replication_factor: -1, assignments, configs: vec![] };
        PartitionId {
            topic: self.submit(CreateTopics { topics: vec![topic] }).unwrap().remove(0).unwrap().id,
            index: 0,
        }
    }

    fn set(&mut self, subject: ConfigResource, name: &str, value: &str) {
        let alteration =
            ConfigChange { subject, replaces: false, edits: vec![(name.into(), ConfigOp::Set(value.into()))] };
        assert_eq!(self.submit(AlterSettings { changes: vec![alteration] }), Ok(vec![Ok(())]));
    }

    fn state(&self, id: PartitionId) -> PartitionState {
        self.image.partition(id).unwrap().clone()
    }

    /// The leader, and each set that is not empty.
    fn show(&self, id: PartitionId) -> String {
        let PartitionState { leader, isr, elr: eligible, last_known_elr: last_eligible, adding, removing, .. } =
            self.state(id);
        let sets =
            [("isr", isr), ("eligible", eligible), ("last", last_eligible), ("adding", adding), ("removing", removing)];
        let sets = sets.iter().filter(|(_, set)| !set.is_empty());
        let sets = sets
            .map(|(name, set)| format!(" {name} {:?}", set.iter().map(|broker| broker.number()).collect::<Vec<_>>()));
        leader.map_or("none".into(), |leader| leader.to_string()) + &sets.collect::<String>()
    }

    fn proposal(&self, partition: PartitionId, isr: &[BrokerId]) -> AlterPartition {
        let PartitionState { leader, leader_epoch, partition_epoch, .. } = self.state(partition);
        let isr = isr.iter().map(|&broker| self.member(broker)).collect();
        AlterPartition {
            leader: self.member(leader.unwrap()),
            changes: vec![IsrChange { partition, leader_epoch, partition_epoch, isr }],
        }
    }

    fn propose(&mut self, partition: PartitionId, isr: &[i32]) {
        self.submit(self.proposal(partition, &brokers(isr))).unwrap();
    }

    fn report(&mut self, partition: PartitionId, broker: i32, last_epoch: i32, end: i64) {
        let leader_epoch = self.state(partition).leader_epoch;
        let log = LogEnd { partition, leader_epoch, last_epoch: LeaderEpoch(last_epoch), end: Offset(end) };
        self.submit(ReportLogEnds { replica: self.member(BrokerId::numbered(broker)), logs: vec![log] }).unwrap();
    }

    fn fault(&mut self, partition: PartitionId, broker: i32, fault: ReplicaFault) {
        self.submit(ReportReplicaFaults {
            replica: self.member(BrokerId::numbered(broker)),
            faults: vec![(partition, fault)],
            are_offline: false,
        })
        .unwrap();
    }

    fn promise_fsync(&mut self, partition: PartitionId, broker: i32, leader_epoch: i32, fsyncs: bool) {
        let changes = vec![FsyncPromiseChange { partition, leader_epoch: LeaderEpoch(leader_epoch), fsyncs }];
        self.submit(AlterFsyncPromises { replica: self.member(BrokerId::numbered(broker)), changes }).unwrap();
    }

    fn elect(&mut self, partition: PartitionId, election: ElectionType) -> Result<(), ControllerError> {
        self.submit(ElectLeaders { election, partitions: vec![partition], needs_all_reports: false })?.remove(0)
    }

    fn reassign(&mut self, partition: PartitionId, target: Option<&[i32]>) -> Result<(), ControllerError> {
        let reassignments = vec![Reassignment { partition, target: target.map(brokers) }];
        self.submit(Reassign { reassignments, may_change_factor: true })?.remove(0)
    }
}

#[test]
fn an_unreadable_command_is_rejected_and_changes_nothing() {
    let mut fixture = Fixture::new(&[1], &[]);
    let encoded = EncodedCommand::new(&UnregisterBroker { node: NodeId(1) }, false);
    let cases = [
        (EncodedCommand { kind: 999, ..encoded.clone() }, "does not know command 999"),
        (EncodedCommand { version: 1, ..encoded.clone() }, "in version 1"),
        (EncodedCommand { body: encoded.body.slice(..2), ..encoded }, "cannot read the command"),
    ];
    for (encoded, cause) in cases {
        let reply = fixture.delta(|controller, now, delta| controller.decide(now, delta, &encoded));
        let error = decode_reply::<()>(&reply).unwrap_err();
        assert!(error.to_string().contains(cause) && fixture.entry_bytes == 0, "{error}");
    }
}
