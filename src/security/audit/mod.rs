//! Audit files: the writer that the node's own log and Ranger's share, and the events of the former.

mod file;
mod log;
mod writer;

pub use self::log::{AuditLog, AuditLogFormat, ChangeRequest};
pub use self::writer::{AuditCounter, AuditError, AuditFormat, AuditQueue, AuditSummary, Auditor, QUEUED_MAX};

/// Clients choose names, so longer ones are truncated.
const NAME_BYTES_MAX: usize = 1024;

pub fn clip(name: &str) -> &str {
    &name[..name.floor_char_boundary(NAME_BYTES_MAX)]
}
