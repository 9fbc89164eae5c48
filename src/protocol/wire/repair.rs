//! The messages with which a replica fetches batches that are corrupt in its own log.
//! `docs/internals/replication.md` has the rules.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::replicate::{NO_EPOCH, PeerProtocol};
use super::{Request, message};
use crate::model::{LeaderEpoch, Offset, PartitionId};

impl PeerProtocol for RepairRequest {
    const HANDSHAKE_KEY: i16 = 10_014;
    const NAME: &str = "repair";
}

impl Request for RepairRequest {
    const KEY: i16 = 10_015;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = RepairResponse;
}

message! {
    pub struct RepairRequest {
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        from: Offset,
        /// Two logs that have the same leader epoch at this offset are equal up to it.
        anchor: Offset,
        /// Asks the replica to compact its log this far, because the requester cannot use a less compacted copy.
        compact_below: Offset,
    }

    pub struct RepairResponse {
        log_start_offset: Offset,
        /// Verified batches, from the one that holds `from`.
        batches: Bytes,
        /// Where the read ended. Compaction has removed whatever `batches` lacks below it.
        next_offset: Offset,
        /// The replica's own copy of `from` is corrupt or unreadable.
        is_corrupt: bool,
        /// The replica has corruption somewhere in its log, and so does not compact.
        has_corruption: bool,
        anchor_epoch: LeaderEpoch = NO_EPOCH,
        /// The batches are at least this compacted, and lack no tombstone from `tombstones_gone_below` on.
        clean_below: Offset,
        tombstones_gone_below: Offset,
        /// The replica leads under the request's leader epoch.
        is_leader: bool,
        /// The leader's epochs are reliable too, and the requester is in neither the ISR nor the ELR.
        allows_truncation: bool,
    }
}
