//! The conditions of policies and their items. ringmill evaluates only `ip-range`.

use std::net::IpAddr;

use super::super::download::{self, ServiceDef};
use super::failing_closed;
use super::truth::Truth;
use crate::security::acl::Hosts;
use crate::security::java_address_text;

pub enum Condition {
    Addresses(Vec<Addresses>),
    /// A script, or any other Java class.
    Unknown,
}

pub enum Addresses {
    Exactly(String),
    /// An address prefix. It ends with its separator, so that `10.1.*` does not match 10.10.0.1.
    Prefix(String),
    /// A subnet, or an address in another spelling. Ranger's plugin matches nothing with it.
    Ambiguous(Hosts),
}

impl Condition {
    /// Returns `None` for a condition that always holds.
    pub fn new(given: &download::Condition, def: Option<&ServiceDef>, problems: &mut Vec<String>) -> Option<Self> {
        let name = &given.r#type;
        let is_ip_range = match def.map(|def| def.policy_conditions.iter().find(|known| known.name == *name)) {
            Some(Some(known)) => known.evaluator.ends_with(".RangerIpMatcher"),
            Some(None) => false,
            None => name == "ip-range",
        };
        if !is_ip_range {
            problems.push(failing_closed(format_args!("the condition {name:?} cannot be evaluated")));
            return Some(Self::Unknown);
        }
        let values = given.values.iter().map(|value| value.trim().to_ascii_lowercase());
        let ranges: Vec<_> = values.filter(|value| !value.is_empty()).map(Addresses::new).collect();
        if ranges.iter().any(|range| matches!(range, Addresses::Ambiguous(_))) {
            problems.push(failing_closed("a value of ip-range is neither a full address nor a prefix such as 10.1.*"));
        }
        (!ranges.is_empty()).then_some(Self::Addresses(ranges))
    }

    pub fn holds(&self, address: IpAddr) -> Truth {
        let Self::Addresses(ranges) = self else { return Truth::Unknown };
        let written = java_address_text(address);
        let covers = |range: &Addresses| match range {
            Addresses::Exactly(text) => (written == *text).into(),
            Addresses::Prefix(text) => written.starts_with(text).into(),
            Addresses::Ambiguous(Hosts::None) => Truth::Unknown,
            Addresses::Ambiguous(hosts) => Truth::from(hosts.contains(address.to_canonical())).min(Truth::Unknown),
        };
        Truth::any(ranges, covers)
    }
}

impl Addresses {
    fn new(value: String) -> Self {
        let fixed = value.trim_end_matches(['*', '.', ':']).len();
        match value[fixed..].find('*') {
            Some(_) if fixed == 0 => Self::Prefix(String::new()),
            Some(1) if is_address_prefix(&value[..fixed]) => Self::Prefix(value[..=fixed].into()),
            _ if value.parse().is_ok_and(|address| java_address_text(address) == value) => Self::Exactly(value),
            _ => Self::Ambiguous(Hosts::parse_denied(&value)),
        }
    }
}

/// Whether an address, as Java formats it, can start with these groups.
fn is_address_prefix(text: &str) -> bool {
    let is_group = |group: &str| u16::from_str_radix(group, 16).is_ok_and(|number| format!("{number:x}") == group);
    text.split(['.', ':']).all(is_group)
}
