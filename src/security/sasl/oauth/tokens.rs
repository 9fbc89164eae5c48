//! Gets the token with which a node or a command logs in. It blocks.

use std::sync::Mutex;

use serde_json::{Map, Value};

use super::jwt::{self, Jwt};
use super::provider::Provider;
use crate::config::{Secret, TokenSource};
use crate::model::Timestamp;

/// How long an unsigned token lasts, as in Kafka.
const UNSECURED_SECONDS: i64 = 3600;

#[derive(Clone)]
struct CachedToken {
    token: Secret,
    /// After four fifths of its lifetime, as in Kafka.
    refresh_at: Timestamp,
    expires_at: Timestamp,
}

#[derive(Default)]
pub struct TokenCache(Mutex<Option<CachedToken>>);

impl TokenCache {
    /// While the provider is down, the last token is used until it expires.
    pub fn get(&self, source: &TokenSource, now: Timestamp) -> Result<Secret, String> {
        let (endpoint, id, secret, scope) = match source {
            TokenSource::ClientCredentials { endpoint, id, secret, scope } => (endpoint, id, secret, scope),
            TokenSource::File(path) => {
                let text = std::fs::read_to_string(path)
                    .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
                return Ok(Secret::new(text.trim_start_matches('\u{feff}').trim()));
            }
            TokenSource::Unsecured(given) => {
                let times = [("iat", now.0 / 1000), ("exp", now.0 / 1000 + UNSECURED_SECONDS)]
                    .map(|(name, it)| (name.into(), it.into()));
                let claims = given.iter().map(|(name, value)| (name.clone(), Value::from(value.as_str())));
                return Ok(Secret::new(jwt::unsigned(Map::from_iter(claims.chain(times)))));
            }
        };
        let cache = || self.0.lock().expect("a panic aborts");
        let cached = cache().clone();
        if let Some(fresh) = cached.as_ref().filter(|it| now < it.refresh_at) {
            return Ok(fresh.token.clone());
        }
        match Provider::open(endpoint).and_then(|provider| provider.request_token(id, secret, scope.as_deref())) {
            Ok(token) => {
                let expires_at = Jwt::parse(token.expose()).ok().and_then(|jwt| jwt.expiry()).unwrap_or(now).max(now);
                let refresh_at = Timestamp(now.0 + (expires_at.0 - now.0) / 5 * 4);
                *cache() = Some(CachedToken { token: token.clone(), refresh_at, expires_at });
                Ok(token)
            }
            Err(problem) => {
                let last = cached.filter(|it| now < it.expires_at).map(|it| it.token);
                last.ok_or_else(|| format!("cannot get a token from {}: {problem}", endpoint.url))
            }
        }
    }

    /// Called when a server has refused the token.
    pub fn forget(&self) {
        self.0.lock().expect("a panic aborts").take();
    }
}
