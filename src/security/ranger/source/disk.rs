//! Downloads as files: the cache, and an operator's own.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use super::part::BYTES_MAX;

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

/// After a crash the file is the old one or the new one, even if several nodes share the folder.
pub fn replace(path: &Path, body: &[u8]) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(folder_of(path))?;
    new.write_all(body)?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    File::open(folder_of(path))?.sync_all()
}

/// Keeps the file under a name that nothing reads.
pub fn set_aside(path: &Path, mark: i64) -> io::Result<()> {
    let mut aside = path.as_os_str().to_owned();
    aside.push(format!("_{mark}"));
    match fs::rename(path, aside) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        renamed => renamed.and_then(|()| File::open(folder_of(path))?.sync_all()),
    }
}

/// Makes the file's folder, and checks that it can be written.
pub fn prepare(path: &Path) -> io::Result<()> {
    fs::create_dir_all(folder_of(path))?;
    tempfile::NamedTempFile::new_in(folder_of(path)).map(drop)
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().expect("the cache is a file in a folder")
}
