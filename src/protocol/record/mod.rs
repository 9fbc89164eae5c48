//! Kafka's v2 record batches: checking what producers send, and reading what we stored.

mod builder;
mod checked;
mod excerpt;
mod header;
mod lz4;
mod marker;
mod pack;
mod records;
mod restamp;
mod snappy;
mod stored;
mod unpack;
mod walk;

pub use builder::BatchBuilder;
pub use checked::{CheckedBatch, Refusal, RefusalKind, Rules};
pub use excerpt::Excerpt;
pub use header::{BatchHeader, BatchProducer, HEADER_BYTES};
pub use marker::Marker;
pub use records::{Header, Record, Retained, for_each_record, retain};

pub use crate::model::Codec;
pub use restamp::Restamper;
pub use stored::{Damage, batches, for_each_time, is_same_batch, verify};
#[cfg(test)]
pub use testing::{other_layouts, repacked, values};

#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
