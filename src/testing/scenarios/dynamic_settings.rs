//! Dynamic broker settings besides topic defaults and those of listeners, and log levels.

use super::settings::{CLUSTER, DELETE, NODE, SET, describe, edit, edits, rejection, setting, value};
use super::*;
use crate::model::Timestamp;
use crate::protocol::record::{BatchBuilder, Codec, recompressed};
use crate::protocol::wire::describe_log_dirs::DescribeLogDirsRequest;
use crate::protocol::wire::list_config_resources::ListConfigResourcesRequest;

#[test]
fn harmless_tuning_is_validated_and_read_back() {
    scenario(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        assert!(describe(&mut link, NODE, &["num.io.threads"]).await.configs.is_empty());
        for (resource, key, given, source) in [
            (CLUSTER, "num.io.threads", "4", 3),
            (NODE, "num.io.threads", "16", 2),
            (CLUSTER, "listener.name.plaintext.num.network.threads", "6", 3),
            (CLUSTER, "log.cleaner.io.max.bytes.per.second", "1.5e6", 3),
            (NODE, "log.index.size.max.bytes", "5000", 2),
        ] {
            edit(&mut link, resource, key, SET, given).await;
            assert_eq!(value(&mut link, NODE, key).await, (given.into(), source));
            let (code, message) = rejection(&mut link, resource, key, "many").await;
            assert!(code == code::INVALID_REQUEST && message.contains(key), "{message}");
        }
        assert_eq!(value(&mut link, CLUSTER, "num.io.threads").await, ("4".into(), 3));
        assert_eq!(value(&mut link, (2, "t"), "segment.index.bytes").await, ("5000".into(), 2));
    });
}

#[test]
fn a_setting_that_cannot_change_is_refused_unless_it_has_its_present_value() {
    scenario(&[], async |server| {
        let mut link = server.connect(0).await;
        for (key, value, cause) in [
            ("listeners", "PLAINTEXT://node:9094", "restart the node"),
            ("principal.builder.class", "com.example.Mine", "no Java classes"),
            ("config.providers", "file", "the node's files"),
            ("listener.name.plaintext.log.cleaner.threads", "2", "cannot be changed"),
        ] {
            for resource in [NODE, CLUSTER] {
                let (code, message) = rejection(&mut link, resource, key, value).await;
                assert!(code == code::INVALID_REQUEST && message.contains(key) && message.contains(cause), "{message}");
            }
        }
        edit(&mut link, NODE, "listeners", SET, "PLAINTEXT://node:9092").await;
        assert!(setting(&mut link, NODE, "listeners").await.read_only);
        assert!(!setting(&mut link, NODE, "max.connections").await.read_only);

        let keys = Vec::from_iter((0..513).map(|number| format!("listener.name.l{number}.max.connections")));
        let many = edits(CLUSTER, &Vec::from_iter(keys.iter().map(|key| (key.as_str(), SET, "5"))));
        assert!(link.call(1, &many).await.responses.remove(0).error_message.unwrap().contains("512 dynamic settings"));
    });
}

#[test]
fn producers_expire_by_the_dynamic_setting() {
    scenario(&["producer.id.expiration.check.interval.ms=1000"], async |server| {
        let mut link = server.topic("t", &[]).await;
        assert_eq!(link.produce("t", numbered(9, 0, &["x"])).await, Ok(0));
        server.pause(7 * SECOND).await;
        assert_eq!(link.produce("t", numbered(9, 17, &["x"])).await, Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER));
        edit(&mut link, CLUSTER, "producer.id.expiration.ms", SET, "5000").await;
        server.pause(2 * SECOND).await;
        assert_eq!(link.produce("t", numbered(9, 17, &["x"])).await, Ok(1));
    });
}

#[test]
fn a_compressed_record_may_not_unpack_to_more_than_its_limit() {
    scenario(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        edit(&mut link, CLUSTER, "max.decompressed.message.bytes", SET, "1000").await;
        for (codec, bytes, expected) in
            [(Codec::Gzip, 900, Ok(0)), (Codec::Gzip, 1100, Err(code::INVALID_RECORD)), (Codec::None, 1100, Ok(2))]
        {
            let mut builder = BatchBuilder::default();
            [900, bytes].into_iter().for_each(|bytes| _ = builder.record(Timestamp(1000), None, Some(&vec![0; bytes])));
            assert_eq!(link.produce("t", recompressed(&builder.build(), codec).into()).await, expected);
        }
    });
}

