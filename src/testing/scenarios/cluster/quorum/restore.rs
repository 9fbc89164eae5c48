//! Copies of nodes that start at new addresses while their original cluster runs, and nodes that really move.

use super::*;

const ORIGINALS: [NodeId; 3] = [ONE, TWO, THREE];
/// The copy of node N is on the machine of node N + 3.
const COPIES: [NodeId; 3] = [NodeId(4), NodeId(5), NodeId(6)];
const NEW_VOTERS: &str = "controller.quorum.voters=1@node4:9093,2@node5:9093,3@node6:9093";
const NO_VOTERS: &str = "controller.quorum.voters=";

/// Backs up a stopped node, and restores it on a new machine.
async fn copy(cluster: &mut Cluster, node: NodeId, role: Role, settings: &[&str]) -> NodeId {
    let id = format!("node.id={node}");
    let copy = cluster.add(role, &[&[id.as_str()], settings].concat());
    cluster[copy].install(&cluster[node].copy_files()).await;
    copy
}

/// Backs up one node at a time, with a write before each.
async fn copy_all(cluster: &mut Cluster, settings: &[&str]) {
    cluster.create("t", 1, &[]).await;
    for node in ORIGINALS {
        cluster.await_full_isr("t", 0).await;
        cluster.produce("t", batch(&[node.to_string()])).await.unwrap();
        cluster[node].stop().await;
        copy(cluster, node, Role::Both, settings).await;
        cluster[node].start().await;
    }
}

fn dials_to_originals(cluster: &Cluster, originals: &[NodeId]) -> u64 {
    let copies = cluster.nodes().into_iter().filter(|node| !originals.contains(node));
    let route = |from, to| cluster.world.route(&harness::machine_of(from), &harness::machine_of(to));
    copies.flat_map(|from| originals.iter().map(move |&to| route(from, to).dials.get())).sum()
}

async fn texts_of_copies(cluster: &Cluster) -> Vec<String> {
    let settled = async || {
        let leader = cluster.view(COPIES[2], "t", 0).await.filter(|it| it.leader_id >= 0).ok_or(())?.leader_id;
        let mut link = harness::dial(&cluster.host(), leader + 3).await.map_err(drop)?;
        if link.list_offset("t", -1).await.error_code == code::NONE { Ok(link) } else { Err(()) }
    };
    cluster.eventually("a copy to lead", settled).await.texts("t").await
}

#[test]
fn a_restored_cluster_never_connects_to_its_original() {
    let seeds = "controller.quorum.bootstrap.servers=node4:9093,node5:9093,node6:9093";
    for settings in [&[NEW_VOTERS][..], &[NO_VOTERS, seeds]] {
        scenario(3, &[], async |cluster| {
            copy_all(cluster, settings).await;
            COPIES.into_iter().for_each(|node| cluster[node].boot());
            cluster.pause(30 * SECOND).await;
            assert!(COPIES.iter().all(|&node| cluster[node].is_running() && !cluster[node].is_serving()));
            for node in COPIES {
                cluster[node].stop().await;
            }

            cluster[COPIES[2]].recover_quorum().await.unwrap();
            COPIES[..2].iter().for_each(|&node| cluster[node].machine.remove(LOG_DIR));
            cluster.start().await;
            assert_eq!(texts_of_copies(cluster).await, ["1", "2", "3"]);
            cluster.pause(30 * SECOND).await;
            assert_eq!(dials_to_originals(cluster, &ORIGINALS), 0);
            COPIES.into_iter().for_each(|node| cluster[node].kill());
            assert_eq!(cluster.produce("t", batch(&["4"])).await, Ok(3));
        });
    }
}

#[test]
fn one_restored_node_never_connects_to_its_original() {
    scenario(3, &[], async |cluster| {
        copy_all(cluster, &[NO_VOTERS, "min.insync.replicas=1"]).await;
        let node = COPIES[2];
        cluster[node].boot();
        cluster.pause(30 * SECOND).await;
        cluster[node].stop().await;
        cluster[node].recover_quorum().await.unwrap();
        cluster[node].start().await;
        let request = crate::protocol::wire::elect_leaders::ElectLeadersRequest { election_type: 1, ..<_>::default() };
        assert_eq!(cluster.ask(node.0, 2, &request).await.unwrap().error_code, code::NONE);
        assert_eq!(texts_of_copies(cluster).await, ["1", "2", "3"]);
        cluster[node].crash_and_restart().await;
        cluster.pause(30 * SECOND).await;
        assert_eq!(dials_to_originals(cluster, &ORIGINALS), 0);
    });
}

#[test]
fn copies_of_an_only_voter_and_of_its_broker_never_connect_to_their_originals() {
    scenario_of(&[Role::Both, Role::Broker], &[], async |cluster| {
        cluster.create("t", 1, &[]).await;
        for (node, role) in [(ONE, Role::Both), (TWO, Role::Broker)] {
            cluster[node].kill();
            let copy = copy(cluster, node, role, &["controller.quorum.voters=1@node3:9093"]).await;
            cluster[node].start().await;
            cluster[copy].boot();
        }
        cluster.pause(30 * SECOND).await;
        assert_eq!(dials_to_originals(cluster, &[ONE, TWO]), 0);
    });
}

#[test]
fn a_copy_of_a_single_node_starts_at_any_address() {
    scenario(1, &[], async |cluster| {
        cluster.create("t", 1, &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        cluster[ONE].stop().await;
        let node = copy(cluster, ONE, Role::Both, &[NO_VOTERS]).await;
        cluster.start().await;
        assert_eq!(cluster[node].leader("t", 0).await.texts("t").await, ["a"]);
        assert_eq!(dials_to_originals(cluster, &[ONE]), 0);
    });
}

#[test]
fn a_node_that_really_moves_finds_its_cluster_through_any_other() {
    scenario_of(&[Role::Both, Role::Both, Role::Both, Role::Broker], &[], async |cluster| {
        for (node, role) in [(ONE, Role::Both), (NodeId(4), Role::Broker)] {
            cluster[node].stop().await;
            let moved = copy(cluster, node, role, &[NO_VOTERS, "controller.quorum.bootstrap.servers=node2:9093"]).await;
            cluster[moved].start().await;
        }
        cluster[THREE].kill();
        let create = async || cluster.create_through(TWO, "t").await.ok_or(());
        assert!([code::NONE, code::TOPIC_ALREADY_EXISTS].contains(&cluster.eventually("a topic", create).await));
    });
}

#[test]
fn a_whole_cluster_moves_with_the_check_turned_off() {
    scenario(3, &[], async |cluster| {
        cluster.create("t", 1, &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        for node in ORIGINALS {
            cluster[node].stop().await;
            copy(cluster, node, Role::Both, &[NEW_VOTERS, "metadata.address.check.enable=false"]).await;
        }
        COPIES.into_iter().for_each(|node| cluster[node].boot());
        cluster.pause(5 * SECOND).await;
        assert_eq!(texts_of_copies(cluster).await, ["a"]);
    });
}
