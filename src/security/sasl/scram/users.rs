//! The cluster's SCRAM users, as its metadata holds them.

use bytes::Bytes;
use rpds::{RedBlackTreeMapSync as Tree, RedBlackTreeSetSync as TreeSet};

use super::{Credential, Hash, Key, RANDOM_TEXT_BYTES, as_text};
use crate::config::SCRAM_ITERATIONS;
use crate::protocol::wire::{choice, message};
use crate::security::sasl::DelegationTokens;

message! {
    /// A user has at most one credential for each hash.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct ScramAccount {
        hash: Hash,
        user: String,
    }
}

choice! {
    /// A record of the metadata log.
    pub enum ScramChange {
        Set((ScramAccount, Credential)) = 0,
        Removed(ScramAccount) = 1,
        /// The user was created from a node's initial users setting, which is ignored for it from now on.
        Seeded(ScramAccount) = 2,
        DecoyKey(Key) = 3,
    }
}

/// Cloning takes constant time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScramUsers {
    credentials: Tree<ScramAccount, Credential>,
    seeded: TreeSet<ScramAccount>,
    /// Set with the first credential, and never changed.
    decoy_key: Option<Key>,
    /// They are SCRAM credentials too.
    pub tokens: DelegationTokens,
}

impl ScramUsers {
    pub fn credential(&self, account: &ScramAccount) -> Option<&Credential> {
        self.credentials.get(account)
    }

    pub fn credentials(&self) -> impl ExactSizeIterator<Item = (&ScramAccount, &Credential)> {
        self.credentials.iter()
    }

    pub fn was_seeded(&self, account: &ScramAccount) -> bool {
        self.seeded.contains(account)
    }

    pub fn decoy_key(&self) -> Option<&Key> {
        self.decoy_key.as_ref()
    }

    /// A fake credential for an unknown user. It is the same on every attempt and every node, is shaped like a real
    /// one, and matches no password.
    pub fn decoy(&self, account: &ScramAccount, fallback_key: &Key) -> Credential {
        let ScramAccount { hash, user } = account;
        let first = self.credentials.range(ScramAccount { hash: *hash, user: String::new() }..).next();
        let model = first.filter(|(its, _)| its.hash == *hash).map(|(_, credential)| credential);
        let key = self.decoy_key().unwrap_or(fallback_key);
        let block = |nth: usize| Hash::Sha512.sign(key, &format!("{},{nth},{user}", hash.number())).bytes().to_vec();
        let is_text = model.is_none_or(|model| model.salt.iter().all(u8::is_ascii_alphanumeric));
        let salt = (0..).flat_map(block).take(model.map_or(RANDOM_TEXT_BYTES, |model| model.salt.len()));
        Credential {
            salt: Bytes::from_iter(salt.map(|byte| if is_text { as_text(byte) as u8 } else { byte })),
            iterations: model.map_or(*SCRAM_ITERATIONS.start(), |model| model.iterations),
            stored_key: Key::new(&vec![0; hash.key_bytes()]),
            server_key: Key::default(),
        }
    }

    pub fn replay(&mut self, change: ScramChange) {
        match change {
            ScramChange::Set((account, credential)) => self.credentials.insert_mut(account, credential),
            ScramChange::Removed(account) => _ = self.credentials.remove_mut(&account),
            ScramChange::Seeded(account) => self.seeded.insert_mut(account),
            ScramChange::DecoyKey(key) => self.decoy_key = Some(key),
        }
    }

    /// The changes that rebuild this state from empty.
    pub fn snapshot(&self) -> impl Iterator<Item = ScramChange> {
        let set =
            self.credentials().map(|(account, credential)| ScramChange::Set((account.clone(), credential.clone())));
        let seeded = self.seeded.iter().cloned().map(ScramChange::Seeded);
        self.decoy_key.clone().map(ScramChange::DecoyKey).into_iter().chain(set).chain(seeded)
    }
}
