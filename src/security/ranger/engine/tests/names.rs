//! Which policies a resource falls under: by its name, its zone and its tags.

use super::*;

fn covers(value: &str, user: &str, name: &str) -> bool {
    Fixture::of(json!([open(value)])).writes(user, name)
}

#[test]
fn wildcards_and_the_user_match_in_any_case() {
    for (value, name) in
        [("Orders", "oRDERS"), ("a*c?", "abbcd"), ("*", ""), ("é?", "Éß"), ("*ab", "aab"), ("{USER}.*", "ann.x")]
    {
        assert!(covers(value, "Ann", name), "{value} {name}");
    }
    for (value, name) in
        [("orders", "orders2"), ("a*c?", "abc"), ("?", "*"), ("{USER}.*", "bob.x"), ("\\{USER}", "ann")]
    {
        assert!(!covers(value, "Ann", name), "{value} {name}");
    }
    assert!(covers("\\{USER}-{OTHER}", "ann", "{user}-{other}"));
    assert!(!covers("{USER}.*", "*", "bob.x"), "a user's name is no pattern");
}

#[test]
fn every_short_pattern_agrees_with_the_definition_of_wildcards() {
    fn by_definition(pattern: &[u8], name: &[u8]) -> bool {
        match pattern {
            [] => name.is_empty(),
            [b'*', rest @ ..] => (0..=name.len()).any(|taken| by_definition(rest, &name[taken..])),
            [first, rest @ ..] => {
                name.first().is_some_and(|it| [*it, b'?'].contains(first)) && by_definition(rest, &name[1..])
            }
        }
    }
    let words = |letters: &'static str| {
        let longer = move |words: &Vec<String>| {
            Some(words.iter().flat_map(|word| letters.chars().map(move |letter| format!("{word}{letter}"))).collect())
        };
        std::iter::successors(Some(vec![String::new()]), longer).skip(1).take(4).flatten()
    };
    for pattern in words("ab*?") {
        let fixture = Fixture::of(json!([open(&pattern)]));
        for name in words("ab") {
            assert_eq!(
                fixture.writes("a", &name),
                by_definition(pattern.as_bytes(), name.as_bytes()),
                "{pattern} {name}"
            );
        }
    }
}

#[test]
fn a_pattern_that_ruins_a_backtracking_matcher_ends() {
    assert!(!covers(&format!("{}b", "*a".repeat(100)), "u", &"a".repeat(30_000)));
}

#[test]
fn excludes_invert_the_whole_list_but_for_the_name_of_everything() {
    let resources = json!({"resources": {"topic": {"values": ["a*", "b"], "isExcludes": true}}});
    let fixture = Fixture::of(json!([with(open(""), resources)]));
    assert_eq!(["a1", "b", "c", "*", ""].map(|name| fixture.writes("u", name)), [false, false, true, false, false]);
}

#[test]
fn a_policy_covers_only_its_types_of_resource() {
    let more = json!({"additionalResources": [{"transactionalid": {"values": ["x"]}}]});
    let mut fixture = Fixture::of(json!([with(open("t"), more)]));
    fixture.kind = ResourceType::TransactionalId;
    assert_eq!((fixture.writes("u", "t"), fixture.writes("u", "x")), (false, true));
    fixture.kind = ResourceType::Group;
    assert!(!fixture.writes("u", "x"));
}

#[test]
fn the_definition_may_make_names_exact() {
    let def = json!({"resources": [{"name": "topic", "matcherOptions": {"wildCard": "false", "ignoreCase": false}}]});
    let fixture = Fixture::new(json!({"serviceDef": def, "policies": [open("A*")]}), RangerPrincipals::default());
    assert_eq!(["A*", "a*", "AB"].map(|name| fixture.writes("u", name)), [true, false, false]);
}

