//! Tests creating, listing and deleting ACLs, and the related settings.

use super::test_broker::{any_acl, create_acls_request, delete_acls_request, denied, on_cluster, on_group, on_topic};
use super::{TestBroker, scenario};
use crate::protocol::wire::describe_acls::DescribeAclsRequest;
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;
use crate::security::Operation::{Alter, Read, Write};
use crate::security::acl::Acl;
use crate::security::acl::number::{ANY, DENY, LITERAL, MATCH, PREFIXED};
use crate::testing::scenarios::{batch, code};

fn from(host: &str, acl: Acl) -> Acl {
    Acl { host: host.into(), ..acl }
}

/// The last three use a resource type, an operation and a principal type that no request here checks.
fn samples() -> [Acl; 9] {
    [
        on_topic(Read, "app.events"),
        on_topic(Read, "app.*"),
        on_topic(Write, "*"),
        denied(from("10.0.0.0/8", on_topic(Write, "app.events"))),
        on_group(Read, "app.events"),
        on_cluster(Alter),
        Acl { resource_type: 7, operation: 13, ..on_topic(Read, "User:bob") },
        Acl { resource_type: 5, operation: 15, ..on_topic(Read, "id") },
        Acl { principal: "Group:ops".into(), ..on_group(Read, "other") },
    ]
}

pub async fn filters(broker: &mut TestBroker) {
    let acls = samples();
    broker.set(&acls).await;
    let named = |pattern_type_filter, name: &str| DescribeAclsRequest {
        resource_type_filter: 2,
        resource_name_filter: Some(name.into()),
        pattern_type_filter,
        ..any_acl()
    };
    let cases: [(_, &[usize]); 11] = [
        (named(MATCH, "app.events"), &[0, 1, 2, 3]),
        (named(ANY, "app.events"), &[0, 3]),
        (named(ANY, "app."), &[1]),
        (named(LITERAL, "app."), &[]),
        (named(LITERAL, "*"), &[2]),
        (DescribeAclsRequest { resource_type_filter: ANY, ..named(LITERAL, "app.events") }, &[0, 3, 4]),
        (DescribeAclsRequest { pattern_type_filter: PREFIXED, ..any_acl() }, &[1]),
        (DescribeAclsRequest { principal_filter: Some("Group:ops".into()), ..any_acl() }, &[8]),
        (DescribeAclsRequest { principal_filter: Some("User:*".into()), ..any_acl() }, &[]),
        (DescribeAclsRequest { host_filter: Some("*".into()), operation: Write as i8, ..any_acl() }, &[2]),
        (DescribeAclsRequest { permission_type: DENY, ..any_acl() }, &[3]),
    ];
    for (filter, indexes) in cases {
        assert_eq!(
            broker.acls(&filter).await,
            indexes.iter().map(|&index| acls[index].clone()).collect(),
            "{filter:?}"
        );
    }
    let filters = [named(MATCH, "app.events"), named(ANY, "app."), named(ANY, "none")];
    let results = broker.admin.call(1, &delete_acls_request(&filters)).await.filter_results;
    assert_eq!(
        Vec::from_iter(results.iter().map(|it| (it.error_code, it.matching_acls.len()))),
        [(0, 4), (0, 1), (0, 0)]
    );
    broker.await_acls(&acls[4..]).await;
}

pub async fn validation(broker: &mut TestBroker) {
    broker.set(&[]).await;
    let good = on_topic(Read, "t");
    let acls = [
        good.clone(),
        good.clone(),
        Acl { name: String::new(), ..good.clone() },
        Acl { name: "other".into(), ..on_cluster(Alter) },
        Acl { principal: "alice".into(), ..good.clone() },
        from("", good.clone()),
        from("10.0.0.0/33", good.clone()),
        from("host/8", good.clone()),
    ];
    let codes =
        Vec::from_iter(broker.admin.call(1, &create_acls_request(&acls)).await.results.iter().map(|it| it.error_code));
    assert_eq!(codes, [[code::NONE; 2].as_slice(), &[code::INVALID_REQUEST; 6]].concat());
    broker.await_acls(&[good]).await;
}

#[test]
fn filters_select_as_in_kafka() {
    scenario(&[], async |_, broker| filters(broker).await);
}

