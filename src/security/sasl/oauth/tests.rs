//! Tokens, and an issuer that signs them.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use super::*;
use crate::testing::fuzz::Part;

const NOW: Timestamp = Timestamp(1_000_000);

/// One key, whose id is its number.
pub struct TestIssuer(u8, Ed25519KeyPair);

fn encode(value: &Value) -> String {
    BASE64.encode(value.to_string())
}

impl TestIssuer {
    pub fn new(number: u8) -> Self {
        Self(number, Ed25519KeyPair::from_seed_unchecked(&[number; 32]).unwrap())
    }

    pub fn jwk(&self) -> Value {
        json!({"kty": "OKP", "crv": "Ed25519", "kid": self.0.to_string(), "x": BASE64.encode(self.1.public_key())})
    }

    fn sign_with(&self, header: &Value, claims: &Value) -> String {
        let signed = format!("{}.{}", encode(header), encode(claims));
        format!("{signed}.{}", BASE64.encode(self.1.sign(signed.as_bytes())))
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_with(&json!({"alg": "EdDSA", "kid": self.0.to_string()}), claims)
    }
}

/// For the audience `kafka`, from the issuer `idp`.
pub fn claims(user: &str, now: Timestamp, seconds: i64) -> Value {
    json!({"sub": user, "iss": "idp", "aud": ["other", "kafka"], "iat": now.0 / 1000, "exp": now.0 / 1000 + seconds})
}

fn rules() -> ClaimRules {
    let (audiences, issuer) = (vec!["kafka".into()], Some("idp".into()));
    ClaimRules { subject: "sub".into(), audiences, issuer, clock_skew: Duration::from_secs(30), ..Default::default() }
}

fn check(token: &str) -> Result<Bearer, TokenError> {
    let secret = json!({"kty": "oct", "kid": "1", "k": "c2VzYW1l"});
    let keys = KeySet::parse(json!({"keys": [secret, 7, TestIssuer::new(1).jwk()]}).to_string().as_bytes()).unwrap();
    check_signed(token, Some(&keys), &rules(), NOW)
}

#[test]
fn every_claim_is_checked_within_the_clock_skew() {
    let until = |millis| Ok(Bearer { user: "ann".into(), expires_at: Timestamp(millis) });
    for (name, value, expected) in [
        ("aud", json!("kafka"), until(1_060_000)),
        ("aud", json!(["kafka2", 1]), Err(TokenError::Audience)),
        ("aud", Value::Null, Err(TokenError::Audience)),
        ("iss", json!("idp/"), Err(TokenError::Issuer)),
        ("iss", json!(["idp"]), Err(TokenError::Issuer)),
        ("exp", json!(971), until(1_001_000)),
        ("exp", json!(970), Err(TokenError::Expired)),
        ("exp", json!(1e300), until(i64::MAX)),
        ("exp", json!("2000"), Err(TokenError::Claim("exp"))),
        ("nbf", json!(1030), until(1_060_000)),
        ("nbf", json!(1031), Err(TokenError::NotYetValid)),
        ("sub", json!(" "), Err(TokenError::Claim("subject"))),
        ("sub", json!(7), Err(TokenError::Claim("subject"))),
    ] {
        let mut claims = claims("ann", NOW, 60);
        claims[name] = value;
        assert_eq!(check(&TestIssuer::new(1).sign(&claims)), expected, "{claims}");
    }
}

#[test]
fn only_a_signature_by_a_public_key_of_the_set_counts() {
    let (ours, theirs, claims) = (TestIssuer::new(1), TestIssuer::new(2), claims("ann", NOW, 60));
    let with_secret = |secret: &[u8]| {
        let signed = format!("{}.{}", encode(&json!({"alg": "HS256", "kid": "1"})), encode(&claims));
        format!("{signed}.{}", BASE64.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), signed.as_bytes())))
    };
    assert!(check(&ours.sign_with(&json!({"alg": "EdDSA"}), &claims)).is_ok());
    for (token, expected) in [
        (theirs.sign(&claims), TokenError::UnknownKey),
        (theirs.sign_with(&json!({"alg": "EdDSA", "kid": "1"}), &claims), TokenError::Signature),
        (theirs.sign_with(&json!({"alg": "EdDSA", "jwk": theirs.jwk()}), &claims), TokenError::UnknownKey),
        (ours.sign_with(&json!({"alg": "RS256", "kid": "1"}), &claims), TokenError::Signature),
        (ours.sign_with(&json!({"alg": "EdDSA", "kid": "1", "crit": ["b64"]}), &claims), TokenError::Malformed),
        (jwt::unsigned(claims.as_object().unwrap().clone()), TokenError::Unsigned),
        (with_secret(ours.1.public_key().as_ref()), TokenError::Algorithm),
        (with_secret(b"sesame"), TokenError::Algorithm),
        ("opaque".into(), TokenError::Malformed),
    ] {
        assert_eq!(check(&token), Err(expected), "{token}");
    }
    assert_eq!(check_unsigned(&ours.sign(&claims), &rules(), NOW), Err(TokenError::Signed));
}

#[test]
fn the_first_message_has_a_token_and_perhaps_an_authorization_id() {
    let parse = |text: &str| {
        InitialResponse::parse(text.as_bytes()).map(|it| (it.authorization_id, it.token.expose().to_owned())).ok()
    };
    let own = InitialResponse::encode(&Secret::new("a.b.c"), &[("cluster".into(), Secret::new("1"))].into());
    assert_eq!(parse(str::from_utf8(&own).unwrap()), Some((None, "a.b.c".into())));
    assert_eq!(parse("n,a=x=2Cy,\x01host=h\x01auth=bearer  t\x01\x01"), Some((Some("x,y".into()), "t".into())));
    for bad in ["", "n,,\x01auth=Basic t\x01\x01", "n,,\x01auth=Bearer t\x01", "p=tls,,\x01auth=Bearer t\x01\x01"] {
        assert_eq!(parse(bad), None, "{bad:?}");
    }
}

/// For the fuzz target `credentials`.
pub fn fuzz_tokens() -> Part {
    let seeds = || {
        let (issuer, claims) = (TestIssuer::new(1), claims("ann", NOW, 60));
        let rsa = json!({"kty": "RSA", "n": "AMM", "e": "AQAB"});
        let curve = json!({"kty": "EC", "crv": "P-256", "x": "AA", "y": "AQ", "use": "sig", "alg": "ES256"});
        let message = InitialResponse::encode(&Secret::new(issuer.sign(&claims)), &BTreeMap::new());
        vec![message, claims.to_string().into(), json!({"keys": [issuer.jwk(), rsa, curve]}).to_string().into()]
    };
    Part::new("OAuth's messages, claims and keys", seeds, |input| {
        let as_message = InitialResponse::parse(input).is_ok_and(|message| check(message.token.expose()).is_ok());
        let as_claims =
            check_unsigned(&format!("{}.{}.", encode(&json!({"alg": "none"})), BASE64.encode(input)), &rules(), NOW);
        let as_keys = KeySet::parse(input).inspect(|keys| {
            for alg in ["RS256", "ES256", "EdDSA"] {
                let forged = TestIssuer::new(2).sign_with(&json!({"alg": alg}), &claims("eve", NOW, 60));
                assert!(check_signed(&forged, Some(keys), &rules(), NOW).is_err());
            }
        });
        as_message || as_claims.is_ok() || as_keys.is_ok()
    })
}
