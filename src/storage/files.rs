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
    /// It has been used since the clock hand last passed it.
    is_referenced: bool,
}

/// At `limit` it closes a file that has not been used recently, by the CLOCK algorithm. A file that is in use is closed
/// when that use ends.
pub struct OpenFiles {
    host: Host,
    limit: Cell<usize>,
    /// The index in `files` of the next candidate for closing.
    hand: Cell<usize>,
    /// Counts closes. A file that was being opened during a close may have been replaced, so it is not cached.
    closes: Cell<u64>,
    files: RefCell<Map<(LogSerial, Offset), Opened>>,
}

impl OpenFiles {
    pub fn new(host: &Host, limit: usize) -> Self {
        let (hand, closes, files) = Default::default();
        Self { host: host.clone(), limit: Cell::new(limit), hand, closes, files }
    }

    pub fn set_limit(&self, limit: usize) {
        self.limit.set(limit);
        self.close_excess();
    }

    pub async fn segment(&self, log: LogSerial, dir: &Path, base: Offset, how: OpenMode) -> io::Result<Rc<dyn File>> {
        if let Some(opened) = self.files.borrow_mut().get_mut(&(log, base)) {
            opened.is_referenced = true;
            return Ok(opened.file.clone());
        }
        let (path, closes) = (layout::segment(dir, base), self.closes.get());
        let file = self.host.disk().open(&path, how).await.map_err(at_path(&path))?;
        if self.closes.get() != closes {
            return Ok(file);
        }
        self.files.borrow_mut().insert((log, base), Opened { file: file.clone(), is_referenced: true });
        self.close_excess();
        Ok(file)
    }

    fn close_excess(&self) {
        let mut files = self.files.borrow_mut();
        while files.len() > self.limit.get() {
            let index = self.hand.get() % files.len();
            self.hand.set(index + 1);
            if !std::mem::take(&mut files[index].is_referenced) {
                files.swap_remove_index(index);
            }
        }
    }

    pub fn close(&self, log: LogSerial, base: Offset) {
        self.closes.set(self.closes.get() + 1);
        self.files.borrow_mut().swap_remove(&(log, base));
    }
}
