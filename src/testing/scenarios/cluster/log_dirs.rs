//! A log directory that fails, and is then repaired, replaced or removed.

use std::path::Path;

use super::replication::{N1, N2, N3, await_texts, data_scenario};
use super::*;
use crate::protocol::wire::describe_log_dirs::DescribeLogDirsRequest;

pub const TWO_DIRS: [&str; 2] = ["log.dirs=/one,/two", "cores=1"];

/// Topic `healthy` is in `/one` and topic `t` in `/two`, each with the record `a`.
pub async fn fill(cluster: &Cluster, replicas: &[i32]) {
    for topic in ["healthy", "t"] {
        cluster.place(topic, &[replicas], &[]).await;
        cluster.produce(topic, numbered(7, 0, &["a"])).await.unwrap();
    }
    assert!(!cluster[N1].files("/one/healthy-0/", "").is_empty() && !cluster[N1].files("/two/t-0/", "").is_empty());
}

async fn dir_errors(cluster: &Cluster) -> Vec<i16> {
    let response = cluster.ask(1, 4, &DescribeLogDirsRequest::default()).await.unwrap();
    response.results.iter().map(|dir| dir.error_code).collect()
}

async fn await_offline(cluster: &Cluster) {
    cluster
        .await_partition("t", 0, "an offline replica", |it| it.offline_replicas == [1] && !it.isr_nodes.contains(&1))
        .await;
    assert_eq!(dir_errors(cluster).await, [code::NONE, code::KAFKA_STORAGE_ERROR]);
}

async fn assert_leaderless(cluster: &Cluster) {
    cluster.pause(30 * SECOND).await;
    assert_eq!(cluster.view(N1, "t", 0).await.unwrap().leader_id, -1);
}

#[test]
fn a_failed_directory_costs_only_its_replicas_until_it_is_repaired_replaced_or_removed() {
    for remedy in ["repair", "replace", "remove"] {
        data_scenario(&TWO_DIRS, async |cluster| {
            fill(cluster, &[1, 2, 3]).await;
            cluster[N1].machine.fail_dir(Some("/two".as_ref()));
            assert_eq!(cluster.produce("t", numbered(7, 1, &["b"])).await, Ok(1));
            await_offline(cluster).await;
            assert_eq!(cluster.leader("healthy", 0).await, N1);
            assert_eq!(cluster.produce("healthy", numbered(7, 1, &["b"])).await, Ok(1));
            cluster.place("new", &[&[1], &[1]], &[]).await;
            assert_eq!(cluster.produce_to("new", 1, batch(&["a"])).await, Ok(0));

            cluster[N1].stop().await;
            cluster[N1].start().await;
            await_offline(cluster).await;
            cluster.await_full_isr("healthy", 0).await;

            cluster[N1].stop().await;
            cluster[N1].machine.fail_dir(None);
            match remedy {
                "repair" => cluster[N1].machine.remount(),
                "replace" => cluster[N1].wipe_dir("/two"),
                _ => _ = cluster[N1].config.log_dirs.pop(),
            }
            cluster[N1].start().await;
            cluster.await_full_isr("t", 0).await;
            await_texts(cluster, N1, &["a", "b"]).await;
            assert_eq!(cluster.produce_to("new", 0, batch(&["a"])).await, Ok(0), "{remedy}");
            assert_eq!(cluster.produce_to("new", 1, batch(&["b"])).await, Ok(1), "{remedy}");
        });
    }
}

#[test]
fn a_sole_replica_is_offline_with_its_directory_and_returns_with_it() {
    scenario(1, &TWO_DIRS, async |cluster| {
        fill(cluster, &[1]).await;
        cluster[N1].machine.fail_dir(Some("/two".as_ref()));
        let refused = cluster.leader_link("t", 0).await.produce("t", numbered(7, 1, &["b"])).await;
        assert!(refused.is_err_and(|code| harness::RETRIABLE.contains(&code)));
        await_offline(cluster).await;
        cluster[N1].crash_and_restart().await;
        assert_leaderless(cluster).await;
        assert_eq!(cluster.texts("healthy").await, ["a"]);
        cluster[N1].machine.fail_dir(None);
        cluster[N1].crash_and_restart().await;
        assert_eq!(cluster.texts("t").await, ["a"]);
    });
}

#[test]
fn a_directory_that_keeps_refusing_writes_goes_offline() {
    data_scenario(&TWO_DIRS, async |cluster| {
        fill(cluster, &[1, 2, 3]).await;
        cluster.pause(20 * SECOND).await;
        let mut link = cluster.leader_link("t", 0).await;
        cluster[N1].machine.fail_writes(true);
        assert_eq!(link.produce("t", numbered(7, 1, &["b"])).await, Err(code::KAFKA_STORAGE_ERROR));
        cluster.pause(20 * SECOND).await;
        assert_eq!(dir_errors(cluster).await, [code::NONE; 2]);
        cluster.pause(20 * SECOND).await;
        assert_eq!(dir_errors(cluster).await, [code::NONE, code::KAFKA_STORAGE_ERROR]);
    });
}

#[test]
fn the_node_stops_without_its_metadata_directory_and_keeps_the_others_when_that_is_replaced() {
    scenario(3, &TWO_DIRS, async |cluster| {
        fill(cluster, &[1, 2, 3]).await;
        cluster.place("sole", &[&[1], &[1]], &[]).await;
        cluster.produce_to("sole", 1, batch(&["a"])).await.unwrap();
        cluster[N1].machine.fail_dir(Some("/one".as_ref()));
        cluster.produce("healthy", numbered(7, 1, &["b"])).await.unwrap();
        cluster.eventually("the node to stop", async || cluster[N1].halted().ok_or(())).await;
        cluster[N1].machine.fail_dir(None);
        cluster[N1].wipe_dir("/one");
        cluster[N1].start().await;
        cluster.await_full_isr("healthy", 0).await;
        assert_eq!(cluster.produce_to("sole", 1, batch(&["b"])).await, Ok(1));
        assert_eq!(cluster.view(N1, "sole", 0).await.unwrap().leader_id, -1);
    });
}

