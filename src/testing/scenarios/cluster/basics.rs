//! The most basic failures that a cluster must survive.

use super::*;
use crate::model::NodeId;

#[test]
fn a_single_node_keeps_what_it_fsynced() {
    scenario(1, &[], async |cluster| {
        cluster.place("orders", &[&[10_001]], &[("flush.messages", "1")]).await;
        assert_eq!(cluster.produce("orders", batch(&["a"])).await, Ok(0));
        let leader = cluster.leader("orders", 0).await;
        cluster[leader].cut_power();
        cluster.start().await;
        cluster.await_isr("orders", 0, &[leader]).await;
        assert_eq!(cluster.texts("orders").await, ["a"]);
    });
}

#[test]
fn a_new_leader_deduplicates_a_retry() {
    scenario(3, &[], async |cluster| {
        cluster.create("orders", 1, &[]).await;
        assert_eq!(cluster.produce("orders", numbered(7, 0, &["a"])).await, Ok(0));
        let (leader, followers) = (cluster.leader("orders", 0).await, cluster.followers("orders", 0).await);
        cluster[leader].kill();
        cluster.await_isr("orders", 0, &followers).await;
        assert_eq!(cluster.produce("orders", numbered(7, 0, &["a"])).await, Ok(0));
        assert_eq!(cluster.texts("orders").await, ["a"]);
    });
}

/// The Java client's limit of five in-flight requests is per connection, so it continues at the new leader while a
/// response from the old one is outstanding.
#[test]
fn a_new_leader_recognizes_a_retry_that_five_batches_have_overtaken() {
    scenario(3, &[], async |cluster| {
        cluster.create("orders", 1, &[]).await;
        let nth = |n: i32| numbered(7, n, &[n.to_string()]);
        assert_eq!(cluster.produce("orders", nth(0)).await, Ok(0));
        let (leader, followers) = (cluster.leader("orders", 0).await, cluster.followers("orders", 0).await);
        cluster[leader].kill();
        cluster.await_isr("orders", 0, &followers).await;
        for n in 1..=5 {
            assert_eq!(cluster.produce("orders", nth(n)).await, Ok(n.into()));
        }
        assert_eq!(cluster.produce("orders", nth(0)).await, Err(code::DUPLICATE_SEQUENCE_NUMBER));
        assert_eq!(cluster.produce("orders", nth(7)).await, Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER));
        assert_eq!(cluster.texts("orders").await, ["0", "1", "2", "3", "4", "5"]);
    });
}

#[test]
fn an_isolated_leader_reports_no_sequence_gap_for_what_its_successor_stored() {
    scenario(3, &[], async |cluster| {
        cluster.create("orders", 1, &[]).await;
        let (old, mut link) = (cluster.leader("orders", 0).await, cluster.leader_link("orders", 0).await);
        assert_eq!(link.produce("orders", numbered(7, 0, &["a"])).await, Ok(0));
        cluster.isolate(old);
        assert_eq!(cluster.produce("orders", numbered(7, 1, &["b"])).await, Ok(1));
        cluster.pause(5 * SECOND).await;
        assert_eq!(link.produce("orders", numbered(7, 2, &["c"])).await, Err(code::NOT_LEADER_OR_FOLLOWER));
    });
}

#[test]
fn an_isolated_leaders_uncommitted_records_are_truncated() {
    scenario(3, &[], async |cluster| {
        cluster.create("orders", 1, &[]).await;
        let (old, mut link) = (cluster.leader("orders", 0).await, cluster.leader_link("orders", 0).await);
        cluster.isolate(old);
        link.send(client::PRODUCE, &client::produce_request("orders", 0, batch(&["lost"]))).await.unwrap();
        assert_eq!(cluster.produce("orders", batch(&["kept"])).await, Ok(0));
        cluster.heal();
        assert_ne!(link.acknowledgement().await.unwrap().error_code, code::NONE);
        cluster.await_full_isr("orders", 0).await;
        cluster.pause(SECOND).await;
        assert_eq!(cluster.replica(old, "orders", 0).await.texts("orders").await, ["kept"]);
    });
}

#[test]
fn a_wiped_broker_is_rebuilt_under_a_dedicated_controller() {
    scenario_of(&[Role::Controller, Role::Broker, Role::Broker, Role::Broker], &[], async |cluster| {
        cluster.place("orders", &[&[2, 3, 4]], &[]).await;
        assert_eq!(cluster.produce("orders", batch(&["a"])).await, Ok(0));
        cluster[NodeId(2)].kill();
        cluster[NodeId(2)].wipe();
        cluster.await_isr("orders", 0, &[NodeId(3), NodeId(4)]).await;
        cluster.start().await;
        cluster.await_full_isr("orders", 0).await;
        cluster.pause(SECOND).await;
        assert_eq!(cluster.replica(NodeId(2), "orders", 0).await.texts("orders").await, ["a"]);
    });
}

#[test]
fn a_node_whose_cores_would_share_an_advertised_address_with_anothers_is_refused() {
    for starts_together in [false, true] {
        scenario(1, &[], async |cluster| {
            // Core 1 of the first has the port of the second's core 0.
            let nodes =
                ["advertised.listeners=PLAINTEXT://Gateway:9092", "advertised.listeners=PLAINTEXT://gateway:9192"]
                    .map(|address| cluster.add(Role::Broker, &[address]));
            for node in nodes {
                cluster[node].boot();
                cluster.pause(if starts_together { SECOND / 10_000 } else { SECOND }).await;
            }
            let [first, second] = [cluster[nodes[0]].await_ready().await, cluster[nodes[1]].await_ready().await];
            assert!(first.is_ok() != second.is_ok());
            let failure = first.and(second).unwrap_err();
            assert!(failure.contains("both advertise gateway:9192") && failure.contains("core.port.step"), "{failure}");
        });
    }
}
