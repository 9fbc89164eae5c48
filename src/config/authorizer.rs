//! Which authorizer decides, and who stands above it. `docs/security.md` explains them.

use std::collections::BTreeSet;

use super::report::ConfigError;
use super::settings::{Settings, boolean};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthorizerClass {
    Acls,
    Ranger,
}

const CLASSES: [(&str, AuthorizerClass); 4] = [
    ("org.apache.kafka.metadata.authorizer.StandardAuthorizer", AuthorizerClass::Acls),
    ("kafka.security.authorizer.AclAuthorizer", AuthorizerClass::Acls),
    ("kafka.security.auth.SimpleAclAuthorizer", AuthorizerClass::Acls),
    ("org.apache.ranger.authorization.kafka.authorizer.RangerKafkaAuthorizer", AuthorizerClass::Ranger),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuthorizerConfig {
    /// Without one, everybody may do everything.
    pub class: Option<AuthorizerClass>,
    /// Each as in `User:alice`.
    pub super_users: BTreeSet<String>,
    /// Whether a resource that no ACL covers is open to everybody.
    pub allows_uncovered: bool,
}

impl AuthorizerConfig {
    pub(super) fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        Ok(Self {
            class: settings.parsed("authorizer.class.name", parse_class)?,
            super_users: settings.parsed("super.users", parse_users)?.unwrap_or_default(),
            allows_uncovered: settings.parsed("allow.everyone.if.no.acl.found", boolean)?.unwrap_or(false),
        })
    }
}

fn parse_class(text: &str) -> Result<AuthorizerClass, String> {
    let found = CLASSES.iter().find(|(name, _)| *name == text).map(|&(_, class)| class);
    found.ok_or_else(|| format!("ringmill loads no classes; expected one of {}", CLASSES.map(|it| it.0).join(", ")))
}

/// Semicolons part them, because the name in a certificate has commas.
fn parse_users(text: &str) -> Result<BTreeSet<String>, String> {
    let users = text.split(';').map(str::trim).filter(|user| !user.is_empty());
    let check = |user: &str| user.contains(':').then(|| user.to_owned());
    users.map(check).collect::<Option<_>>().ok_or_else(|| "expected a list such as User:alice;User:bob".into())
}
