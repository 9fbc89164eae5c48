//! The append path: assigns offsets, sends each batch to the journal or to its segment, and handles the journal's
//! completions.

use std::io;
use std::rc::Rc;

use super::state::{DirState, LogState, PendingBatch};
use super::{Log, failure, writer};
use crate::host::Slice;
use crate::model::{LeaderEpoch, Offset};
use crate::protocol::record::CheckedBatch;
use crate::storage::journal::StagedBatch;

pub fn append(log: &Rc<Log>, batch: CheckedBatch, epoch: LeaderEpoch, must_sync: bool) -> Offset {
    let mut state = log.state_mut();
    assert!(state.lifecycle.is_writable());
    let base = state.tail.end();
    state.epochs.assign(epoch, base);
    let sync =
        state.durability.on_append(batch.offset_count().unsigned_abs(), must_sync, log.config.borrow().flush_messages);
    // An fsync of the journal would not cover earlier batches that are only in the segment. A log without a lease also
    // bypasses the journal, because it acquires the lease when it creates its first segment. With several
    // log dirs, startup must be able to tell from the directories alone which one has the replica.
    let is_direct = batch.len() >= log.resources().limits.direct_bytes
        || (sync && state.direct_writes.has_unsynced(state.durability.synced().offset))
        || state.lifecycle.lease().is_none()
        || (state.lifecycle.dir() != DirState::Ready && log.host().has_several_log_dirs());
    if !is_direct {
        log.log_dir.journal().stage(StagedBatch {
            log: Rc::downgrade(log),
            id: log.id,
            generation: state.durability.generation(),
            batch: batch.clone(),
            base,
            epoch,
            sync,
        });
    }
    state.tail.push(PendingBatch { batch, base, epoch, sync, journalled: None });
    if is_direct {
        let end = state.tail.end();
        store_directly(log, &mut state, end, sync);
    }
    base
}

fn store_directly(log: &Rc<Log>, state: &mut LogState, end: Offset, sync: bool) {
    if state.direct_writes.request(end, sync) {
        log.host().spawn(writer::store_direct_batches(log.clone()));
    }
}

/// The journal has written the batch.
pub fn on_journalled(log: &Log, staged: &StagedBatch, bytes: Slice) {
    if staged.is_truncation() {
        return log.truncation_written.notify();
    }
    let mut state = log.state_mut();
    if staged.generation != state.durability.generation() {
        return; // Rolled back since: those offsets may hold other records now.
    }
    let grown = state.tail.on_journalled(staged.base, bytes);
    let written = state.tail.written();
    drop(state);
    if grown > 0 {
        log.listener.on_written(written, grown);
    }
}

/// The journal cannot take the batch, so it goes to the segment regardless of its size.
pub fn on_diverted(log: &Rc<Log>, staged: &StagedBatch) {
    if staged.is_truncation() {
        return on_journal_failed(log, staged, &io::Error::other("the journal has no room"));
    }
    let mut state = log.state_mut();
    if staged.generation == state.durability.generation() {
        // The batch may already be in the segment, in which case any fsync that it requested has been done.
        store_directly(log, &mut state, staged.base + staged.batch.offset_count(), staged.sync);
    }
}

pub fn on_journal_failed(log: &Rc<Log>, staged: &StagedBatch, cause: &io::Error) {
    if staged.generation == log.state().durability.generation() {
        failure::fail(log, cause);
    }
    if staged.is_truncation() {
        log.truncation_written.notify();
    }
}
