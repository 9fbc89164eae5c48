//! What a broker costs when it does nothing, and how fast it starts.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::broker::Broker;
use super::figures::{Figures, Metric};
use super::load::{Limit, Load};
use super::workload::{BULK, Shape, Traffic};

/// Lets the work that a start or a write leaves behind come to its end.
const SETTLING: Duration = Duration::from_secs(3);
const WATCHING: Duration = Duration::from_secs(5);
const PARTITIONS_PER_TOPIC: usize = 250;

pub fn idle(broker: &Broker) -> Result<Figures> {
    thread::sleep(SETTLING);
    let process = broker.process();
    let (start, cpu_before) = (Instant::now(), process.cpu_time()?);
    thread::sleep(WATCHING);
    Ok(Figures::from([
        (Metric::BrokerCpu, (process.cpu_time()? - cpu_before).div_duration_f64(start.elapsed())),
        (Metric::Resident, process.resident_bytes()? as f64),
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
