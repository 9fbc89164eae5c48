//! Limits the rate at which a plan's replicas are copied, with the settings that Kafka's reassignment tool uses.

use std::collections::BTreeMap;

use super::reassign::Move;
use crate::cli::client::{self, Client, check_with};
use crate::config::throttle::{FOLLOWER_RATE, FOLLOWER_REPLICAS, LEADER_RATE, LEADER_REPLICAS, LIST_BYTES_MAX};
use crate::protocol::wire::code;
use crate::protocol::wire::describe_configs::{BROKER_RESOURCE, TOPIC_RESOURCE};
use crate::protocol::wire::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, DELETE, IncrementalAlterConfigsRequest, SET,
};

/// The settings that throttle one plan.
pub struct Throttle(Vec<AlterConfigsResource>);

impl Throttle {
    /// Each node sends, and receives, at most `rate` bytes of the copies per second.
    pub fn of(moves: &[Move], rate: u64) -> Self {
        let mut topics = BTreeMap::<&str, [Vec<String>; 2]>::new();
        for Move { from, to } in moves.iter().filter(|it| it.copies() > 0) {
            let [sources, targets] = topics.entry(&to.topic).or_default();
            let entry = |&(node, _): &(i32, i32)| format!("{}:{node}", to.index);
            sources.extend(from.replicas.iter().map(entry));
            targets.extend(to.replicas.iter().filter(|new| from.replicas.iter().all(|old| old.0 != new.0)).map(entry));
        }
        let of_topic = |(name, [sources, targets]): (&str, [Vec<String>; 2])| {
            resource(TOPIC_RESOURCE, name, [(LEADER_REPLICAS, list(&sources)), (FOLLOWER_REPLICAS, list(&targets))])
        };
        let rates = resource(BROKER_RESOURCE, "", [LEADER_RATE, FOLLOWER_RATE].map(|key| (key, rate.to_string())));
        Self([rates].into_iter().chain(topics.into_iter().map(of_topic)).collect())
    }

    pub fn set(&self, client: &mut Client) -> client::Result<()> {
        alter(client, self.0.clone())
    }

    pub fn remove(mut self, client: &mut Client) -> client::Result<()> {
        for config in self.0.iter_mut().flat_map(|resource| &mut resource.configs) {
            (config.config_operation, config.value) = (DELETE, None);
        }
        alter(client, self.0)
    }
}

fn list(replicas: &[String]) -> String {
    Some(replicas.join(",")).filter(|list| list.len() <= LIST_BYTES_MAX).unwrap_or_else(|| "*".into())
}

fn resource(resource_type: i8, name: &str, settings: [(&str, String); 2]) -> AlterConfigsResource {
    let set =
        |(key, value): (&str, String)| AlterableConfig { name: key.into(), config_operation: SET, value: Some(value) };
    AlterConfigsResource { resource_type, resource_name: name.into(), configs: settings.map(set).into() }
}

/// A topic that has been deleted meanwhile is no error.
fn alter(client: &mut Client, resources: Vec<AlterConfigsResource>) -> client::Result<()> {
    let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
    client.retry(|client| {
        let results = client.call_any(&request)?.responses.into_iter();
        let mut relevant = results.filter(|it| it.error_code != code::UNKNOWN_TOPIC_OR_PARTITION);
        relevant.try_for_each(|it| check_with(it.error_code, it.error_message))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::remote::cluster::plan::Assignment;

    fn moving(index: i32, from: &[(i32, i32)], to: &[(i32, i32)]) -> Move {
        let assignment = |replicas: &[(i32, i32)]| Assignment { topic: "t".into(), index, replicas: replicas.into() };
        Move { from: assignment(from), to: assignment(to) }
    }

    fn values(moves: &[Move]) -> Vec<String> {
        Throttle::of(moves, 500).0.into_iter().flat_map(|it| it.configs).filter_map(|it| it.value).collect()
    }

    #[test]
    fn only_the_replicas_that_are_copied_are_throttled_unless_they_are_too_many_to_list() {
        let copied = |index| moving(index, &[(1, 1), (2, 10_002)], &[(1, 10_001), (3, 3)]);
        assert_eq!(values(&[copied(7), moving(8, &[(1, 1)], &[(1, 10_001)])]), ["500", "500", "7:1,7:2", "7:3"]);
        assert_eq!(values(&Vec::from_iter((0..9000).map(copied))), ["500", "500", "*", "*"]);
    }
}
