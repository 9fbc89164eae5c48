//! SASL, for inbound and outbound connections. See `docs/sasl.md`.

mod client;
mod delegation;
mod exchange;
mod initial;
mod kerberos;
mod oauth;
mod plain;
mod scram;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::client::{LoginError, SaslClient};
pub use self::delegation::{DelegationToken, DelegationTokens, TokenChange, TokenSecret, digest_of};
use self::initial::InitialUsers;
use self::kerberos::{GssError, KerberosAcceptor};
use self::oauth::{TokenError, TokenValidator};
pub use self::scram::{Credential, Hash, Key, ScramAccount, ScramChange, ScramUsers, random_text};
pub use self::session::{SaslAction, SaslError, SaslRejection, SaslSession, Verified};
#[cfg(test)]
pub use self::{kerberos::fuzz_rules, oauth::tests as test_tokens};
use super::Principal;
use crate::config::{Mechanism, SaslConfig, SaslListener};
use crate::host::Host;

/// The node's SASL state that comes from its settings rather than from the metadata.
pub struct Sasl {
    listeners: BTreeMap<String, Arc<ListenerSasl>>,
    clients: BTreeMap<String, Arc<SaslClient>>,
    pub initial: Arc<InitialUsers>,
    /// `None` if delegation tokens are off.
    pub token_secret: Option<Arc<TokenSecret>>,
}

/// One listener's mechanisms, with their users and keys.
pub struct ListenerSasl {
    config: SaslListener,
    initial: Arc<InitialUsers>,
    token_secret: Option<Arc<TokenSecret>>,
    kerberos: Option<KerberosAcceptor>,
    oauth: Option<TokenValidator>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot set up SASL on the listener {listener}: {problem}")]
pub struct SetupError {
    listener: String,
    problem: String,
}

impl Sasl {
    pub async fn load(host: &Host, config: &SaslConfig) -> Result<Self, SetupError> {
        let mut sasl = Self {
            listeners: BTreeMap::new(),
            clients: config.logins.iter().map(|(name, login)| (name.clone(), SaslClient::new(login.clone()))).collect(),
            initial: Arc::new(InitialUsers::derive(host, config).await),
            token_secret: config.delegation_tokens.secret_key.as_ref().map(|key| TokenSecret::new(key).into()),
        };
        for (name, served) in &config.served {
            let loaded = sasl
                .load_listener(host, served)
                .await
                .map_err(|problem| SetupError { listener: name.clone(), problem })?;
            if served.oauth.as_ref().is_some_and(|oauth| oauth.keys.is_none()) {
                tracing::warn!("the listener {name} accepts unsigned OAuth tokens, so anyone can log in as any user");
            }
            sasl.listeners.insert(name.clone(), loaded.into());
        }
        Ok(sasl)
    }

    async fn load_listener(&self, host: &Host, config: &SaslListener) -> Result<ListenerSasl, String> {
        let (initial, token_secret) = (self.initial.clone(), self.token_secret.clone());
        let mut listener = ListenerSasl { config: config.clone(), initial, token_secret, kerberos: None, oauth: None };
        if let Some(kerberos) = config.kerberos.clone() {
            listener.kerberos = Some(host.spawn_blocking(move || KerberosAcceptor::open(&kerberos)).await?);
        }
        if let Some(oauth) = &config.oauth {
            listener.oauth = Some(TokenValidator::open(host, oauth).await?);
        }
        Ok(listener)
    }

    /// Fetches the OAuth keys that are due.
    pub async fn refresh_keys(&self, host: &Host) {
        for validator in self.listeners.values().filter_map(|listener| listener.oauth.as_ref()) {
            validator.refresh_if_due(host).await;
        }
    }

    /// `None` if the listener has no SASL.
    pub fn session(&self, listener: &str) -> Option<SaslSession> {
        self.listeners.get(listener).cloned().map(SaslSession::new)
    }

    pub fn client(&self, listener: &str) -> Option<&Arc<SaslClient>> {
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
    #[error(
        "Client requested an authorization id ({:.100}) that is different from the token's principal name ({:.100})",
        requested.escape_debug().to_string(),
        user.escape_debug().to_string()
    )]
    OtherThanSubject { requested: String, user: String },
    #[error("Cannot change principals during re-authentication from {0}: {1}")]
    OtherPrincipal(Principal, Principal),
    #[error("Cannot change the SASL mechanism during re-authentication from {0}")]
    OtherMechanism(Mechanism),
    #[error(transparent)]
    Kerberos(#[from] GssError),
    #[error("no rule of sasl.kerberos.principal.to.local.rules gives \"{:.200}\" a name", principal.escape_debug().to_string())]
    NoMatchingRule { principal: String },
    #[error(transparent)]
    Token(#[from] TokenError),
}

impl AuthError {
    /// The message for the client, in Kafka's words, which some clients show and people search for. With `None` the
    /// connection is just closed, so that the client tries again.
    fn for_client(&self, mechanism: Mechanism, is_reauthentication: bool) -> Option<String> {
        Some(match (self, mechanism) {
            (Self::Kerberos(error), _) if error.is_retriable => return None,
            (Self::Token(error), _) => error.status().into(),
            (Self::OtherPrincipal(..) | Self::OtherMechanism(_), _) => self.to_string(),
            (Self::Credentials { .. }, Mechanism::Plain) => {
                "Authentication failed: Invalid username or password".into()
            }
            (Self::Impersonation | Self::OtherThanSubject { .. }, _) | (_, Mechanism::Plain) => {
                format!("Authentication failed: {self}")
            }
            _ => format!(
                "Authentication failed during {}authentication due to invalid credentials with SASL mechanism \
                 {mechanism}",
                if is_reauthentication { "re-" } else { "" }
            ),
        })
    }
}
