//! Changes to the SCRAM users. Whoever asks has checked the names and the credentials.

use super::command::Command;
use super::{Controller, Draft, Refusal};
use crate::cluster::metadata::Record;
use crate::host::Instant;
use crate::protocol::wire::{choice, message};
use crate::security::sasl::{Account, Credential, Key, ScramChange};

/// At about 300 bytes each, in the memory of every node.
const CREDENTIALS_MAX: usize = 100_000;

message! {
    pub struct AlterScramUsers {
        deletions: Vec<Account>,
        upsertions: Vec<(Account, Credential)>,
        /// Taken if the cluster has none yet, because the controller's own random numbers can be foreseen.
        decoy_key: Key,
    }

    /// Creates those credentials that neither exist nor have been seeded before.
    pub struct SeedScramUsers {
        initial: Vec<(Account, Credential)>,
        decoy_key: Key,
    }
}

choice! {
    #[derive(thiserror::Error)]
    pub enum ScramRefusal {
        #[error("Attempt to delete a user credential that does not exist")]
        NotFound = 0,
        #[error("the cluster has {CREDENTIALS_MAX} SCRAM credentials, which is its limit")]
        TooMany = 1,
    }
}

impl Command for AlterScramUsers {
    /// For each deletion, and then for each upsertion.
    type Reply = Vec<Result<(), ScramRefusal>>;

    fn decide(self, _: &mut Controller, _: Instant, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        let mut outcomes: Self::Reply = self.deletions.into_iter().map(|account| delete(draft, account)).collect();
        for (account, credential) in self.upsertions {
            let users = draft.image().scram_users();
            let has_room = users.credentials().len() < CREDENTIALS_MAX || users.credential(&account).is_some();
            let set = has_room.then(|| set(draft, account, credential, &self.decoy_key));
            outcomes.push(set.ok_or(ScramRefusal::TooMany));
        }
        Ok(outcomes)
    }
}

impl Command for SeedScramUsers {
    type Reply = ();

    fn decide(self, _: &mut Controller, _: Instant, draft: &mut Draft) -> Result<(), Refusal> {
        for (account, credential) in self.initial {
            if draft.image().scram_users().was_seeded(&account) {
                continue;
            }
            if draft.image().scram_users().credential(&account).is_none() {
                set(draft, account.clone(), credential, &self.decoy_key);
            }
            draft.push(Record::Scram(ScramChange::Seeded(account)));
        }
        Ok(())
    }
}

fn delete(draft: &mut Draft, account: Account) -> Result<(), ScramRefusal> {
    draft.image().scram_users().credential(&account).ok_or(ScramRefusal::NotFound)?;
    draft.push(Record::Scram(ScramChange::Removed(account)));
    Ok(())
}

fn set(draft: &mut Draft, account: Account, credential: Credential, decoy_key: &Key) {
    if draft.image().scram_users().decoy_key().is_none() {
        draft.push(Record::Scram(ScramChange::DecoyKey(decoy_key.clone())));
    }
    draft.push(Record::Scram(ScramChange::Set((account, credential))));
}
