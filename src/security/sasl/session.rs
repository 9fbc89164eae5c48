//! The server side of SASL on one connection, as a state machine: frames and the time come in, and responses go out.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::scram::{Challenge, ClientFirstMessage, Hash, ScramUsers, random_text};
use super::{AuthError, ListenerSasl, plain};
use crate::config::Mechanism;
use crate::host::Instant;
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::protocol::wire::code::{ILLEGAL_SASL_STATE, SASL_AUTHENTICATION_FAILED, UNSUPPORTED_SASL_MECHANISM};
use crate::protocol::wire::sasl::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use crate::protocol::wire::{self, DecodeError, Request, RequestHeader, Writer};
use crate::security::Principal;

/// As in Kafka, a client may start re-authentication only this often.
const REAUTH_INTERVAL_MIN: Duration = Duration::from_secs(1);

pub struct SaslSession {
    listener: Arc<ListenerSasl>,
    /// The result of the first authentication, which re-authentication may not change.
    identity: Option<(Principal, Mechanism)>,
    state: SaslState,
    next_reauth: Instant,
}

enum SaslState {
    Handshake,
    Authenticating(Box<Exchange>),
    Authenticated { until: Option<Instant> },
}

struct Exchange {
    mechanism: Mechanism,
    /// Whether tokens are sent without SaslAuthenticate framing, as after SaslHandshake v0.
    is_raw: bool,
    challenge: Option<Challenge>,
}

/// What to do with a frame.
pub enum SaslAction {
    /// It is an ordinary request, and may be served.
    Serve,
    Reply(Writer),
}

/// The connection must be closed, after sending `response` unless it is empty.
#[derive(Debug)]
pub struct SaslRejection {
    pub cause: SaslError,
    pub response: Writer,
}

#[derive(Debug, thiserror::Error)]
pub enum SaslError {
    #[error("a request is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("it has sent a request with the API key {0} before authenticating; the listener uses SASL")]
    NotAuthenticated(i16),
    #[error("it asks for a mechanism that is not in sasl.enabled.mechanisms")]
    Mechanism,
    #[error("{0} authentication has failed: {1}")]
    Denied(Mechanism, AuthError),
    #[error("its session has outlasted connections.max.reauth.ms")]
    Expired,
}

impl<C: Into<SaslError>> From<C> for SaslRejection {
    fn from(cause: C) -> Self {
        Self { cause: cause.into(), response: Writer::default() }
    }
}

fn reply_to<R: Request>(header: RequestHeader, response: &R::Response) -> Writer {
    let mut frame = Writer::default();
    wire::encode_response::<R>(&mut frame, header, response);
    frame
}

impl SaslSession {
    pub fn new(listener: Arc<ListenerSasl>) -> Self {
        Self { listener, identity: None, state: SaslState::Handshake, next_reauth: Instant::default() }
    }

    pub fn principal(&self) -> Option<&Principal> {
        self.identity.as_ref().map(|(principal, _)| principal)
    }

    /// If false, an authenticated session need not see any further frame.
    pub fn expires(&self) -> bool {
        !matches!(self.state, SaslState::Authenticated { until: None })
    }

    pub fn on_frame(
        &mut self,
        now: Instant,
        frame: &Bytes,
        users: impl FnOnce() -> ScramUsers,
    ) -> Result<SaslAction, SaslRejection> {
        if matches!(&self.state, SaslState::Authenticating(exchange) if exchange.is_raw) {
            let token = self.on_token(now, frame, &users())?;
            return Ok(SaslAction::Reply([&(token.len() as i32).to_be_bytes()[..], token.as_bytes()].concat().into()));
        }
        let header = RequestHeader::peek(frame)?;
        match (&self.state, header.api_key) {
            (SaslState::Handshake, ApiVersionsRequest::KEY) => Ok(SaslAction::Serve),
            (SaslState::Handshake, SaslHandshakeRequest::KEY) => self.on_handshake(header, frame),
            (SaslState::Authenticating(_), SaslAuthenticateRequest::KEY) => {
                self.on_authenticate(now, header, frame, &users())
            }
            (SaslState::Authenticated { until: Some(_) }, SaslHandshakeRequest::KEY)
                if header.api_version > 0 && now >= self.next_reauth =>
            {
                self.next_reauth = now + REAUTH_INTERVAL_MIN;
                self.on_handshake(header, frame)
            }
            (SaslState::Authenticated { until: Some(until) }, _) if now > *until => Err(SaslError::Expired.into()),
            (SaslState::Authenticated { .. }, _) => Ok(SaslAction::Serve),
            (SaslState::Authenticating(_), SaslHandshakeRequest::KEY) => {
                wire::decode_request::<SaslHandshakeRequest>(frame)?;
                let response = SaslHandshakeResponse { error_code: ILLEGAL_SASL_STATE, mechanisms: Vec::new() };
                let response = reply_to::<SaslHandshakeRequest>(header, &response);
                Err(SaslRejection { cause: SaslError::NotAuthenticated(header.api_key), response })
            }
            (_, key) => Err(SaslError::NotAuthenticated(key).into()),
        }
    }

