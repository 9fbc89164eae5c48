//! An empty file whose name says where a log's first segment begins.
//!
//! Without it a lost first segment would look like retention, and followers would delete theirs too. It is only ever
//! renamed, because retention must work on a full disk. A log gets it with its first closed segment.

use std::io;

use super::Log;
use super::walk::SegmentFile;
use crate::host::{Entry, at_path};
use crate::model::{Offset, Timestamp};
use crate::protocol::wire::stored;
use crate::storage::index::Index;
use crate::storage::layout;

impl Log {
    /// Leaves an index for first segments that are missing along with theirs, and returns whether it has.
    pub(super) async fn check_start_marker(&self, entries: &[Entry], files: &[SegmentFile]) -> io::Result<bool> {
        let mut markers = Vec::from_iter(entries.iter().filter_map(|entry| layout::start_marker_base(&entry.name)));
        self.state.borrow_mut().start_marker = markers.pop();
        // A power cut may tear a rename.
        for outdated in markers {
            self.remove_if_present(&layout::start_marker(&self.folder, outdated)).await?;
        }
        let indexed = entries.iter().filter_map(|entry| layout::index_base(&entry.name));
        let first = files.first().and_then(|file| indexed.chain([file.base]).min());
        let Some((marked, first)) = self.state.borrow().start_marker.zip(first) else { return Ok(false) };
        if first <= marked || first <= self.state.borrow().trimmed.start {
            return Ok(false);
        }
        let mut index = Index::empty(marked);
        index.push(marked..first, 1, Timestamp::NONE, 0);
        self.host().replace_file(&layout::index(&self.folder, marked), stored::seal(&index)).await?;
        Ok(true)
    }

    /// A log that cannot have one now gets it later. The caller holds the writer's lock.
    pub(super) async fn ensure_start_marker(&self) {
        // While the gate is shut, retention may be removing the first segment.
        let first = self.state.borrow().closed.first().map(|first| first.base).filter(|_| !self.gate.is_shut());
        let Some(first) = first.filter(|_| self.state.borrow().start_marker.is_none()) else { return };
        let path = layout::start_marker(&self.folder, first);
        // A write that fails may leave the file all the same.
        self.state.borrow_mut().start_marker = Some(first);
        let _ = self.host().disk().write_file(&path, Vec::new()).await;
    }

    /// Before the segments below `base` go. The caller syncs the directory.
    pub(super) async fn move_start_marker(&self, base: Offset) -> io::Result<()> {
        let _writer = self.writer.lock().await;
        let Some(marked) = self.state.borrow().start_marker.filter(|&marked| marked < base) else { return Ok(()) };
        let from = layout::start_marker(&self.folder, marked);
        let moved = match self.host().disk().rename(&from, &layout::start_marker(&self.folder, base)).await {
            Ok(()) => Some(base),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(at_path(&from)(error)),
        };
        self.state.borrow_mut().start_marker = moved;
        Ok(())
    }
}