#[test]
fn a_resource_in_exactly_one_zone_has_only_its_policies() {
    let zone = |claim: &str, user| json!({"resources": [{"topic": [claim]}], "policies": [on("*", json!({"policyItems": users("publish", &[user])}))]});
    let unzoned = on("*", json!({"policyItems": users("publish", &["a"])}));
    let of_no_zone = with(open("*"), json!({"zoneName": "deleted"}));
    let zones = json!({"sales": zone("s*", "b"), "logs": zone("*.log", "c")});
    let fixture =
        Fixture::new(json!({"policies": [unzoned, of_no_zone], "securityZones": zones}), RangerPrincipals::default());
    assert_eq!(["t", "s1", "t.log", "s.log"].map(|topic| fixture.writers(topic)), ["a", "b", "c", "a"]);
    assert_eq!(fixture.decide("b", Write, "s1").zone.as_deref(), Some("sales"));
}

fn on_tag(tag: &str, rest: Value) -> Value {
    with(json!({"resources": {"tag": {"values": [tag]}}}), rest)
}

#[test]
fn tag_policies_rank_with_the_others() {
    let pii = on_tag(
        "PII",
        json!({"policyItems": users("kafka:publish", &["a", "b"]), "denyPolicyItems": users("_ALL", &["c", "d"])}),
    );
    let foreign = on_tag("PII", json!({"policyPriority": 1, "denyPolicyItems": everybody("hive:publish")}));
    let normal = on("*", json!({"policyItems": users("publish", &["c"]), "denyPolicyItems": users("publish", &["b"])}));
    let higher = on("*", json!({"policyPriority": 1, "policyItems": users("publish", &["d"])}));
    let download = json!({"policies": [normal, higher], "tagPolicies": {"policies": [pii, foreign]}});
    let mut fixture = Fixture::new(download, RangerPrincipals::default());
    assert_eq!(fixture.writers("plain"), "d", "while the tags are unknown, they deny everywhere and allow nowhere");
    fixture.tag(&[("people*", json!({"type": "PII"})), ("other", json!({"type": "pii"}))]);
    assert_eq!(["People1", "other", "plain"].map(|topic| fixture.writers(topic)), ["ad", "cd", "cd"]);
    assert_eq!(fixture.decide("a", Describe, "people").tags, ["PII"]);
}

#[test]
fn a_zone_has_its_own_tag_policies_only_with_a_tag_service() {
    let policy = |zone, user| on_tag("T", json!({"zoneName": zone, "policyItems": users("kafka:publish", &[user])}));
    let zone = |claim: &str, has_tags: bool| json!({"resources": [{"topic": [claim]}], "containsAssociatedTagService": has_tags});
    let download = json!({
        "securityZones": {"own": zone("own", true), "shared": zone("shared", false)},
        "tagPolicies": {"policies": [policy("", "a"), policy("own", "b"), policy("shared", "c")]},
    });
    let mut fixture = Fixture::new(download, RangerPrincipals::default());
    fixture.tag(&[("*", json!({"type": "T"}))]);
    assert_eq!(["own", "shared", "t"].map(|topic| fixture.writers(topic)), ["b", "a", "a"]);
}

#[test]
fn a_tag_may_expire() {
    let policy = on_tag("T", json!({"policyItems": everybody("kafka:publish")}));
    let mut fixture = Fixture::new(json!({"tagPolicies": {"policies": [policy]}}), RangerPrincipals::default());
    let periods = json!([{"endTime": "2030/01/01 00:00:00"}]);
    let as_option = json!({"type": "T", "options": {"TAG_VALIDITY_PERIODS": periods.to_string()}});
    fixture.tag(&[("x", json!({"type": "T", "validityPeriods": periods})), ("y", as_option)]);
    assert!(fixture.writes("a", "x") && fixture.writes("a", "y"));
    fixture.now = at("2030-01-01T00:00:01");
    assert!(!fixture.writes("a", "x") && !fixture.writes("a", "y"));
    assert!(fixture.engine.may_change(at("2029-12-31T23:59:59"), fixture.now));
}
