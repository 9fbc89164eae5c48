//! The name and the meaning of every metric, and Prometheus's text format.

use std::fmt::{Display, Write};

use super::census::{Census, ClusterCensus};
use super::meters::{BUCKETS, DISK_WORKS, Histogram, Meters, REQUEST_KINDS};
use crate::model::ShardId;

pub struct NodeFacts<'a> {
    pub is_ready: bool,
    pub resident_bytes: u64,
    pub answered: Vec<(ShardId, bool)>,
    pub cores: Vec<(ShardId, &'a Census)>,
}

type Labels<'a> = [(&'static str, &'a dyn Display)];

#[derive(Default)]
struct Sheet {
    text: String,
    /// Of the family that is being written.
    name: String,
}

impl Sheet {
    /// As Prometheus has it, the name of a counter ends in `_total`.
    fn family(&mut self, name: &str, help: &str) -> &mut Self {
        self.begin(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help)
    }

    fn begin(&mut self, name: &str, kind: &str, help: &str) -> &mut Self {
        self.name = format!("ringmill_{name}");
        _ = writeln!(self.text, "# HELP {0} {help}\n# TYPE {0} {kind}", self.name);
        self
    }

    fn sample(&mut self, labels: &Labels<'_>, value: impl Display) {
        self.suffixed("", labels, value);
    }

    fn suffixed(&mut self, suffix: &str, labels: &Labels<'_>, value: impl Display) {
        _ = write!(self.text, "{}{suffix}", self.name);
        for (at, (name, value)) in labels.iter().enumerate() {
            let value = value.to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            _ = write!(self.text, "{}{name}=\"{value}\"", if at == 0 { '{' } else { ',' });
        }
        _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }

