//! The quota window, and the connection limits. `docs/quotas.md` explains them.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use super::report::ConfigError;
use super::settings::{INT_MAX, Settings, items, number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuotaConfig {
    pub windows: u32,
    pub window: Duration,
}

impl QuotaConfig {
    pub(super) fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        Ok(Self {
            windows: settings.number("quota.window.num", 1..=INT_MAX)?.unwrap_or(11),
            window: Duration::from_secs(settings.number("quota.window.size.seconds", 1..=INT_MAX)?.unwrap_or(1)),
        })
    }

    /// How far a client may get ahead of its rate. As in Kafka, the last window is still filling, and does not count.
    pub fn burst(self) -> Duration {
        self.window.saturating_mul((self.windows - 1).max(1))
    }
}

/// The connection limits of the whole node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionLimits {
    pub node: usize,
    pub per_address: usize,
    overrides: BTreeMap<IpAddr, usize>,
}

impl ConnectionLimits {
    pub(super) fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let overrides = settings.parsed("max.connections.per.ip.overrides", parse_overrides)?.unwrap_or_default();
        let per_address = settings.parsed("max.connections.per.ip", |text| match number(text, 0..=INT_MAX)? {
            0 if overrides.is_empty() => Err("nobody could connect without max.connections.per.ip.overrides".into()),
            limit => Ok(limit),
        })?;
        let node = settings.number("max.connections", 0..=INT_MAX)?.unwrap_or(INT_MAX as usize);
        Ok(Self { node, per_address: per_address.unwrap_or(INT_MAX as usize), overrides })
    }

    pub fn of_address(&self, address: IpAddr) -> usize {
        self.overrides.get(&address.to_canonical()).copied().unwrap_or(self.per_address)
    }
}

/// A host name is resolved now, and stands for all its addresses.
fn parse_overrides(text: &str) -> Result<BTreeMap<IpAddr, usize>, String> {
    let mut overrides = BTreeMap::new();
    for item in items(text) {
        let (host, limit) = item.rsplit_once(':').ok_or("expected host:count with commas, as in 10.0.0.7:200")?;
        let (host, limit) = (host.trim().trim_matches(['[', ']']), number::<usize>(limit, 0..=INT_MAX)?);
        let addresses = (host, 0).to_socket_addrs().map_err(|cause| format!("cannot look up {host}: {cause}"))?;
        overrides.extend(addresses.map(|address| (address.ip().to_canonical(), limit)));
    }
    Ok(overrides)
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    fn limit_of(address: &str, per_address: &str, overrides: &str) -> Result<usize, String> {
        let settings =
            [format!("max.connections.per.ip={per_address}"), format!("max.connections.per.ip.overrides={overrides}")];
        let (config, _) = Config::load(None, &settings).map_err(|error| error.to_string())?;
        Ok(config.connections.of_address(address.parse().unwrap()))
    }

    #[test]
    fn an_override_names_an_address_of_either_family() {
        let overrides = "10.0.0.7:200, [fd00::1]:3,fd00::2:4";
        let addresses = ["10.0.0.7", "::ffff:10.0.0.7", "fd00::1", "fd00::2", "10.0.0.8"];
        assert_eq!(addresses.map(|address| limit_of(address, "0", overrides).unwrap()), [200, 200, 3, 4, 0]);
    }

    #[test]
    fn invalid_limits_fail_startup() {
        assert!(limit_of("::1", "0", "").unwrap_err().contains("nobody could connect"));
        assert!(limit_of("::1", "1", "10.0.0.7").unwrap_err().contains("host:count"));
        assert!(limit_of("::1", "1", "10.0.0.7:-1").unwrap_err().contains("whole number"));
    }
}
