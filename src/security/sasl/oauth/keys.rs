//! A JSON Web Key Set (RFC 7517), and the check of a token's signature with it.

use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use serde::Deserialize;

use super::jwt::{Jwt, TokenError, decode};

/// A token without a key id is tried against this many keys at most.
const ATTEMPTS_MAX: usize = 8;

#[derive(Deserialize)]
struct Jwks {
    keys: Vec<serde_json::Value>,
}

#[derive(Deserialize)]
struct Jwk {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    #[serde(rename = "use")]
    usage: Option<String>,
    crv: Option<String>,
    n: Option<String>,
    e: Option<String>,
    x: Option<String>,
    y: Option<String>,
}

enum PublicKey {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    /// A key on a curve works with one algorithm.
    Curve {
        algorithm: &'static str,
        key: UnparsedPublicKey<Vec<u8>>,
    },
}

struct SigningKey {
    id: Option<String>,
    /// The only algorithm that the provider allows for it.
    algorithm: Option<String>,
    public: PublicKey,
}

/// Only public keys, so no token can be signed with one as if it were a shared secret. It is never empty.
pub struct KeySet(Vec<SigningKey>);

fn rsa_parameters(algorithm: &str) -> Option<&'static signature::RsaParameters> {
    Some(match algorithm {
        "RS256" => &signature::RSA_PKCS1_2048_8192_SHA256,
        "RS384" => &signature::RSA_PKCS1_2048_8192_SHA384,
        "RS512" => &signature::RSA_PKCS1_2048_8192_SHA512,
        "PS256" => &signature::RSA_PSS_2048_8192_SHA256,
        "PS384" => &signature::RSA_PSS_2048_8192_SHA384,
        "PS512" => &signature::RSA_PSS_2048_8192_SHA512,
        _ => return None,
    })
}

/// Each with its algorithm's name, and its verifier.
static CURVES: [(&str, &str, &dyn VerificationAlgorithm); 3] = [
    ("P-256", "ES256", &signature::ECDSA_P256_SHA256_FIXED),
    ("P-384", "ES384", &signature::ECDSA_P384_SHA384_FIXED),
    ("Ed25519", "EdDSA", &signature::ED25519),
];

impl SigningKey {
    fn of(jwk: Jwk) -> Option<Self> {
        // Some providers encode a sign byte.
        let integer =
            |text: &Option<String>| Some(decode(text.as_ref()?)?.into_iter().skip_while(|&it| it == 0).collect());
        let public = match jwk.kty.as_str() {
            _ if jwk.usage.is_some_and(|usage| usage != "sig") => return None,
            "RSA" => PublicKey::Rsa(RsaPublicKeyComponents { n: integer(&jwk.n)?, e: integer(&jwk.e)? }),
            kind @ ("EC" | "OKP") => {
                let &(_, algorithm, verifier) = CURVES.iter().find(|(curve, ..)| jwk.crv.as_deref() == Some(curve))?;
                let x = decode(&jwk.x?)?;
                let point = if kind == "EC" { [vec![4], x, decode(&jwk.y?)?].concat() } else { x };
                PublicKey::Curve { algorithm, key: UnparsedPublicKey::new(verifier, point) }
            }
            _ => return None,
        };
        Some(Self { id: jwk.kid, algorithm: jwk.alg, public })
    }

    fn supports(&self, wanted: &str) -> bool {
        let fits = match &self.public {
            PublicKey::Rsa(_) => rsa_parameters(wanted).is_some(),
            PublicKey::Curve { algorithm, .. } => *algorithm == wanted,
        };
        fits && self.algorithm.as_deref().is_none_or(|only| only == wanted)
    }

    fn has_signed(&self, jwt: &Jwt<'_>) -> bool {
        let (message, signature) = (jwt.signed.as_bytes(), &jwt.signature);
        match &self.public {
            PublicKey::Rsa(key) => {
                rsa_parameters(&jwt.header.alg).is_some_and(|it| key.verify(it, message, signature).is_ok())
            }
            PublicKey::Curve { key, .. } => key.verify(message, signature).is_ok(),
        }
    }
}

/// Refuses a token that no key could verify.
pub fn check_algorithm(jwt: &Jwt<'_>) -> Result<(), TokenError> {
    match jwt.header.alg.as_str() {
        "none" => Err(TokenError::Unsigned),
        name if rsa_parameters(name).is_some() || CURVES.iter().any(|(_, algorithm, _)| *algorithm == name) => Ok(()),
        _ => Err(TokenError::Algorithm),
    }
}

impl KeySet {
    /// Keys of other types, or for encryption, are skipped.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        // The library's message could quote the text, which may be anything if the URL is wrong.
        let jwks: Jwks = serde_json::from_slice(json).map_err(|it| format!("it is no JWKS, at line {}", it.line()))?;
        let keys =
            Vec::from_iter(jwks.keys.into_iter().filter_map(|key| SigningKey::of(serde_json::from_value(key).ok()?)));
        if keys.is_empty() {
            Err("it has no RSA, P-256, P-384 or Ed25519 key for signatures".into())
        } else {
            Ok(Self(keys))
        }
    }

    /// [`TokenError::UnknownKey`] means that a newer set may have the key.
    pub fn verify(&self, jwt: &Jwt<'_>) -> Result<(), TokenError> {
        let (id, algorithm) = (&jwt.header.kid, &jwt.header.alg);
        let named = || self.0.iter().filter(|key| id.is_none() || key.id == *id);
        match named().filter(|key| key.supports(algorithm)).take(ATTEMPTS_MAX).any(|key| key.has_signed(jwt)) {
            true => Ok(()),
            false if id.is_some() && named().next().is_some() => Err(TokenError::Signature),
            false => Err(TokenError::UnknownKey),
        }
    }
}
