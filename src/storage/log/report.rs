//! Records corruption that a job has found, and tells the operator and the log's listener.

use std::ops::Range;
use std::{fmt, io};

use super::Log;
use crate::metrics;
use crate::model::Offset;
use crate::storage::ReadError;

/// Each offset is logged once.
pub fn corruption(log: &Log, offset: Offset, cause: impl fmt::Display) {
    // The disk may still hold data that a pending truncation has removed.
    if log.state().durability.pending_truncation().is_some() && offset >= log.log_end_offset() {
        return;
    }
    if log.state_mut().corruption.note_found(offset) {
        tracing::error!("{cause}; the records at offset {offset} are not served");
        metrics::with(|meters| meters.corrupt_ranges.add(1));
        log.listener.on_corruption();
    }
}

/// A read error counts as corruption.
pub fn read_error(log: &Log, offset: Offset, error: &io::Error) {
    metrics::with(|meters| meters.read_errors.add(1));
    corruption(log, offset, format_args!("cannot read {error}"));
}

/// No segment contains `offset`.
pub fn missing(log: &Log, offset: Offset) -> ReadError {
    let error = corrupt_log(log, format!("no segment holds offset {offset}"));
    corruption(log, offset, &error);
    error
}

/// The listener has not seen the batches in `offsets`.
pub fn skipped(log: &Log, offsets: Range<Offset>) {
    log.state_mut().corruption.note_skipped(offsets);
    log.listener.on_corruption();
}

/// The error for corruption that has no position in a file.
pub fn corrupt_log(log: &Log, cause: String) -> ReadError {
    ReadError::Corrupt { path: log.dir().to_owned(), position: 0, cause }
}
