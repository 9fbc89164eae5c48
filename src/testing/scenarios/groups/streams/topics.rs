//! A topology's topics.

use super::*;
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::protocol::wire::group::streams_group_heartbeat::KeyValue;
use crate::testing::scenarios::settings::value;

/// Its second subtopology reads what the first has repartitioned from `source`.
fn repartitioning(source: &str, changelog: TopicInfo) -> StreamThread {
    let first = Subtopology {
        subtopology_id: "0".into(),
        source_topics: vec![source.into()],
        repartition_sink_topics: vec!["g-repartition".into()],
        ..Default::default()
    };
    let second = Subtopology {
        subtopology_id: "1".into(),
        repartition_source_topics: vec![internal_topic("g-repartition")],
        state_changelog_topics: vec![changelog],
        ..Default::default()
    };
    let mut thread = StreamThread::new("a");
    thread.first.topology = Some(Topology { epoch: 0, subtopologies: vec![first, second] });
    thread
}

#[test]
fn tasks_come_once_the_sources_exist_and_the_internal_topics_are_created() {
    scenario(&PROMPT, async |server, link| {
        let topic_configs = vec![KeyValue { key: "cleanup.policy".into(), value: "compact".into() }];
        let mut a = repartitioning("late", TopicInfo { topic_configs, ..internal_topic(CHANGELOG) });
        assert_eq!(
            (statuses(&a.heartbeat(link).await), link.listed().await),
            (vec![1], vec!["streams NotReady".into()])
        );
        server.create("late", 3, &[]).await;
        server.pause(SECOND).await;
        assert_eq!((statuses(&a.heartbeat(link).await), a.active()), (vec![3], vec![]));
        server.pause(SECOND).await;
        assert_eq!((statuses(&a.heartbeat(link).await), a.active()), (vec![], vec![0, 1, 2, 0, 1, 2]));
        assert_eq!(value(link, (2, CHANGELOG), "cleanup.policy").await.0, "compact");
        let described = describe(link).await.topology.unwrap().subtopologies.unwrap();
        assert_eq!(described[1].state_changelog_topics[0].partitions, 3);

        link.call(5, &DeleteTopicsRequest { topic_names: vec!["late".into()], ..Default::default() }).await;
        server.create("late", 5, &[]).await;
        server.pause(SECOND).await;
        assert_eq!((statuses(&a.heartbeat(link).await), a.active()), (vec![2], vec![]));
    });
}

#[test]
fn a_member_is_told_why_an_internal_topic_cannot_be_created() {
    scenario(&PROMPT, async |_, link| {
        let mut a = repartitioning(TOPIC, TopicInfo { replication_factor: 3, ..internal_topic(CHANGELOG) });
        let detail = a.heartbeat(link).await.status.unwrap().remove(0).status_detail;
        assert!(detail.contains("g-changelog cannot be created") && detail.contains("replica"), "{detail}");
    });
}

#[test]
fn a_group_keeps_its_topology_and_a_refused_one_creates_no_group() {
    ready_scenario(&[], async |_, link| {
        for source in [OFFSETS_TOPIC, "a b", "g-repartition"] {
            let refused = repartitioning(source, internal_topic(CHANGELOG)).heartbeat(link).await;
            assert_eq!((refused.error_code, link.listed().await), (code::STREAMS_INVALID_TOPOLOGY, vec![]));
        }
        let mut join_with = async |id, topology| {
            link.call(1, &Request { topology: Some(topology), ..StreamThread::new(id).request() }).await
        };
        assert!(statuses(&join_with("a", Topology { epoch: 1, ..topology() }).await).is_empty());
        assert_eq!(statuses(&join_with("b", Topology::default()).await), [0]);
        for other in [Topology { epoch: 2, ..topology() }, Topology { epoch: 1, subtopologies: Vec::new() }] {
            assert_eq!(join_with("c", other).await.error_code, code::INVALID_REQUEST);
        }
    });
}

#[test]
fn topologies_and_tasks_stay_within_the_memory_for_groups() {
    scenario(&[&PROMPT[..], &["cores=1"]].concat(), async |server, link| {
        server.create("wide", 500, &[]).await;
        *link = server.coordinator_with_little_memory().await;
        let mut outcomes = Vec::new();
        for group in 0..2000 {
            let mut request = Request { group_id: group.to_string(), ..StreamThread::new("a").request() };
            let only = &mut request.topology.as_mut().unwrap().subtopologies[0];
            (only.source_topics, only.state_changelog_topics) = (vec!["wide".into()], Vec::new());
            let response = link.call(1, &request).await;
            outcomes.push((response.error_code, response.active_tasks.map(|tasks| tasks.len())));
        }
        outcomes.dedup();
        assert_eq!(
            (outcomes[0], outcomes.last()),
            ((code::NONE, Some(1)), Some(&(code::GROUP_MAX_SIZE_REACHED, None)))
        );
    });
}
