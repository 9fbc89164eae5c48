//! Who is at the other end of a connection, and what they may do. `docs/security.md` is the operator's view.

pub mod acl;
mod authorizer;
mod question;
pub mod quota;
pub mod ranger;

pub use self::authorizer::{Authorizer, Verdict};
pub use self::question::{CLUSTER_NAME, Operation, Principal, Question, ResourceKind};
