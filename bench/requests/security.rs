//! Requests about ACLs, quotas and users.

use anyhow::Result;
use ringmill::internal::wire::alter_client_quotas::{AlterClientQuotasRequest, EntryData, OpData};
use ringmill::internal::wire::create_acls::CreateAclsRequest;
use ringmill::internal::wire::delete_acls::{DeleteAclsFilter, DeleteAclsRequest};
use ringmill::internal::wire::describe_acls::DescribeAclsRequest;
use ringmill::internal::wire::describe_client_quotas::{DescribeClientQuotasRequest, EntityData};
use ringmill::internal::wire::scram_credentials::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest, ScramCredentialUpsertion,
};

use super::{Case, Fixture, call, cycle};
use crate::rules::acl;

/// Matches every resource type, pattern type, operation or permission in a filter of ACLs.
const ANY: i8 = 1;
const SCRAM_SHA_256: i8 = 1;
/// The least that Kafka accepts.
const ITERATIONS: i32 = 4096;
/// ApiVersions, SaslHandshake and SaslAuthenticate.
const LOGIN_REQUESTS: u64 = 3;

pub const CASES: &[Case] = &[
    ("DescribeAcls", |_| {
        Ok(cycle!(DescribeAclsRequest {
            resource_type_filter: ANY,
            pattern_type_filter: ANY,
            operation: ANY,
            permission_type: ANY,
            ..Default::default()
        }))
    }),
    ("CreateAcls+DeleteAcls", |fixture| {
        let principal = format!("User:{}", fixture.new_name());
        let mut create = CreateAclsRequest { creations: (1..=fixture.altered()).map(acl).collect() };
        create.creations.iter_mut().for_each(|creation| creation.principal.clone_from(&principal));
        let filter = DeleteAclsFilter {
            resource_type_filter: ANY,
            pattern_type_filter: ANY,
            principal_filter: Some(principal),
            operation: ANY,
            permission_type: ANY,
            ..Default::default()
        };
        Ok(cycle!(create => results, DeleteAclsRequest { filters: vec![filter] } => filter_results.matching_acls))
    }),
    ("DescribeClientQuotas", |_| Ok(cycle!(DescribeClientQuotasRequest::default()))),
    ("AlterClientQuotas", |fixture| {
        let [one, other] = [2, 3].map(|change| set_quotas(fixture, fixture.altered(), change));
        Ok(cycle!(one => entries, other => entries))
    }),
    ("DescribeUserScramCredentials", |_| Ok(cycle!(DescribeUserScramCredentialsRequest { users: None } => results))),
    ("AlterUserScramCredentials", |fixture| {
        let [one, other] = [2, 3].map(|change| set_credentials(fixture, fixture.altered(), change));
        Ok(cycle!(one => results, other => results))
    }),
    // On a new connection, by PLAIN.
    ("ApiVersions+SaslHandshake+SaslAuthenticate", |_| {
        Ok(Box::new(|fixture| {
            fixture.requests_sent += LOGIN_REQUESTS;
            fixture.secured_listener.open().map(drop)
        }))
    }),
];

pub fn populate(fixture: &mut Fixture) -> Result<()> {
    call!(fixture, CreateAclsRequest { creations: (1..=fixture.size()).map(acl).collect() } => results);
    call!(fixture, set_quotas(fixture, fixture.size(), 1) => entries);
    call!(fixture, set_credentials(fixture, fixture.size(), 1) => results);
    Ok(())
}

/// Each `change` gives the first users another quota.
fn set_quotas(fixture: &Fixture, users: usize, change: u8) -> AlterClientQuotasRequest {
    let entry = |user| EntryData {
        entity: vec![EntityData { entity_type: "user".into(), entity_name: Some(user) }],
        ops: vec![OpData { key: "producer_byte_rate".into(), value: f64::from(change) * 1e6, remove: false }],
    };
    AlterClientQuotasRequest {
        entries: fixture.names().into_iter().take(users).map(entry).collect(),
        validate_only: false,
    }
}

/// Each `change` gives the first users another password.
fn set_credentials(fixture: &Fixture, users: usize, change: u8) -> AlterUserScramCredentialsRequest {
    let upsertion = |name| ScramCredentialUpsertion {
        name,
        mechanism: SCRAM_SHA_256,
        iterations: ITERATIONS,
        salt: vec![change; 32].into(),
        salted_password: vec![change; 32].into(),
    };
    let upsertions = fixture.names().into_iter().take(users).map(upsertion).collect();
    AlterUserScramCredentialsRequest { deletions: Vec::new(), upsertions }
}
