//! Ranger's downloads, for the fuzz target `policies`.

use std::sync::Arc;

use jiff::tz::{TimeZone, offset};
use serde_json::{Value, from_slice, json};

use super::engine::{Engine, LocalSettings};
use crate::config::RangerPrincipals;
use crate::model::Timestamp;
use crate::security::{AccessRequest, Operation, Principal, ResourceType};
use crate::testing::fuzz::{Part, joined, pieces};

/// Monday, 6 May 2030, at 08:00 UTC.
const NOW: Timestamp = Timestamp(1_904_284_800_000);

fn policy(topic: &str, more: Value) -> Value {
    let item = json!({"accesses": [{"type": "publish"}], "users": ["{USER}"], "groups": ["ops"], "roles": ["admin"]});
    let mut policy = json!({"id": 1, "resources": {"topic": {"values": [topic]}}, "policyItems": [item]});
    policy.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    policy
}

/// The seeds are small, since most mutations of a long text only break its syntax.
fn seeds() -> Vec<Vec<u8>> {
    let deny = json!([{"accesses": [{"type": "consume", "isAllowed": true}], "groups": ["public"]}]);
    let ranges = json!([{"type": "ip-range", "values": ["10.0.0.0/8", "10.1.*", "::1", "1:2:*"]}]);
    let calendar =
        json!({"minute": "0,30", "hour": "9-17", "dayOfMonth": "*", "dayOfWeek": "2", "month": "5", "year": "2030"});
    let recurrences = json!([{"schedule": calendar, "interval": {"days": 1, "hours": 8, "minutes": 5}}]);
    let period = json!({"startTime": "2030/05/01 12:00:00", "endTime": "2031/01/01 00:00:00", "timeZone": "GMT+5:30"});
    let definition = json!({
        "resources": [{"name": "topic", "matcherOptions": {"wildCard": "true", "ignoreCase": false, "tokenDelimiterStart": "%"}}],
        "accessTypes": [{"name": "publish", "category": "UPDATE", "impliedGrants": ["describe"]}],
        "markerAccessTypes": [{"name": "_ALL", "impliedGrants": ["publish"]}],
        "policyConditions": [{"name": "ip-range", "evaluator": "x.RangerIpMatcher"}],
    });
    let filters = "[{'accessResult': 'DENIED', 'isAudited': true}, {'users': ['ann'], 'actions': ['publish'], 'isAudited': \
         false}]";
    let zone = json!({"resources": [{"topic": ["or*"]}], "policies": [policy("*", json!({}))], "containsAssociatedTagService": true});
    let on_tag = policy("", json!({"resources": {"tag": {"values": ["PII"]}}, "policyPriority": 1}));
    let tags = json!({
        "tags": {"1": {"type": "PII", "validityPeriods": [period]}},
        "serviceResources": [{"id": 2, "resourceElements": {"topic": {"values": ["orders*"], "isExcludes": false}}}],
        "resourceToTagIds": {"2": [1]},
    });
    let role = |name, other| json!({"name": name, "groups": [{"name": "ops"}], "roles": [{"name": other}]});
    let roles = json!({"rangerRoles": [role("admin", "staff"), role("staff", "admin")]});
    let store = json!({"userGroupMapping": {"ann": ["ops"]}});
    let one = |topic, more| vec![json!({"policies": [policy(topic, more)]})];
    let downloads = [
        one("o?d*.{USER}", json!({"denyPolicyItems": deny, "allowExceptions": deny, "isDenyAllElse": true})),
        one(
            "\\{é}${{x}}*",
            json!({"conditions": ranges, "additionalResources": [{"consumergroup": {"values": ["*"]}}]}),
        ),
        one("*", json!({"validitySchedules": [period, {"recurrences": recurrences}]})),
        vec![json!({"serviceDef": definition, "policies": [policy("orders.ann", json!({"conditions": ranges}))]})],
        vec![json!({"auditMode": "audit-default", "serviceConfig": {"ranger.plugin.audit.filters": filters}})],
        vec![json!({"securityZones": {"sales": zone}}), json!({}), roles, store],
        vec![json!({"tagPolicies": {"policies": [on_tag]}}), tags],
    ];
    downloads.map(|parts| joined(["orders.ann".into()].into_iter().chain(parts.iter().map(Value::to_string)))).into()
}

/// The input's pieces are a resource name, then the policies, tags, roles and user store, as far as present.
pub fn downloads() -> Part {
    Part::new("Ranger's downloads", seeds, |input| {
        let people = RangerPrincipals { has_stored_groups: true, ..RangerPrincipals::default() };
        let (mut engine, mut pieces) =
            (Engine::new(LocalSettings { principals: people, zone: TimeZone::fixed(offset(2)) }), pieces(input));
        let name = String::from_utf8_lossy(pieces.next().unwrap_or_default());
        let is_read = pieces.enumerate().all(|(place, json)| match place {
            0 => from_slice(json).map(|policies| engine.set_policies(&policies)).is_ok(),
            1 => from_slice(json).map(|tags| engine.set_tags(Arc::new(tags))).is_ok(),
            2 => from_slice(json).map(|roles| engine.set_roles(roles)).is_ok(),
            _ => from_slice(json).map(|store| engine.set_user_store(store)).is_ok(),
        });
        engine.may_change(NOW, Timestamp(NOW.0 + 1000));
        let questions = [
            (Operation::Write, ResourceType::Topic, "10.1.2.3"),
            (Operation::Read, ResourceType::Group, "::1"),
            (Operation::Describe, ResourceType::Topic, "1:2::3"),
        ];
        for (operation, kind, address) in questions {
            let (principal, address) = (&Principal::user("ann"), address.parse().unwrap());
            let question = &AccessRequest { principal, address, operation, kind, name: &name };
            let is_allowed = |groups, is_super_user| engine.decide(question, groups, is_super_user, NOW).is_allowed;
            assert!(is_allowed(None, true), "a super user may do anything");
            let groups = ["ops".into()];
            assert!(!is_allowed(None, false) || is_allowed(Some(&groups), false), "not knowing the groups allows more");
        }
        is_read
    })
}
