//! The quota window, and the connection limits. `docs/quotas.md` explains them.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use super::ListenerConfig;
use super::dynamic::split_listener;
use super::report::ConfigError;
use super::settings::{INT_MAX, Settings, items, number};

pub(super) const CONNECTIONS: &str = "max.connections";
pub(super) const CREATION_RATE: &str = "max.connection.creation.rate";
pub(super) const PER_ADDRESS: &str = "max.connections.per.ip";
pub(super) const OVERRIDES: &str = "max.connections.per.ip.overrides";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuotaConfig {
    pub windows: u32,
    pub window: Duration,
    pub mutation_windows: u32,
    pub mutation_window: Duration,
}

impl QuotaConfig {
    pub(super) fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let mut take = |key, default| settings.number::<u32>(key, 1..=INT_MAX).map(|given| given.unwrap_or(default));
        Ok(Self {
            windows: take("quota.window.num", 11)?,
            window: Duration::from_secs(take("quota.window.size.seconds", 1)?.into()),
            mutation_windows: take("controller.quota.window.num", 11)?,
            mutation_window: Duration::from_secs(take("controller.quota.window.size.seconds", 1)?.into()),
        })
    }

    /// How far a client may get ahead of its rate. As in Kafka, the last window is still filling, and does not count.
    pub fn burst(self) -> Duration {
        self.window.saturating_mul((self.windows - 1).max(1))
    }

    /// The same for `controller_mutation_rate`, for which Kafka counts every window (KIP-599).
    pub fn mutation_burst(self) -> Duration {
        self.mutation_window.saturating_mul(self.mutation_windows)
    }
}

/// The limits of the whole node, or of one listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenerLimits {
    pub connections: usize,
    pub creation_rate: u32,
}

impl Default for ListenerLimits {
    fn default() -> Self {
        Self { connections: INT_MAX as usize, creation_rate: INT_MAX as u32 }
    }
}

impl ListenerLimits {
    /// New connections per second. As in Kafka, 0 still admits one each second.
    pub fn rate(self) -> Option<f64> {
        (self.creation_rate < INT_MAX as u32).then(|| self.creation_rate.max(1).into())
    }
}

/// The connection limits of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionLimits {
    pub node: ListenerLimits,
    /// By the listener's name.
    listeners: BTreeMap<String, ListenerLimits>,
    pub per_address: usize,
    overrides: Vec<(String, usize)>,
    /// The addresses of `overrides`, as of the last [`Self::resolve`].
    resolved: BTreeMap<IpAddr, usize>,
}

impl ConnectionLimits {
    pub(super) fn take(settings: &mut Settings, listeners: &[ListenerConfig]) -> Result<Self, ConfigError> {
        let (node, overrides, resolved) = Default::default();
        let mut limits = Self { node, listeners: BTreeMap::new(), per_address: INT_MAX as usize, overrides, resolved };
        settings.parsed(OVERRIDES, |text| limits.set(OVERRIDES, text).and_then(|()| limits.resolve()))?;
        settings.parsed(PER_ADDRESS, |text| limits.set(PER_ADDRESS, text).and_then(|()| limits.check()))?;
        for key in [CONNECTIONS, CREATION_RATE] {
            settings.parsed(key, |text| limits.set(key, text))?;
            for listener in listeners {
                if let Some(given) = settings.take_for_listener(&listener.name, key)? {
                    given.parse(|text| limits.set(&given.key, text))?;
                }
            }
        }
        Ok(limits)
    }

    /// Ignores a key that is not about connection limits.
    pub(super) fn set(&mut self, key: &str, text: &str) -> Result<(), String> {
        let (listener, key) = split_listener(key);
        let limits = match listener.filter(|_| key == CONNECTIONS || key == CREATION_RATE) {
            Some(listener) => self.listeners.entry(listener.to_ascii_uppercase()).or_default(),
            None => &mut self.node,
        };
        match key {
            CONNECTIONS => limits.connections = number(text, 0..=INT_MAX)?,
            CREATION_RATE => limits.creation_rate = number(text, 0..=INT_MAX)?,
            PER_ADDRESS => self.per_address = number(text, 0..=INT_MAX)?,
            OVERRIDES => self.overrides = items(text).map(parse_override).collect::<Result<_, _>>()?,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let admits_any = self.per_address > 0 || !self.overrides.is_empty();
        admits_any.then_some(()).ok_or_else(|| format!("nobody could connect without {OVERRIDES}"))
    }

    /// Looks up the hosts of the overrides, which blocks. A name stands for all its addresses. After an error, the
    /// hosts that were found apply.
    pub fn resolve(&mut self) -> Result<(), String> {
        let mut result = Ok(());
        self.resolved.clear();
        for (host, limit) in &self.overrides {
            match (host.as_str(), 0).to_socket_addrs() {
                Ok(addresses) => self.resolved.extend(addresses.map(|it| (it.ip().to_canonical(), *limit))),
                Err(cause) => result = Err(format!("cannot look up {host}: {cause}")),
            }
        }
        result
    }

    pub fn of_address(&self, address: IpAddr) -> usize {
        self.resolved.get(&address.to_canonical()).copied().unwrap_or(self.per_address)
    }

    pub fn of_listener(&self, listener: &str) -> ListenerLimits {
        self.listeners.get(listener).copied().unwrap_or_default()
    }
}

fn parse_override(item: &str) -> Result<(String, usize), String> {
    let (host, limit) = item.rsplit_once(':').ok_or("expected host:count with commas, as in 10.0.0.7:200")?;
    Ok((host.trim().trim_matches(['[', ']']).into(), number(limit, 0..=INT_MAX)?))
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
