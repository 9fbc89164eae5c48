//! Files and buffers for direct I/O, without the runtime.

use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::path::Path;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::host::BLOCK;

/// Creates an unlinked file, which disappears however the process ends.
pub fn create_unlinked(dir: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(dir)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_DIRECT))?;
    Ok(file)
}

pub struct AlignedBuffer {
    bytes: Vec<u8>,
    used: Range<usize>,
}

impl AlignedBuffer {
    /// Random bytes, so that no layer below can compress them.
    pub fn random(len: usize) -> Self {
        let mut bytes = vec![0; len + BLOCK];
        fastrand::fill(&mut bytes);
        let start = bytes.as_ptr().align_offset(BLOCK);
        Self { bytes, used: start..start + len }
    }
}

impl Deref for AlignedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.used.clone()]
    }
}

impl DerefMut for AlignedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.used.clone()]
    }
}
