//! Warming one running broker or cluster and measuring it under traffic, within a budget of disk.

use std::slice;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::broker::Endpoint;
use super::figures::{Figures, Metric};
use super::load::{Limit, Load, Work};
use super::process::{self, Process};
use super::warming::{Warming, Warmth};
use super::workload::{self, BACKLOG_WRITTEN, Pattern, RETAINED_BYTES, TRANSACTION, Traffic};

pub struct Session {
    endpoint: Endpoint,
    /// The bytes that may still be stored, over all replicas.
    room: u64,
}

impl Session {
    pub fn new(endpoint: Endpoint, room: u64) -> Self {
        Self { endpoint, room }
    }

    pub fn room(&self) -> u64 {
        self.room
    }

    pub fn load(&mut self, traffic: Traffic) -> Result<Load> {
        let (mut settings, mut reserved) = (Vec::new(), 0);
        if traffic.synced {
            settings.push(("flush.messages", "1".to_owned()));
        }
        if traffic.retention {
            settings.extend(workload::retention(traffic.shape.partitions * traffic.replicas));
            reserved = RETAINED_BYTES;
        } else if traffic.pattern == Pattern::Backlog {
            reserved = BACKLOG_WRITTEN;
        }
        self.room = self.room.checked_sub(reserved).context("too little of --disk-gb is left")?;
        Load::through(self.endpoint.address, self.endpoint.door.as_ref(), traffic, &settings)
    }

    /// Runs a load for `time`, or until only `spared` bytes of the room are left.
    pub fn run(&mut self, load: &mut Load, time: Duration, spared: u64) -> Result<Work> {
        let grows = load.traffic.pattern != Pattern::Backlog && !load.traffic.retention;
        let copies = load.traffic.replicas as u64;
        let bytes = if grows { self.room.saturating_sub(spared).div_ceil(copies) } else { u64::MAX };
        let work = load.run(Limit { time, bytes })?;
        self.room = self.room.saturating_sub(if grows { work.bytes * copies } else { 0 });
        Ok(work)
    }

    /// Runs the loads in turns until they stop improving, on at most half of the room. Returns how it ended, and when.
    pub fn warm(&mut self, loads: &mut [Load], warming: Warming) -> Result<(Warmth, Duration)> {
        let (start, spared, count) = (Instant::now(), self.room / 2, loads.len() as u32);
        let mut scores = Vec::new();
        loop {
            let mut product = 1.0;
            for load in &mut *loads {
                let turn = Instant::now();
                let rate = self.run(load, warming.round / count, spared)?.records as f64 / turn.elapsed().as_secs_f64();
                product *= load.latency(0.9).map_or(rate, f64::recip);
            }
            if spared > 0 && self.room <= spared {
                return Ok((Warmth::Cut, start.elapsed()));
            }
            scores.push(product.powf(f64::from(count).recip()));
            if let Some(warmth) = warming.verdict(start.elapsed(), &scores) {
                return Ok((warmth, start.elapsed()));
            }
        }
    }

    /// Warms a load, measures it, and checks that nothing acknowledged is missing.
    pub fn measure(&mut self, load: &mut Load, warming: Warming, time: Duration) -> Result<(Figures, Warmth)> {
        let (warmth, warmed_for) = self.warm(slice::from_mut(load), warming)?;
        let before = self.counters()?;
        let work = self.run(load, time, 0)?;
        let after = self.counters()?;
        ensure!(work.records > 0, "no record got through");
        load.audit()?;

        let mut figures = rates(work, &before, &after);
        if load.traffic.transactional {
            count_commits(&mut figures);
        }
        figures.insert(Metric::WarmedFor, warmed_for.as_secs_f64());
        for (metric, quantile) in [(Metric::P50, 0.5), (Metric::P99, 0.99), (Metric::P999, 0.999)] {
            figures.extend(load.latency(quantile).map(|latency| (metric, latency)));
        }
        let peaks = self.endpoint.processes.iter().map(|process| process.peak_resident_bytes());
        let peak = peaks.collect::<Result<Vec<_>>>()?.into_iter().max();
        figures.extend(peak.map(|peak| (Metric::PeakResident, peak as f64)));
        Ok((figures, warmth))
    }

    fn counters(&self) -> Result<Counters> {
        let (cpus, idle_seconds) = process::idleness()?;
        let nodes = Some(&self.endpoint.processes).filter(|nodes| !nodes.is_empty());
        Ok(Counters {
            cpus,
            idle_seconds,
            // Some kernels do not count this, and none tells it of another user's process.
            disk_read: nodes.and_then(|nodes| nodes.iter().map(|node| node.disk_read_bytes().ok()).sum()),
            broker_cpu: nodes.map(|nodes| nodes.iter().map(|node| node.cpu_time()).sum()).transpose()?,
            generator_cpu: Process::this().cpu_time()?,
            at: Instant::now(),
        })
    }
}

struct Counters {
    cpus: usize,
    idle_seconds: f64,
    disk_read: Option<u64>,
    broker_cpu: Option<Duration>,
    generator_cpu: Duration,
    at: Instant,
}

fn count_commits(figures: &mut Figures) {
    let each = TRANSACTION.iter().sum::<u64>() as f64;
    for (records, commits) in [
        (Metric::RecordsPerSecond, Metric::CommitsPerSecond),
        (Metric::RecordsPerCpuSecond, Metric::CommitsPerCpuSecond),
    ] {
        figures.extend(figures.get(&records).map(|records| (commits, records / each)));
    }
}

fn rates(work: Work, before: &Counters, after: &Counters) -> Figures {
    let (bytes, records, seconds) = (work.bytes as f64, work.records as f64, (after.at - before.at).as_secs_f64());
    let busy = after.cpus as f64 - (after.idle_seconds - before.idle_seconds) / seconds;
    let generator = (after.generator_cpu - before.generator_cpu).as_secs_f64() / seconds;
    let mut figures = Figures::from([
        (Metric::MeasuredFor, seconds),
        (Metric::BytesPerSecond, bytes / seconds),
        (Metric::RecordsPerSecond, records / seconds),
        (Metric::GeneratorCpu, generator),
    ]);
    if let (Some(before), Some(after)) = (before.broker_cpu, after.broker_cpu) {
        let cpu = (after - before).as_secs_f64();
        figures.insert(Metric::BrokerCpu, cpu / seconds);
        figures.insert(Metric::OtherCpu, (busy - generator - cpu / seconds).max(0.0));
        figures.insert(Metric::BytesPerCpuSecond, bytes / cpu);
        figures.insert(Metric::RecordsPerCpuSecond, records / cpu);
    }
    if let (Some(before), Some(after)) = (before.disk_read, after.disk_read) {
        figures.insert(Metric::FromDisk, (after - before) as f64 / bytes);
    }
    figures
}
