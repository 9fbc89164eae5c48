//! AlterReplicaLogDirs.

use std::time::Duration;

use super::log_dirs::{TWO_DIRS, fill};
use super::replication::{N1, N2, await_texts, data_scenario};
use super::*;
use crate::model::NodeId;
use crate::protocol::wire::alter_replica_log_dirs::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic, AlterReplicaLogDirsRequest,
};
use crate::protocol::wire::describe_log_dirs::DescribeLogDirsRequest;
use crate::testing::scenarios::settings::{SET, edit};

async fn move_to(cluster: &Cluster, node: i32, topic: &str, dir: &str) -> i16 {
    let topics = vec![AlterReplicaLogDirTopic { name: topic.into(), partitions: vec![0] }];
    let request = AlterReplicaLogDirsRequest { dirs: vec![AlterReplicaLogDir { path: dir.into(), topics }] };
    cluster.ask(node, 2, &request).await.unwrap().results[0].partitions[0].error_code
}

/// The log dirs that list `t-0`, each with whether that is a future replica.
async fn dirs_of(cluster: &Cluster, node: i32) -> Vec<(String, bool)> {
    let dirs = cluster.ask(node, 4, &DescribeLogDirsRequest::default()).await.unwrap().results;
    let listing = dirs.iter().filter_map(|dir| Some((dir, dir.topics.iter().find(|topic| topic.name == "t")?)));
    listing.map(|(dir, topic)| (dir.log_dir.clone(), topic.partitions[0].is_future_key)).collect()
}

async fn await_dir(cluster: &Cluster, node: i32, dir: &str) {
    let check =
        async || Some(dirs_of(cluster, node).await).filter(|it| *it != [(dir.into(), false)]).map_or(Ok(()), Err);
    cluster.eventually("the move to end", check).await;
}

async fn set(cluster: &Cluster, key: &str, value: &str) {
    edit(&mut cluster[N1].connect(0).await, (4, "1"), key, SET, value).await;
}

#[test]
fn leaders_and_followers_move_while_they_are_written_and_leave_no_files() {
    data_scenario(&["log.dirs=/one,/two", "cores=1", "log.segment.bytes=1048576"], async |cluster| {
        fill(cluster, &[1, 2, 3]).await;
        let (large, mut texts) = ("x".repeat(100_000), vec!["a"]);
        for sequence in 1..60 {
            if let Some(node) = [(30, 1), (45, 2)].iter().find(|(at, _)| *at == sequence) {
                assert_eq!(move_to(cluster, node.1, "t", "/one").await, code::NONE);
            }
            texts.push(if sequence % 2 == 0 { &large } else { "small" });
            assert_eq!(
                cluster.produce("t", numbered(7, sequence, &texts[sequence as usize..])).await,
                Ok(sequence.into())
            );
            cluster.pause(SECOND / 20).await;
        }
        cluster.pause(10 * SECOND).await;
        for node in [N1, N2] {
            await_dir(cluster, node.0, "/one").await;
            assert!(cluster[node].files("/two/", ".log").is_empty());
            cluster[node].cut_power();
        }
        cluster.start().await;
        for node in [N1, N2] {
            await_texts(cluster, node, &texts).await;
        }
        assert_eq!(cluster.produce("t", numbered(7, 59, &["small"])).await, Ok(59));
    });
}

#[test]
fn a_power_cut_at_any_point_of_a_move_leaves_one_whole_copy() {
    let mut outcomes = std::collections::BTreeSet::new();
    for delay in 0..80 {
        scenario(1, &TWO_DIRS, async |cluster| {
            fill(cluster, &[1]).await;
            assert_eq!(move_to(cluster, 1, "t", "/one").await, code::NONE);
            while cluster[N1].files(".scrap/", "").is_empty() {
                cluster.pause(Duration::from_micros(200)).await;
            }
            cluster.pause(Duration::from_micros(250) * delay).await;
            outcomes.extend((!cluster[N1].files("/one/t+0/", "").is_empty()).then(|| "staged".to_owned()));
            cluster[N1].cut_power();
            cluster.start().await;
            assert_eq!(cluster.texts("t").await, ["a"], "{delay}");
            let [(dir, false)] = &dirs_of(cluster, 1).await[..] else { panic!("{delay}") };
            assert!(cluster[N1].files("/t+0/", "").is_empty());
            outcomes.insert(dir.clone());
        });
    }
    assert_eq!(Vec::from_iter(outcomes), ["/one", "/two", "staged"]);
}

#[test]
fn a_move_is_throttled_described_and_can_be_cancelled() {
    scenario(1, &TWO_DIRS, async |cluster| {
        fill(cluster, &[1]).await;
        for sequence in 1..20 {
            cluster.produce("t", numbered(7, sequence, &[&"x".repeat(500_000)])).await.unwrap();
        }
        set(cluster, "replica.alter.log.dirs.io.max.bytes.per.second", "200000").await;
        assert_eq!(move_to(cluster, 1, "t", "/one").await, code::NONE);
        cluster.pause(10 * SECOND).await;
        assert_eq!(dirs_of(cluster, 1).await, [("/one".into(), true), ("/two".into(), false)]);
        assert_eq!(move_to(cluster, 1, "t", "/two").await, code::NONE);
        cluster.pause(60 * SECOND).await;
        await_dir(cluster, 1, "/two").await;
        assert!(cluster[N1].files(".scrap", "").is_empty());
    });
}

#[test]
fn a_request_that_cannot_be_met_gets_kafkas_error() {
    data_scenario(&TWO_DIRS, async |cluster| {
        fill(cluster, &[1, 2]).await;
        assert_eq!(move_to(cluster, 1, "t", "/three").await, code::LOG_DIR_NOT_FOUND);
        assert_eq!(move_to(cluster, 1, "t", "one").await, code::LOG_DIR_NOT_FOUND);
        assert_eq!(move_to(cluster, 1, "unknown", "/one").await, code::UNKNOWN_TOPIC_OR_PARTITION);
        set(cluster, "cordoned.log.dirs", "/one").await;
        assert_eq!(move_to(cluster, 1, "t", "/one").await, code::INVALID_REPLICA_ASSIGNMENT);

        // Kafka's reassignment tool names the directory before the replica exists.
        assert_eq!(move_to(cluster, 3, "t", "/two").await, code::REPLICA_NOT_AVAILABLE);
        super::moves::reassign(cluster, &[1, 3]).await;
        await_dir(cluster, 3, "/two").await;

        cluster[N1].machine.fail_dir(Some("/two".as_ref()));
        _ = cluster.leader_link("t", 0).await.produce("t", numbered(7, 1, &["b"])).await;
        cluster.pause(60 * SECOND).await;
        assert_eq!(move_to(cluster, 1, "healthy", "/two").await, code::KAFKA_STORAGE_ERROR);
    });
}

#[test]
fn a_replica_that_cannot_be_closed_for_its_move_stays_in_service() {
    data_scenario(&TWO_DIRS, async |cluster| {
        fill(cluster, &[1]).await;
        // The move waits for its new leader epoch while the controller is cut off.
        cluster.cut(N1, NodeId(4));
        assert_eq!(move_to(cluster, 1, "t", "/one").await, code::NONE);
        cluster.pause(SECOND / 2).await;
        assert!(!cluster[N1].files(".scrap/", ".log").is_empty());
        cluster[N1].machine.set_capacity(Some(0));
        cluster.heal();
        await_dir(cluster, 1, "/two").await;
        assert_eq!(cluster.texts("t").await, ["a"]);
    });
}
