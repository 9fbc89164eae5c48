//! Files and buffers for direct I/O, with no runtime beneath.

use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::path::Path;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::host::BLOCK;

/// It goes with its process, however that ends.
pub fn create_nameless(folder: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(folder)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_DIRECT))?;
    Ok(file)
}

pub struct Aligned {
    bytes: Vec<u8>,
    used: Range<usize>,
}

impl Aligned {
    /// No layer below can compress it.
    pub fn random(len: usize) -> Self {
        let mut bytes = vec![0; len + BLOCK];
        fastrand::fill(&mut bytes);
        let start = bytes.as_ptr().align_offset(BLOCK);
        Self { bytes, used: start..start + len }
    }
}

impl Deref for Aligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.used.clone()]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.used.clone()]
    }
}
