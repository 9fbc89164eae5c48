//! Describing and changing the settings of topics and nodes.

use super::*;
use crate::protocol::wire::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult, DescribeConfigsResult,
};
use crate::protocol::wire::{alter_configs as whole, incremental_alter_configs as incremental};

pub type Resource = (i8, &'static str);

const TOPIC: Resource = (2, "t");
pub const NODE: Resource = (4, "1");
const OTHER_CORE: Resource = (4, "10001");
pub const CLUSTER: Resource = (4, "");

pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub async fn describe(
    link: &mut TestConnection,
    (resource_type, name): Resource,
    keys: &[&str],
) -> DescribeConfigsResult {
    let configuration_keys = Some(keys.iter().map(ToString::to_string).collect());
    let resources = vec![DescribeConfigsResource { resource_type, resource_name: name.into(), configuration_keys }];
    let request = DescribeConfigsRequest { resources, include_synonyms: true, ..Default::default() };
    link.call(4, &request).await.results.remove(0)
}

pub async fn setting(link: &mut TestConnection, resource: Resource, key: &str) -> DescribeConfigsResourceResult {
    let [found] = describe(link, resource, &[key]).await.configs.try_into().unwrap();
    found
}

/// The setting's value and its source.
pub async fn value(link: &mut TestConnection, resource: Resource, key: &str) -> (String, i8) {
    let found = setting(link, resource, key).await;
    (found.value.unwrap(), found.config_source)
}

pub fn edits(
    (resource_type, name): Resource,
    edits: &[(&str, i8, &str)],
) -> incremental::IncrementalAlterConfigsRequest {
    let edit = |&(name, config_operation, value): &(&str, i8, &str)| incremental::AlterableConfig {
        name: name.into(),
        config_operation,
        value: (value != "null").then(|| value.into()),
    };
    let (resource_name, configs) = (name.into(), edits.iter().map(edit).collect());
    let resources = vec![incremental::AlterConfigsResource { resource_type, resource_name, configs }];
    incremental::IncrementalAlterConfigsRequest { resources, validate_only: false }
}

pub async fn edit(link: &mut TestConnection, resource: Resource, key: &str, operation: i8, value: &str) {
    let answer = link.call(1, &edits(resource, &[(key, operation, value)])).await.responses.remove(0);
    assert_eq!((answer.error_code, answer.error_message), (code::NONE, None));
}

/// The code and the message of a change that must be rejected.
pub async fn rejection(link: &mut TestConnection, resource: Resource, key: &str, value: &str) -> (i16, String) {
    let answer = link.call(1, &edits(resource, &[(key, SET, value)])).await.responses.remove(0);
    (
        answer.error_code,
        answer.error_message.unwrap_or_else(|| panic!("{key}={value} has the code {}", answer.error_code)),
    )
}

#[test]
fn each_layer_hides_the_one_below_until_it_is_deleted() {
    scenario(&["log.retention.hours=2"], async |server| {
        let mut link = server.topic("t", &[]).await;
        let layers = [
            (TOPIC, "retention.ms", "10", 1),
            (OTHER_CORE, "log.retention.ms", "20", 2),
            (CLUSTER, "log.retention.ms", "30", 3),
        ];
        for (resource, key, value, _) in layers {
            edit(&mut link, resource, key, SET, value).await;
        }
        server.crash_and_restart().await;
        let mut link = server.connect(1).await;
        let synonyms = setting(&mut link, TOPIC, "retention.ms").await.synonyms;
        let synonyms: Vec<_> = synonyms.iter().map(|it| (&*it.name, it.value.as_deref().unwrap(), it.source)).collect();
        assert_eq!(synonyms[..3], layers.map(|(_, key, value, source)| (key, value, source)));
        assert_eq!(synonyms[3..], [("log.retention.hours", "2", 4), ("log.retention.ms", "604800000", 5)]);
        assert_eq!(value(&mut link, NODE, "log.retention.ms").await, ("20".into(), 2));
        assert_eq!(describe(&mut link, CLUSTER, &[]).await.configs.len(), 1);

        for (resource, key, expected, source) in layers {
            assert_eq!(value(&mut link, TOPIC, "retention.ms").await, (expected.into(), source));
            edit(&mut link, resource, key, DELETE, "null").await;
        }
        assert_eq!(value(&mut link, TOPIC, "retention.ms").await, ("7200000".into(), 4));
    });
}

#[test]
fn a_change_applies_to_the_next_batch_on_every_core() {
    scenario(&[], async |server| {
        server.create("t", 2, &[]).await;
        let (mut admin, mut links) =
            (server.connect(0).await, [server.leader("t", 0).await, server.leader("t", 1).await]);
        for (resource, key, operation, limit, error) in [
            (CLUSTER, "message.max.bytes", SET, "500", Some(code::MESSAGE_TOO_LARGE)),
            (NODE, "message.max.bytes", SET, "5000", None),
            (TOPIC, "max.message.bytes", SET, "500", Some(code::MESSAGE_TOO_LARGE)),
            (TOPIC, "max.message.bytes", DELETE, "null", None),
        ] {
            edit(&mut admin, resource, key, operation, limit).await;
            for (index, link) in (0..).zip(&mut links) {
                assert_eq!(link.produce_to("t", index, batch(&[[0; 1000]])).await.err(), error, "{resource:?}");
            }
        }
    });
}

#[test]
fn a_node_describes_the_settings_that_tools_need() {
    scenario(&["num.partitions=3"], async |server| {
        let mut link = server.connect(0).await;
        for (key, expected, source, kind, read_only) in [
            ("num.partitions", "3", 4, 3, true),
            ("default.replication.factor", "1", 5, 3, true),
            ("delete.topic.enable", "true", 5, 1, true),
            ("log.dirs", "/data", 4, 7, true),
            ("log.cleanup.policy", "delete", 5, 7, false),
            ("log.cleaner.min.cleanable.ratio", "0.5", 5, 6, false),
            ("log.roll.ms", "604800000", 5, 5, false),
        ] {
            let found = setting(&mut link, OTHER_CORE, key).await;
            let found = (found.value.as_deref(), found.config_source, found.config_type, found.read_only);
            assert_eq!(found, (Some(expected), source, kind, read_only), "{key}");
        }
        for (resource, expected) in [
            ((2, "absent"), code::UNKNOWN_TOPIC_OR_PARTITION),
            ((2, "a/b"), code::INVALID_TOPIC_EXCEPTION),
            ((4, "2"), code::INVALID_REQUEST),
            ((4, "20001"), code::INVALID_REQUEST),
            ((16, "metrics"), code::INVALID_REQUEST),
        ] {
            assert_eq!(describe(&mut link, resource, &[]).await.error_code, expected, "{resource:?}");
        }
    });
}

#[test]
fn a_list_is_edited_from_its_effective_value() {
    scenario(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        edit(&mut link, CLUSTER, "log.cleanup.policy", APPEND, "compact").await;
        for (operation, items, expected) in [
            (SUBTRACT, "delete", "compact"),
            (APPEND, "compact, delete", "compact,delete"),
            (SUBTRACT, "delete,compact", ""),
        ] {
            edit(&mut link, TOPIC, "cleanup.policy", operation, items).await;
            assert_eq!(value(&mut link, TOPIC, "cleanup.policy").await, (expected.into(), 1));
        }
    });
}