#[test]
fn a_cordoned_directory_gets_no_new_replicas() {
    scenario(&["cores=1", "log.dirs=/a,/b", "cordoned.log.dirs=/a"], async |server| {
        let mut link = server.connect(0).await;
        let dirs = async |link: &mut TestConnection| {
            let dirs = link.call(5, &DescribeLogDirsRequest::default()).await.results;
            Vec::from_iter(dirs.iter().map(|dir| (dir.is_cordoned, dir.topics.len())))
        };
        server.create("t", 4, &[]).await;
        assert_eq!(dirs(&mut link).await, [(true, 0), (false, 1)]);
        assert!(rejection(&mut link, NODE, "cordoned.log.dirs", "/c").await.1.contains("/c is not in log.dirs"));
        assert!(rejection(&mut link, CLUSTER, "cordoned.log.dirs", "/a").await.1.contains("only for one broker"));
        edit(&mut link, NODE, "cordoned.log.dirs", SET, "/b").await;
        server.create("u", 12, &[]).await;
        assert_eq!(dirs(&mut link).await, [(false, 1), (true, 1)]);
    });
}

#[test]
fn a_log_level_applies_to_every_core_until_the_node_stops() {
    const LOGGERS: settings::Resource = (8, "1");
    scenario(&["log.level=WARN,ringmill.storage=ERROR"], async |server| {
        let (mut link, mut other) = (server.connect(0).await, server.connect(1).await);
        let levels = async |link: &mut TestConnection| {
            let found = describe(link, LOGGERS, &["root", "ringmill.server.api", "ringmill.storage"]).await.configs;
            assert!(found.iter().all(|logger| logger.config_source == 6));
            Vec::from_iter(found.into_iter().flat_map(|logger| logger.value))
        };
        edit(&mut link, LOGGERS, "ringmill.server", SET, "DEBUG").await;
        edit(&mut link, LOGGERS, "ringmill.storage", DELETE, "null").await;
        for (bad, expected) in [
            (("kafka.log", SET, "INFO"), code::INVALID_CONFIG),
            (("root", SET, "LOUD"), code::INVALID_CONFIG),
            (("root", DELETE, "null"), code::INVALID_REQUEST),
        ] {
            let request = edits(LOGGERS, &[("ringmill.storage", SET, "TRACE"), bad]);
            assert_eq!(link.call(1, &request).await.responses[0].error_code, expected);
        }
        let mut dry_run = edits(LOGGERS, &[("root", SET, "TRACE")]);
        dry_run.validate_only = true;
        assert_eq!(link.call(1, &dry_run).await.responses[0].error_code, code::NONE);
        assert_eq!(levels(&mut other).await, ["WARN", "DEBUG", "WARN"]);
        server.crash_and_restart().await;
        assert_eq!(levels(&mut server.connect(0).await).await, ["WARN", "WARN", "ERROR"]);
    });
}

#[test]
fn the_resources_that_have_settings_are_listed_by_type() {
    scenario(&["cores=1"], async |server| {
        let mut link = server.topic("t", &[]).await;
        edit(&mut link, (32, "g"), "consumer.session.timeout.ms", SET, "50000").await;
        let mut list = async |version, types: &[i8]| {
            let response = link.call(version, &ListConfigResourcesRequest { resource_types: types.into() }).await;
            let names = response.config_resources.iter().map(|it| format!("{}:{}", it.resource_type, it.resource_name));
            (response.error_code, Vec::from_iter(names).join(" "))
        };
        assert_eq!(list(1, &[]).await, (code::NONE, "32:g 8:1 4:1 2:t".into()));
        assert_eq!(list(1, &[2, 16, 2]).await, (code::NONE, "2:t".into()));
        assert_eq!(list(1, &[3]).await, (code::UNSUPPORTED_VERSION, String::new()));
        assert_eq!(list(0, &[]).await, (code::NONE, String::new()));
    });
}