    fn histogram(&mut self, label: (&'static str, &dyn Display), parts: &[&Histogram]) {
        let mut count = 0;
        for bucket in 0..BUCKETS {
            count += parts.iter().map(|part| part.buckets[bucket].get()).sum::<u64>();
            let end = Histogram::end_of(bucket).to_string().replace("inf", "+Inf");
            self.suffixed("_bucket", &[label, ("le", &end)], count);
        }
        self.suffixed(
            "_sum",
            &[label],
            parts.iter().map(|part| seconds(part.nanos.get())).fold(0.0, |sum, it| sum + it),
        );
        self.suffixed("_count", &[label], count);
    }
}

fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

type Figure<T> = (&'static str, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const OF_EACH_CORE: &[Figure<Census>] = &[
    ("core_cpu_seconds_total", "The CPU time of the core's thread.", |it| it.cpu_time.as_secs_f64()),
    ("core_stalls_total", "The times that one task held the core for more than 1 ms.", |it| it.meters.stalls.get() as f64),
    ("core_stalled_seconds_total", "The length of those stalls.", |it| seconds(it.meters.stalled_nanos.get())),
    ("background_job_stalls_total", "The times that a background job, such as a compaction, made no progress for 30 s.", |it| it.stalled_jobs as f64),
    ("cleanup_failures_total", "The times that retention, compaction or the removal of a file failed. The log has the cause.", |it| it.meters.cleanup_failures.get() as f64),
    ("produced_bytes_total", "The bytes of the batches that producers sent and that were accepted.", |it| it.meters.produced_bytes.get() as f64),
    ("produced_records_total", "The records in them.", |it| it.meters.produced_records.get() as f64),
    ("fetched_bytes_total", "The bytes of the batches that were sent to consumers.", |it| it.meters.fetched_bytes.get() as f64),
    ("connections", "Clients' connections.", |it| it.connections as f64),
    ("replicas", "The replicas that the core holds.", |it| it.replicas as f64),
    ("leaders", "The partitions that it leads.", |it| it.leaders as f64),
    ("stored_bytes", "The bytes in its replicas.", |it| it.stored_bytes as f64),
    ("scrubbed_bytes_total", "The bytes that the scrubber has verified.", |it| it.scrub.verified_bytes as f64),
    ("scrub_remaining_bytes", "What its current pass has yet to verify.", |it| it.scrub.remaining_bytes as f64),
    ("scrub_passes_total", "The passes that it has finished.", |it| it.scrub.passes as f64),
];

#[rustfmt::skip]
const SUMMED: &[Figure<Census>] = &[
    ("cache_hits_total", "Reads of a partition that found all their records in the cache of what was just written.", |it| it.meters.reads_from_memory.get() as f64),
    ("cache_misses_total", "Reads that needed the disk, or what was read ahead from it.", |it| it.meters.reads_from_disk.get() as f64),
    ("isr_shrinks_total", "Followers that left the in-sync replicas of a partition that is led here.", |it| it.meters.isr_shrinks.get() as f64),
    ("isr_expansions_total", "Followers that joined them.", |it| it.meters.isr_expansions.get() as f64),
    ("under_replicated_partitions", "Partitions that are led here, with a replica out of sync.", |it| it.under_replicated as f64),
    ("below_min_isr_partitions", "Those that refuse acks=all for it.", |it| it.below_min_in_sync as f64),
    ("unwritable_replicas", "Replicas whose disk refuses writes.", |it| it.unwritable as f64),
    ("damaged_replicas", "Replicas with a corrupt or unreadable batch that has not been repaired.", |it| it.damaged as f64),
    ("corrupt_ranges_total", "Ranges of batches that a read, a start or the scrubber found corrupt or unreadable.", |it| it.meters.corrupt_ranges.get() as f64),
    ("read_errors_total", "Reads of segments that the disk failed.", |it| it.meters.read_errors.get() as f64),
    ("repaired_segments_total", "Segments that were repaired from other replicas.", |it| it.meters.repaired_segments.get() as f64),
    ("repaired_bytes_total", "The bytes that were copied for that.", |it| it.meters.repaired_bytes.get() as f64),
    ("groups", "The consumer groups that are coordinated here.", |it| it.groups as f64),
    ("open_transactions", "The transactions that are coordinated here and have not ended.", |it| it.open_transactions as f64),
    ("refused_connections_total", "Connections that a limit turned away.", |it| it.meters.refused_connections.get() as f64),
    ("failed_handshakes_total", "Connections that failed in TLS or SASL.", |it| it.meters.failed_handshakes.get() as f64),
    ("denials_total", "Accesses that the authorizer denied.", |it| it.meters.denials.get() as f64),
    ("left_out_series", "Partitions and offsets of groups that are not reported, for their number or for a group id of over 255 bytes.", |it| it.left_out as f64),
];

#[rustfmt::skip]
const OF_THE_CLUSTER: &[Figure<ClusterCensus>] = &[
    ("live_nodes", "The cluster's live brokers, counted in nodes, as this node knows them.", |it| it.live_nodes as f64),
    ("fenced_nodes", "Those that are registered and down.", |it| it.fenced_nodes as f64),
    ("offline_partitions", "The cluster's partitions that have no leader.", |it| it.offline_partitions as f64),
];

pub fn render(node: &NodeFacts<'_>) -> String {
    let (mut sheet, censuses) = (Sheet::default(), || node.cores.iter().map(|it| it.1));
    sheet
        .family("build_info", "The release, in the label `version`.")
        .sample(&[("version", &env!("CARGO_PKG_VERSION"))], 1);
    sheet.family("ready", "1 if /readyz would say so.").sample(&[], u8::from(node.is_ready));
    sheet.family("resident_bytes", "The process's resident memory.").sample(&[], node.resident_bytes);
    sheet.family(
        "core_up",
        "1 if the core has answered this scrape. Otherwise its figures are those of an earlier one.",
    );
    node.answered.iter().for_each(|(core, is_up)| sheet.sample(&[("core", core)], u8::from(*is_up)));
    for (name, help, figure) in OF_EACH_CORE {
        sheet.family(name, help);
        node.cores.iter().for_each(|(core, census)| sheet.sample(&[("core", core)], figure(census)));
    }
    sheet.family("memory_use_ratio", "How much of one `share` of a core's memory is in use. At 1, its users wait.");
    for (core, census) in &node.cores {
        for it in &census.shares {
            sheet.sample(&[("core", core), ("share", &it.name)], it.used as f64 / it.limit.max(1) as f64);
        }
    }
    for (name, help, figure) in SUMMED {
        sheet.family(name, help).sample(&[], censuses().map(figure).fold(0.0, |sum, it| sum + it));
    }
    let oldest = censuses().map(|it| it.oldest_transaction).max().unwrap_or_default();
    sheet
        .family("oldest_transaction_seconds", "The age of the oldest open transaction.")
        .sample(&[], oldest.as_secs_f64());
    meters(&mut sheet, &Vec::from_iter(censuses().map(|it| &it.meters)));
    cluster(&mut sheet, censuses().find_map(|it| it.cluster.as_ref()));
    offsets(&mut sheet, &Vec::from_iter(censuses()));
    sheet.text
}

fn meters(sheet: &mut Sheet, meters: &[&Meters]) {
    let help =
        "From when a request of one `api` begins until its reply is ready. A fetch's wait for records is part of it.";
    sheet.begin("request_seconds", "histogram", help);
    for (at, kind) in REQUEST_KINDS.iter().enumerate() {
        sheet.histogram(("api", kind), &Vec::from_iter(meters.iter().map(|it| &it.requests[at])));
    }
    sheet.begin(
        "disk_seconds",
        "histogram",
        "From when a core asks the disk for an `operation` until it sees the end.",
    );
    for (at, work) in DISK_WORKS.iter().enumerate() {
        sheet.histogram(("operation", work), &Vec::from_iter(meters.iter().map(|it| &it.disk[at])));
    }
    sheet.family("refusals_total", "Partitions of Produce and Fetch requests that were answered with an `error`.");
    for code in 0..meters.first().map_or(0, |it| it.refusals.len()) {
        if let (Some(name), count @ 1..) = (
            crate::protocol::wire::code::name(code as i16),
            meters.iter().map(|it| it.refusals[code].get()).sum::<u64>(),
        ) {
            sheet.sample(&[("error", &name)], count);
        }
    }
}

fn cluster(sheet: &mut Sheet, cluster: Option<&ClusterCensus>) {
    for (name, help, figure) in OF_THE_CLUSTER {
        sheet.family(name, help);
        cluster.inspect(|it| sheet.sample(&[], figure(it)));
    }
    let disks = || cluster.iter().flat_map(|it| &it.disks);
    sheet.family("disk_size_bytes", "The size of the file system of a data `folder`.");
    disks().for_each(|(folder, size, _)| sheet.sample(&[("folder", folder)], size));
    sheet.family("disk_free_bytes", "What is free in it.");
    disks().for_each(|(folder, _, free)| sheet.sample(&[("folder", folder)], free));
}

/// Two cores may both report what has just moved between them, and Prometheus refuses a series that comes twice.
fn offsets(sheet: &mut Sheet, censuses: &[&Census]) {
    sheet.family("partition_end_offset", "The high watermark of a `partition` of a `topic` that is led here.");
    let ends = censuses.iter().flat_map(|it| &it.ends).map(|(topic, index, end)| ((topic, index), end));
    for ((topic, index), end) in std::collections::BTreeMap::from_iter(ends) {
        sheet.sample(&[("topic", topic), ("partition", index)], end);
    }
    sheet
        .family("group_offset", "What a `group` that is coordinated here has committed in a `partition` of a `topic`.");
    let all = censuses.iter().flat_map(|it| &it.committed).map(|(group, topic, index, at)| ((group, topic, index), at));
    for ((group, topic, index), offset) in std::collections::BTreeMap::from_iter(all) {
        sheet.sample(&[("group", group), ("topic", topic), ("partition", index)], offset);
    }
}

#[test]
fn the_manual_lists_every_metric() {
    let text = render(&NodeFacts { is_ready: false, resident_bytes: 0, answered: vec![], cores: vec![] });
    let words = |prefix| text.lines().filter_map(move |line: &str| line.strip_prefix(prefix)?.split_once(' '));
    let rows = words("# HELP ")
        .zip(words("# TYPE "))
        .map(|((name, help), (_, kind))| format!("| `{name}` | {kind} | {help} |\n"));
    let head = "# Metrics\n\nWhat a node [serves](monitoring.md) at `/metrics`. Those about a core have its number in the label \
                `core`.\nHistograms have buckets that double from 16 us to 17 s.\n\n| name | type | meaning |\n|---|---|---|\n";
    crate::testing::manual::expect_page("metrics.md", &format!("{head}{}", String::from_iter(rows)));
}

#[test]
fn a_label_stays_text() {
    let mut sheet = Sheet::default();
    sheet.family("x", "y").sample(&[("group", &"a\"} 1\n\\"), ("partition", &7)], 2);
    assert_eq!(sheet.text.lines().last().unwrap(), r#"ringmill_x{group="a\"} 1\n\\",partition="7"} 2"#);
}
