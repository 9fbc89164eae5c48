//! The order of a run: which broker process serves which workloads. A failure ends only that process.

mod cluster;

use std::net::ToSocketAddrs;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;

use super::broker::kafka::Kafka;
use super::broker::secured::Secured;
use super::broker::{Endpoint, Launch, Program};
use super::client::Connection;
use super::figures::{Product, Results};
use super::load::Load;
use super::options::Options;
use super::process::{self, Process};
use super::scratch::Scratch;
use super::session::Session;
use super::warming::{Warming, Warmth};
use super::workload::{BACKLOG_READ, BACKLOG_WRITTEN, Kind, Pattern, Traffic, Workload};
use super::{authorizers, cleanup, footprint, group, machine};

/// A workload's name and its traffic.
type Job = (&'static str, Traffic);

struct Run<'a> {
    options: &'a Options,
    /// Those of one node.
    workloads: Vec<&'static Workload>,
    cluster_workloads: Vec<&'static Workload>,
    broker_cpu: usize,
    load_cpu: usize,
    results: Results,
}

pub fn run(options: &Options) -> Result<Results> {
    let (broker_cpu, load_cpu) = choose_cpus(options)?;
    let (cluster_workloads, workloads) = options.workloads().into_iter().partition(|workload| workload.needs_cluster());
    let mut run = Run { options, workloads, cluster_workloads, broker_cpu, load_cpu, results: Results::default() };
    if cfg!(debug_assertions) {
        run.results.setting.push("This is a debug build, whose load generator is slow.".into());
    }
    match &options.bootstrap {
        Some(address) => run.drive_running_broker(address)?,
        None => run.start_and_drive_brokers()?,
    }
    Ok(run.results)
}

fn choose_cpus(options: &Options) -> Result<(usize, usize)> {
    let allowed = process::allowed_cpus()?;
    let broker = options.broker_cpu.or_else(|| allowed.iter().copied().find(|&cpu| Some(cpu) != options.load_cpu));
    let load = options.load_cpu.or_else(|| allowed.iter().copied().rfind(|&cpu| Some(cpu) != broker));
    match broker.zip(load) {
        Some((broker, load)) if broker != load && allowed.contains(&broker) && allowed.contains(&load) => {
            Ok((broker, load))
        }
        _ => bail!("--broker-cpu and --load-cpu must be two different CPUs out of {allowed:?}"),
    }
}

