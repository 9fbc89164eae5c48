//! What a metadata change costs groups that it does not concern.

use super::*;
use crate::metrics::visits;
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;

#[test]
fn a_regular_expression_is_resolved_again_only_for_a_matching_topic() {
    scenario(&[], async |server, link| {
        let joining = ConsumerGroupHeartbeatRequest {
            subscribed_topic_names: None,
            subscribed_topic_regex: Some("log-.*".into()),
            ..consumer_heartbeat_request("a", 0)
        };
        let mut epoch = link.call(1, &joining).await.member_epoch;
        for (created, is_resolved) in [("other-1", false), ("log-1", true), ("other-2", false)] {
            server.create(created, 1, &[]).await;
            server.pause(SECOND / 10).await;
            visits::take();
            let before = epoch;
            epoch = link.consumer_heartbeat("a", epoch).await.member_epoch;
            assert_eq!((visits::take() > 0, epoch > before), (is_resolved, is_resolved), "{created}");
        }
    });
}

#[test]
fn deleting_a_topic_wakes_only_the_groups_with_offsets_for_it() {
    scenario(&[], async |server, link| {
        server.create("other", 1, &[]).await;
        assert_eq!(link.commit("", -1, 0, 5).await, code::NONE);
        for (deleted, woken) in [("other", 0), (TOPIC, 1)] {
            server.pause(SECOND / 10).await;
            visits::take();
            link.call(5, &DeleteTopicsRequest { topic_names: vec![deleted.into()], ..Default::default() }).await;
            server.pause(SECOND / 10).await;
            assert_eq!((visits::take(), link.listed().await.len()), (woken, 1 - woken), "{deleted}");
        }
    });
}
