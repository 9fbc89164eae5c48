//! What an authorizer is asked, in Kafka's words.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

/// The name of the one resource of the kind [`ResourceKind::Cluster`].
pub const CLUSTER_NAME: &str = "kafka-cluster";

/// An authenticated user, written `User:name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Principal(Arc<str>);

impl Principal {
    const USER: &str = "User:";

    pub fn user(name: &str) -> Self {
        Self(format!("{}{name}", Self::USER).into())
    }

    /// Whoever has shown neither a certificate nor a password.
    pub fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    /// Without `User:`.
    pub fn name(&self) -> &str {
        &self.0[Self::USER.len()..]
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Principal {
    /// A client chooses the name, so it cannot begin a line of the log.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(f)
    }
}

/// The numbers are those of the wire.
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
}

/// The numbers are those of the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ResourceKind {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
}

/// May this user, from this address, do that to this resource?
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question<'a> {
    pub principal: &'a Principal,
    pub address: IpAddr,
    pub operation: Operation,
    pub kind: ResourceKind,
    pub name: &'a str,
}

/// The text that Kafka and Ranger compare. IPv6 has all of its eight groups.
pub fn as_java_writes(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|group| format!("{group:x}")).join(":"),
    }
}
