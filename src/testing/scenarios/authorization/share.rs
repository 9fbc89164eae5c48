//! The rights on a topic that a share group's requests need.

use super::scenario;
use super::test_broker::{on_group, on_topic};
use crate::protocol::wire::share::delete_share_group_offsets::{
    DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequestTopic,
};
use crate::protocol::wire::share::share_fetch::ShareFetchRequest;
use crate::protocol::wire::share::share_group_describe::ShareGroupDescribeRequest;
use crate::security::Operation::{Delete, Read};
use crate::testing::scenarios::share::requests::{
    ACCEPT, acknowledge_request, acknowledgement_batches, alter_offsets_request, describe_offsets_request,
    join_request, share_fetch_request,
};
use crate::testing::scenarios::{SECOND, batch, code};

const DENIED: i16 = code::TOPIC_AUTHORIZATION_FAILED;

#[test]
fn a_waiting_share_fetch_and_its_acknowledgements_do_not_outlive_their_permission() {
    scenario(&[], async |server, broker| {
        broker.create("t").await;
        broker.await_coordinators().await;
        broker.set(&[on_group(Read, "q"), on_topic(Read, "t")]).await;
        let topic_id = broker.alice.describe("t").await.topic_id;
        assert_eq!(broker.alice.call(1, &join_request("q", "m", &["t"])).await.error_code, code::NONE);
        let waiting = ShareFetchRequest { max_wait_ms: 60_000, ..share_fetch_request("q", "m", 0, topic_id, &[0]) };
        broker.alice.send(2, &waiting).await.unwrap();
        server.pause(SECOND).await;
        broker.set(&[on_group(Read, "q")]).await;
        broker.admin.produce("t", batch(&["x"])).await.unwrap();
        let data = broker.alice.receive::<ShareFetchRequest>(2).await.unwrap().responses.remove(0).partitions.remove(0);
        assert_eq!((data.error_code, data.acquired_records.len()), (DENIED, 0));

        let mut next = share_fetch_request("q", "m", 1, topic_id, &[0]);
        next.topics[0].partitions[0].acknowledgement_batches = acknowledgement_batches(&[(0, 0, ACCEPT)]);
        assert_eq!(
            broker.alice.call(2, &acknowledge_request(next)).await.responses[0].partitions[0].error_code,
            DENIED
        );
        let describe = ShareGroupDescribeRequest { group_ids: vec!["q".into()], ..Default::default() };
        assert_eq!(broker.alice.call(1, &describe).await.groups[0].error_code, DENIED);
    });
}

#[test]
fn the_offsets_of_a_forbidden_topic_are_neither_shown_nor_changed() {
    scenario(&[], async |_, broker| {
        broker.create("t").await;
        broker.await_coordinators().await;
        broker.admin.call(0, &alter_offsets_request("q", "t", &[0], 5)).await;
        broker.set(&[on_group(Read, "q"), on_group(Delete, "q")]).await;
        let altered = broker.alice.call(0, &alter_offsets_request("q", "t", &[0], 9)).await;
        assert_eq!(altered.responses[0].partitions[0].error_code, DENIED);
        let topics = vec![DeleteShareGroupOffsetsRequestTopic { topic_name: "t".into() }];
        let deleted = broker.alice.call(0, &DeleteShareGroupOffsetsRequest { group_id: "q".into(), topics }).await;
        assert_eq!(deleted.responses[0].error_code, DENIED);

        let describe = describe_offsets_request("q", None);
        assert_eq!(broker.alice.call(1, &describe).await.groups[0].topics, []);
        assert_eq!(broker.admin.call(1, &describe).await.groups[0].topics[0].partitions[0].start_offset, 5);
    });
}
