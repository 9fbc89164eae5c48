//! What the policies on a resource decide, and which decisions are audited.

use super::*;

#[test]
fn exceptions_apply_only_to_their_own_policy() {
    let first = on(
        "t",
        json!({
            "policyItems": users("publish", &["a", "b", "c"]), "allowExceptions": users("publish", &["b"]),
            "denyPolicyItems": users("publish", &["a", "c", "d"]), "denyExceptions": users("publish", &["a", "d"]),
        }),
    );
    assert_eq!(Fixture::of(json!([first])).writers("t"), "a");
    assert_eq!(Fixture::of(json!([first, open("*")])).writers("t"), "abd");
    let def = json!({"options": {"enableDenyAndExceptionsInPolicies": "false"}});
    assert_eq!(
        Fixture::new(json!({"policies": [first], "serviceDef": def}), RangerPrincipals::default()).writers("t"),
        "abc"
    );
}

#[test]
fn the_highest_priority_wins_and_then_a_deny() {
    let only =
        on("t", json!({"id": 1, "version": 7, "policyItems": users("publish", &["a", "b"]), "isDenyAllElse": true}));
    let above = on(
        "t",
        json!({"policyPriority": 1, "policyItems": users("publish", &["c"]), "denyPolicyItems": users("publish", &["b"])}),
    );
    let fixture = Fixture::of(json!([open("*"), only, above]));
    assert_eq!(fixture.writers("t"), "ac");
    assert_eq!(fixture.decide("d", Write, "t").policy, Some((1, Some(7))));
}

#[test]
fn what_is_switched_off_or_of_another_type_grants_nothing() {
    let withheld = json!([{"accesses": [{"type": "publish", "isAllowed": false}], "users": ["a"]}]);
    let others = [json!({"isEnabled": false}), json!({"policyType": 1}), json!({"policyItems": withheld})];
    assert_eq!(Fixture::of(json!(others.map(|other| with(open("t"), other)))).writers("t"), "");
    assert_eq!(
        Fixture::of(json!([with(open("t"), json!({"isEnabled": null, "zoneName": null}))])).writers("t"),
        "abcd"
    );
}

#[test]
fn accesses_imply_others_also_in_a_deny() {
    let granted = |access| Fixture::of(json!([on("t", json!({"policyItems": everybody(access)}))])).operations();
    assert_eq!(granted("Configure"), [Alter, Describe]);
    assert_eq!(granted("alter"), []);
    assert_eq!(granted("_UPDATE"), [Write, Describe, IdempotentWrite]);
    assert_eq!((granted("kafka_admin").len(), granted("_ALL").len()), (10, 10));
    let denied = on("t", json!({"policyItems": everybody("consume"), "denyPolicyItems": everybody("publish")}));
    assert_eq!(Fixture::of(json!([denied])).operations(), [Read]);

    let def = json!({
        "accessTypes": [{"name": "publish", "impliedGrants": ["create"]}],
        "markerAccessTypes": [{"name": "_READ", "impliedGrants": ["consume"]}],
    });
    let policies = [open("t"), on("t", json!({"policyItems": everybody("_READ")}))];
    let fixture = Fixture::new(json!({"serviceDef": def, "policies": policies}), RangerPrincipals::default());
    assert_eq!(fixture.operations(), [Read, Write, Create]);
}

#[test]
fn roles_come_from_users_groups_and_other_roles() {
    let mut fixture =
        Fixture::of(json!([on("t", json!({"policyItems": [item("publish", json!({"roles": ["outer"]}))]}))]));
    let roles = json!({"rangerRoles": [
        {"name": "outer", "users": [{"name": "a"}], "roles": [{"name": "inner"}]},
        {"name": "inner", "users": [{"name": "b"}], "groups": [{"name": "ops"}], "roles": [{"name": "outer"}]},
        {"name": "above", "users": [{"name": "c"}], "roles": [{"name": "outer"}]},
    ]});
    assert_eq!(fixture.writers("t"), "");
    fixture.engine.set_roles(from_value(roles).unwrap());
    assert_eq!(fixture.writers("t"), "ab");
    assert_eq!(fixture.in_group("ops").writers("t"), "abcd");
    assert_eq!(fixture.in_group("OPS").writers("t"), "ab");
}

#[test]
fn a_deny_is_not_skipped_while_groups_or_roles_are_unknown() {
    let denying = |whom| json!([with(open("t"), json!({"denyPolicyItems": [item("publish", whom)]})), open("free")]);
    let principals = RangerPrincipals { has_stored_groups: true, ..RangerPrincipals::default() };
    let mut fixture = Fixture::new(json!({"policies": denying(json!({"groups": ["guests"]}))}), principals);
    assert_eq!([fixture.writers("t"), fixture.writers("free")], ["", "abcd"]);
    fixture.engine.set_user_store(from_value(json!({"userGroupMapping": {"b": ["guests"]}})).unwrap());
    assert_eq!(fixture.writers("t"), "acd");
    fixture.groups = None;
    assert_eq!(fixture.writers("t"), "");

    let mut fixture = Fixture::of(denying(json!({"roles": ["r"]})));
    assert_eq!(fixture.writers("t"), "");
    fixture.engine.set_roles(from_value(json!({"rangerRoles": [{"name": "r", "groups": [{"name": "g"}]}]})).unwrap());
    assert_eq!(fixture.writers("t"), "abcd");
    fixture.groups = None;
    assert_eq!(fixture.writers("t"), "");
}

