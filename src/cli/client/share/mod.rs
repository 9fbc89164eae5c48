//! The client's side of share groups (KIP-932).
//!
//! [`ShareMember`] and [`ShareSession`] build requests and do no I/O. [`ShareConsumer`] sends them for the commands,
//! and the benchmark sends them on its own sockets.

mod consumer;
mod member;
mod offsets;
mod session;

pub use self::consumer::ShareConsumer;
pub use self::member::ShareMember;
pub use self::offsets::{ShareOffset, alter_offsets_request};
pub use self::session::{AcknowledgeType, AcquireMode, FetchLimits, ShareSession};
