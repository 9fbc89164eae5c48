//! What creating a topic, first writes, stopping and starting cost a broker that holds very many partitions.

use std::fs;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::Signal;
use ringmill::internal::{BatchBuilder, Sequence};

use super::broker::Broker;
use super::client::{self, Connection, check_each, eventually, wall_time};
use super::kind::Kind;
use super::metric::{Figures, Metric, median};
use super::suite::{Product, Side};
use super::topic::Topic;
use super::warm_up::{WarmUp, WarmUpResult};

const TOPICS_PER_REQUEST: usize = 500;
/// A round is short, so that the median leaves out the broker's periodic work.
const CREATIONS_PER_ROUND: usize = 20;
const ROUNDS: usize = 15;
const GROUP: &str = "bench-scale";
pub const PARTITIONS_PER_TOPIC: usize = 250;
const VALUE_BYTES: usize = 1024;

/// The sides that this machine's limits allow. Each of the others gets a note.
pub fn runnable_sides<'a>(sides: &'a [Side], notes: &mut Vec<String>) -> Result<Vec<&'a Side>> {
    let maps_allowed = fs::read_to_string("/proc/sys/vm/max_map_count")?.trim().parse()?;
    Ok(sides_within(sides, getrlimit(Resource::RLIMIT_NOFILE)?.1, maps_allowed, notes))
}

/// Kafka keeps a file open and two indexes mapped for each partition, and would otherwise fail only after minutes.
fn sides_within<'a>(
    sides: &'a [Side],
    files_allowed: u64,
    maps_allowed: u64,
    notes: &mut Vec<String>,
) -> Vec<&'a Side> {
    const OTHERS: u64 = 2000;
    let fits = |side: &&Side| {
        let (Kind::TopicCreation { among: partitions } | Kind::Restarts { partitions }) = side.kind else {
            return true;
        };
        let (files, maps) = (u64::from(partitions) + OTHERS, 2 * u64::from(partitions) + OTHERS);
        let fits = side.product != Product::Kafka || (files <= files_allowed && maps <= maps_allowed);
        if !fits {
            notes.push(format!(
                "{} is left out, because it needs {files} open files and {maps} memory maps. `ulimit -Hn` is \
                 {files_allowed}, and vm.max_map_count is {maps_allowed}.",
                side.name
            ));
        }
        fits
    };
    sides.iter().filter(fits).collect()
}

/// The broker also coordinates a group, because coordinators follow the metadata too.
pub fn topic_creation(broker: &Broker, among: usize, warm_up: WarmUp) -> Result<(Figures, WarmUpResult)> {
    let address = broker.endpoint().address;
    let (mut connection, committed) = (client::connect(address)?, Topic::create(address, 1, 1, &[])?);
    client::await_coordinator(&mut connection, GROUP)?;
    let response = connection.call(&committed.offset_commit(GROUP, 0..1))?;
    check_each!("OffsetCommit", response, topics.partitions);
    for created in (0..among).step_by(TOPICS_PER_REQUEST) {
        await_last(&Topic::create_many(address, &mut connection, TOPICS_PER_REQUEST.min(among - created))?)?;
    }
    let warm_up_result = warm_up.run(|| Ok(Some(1.0 / creation_round(broker, &mut connection)?.1)))?;
    let rounds = (0..ROUNDS).map(|_| creation_round(broker, &mut connection)).collect::<Result<Vec<_>>>()?;
    let (times, cpu_times) = rounds.into_iter().unzip();
    Ok((Figures::from([(Metric::P50, median(times)), (Metric::CpuPerRequest, median(cpu_times))]), warm_up_result))
}

