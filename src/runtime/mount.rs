//! Identifies a mount of a file system, to detect a remount.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io, mem};

use nix::sys::stat::{major, minor};
use nix::{NixPath, libc};

/// Changes when the file system that holds `path` is unmounted and mounted again.
pub fn mount_id(path: &Path) -> io::Result<u64> {
    let device = fs::metadata(path)?.dev();
    superblock_id(device).map_or_else(|| unique_mount_id(path), Ok)
}

/// ext4 and XFS create a sysfs directory for each mount of a device, and sysfs does not reuse inode numbers. Unlike a
/// mount id, this id is the same in every mount namespace, and systemd creates one at each startup.
fn superblock_id(device: u64) -> Option<u64> {
    let block_device = fs::read_link(format!("/sys/dev/block/{}:{}", major(device), minor(device))).ok()?;
    let name = block_device.file_name()?;
    let superblock = |file_system| fs::metadata(Path::new("/sys/fs").join(file_system).join(name)).ok();
    ["ext4", "xfs"].into_iter().find_map(superblock).map(|directory| directory.ino())
}

/// Needs Linux 6.8. The ids of older kernels are reused.
fn unique_mount_id(path: &Path) -> io::Result<u64> {
    // SAFETY: the struct holds only integers, for which zero is valid.
    let mut status: libc::statx = unsafe { mem::zeroed() };
    // SAFETY: the path is a C string, and `status` is ours to be written to for the length of the call.
    let result = path.with_nix_path(|path| unsafe {
        libc::statx(libc::AT_FDCWD, path.as_ptr(), 0, libc::STATX_MNT_ID_UNIQUE, &mut status)
    })?;
    match result {
        0 if status.stx_mask & libc::STATX_MNT_ID_UNIQUE != 0 => Ok(status.stx_mnt_id),
        0 => Err(io::ErrorKind::Unsupported.into()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[test]
fn a_mount_keeps_its_id_and_another_has_its_own() {
    let directory = tempfile::tempdir().unwrap();
    let id = mount_id(directory.path()).ok();
    assert_eq!(mount_id(directory.path().parent().unwrap()).ok(), id);
    assert!(id.is_none() || mount_id("/proc".as_ref()).ok() != id);
}
