//! The addresses that an ACL's host matches.

use std::net::{IpAddr, Ipv6Addr};

use super::WILDCARD;
use crate::security::java_address_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hosts {
    All,
    /// The addresses that share this many leading bits with this one.
    Subnet(IpAddr, u32),
    /// Matches nothing. Kafka stores any text as a host, and does not resolve names.
    None,
}

impl Hosts {
    pub fn parse(text: &str) -> Self {
        if text == WILDCARD { Self::All } else { Self::subnet(text).unwrap_or(Self::None) }
    }

    /// A deny matches its address in any spelling, so that no stored deny is ineffective.
    pub fn parse_denied(text: &str) -> Self {
        let address =
            text.trim().trim_start_matches('[').trim_end_matches(']').parse().map(|it: IpAddr| it.to_canonical());
        address.map_or_else(|_| Self::parse(text), |address| Self::Subnet(address, width(address)))
    }

    fn subnet(text: &str) -> Option<Self> {
        let Some((address, bits)) = text.split_once('/') else {
            // Kafka compares addresses as text, so an allow in any other spelling matches nobody.
            let address = text.parse().ok().filter(|address| java_address_text(*address) == text)?;
            return Some(Self::Subnet(address, width(address)));
        };
        let (address, bits) = (address.parse().ok()?, bits.parse().ok()?);
        (bits <= width(address)).then_some(Self::Subnet(address, bits))
    }

    pub fn contains(self, address: IpAddr) -> bool {
        match (self, address) {
            (Self::All, _) => true,
            (Self::Subnet(IpAddr::V4(net), bits), IpAddr::V4(address)) => {
                (net.to_bits() ^ address.to_bits()).leading_zeros() >= bits
            }
            (Self::Subnet(IpAddr::V6(net), bits), IpAddr::V6(address)) => {
                (net.to_bits() ^ address.to_bits()).leading_zeros() >= bits
            }
            _ => false,
        }
    }
}

fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { std::net::Ipv4Addr::BITS } else { Ipv6Addr::BITS }
}
