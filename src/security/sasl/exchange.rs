//! The server side of one login, with any mechanism. Whatever takes more than a few hashes runs off the shard.

use std::sync::Arc;

use bytes::Bytes;

use super::oauth::{Bearer, InitialResponse};
use super::scram::{Challenge, ClientFirstMessage, Hash, ScramUsers, random_text};
use super::{AuthError, ListenerSasl, kerberos, plain};
use crate::config::Mechanism;
use crate::host::Host;
use crate::model::Timestamp;
use crate::security::Principal;

pub struct Identity {
    pub principal: Principal,
    /// When its credential expires, and with it the session.
    pub expires_at: Option<Timestamp>,
}

/// The response to one of the client's tokens.
pub struct Step {
    pub reply: Vec<u8>,
    /// Set if this is the last.
    pub identity: Option<Identity>,
}

enum ExchangeState {
    Start,
    /// With the owner, if the user is a delegation token.
    Scram(Challenge, Option<Identity>),
    Kerberos(kerberos::ServerExchange),
    /// OAUTHBEARER tells the client in a challenge, and fails after its answer.
    Refused(AuthError),
}

pub struct Exchange {
    listener: Arc<ListenerSasl>,
    pub mechanism: Mechanism,
    state: ExchangeState,
}

fn user(name: &str) -> Identity {
    Identity { principal: Principal::user(name), expires_at: None }
}

impl Exchange {
    /// The listener must have the mechanism.
    pub fn new(listener: Arc<ListenerSasl>, mechanism: Mechanism) -> Self {
        Self { listener, mechanism, state: ExchangeState::Start }
    }

    /// Why the login has failed, if only the client's answer to that is awaited.
    pub fn into_refusal(self) -> Option<AuthError> {
        if let ExchangeState::Refused(cause) = self.state { Some(cause) } else { None }
    }

    pub async fn advance(&mut self, host: &Host, token: Bytes, users: &ScramUsers) -> Result<Step, AuthError> {
        // Re-authentication arrives in frames with the ordinary size limit, so the SASL limit is checked here.
        if token.len() > self.listener.config.frame_bytes_max {
            return Err(AuthError::Malformed("a token is larger than sasl.server.max.receive.size"));
        }
        match (std::mem::replace(&mut self.state, ExchangeState::Start), Hash::of(self.mechanism)) {
            (ExchangeState::Refused(cause), _) => Err(cause),
            (ExchangeState::Kerberos(exchange), _) => self.advance_kerberos(host, Some(exchange), token).await,
            (ExchangeState::Scram(challenge, owner), _) => {
                let (name, reply) = challenge.verify(&token)?;
                Ok(Step { reply: reply.into(), identity: Some(owner.unwrap_or_else(|| user(&name))) })
            }
            (ExchangeState::Start, Some(hash)) => self.begin_scram(host, hash, &token, users).await,
            (ExchangeState::Start, None) => match self.mechanism {
                Mechanism::Gssapi => self.advance_kerberos(host, None, token).await,
                Mechanism::OAuthBearer => self.check_bearer(host, &token).await,
                _ => Ok(Step {
                    reply: Vec::new(),
                    identity: Some(user(plain::verify(&token, &self.listener.config.plain_users)?)),
                }),
            },
        }
    }

    async fn begin_scram(
        &mut self,
        host: &Host,
        hash: Hash,
        token: &[u8],
        users: &ScramUsers,
    ) -> Result<Step, AuthError> {
        let (claim, ListenerSasl { initial, token_secret, .. }) = (ClientFirstMessage::parse(token)?, &*self.listener);
        let valid = users.tokens.get(&claim.user).filter(|it| claim.is_token && host.wall_time() < it.expires_at);
        let (credential, owner) = match valid.zip(token_secret.as_ref()) {
            Some((token, secret)) => {
                let owner =
                    Identity { principal: Principal::delegated(&token.owner), expires_at: Some(token.expires_at) };
                (secret.credential(host, hash, &token.id).await, Some(owner))
            }
            None if claim.is_token => (initial.decoy(users, hash, &claim.user), None),
            None => (initial.credential(users, hash, &claim.user), None),
        };
        let (challenge, reply) = claim.challenge(hash, credential, &random_text());
        self.state = ExchangeState::Scram(challenge, owner);
        Ok(Step { reply: reply.into(), identity: None })
    }

    async fn advance_kerberos(
        &mut self,
        host: &Host,
        exchange: Option<kerberos::ServerExchange>,
        token: Bytes,
    ) -> Result<Step, AuthError> {
        let listener = self.listener.clone();
        let advance = move || {
            let acceptor = listener.kerberos.as_ref().expect("the listener has the mechanism");
            let mut exchange = exchange.map_or_else(|| acceptor.begin(), Ok)?;
            let (reply, name) = acceptor.advance(&mut exchange, &token)?;
            // A finished context is released here, because that may write to a file.
            Ok::<_, AuthError>((reply, name.is_none().then_some(exchange), name))
        };
        let (reply, exchange, name) = host.spawn_blocking(advance).await?;
        self.state = exchange.map_or(ExchangeState::Start, ExchangeState::Kerberos);
        Ok(Step { reply, identity: name.as_deref().map(user) })
    }

    async fn check_bearer(&mut self, host: &Host, message: &[u8]) -> Result<Step, AuthError> {
        let InitialResponse { authorization_id, token } = InitialResponse::parse(message)?;
        match self.listener.oauth.as_ref().expect("the listener has the mechanism").validate(host, token).await {
            Ok(Bearer { user, expires_at }) => {
                if let Some(requested) = authorization_id.filter(|id| *id != user) {
                    return Err(AuthError::OtherThanSubject { requested, user });
                }
                let identity = Identity { principal: Principal::user(&user), expires_at: Some(expires_at) };
                Ok(Step { reply: Vec::new(), identity: Some(identity) })
            }
            Err(error) => {
                self.state = ExchangeState::Refused(error.into());
                Ok(Step { reply: error.status().into(), identity: None })
            }
        }
    }
}
