//! The balancer, from the measurement of load to the moves.

use super::*;
use crate::metrics;
use crate::model::NodeId;
use crate::testing::scenarios::settings::{CLUSTER, SET, edit};

/// This thread's moves so far: between cores, of leaderships, and of replicas between nodes.
pub fn balancer_moves() -> [u64; 3] {
    metrics::with(|meters| meters.balancer_moves.each_ref().map(|counter| counter.get()))
}

/// Writes to each partition twice a second, and returns the moves meanwhile.
async fn write_for(cluster: &Cluster, partitions: &[i32], seconds: u32) -> [u64; 3] {
    let before = balancer_moves();
    for _ in 0..2 * seconds {
        let next = cluster.host().now() + SECOND / 2;
        for &index in partitions {
            cluster.produce_to("t", index, batch(&["a"])).await.unwrap();
        }
        cluster.host().sleep_until(next).await;
    }
    std::array::from_fn(|kind| balancer_moves()[kind] - before[kind])
}

#[test]
fn hot_partitions_spread_over_the_cores_in_either_view() {
    for view in ["advertised.brokers=cores", "advertised.brokers=nodes"] {
        scenario(1, &[view, "cores=4", "balancer.min.load.bytes=1000"], async |cluster| {
            cluster.create("t", 16, &[]).await;
            let hot = [0, 4, 8, 12];
            assert_eq!(write_for(cluster, &hot, 45).await, [3, 0, 0]);
            assert_eq!(write_for(cluster, &hot, 60).await, [0; 3]);
            assert_eq!(cluster.texts("t").await.len(), 210);
        });
    }
}

#[test]
fn leaderships_move_once_a_dynamic_setting_allows_it() {
    scenario(3, &["cores=1", "balancer.min.load.bytes=1000", "balancer.interval.ms=2000"], async |cluster| {
        cluster.place("t", &[&[1, 2, 3][..]; 3], &[]).await;
        assert_eq!(write_for(cluster, &[0, 1, 2], 15).await, [0; 3]);
        edit(&mut cluster[NodeId(1)].connect(0).await, CLUSTER, "balancer.nodes.enable", SET, "true").await;
        assert_eq!(write_for(cluster, &[0, 1, 2], 30).await, [0, 2, 0]);
        let mut leaders = Vec::new();
        for index in 0..3 {
            leaders.push(cluster.leader("t", index).await);
        }
        leaders.sort();
        assert_eq!(leaders, cluster.nodes());
    });
}

#[test]
fn a_copy_to_an_emptier_disk_is_throttled() {
    let settings = ["cores=1", "balancer.nodes.enable=true", "balancer.throttled.rate=500000"];
    scenario(2, &settings, async |cluster| {
        cluster.nodes().into_iter().for_each(|node| cluster[node].machine.set_capacity(Some(150_000_000)));
        cluster.place("t", &[&[1], &[1]], &[]).await;
        for index in (0..200).map(|nth| nth % 2) {
            cluster.produce_to("t", index, batch(&[vec![7; 100_000]])).await.unwrap();
        }
        let has_replicas = async |count| {
            let mut views = Vec::new();
            for index in 0..2 {
                views.extend(cluster.view(NodeId(1), "t", index).await.map(|it| it.replica_nodes));
            }
            let is_there = views.iter().any(|replicas| replicas.len() == count && replicas.contains(&2));
            if is_there { Ok(cluster.host().now()) } else { Err(views) }
        };
        let began = cluster.eventually("a copy to start", async || has_replicas(2).await).await;
        let seconds = (cluster.eventually("it to end", async || has_replicas(1).await).await - began).as_secs();
        assert!((15..=22).contains(&seconds), "{seconds} s");
    });
}

/// How many partitions of `t` are in each log dir.
fn partitions_by_log_dir(cluster: &Cluster) -> [usize; 2] {
    ["/one/t-", "/two/t-"].map(|dir| cluster[NodeId(1)].files(dir, "partition.meta").len())
}

#[test]
fn an_added_log_directory_gets_its_share_of_the_bytes_unless_it_is_cordoned() {
    for (cordoned, expected) in [("cordoned.log.dirs=", [2, 2]), ("cordoned.log.dirs=/two", [4, 0])] {
        scenario(1, &["log.dirs=/one,/two", cordoned, "balancer.log.dirs.enable=true"], async |cluster| {
            let node = NodeId(1);
            cluster[node].config.log_dirs.pop();
            cluster[node].crash_and_restart().await;
            cluster.create("t", 4, &[]).await;
            for index in (0..200).map(|nth| nth % 4) {
                cluster.produce_to("t", index, batch(&[vec![7; 100_000]])).await.unwrap();
            }
            cluster[node].config.log_dirs.push("/two".into());
            cluster[node].crash_and_restart().await;
            cluster[node].machine.set_capacity(Some(cluster[node].machine.used_bytes().max(150_000_000)));
            for _ in 0..10 {
                cluster.pause(120 * SECOND).await;
                assert_eq!(partitions_by_log_dir(cluster), expected);
            }
        });
    }
}

#[test]
fn hot_partitions_spread_over_the_log_directories_and_stay() {
    let settings = ["log.dirs=/one,/two", "cores=1", "balancer.log.dirs.enable=true", "balancer.min.load.bytes=1"];
    scenario(1, &settings, async |cluster| {
        let moves = || metrics::with(|meters| meters.balancer_log_dir_moves.get());
        cluster.create("t", 4, &[]).await;
        let before = moves();
        for _ in 0..3 {
            write_for(cluster, &[0, 2], 60).await;
            assert_eq!((moves() - before, partitions_by_log_dir(cluster)), (1, [1, 3]));
        }
        assert_eq!(cluster.texts("t").await.len(), 360);
    });
}
