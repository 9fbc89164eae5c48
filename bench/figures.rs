//! What a run found, apart from how it was measured and how it is shown.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Product {
    Ringmill,
    Kafka,
}

impl Product {
    pub const BOTH: [Self; 2] = [Self::Ringmill, Self::Kafka];
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ringmill => "ringmill",
            Self::Kafka => "Kafka",
        })
    }
}

/// Values are in bytes, records, seconds and shares of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    BytesPerSecond,
    BytesPerCpuSecond,
    RecordsPerSecond,
    RecordsPerCpuSecond,
    CommitsPerSecond,
    CommitsPerCpuSecond,
    P50,
    P99,
    P999,
    /// With nothing going on beside the topic.
    QuietP99,
    /// The p99 over the quiet one.
    Slowdown,
    Took,
    /// The share of the records per second that an authorizer takes away.
    AclCost,
    RangerCost,
    /// The same, of the records per CPU-second.
    AclCpuCost,
    RangerCpuCost,
    SettledClassic,
    SettledConsumer,
    /// The longest gap between two acknowledgements of a partition, whichever node went.
    Pause,
    /// The same, when the quorum's leader went.
    PauseOfQuorumLeader,
    /// The same, when another node went.
    PauseOfQuorumFollower,
    /// The same, just before a node went.
    UndisturbedGap,
    /// The bytes that the broker read from the disk, over those that it served.
    FromDisk,
    /// Summed over the nodes.
    BrokerCpu,
    BusiestNodeCpu,
    GeneratorCpu,
    /// The rest of the machine: the kernel's threads, other programs, and what a hypervisor took.
    OtherCpu,
    Ready,
    /// In a cluster, this and the next are the largest node's.
    Resident,
    PeakResident,
    WarmedFor,
    MeasuredFor,
}

/// One broker's figures for one workload.
pub type Figures = BTreeMap<Metric, f64>;

/// What the machine carries with no broker, in bytes per second.
#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    pub disk_read: f64,
    pub loopback: f64,
}

#[derive(Debug, Default)]
pub struct Results {
    /// Lines that say what ran, and where.
    pub setting: Vec<String>,
    pub figures: BTreeMap<(&'static str, Product), Figures>,
    pub ceilings: Option<Ceilings>,
    /// The workloads for which a broker's warm-up was cut before its figures had stopped improving.
    pub cold: BTreeSet<(&'static str, Product)>,
    /// Lines that break a figure down.
    pub details: Vec<String>,
    pub failures: Vec<String>,
}
