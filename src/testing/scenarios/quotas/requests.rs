//! `request_percentage` and `controller_mutation_rate`.

use super::*;
use crate::protocol::wire::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use crate::protocol::wire::create_topics::{CreatableTopic, CreateTopicsRequest};
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::protocol::wire::metadata::MetadataRequest;
use crate::testing::scenarios::client::{PRODUCE, metadata_request, produce_request};

const EXCEEDED: i16 = code::THROTTLING_QUOTA_EXCEEDED;

/// Work takes no time in the simulator, so a request costs only its fixed 10 us. That is a tenth of this quota's second.
#[test]
fn requests_of_every_kind_share_the_time_of_their_client() {
    scenario(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        set_quota(server, "client-id=story", REQUESTS, Some(0.01)).await;
        let (end, mut throttles) = (server.host().now() + 30 * SECOND, Vec::new());
        while server.host().now() < end {
            let produced = link.call(PRODUCE, &produce_request("t", 0, batch(&["x"]))).await;
            let listed = link.call(12, &MetadataRequest::default()).await;
            throttles.push((produced.throttle_time_ms, listed.throttle_time_ms));
        }
        assert!((195..=205).contains(&throttles.len()), "{}", throttles.len());
        assert!(throttles[..45].iter().all(|pair| *pair == (0, 0)));
        assert!(throttles[100..].iter().all(|(produced, listed)| *produced > 0 && *listed > 0));

        set_quota(server, "client-id=story", REQUESTS, None).await;
        assert_eq!(link.call(12, &MetadataRequest::default()).await.throttle_time_ms, 0);
    });
}

/// The error codes, and the throttle time in whole seconds.
async fn create(server: &Server, version: i16, topics: &[(&str, i32)], validate_only: bool) -> (Vec<i16>, i32) {
    let topic = |&(name, num_partitions): &(&str, i32)| CreatableTopic {
        name: name.into(),
        num_partitions,
        replication_factor: 1,
        ..Default::default()
    };
    let request = CreateTopicsRequest { topics: topics.iter().map(topic).collect(), timeout_ms: 30_000, validate_only };
    let response = server.connect(0).await.call(version, &request).await;
    (response.topics.iter().map(|topic| topic.error_code).collect(), (response.throttle_time_ms + 500) / 1000)
}

#[test]
fn creations_beyond_the_burst_are_rejected_and_an_old_client_is_only_delayed() {
    scenario(&[], async |server| {
        set_quota(server, "user", MUTATIONS, Some(1.0)).await;
        assert_eq!(create(server, 7, &[("a", 50)], true).await, (vec![0], 0));
        assert_eq!(create(server, 7, &[("a", 1 << 30)], false).await.1, 0, "a failure costs nothing");
        assert_eq!(create(server, 7, &[("a", 8), ("b", 8), ("c", 8)], false).await, (vec![0, 0, EXCEEDED], 5));
        assert_eq!(create(server, 7, &[("a", 8)], false).await.0, [code::TOPIC_ALREADY_EXISTS]);
        let on_demand = server.connect(0).await.call(12, &metadata_request("d", true)).await;
        assert!(on_demand.topics[0].partitions.is_empty() && on_demand.throttle_time_ms > 0);
        assert_eq!(create(server, 5, &[("c", 8)], false).await, (vec![0], 13));
        server.pause(14 * SECOND).await;
        assert_eq!(create(server, 7, &[("e", 1)], false).await.0, [0]);
    });
}

#[test]
fn added_and_deleted_partitions_count_too() {
    scenario(&[], async |server| {
        server.create("t", 1, &[]).await;
        set_quota(server, "user", MUTATIONS, Some(1.0)).await;
        let topics = vec![CreatePartitionsTopic { name: "t".into(), count: 21, assignments: None }];
        let mut link = server.connect(0).await;
        let grown = link.call(3, &CreatePartitionsRequest { topics, ..Default::default() }).await;
        assert_eq!((grown.results[0].error_code, grown.throttle_time_ms / 1000), (code::NONE, 9));

        let deletion = DeleteTopicsRequest { topic_names: vec!["t".into()], ..Default::default() };
        assert_eq!(server.connect(0).await.call(5, &deletion).await.responses[0].error_code, EXCEEDED);
        // This connection is muted until the debt is paid.
        let deleted = link.call(5, &deletion).await;
        assert!(deleted.responses[0].error_code == code::NONE && deleted.throttle_time_ms > 20_000, "{deleted:?}");
    });
}

#[test]
fn a_client_that_leaves_before_the_response_is_charged_all_the_same() {
    scenario(&[], async |server| {
        set_quota(server, "user", MUTATIONS, Some(1.0)).await;
        let topic = CreatableTopic { name: "a".into(), num_partitions: 30, replication_factor: 1, ..<_>::default() };
        let mut link = server.connect(0).await;
        link.send(7, &CreateTopicsRequest { topics: vec![topic], ..Default::default() }).await.unwrap();
        drop(link);
        server.pause(SECOND).await;
        assert_eq!(
            create(server, 7, &[("a", 1), ("b", 1)], false).await,
            (vec![code::TOPIC_ALREADY_EXISTS, EXCEEDED], 18)
        );
    });
}
