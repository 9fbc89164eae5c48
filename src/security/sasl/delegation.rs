//! Delegation tokens (KIP-48). A token's bearer logs in with SCRAM, as the token's owner.
//!
//! Its password is an HMAC of its id under `delegation.token.secret.key`, so the metadata holds no secret.

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use rpds::{RedBlackTreeMapSync as Tree, RedBlackTreeSetSync as TreeSet};

use super::scram::{Credential, Hash, Key};
use crate::config::{SCRAM_ITERATIONS, Secret};
use crate::host::Host;
use crate::model::{Map, Timestamp};
use crate::protocol::wire::{choice, message};

/// How many derived credentials are cached. A job's workers all log in with the same token.
const CACHED_MAX: usize = 1024;

message! {
    /// The names are those of users, without `User:`.
    #[derive(Eq)]
    pub struct DelegationToken {
        id: String,
        /// The SHA-256 of its HMAC, by which requests name it.
        digest: Bytes,
        owner: String,
        requester: String,
        renewers: Vec<String>,
        issued_at: Timestamp,
        expires_at: Timestamp,
        /// No renewal goes beyond this time.
        max_expires_at: Timestamp,
    }
}

choice! {
    /// A record of the metadata log.
    pub enum TokenChange {
        Set(DelegationToken) = 0,
        Removed(String) = 1,
    }
}

impl DelegationToken {
    /// The users who may see, renew and expire it.
    pub fn managers(&self) -> impl Iterator<Item = &String> {
        [&self.owner, &self.requester].into_iter().chain(&self.renewers)
    }

    pub fn is_managed_by(&self, user: &str) -> bool {
        self.managers().any(|name| name == user)
    }
}

/// The cluster's tokens. Cloning takes constant time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DelegationTokens {
    by_id: Tree<String, Arc<DelegationToken>>,
    by_digest: Tree<Bytes, Arc<DelegationToken>>,
    by_expiry: TreeSet<(Timestamp, String)>,
    /// By owner. No count is zero.
    counts: Tree<String, usize>,
}

impl DelegationTokens {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &DelegationToken> {
        self.by_id.values().map(|token| &**token)
    }

    pub fn get(&self, id: &str) -> Option<&DelegationToken> {
        self.by_id.get(id).map(|token| &**token)
    }

    pub fn with_digest(&self, digest: &Bytes) -> Option<&DelegationToken> {
        self.by_digest.get(digest).map(|token| &**token)
    }

    pub fn count_of(&self, owner: &str) -> usize {
        self.counts.get(owner).copied().unwrap_or(0)
    }

    /// The ids of those that expired before `time`.
    pub fn expired_before(&self, time: Timestamp) -> impl Iterator<Item = &String> {
        self.by_expiry.iter().take_while(move |(expiry, _)| *expiry < time).map(|(_, id)| id)
    }

    pub fn replay(&mut self, change: TokenChange) {
        let (TokenChange::Set(DelegationToken { id, .. }) | TokenChange::Removed(id)) = &change;
        if let Some(old) = self.by_id.get(id).cloned() {
            self.by_id.remove_mut(id);
            self.by_digest.remove_mut(&old.digest);
            self.by_expiry.remove_mut(&(old.expires_at, old.id.clone()));
            match self.count_of(&old.owner) - 1 {
                0 => _ = self.counts.remove_mut(&old.owner),
                count => self.counts.insert_mut(old.owner.clone(), count),
            }
        }
        if let TokenChange::Set(token) = change {
            let token = Arc::new(token);
            self.counts.insert_mut(token.owner.clone(), self.count_of(&token.owner) + 1);
            self.by_expiry.insert_mut((token.expires_at, token.id.clone()));
            self.by_digest.insert_mut(token.digest.clone(), token.clone());
            self.by_id.insert_mut(token.id.clone(), token);
        }
    }
}

/// `delegation.token.secret.key`, and the SCRAM credentials derived with it.
pub struct TokenSecret {
    key: Key,
    credentials: Mutex<Map<(String, i8), Credential>>,
}

pub fn digest_of(hmac: &[u8]) -> Bytes {
    Bytes::copy_from_slice(Hash::Sha256.digest(&Key::new(hmac)).bytes())
}

impl TokenSecret {
    pub fn new(secret: &Secret) -> Self {
        Self { key: Key::new(secret.expose().as_bytes()), credentials: Mutex::default() }
    }

    pub fn hmac(&self, id: &str) -> Key {
        Hash::Sha512.sign(&self.key, id)
    }

    /// The token's id is its salt, so every node derives the same credential.
    pub(super) async fn credential(&self, host: &Host, hash: Hash, id: &str) -> Credential {
        let (cache, key) = (|| self.credentials.lock().expect("a panic aborts"), (id.to_owned(), hash.number()));
        if let Some(credential) = cache().get(&key) {
            return credential.clone();
        }
        let (password, salt, iterations) =
            (BASE64.encode(self.hmac(id).bytes()), id.as_bytes().to_vec(), *SCRAM_ITERATIONS.start());
        let derive =
            move || Credential::new(hash, &hash.salted_password(&password, &salt, iterations), &salt, iterations);
        let credential = host.spawn_blocking(derive).await;
        let mut cache = cache();
        if cache.len() >= CACHED_MAX {
            cache.clear();
        }
        cache.insert(key, credential.clone());
        credential
    }
}