#[test]
fn alter_configs_deletes_the_settings_that_it_does_not_name() {
    scenario(&[], async |server| {
        let mut link = server.topic("t", &[("segment.ms", "5")]).await;
        let configs = vec![whole::AlterableConfig { name: "retention.ms".into(), value: Some("6".into()) }];
        let resources = vec![whole::AlterConfigsResource { resource_type: 2, resource_name: "t".into(), configs }];
        for (validate_only, sources) in [(true, [5, 1]), (false, [1, 5])] {
            let request = whole::AlterConfigsRequest { resources: resources.clone(), validate_only };
            assert_eq!(link.call(0, &request).await.responses[0].error_code, code::NONE);
            let found = describe(&mut link, TOPIC, &["retention.ms", "segment.ms"]).await.configs;
            assert_eq!(found.iter().map(|setting| setting.config_source).collect::<Vec<_>>(), sources);
        }
    });
}

#[test]
fn a_bad_change_is_rejected_atomically_and_names_the_setting() {
    scenario(&[], async |server| {
        let mut link = server.topic("t", &[("max.compaction.lag.ms", "5")]).await;
        edit(&mut link, NODE, "log.cleaner.max.compaction.lag.ms", SET, "5").await;
        let (writes, padded) = (server.machine.stats().writes, format!("{:0>200}", 5));
        for (resource, bad, expected) in [
            (TOPIC, ("retention.mss", SET, "5"), code::INVALID_CONFIG),
            (TOPIC, ("retention.ms", SET, "soon"), code::INVALID_CONFIG),
            (TOPIC, ("retention.ms", SET, &padded), code::INVALID_CONFIG),
            (TOPIC, ("retention.ms", APPEND, "5"), code::INVALID_CONFIG),
            (TOPIC, ("cleanup.policy", APPEND, "shred"), code::INVALID_CONFIG),
            (TOPIC, ("min.compaction.lag.ms", SET, "6"), code::INVALID_CONFIG),
            (TOPIC, ("retention.ms", SET, "null"), code::INVALID_REQUEST),
            (TOPIC, ("retention.ms", 9, "5"), code::INVALID_REQUEST),
            (TOPIC, ("compression.type", DELETE, "null"), code::INVALID_REQUEST),
            (NODE, ("log.dirs", SET, "/other"), code::INVALID_REQUEST),
            (NODE, ("log.retention.hours", SET, "1"), code::INVALID_REQUEST),
            (CLUSTER, ("log.retention.ms", SET, "soon"), code::INVALID_REQUEST),
            (CLUSTER, ("log.cleaner.min.compaction.lag.ms", SET, "6"), code::INVALID_REQUEST),
        ] {
            let request = edits(resource, &[("compression.type", SET, "lz4"), bad]);
            let answer = link.call(1, &request).await.responses.remove(0);
            let message = answer.error_message.unwrap_or_default();
            assert!(
                answer.error_code == expected && message.contains(bad.0.trim_start_matches("log.cleaner.")),
                "{bad:?}: {message}"
            );
        }
        for (resources, answers) in [([TOPIC, TOPIC], 1), ([NODE, OTHER_CORE], 2)] {
            let resources = resources.map(|resource| edits(resource, &[("compression.type", SET, "lz4")]).resources);
            let request =
                incremental::IncrementalAlterConfigsRequest { resources: resources.concat(), validate_only: false };
            let codes: Vec<_> = link.call(1, &request).await.responses.iter().map(|it| it.error_code).collect();
            assert_eq!(codes, vec![code::INVALID_REQUEST; answers]);
        }
        assert_eq!(server.machine.stats().writes, writes);
    });
}

