//! The transaction settings. `docs/transactions.md` explains them.

use std::time::Duration;

use super::report::ConfigError;
use super::settings::{INT_MAX, Settings};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionConfig {
    pub max_timeout: Duration,
    /// How often partition leaders check for hanging transactions, which their coordinator no longer knows.
    pub hanging_txn_check_interval: Duration,
    pub id_expiration: Duration,
    pub id_expiration_check_interval: Duration,
    pub topic_partitions: i32,
    /// `None` follows the size of the cluster.
    pub topic_replication_factor: Option<i16>,
    /// `None` follows the replication factor.
    pub topic_min_isr: Option<i32>,
    pub topic_segment_bytes: u32,
}

impl TransactionConfig {
    pub(super) fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let mut span = |key, default| Ok(Duration::from_millis(settings.number(key, 1..=INT_MAX)?.unwrap_or(default)));
        Ok(Self {
            max_timeout: span("transaction.max.timeout.ms", 900_000)?,
            hanging_txn_check_interval: span("transaction.abort.timed.out.transaction.cleanup.interval.ms", 10_000)?,
            id_expiration: span("transactional.id.expiration.ms", 604_800_000)?,
            id_expiration_check_interval: span(
                "transaction.remove.expired.transaction.cleanup.interval.ms",
                3_600_000,
            )?,
            topic_partitions: settings.number("transaction.state.log.num.partitions", 1..=INT_MAX)?.unwrap_or(50),
            topic_replication_factor: settings
                .number("transaction.state.log.replication.factor", 1..=i16::MAX.into())?,
            topic_min_isr: settings.number("transaction.state.log.min.isr", 1..=INT_MAX)?,
            topic_segment_bytes: settings
                .number("transaction.state.log.segment.bytes", 1 << 20..=INT_MAX)?
                .unwrap_or(100 << 20),
        })
    }
}
