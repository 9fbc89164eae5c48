//! Parses a JSON Web Token (RFC 7519), and checks its claims. No error has any part of a token.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};

use crate::config::ClaimRules;
use crate::model::Timestamp;

/// The longest user name, which is also the longest that an ACL can have.
const NAME_BYTES_MAX: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("the token is no JWT")]
    Malformed,
    #[error("the token is not signed")]
    Unsigned,
    #[error("the token is signed, and this listener has no keys to check that")]
    Signed,
    #[error("the token's algorithm is none of RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384 and EdDSA")]
    Algorithm,
    #[error("the token's key is not in the JWKS")]
    UnknownKey,
    #[error("the token's signature is wrong")]
    Signature,
    #[error("the token lacks a valid {0} claim")]
    Claim(&'static str),
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    NotYetValid,
    #[error("the token is from another issuer than sasl.oauthbearer.expected.issuer")]
    Issuer,
    #[error("the token is for none of the audiences in sasl.oauthbearer.expected.audience")]
    Audience,
    #[error("the token lacks a required scope")]
    Scope,
}

#[derive(Deserialize)]
pub struct Header {
    pub alg: String,
    pub kid: Option<String>,
    /// Extensions that a reader must understand. We understand none.
    crit: Option<IgnoredAny>,
}

/// Nothing in it has been verified.
pub struct Jwt<'a> {
    pub header: Header,
    /// The header and the payload, as they are signed.
    pub signed: &'a str,
    pub signature: Vec<u8>,
    payload: &'a str,
}

/// What a valid token says.
#[derive(Debug, PartialEq, Eq)]
pub struct Bearer {
    pub user: String,
    pub expires_at: Timestamp,
}

pub fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text.trim_end_matches('=')).ok()
}

fn json<T: DeserializeOwned>(part: &str) -> Result<T, TokenError> {
    decode(part).and_then(|bytes| serde_json::from_slice(&bytes).ok()).ok_or(TokenError::Malformed)
}

/// A token without a signature.
pub fn unsigned(claims: Map<String, Value>) -> String {
    format!("{}.{}.", BASE64.encode(r#"{"alg":"none"}"#), BASE64.encode(Value::Object(claims).to_string()))
}

/// `Ok(None)` if the claim is absent.
fn time(claims: &Map<String, Value>, name: &'static str) -> Result<Option<Timestamp>, TokenError> {
    let seconds = claims.get(name).map(|value| value.as_f64().ok_or(TokenError::Claim(name))).transpose()?;
    Ok(seconds.map(|seconds| Timestamp((seconds * 1000.0) as i64)))
}

/// A claim that is one text, or a list of them.
fn texts<'a>(claims: &'a Map<String, Value>, name: &str) -> impl Iterator<Item = &'a str> {
    let values = claims.get(name).map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    values.into_iter().flatten().filter_map(Value::as_str)
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a str) -> Result<Self, TokenError> {
        let (signed, signature) = token.rsplit_once('.').ok_or(TokenError::Malformed)?;
        let (header, payload) = signed.split_once('.').ok_or(TokenError::Malformed)?;
        let header = Some(json::<Header>(header)?).filter(|header| header.crit.is_none());
        let (header, signature) = header.zip(decode(signature)).ok_or(TokenError::Malformed)?;
        Ok(Self { header, signed, signature, payload })
    }

    pub fn is_unsigned(&self) -> bool {
        self.header.alg == "none" && self.signature.is_empty()
    }

    /// For a client, which only needs to know when to get its next token.
    pub fn expiry(&self) -> Option<Timestamp> {
        time(&json(self.payload).ok()?, "exp").ok()?
    }

    /// The signature must have been verified.
    pub fn check_claims(&self, rules: &ClaimRules, now: Timestamp) -> Result<Bearer, TokenError> {
        let (claims, skew): (Map<_, _>, Duration) = (json(self.payload)?, rules.clock_skew);
        let expiry = time(&claims, "exp")?.ok_or(TokenError::Claim("exp"))?;
        let last_accepted = Timestamp(expiry.0.saturating_add(skew.as_millis() as i64));
        let issued_at = time(&claims, "iat")?;
        let (scope_claim, required_scopes) = &rules.scopes;
        let has_scope =
            |wanted: &String| texts(&claims, scope_claim).flat_map(|it| it.split(' ')).any(|it| it == wanted);
        let is_audience = |audience: &str| !audience.is_empty() && rules.audiences.iter().any(|it| it == audience);
        let faults = [
            (issued_at.is_none() && !self.is_unsigned(), TokenError::Claim("iat")),
            (now >= last_accepted, TokenError::Expired),
            (time(&claims, "nbf")?.is_some_and(|start| start.since(now) > skew), TokenError::NotYetValid),
            (
                rules.issuer.as_deref().is_some_and(|it| claims.get("iss").and_then(Value::as_str) != Some(it)),
                TokenError::Issuer,
            ),
            (!rules.audiences.is_empty() && !texts(&claims, "aud").any(is_audience), TokenError::Audience),
            (!required_scopes.iter().all(has_scope), TokenError::Scope),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(is_so, _)| *is_so) {
            return Err(fault);
        }
        let user = claims.get(&rules.subject).and_then(Value::as_str).map(str::trim);
        let user =
            user.filter(|name| (1..=NAME_BYTES_MAX).contains(&name.len())).ok_or(TokenError::Claim("subject"))?;
        Ok(Bearer { user: user.into(), expires_at: if expiry > now { expiry } else { last_accepted } })
    }
}
