//! Client quotas and connection limits. `docs/quotas.md` is the operator's view.

mod bucket;
mod connection_limits;
mod connection_quota;
mod connection_rates;
mod node_usage;
mod shard_usage;
mod table;
#[cfg(test)]
mod tests;

pub use self::connection_limits::{ConnectionLimitError, ConnectionLimiter, ConnectionPermit};
pub use self::connection_quota::{ConnectionQuota, FetchQuota};
pub use self::connection_rates::ConnectionRates;
pub use self::node_usage::NodeUsage;
pub use self::shard_usage::ShardUsage;
pub use self::table::{EntityName, NAME_BYTES_MAX, Quota, QuotaEntity, QuotaType, Quotas};
