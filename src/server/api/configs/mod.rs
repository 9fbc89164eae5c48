//! What the config requests share: resolving a topic or broker resource, and a setting's source code.

mod alter;
mod describe;
mod reload;

use super::Call;
use super::authorize::{Group, Topic};
use super::code::Code;
use crate::cluster::controller::{ConfigResource, ControllerError};
use crate::config::ConfigSource;
use crate::model::{BrokerId, TopicName};
use crate::protocol::wire::describe_configs::TOPIC_RESOURCE;
use crate::replica::manager::ReplicaManager;
use crate::security::Operation;

const BROKER_RESOURCE: i8 = 4;
const LOGGER_RESOURCE: i8 = 8;
const CLIENT_METRICS_RESOURCE: i8 = 16;
const GROUP_RESOURCE: i8 = 32;

/// A resource's type and name.
type Resource = (i8, String);

fn authorize(call: &Call, operation: Operation, (kind, name): &Resource) -> Result<(), Code> {
    match *kind {
        TOPIC_RESOURCE => call.authorize(operation, Topic, name),
        GROUP_RESOURCE => call.authorize(operation, Group, name),
        _ => call.authorize_cluster(operation),
    }
}

/// The broker id of any shard identifies its node.
fn resolve(broker: &ReplicaManager, (kind, name): &Resource) -> Result<ConfigResource, ControllerError> {
    match *kind {
        TOPIC_RESOURCE => match name.parse::<TopicName>() {
            Ok(_) => Ok(ConfigResource::Topic(name.clone())),
            Err(bad) => Err(ControllerError::InvalidTopic(bad.to_string())),
        },
        BROKER_RESOURCE if name.is_empty() => Ok(ConfigResource::Cluster),
        BROKER_RESOURCE => {
            let node = name.parse().ok().and_then(|id| Some(broker.image().node_with(BrokerId(id))?.id));
            node.map(ConfigResource::Node)
                .ok_or_else(|| ControllerError::InvalidRequest(format!("{name:.200} is not the id of a broker")))
        }
        other => {
            let what = match other {
                LOGGER_RESOURCE => "loggers".into(),
                CLIENT_METRICS_RESOURCE => "client metrics".into(),
                GROUP_RESOURCE => "single groups".into(),
                _ => format!("resources of type {other}"),
            };
            Err(ControllerError::InvalidRequest(format!(
                "ringmill has settings for topics and brokers, but not for {what}"
            )))
        }
    }
}

pub fn source_code(source: ConfigSource) -> i8 {
    match source {
        ConfigSource::Topic => 1,
        ConfigSource::Node => 2,
        ConfigSource::Cluster => 3,
        ConfigSource::File => 4,
        ConfigSource::Default => 5,
    }
}
