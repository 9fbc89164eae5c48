//! Downloads stored as files: the cache, and an operator's own policy file.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use super::kind::BYTES_MAX;

/// `None` if there is no such file.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let mut body = Vec::new();
    if file.take(BYTES_MAX + 1).read_to_end(&mut body)? as u64 > BYTES_MAX {
        return Err(io::Error::other(format!("it has more than {BYTES_MAX} bytes")));
    }
    Ok(Some(body))
}

/// Replaces the file atomically, even if several nodes share the directory.
pub fn replace(path: &Path, body: &[u8]) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(parent_dir(path))?;
    new.write_all(body)?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    File::open(parent_dir(path))?.sync_all()
}

/// Renames the file to a name that nothing reads.
pub fn archive(path: &Path, mark: i64) -> io::Result<()> {
    let mut archived = path.as_os_str().to_owned();
    archived.push(format!("_{mark}"));
    match fs::rename(path, archived) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        renamed => renamed.and_then(|()| File::open(parent_dir(path))?.sync_all()),
    }
}

/// Creates the file's directory, and checks that it is writable.
pub fn prepare(path: &Path) -> io::Result<()> {
    fs::create_dir_all(parent_dir(path))?;
    tempfile::NamedTempFile::new_in(parent_dir(path)).map(drop)
}

pub fn parent_dir(path: &Path) -> &Path {
    path.parent().expect("the cache is a file in a directory")
}
