//! A check that is independent of our load generator: Kafka's own three performance tools, with their default clients.

use anyhow::{Result, ensure};

use super::Comparison;
use super::program::{self, ProgramRun};
use super::targets::{Target, Targets};
use crate::environment::Environment;
use crate::kind::Kind;
use crate::metric::{Figures, Metric};
use crate::results::Measured;
use crate::suite::Side;
use crate::topic::Topic;

const PARTITIONS: usize = 16;
const VALUE_BYTES: usize = 1024;
const ROUND_TRIPS: u32 = 10_000;

pub fn run(targets: &mut Targets, sides: &[Side]) -> Result<Vec<Measured>> {
    let env = targets.env;
    let mut comparison = Comparison::open(targets, sides, |side, target, _| {
        let Kind::KafkaTools { records } = side.kind else { unreachable!("the sides are of one kind") };
        if !env.options.cold {
            measure(env, target, records)?;
        }
        Ok(records)
    })?;
    comparison.repeat(
        "turn",
        |_| true,
        |records, target, side| measure(env, target, *records).map(|it| side.add(it)),
    )?;
    comparison.close(|_, _, _| Ok(()))
}

/// Runs a tool on a topic. Returns also the broker's CPU time meanwhile.
pub fn tool(
    env: &Environment,
    target: &Target,
    class: &str,
    topic: &Topic,
    flags: &str,
) -> Result<(ProgramRun, Option<f64>)> {
    let mut command = env.kafka().tool(env.scratch, class)?;
    command.args(["--bootstrap-server", &target.endpoint.address.to_string(), "--topic", &topic.name]);
    command.args(flags.split(' '));
    program::run_against(env.scratch, &mut command, &target.endpoint)
}

pub fn check_stored(topic: &Topic, records: u32) -> Result<()> {
    let stored: i64 = topic.end_offsets()?.iter().map(|end| end.0).sum();
    ensure!(stored == i64::from(records), "{records} records were sent, and the topic has {stored}");
    Ok(())
}

fn measure(env: &Environment, target: &Target, records: u32) -> Result<Figures> {
    let [wide, lone] = [PARTITIONS, 1].map(|partitions| Topic::create(target.endpoint.address, partitions, 1, &[]));
    let (wide, lone, warm_up) = (wide?, lone?, records / 2);
    let flags =
        format!("--num-records {records} --warmup-records {warm_up} --throughput -1 --record-size {VALUE_BYTES}");
    let (producer, producer_cpu) = tool(env, target, "ProducerPerformance", &wide, &flags)?;
    check_stored(&wide, records)?;
    let (consumer, consumer_cpu) =
        tool(env, target, "ConsumerPerformance", &wide, &format!("--num-records {records}"))?;
    // Its one line of figures begins with two times, which are no numbers.
    let consumed = consumer.number(":", 2)?;
    ensure!(consumed == f64::from(records), "{records} records were stored, and ConsumerPerformance read {consumed}");
    let flags = format!("--num-records {ROUND_TRIPS} --producer-acks all --record-size 200");
    let (round_trips, _) = tool(env, target, "EndToEndLatency", &lone, &flags)?;
    let mut figures = Figures::from([
        (Metric::ProducerRate, producer.number("records sent", 1)?),
        (Metric::ConsumerRate, consumer.number(":", -1)?),
        (Metric::EndToEndMean, round_trips.number("Avg latency", 0)? / 1e3),
    ]);
    for (metric, cpu) in [(Metric::ProducerCpuPerRecord, producer_cpu), (Metric::ConsumerCpuPerRecord, consumer_cpu)] {
        figures.extend(cpu.map(|cpu| (metric, cpu / f64::from(records))));
    }
    let delete = || wide.delete().and_then(|()| lone.delete());
    target.clear(delete).map(|()| figures)
}
