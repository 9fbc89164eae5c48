//! Bringing a log's files into line with a truncation. Any step can be repeated, by a repair or by a start.
//!
//! 1. A snapshot beyond the cut is replaced by one at the cut, which is true of the old log and of the new.
//! 2. `partition.meta` gets the new generation, so the old journal entries and synced marks count no more.
//! 3. The segments are cut. If that takes more than shortening the last one, step 2 has recorded what is to be done, a
//!    start finishes it, and `partition.meta` is written once more.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::flush::WRITE_BYTES_MAX;
use super::{Folder, Log};
use crate::host::{Haste, Open, at_path};
use crate::model::Offset;
use crate::protocol::wire::message;
use crate::storage::checkpoint::Known;
use crate::storage::cleaner::Output;
use crate::storage::index::Index;
use crate::storage::{layout, scrap};

message! {
    /// Of the segments from `segment` on, only its first `position` bytes stay. An empty one then begins at `end`.
    pub struct Cut {
        end: Offset,
        segment: Offset,
        position: u64,
    }
}

impl Cut {
    pub fn after(kept: &Index) -> Self {
        Self { end: kept.end, segment: kept.base, position: kept.size }
    }

    pub fn all(start: Offset) -> Self {
        Self { end: start, segment: Offset(0), position: 0 }
    }

    fn takes_all(&self) -> bool {
        *self == Self::all(self.end)
    }
}

#[derive(Clone)]
pub struct Unfinished {
    /// What stays of the segment that is cut, if a snapshot can end there.
    pub kept: Option<Index>,
    /// `None` if the active segment is only shortened.
    pub cut: Option<Cut>,
    /// Stands for the log meanwhile. It is true until step 2, and ignored after that.
    pub before: Known,
}

impl Unfinished {
    /// For a start, which writes no roster before it has finished the cut.
    pub fn at_start(cut: Cut) -> Self {
        Self { kept: None, cut: Some(cut), before: Known::default() }
    }
}

impl Log {
    /// The caller holds every lock.
    pub(super) async fn finish_cut(self: &Rc<Self>) -> io::Result<()> {
        let unfinished = self.state.borrow().unfinished.clone().filter(|_| !self.is_gone());
        let Some(unfinished) = unfinished else { return Ok(()) };
        if let Some(kept) = unfinished.kept.as_ref().filter(|kept| kept.end < self.state.borrow().snapshot_end) {
            self.lower_snapshots(kept).await?;
        }
        let has_folder = self.state.borrow().folder == Folder::Ready;
        if has_folder {
            self.write_identity().await?
        } else {
            self.create_folder().await?
        }
        let Some(cut) = &unfinished.cut else {
            let end = self.state.borrow_mut().active().end();
            self.unshare(end.segment, end.position).await?;
            self.cut_padding().await?;
            self.state.borrow_mut().unfinished = None;
            return Ok(());
        };
        self.cut_segments(cut).await?;
        if let Some(kept) = unfinished.kept.as_ref().filter(|kept| kept.size > 0) {
            self.keep_index(kept).await;
        }
        self.state.borrow_mut().unfinished = None;
        self.state.borrow_mut().synced = Index::empty(cut.end).end_mark();
        self.store.outdate_roster();
        self.write_identity().await.inspect_err(|_| self.state.borrow_mut().unfinished = Some(unfinished))
    }

    /// Replaces a segment that has another hard link by a copy of its first `len` bytes, so that a truncation takes
    /// nothing from a backup. A replica that must truncate to go on matters more than the backup, if the copy fails.
    async fn unshare(&self, base: Offset, len: u64) -> io::Result<()> {
        let (host, file, path) = (self.host(), self.segment_file(base).await?, layout::segment(&self.folder, base));
        if file.link_count()? <= 1 {
            return Ok(());
        }
        let copy = layout::scrap(self.store.log_dir(), host.random_uuid());
        let replace = async {
            let mut output = Output::new(host, host.disk().open(&copy, Open::Create).await?, Haste::Hurried);
            for at in (0..len).step_by(WRITE_BYTES_MAX) {
                let bytes = file.read(at, WRITE_BYTES_MAX).await?;
                output.append(&bytes[..bytes.len().min((len - at) as usize)]).await?;
            }
            output.finish().await?;
            host.disk().rename(&copy, &path).await
        };
        match replace.await {
            Ok(()) => host.sync_folder(&self.folder).await,
            Err(error) => {
                tracing::warn!("cannot copy {}, so its hard links are truncated too: {error}", path.display())
            }
        }
        self.resources().files.close(self.serial, base);
        self.resources().scrap.remove_after(Duration::ZERO, copy);
        Ok(())
    }

    async fn lower_snapshots(&self, kept: &Index) -> io::Result<()> {
        let fallback = self.read_snapshot(layout::FALLBACK).await.map_err(io::Error::other)?;
        if fallback.is_some_and(|fallback| fallback.index.end > kept.end) {
            self.remove_fallback_snapshot().await?;
        }
        self.keep_snapshot(kept.clone(), self.derived()).await
    }

    /// The fallback goes first, so that it is never the later of the two.
    pub(super) async fn remove_snapshots(&self) -> io::Result<()> {
        for name in [layout::FALLBACK, layout::SNAPSHOT] {
            self.remove_if_present(&self.folder.join(name)).await?;
            self.host().sync_folder(&self.folder).await;
        }
        let mut state = self.state.borrow_mut();
        (state.snapshot_segment, state.snapshot_end) = (Offset(0), Offset(0));
        Ok(())
    }

    async fn cut_segments(&self, cut: &Cut) -> io::Result<()> {
        let (host, files) = (self.host(), &self.resources().files);
        if cut.takes_all() {
            // A start finishes a cut before it has looked for the marker.
            let entries = host.disk().list(&self.folder).await.map_err(at_path(&self.folder))?;
            for marked in entries.iter().filter_map(|entry| layout::start_marker_base(&entry.name)) {
                self.remove_if_present(&layout::start_marker(&self.folder, marked)).await?;
            }
            self.state.borrow_mut().start_marker = None;
            self.remove_snapshots().await?;
        }
        let entries = host.disk().list(&self.folder).await.map_err(at_path(&self.folder))?;
        let bases = |of: fn(&str) -> Option<Offset>| {
            entries.iter().filter_map(move |entry| of(&entry.name)).filter(|&base| base >= cut.segment)
        };
        self.remove_indexes(bases(layout::index_base)).await?;
        for base in bases(layout::segment_base) {
            let path = layout::segment(&self.folder, base);
            if base == cut.segment && cut.position > 0 {
                self.unshare(base, cut.position).await?;
                let file = self.segment_file(base).await?;
                file.truncate(cut.position).await.map_err(at_path(&path))?;
                host.sync_file(&*file, &path).await;
            } else {
                let scrap = scrap::make(host, &path, self.store.log_dir()).await?;
                host.sync_folder(&self.folder).await;
                self.resources().scrap.remove_after(Duration::ZERO, scrap);
            }
            files.close(self.serial, base);
        }
        files.segment(self.serial, &self.folder, cut.end, Open::Create).await?;
        host.sync_folder(&self.folder).await;
        Ok(())
    }
}
