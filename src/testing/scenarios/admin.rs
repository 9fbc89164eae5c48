//! Topic lifecycle and admin requests.

use super::client::fetch_request;
use super::*;
use crate::model::Uuid;
use crate::protocol::wire::create_partitions::{
    CreatePartitionsAssignment, CreatePartitionsRequest, CreatePartitionsTopic,
};
use crate::protocol::wire::delete_records::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use crate::protocol::wire::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use crate::protocol::wire::describe_cluster::DescribeClusterRequest;
use crate::protocol::wire::describe_log_dirs::{DescribableLogDirTopic, DescribeLogDirsRequest};
use crate::protocol::wire::describe_topic_partitions::{Cursor, DescribeTopicPartitionsRequest, TopicRequest};
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::metadata::MetadataRequest;

async fn delete(link: &mut TestConnection, version: i16, name: &str) -> i16 {
    let request = DeleteTopicsRequest { topic_names: vec![name.into()], ..Default::default() };
    link.call(version, &request).await.responses[0].error_code
}

/// The new log start offset, or the error code.
async fn delete_before(link: &mut TestConnection, name: &str, partition_index: i32, offset: i64) -> Result<i64, i16> {
    let partitions = vec![DeleteRecordsPartition { partition_index, offset }];
    let topics = vec![DeleteRecordsTopic { name: name.into(), partitions }];
    let answer =
        link.call(2, &DeleteRecordsRequest { topics, timeout_ms: 0 }).await.topics.remove(0).partitions.remove(0);
    if answer.error_code == code::NONE { Ok(answer.low_watermark) } else { Err(answer.error_code) }
}

fn grow_request(name: &str, count: i32, assigned: Option<&[&[i32]]>) -> CreatePartitionsRequest {
    let assignment = |ids: &&[i32]| CreatePartitionsAssignment { broker_ids: ids.to_vec() };
    let assignments = assigned.map(|all| all.iter().map(assignment).collect());
    let topics = vec![CreatePartitionsTopic { name: name.into(), count, assignments }];
    CreatePartitionsRequest { topics, ..Default::default() }
}

async fn grow(link: &mut TestConnection, request: &CreatePartitionsRequest) -> i16 {
    link.call(3, request).await.results[0].error_code
}

async fn leaders(link: &mut TestConnection, topic: &str) -> Vec<i32> {
    link.describe(topic).await.partitions.iter().map(|partition| partition.leader_id).collect()
}

#[test]
fn each_topic_of_a_deletion_gets_its_own_result() {
    scenario(&[], async |server| {
        let (mut link, mut ids) = (server.connect(1).await, Vec::new());
        for name in ["by.name", "by-id", "both-ways", "both-at-once"] {
            ids.push(link.create_topic(name, 1, &[]).await.topic_id);
        }
        let cases = [
            (Some("by.name"), Uuid::ZERO, code::NONE),
            (None, ids[1], code::NONE),
            (Some("both-ways"), Uuid::ZERO, code::INVALID_REQUEST),
            (None, ids[2], code::INVALID_REQUEST),
            (Some("both-at-once"), ids[3], code::INVALID_REQUEST),
            (None, Uuid::ZERO, code::INVALID_REQUEST),
            (Some("absent"), Uuid::ZERO, code::UNKNOWN_TOPIC_OR_PARTITION),
            (None, Uuid([7; 16]), code::UNKNOWN_TOPIC_ID),
        ];
        let topics = cases.map(|(name, topic_id, _)| DeleteTopicState { name: name.map(Into::into), topic_id });
        let answers =
            link.call(6, &DeleteTopicsRequest { topics: topics.into(), ..Default::default() }).await.responses;
        assert_eq!(answers.iter().map(|answer| answer.error_code).collect::<Vec<_>>(), cases.map(|(.., code)| code));
        assert_eq!((answers[0].topic_id, answers[1].name.as_deref()), (ids[0], Some("by-id")));

        server.crash_and_restart().await;
        let mut link = server.connect(0).await;
        let left = link.call(12, &MetadataRequest::default()).await.topics;
        assert_eq!(left.iter().map(|topic| topic.topic_id).collect::<Vec<_>>(), [ids[3], ids[2]]);
        assert_eq!(link.create_topic("by_name", 1, &[]).await.error_code, code::NONE, "it no longer collides");
    });
}

