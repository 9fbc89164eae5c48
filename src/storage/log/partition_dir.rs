//! Operations on the files in one log's directory. They know nothing of the log's state, and take none of its locks.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::state::TruncationPoint;
use super::writer::WRITE_BYTES_MAX;
use crate::host::{DirEntry, File, Host, OpenMode, Priority, at_path};
use crate::model::Offset;
use crate::protocol::wire::stored::{self, Stored};
use crate::storage::cleaner::SegmentWriter;
use crate::storage::index::Index;
use crate::storage::owners::LogSerial;
use crate::storage::{LogDir, layout, trash};

#[derive(Clone, Copy)]
pub struct SegmentFile {
    pub base: Offset,
    pub len: u64,
}

/// Oldest first.
pub fn segment_files(entries: &[DirEntry]) -> Vec<SegmentFile> {
    entries.iter().filter_map(|it| Some(SegmentFile { base: layout::segment_base(&it.name)?, len: it.len })).collect()
}

pub struct PartitionDir {
    log_dir: Rc<LogDir>,
    serial: LogSerial,
    path: PathBuf,
}

impl PartitionDir {
    pub fn new(log_dir: &Rc<LogDir>, serial: LogSerial, name: &str) -> Self {
        Self { log_dir: log_dir.clone(), serial, path: log_dir.path().join(name) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn serial(&self) -> LogSerial {
        self.serial
    }

    pub fn host(&self) -> &Host {
        &self.log_dir.resources().host
    }

    pub async fn fsync(&self) -> io::Result<()> {
        self.log_dir.sync_dir(&self.path).await
    }

    /// Makes the directory's own name durable.
    pub async fn fsync_parent(&self) -> io::Result<()> {
        self.log_dir.sync_dir(self.log_dir.path()).await
    }

    pub async fn sync_segment(&self, base: Offset) -> io::Result<()> {
        match self.log_dir.sync_group() {
            Some(group) => group.sync().await,
            None => self.host().fsync_file(&*self.open_segment(base).await?, &self.segment_path(base)).await,
        }
    }

    pub async fn list(&self) -> io::Result<Vec<DirEntry>> {
        self.host().disk().list(&self.path).await.map_err(at_path(&self.path))
    }

    pub async fn list_if_present(&self) -> io::Result<Option<Vec<DirEntry>>> {
        self.host().list_if_present(&self.path).await
    }

    pub async fn remove_if_present(&self, path: &Path) -> io::Result<()> {
        match self.host().disk().remove_file(path).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(at_path(path)(error)),
            _ => Ok(()),
        }
    }

    /// Returns false if `from` does not exist.
    pub async fn rename_if_present(&self, from: &Path, to: &Path) -> io::Result<bool> {
        match self.host().disk().rename(from, to).await {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(at_path(from)(error)),
        }
    }

    /// Reads a file that can be rebuilt from the segments. The error says why it must be.
    pub async fn read_derived<T: Stored>(&self, path: &Path) -> Result<T, String> {
        let bytes = self.host().disk().read_file(path).await.map_err(|error| error.to_string())?;
        stored::open(&bytes).map_err(|error| error.to_string())
    }

    /// A path for a file that startup deletes, unless it has been renamed by then.
    pub fn temporary_path(&self) -> PathBuf {
        layout::trash(self.log_dir.path(), self.host().random_uuid())
    }

    /// Deletes a temporary or trashed file in the background, if it still exists.
    pub fn discard(&self, path: PathBuf) {
        self.log_dir.resources().trash.remove_after(Duration::ZERO, path);
    }

    pub fn segment_path(&self, base: Offset) -> PathBuf {
        layout::segment(&self.path, base)
    }

    pub async fn open_segment(&self, base: Offset) -> io::Result<Rc<dyn File>> {
        self.log_dir.resources().files.segment(self.serial, &self.path, base, OpenMode::Existing).await
    }

    /// Durably creates an empty segment.
    pub async fn create_segment(&self, base: Offset) -> io::Result<()> {
        self.log_dir.resources().files.segment(self.serial, &self.path, base, OpenMode::Create).await?;
        self.fsync().await
    }

    pub fn close_segment(&self, base: Offset) {
        self.log_dir.resources().files.close(self.serial, base);
    }

    /// Returns `None` if the segment is missing. The caller fsyncs the directory.
    pub async fn trash_segment(&self, base: Offset) -> io::Result<Option<PathBuf>> {
        let trashed = match trash::move_to_trash(self.host(), &self.segment_path(base), self.log_dir.path()).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            trashed => Some(trashed?),
        };
        self.close_segment(base);
        Ok(trashed)
    }

