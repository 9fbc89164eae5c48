//! One file of the metadata log directory, read and written in whole blocks.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::host::{File, Host, OpenMode, at_path};

/// A large snapshot passes through buffers of this size.
const TRANSFER_BYTES_MAX: usize = 1 << 20;

pub struct BlockFile {
    host: Host,
    path: PathBuf,
    file: RefCell<Rc<dyn File>>,
    /// How many bytes are known to be allocated to the file.
    reserved: Cell<u64>,
}

impl BlockFile {
    pub async fn open(host: &Host, path: PathBuf, mode: OpenMode, len: u64) -> io::Result<Self> {
        let file = host.disk().open(&path, mode).await.map_err(at_path(&path))?;
        Ok(Self { host: host.clone(), path, file: RefCell::new(file), reserved: Cell::new(len) })
    }

    fn file(&self) -> Rc<dyn File> {
        self.file.borrow().clone()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn reserved(&self) -> u64 {
        self.reserved.get()
    }

    pub async fn reserve(&self, len: u64) -> io::Result<()> {
        if len > self.reserved() {
            self.file().fallocate(len).await.map_err(at_path(&self.path))?;
            self.reserved.set(len.max(self.reserved()));
        }
        Ok(())
    }

    /// The first `len` bytes, or as many as there are.
    pub async fn read_prefix(&self, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for at in (0..len).step_by(TRANSFER_BYTES_MAX) {
            let wanted = (len - at).min(TRANSFER_BYTES_MAX as u64) as usize;
            let part = self.file().read(at, wanted).await.map_err(at_path(&self.path))?;
            bytes.extend_from_slice(&part);
            if part.len() < wanted {
                break;
            }
        }
        Ok(bytes)
    }

    /// Replaces a file that has another hard link with a copy, so that a backup does not change with it.
    async fn unshare(&self) -> io::Result<()> {
        let (disk, path) = (self.host.disk(), &self.path);
        match self.file().link_count()? {
            1 => return Ok(()),
            // The copy has already replaced the file, but opening it failed.
            0 => {}
            _ => match async { self.host.replace_file(path, disk.read_file(path).await?).await }.await {
                // The quorum must keep running on a full disk, or no topic could be deleted to free space.
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                    tracing::warn!("a hard link to {} changes with it, for lack of room for a copy", path.display());
                    return Ok(());
                }
                result => result?,
            },
        }
        let copy = disk.open(path, OpenMode::Existing).await?;
        self.file.replace(copy);
        self.reserved.set(self.reserved().min(disk.file_len(path).await?));
        Ok(())
    }

    pub async fn write_and_fsync(&self, mut at: u64, blocks: &[u8]) -> io::Result<()> {
        self.unshare().await.map_err(at_path(&self.path))?;
        for part in blocks.chunks(TRANSFER_BYTES_MAX) {
            let mut buffer = self.host.allocate(part.len());
            buffer.copy_from_slice(part);
            self.file().write(at, buffer.freeze()).await.map_err(at_path(&self.path))?;
            at += part.len() as u64;
        }
        self.fsync().await
    }

    pub async fn fsync(&self) -> io::Result<()> {
        self.host.fsync_file(&*self.file(), &self.path).await
    }
}
