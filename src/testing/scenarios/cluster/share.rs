//! Share groups while leaders and coordinators change.

use super::harness::{dial, node_of};
use super::*;
use crate::model::NodeId;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::testing::scenarios::share::consumer::ShareConsumer;
use crate::testing::scenarios::share::requests::{ACCEPT, alter_offsets_request};

const GROUP: &str = "queue";

/// Creates the group, and a topic of three records that another node than the group's coordinator leads. Returns the
/// coordinator and that leader.
async fn create_queue(cluster: &Cluster) -> (NodeId, NodeId) {
    create_queue_with(cluster, 3, &[]).await
}

async fn create_queue_with(
    cluster: &Cluster,
    replication_factor: usize,
    settings: &[(&str, &str)],
) -> (NodeId, NodeId) {
    let find = async || {
        let found = cluster.ask(1, 3, &FindCoordinatorRequest { key: GROUP.into(), ..Default::default() }).await;
        found.filter(|it| it.error_code == code::NONE).map(|it| it.node_id).ok_or("none")
    };
    let coordinator = cluster.eventually("a coordinator", find).await;
    let replicas = [1, 2, 3].map(|step| (node_of(coordinator).0 + step - 1) % 3 + 1);
    cluster.place("jobs", &[&replicas[..replication_factor]], settings).await;
    cluster.produce("jobs", batch(&["a", "b", "c"])).await.unwrap();
    let reset = async || match cluster.ask(coordinator, 0, &alter_offsets_request(GROUP, "jobs", &[0], 0)).await {
        Some(response) if response.error_code == code::NONE => Ok(()),
        other => Err(other),
    };
    cluster.eventually("the group", reset).await;
    (node_of(coordinator), NodeId(replicas[0]))
}

async fn consumer(cluster: &Cluster, member: &str) -> ShareConsumer {
    let mut link = dial(&cluster.host(), cluster.await_leader("jobs", 0).await.leader_id).await.unwrap();
    let topic_id = link.describe("jobs").await.topic_id;
    ShareConsumer::new(link, GROUP, member, topic_id).waiting(2000)
}

#[test]
fn a_leader_that_has_been_replaced_delivers_nothing_that_its_successor_may_have_confirmed() {
    scenario(3, &[], async |cluster| {
        let (_, leader) = create_queue(cluster).await;
        let mut stale = consumer(cluster, "stale").await.limit_to(1);
        assert_eq!(stale.fetch().await, [(0, 0, 1)]);
        cluster.isolate(leader);
        let mut ann = consumer(cluster, "ann").await;
        assert_eq!(ann.fetch().await, [(0, 2, 1)]);
        assert_eq!(ann.acknowledge(&[(0, 2, ACCEPT)]).await, code::NONE);

        stale.send(&[]).await;
        let response = stale.response().await;
        assert!(response.responses[0].partitions[0].acquired_records.is_empty(), "{response:?}");
        assert_ne!(stale.acknowledge(&[(0, 0, ACCEPT)]).await, code::NONE);
    });
}

#[test]
fn locks_outlast_the_coordinator_and_its_successor_confirms_their_acknowledgements() {
    scenario(3, &[], async |cluster| {
        let (coordinator, _) = create_queue(cluster).await;
        let mut ann = consumer(cluster, "ann").await;
        assert_eq!(ann.fetch().await, [(0, 2, 1)]);
        cluster[coordinator].kill();
        assert_eq!(ann.acknowledge(&[(0, 1, ACCEPT)]).await, code::NONE);
        assert_eq!(consumer(cluster, "bob").await.fetch().await, []);
        drop(ann);
        assert_eq!(consumer(cluster, "bob").await.fetch().await, [(2, 2, 2)]);
    });
}

#[test]
fn records_that_get_the_offsets_of_lost_ones_are_delivered() {
    scenario(3, &[], async |cluster| {
        let (_, leader) = create_queue_with(cluster, 2, &[("min.insync.replicas", "1")]).await;
        let follower = NodeId(leader.0 % 3 + 1);
        cluster[follower].stop().await;
        assert_eq!(cluster.produce("jobs", batch(&["lost"])).await, Ok(3));
        let mut ann = consumer(cluster, "ann").await;
        assert_eq!(ann.fetch().await, [(0, 3, 1)]);
        assert_eq!(ann.close(&[(0, 3, ACCEPT)]).await, code::NONE);

        cluster[leader].kill();
        cluster[follower].start().await;
        cluster.pause(20 * SECOND).await;
        cluster.elect_uncleanly().await;
        assert_eq!(cluster.produce("jobs", batch(&["d", "e"])).await, Ok(3));
        assert_eq!(consumer(cluster, "bob").await.fetch().await, [(3, 4, 1)]);
    });
}
