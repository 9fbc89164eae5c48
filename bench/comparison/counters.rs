//! What the broker, the generator, the rest of the machine and the disk did during a turn.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::process::{CpuTimes, Process};

/// Times are in seconds. A value is `None` where the kernel does not report it.
#[derive(Clone, Copy)]
pub struct Usage {
    pub time: f64,
    pub broker_cpu: Option<f64>,
    pub generator_cpu: f64,
    pub machine_cpu: f64,
    /// For the average CPU.
    pub stolen: f64,
    pub disk_busy: Option<f64>,
    pub disk_read_bytes: Option<f64>,
}

pub fn during<T>(nodes: &[Process], disk: Option<&Path>, act: impl FnOnce() -> Result<T>) -> Result<(T, Usage)> {
    let start = Instant::now();
    let before = so_far(start, nodes, disk)?;
    let result = act()?;
    let after = so_far(start, nodes, disk)?;
    let rise = |of: fn(&Usage) -> Option<f64>| Some(of(&after)? - of(&before)?);
    let usage = Usage {
        time: after.time - before.time,
        broker_cpu: rise(|usage| usage.broker_cpu),
        generator_cpu: after.generator_cpu - before.generator_cpu,
        machine_cpu: after.machine_cpu - before.machine_cpu,
        stolen: after.stolen - before.stolen,
        disk_busy: rise(|usage| usage.disk_busy),
        disk_read_bytes: rise(|usage| usage.disk_read_bytes),
    };
    Ok((result, usage))
}

fn so_far(start: Instant, nodes: &[Process], disk: Option<&Path>) -> Result<Usage> {
    /// The place of `io_ticks` among a block device's statistics.
    const BUSY_MILLIS: usize = 9;
    let (CpuTimes { cpus, idle, stolen }, time) = (CpuTimes::read()?, start.elapsed().as_secs_f64());
    let nodes = Some(nodes).filter(|nodes| !nodes.is_empty());
    let broker_cpu = nodes.map(|nodes| nodes.iter().map(|node| node.cpu_time()).sum::<Result<Duration>>());
    let disk = disk.and_then(|device| fs::read_to_string(device.join("stat")).ok());
    let disk_millis = disk.and_then(|stat| stat.split_whitespace().nth(BUSY_MILLIS)?.parse::<f64>().ok());
    Ok(Usage {
        time,
        broker_cpu: broker_cpu.transpose()?.map(|cpu| cpu.as_secs_f64()),
        generator_cpu: Process::this().cpu_time()?.as_secs_f64(),
        machine_cpu: cpus as f64 * time - idle,
        stolen: stolen / cpus as f64,
        disk_busy: disk_millis.map(|millis| millis / 1e3),
        disk_read_bytes: nodes.and_then(|nodes| nodes.iter().map(|it| Some(it.disk_read_bytes().ok()? as f64)).sum()),
    })
}
