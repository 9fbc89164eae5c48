//! `ringmill top`. Topics and groups come from the cluster, and cores from the nodes' metrics.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::value_parser;
use console::Term;
use serde_json::json;

use super::group;
use super::lag::{self, LogRanges};
use super::metrics_addresses::MetricsAddresses;
use super::quit_key::QuitKey;
use crate::cli::client::{self, Client, Offsets};
use crate::cli::output::{Output, Table, row};
use crate::cli::terminal;
use crate::protocol::wire::code;

/// Each group costs one request per frame, so only this many are shown, in order of name.
const GROUPS_MAX: usize = 200;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(3);
const SCRAPE_BYTES_MAX: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// The metrics.listener addresses of the nodes whose cores are shown, separated by commas
    /// [default: those that the brokers report]
    #[arg(short, long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    metrics: Vec<String>,
    /// The time between two frames
    #[arg(long, value_name = "SECONDS", default_value_t = 1, value_parser = value_parser!(u64).range(1..=3600))]
    interval: u64,
    /// Print one frame and exit, as it does without a terminal
    #[arg(long)]
    once: bool,
}

/// A core's metrics, by name.
type CoreMetrics = BTreeMap<String, f64>;

struct Sample {
    at: Instant,
    /// By the node's address and the core's number.
    cores: BTreeMap<(String, u16), CoreMetrics>,
    ends: Offsets,
    lags: BTreeMap<String, i64>,
    errors: Vec<String>,
}

impl Options {
    pub fn run(self, client: &mut Client, output: Output) -> Result<()> {
        let is_live = !self.once && !output.json && io::stdout().is_terminal();
        let _quit_key = is_live.then(QuitKey::watch);
        let addresses = &mut MetricsAddresses::new(&self.metrics);
        let mut before = Sample::take(client, addresses)?;
        loop {
            thread::sleep(Duration::from_secs(self.interval).saturating_sub(before.at.elapsed()));
            let now = Sample::take(client, addresses)?;
            let tables = [("cores", cores(&before, &now)), ("topics", topics(&before, &now)), ("groups", groups(&now))];
            if !is_live {
                return Ok(output.report(&[("unreachable", json!(now.errors))], &tables)?);
            }
            draw(&tables.map(|(_, table)| table.lines()), &now.errors)?;
            before = now;
        }
    }
}

impl Sample {
    fn take(client: &mut Client, addresses: &mut MetricsAddresses) -> client::Result<Self> {
        let metadata = client.metadata(None)?;
        let addresses = addresses.of(client, &metadata.brokers);
        let (at, mut cores, mut errors) = (Instant::now(), BTreeMap::new(), Vec::new());
        for address in &addresses {
            match scrape(address) {
                Ok(text) => cores.extend(by_core(&text).into_iter().map(|(core, it)| ((address.clone(), core), it))),
                Err(error) => errors.push(format!("no metrics at {address}: {error}")),
            }
        }
        let partitions = lag::partitions_of(metadata.topics.into_iter().filter(|topic| !topic.is_internal));
        let (ranges, mut lags) = (LogRanges::fetch(client, &partitions)?, BTreeMap::new());
        for (name, listed) in group::all(client)?.into_iter().take(GROUPS_MAX) {
            match group::total_lag(client, &listed, &ranges) {
                // It was deleted after the listing.
                Err(error) if error.code() == Some(code::GROUP_ID_NOT_FOUND) => {}
                Err(error) if error.is_denial() => _ = lags.insert(name, 0),
                lag => _ = lags.insert(name, lag?),
            }
        }
        Ok(Self { at, cores, ends: ranges.ends, lags, errors })
    }
}

fn scrape(address: &str) -> Result<String, ureq::Error> {
    let agent = ureq::Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(SCRAPE_TIMEOUT)).build();
    let mut response = agent.new_agent().get(format!("http://{address}/metrics")).call()?;
    response.body_mut().with_config().limit(SCRAPE_BYTES_MAX).read_to_string()
}

/// The metrics whose only label is the core.
fn by_core(text: &str) -> BTreeMap<u16, CoreMetrics> {
    let sample = |line: &str| {
        let (name, rest) = line.strip_prefix("ringmill_")?.split_once("{core=\"")?;
        let (core, value) = rest.split_once("\"} ")?;
        Some((core.parse().ok()?, name.to_owned(), value.parse().ok()?))
    };
    let mut cores = BTreeMap::<u16, CoreMetrics>::new();
    text.lines()
        .filter_map(sample)
        .for_each(|(core, name, value)| _ = cores.entry(core).or_default().insert(name, value));
    cores
}

fn cores(before: &Sample, now: &Sample) -> Table {
    let rows = now.cores.iter().map(|(key @ (node, core), figures)| {
        let level = |name: &str| figures.get(name).map(|&value| value as u64);
        let rate = |name: &str, scale: f64| {
            let rise = figures.get(name)? - before.cores.get(key)?.get(name)?;
            Some((rise * scale / (now.at - before.at).as_secs_f64()).round() as u64)
        };
        let [records, taken, sent, stalls] =
            ["produced_records_total", "produced_bytes_total", "fetched_bytes_total", "core_stalls_total"]
                .map(|it| rate(it, 1.0));
        row![
            node,
            core,
            rate("core_cpu_seconds_total", 100.0),
            stalls,
            records,
            taken,
            sent,
            level("connections"),
            level("leaders")
        ]
    });
    let columns =
        &["node", "core", "cpu_%", "stalls/s", "records/s", "in/s_bytes", "out/s_bytes", "connections", "leaders"];
    Table::new(columns, rows)
}

fn topics(before: &Sample, now: &Sample) -> Table {
    let mut topics = BTreeMap::<&str, (usize, i64)>::new();
    for (partition, end) in &now.ends {
        let (partitions, rise) = topics.entry(&partition.0).or_default();
        *partitions += 1;
        *rise += (end - before.ends.get(partition).unwrap_or(end)).max(0);
    }
    let (mut topics, seconds) = (Vec::from_iter(topics), (now.at - before.at).as_secs_f64());
    topics.sort_by_key(|(_, (_, rise))| -rise);
    let rows =
        topics.iter().map(|(name, (partitions, rise))| row![name, partitions, (*rise as f64 / seconds).round() as u64]);
    Table::new(&["topic", "partitions", "records/s"], rows)
}

fn groups(now: &Sample) -> Table {
    let mut lags = Vec::from_iter(&now.lags);
    lags.sort_by_key(|(_, lag)| -**lag);
    Table::new(&["group", "lag"], lags.iter().map(|(name, lag)| row![name, lag]))
}

/// Each table gets an equal share of the lines that earlier ones have left.
fn draw(tables: &[Vec<String>], errors: &[String]) -> io::Result<()> {
    let (height, width) = Term::stdout().size();
    let mut lines = vec![format!("ringmill top, {}. Press q to quit.", jiff::Timestamp::now().strftime("%T UTC"))];
    lines.extend(errors.iter().map(|error| terminal::sanitize(error)));
    for (done, table) in tables.iter().enumerate() {
        let share = usize::from(height).saturating_sub(lines.len() + 1) / (tables.len() - done);
        lines.push(String::new());
        lines.extend(table.iter().take(share.saturating_sub(1)).cloned());
    }
    let cut = lines.iter().map(|line| format!("{}\x1b[K\n", console::truncate_str(line, width.into(), "")));
    write!(io::stdout(), "\x1b[H{}\x1b[J", String::from_iter(cut)).and_then(|()| io::stdout().flush())
}
