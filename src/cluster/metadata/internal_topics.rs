//! The topics in which coordinators keep their state. Clients cannot write to them, delete them or add partitions.

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// Reserved for the share coordinator (KIP-932).
const SHARE_GROUPS_TOPIC: &str = "__share_group_state";

#[inline]
pub fn is_internal(topic: &str) -> bool {
    matches!(topic, OFFSETS_TOPIC | TRANSACTIONS_TOPIC | SHARE_GROUPS_TOPIC)
}
