//! Runs the workloads one after another. A failure ends only its own workload.

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::broker::cluster::Cluster;
use super::broker::{Broker, Launch};
use super::comparison::targets::Targets;
use super::comparison::{client_cost, client_load, kafka_tools, lagging_consumer, requests, traffic};
use super::environment::Environment;
use super::kind::Kind;
use super::metric::Figures;
use super::options::Options;
use super::results::{Measured, Results, WorkloadResult};
use super::scratch::Scratch;
use super::suite::{Product, Side, Workload};
use super::traffic::{GB, NODES};
use super::warm_up::{WarmUp, WarmUpResult};
use super::{authorizers, cleanup, footprint, group, machine, outage, report, scale};

/// The files of `--report` are written after each workload, so that an interrupted run leaves what it had.
pub fn run(options: &Options) -> Result<Results> {
    let (workloads, left_out) = options.workloads()?;
    let (_, files_allowed) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, files_allowed, files_allowed)?;
    let scratch = Scratch::new(&options.dir, if options.bootstrap.is_some() { 0 } else { options.disk_bytes() })?;
    let env = Environment::new(options, &scratch, &workloads)?;
    if !left_out.is_empty() {
        env.note(format!("Left out, because they need other brokers: {}.", left_out.join(", ")));
    }
    report::write(&options.report, &env.results.borrow())?;
    if env.running.is_none() && !options.cold {
        env.progress.begin(0, "the machine alone");
        env.results.borrow_mut().floor = machine::floor(&scratch, env.broker_cpu)?;
    }
    let mut targets = Targets::new(&env);
    for (done, workload) in workloads.iter().enumerate() {
        env.progress.begin(done, &workload.name);
        let results = results_of(&mut targets, workload);
        // A failure may have left a JVM in any state.
        let rest = if results.iter().any(|it| it.failure.is_some()) { &[] } else { &workloads[done + 1..] };
        targets.keep_for(rest.iter().flat_map(|workload| &workload.sides));
        env.results.borrow_mut().workloads.extend(results);
        report::write(&options.report, &env.results.borrow())?;
    }
    Ok(env.results.take())
}

/// A workload of requests has a result for each request, and any other has one.
fn results_of(targets: &mut Targets, workload: &Workload) -> Vec<WorkloadResult> {
    let (env, sides, mut notes) = (targets.env, &workload.sides[..], Vec::new());
    let measured = match sides[0].kind {
        Kind::Traffic(_) => traffic::run(targets, sides),
        Kind::LaggingConsumer { .. } => lagging_consumer::run(targets, sides),
        Kind::KafkaTools { .. } => kafka_tools::run(targets, sides),
        Kind::ClientCost { .. } => client_cost::run(targets, sides),
        Kind::ClientLoad { .. } => client_load::run(targets, sides),
        Kind::Requests { .. } => match requests::run(targets, sides) {
            Ok(each) => {
                let result = |(request, measured)| {
                    result(env, workload, format!("{} {request}", workload.name), measured, vec![])
                };
                return each.into_iter().map(result).collect();
            }
            Err(error) => Err(error),
        },
        _ => scale::runnable_sides(sides, &mut notes).and_then(|sides| {
            sides.iter().map(|side| run_once(env, side, &mut notes).with_context(|| side.name.clone())).collect()
        }),
    };
    vec![result(env, workload, workload.name.clone(), measured, notes)]
}

fn result(
    env: &Environment,
    workload: &Workload,
    name: String,
    measured: Result<Vec<Measured>>,
    notes: Vec<String>,
) -> WorkloadResult {
    let mut result = WorkloadResult { name, about: workload.about.clone(), notes, ..WorkloadResult::default() };
    match measured {
        Ok(sides) => result.sides = sides,
        Err(error) => {
            let failure = result.failure.insert(format!("{error:#}"));
            env.progress.warn(&format!("{} failed: {}", result.name, failure.lines().next().unwrap_or_default()));
        }
    }
    result.evaluate_targets(&workload.rows);
    result
}

/// Runs a side once, on processes of its own. These kinds watch a broker start or stop, or have their own repeats.
fn run_once(env: &Environment, side: &Side, notes: &mut Vec<String>) -> Result<Measured> {
    env.progress.step(&side.name);
    let (launch, mut measured) = (env.launch(side.product), Measured::new(&side.name, side.product));
    let (time, is_jvm) = (env.options.turn(), side.product == Product::Kafka && !env.options.cold);
    let warm_up = if is_jvm { WarmUp::JVM } else { env.warm_up(side.product) };
    let figures = match side.kind {
        Kind::Traffic(_)
        | Kind::LaggingConsumer { .. }
        | Kind::KafkaTools { .. }
        | Kind::ClientCost { .. }
        | Kind::ClientLoad { .. }
        | Kind::Requests { .. } => {
            unreachable!("these take turns")
        }
        Kind::Idle {} => on_broker(launch, |broker| footprint::idle(broker)),
        Kind::Recovery { gb } => on_broker(launch, |broker| footprint::recovery(broker, u64::from(gb) * GB)),
        Kind::Partitions { count, files_max } => {
            on_broker(Launch { files_max: Some(files_max), ..launch }, |it| footprint::partitions(it, count.into()))
        }
        Kind::ReplicatedPartitions { count } => {
            on_cluster(launch, |cluster| footprint::replicated_partitions(cluster, count.into()))
        }
        Kind::TopicCreation { among } => on_broker(launch, |broker| {
            let (figures, warm_up_result) = scale::topic_creation(broker, among as usize, warm_up)?;
            measured.cold = warm_up_result == WarmUpResult::CutShort;
            Ok(figures)
        }),
        Kind::Restarts { partitions } => on_broker(launch, |broker| scale::restarts(broker, partitions as usize)),
        Kind::Cleanup { policy } => on_broker(launch, |broker| cleanup::measure(broker, policy, 2 * time)),
        Kind::Group { members, partitions } => on_broker(launch, |broker| {
            let (figures, warm_up_result) =
                group::measure(broker.endpoint().address, members.into(), partitions.into(), warm_up)?;
            measured.cold = warm_up_result == WarmUpResult::CutShort;
            Ok(figures)
        }),
        Kind::Authorizers(ref traffic) => {
            let (figures, margins) = authorizers::measure(launch, traffic, time, env.options.disk_bytes())?;
            notes.push(format!("In the order of the rows, {margins}"));
            Ok(figures)
        }
        Kind::Outage { signal } => on_cluster(launch, |cluster| {
            let turns = outage::measure(cluster, signal)?;
            let each: Vec<_> = turns.iter().map(ToString::to_string).collect();
            notes.push(format!("{}: {}.", side.name, each.join("; ")));
            Ok(outage::figures(&turns))
        }),
    };
    measured.add(figures?);
    env.scratch.sync().map(|()| measured)
}

fn on_broker(launch: Launch, measure: impl FnOnce(&mut Broker) -> Result<Figures>) -> Result<Figures> {
    let mut broker = launch.start()?;
    measure(&mut broker).map_err(|error| broker.explain(error))
}

fn on_cluster(launch: Launch, measure: impl FnOnce(&mut Cluster) -> Result<Figures>) -> Result<Figures> {
    let mut cluster = Cluster::start(launch, NODES)?;
    measure(&mut cluster).map_err(|error| cluster.explain(error))
}
