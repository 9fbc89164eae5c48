//! Reads and writes length-prefixed frames in bounded memory, for clients and peers alike.

mod inbound;
mod outbound;
mod released;

pub use self::inbound::{BadSize, Inbound, ReceivePool};
pub use self::outbound::{Outbound, Part};
pub use self::released::{FetchedBatches, RecordSource, SourceRef};
