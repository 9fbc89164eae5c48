//! OAUTHBEARER (RFC 7628) with JSON Web Tokens.

mod jwt;
mod key_cache;
mod keys;
mod provider;
#[cfg(test)]
pub mod tests;
mod tokens;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::jwt::Jwt;
pub use self::jwt::{Bearer, TokenError};
use self::key_cache::KeyCache;
use self::keys::KeySet;
pub use self::tokens::TokenCache;
use super::AuthError;
use super::scram::unescape;
use crate::config::{ClaimRules, OAuthListener, Secret};
use crate::host::Host;
use crate::model::Timestamp;

const SEPARATOR: char = '\x01';

/// The client's only message, unless it is refused.
pub struct InitialResponse {
    /// The user whom the client wants to act as.
    pub authorization_id: Option<String>,
    pub token: Secret,
}

impl InitialResponse {
    /// Extensions are ignored, as by Kafka's validators.
    pub fn parse(message: &[u8]) -> Result<Self, AuthError> {
        let parse = || {
            let (header, pairs) = str::from_utf8(message).ok()?.strip_suffix("\x01\x01")?.split_once(SEPARATOR)?;
            let authorization_id = match header.strip_prefix("n,")?.strip_suffix(',')? {
                "" => None,
                named => Some(unescape(named.strip_prefix("a=")?)?),
            };
            let (scheme, token) =
                pairs.split(SEPARATOR).find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then(|| Self { authorization_id, token: Secret::new(token.trim()) })
        };
        parse().ok_or(AuthError::Malformed("Invalid OAUTHBEARER client first message"))
    }

    pub fn encode(token: &Secret, extensions: &BTreeMap<String, Secret>) -> Vec<u8> {
        let extensions = extensions.iter().map(|(name, value)| format!("{name}={}{SEPARATOR}", value.expose()));
        format!("n,,{SEPARATOR}auth=Bearer {}{SEPARATOR}{}{SEPARATOR}", token.expose(), String::from_iter(extensions))
            .into()
    }
}

impl TokenError {
    /// What the client is told, as in Kafka.
    pub fn status(self) -> &'static str {
        if self == Self::Scope { r#"{"status":"insufficient_scope"}"# } else { r#"{"status":"invalid_token"}"# }
    }
}

/// A listener's keys and rules.
pub struct TokenValidator {
    /// `None` if tokens are unsigned.
    keys: Option<Arc<KeyCache>>,
    claims: Arc<ClaimRules>,
}

impl TokenValidator {
    pub async fn open(host: &Host, config: &OAuthListener) -> Result<Self, String> {
        let keys = match config.keys.clone() {
            Some((source, refresh_interval)) => Some(KeyCache::open(host, source, refresh_interval).await?),
            None => None,
        };
        Ok(Self { keys, claims: config.claims.clone().into() })
    }

    pub async fn refresh_if_due(&self, host: &Host) {
        if let Some(keys) = &self.keys {
            keys.refresh_if_due(host).await;
        }
    }

    /// A token with an unknown key id waits for the keys to be fetched, so that none is refused during a rotation.
    pub async fn validate(&self, host: &Host, token: Secret) -> Result<Bearer, TokenError> {
        let (token, arrived_at) = (Arc::new(token), host.now());
        let attempt = || {
            let (token, claims, now) = (token.clone(), self.claims.clone(), host.wall_time());
            let keys = self.keys.as_ref().map(|cache| cache.keys());
            host.spawn_blocking(move || match keys {
                Some(keys) => check_signed(token.expose(), keys.as_deref(), &claims, now),
                None => check_unsigned(token.expose(), &claims, now),
            })
        };
        match (attempt().await, &self.keys) {
            (Err(TokenError::UnknownKey), Some(keys)) => {
                keys.refresh(host, arrived_at).await;
                attempt().await
            }
            (result, _) => result,
        }
    }
}

fn check_signed(token: &str, keys: Option<&KeySet>, claims: &ClaimRules, now: Timestamp) -> Result<Bearer, TokenError> {
    let jwt = Jwt::parse(token)?;
    keys::check_algorithm(&jwt)?;
    keys.ok_or(TokenError::UnknownKey)?.verify(&jwt)?;
    jwt.check_claims(claims, now)
}

fn check_unsigned(token: &str, claims: &ClaimRules, now: Timestamp) -> Result<Bearer, TokenError> {
    Some(Jwt::parse(token)?).filter(Jwt::is_unsigned).ok_or(TokenError::Signed)?.check_claims(claims, now)
}
