use super::*;
use crate::protocol::wire::add_raft_voter::AddRaftVoterRequest;
use crate::protocol::wire::remove_raft_voter::RemoveRaftVoterRequest;

pub async fn add(cluster: &Cluster, node: NodeId, voter_directory_id: Uuid) -> i16 {
    let request = AddRaftVoterRequest { cluster_id: None, voter_id: node.0, voter_directory_id, ..Default::default() };
    cluster.ask(cluster.reachable_brokers()[0].0, 0, &request).await.unwrap().error_code
}

async fn remove(cluster: &Cluster, node: NodeId) -> i16 {
    let voter_directory_id = directory_of(&cluster.quorum().await.current_voters, node).unwrap_or_default();
    let request = RemoveRaftVoterRequest { cluster_id: None, voter_id: node.0, voter_directory_id };
    cluster.ask(cluster.reachable_brokers()[0].0, 0, &request).await.unwrap().error_code
}

#[test]
fn a_quorum_of_one_grows_to_three_and_outlives_its_first_voter() {
    scenario(1, &[], async |cluster| {
        cluster.create_through(ONE, "old").await.unwrap();
        assert_eq!(remove(cluster, ONE).await, code::INVALID_REQUEST);
        let through =
            |seed| ["controller.quorum.voters=".to_owned(), format!("controller.quorum.bootstrap.servers={seed}:9093")];
        for seed in ["node1", "node2"] {
            let node = cluster.add(Role::Both, &through(seed).each_ref().map(String::as_str));
            cluster.start().await;
            let directory = directory_of(&cluster.quorum().await.observers, node).unwrap();
            assert_eq!(add(cluster, node, Uuid([1; 16])).await, code::VOTER_NOT_FOUND);
            assert_eq!(add(cluster, node, directory).await, code::NONE);
            assert_eq!(add(cluster, node, directory).await, code::DUPLICATE_VOTER);
        }
        assert_eq!(remove(cluster, ONE).await, code::NONE);
        let quorum = cluster.quorum().await;
        assert_eq!((ids(&quorum.current_voters), ids(&quorum.observers)), (vec![2, 3], vec![1]));
        cluster[ONE].crash_and_restart().await;
        cluster[ONE].kill();
        cluster[TWO].crash_and_restart().await;
        assert_eq!(cluster.create_through(THREE, "new").await, Some(code::NONE));
        assert_eq!(cluster.topics(THREE).await, ["new", "old"]);
    });
}

#[test]
fn a_change_that_cannot_work_is_refused() {
    scenario_of(&[Role::Both, Role::Both, Role::Both, Role::Broker], &[], async |cluster| {
        assert_eq!(add(cluster, NodeId(4), Uuid::ZERO).await, code::INVALID_REQUEST);
        assert_eq!(remove(cluster, NodeId(4)).await, code::VOTER_NOT_FOUND);
        let request = RemoveRaftVoterRequest { cluster_id: Some("other".into()), voter_id: 1, ..Default::default() };
        assert_eq!(cluster.ask(1, 0, &request).await.unwrap().error_code, code::INCONSISTENT_CLUSTER_ID);
        cluster[THREE].kill();
        cluster.pause(2 * SECOND).await;
        assert_eq!(remove(cluster, TWO).await, code::INVALID_REQUEST);
        assert_eq!(remove(cluster, THREE).await, code::NONE);
        cluster[NodeId(4)].kill();
        cluster.pause(601 * SECOND).await;
        assert!(cluster.quorum().await.observers.is_empty());
        cluster.start().await;
        assert_eq!(ids(&cluster.quorum().await.observers), [3, 4]);
    });
}

#[test]
fn a_restart_remembers_that_a_voter_was_removed() {
    scenario_of(&[Role::Both, Role::Controller], &[], async |cluster| {
        assert_eq!(remove(cluster, TWO).await, code::NONE);
        cluster.pause(SECOND).await;
        cluster[TWO].kill();
        cluster[ONE].kill();
        cluster[ONE].boot();
        cluster.pause(10 * SECOND).await;
        assert_eq!(cluster.create_through(ONE, "new").await, Some(code::NONE));
    });
}

#[test]
fn a_new_metadata_disk_costs_a_voter_no_replica() {
    scenario(3, &["metadata.log.dir=/metadata"], async |cluster| {
        cluster.place("t", &[&[1]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        cluster[ONE].stop().await;
        cluster[ONE].machine.remove("/metadata");
        cluster.start().await;
        assert_eq!(cluster.texts("t").await, ["a"]);
    });
}

#[test]
fn a_node_that_finds_only_itself_at_its_bootstrap_address_bootstraps_a_quorum() {
    let settings = ["controller.quorum.voters=", "controller.quorum.bootstrap.servers=node1:9093"];
    scenario(1, &[&settings[..], &["listeners=PLAINTEXT://node1:9092,CONTROLLER://:9093"]].concat(), async |cluster| {
        assert!(!cluster[ONE].config.cluster.is_standalone);
        assert_eq!(cluster.create_through(ONE, "new").await, Some(code::NONE));
    });
}
