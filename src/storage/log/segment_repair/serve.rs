//! Reads batches for another replica's repair.

use std::rc::Rc;

use crate::protocol::wire::repair::{RepairRequest, RepairResponse};
use crate::protocol::wire::replicate::NO_EPOCH;
use crate::storage::{Log, ReadCursor, ReadError};

/// The size limit of one response, unless its first batch is larger.
const RESPONSE_BYTES: usize = 512 << 10;

pub async fn serve(log: &Rc<Log>, request: &RepairRequest) -> Option<RepairResponse> {
    log.watermarks.want_compaction_below(request.compact_below.min(log.written()));
    let (truncations, clean_below) = (log.state().versions.truncations(), log.state().cleanup.clean_below);
    let log_start_offset = log.log_start_offset();
    let mut cursor = ReadCursor::new(request.from.max(log_start_offset), log.written(), RESPONSE_BYTES, true);
    let is_corrupt = match log.read(&mut cursor).await {
        Ok(()) => false,
        Err(ReadError::Deleted) => return None,
        Err(_) => true,
    };
    let state = log.state();
    let anchor_epoch = state.epochs.at(request.anchor).filter(|_| state.knows_epoch_at(request.anchor));
    (state.versions.truncations() == truncations && state.is_stable()).then(|| RepairResponse {
        log_start_offset,
        batches: Vec::from_iter(cursor.parts.iter().map(|part| &part[..])).concat().into(),
        next_offset: cursor.next,
        is_corrupt,
        has_corruption: state.corruption.first().is_some(),
        anchor_epoch: anchor_epoch.unwrap_or(NO_EPOCH),
        clean_below,
        tombstones_gone_below: state.cleanup.tombstones_gone_below,
        ..RepairResponse::default()
    })
}
