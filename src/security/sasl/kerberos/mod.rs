//! GSSAPI (RFC 4752) with Kerberos, and without a security layer, as in Kafka. Every step blocks.
//!
//! The keytab is opened for each login, so a new key works as soon as it is in the file. The library's replay cache
//! refuses an authenticator that it has seen.

mod gss;
mod library;
mod rules;

use std::os::unix::ffi::OsStrExt;

pub use self::gss::GssError;
use self::gss::{Context, Credential, Name, Usage};
pub use self::rules::Rules;
use super::AuthError;
use crate::config::{KerberosCredentials, KerberosListener, KerberosLogin, Keytab};

/// The offer and the choice of no security layer, with a buffer size of 0.
const NO_SECURITY_LAYER: [u8; 4] = [1, 0, 0, 0];

/// A listener's keys and rules.
pub struct KerberosAcceptor {
    keytab: Keytab,
    rules: Rules,
}

/// The server side of one login.
pub struct ServerExchange {
    context: Context,
    state: ServerState,
}

enum ServerState {
    Accepting,
    /// The client has our last token of the context, and will answer with an empty one.
    Accepted {
        user: String,
    },
    LayerOffered {
        user: String,
    },
}

impl KerberosAcceptor {
    /// Checks that the library, the keytab and the rules are usable.
    pub fn open(config: &KerberosListener) -> Result<Self, String> {
        let Keytab { principal, path } = &config.keytab;
        library::library()?;
        let rules = Rules::parse(&config.rules, gss::default_realm());
        let rules = rules.map_err(|problem| format!("sasl.kerberos.principal.to.local.rules has {problem}"))?;
        let acceptor = Self { keytab: config.keytab.clone(), rules };
        acceptor
            .begin()
            .map_err(|error| format!("cannot use the keys of {principal} in {}: {error}", path.display()))?;
        Ok(acceptor)
    }

    /// Only tickets for this principal are accepted, whatever other keys the keytab has.
    pub fn begin(&self) -> Result<ServerExchange, GssError> {
        let (name, path) = (Name::of_principal(&self.keytab.principal)?, file_name(&self.keytab));
        let context = Context::new(Credential::acquire(Some(&name), Usage::Accept, &[(c"keytab", &path)])?);
        Ok(ServerExchange { context, state: ServerState::Accepting })
    }

    /// Returns the reply, and the user's name once the login has succeeded.
    pub fn advance(&self, exchange: &mut ServerExchange, token: &[u8]) -> Result<(Vec<u8>, Option<String>), AuthError> {
        let user = match std::mem::replace(&mut exchange.state, ServerState::Accepting) {
            ServerState::Accepting => {
                let (reply, principal) = exchange.context.accept(token)?;
                let Some(principal) = principal else { return Ok((reply, None)) };
                let user = self.rules.apply(&principal).ok_or(AuthError::NoMatchingRule { principal })?;
                if !reply.is_empty() {
                    exchange.state = ServerState::Accepted { user };
                    return Ok((reply, None));
                }
                user
            }
            ServerState::Accepted { user } => user,
            // As in Kafka, the authorization id that follows the choice is ignored.
            ServerState::LayerOffered { user } => {
                return match exchange.context.unwrap(token)?[..] {
                    [1, _, _, _, ..] => Ok((Vec::new(), Some(user))),
                    _ => Err(AuthError::Malformed("the client asks for a SASL security layer; use TLS")),
                };
            }
        };
        exchange.state = ServerState::LayerOffered { user };
        Ok((exchange.context.wrap(&NO_SECURITY_LAYER)?, None))
    }
}

/// With its type, so that a colon in the path is not taken for one.
fn file_name(keytab: &Keytab) -> Vec<u8> {
    [b"FILE:", keytab.path.as_os_str().as_bytes()].concat()
}

/// The client side of one login.
pub struct ClientExchange {
    context: Context,
    server: Name,
    is_established: bool,
}

/// Where the tickets that were got with a keytab are kept. The library gets new ones before they expire.
fn ticket_cache(keytab: &Keytab) -> String {
    format!("MEMORY:ringmill-{}", keytab.principal)
}

impl ClientExchange {
    pub fn begin(login: &KerberosLogin, host: &str) -> Result<Self, GssError> {
        let credential = match &login.credentials {
            KerberosCredentials::Keytab(keytab) => {
                let (name, path, cache) =
                    (Name::of_principal(&keytab.principal)?, file_name(keytab), ticket_cache(keytab));
                Credential::acquire(
                    Some(&name),
                    Usage::Initiate,
                    &[(c"client_keytab", &path), (c"ccache", cache.as_bytes())],
                )
            }
            KerberosCredentials::TicketCache(cache) => Credential::acquire(
                None,
                Usage::Initiate,
                cache.as_ref().map(|it| (c"ccache", it.as_bytes())).as_slice(),
            ),
        };
        Ok(Self {
            context: Context::new(credential?),
            server: Name::of_service(&login.service_name, host)?,
            is_established: false,
        })
    }

    /// Returns the next token, and whether it is the last. The first challenge is empty.
    pub fn advance(&mut self, challenge: &[u8]) -> Result<(Vec<u8>, bool), GssError> {
        if !self.is_established {
            let (token, is_established) = self.context.initiate(&self.server, challenge)?;
            self.is_established = is_established;
            return Ok((token, false));
        }
        match self.context.unwrap(challenge)?[..] {
            [layers, _, _, _] if layers & 1 != 0 => Ok((self.context.wrap(&NO_SECURITY_LAYER)?, true)),
            _ => Err(String::from("the server demands a SASL security layer").into()),
        }
    }
}

/// Called when a server has refused a ticket, which may be for a key that it no longer has.
pub fn forget_tickets(login: &KerberosLogin) {
    if let KerberosCredentials::Keytab(keytab) = &login.credentials {
        gss::destroy_ticket_cache(&ticket_cache(keytab));
    }
}

/// For the fuzz target `credentials`.
#[cfg(test)]
pub fn fuzz_rules() -> crate::testing::fuzz::Part {
    use crate::testing::fuzz::{Part, joined, pieces};
    let rules = [r"RULE:[2:$1@$0](.*@CORP)s/@.*//g/L", r"RULE:[2:$2;$1]s/(\w+);/$1./U"];
    let seeds = move || rules.map(|rule| joined([rule, "Ann/host@CORP"])).into();
    Part::new("Kerberos rules and principals", seeds, |input| {
        let mut texts = pieces(input).map(|piece| String::from_utf8_lossy(piece).into_owned());
        let Ok(rules) = Rules::parse(&Vec::from_iter(texts.next()), Some("CORP".into())) else { return false };
        texts.all(|principal| rules.apply(&principal).is_some())
    })
}
