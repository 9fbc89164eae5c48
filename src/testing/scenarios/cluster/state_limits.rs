//! How many producers, groups and transactional ids a node takes, and what happens to them when its memory is full.
//!
//! The nodes have 64 MiB per core, an eighth of what two cores get on a machine of 2 GB. The loads are an eighth of
//! those that Kafka takes with a heap of 1 GB.

use super::harness::dial;
use super::*;
use crate::cluster::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::metrics::{self, StateKind};
use crate::model::NodeId;
use crate::protocol::wire::Request;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use crate::protocol::wire::group::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;
use crate::protocol::wire::produce::{PartitionProduceData, ProduceRequest};
use crate::testing::scenarios::client::{PRODUCE, produce_request};
use crate::testing::scenarios::txn_producer::TxnProducer;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

/// Connections to the coordinators of one kind of key.
struct Coordinators(Vec<TestConnection>);

impl Coordinators {
    /// Waits until the internal topic has leaders, and connects to them.
    async fn of(cluster: &Cluster, key_type: i8) -> Self {
        let find = FindCoordinatorRequest { key: "any".into(), key_type, ..Default::default() };
        cluster.ask(cluster.reachable_brokers()[0].0, 3, &find).await.unwrap();
        let (topic, mut leaders) = (if key_type == GROUP_KEY { OFFSETS_TOPIC } else { TRANSACTIONS_TOPIC }, Vec::new());
        for index in 0..cluster[NodeId(1)].config.groups.offsets_topic_partitions {
            leaders.push(cluster.await_leader(topic, index).await.leader_id);
        }
        leaders.sort_unstable();
        leaders.dedup();
        cluster.pause(5 * SECOND).await;
        let mut links = Vec::new();
        for leader in leaders {
            links.push(dial(&cluster.host(), leader).await.unwrap());
        }
        Self(links)
    }

    /// The error code from the one that is the request's coordinator.
    async fn call<R: Request>(&mut self, version: i16, request: &R, code_of: impl Fn(R::Response) -> i16) -> i16 {
        for link in &mut self.0 {
            match code_of(link.call(version, request).await) {
                code::NOT_COORDINATOR => {}
                code => return code,
            }
        }
        panic!("no broker is the coordinator");
    }

    /// Commits offsets for ten partitions.
    async fn commit(&mut self, group: usize) -> i16 {
        let partition = |partition_index| OffsetCommitRequestPartition { partition_index, ..Default::default() };
        let partitions = (0..10).map(partition).collect();
        let request = OffsetCommitRequest {
            group_id: format!("g{group}"),
            generation_id_or_member_epoch: -1,
            topics: vec![OffsetCommitRequestTopic { name: "t".into(), partitions, ..Default::default() }],
            ..Default::default()
        };
        self.call(8, &request, |reply| reply.topics[0].partitions[0].error_code).await
    }

