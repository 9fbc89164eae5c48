//! What serves clients: the API handlers, the shard that owns the connections, and the node that runs the shards.
//! Declared in layer order.

pub mod api;

pub mod shard;

pub mod node;
