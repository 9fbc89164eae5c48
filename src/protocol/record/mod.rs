//! Kafka's v2 record batches: validating what producers send, and reading stored batches.

mod builder;
mod checked;
mod compress;
mod decompress;
mod header;
mod lz4;
mod marker;
mod records;
mod restamp;
mod restore;
mod snappy;
mod stored;
mod walk;

pub use builder::BatchBuilder;
pub use checked::{BatchError, BatchErrorKind, BatchRules, CheckedBatch};
pub use header::{BatchHeader, BatchProducer, HEADER_BYTES};
pub use marker::Marker;
pub use records::{Header, Record, Retained, for_each_record, retain};

pub use crate::model::Codec;
pub use restamp::Restamper;
pub use restore::{reframed, restored, set_position};
pub use stored::{CorruptBatch, batches, for_each_time, is_same_batch, verify};
#[cfg(test)]
pub use testing::{other_layouts, recompressed, values};

#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
