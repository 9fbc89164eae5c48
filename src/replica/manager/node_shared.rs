//! The mutable state that the shards of a node share. It is created anew at each startup.

use std::sync::Arc;

use super::log_dir_balancer::LogDirLoads;
use super::log_dir_moves::WantedDirs;
use super::moves::Handovers;
use super::throttle::ReplicationThrottle;
use crate::config::Loggers;
use crate::host::LogDirHealth;
use crate::security::quota::{ConnectionLimiter, NodeUsage};
use crate::storage::PartitionOwners;

#[derive(Clone)]
pub struct NodeShared {
    pub(super) owners: PartitionOwners,
    pub log_dirs: LogDirHealth,
    pub(super) wanted_dirs: WantedDirs,
    pub(super) log_dir_loads: LogDirLoads,
    pub(super) handovers: Handovers,
    pub(super) throttle: Arc<ReplicationThrottle>,
    pub quota_usage: Arc<NodeUsage>,
    pub admissions: Arc<ConnectionLimiter>,
    pub loggers: Arc<Loggers>,
}

impl NodeShared {
    pub fn new(owners: PartitionOwners, log_dirs: LogDirHealth, loggers: Arc<Loggers>) -> Self {
        Self {
            owners,
            log_dirs,
            wanted_dirs: WantedDirs::default(),
            log_dir_loads: LogDirLoads::default(),
            handovers: Handovers::default(),
            throttle: Arc::default(),
            quota_usage: Arc::default(),
            admissions: Arc::default(),
            loggers,
        }
    }
}