impl Run<'_> {
    fn reads_backlog(&self) -> bool {
        self.workloads.iter().any(|workload| workload.reads_backlog())
    }

    fn start_and_drive_brokers(&mut self) -> Result<()> {
        let options = self.options;
        let scratch = &Scratch::new(&options.dir, options.disk_bytes())?;
        let find = |product| match product {
            Product::Ringmill => Program::ringmill(options.ringmill.as_deref()),
            Product::Kafka => {
                Kafka::find(options.java.as_deref(), options.kafka_libs.as_deref(), scratch).map(Program::Kafka)
            }
        };
        let programs = options.products().into_iter().map(find).collect::<Result<Vec<_>>>()?;
        process::pin(self.load_cpu)?;
        self.results.setting.push(format!("Brokers on CPU {}, load on CPU {}.", self.broker_cpu, self.load_cpu));
        if self.reads_backlog() {
            self.measure_machine(scratch)?;
        }
        for program in &programs {
            self.results.setting.push(format!("{}: {}", program.product(), program.description()));
            let launch =
                Launch { program, scratch, cpu: self.broker_cpu, synced: false, files_max: None, secured: None };
            let mut jobs = jobs(&self.workloads);
            jobs.sort_by_key(|(_, traffic)| (traffic.tls, traffic.synced));
            // Warming a JVM takes long, so one serves all that it is tuned for. ringmill starts afresh for each
            // workload, so that its peak memory is that workload's.
            for group in jobs.chunk_by(|(_, a), (_, b)| {
                program.product() == Product::Kafka && (a.tls, a.synced) == (b.tls, b.synced)
            }) {
                let Traffic { synced, tls, .. } = group[0].1;
                let outcome =
                    self.drive_new_broker(Launch { synced, secured: tls.then_some(Secured::Tls), ..launch }, group);
                self.note_failure(program.product(), &names(group), outcome);
            }
            for workload in self.workloads.clone() {
                let outcome = self.measure_alone(launch, workload);
                self.note_failure(program.product(), workload.name, outcome);
            }
            self.start_and_drive_clusters(launch);
        }
        Ok(())
    }

    fn drive_new_broker(&mut self, launch: Launch, jobs: &[Job]) -> Result<()> {
        let mut broker = launch.start()?;
        let session = Session::new(broker.endpoint(), self.options.disk_bytes());
        self.drive(session, launch.program.product(), jobs).map_err(|error| broker.explain(error))
    }

    fn drive_running_broker(&mut self, address: &str) -> Result<()> {
        let &[product] = self.options.products().as_slice() else { bail!("with --bootstrap, --brokers names one") };
        let starting = self.workloads.iter().filter(|workload| workload.starts_its_broker());
        if let Some(workload) = starting.chain(&self.cluster_workloads).next() {
            bail!("the workload {} starts its own broker, so it cannot be used with --bootstrap", workload.name);
        }
        let mut resolved = address.to_socket_addrs().with_context(|| format!("cannot use --bootstrap {address}"))?;
        let address = resolved
            .find(|&address| Connection::open(address).is_ok())
            .with_context(|| format!("nothing listens at {address}"))?;
        let brokers = Connection::open(address)?.count_brokers()?;
        ensure!(brokers == 1, "{address} is one of {brokers} brokers, and must be alone: start ringmill with cores=1");
        let process = self.options.pid.map(|pid| Process(Pid::from_raw(pid)));
        process.map(Process::cpu_time).transpose()?;

        process::pin(self.load_cpu)?;
        self.results
            .setting
            .push(format!("{product} at {address}, which keeps the data. Load on CPU {}.", self.load_cpu));
        if self.reads_backlog() {
            self.measure_machine(&Scratch::new(&self.options.dir, BACKLOG_READ)?)?;
        }
        // Nothing is removed between workloads, so they share the disk.
        let (endpoint, jobs) =
            (Endpoint { address, door: None, processes: Vec::from_iter(process) }, jobs(&self.workloads));
        let shared = self.options.disk_bytes() - if self.reads_backlog() { BACKLOG_WRITTEN } else { 0 };
        if product == Product::Kafka {
            let outcome = self.drive(Session::new(endpoint, self.options.disk_bytes()), product, &jobs);
            self.note_failure(product, &names(&jobs), outcome);
            return Ok(());
        }
        let writers = jobs.iter().filter(|(_, traffic)| traffic.pattern != Pattern::Backlog).count() as u64;
        for job @ (name, traffic) in jobs {
            let room = if traffic.pattern == Pattern::Backlog { BACKLOG_WRITTEN } else { shared / writers };
            let outcome = self.drive(Session::new(endpoint.clone(), room), product, &[job]);
            self.note_failure(product, name, outcome);
        }
        Ok(())
    }

    /// Measures the jobs one after another, on one broker or cluster.
    fn drive(&mut self, mut session: Session, product: Product, jobs: &[Job]) -> Result<()> {
        let (mut loads, mut process_warmth) = (Vec::new(), Warmth::Steady);
        let warming = match product {
            _ if self.options.cold => Warming::COLD,
            Product::Ringmill => Warming::RINGMILL,
            Product::Kafka => {
                (loads, process_warmth) = self.warm_jvm(&mut session, jobs)?;
                Warming::KAFKA
            }
        };
        let mut loads = loads.into_iter();
        for &(name, traffic) in jobs {
            eprintln!("{product}: {name}");
            let warmed = loads.next().filter(|load| load.traffic == traffic);
            let mut load = warmed.map_or_else(|| session.load(traffic), Ok)?;
            let (figures, warmth) = session.measure(&mut load, warming, Duration::from_secs(self.options.seconds))?;
            self.results.figures.insert((name, product), figures);
            if [process_warmth, warmth].contains(&Warmth::Cut) {
                self.results.cold.insert((name, product));
            }
        }
        Ok(())
    }

    /// Returns the loads that it ran, in the order of the jobs.
    fn warm_jvm(&mut self, session: &mut Session, jobs: &[Job]) -> Result<(Vec<Load>, Warmth)> {
        eprintln!("Kafka: warming up on {}", names(jobs));
        let mut loads = jobs.iter().map(|(_, traffic)| session.load(traffic.hurried())).collect::<Result<Vec<_>>>()?;
        let clustered = jobs.iter().any(|(_, traffic)| traffic.replicas > 1);
        let (warmth, time) = session.warm(&mut loads, if clustered { Warming::JVM_CLUSTER } else { Warming::JVM })?;
        self.results.setting.push(format!("Kafka first ran for {time:.0?} on {}.", names(jobs)));
        loads.iter_mut().try_for_each(Load::audit)?;
        Ok((loads, warmth))
    }

    fn measure_alone(&mut self, launch: Launch, workload: &Workload) -> Result<()> {
        let product = launch.program.product();
        let start = |files_max| {
            eprintln!("{product}: {}", workload.name);
            Launch { files_max, ..launch }.start()
        };
        let mut broker;
        let figures = match workload.kind {
            Kind::Traffic(_) | Kind::Outage(_) | Kind::ReplicatedPartitions { .. } => return Ok(()),
            // Kafka keeps a file open for each partition, so it cannot run this at all.
            Kind::Partitions { .. } if product == Product::Kafka => return Ok(()),
            Kind::Partitions { count, files_max } => {
                broker = start(Some(files_max))?;
                footprint::partitions(&broker, count)
            }
            // The target compares ringmill with itself.
            Kind::Cleanup(_) | Kind::Authorizers(_) if product == Product::Kafka => return Ok(()),
            Kind::Authorizers(traffic) => return self.compare_authorizers(launch, workload.name, traffic),
            Kind::Cleanup(cleanup) => {
                broker = start(None)?;
                cleanup::measure(&broker, cleanup, Duration::from_secs(self.options.seconds))
            }
            Kind::Group { members, partitions } => {
                broker = start(None)?;
                let warming = match product {
                    _ if self.options.cold => Warming::COLD,
                    Product::Ringmill => Warming::RINGMILL,
                    Product::Kafka => Warming::JVM,
                };
                group::measure(broker.endpoint().address, members, partitions, warming).map(|(figures, warmth)| {
                    self.results.cold.extend((warmth == Warmth::Cut).then_some((workload.name, product)));
                    figures
                })
            }
            Kind::Idle => {
                broker = start(None)?;
                footprint::idle(&broker)
            }
            Kind::Recovery { bytes } => {
                broker = start(None)?;
                footprint::recovery(&mut broker, bytes)
            }
        };
        self.results.figures.insert((workload.name, product), figures.map_err(|error| broker.explain(error))?);
        Ok(())
    }

    fn compare_authorizers(&mut self, launch: Launch, name: &'static str, traffic: Traffic) -> Result<()> {
        eprintln!("{}: {name}", Product::Ringmill);
        let time = Duration::from_secs(self.options.seconds);
        let (figures, margins) = authorizers::measure(launch, traffic, time, self.options.disk_bytes())?;
        self.results.figures.insert((name, Product::Ringmill), figures);
        self.results.details.push(format!("In {name} {margins}"));
        Ok(())
    }

    fn measure_machine(&mut self, scratch: &Scratch) -> Result<()> {
        eprintln!("the disk and loopback alone");
        self.results.ceilings = Some(machine::ceilings(scratch, self.broker_cpu)?);
        Ok(())
    }

    fn note_failure(&mut self, product: Product, workloads: &str, outcome: Result<()>) {
        if let Err(error) = outcome {
            let failure = format!("{product} failed in {workloads}: {error:#}");
            eprintln!("{}", failure.lines().next().unwrap_or_default());
            self.results.failures.push(failure);
        }
    }
}

fn jobs(workloads: &[&'static Workload]) -> Vec<Job> {
    workloads.iter().filter_map(|workload| Some((workload.name, workload.traffic()?))).collect()
}

fn names(jobs: &[Job]) -> String {
    jobs.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}
