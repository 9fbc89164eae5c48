//! The choice of authorizer, and the super users. `docs/security.md` explains them.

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
    /// Without an authorizer, everything is allowed.
    pub class: Option<AuthorizerClass>,
    /// Each as in `User:alice`.
    pub super_users: BTreeSet<String>,
    /// `allow.everyone.if.no.acl.found`.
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

/// Users are separated by semicolons, because a certificate's subject contains commas.
fn parse_users(text: &str) -> Result<BTreeSet<String>, String> {
    let users = text.split(';').map(str::trim).filter(|user| !user.is_empty());
    let check = |user: &str| user.contains(':').then(|| user.to_owned());
    users.map(check).collect::<Option<_>>().ok_or_else(|| "expected a list such as User:alice;User:bob".into())
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    use super::*;

    fn load(settings: &[&str]) -> Result<AuthorizerConfig, String> {
        let settings: Vec<_> = settings.iter().map(|setting| setting.to_string()).collect();
        Config::load(None, &settings).map(|(config, _)| config.authorizer).map_err(|error| error.to_string())
    }

    #[test]
    fn the_older_authorizers_mean_acls_and_an_unknown_one_fails_startup() {
        let config = load(&["authorizer.class.name=kafka.security.auth.SimpleAclAuthorizer"]).unwrap();
        assert_eq!((config.class, config.allows_uncovered), (Some(AuthorizerClass::Acls), false));
        assert!(load(&["authorizer.class.name=com.example.Own"]).unwrap_err().contains("StandardAuthorizer"));
    }

    #[test]
    fn super_users_are_separated_by_semicolons() {
        let users = load(&["super.users=User:CN=a,O=b; User:c;"]).unwrap().super_users;
        assert_eq!(Vec::from_iter(users), ["User:CN=a,O=b", "User:c"]);
        assert!(load(&["super.users=alice"]).unwrap_err().contains("User:alice"));
    }
}
