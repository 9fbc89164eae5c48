//! What the config requests share: resolving a resource, and a setting's source code.

mod alter;
mod check;
mod describe;
mod list;
mod loggers;

use super::admin::AdminCall;
use super::authorize::{Group, Topic};
use super::code::Code;
use crate::cluster::controller::{ConfigResource, ControllerError};
use crate::config::ConfigSource;
use crate::model::{NodeId, TopicName};
use crate::protocol::wire::describe_configs::{BROKER_RESOURCE, TOPIC_RESOURCE};
use crate::security::Operation;

const LOGGER_RESOURCE: i8 = 8;
const CLIENT_METRICS_RESOURCE: i8 = 16;
const GROUP_RESOURCE: i8 = 32;

/// A resource's type and name.
type Resource = (i8, String);

fn authorize(call: &AdminCall<'_>, operation: Operation, (kind, name): &Resource) -> Result<(), Code> {
    match *kind {
        TOPIC_RESOURCE => call.authorize(operation, Topic, name),
        GROUP_RESOURCE => call.authorize(operation, Group, name),
        _ => call.authorize_cluster(operation),
    }
}

/// For any resource but loggers, which are not stored.
fn resolve(call: &AdminCall<'_>, (kind, name): &Resource) -> Result<ConfigResource, ControllerError> {
    let invalid = |problem| Err(ControllerError::InvalidRequest(problem));
    match *kind {
        TOPIC_RESOURCE => match name.parse::<TopicName>() {
            Ok(_) => Ok(ConfigResource::Topic(name.clone())),
            Err(bad) => Err(ControllerError::InvalidTopic(bad.to_string())),
        },
        BROKER_RESOURCE if name.is_empty() => Ok(ConfigResource::Cluster),
        BROKER_RESOURCE => node_named(call, name).map(ConfigResource::Node),
        GROUP_RESOURCE if name.is_empty() => invalid("the group id is empty, and there is no default group".into()),
        GROUP_RESOURCE => Ok(ConfigResource::Group(name.clone())),
        CLIENT_METRICS_RESOURCE => invalid("ringmill collects no client metrics".into()),
        other => invalid(format!("there are no resources of type {other}")),
    }
}

/// The id of any of a node's brokers identifies the node.
fn node_named(call: &AdminCall<'_>, name: &str) -> Result<NodeId, ControllerError> {
    let node = name.parse().ok().and_then(|id| call.node(id));
    node.ok_or_else(|| ControllerError::InvalidRequest(format!("{name:.200} is not the id of a broker")))
}

pub fn source_code(source: ConfigSource) -> i8 {
    match source {
        ConfigSource::Topic => 1,
        ConfigSource::Node => 2,
        ConfigSource::Cluster => 3,
        ConfigSource::File => 4,
        ConfigSource::Default => 5,
        ConfigSource::Group => 8,
    }
}
