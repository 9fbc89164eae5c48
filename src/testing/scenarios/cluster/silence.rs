//! Nodes that fall silent without closing their connections. All times are virtual.

use super::harness::describe_quorum;
use super::*;
use crate::metrics;
use crate::model::NodeId;

async fn controller(cluster: &Cluster) -> NodeId {
    NodeId(cluster.ask(1, 0, &describe_quorum()).await.unwrap().topics[0].partitions[0].leader_id)
}

fn fencings() -> u64 {
    metrics::with(|meters| meters.silent_nodes.get())
}

/// Each node leads one partition. Returns how long it takes until all three have taken a write.
async fn pause_of_writes(cluster: &mut Cluster, fault: impl FnOnce(&mut Cluster)) -> std::time::Duration {
    let began = cluster.host().now();
    fault(cluster);
    for index in 0..3 {
        cluster.produce_to("t", index, batch(&["a"])).await.unwrap();
    }
    cluster.host().now() - began
}

async fn place(cluster: &Cluster) {
    cluster.place("t", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]).await;
}

#[test]
fn writes_resume_within_three_seconds_whichever_node_falls_silent() {
    for_seeds(0..24, |seed| {
        let world = World::new(seed);
        let mut cluster = Cluster::new(&world, &[Role::Both; 3], &["cores=1"]);
        world.run(async {
            cluster.start().await;
            place(&cluster).await;
            cluster.pause(SECOND.mul_f64(1.0 + world.rng().f64())).await;
            let active = controller(&cluster).await;
            let node = if seed % 2 == 0 { active } else { NodeId(active.0 % 3 + 1) };
            let pause = pause_of_writes(&mut cluster, |cluster| match seed % 3 {
                0 => cluster[node].freeze(),
                1 => cluster[node].cut_power(),
                _ => cluster.isolate(node),
            })
            .await;
            assert!((SECOND..SECOND * 5 / 2).contains(&pause), "{pause:?}");
        });
    });
}

#[test]
fn an_explicit_session_timeout_is_kept() {
    scenario(3, &["broker.session.timeout.ms=9000"], async |cluster| {
        place(cluster).await;
        let node = NodeId(controller(cluster).await.0 % 3 + 1);
        assert!(pause_of_writes(cluster, |cluster| cluster[node].freeze()).await > 7 * SECOND);
    });
}

#[test]
fn a_node_that_keeps_pausing_is_fenced_only_twice() {
    scenario(3, &[], async |cluster| {
        let (node, before) = (NodeId(controller(cluster).await.0 % 3 + 1), fencings());
        for _ in 0..20 {
            cluster.pause(2 * SECOND).await;
            cluster[node].freeze();
            cluster.pause(3 * SECOND).await;
            cluster[node].thaw();
        }
        assert_eq!(fencings() - before, 2);
    });
}

#[test]
fn a_pause_of_the_whole_cluster_fences_nobody() {
    scenario(3, &[], async |cluster| {
        let before = fencings();
        for seconds in [1, 2, 5, 20] {
            cluster.nodes().into_iter().for_each(|node| cluster[node].freeze());
            cluster.pause(seconds * SECOND).await;
            for node in cluster.nodes() {
                cluster[node].thaw();
                cluster.pause(SECOND / 4).await;
            }
        }
        assert_eq!(fencings(), before);
    });
}
