//! Selects ACLs to describe or delete.

use super::number::{ALLOW, ANY, LITERAL, MATCH, OPERATIONS, PREFIXED, RESOURCE_TYPES};
use super::{BadAcl, WILDCARD, check_number};
use crate::protocol::wire::message;

message! {
    /// `None` and [`ANY`] match everything. A principal or host is compared as text, without wildcards.
    pub struct AclFilter {
        resource_type: i8 = ANY,
        name: Option<String>,
        pattern_type: i8 = ANY,
        principal: Option<String>,
        host: Option<String>,
        operation: i8 = ANY,
        permission: i8 = ANY,
    }
}

impl AclFilter {
    pub fn check(&self) -> Result<(), BadAcl> {
        check_number("resource type", self.resource_type, ANY..=*RESOURCE_TYPES.end())?;
        check_number("pattern type", self.pattern_type, ANY..=PREFIXED)?;
        check_number("operation", self.operation, ANY..=*OPERATIONS.end())?;
        check_number("permission type", self.permission, ANY..=ALLOW)
    }

    /// The name that all selected ACLs have, if there is one.
    pub fn exact_name(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.pattern_type != MATCH)
    }

    pub(super) fn selects_resource(&self, resource_type: i8, pattern_type: i8, name: &str) -> bool {
        let has_name = |wanted: &str| match (self.pattern_type, pattern_type) {
            (MATCH, LITERAL) => name == wanted || name == WILDCARD,
            (MATCH, _) => wanted.starts_with(name),
            _ => name == wanted,
        };
        [ANY, resource_type].contains(&self.resource_type)
            && [ANY, MATCH, pattern_type].contains(&self.pattern_type)
            && self.name.as_deref().is_none_or(has_name)
    }

    pub(super) fn selects_rule(&self, host: &str, operation: i8, permission: i8) -> bool {
        self.host.as_ref().is_none_or(|wanted| wanted == host)
            && [ANY, operation].contains(&self.operation)
            && [ANY, permission].contains(&self.permission)
    }
}
