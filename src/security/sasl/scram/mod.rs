//! SCRAM (RFC 5802 and 7677) as Kafka implements it: without channel binding, and without SASLprep.

mod client;
mod keys;
mod server;
#[cfg(test)]
mod tests;
mod users;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

pub use self::client::{ClientFirst, ServerSignature};
pub use self::keys::{Credential, Hash, Key};
pub use self::server::{Challenge, ClientFirstMessage};
pub use self::users::{ScramAccount, ScramChange, ScramUsers};

/// Kafka's extension, with which a client says that its user name is a delegation token's id.
const TOKEN_EXTENSION: &str = "tokenauth=true";
/// The length of the nonces and salts of Kafka's own client.
const RANDOM_TEXT_BYTES: usize = 26;

/// Digits and lower-case letters, as in the nonces and salts of Kafka's client.
fn as_text(random: u8) -> char {
    char::from_digit(u32::from(random) % 36, 36).expect("it is below the radix")
}

/// More than 128 unpredictable bits.
pub fn random_text() -> String {
    Key::random().bytes()[..RANDOM_TEXT_BYTES].iter().copied().map(as_text).collect()
}

fn encode(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text).ok()
}

fn escape(name: &str) -> String {
    name.replace('=', "=3D").replace(',', "=2C")
}

pub(super) fn unescape(text: &str) -> Option<String> {
    Some(text.replace("=2C", ",").replace("=3D", "=")).filter(|name| !name.is_empty() && escape(name) == text)
}

/// The values of a message's first attributes, if these have the given names, each with its `=`.
fn attributes<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let values = message.split(',').zip(names).map(|(attribute, name)| attribute.strip_prefix(name));
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}
