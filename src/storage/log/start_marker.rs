//! An empty file whose name is the base offset of a log's first segment.
//!
//! Without it, a lost first segment would look like retention, and followers would delete theirs too. It is only ever
//! renamed, because retention must work on a full disk. It is created when the log's first segment is closed.

use std::io;

use super::Log;
use super::walk::SegmentFile;
use crate::host::{DirEntry, at_path};
use crate::model::{Offset, Timestamp};
use crate::protocol::wire::stored;
use crate::storage::index::Index;
use crate::storage::layout;

impl Log {
    /// If the first segments and their indexes are missing, writes a placeholder index for them and returns true.
    pub(super) async fn check_start_marker(&self, entries: &[DirEntry], files: &[SegmentFile]) -> io::Result<bool> {
        let mut markers = Vec::from_iter(entries.iter().filter_map(|entry| layout::start_marker_base(&entry.name)));
        self.state.borrow_mut().start_marker = markers.pop();
        // Power loss during a rename may leave both names.
        for outdated in markers {
            self.remove_if_present(&layout::start_marker(&self.dir, outdated)).await?;
        }
        let indexed = entries.iter().filter_map(|entry| layout::index_base(&entry.name));
        let first = files.first().and_then(|file| indexed.chain([file.base]).min());
        let Some((marked, first)) = self.state.borrow().start_marker.zip(first) else { return Ok(false) };
        if first <= marked || first <= self.state.borrow().cleanup_state.start {
            return Ok(false);
        }
        let mut index = Index::empty(marked);
        index.push(marked..first, 1, Timestamp::NONE, 0);
        self.host().replace_file(&layout::index(&self.dir, marked), stored::seal(&index)).await?;
        Ok(true)
    }

    /// If the marker cannot be created now, it is created later. The caller holds the writer lock.
    pub(super) async fn ensure_start_marker(&self) {
        // While the segment lock is write-locked, retention may be deleting the first segment.
        let first =
            self.state.borrow().closed.first().map(|first| first.base).filter(|_| !self.segment_lock.is_write_locked());
        let Some(first) = first.filter(|_| self.state.borrow().start_marker.is_none()) else { return };
        let path = layout::start_marker(&self.dir, first);
        // Even a failed write may leave the file behind.
        self.state.borrow_mut().start_marker = Some(first);
        let _ = self.host().disk().write_file(&path, Vec::new()).await;
    }

    /// Called before the segments below `base` are deleted. The caller fsyncs the directory.
    pub(super) async fn move_start_marker(&self, base: Offset) -> io::Result<()> {
        let _writer = self.writer.lock().await;
        let Some(marked) = self.state.borrow().start_marker.filter(|&marked| marked < base) else { return Ok(()) };
        let from = layout::start_marker(&self.dir, marked);
        let moved = match self.host().disk().rename(&from, &layout::start_marker(&self.dir, base)).await {
            Ok(()) => Some(base),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(at_path(&from)(error)),
        };
        self.state.borrow_mut().start_marker = moved;
        Ok(())
    }
}
