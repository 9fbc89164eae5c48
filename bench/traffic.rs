//! What a load sends, who reads it, and how fast it goes.

use anyhow::{Result, ensure};
use ringmill::internal::Codec;
use serde::Deserialize;

use super::broker::KAFKAS_FLUSH_MESSAGES;

pub const MB: u64 = 1_000_000;
pub const GB: u64 = 1000 * MB;
/// A cluster has this many nodes, and each holds a replica of every partition.
pub const NODES: usize = 3;
/// The records that a transaction has in each partition.
pub const TRANSACTION: [u64; 4] = [3, 3, 2, 2];
/// Kafka's own producer sends no more in one request.
const REQUEST_BYTES_MAX: usize = 1 << 20;
/// Kafka's default limit on the size of a share group.
const SHARE_CONSUMERS_MAX: usize = 200;

/// `docs/benchmark.md` explains each field to those who write workloads.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Traffic {
    pub request: RequestType,
    pub partitions: usize,
    /// Each has a connection to each leader, and its requests go round that leader's partitions.
    pub producers: usize,
    /// Batches per request, unless the leader has fewer partitions.
    pub batches: usize,
    /// Records per batch.
    pub records: usize,
    pub value_bytes: usize,
    #[serde(with = "CodecName")]
    pub codec: Codec,
    /// Each request is a [`TRANSACTION`], and is followed by its commit. Each producer is a transactional id.
    pub transactional: bool,

    /// Each group reads every record.
    pub groups: usize,
    pub group_type: GroupType,
    /// Consumers per group.
    pub consumers: usize,
    /// The consumer is in a follower's rack.
    pub from_follower: bool,
    pub backlog: Backlog,

    /// With `flush.messages=1`.
    pub synced: bool,
    /// With no flush setting on the topic or the broker, so that ringmill fsyncs a sole replica and Kafka does not.
    pub default_flush: bool,
    /// Older segments are deleted meanwhile, which also lets Kafka reuse the pages of its cache.
    pub retention_mb: Option<u64>,
    /// One for each node.
    pub replicas: usize,
    pub tls: bool,
    /// ringmill's `core.busy.poll.us`.
    pub busy_poll_us: u32,
    /// ringmill's cores, which all share the one CPU.
    pub cores: u8,
    /// With `advertised.brokers=nodes`.
    pub one_port: bool,

    /// Whether the highest rate is measured.
    pub flood: bool,
    /// Latency is measured at so many records per second,
    pub rate: Option<f64>,
    /// or at this share of Kafka's highest rate.
    pub share: Option<f64>,
    /// Further shares, each measured once, for the plot of latency against throughput.
    pub sweep: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RequestType {
    Produce,
    /// Each producer commits for a group of its own, and `batches` is the number of partitions in a commit.
    OffsetCommit,
    /// By timestamp, in a log that has batches of `records` records.
    ListOffsets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GroupType {
    Consumer,
    Share,
}

/// Another topic, which is read from its start while latency is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backlog {
    None,
    /// It is dropped from the page cache first, as if it had outgrown that.
    Disk,
    Cached,
}

#[derive(Deserialize)]
#[serde(remote = "Codec", rename_all = "lowercase")]
enum CodecName {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            request: RequestType::Produce,
            partitions: 1,
            producers: 1,
            batches: 1,
            records: 1,
            value_bytes: 200,
            codec: Codec::None,
            transactional: false,
            groups: 0,
            group_type: GroupType::Consumer,
            consumers: 1,
            from_follower: false,
            backlog: Backlog::None,
            synced: false,
            default_flush: false,
            retention_mb: None,
            replicas: 1,
            tls: false,
            busy_poll_us: 0,
            cores: 1,
            one_port: false,
            flood: true,
            rate: None,
            share: None,
            sweep: Vec::new(),
        }
    }
}

impl Traffic {
    /// The fastest way to fill a disk.
    pub fn bulk() -> Self {
        Self { partitions: 16, producers: 4, records: 128, value_bytes: 1024, ..Self::default() }
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog != Backlog::None
    }

    /// Whether it needs no TLS, transaction or backlog.
    pub fn is_plain(&self) -> bool {
        !self.tls && !self.transactional && !self.has_backlog()
    }

