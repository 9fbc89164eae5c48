//! The group and transaction coordinators, the runtime that replicates their state, the RPC through which they
//! reach other shards, and the share-partitions on their leaders. Declared in layer order.

pub mod lost_records;
pub mod rpc;

pub mod runtime;

pub mod share;

pub mod group;

pub mod transaction;
