//! The cluster's SCRAM users, as its metadata holds them.

use bytes::Bytes;
use rpds::{RedBlackTreeMapSync as Tree, RedBlackTreeSetSync as TreeSet};

use super::{Credential, Hash, Key, RANDOM_TEXT_BYTES, as_text};
use crate::config::SCRAM_ITERATIONS;
use crate::protocol::wire::{choice, message};

message! {
    /// A user has at most one credential for each hash.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct Account {
        hash: Hash,
        user: String,
    }
}

choice! {
    /// A record of the metadata log.
    pub enum ScramChange {
        Set((Account, Credential)) = 0,
        Removed(Account) = 1,
        /// A node's settings have named it as an initial one, and will not be heeded again.
        Seeded(Account) = 2,
        DecoyKey(Key) = 3,
    }
}

/// A clone takes constant time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScramUsers {
    credentials: Tree<Account, Credential>,
    seeded: TreeSet<Account>,
    /// It comes with the first credential, and never changes.
    decoy_key: Option<Key>,
}

impl ScramUsers {
    pub fn credential(&self, account: &Account) -> Option<&Credential> {
        self.credentials.get(account)
    }

    pub fn credentials(&self) -> impl ExactSizeIterator<Item = (&Account, &Credential)> {
        self.credentials.iter()
    }

    pub fn was_seeded(&self, account: &Account) -> bool {
        self.seeded.contains(account)
    }

    pub fn decoy_key(&self) -> Option<&Key> {
        self.decoy_key.as_ref()
    }

    /// What stands in for the credential of a user who has none. It is the same at each try on every node, is shaped
    /// like a real one, and matches no password.
    pub fn decoy(&self, account: &Account, fallback_key: &Key) -> Credential {
        let Account { hash, user } = account;
        let first = self.credentials.range(Account { hash: *hash, user: String::new() }..).next();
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

    /// The changes that build it from nothing.
    pub fn snapshot(&self) -> impl Iterator<Item = ScramChange> {
        let set =
            self.credentials().map(|(account, credential)| ScramChange::Set((account.clone(), credential.clone())));
        let seeded = self.seeded.iter().cloned().map(ScramChange::Seeded);
        self.decoy_key.clone().map(ScramChange::DecoyKey).into_iter().chain(set).chain(seeded)
    }
}
