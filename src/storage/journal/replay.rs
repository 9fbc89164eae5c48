//! Reading back what a journal holds.

use std::path::Path;

use super::CUT;
use super::group::{self, Entry};
use crate::host::{BLOCK, Host, Open, Slice, at_path};
use crate::model::Set;
use crate::protocol::record::BatchHeader;
use crate::storage::checkpoint::Checkpoint;
use crate::storage::{Loss, RecoveryError, block_end, layout};

/// The entries of the laps that the checkpoint has not retired, in the order in which they were written.
/// `files` are the slots in the folder, with their lengths.
pub async fn read_entries(
    host: &Host,
    folder: &Path,
    files: &[(u32, u64)],
    checkpoint: &Checkpoint,
    loss: Loss,
    on_loss: &impl AsyncFn(Loss) -> bool,
) -> Result<Vec<Entry>, RecoveryError> {
    let (mut laps, mut trusted_below) = (Vec::new(), u64::MAX);
    for gone in checkpoint.journal.iter().filter(|file| files.iter().all(|&(slot, _)| slot != file.slot)) {
        Loss::report_missing(None, on_loss, &layout::journal_file(folder, gone.slot)).await;
        trusted_below = trusted_below.min(gone.lap);
    }
    for &(slot, len) in files {
        let path = layout::journal_file(folder, slot);
        let (lap, is_torn) = read_lap(host, &path, len, checkpoint).await.map_err(at_path(&path))?;
        let intact = lap.as_ref().map_or(0, |lap| lap.len as u64);
        if let Some(synced) = checkpoint.journal.iter().find(|synced| synced.slot == slot && synced.len > intact) {
            let problem = format!("is damaged at byte {intact}, within records that were synced");
            loss.report(on_loss, &path, &problem, "restore it, or move it away to start without them").await?;
            trusted_below = trusted_below.min(synced.lap + 1);
        } else if is_torn {
            on_loss(Loss::Tail(None)).await;
            tracing::warn!(
                "{} ends in a write that did not finish, and is replayed up to byte {intact}",
                path.display()
            );
        }
        laps.extend(lap);
    }
    laps.sort_by_key(|lap| lap.lap);
    let (before, after): (Vec<_>, Vec<_>) = laps.into_iter().partition(|lap| lap.lap < trusted_below);
    let mut entries: Vec<_> = before.into_iter().flat_map(|lap| lap.entries).collect();
    // What is lost may have been a cut, so a log with entries before the loss must not go on with those after it.
    let begun: Set<_> = entries.iter().map(|entry| entry.log).filter(|_| !after.is_empty()).collect();
    entries.extend(after.into_iter().flat_map(|lap| lap.entries).filter(|entry| !begun.contains(&entry.log)));
    Ok(entries)
}

/// The batches among one log's entries that no cut and no later generation has taken back. `generation` is the log's.
pub fn in_effect(entries: Vec<Entry>, generation: u32) -> Vec<Slice> {
    let latest = entries.iter().map(|entry| entry.generation).fold(generation, u32::max);
    let base = |batch: &Slice| BatchHeader::view(batch).expect("the journal holds whole batches").base_offset();
    let mut batches = Vec::new();
    for Entry { batch, .. } in entries.into_iter().filter(|entry| entry.generation == latest) {
        if BatchHeader::view(&batch).is_some_and(|header| header.leader_epoch() == CUT) {
            while batches.pop_if(|last| base(last) >= base(&batch)).is_some() {}
        } else {
            batches.push(batch);
        }
    }
    batches
}

async fn read_lap(
    host: &Host,
    path: &Path,
    len: u64,
    checkpoint: &Checkpoint,
) -> std::io::Result<(Option<group::Group>, bool)> {
    if len == 0 {
        return Ok((None, false));
    }
    Ok(lap_in(&host.disk().open(path, Open::Existing).await?.read(0, block_end(len) as usize).await?, checkpoint))
}

/// The groups from the start of a file up to the first that is torn or of an earlier lap, joined into one, and
/// whether anything follows them that should have replayed.
pub fn lap_in(bytes: &Slice, checkpoint: &Checkpoint) -> (Option<group::Group>, bool) {
    let group_at = |at: usize| group::decode(&bytes.slice(at.min(bytes.len())..bytes.len()), checkpoint.salt);
    let is_torn_from = |at: usize| {
        let mut laps = bytes.chunks(BLOCK).skip(at / BLOCK).filter_map(|block| group::lap_of(block, checkpoint.salt));
        laps.any(|lap| lap >= checkpoint.first_lap)
    };
    let Some(mut lap) = group_at(0).filter(|first| first.lap >= checkpoint.first_lap) else {
        return (None, is_torn_from(0));
    };
    while let Some(next) = group_at(lap.len).filter(|next| next.lap == lap.lap) {
        lap.len += next.len;
        lap.entries.extend(next.entries);
    }
    let is_torn = is_torn_from(lap.len);
    (Some(lap), is_torn)
}