    pub fn is_share(&self) -> bool {
        self.group_type == GroupType::Share
    }

    pub fn is_paced(&self) -> bool {
        self.rate.or(self.share).is_some()
    }

    pub fn topic_settings(&self) -> Vec<(&'static str, String)> {
        let flush_messages = if self.synced { 1 } else { KAFKAS_FLUSH_MESSAGES };
        let mut settings =
            Vec::from_iter((!self.default_flush).then(|| ("flush.messages", flush_messages.to_string())));
        if let Some(bytes) = self.segment_bytes().map(|bytes| bytes.to_string()) {
            settings.extend([("segment.bytes", bytes.clone()), ("retention.bytes", bytes)]);
            settings.push(("file.delete.delay.ms", "0".into()));
        }
        settings
    }

    fn segment_bytes(&self) -> Option<u64> {
        Some(self.retention_mb?.saturating_mul(MB) / (self.partitions * self.replicas) as u64)
    }

    pub fn check(&self) -> Result<()> {
        for (name, value, least, most) in [
            ("partitions", self.partitions, 1, 100_000),
            ("producers", self.producers, 1, 10_000),
            ("batches", self.batches, 1, self.partitions),
            ("records", self.records, 1, 100_000),
            ("value_bytes", self.value_bytes, 1, REQUEST_BYTES_MAX),
            ("busy_poll_us", self.busy_poll_us as usize, 0, 1_000_000),
            ("cores", self.cores.into(), 1, 16),
            ("groups", self.groups, 0, 100),
            ("consumers", self.consumers, 1, if self.is_share() { SHARE_CONSUMERS_MAX } else { self.partitions }),
        ] {
            ensure!((least..=most).contains(&value), "{name} is {value}, and must be from {least} to {most}");
        }
        let request_bytes = self.batches * self.records * self.value_bytes;
        ensure!(
            request_bytes <= REQUEST_BYTES_MAX,
            "a request has {request_bytes} bytes of values, and may have 1 MiB"
        );
        ensure!([1, NODES].contains(&self.replicas), "replicas must be 1 or {NODES}");
        let segments_fit = self.segment_bytes().is_none_or(|bytes| (1 << 20..1 << 31).contains(&bytes));
        ensure!(segments_fit, "retention_mb must leave each replica of a partition from 1 MiB to 2 GiB");
        ensure!(!self.tls || self.replicas == 1, "tls needs replicas = 1");
        let follows_one = (self.replicas, self.partitions, self.groups) == (NODES, 1, 1);
        ensure!(!self.from_follower || follows_one, "from_follower needs {NODES} replicas, 1 partition and 1 group");
        let is_transaction = self.partitions == TRANSACTION.len() && self.codec == Codec::None && !self.tls;
        ensure!(!self.transactional || is_transaction, "transactional needs 4 partitions, no codec and no tls");
        let suits_share = self.groups > 0 && self.is_plain() && !self.from_follower;
        ensure!(
            !self.is_share() || suits_share,
            "share groups need groups, and no tls, transactions, backlog or follower"
        );
        ensure!(!self.synced || !self.default_flush, "give synced or default_flush, and not both");
        let only_calls =
            self.is_plain() && self.groups == 0 && self.codec == Codec::None && self.retention_mb.is_none();
        ensure!(
            self.request == RequestType::Produce || only_calls,
            "only produce takes tls, transactions, a backlog, groups, a codec or retention_mb"
        );
        self.check_pace()
    }

    fn check_pace(&self) -> Result<()> {
        ensure!(self.flood || self.rate.is_some(), "without flood, there must be a rate");
        ensure!(self.rate.is_none() || self.share.is_none(), "give a rate or a share, and not both");
        ensure!(self.rate.is_none_or(|rate| (1.0..=1e9).contains(&rate)), "rate must be from 1 to a billion");
        let mut shares = self.share.iter().chain(&self.sweep);
        ensure!(shares.all(|share| (0.01..=100.0).contains(share)), "share and sweep must be from 0.01 to 100");
        ensure!(self.sweep.is_empty() || self.share.is_some(), "a sweep needs a share");
        ensure!(!self.has_backlog() || self.is_paced(), "a backlog needs a rate or a share");
        Ok(())
    }
}