    async fn join(&mut self, group: usize) -> i16 {
        let request = ConsumerGroupHeartbeatRequest {
            group_id: format!("g{group}"),
            member_id: "member".into(),
            rebalance_timeout_ms: 10_000,
            subscribed_topic_names: Some(vec!["t".into()]),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        self.call(1, &request, |reply| reply.error_code).await
    }

    async fn init(&mut self, id: usize) -> i16 {
        let transactional_id = Some(format!("t{id}"));
        let request = InitProducerIdRequest { transactional_id, transaction_timeout_ms: 60_000, ..Default::default() };
        self.call(4, &request, |reply| reply.error_code).await
    }
}

#[test]
fn seventy_five_producers_write_to_four_hundred_partitions_on_three_nodes() {
    scenario(3, &["cores=1"], async |cluster| {
        cluster.place("t", &[&[1, 2, 3][..]; 400], &[]).await;
        let mut link = cluster.leader_link("t", 0).await;
        for producer in 0..75 {
            let (records, mut request) = (numbered(producer, 0, &["x"]), produce_request("t", 0, Default::default()));
            let partitions = (0..400).map(|index| PartitionProduceData { index, records: Some(records.clone()) });
            request.topic_data[0].partition_data = partitions.collect();
            let responses = link.call(PRODUCE, &request).await.responses.remove(0).partition_responses;
            assert!(responses.iter().all(|it| it.error_code == code::NONE), "producer {producer}");
        }
    });
}

#[test]
fn twelve_thousand_short_lived_producers_lock_nobody_out() {
    scenario(1, &["cores=1", "min.insync.replicas=1"], async |cluster| {
        cluster.create("t", 1, &[]).await;
        let mut link = cluster.leader_link("t", 0).await;
        for first in (0..12_000).step_by(500) {
            for producer in first..first + 500 {
                let request = ProduceRequest { acks: 1, ..produce_request("t", 0, numbered(producer, 0, &["x"])) };
                link.send(PRODUCE, &request).await.unwrap();
            }
            for producer in first..first + 500 {
                assert_eq!(link.acknowledgement().await.unwrap().base_offset, producer);
            }
        }
    });
}

#[test]
fn one_core_takes_thousands_of_groups_and_transactional_ids() {
    let settings = ["cores=1", "min.insync.replicas=1", "transaction.state.log.num.partitions=2"];
    scenario(1, &settings, async |cluster| {
        cluster.create("t", 10, &[]).await;
        let mut groups = Coordinators::of(cluster, GROUP_KEY).await;
        for group in 0..2500 {
            assert_eq!(groups.commit(group).await, code::NONE, "group {group}");
        }
        let mut transactions = Coordinators::of(cluster, TRANSACTION_KEY).await;
        for id in 0..12_500 {
            assert_eq!(transactions.init(id).await, code::NONE, "id {id}");
        }
    });
}

#[test]
fn full_nodes_refuse_new_state_and_serve_all_existing_state_after_one_of_them_dies() {
    let world = World::new(1);
    let settings = ["cores=1", "offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3"];
    let mut cluster = Cluster::new(&world, &[Role::Both; 3], &settings);
    for node in cluster.nodes() {
        cluster[node].config.core_memory_bytes = 512 << 10;
    }
    let refusals =
        || [StateKind::Groups, StateKind::Transactions].map(|kind| metrics::with(|it| it.state_refusals(kind)));
    world.run(async {
        cluster.start().await;
        cluster.create("t", 10, &[]).await;
        let (mut groups, mut transactions) =
            (Coordinators::of(&cluster, GROUP_KEY).await, Coordinators::of(&cluster, TRANSACTION_KEY).await);
        let (mut group_ids, mut transactional_ids, before) = (Vec::new(), Vec::new(), refusals());
        for number in 0..300 {
            match groups.commit(number).await {
                code::NONE => group_ids.push(number),
                refused => assert_eq!(refused, code::INVALID_COMMIT_OFFSET_SIZE),
            }
        }
        for number in 0..900 {
            match transactions.init(number).await {
                code::NONE => transactional_ids.push(number),
                refused => assert_eq!(refused, code::COORDINATOR_NOT_AVAILABLE),
            }
        }
        assert!((30..290).contains(&group_ids.len()) && (30..890).contains(&transactional_ids.len()));
        let refused = [300 - group_ids.len() as u64, 900 - transactional_ids.len() as u64];
        assert_eq!(refusals(), [before[0] + refused[0], before[1] + refused[1]]);

        cluster[NodeId(3)].kill();
        let mut groups = Coordinators::of(&cluster, GROUP_KEY).await;
        for &group in &group_ids {
            assert_eq!(groups.commit(group).await, code::NONE);
        }
        for &group in group_ids.iter().step_by(8) {
            assert_eq!(groups.join(group).await, code::NONE);
        }
        assert_eq!(groups.join(1000).await, code::GROUP_MAX_SIZE_REACHED);
        let mut leader = cluster.leader_link("t", 0).await;
        for id in transactional_ids.iter().step_by(8) {
            let mut producer = TxnProducer::init(&cluster[NodeId(1)], &format!("t{id}"), true).await;
            assert!(producer.write(&mut leader, "t", 0, 0).await.is_ok(), "id {id}");
            producer.end(true).await;
        }
    });
}
