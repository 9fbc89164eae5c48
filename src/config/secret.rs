//! Passwords and private keys, which are never logged or shown.

use std::fmt;

use subtle::ConstantTimeEq;

/// What errors and `Debug` show in place of a secret, as in Kafka.
pub const HIDDEN: &str = "[hidden]";

#[derive(Clone, Default)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Compares digests, so that timing reveals neither a common prefix nor whether the lengths match.
    pub fn matches(&self, guess: &[u8]) -> bool {
        let digest = |bytes| ring::digest::digest(&ring::digest::SHA256, bytes);
        digest(self.0.as_bytes()).as_ref().ct_eq(digest(guess).as_ref()).into()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.matches(other.0.as_bytes())
    }
}

impl Eq for Secret {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

/// Whether a setting's value is hidden, whatever listener or mechanism prefix its key has.
pub fn is_secret(key: &str) -> bool {
    const ENDINGS: &[&str] = &[
        "password",
        "passphrase",
        "secret",
        "secret.key",
        "sasl.jaas.config",
        "sasl.scram.initial.users",
        "ssl.keystore.key",
        "ssl.keystore.certificate.chain",
        "ssl.truststore.certificates",
    ];
    ENDINGS.iter().any(|ending| key.ends_with(ending))
}
