//! Authentication, authorization and quotas. `docs/security.md` is the operator's view.

mod access_request;
pub mod acl;
pub mod audit;
mod authorizer;
mod handshake;
mod handshake_io;
mod https;
mod java_regex;
mod node;
pub mod quota;
pub mod ranger;
pub mod sasl;
pub mod tls;

use self::access_request::java_address_text;
pub use self::access_request::{AccessRequest, CLUSTER_NAME, Operation, Principal, ResourceType};
pub use self::authorizer::{Authorizer, Decision};
pub use self::handshake::{Authenticated, HANDSHAKE_TIMEOUT, ListenerSecurity};
pub use self::node::{Security, SecurityError};
