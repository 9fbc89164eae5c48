//! What a broker costs when it does nothing, and how fast it starts.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::broker::Broker;
use super::figures::{Figures, Metric};
use super::load::{Limit, Load};
use super::workload::{BULK, Shape, Traffic};

/// A start or a write leaves work behind. That is over when the broker has used little CPU for this long, which is longer
/// than ringmill waits before it drains its journal.
const SETTLING: Duration = Duration::from_secs(6);
const SETTLED_CPU: f64 = 0.05;
const SETTLING_MAX: Duration = Duration::from_secs(120);
const WATCHING: Duration = Duration::from_secs(5);
const PARTITIONS_PER_TOPIC: usize = 250;

/// The share of a CPU that the broker uses in the next `time`.
fn cpu_share(broker: &Broker, time: Duration) -> Result<f64> {
    let (start, before) = (Instant::now(), broker.process().cpu_time()?);
    thread::sleep(time);
    Ok((broker.process().cpu_time()? - before).div_duration_f64(start.elapsed()))
}

pub fn idle(broker: &Broker) -> Result<Figures> {
    let start = Instant::now();
    while cpu_share(broker, SETTLING)? > SETTLED_CPU && start.elapsed() < SETTLING_MAX {}
    Ok(Figures::from([
        (Metric::BrokerCpu, cpu_share(broker, WATCHING)?),
        (Metric::Resident, broker.process().resident_bytes()? as f64),
        (Metric::Ready, broker.ready_after.as_secs_f64()),
    ]))
}

/// The kill follows the last acknowledgement at once. The broker is ready when it serves every partition.
pub fn recovery(broker: &mut Broker, bytes: u64) -> Result<Figures> {
    let mut load = Load::new(broker.endpoint().address, Traffic::flood(BULK), &[])?;
    load.run(Limit::bytes(bytes))?;
    broker.crash()?;
    let ready_after = broker.time_until(|| load.end_offsets().map(drop))?;
    load.audit()?;
    Ok(Figures::from([(Metric::Ready, ready_after.as_secs_f64())]))
}

/// Each partition gets a record first, so that a broker cannot pass by putting off its work.
pub fn partitions(broker: &Broker, count: usize) -> Result<Figures> {
    let partitions = PARTITIONS_PER_TOPIC;
    let shape = Shape { partitions, connections: 1, batches: partitions, records: 1, value_bytes: 200 };
    for _ in 0..count.div_ceil(partitions) {
        let mut load = Load::new(broker.endpoint().address, Traffic::flood(shape), &[])?;
        load.run(Limit::bytes(1))?;
        load.audit()?;
    }
    idle(broker)
}
