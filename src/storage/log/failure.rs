//! Handles a failed write: rolls the log back, and later makes it writable again.
//!
//! Any part of that write may have reached the disk, where recovery would treat it as records. Its offsets are
//! therefore reused only after the segment is truncated and a new generation makes replay skip its journal entries.

use std::io;
use std::rc::Rc;

use super::locks::Exclusive;
use super::writer::{self, WRITE_BYTES_MAX, Writer};
use super::{Log, identity, preallocation, truncate_files};

/// The minimum free space that a repair requires, so that a nearly full disk does not fail again immediately.
const ROOM_MIN: u64 = 1 << 20;

pub fn rolled_back() -> io::Error {
    io::Error::other("another write of the log failed")
}

pub fn check_writable(log: &Log) -> io::Result<()> {
    if log.is_writable() { Ok(()) } else { Err(rolled_back()) }
}

/// Rolls the log back and queues it for repair, unless it has failed already.
pub fn fail(log: &Rc<Log>, cause: &io::Error) {
    if log.is_writable() {
        roll_back(log);
        log.log_dir.on_failed(log, cause);
    }
}

pub fn roll_back(log: &Log) {
    log.state_mut().roll_back(ROOM_MIN);
    log.listener.on_rolled_back();
}

/// Makes a failed log writable again, if the disk now allows it.
pub async fn repair(log: &Rc<Log>) -> io::Result<()> {
    let is_truncating = || log.state().durability.pending_truncation().is_some();
    if is_truncating() {
        truncate_files::finish(&Exclusive::lock(log).await).await?;
    }
    let writer = Writer::lock(log).await;
    let Some(room) = log.state().lifecycle.room_needed() else { return Ok(()) };
    if is_truncating() {
        return Err(io::Error::other("a truncation has failed meanwhile"));
    }
    let repaired = make_room(&writer, room).await;
    if repaired.is_ok() && !log.is_closed() {
        log.state_mut().lifecycle.on_repaired();
        log.listener.on_repaired();
    }
    log.ignore_if_closed(repaired)
}

async fn make_room(writer: &Writer<'_>, room: u64) -> io::Result<()> {
    let log = writer.log();
    writer.trim_preallocation().await?;
    // Store the journalled batches first, because the journal entries of the old generation are about to become
    // invalid.
    while log.state().tail.stored() < log.log_end_offset() {
        writer.write_once(log.log_end_offset(), WRITE_BYTES_MAX).await?;
    }
    if log.state().segments.active().is_none() {
        writer.roll().await?;
    }
    writer::sync(log).await?;
    let base = log.state().segments.active_end().segment;
    if let Err(error) = preallocation::reserve(writer, &*log.dir.open_segment(base).await?, room).await {
        // Leave the remaining space to the other logs.
        return writer.trim_preallocation().await.and(Err(error));
    }
    log.state_mut().durability.retire_earlier_generations();
    identity::write(writer).await
}
