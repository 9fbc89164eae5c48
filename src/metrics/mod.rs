//! What a node tells of itself. `docs/metrics.md` lists it.
//!
//! A shard counts in plain cells of its own thread. When somebody asks, it takes a [`Census`], which another thread
//! turns into text. So a node that nobody watches pays for a few additions and looks at the clock.

mod census;
mod meters;
mod registry;
mod sheet;

pub use self::census::{Census, ClusterCensus, SERIES_MAX, ScrubProgress, Share};
pub use self::meters::{DiskWork, RequestKind, with};
pub use self::registry::{Question, Registry};
