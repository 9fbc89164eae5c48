//! The node's metrics. `docs/metrics.md` lists them.
//!
//! A shard counts in thread-local cells. On a scrape it takes a [`MetricsSnapshot`], which another thread renders as
//! text. So a node that is not scraped pays only for a few additions and clock reads.

mod counters;
mod exposition;
mod registry;
mod snapshot;
pub mod visits;

pub use self::counters::{DiskOperation, RequestKind, StateKind, TopicTraffic, with};
pub use self::registry::{Query, Registry, serve_queries};
pub use self::snapshot::{BudgetUsage, ClusterSnapshot, MetricsSnapshot, SERIES_MAX, ScrubProgress, TopicBytes};