#[test]
fn ip_range_compares_text() {
    let covers = |values: &[&str], address| {
        let conditions = json!({"conditions": [{"type": "ip-range", "values": values}]});
        Fixture { address, ..Fixture::of(json!([with(open("t"), conditions)])) }.writes("a", "t")
    };
    assert!(covers(&["1.1.1.1", "10.1.*.*"], "10.1.2.3") && covers(&["10.1.2.3"], "::ffff:10.1.2.3"));
    assert!(covers(&[], "::1") && covers(&["*"], "::1") && covers(&["FE80:0:*"], "fe80::1"));
    assert!(
        !covers(&["10.1.*"], "10.10.2.3") && !covers(&["10.1.2.3"], "10.1.2.30") && !covers(&["10.1*"], "10.1.2.3")
    );
    assert!(!covers(&["10.0.0.0/8"], "10.0.0.0") && !covers(&["::1"], "::1"));
}

#[test]
fn a_script_never_grants() {
    let script = json!([{"type": "_expression", "values": ["true"]}]);
    let scripted = json!([item("publish", json!({"users": ["a"], "conditions": script}))]);
    let writers = |change: Value| {
        let fixture = Fixture::of(json!([with(open("t"), change)]));
        assert_eq!(fixture.warnings.len(), 1);
        fixture.writers("t")
    };
    assert_eq!(writers(json!({"policyItems": scripted})), "");
    assert_eq!(writers(json!({"allowExceptions": scripted})), "bcd");
    assert_eq!(writers(json!({"denyPolicyItems": scripted})), "bcd");
    assert_eq!(writers(json!({"denyPolicyItems": users("publish", &["a"]), "denyExceptions": scripted})), "bcd");
    assert_eq!(writers(json!({"conditions": script})), "");
    assert_eq!(writers(json!({"resources": {"topic": {"values": ["${{USER.team}}"], "isExcludes": true}}})), "");
    let deny = json!({"denyPolicyItems": users("publish", &["a"])});
    for denying in [with(on("t", deny.clone()), json!({"conditions": script})), on("${{USER.team}}", deny)] {
        assert_eq!(Fixture::of(json!([open("t"), denying])).writers("t"), "bcd");
    }
}

#[test]
fn super_users_beat_every_deny_and_need_no_policies() {
    let principals =
        RangerPrincipals { super_users: vec!["a".into()], super_groups: vec!["wheel".into()], ..Default::default() };
    let download = json!({
        "policies": [on("*", json!({"id": 1, "policyPriority": 1, "isDenyAllElse": true}))],
        "serviceConfig": {"ranger.plugin.super.users": "b, c"},
    });
    let mut fixture = Fixture::new(download, principals);
    assert_eq!((&*fixture.writers("t"), fixture.decide("a", Write, "t").policy), ("abc", None));
    fixture.engine.clear_policies();
    assert_eq!(fixture.writers("t"), "a");
    assert_eq!(fixture.in_group("wheel").writers("t"), "abcd");
}

#[test]
fn the_audit_follows_policies_then_modes_and_excludes_then_filters() {
    let audited = |more: Value, user, operation, topic| {
        let policies = json!({"policies": [open("loud"), with(open("quiet"), json!({"isAuditEnabled": false}))]});
        let principals = RangerPrincipals { unaudited_users: vec!["local".into()], ..RangerPrincipals::default() };
        Fixture::new(with(policies, more), principals).decide(user, operation, topic).is_audited
    };
    let by_mode = |mode| ["loud", "quiet", "other"].map(|topic| audited(json!({"auditMode": mode}), "a", Write, topic));
    assert_eq!(
        ["audit-default", "audit-all", "audit-none"].map(by_mode),
        [[true, false, false], [true; 3], [false; 3]]
    );

    let filters = "[{'accessResult': 'DENIED', 'isAudited': true}, {'users': ['b'], 'actions': ['describe'], 'resources': \
         {'topic': {'values': ['l*']}}, 'isAudited': false}]";
    let config =
        json!({"serviceConfig": {"ranger.plugin.audit.filters": filters, "ranger.plugin.audit.exclude.users": "c"}});
    let on_loud = |(user, operation)| audited(config.clone(), user, operation, "loud");
    assert_eq!([("local", Write), ("c", Write), ("b", Describe)].map(on_loud), [false; 3]);
    assert_eq!([("local", Read), ("b", Write), ("a", Describe)].map(on_loud), [true; 3]);

    let fixture = Fixture { kind: ResourceType::Cluster, ..Fixture::new(config, RangerPrincipals::default()) };
    assert_eq!([Create, Alter].map(|it| fixture.decide("a", it, "kafka-cluster").is_audited), [false, true]);
}
