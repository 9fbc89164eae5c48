//! The clients that run during the faults, on their own machine.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::checker::Partition;
use super::client::{Client, TIMEOUT_MS};
use super::producer::Producer;
use super::shape::{LOG_DIRS, PARTITIONS, one_of};
use crate::model::ShardId;
use crate::protocol::wire::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use crate::protocol::wire::alter_replica_log_dirs::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic, AlterReplicaLogDirsRequest,
};
use crate::protocol::wire::elect_leaders::ElectLeadersRequest;
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::group::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use crate::protocol::wire::list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};
use crate::server::api::code;
use crate::testing::scenarios::client::fetch_request;
use crate::testing::scenarios::cluster::harness::{node_of, rack_of};
use crate::testing::sim::{Process, World};

pub const MACHINE: &str = "clients";

#[derive(Default)]
struct WorkloadState {
    is_ending: Cell<bool>,
    /// The unfinished producers, each with the reason that it is blocked.
    busy: RefCell<BTreeMap<usize, String>>,
}

pub struct Workload {
    process: Process,
    template: Client,
    state: Rc<WorkloadState>,
}

impl Workload {
    /// A workload with only one producer for each of `partitions`.
    pub fn producers_only(world: &World, template: &Client, partitions: impl IntoIterator<Item = Partition>) -> Self {
        let process = world.machine(MACHINE).boot();
        let workload = Self { template: template.fork(process.host()), process, state: Rc::default() };
        for (number, partition) in partitions.into_iter().enumerate() {
            let state = workload.state.clone();
            workload.spawn(move |client| produce(Producer::new(client, partition), number, state));
        }
        workload
    }

    pub fn start(world: &World, template: &Client) -> Self {
        // One partition has two producers.
        let workload = Self::producers_only(world, template, PARTITIONS.into_iter().chain([PARTITIONS[0]]));
        PARTITIONS.into_iter().for_each(|partition| workload.spawn(move |client| consume(client, partition)));
        workload.spawn(commit);
        workload.spawn(watch_epochs);
        workload.spawn(watch_end_offsets);
        workload
    }

    pub fn spawn<F: Future<Output = ()> + 'static>(&self, task: impl FnOnce(Client) -> F) {
        let host = self.process.host();
        host.spawn(task(self.template.fork(host.clone())));
    }

    /// Tells the producers to finish their pending batches. Returns why one is blocked, until all are done.
    pub fn drain(&self) -> Result<(), String> {
        self.state.is_ending.set(true);
        self.state.busy.borrow().values().next().cloned().map_or(Ok(()), Err)
    }

    pub fn end(self) {
        self.process.kill();
    }
}

async fn produce(mut producer: Producer, number: usize, state: Rc<WorkloadState>) {
    while !(state.is_ending.get() && producer.is_idle()) {
        state.busy.borrow_mut().insert(number, producer.stuck_reason());
        if !state.is_ending.get() {
            let batches = producer.client.rng.usize(1..=5);
            producer.write(batches).await;
        }
        if !producer.is_idle() {
            producer.attempt().await;
        }
        if producer.is_idle() {
            let pause = one_of(&mut producer.client.rng, &[2, 200, 700]);
            producer.client.sleep_up_to(pause).await;
            if producer.client.rng.u8(..30) == 0 {
                producer.reset();
            }
        }
    }
    state.busy.borrow_mut().remove(&number);
}

/// Reads from the leader, its preferred read replica or a random replica, and occasionally seeks backwards.
async fn consume(mut client: Client, partition: Partition) {
    let (rack_id, mut position, mut chosen) = (rack_of(client.any_node()), 0, None);
    loop {
        let view = client.view(partition);
        let Some((broker, view)) = chosen.or(view.as_ref().and_then(|view| view.leader)).zip(view) else {
            client.refresh_leader(partition, None).await;
            continue;
        };
        let mut request = fetch_request(partition.topic, &[(partition.index, position)]);
        request.topics[0].partitions[0].current_leader_epoch = one_of(&mut client.rng, &[view.epoch, -1]);
        request.topics[0].partitions[0].partition_max_bytes = one_of(&mut client.rng, &[2000, 100_000]);
        let request = FetchRequest { max_wait_ms: 400, rack_id: rack_id.clone(), ..request };
        match client.fetch(partition, broker, &request).await {
            Some((data, _, next)) if data.error_code == code::NONE => {
                position = next;
                chosen = Some(data.preferred_read_replica).filter(|&replica| replica >= 0).or(chosen);
            }
            failed => {
                chosen = None;
                let data = failed.map(|(data, ..)| data);
                position = position.max(data.as_ref().map_or(0, |data| data.log_start_offset));
                client.refresh_leader(partition, data.as_ref().map(|data| &data.current_leader)).await;
            }
        }
        match client.rng.u8(..60) {
            0 => position = client.rng.i64((position - 50).max(0)..=position),
            1..8 => chosen = Some(one_of(&mut client.rng, &view.replicas)),
            8..20 => client.sleep_up_to(200).await,
            _ => {}
        }
    }
}

pub async fn find_coordinator(client: &mut Client, group: &str) -> Option<i32> {
    let broker = client.any_node().0;
    let response = client.call(broker, 3, &FindCoordinatorRequest { key: group.into(), ..Default::default() }).await?;
    client.succeeded(broker, "FindCoordinator", response.error_code).then_some(response.node_id)
}

