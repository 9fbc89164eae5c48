//! Kafka's v2 record batches: checking what producers send, and reading what we stored.

mod builder;
mod checked;
mod header;
mod lz4;
mod restamp;
mod snappy;
mod stored;
mod unpack;
mod walk;

pub use builder::BatchBuilder;
pub use checked::{CheckedBatch, Refusal, RefusalKind, Rules};
pub use header::{BatchHeader, BatchProducer, Codec, HEADER_BYTES};
pub use restamp::Restamper;
pub use stored::{Damage, first_at_or_after, verify};
#[cfg(test)]
pub use testing::values;

#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
