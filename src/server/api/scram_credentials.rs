//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::BTreeSet;

use super::code::{self, Code};
use super::{Call, Handler};
use crate::cluster::controller::ScramRefusal;
use crate::config::SCRAM_ITERATIONS;
use crate::model::Map;
use crate::protocol::wire::scram_credentials::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, AlterUserScramCredentialsResult,
    CredentialInfo, DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
    DescribeUserScramCredentialsResult, ScramCredentialUpsertion,
};
use crate::security::Operation;
use crate::security::sasl::{Account, Credential, Hash, Key, ScramUsers};

/// Of a name, and of a salt. Both must fit in the frames of a handshake.
const FIELD_BYTES_MAX: usize = 512;
/// Each takes a few hashes on the shard.
const CHANGES_MAX: usize = 10_000;
const UNAUTHORIZED: &str = "Cluster authorization failed.";

type Outcome<T> = Result<T, (Code, String)>;

impl Handler for DescribeUserScramCredentialsRequest {
    async fn handle(self, call: &mut Call) -> DescribeUserScramCredentialsResponse {
        let (image, asked) = (call.api.broker.image(), self.users.unwrap_or_default());
        let users = image.scram_users();
        if call.need_cluster(Operation::Describe).is_err() {
            let (error_code, error_message) = (code::CLUSTER_AUTHORIZATION_FAILED, Some(UNAUTHORIZED.into()));
            let refused = DescribeUserScramCredentialsResult { error_code, error_message, ..Default::default() };
            let results =
                asked.into_iter().map(|it| DescribeUserScramCredentialsResult { user: it.name, ..refused.clone() });
            let (results, error_message) = (results.collect(), refused.error_message.clone());
            return DescribeUserScramCredentialsResponse { error_code, error_message, results, ..Default::default() };
        }
        let results = if asked.is_empty() {
            let names: BTreeSet<_> = users.credentials().map(|(account, _)| &account.user).collect();
            names.into_iter().map(|name| describe(users, name.clone(), false)).collect()
        } else {
            let mut repeated = Map::default();
            asked.into_iter().for_each(|it| _ = repeated.entry(it.name).and_modify(|it| *it = true).or_insert(false));
            repeated.into_iter().map(|(name, is_repeated)| describe(users, name, is_repeated)).collect()
        };
        DescribeUserScramCredentialsResponse { results, ..Default::default() }
    }
}

fn describe(users: &ScramUsers, user: String, is_repeated: bool) -> DescribeUserScramCredentialsResult {
    let info = |hash: Hash| {
        let credential = users.credential(&Account { hash, user: user.clone() }).filter(|_| !is_repeated)?;
        Some(CredentialInfo { mechanism: hash.number(), iterations: credential.iterations as i32 })
    };
    let credential_infos: Vec<_> = Hash::ALL.into_iter().filter_map(info).collect();
    let (error_code, problem) = if is_repeated {
        (
            code::DUPLICATE_RESOURCE,
            Some("Cannot describe SCRAM credentials for the same user twice in a single request"),
        )
    } else if credential_infos.is_empty() {
        (code::RESOURCE_NOT_FOUND, Some("Attempt to describe a user credential that does not exist"))
    } else {
        (code::NONE, None)
    };
    let error_message = problem.map(|problem| format!("{problem}: {user}"));
    DescribeUserScramCredentialsResult { user, error_code, error_message, credential_infos }
}

