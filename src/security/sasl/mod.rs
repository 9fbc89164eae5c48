//! SASL with PLAIN and SCRAM, for connections that are accepted and for those that are dialled. See `docs/sasl.md`.

mod initial;
mod login;
mod plain;
mod scram;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::initial::InitialUsers;
pub use self::login::{Keyring, LoginError};
pub use self::plain::token as plain_token;
pub use self::scram::{Account, Credential, Hash, Key, Opening, ScramChange, ScramUsers, random_text};
pub use self::session::{Cause, Rejection, Session, Step};
use super::Principal;
use crate::config::{Mechanism, SaslConfig, SaslListener};
use crate::host::Host;

/// What a node knows of SASL apart from the metadata.
pub struct Sasl {
    realms: BTreeMap<String, Arc<Realm>>,
    keyrings: BTreeMap<String, Keyring>,
    pub initial: Arc<InitialUsers>,
}

/// Whom one listener lets in.
pub struct Realm {
    config: SaslListener,
    initial: Arc<InitialUsers>,
}

impl Sasl {
    pub async fn load(host: &Host, config: &SaslConfig) -> Self {
        let initial = Arc::new(InitialUsers::derive(host, config).await);
        let realm = |config: &SaslListener| Arc::new(Realm { config: config.clone(), initial: initial.clone() });
        Self {
            realms: config.served.iter().map(|(name, config)| (name.clone(), realm(config))).collect(),
            keyrings: config.logins.iter().map(|(name, login)| (name.clone(), Keyring::new(login.clone()))).collect(),
            initial,
        }
    }

    /// `None` if the listener has no SASL.
    pub fn session(&self, listener: &str) -> Option<Session> {
        self.realms.get(listener).cloned().map(Session::new)
    }

    pub fn keyring(&self, listener: &str) -> Option<&Keyring> {
        self.keyrings.get(listener)
    }
}

/// Why a client is not let in. Its text is for the log, and holds nothing of a token but the name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the user \"{:.100}\" is unknown or has another password", user.escape_debug().to_string())]
    Credentials { user: String },
    #[error("Client requested an authorization id that is different from username")]
    Impersonation,
    #[error("Cannot change principals during re-authentication from {0}: {1}")]
    OtherPrincipal(Principal, Principal),
    #[error("Cannot change the SASL mechanism during re-authentication from {0}")]
    OtherMechanism(Mechanism),
}

impl Denial {
    /// In Kafka's words, which some clients show and people search for.
    fn for_client(&self, mechanism: Mechanism, is_renewal: bool) -> String {
        match (self, mechanism) {
            (Self::OtherPrincipal(..) | Self::OtherMechanism(_), _) => self.to_string(),
            (Self::Credentials { .. }, Mechanism::Plain) => {
                "Authentication failed: Invalid username or password".into()
            }
            (Self::Impersonation, _) | (_, Mechanism::Plain) => format!("Authentication failed: {self}"),
            _ => format!(
                "Authentication failed during {}authentication due to invalid credentials with SASL mechanism {mechanism}",
                if is_renewal { "re-" } else { "" }
            ),
        }
    }
}
