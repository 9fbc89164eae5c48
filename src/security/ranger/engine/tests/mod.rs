mod names;
mod rules;
mod times;
mod unknown;

use jiff::tz::{TimeZone, offset};
use serde_json::{Value, from_value, json};

use super::{Engine, Evaluation, LocalSettings};
use crate::config::RangerPrincipals;
use crate::model::Timestamp;
use crate::security::Operation::{self, *};
use crate::security::{AccessRequest, Principal, ResourceType};

fn item(access: &str, whom: Value) -> Value {
    with(json!({"accesses": [{"type": access}]}), whom)
}

fn users(access: &str, names: &[&str]) -> Value {
    json!([item(access, json!({"users": names}))])
}

fn everybody(access: &str) -> Value {
    json!([item(access, json!({"groups": ["public"]}))])
}

fn on(topic: &str, rest: Value) -> Value {
    with(json!({"resources": {"topic": {"values": [topic]}}}), rest)
}

fn open(topic: &str) -> Value {
    on(topic, json!({"policyItems": everybody("publish")}))
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn at(time: &str) -> Timestamp {
    Timestamp(format!("{time}Z").parse::<jiff::Timestamp>().unwrap().as_millisecond())
}

/// An engine, and the context of the next request. Its local time is two hours ahead of UTC.
struct Fixture {
    engine: Engine,
    warnings: Vec<String>,
    groups: Option<Vec<String>>,
    address: &'static str,
    kind: ResourceType,
    now: Timestamp,
}

impl Fixture {
    fn new(download: Value, principals: RangerPrincipals) -> Self {
        let mut engine = Engine::new(LocalSettings { principals, zone: TimeZone::fixed(offset(2)) });
        let warnings = engine.set_policies(&from_value(download).unwrap());
        Self {
            engine,
            warnings,
            groups: Some(vec![]),
            address: "10.1.2.3",
            kind: ResourceType::Topic,
            now: Timestamp(0),
        }
    }

    fn of(policies: Value) -> Self {
        Self::new(json!({"policies": policies}), RangerPrincipals::default())
    }

    fn in_group(&mut self, group: &str) -> &mut Self {
        self.groups = Some(vec![group.into()]);
        self
    }

    fn tag(&mut self, tags: &[(&str, Value)]) {
        let mut all = json!({"tags": {}, "serviceResources": [], "resourceToTagIds": {}});
        for (id, (topic, tag)) in tags.iter().enumerate() {
            all["tags"][id.to_string()] = tag.clone();
            all["resourceToTagIds"][id.to_string()] = json!([id]);
            let resource = json!({"id": id, "resourceElements": {"topic": {"values": [topic]}}});
            all["serviceResources"].as_array_mut().unwrap().push(resource);
        }
        self.engine.set_tags(std::sync::Arc::new(from_value(all).unwrap()));
    }

    fn decide(&self, user: &str, operation: Operation, name: &str) -> Evaluation {
        let (principal, address) = (&Principal::user(user), self.address.parse().unwrap());
        let request = AccessRequest { principal, address, operation, kind: self.kind, name };
        self.engine.decide(&request, self.groups.as_deref(), false, self.now)
    }

    fn writes(&self, user: &str, topic: &str) -> bool {
        self.decide(user, Write, topic).is_allowed
    }

    /// Which of the users a, b, c and d may write.
    fn writers(&self, topic: &str) -> String {
        ["a", "b", "c", "d"].into_iter().filter(|user| self.writes(user, topic)).collect()
    }

    fn operations(&self) -> Vec<Operation> {
        let all = [
            Read,
            Write,
            Create,
            Delete,
            Alter,
            Describe,
            ClusterAction,
            DescribeConfigs,
            AlterConfigs,
            IdempotentWrite,
        ];
        all.into_iter().filter(|&operation| self.decide("a", operation, "t").is_allowed).collect()
    }
}
