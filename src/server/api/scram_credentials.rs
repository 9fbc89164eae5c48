//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::BTreeSet;

use super::code::{self, Code};
use super::{Call, Handler};
use crate::cluster::controller::ScramAlterError;
use crate::config::SCRAM_ITERATIONS;
use crate::model::Map;
use crate::protocol::wire::scram_credentials::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, AlterUserScramCredentialsResult,
    CredentialInfo, DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
    DescribeUserScramCredentialsResult, ScramCredentialUpsertion,
};
use crate::security::Operation;
use crate::security::sasl::{Credential, Hash, Key, ScramAccount, ScramUsers};

/// The size limit of a name and of a salt. Both must fit in the frames of a SASL handshake.
const FIELD_BYTES_MAX: usize = 512;
/// The limit per request. Each change costs the shard a few hashes.
const CHANGES_MAX: usize = 10_000;
const UNAUTHORIZED: &str = "Cluster authorization failed.";

type UserResult<T> = Result<T, (Code, String)>;

impl Handler for DescribeUserScramCredentialsRequest {
    async fn handle(self, call: &mut Call) -> DescribeUserScramCredentialsResponse {
        let (image, requested) = (call.api.broker.image(), self.users.unwrap_or_default());
        let users = image.scram_users();
        if call.authorize_cluster(Operation::Describe).is_err() {
            let (error_code, error_message) = (code::CLUSTER_AUTHORIZATION_FAILED, Some(UNAUTHORIZED.into()));
            let refused = DescribeUserScramCredentialsResult { error_code, error_message, ..Default::default() };
            let results =
                requested.into_iter().map(|it| DescribeUserScramCredentialsResult { user: it.name, ..refused.clone() });
            let (results, error_message) = (results.collect(), refused.error_message.clone());
            return DescribeUserScramCredentialsResponse { error_code, error_message, results, ..Default::default() };
        }
        let results = if requested.is_empty() {
            let names: BTreeSet<_> = users.credentials().map(|(account, _)| &account.user).collect();
            names.into_iter().map(|name| describe(users, name.clone(), false)).collect()
        } else {
            let mut repeated = Map::default();
            requested
                .into_iter()
                .for_each(|it| _ = repeated.entry(it.name).and_modify(|it| *it = true).or_insert(false));
            repeated.into_iter().map(|(name, is_repeated)| describe(users, name, is_repeated)).collect()
        };
        DescribeUserScramCredentialsResponse { results, ..Default::default() }
    }
}

fn describe(users: &ScramUsers, user: String, is_repeated: bool) -> DescribeUserScramCredentialsResult {
    let info = |hash: Hash| {
        let credential = users.credential(&ScramAccount { hash, user: user.clone() }).filter(|_| !is_repeated)?;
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
        let whole = if call.authorize_cluster(Operation::Alter).is_err() {
            Err((code::CLUSTER_AUTHORIZATION_FAILED, UNAUTHORIZED.into()))
        } else if self.deletions.len() + self.upsertions.len() > CHANGES_MAX {
            Err((code::INVALID_REQUEST, format!("a request may change at most {CHANGES_MAX} credentials")))
        } else {
            Ok(())
        };
        let twice = (code::DUPLICATE_RESOURCE, "A user credential cannot be altered twice in the same request".into());
        let mut results = Map::<&str, UserResult<()>>::default();
        for name in names {
            results.entry(name).and_modify(|it| *it = whole.clone().and(Err(twice.clone()))).or_insert(whole.clone());
        }
        let deletions = self.deletions.iter();
        let deletions =
            valid_changes(&mut results, deletions.map(|it| (&*it.name, || account(&it.name, it.mechanism))));
        let upsertions = valid_changes(&mut results, self.upsertions.iter().map(|it| (&*it.name, || upsertion(it))));
        if !(deletions.is_empty() && upsertions.is_empty()) {
            let decided = call.api.broker.controller.alter_scram_users(deletions, upsertions).await;
            for (nth, result) in results.values_mut().filter(|result| result.is_ok()).enumerate() {
                *result = match &decided {
                    Ok(each) => each[nth].clone().map_err(|error| (code_of(&error), error.to_string())),
                    Err(error) => Err((code::of_controller(error), error.to_string())),
                };
            }
        }
        let results = results.into_iter().map(|(user, result)| {
            let (error_code, error_message) = result.err().map_or((code::NONE, None), |(code, why)| (code, Some(why)));
            AlterUserScramCredentialsResult { user: user.into(), error_code, error_message }
        });
        AlterUserScramCredentialsResponse { results: results.collect(), ..Default::default() }
    }
}

/// The changes that pass their check, for users that have no error yet.
fn valid_changes<'a, T>(
    results: &mut Map<&str, UserResult<()>>,
    changes: impl Iterator<Item = (&'a str, impl FnOnce() -> UserResult<T>)>,
) -> Vec<T> {
    let checked = changes.filter_map(|(user, check)| {
        let result = results.get_mut(user).filter(|result| result.is_ok())?;
        check().map_err(|error| *result = Err(error)).ok()
    });
    checked.collect()
}

fn unacceptable<T>(problem: impl Into<String>) -> UserResult<T> {
    Err((code::UNACCEPTABLE_CREDENTIAL, problem.into()))
}

fn account(user: &str, mechanism: i8) -> UserResult<ScramAccount> {
    match Hash::ALL.into_iter().find(|hash| hash.number() == mechanism) {
        _ if user.is_empty() => unacceptable("Username must not be empty"),
        Some(hash) => Ok(ScramAccount { hash, user: user.into() }),
        None => Err((code::UNSUPPORTED_SASL_MECHANISM, "Unknown SCRAM mechanism".into())),
    }
}

fn upsertion(requested: &ScramCredentialUpsertion) -> UserResult<(ScramAccount, Credential)> {
    let ScramCredentialUpsertion { name, mechanism, iterations, salt, salted_password } = requested;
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

fn code_of(error: &ScramAlterError) -> Code {
    match error {
        ScramAlterError::NotFound => code::RESOURCE_NOT_FOUND,
        ScramAlterError::TooMany => code::POLICY_VIOLATION,
    }
}
