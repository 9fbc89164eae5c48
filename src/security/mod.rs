//! Who is at the other end of a connection, and what they may do. `docs/security.md` is the operator's view.

pub mod acl;
mod authorizer;
mod node;
mod question;
pub mod quota;
pub mod ranger;
pub mod tls;

pub use self::authorizer::{Authorizer, Verdict};
pub use self::node::{Security, SecurityError};
pub use self::question::{CLUSTER_NAME, Operation, Principal, Question, ResourceKind};
