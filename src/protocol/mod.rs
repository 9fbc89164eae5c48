//! The bytes on a connection: Kafka's messages and record batches, and their framing. Declared in layer order.

pub mod checksum;

pub mod wire;

pub mod record;

pub mod framing;
