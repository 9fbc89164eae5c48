//! The server's two steps. Neither derives a key: they take a few hashes.

use super::{Credential, Hash, Key, attributes, decode, encode, unescape};
use crate::security::sasl::Denial;

/// The client's first message.
pub struct Claim<'a> {
    pub user: String,
    /// The part that the last message repeats.
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

/// What the server remembers until the client's last message.
pub struct Challenge {
    hash: Hash,
    user: String,
    credential: Credential,
    header: String,
    nonce: String,
    /// The first two messages, as they are signed.
    transcript: String,
}

impl<'a> Claim<'a> {
    pub fn parse(token: &'a [u8]) -> Result<Self, Denial> {
        let parts = || {
            let text = str::from_utf8(token).ok()?;
            let (acting_as, bare) = text.strip_prefix("n,").or(text.strip_prefix("y,"))?.split_once(',')?;
            let [name, nonce] = attributes(bare, ["n=", "r="])?;
            let is_themselves = acting_as.is_empty() || acting_as.strip_prefix("a=")? == name;
            let claim = Self { user: unescape(name)?, header: text.strip_suffix(bare)?, bare, nonce };
            (!nonce.is_empty() && nonce.bytes().all(|byte| byte.is_ascii_graphic())).then_some((claim, is_themselves))
        };
        match parts().ok_or(Denial::Malformed("the first SCRAM message is malformed, or asks for channel binding"))? {
            (_, false) => Err(Denial::Impersonation),
            (claim, true) => Ok(claim),
        }
    }

    pub fn challenge(self, hash: Hash, credential: Credential, own_nonce: &str) -> (Challenge, String) {
        let nonce = format!("{}{own_nonce}", self.nonce);
        let message = format!("r={nonce},s={},i={}", encode(&credential.salt), credential.iterations);
        let (header, transcript) = (encode(self.header.as_bytes()), format!("{},{message}", self.bare));
        (Challenge { hash, user: self.user, credential, header, nonce, transcript }, message)
    }
}

impl Challenge {
    /// The user, and the server's last message.
    pub fn verify(self, token: &[u8]) -> Result<(String, String), Denial> {
        let Self { hash, user, credential, .. } = self;
        let parts = || {
            let (unproved, proof) = str::from_utf8(token).ok()?.rsplit_once(",p=")?;
            let [header, nonce] = attributes(unproved, ["c=", "r="])?;
            // Older releases of librdkafka put their own nonce before the whole one again.
            let is_ours = header == self.header && nonce.ends_with(&self.nonce);
            Some((unproved, decode(proof).filter(|proof| is_ours && proof.len() == hash.key_bytes())?))
        };
        let (unproved, proof) = parts().ok_or(Denial::Malformed("the last SCRAM message does not fit the first"))?;
        let transcript = format!("{},{unproved}", self.transcript);
        let client_key: Key = hash.sign(&credential.stored_key, &transcript).xor(&proof);
        if hash.digest(&client_key) != credential.stored_key {
            return Err(Denial::Credentials { user });
        }
        Ok((user, format!("v={}", encode(hash.sign(&credential.server_key, &transcript).bytes()))))
    }
}
