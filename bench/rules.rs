//! The ACLs and Ranger policies of a large site, one of which lets the load's user write to the load's topics.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use ringmill::internal::wire::code;
use ringmill::internal::wire::create_acls::{AclCreation, CreateAclsRequest};
use ringmill::internal::wire::metadata::{MetadataRequest, MetadataRequestTopic};
use ringmill::internal::{Operation, ResourceType};
use serde_json::json;

use super::client::{self, SecuredListener, USER, check, eventually};

pub const SERVICE: &str = "bench";
const ACLS: usize = 10_000;
const POLICIES: usize = 1000;
const TOPICS: &str = "bench-";

const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

/// Half are prefixes, a tenth are denies and a seventh concern the load's user. All begin as the load's topics do,
/// and a hundred cover those very topics, for other users.
pub fn acl(number: usize) -> AclCreation {
    let covers = number.is_multiple_of(ACLS / 100);
    let is_last = number == ACLS;
    let is_ours = is_last || (!covers && number.is_multiple_of(7));
    AclCreation {
        resource_type: ResourceType::Topic as i8,
        resource_name: if covers { TOPICS.into() } else { format!("{TOPICS}team{number}") },
        resource_pattern_type: if number.is_multiple_of(2) { PREFIXED } else { LITERAL },
        principal: if is_ours { format!("User:{USER}") } else { format!("User:user{number}") },
        host: "*".into(),
        operation: Operation::Write as i8,
        permission_type: if number % 10 == 1 { DENY } else { ALLOW },
    }
}

pub fn create_acls(address: SocketAddr) -> Result<()> {
    let mut connection = client::connect(address)?;
    for creations in (1..=ACLS).map(acl).collect::<Vec<_>>().chunks(1000) {
        let response = connection.call(&CreateAclsRequest { creations: creations.into() })?;
        response.results.iter().try_for_each(|result| check(result.error_code, "CreateAcls"))?;
    }
    Ok(())
}

/// The same mixture, with ten that cover the load's topics.
pub fn ranger_policies() -> String {
    let policy = |number: usize| {
        let covers = number.is_multiple_of(POLICIES / 10);
        let name = if covers { TOPICS.into() } else { format!("{TOPICS}team{number}") };
        let pattern = if number.is_multiple_of(2) { name + "*" } else { name };
        let is_ours = number == POLICIES || (!covers && number.is_multiple_of(7));
        let user = if is_ours { USER.into() } else { format!("user{number}") };
        let items = if number % 10 == 1 { "denyPolicyItems" } else { "policyItems" };
        json!({
            "id": number, "name": format!("policy{number}"), "isAuditEnabled": true,
            "resources": {"topic": {"values": [pattern]}},
            items: [{"accesses": [{"type": "publish", "isAllowed": true}], "users": [user]}],
        })
    };
    json!({"serviceName": SERVICE, "policyVersion": 1, "policies": (1..=POLICIES).map(policy).collect::<Vec<_>>()})
        .to_string()
}

/// Waits until the rules are in force: the user may describe the load's topics, and is not a super user.
pub fn await_enforcement(secured_listener: &SecuredListener) -> Result<()> {
    let mut connection = secured_listener.open()?;
    let mut is_refused = |name: &str| {
        let topics = Some(vec![MetadataRequestTopic { name: Some(name.into()), ..Default::default() }]);
        let response =
            connection.call(&MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() })?;
        anyhow::Ok(response.topics.iter().all(|topic| topic.error_code == code::TOPIC_AUTHORIZATION_FAILED))
    };
    eventually(|| {
        ensure!(is_refused("foreign")? && !is_refused(&format!("{TOPICS}0"))?, "the authorizer's rules do not hold");
        Ok(())
    })
}
