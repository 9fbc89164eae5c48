//! Fetching from followers.

use super::client::{FETCH, bytes_of, fetch_request, offsets_of};
use super::replication::{N1, N2, N3, await_texts, data_scenario};
use super::*;
use crate::protocol::wire::fetch::{FetchRequest, PartitionData};

async fn fetch_from_rack(link: &mut TestConnection, rack: &str, offset: i64) -> PartitionData {
    let request = FetchRequest { rack_id: rack.into(), max_wait_ms: 100, ..fetch_request("t", &[(0, offset)]) };
    link.fetch_with(&request).await.remove(0)
}

#[test]
fn the_leader_sends_a_consumer_to_an_in_sync_replica_near_it_at_once_and_without_records() {
    data_scenario(&["replica.selector.class=AzAwareReplicaSelector"], async |cluster| {
        cluster.place("t", &[&[1, 10_002, 3]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        let mut link = cluster.leader_link("t", 0).await;
        for rack in ["", "/az1/elsewhere", "/nowhere"] {
            let data = fetch_from_rack(&mut link, rack, 0).await;
            assert_eq!((data.preferred_read_replica, offsets_of(&data)), (-1, vec![0]));
        }
        for offset in [0, 1] {
            let (asked, data) = (cluster.host().now(), fetch_from_rack(&mut link, "/az2/other", offset).await);
            assert_eq!((data.preferred_read_replica, bytes_of(&data).len()), (10_002, 0));
            assert!(cluster.host().now() - asked < SECOND / 100);
        }
        await_texts(cluster, N2, &["a"]).await;
        let data = fetch_from_rack(&mut cluster.replica(N2, "t", 0).await, "/az3/rack3", 0).await;
        assert_eq!((data.preferred_read_replica, offsets_of(&data)), (-1, vec![0]));
        cluster[N2].kill();
        cluster.await_isr("t", 0, &[N1, N3]).await;
        assert_eq!(fetch_from_rack(&mut link, "/az2/other", 0).await.preferred_read_replica, -1);
    });
}

#[test]
fn a_redirect_is_not_left_out_of_a_sessions_reply() {
    data_scenario(&["replica.selector.class=RackAwareReplicaSelector"], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        let (mut link, rack_id) = (cluster.leader_link("t", 0).await, String::from("/az3/rack3"));
        let first = FetchRequest { session_epoch: 0, rack_id: rack_id.clone(), ..fetch_request("t", &[(0, 1)]) };
        let session_id = link.call(FETCH, &first).await.session_id;
        let next = FetchRequest { session_id, session_epoch: 1, rack_id, ..Default::default() };
        assert_eq!(link.fetch_with(&next).await[0].preferred_read_replica, 3);
    });
}

#[test]
fn a_follower_serves_up_to_its_high_watermark_and_wakes_its_reader_at_once() {
    data_scenario(&["replica.lag.time.max.ms=5000"], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        let (mut reader, mut writer) = (cluster.replica(N2, "t", 0).await, cluster.leader_link("t", 0).await);
        reader.send(FETCH, &FetchRequest { max_wait_ms: 60_000, ..fetch_request("t", &[(0, 0)]) }).await.unwrap();
        writer.produce("t", batch(&["a"])).await.unwrap();
        let acknowledged = cluster.host().now();
        assert_eq!(offsets_of(&reader.receive::<FetchRequest>(FETCH).await.unwrap().responses[0].partitions[0]), [0]);
        assert!(cluster.host().now() - acknowledged < SECOND / 100);

        cluster.cut(N1, N3);
        writer.send(client::PRODUCE, &client::produce_request("t", 0, batch(&["b"]))).await.unwrap();
        cluster.pause(SECOND).await;
        for offset in [1, 2] {
            let data = reader.fetch("t", offset).await;
            assert_eq!((data.error_code, data.high_watermark, offsets_of(&data)), (code::NONE, 1, vec![]));
        }
        let beyond = reader.fetch("t", 3).await;
        assert_eq!((beyond.error_code, beyond.high_watermark), (code::OFFSET_OUT_OF_RANGE, -1));
        let old = reader.call(10, &fetch_request("t", &[(0, 0)])).await;
        assert_eq!(old.responses[0].partitions[0].error_code, code::NOT_LEADER_OR_FOLLOWER);

        // A fetch that waits at the stalled follower fails when the follower leaves the ISR.
        let waiting = FetchRequest { max_wait_ms: 60_000, ..fetch_request("t", &[(0, 1)]) };
        let data = cluster.replica(N3, "t", 0).await.fetch_with(&waiting).await.remove(0);
        assert_eq!(data.error_code, code::NOT_LEADER_OR_FOLLOWER);
    });
}
