//! A run: one workload after another. A failure ends only its own.

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;

use super::broker::cluster::Cluster;
use super::broker::{Broker, Launch};
use super::contest::venue::Venues;
use super::contest::{client_cost, kafka_tools, traffic};
use super::metric::Figures;
use super::options::Options;
use super::results::{Measured, Outcome, Results};
use super::scratch::Scratch;
use super::stage::Stage;
use super::suite::{Kind, Product, Side, Workload};
use super::traffic::{GB, NODES};
use super::warming::{Warming, Warmth};
use super::{authorizers, cleanup, footprint, group, machine, outage, report};

/// The files of `--report` are written after each workload, so that an interrupted run leaves what it had.
pub fn run(options: &Options) -> Result<Results> {
    let (workloads, left_out) = options.workloads()?;
    let (_, files_allowed) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, files_allowed, files_allowed)?;
    let scratch = Scratch::new(&options.dir, if options.bootstrap.is_some() { 0 } else { options.disk_bytes() })?;
    let stage = Stage::new(options, &scratch, &workloads)?;
    if !left_out.is_empty() {
        stage.note(format!("Left out, because they need other brokers: {}.", left_out.join(", ")));
    }
    report::write(&options.report, &stage.results.borrow())?;
    if stage.running.is_none() && !options.cold {
        stage.progress.begin(0, "the machine alone");
        stage.results.borrow_mut().floor = machine::floor(&scratch, stage.broker_cpu)?;
    }
    let mut venues = Venues::new(&stage);
    for (done, workload) in workloads.iter().enumerate() {
        stage.progress.begin(done, &workload.name);
        let outcome = outcome_of(&mut venues, workload);
        // A failure may have left a JVM in any state.
        let rest = if outcome.failure.is_some() { &[] } else { &workloads[done + 1..] };
        venues.keep_for(rest.iter().flat_map(|workload| &workload.sides));
        stage.results.borrow_mut().workloads.push(outcome);
        report::write(&options.report, &stage.results.borrow())?;
    }
    Ok(stage.results.take())
}

fn outcome_of(venues: &mut Venues, workload: &Workload) -> Outcome {
    let (stage, sides) = (venues.stage, &workload.sides[..]);
    let mut outcome = Outcome { name: workload.name.clone(), about: workload.about.clone(), ..Outcome::default() };
    let measured = match sides[0].kind {
        Kind::Traffic(_) => traffic::run(venues, sides),
        Kind::KafkaTools { .. } => kafka_tools::run(venues, sides),
        Kind::ClientCost { .. } => client_cost::run(venues, sides),
        _ => {
            let measure = |side: &Side| alone(stage, side, &mut outcome.notes).with_context(|| side.name.clone());
            sides.iter().map(measure).collect()
        }
    };
    match measured {
        Ok(sides) => outcome.sides = sides,
        Err(error) => {
            let failure = outcome.failure.insert(format!("{error:#}"));
            stage.progress.warn(&format!("{} failed: {}", workload.name, failure.lines().next().unwrap_or_default()));
        }
    }
    outcome.judge(&workload.rows);
    outcome
}

/// Runs a side once, on processes of its own. These kinds watch a broker start or stop, or have their own repeats.
fn alone(stage: &Stage, side: &Side, notes: &mut Vec<String>) -> Result<Measured> {
    stage.progress.step(&side.name);
    let (launch, mut measured) = (stage.launch(side.product), Measured::new(&side.name, side.product));
    let (time, is_jvm) = (stage.options.turn(), side.product == Product::Kafka && !stage.options.cold);
    let figures = match side.kind {
        Kind::Traffic(_) | Kind::KafkaTools { .. } | Kind::ClientCost { .. } => unreachable!("these take turns"),
        Kind::Idle {} => on_broker(launch, |broker| footprint::idle(broker)),
        Kind::Recovery { gb } => on_broker(launch, |broker| footprint::recovery(broker, u64::from(gb) * GB)),
        Kind::Partitions { count, files_max } => {
            on_broker(Launch { files_max: Some(files_max), ..launch }, |it| footprint::partitions(it, count.into()))
        }
        Kind::ReplicatedPartitions { count } => {
            on_cluster(launch, |cluster| footprint::replicated_partitions(cluster, count.into()))
        }
        Kind::Cleanup { policy } => on_broker(launch, |broker| cleanup::measure(broker, policy, 2 * time)),
        Kind::Group { members, partitions } => on_broker(launch, |broker| {
            let warming = if is_jvm { Warming::JVM } else { stage.warming(side.product) };
            let (figures, warmth) =
                group::measure(broker.endpoint().address, members.into(), partitions.into(), warming)?;
            measured.cold = warmth == Warmth::Cut;
            Ok(figures)
        }),
        Kind::Authorizers(ref traffic) => {
            let (figures, margins) = authorizers::measure(launch, traffic, time, stage.options.disk_bytes())?;
            notes.push(format!("In the order of the rows, {margins}"));
            Ok(figures)
        }
        Kind::Outage { graceful } => on_cluster(launch, |cluster| {
            let turns = outage::measure(cluster, if graceful { Signal::SIGTERM } else { Signal::SIGKILL })?;
            let each: Vec<_> = turns.iter().map(ToString::to_string).collect();
            notes.push(format!("{}: {}.", side.name, each.join("; ")));
            Ok(outage::figures(&turns))
        }),
    };
    measured.add(figures?);
    stage.scratch.sync().map(|()| measured)
}

fn on_broker(launch: Launch, measure: impl FnOnce(&mut Broker) -> Result<Figures>) -> Result<Figures> {
    let mut broker = launch.start()?;
    measure(&mut broker).map_err(|error| broker.explain(error))
}

fn on_cluster(launch: Launch, measure: impl FnOnce(&mut Cluster) -> Result<Figures>) -> Result<Figures> {
    let mut cluster = Cluster::start(launch, NODES)?;
    measure(&mut cluster).map_err(|error| cluster.explain(error))
}
