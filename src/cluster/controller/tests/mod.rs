//! Stories told to the rules alone. Commands, replies and records all go through their encodings.

mod defaults;
mod elections;
pub mod fuzz;
mod membership;
mod placement;
mod random;
mod reassignment;

use super::*;
use crate::cluster::metadata::{self, Node, PartitionState, Standing, node_of};
use crate::model::{BrokerId, Incarnation, LeaderEpoch, Offset, Uuid};

const SESSION: Duration = Duration::from_secs(9);

/// A controller whose every draft commits at once.
struct Desk {
    config: Config,
    controller: Controller,
    image: Image,
    now: Instant,
    /// The size of the last draft's entry, or 0 if it was empty.
    entry_bytes: usize,
    drops_drafts: bool,
    ids_drawn: u64,
}

/// What a node went through before it starts again.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    Crash,
    CleanReboot,
    PowerCut,
    Wipe,
}

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

impl Desk {
    /// Nodes 1 and up, live, with these numbers of cores. The controller is none of them.
    fn new(cores: &[u16], settings: &[&str]) -> Self {
        let given = ["node.id=99", "broker.session.timeout.ms=9000"].iter().chain(settings).map(ToString::to_string);
        let (config, image, now) =
            (Config::load(None, &given.collect::<Vec<_>>()).unwrap().0, Image::default(), Instant::default());
        let controller = Controller::new(&config, &image, now, 0);
        let mut desk = Self { config, controller, image, now, entry_bytes: 0, drops_drafts: false, ids_drawn: 0 };
        (1..).zip(cores).for_each(|(id, &cores)| desk.join(Node { id: NodeId(id), cores, ..Node::default() }));
        desk
    }

    /// Three nodes, and the partition `[1, 2, 3]`.
    fn with_partition(min_insync: usize) -> (Self, PartitionId) {
        let mut desk = Self::new(&[2, 2, 2], &[&format!("min.insync.replicas={min_insync}")]);
        let id = desk.assign("t", &[1, 2, 3]);
        (desk, id)
    }

    fn draft<T>(&mut self, decide: impl FnOnce(&mut Controller, Instant, &mut Draft) -> T) -> T {
        let mut draft = Draft::on(&self.image);
        let outcome = decide(&mut self.controller, self.now, &mut draft);
        let records = draft.into_records();
        self.entry_bytes = 0;
        if !records.is_empty() && !self.drops_drafts {
            let entry = metadata::encode(records);
            self.entry_bytes = entry.len();
            metadata::decode(&entry).unwrap().into_iter().for_each(|record| self.image.replay(record));
        }
        outcome
    }

    fn ask<C: Numbered>(&mut self, command: C) -> Result<C::Reply, Refusal> {
        Order::read_reply::<C>(
            &self.draft(|controller, now, draft| controller.decide(now, draft, &Order::new(&command, false))),
        )
    }

    fn fail_over(&mut self) {
        self.ids_drawn += 1;
        self.controller = Controller::new(&self.config, &self.image, self.now, self.ids_drawn);
    }

    /// Lets time pass, during which only the nodes `beating` send heartbeats.
    fn wait(&mut self, span: Duration, beating: &[i32]) {
        let end = self.now + span;
        while self.controller.next_deadline() <= end {
            self.now = self.controller.next_deadline();
            beating.iter().for_each(|&node| self.wish(node, Standing::Live));
            self.draft(Controller::on_tick);
        }
        self.now = end;
    }

    fn draw(&mut self) -> Uuid {
        self.ids_drawn += 1;
        Uuid::from_random(0, self.ids_drawn)
    }

    fn node(&self, id: i32) -> Node {
        self.image.node(NodeId(id)).unwrap().clone()
    }

    fn member(&self, broker: BrokerId) -> Member {
        Member {
            broker,
            incarnation: self.image.node(node_of(broker)).map(|node| node.incarnation).unwrap_or_default(),
        }
    }

    fn register(&mut self, node: Node, stopped_cleanly_as: Option<Incarnation>) -> Result<Incarnation, Refusal> {
        let process = self.draw();
        self.ask(Registration { node: Node { process, ..node }, stopped_cleanly_as })
    }

    fn join(&mut self, node: Node) {
        let id = node.id.0;
        self.register(node, None).unwrap();
        self.wish(id, Standing::Live);
    }

    fn wish(&mut self, node: i32, wish: Standing) {
        self.ask(Heartbeat { node: NodeId(node), incarnation: self.node(node).incarnation, wish }).unwrap();
    }

    fn kill(&mut self, nodes: &[i32]) {
        for &node in nodes {
            let Node { id, incarnation, .. } = self.node(node);
            self.draft(|controller, now, draft| controller.on_gone(now, draft, id, incarnation));
        }
    }

