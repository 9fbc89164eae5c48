//! Whatever cannot be evaluated denies, never allows, and is named in a warning.

use super::*;

/// Who may write to `t` alongside a policy that allows everybody, and who may by this policy's allow items alone.
fn writers(policy: &Value, named: &str) -> (String, String) {
    let def = json!({"policyConditions": [{"name": "ip-range", "evaluator": "x.RangerIpMatcher"}]});
    let fixture = |policies| {
        let fixture = Fixture::new(json!({"serviceDef": def, "policies": policies}), RangerPrincipals::default());
        let [warning] = &fixture.warnings[..] else { panic!("{named}: {:?}", fixture.warnings) };
        assert!(warning.starts_with("policy 7 ") && warning.contains(named), "{warning}");
        fixture.writers("t")
    };
    let policy = with(policy.clone(), json!({"id": 7}));
    let allowing = with(policy.clone(), json!({"policyItems": policy["denyPolicyItems"], "denyPolicyItems": []}));
    (fixture(json!([open("t"), policy])), fixture(json!([allowing])))
}

#[test]
fn an_item_that_cannot_be_understood_denies_and_never_allows() {
    let from = |value| json!({"conditions": [{"type": "ip-range", "values": [value]}]});
    for (change, named, remaining) in [
        (json!({"accesses": [{"type": "write"}]}), "\"write\"", "bcd"),
        (json!({"accesses": [{"type": "kafka:publish"}]}), "\"kafka:publish\"", "bcd"),
        (json!({"accesses": [{"type": "publish", "isAllowed": false}]}), "isAllowed", "bcd"),
        (json!({"accesses": []}), "no access type", "bcd"),
        (json!({"users": [], "user": "a"}), "names no user", ""),
        (json!({"conditions": [{"type": "absent", "values": ["x"]}]}), "\"absent\"", "bcd"),
        (from("10.0.0.0/8"), "ip-range", "bcd"),
        (from("11.0.0.0/8"), "ip-range", "abcd"),
        (from("::ffff:10.1.2.3"), "ip-range", "bcd"),
        (from("10.*.2.3"), "ip-range", "bcd"),
        (from("laptop"), "ip-range", "bcd"),
    ] {
        let policy = on("t", json!({"denyPolicyItems": [with(item("publish", json!({"users": ["a"]})), change)]}));
        assert_eq!(writers(&policy, named), (remaining.into(), String::new()), "{policy}");
    }
}

#[test]
fn a_policy_that_cannot_be_understood_denies_and_never_allows() {
    for (change, named, remaining) in [
        (json!({"resources": {"topics": {"values": ["t"]}}}), "\"topics\"", "bcd"),
        (json!({"resources": {}}), "no resource", "bcd"),
        (json!({"zoneName": "gone"}), "\"gone\"", "bcd"),
        (json!({"validitySchedules": [{"endTime": "yesterday"}]}), "\"yesterday\"", "bcd"),
        (json!({"denyItems": users("publish", &["b"])}), "\"denyItems\"", ""),
    ] {
        let policy = with(on("t", json!({"denyPolicyItems": users("publish", &["a"])})), change);
        assert_eq!(writers(&policy, named), (remaining.into(), String::new()), "{policy}");
    }
}

#[test]
fn an_unknown_access_type_widens_an_allow_exception_and_voids_a_deny_exception() {
    let writers = |change| Fixture::of(json!([with(open("t"), change)])).writers("t");
    assert_eq!(writers(json!({"allowExceptions": users("write", &["a"])})), "bcd");
    let excepted = json!({"denyPolicyItems": users("publish", &["a"]), "denyExceptions": users("write", &["a"])});
    assert_eq!(writers(excepted), "bcd");
}

#[test]
fn what_is_known_and_never_asked_for_denies_nothing() {
    let tokens = json!({"resources": {"delegationtoken": {"values": ["*"]}}, "denyPolicyItems": everybody("_ALL")});
    let delegation = json!([{"users": ["a"], "delegateAdmin": true}]);
    let denying = |items| on("t", json!({"denyPolicyItems": items}));
    let fixture = Fixture::of(json!([open("t"), tokens, denying(everybody("alter")), denying(delegation)]));
    assert_eq!((fixture.writers("t"), fixture.warnings), ("abcd".into(), vec![]));
}

#[test]
fn a_tag_policy_denies_with_or_without_the_services_prefix() {
    let evaluate = |resource: &str, access| {
        let policy = json!({"resources": {resource: {"values": ["PII"]}}, "denyPolicyItems": users(access, &["a"])});
        let download = json!({"policies": [open("*")], "tagPolicies": {"policies": [policy]}});
        let mut fixture = Fixture::new(download, RangerPrincipals::default());
        fixture.tag(&[("t", json!({"type": "PII"}))]);
        assert_eq!(fixture.writers("untagged"), "abcd");
        (fixture.writers("t"), fixture.warnings.len())
    };
    for access in ["kafka:publish", "publish", "Kafka:Publish"] {
        assert_eq!(evaluate("tag", access), ("bcd".into(), 0), "{access}");
    }
    assert_eq!(evaluate("tag", "hive:update"), ("abcd".into(), 0));
    for (resource, access) in [("tag", "kafka:write"), ("tag", "write"), ("tags", "publish")] {
        assert_eq!(evaluate(resource, access), ("bcd".into(), 1), "{resource} {access}");
    }
}
