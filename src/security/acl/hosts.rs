//! The addresses that the host of an ACL stands for.

use std::net::{IpAddr, Ipv6Addr};

use super::WILDCARD;
use crate::security::as_java_writes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hosts {
    All,
    /// The addresses that share this many leading bits with this one.
    Subnet(IpAddr, u32),
    /// Kafka stores any text, and looks up no name.
    None,
}

impl Hosts {
    pub fn parse(text: &str) -> Self {
        if text == WILDCARD { Self::All } else { Self::subnet(text).unwrap_or(Self::None) }
    }

    /// A deny applies to its address in any spelling, so that none is stored to no effect.
    pub fn parse_denied(text: &str) -> Self {
        let address =
            text.trim().trim_start_matches('[').trim_end_matches(']').parse().map(|it: IpAddr| it.to_canonical());
        address.map_or_else(|_| Self::parse(text), |address| Self::Subnet(address, width(address)))
    }

    fn subnet(text: &str) -> Option<Self> {
        let Some((address, bits)) = text.split_once('/') else {
            // Kafka compares texts, so an ACL in any other spelling has never applied to anybody.
            let address = text.parse().ok().filter(|address| as_java_writes(*address) == text)?;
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
