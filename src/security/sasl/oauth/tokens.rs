//! Gets the token with which a node or a command logs in. It blocks.

use std::sync::Mutex;

use serde_json::{Map, Value};

use super::jwt::{self, Jwt};
use super::provider::Provider;
use crate::config::{Secret, TokenSource};
use crate::model::Timestamp;

/// How long an unsigned token lasts, as in Kafka.
const UNSECURED_SECONDS: i64 = 3600;
/// After a failed request, logins use the last token for this long, rather than each wait for the provider in turn.
const RETRY_MILLIS: i64 = 30_000;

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
                let last = cached.filter(|it| now < it.expires_at);
                let last = last.ok_or_else(|| format!("cannot get a token from {}: {problem}", endpoint.url))?;
                let refresh_at = Timestamp(now.0.saturating_add(RETRY_MILLIS)).min(last.expires_at);
                *cache() = Some(CachedToken { refresh_at, ..last.clone() });
                Ok(last.token)
            }
        }
    }

    /// Called when a server has refused the token.
    pub fn forget(&self) {
        self.0.lock().expect("a panic aborts").take();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::OAuthEndpoint;

    #[test]
    fn after_a_failed_request_the_last_token_is_used_without_another() {
        let endpoint = Box::new(OAuthEndpoint { url: "no URL".into(), truststore: None, keystore: None });
        let source =
            TokenSource::ClientCredentials { endpoint, id: "id".into(), secret: Secret::new("s"), scope: None };
        let (token, expires_at) = (Secret::new("last"), Timestamp(500_000));
        let cache = TokenCache(Some(CachedToken { token, refresh_at: Timestamp(400_000), expires_at }).into());
        let next_request_after = |now| {
            assert_eq!(cache.get(&source, Timestamp(now)).unwrap().expose(), "last");
            cache.0.lock().unwrap().as_ref().unwrap().refresh_at.0
        };
        assert_eq!([400_000, 429_999, 430_000, 490_000].map(next_request_after), [430_000, 430_000, 460_000, 500_000]);
        assert!(cache.get(&source, expires_at).is_err());
    }
}
