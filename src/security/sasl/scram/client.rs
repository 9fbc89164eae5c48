//! The client's steps. The key is derived between them, by whoever drives them.

use super::{Hash, Key, attributes, decode, encode, escape};
use crate::config::SCRAM_ITERATIONS;

/// No channel binding, and nobody else to act as.
const HEADER: &str = "n,,";

pub struct Opening {
    hash: Hash,
    nonce: String,
    bare: String,
}

/// The server has said how the password is to be salted.
pub struct Challenged {
    pub salt: Vec<u8>,
    pub iterations: u32,
    hash: Hash,
    unproved: String,
    transcript: String,
}

/// What the server must sign to show that it has the credential.
pub struct Expected(Key);

impl Opening {
    pub fn new(hash: Hash, user: &str, nonce: String) -> (Self, String) {
        let bare = format!("n={},r={nonce}", escape(user));
        let message = format!("{HEADER}{bare}");
        (Self { hash, nonce, bare }, message)
    }

    /// `None` if the token is malformed, answers another opening, or asks for too few or too many iterations.
    pub fn on_challenge(self, token: &[u8]) -> Option<Challenged> {
        let text = str::from_utf8(token).ok()?;
        let [nonce, salt, iterations] = attributes(text, ["r=", "s=", "i="])?;
        nonce.strip_prefix(&self.nonce).filter(|theirs| !theirs.is_empty())?;
        let iterations = iterations.parse().ok().filter(|count| SCRAM_ITERATIONS.contains(count))?;
        let unproved = format!("c={},r={nonce}", encode(HEADER.as_bytes()));
        let transcript = format!("{},{text},{unproved}", self.bare);
        Some(Challenged { salt: decode(salt)?, iterations, hash: self.hash, unproved, transcript })
    }
}

impl Challenged {
    pub fn prove(self, salted_password: &Key) -> (Expected, String) {
        let Self { hash, unproved, transcript, .. } = self;
        let client_key = hash.client_key(salted_password);
        let proof = hash.sign(&hash.digest(&client_key), &transcript).xor(client_key.bytes());
        let expected = Expected(hash.sign(&hash.server_key(salted_password), &transcript));
        (expected, format!("{unproved},p={}", encode(proof.bytes())))
    }
}

impl Expected {
    pub fn is_met_by(&self, token: &[u8]) -> bool {
        let signature = str::from_utf8(token).ok().and_then(|text| decode(attributes(text, ["v="])?[0]));
        signature.is_some_and(|signature| Key::new(&signature) == self.0)
    }
}
