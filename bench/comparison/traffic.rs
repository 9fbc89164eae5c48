//! Compares sides under our own load generator: first the maximum rate of each, then its latency at a fixed rate.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;

use super::Comparison;
use super::counters::{self, Usage};
use super::targets::{Target, Targets};
use crate::environment::Environment;
use crate::kind::Kind;
use crate::load::{BACKLOG_BYTES, Load, Pace, Plan, TurnResult};
use crate::metric::{Figures, Metric, quotients};
use crate::results::Measured;
use crate::suite::{Product, Side};
use crate::traffic::{Backlog, TRANSACTION, Traffic};
use crate::warm_up::WarmUpResult;

/// A broker that resumes catches up on its timers in this time.
const LEAD_IN: Duration = Duration::from_secs(1);
/// A curve has so many points for each nine of a percentile, up to four nines.
const POINTS_PER_NINE: i32 = 8;

struct Runner<'a> {
    env: &'a Environment<'a>,
    load: Load,
    /// The bytes that it may still store, over all replicas.
    room: u64,
    latencies: Option<Histogram<u64>>,
}

pub fn run(targets: &mut Targets, sides: &[Side]) -> Result<Vec<Measured>> {
    let storing = sides.iter().filter(|side| side.product != Product::Bare).count().max(1);
    let (env, room) = (targets.env, targets.env.options.disk_bytes() / storing as u64);
    let mut comparison = Comparison::open(targets, sides, |side, target, measured| {
        let Kind::Traffic(traffic) = &side.kind else { unreachable!("the sides are of one kind") };
        measured.expects_cache = traffic.backlog == Backlog::Cached;
        let mut runner = Runner::open(env, side.product, traffic, target, room)?;
        runner.warm(target, measured).map(|()| runner)
    })?;
    comparison.repeat("flood", |runner| runner.load.traffic.flood, Runner::flood)?;

    let highest = comparison.highest_rate();
    let rate = |traffic: &Traffic| traffic.rate.unwrap_or(highest * traffic.share.unwrap_or_default());
    let is_paced = |runner: &Runner| runner.load.traffic.is_paced();
    comparison.repeat("paced", is_paced, |runner, target, measured| {
        runner.pace(rate(&runner.load.traffic), target, measured)
    })?;

    let points =
        comparison.participants.iter().map(|participant| participant.state.load.traffic.sweep.len()).max().unwrap_or(0);
    for point in 0..points {
        let has_point = |runner: &Runner| point < runner.load.traffic.sweep.len();
        comparison.round(&format!("sweep {}/{points}", point + 1), has_point, |runner, target, measured| {
            runner.sweep(highest * runner.load.traffic.sweep[point], target, measured)
        })?;
    }
    comparison.close(Runner::finish)
}

fn seconds_at(latencies: &Histogram<u64>, quantile: f64) -> f64 {
    latencies.value_at_quantile(quantile) as f64 / 1e9
}

impl<'a> Runner<'a> {
    fn open(env: &'a Environment<'a>, product: Product, traffic: &Traffic, target: &Target, room: u64) -> Result<Self> {
        // A topic with retention holds up to two segments for each partition, and a second's writes.
        let retained = traffic.retention_mb.map_or(0, |megabytes| megabytes * 2_500_000);
        let backlog = u64::from(traffic.has_backlog()) * BACKLOG_BYTES * traffic.replicas as u64;
        let room = room.checked_sub(retained + backlog).context("--disk-gb is too small for this workload")?;
        let (address, secured_listener) =
            (target.endpoint.address, target.endpoint.secured_listener.as_ref().filter(|_| traffic.tls));
        let is_bare = product == Product::Bare;
        let load =
            if is_bare { Load::on_bare(address, traffic) } else { Load::through(address, secured_listener, traffic) }?;
        let room = if is_bare || traffic.retention_mb.is_some() { u64::MAX } else { room };
        Ok(Self { env, load, room, latencies: None })
    }

    /// A turn ends early once it has used a third of the room.
    fn turn(&mut self, plan: Plan, target: &Target) -> Result<(TurnResult, Usage)> {
        let copies = self.load.traffic.replicas as u64;
        let plan = Plan { bytes: self.room / 3 / copies, ..plan };
        let disk = self.env.disk.as_deref();
        let measure = |load: &mut Load| counters::during(&target.endpoint.processes, disk, || load.run(plan));
        let (turn, usage) = self.load.with_share_consumers(measure)?;
        ensure!(turn.acknowledged.records > 0, "no record got through, or --disk-gb is too small");
        self.room = self.room.saturating_sub(turn.acknowledged.bytes * copies);
        Ok((turn, usage))
    }

    /// Runs at the pace of the first trials until its figure stops improving, on at most half of the room.
    ///
    /// A flood is followed by two rounds at the set rate. A side with only a set rate first floods for two rounds,
    /// because the JIT compiler counts calls.
    fn warm(&mut self, target: &Target, measured: &mut Measured) -> Result<()> {
        let (warm_up, spared, start) = (self.env.warm_up(measured.product), self.room / 2, Instant::now());
        let (floods, rate) = (self.load.traffic.flood, self.load.traffic.rate.map(Pace::Rate));
        let pace = rate.filter(|_| !floods).unwrap_or(Pace::Flood);
        if !floods {
            self.turn(Plan::new(Pace::Flood, 2 * warm_up.round), target)?;
        }
        let warm_up_result = warm_up.run(|| {
            let (turn, usage) = self.turn(Plan::new(pace, warm_up.round), target)?;
            let cost = usage.broker_cpu.filter(|_| !floods).unwrap_or(usage.time);
            Ok((self.room > spared).then_some(turn.acknowledged.records as f64 / cost))
        })?;
        if let Some(rate) = rate.filter(|_| floods) {
            self.turn(Plan::new(rate, 2 * warm_up.round), target)?;
        }
        measured.cold |= warm_up_result == WarmUpResult::CutShort;
        measured.add(Figures::from([(Metric::WarmedFor, start.elapsed().as_secs_f64())]));
        Ok(())
    }

