//! The SCRAM users named in a node's settings. They are valid until the metadata has been seeded with them, so that the
//! nodes of a new cluster can authenticate to each other.

use std::collections::BTreeMap;

use super::scram::{Credential, Hash, Key, ScramAccount, ScramUsers, random_text};
use crate::config::{InitialUser, SCRAM_ITERATIONS, SaslConfig, SaslLogin};
use crate::host::Host;

pub struct InitialUsers {
    credentials: BTreeMap<ScramAccount, Credential>,
    /// Used until the cluster's metadata has a decoy key.
    decoy_key: Key,
}

impl InitialUsers {
    /// Derives their credentials, including those of the users that the node itself authenticates as.
    pub(super) async fn derive(host: &Host, config: &SaslConfig) -> Self {
        let iterations = *SCRAM_ITERATIONS.start();
        let own = config
            .logins
            .values()
            .filter_map(SaslLogin::password)
            .map(|login| InitialUser { login: login.clone(), iterations });
        let mut credentials = BTreeMap::new();
        for InitialUser { login, iterations } in own.chain(config.initial_users.iter().cloned()) {
            let Some(hash) = Hash::of(login.mechanism) else { continue };
            let derive = move || {
                let salt = random_text().into_bytes();
                Credential::new(
                    hash,
                    &hash.salted_password(login.password.expose(), &salt, iterations),
                    &salt,
                    iterations,
                )
            };
            credentials.insert(ScramAccount { hash, user: login.user }, host.spawn_blocking(derive).await);
        }
        Self { credentials, decoy_key: Key::random() }
    }

    pub fn unseeded(&self, users: &ScramUsers) -> Vec<(ScramAccount, Credential)> {
        let unseeded = self.credentials.iter().filter(|(account, _)| !users.was_seeded(account));
        unseeded.map(|(account, credential)| (account.clone(), credential.clone())).collect()
    }

    pub(super) fn decoy(&self, users: &ScramUsers, hash: Hash, user: &str) -> Credential {
        users.decoy(&ScramAccount { hash, user: user.into() }, &self.decoy_key)
    }

    /// The decoy is computed for every user, so that timing does not reveal which users exist.
    pub(super) fn credential(&self, users: &ScramUsers, hash: Hash, user: &str) -> Credential {
        let account = ScramAccount { hash, user: user.into() };
        let decoy = self.decoy(users, hash, user);
        let initial = self.credentials.get(&account).filter(|_| !users.was_seeded(&account));
        users.credential(&account).or(initial).cloned().unwrap_or(decoy)
    }
}
