//! Frames on a socket, in bounded memory. Clients and peers are framed alike.

mod inbound;
mod outbound;

pub use self::inbound::{BadSize, Inbound, Intake};
pub use self::outbound::{Outbound, Part};