    /// Leaves the node fenced.
    fn register_after(&mut self, id: i32, mishap: Mishap) -> Result<Incarnation, Refusal> {
        let former = self.node(id);
        let boot = if mishap == Mishap::Crash { former.boot } else { self.draw() };
        let folder = if mishap == Mishap::Wipe { self.draw() } else { former.folder };
        let stopped_cleanly_as = (mishap == Mishap::CleanReboot).then_some(former.incarnation);
        self.register(Node { boot, folder, ..former }, stopped_cleanly_as)
    }

    fn restart(&mut self, id: i32, mishap: Mishap) {
        self.register_after(id, mishap).unwrap();
        self.wish(id, Standing::Live);
    }

    fn create(&mut self, name: &str, partitions: i32, replication_factor: i16) -> Result<CreatedTopic, Refusal> {
        let topic = NewTopic { name: name.into(), partitions, replication_factor, ..NewTopic::default() };
        self.ask(CreateTopics { topics: vec![topic] })?.remove(0)
    }

    fn assign(&mut self, name: &str, replicas: &[i32]) -> PartitionId {
        let assignments = vec![(0, brokers(replicas))];
        let topic =
            NewTopic { name: name.into(), partitions: -1, replication_factor: -1, assignments, configs: vec![] };
        PartitionId { topic: self.ask(CreateTopics { topics: vec![topic] }).unwrap().remove(0).unwrap().id, index: 0 }
    }

    fn set(&mut self, subject: Subject, name: &str, value: &str) {
        let alteration = Alteration { subject, replaces: false, edits: vec![(name.into(), Edit::Set(value.into()))] };
        assert_eq!(self.ask(AlterSettings { alterations: vec![alteration] }), Ok(vec![Ok(())]));
    }

    fn state(&self, id: PartitionId) -> PartitionState {
        self.image.partition(id).unwrap().clone()
    }

    /// The leader, and each set that is not empty.
    fn show(&self, id: PartitionId) -> String {
        let PartitionState { leader, isr, eligible, last_eligible, adding, removing, .. } = self.state(id);
        let sets =
            [("isr", isr), ("eligible", eligible), ("last", last_eligible), ("adding", adding), ("removing", removing)];
        let sets = sets.iter().filter(|(_, set)| !set.is_empty());
        let sets =
            sets.map(|(name, set)| format!(" {name} {:?}", set.iter().map(|broker| broker.0).collect::<Vec<_>>()));
        leader.map_or("none".into(), |leader| leader.to_string()) + &sets.collect::<String>()
    }

    fn proposal(&self, partition: PartitionId, isr: &[BrokerId]) -> ChangeIsr {
        let PartitionState { leader, leader_epoch, revision, .. } = self.state(partition);
        let isr = isr.iter().map(|&broker| self.member(broker)).collect();
        ChangeIsr {
            leader: self.member(leader.unwrap()),
            changes: vec![IsrChange { partition, leader_epoch, revision, isr }],
        }
    }

    fn propose(&mut self, partition: PartitionId, isr: &[i32]) {
        self.ask(self.proposal(partition, &brokers(isr))).unwrap();
    }

    fn report(&mut self, partition: PartitionId, broker: i32, last_epoch: i32, end: i64) {
        let leader_epoch = self.state(partition).leader_epoch;
        let log = LogEnd { partition, leader_epoch, last_epoch: LeaderEpoch(last_epoch), end: Offset(end) };
        self.ask(ReportLogs { replica: self.member(BrokerId(broker)), logs: vec![log] }).unwrap();
    }

    fn fault(&mut self, partition: PartitionId, broker: i32, fault: Fault) {
        self.ask(StepAside { replica: self.member(BrokerId(broker)), faults: vec![(partition, fault)] }).unwrap();
    }

    fn elect(&mut self, partition: PartitionId, election: Election) -> Result<(), Refusal> {
        self.ask(ElectLeaders { election, partitions: vec![partition] })?.remove(0)
    }

    fn reassign(&mut self, partition: PartitionId, target: Option<&[i32]>) -> Result<(), Refusal> {
        let reassignments = vec![Reassignment { partition, target: target.map(brokers) }];
        self.ask(Reassign { reassignments, may_change_factor: true })?.remove(0)
    }
}

#[test]
fn an_order_that_cannot_be_read_is_refused_and_changes_nothing() {
    let mut desk = Desk::new(&[1], &[]);
    let order = Order::new(&Unregister { node: NodeId(1) }, false);
    let cases = [
        (Order { kind: 999, ..order.clone() }, "does not know command 999"),
        (Order { version: 1, ..order.clone() }, "in version 1"),
        (Order { body: order.body.slice(..2), ..order }, "cannot read the command"),
    ];
    for (order, cause) in cases {
        let reply = desk.draft(|controller, now, draft| controller.decide(now, draft, &order));
        let refusal = Order::read_reply::<Unregister>(&reply).unwrap_err();
        assert!(refusal.to_string().contains(cause) && desk.entry_bytes == 0, "{refusal}");
    }
}
