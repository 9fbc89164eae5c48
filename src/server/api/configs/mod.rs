//! What the requests about settings share: how they name a topic or a broker, and a setting's source.

mod alter;
mod describe;
mod reload;

use super::Call;
use super::code::Code;
use super::guard::{Group, Topic};
use crate::cluster::controller::{Refusal, Subject};
use crate::config::Source;
use crate::model::{BrokerId, TopicName};
use crate::replica::manager::Broker;
use crate::security::Operation;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

/// A resource's type and name.
type Resource = (i8, String);

fn need(call: &Call, operation: Operation, (kind, name): &Resource) -> Result<(), Code> {
    match *kind {
        TOPIC => call.need(operation, Topic, name),
        GROUP => call.need(operation, Group, name),
        _ => call.need_cluster(operation),
    }
}

/// The id of any shard stands for its node.
fn subject(broker: &Broker, (kind, name): &Resource) -> Result<Subject, Refusal> {
    match *kind {
        TOPIC => match name.parse::<TopicName>() {
            Ok(_) => Ok(Subject::Topic(name.clone())),
            Err(bad) => Err(Refusal::InvalidTopic(bad.to_string())),
        },
        BROKER if name.is_empty() => Ok(Subject::Cluster),
        BROKER => {
            let node = name.parse().ok().and_then(|id| Some(broker.image().node_with(BrokerId(id))?.id));
            node.map(Subject::Node)
                .ok_or_else(|| Refusal::InvalidRequest(format!("{name:.200} is not the id of a broker")))
        }
        other => {
            let what = match other {
                LOGGER => "loggers".into(),
                CLIENT_METRICS => "client metrics".into(),
                GROUP => "single groups".into(),
                _ => format!("resources of type {other}"),
            };
            Err(Refusal::InvalidRequest(format!("ringmill has settings for topics and brokers, but not for {what}")))
        }
    }
}

pub fn source_code(source: Source) -> i8 {
    match source {
        Source::Topic => 1,
        Source::Node => 2,
        Source::Cluster => 3,
        Source::File => 4,
        Source::Default => 5,
    }
}
