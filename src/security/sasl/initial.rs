//! The SCRAM users that a node's settings name. They count until the metadata has taken them in, so that the nodes of a
//! new cluster can log in to each other.

use std::collections::BTreeMap;

use super::scram::{Account, Credential, Hash, Key, ScramUsers, random_text};
use crate::config::{InitialUser, SCRAM_ITERATIONS, SaslConfig};
use crate::host::Host;

pub struct InitialUsers {
    credentials: BTreeMap<Account, Credential>,
    /// For as long as the cluster has none.
    decoy_key: Key,
}

impl InitialUsers {
    /// The users as which the node itself logs in are among them.
    pub(super) async fn derive(host: &Host, config: &SaslConfig) -> Self {
        let iterations = *SCRAM_ITERATIONS.start();
        let own = config.logins.values().map(|login| InitialUser { login: login.clone(), iterations });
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
            credentials.insert(Account { hash, user: login.user }, host.aside(derive).await);
        }
        Self { credentials, decoy_key: Key::random() }
    }

    pub fn unseeded(&self, users: &ScramUsers) -> Vec<(Account, Credential)> {
        let unseeded = self.credentials.iter().filter(|(account, _)| !users.was_seeded(account));
        unseeded.map(|(account, credential)| (account.clone(), credential.clone())).collect()
    }

    /// The decoy is made for every user, so that the time does not tell who exists.
    pub(super) fn credential(&self, users: &ScramUsers, hash: Hash, user: &str) -> Credential {
        let account = Account { hash, user: user.into() };
        let decoy = users.decoy(&account, &self.decoy_key);
        let initial = self.credentials.get(&account).filter(|_| !users.was_seeded(&account));
        users.credential(&account).or(initial).cloned().unwrap_or(decoy)
    }
}
