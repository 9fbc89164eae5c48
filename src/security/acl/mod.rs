//! Kafka's access control lists. `docs/acls.md` states the rules.

mod filter;
mod hosts;
mod index;
#[cfg(test)]
mod tests;

pub use self::filter::AclFilter;
pub(super) use self::hosts::Hosts;
pub use self::index::Acls;
use super::{CLUSTER_NAME, ResourceType};
use crate::protocol::wire::create_acls::AclCreation;
use crate::protocol::wire::message;

/// As a literal resource name or a host, it matches everything.
const WILDCARD: &str = "*";

/// Wire codes of ACL fields that do not occur in an [`AccessRequest`](super::AccessRequest).
pub mod number {
    use std::ops::RangeInclusive;

    /// In a filter, for a resource type, pattern type, operation or permission.
    pub const ANY: i8 = 1;
    /// In a filter, every pattern that covers the name.
    pub const MATCH: i8 = 2;
    pub const LITERAL: i8 = 3;
    pub const PREFIXED: i8 = 4;
    pub const ALL_OPERATIONS: i8 = 2;
    pub const DENY: i8 = 2;
    pub const ALLOW: i8 = 3;

    pub(super) const RESOURCE_TYPES: RangeInclusive<i8> = 2..=7;
    /// Includes TwoPhaseCommit, which ringmill never authorizes.
    pub(super) const OPERATIONS: RangeInclusive<i8> = ALL_OPERATIONS..=15;
}

message! {
    /// One ACL, in wire codes. The metadata log stores it in this form.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct Acl {
        resource_type: i8,
        name: String,
        pattern_type: i8,
        principal: String,
        host: String,
        operation: i8,
        permission: i8,
    }
}

impl From<Acl> for AclCreation {
    fn from(acl: Acl) -> Self {
        Self {
            resource_type: acl.resource_type,
            resource_name: acl.name,
            resource_pattern_type: acl.pattern_type,
            principal: acl.principal,
            host: acl.host,
            operation: acl.operation,
            permission_type: acl.permission,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAcl {
    #[error("{1} is not a valid {0}")]
    Number(&'static str, i8),
    #[error("the {0} of an ACL must have 1 to {max} bytes", max = Acl::TEXT_BYTES_MAX)]
    Length(&'static str),
    #[error("the only valid name for the CLUSTER resource is {CLUSTER_NAME}")]
    ClusterName,
    #[error("the principal {0:?} has no colon; write it as in User:alice")]
    Principal(String),
    #[error("the host {0:?} is not a valid subnet; write it as in 10.0.0.0/8 or 2001:db8::/32")]
    Subnet(String),
    #[error("the host {0:?} is not an address, so this ACL would deny nobody; write an address, a subnet or *")]
    DeniedHost(String),
    #[error("every principal begins with User:, so an ACL that denies {0:?} would deny nobody")]
    DeniedPrincipal(String),
}

impl Acl {
    /// The limit for each of name, principal and host.
    const TEXT_BYTES_MAX: usize = 1024;

    pub fn check(&self) -> Result<(), BadAcl> {
        check_number("resource type", self.resource_type, number::RESOURCE_TYPES)?;
        check_number("pattern type", self.pattern_type, number::LITERAL..=number::PREFIXED)?;
        check_number("operation", self.operation, number::OPERATIONS)?;
        check_number("permission type", self.permission, number::DENY..=number::ALLOW)?;
        for (what, text) in [("resource name", &self.name), ("principal", &self.principal), ("host", &self.host)] {
            if !(1..=Self::TEXT_BYTES_MAX).contains(&text.len()) {
                return Err(BadAcl::Length(what));
            }
        }
        if self.resource_type == ResourceType::Cluster as i8 && self.name != CLUSTER_NAME {
            return Err(BadAcl::ClusterName);
        }
        if !self.principal.contains(':') {
            return Err(BadAcl::Principal(self.principal.clone()));
        }
        if self.permission == number::DENY && !self.principal.starts_with("User:") {
            return Err(BadAcl::DeniedPrincipal(self.principal.clone()));
        }
        if self.host.contains('/') && Hosts::parse(&self.host) == Hosts::None {
            return Err(BadAcl::Subnet(self.host.clone()));
        }
        if self.permission == number::DENY && Hosts::parse_denied(&self.host) == Hosts::None {
            return Err(BadAcl::DeniedHost(self.host.clone()));
        }
        Ok(())
    }

    /// What it counts towards [`Acls::TEXT_BYTES_MAX`].
    fn text_bytes(&self) -> usize {
        self.name.len() + self.principal.len() + self.host.len()
    }
}

fn check_number(what: &'static str, number: i8, valid: std::ops::RangeInclusive<i8>) -> Result<(), BadAcl> {
    if valid.contains(&number) { Ok(()) } else { Err(BadAcl::Number(what, number)) }
}
