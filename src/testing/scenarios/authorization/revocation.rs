//! Tests that an ACL change applies to existing connections, fetch sessions and waiting requests.

use super::resources::{consumer_join_request, find_coordinator_request};
use super::scenario;
use super::test_broker::{on_group, on_topic};
use crate::cluster::metadata::OFFSETS_TOPIC;
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use crate::security::Operation::{Read, Write};
use crate::testing::scenarios::client::{FETCH, bytes_of, fetch_request};
use crate::testing::scenarios::{SECOND, batch, code};

const DENIED: i16 = code::TOPIC_AUTHORIZATION_FAILED;

#[test]
fn the_next_produce_uses_the_new_acls() {
    scenario(&[], async |_, broker| {
        broker.create("t").await;
        for offset in [0, 1] {
            assert_eq!(broker.alice.produce("t", batch(&["x"])).await, Err(DENIED));
            broker.set(&[on_topic(Write, "t")]).await;
            assert_eq!(broker.alice.produce("t", batch(&["x"])).await, Ok(offset));
            broker.set(&[]).await;
        }
    });
}

#[test]
fn a_fetch_session_does_not_outlive_its_permission() {
    scenario(&[], async |_, broker| {
        broker.create("t").await;
        broker.set(&[on_topic(Read, "t")]).await;
        let opening = FetchRequest { session_epoch: 0, ..fetch_request("t", &[(0, 0)]) };
        let session_id = broker.alice.call(FETCH, &opening).await.session_id;
        assert_ne!(session_id, 0);
        broker.set(&[]).await;
        broker.admin.produce("t", batch(&["x"])).await.unwrap();
        let next = |session_epoch| FetchRequest { session_id, session_epoch, ..Default::default() };
        let data = broker.alice.fetch_with(&next(1)).await.remove(0);
        assert_eq!((data.error_code, data.high_watermark, bytes_of(&data).len()), (DENIED, -1, 0));
        broker.set(&[on_topic(Read, "t")]).await;
        assert_eq!(broker.alice.fetch_with(&next(2)).await[0].high_watermark, 1);
    });
}

#[test]
fn a_waiting_fetch_gets_nothing_once_its_permission_is_revoked() {
    scenario(&[], async |server, broker| {
        broker.create("t").await;
        broker.set(&[on_topic(Read, "t")]).await;
        broker.alice.send(FETCH, &FetchRequest { max_wait_ms: 60_000, ..fetch_request("t", &[(0, 0)]) }).await.unwrap();
        server.pause(SECOND).await;
        broker.set(&[]).await;
        broker.admin.produce("t", batch(&["x"])).await.unwrap();
        let data = broker.alice.receive::<FetchRequest>(FETCH).await.unwrap().responses.remove(0).partitions.remove(0);
        assert_eq!((data.error_code, bytes_of(&data).len()), (DENIED, 0));
    });
}

#[test]
fn a_regular_expression_follows_the_permissions_of_its_member() {
    scenario(&[], async |_, broker| {
        broker.await_coordinators().await;
        let subscribed_topic_regex = Some(".*".into());
        let mut heartbeat = ConsumerGroupHeartbeatRequest { subscribed_topic_regex, ..consumer_join_request("g", &[]) };
        broker.create("a").await;
        broker.create("b").await;
        for topic in ["a", "b"] {
            broker.set(&[on_topic(Read, topic), on_group(Read, "g")]).await;
            let id = broker.admin.describe(topic).await.topic_id;
            assert_eq!(broker.assignment(&mut heartbeat, id).await, [id]);
        }
    });
}

#[test]
fn an_unauthorized_user_cannot_trigger_creation_of_a_coordinators_topic() {
    scenario(&[], async |_, broker| {
        assert_eq!(
            broker.alice.call(3, &find_coordinator_request(0, "g")).await.error_code,
            code::GROUP_AUTHORIZATION_FAILED
        );
        assert_eq!(broker.admin.describe(OFFSETS_TOPIC).await.error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
    });
}