/// Commits increasing offsets. A commit without a response may still be applied after a later one, so the client then
/// moves to a new group.
async fn commit(mut client: Client) {
    for group in (0..).map(|number| format!("group-{number}")) {
        let mut coordinator = None;
        for committed_offset in 0..8 {
            let broker = loop {
                client.sleep_up_to(200).await;
                match coordinator {
                    Some(broker) => break broker,
                    None => coordinator = find_coordinator(&mut client, &group).await,
                }
            };
            let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
            let topics =
                vec![OffsetCommitRequestTopic { name: PARTITIONS[0].topic.into(), partitions, ..Default::default() }];
            let request = OffsetCommitRequest { group_id: group.clone(), topics, ..Default::default() };
            client.checker.borrow_mut().commit_sent(&group, committed_offset);
            let Some(response) = client.call(broker, 8, &request).await else { break };
            if client.succeeded(broker, "OffsetCommit", response.topics[0].partitions[0].error_code) {
                client.checker.borrow_mut().commit_acknowledged(&group, committed_offset);
            } else {
                coordinator = None;
            }
        }
    }
}

async fn watch_epochs(mut client: Client) {
    loop {
        client.sleep_up_to(150).await;
        let broker = client.any_node().broker(ShardId(client.rng.u16(..2))).number();
        let Some(metadata) = client.metadata(broker).await else { continue };
        for partition in PARTITIONS {
            if let Some(epoch) = client.update_view(partition, broker, &metadata) {
                client.check(|checker| checker.described(partition, broker, epoch));
            }
        }
    }
}

/// Polls one partition many times in a row, in order to reach its new leader early.
async fn watch_end_offsets(mut client: Client) {
    for partition in PARTITIONS.into_iter().flat_map(|partition| [partition; 20]).cycle() {
        if list_latest(&mut client, partition).await.is_some() {
            client.sleep_up_to(60).await;
        } else {
            client.refresh_leader(partition, None).await;
        }
    }
}

async fn list_latest(client: &mut Client, partition: Partition) -> Option<()> {
    let view = client.view(partition)?;
    let query =
        ListOffsetsPartition { partition_index: partition.index, current_leader_epoch: view.epoch, timestamp: -1 };
    let topics = vec![ListOffsetsTopic { name: partition.topic.into(), partitions: vec![query] }];
    let (leader, request) = (view.leader?, ListOffsetsRequest { replica_id: -1, topics, ..Default::default() });
    let result = client.call(leader, 7, &request).await?.topics.remove(0).partitions.remove(0);
    let is_ok = client.succeeded(leader, "ListOffsets", result.error_code);
    is_ok.then(|| client.check(|checker| checker.listed_latest(partition, leader, result.offset)))
}

/// Reassigns a partition to other nodes or only to other cores, or cancels a reassignment. The target may be a core
/// that no longer exists.
pub async fn reassign(mut client: Client) {
    let partition = one_of(&mut client.rng, &PARTITIONS);
    client.refresh_leader(partition, None).await;
    let Some(view) = client.view(partition) else { return };
    let mut nodes = client.nodes.clone();
    client.rng.shuffle(&mut nodes);
    if client.rng.u8(..3) == 0 {
        nodes = view.replicas.into_iter().map(node_of).collect();
    }
    let replicas =
        nodes.iter().take(3).map(|node| node.broker(ShardId((client.rng.u8(..4) == 0).into())).number()).collect();
    let replicas = Some(replicas).filter(|_| client.rng.u8(..6) > 0);
    tracing::info!("fault: reassign {partition} to {replicas:?}");
    let partitions = vec![ReassignablePartition { partition_index: partition.index, replicas }];
    let topics = vec![ReassignableTopic { name: partition.topic.into(), partitions }];
    let request = AlterPartitionReassignmentsRequest { timeout_ms: TIMEOUT_MS, topics, ..Default::default() };
    let broker = client.any_node().0;
    let Some(response) = client.call(broker, 0, &request).await else { return };
    let codes = response.responses.iter().flat_map(|topic| &topic.partitions).map(|result| result.error_code);
    codes.chain([response.error_code]).for_each(|code| _ = client.succeeded(broker, "a reassignment", code));
}

/// Asks a node to move all its replicas, each to any log directory.
pub async fn move_to_log_dirs(mut client: Client) {
    let dirs = PARTITIONS.map(|partition| AlterReplicaLogDir {
        path: one_of(&mut client.rng, &LOG_DIRS).into(),
        topics: vec![AlterReplicaLogDirTopic { name: partition.topic.into(), partitions: vec![partition.index] }],
    });
    let broker = client.any_node().0;
    let Some(response) = client.call(broker, 2, &AlterReplicaLogDirsRequest { dirs: dirs.into() }).await else {
        return;
    };
    for result in response.results.iter().flat_map(|topic| &topic.partitions) {
        client.succeeded(broker, "AlterReplicaLogDirs", result.error_code);
    }
}

pub async fn elect_preferred(mut client: Client) {
    let request = ElectLeadersRequest { election_type: 0, topic_partitions: None, timeout_ms: TIMEOUT_MS };
    let broker = client.any_node().0;
    let Some(response) = client.call(broker, 2, &request).await else { return };
    let results = response.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
    let codes = results.map(|result| result.error_code).chain([response.error_code]);
    codes.for_each(|code| _ = client.succeeded(broker, "ElectLeaders", code));
}
