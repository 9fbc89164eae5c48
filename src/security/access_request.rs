//! The terms of an authorization request: principal, operation and resource.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

/// The name of the only resource of type [`ResourceType::Cluster`].
pub const CLUSTER_NAME: &str = "kafka-cluster";

/// An authenticated user, written `User:name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Principal {
    text: Arc<str>,
    is_delegated: bool,
}

impl Principal {
    const USER: &str = "User:";

    pub fn user(name: &str) -> Self {
        Self { text: format!("{}{name}", Self::USER).into(), is_delegated: false }
    }

    /// The owner of a delegation token, as which the token's bearer acts.
    pub fn delegated(owner: &str) -> Self {
        Self { is_delegated: true, ..Self::user(owner) }
    }

    pub fn is_delegated(&self) -> bool {
        self.is_delegated
    }

    /// The principal of a connection with neither a client certificate nor SASL.
    pub fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    /// Without `User:`.
    pub fn name(&self) -> &str {
        &self.text[Self::USER.len()..]
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Principal {
    /// Escapes the name: a client chooses it, and it must not forge a log line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.escape_debug().fmt(f)
    }
}

/// An ACL operation, with its wire code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
    CreateTokens = 13,
    DescribeTokens = 14,
}

/// An ACL resource type, with its wire code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ResourceType {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
    DelegationToken = 6,
    /// The owner of delegation tokens, as in `User:alice`.
    User = 7,
}

/// A request to authorize one operation on one resource, by a principal from an address (Kafka: `Action`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessRequest<'a> {
    pub principal: &'a Principal,
    pub address: IpAddr,
    pub operation: Operation,
    pub kind: ResourceType,
    pub name: &'a str,
}

/// Formats an address as Java does, which is the text that Kafka and Ranger compare. IPv6 has all eight groups.
pub fn java_address_text(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|group| format!("{group:x}")).join(":"),
    }
}