    fn on_handshake(&mut self, header: RequestHeader, frame: &Bytes) -> Result<SaslAction, SaslRejection> {
        let requested = wire::decode_request::<SaslHandshakeRequest>(frame)?.mechanism;
        let offered = || self.listener.config.mechanisms.keys().copied();
        let reply = |error_code| {
            let mechanisms = offered().map(|mechanism| mechanism.name().into()).collect();
            reply_to::<SaslHandshakeRequest>(header, &SaslHandshakeResponse { error_code, mechanisms })
        };
        let Some(mechanism) = offered().find(|mechanism| mechanism.name() == requested) else {
            return Err(SaslRejection { cause: SaslError::Mechanism, response: reply(UNSUPPORTED_SASL_MECHANISM) });
        };
        let reply = reply(0);
        self.state = SaslState::Authenticating(Box::new(Exchange {
            mechanism,
            is_raw: header.api_version == 0,
            challenge: None,
        }));
        Ok(SaslAction::Reply(reply))
    }

    fn on_authenticate(
        &mut self,
        now: Instant,
        header: RequestHeader,
        frame: &Bytes,
        users: &ScramUsers,
    ) -> Result<SaslAction, SaslRejection> {
        let request = wire::decode_request::<SaslAuthenticateRequest>(frame)?;
        let (result, mut response) =
            (self.on_token(now, &request.auth_bytes, users), SaslAuthenticateResponse::default());
        match result {
            Ok(token) => {
                (response.auth_bytes, response.error_message) = (token.into(), Some(String::new()));
                if let SaslState::Authenticated { until: Some(until) } = self.state {
                    response.session_lifetime_ms = (until - now).as_millis() as i64;
                }
                Ok(SaslAction::Reply(reply_to::<SaslAuthenticateRequest>(header, &response)))
            }
            Err(cause) => {
                if let SaslError::Denied(mechanism, denial) = &cause {
                    response.error_message = Some(denial.for_client(*mechanism, self.identity.is_some()));
                }
                response.error_code = SASL_AUTHENTICATION_FAILED;
                Err(SaslRejection { cause, response: reply_to::<SaslAuthenticateRequest>(header, &response) })
            }
        }
    }

    fn on_token(&mut self, now: Instant, token: &[u8], users: &ScramUsers) -> Result<String, SaslError> {
        let SaslState::Authenticating(exchange) = &mut self.state else {
            unreachable!("tokens come only in an exchange")
        };
        let mechanism = exchange.mechanism;
        let denied = |denial| SaslError::Denied(mechanism, denial);
        if let Some((_, first)) = self.identity.as_ref().filter(|(_, first)| *first != mechanism) {
            return Err(denied(AuthError::OtherMechanism(*first)));
        }
        // Re-authentication arrives in frames with the ordinary size limit, so the SASL limit is checked here.
        if token.len() > self.listener.config.frame_bytes_max {
            return Err(denied(AuthError::Malformed("a token is larger than sasl.server.max.receive.size")));
        }
        let (user, reply_token) = exchange.advance(&self.listener, token, users).map_err(denied)?;
        if let Some(principal) = user.as_deref().map(Principal::user) {
            if let Some(first) = self.principal().filter(|first| **first != principal) {
                return Err(denied(AuthError::OtherPrincipal(first.clone(), principal)));
            }
            self.identity = Some((principal, mechanism));
            self.state =
                SaslState::Authenticated { until: self.listener.config.mechanisms[&mechanism].map(|span| now + span) };
        }
        Ok(reply_token)
    }
}

impl Exchange {
    /// Returns the user name, once authenticated, and the reply to the token.
    fn advance(
        &mut self,
        listener: &ListenerSasl,
        token: &[u8],
        users: &ScramUsers,
    ) -> Result<(Option<String>, String), AuthError> {
        match (Hash::of(self.mechanism), self.challenge.take()) {
            (None, _) => Ok((Some(plain::verify(token, &listener.config.plain_users)?.into()), String::new())),
            (Some(hash), None) => {
                let claim = ClientFirstMessage::parse(token)?;
                let credential = listener.initial.credential(users, hash, &claim.user);
                let (challenge, message) = claim.challenge(hash, credential, &random_text());
                self.challenge = Some(challenge);
                Ok((None, message))
            }
            (Some(_), Some(challenge)) => challenge.verify(token).map(|(user, message)| (Some(user), message)),
        }
    }
}
