//! The conditions of policies and their items, of which ringmill evaluates `ip-range`.

use std::net::IpAddr;

use super::super::download::{self, ServiceDef};
use super::failing_closed;
use super::truth::Truth;
use crate::security::as_java_writes;

pub enum Condition {
    Addresses(Vec<Addresses>),
    /// A script, or any other class of Java.
    Unknown,
}

pub enum Addresses {
    Exactly(String),
    /// It ends with its separator, so that `10.1.*` does not cover 10.10.0.1.
    Beginning(String),
}

impl Condition {
    /// `None` for one that always holds.
    pub fn new(given: &download::Condition, def: Option<&ServiceDef>, doubts: &mut Vec<String>) -> Option<Self> {
        let name = &given.r#type;
        let is_ip_range = match def.map(|def| def.policy_conditions.iter().find(|known| known.name == *name)) {
            Some(Some(known)) => known.evaluator.ends_with(".RangerIpMatcher"),
            // Ranger's plugin knows this one even if the definition does not list it.
            Some(None) if name != "_expression" => {
                doubts.push(format!("the condition {name:?} is not in the service's definition, so it always holds, also where that allows"));
                return None;
            }
            _ => name == "ip-range",
        };
        if !is_ip_range {
            doubts.push(failing_closed(format_args!("the condition {name:?} cannot be evaluated")));
            return Some(Self::Unknown);
        }
        let values = given.values.iter().map(|value| value.trim().to_ascii_lowercase());
        let ranges: Vec<_> = values.filter(|value| !value.is_empty()).map(Addresses::new).collect();
        if given.values.iter().any(|value| value.contains('/')) {
            doubts.push(
                "ip-range does not take CIDR, so such a value matches no address, and a deny on it stops nobody".into(),
            );
        }
        (!ranges.is_empty()).then_some(Self::Addresses(ranges))
    }

    pub fn holds(&self, address: IpAddr) -> Truth {
        let Self::Addresses(ranges) = self else { return Truth::Unknown };
        let address = as_java_writes(address);
        let covers = |range: &Addresses| match range {
            Addresses::Exactly(text) => address == *text,
            Addresses::Beginning(text) => address.starts_with(text),
        };
        ranges.iter().any(covers).into()
    }
}

impl Addresses {
    fn new(value: String) -> Self {
        let fixed = value.trim_end_matches(['*', '.', ':']).len();
        match value[fixed..].find('*') {
            Some(_) if fixed == 0 => Self::Beginning(String::new()),
            Some(1) => Self::Beginning(value[..=fixed].into()),
            _ => Self::Exactly(value),
        }
    }
}
