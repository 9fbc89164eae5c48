//! The system calls on a file's descriptor that shards and background threads both make without a ring.

use std::fs;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc;
use nix::sys::stat::fstat;
use nix::unistd::ftruncate;

use super::permissions::FILE_MODE;
use crate::host::Open;

pub fn options(how: Open) -> fs::OpenOptions {
    let mut options = fs::File::options();
    options.read(true).write(true).create(how == Open::Create).mode(FILE_MODE);
    options
}

pub fn sync_flag(how: Open) -> libc::c_int {
    if how == Open::SyncedWrites { libc::O_DSYNC } else { 0 }
}

/// It may block.
pub fn allocate(file: BorrowedFd<'_>, range: Range<u64>) -> io::Result<()> {
    let (start, end) = (range.start.cast_signed(), range.end.cast_signed());
    match fallocate(file, FallocateFlags::empty(), start, end - start) {
        // Such a file system cannot set room aside, but the file still gets its length.
        Err(Errno::EOPNOTSUPP) if size(file)? < range.end => Ok(ftruncate(file, end)?),
        Err(Errno::EOPNOTSUPP) => Ok(()),
        outcome => Ok(outcome?),
    }
}

pub fn size(file: BorrowedFd<'_>) -> io::Result<u64> {
    Ok(fstat(file)?.st_size.cast_unsigned())
}

#[allow(clippy::useless_conversion, reason = "the field has 32 bits on aarch64")]
pub fn link_count(file: BorrowedFd<'_>) -> io::Result<u64> {
    Ok(fstat(file)?.st_nlink.into())
}

/// The kernel grants a write lease only on a file's sole open descriptor.
pub fn is_open_elsewhere(file: BorrowedFd<'_>) -> bool {
    // SAFETY: the descriptor is open, and the call takes no pointer.
    let set_lease = |kind: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) == 0 };
    !(set_lease(libc::F_WRLCK) && set_lease(libc::F_UNLCK))
}
