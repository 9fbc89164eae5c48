//! The audit file and its rotation. `NAME.1` is the newest rotated file.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use crate::config::AuditConfig;

const WRITE_BYTES: usize = 1 << 20;

/// The file is reopened for each summary, so that external tools may rotate it.
pub struct AuditFile(AuditConfig);

impl AuditFile {
    pub fn open(config: &AuditConfig) -> io::Result<Self> {
        config.file.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = Self(config.clone());
        file.current()?;
        Ok(file)
    }

    /// Each write holds whole lines, so that a reader never sees half of one.
    pub fn append(&self, lines: impl Iterator<Item = Vec<u8>>) -> io::Result<()> {
        let (mut file, mut pending) = (self.current()?, Vec::new());
        let mut len = file.metadata()?.len();
        // A symbolic link or a device, such as stdout, is neither rotated nor fsynced.
        let is_regular = self.0.file.symlink_metadata()?.is_file();
        for line in lines {
            if is_regular && len > 0 && len + line.len() as u64 > self.0.file_bytes_max {
                write(&file, &mut pending)?;
                file.sync_data()?;
                self.rotate()?;
                (file, len) = (self.current()?, 0);
            }
            len += line.len() as u64;
            pending.extend(line);
            if pending.len() >= WRITE_BYTES {
                write(&file, &mut pending)?;
            }
        }
        write(&file, &mut pending)?;
        if is_regular { file.sync_data() } else { Ok(()) }
    }

    fn current(&self) -> io::Result<File> {
        File::options().append(true).create(true).mode(0o640).open(&self.0.file)
    }

    fn rotate(&self) -> io::Result<()> {
        for age in (0..self.0.files_kept).rev() {
            match fs::rename(self.path(age), self.path(age + 1)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn path(&self, age: u32) -> PathBuf {
        if age == 0 { self.0.file.clone() } else { self.0.file.with_added_extension(age.to_string()) }
    }
}

impl fmt::Display for AuditFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.file.display().fmt(f)
    }
}

/// A partial write is undone by truncating the file.
fn write(mut file: &File, pending: &mut Vec<u8>) -> io::Result<()> {
    let len = file.metadata()?.len();
    file.write_all(&std::mem::take(pending)).inspect_err(|_| _ = file.set_len(len))
}