#[test]
fn a_topic_that_is_created_again_has_a_new_id_higher_epochs_and_no_records() {
    scenario(&[], async |server| {
        server.topic("t", &[]).await.produce("t", batch(&["old"])).await.unwrap();
        server.crash_and_restart().await;
        server.crash_and_restart().await;
        let mut link = server.leader("t", 0).await;
        let old = link.describe("t").await;
        let mut by_old_id = FetchRequest { session_epoch: 0, ..fetch_request("", &[(0, 0)]) };
        by_old_id.topics[0].topic_id = old.topic_id;
        let session_id = link.call(13, &by_old_id).await.session_id;

        assert_eq!(delete(&mut link, 5, "t").await, code::NONE);
        assert_eq!(link.produce("t", batch(&["late"])).await, Err(code::UNKNOWN_TOPIC_OR_PARTITION));
        let mut in_session = FetchRequest { session_id, session_epoch: 1, ..Default::default() };
        let gone = link.call(13, &in_session).await.responses.remove(0);
        assert_eq!(gone.partitions[0].error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
        server.create("t", 1, &[]).await;
        in_session.session_epoch = 2;
        for (request, expected) in [(in_session, code::INCONSISTENT_TOPIC_ID), (by_old_id, code::UNKNOWN_TOPIC_ID)] {
            assert_eq!(link.call(13, &request).await.responses[0].partitions[0].error_code, expected);
        }
        assert_eq!(grow(&mut link, &grow_request("t", 2, None)).await, code::NONE);
        let new = link.describe("t").await;
        let epochs = [&old.partitions[0], &new.partitions[0], &new.partitions[1]].map(|state| state.leader_epoch);
        assert!(new.topic_id != old.topic_id && epochs == [2, 3, 3], "{epochs:?}");
        assert_eq!(server.leader("t", 0).await.produce("t", batch(&["new"])).await, Ok(0));

        server.crash_and_restart().await;
        assert_eq!(server.leader("t", 0).await.texts("t").await, ["new"]);
    });
}

#[test]
fn deleting_a_topic_frees_a_full_disk() {
    scenario(&[], async |server| {
        let mut big = server.topic("big", &[]).await;
        server.machine.set_capacity(Some(server.machine.used_bytes() + (20 << 20)));
        while big.produce("big", batch(&[vec![0; 500_000]])).await.is_ok() {}
        let mut spent = 0;
        while big.create_topic(&format!("t{spent}"), 1, &[]).await.error_code == code::NONE {
            spent += 1;
        }
        assert_eq!(delete(&mut big, 5, "big").await, code::NONE);
        server.pause(Duration::from_millis(server.config.topic_defaults.file_delete_delay_ms) + 5 * SECOND).await;
        assert_eq!(server.topic("next", &[]).await.produce("next", batch(&[vec![0; 500_000]])).await, Ok(0));
    });
}

#[test]
fn an_internal_topic_keeps_its_partitions_and_records() {
    const INTERNAL: &str = "__consumer_offsets";
    scenario(&[], async |server| {
        let mut link = server.connect(0).await;
        assert_eq!(link.create_topic(INTERNAL, -1, &[]).await.error_code, code::NONE);
        assert_eq!(delete(&mut link, 5, INTERNAL).await, code::INVALID_TOPIC_EXCEPTION);
        assert_eq!(grow(&mut link, &grow_request(INTERNAL, 99, None)).await, code::INVALID_TOPIC_EXCEPTION);
        assert_eq!(delete_before(&mut link, INTERNAL, 0, -1).await, Err(code::INVALID_TOPIC_EXCEPTION));
    });
}

#[test]
fn no_client_writes_to_an_internal_topic() {
    scenario(&[], async |server| {
        for name in ["__consumer_offsets", "__transaction_state", "__share_group_state"] {
            let mut link = server.topic(name, &[]).await;
            assert!(link.describe(name).await.is_internal, "{name}");
            assert_eq!(link.produce(name, batch(&["x"])).await, Err(code::INVALID_TOPIC_EXCEPTION), "{name}");
        }
    });
}

#[test]
fn records_are_deleted_up_to_an_offset_and_stay_deleted() {
    scenario(&[], async |server| {
        let mut link = server.topic("t", &[("retention.ms", "-1")]).await;
        link.produce("t", batch(&["x"; 10])).await.unwrap();
        let beyond = Err(code::OFFSET_OUT_OF_RANGE);
        for (offset, expected) in [(4, Ok(4)), (2, Ok(4)), (11, beyond), (-2, beyond)] {
            assert_eq!(delete_before(&mut link, "t", 0, offset).await, expected, "{offset}");
        }
        assert_eq!(delete_before(&mut link, "t", 1, 0).await, Err(code::UNKNOWN_TOPIC_OR_PARTITION));
        assert_eq!(delete_before(&mut server.connect(1).await, "t", 0, 0).await, Err(code::NOT_LEADER_OR_FOLLOWER));

        server.cut_power();
        server.start().await;
        let mut link = server.leader("t", 0).await;
        assert_eq!(link.fetch("t", 3).await.error_code, code::OFFSET_OUT_OF_RANGE);
        assert_eq!(link.fetch("t", 4).await.log_start_offset, 4);
        assert_eq!(delete_before(&mut link, "t", 0, -1).await, Ok(10));
        assert_eq!(link.produce("t", batch(&["next"])).await, Ok(10));

        for (name, policy, expected) in [("a", "compact", Err(code::POLICY_VIOLATION)), ("b", "compact,delete", Ok(0))]
        {
            let mut link = server.topic(name, &[("cleanup.policy", policy)]).await;
            assert_eq!(delete_before(&mut link, name, 0, -1).await, expected);
        }
    });
}

#[test]
fn each_core_reports_the_sizes_of_its_own_partitions_in_each_log_dir() {
    scenario(&["log.dirs=/a,/b"], async |server| {
        server.machine.set_capacity(Some(1 << 30));
        server.create("t", 4, &[]).await;
        let (mut link, records) = (server.connect(1).await, batch(&["x"]));
        link.produce_to("t", 3, records.clone()).await.unwrap();
        let only = |partitions| Some(vec![DescribableLogDirTopic { topic: "t".into(), partitions }]);
        let (empty, written) = (("/a", 1, 0), ("/b", 3, records.len() as i64));
        for (topics, expected) in
            [(None, vec![empty, written]), (only(vec![0, 3]), vec![written]), (only(vec![]), vec![])]
        {
            let dirs = link.call(4, &DescribeLogDirsRequest { topics }).await.results;
            let mut sizes = Vec::new();
            for dir in &dirs {
                assert!(dir.total_bytes == 1 << 30 && (1..dir.total_bytes).contains(&dir.usable_bytes));
                let partitions = dir.topics.iter().flat_map(|topic| &topic.partitions);
                sizes.extend(partitions.map(|it| (&*dir.log_dir, it.partition_index, it.partition_size)));
            }
            assert_eq!((dirs.len(), sizes), (2, expected));
        }
    });
}

#[test]
fn deletion_can_be_forbidden() {
    scenario(&["delete.topic.enable=false"], async |server| {
        let mut link = server.topic("t", &[]).await;
        assert_eq!(delete(&mut link, 3, "t").await, code::TOPIC_DELETION_DISABLED);
        assert_eq!(delete(&mut link, 2, "t").await, code::INVALID_REQUEST);
        assert_eq!(link.describe("t").await.error_code, code::NONE);
    });
}

#[test]
fn added_partitions_keep_the_topic_even_and_take_records_at_once() {
    scenario(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        server.create("other", 1, &[]).await;
        link.produce("t", batch(&["old"])).await.unwrap();
        let dry_run = CreatePartitionsRequest { validate_only: true, ..grow_request("t", 9, None) };
        assert_eq!(grow(&mut link, &dry_run).await, code::NONE);
        assert_eq!(grow(&mut link, &grow_request("t", 2, None)).await, code::NONE);
        assert_eq!(grow(&mut link, &grow_request("t", 4, Some(&[&[10_001], &[10_001]]))).await, code::NONE);
        assert_eq!(server.connect(1).await.produce_to("t", 3, batch(&["new"])).await, Ok(0));

        server.crash_and_restart().await;
        let mut link = server.connect(0).await;
        assert_eq!(leaders(&mut link, "t").await, [1, 10_001, 10_001, 10_001]);
        assert_eq!(link.texts("t").await, ["old"]);
        assert_eq!(server.connect(1).await.values_of("t", 3).await, [b"new"]);
    });
}

