//! The workloads, the figures that each reports, and ringmill's targets.

use std::time::Duration;

use super::figures::Metric::{self, *};
use Target::*;

pub const GB: u64 = 1_000_000_000;
/// ringmill's `core.memory.bytes`, which is its default.
pub const MEMORY_BUDGET: u64 = 512 << 20;
pub const BACKLOG_WRITTEN: u64 = 4 * GB;
/// The rest is twice ringmill's memory, so no byte that is read can still lie in its cache of the tail.
pub const BACKLOG_READ: u64 = 3 * GB;

/// What a topic with [`retention`] holds: up to two segments for each partition, and a second's writes.
pub const RETAINED_BYTES: u64 = 5 * GB;

/// Topic settings that delete all but the newest segments.
pub fn retention(partitions: usize) -> [(&'static str, String); 3] {
    let segment_bytes = (2 * GB / partitions as u64).to_string();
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

/// Each connection is one producer, whose requests go round the partitions, `batches` of them at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub partitions: usize,
    pub connections: usize,
    /// In each request. It divides `partitions`.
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

    pub fn reads_backlog(&self) -> bool {
        self.traffic().is_some_and(|traffic| traffic.pattern == Pattern::Backlog)
    }
}

impl Traffic {
    pub const fn flood(shape: Shape) -> Self {
        Self { pattern: Pattern::Flood, shape, synced: false, retention: false }
    }

    /// Runs the same code as fast as it goes. A JIT compiler counts calls, and waiting for a disk or a clock makes few.
    pub fn hurried(self) -> Self {
        let pattern = if let Pattern::Paced(_) = self.pattern { Pattern::Paced(None) } else { self.pattern };
        Self { pattern, synced: false, ..self }
    }
}

pub const BULK: Shape = Shape { partitions: 16, connections: 4, batches: 1, records: 128, value_bytes: 1024 };
const KEYED: Shape = Shape { partitions: 200, connections: 4, batches: 50, records: 1, value_bytes: 1024 };
const SINGLE: Shape = Shape { partitions: 16, connections: 50, batches: 1, records: 1, value_bytes: 200 };
pub const QUIET: Traffic = Traffic {
    pattern: Pattern::Paced(Some(Duration::from_millis(1))),
    ..Traffic::flood(Shape { partitions: 1, connections: 1, ..SINGLE })
};

const MEMORY: (Metric, Option<Target>) = (PeakResident, Some(WithinMemoryBudget));

const BESIDE_CLEANUP: &[(Metric, Option<Target>)] =
    &[(QuietP99, None), (P99, None), (Slowdown, Some(AtMost(2.0))), (Took, None)];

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
];
