//! SASL with PLAIN and SCRAM, for inbound and outbound connections. See `docs/sasl.md`.

mod client;
mod initial;
mod plain;
mod scram;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::client::{LoginError, SaslClient};
use self::initial::InitialUsers;
pub use self::plain::token as plain_token;
pub use self::scram::{ClientFirst, Credential, Hash, Key, ScramAccount, ScramChange, ScramUsers, random_text};
pub use self::session::{SaslAction, SaslError, SaslRejection, SaslSession};
use super::Principal;
use crate::config::{Mechanism, SaslConfig, SaslListener};
use crate::host::Host;

/// The node's SASL state that comes from its settings rather than from the metadata.
pub struct Sasl {
    listeners: BTreeMap<String, Arc<ListenerSasl>>,
    clients: BTreeMap<String, SaslClient>,
    pub initial: Arc<InitialUsers>,
}

/// One listener's mechanisms and users.
pub struct ListenerSasl {
    config: SaslListener,
    initial: Arc<InitialUsers>,
}

impl Sasl {
    pub async fn load(host: &Host, config: &SaslConfig) -> Self {
        let initial = Arc::new(InitialUsers::derive(host, config).await);
        let listener_sasl =
            |config: &SaslListener| Arc::new(ListenerSasl { config: config.clone(), initial: initial.clone() });
        Self {
            listeners: config.served.iter().map(|(name, config)| (name.clone(), listener_sasl(config))).collect(),
            clients: config.logins.iter().map(|(name, login)| (name.clone(), SaslClient::new(login.clone()))).collect(),
            initial,
        }
    }

    /// `None` if the listener has no SASL.
    pub fn session(&self, listener: &str) -> Option<SaslSession> {
        self.listeners.get(listener).cloned().map(SaslSession::new)
    }

    pub fn client(&self, listener: &str) -> Option<&SaslClient> {
        self.clients.get(listener)
    }
}

/// Why authentication failed. Its text is for the log, and holds nothing from a token but the user name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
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

impl AuthError {
    /// The message for the client, in Kafka's words, which some clients show and people search for.
    fn for_client(&self, mechanism: Mechanism, is_reauthentication: bool) -> String {
        match (self, mechanism) {
            (Self::OtherPrincipal(..) | Self::OtherMechanism(_), _) => self.to_string(),
            (Self::Credentials { .. }, Mechanism::Plain) => {
                "Authentication failed: Invalid username or password".into()
            }
            (Self::Impersonation, _) | (_, Mechanism::Plain) => format!("Authentication failed: {self}"),
            _ => format!(
                "Authentication failed during {}authentication due to invalid credentials with SASL mechanism \
                 {mechanism}",
                if is_reauthentication { "re-" } else { "" }
            ),
        }
    }
}
