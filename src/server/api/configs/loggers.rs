//! Kafka's `broker-loggers`: the log levels of the node that receives the request (KIP-412).

use super::node_named;
use crate::cluster::controller::ControllerError::{InvalidConfig, InvalidRequest};
use crate::cluster::controller::{ConfigOp, ControllerError};
use crate::config::{LogLevel, LogLevels};
use crate::protocol::wire::describe_configs::DescribeConfigsResourceResult;
use crate::server::api::admin::AdminCall;

const LOGGER_SOURCE: i8 = 6;

fn check_node(call: &AdminCall<'_>, name: &str) -> Result<(), ControllerError> {
    match node_named(call, name)? {
        node if node == call.config.node_id => Ok(()),
        node => Err(InvalidRequest(format!("only node {node} knows its own loggers"))),
    }
}

pub fn describe(call: &AdminCall<'_>, name: &str) -> Result<Vec<DescribeConfigsResourceResult>, ControllerError> {
    let entry = |(logger, level): (&str, LogLevel)| DescribeConfigsResourceResult {
        name: logger.into(),
        value: Some(level.name().into()),
        config_source: LOGGER_SOURCE,
        ..Default::default()
    };
    check_node(call, name).map(|()| call.loggers.levels().iter().map(entry).collect())
}

/// Applies all the edits, or none.
pub fn alter(
    call: &AdminCall<'_>,
    name: &str,
    edits: &[(String, ConfigOp)],
    validate_only: bool,
) -> Result<(), ControllerError> {
    check_node(call, name)?;
    let change = |mut levels: LogLevels| {
        for (logger, edit) in edits {
            match edit {
                ConfigOp::Set(level) => levels.set(logger, Some(level)).map_err(InvalidConfig)?,
                ConfigOp::Delete if logger == "root" => levels.set(logger, None).map_err(InvalidRequest)?,
                ConfigOp::Delete => levels.set(logger, None).map_err(InvalidConfig)?,
                _ => return Err(InvalidRequest("a log level can only be set or deleted".into())),
            }
        }
        Ok(levels)
    };
    if validate_only { change(call.loggers.levels()).map(drop) } else { call.loggers.update(change) }
}
