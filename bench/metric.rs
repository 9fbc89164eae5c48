//! What is measured, and how each figure is written.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What one turn of one side gave.
pub type Figures = BTreeMap<Metric, f64>;

#[derive(Clone, Copy)]
enum Unit {
    Count,
    Bytes,
    ByteRate,
    Time,
    Share,
    Ratio,
}

macro_rules! metrics {
    ($($(#[$doc:meta])* $name:ident: $unit:ident, $label:literal;)*) => {
        /// Values are in bytes, records, seconds and shares of one.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum Metric { $($(#[$doc])* $name,)* }

        impl Metric {
            pub fn label(self) -> &'static str { match self { $(Self::$name => $label,)* } }
            fn unit(self) -> Unit { match self { $(Self::$name => Unit::$unit,)* } }
        }
    };
}

metrics! {
    // At the highest rate.
    BytesPerSecond: ByteRate, "bytes per second";
    BytesPerCpuSecond: Bytes, "bytes per CPU-second";
    RecordsPerSecond: Count, "records per second";
    RecordsPerCpuSecond: Count, "records per CPU-second";
    CommitsPerSecond: Count, "commits per second";
    CommitsPerCpuSecond: Count, "commits per CPU-second";
    /// Summed over the nodes.
    BrokerCpu: Share, "broker CPU";
    GeneratorCpu: Share, "generator CPU";
    /// The rest of the machine: the kernel's threads, other programs, and what a hypervisor took.
    OtherCpu: Share, "other CPU";
    /// The share of the time in which it had a request.
    DiskBusy: Share, "disk busy";

    // At a set rate.
    Rate: Count, "paced records per second";
    P50: Time, "p50";
    P99: Time, "p99";
    P999: Time, "p99.9";
    P9999: Time, "p99.99";
    CpuPerRecord: Time, "paced CPU per record";
    CpuPerRequest: Time, "CPU per request";
    PacedBrokerCpu: Share, "paced broker CPU";
    PacedGeneratorBusy: Share, "paced generator busy";
    /// The share of the time in which a hypervisor kept the average CPU from its work.
    PacedStolen: Share, "paced time stolen";
    BacklogBytesPerSecond: ByteRate, "backlog read at";
    /// The bytes that the broker read from the disk, over those of the backlog.
    FromDisk: Share, "read from the disk";

    // With other programs as clients.
    ProducerRate: Count, "ProducerPerformance, records per second";
    ProducerCpuPerRecord: Time, "ProducerPerformance, broker CPU per record";
    ProducerP99: Time, "ProducerPerformance, p99";
    ConsumerRate: Count, "ConsumerPerformance, records per second";
    ConsumerCpuPerRecord: Time, "ConsumerPerformance, broker CPU per record";
    EndToEndMean: Time, "EndToEndLatency, mean";
    /// From the call that sends a record until its acknowledgement reaches the application.
    ClientMean: Time, "client's mean latency";
    ClientP99: Time, "client's p99";
    ClientRequests: Count, "client's requests per second";
    ClientThreads: Count, "client's threads";
    ClientCpuPerRecord: Time, "client's CPU per record";

    /// With nothing going on beside the topic.
    QuietP99: Time, "quiet p99";
    Slowdown: Ratio, "p99 over quiet p99";
    Took: Time, "took";
    /// The share of the rate that an authorizer takes away.
    AclCost: Share, "10,000 ACLs cost, per second";
    AclCpuCost: Share, "10,000 ACLs cost, per CPU-second";
    RangerCost: Share, "1,000 Ranger policies cost, per second";
    RangerCpuCost: Share, "1,000 Ranger policies cost, per CPU-second";
    SettledClassic: Time, "classic group settles in";
    SettledConsumer: Time, "KIP-848 group settles in";
    /// The longest gap between two acknowledgements of a partition, whichever node went.
    Pause: Time, "writes pause for";
    PauseOfQuorumLeader: Time, "pause if the quorum's leader goes";
    PauseOfQuorumFollower: Time, "pause if another node goes";
    UndisturbedGap: Time, "pause if no node goes";
    Ready: Time, "ready after";
    Created: Time, "partitions created in";
    FirstWrites: Time, "first writes take";
    Stopped: Time, "stops in";
    ReadyAfterKill: Time, "ready after a kill";
    BusiestNodeCpu: Share, "CPU of the busiest node";
    /// In a cluster, this and the next are the largest node's.
    Resident: Bytes, "resident";
    PeakResident: Bytes, "peak resident";
    WarmedFor: Time, "warmed for";

    // The machine, with no broker.
    DiskWrite: ByteRate, "direct writes of 1 MiB";
    DiskRead: ByteRate, "direct reads of 1 MiB";
    BlockP50: Time, "a direct write of 4 KiB, p50";
    BlockP99: Time, "a direct write of 4 KiB, p99";
    BlockP999: Time, "a direct write of 4 KiB, p99.9";
    SyncedBlockP50: Time, "the same and a sync, p50";
    SyncedBlockP99: Time, "the same and a sync, p99";
    Loopback: ByteRate, "one loopback TCP stream";
}

impl Metric {
    pub fn show(self, value: f64) -> String {
        match self.unit() {
            Unit::Count => grouped(value),
            Unit::Bytes => format!("{} MB", grouped(value / 1e6)),
            Unit::ByteRate => format!("{} MB/s", grouped(value / 1e6)),
            Unit::Time if value < 1e-3 => format!("{} us", significant(value * 1e6)),
            Unit::Time if value < 1.0 => format!("{} ms", significant(value * 1e3)),
            Unit::Time => format!("{} s", significant(value)),
            Unit::Share => format!("{:.1}%", value * 100.0),
            Unit::Ratio => times(value),
        }
    }
}

/// Of an even number of values, the higher of the middle two. There must be at least one.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Leaves out those of which a part is unknown.
pub fn quotients<const N: usize>(parts: [(Metric, Option<f64>, Option<f64>); N]) -> Figures {
    parts.into_iter().filter_map(|(metric, above, below)| Some((metric, above? / below?))).collect()
}

pub fn times(ratio: f64) -> String {
    if ratio < 0.1 { format!("{ratio:.3}x") } else { format!("{}x", significant(ratio)) }
}

fn significant(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => grouped(value),
    }
}

/// Rounded, with commas between the thousands.
pub fn grouped(value: f64) -> String {
    match value.round() as u64 {
        whole @ ..1000 => whole.to_string(),
        whole => format!("{},{:03}", grouped((whole / 1000) as f64), whole % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_has_three_digits_and_a_unit_that_fits() {
        let shown = [2.5e-6, 186.4e-6, 0.013_574, 16.06].map(|seconds| Metric::P99.show(seconds));
        assert_eq!(shown, ["2.50 us", "186 us", "13.6 ms", "16.1 s"]);
        assert_eq!(Metric::RecordsPerSecond.show(1_004_000.4), "1,004,000");
        assert_eq!([0.004, 0.5, 51.03].map(times), ["0.004x", "0.50x", "51.0x"]);
    }
}
