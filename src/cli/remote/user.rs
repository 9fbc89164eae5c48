//! `ringmill user`. Passwords are salted here, and never sent.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use clap::{Subcommand, ValueEnum, value_parser};
use serde_json::json;

use crate::cli::client::{self, Client, Error, check_with};
use crate::cli::output::{Output, Table, row};
use crate::config::SCRAM_ITERATIONS;
use crate::protocol::wire::code;
use crate::protocol::wire::scram_credentials::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResult,
    ScramCredentialDeletion, ScramCredentialUpsertion, UserName,
};
use crate::security::sasl::{Hash, random_text};

const PASSWORD_BYTES_MAX: usize = 4096;

#[derive(Subcommand)]
pub enum Command {
    /// List the users
    List,
    /// Create a user or change a password, which is read from standard input
    Set {
        name: String,
        /// A credential that the user has for the other mechanism gets the new password too
        #[arg(long, default_value = "scram-sha-512", ignore_case = true)]
        mechanism: Mechanism,
        #[arg(long, value_name = "N", default_value_t = *SCRAM_ITERATIONS.start())]
        #[arg(value_parser = value_parser!(u32).range(i64::from(*SCRAM_ITERATIONS.start())..=i64::from(*SCRAM_ITERATIONS.end())))]
        iterations: u32,
    },
    /// Delete a user's credentials. Its ACLs stay
    Delete { name: String },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Mechanism {
    #[value(name = "scram-sha-256")]
    Sha256,
    #[value(name = "scram-sha-512")]
    Sha512,
}

impl Command {
    pub fn run(self, client: &mut Client, output: Output) -> Result<()> {
        match self {
            Self::List => {
                let name = |number| if number == Hash::Sha256.number() { "SCRAM-SHA-256" } else { "SCRAM-SHA-512" };
                let mut users = describe(client, None).context("cannot list the users")?;
                users.sort_by(|one, other| one.user.cmp(&other.user));
                let credentials = users.iter().flat_map(|user| user.credential_infos.iter().map(move |it| (user, it)));
                let rows = credentials.map(|(user, it)| row![user.user, name(it.mechanism), it.iterations]);
                Ok(output.table(&Table::new(&["user", "mechanism", "iterations"], rows))?)
            }
            Self::Set { name, mechanism, iterations } => {
                let hash = if matches!(mechanism, Mechanism::Sha256) { Hash::Sha256 } else { Hash::Sha512 };
                set(client, &name, &read_password()?, hash, iterations)
                    .with_context(|| format!("cannot set the password of {name:?}"))?;
                Ok(output.done(&format!("Set the password of {name}."), json!({ "user": name }))?)
            }
            Self::Delete { name } => {
                delete(client, &name).with_context(|| format!("cannot delete the user {name:?}"))?;
                Ok(output.done(&format!("Deleted {name}."), json!({ "user": name }))?)
            }
        }
    }
}

fn read_password() -> Result<String> {
    let mut line = String::new();
    if io::stdin().is_terminal() {
        eprint!("Password: ");
        line = console::Term::stderr().read_secure_line()?;
    } else {
        io::stdin()
            .lock()
            .take(PASSWORD_BYTES_MAX as u64 + 2)
            .read_line(&mut line)
            .context("cannot read the password")?;
    }
    let password = line.trim_end_matches(['\r', '\n']);
    ensure!((1..=PASSWORD_BYTES_MAX).contains(&password.len()), "a password has 1 to {PASSWORD_BYTES_MAX} bytes");
    Ok(password.into())
}

fn describe(client: &mut Client, name: Option<&str>) -> client::Result<Vec<DescribeUserScramCredentialsResult>> {
    let users = name.map(|name| vec![UserName { name: name.into() }]);
    let response = client.call_any(&DescribeUserScramCredentialsRequest { users })?;
    check_with(response.error_code, response.error_message)?;
    response.results.iter().try_for_each(|user| check_with(user.error_code, user.error_message.clone()))?;
    Ok(response.results)
}

fn alter(client: &mut Client, request: &AlterUserScramCredentialsRequest) -> client::Result<()> {
    let result = client.call_any(request)?.results.pop().ok_or(Error::IncompleteResponse)?;
    check_with(result.error_code, result.error_message)
}

/// Replaces every credential of the user, so that no mechanism still accepts the old password. That takes one request
/// for each.
fn set(client: &mut Client, name: &str, password: &str, hash: Hash, iterations: u32) -> Result<()> {
    let existing = match describe(client, Some(name)) {
        Err(error) if error.code() == Some(code::RESOURCE_NOT_FOUND) => Vec::new(),
        users => users?.into_iter().flat_map(|user| user.credential_infos).collect(),
    };
    let others = Hash::ALL.into_iter().filter(|&other| other != hash).filter_map(|other| {
        let credential = existing.iter().find(|it| it.mechanism == other.number())?;
        let kept = u32::try_from(credential.iterations).unwrap_or(0).min(*SCRAM_ITERATIONS.end());
        Some((other, kept.max(iterations)))
    });
    for (done, (hash, iterations)) in others.chain([(hash, iterations)]).enumerate() {
        let salt = random_text();
        let key = hash.salted_password(password, salt.as_bytes(), iterations);
        let upsertions = vec![ScramCredentialUpsertion {
            name: name.into(),
            mechanism: hash.number(),
            iterations: iterations as i32,
            salt: salt.into(),
            salted_password: Bytes::copy_from_slice(key.bytes()),
        }];
        let result = alter(client, &AlterUserScramCredentialsRequest { upsertions, deletions: Vec::new() });
        match done {
            0 => result?,
            _ => result.context("only one of its two mechanisms has the new password, so run this again")?,
        }
    }
    Ok(())
}

/// A request may name a user only once.
fn delete(client: &mut Client, name: &str) -> client::Result<()> {
    describe(client, Some(name))?.iter().flat_map(|user| &user.credential_infos).try_for_each(|it| {
        let deletions = vec![ScramCredentialDeletion { name: name.into(), mechanism: it.mechanism }];
        alter(client, &AlterUserScramCredentialsRequest { deletions, upsertions: Vec::new() })
    })
}
