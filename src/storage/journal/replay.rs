//! Reading back what a journal holds.

use std::path::Path;

use super::group::{self, Entry};
use crate::host::{Host, Open, at_path};
use crate::storage::checkpoint::Checkpoint;
use crate::storage::{RecoveryError, block_end, layout};

/// The entries of the laps that the checkpoint has not retired, in the order in which they were written.
/// `files` are the slots in the folder, with their lengths.
pub async fn read_entries(
    host: &Host,
    folder: &Path,
    files: &[(u32, u64)],
    checkpoint: &Checkpoint,
) -> Result<Vec<Entry>, RecoveryError> {
    for gone in checkpoint.journal.iter().filter(|file| files.iter().all(|&(slot, _)| slot != file.slot)) {
        tracing::error!("{} is missing, and its records are lost", layout::journal_file(folder, gone.slot).display());
    }
    let mut laps = Vec::new();
    for &(slot, len) in files {
        let path = layout::journal_file(folder, slot);
        let lap = read_lap(host, &path, len, checkpoint).await.map_err(at_path(&path))?;
        let intact = lap.as_ref().map_or(0, |lap| lap.len as u64);
        if checkpoint.journal.iter().any(|synced| synced.slot == slot && synced.len > intact) {
            let problem = format!(
                "is damaged at byte {intact}, within records that were synced; restore it, or move it away to start without them"
            );
            return Err(RecoveryError::unusable(&path, problem));
        }
        laps.extend(lap);
    }
    laps.sort_by_key(|lap| lap.lap);
    Ok(laps.into_iter().flat_map(|lap| lap.entries).collect())
}

/// The groups from the start of the file up to the first that is torn or of an earlier lap, joined into one.
async fn read_lap(
    host: &Host,
    path: &Path,
    len: u64,
    checkpoint: &Checkpoint,
) -> std::io::Result<Option<group::Group>> {
    if len == 0 {
        return Ok(None);
    }
    let bytes = host.disk().open(path, Open::Existing).await?.read(0, block_end(len) as usize).await?;
    let group_at = |at: usize| group::decode(&bytes.slice(at.min(bytes.len())..bytes.len()), checkpoint.salt);
    let Some(mut lap) = group_at(0).filter(|first| first.lap >= checkpoint.first_lap) else { return Ok(None) };
    while let Some(next) = group_at(lap.len).filter(|next| next.lap == lap.lap) {
        lap.len += next.len;
        lap.entries.extend(next.entries);
    }
    Ok(Some(lap))
}
