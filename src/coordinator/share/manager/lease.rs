//! When a leader may deliver records.
//!
//! A leader may have been replaced without knowing it, and its successor may have confirmed acknowledgements since. So
//! it delivers a record only in one of three cases:
//!
//! - The coordinator has accepted a write that began after the fetch arrived, so no successor had loaded the state.
//! - The coordinator has accepted a write that began less than [`LEASE`] ago. A successor waits that long after its load.
//! - The record was appended after the fetch arrived, so nobody can have acknowledged it before.

use std::time::Duration;

use crate::host::Instant;
use crate::model::Offset;

pub(super) const LEASE: Duration = Duration::from_millis(250);

/// What was known of a share-partition when a fetch arrived.
#[derive(Clone, Copy)]
pub struct ShareFetchArrival {
    /// When the fetch's session added the partition. The group's offsets may have been reset until then.
    pub added_at: Instant,
    pub arrived_at: Instant,
    pub log_end: Offset,
}

#[derive(Default)]
pub(super) struct Lease {
    /// When the last committed write began.
    pub verified_at: Option<Instant>,
}

impl Lease {
    /// Whether the records from `first` on may be delivered.
    pub fn allows(&self, now: Instant, arrival: ShareFetchArrival, first: Offset) -> bool {
        let verified_at = self.verified_at.filter(|&at| at >= arrival.added_at);
        verified_at.is_some_and(|at| at >= arrival.arrived_at || now < at + LEASE || first >= arrival.log_end)
    }
}
