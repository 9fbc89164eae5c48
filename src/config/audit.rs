//! The settings of an audit file: the node's own, or Ranger's.

use std::path::PathBuf;
use std::time::Duration;

use super::parse_dir;
use super::report::ConfigError;
use super::settings::{INT_MAX, Settings};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditConfig {
    pub file: PathBuf,
    pub file_bytes_max: u64,
    /// How many rotated files are kept, besides the current one.
    pub files_kept: u32,
    pub summary_interval: Duration,
}

impl AuditConfig {
    /// Those of the node's own file, in the order of the fields.
    pub(super) const KEYS: [&str; 4] =
        ["audit.file", "audit.file.max.bytes", "audit.file.max.backups", "audit.summary.interval.ms"];

    pub(super) fn take(settings: &mut Settings, keys: &[&'static str; 4]) -> Result<Option<Self>, ConfigError> {
        let &[file, bytes_max, backups, interval] = keys;
        let file_bytes_max = settings.number(bytes_max, 4096..=i64::MAX)?.unwrap_or(100 << 20);
        let files_kept = settings.number(backups, 1..=1000)?.unwrap_or(10);
        let summary_interval = Duration::from_millis(settings.number(interval, 1..=INT_MAX)?.unwrap_or(5000));
        Ok(settings.parsed(file, parse_dir)?.map(|file| Self { file, file_bytes_max, files_kept, summary_interval }))
    }
}