#[test]
fn a_bad_create_partitions_gets_kafkas_code_and_changes_nothing() {
    scenario(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        let mut twice = grow_request("t", 2, None);
        twice.topics.extend(grow_request("t", 3, None).topics);
        for (request, expected) in [
            (grow_request("absent", 2, None), code::UNKNOWN_TOPIC_OR_PARTITION),
            (grow_request("t", 1, None), code::INVALID_PARTITIONS),
            (grow_request("t", i32::MIN, None), code::INVALID_PARTITIONS),
            (grow_request("t", i32::MAX, None), code::POLICY_VIOLATION),
            (grow_request("t", 9000, None), code::POLICY_VIOLATION),
            (grow_request("t", 3, Some(&[&[1]])), code::INVALID_REPLICA_ASSIGNMENT),
            (grow_request("t", 2, Some(&[&[2]])), code::INVALID_REPLICA_ASSIGNMENT),
            (grow_request("t", 2, Some(&[&[1, 10_001]])), code::INVALID_REPLICA_ASSIGNMENT),
            (twice, code::INVALID_REQUEST),
        ] {
            assert_eq!(grow(&mut link, &request).await, expected, "{request:?}");
        }
        assert_eq!(leaders(&mut link, "t").await, [1]);
    });
}

/// Each topic as `name:indexes` or `name!error`, and the cursor that follows.
async fn page(
    link: &mut TestConnection,
    names: &[&str],
    limit: i32,
    cursor: Option<Cursor>,
) -> (String, Option<Cursor>) {
    let topics = names.iter().map(|&name| TopicRequest { name: name.into() }).collect();
    let response =
        link.call(0, &DescribeTopicPartitionsRequest { topics, response_partition_limit: limit, cursor }).await;
    let topics = response.topics.into_iter().map(|topic| {
        let indexes: String = topic.partitions.iter().map(|partition| partition.partition_index.to_string()).collect();
        match topic.error_code {
            code::NONE => format!("{}:{indexes}", topic.name.unwrap()),
            error => format!("{}!{error}", topic.name.unwrap()),
        }
    });
    (topics.collect::<Vec<_>>().join(" "), response.next_cursor)
}

