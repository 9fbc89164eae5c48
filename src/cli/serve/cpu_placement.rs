//! Chooses the CPUs of a node's cores, and how many cores it has by default.

use crate::cli::tuning::System;
use crate::config::Config;
use crate::runtime;

/// Each broker costs clients a connection, and librdkafka a thread, so more cores than this must be set explicitly.
const DEFAULT_CORES_MAX: usize = 8;

/// Shard k runs on the k-th entry of `cpus`.
pub struct CpuPlacement {
    pub cpus: Vec<usize>,
    pub default_cores: u16,
}

impl CpuPlacement {
    pub fn of(config: &Config, system: &System) -> anyhow::Result<Self> {
        let Some(cpus) = config.cpu_list.clone() else {
            let (cpus, physical) = system.physical_first(&runtime::usable_cpus());
            return Ok(Self::within_quota(
                cpus,
                physical,
                runtime::cpu_quota(),
                config.node_id.0.unsigned_abs() as usize,
            ));
        };
        if let Some(cpu) = cpus.iter().find(|&&cpu| !runtime::can_run_on(cpu)) {
            anyhow::bail!("cpu.list names CPU {cpu}, which is offline or outside this process's cpuset; name others");
        }
        Ok(Self { default_cores: cpus.len() as u16, cpus })
    }

    /// The first `physical` of `cpus` are on different physical cores. Containers with a quota all see the same CPUs,
    /// so the node id chooses among them, or else every node on a machine would use the first ones.
    fn within_quota(mut cpus: Vec<usize>, physical: usize, quota: usize, node: usize) -> Self {
        let cores = physical.min(quota).min(DEFAULT_CORES_MAX);
        if quota < physical {
            cpus[..physical].rotate_left(node * cores % physical);
        }
        Self { cpus, default_cores: cores as u16 }
    }
}

#[test]
fn a_quota_limits_the_cores_and_spreads_the_nodes() {
    let used = |physical, quota, node| {
        let placement = CpuPlacement::within_quota((0..2 * physical).collect(), physical, quota, node);
        placement.cpus[..placement.default_cores.into()].to_vec()
    };
    assert_eq!([used(6, 2, 1), used(6, 2, 2), used(6, 2, 3)], [[2, 3], [4, 5], [0, 1]]);
    assert_eq!(used(2, 4, 1), [0, 1]);
    assert_eq!(used(16, 32, 1), Vec::from_iter(0..8));
}
