//! An empty file whose name is the base offset of a log's first segment.
//!
//! Without it, a lost first segment would look like retention, and followers would delete theirs too. It is only ever
//! renamed, because retention must work on a full disk. It is created when the log's first segment is closed.

use std::cell::Cell;
use std::io;

use super::partition_dir::PartitionDir;
use crate::host::DirEntry;
use crate::model::Offset;
use crate::storage::layout;

/// The offset in the name of the marker, if the file may exist. Once the log is open, the writer lock guards it.
#[derive(Default)]
pub struct StartMarker(Cell<Option<Offset>>);

fn markers(entries: &[DirEntry]) -> impl Iterator<Item = Offset> {
    entries.iter().filter_map(|entry| layout::start_marker_base(&entry.name))
}

impl StartMarker {
    /// Finds the marker among the directory's `entries`, and returns its offset.
    pub async fn recover(&self, dir: &PartitionDir, entries: &[DirEntry]) -> io::Result<Option<Offset>> {
        let mut markers = Vec::from_iter(markers(entries));
        self.0.set(markers.pop());
        // Power loss during a rename may leave both names.
        for outdated in markers {
            dir.remove_if_present(&layout::start_marker(dir.path(), outdated)).await?;
        }
        Ok(self.0.get())
    }

    /// Does nothing if there is a marker. If it cannot be created now, it is created later.
    pub async fn create(&self, dir: &PartitionDir, base: Offset) {
        if self.0.get().is_none() {
            // Even a failed write may leave the file behind.
            self.0.set(Some(base));
            let _ = dir.host().disk().write_file(&layout::start_marker(dir.path(), base), Vec::new()).await;
        }
    }

    /// Called before the segments below `base` are deleted. The caller fsyncs the directory.
    pub async fn advance(&self, dir: &PartitionDir, base: Offset) -> io::Result<()> {
        let Some(marked) = self.0.get().filter(|&marked| marked < base) else { return Ok(()) };
        let path = |base| layout::start_marker(dir.path(), base);
        let exists = dir.rename_if_present(&path(marked), &path(base)).await?;
        self.0.set(exists.then_some(base));
        Ok(())
    }

    /// The caller fsyncs the directory.
    pub async fn remove(&self, dir: &PartitionDir) -> io::Result<()> {
        // Startup finishes a truncation before it has looked for the marker, so list the directory.
        for marked in markers(&dir.list().await?) {
            dir.remove_if_present(&layout::start_marker(dir.path(), marked)).await?;
        }
        self.0.set(None);
        Ok(())
    }
}
