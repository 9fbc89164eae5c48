//! Deletes files and directories in the background, after they have been renamed to trash names.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::pacer::Pacer;
use super::{is_disk_full, layout};
use crate::host::{Host, Instant, OpenMode, Priority, Signal, Stalled, at_path};
use crate::metrics;
use crate::model::Timestamp;

/// A file is truncated by this much at a time, because freeing all of it at once stalls the disk.
const STEP_BYTES: u64 = 128 << 10;
/// The step doubles for each such period between the oldest and the newest due entry. A single deletion is therefore
/// slow regardless of its size, while a steady stream of deletions never falls behind.
const STEP_DOUBLING_PERIOD: Duration = Duration::from_secs(1);
/// An entry that is this overdue is deleted at normal priority, because the CPU may never be idle.
const OVERDUE: Duration = Duration::from_secs(10);
/// How long a deletion runs before its step and priority are re-evaluated.
const TIME_SLICE: Duration = Duration::from_secs(1);

/// Renames a file or directory to a trash name in `log_dir`. The caller must fsync the directory that contained it.
pub async fn move_to_trash(host: &Host, path: &Path, log_dir: &Path) -> io::Result<PathBuf> {
    let trashed = layout::trash(log_dir, host.random_uuid());
    rename_or_remove(host, path, &trashed).await?;
    Ok(trashed)
}

/// A new name may need a block in the directory. If the disk has none, this deletes `path` at once and returns false,
/// or no deletion could ever free space.
async fn rename_or_remove(host: &Host, path: &Path, trashed: &Path) -> io::Result<bool> {
    if !is_disk_full(host.disk().rename(path, trashed).await).map_err(at_path(path))? {
        return Ok(true);
    }
    tracing::warn!("the disk is too full to rename {}, so it is removed without delay", path.display());
    remove(host, path, None).await.map(|_| false).map_err(at_path(path))
}

/// Like [`move_to_trash`], for a partition directory. The new name encodes the end of `delay`, so a restart does not
/// shorten the delay.
pub async fn move_to_trash_delayed(host: &Host, path: &Path, log_dir: &Path, delay: Duration) -> io::Result<PathBuf> {
    let due = host.wall_time().0.saturating_add(i64::try_from(delay.as_millis()).unwrap_or(i64::MAX));
    let trashed = layout::delayed_trash(log_dir, host.random_uuid(), Timestamp(due));
    if rename_or_remove(host, path, &trashed).await? {
        tracing::info!("{} was renamed to {}, and is removed in {delay:?}", path.display(), trashed.display());
    }
    Ok(trashed)
}

/// Deletes the trash left by an earlier process, each entry when it is due. The trash names must be durable.
pub async fn sweep(host: &Host, log_dir: &Path) -> io::Result<()> {
    let later = Trash::new(host);
    for entry in host.disk().list(log_dir).await.map_err(at_path(log_dir))? {
        let Some(due) = layout::trash_due(&entry.name) else { continue };
        let path = log_dir.join(entry.name);
        match due.since(host.wall_time()) {
            // Startup may need the space, so delete these at once rather than gradually.
            Duration::ZERO => _ = remove(host, &path, None).await.map_err(at_path(&path))?,
            delay => later.remove_after(delay, path),
        }
    }
    Ok(())
}

/// One shard's pending deletions. Each entry is a file or directory that the shard owned, which bounds their number.
pub struct Trash(Rc<TrashQueue>);

struct TrashQueue {
    host: Host,
    /// A background task runs while this is not empty.
    waiting: RefCell<BTreeSet<(Instant, PathBuf)>>,
    added: Signal,
}

impl Trash {
    pub fn new(host: &Host) -> Self {
        Self(Rc::new(TrashQueue { host: host.clone(), waiting: RefCell::default(), added: Signal::default() }))
    }

    /// The rename to the trash name must be durable.
    pub fn remove_after(&self, delay: Duration, path: PathBuf) {
        let mut waiting = self.0.waiting.borrow_mut();
        if waiting.is_empty() {
            self.0.host.spawn(self.0.clone().work());
        }
        waiting.insert((self.0.host.now() + delay, path));
        self.0.added.notify();
    }
}

impl TrashQueue {
    fn step_for(&self, oldest: Instant) -> u64 {
        let newest =
            self.waiting.borrow().range(..(self.host.now(), PathBuf::new())).next_back().map_or(oldest, |it| it.0);
        STEP_BYTES << ((newest - oldest).as_secs() / STEP_DOUBLING_PERIOD.as_secs()).min(12)
    }

    async fn work(self: Rc<Self>) {
        loop {
            let Some(first) = self.waiting.borrow().first().cloned() else { return };
            if self.host.timeout_at(first.0, self.added.wait()).await.is_some() {
                continue;
            }
            let (path, step) = (first.1.clone(), self.step_for(first.0));
            let priority = if self.host.now() < first.0 + OVERDUE { Priority::Idle } else { Priority::Normal };
            match self
                .host
                .try_spawn_background(priority, async move |host| remove(&host, &path, Some(step)).await)
                .await
            {
                Ok(Ok(Removal::Unfinished)) | Err(Stalled) => continue,
                Ok(Err(error)) if error.kind() != io::ErrorKind::NotFound => {
                    metrics::with(|meters| meters.cleanup_failures.add(1));
                    tracing::warn!("cannot remove {} before the next startup: {error}", first.1.display());
                }
                _ => {}
            }
            self.waiting.borrow_mut().remove(&first);
        }
    }
}

#[derive(PartialEq, Eq)]
enum Removal {
    Done,
    Unfinished,
}

/// Without a `step`, deletes the files at once and always finishes.
async fn remove(host: &Host, path: &Path, step: Option<u64>) -> io::Result<Removal> {
    let (disk, slice_end) = (host.disk(), host.now() + TIME_SLICE);
    let (files, is_dir) = match disk.list(path).await {
        Ok(entries) => (entries.into_iter().map(|entry| (path.join(entry.name), entry.len)).collect(), true),
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
            (vec![(path.to_owned(), disk.file_len(path).await?)], false)
        }
        Err(error) => return Err(error),
    };
    for (file, len) in files {
        if let Some(step) = step.filter(|&step| len > step)
            && truncate_gradually(host, &file, len, step, slice_end).await? == Removal::Unfinished
        {
            return Ok(Removal::Unfinished);
        }
        disk.remove_file(&file).await?;
        if is_dir && step.is_some() && host.now() >= slice_end {
            return Ok(Removal::Unfinished);
        }
    }
    if is_dir {
        disk.remove_dir(path).await?;
    }
    Ok(Removal::Done)
}

/// Does not truncate a file that has another hard link or is open elsewhere, for example in a backup, which would lose
/// the data too.
async fn truncate_gradually(
    host: &Host,
    path: &Path,
    mut len: u64,
    step: u64,
    slice_end: Instant,
) -> io::Result<Removal> {
    let file = host.disk().open(path, OpenMode::Existing).await?;
    let mut pacer = Pacer::new(host, Priority::Idle);
    while len > 0 && file.link_count()? == 1 && !file.is_open_elsewhere() {
        len = (len - 1) / step * step;
        file.truncate(len).await?;
        if host.now() >= slice_end {
            return Ok(Removal::Unfinished);
        }
        pacer.pause().await;
    }
    Ok(Removal::Done)
}