#[test]
fn a_bad_acl_is_refused_and_the_others_are_created() {
    scenario(&[], async |_, broker| {
        validation(broker).await;
        let result = broker
            .admin
            .call(3, &create_acls_request(&[Acl { operation: ANY, ..on_topic(Read, "t") }]))
            .await
            .results
            .remove(0);
        assert_eq!(result.error_message.unwrap(), "1 is not a valid operation");
        let unknown = DescribeAclsRequest { resource_type_filter: 0, ..any_acl() };
        assert_eq!(broker.admin.call(3, &unknown).await.error_code, code::INVALID_REQUEST);
        assert_eq!(
            broker.admin.call(3, &delete_acls_request(&[unknown])).await.filter_results[0].error_code,
            code::INVALID_REQUEST
        );
    });
}

#[test]
fn one_request_changes_at_most_ten_thousand() {
    scenario(&[], async |_, broker| {
        let acls: Vec<_> = (0..10_001).map(|number| on_topic(Read, &number.to_string())).collect();
        assert_eq!(
            broker.admin.call(3, &create_acls_request(&acls)).await.results[0].error_code,
            code::INVALID_REQUEST
        );
        for part in acls.chunks(10_000) {
            assert_eq!(broker.admin.call(3, &create_acls_request(part)).await.results[0].error_code, code::NONE);
        }
        let result = broker.admin.call(3, &delete_acls_request(&[any_acl()])).await.filter_results.remove(0);
        assert_eq!(result.error_message.unwrap(), "the limit for one request is 10000 deleted ACLs");
        let unmatched = DescribeAclsRequest { host_filter: Some("nowhere".into()), ..any_acl() };
        let narrow = DescribeAclsRequest { resource_name_filter: Some("7".into()), ..unmatched.clone() };
        for (filter, expected) in [(unmatched, code::INVALID_REQUEST), (narrow, code::NONE)] {
            assert_eq!(
                broker.admin.call(3, &delete_acls_request(&vec![filter; 100])).await.filter_results[0].error_code,
                expected
            );
        }
        assert_eq!(broker.acls(&any_acl()).await.len(), acls.len());
    });
}

#[test]
fn acls_are_kept_in_the_log_and_in_snapshots() {
    for snapshot_bytes in [1, 1 << 30] {
        scenario(
            &[&format!("metadata.log.max.record.bytes.between.snapshots={snapshot_bytes}")],
            async |server, broker| {
                broker.set(&[on_topic(Read, "revoked")]).await;
                broker.set(&samples()).await;
                broker.create("t").await;
                server.cut_power();
                server.start().await;
                let mut broker = TestBroker::of(server).await;
                broker.await_acls(&samples()).await;
                assert_eq!(broker.alice.produce("t", batch(&["x"])).await, Ok(0));
            },
        );
    }
}

#[test]
fn resources_without_an_acl_can_be_left_open() {
    scenario(&["allow.everyone.if.no.acl.found=true"], async |_, broker| {
        broker.create("open").await;
        broker.create("covered").await;
        let bobs = |acl| Acl { principal: "User:bob".into(), ..acl };
        broker.set(&[bobs(on_topic(Read, "cov*")), bobs(on_cluster(Alter))]).await;
        assert_eq!(broker.alice.produce("open", batch(&["x"])).await, Ok(0));
        assert_eq!(broker.alice.produce("covered", batch(&["x"])).await, Err(code::TOPIC_AUTHORIZATION_FAILED));
        broker.alice.producer_id().await;
        broker.set(&[bobs(on_topic(Read, "*")), bobs(on_cluster(Alter))]).await;
        let response = broker.alice.call(4, &InitProducerIdRequest::default()).await;
        assert_eq!(response.error_code, code::CLUSTER_AUTHORIZATION_FAILED);
    });
}

#[test]
fn without_an_authorizer_all_is_allowed_and_there_are_no_acls() {
    scenario(&["authorizer.class.name="], async |_, broker| {
        broker.create("t").await;
        assert_eq!(broker.alice.produce("t", batch(&["x"])).await, Ok(0));
        let codes = [
            broker.alice.call(3, &create_acls_request(&samples())).await.results[8].error_code,
            broker.alice.call(3, &any_acl()).await.error_code,
            broker.alice.call(3, &delete_acls_request(&[any_acl()])).await.filter_results[0].error_code,
        ];
        assert_eq!(codes, [code::SECURITY_DISABLED; 3]);
    });
}
