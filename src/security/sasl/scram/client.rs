//! The client side of SCRAM. The caller derives the salted password between the two steps.

use super::{Hash, Key, TOKEN_EXTENSION, attributes, decode, encode, escape};
use crate::config::SCRAM_ITERATIONS;

/// The GS2 header: no channel binding, and no authorization id.
const HEADER: &str = "n,,";

pub struct ClientFirst {
    hash: Hash,
    nonce: String,
    bare: String,
}

/// The server's first message, which says how to salt the password.
pub struct ServerFirst {
    pub salt: Vec<u8>,
    pub iterations: u32,
    hash: Hash,
    without_proof: String,
    auth_message: String,
}

/// The signature that the server must send to prove that it has the credential.
pub struct ServerSignature(Key);

impl ClientFirst {
    pub fn new(hash: Hash, user: &str, nonce: String) -> (Self, String) {
        Self::of(hash, format!("n={},r={nonce}", escape(user)), nonce)
    }

    pub fn for_token(hash: Hash, id: &str, nonce: String) -> (Self, String) {
        Self::of(hash, format!("n={},r={nonce},{TOKEN_EXTENSION}", escape(id)), nonce)
    }

    fn of(hash: Hash, bare: String, nonce: String) -> (Self, String) {
        let message = format!("{HEADER}{bare}");
        (Self { hash, nonce, bare }, message)
    }

    /// Returns `None` if the token is malformed, has a foreign nonce, or asks for too few or too many iterations.
    pub fn on_challenge(self, token: &[u8]) -> Option<ServerFirst> {
        let text = str::from_utf8(token).ok()?;
        let [nonce, salt, iterations] = attributes(text, ["r=", "s=", "i="])?;
        nonce.strip_prefix(&self.nonce).filter(|theirs| !theirs.is_empty())?;
        let iterations = iterations.parse().ok().filter(|count| SCRAM_ITERATIONS.contains(count))?;
        let without_proof = format!("c={},r={nonce}", encode(HEADER.as_bytes()));
        let auth_message = format!("{},{text},{without_proof}", self.bare);
        Some(ServerFirst { salt: decode(salt)?, iterations, hash: self.hash, without_proof, auth_message })
    }
}

impl ServerFirst {
    pub fn prove(self, salted_password: &Key) -> (ServerSignature, String) {
        let Self { hash, without_proof, auth_message, .. } = self;
        let client_key = hash.client_key(salted_password);
        let proof = hash.sign(&hash.digest(&client_key), &auth_message).xor(client_key.bytes());
        let expected = ServerSignature(hash.sign(&hash.server_key(salted_password), &auth_message));
        (expected, format!("{without_proof},p={}", encode(proof.bytes())))
    }
}

impl ServerSignature {
    pub fn matches(&self, token: &[u8]) -> bool {
        let signature = str::from_utf8(token).ok().and_then(|text| decode(attributes(text, ["v="])?[0]));
        signature.is_some_and(|signature| Key::new(&signature) == self.0)
    }
}