impl Handler for AlterUserScramCredentialsRequest {
    async fn handle(self, call: &mut Call) -> AlterUserScramCredentialsResponse {
        let names = self.deletions.iter().map(|it| &it.name).chain(self.upsertions.iter().map(|it| &it.name));
        let whole = if call.need_cluster(Operation::Alter).is_err() {
            Err((code::CLUSTER_AUTHORIZATION_FAILED, UNAUTHORIZED.into()))
        } else if self.deletions.len() + self.upsertions.len() > CHANGES_MAX {
            Err((code::INVALID_REQUEST, format!("a request may change at most {CHANGES_MAX} credentials")))
        } else {
            Ok(())
        };
        let twice = (code::DUPLICATE_RESOURCE, "A user credential cannot be altered twice in the same request".into());
        let mut outcomes = Map::<&str, Outcome<()>>::default();
        for name in names {
            outcomes.entry(name).and_modify(|it| *it = whole.clone().and(Err(twice.clone()))).or_insert(whole.clone());
        }
        let deletions = self.deletions.iter();
        let deletions = sound(&mut outcomes, deletions.map(|it| (&*it.name, || account(&it.name, it.mechanism))));
        let upsertions = sound(&mut outcomes, self.upsertions.iter().map(|it| (&*it.name, || upsertion(it))));
        if !(deletions.is_empty() && upsertions.is_empty()) {
            let decided = call.api.broker.controller.alter_scram_users(deletions, upsertions).await;
            for (nth, outcome) in outcomes.values_mut().filter(|outcome| outcome.is_ok()).enumerate() {
                *outcome = match &decided {
                    Ok(each) => each[nth].clone().map_err(|refusal| (code_of(&refusal), refusal.to_string())),
                    Err(refusal) => Err((code::of_controller(refusal), refusal.to_string())),
                };
            }
        }
        let results = outcomes.into_iter().map(|(user, outcome)| {
            let (error_code, error_message) = outcome.err().map_or((code::NONE, None), |(code, why)| (code, Some(why)));
            AlterUserScramCredentialsResult { user: user.into(), error_code, error_message }
        });
        AlterUserScramCredentialsResponse { results: results.collect(), ..Default::default() }
    }
}

/// The changes that pass their check, of users whom nothing has been refused yet.
fn sound<'a, T>(
    outcomes: &mut Map<&str, Outcome<()>>,
    changes: impl Iterator<Item = (&'a str, impl FnOnce() -> Outcome<T>)>,
) -> Vec<T> {
    let checked = changes.filter_map(|(user, check)| {
        let outcome = outcomes.get_mut(user).filter(|outcome| outcome.is_ok())?;
        check().map_err(|refusal| *outcome = Err(refusal)).ok()
    });
    checked.collect()
}

fn unacceptable<T>(problem: impl Into<String>) -> Outcome<T> {
    Err((code::UNACCEPTABLE_CREDENTIAL, problem.into()))
}

fn account(user: &str, mechanism: i8) -> Outcome<Account> {
    match Hash::ALL.into_iter().find(|hash| hash.number() == mechanism) {
        _ if user.is_empty() => unacceptable("Username must not be empty"),
        Some(hash) => Ok(Account { hash, user: user.into() }),
        None => Err((code::UNSUPPORTED_SASL_MECHANISM, "Unknown SCRAM mechanism".into())),
    }
}

fn upsertion(asked: &ScramCredentialUpsertion) -> Outcome<(Account, Credential)> {
    let ScramCredentialUpsertion { name, mechanism, iterations, salt, salted_password } = asked;
    let (account, iterations) = (account(name, *mechanism)?, u32::try_from(*iterations).unwrap_or(0));
    if iterations < *SCRAM_ITERATIONS.start() {
        unacceptable("Too few iterations")
    } else if iterations > *SCRAM_ITERATIONS.end() {
        unacceptable("Too many iterations")
    } else if salt.is_empty() || salt.len().max(name.len()) > FIELD_BYTES_MAX {
        unacceptable(format!("a name and a salt must have from 1 to {FIELD_BYTES_MAX} bytes"))
    } else if salted_password.len() != account.hash.key_bytes() {
        unacceptable(format!("the salted password must have {} bytes", account.hash.key_bytes()))
    } else {
        let credential = Credential::new(account.hash, &Key::new(salted_password), salt, iterations);
        Ok((account, credential))
    }
}

fn code_of(refusal: &ScramRefusal) -> Code {
    match refusal {
        ScramRefusal::NotFound => code::RESOURCE_NOT_FOUND,
        ScramRefusal::TooMany => code::POLICY_VIOLATION,
    }
}
