//! The dynamic settings of single groups.

use super::*;
use crate::testing::scenarios::settings::{CLUSTER, DELETE, Resource, SET, describe, edit, rejection, value};

const OWN: Resource = (32, GROUP);
const SESSION: &str = "consumer.session.timeout.ms";
const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";
const ASSIGNMENT: &str = "consumer.assignment.interval.ms";

#[test]
fn a_groups_own_times_apply_from_its_next_heartbeat_and_outlast_a_restart() {
    scenario(&[], async |server, link| {
        let epoch = link.consumer_heartbeat("a", 0).await.member_epoch;
        edit(link, (32, "other"), HEARTBEAT, SET, "7000").await;
        assert_eq!(link.consumer_heartbeat("a", epoch).await.heartbeat_interval_ms, 5000);
        edit(link, OWN, HEARTBEAT, SET, "9000").await;
        edit(link, OWN, SESSION, SET, "60000").await;
        *link = server.coordinator_after_crash().await;
        server.pause(55 * SECOND).await;
        assert_eq!(link.consumer_heartbeat("a", epoch).await.heartbeat_interval_ms, 9000);
        assert_eq!(value(link, OWN, SESSION).await, ("60000".into(), 8));

        edit(link, OWN, SESSION, DELETE, "null").await;
        assert_eq!(value(link, OWN, SESSION).await, ("45000".into(), 5));
        assert_eq!(link.consumer_heartbeat("a", epoch).await.error_code, code::NONE);
        server.pause(55 * SECOND).await;
        assert_eq!(link.consumer_heartbeat("a", epoch).await.error_code, code::UNKNOWN_MEMBER_ID);
    });
}

#[test]
fn the_assignment_interval_is_the_groups_or_else_the_dynamic_default() {
    scenario(&[], async |_, link| {
        edit(link, CLUSTER, "group.consumer.assignment.interval.ms", SET, "10000").await;
        assert_eq!(value(link, OWN, ASSIGNMENT).await, ("10000".into(), 3));
        link.consumer_heartbeat("a", 0).await;
        link.consumer_heartbeat("b", 0).await;
        assert_eq!(link.listed().await, ["consumer Assigning"]);
        edit(link, OWN, ASSIGNMENT, SET, "0").await;
        link.consumer_heartbeat("b", 0).await;
        assert_eq!(link.listed().await, ["consumer Reconciling"]);
    });
}

#[test]
fn a_setting_must_be_known_and_within_the_nodes_bounds() {
    scenario(&["group.consumer.min.session.timeout.ms=1000"], async |_, link| {
        for (key, value, cause) in [
            (SESSION, "70000", "group.consumer.max.session.timeout.ms"),
            (SESSION, "5000", "must be less than"),
            (HEARTBEAT, "often", "whole number"),
            ("consumer.session.timeout", "50000", "did you mean consumer.session.timeout.ms?"),
            ("share.isolation.level", "none", "read_committed"),
        ] {
            let (code, message) = rejection(link, OWN, key, value).await;
            assert!(code == code::INVALID_CONFIG && message.contains(cause), "{message}");
        }
        assert_eq!(rejection(link, (32, ""), SESSION, "50000").await.0, code::INVALID_REQUEST);
        assert_eq!(
            describe(link, OWN, &[]).await.configs.iter().filter(|it| it.name.starts_with("consumer.")).count(),
            3
        );
        edit(link, OWN, "streams.num.standby.replicas", SET, "1").await;
        assert_eq!(value(link, OWN, "streams.num.standby.replicas").await, ("1".into(), 8));
    });
}
