//! Limits on clients do not slow down other nodes.

use super::*;
use crate::model::NodeId;
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::testing::scenarios::quotas::{PRODUCER, set_quota};

#[test]
fn replication_is_not_counted() {
    scenario(3, &[], async |cluster| {
        cluster.create("orders", 1, &[]).await;
        for key in [PRODUCER, "consumer_byte_rate"] {
            set_quota(&cluster[NodeId(1)], "user", key, Some(100_000.0)).await;
        }
        let (mut link, began) = (cluster.leader_link("orders", 0).await, cluster.host().now());
        for offset in 0..9 {
            assert_eq!(link.produce("orders", batch(&[[0; 100_000]])).await, Ok(offset));
        }
        assert!(cluster.host().now() - began < SECOND);
        for follower in cluster.followers("orders", 0).await {
            let mut link = cluster.replica(follower, "orders", 0).await;
            for _ in 0..9 {
                let reply = link.call(client::FETCH, &client::fetch_request("orders", &[(0, 0)])).await;
                assert_eq!(reply.throttle_time_ms, 0);
            }
        }
    });
}

#[test]
fn a_node_that_clients_have_filled_still_follows_its_leaders() {
    scenario(3, &["max.connections=8"], async |cluster| {
        let (host, mut held) = (cluster.host(), Vec::new());
        loop {
            let mut link = cluster[NodeId(3)].connect(0).await;
            if link.try_call(0, &ApiVersionsRequest::default()).await.is_err() {
                break;
            }
            held.push(link);
        }
        assert_eq!(held.len(), 8);
        let mut silent = cluster[NodeId(3)].connect(1).await;
        assert_eq!(host.timeout_at(host.now() + 20 * SECOND, silent.is_closed()).await, Some(true));

        let mut link = cluster[NodeId(1)].connect(0).await;
        link.create_topic("orders", 3, &[("min.insync.replicas", "3")]).await;
        let led = link.describe("orders").await.partitions.into_iter().find(|it| it.leader_id % 10_000 == 1).unwrap();
        let mut link = harness::dial(&host, led.leader_id).await.unwrap();
        assert_eq!(link.produce_to("orders", led.partition_index, batch(&["a"])).await, Ok(0));
    });
}
