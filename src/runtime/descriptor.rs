//! System calls on a file descriptor that both shards and background threads make directly, without io_uring.

use std::fs;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc;
use nix::sys::stat::fstat;
use nix::sys::statfs::{FsType, TMPFS_MAGIC, statfs};
use nix::sys::uio::pwritev;
use nix::unistd::ftruncate;

use super::permissions::FILE_MODE;
use super::{has_errno, quota_to_storage_full};
use crate::host::OpenMode;

pub fn open(path: &Path, mode: OpenMode) -> io::Result<fs::File> {
    let flags = match mode {
        OpenMode::Existing | OpenMode::Create => libc::O_DIRECT,
        OpenMode::Dsync => libc::O_DIRECT | libc::O_DSYNC,
        OpenMode::Buffered => 0,
    };
    let open = |flags| options().create(mode == OpenMode::Create).custom_flags(flags).open(path);
    match open(flags) {
        // tmpfs refuses O_DIRECT before Linux 6.6, and ramfs always. It would change nothing there.
        Err(error) if has_errno(&error, Errno::EINVAL) && is_in_memory(path) => open(flags & !libc::O_DIRECT),
        result => result,
    }
}

/// Whether the path, or its nearest ancestor that exists, is on tmpfs or ramfs.
pub fn is_in_memory(path: &Path) -> bool {
    const RAMFS_MAGIC: FsType = FsType(0x8584_58f6_u32 as _);
    let found = path.ancestors().find_map(|ancestor| statfs(ancestor).ok());
    found.is_some_and(|found| [TMPFS_MAGIC, RAMFS_MAGIC].contains(&found.filesystem_type()))
}

pub fn options() -> fs::OpenOptions {
    let mut options = fs::File::options();
    options.read(true).write(true).mode(FILE_MODE);
    options
}

pub fn write_all(file: BorrowedFd<'_>, mut at: u64, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !parts.is_empty() {
        match pwritev(file, parts, at.cast_signed()) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => {
                at += written as u64;
                IoSlice::advance_slices(&mut parts, written);
            }
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(quota_to_storage_full(errno.into())),
        }
    }
    Ok(())
}

/// It may block.
pub fn allocate(file: BorrowedFd<'_>, range: Range<u64>) -> io::Result<()> {
    let (start, end) = (range.start.cast_signed(), range.end.cast_signed());
    match fallocate(file, FallocateFlags::empty(), start, end - start) {
        // This file system cannot preallocate, but the file still gets its length.
        Err(Errno::EOPNOTSUPP) if size(file)? < range.end => Ok(ftruncate(file, end)?),
        Err(Errno::EOPNOTSUPP) => Ok(()),
        result => Ok(result?),
    }
}

pub fn size(file: BorrowedFd<'_>) -> io::Result<u64> {
    Ok(fstat(file)?.st_size.cast_unsigned())
}

#[allow(clippy::useless_conversion, reason = "the field has 32 bits on aarch64")]
pub fn link_count(file: BorrowedFd<'_>) -> io::Result<u64> {
    Ok(fstat(file)?.st_nlink.into())
}

/// Uses the fact that the kernel grants a write lease only on a file's sole open descriptor.
pub fn is_open_elsewhere(file: BorrowedFd<'_>) -> bool {
    // SAFETY: the descriptor is open, and the call takes no pointer.
    let set_lease = |kind: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) == 0 };
    !(set_lease(libc::F_WRLCK) && set_lease(libc::F_UNLCK))
}
