//! Syncs a whole file system, where that is as safe as an fsync of each file.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use nix::sys::statfs::{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, fstatfs};
use nix::sys::utsname::uname;

use super::on_blocking_pool;
use crate::host::{FSYNC_TOKEN, LocalFuture, RawFileSystem};

/// Earlier kernels do not report a failed writeback to `syncfs`.
const KERNEL_MIN: [u32; 2] = [5, 8];

/// A regular file of the file system. `syncfs` reports the errors since it was opened, and any earlier one that no
/// `syncfs` has reported.
pub struct LinuxFileSystem(Arc<fs::File>);

fn reports_errors(release: &str) -> bool {
    let numbers = release.split(|character: char| !character.is_ascii_digit()).map_while(|it| it.parse::<u32>().ok());
    numbers.take(2).ge(KERNEL_MIN)
}

impl LinuxFileSystem {
    /// It may block. Other file systems are unsupported, because some, such as FUSE, ignore `syncfs`.
    pub fn open(log_dir: &Path) -> io::Result<Self> {
        let file = fs::File::open(log_dir.join(FSYNC_TOKEN))?;
        let is_supported = [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC].contains(&fstatfs(&file)?.filesystem_type())
            && reports_errors(&uname()?.release().to_string_lossy());
        if is_supported { Ok(Self(Arc::new(file))) } else { Err(io::ErrorKind::Unsupported.into()) }
    }
}

impl RawFileSystem for LinuxFileSystem {
    /// The fsync flushes the disk's cache, which `syncfs` omits on XFS if the log is clean, and does before its last
    /// writes on ext4 without a journal. It also fails if the file system has shut down, which `syncfs` reports only
    /// since Linux 5.17.
    fn sync(&self) -> LocalFuture<'_, io::Result<()>> {
        let file = self.0.clone();
        Box::pin(on_blocking_pool(move || {
            nix::unistd::syncfs(&*file)?;
            file.sync_all()
        }))
    }
}

#[test]
fn kernel_releases_are_compared_by_number() {
    let releases = ["4.19.0", "5.7.19-1", "5.8", "5.14.0-427.el9", "10.0-rc1", "unknown"];
    assert_eq!(releases.map(reports_errors), [false, false, true, true, true, false]);
}
