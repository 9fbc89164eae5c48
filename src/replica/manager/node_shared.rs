//! The mutable state that the shards of a node share. It is created anew at each startup.

use std::sync::Arc;

use super::throttle::ReplicationThrottle;
use crate::config::Loggers;
use crate::security::quota::{ConnectionLimiter, NodeUsage};
use crate::storage::PartitionOwners;

#[derive(Clone)]
pub struct NodeShared {
    pub(super) owners: PartitionOwners,
    pub(super) throttle: Arc<ReplicationThrottle>,
    pub quota_usage: Arc<NodeUsage>,
    pub admissions: Arc<ConnectionLimiter>,
    pub loggers: Arc<Loggers>,
}

impl NodeShared {
    pub fn new(cores: u16, loggers: Arc<Loggers>) -> Self {
        Self {
            owners: PartitionOwners::new(cores),
            throttle: Arc::default(),
            quota_usage: Arc::default(),
            admissions: Arc::default(),
            loggers,
        }
    }
}