    pub async fn save_index(&self, index: &Index) {
        let path = layout::index(&self.path, index.base);
        if let Err(error) = self.log_dir.replace_file(&path, stored::seal(index)).await {
            tracing::warn!("cannot keep an index, which is rebuilt when it is needed: {error}");
        }
    }

    /// Deletes indexes durably. This must precede deleting their segments, because startup treats an index without a
    /// segment as data loss.
    pub async fn remove_indexes(&self, bases: impl IntoIterator<Item = Offset>) -> io::Result<()> {
        for base in bases {
            self.remove_if_present(&layout::index(&self.path, base)).await?;
        }
        self.fsync().await
    }

    /// Durably deletes the snapshot with this name.
    pub async fn remove_snapshot(&self, name: &str) -> io::Result<()> {
        self.remove_if_present(&self.path.join(name)).await?;
        self.fsync().await
    }

    /// Commits to replacing the segments in `offsets` with the fsynced `file`. From here on, recovery finishes the
    /// swap.
    pub async fn commit_swap(&self, file: &Path, offsets: &Range<Offset>) -> io::Result<()> {
        self.host().disk().rename(file, &layout::swap(&self.path, offsets)).await.map_err(at_path(file))?;
        self.fsync().await
    }

    /// `bases` are the base offsets of the old segments that still exist.
    pub async fn finish_swap(&self, offsets: &Range<Offset>, bases: &[Offset]) -> io::Result<()> {
        let mut trashed = Vec::new();
        self.remove_indexes(bases.iter().copied().chain([offsets.start])).await?;
        for &base in bases {
            trashed.extend(self.trash_segment(base).await?);
        }
        self.fsync().await?;
        let swap = layout::swap(&self.path, offsets);
        self.host().disk().rename(&swap, &self.segment_path(offsets.start)).await.map_err(at_path(&swap))?;
        self.fsync().await?;
        trashed.into_iter().for_each(|path| self.discard(path));
        Ok(())
    }

    /// Durably truncates the segments. It is idempotent.
    pub async fn truncate_segments(&self, point: &TruncationPoint) -> io::Result<()> {
        let entries = self.list().await?;
        let bases = |of: fn(&str) -> Option<Offset>| {
            entries.iter().filter_map(move |entry| of(&entry.name)).filter(|&base| base >= point.segment)
        };
        self.remove_indexes(bases(layout::index_base)).await?;
        for base in bases(layout::segment_base) {
            let path = self.segment_path(base);
            if base == point.segment && point.position > 0 {
                self.break_hard_links(base, point.position).await?;
                let file = self.open_segment(base).await?;
                file.truncate(point.position).await.map_err(at_path(&path))?;
                self.host().fsync_file(&*file, &path).await?;
            } else {
                let trashed = trash::move_to_trash(self.host(), &path, self.log_dir.path()).await?;
                self.fsync().await?;
                self.discard(trashed);
            }
            self.close_segment(base);
        }
        self.create_segment(point.end).await
    }

    /// Replaces a segment that has another hard link with a copy of its first `len` bytes, so that truncation does not
    /// modify a backup. If the copy fails, the truncation goes ahead, because the replica matters more than the backup.
    pub async fn break_hard_links(&self, base: Offset, len: u64) -> io::Result<()> {
        let (host, file, path) = (self.host(), self.open_segment(base).await?, self.segment_path(base));
        if file.link_count()? <= 1 {
            return Ok(());
        }
        let copy = self.temporary_path();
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
            Ok(()) => self.fsync().await?,
            Err(error) => {
                tracing::warn!("cannot copy {}, so its hard links are truncated too: {error}", path.display())
            }
        }
        self.close_segment(base);
        self.discard(copy);
        Ok(())
    }
}
