//! The client's errors.

use std::io;

use crate::protocol::record::CorruptBatch;
use crate::protocol::wire::DecodeError;
use crate::protocol::wire::code::{self, Code};
use crate::security::sasl::LoginError;
use crate::security::tls::SetupError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no broker address was given")]
    NoAddress,
    #[error("cannot connect to {address}: {cause}")]
    Unreachable { address: String, cause: io::Error },
    #[error("the connection to {address} was lost: {cause}")]
    Lost { address: String, cause: io::Error },
    #[error("{address} closed the connection immediately ({cause}); check that security.protocol matches its listener")]
    ClosedEarly { address: String, cause: io::Error },
    #[error("the TLS handshake with {address} failed: {cause}")]
    Handshake { address: String, cause: io::Error },
    #[error("the login failed: {0}")]
    Login(#[from] LoginError),
    #[error(transparent)]
    Keys(#[from] SetupError),
    #[error("the broker is too old: it lacks a version of request {0} that this command can use")]
    Unsupported(i16),
    #[error("a response is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("a response lacks what was requested")]
    IncompleteResponse,
    #[error("a response has the wrong correlation id")]
    OutOfOrder,
    #[error("a fetched batch is corrupt: {0}")]
    Corrupt(#[from] CorruptBatch),
    #[error("{}", describe(*code, message.as_deref()))]
    Broker { code: Code, message: Option<String> },
}

fn describe(code: Code, message: Option<&str>) -> String {
    let name = code::name(code).map_or_else(|| format!("error code {code}"), Into::into);
    let usual = match code {
        code::UNKNOWN_TOPIC_OR_PARTITION => "there is no such topic or partition",
        code::GROUP_ID_NOT_FOUND => "there is no such group",
        code::NON_EMPTY_GROUP => "the group has members; stop them first",
        code::LEADER_NOT_AVAILABLE => "a partition has no leader",
        code::OFFSET_OUT_OF_RANGE => "the partition has no such offset",
        code::INVALID_RECORD_STATE => "a record's lock has expired",
        _ if is_denial(code) => "this user is not authorized",
        _ => "the broker rejected the request",
    };
    format!("{} ({name})", message.filter(|message| !message.is_empty()).unwrap_or(usual))
}

fn is_denial(code: Code) -> bool {
    (code::TOPIC_AUTHORIZATION_FAILED..=code::CLUSTER_AUTHORIZATION_FAILED).contains(&code)
}

impl Error {
    pub fn from_code(code: Code) -> Self {
        Self::Broker { code, message: None }
    }

    pub fn code(&self) -> Option<Code> {
        if let Self::Broker { code, .. } = self { Some(*code) } else { None }
    }

    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Login(_) | Self::Handshake { .. }) || self.code().is_some_and(is_denial)
    }

    /// Whether the broker could not be reached, or the connection to it broke.
    pub fn is_disconnect(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Lost { .. } | Self::ClosedEarly { .. })
    }

    /// Whether a retry may succeed, for example after a failover or an election.
    pub fn is_retriable(&self) -> bool {
        const RETRIABLE: &[Code] = &[
            code::LEADER_NOT_AVAILABLE,
            code::NOT_LEADER_OR_FOLLOWER,
            code::REQUEST_TIMED_OUT,
            code::REPLICA_NOT_AVAILABLE,
            code::COORDINATOR_LOAD_IN_PROGRESS,
            code::COORDINATOR_NOT_AVAILABLE,
            code::NOT_COORDINATOR,
            code::NOT_ENOUGH_REPLICAS,
            code::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
            code::NOT_CONTROLLER,
            code::KAFKA_STORAGE_ERROR,
            code::OFFSET_NOT_AVAILABLE,
            code::UNSTABLE_OFFSET_COMMIT,
            code::SHARE_SESSION_NOT_FOUND,
            code::INVALID_SHARE_SESSION_EPOCH,
            code::SHARE_SESSION_LIMIT_REACHED,
        ];
        self.is_disconnect() || self.code().is_some_and(|code| RETRIABLE.contains(&code))
    }
}

pub fn check(code: Code) -> Result<(), Error> {
    check_with(code, None)
}

pub fn check_with(code: Code, message: Option<String>) -> Result<(), Error> {
    if code == code::NONE { Ok(()) } else { Err(Error::Broker { code, message }) }
}

/// Checks the error code of a partition that the metadata has just listed. Its leader may not know of it yet.
pub(super) fn check_listed(code: Code, message: Option<String>) -> Result<(), Error> {
    check_with(if code == code::UNKNOWN_TOPIC_OR_PARTITION { code::NOT_LEADER_OR_FOLLOWER } else { code }, message)
}
