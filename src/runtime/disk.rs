//! Directory and small-file operations.

use std::any::Any;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use nix::fcntl::{Flock, FlockArg};

use super::blocking_file::{self, blocking};
use super::file_system::LinuxFileSystem;
use super::permissions::{DIRECTORY_MODE, FILE_MODE};
use super::{descriptor, file, mount, on_blocking_pool};
use crate::host::{DirEntry, LocalFuture, OpenMode, RawDisk, RawFile, RawFileSystem, at_path};

/// Where the system calls run.
#[derive(Clone, Copy)]
pub enum SyscallDisk {
    /// On the shard's blocking threads.
    BlockingPool,
    /// On the calling thread, which is a background thread.
    CallingThread,
}

impl SyscallDisk {
    fn on_path<T: Send + 'static>(
        self,
        path: &Path,
        work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
    ) -> LocalFuture<'static, io::Result<T>> {
        let path = path.to_owned();
        match self {
            Self::BlockingPool => Box::pin(on_blocking_pool(move || work(path))),
            Self::CallingThread => blocking(move || work(path)),
        }
    }
}

impl RawDisk for SyscallDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> LocalFuture<'_, io::Result<Box<dyn RawFile>>> {
        let path = path.to_owned();
        match self {
            Self::BlockingPool => Box::pin(file::open(path, mode)),
            Self::CallingThread => blocking(move || blocking_file::open(&path, mode)),
        }
    }

    fn read_file(&self, path: &Path) -> LocalFuture<'_, io::Result<Vec<u8>>> {
        self.on_path(path, fs::read)
    }

    fn write_file(&self, path: &Path, bytes: Bytes) -> LocalFuture<'_, io::Result<()>> {
        self.on_path(path, move |path| {
            let mut file = create_new(&path)?;
            file.write_all(&bytes)?;
            file.sync_data()
        })
    }

    fn write_file_unsynced(&self, path: &Path, bytes: Bytes) -> LocalFuture<'_, io::Result<()>> {
        self.on_path(path, move |path| create_new(&path)?.write_all(&bytes))
    }

    fn write_at_unsynced(&self, path: &Path, at: u64, bytes: Bytes) -> LocalFuture<'_, io::Result<()>> {
        self.on_path(path, move |path| descriptor::open(&path, OpenMode::Buffered)?.write_all_at(&bytes, at))
    }

    fn file_len(&self, path: &Path) -> LocalFuture<'_, io::Result<u64>> {
        self.on_path(path, |path| Ok(fs::metadata(path)?.len()))
    }

    fn rename(&self, from: &Path, to: &Path) -> LocalFuture<'_, io::Result<()>> {
        let to = to.to_owned();
        self.on_path(from, |from| fs::rename(from, to))
    }

    fn remove_file(&self, path: &Path) -> LocalFuture<'_, io::Result<()>> {
        self.on_path(path, fs::remove_file)
    }

    fn create_dir(&self, path: &Path) -> LocalFuture<'_, io::Result<bool>> {
        self.on_path(path, |path| match fs::DirBuilder::new().mode(DIRECTORY_MODE).create(&path) {
            Ok(()) => Ok(true),
            Err(_) if path.is_dir() => Ok(false),
            Err(error) => Err(error),
        })
    }

    fn remove_dir(&self, path: &Path) -> LocalFuture<'_, io::Result<()>> {
        self.on_path(path, fs::remove_dir)
    }

    fn space(&self, path: &Path) -> LocalFuture<'_, io::Result<(u64, u64)>> {
        self.on_path(path, |path| {
            let volume = nix::sys::statvfs::statvfs(&path)?;
            Ok((volume.blocks() * volume.fragment_size(), volume.blocks_available() * volume.fragment_size()))
        })
    }

    fn fsync_dir(&self, path: &Path) -> LocalFuture<'_, io::Result<()>> {
        self.on_path(path, |path| fs::File::open(path)?.sync_all())
    }

    fn open_file_system(&self, log_dir: &Path) -> LocalFuture<'_, io::Result<Box<dyn RawFileSystem>>> {
        let opened = self.on_path(log_dir, |log_dir| LinuxFileSystem::open(&log_dir));
        Box::pin(async { Ok(Box::new(opened.await?) as Box<dyn RawFileSystem>) })
    }

    fn list(&self, path: &Path) -> LocalFuture<'_, io::Result<Vec<DirEntry>>> {
        self.on_path(path, list)
    }

    fn mount_id(&self, path: &Path) -> LocalFuture<'_, io::Result<u64>> {
        self.on_path(path, |path| mount::mount_id(&path))
    }

    fn remove_file_blocking(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn lock(&self, path: &Path) -> LocalFuture<'_, io::Result<Box<dyn Any>>> {
        let locked = self.on_path(path, |path| {
            let file = descriptor::options().create(true).open(path)?;
            Flock::lock(file, FlockArg::LockExclusiveNonblock).map_err(|(_, errno)| errno.into())
        });
        Box::pin(async { Ok(Box::new(locked.await?) as Box<dyn Any>) })
    }
}

/// An existing file is unlinked rather than overwritten, because it may have another hard link.
fn create_new(path: &Path) -> io::Result<fs::File> {
    let create = || fs::File::options().write(true).create_new(true).mode(FILE_MODE).open(path);
    match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => fs::remove_file(path).and_then(|()| create()),
        result => result,
    }
}

/// Follows symbolic links, and skips an entry that is removed during the listing.
fn list(dir: PathBuf) -> io::Result<Vec<DirEntry>> {
    let (mut entries, mut device) = (Vec::new(), None);
    for entry in fs::read_dir(&dir)? {
        let entry = entry?;
        // The entry's own metadata needs no path lookup.
        let metadata =
            entry.metadata().and_then(|it| if it.is_symlink() { fs::metadata(entry.path()) } else { Ok(it) });
        let metadata = match metadata {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !entry.path().is_symlink() => continue,
            found => found.map_err(at_path(&entry.path()))?,
        };
        let name = entry.file_name().to_string_lossy().into_owned();
        if metadata.is_dir() && device.is_none() {
            device = Some(fs::metadata(&dir)?.dev());
        }
        let is_on_other_device = metadata.is_dir() && Some(metadata.dev()) != device;
        entries.push(DirEntry { name, is_dir: metadata.is_dir(), len: metadata.len(), is_on_other_device });
    }
    entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    Ok(entries)
}
