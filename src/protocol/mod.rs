//! The bytes on a connection: Kafka's messages and record batches, their framing, and the transport between nodes.
//! Declared in layer order.

pub mod checksum;

pub mod wire;

pub mod record;

pub mod framing;

pub mod transport;
