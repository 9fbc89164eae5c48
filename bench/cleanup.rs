//! The latency of a quiet topic while another one is compacted or deleted beside it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use ringmill::internal::BatchBuilder;

use super::broker::Broker;
use super::client::{self, Connection, wall_time};
use super::kind::Policy;
use super::load::{Load, Pace, Plan};
use super::metric::{Figures, Metric};
use super::topic::Topic;
use super::traffic::{GB, Traffic};

/// The active segments hold at most a gigabyte of it, so at least five are cleaned up.
const WRITTEN: u64 = 6 * GB;
const SEGMENT_BYTES: u64 = GB / PARTITIONS as u64;
const PARTITIONS: usize = 16;
const QUIET: Pace = Pace::Rate(1000.0);
/// For each partition. About a gigabyte in all is live.
const KEYS: u32 = 60_000;
/// The data directory's size is checked after each round.
const ROUND: Duration = Duration::from_millis(250);
/// Cleanup is over when the directory has shrunk to half and has then stayed as it is for this many rounds.
const STILL_ROUNDS: usize = 12;
/// The quiet topic and the journal grow by less than this in a round.
const NOISE_BYTES: u64 = 10_000_000;
const CLEANUP_TIME_MAX: Duration = Duration::from_secs(600);

pub fn measure(broker: &Broker, policy: Policy, quiet_time: Duration) -> Result<Figures> {
    let settings = [("segment.bytes", SEGMENT_BYTES.to_string()), ("file.delete.delay.ms", "0".into())];
    let topic = Topic::create(broker.endpoint().address, PARTITIONS, 1, &settings)?;
    fill(&mut client::connect(broker.endpoint().address)?, &topic)?;
    let mut load = Load::new(broker.endpoint().address, &Traffic { groups: 1, ..Traffic::default() })?;
    // The first run warms up the path, and lets the disk go idle.
    latencies(&mut load, quiet_time)?;
    let mut quiet = latencies(&mut load, quiet_time / 2)?;

    let full = broker.data_bytes()?;
    match policy {
        Policy::Compact => topic.configure("cleanup.policy", "compact")?,
        Policy::Delete => topic.configure("retention.ms", "1")?,
    }
    let rounds = watch(broker, &mut load, full)?;
    let mut busy = Histogram::new_from(&quiet);
    rounds.iter().try_for_each(|round| busy.add(round))?;
    quiet.add(latencies(&mut load, quiet_time / 2)?)?;
    load.audit()?;
    let [quiet, busy] = [quiet, busy].map(|latencies| latencies.value_at_quantile(0.99) as f64 / 1e9);
    let took = ROUND.as_secs_f64() * rounds.len() as f64;
    Ok(Figures::from([
        (Metric::QuietP99, quiet),
        (Metric::P99, busy),
        (Metric::Slowdown, busy / quiet),
        (Metric::Took, took),
    ]))
}

fn latencies(load: &mut Load, time: Duration) -> Result<Histogram<u64>> {
    Ok(load.run(Plan::new(QUIET, time))?.latencies)
}

/// The latencies of each round from the first in which the directory changed to the last.
fn watch(broker: &Broker, load: &mut Load, full: u64) -> Result<Vec<Histogram<u64>>> {
    let (start, mut rounds, mut last, mut still) = (Instant::now(), Vec::new(), full, 0);
    while last > full / 2 || still < STILL_ROUNDS {
        ensure!(start.elapsed() < CLEANUP_TIME_MAX, "the cleanup has not ended after {CLEANUP_TIME_MAX:?}");
        let round = latencies(load, ROUND)?;
        let before = std::mem::replace(&mut last, broker.data_bytes()?);
        still = if before.abs_diff(last) < NOISE_BYTES { still + 1 } else { 0 };
        if still == 0 || !rounds.is_empty() {
            rounds.push(round);
        }
    }
    rounds.truncate(rounds.len() - still);
    Ok(rounds)
}

fn fill(connection: &mut Connection, topic: &Topic) -> Result<()> {
    let bulk = Traffic::bulk();
    let (mut value, mut written) = (vec![0; bulk.value_bytes], 0);
    fastrand::fill(&mut value);
    while written < WRITTEN {
        let now = wall_time();
        let batch = |index| {
            let mut builder = BatchBuilder::default();
            for _ in 0..bulk.records {
                builder.record(now, Some(format!("key-{}", fastrand::u32(..KEYS)).as_bytes()), Some(&value));
            }
            let records = builder.build();
            written += records.len() as u64;
            (index, records)
        };
        topic.append(connection, (0..PARTITIONS).map(batch))?;
    }
    Ok(())
}
