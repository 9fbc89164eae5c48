//! Files and folders that have been renamed out of the way, and their removal in spare time.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::layout;
use super::pacer::Pacer;
use crate::host::{Haste, Host, Instant, Open, Signal, Stalled, at_path};
use crate::metrics;
use crate::model::Timestamp;

/// A file is cut down by this much at a time. Freeing all of it at once holds up the disk.
const STEP_BYTES: u64 = 128 << 10;
/// The step doubles for each such span between the oldest and the newest scrap that is due. A single deletion is thus
/// gentle however large it is, and a steady stream is kept up with at any rate.
const IMPATIENCE: Duration = Duration::from_secs(1);
/// A scrap that is this late is removed in a hurry, for the CPU may never be idle.
const OVERDUE: Duration = Duration::from_secs(10);
/// How long a file is cut down before the step and the haste are chosen anew.
const SHIFT: Duration = Duration::from_secs(1);

/// Renames a file or a folder to a scrap of `log_dir`. The caller syncs the folder that it was in.
pub async fn make(host: &Host, path: &Path, log_dir: &Path) -> io::Result<PathBuf> {
    let scrap = layout::scrap(log_dir, host.random_uuid());
    host.disk().rename(path, &scrap).await.map_err(at_path(path))?;
    Ok(scrap)
}

/// Like [`make`], for a partition's directory. Its new name says when `delay` ends, so a restart does not shorten that.
pub async fn make_delayed(host: &Host, path: &Path, log_dir: &Path, delay: Duration) -> io::Result<PathBuf> {
    let due = host.wall_time().0.saturating_add(i64::try_from(delay.as_millis()).unwrap_or(i64::MAX));
    let scrap = layout::delayed_scrap(log_dir, host.random_uuid(), Timestamp(due));
    host.disk().rename(path, &scrap).await.map_err(at_path(path))?;
    tracing::info!("{} was renamed to {}, and is removed in {delay:?}", path.display(), scrap.display());
    Ok(scrap)
}

/// Removes the scraps that an earlier process has left, each when it is due. Their names must be durable.
pub async fn sweep(host: &Host, log_dir: &Path) -> io::Result<()> {
    let later = Scrap::new(host);
    for entry in host.disk().list(log_dir).await.map_err(at_path(log_dir))? {
        let Some(due) = layout::scrap_due(&entry.name) else { continue };
        let path = log_dir.join(entry.name);
        match due.since(host.wall_time()) {
            // A start may need the room, so these are not cut down.
            Duration::ZERO => _ = remove(host, &path, None).await.map_err(at_path(&path))?,
            delay => later.remove_after(delay, path),
        }
    }
    Ok(())
}

/// One shard's scraps. Each stands for a file or a folder that the shard had, which bounds their number.
pub struct Scrap(Rc<Heap>);

struct Heap {
    host: Host,
    /// A task works through them while there are any.
    waiting: RefCell<BTreeSet<(Instant, PathBuf)>>,
    added: Signal,
}

impl Scrap {
    pub fn new(host: &Host) -> Self {
        Self(Rc::new(Heap { host: host.clone(), waiting: RefCell::default(), added: Signal::default() }))
    }

    /// The rename that made the scrap must be durable.
    pub fn remove_after(&self, delay: Duration, path: PathBuf) {
        let mut waiting = self.0.waiting.borrow_mut();
        if waiting.is_empty() {
            self.0.host.spawn(self.0.clone().work());
        }
        waiting.insert((self.0.host.now() + delay, path));
        self.0.added.raise();
    }
}

impl Heap {
    fn step_for(&self, oldest: Instant) -> u64 {
        let newest =
            self.waiting.borrow().range(..(self.host.now(), PathBuf::new())).next_back().map_or(oldest, |it| it.0);
        STEP_BYTES << ((newest - oldest).as_secs() / IMPATIENCE.as_secs()).min(12)
    }

    async fn work(self: Rc<Self>) {
        loop {
            let Some(first) = self.waiting.borrow().first().cloned() else { return };
            if self.host.until(first.0, self.added.wait()).await.is_some() {
                continue;
            }
            let (path, step) = (first.1.clone(), self.step_for(first.0));
            let haste = if self.host.now() < first.0 + OVERDUE { Haste::Gentle } else { Haste::Hurried };
            match self.host.try_in_spare_time(haste, async move |host| remove(&host, &path, Some(step)).await).await {
                Ok(Ok(Removal::Unfinished)) | Err(Stalled) => continue,
                Ok(Err(error)) if error.kind() != io::ErrorKind::NotFound => {
                    metrics::with(|meters| meters.cleanup_failures.add(1));
                    tracing::warn!("cannot remove {} before the next start: {error}", first.1.display());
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

/// Without a `step`, files go at once, and it finishes.
async fn remove(host: &Host, path: &Path, step: Option<u64>) -> io::Result<Removal> {
    let (disk, shift_end) = (host.disk(), host.now() + SHIFT);
    let (files, is_folder) = match disk.list(path).await {
        Ok(entries) => (entries.into_iter().map(|entry| (path.join(entry.name), entry.len)).collect(), true),
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
            (vec![(path.to_owned(), disk.file_len(path).await?)], false)
        }
        Err(error) => return Err(error),
    };
    for (file, len) in files {
        if let Some(step) = step.filter(|&step| len > step)
            && cut_down(host, &file, len, step, shift_end).await? == Removal::Unfinished
        {
            return Ok(Removal::Unfinished);
        }
        disk.remove_file(&file).await?;
        if is_folder && step.is_some() && host.now() >= shift_end {
            return Ok(Removal::Unfinished);
        }
    }
    if is_folder {
        disk.remove_folder(path).await?;
    }
    Ok(Removal::Done)
}

/// Leaves alone a file that has another hard link or another reader, such as a backup: they would lose its bytes too.
async fn cut_down(host: &Host, path: &Path, mut len: u64, step: u64, shift_end: Instant) -> io::Result<Removal> {
    let file = host.disk().open(path, Open::Existing).await?;
    let mut pacer = Pacer::new(host, Haste::Gentle);
    while len > 0 && file.link_count()? == 1 && !file.is_open_elsewhere() {
        len = (len - 1) / step * step;
        file.truncate(len).await?;
        if host.now() >= shift_end {
            return Ok(Removal::Unfinished);
        }
        pacer.rest().await;
    }
    Ok(Removal::Done)
}
