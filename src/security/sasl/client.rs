//! The client side of SASL, for a node that connects to another, and for the commands.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::oauth::{InitialResponse, TokenCache};
use super::scram::{ClientFirst, Hash, Key, ServerSignature, random_text};
use super::{kerberos, plain};
use crate::config::{Login, Mechanism, SASL_FRAME_BYTES_MAX, SaslLogin};
use crate::host::{Host, Socket};
use crate::model::Timestamp;
use crate::protocol::wire::sasl::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use crate::protocol::wire::{self, DecodeError, Request, Writer};
use crate::security::handshake_io;

/// How many derived keys are cached. Once the user is in the metadata, all nodes have the same salt.
const CACHED_KEYS_MAX: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the server's response is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("the listener does not enable {0}, only {1:?}")]
    Mechanism(Mechanism, Vec<String>),
    #[error("the server refuses {who}: {}", message.escape_debug())]
    Refused { who: String, message: String },
    #[error("the server's SCRAM signature is wrong, so it lacks the user's credential")]
    BadServerSignature,
    #[error(transparent)]
    Kerberos(#[from] kerberos::GssError),
    #[error("{0}")]
    NoToken(String),
}

/// A login's settings, with the keys and tokens that have been got for it.
pub struct SaslClient {
    login: SaslLogin,
    derived: Mutex<VecDeque<(Vec<u8>, u32, Key)>>,
    tokens: TokenCache,
}

impl std::fmt::Debug for SaslClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.login.fmt(f)
    }
}

enum ClientState {
    Start,
    ScramFirst(ClientFirst),
    ScramFinal(ServerSignature),
    Kerberos(kerberos::ClientExchange),
    /// The last token has been sent.
    Sent,
}

/// One login, without its I/O.
pub struct ClientExchange {
    client: Arc<SaslClient>,
    server_name: String,
    state: ClientState,
}

impl SaslClient {
    pub fn new(login: impl Into<SaslLogin>) -> Arc<Self> {
        Arc::new(Self { login: login.into(), derived: Mutex::default(), tokens: TokenCache::default() })
    }

    pub fn handshake_request(&self) -> SaslHandshakeRequest {
        SaslHandshakeRequest { mechanism: self.login.mechanism().name().into() }
    }

    /// `server_name` is the host that the client has connected to.
    pub fn begin(
        self: &Arc<Self>,
        server_name: &str,
        response: SaslHandshakeResponse,
    ) -> Result<ClientExchange, LoginError> {
        if response.error_code != 0 {
            return Err(LoginError::Mechanism(self.login.mechanism(), response.mechanisms));
        }
        Ok(ClientExchange { client: self.clone(), server_name: server_name.into(), state: ClientState::Start })
    }

    /// It has no timeout of its own, and reads nothing beyond the last response.
    pub async fn authenticate(
        self: &Arc<Self>,
        host: &Host,
        socket: &mut dyn Socket,
        server_name: &str,
    ) -> Result<(), LoginError> {
        let mut exchange = self.begin(server_name, call(socket, &self.handshake_request()).await?)?;
        let mut response = SaslAuthenticateResponse::default();
        loop {
            let (now, is_first) = (host.wall_time(), matches!(exchange.state, ClientState::Start));
            let advance = move || exchange.advance(response, now).map(|request| request.map(|it| (exchange, it)));
            let advanced = match self.login {
                // Only the first step gets a ticket or a token. The others must not queue behind a provider that hangs.
                SaslLogin::Kerberos(_) | SaslLogin::OAuth(_) if is_first => host.spawn_blocking_io(advance).await,
                _ => host.spawn_blocking(advance).await,
            };
            let Some((same, request)) = advanced? else { return Ok(()) };
            (exchange, response) = (same, call(socket, &request).await?);
        }
    }

    fn salted_password(&self, login: &Login, hash: Hash, salt: &[u8], iterations: u32) -> Key {
        let derived = || self.derived.lock().expect("a panic aborts");
        if let Some((.., key)) = derived().iter().find(|known| known.0 == salt && known.1 == iterations) {
            return key.clone();
        }
        let key = hash.salted_password(login.password.expose(), salt, iterations);
        let mut derived = derived();
        derived.truncate(CACHED_KEYS_MAX - 1);
        derived.push_front((salt.into(), iterations, key.clone()));
        key
    }

