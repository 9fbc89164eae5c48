//! The exit status of a command. `docs/commands.md` lists them.

use std::io;

use crate::cli::client;
use crate::protocol::wire::code;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    Failure = 1,
    // clap exits with 2.
    Unreachable = 3,
    Denied = 4,
    NotFound = 5,
    Exists = 6,
    /// The command succeeded, but what it inspected is unhealthy.
    Unhealthy = 7,
}

/// A failure that a command detected itself, with its exit status.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Failure(pub Status, pub String);

impl Status {
    pub fn of(error: &anyhow::Error) -> Self {
        if let Some(Failure(status, _)) = error.downcast_ref() {
            return *status;
        }
        // The reader of stdout has closed it, as `head` does.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Self::Success;
        }
        let Some(error) = error.downcast_ref::<client::Error>() else { return Self::Failure };
        match error.code() {
            _ if error.is_denial() => Self::Denied,
            _ if error.is_retriable() => Self::Unreachable,
            Some(code::UNKNOWN_TOPIC_OR_PARTITION | code::GROUP_ID_NOT_FOUND | code::RESOURCE_NOT_FOUND) => {
                Self::NotFound
            }
            Some(code::BROKER_ID_NOT_REGISTERED | code::VOTER_NOT_FOUND) => Self::NotFound,
            Some(code::TOPIC_ALREADY_EXISTS | code::DUPLICATE_VOTER) => Self::Exists,
            _ => Self::Failure,
        }
    }
}
