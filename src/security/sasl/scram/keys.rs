//! The keys that SCRAM derives from a password, and the two that a server stores.

use std::fmt;
use std::num::NonZeroU32;

use bytes::Bytes;
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

use crate::config::Mechanism;
use crate::protocol::wire::{DecodeError, Reader, Wire, Writer, choice, message};

choice! {
    /// A SCRAM hash function, with its wire code.
    #[derive(Copy, PartialOrd, Ord)]
    pub enum Hash {
        Sha256 = 1,
        Sha512 = 2,
    }
}

/// Bytes that `Debug` does not show, and that are compared in constant time.
#[derive(Clone, Default)]
pub struct Key(Bytes);

message! {
    /// It can verify a password, but is not enough to authenticate.
    #[derive(Eq)]
    pub struct Credential {
        salt: Bytes,
        iterations: u32,
        stored_key: Key,
        server_key: Key,
    }
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn of(mechanism: Mechanism) -> Option<Self> {
        match mechanism {
            Mechanism::Plain | Mechanism::Gssapi | Mechanism::OAuthBearer => None,
            Mechanism::ScramSha256 => Some(Self::Sha256),
            Mechanism::ScramSha512 => Some(Self::Sha512),
        }
    }

    pub fn number(self) -> i8 {
        match self {
            Self::Sha256 => 1,
            Self::Sha512 => 2,
        }
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    pub fn key_bytes(self) -> usize {
        self.algorithms().0.digest_algorithm().output_len()
    }

    /// It takes milliseconds on purpose, so it is never called on a shard.
    pub fn salted_password(self, password: &str, salt: &[u8], iterations: u32) -> Key {
        let (mut salted, iterations) = (vec![0; self.key_bytes()], NonZeroU32::new(iterations));
        let iterations = iterations.expect("the count was checked");
        pbkdf2::derive(self.algorithms().1, iterations, salt, password.as_bytes(), &mut salted);
        Key(salted.into())
    }

    pub(in crate::security::sasl) fn sign(self, key: &Key, text: &str) -> Key {
        Key::new(hmac::sign(&hmac::Key::new(self.algorithms().0, &key.0), text.as_bytes()).as_ref())
    }

    pub(in crate::security::sasl) fn digest(self, key: &Key) -> Key {
        Key::new(digest::digest(self.algorithms().0.digest_algorithm(), &key.0).as_ref())
    }

    pub(super) fn client_key(self, salted_password: &Key) -> Key {
        self.sign(salted_password, "Client Key")
    }

    pub(super) fn server_key(self, salted_password: &Key) -> Key {
        self.sign(salted_password, "Server Key")
    }
}

impl Credential {
    pub fn new(hash: Hash, salted_password: &Key, salt: &[u8], iterations: u32) -> Self {
        let (stored_key, server_key) =
            (hash.digest(&hash.client_key(salted_password)), hash.server_key(salted_password));
        Self { salt: Bytes::copy_from_slice(salt), iterations, stored_key, server_key }
    }
}

impl Key {
    pub fn new(bytes: &[u8]) -> Self {
        Self(Bytes::copy_from_slice(bytes))
    }

    /// Uses the kernel's randomness, because a host's is predictable. No decision depends on the value, so a simulation
    /// still replays.
    pub fn random() -> Self {
        let mut bytes = [0; 32];
        SystemRandom::new().fill(&mut bytes).expect("the kernel has random bytes");
        Self::new(&bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn xor(&self, other: &[u8]) -> Self {
        Self(self.0.iter().zip(other).map(|(one, other)| one ^ other).collect())
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Eq for Key {}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

impl Wire for Key {
    fn blank() -> Self {
        Self::default()
    }

    fn encode(&self, writer: &mut Writer) {
        self.0.encode(writer);
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Bytes::decode(reader).map(Self)
    }
}
