//! The workloads, the figures that each reports, and ringmill's targets.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::figures::Metric::{self, *};
use Target::*;

pub const GB: u64 = 1_000_000_000;
/// ringmill's `core.memory.bytes`, which is its default.
pub const MEMORY_BUDGET: u64 = 512 << 20;
/// A cluster has this many nodes, and each holds a replica of every partition.
pub const NODES: usize = 3;
pub const BACKLOG_WRITTEN: u64 = 4 * GB;
/// The rest is twice ringmill's memory, so no byte that is read can still lie in its cache of the tail.
pub const BACKLOG_READ: u64 = 3 * GB;

/// What a topic with [`retention`] holds, over all its replicas: up to two segments for each, and a second's writes.
pub const RETAINED_BYTES: u64 = 5 * GB;

/// Topic settings that delete all but the newest segments of so many replicas.
pub fn retention(replicas: usize) -> [(&'static str, String); 3] {
    let segment_bytes = (2 * GB / replicas as u64).to_string();
    [("segment.bytes", segment_bytes.clone()), ("retention.bytes", segment_bytes), ("file.delete.delay.ms", "0".into())]
}

#[derive(Debug)]
pub struct Workload {
    pub name: &'static str,
    pub kind: Kind,
    pub rows: &'static [(Metric, Option<Target>)],
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Traffic(Traffic),
    /// Starts on an empty folder, and does nothing.
    Idle,
    /// Stores so many bytes, is killed, and starts again.
    Recovery {
        bytes: u64,
    },
    /// Writes a record to each partition, and then does nothing.
    Partitions {
        count: usize,
        files_max: u64,
    },
    /// Takes the latency of one topic while another is cleaned up.
    Cleanup(Cleanup),
    /// The members of a group all join at once.
    Group {
        members: usize,
        partitions: usize,
    },
    /// The same traffic without an authorizer, with ACLs and with Ranger.
    Authorizers(Traffic),
    /// Each node of a cluster in turn gets this signal, while a client writes.
    Outage(Signal),
    /// Writes a record to each partition of a cluster, and then does nothing.
    ReplicatedPartitions {
        count: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Cleanup {
    Compaction,
    Deletion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    pub pattern: Pattern,
    pub shape: Shape,
    /// With `flush.messages=1`.
    pub synced: bool,
    /// Old segments are deleted meanwhile, which lets Kafka reuse the pages of its cache.
    pub retention: bool,
    /// One for each node.
    pub replicas: usize,
    /// The consumer is in a follower's rack.
    pub from_follower: bool,
    /// Each request is a [`TRANSACTION`], and is followed by its commit. Each producer is a transactional id.
    pub transactional: bool,
    pub tls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Every connection keeps its pipeline full.
    Flood,
    /// Records go to a waiting consumer at this interval or, with none, each when the last has arrived.
    Paced(Option<Duration>),
    /// Consumers read a stored log from its start.
    Backlog,
}

/// Each producer has a connection to each leader, whose partitions its requests go round, `batches` at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub partitions: usize,
    pub producers: usize,
    /// In each request, unless its leader has fewer partitions.
    pub batches: usize,
    /// In each batch.
    pub records: usize,
    pub value_bytes: usize,
}

/// What ringmill's figure must be.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    TimesKafkaAtLeast(f64),
    TimesKafkaAtMost(f64),
    ShareOfDiskAtLeast(f64),
    AtMost(f64),
    WithinMemoryBudget,
}

impl Workload {
    pub fn traffic(&self) -> Option<Traffic> {
        if let Kind::Traffic(traffic) = self.kind { Some(traffic) } else { None }
    }

    pub fn needs_cluster(&self) -> bool {
        match self.kind {
            Kind::Traffic(traffic) => traffic.replicas > 1,
            kind => matches!(kind, Kind::Outage(_) | Kind::ReplicatedPartitions { .. }),
        }
    }

    pub fn is_secured(&self) -> bool {
        matches!(self.kind, Kind::Authorizers(_) | Kind::Traffic(Traffic { tls: true, .. }))
    }

    pub fn starts_its_broker(&self) -> bool {
        self.traffic().is_none() || self.is_secured()
    }

    pub fn reads_backlog(&self) -> bool {
        self.traffic().is_some_and(|traffic| traffic.pattern == Pattern::Backlog)
    }
}

impl Traffic {
    pub const fn flood(shape: Shape) -> Self {
        Self {
            pattern: Pattern::Flood,
            shape,
            synced: false,
            retention: false,
            replicas: 1,
            from_follower: false,
            transactional: false,
            tls: false,
        }
    }

    pub const fn replicated(self) -> Self {
        Self { replicas: NODES, ..self }
    }

    /// Runs the same code as fast as it goes. A JIT compiler counts calls, and waiting for a disk or a clock makes few.
    pub fn hurried(self) -> Self {
        let pattern = match self.pattern {
            // Kafka's follower may hear that a record is committed only with the next one, so that must not wait for it.
            Pattern::Paced(_) if !self.from_follower => Pattern::Paced(None),
            pattern => pattern,
        };
        Self { pattern, synced: false, ..self }
    }
}

pub const BULK: Shape = Shape { partitions: 16, producers: 4, batches: 1, records: 128, value_bytes: 1024 };
const KEYED: Shape = Shape { partitions: 200, producers: 4, batches: 50, records: 1, value_bytes: 1024 };
const SINGLE: Shape = Shape { partitions: 16, producers: 50, batches: 1, records: 1, value_bytes: 200 };
pub const QUIET: Traffic = Traffic {
    pattern: Pattern::Paced(Some(Duration::from_millis(1))),
    ..Traffic::flood(Shape { partitions: 1, producers: 1, ..SINGLE })
};

/// The records that a transaction has in each partition.
pub const TRANSACTION: [u64; 4] = [3, 3, 2, 2];

const fn transactions(pattern: Pattern, producers: usize) -> Kind {
    let shape = Shape { partitions: TRANSACTION.len(), producers, batches: TRANSACTION.len(), ..SINGLE };
    Kind::Traffic(Traffic { pattern, transactional: true, ..Traffic::flood(shape) })
}

const MEMORY: (Metric, Option<Target>) = (PeakResident, Some(WithinMemoryBudget));

const BESIDE_CLEANUP: &[(Metric, Option<Target>)] =
    &[(QuietP99, None), (P99, None), (Slowdown, Some(AtMost(2.0))), (Took, None)];

const AUTHORIZED: &[(Metric, Option<Target>)] = &[
    (RecordsPerSecond, None),
    (RecordsPerCpuSecond, None),
    (AclCost, Some(AtMost(0.03))),
    (AclCpuCost, Some(AtMost(0.03))),
    (RangerCost, Some(AtMost(0.03))),
    (RangerCpuCost, Some(AtMost(0.03))),
];

const fn pauses(seconds_max: f64) -> [(Metric, Option<Target>); 4] {
    [
        (Pause, Some(AtMost(seconds_max))),
        (PauseOfQuorumLeader, None),
        (PauseOfQuorumFollower, None),
        (UndisturbedGap, None),
    ]
}

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "bulk",
        kind: Kind::Traffic(Traffic { retention: true, ..Traffic::flood(BULK) }),
        rows: &[
            (BytesPerCpuSecond, Some(TimesKafkaAtLeast(2.5))),
            (BytesPerSecond, Some(TimesKafkaAtLeast(1.0))),
            MEMORY,
        ],
    },
    Workload {
        name: "keyed",
        kind: Kind::Traffic(Traffic::flood(KEYED)),
        rows: &[(RecordsPerCpuSecond, Some(TimesKafkaAtLeast(5.0))), (RecordsPerSecond, None), MEMORY],
    },
    Workload {
        name: "single",
        kind: Kind::Traffic(Traffic::flood(SINGLE)),
        rows: &[(RecordsPerCpuSecond, Some(TimesKafkaAtLeast(4.0))), (RecordsPerSecond, None), MEMORY],
    },
    Workload {
        name: "keyed-synced",
        kind: Kind::Traffic(Traffic { synced: true, ..Traffic::flood(KEYED) }),
        rows: &[(RecordsPerSecond, Some(TimesKafkaAtLeast(30.0))), (RecordsPerCpuSecond, None), MEMORY],
    },
    Workload {
        name: "quiet",
        kind: Kind::Traffic(QUIET),
        rows: &[(P50, Some(TimesKafkaAtMost(1.0))), (P99, Some(TimesKafkaAtMost(2.0 / 3.0))), (P999, None)],
    },
    Workload {
        name: "quiet-synced",
        kind: Kind::Traffic(Traffic { synced: true, ..QUIET }),
        rows: &[(P50, Some(TimesKafkaAtMost(0.5))), (P99, Some(TimesKafkaAtMost(0.5))), (P999, None)],
    },
    Workload {
        name: "transactions",
        kind: transactions(Pattern::Flood, 256),
        rows: &[
            (CommitsPerSecond, Some(TimesKafkaAtLeast(3.0))),
            (CommitsPerCpuSecond, Some(TimesKafkaAtLeast(3.0))),
            MEMORY,
        ],
    },
    Workload {
        name: "transaction-latency",
        kind: transactions(Pattern::Paced(Some(Duration::from_millis(4))), 8),
        rows: &[(P50, None), (P99, Some(TimesKafkaAtMost(1.0 / 3.0))), (P999, None)],
    },
    Workload {
        name: "backlog",
        kind: Kind::Traffic(Traffic { pattern: Pattern::Backlog, ..Traffic::flood(BULK) }),
        rows: &[(BytesPerSecond, Some(ShareOfDiskAtLeast(0.7))), (BytesPerCpuSecond, None), (FromDisk, None), MEMORY],
    },
    Workload {
        name: "idle",
        kind: Kind::Idle,
        rows: &[(Ready, Some(AtMost(1.0))), (Resident, Some(AtMost(64e6))), (BrokerCpu, Some(AtMost(0.01)))],
    },
    Workload { name: "recovery", kind: Kind::Recovery { bytes: 10 * GB }, rows: &[(Ready, Some(AtMost(3.0)))] },
    Workload {
        name: "partitions",
        kind: Kind::Partitions { count: 10_000, files_max: 4096 },
        rows: &[(Resident, Some(AtMost(200e6))), (BrokerCpu, None)],
    },
    Workload { name: "compaction", kind: Kind::Cleanup(Cleanup::Compaction), rows: BESIDE_CLEANUP },
    Workload { name: "deletion", kind: Kind::Cleanup(Cleanup::Deletion), rows: BESIDE_CLEANUP },
    Workload {
        name: "group",
        kind: Kind::Group { members: 200, partitions: 2000 },
        rows: &[(SettledClassic, Some(TimesKafkaAtMost(1.0))), (SettledConsumer, Some(TimesKafkaAtMost(1.0)))],
    },
    Workload {
        name: "bulk-tls",
        kind: Kind::Traffic(Traffic { retention: true, tls: true, ..Traffic::flood(BULK) }),
        rows: &[(BytesPerCpuSecond, Some(TimesKafkaAtLeast(2.0))), (BytesPerSecond, None), MEMORY],
    },
    Workload { name: "keyed-authorized", kind: Kind::Authorizers(Traffic::flood(KEYED)), rows: AUTHORIZED },
    Workload { name: "single-authorized", kind: Kind::Authorizers(Traffic::flood(SINGLE)), rows: AUTHORIZED },
    Workload {
        name: "cluster-bulk",
        kind: Kind::Traffic(Traffic { retention: true, ..Traffic::flood(BULK).replicated() }),
        rows: &[(BytesPerCpuSecond, Some(TimesKafkaAtLeast(2.0))), (BytesPerSecond, None), MEMORY],
    },
    Workload {
        name: "cluster-keyed",
        kind: Kind::Traffic(Traffic::flood(KEYED).replicated()),
        rows: &[(RecordsPerCpuSecond, Some(TimesKafkaAtLeast(5.0))), (RecordsPerSecond, None), MEMORY],
    },
    Workload {
        name: "cluster-quiet",
        kind: Kind::Traffic(QUIET.replicated()),
        rows: &[(P50, Some(TimesKafkaAtMost(1.0))), (P99, Some(TimesKafkaAtMost(0.5))), (P999, None)],
    },
    Workload {
        name: "cluster-follower",
        kind: Kind::Traffic(Traffic { from_follower: true, ..QUIET.replicated() }),
        rows: &[(P50, None), (P99, Some(TimesKafkaAtMost(0.2))), (P999, None)],
    },
    // It precedes the kill, because it gains more from a JVM that has not been restarted.
    Workload { name: "cluster-term", kind: Kind::Outage(Signal::SIGTERM), rows: &pauses(0.1) },
    Workload { name: "cluster-kill", kind: Kind::Outage(Signal::SIGKILL), rows: &pauses(2.0) },
    Workload {
        name: "cluster-idle",
        kind: Kind::ReplicatedPartitions { count: 3000 },
        rows: &[(BusiestNodeCpu, Some(AtMost(0.02))), (Resident, None)],
    },
];
