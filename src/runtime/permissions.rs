//! Keeps data directories private to the node's user. They hold the records, and the metadata holds SCRAM keys.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::host::at_path;

/// The modes of whatever the node creates in a data directory.
pub const FILE_MODE: u32 = 0o600;
pub const DIRECTORY_MODE: u32 = 0o700;
const GROUP_AND_OTHERS: u32 = 0o077;
const STICKY: u32 = 0o1000;

/// Removes all group and other permissions, unless `directory` is already private. Only entries whose names pass
/// `is_ours` are changed. The directory itself is changed only if it holds nothing else, because it may be a home
/// directory.
pub fn make_private(directory: &Path, is_ours: impl Fn(&str) -> bool) {
    let shown = directory.display();
    match restrict_data_directory(directory, is_ours) {
        Ok(None) => {}
        Ok(Some(reason)) => tracing::warn!(
            "other users can list the data directory {shown}, which is left open because {reason}; its data is private"
        ),
        Err(error) => tracing::warn!(
            "cannot make the data directory {shown} private: {error}; give it to this user with chown, or run \
             `chmod -R go= {shown}`"
        ),
    }
}

/// Returns the reason if the directory itself is left unchanged.
fn restrict_data_directory(directory: &Path, is_ours: impl Fn(&str) -> bool) -> io::Result<Option<String>> {
    let mode = fs::metadata(directory)?.permissions().mode();
    if mode & GROUP_AND_OTHERS == 0 {
        return Ok(None);
    }
    let (mut reason, mut result) = ((mode & STICKY != 0).then(|| "it has the sticky bit".to_owned()), Ok(()));
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match &*entry.file_name().to_string_lossy() {
            "lost+found" => {}
            name if is_ours(name) => result = result.and(restrict_tree(&entry.path())),
            name => reason = reason.or_else(|| Some(format!("it also holds {name:?}"))),
        }
    }
    if reason.is_none() {
        restrict(directory, mode)?;
    }
    result.map(|()| reason)
}

/// A directory is changed after its entries, so one that is private needs no second visit. Symbolic links are skipped.
fn restrict_tree(path: &Path) -> io::Result<()> {
    let metadata = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        found => found.map_err(at_path(path))?,
    };
    let mode = metadata.permissions().mode();
    if metadata.is_symlink() || mode & GROUP_AND_OTHERS == 0 {
        return Ok(());
    }
    let mut result = Ok(());
    if metadata.is_dir() {
        for entry in fs::read_dir(path).map_err(at_path(path))? {
            result = result.and(restrict_tree(&entry?.path()));
        }
    }
    restrict(path, mode).and(result)
}

fn restrict(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode & 0o7777 & !GROUP_AND_OTHERS)).map_err(at_path(path))
}
