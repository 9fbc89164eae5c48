//! What the policies on a resource decide, and what of it is audited.

use super::*;

#[test]
fn exceptions_cut_into_their_own_policy_alone() {
    let first = on(
        "t",
        json!({
            "policyItems": users("publish", &["a", "b", "c"]), "allowExceptions": users("publish", &["b"]),
            "denyPolicyItems": users("publish", &["a", "c", "d"]), "denyExceptions": users("publish", &["a", "d"]),
        }),
    );
    assert_eq!(Trial::of(json!([first])).writers("t"), "a");
    assert_eq!(Trial::of(json!([first, open("*")])).writers("t"), "abd");
    let def = json!({"options": {"enableDenyAndExceptionsInPolicies": "false"}});
    assert_eq!(
        Trial::new(json!({"policies": [first], "serviceDef": def}), RangerPeople::default()).writers("t"),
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
    let trial = Trial::of(json!([open("*"), only, above]));
    assert_eq!(trial.writers("t"), "ac");
    assert_eq!(trial.decide("d", Write, "t").policy, Some((1, Some(7))));
}

#[test]
fn what_is_switched_off_or_of_another_type_grants_nothing() {
    let withheld = json!([{"accesses": [{"type": "publish", "isAllowed": false}], "users": ["a"]}]);
    let others = [json!({"isEnabled": false}), json!({"policyType": 1}), json!({"policyItems": withheld})];
    assert_eq!(Trial::of(json!(others.map(|other| with(open("t"), other)))).writers("t"), "");
    assert_eq!(Trial::of(json!([with(open("t"), json!({"isEnabled": null, "zoneName": null}))])).writers("t"), "abcd");
}

#[test]
fn accesses_imply_others_also_in_a_deny() {
    let granted = |access| Trial::of(json!([on("t", json!({"policyItems": everybody(access)}))])).operations();
    assert_eq!(granted("Configure"), [Alter, Describe]);
    assert_eq!(granted("alter"), []);
    assert_eq!(granted("_UPDATE"), [Write, Describe, IdempotentWrite]);
    assert_eq!((granted("kafka_admin").len(), granted("_ALL").len()), (10, 10));
    let denied = on("t", json!({"policyItems": everybody("consume"), "denyPolicyItems": everybody("publish")}));
    assert_eq!(Trial::of(json!([denied])).operations(), [Read]);

    let def = json!({
        "accessTypes": [{"name": "publish", "impliedGrants": ["create"]}],
        "markerAccessTypes": [{"name": "_READ", "impliedGrants": ["consume"]}],
    });
    let policies = [open("t"), on("t", json!({"policyItems": everybody("_READ")}))];
    let trial = Trial::new(json!({"serviceDef": def, "policies": policies}), RangerPeople::default());
    assert_eq!(trial.operations(), [Read, Write, Create]);
}

#[test]
fn roles_come_from_users_groups_and_other_roles() {
    let mut trial = Trial::of(json!([on("t", json!({"policyItems": [item("publish", json!({"roles": ["outer"]}))]}))]));
    let roles = json!({"rangerRoles": [
        {"name": "outer", "users": [{"name": "a"}], "roles": [{"name": "inner"}]},
        {"name": "inner", "users": [{"name": "b"}], "groups": [{"name": "ops"}], "roles": [{"name": "outer"}]},
        {"name": "above", "users": [{"name": "c"}], "roles": [{"name": "outer"}]},
    ]});
    assert_eq!(trial.writers("t"), "");
    trial.engine.set_roles(from_value(roles).unwrap());
    assert_eq!(trial.writers("t"), "ab");
    assert_eq!(trial.in_group("ops").writers("t"), "abcd");
    assert_eq!(trial.in_group("OPS").writers("t"), "ab");
}

#[test]
fn a_deny_is_not_skipped_while_groups_or_roles_are_unknown() {
    let denying = |whom| json!([with(open("t"), json!({"denyPolicyItems": [item("publish", whom)]})), open("free")]);
    let people = RangerPeople { has_stored_groups: true, ..RangerPeople::default() };
    let mut trial = Trial::new(json!({"policies": denying(json!({"groups": ["guests"]}))}), people);
    assert_eq!([trial.writers("t"), trial.writers("free")], ["", "abcd"]);
    trial.engine.set_user_store(from_value(json!({"userGroupMapping": {"b": ["guests"]}})).unwrap());
    assert_eq!(trial.writers("t"), "acd");
    trial.groups = None;
    assert_eq!(trial.writers("t"), "");

    let mut trial = Trial::of(denying(json!({"roles": ["r"]})));
    assert_eq!(trial.writers("t"), "");
    trial.engine.set_roles(from_value(json!({"rangerRoles": [{"name": "r", "groups": [{"name": "g"}]}]})).unwrap());
    assert_eq!(trial.writers("t"), "abcd");
    trial.groups = None;
    assert_eq!(trial.writers("t"), "");
}

#[test]
fn ip_range_compares_text() {
    let covers = |values: &[&str], address| {
        let conditions = json!({"conditions": [{"type": "ip-range", "values": values}]});
        Trial { address, ..Trial::of(json!([with(open("t"), conditions)])) }.writes("a", "t")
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
        let trial = Trial::of(json!([with(open("t"), change)]));
        assert_eq!(trial.warnings.len(), 1);
        trial.writers("t")
    };
    assert_eq!(writers(json!({"policyItems": scripted})), "");
    assert_eq!(writers(json!({"allowExceptions": scripted})), "bcd");
    assert_eq!(writers(json!({"denyPolicyItems": scripted})), "bcd");
    assert_eq!(writers(json!({"denyPolicyItems": users("publish", &["a"]), "denyExceptions": scripted})), "bcd");
    assert_eq!(writers(json!({"conditions": script})), "");
    assert_eq!(writers(json!({"resources": {"topic": {"values": ["${{USER.team}}"], "isExcludes": true}}})), "");
    let deny = json!({"denyPolicyItems": users("publish", &["a"])});
    for denying in [with(on("t", deny.clone()), json!({"conditions": script})), on("${{USER.team}}", deny)] {
        assert_eq!(Trial::of(json!([open("t"), denying])).writers("t"), "bcd");
    }
}

#[test]
fn super_users_beat_every_deny_and_need_no_policies() {
    let people =
        RangerPeople { super_users: vec!["a".into()], super_groups: vec!["wheel".into()], ..Default::default() };
    let download = json!({
        "policies": [on("*", json!({"id": 1, "policyPriority": 1, "isDenyAllElse": true}))],
        "serviceConfig": {"ranger.plugin.super.users": "b, c"},
    });
    let mut trial = Trial::new(download, people);
    assert_eq!((&*trial.writers("t"), trial.decide("a", Write, "t").policy), ("abc", None));
    trial.engine.forget_policies();
    assert_eq!(trial.writers("t"), "a");
    assert_eq!(trial.in_group("wheel").writers("t"), "abcd");
}

#[test]
fn the_audit_follows_policies_then_modes_and_excludes_then_filters() {
    let audited = |more: Value, user, operation, topic| {
        let policies = json!({"policies": [open("loud"), with(open("quiet"), json!({"isAuditEnabled": false}))]});
        let people = RangerPeople { unaudited_users: vec!["local".into()], ..RangerPeople::default() };
        Trial::new(with(policies, more), people).decide(user, operation, topic).is_audited
    };
    let by_mode = |mode| ["loud", "quiet", "other"].map(|topic| audited(json!({"auditMode": mode}), "a", Write, topic));
    assert_eq!(
        ["audit-default", "audit-all", "audit-none"].map(by_mode),
        [[true, false, false], [true; 3], [false; 3]]
    );

    let filters = "[{'accessResult': 'DENIED', 'isAudited': true}, \
                   {'users': ['b'], 'actions': ['describe'], 'resources': {'topic': {'values': ['l*']}}, 'isAudited': false}]";
    let config =
        json!({"serviceConfig": {"ranger.plugin.audit.filters": filters, "ranger.plugin.audit.exclude.users": "c"}});
    let on_loud = |(user, operation)| audited(config.clone(), user, operation, "loud");
    assert_eq!([("local", Write), ("c", Write), ("b", Describe)].map(on_loud), [false; 3]);
    assert_eq!([("local", Read), ("b", Write), ("a", Describe)].map(on_loud), [true; 3]);

    let trial = Trial { kind: ResourceKind::Cluster, ..Trial::new(config, RangerPeople::default()) };
    assert_eq!([Create, Alter].map(|it| trial.decide("a", it, "kafka-cluster").is_audited), [false, true]);
}
