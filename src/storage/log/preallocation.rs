//! Preallocates the active segment, and gives the unused space back when the disk is full.

use std::io;
use std::rc::Rc;

use super::Log;
use super::writer::Writer;
use crate::host::{File, at_path};
use crate::storage::block_end;

/// A segment's preallocation doubles until it grows by this much at a time.
const SPARE_BYTES_MAX: u64 = 64 << 20;
/// It grows by at most one part in this many of the free space, so that on a filling disk little must be given back.
const FREE_SPACE_PARTS: u64 = 256;
/// Less than this is not worth a system call to find the free space.
const SPARE_BYTES_UNCHECKED: u64 = 64 << 10;

/// Preallocates `bytes` more in the active segment, which is `file`. A write within the file's length takes no
/// exclusive lock in the file system, and a full disk is detected here, before any record is written.
pub async fn reserve(writer: &Writer<'_>, file: &dyn File, bytes: u64) -> io::Result<()> {
    let log = writer.log();
    let (end, file_len) = {
        let segments = &log.state().segments;
        (segments.active_end(), segments.active_file_len())
    };
    let needed = block_end(end.position + bytes);
    if needed <= file_len {
        return Ok(());
    }
    let spare = spare_bytes(log, end.position).await;
    let mut len = block_end((end.position + bytes + spare).min(log.config().segment_bytes.into())).max(needed);
    let mut result = file.fallocate(len).await;
    if result.is_err() && len > needed {
        // The failed attempt may have consumed all remaining space.
        len = needed;
        result = async { file.truncate(file_len).await.and(file.fallocate(len).await) }.await;
    }
    result.map_err(at_path(&log.dir.segment_path(end.segment)))?;
    log.state_mut().segments.set_active_file_len(len);
    Ok(())
}

/// How much to preallocate beyond a write to a segment of `size` bytes.
async fn spare_bytes(log: &Log, size: u64) -> u64 {
    if log.log_dir.is_releasing_space() {
        return 0;
    }
    if size <= SPARE_BYTES_UNCHECKED {
        return size;
    }
    let free = log.host().disk().space(log.log_dir.path()).await.map_or(0, |(_, free)| free);
    size.min(SPARE_BYTES_MAX).min(free / FREE_SPACE_PARTS)
}

/// Whether [`release`] would free any space. The files of a failed log are left to its repair.
pub fn has_spare_blocks(log: &Log) -> bool {
    let state = log.state();
    let is_longer = |size| state.segments.active_file_len() > block_end(size);
    state.is_stable() && state.lifecycle.is_writable() && state.segments.active().is_some_and(|it| is_longer(it.size))
}

pub async fn release_unless_busy(log: &Rc<Log>) -> io::Result<()> {
    match Writer::try_lock(log) {
        Some(writer) => release(&writer).await,
        None => Ok(()),
    }
}

/// Truncates the active segment's file after its last used block. That needs no fsync, because only zeros go.
pub async fn release(writer: &Writer<'_>) -> io::Result<()> {
    let log = writer.log();
    if !has_spare_blocks(log) {
        return Ok(());
    }
    let end = log.state().segments.active_end();
    let (file, len) = (log.dir.open_segment(end.segment).await?, block_end(end.position));
    log.state_mut().segments.set_active_file_len(len);
    file.truncate(len).await.map_err(at_path(&log.dir.segment_path(end.segment)))
}