#[test]
fn a_cursor_visits_every_partition_once() {
    scenario(&["max.request.partition.size.limit=3"], async |server| {
        for (name, partitions) in [("c", 2), ("a", 4), ("b", 2)] {
            server.create(name, partitions, &[]).await;
        }
        let (mut link, mut cursor) = (server.connect(1).await, None);
        for expected in ["a:012", "a:3 b:01", "c:01"] {
            let (found, next) = page(&mut link, &[], 2000, cursor).await;
            assert_eq!(found, expected);
            cursor = next;
        }
        assert_eq!(cursor, None);

        let at = |name: &str, partition_index| Some(Cursor { topic_name: name.into(), partition_index });
        assert_eq!(page(&mut link, &["c", "a/", "bb", "c"], 0, None).await, ("a/!17 bb!3 c:0".into(), at("c", 1)));
        assert_eq!(page(&mut link, &["a", "b"], 9, at("a", i32::MAX)).await, ("a: b:01".into(), None));
        assert_eq!(page(&mut link, &["b", "bb"], 2, None).await, ("b:01".into(), at("bb", 0)));
        assert_eq!(page(&mut link, &["a"], 9, at("b", 0)).await, ("a!42".into(), None));
        assert_eq!(page(&mut link, &["a"], 9, at("a", -1)).await, ("a!42".into(), None));
    });
}

#[test]
fn the_cluster_is_described_as_metadata_describes_it() {
    scenario(&[], async |server| {
        let mut link = server.connect(1).await;
        let cluster = link.call(2, &DescribeClusterRequest::default()).await;
        let brokers: Vec<_> = cluster.brokers.iter().map(|broker| (broker.broker_id, broker.port)).collect();
        assert_eq!((brokers, cluster.controller_id), (vec![(1, 9092), (10_001, 9192)], 10_001));
        assert_eq!(Some(cluster.cluster_id), link.call(12, &MetadataRequest::default()).await.cluster_id);
        for (endpoint_type, expected) in [(2, code::MISMATCHED_ENDPOINT_TYPE), (3, code::UNSUPPORTED_ENDPOINT_TYPE)] {
            let request = DescribeClusterRequest { endpoint_type, ..Default::default() };
            assert_eq!(link.call(1, &request).await.error_code, expected);
        }
    });
}

#[test]
fn an_internal_topic_is_compacted_whoever_creates_it() {
    scenario(&[], async |server| {
        let mut link = server.connect(0).await;
        let refused = link.create_topic("__consumer_offsets", 1, &[("cleanup.policy", "compact,delete")]).await;
        assert_eq!(refused.error_code, code::INVALID_CONFIG);
        let settings = link.create_topic("__consumer_offsets", 1, &[]).await.configs.unwrap();
        assert!(settings.iter().any(|it| (&*it.name, it.value.as_deref()) == ("cleanup.policy", Some("compact"))));
    });
}
