use super::client::metadata_request;
use super::*;
use crate::metrics::visits;
use crate::model::Uuid;
use crate::protocol::wire::api_versions::ApiVersionsRequest;

use crate::protocol::wire::metadata::{MetadataRequest, MetadataRequestTopic};

#[test]
fn a_client_that_is_too_new_gets_our_versions_and_may_retry() {
    scenario(&[], async |server| {
        let mut link = server.connect(0).await;
        link.write(&[0, 0, 0, 11, 0, 18, 0, 99, 0, 0, 0, 18, 0xde, 0xad, 0xff]).await.unwrap();
        let rejection = link.receive::<ApiVersionsRequest>(0).await.unwrap();
        assert_eq!((rejection.error_code, rejection.api_keys[0].api_key), (code::UNSUPPORTED_VERSION, 18));

        let request = ApiVersionsRequest {
            client_software_name: "story".into(),
            client_software_version: "1.0".into(),
            ..Default::default()
        };
        let offered = link.call(rejection.api_keys[0].max_version, &request).await.api_keys;
        let offered: Vec<_> = offered.iter().map(|api| (api.api_key, api.min_version, api.max_version)).collect();
        for api in [(0, 0, 13), (1, 4, 18), (2, 1, 11), (3, 0, 13), (10, 0, 6), (18, 0, 5), (19, 2, 7), (22, 0, 5)] {
            assert!(offered.contains(&api), "{api:?}");
        }
        assert_eq!(link.call(3, &ApiVersionsRequest::default()).await.error_code, code::INVALID_REQUEST);
        // Older clients check for the oldest versions of these APIs to detect group support.
        for api in [(8, 2, 10), (9, 1, 10), (11, 0, 9), (12, 0, 4), (13, 0, 5), (14, 0, 5)] {
            assert!(offered.contains(&api), "{api:?}");
        }
    });
}

#[test]
fn each_core_is_advertised_as_a_broker_on_the_requests_listener() {
    let listeners = [
        "listeners=IN://node:9092,OUT://node:9093",
        "advertised.listeners=OUT://far:19093",
        "listener.security.protocol.map=IN:PLAINTEXT,OUT:PLAINTEXT",
        "inter.broker.listener.name=IN",
        "node.id=7",
        "advertised.brokers=cores",
    ];
    scenario(&listeners, async |server| {
        for (port, host, first) in [(9192, "node", 9092), (9093, "far", 19093)] {
            let brokers = TestConnection::open(&server.world, port)
                .await
                .unwrap()
                .call(12, &MetadataRequest::default())
                .await
                .brokers;
            let brokers: Vec<_> = brokers.iter().map(|broker| (broker.node_id, &*broker.host, broker.port)).collect();
            assert_eq!(brokers, [(7, host, first), (10_007, host, first + 100)]);
        }
    });
}

#[test]
fn a_topic_is_created_on_demand_only_if_both_sides_allow_it() {
    for allowed in [true, false] {
        scenario(&[&format!("auto.create.topics.enable={allowed}"), "num.partitions=3"], async |server| {
            let mut link = server.connect(1).await;
            for create in [false, true] {
                assert_eq!(link.describe("t").await.error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
                let first = link.call(12, &metadata_request("t", create)).await;
                let expected = if create && allowed { (code::NONE, 3) } else { (code::UNKNOWN_TOPIC_OR_PARTITION, 0) };
                assert_eq!((first.topics[0].error_code, first.topics[0].partitions.len()), expected);
            }
            assert_eq!(link.describe("t").await.partitions.len(), if allowed { 3 } else { 0 });
            let bad = link.call(12, &metadata_request("../up", true)).await;
            assert_eq!(bad.topics[0].error_code, code::INVALID_TOPIC_EXCEPTION);
        });
    }
}

#[test]
fn a_null_list_means_all_topics_and_an_empty_one_none_except_in_version_0() {
    scenario(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        for (version, topics, count) in [(0, Some(vec![]), 1), (1, Some(vec![]), 0), (1, None, 1)] {
            assert_eq!(link.call(version, &MetadataRequest { topics, ..Default::default() }).await.topics.len(), count);
        }
        let ids = [link.describe("t").await.topic_id, Uuid([7; 16])];
        let topics = Some(ids.map(|topic_id| MetadataRequestTopic { topic_id, name: None }).to_vec());
        let request = MetadataRequest { topics, ..Default::default() };
        let early = link.call(11, &request).await;
        assert_eq!((early.topics[0].topic_id, early.topics[0].error_code), (ids[0], code::INVALID_REQUEST));
        let topics_by_id = link.call(12, &request).await.topics;
        assert_eq!((topics_by_id[0].name.as_deref(), topics_by_id[1].error_code), (Some("t"), code::UNKNOWN_TOPIC_ID));
    });
}

#[test]
fn a_created_topic_is_described_and_can_be_written_at_once_on_every_core() {
    scenario(&[], async |server| {
        let mut links = [server.connect(0).await, server.connect(1).await];
        let created = links[0].create_topic("t", 2, &[("segment.ms", "5")]).await;
        let setting = created.configs.iter().flatten().find(|setting| setting.name == "segment.ms").unwrap();
        assert_eq!((created.num_partitions, setting.value.as_deref(), setting.config_source), (2, Some("5"), 1));
        for link in &mut links {
            let results = [link.produce_to("t", 0, batch(&["x"])).await, link.produce_to("t", 1, batch(&["x"])).await];
            assert!(results.contains(&Ok(0)) && results.contains(&Err(code::NOT_LEADER_OR_FOLLOWER)));
        }
        assert_eq!(links[1].create_topic("t", 1, &[]).await.error_code, code::TOPIC_ALREADY_EXISTS);
        assert_eq!(links[1].create_topic("u", 1, &[("no.such", "1")]).await.error_code, code::INVALID_CONFIG);
    });
}

#[test]
fn a_new_topic_makes_each_core_visit_only_its_partitions() {
    scenario(&[], async |server| {
        for number in 0..50 {
            visits::take();
            server.create(&format!("t{number}"), 3, &[]).await;
            server.pause(SECOND / 10).await;
            assert_eq!(visits::take(), 2 * 3);
        }
    });
}
