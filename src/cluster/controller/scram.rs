//! Changes to the SCRAM users. The sender has already validated the names and credentials.

use super::command::Command;
use super::{Controller, ControllerError, MetadataDelta};
use crate::cluster::metadata::Record;
use crate::host::Instant;
use crate::protocol::wire::{choice, message};
use crate::security::sasl::{Credential, Key, ScramAccount, ScramChange};

/// The limit on credentials. Each takes about 300 bytes of memory on every node.
const CREDENTIALS_MAX: usize = 100_000;

message! {
    pub struct AlterScramUsers {
        deletions: Vec<ScramAccount>,
        upsertions: Vec<(ScramAccount, Credential)>,
        /// Used if the cluster has none yet. It comes from the sender, because the controller's random numbers are
        /// predictable.
        decoy_key: Key,
    }

    /// Creates those credentials that neither exist nor have been seeded before.
    pub struct SeedScramUsers {
        initial: Vec<(ScramAccount, Credential)>,
        decoy_key: Key,
    }
}

choice! {
    #[derive(thiserror::Error)]
    pub enum ScramAlterError {
        #[error("Attempt to delete a user credential that does not exist")]
        NotFound = 0,
        #[error("the cluster has {CREDENTIALS_MAX} SCRAM credentials, which is its limit")]
        TooMany = 1,
    }
}

impl Command for AlterScramUsers {
    /// One result for each deletion, then one for each upsertion.
    type Reply = Vec<Result<(), ScramAlterError>>;

    fn decide(self, _: &mut Controller, _: Instant, delta: &mut MetadataDelta) -> Result<Self::Reply, ControllerError> {
        let mut results: Self::Reply = self.deletions.into_iter().map(|account| delete(delta, account)).collect();
        for (account, credential) in self.upsertions {
            let users = delta.image().scram_users();
            let has_room = users.credentials().len() < CREDENTIALS_MAX || users.credential(&account).is_some();
            let set = has_room.then(|| set(delta, account, credential, &self.decoy_key));
            results.push(set.ok_or(ScramAlterError::TooMany));
        }
        Ok(results)
    }
}

impl Command for SeedScramUsers {
    type Reply = ();

    fn decide(self, _: &mut Controller, _: Instant, delta: &mut MetadataDelta) -> Result<(), ControllerError> {
        for (account, credential) in self.initial {
            if delta.image().scram_users().was_seeded(&account) {
                continue;
            }
            if delta.image().scram_users().credential(&account).is_none() {
                set(delta, account.clone(), credential, &self.decoy_key);
            }
            delta.push(Record::Scram(ScramChange::Seeded(account)));
        }
        Ok(())
    }
}

fn delete(delta: &mut MetadataDelta, account: ScramAccount) -> Result<(), ScramAlterError> {
    delta.image().scram_users().credential(&account).ok_or(ScramAlterError::NotFound)?;
    delta.push(Record::Scram(ScramChange::Removed(account)));
    Ok(())
}

fn set(delta: &mut MetadataDelta, account: ScramAccount, credential: Credential, decoy_key: &Key) {
    if delta.image().scram_users().decoy_key().is_none() {
        delta.push(Record::Scram(ScramChange::DecoyKey(decoy_key.clone())));
    }
    delta.push(Record::Scram(ScramChange::Set((account, credential))));
}
