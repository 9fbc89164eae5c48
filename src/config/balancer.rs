//! The balancer's settings. All are dynamic, and each broker sends its own to the controller with its load.

use std::time::Duration;

use super::ConfigLayers;
use super::report::ConfigError;
use super::settings::{INT_MAX, Settings, boolean};

const CORES: &str = "balancer.cores.enable";
const NODES: &str = "balancer.nodes.enable";
const LOG_DIRS: &str = "balancer.log.dirs.enable";
const INTERVAL: &str = "balancer.interval.ms";
const MIN_LOAD: &str = "balancer.min.load.bytes";
const RATE: &str = "balancer.throttled.rate";
pub const BALANCER_INTERVAL_MS_MIN: i64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BalancerConfig {
    pub balances_cores: bool,
    pub balances_nodes: bool,
    pub balances_log_dirs: bool,
    pub interval: Duration,
    /// Nothing moves off a core with less load than this, or off a node with less per core.
    pub min_load: u64,
    /// The bytes per second that a node sends, and receives, for moves between nodes, and copies between its log dirs.
    pub rate: u64,
}

impl BalancerConfig {
    pub(super) fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let interval = settings.number(INTERVAL, BALANCER_INTERVAL_MS_MIN..=INT_MAX)?;
        Ok(Self {
            balances_cores: settings.parsed(CORES, boolean)?.unwrap_or(true),
            balances_nodes: settings.parsed(NODES, boolean)?.unwrap_or(false),
            balances_log_dirs: settings.parsed(LOG_DIRS, boolean)?.unwrap_or(false),
            interval: Duration::from_millis(interval.unwrap_or(10_000)),
            min_load: settings.number(MIN_LOAD, 0..=i64::MAX)?.unwrap_or(5_000_000),
            rate: settings.number(RATE, 1..=i64::MAX)?.unwrap_or(50_000_000),
        })
    }
}

impl ConfigLayers<'_> {
    pub fn balancer(&self) -> BalancerConfig {
        let file = self.file.balancer;
        let flag = |key| boolean(self.dynamic_value(key)?).ok();
        let number = |key| self.dynamic_value(key)?.parse().ok();
        BalancerConfig {
            balances_cores: flag(CORES).unwrap_or(file.balances_cores),
            balances_nodes: flag(NODES).unwrap_or(file.balances_nodes),
            balances_log_dirs: flag(LOG_DIRS).unwrap_or(file.balances_log_dirs),
            interval: number(INTERVAL).map_or(file.interval, Duration::from_millis),
            min_load: number(MIN_LOAD).unwrap_or(file.min_load),
            rate: number(RATE).unwrap_or(file.rate),
        }
    }
}
