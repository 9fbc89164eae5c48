//! Reads and writes length-prefixed frames in bounded memory, for clients and peers alike.

mod inbound;
mod outbound;

pub use self::inbound::{BadSize, Inbound, ReceivePool};
pub use self::outbound::{Outbound, Part};
