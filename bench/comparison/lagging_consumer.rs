//! What consumers cost that read well behind the producers. The two alternate, and only the reading is measured.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::Comparison;
use super::counters::{self, Usage};
use super::targets::{Target, Targets};
use crate::kind::Kind;
use crate::load::{Load, Plan};
use crate::metric::{Figures, Metric, quotients};
use crate::results::Measured;
use crate::suite::Side;
use crate::traffic::{GB, MB, Traffic};

/// A turn reads at least this much.
const READ_BYTES_MIN: u64 = GB;

/// In bytes.
#[derive(Clone, Copy)]
struct Steps {
    lag: u64,
    step: u64,
}

pub fn run(targets: &mut Targets, sides: &[Side]) -> Result<Vec<Measured>> {
    let options = targets.env.options;
    let mut comparison = Comparison::open(targets, sides, |side, target, measured| {
        let Kind::LaggingConsumer { lag_mb, step_mb } = side.kind else { unreachable!("the sides are of one kind") };
        let (steps, start) = (Steps { lag: u64::from(lag_mb) * MB, step: u64::from(step_mb) * MB }, Instant::now());
        let stored = (steps.lag + steps.count() * steps.step) * sides.len() as u64;
        ensure!(stored <= options.disk_bytes(), "--disk-gb is too small for this workload");
        if !options.cold {
            steps.measure(target)?;
        }
        measured.add(Figures::from([(Metric::WarmedFor, start.elapsed().as_secs_f64())]));
        measured.expects_cache = true;
        Ok(steps)
    })?;
    comparison.repeat("turn", |_| true, |steps, target, measured| steps.measure(target).map(|it| measured.add(it)))?;
    comparison.close(|_, _, _| Ok(()))
}

impl Steps {
    fn count(self) -> u64 {
        READ_BYTES_MIN.div_ceil(self.step)
    }

    /// Each turn has a new topic, so that no byte is read twice.
    fn measure(self, target: &Target) -> Result<Figures> {
        let mut load = Load::new(target.endpoint.address, &Traffic::bulk())?;
        let (mut consumers, mut written, mut usages) = (load.open_backlog(None)?, 0, Vec::new());
        for read in (1..=self.count()).map(|count| count * self.step) {
            written += load.run(Plan::filling((read + self.lag).saturating_sub(written)))?.acknowledged.bytes;
            usages.push(counters::during(&target.endpoint.processes, None, || consumers.read_until(read))?.1);
        }
        load.audit()?;
        load.delete()?;
        target.await_deletion()?;
        let sum = |of: fn(&Usage) -> Option<f64>| usages.iter().map(of).sum::<Option<f64>>();
        let (bytes, time, cpu) =
            (Some(consumers.bytes_read() as f64), sum(|it| Some(it.time)), sum(|it| it.broker_cpu));
        Ok(quotients([
            (Metric::BytesPerSecond, bytes, time),
            (Metric::BytesPerCpuSecond, bytes, cpu),
            (Metric::BrokerCpu, cpu, time),
            (Metric::GeneratorCpu, sum(|it| Some(it.generator_cpu)), time),
            (Metric::FromDisk, sum(|it| it.disk_read_bytes), bytes),
        ]))
    }
}
