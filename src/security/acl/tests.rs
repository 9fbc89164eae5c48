use std::collections::BTreeSet;

use fastrand::Rng;

use super::number::{ALL_OPERATIONS, ALLOW, DENY, LITERAL, PREFIXED};
use super::*;
use crate::security::Operation::{self, *};
use crate::security::{AccessRequest, Principal};

fn acl(permission: i8, operation: Operation, pattern_type: i8, name: &str) -> Acl {
    let (resource_type, name, operation) = (ResourceType::Topic as i8, name.into(), operation as i8);
    Acl { resource_type, name, pattern_type, principal: "User:alice".into(), host: "*".into(), operation, permission }
}

fn index<'a>(acls: impl IntoIterator<Item = &'a Acl>) -> Acls {
    let mut index = Acls::default();
    acls.into_iter().for_each(|acl| index.insert(acl));
    index
}

fn with_request<T>(operation: Operation, name: &str, check: impl FnOnce(&AccessRequest<'_>) -> T) -> T {
    let (principal, address) = (&Principal::user("alice"), [10, 0, 0, 1].into());
    check(&AccessRequest { principal, address, operation, kind: ResourceType::Topic, name })
}

#[test]
fn only_an_allow_implies_other_operations() {
    let authorize = |acls: &[Acl], operation| with_request(operation, "t", |request| index(acls).authorize(request));
    for (held, implied) in
        [(Read, Describe), (Write, Describe), (Delete, Describe), (Alter, Describe), (AlterConfigs, DescribeConfigs)]
    {
        assert_eq!(authorize(&[acl(ALLOW, held, LITERAL, "t")], implied), Some(true));
        assert_eq!(authorize(&[acl(ALLOW, implied, LITERAL, "t")], held), Some(false));
        assert_eq!(authorize(&[acl(ALLOW, implied, LITERAL, "t"), acl(DENY, held, LITERAL, "t")], implied), Some(true));
    }
    assert_eq!(authorize(&[acl(ALLOW, Create, LITERAL, "t")], Describe), Some(false));
    assert_eq!(authorize(&[acl(ALLOW, Read, LITERAL, "T"), acl(ALLOW, Read, PREFIXED, "*")], Read), None);
}

#[test]
fn a_deny_applies_to_its_address_in_any_spelling_and_needs_one() {
    let deny = |host: &str| Acl { host: host.into(), ..acl(DENY, Read, LITERAL, "t") };
    assert!(["::1", "[::1]", "0::0:1"].iter().all(|host| Hosts::parse_denied(host).contains("::1".parse().unwrap())));
    let acls = index(&[acl(ALLOW, Read, LITERAL, "t"), deny("::ffff:10.0.0.1")]);
    assert_eq!(with_request(Read, "t", |request| acls.authorize(request)), Some(false));
    assert_eq!(deny("laptop.example.com").check(), Err(BadAcl::DeniedHost("laptop.example.com".into())));
    let misspelt = Acl { principal: "user:alice".into(), ..deny("*") };
    assert_eq!(misspelt.check(), Err(BadAcl::DeniedPrincipal("user:alice".into())));
    assert_eq!([deny("::1").check(), deny("10.0.0.0/8").check(), deny("*").check()], [Ok(()), Ok(()), Ok(())]);
}

#[test]
fn a_host_is_an_address_as_java_writes_it_or_a_subnet() {
    for (host, address, matches) in [
        ("*", "::1", true),
        ("10.0.0.1", "10.0.0.1", true),
        ("10.0.0.1", "10.0.0.2", false),
        ("0:0:0:0:0:0:0:1", "::1", true),
        ("::1", "::1", false),
        ("localhost", "127.0.0.1", false),
        ("10.1.2.3/23", "10.1.3.255", true),
        ("10.1.2.3/23", "10.1.4.0", false),
        ("0.0.0.0/0", "255.0.0.1", true),
        ("0.0.0.0/0", "::1", false),
        ("2001:db8::/32", "2001:db8:ffff::1", true),
        ("2001:db8::/32", "2001:db9::", false),
    ] {
        assert_eq!(Hosts::parse(host).contains(address.parse().unwrap()), matches, "{host} and {address}");
    }
}

#[test]
fn access_by_resource_type_needs_an_allow_that_no_deny_fully_covers() {
    let (literal, prefixed) = (|name| (LITERAL, name), |name| (PREFIXED, name));
    for (allowed, denied, stands) in [
        (literal("ab"), literal("ab"), false),
        (literal("ab"), literal("a"), true),
        (literal("ab"), prefixed("a"), false),
        (prefixed("ab"), literal("ab"), true),
        (prefixed("ab"), prefixed("ab"), false),
        (prefixed("ab"), prefixed("abc"), true),
        (prefixed("ab"), literal("*"), false),
        (literal("*"), prefixed("*"), true),
        (literal("*"), literal("*"), false),
    ] {
        let denial = Acl { principal: "User:*".into(), ..acl(DENY, Write, denied.0, denied.1) };
        let acls = index(&[acl(ALLOW, Write, allowed.0, allowed.1), denial]);
        assert_eq!(
            with_request(Write, "", |request| acls.allows_by_resource_type(request)),
            stands,
            "{allowed:?} and {denied:?}"
        );
        assert!(!with_request(Read, "", |request| acls.allows_by_resource_type(request)));
    }
}

/// The first two letters share their first byte.
fn random_name(rng: &mut Rng) -> String {
    (0..rng.usize(1..5)).map(|_| ['é', 'è', 'a', '*'][rng.usize(..4)]).collect()
}

fn random_acl(rng: &mut Rng) -> Acl {
    Acl {
        resource_type: rng.i8(2..=3),
        name: random_name(rng),
        pattern_type: rng.i8(LITERAL..=PREFIXED),
        principal: ["User:alice", "User:bob", "User:*"][rng.usize(..3)].into(),
        host: ["*", "10.0.0.1", "10.0.0.2"][rng.usize(..3)].into(),
        operation: rng.i8(ALL_OPERATIONS..=Write as i8),
        permission: if rng.u8(..4) == 0 { DENY } else { ALLOW },
    }
}

fn authorize_by_scanning(acls: &BTreeSet<Acl>, name: &str) -> Option<bool> {
    let covers = |acl: &&Acl| match acl.pattern_type {
        LITERAL => acl.name == name || acl.name == "*",
        _ => name.starts_with(&acl.name),
    };
    let covering: Vec<_> = acls.iter().filter(|acl| acl.resource_type == 2).filter(covers).collect();
    let applies = |acl: &Acl| acl.principal != "User:bob" && acl.host != "10.0.0.2" && acl.operation != Write as i8;
    let says = |permission| covering.iter().any(|acl| applies(acl) && acl.permission == permission);
    (!covering.is_empty()).then(|| says(ALLOW) && !says(DENY))
}

#[test]
fn the_index_agrees_with_a_scan_while_acls_come_and_go() {
    let (mut rng, mut acls, mut plain) = (Rng::with_seed(7), Acls::default(), BTreeSet::new());
    let mut results = BTreeSet::new();
    for _ in 0..2000 {
        if plain.len() > rng.usize(..80) {
            let acl = plain.iter().nth(rng.usize(..plain.len())).cloned().unwrap();
            acls.remove(&acl);
            plain.remove(&acl);
        } else {
            let acl = random_acl(&mut rng);
            acls.insert(&acl);
            plain.insert(acl);
        }
        let name = random_name(&mut rng);
        let result = with_request(Read, &name, |request| acls.authorize(request));
        assert_eq!(result, authorize_by_scanning(&plain, &name), "{name} under {plain:?}");
        results.insert(result);
    }
    assert_eq!(results.len(), 3);
    assert_eq!(BTreeSet::from_iter(acls.all()), plain);
    assert_eq!(acls, index(&plain));
}

#[test]
fn there_is_a_limit_to_the_text_of_all_acls() {
    let long = |number: usize| Acl {
        principal: "U:".repeat(512),
        host: "h".repeat(1024),
        ..acl(ALLOW, Read, LITERAL, &format!("{number:1024}"))
    };
    let fitting = Acls::TEXT_BYTES_MAX / long(0).text_bytes();
    let mut acls = index(&Vec::from_iter((0..fitting).map(long)));
    assert!(!acls.has_room_for(&long(fitting)));
    acls.remove(&long(0));
    assert!(acls.has_room_for(&long(fitting)));
}
