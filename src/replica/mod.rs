//! The partition replicas of one shard: producer state, the ISR, leading and following, the replica manager, and
//! replication between nodes. Declared in layer order.

pub mod producer_state;

pub mod isr;

pub mod partition;

pub mod manager;

pub mod replication;
