//! `sasl.scram.initial.users`.

use std::collections::BTreeMap;

use super::{Login, Mechanism, SCRAM_ITERATIONS};
use crate::config::Secret;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InitialUser {
    pub login: Login,
    pub iterations: u32,
}

/// Each user is written as for `kafka-storage.sh format --add-scram`, with commas between them.
pub(super) fn parse_initial_users(text: &str) -> Result<Vec<InitialUser>, String> {
    let (mut users, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let (least, most) = SCRAM_ITERATIONS.into_inner();
        users.push(parse_initial_user(&mut rest).ok_or_else(|| {
            format!(
                "expected entry {} as SCRAM-SHA-256=[name=alice,password=\"...\"], with SCRAM-SHA-512 or with \
                 iterations from {least} to {most} if you like",
                users.len() + 1
            )
        })?);
    }
    Ok(users)
}

fn parse_initial_user(text: &mut &str) -> Option<InitialUser> {
    let (mechanism, mut rest) = text.split_once("=[")?;
    let mechanism = Mechanism::parse(mechanism.trim()).ok().filter(|it| it.is_scram())?;
    let mut fields = BTreeMap::new();
    while !rest.starts_with(']') {
        let (name, after) = rest.trim_start_matches(',').split_once('=')?;
        let (value, after) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_at(after.find([',', ']'])?),
        };
        fields.insert(name.trim(), Some(value).filter(|value| !value.is_empty())?);
        rest = after;
    }
    *text = rest[1..].trim_start_matches([',', ' ']);
    let iterations = fields.remove("iterations").map_or(Some(*SCRAM_ITERATIONS.start()), |count| count.parse().ok())?;
    let login =
        Login { mechanism, user: fields.remove("name")?.into(), password: Secret::new(fields.remove("password")?) };
    (fields.is_empty() && SCRAM_ITERATIONS.contains(&iterations)).then_some(InitialUser { login, iterations })
}
