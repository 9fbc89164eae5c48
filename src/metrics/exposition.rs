//! The name and help text of every metric, and Prometheus's text exposition format.

use std::fmt::{Display, Write};

use super::counters::{BUCKETS, DISK_OPERATIONS, Histogram, REQUEST_KINDS, STATE_KINDS, ShardMetrics};
use super::snapshot::{ClusterSnapshot, MetricsSnapshot, TopicBytes};
use crate::model::ShardId;

pub struct NodeSnapshot<'a> {
    pub is_ready: bool,
    pub resident_bytes: u64,
    pub answered: Vec<(ShardId, bool)>,
    pub cores: Vec<(ShardId, &'a MetricsSnapshot)>,
}

type Labels<'a> = [(&'static str, &'a dyn Display)];

#[derive(Default)]
struct Exposition {
    text: String,
    /// The name of the metric family being written.
    name: String,
}

impl Exposition {
    /// Begins a metric family. By Prometheus's convention, a name that ends in `_total` is a counter.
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
            let end = Histogram::upper_bound(bucket).to_string().replace("inf", "+Inf");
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

type MetricDef<T> = (&'static str, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const PER_CORE: &[MetricDef<MetricsSnapshot>] = &[
    ("core_cpu_seconds_total", "The CPU time of the core's thread.", |it| it.cpu_time.as_secs_f64()),
    ("core_load_bytes", "The core's load per second in the balancer's last interval.", |it| it.load as f64),
    ("core_stalls_total", "How often one task blocked the core for more than 1 ms.", |it| it.metrics.stalls.get() as f64),
    ("core_stalled_seconds_total", "The total length of those stalls.", |it| seconds(it.metrics.stalled_nanos.get())),
    ("background_job_stalls_total", "How often a background job, such as a compaction, made no progress for 30 s.", |it| it.stalled_jobs as f64),
    ("cleanup_failures_total", "How often retention, compaction or the removal of a file failed. The log has the cause.", |it| it.metrics.cleanup_failures.get() as f64),
    ("produced_bytes_total", "The bytes of produced batches that were accepted.", |it| it.metrics.produced_bytes.get() as f64),
    ("produced_records_total", "The records in the batches that were accepted.", |it| it.metrics.produced_records.get() as f64),
    ("fetched_bytes_total", "The bytes of record batches sent to consumers.", |it| it.metrics.fetched_bytes.get() as f64),
    ("memory_limit_bytes", "The core's memory budget, which `core.memory.bytes` sets.", |it| it.memory_limit as f64),
    ("connections", "Open client connections.", |it| it.connections as f64),
    ("replicas", "The replicas that the core holds.", |it| it.replicas as f64),
    ("leaders", "The partitions that the core leads.", |it| it.leaders as f64),
    ("stored_bytes", "The size of the core's replicas on disk.", |it| it.stored_bytes as f64),
    ("scrubbed_bytes_total", "The bytes that the scrubber has verified.", |it| it.scrub.verified_bytes as f64),
    ("scrub_remaining_bytes", "The bytes that the scrubber's current pass has yet to verify.", |it| it.scrub.remaining_bytes as f64),
    ("scrub_passes_total", "The scrubber's completed passes.", |it| it.scrub.passes as f64),
];

#[rustfmt::skip]
const SUMMED: &[MetricDef<MetricsSnapshot>] = &[
    ("cache_hits_total", "Reads of a partition that were served entirely from the cache of recent writes.", |it| it.metrics.reads_from_memory.get() as f64),
    ("cache_misses_total", "Reads that went to the disk, or to the readahead cache.", |it| it.metrics.reads_from_disk.get() as f64),
    ("isr_shrinks_total", "Followers removed from the ISR of a partition that this node leads.", |it| it.metrics.isr_shrinks.get() as f64),
    ("isr_expansions_total", "Followers added to the ISR of a partition that this node leads.", |it| it.metrics.isr_expansions.get() as f64),
    ("silent_nodes_total", "How often this node, as the active controller, fenced a silent node before its session expired.", |it| it.metrics.silent_nodes.get() as f64),
    ("balancer_core_moves_total", "Replicas that the balancer moved between cores. The active controller counts this and the next two.", |it| it.metrics.balancer_moves[0].get() as f64),
    ("balancer_leader_moves_total", "Leaderships that the balancer moved between nodes.", |it| it.metrics.balancer_moves[1].get() as f64),
    ("balancer_replica_moves_total", "Reassignments to another node that the balancer started.", |it| it.metrics.balancer_moves[2].get() as f64),
    ("balancer_log_dir_moves_total", "Replicas that the balancer has sent to another of this node's log directories.", |it| it.metrics.balancer_log_dir_moves.get() as f64),
    ("under_replicated_partitions", "Partitions that this node leads whose ISR lacks a replica.", |it| it.under_replicated as f64),
    ("below_min_isr_partitions", "Partitions that this node leads whose ISR is below min.insync.replicas, so that acks=all fails.", |it| it.under_min_isr as f64),
    ("unwritable_replicas", "Replicas whose disk refuses writes.", |it| it.unwritable as f64),
    ("offline_replicas", "Replicas in an offline log directory.", |it| it.offline_replicas as f64),
    ("damaged_replicas", "Replicas with a corrupt or unreadable batch that has not been repaired.", |it| it.corrupt as f64),
    ("corrupt_ranges_total", "Ranges of batches that a read, recovery or the scrubber found corrupt or unreadable.", |it| it.metrics.corrupt_ranges.get() as f64),
    ("read_errors_total", "Segment reads that failed with an I/O error.", |it| it.metrics.read_errors.get() as f64),
    ("repaired_segments_total", "Segments that were repaired from other replicas.", |it| it.metrics.repaired_segments.get() as f64),
    ("repaired_bytes_total", "The bytes that were copied to repair segments.", |it| it.metrics.repaired_bytes.get() as f64),
    ("groups", "The groups that are coordinated here.", |it| it.groups as f64),
    ("share_sessions", "The open share sessions.", |it| it.share_sessions as f64),
    ("share_partitions", "The share-partitions that are led here and in use.", |it| it.share_partitions as f64),
    ("share_partition_loads_total", "How often a share-partition was loaded, as after a change of leader. Its earlier locks end then.", |it| it.metrics.share_loads.get() as f64),
    ("share_acquired_records_total", "The records that were delivered to share consumers, counting every attempt.", |it| it.metrics.share_acquired.get() as f64),
    ("share_accepted_records_total", "The records that share consumers accepted.", |it| it.metrics.share_acknowledged[0].get() as f64),
    ("share_released_records_total", "The records that share consumers released for another attempt.", |it| it.metrics.share_acknowledged[1].get() as f64),
    ("share_rejected_records_total", "The records that share consumers rejected.", |it| it.metrics.share_acknowledged[2].get() as f64),
    ("share_expired_locks_total", "The records whose locks expired before they were acknowledged.", |it| it.metrics.share_expired_locks.get() as f64),
    ("share_dead_letters_total", "The records that were written to dead-letter topics.", |it| it.metrics.share_dead_letters.get() as f64),
    ("share_dead_letter_failures_total", "The writes to dead-letter topics that failed, and will be retried.", |it| it.metrics.share_dead_letter_failures.get() as f64),
    ("open_transactions", "The transactions that are coordinated here and have not ended.", |it| it.open_transactions as f64),
    ("refused_connections_total", "Connections rejected by a connection limit.", |it| it.metrics.refused_connections.get() as f64),
    ("evicted_connections_total", "Connections closed because they made no progress for 10 s with memory that others waited for.", |it| it.metrics.evicted_connections.get() as f64),
    ("forwarded_requests_total", "The requests, and parts of requests, that were handed to another core because of `advertised.brokers=nodes`.", |it| it.metrics.forwarded_requests.get() as f64),
    ("reread_bytes_total", "The bytes of records that were released from slow consumers' responses to free memory, and read again.", |it| it.metrics.reread_bytes.get() as f64),
    ("failed_handshakes_total", "Connections that failed the TLS handshake or SASL authentication.", |it| it.metrics.failed_handshakes.get() as f64),
    ("denials_total", "Accesses that the authorizer denied.", |it| it.metrics.denials.get() as f64),
    ("left_out_series", "Partition, topic and group offset series that are omitted, because there are too many or the group id exceeds 255 bytes.", |it| it.omitted_series as f64),
];

#[rustfmt::skip]
const CLUSTER_WIDE: &[MetricDef<ClusterSnapshot>] = &[
    ("live_nodes", "The cluster's unfenced broker nodes, in this node's metadata.", |it| it.live_nodes as f64),
    ("fenced_nodes", "The broker nodes that are registered but fenced.", |it| it.fenced_nodes as f64),
    ("offline_partitions", "The cluster's partitions that have no leader.", |it| it.offline_partitions as f64),
    ("offline_log_directories", "This node's log directories that have failed.", |it| it.offline_log_dirs as f64),
];

#[rustfmt::skip]
const PER_TOPIC: &[MetricDef<TopicBytes>] = &[
    ("topic_produced_bytes_total", "The bytes of produced batches that this node accepted for a `topic`.", |it| it.produced as f64),
    ("topic_fetched_bytes_total", "The bytes of a `topic` that this node sent to consumers.", |it| it.fetched as f64),
    ("topic_stored_bytes", "The size of this node's replicas of a `topic` on disk.", |it| it.stored as f64),
];

pub fn render(node: &NodeSnapshot<'_>) -> String {
    let (mut exposition, snapshots) = (Exposition::default(), || node.cores.iter().map(|it| it.1));
    exposition
        .family("build_info", "The release, in the label `version`.")
        .sample(&[("version", &env!("CARGO_PKG_VERSION"))], 1);
    exposition.family("ready", "1 if /readyz reports the node ready.").sample(&[], u8::from(node.is_ready));
    exposition.family("resident_bytes", "The process's resident memory.").sample(&[], node.resident_bytes);
    exposition.family(
        "core_up",
        "1 if the core has answered this scrape. Otherwise its figures are those of an earlier one.",
    );
    node.answered.iter().for_each(|(core, is_up)| exposition.sample(&[("core", core)], u8::from(*is_up)));
    for (name, help, value_of) in PER_CORE {
        exposition.family(name, help);
        node.cores.iter().for_each(|(core, snapshot)| exposition.sample(&[("core", core)], value_of(snapshot)));
    }
    memory(&mut exposition, &node.cores);
    for (name, help, value_of) in SUMMED {
        exposition.family(name, help).sample(&[], snapshots().map(value_of).fold(0.0, |sum, it| sum + it));
    }
    let oldest = snapshots().map(|it| it.oldest_transaction).max().unwrap_or_default();
    exposition
        .family("oldest_transaction_seconds", "The age of the oldest open transaction.")
        .sample(&[], oldest.as_secs_f64());
    histograms_and_errors(&mut exposition, &Vec::from_iter(snapshots().map(|it| &it.metrics)));
    cluster(&mut exposition, snapshots().find_map(|it| it.cluster.as_ref()));
    for (name, help, value_of) in PER_TOPIC {
        let mut sums = std::collections::BTreeMap::new();
        snapshots().flat_map(|it| &it.topics).for_each(|(topic, it)| *sums.entry(topic).or_insert(0.0) += value_of(it));
        exposition.family(name, help);
        sums.into_iter().for_each(|(topic, sum)| exposition.sample(&[("topic", topic)], sum));
    }
    offsets(&mut exposition, &Vec::from_iter(snapshots()));
    exposition.text
}

fn memory(exposition: &mut Exposition, cores: &[(ShardId, &MetricsSnapshot)]) {
    exposition.family("memory_pool_bytes", "The memory in use in a core's `pool`.");
    for (core, snapshot) in cores {
        snapshot
            .memory_pools
            .iter()
            .for_each(|(pool, bytes)| exposition.sample(&[("core", core), ("pool", pool)], bytes));
    }
    exposition.family(
        "memory_use_ratio",
        "How much one use of a core's memory, named by `share`, has of what it may have now. At 1, clients wait or new \
         state is refused.",
    );
    for (core, snapshot) in cores {
        for it in &snapshot.budgets {
            exposition.sample(&[("core", core), ("share", &it.name)], it.used as f64 / it.limit.max(1) as f64);
        }
    }
    exposition.family(
        "state_refusals_total",
        "Requests refused because the memory for the state named by `share` is full. Raise `core.memory.bytes`.",
    );
    for (at, kind) in STATE_KINDS.iter().enumerate() {
        let count: u64 = cores.iter().map(|(_, snapshot)| snapshot.metrics.state_refusals[at].get()).sum();
        exposition.sample(&[("share", kind)], count);
    }
}

fn histograms_and_errors(exposition: &mut Exposition, histograms_and_errors: &[&ShardMetrics]) {
    let help = "Request latency by `api`, until the response is ready. It includes a fetch's wait for records.";
    exposition.begin("request_seconds", "histogram", help);
    for (at, kind) in REQUEST_KINDS.iter().enumerate() {
        exposition.histogram(("api", kind), &Vec::from_iter(histograms_and_errors.iter().map(|it| &it.requests[at])));
    }
    exposition.begin(
        "disk_seconds",
        "histogram",
        "Disk latency by `operation`, from submission until the core sees the completion.",
    );
    for (at, work) in DISK_OPERATIONS.iter().enumerate() {
        exposition.histogram(("operation", work), &Vec::from_iter(histograms_and_errors.iter().map(|it| &it.disk[at])));
    }
    exposition.family("refusals_total", "Partitions of Produce and Fetch requests that returned an `error`.");
    for code in 0..histograms_and_errors.first().map_or(0, |it| it.errors.len()) {
        if let (Some(name), count @ 1..) = (
            crate::protocol::wire::code::name(code as i16),
            histograms_and_errors.iter().map(|it| it.errors[code].get()).sum::<u64>(),
        ) {
            exposition.sample(&[("error", &name)], count);
        }
    }
}

fn cluster(exposition: &mut Exposition, cluster: Option<&ClusterSnapshot>) {
    for (name, help, value_of) in CLUSTER_WIDE {
        exposition.family(name, help);
        cluster.inspect(|it| exposition.sample(&[], value_of(it)));
    }
    let disks = || cluster.iter().flat_map(|it| &it.disks);
    exposition.family("disk_size_bytes", "The size of the file system of a log directory, named by `folder`.");
    disks().for_each(|(dir, size, _)| exposition.sample(&[("folder", dir)], size));
    exposition.family("disk_free_bytes", "The free space on that file system.");
    disks().for_each(|(dir, _, free)| exposition.sample(&[("folder", dir)], free));
    exposition.family(
        "certificate_expiry_timestamp_seconds",
        "When the first certificate in the chain of a `listener` expires, in seconds since the Unix epoch.",
    );
    for (listener, expiry) in cluster.iter().flat_map(|it| &it.certificates) {
        exposition.sample(&[("listener", listener)], expiry.0 / 1000);
    }
}

/// Two cores may both report a partition or group that has just moved between them. Prometheus rejects duplicate
/// series, so they are deduplicated.
fn offsets(exposition: &mut Exposition, snapshots: &[&MetricsSnapshot]) {
    exposition.family("partition_end_offset", "The high watermark of a `partition` of a `topic` that this node leads.");
    let ends = snapshots.iter().flat_map(|it| &it.high_watermarks).map(|(topic, index, end)| ((topic, index), end));
    for ((topic, index), end) in std::collections::BTreeMap::from_iter(ends) {
        exposition.sample(&[("topic", topic), ("partition", index)], end);
    }
    exposition.family(
        "group_offset",
        "The committed offset of a `group` that this node coordinates, for a `partition` of a `topic`.",
    );
    let all = snapshots
        .iter()
        .flat_map(|it| &it.committed_offsets)
        .map(|(group, topic, index, at)| ((group, topic, index), at));
    for ((group, topic, index), offset) in std::collections::BTreeMap::from_iter(all) {
        exposition.sample(&[("group", group), ("topic", topic), ("partition", index)], offset);
    }
}

#[test]
fn the_manual_lists_every_metric() {
    let text = render(&NodeSnapshot { is_ready: false, resident_bytes: 0, answered: vec![], cores: vec![] });
    let words = |prefix| text.lines().filter_map(move |line: &str| line.strip_prefix(prefix)?.split_once(' '));
    let rows = words("# HELP ")
        .zip(words("# TYPE "))
        .map(|((name, help), (_, kind))| format!("| `{name}` | {kind} | {help} |\n"));
    let head = "# Metrics\n\nThe metrics that a node [serves](monitoring.md) at `/metrics`. Per-core metrics have the label \
         `core`.\nHistograms have buckets that double from 16 us to 17 s.\n\n| name | type | meaning \
         |\n|---|---|---|\n";
    crate::testing::manual::expect_page("metrics.md", &format!("{head}{}", String::from_iter(rows)));
}

#[test]
fn a_label_stays_text() {
    let mut exposition = Exposition::default();
    exposition.family("x", "y").sample(&[("group", &"a\"} 1\n\\"), ("partition", &7)], 2);
    assert_eq!(exposition.text.lines().last().unwrap(), r#"ringmill_x{group="a\"} 1\n\\",partition="7"} 2"#);
}
