//! A shard's cache of open segment files.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;

use super::layout;
use super::owners::LogSerial;
use crate::host::{File, Host, OpenMode, at_path};
use crate::model::{Map, Offset};

struct Opened {
    file: Rc<dyn File>,
    last_use: u64,
}

/// Closes the least recently used file when `limit` is reached. A file that is in use is closed when that use ends.
pub struct OpenFiles {
    host: Host,
    limit: usize,
    uses: Cell<u64>,
    /// Counts closes. A file that was being opened during a close may have been replaced, so it is not cached.
    closes: Cell<u64>,
    files: RefCell<Map<(LogSerial, Offset), Opened>>,
}

impl OpenFiles {
    pub fn new(host: &Host, limit: usize) -> Self {
        Self { host: host.clone(), limit, uses: Cell::new(0), closes: Cell::new(0), files: RefCell::default() }
    }

    pub async fn segment(&self, log: LogSerial, dir: &Path, base: Offset, how: OpenMode) -> io::Result<Rc<dyn File>> {
        let last_use = self.uses.replace(self.uses.get() + 1);
        if let Some(opened) = self.files.borrow_mut().get_mut(&(log, base)) {
            opened.last_use = last_use;
            return Ok(opened.file.clone());
        }
        let (path, closes) = (layout::segment(dir, base), self.closes.get());
        let file = self.host.disk().open(&path, how).await.map_err(at_path(&path))?;
        if self.closes.get() != closes {
            return Ok(file);
        }
        let mut files = self.files.borrow_mut();
        files.insert((log, base), Opened { file: file.clone(), last_use });
        if files.len() > self.limit
            && let Some((oldest, _)) = files.values().enumerate().min_by_key(|(_, opened)| opened.last_use)
        {
            files.swap_remove_index(oldest);
        }
        Ok(file)
    }

    pub fn close(&self, log: LogSerial, base: Offset) {
        self.closes.set(self.closes.get() + 1);
        self.files.borrow_mut().swap_remove(&(log, base));
    }
}
