//! Reads batches for another replica's repair.

use std::rc::Rc;

use crate::protocol::wire::repair::{RepairRequest, RepairResponse};
use crate::protocol::wire::replicate::NO_EPOCH;
use crate::storage::{Log, ReadCursor, ReadError};

/// The size limit of one response, unless its first batch is larger.
const RESPONSE_BYTES: usize = 512 << 10;

impl Log {
    /// The caller fills in the fields that depend on the replica's role. Returns `None` if the log changed during the
    /// read.
    pub async fn read_for_repair(self: &Rc<Self>, request: &RepairRequest) -> Option<RepairResponse> {
        let (truncations, clean_below) = {
            let mut state = self.state.borrow_mut();
            let wanted = request.compact_below.min(state.tail.written());
            state.compaction_wanted_below = state.compaction_wanted_below.max(wanted);
            (state.truncations, state.cleanup_state.clean_below)
        };
        let log_start_offset = self.log_start_offset();
        let mut cursor = ReadCursor::new(request.from.max(log_start_offset), self.written(), RESPONSE_BYTES, true);
        let is_corrupt = match self.read(&mut cursor).await {
            Ok(()) => false,
            Err(ReadError::Deleted) => return None,
            Err(_) => true,
        };
        let state = self.state.borrow();
        let is_certain = request.anchor < state.tail.written() && state.corruption.skipped_at(request.anchor).is_none();
        (state.truncations == truncations && state.is_stable()).then(|| RepairResponse {
            log_start_offset,
            batches: Vec::from_iter(cursor.parts.iter().map(|part| &part[..])).concat().into(),
            next_offset: cursor.next,
            is_corrupt,
            has_corruption: state.corruption.first().is_some(),
            anchor_epoch: state.epochs.at(request.anchor).filter(|_| is_certain).unwrap_or(NO_EPOCH),
            clean_below,
            tombstones_gone_below: state.cleanup_state.tombstones_gone_below,
            ..RepairResponse::default()
        })
    }
}
