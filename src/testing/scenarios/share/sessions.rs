//! Share sessions, and bad requests.

use super::*;

#[test]
fn closing_a_session_or_its_connection_releases_its_locks_and_counts_as_an_attempt() {
    with_queue(&[], async |queue| {
        queue.produce(&[3]).await;
        let mut ann = queue.consumer("ann").await;
        assert_eq!(ann.fetch().await, [(0, 2, 1)]);
        assert_eq!(ann.close(&[(0, 0, ACCEPT)]).await, code::NONE);
        assert_eq!(ann.close(&[]).await, code::SHARE_SESSION_NOT_FOUND);
        let (mut bob, mut eve) = (queue.consumer("bob").await, queue.consumer("eve").await.waiting(5000));
        assert_eq!(bob.fetch().await, [(1, 2, 2)]);
        eve.send(&[]).await;
        drop(bob);
        assert_eq!(eve.receive().await, [(1, 2, 3)]);
    });
}

#[test]
fn a_session_can_be_used_from_any_connection() {
    with_queue(&[], async |queue| {
        queue.produce(&[6]).await;
        let mut ann = queue.consumer("ann").await;
        assert_eq!(ann.fetch().await, [(0, 5, 1)]);
        let mut earlier = Vec::new();
        for offset in 0..6 {
            earlier.push(std::mem::replace(&mut ann.link, queue.server.leader(TOPIC, 0).await));
            assert_eq!(ann.acknowledge(&[(offset, offset, ACCEPT)]).await, code::NONE);
        }
    });
}

#[test]
fn the_end_of_a_members_old_connection_leaves_its_new_session_alone() {
    with_queue(&[], async |queue| {
        let mut old = queue.consumer("ann").await;
        for offset in 0..6 {
            assert_eq!(old.fetch().await, []);
            queue.produce(&[1]).await;
            let mut new = queue.consumer("ann").await;
            assert_eq!(new.fetch().await, [(offset, offset, 1)]);
            old = new;
            queue.server.pause(SECOND).await;
            assert_eq!(old.acknowledge(&[(offset, offset, ACCEPT)]).await, code::NONE);
        }
    });
}

#[test]
fn a_bad_request_gets_kafkas_error_and_changes_nothing() {
    with_queue(&[], async |queue| {
        queue.produce(&[4]).await;
        let (mut ann, mut bob) = (queue.consumer("ann").await.limit_to(2), queue.consumer("bob").await.limit_to(1));
        assert_eq!(ann.acknowledge(&[]).await, code::INVALID_SHARE_SESSION_EPOCH);
        assert_eq!(ann.acknowledge(&[]).await, code::SHARE_SESSION_NOT_FOUND);
        ann.request.share_session_epoch = 0;
        ann.send(&[(0, 0, ACCEPT)]).await;
        assert_eq!(ann.response().await.error_code, code::INVALID_REQUEST);
        ann.request.share_session_epoch = 0;
        assert_eq!((ann.fetch().await, bob.fetch().await), (vec![(0, 1, 1)], vec![(2, 2, 1)]));
        for (acknowledgements, code) in [
            (&[(0, 2, ACCEPT)][..], code::INVALID_RECORD_STATE),
            (&[(0, 0, ACCEPT), (3, 3, ACCEPT)], code::INVALID_REQUEST),
            (&[(1, 1, ACCEPT), (0, 0, ACCEPT)], code::INVALID_REQUEST),
            (&[(1, 0, ACCEPT)], code::INVALID_REQUEST),
            (&[(0, 0, 5)], code::INVALID_REQUEST),
        ] {
            assert_eq!(ann.acknowledge(acknowledgements).await, code, "{acknowledgements:?}");
        }
        ann.request.share_session_epoch += 1;
        assert_eq!(ann.acknowledge(&[(0, 1, ACCEPT)]).await, code::INVALID_SHARE_SESSION_EPOCH);
        ann.request.share_session_epoch -= 2;
        assert_eq!(queue.offsets().await, [(0, 4)]);
        assert_eq!(ann.acknowledge(&[(0, 1, ACCEPT)]).await, code::NONE);
    });
}

