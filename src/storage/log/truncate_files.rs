//! Applies a truncation to a log's files. Every step is idempotent, so a repair or startup can repeat it.
//!
//! 1. A snapshot beyond the truncation point is replaced by one at that point, which is valid for both the old and the
//!    new log.
//! 2. `partition.meta` gets the new generation, which invalidates the old journal entries and synced positions.
//! 3. The segments are truncated. If that takes more than shortening the last one, step 2 has recorded the intent so
//!    that startup can finish it, and `partition.meta` is written again afterwards.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::flush::WRITE_BYTES_MAX;
use super::{DirState, Log};
use crate::host::{OpenMode, Priority, at_path};
use crate::model::Offset;
use crate::protocol::wire::message;
use crate::storage::checkpoint::RecoveryPoint;
use crate::storage::cleaner::SegmentWriter;
use crate::storage::index::Index;
use crate::storage::{layout, trash};

message! {
    /// Keeps the first `position` bytes of `segment`, and deletes all later segments. A new empty segment then begins
    /// at `end`.
    pub struct TruncationPoint {
        end: Offset,
        segment: Offset,
        position: u64,
    }
}

impl TruncationPoint {
    pub fn after(kept: &Index) -> Self {
        Self { end: kept.end, segment: kept.base, position: kept.size }
    }

    pub fn all(start: Offset) -> Self {
        Self { end: start, segment: Offset(0), position: 0 }
    }

    fn is_full(&self) -> bool {
        *self == Self::all(self.end)
    }
}

#[derive(Clone)]
pub struct PendingTruncation {
    /// The index of the retained part of the truncated segment, if a snapshot can end there.
    pub kept: Option<Index>,
    /// `None` if the active segment is only shortened.
    pub point: Option<TruncationPoint>,
    /// The log's recovery point during the truncation. It is valid until step 2, and ignored after that.
    pub before: RecoveryPoint,
}

impl PendingTruncation {
    /// For startup, which writes no manifest until the truncation is finished.
    pub fn at_startup(point: TruncationPoint) -> Self {
        Self { kept: None, point: Some(point), before: RecoveryPoint::default() }
    }
}

impl Log {
    /// The caller holds every lock.
    pub(super) async fn finish_truncation(self: &Rc<Self>) -> io::Result<()> {
        let pending = self.state.borrow().pending_truncation.clone().filter(|_| !self.is_closed());
        let Some(pending) = pending else { return Ok(()) };
        if let Some(kept) = pending.kept.as_ref().filter(|kept| kept.end < self.state.borrow().snapshot_end) {
            self.lower_snapshots(kept).await?;
        }
        let has_dir = self.state.borrow().dir == DirState::Ready;
        if has_dir {
            self.write_identity().await?
        } else {
            self.create_dir().await?
        }
        let Some(point) = &pending.point else {
            let end = self.state.borrow_mut().active().end();
            self.break_hard_links(end.segment, end.position).await?;
            self.trim_preallocation().await?;
            self.state.borrow_mut().pending_truncation = None;
            return Ok(());
        };
        self.truncate_segments(point).await?;
        if let Some(kept) = pending.kept.as_ref().filter(|kept| kept.size > 0) {
            self.save_index(kept).await;
        }
        self.state.borrow_mut().pending_truncation = None;
        self.state.borrow_mut().synced = Index::empty(point.end).end_position();
        self.log_dir.mark_manifest_stale();
        self.write_identity().await.inspect_err(|_| self.state.borrow_mut().pending_truncation = Some(pending))
    }

    /// Replaces a segment that has another hard link with a copy of its first `len` bytes, so that truncation does not
    /// modify a backup. If the copy fails, the truncation goes ahead, because the replica matters more than the backup.
    async fn break_hard_links(&self, base: Offset, len: u64) -> io::Result<()> {
        let (host, file, path) = (self.host(), self.segment_file(base).await?, layout::segment(&self.dir, base));
        if file.link_count()? <= 1 {
            return Ok(());
        }
        let copy = layout::trash(self.log_dir.path(), host.random_uuid());
        let replace = async {
            let mut output =
                SegmentWriter::new(host, host.disk().open(&copy, OpenMode::Create).await?, Priority::Normal);
            for at in (0..len).step_by(WRITE_BYTES_MAX) {
                let bytes = file.read(at, WRITE_BYTES_MAX).await?;
                output.append(&bytes[..bytes.len().min((len - at) as usize)]).await?;
            }
            output.finish().await?;
            host.disk().rename(&copy, &path).await
        };
        match replace.await {
            Ok(()) => host.fsync_dir(&self.dir).await,
            Err(error) => {
                tracing::warn!("cannot copy {}, so its hard links are truncated too: {error}", path.display())
            }
        }
        self.resources().files.close(self.serial, base);
        self.resources().trash.remove_after(Duration::ZERO, copy);
        Ok(())
    }

    async fn lower_snapshots(&self, kept: &Index) -> io::Result<()> {
        let fallback = self.read_snapshot(layout::FALLBACK).await.map_err(io::Error::other)?;
        if fallback.is_some_and(|fallback| fallback.index.end > kept.end) {
            self.remove_fallback_snapshot().await?;
        }
        self.save_snapshot(kept.clone(), self.derived_state()).await
    }

    /// Deletes the fallback first, so that it is never newer than the main snapshot.
    pub(super) async fn remove_snapshots(&self) -> io::Result<()> {
        for name in [layout::FALLBACK, layout::SNAPSHOT] {
            self.remove_if_present(&self.dir.join(name)).await?;
            self.host().fsync_dir(&self.dir).await;
        }
        let mut state = self.state.borrow_mut();
        (state.snapshot_segment, state.snapshot_end) = (Offset(0), Offset(0));
        Ok(())
    }

    async fn truncate_segments(&self, point: &TruncationPoint) -> io::Result<()> {
        let (host, files) = (self.host(), &self.resources().files);
        if point.is_full() {
            // Startup finishes a truncation before it has looked for the start marker, so list the directory.
            let entries = host.disk().list(&self.dir).await.map_err(at_path(&self.dir))?;
            for marked in entries.iter().filter_map(|entry| layout::start_marker_base(&entry.name)) {
                self.remove_if_present(&layout::start_marker(&self.dir, marked)).await?;
            }
            self.state.borrow_mut().start_marker = None;
            self.remove_snapshots().await?;
        }
        let entries = host.disk().list(&self.dir).await.map_err(at_path(&self.dir))?;
        let bases = |of: fn(&str) -> Option<Offset>| {
            entries.iter().filter_map(move |entry| of(&entry.name)).filter(|&base| base >= point.segment)
        };
        self.remove_indexes(bases(layout::index_base)).await?;
        for base in bases(layout::segment_base) {
            let path = layout::segment(&self.dir, base);
            if base == point.segment && point.position > 0 {
                self.break_hard_links(base, point.position).await?;
                let file = self.segment_file(base).await?;
                file.truncate(point.position).await.map_err(at_path(&path))?;
                host.fsync_file(&*file, &path).await;
            } else {
                let trashed = trash::move_to_trash(host, &path, self.log_dir.path()).await?;
                host.fsync_dir(&self.dir).await;
                self.resources().trash.remove_after(Duration::ZERO, trashed);
            }
            files.close(self.serial, base);
        }
        files.segment(self.serial, &self.dir, point.end, OpenMode::Create).await?;
        host.fsync_dir(&self.dir).await;
        Ok(())
    }
}
