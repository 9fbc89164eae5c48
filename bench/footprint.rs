//! What a broker or a cluster costs when it does nothing, and how fast it starts.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::broker::Broker;
use super::broker::cluster::Cluster;
use super::load::{Load, Pace, Plan};
use super::metric::{Figures, Metric};
use super::process::Process;
use super::traffic::{NODES, Traffic};

/// Startup or a write leaves background work. That is over when the broker has used little CPU for this long, which is
/// longer than ringmill waits before it slowly drains its journal.
const SETTLING: Duration = Duration::from_secs(10);
const SETTLED_CPU: f64 = 0.05;
const SETTLING_MAX: Duration = Duration::from_secs(120);
const CLUSTER_SETTLING_MAX: Duration = Duration::from_secs(60);
const WATCHING: Duration = Duration::from_secs(5);
const PARTITIONS_PER_TOPIC: usize = 250;

/// The share of a CPU that the busiest of the nodes uses in the next `time`.
fn cpu_share(nodes: &[Process], time: Duration) -> Result<f64> {
    let cpu_times = || nodes.iter().map(|node| node.cpu_time()).collect::<Result<Vec<_>>>();
    let (start, before) = (Instant::now(), cpu_times()?);
    thread::sleep(time);
    let most = cpu_times()?.into_iter().zip(before).map(|(after, before)| after - before).max();
    Ok(most.unwrap_or_default().div_duration_f64(start.elapsed()))
}

/// The busiest node's share of a CPU and the largest one's resident bytes, once they have settled.
fn at_rest(nodes: &[Process], settling_max: Duration) -> Result<(f64, f64)> {
    let start = Instant::now();
    while cpu_share(nodes, SETTLING)? > SETTLED_CPU && start.elapsed() < settling_max {}
    let cpu = cpu_share(nodes, WATCHING)?;
    let resident = nodes.iter().try_fold(0, |most, node| node.resident_bytes().map(|bytes| bytes.max(most)))?;
    Ok((cpu, resident as f64))
}

pub fn idle(broker: &Broker) -> Result<Figures> {
    let (cpu, resident) = at_rest(&[broker.process()], SETTLING_MAX)?;
    let ready_after = broker.ready_after.as_secs_f64();
    Ok(Figures::from([(Metric::BrokerCpu, cpu), (Metric::Resident, resident), (Metric::Ready, ready_after)]))
}

/// The kill follows the last acknowledgement at once. The broker is ready when it serves every partition.
pub fn recovery(broker: &mut Broker, bytes: u64) -> Result<Figures> {
    let mut load = Load::new(broker.endpoint().address, &Traffic::bulk())?;
    load.run(Plan::filling(bytes))?;
    broker.crash()?;
    let ready_after = broker.time_until(|| load.end_offsets().map(drop))?;
    load.audit()?;
    Ok(Figures::from([(Metric::Ready, ready_after.as_secs_f64())]))
}

pub fn partitions(broker: &Broker, count: usize) -> Result<Figures> {
    populate(broker.endpoint().address, count, 1)?;
    idle(broker)
}

/// The replicas must still be in sync afterwards, so that a cluster cannot pass by dropping them from the ISR.
pub fn replicated_partitions(cluster: &Cluster, count: usize) -> Result<Figures> {
    let endpoint = cluster.endpoint();
    populate(endpoint.address, count, NODES)?;
    let (cpu, resident) = at_rest(&endpoint.processes, CLUSTER_SETTLING_MAX)?;
    cluster.check_in_sync()?;
    Ok(Figures::from([(Metric::BusiestNodeCpu, cpu), (Metric::Resident, resident)]))
}

/// Each partition gets a record, so that a broker cannot pass by putting off its work.
fn populate(address: SocketAddr, count: usize, replicas: usize) -> Result<()> {
    let partitions = PARTITIONS_PER_TOPIC;
    let traffic = Traffic { partitions, batches: partitions, replicas, ..Traffic::default() };
    for _ in 0..count.div_ceil(partitions) {
        let mut load = Load::new(address, &traffic)?;
        let written = load.run(Plan::new(Pace::Once, Duration::ZERO))?.acknowledged.records;
        ensure!(written == partitions as u64, "{written} of {partitions} partitions got a record");
        load.audit()?;
    }
    Ok(())
}