    fn flood(&mut self, target: &Target, measured: &mut Measured) -> Result<()> {
        let (turn, usage) = self.turn(Plan::new(Pace::Flood, self.env.options.turn() / 2), target)?;
        let (bytes, records) = (turn.acknowledged.bytes as f64, turn.acknowledged.records as f64);
        let commits = self.load.traffic.transactional.then(|| records / TRANSACTION.iter().sum::<u64>() as f64);
        let other_cpu = usage.broker_cpu.map(|cpu| (usage.machine_cpu - usage.generator_cpu - cpu).max(0.0));
        let (time, cpu) = (Some(usage.time), usage.broker_cpu);
        measured.add(quotients([
            (Metric::BytesPerSecond, Some(bytes), time),
            (Metric::BytesPerCpuSecond, Some(bytes), cpu),
            (Metric::RecordsPerSecond, Some(records), time),
            (Metric::RecordsPerCpuSecond, Some(records), cpu),
            (Metric::CommitsPerSecond, commits, time),
            (Metric::CommitsPerCpuSecond, commits, cpu),
            (Metric::BrokerCpu, cpu, time),
            (Metric::GeneratorCpu, Some(usage.generator_cpu), time),
            (Metric::OtherCpu, other_cpu, time),
            (Metric::DiskBusy, usage.disk_busy, time),
        ]));
        Ok(())
    }

    fn paced_turn(&mut self, rate: f64, target: &Target) -> Result<(TurnResult, Usage)> {
        if let Some(topic) = self.load.backlog_topic().filter(|_| self.load.traffic.backlog == Backlog::Disk) {
            target.evict(topic)?;
        }
        let (turn, usage) =
            self.turn(Plan { lead_in: LEAD_IN, ..Plan::new(Pace::Rate(rate), self.env.options.turn()) }, target)?;
        ensure!(!turn.latencies.is_empty(), "no request fell due in a turn: raise the rate, or --disk-gb");
        Ok((turn, usage))
    }

    fn pace(&mut self, rate: f64, target: &Target, measured: &mut Measured) -> Result<()> {
        let (turn, usage) = self.paced_turn(rate, target)?;
        let (backlog, backlog_time) = turn.backlog.map(|(bytes, time)| (bytes as f64, time.as_secs_f64())).unzip();
        let mut figures = quotients([
            (Metric::CpuPerRecord, usage.broker_cpu, Some(turn.acknowledged.records as f64)),
            (Metric::CpuPerRequest, usage.broker_cpu, Some(turn.requests as f64)),
            (Metric::PacedBrokerCpu, usage.broker_cpu, Some(usage.time)),
            (Metric::PacedGeneratorBusy, Some(turn.busy.as_secs_f64()), Some(usage.time)),
            (Metric::PacedStolen, Some(usage.stolen), Some(usage.time)),
            (Metric::BacklogBytesPerSecond, backlog, backlog_time),
            (Metric::FromDisk, usage.disk_read_bytes, backlog),
        ]);
        let quantiles = [(Metric::P50, 0.5), (Metric::P99, 0.99), (Metric::P999, 0.999), (Metric::P9999, 0.9999)];
        figures.extend(quantiles.map(|(metric, quantile)| (metric, seconds_at(&turn.latencies, quantile))));
        figures.insert(Metric::Rate, rate);
        measured.add(figures);
        measured.overloaded |= turn.overloaded;
        Ok(self.latencies.get_or_insert_with(|| Histogram::new_from(&turn.latencies)).add(&turn.latencies)?)
    }

    /// A rate beyond the side's own highest is not tried.
    fn sweep(&mut self, rate: f64, target: &Target, measured: &mut Measured) -> Result<()> {
        if measured.median(Metric::RecordsPerSecond).is_some_and(|highest| rate <= highest) {
            let (turn, _) = self.paced_turn(rate, target)?;
            measured.sweep.extend((!turn.overloaded).then(|| (rate, seconds_at(&turn.latencies, 0.99))));
        }
        Ok(())
    }

    fn finish(self, target: &Target, measured: &mut Measured) -> Result<()> {
        self.load.audit()?;
        if let Some(latencies) = &self.latencies {
            let quantile = |point| 1.0 - 0.1_f64.powf(f64::from(point) / f64::from(POINTS_PER_NINE));
            let quantiles = (1..=4 * POINTS_PER_NINE).map(quantile);
            measured.quantiles = quantiles.map(|quantile| (quantile, seconds_at(latencies, quantile))).collect();
        }
        if !self.load.traffic.sweep.is_empty() && !measured.overloaded {
            let main = measured.median(Metric::Rate).zip(measured.median(Metric::P99));
            measured.sweep.extend(main);
            measured.sweep.sort_by(|one, other| one.0.total_cmp(&other.0));
        }
        let peaks = target.endpoint.processes.iter().map(|process| process.peak_resident_bytes());
        let peak = peaks.collect::<Result<Vec<_>>>()?.into_iter().max();
        measured.add(peak.map(|peak| (Metric::PeakResident, peak as f64)).into_iter().collect());
        target.clear(|| self.load.delete())
    }
}
