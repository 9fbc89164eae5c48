//! The thread that writes an audit file. It is not pinned, and no shard ever waits for it.

use std::convert::Infallible;
use std::time::Duration;
use std::{io, thread};

use super::completion::Completion;
use crate::runtime::wall_time;
use crate::security::audit::{AuditFormat, Auditor};

/// The precision of the file's timestamps.
const TICK: Duration = Duration::from_millis(100);
/// How long shutdown waits for the last events to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping it flushes the file and ends the thread.
pub struct AuditThread {
    name: &'static str,
    running: Option<flume::Sender<Infallible>>,
    writing: Completion,
}

impl AuditThread {
    pub fn start<F: AuditFormat<Event: Send + Sync> + Send + 'static>(mut auditor: Auditor<F>) -> io::Result<Self> {
        let [(running, run), (is_writing, writing)] = std::array::from_fn(|_| Completion::new());
        thread::Builder::new().name("audit".into()).spawn(move || {
            while run.is_pending_after(TICK) {
                auditor.tick(wall_time());
            }
            auditor.finish(wall_time());
            drop(is_writing);
        })?;
        Ok(Self { name: F::NAME, running: Some(running), writing })
    }
}

impl Drop for AuditThread {
    fn drop(&mut self) {
        self.running.take();
        if self.writing.is_pending_after(FLUSH_TIMEOUT) {
            tracing::error!("stopping without the last events of {}, because its disk does not respond", self.name);
        }
    }
}
