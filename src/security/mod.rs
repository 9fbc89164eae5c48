//! Who is at the other end of a connection, and what they may do. `docs/security.md` is the operator's view.

pub mod acl;
mod authorizer;
mod handshake;
mod node;
mod question;
pub mod quota;
pub mod ranger;
pub mod sasl;
pub mod tls;
mod turns;

pub use self::authorizer::{Authorizer, Verdict};
pub use self::handshake::{Admitted, Entrance, HANDSHAKE_PATIENCE, HandshakeError};
pub use self::node::{Security, SecurityError};
use self::question::as_java_writes;
pub use self::question::{CLUSTER_NAME, Operation, Principal, Question, ResourceKind};
