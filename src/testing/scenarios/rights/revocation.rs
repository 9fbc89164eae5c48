//! A change of rights reaches connections, sessions and waits that began before it.

use super::scene::{finding, joining};
use super::site::{on_group, on_topic};
use super::story;
use crate::coordinator::group::OFFSETS_TOPIC;
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use crate::security::Operation::{Read, Write};
use crate::testing::scenarios::client::{FETCH, bytes_of, fetch_request};
use crate::testing::scenarios::{SECOND, batch, code};

const DENIED: i16 = code::TOPIC_AUTHORIZATION_FAILED;

#[test]
fn the_next_produce_goes_by_the_new_rights() {
    story(&[], async |_, site| {
        site.create("t").await;
        for offset in [0, 1] {
            assert_eq!(site.alice.produce("t", batch(&["x"])).await, Err(DENIED));
            site.set(&[on_topic(Write, "t")]).await;
            assert_eq!(site.alice.produce("t", batch(&["x"])).await, Ok(offset));
            site.set(&[]).await;
        }
    });
}

#[test]
fn a_fetch_session_does_not_outlive_its_right() {
    story(&[], async |_, site| {
        site.create("t").await;
        site.set(&[on_topic(Read, "t")]).await;
        let opening = FetchRequest { session_epoch: 0, ..fetch_request("t", &[(0, 0)]) };
        let session_id = site.alice.call(FETCH, &opening).await.session_id;
        assert_ne!(session_id, 0);
        site.set(&[]).await;
        site.admin.produce("t", batch(&["x"])).await.unwrap();
        let next = |session_epoch| FetchRequest { session_id, session_epoch, ..Default::default() };
        let data = site.alice.fetch_with(&next(1)).await.remove(0);
        assert_eq!((data.error_code, data.high_watermark, bytes_of(&data).len()), (DENIED, -1, 0));
        site.set(&[on_topic(Read, "t")]).await;
        assert_eq!(site.alice.fetch_with(&next(2)).await[0].high_watermark, 1);
    });
}

#[test]
fn a_fetch_that_waits_gets_nothing_once_its_right_is_gone() {
    story(&[], async |server, site| {
        site.create("t").await;
        site.set(&[on_topic(Read, "t")]).await;
        site.alice.send(FETCH, &FetchRequest { max_wait_ms: 60_000, ..fetch_request("t", &[(0, 0)]) }).await.unwrap();
        server.pause(SECOND).await;
        site.set(&[]).await;
        site.admin.produce("t", batch(&["x"])).await.unwrap();
        let data = site.alice.receive::<FetchRequest>(FETCH).await.unwrap().responses.remove(0).partitions.remove(0);
        assert_eq!((data.error_code, bytes_of(&data).len()), (DENIED, 0));
    });
}

#[test]
fn a_regular_expression_follows_the_rights_of_its_member() {
    story(&[], async |_, site| {
        site.await_coordinators().await;
        let subscribed_topic_regex = Some(".*".into());
        let mut beat = ConsumerGroupHeartbeatRequest { subscribed_topic_regex, ..joining("g", &[]) };
        site.create("a").await;
        site.create("b").await;
        for topic in ["a", "b"] {
            site.set(&[on_topic(Read, topic), on_group(Read, "g")]).await;
            let id = site.admin.describe(topic).await.topic_id;
            assert_eq!(site.assignment(&mut beat, id).await, [id]);
        }
    });
}

#[test]
fn a_stranger_cannot_have_a_coordinators_topic_created() {
    story(&[], async |_, site| {
        assert_eq!(site.alice.call(3, &finding(0, "g")).await.error_code, code::GROUP_AUTHORIZATION_FAILED);
        assert_eq!(site.admin.describe(OFFSETS_TOPIC).await.error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
    });
}
