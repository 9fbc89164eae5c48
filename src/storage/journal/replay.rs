//! Reads a journal's entries back during recovery.

use std::path::Path;

use super::TRUNCATION_EPOCH;
use super::frame::{self, JournalEntry};
use crate::host::{BLOCK, Host, OpenMode, Slice, at_path};
use crate::model::{PartitionId, Set};
use crate::protocol::record::BatchHeader;
use crate::storage::checkpoint::Checkpoint;
use crate::storage::{Loss, RecoveryError, block_end, layout};

/// The slots in a journal's directory, with their lengths.
pub async fn list_files(host: &Host, dir: &Path) -> std::io::Result<Vec<(u32, u64)>> {
    let entries = host.list_if_present(dir).await?.unwrap_or_default();
    Ok(entries.iter().filter_map(|it| Some((layout::journal_slot(&it.name)?, it.len))).collect())
}

/// The logs that the intact entries belong to. It reports no loss.
pub async fn logs_with_entries(host: &Host, dir: &Path, checkpoint: &Checkpoint) -> std::io::Result<Set<PartitionId>> {
    let mut logs = Set::default();
    for (slot, len) in list_files(host, dir).await? {
        let path = layout::journal_file(dir, slot);
        let (cycle, _) = read_cycle(host, &path, len, checkpoint).await.map_err(at_path(&path))?;
        logs.extend(cycle.iter().flat_map(|cycle| &cycle.entries).map(|entry| entry.log));
    }
    Ok(logs)
}

/// The entries in `files` of the cycles that the checkpoint has not retired, in write order.
pub async fn read_entries(
    host: &Host,
    dir: &Path,
    files: &[(u32, u64)],
    checkpoint: &Checkpoint,
    loss: Loss,
    on_loss: &impl AsyncFn(Loss) -> bool,
) -> Result<Vec<JournalEntry>, RecoveryError> {
    let (mut cycles, mut trusted_below) = (Vec::new(), u64::MAX);
    for gone in checkpoint.journal.iter().filter(|file| files.iter().all(|&(slot, _)| slot != file.slot)) {
        Loss::report_missing(None, on_loss, &layout::journal_file(dir, gone.slot)).await;
        trusted_below = trusted_below.min(gone.cycle);
    }
    for &(slot, len) in files {
        let path = layout::journal_file(dir, slot);
        let (cycle, is_torn) = read_cycle(host, &path, len, checkpoint).await.map_err(at_path(&path))?;
        let intact = cycle.as_ref().map_or(0, |cycle| cycle.len as u64);
        if let Some(synced) = checkpoint.journal.iter().find(|synced| synced.slot == slot && synced.len > intact) {
            let problem = format!("is corrupt at byte {intact}, within records that were synced");
            loss.report(on_loss, &path, &problem, "restore it, or move it away to start without them").await?;
            trusted_below = trusted_below.min(synced.cycle + 1);
        } else if is_torn {
            on_loss(Loss::Tail(None)).await;
            tracing::warn!(
                "{} ends in a write that did not finish, and is replayed up to byte {intact}",
                path.display()
            );
        }
        cycles.extend(cycle);
    }
    cycles.sort_by_key(|cycle| cycle.cycle);
    let (before, after): (Vec<_>, Vec<_>) = cycles.into_iter().partition(|cycle| cycle.cycle < trusted_below);
    let mut entries: Vec<_> = before.into_iter().flat_map(|cycle| cycle.entries).collect();
    // The lost part may have contained a truncation, so a log with entries before the loss must not replay those after
    // it.
    let begun: Set<_> = entries.iter().map(|entry| entry.log).filter(|_| !after.is_empty()).collect();
    entries.extend(after.into_iter().flat_map(|cycle| cycle.entries).filter(|entry| !begun.contains(&entry.log)));
    Ok(entries)
}

/// The batches in one log's entries that no truncation or later generation has invalidated. `generation` is the log's
/// generation.
pub fn live_batches(entries: Vec<JournalEntry>, generation: u32) -> Vec<Slice> {
    let latest = entries.iter().map(|entry| entry.generation).fold(generation, u32::max);
    let base = |batch: &Slice| BatchHeader::view(batch).expect("the journal holds whole batches").base_offset();
    let mut batches = Vec::new();
    for JournalEntry { batch, .. } in entries.into_iter().filter(|entry| entry.generation == latest) {
        if BatchHeader::view(&batch).is_some_and(|header| header.leader_epoch() == TRUNCATION_EPOCH) {
            while batches.pop_if(|last| base(last) >= base(&batch)).is_some() {}
        } else {
            batches.push(batch);
        }
    }
    batches
}

async fn read_cycle(
    host: &Host,
    path: &Path,
    len: u64,
    checkpoint: &Checkpoint,
) -> std::io::Result<(Option<frame::JournalFrame>, bool)> {
    if len == 0 {
        return Ok((None, false));
    }
    let file = host.disk().open(path, OpenMode::Existing).await?;
    // This reports it if the kernel could not write back what the last process left in the page cache.
    host.fsync_file(&*file, path).await?;
    Ok(decode_cycle(&file.read(0, block_end(len) as usize).await?, checkpoint))
}

/// Merges the frames from the start of a file up to the first that is torn or belongs to an earlier cycle. Also returns
/// whether any later data should have been replayed.
pub fn decode_cycle(bytes: &Slice, checkpoint: &Checkpoint) -> (Option<frame::JournalFrame>, bool) {
    let frame_at = |at: usize| frame::decode(&bytes.slice(at.min(bytes.len())..bytes.len()), checkpoint.salt);
    let is_torn_from = |at: usize| {
        let headers = bytes.chunks(frame::HEADER_BYTES).skip(at / frame::HEADER_BYTES);
        headers.filter_map(|bytes| frame::cycle_of(bytes, checkpoint.salt)).any(|cycle| cycle >= checkpoint.first_cycle)
    };
    let Some(mut cycle) = frame_at(0).filter(|first| first.cycle >= checkpoint.first_cycle) else {
        return (None, is_torn_from(0));
    };
    let number = cycle.cycle;
    let frame_after = |end: usize| {
        let follows = |at: usize| frame_at(at).filter(|next| next.cycle == number && next.skipped == at - end);
        follows(end).or_else(|| follows(end.next_multiple_of(BLOCK)))
    };
    while let Some(next) = frame_after(cycle.len) {
        cycle.len += next.skipped + next.len;
        cycle.entries.extend(next.entries);
    }
    let is_torn = is_torn_from(cycle.len);
    (Some(cycle), is_torn)
}
