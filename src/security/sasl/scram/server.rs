//! The server side of SCRAM. Neither step derives a key: each takes only a few hashes.

use super::{Credential, Hash, Key, TOKEN_EXTENSION, attributes, decode, encode, unescape};
use crate::security::sasl::AuthError;

/// The client's first message.
pub struct ClientFirstMessage<'a> {
    pub user: String,
    pub is_token: bool,
    /// The GS2 header, which the client's final message repeats.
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
    auth_message: String,
}

impl<'a> ClientFirstMessage<'a> {
    pub fn parse(token: &'a [u8]) -> Result<Self, AuthError> {
        let parts = || {
            let text = str::from_utf8(token).ok()?;
            let (acting_as, bare) = text.strip_prefix("n,").or(text.strip_prefix("y,"))?.split_once(',')?;
            let [name, nonce] = attributes(bare, ["n=", "r="])?;
            let is_themselves = acting_as.is_empty() || acting_as.strip_prefix("a=")? == name;
            let is_token = bare.split(',').skip(2).any(|extension| extension.eq_ignore_ascii_case(TOKEN_EXTENSION));
            let message = Self { user: unescape(name)?, is_token, header: text.strip_suffix(bare)?, bare, nonce };
            (!nonce.is_empty() && nonce.bytes().all(|byte| byte.is_ascii_graphic())).then_some((message, is_themselves))
        };
        match parts()
            .ok_or(AuthError::Malformed("the first SCRAM message is malformed, or asks for channel binding"))?
        {
            (_, false) => Err(AuthError::Impersonation),
            (message, true) => Ok(message),
        }
    }

    pub fn challenge(self, hash: Hash, credential: Credential, own_nonce: &str) -> (Challenge, String) {
        let nonce = format!("{}{own_nonce}", self.nonce);
        let message = format!("r={nonce},s={},i={}", encode(&credential.salt), credential.iterations);
        let (header, auth_message) = (encode(self.header.as_bytes()), format!("{},{message}", self.bare));
        (Challenge { hash, user: self.user, credential, header, nonce, auth_message }, message)
    }
}

impl Challenge {
    /// Returns the user name, and the server's final message.
    pub fn verify(self, token: &[u8]) -> Result<(String, String), AuthError> {
        let Self { hash, user, credential, .. } = self;
        let parts = || {
            let (without_proof, proof) = str::from_utf8(token).ok()?.rsplit_once(",p=")?;
            let [header, nonce] = attributes(without_proof, ["c=", "r="])?;
            // Older releases of librdkafka put their own nonce before the whole one again.
            let is_ours = header == self.header && nonce.ends_with(&self.nonce);
            Some((without_proof, decode(proof).filter(|proof| is_ours && proof.len() == hash.key_bytes())?))
        };
        let (without_proof, proof) =
            parts().ok_or(AuthError::Malformed("the last SCRAM message does not fit the first"))?;
        let auth_message = format!("{},{without_proof}", self.auth_message);
        let client_key: Key = hash.sign(&credential.stored_key, &auth_message).xor(&proof);
        if hash.digest(&client_key) != credential.stored_key {
            return Err(AuthError::Credentials { user });
        }
        Ok((user, format!("v={}", encode(hash.sign(&credential.server_key, &auth_message).bytes()))))
    }
}