/// Creates topics one at a time, and deletes them again. Returns the median round trip of a creation, and its CPU time
/// until the topics are served, in seconds.
fn creation_round(broker: &Broker, connection: &mut Connection) -> Result<(f64, f64)> {
    let (cpu_before, mut topics, mut times) = (broker.process().cpu_time()?, Vec::new(), Vec::new());
    for _ in 0..CREATIONS_PER_ROUND {
        let start = Instant::now();
        topics.extend(Topic::create_many(broker.endpoint().address, connection, 1)?);
        times.push(start.elapsed().as_secs_f64());
    }
    await_last(&topics)?;
    let cpu = broker.process().cpu_time()? - cpu_before;
    topics.iter().try_for_each(Topic::delete)?;
    // A broker applies changes in order, so it has finished the deletions once it serves a later topic.
    Topic::create(broker.endpoint().address, 1, 1, &[])?.delete()?;
    Ok((median(times), cpu.as_secs_f64() / CREATIONS_PER_ROUND as f64))
}

fn await_last(topics: &[Topic]) -> Result<()> {
    topics.last().map_or(Ok(()), |last| eventually(|| last.audit(|_| 0)))
}

/// Each signal follows the last acknowledgement at once, so that a broker cannot pass by putting off its work.
pub fn restarts(broker: &mut Broker, partitions: usize) -> Result<Figures> {
    let (address, start) = (broker.endpoint().address, Instant::now());
    let create = |_| Topic::create(address, PARTITIONS_PER_TOPIC, 1, &[]);
    let topics = (0..partitions / PARTITIONS_PER_TOPIC).map(create).collect::<Result<Vec<_>>>()?;
    let mut figures = Figures::from([(Metric::Created, start.elapsed().as_secs_f64())]);
    figures.insert(Metric::FirstWrites, write_to_all(address, &topics)?);
    let start = Instant::now();
    broker.stop(Signal::SIGTERM)?;
    figures.insert(Metric::Stopped, start.elapsed().as_secs_f64());
    broker.respawn()?;
    figures.insert(Metric::Ready, time_until_served(broker, &topics, 1)?);
    write_to_all(address, &topics)?;
    broker.crash()?;
    figures.insert(Metric::ReadyAfterKill, time_until_served(broker, &topics, 2)?);
    Ok(figures)
}

/// A new producer writes a record to each partition. Returns the seconds until all are acknowledged.
fn write_to_all(address: SocketAddr, topics: &[Topic]) -> Result<f64> {
    let (mut connection, mut value) = (client::connect(address)?, vec![0; VALUE_BYTES]);
    let (producer, epoch) = client::init_producer(&mut connection)?;
    fastrand::fill(&mut value);
    let batch =
        BatchBuilder::default().producer(producer, epoch, Sequence(0)).record(wall_time(), None, Some(&value)).build();
    let start = Instant::now();
    for topic in topics {
        topic.append(&mut connection, (0..topic.partitions).map(|index| (index, batch.clone())))?;
    }
    Ok(start.elapsed().as_secs_f64())
}

/// The seconds from the broker's start until it serves every partition, each of which must then have `records`.
fn time_until_served(broker: &mut Broker, topics: &[Topic], records: i64) -> Result<f64> {
    let mut unserved = topics;
    let ready_after = broker.time_until(|| {
        while let [first, rest @ ..] = unserved {
            first.end_offsets()?;
            unserved = rest;
        }
        Ok(())
    })?;
    topics.iter().try_for_each(|topic| topic.audit(|_| records))?;
    Ok(ready_after.as_secs_f64())
}

#[test]
fn only_the_sides_that_kafka_cannot_hold_are_left_out() {
    let workloads = super::suite::built_in();
    let sides = &workloads.iter().find(|workload| workload.name == "restarts").unwrap().sides;
    for (files, maps, left_out) in [(20_000, 200_000, 1), (100_000, 65_530, 1), (52_000, 102_000, 0)] {
        let mut notes = Vec::new();
        assert_eq!((sides_within(sides, files, maps, &mut notes).len(), notes.len()), (4 - left_out, left_out));
        assert!(notes.iter().all(|note| note.starts_with("Kafka is left out, because it needs 52000 open files")));
    }
}