#[test]
fn the_replica_of_a_replaced_directory_is_not_elected() {
    data_scenario(&TWO_DIRS, async |cluster| {
        fill(cluster, &[1, 2]).await;
        [N1, N2].into_iter().for_each(|node| cluster[node].kill());
        cluster[N1].wipe_dir("/two");
        cluster[N1].start().await;
        assert_leaderless(cluster).await;
        cluster.start().await;
        await_texts(cluster, N1, &["a"]).await;
    });
}

#[test]
fn a_directory_that_returns_after_its_removal_never_passes_for_current() {
    for is_copy_kept in [true, false] {
        let settings = ["log.dirs=/one,/two", "cores=1", "min.insync.replicas=1"];
        data_scenario(&settings, async |cluster| {
            fill(cluster, &[1, 2]).await;
            cluster[N1].kill();
            cluster[N1].config.log_dirs[1] = "/three".into();
            cluster[N1].start().await;
            cluster.await_full_isr("t", 0).await;
            cluster[N2].stop().await;
            cluster.produce("t", numbered(7, 1, &["b"])).await.unwrap();
            cluster[N1].stop().await;
            cluster[N1].config.log_dirs.retain(|dir| is_copy_kept || dir != Path::new("/three"));
            cluster[N1].config.log_dirs.push("/two".into());
            cluster[N1].start().await;
            if is_copy_kept {
                assert_eq!(cluster.texts("t").await, ["a", "b"]);
                assert!(cluster[N1].files("/two/t-0/", "").is_empty());
                assert!(!cluster[N1].files("/two/stray/", ".log").is_empty());
            } else {
                assert_leaderless(cluster).await;
            }
        });
    }
}

#[test]
fn an_unclean_election_recovers_a_sole_replica_whose_directory_was_removed_by_mistake() {
    scenario(1, &TWO_DIRS, async |cluster| {
        fill(cluster, &[1]).await;
        cluster[N1].config.log_dirs.pop();
        cluster[N1].crash_and_restart().await;
        assert_leaderless(cluster).await;
        cluster[N1].config.log_dirs.push("/two".into());
        cluster[N1].crash_and_restart().await;
        cluster.elect_uncleanly().await;
        assert_eq!(cluster.texts("t").await, ["a"]);
    });
}

#[test]
fn a_replica_can_be_reassigned_away_from_an_offline_directory() {
    data_scenario(&TWO_DIRS, async |cluster| {
        fill(cluster, &[1, 2]).await;
        cluster[N1].machine.fail_dir(Some("/two".as_ref()));
        _ = cluster.leader_link("t", 0).await.produce("t", numbered(7, 1, &["b"])).await;
        await_offline(cluster).await;
        super::moves::reassign(cluster, &[3, 2]).await;
        assert_eq!(cluster.produce("t", numbered(7, 1, &["b"])).await, Ok(1));
        await_texts(cluster, N3, &["a", "b"]).await;
    });
}

#[test]
fn a_directory_that_is_taken_back_into_use_supersedes_the_copy_that_had_replaced_it() {
    scenario(1, &TWO_DIRS, async |cluster| {
        fill(cluster, &[1]).await;
        cluster[N1].config.log_dirs[1] = "/three".into();
        cluster[N1].crash_and_restart().await;
        cluster.elect_uncleanly().await;
        cluster.produce("t", batch(&["interim"])).await.unwrap();
        assert!(!cluster[N1].files("/three/t-0/", "").is_empty());
        cluster[N1].kill();
        cluster[N1].config.log_dirs.push("/two".into());
        cluster[N1].machine.fail_dir(Some("/three".as_ref()));
        cluster[N1].start().await;
        cluster.elect_uncleanly().await;
        cluster.produce("t", batch(&["b"])).await.unwrap();
        cluster[N1].machine.fail_dir(None);
        cluster[N1].crash_and_restart().await;
        assert_eq!(cluster.texts("t").await, ["a", "b"]);
    });
}

/// Only the journal has the records of the copy in `/two`, because the node had no other log dir while it wrote them.
#[test]
fn a_copy_that_only_the_journal_holds_is_compared_with_the_copy_in_a_returning_directory() {
    for (is_journal_current, expected) in [(true, ["journal"]), (false, ["a"])] {
        scenario(1, &["log.dirs=/one", "metadata.log.dir=/metadata", "cores=1"], async |cluster| {
            cluster.place("t", &[&[1]], &[]).await;
            let mut runs = [("/one", "a"), ("/two", "journal")];
            if !is_journal_current {
                runs.reverse();
            }
            for (run, (log_dir, text)) in runs.into_iter().enumerate() {
                cluster[N1].config.log_dirs = vec![log_dir.into()];
                cluster[N1].crash_and_restart().await;
                if run > 0 || log_dir != "/one" {
                    cluster.elect_uncleanly().await;
                }
                cluster.produce("t", batch(&[text])).await.unwrap();
                if log_dir == "/one" {
                    cluster[N1].crash_and_restart().await;
                }
            }
            assert!(cluster[N1].files("/two/t-0/", "").is_empty() && !cluster[N1].files("/one/t-0/", "").is_empty());
            cluster[N1].config.log_dirs = ["/one", "/two"].map(Into::into).into();
            for _ in 0..2 {
                cluster[N1].crash_and_restart().await;
                assert_eq!(cluster.texts("t").await, expected);
            }
        });
    }
}