    /// The next login gets a new ticket or token.
    fn on_refused(&self, message: String) -> LoginError {
        let who = match &self.login {
            SaslLogin::Password(login) => format!("the user {:?}", login.user),
            SaslLogin::DelegationToken(_) => "the delegation token".into(),
            SaslLogin::Kerberos(login) => {
                kerberos::forget_tickets(login);
                "the Kerberos ticket".into()
            }
            SaslLogin::OAuth(_) => {
                self.tokens.forget();
                "the OAuth token".into()
            }
        };
        LoginError::Refused { who, message }
    }
}

impl ClientExchange {
    /// Takes the response to the last request, or an empty one at first. Returns the next request, or `None` once the
    /// login has succeeded. It may derive a key, or wait for a KDC or an OAuth provider.
    pub fn advance(
        &mut self,
        response: SaslAuthenticateResponse,
        now: Timestamp,
    ) -> Result<Option<SaslAuthenticateRequest>, LoginError> {
        let (client, challenge) = (&self.client, response.auth_bytes);
        if response.error_code != 0 {
            return Err(client.on_refused(response.error_message.unwrap_or_default()));
        }
        let (token, state): (Bytes, _) = match (std::mem::replace(&mut self.state, ClientState::Sent), &client.login) {
            (ClientState::ScramFinal(expected), _) => {
                return if expected.matches(&challenge) { Ok(None) } else { Err(LoginError::BadServerSignature) };
            }
            // The server has refused the token, and sends its error once this is acknowledged.
            (ClientState::Sent, SaslLogin::OAuth(_)) if !challenge.is_empty() => ("\x01".into(), ClientState::Sent),
            (ClientState::Sent, _) => return Ok(None),
            (ClientState::ScramFirst(first), SaslLogin::Password(login) | SaslLogin::DelegationToken(login)) => {
                let (hash, challenged) = Hash::of(login.mechanism)
                    .zip(first.on_challenge(&challenge))
                    .ok_or(LoginError::BadServerSignature)?;
                let key = client.salted_password(login, hash, &challenged.salt, challenged.iterations);
                let (expected, proof) = challenged.prove(&key);
                (proof.into(), ClientState::ScramFinal(expected))
            }
            (ClientState::Kerberos(exchange), _) => advance_kerberos(exchange, &challenge)?,
            (_, SaslLogin::Kerberos(login)) => {
                advance_kerberos(kerberos::ClientExchange::begin(login, &self.server_name)?, &[])?
            }
            (_, SaslLogin::OAuth(login)) => {
                let token = client.tokens.get(&login.tokens, now).map_err(LoginError::NoToken)?;
                (InitialResponse::encode(&token, &login.extensions).into(), ClientState::Sent)
            }
            (_, SaslLogin::Password(login)) => begin_with_password(login, ClientFirst::new),
            (_, SaslLogin::DelegationToken(login)) => begin_with_password(login, ClientFirst::for_token),
        };
        self.state = state;
        Ok(Some(SaslAuthenticateRequest { auth_bytes: token }))
    }
}

fn begin_with_password(login: &Login, scram: fn(Hash, &str, String) -> (ClientFirst, String)) -> (Bytes, ClientState) {
    match Hash::of(login.mechanism).map(|hash| scram(hash, &login.user, random_text())) {
        Some((first, message)) => (message.into(), ClientState::ScramFirst(first)),
        None => (plain::token(&login.user, &login.password).into(), ClientState::Sent),
    }
}

fn advance_kerberos(
    mut exchange: kerberos::ClientExchange,
    challenge: &[u8],
) -> Result<(Bytes, ClientState), LoginError> {
    let (token, is_last) = exchange.advance(challenge)?;
    Ok((token.into(), if is_last { ClientState::Sent } else { ClientState::Kerberos(exchange) }))
}

async fn call<R: Request>(socket: &mut dyn Socket, request: &R) -> Result<R::Response, LoginError> {
    let (mut frame, version) = (Writer::default(), *R::VERSIONS.end());
    wire::encode_request(&mut frame, version, 0, "", request);
    handshake_io::send(socket, frame).await?;
    Ok(wire::decode_response::<R>(&handshake_io::receive(socket, SASL_FRAME_BYTES_MAX).await?, version)?.1)
}