#[test]
fn the_topics_of_streams_and_connect_read_back_as_they_were_created() {
    let topics: [(&str, &[(&str, &str)]); 4] = [
        ("repartition", &[("cleanup.policy", "delete"), ("segment.bytes", "52428800"), ("retention.ms", "-1")]),
        ("changelog", &[("cleanup.policy", "compact")]),
        ("windowed", &[("cleanup.policy", "compact,delete"), ("retention.ms", "172800000")]),
        ("versioned", &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", "86460000")]),
    ];
    scenario(&[], async |server| {
        for expected in [code::NONE, code::TOPIC_ALREADY_EXISTS] {
            let mut link = server.connect(1).await;
            for (name, own) in topics {
                let own = [own, &[("message.timestamp.type", "CreateTime")]].concat();
                assert_eq!(link.create_topic(name, 2, &own).await.error_code, expected);
                for (key, given) in own {
                    assert_eq!(value(&mut link, (2, name), key).await, (given.into(), 1));
                }
            }
            server.crash_and_restart().await;
        }
    });
}

#[test]
fn a_value_is_described_in_canonical_form() {
    scenario(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        for (key, given, shown) in [
            ("cleanup.policy", "delete, compact,delete", "delete,compact"),
            ("min.cleanable.dirty.ratio", "1", "1.0"),
            ("unclean.leader.election.enable", "TRUE", "true"),
            ("segment.index.bytes", "52428800", "52428800"),
        ] {
            edit(&mut link, TOPIC, key, SET, given).await;
            assert_eq!(value(&mut link, TOPIC, key).await.0, shown);
        }
    });
}