#[test]
fn a_partition_that_the_group_was_never_assigned_cannot_be_fetched() {
    with_queue(&[], async |queue| {
        queue.coordinator().await;
        let mut ann = ShareConsumer::new(queue.server.leader(TOPIC, 0).await, GROUP, "ann", queue.topic_id);
        ann.send(&[]).await;
        let data = ann.response().await.responses.remove(0).partitions.remove(0);
        assert!(
            data.error_code == code::UNKNOWN_SERVER_ERROR && data.error_message.unwrap().contains("join the group")
        );
    });
}

#[test]
fn the_limit_of_sessions_is_named_and_ends_with_a_connection() {
    scenario(&["group.share.max.share.sessions=1"], async |server| {
        let open = async |member| {
            let mut consumer = ShareConsumer::new(server.connect(0).await, GROUP, member, TopicId::ZERO);
            consumer.send(&[]).await;
            (consumer.response().await, consumer)
        };
        let ((_, ann), (refused, _)) = (open("ann").await, open("bob").await);
        assert_eq!(refused.error_code, code::SHARE_SESSION_LIMIT_REACHED);
        assert!(refused.error_message.unwrap().contains("group.share.max.share.sessions"));
        drop(ann);
        server.pause(SECOND).await;
        assert_eq!(open("bob").await.0.error_code, code::NONE);
    });
}

#[test]
fn an_idle_share_partition_is_unloaded_and_comes_back_as_it_was() {
    with_queue(&[], async |queue| {
        queue.produce(&[3]).await;
        let mut ann = queue.consumer("ann").await;
        assert_eq!(ann.fetch().await, [(0, 2, 1)]);
        assert_eq!(ann.acknowledge(&[(0, 0, RELEASE), (1, 2, ACCEPT)]).await, code::NONE);
        queue.server.pause(70 * SECOND).await;
        assert_eq!(ann.acknowledge(&[(1, 2, ACCEPT)]).await, code::INVALID_RECORD_STATE);
        assert_eq!(ann.fetch().await, [(0, 0, 2)]);
    });
}

#[test]
fn a_fetch_that_waits_in_a_replaced_session_acquires_nothing() {
    with_queue(&[], async |queue| {
        let mut old = queue.consumer("ann").await.waiting(60_000);
        old.send(&[]).await;
        queue.server.pause(SECOND).await;
        let mut new = queue.consumer("ann").await.waiting(60_000);
        new.send(&[]).await;
        queue.server.pause(SECOND).await;
        queue.produce(&[1]).await;
        assert_eq!((old.receive().await, new.receive().await), (vec![], vec![(0, 0, 1)]));
    });
}

#[test]
fn sessions_are_refused_when_their_memory_is_full_and_those_that_exist_go_on() {
    with_queue(&["core.memory.bytes=67108864"], async |queue| {
        queue.produce(&[2]).await;
        let (mut ann, mut flood) = (queue.consumer("ann").await.limit_to(1), queue.server.leader(TOPIC, 0).await);
        assert_eq!(ann.fetch().await, [(0, 0, 1)]);
        let mut request = requests::share_fetch_request(GROUP, "", 0, TopicId::ZERO, &Vec::from_iter(0..5000));
        request.max_records = 0;
        for member in 0.. {
            request.member_id = Some(member.to_string());
            if let Some(message) = flood.call(2, &request).await.error_message {
                assert!(member > 20 && message.contains("core.memory.bytes"), "{member}: {message}");
                break;
            }
        }
        assert_eq!(ann.acknowledge_and_fetch(&[(0, 0, ACCEPT)]).await, [(1, 1, 1)]);
        drop(flood);
        queue.server.pause(SECOND).await;
        assert_eq!(queue.server.leader(TOPIC, 0).await.call(2, &request).await.error_code, code::NONE);
    });
}
