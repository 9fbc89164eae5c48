//! The group and transaction coordinators, the runtime that replicates their state, and the RPC through which
//! transactions reach other shards. Declared in layer order.

pub mod lost_records;
pub mod rpc;

pub mod runtime;

#[cfg_attr(not(test), expect(dead_code, unused_imports, reason = "no request is served with these rules yet"))]
pub mod share;

pub mod group;

pub mod transaction;
