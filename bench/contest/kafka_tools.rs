//! A check that owes nothing to our load generator: Kafka's own three performance tools, with their default clients.

use anyhow::{Result, ensure};

use super::program::{self, Ran};
use super::venue::{Venue, Venues};
use super::{Contest, counters};
use crate::bench::metric::{Figures, Metric};
use crate::bench::results::Measured;
use crate::bench::stage::Stage;
use crate::bench::suite::{Kind, Side};
use crate::bench::topic::Topic;

const PARTITIONS: usize = 16;
const VALUE_BYTES: usize = 1024;
const ROUND_TRIPS: u32 = 10_000;

pub fn run(venues: &mut Venues, sides: &[Side]) -> Result<Vec<Measured>> {
    let stage = venues.stage;
    let mut contest = Contest::open(venues, sides, |side, venue, _| {
        let Kind::KafkaTools { records } = side.kind else { unreachable!("the sides are of one kind") };
        if !stage.options.cold {
            measure(stage, venue, records)?;
        }
        Ok(records)
    })?;
    contest.repeat("turn", |_| true, |records, venue, side| measure(stage, venue, *records).map(|it| side.add(it)))?;
    contest.close(|_, _, _| Ok(()))
}

/// Runs a tool on a topic. Returns also the broker's CPU time meanwhile.
pub fn tool(stage: &Stage, venue: &Venue, class: &str, topic: &Topic, flags: &str) -> Result<(Ran, Option<f64>)> {
    let mut command = stage.kafka().tool(stage.scratch, class)?;
    command.args(["--bootstrap-server", &venue.endpoint.address.to_string(), "--topic", &topic.name]);
    command.args(flags.split(' '));
    let (ran, usage) =
        counters::during(&venue.endpoint.processes, None, || program::run(stage.scratch, &mut command, None))?;
    Ok((ran, usage.broker_cpu))
}

pub fn check_stored(topic: &Topic, records: u32) -> Result<()> {
    let stored: i64 = topic.end_offsets()?.iter().map(|end| end.0).sum();
    ensure!(stored == i64::from(records), "{records} records were sent, and the topic has {stored}");
    Ok(())
}

fn measure(stage: &Stage, venue: &Venue, records: u32) -> Result<Figures> {
    let [wide, lone] = [PARTITIONS, 1].map(|partitions| Topic::create(venue.endpoint.address, partitions, 1, &[]));
    let (wide, lone, warm_up) = (wide?, lone?, records / 2);
    let flags =
        format!("--num-records {records} --warmup-records {warm_up} --throughput -1 --record-size {VALUE_BYTES}");
    let (producer, producer_cpu) = tool(stage, venue, "ProducerPerformance", &wide, &flags)?;
    check_stored(&wide, records)?;
    let (consumer, consumer_cpu) =
        tool(stage, venue, "ConsumerPerformance", &wide, &format!("--num-records {records}"))?;
    // Its one line of figures begins with two times, which are no numbers.
    let consumed = consumer.number(":", 2)?;
    ensure!(consumed == f64::from(records), "{records} records were stored, and ConsumerPerformance read {consumed}");
    let flags = format!("--num-records {ROUND_TRIPS} --producer-acks all --record-size 200");
    let (round_trips, _) = tool(stage, venue, "EndToEndLatency", &lone, &flags)?;
    let mut figures = Figures::from([
        (Metric::ProducerRate, producer.number("records sent", 1)?),
        (Metric::ConsumerRate, consumer.number(":", -1)?),
        (Metric::EndToEndMean, round_trips.number("Avg latency", 0)? / 1e3),
    ]);
    for (metric, cpu) in [(Metric::ProducerCpuPerRecord, producer_cpu), (Metric::ConsumerCpuPerRecord, consumer_cpu)] {
        figures.extend(cpu.map(|cpu| (metric, cpu / f64::from(records))));
    }
    let delete = || wide.delete().and_then(|()| lone.delete());
    venue.clear(delete).map(|()| figures)
}
