//! The server side of SASL on one connection, as a state machine: frames and the time come in, and responses go out.
//! Its caller runs the check of each token, which may take a while.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::exchange::{Exchange, Identity, Step};
use super::{AuthError, ListenerSasl, ScramUsers};
use crate::config::Mechanism;
use crate::host::{Host, Instant};
use crate::model::Timestamp;
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::protocol::wire::code::{ILLEGAL_SASL_STATE, SASL_AUTHENTICATION_FAILED, UNSUPPORTED_SASL_MECHANISM};
use crate::protocol::wire::sasl::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use crate::protocol::wire::{self, DecodeError, Request, RequestHeader, Writer};
use crate::security::Principal;

/// As in Kafka, a client may start re-authentication only this often.
const REAUTH_INTERVAL_MIN: Duration = Duration::from_secs(1);
/// Java clients count the lifetime in nanoseconds, which a much longer one would overflow.
const LIFETIME_MAX: Duration = Duration::from_hours(10 * 365 * 24);

pub struct SaslSession {
    listener: Arc<ListenerSasl>,
    /// The result of the first authentication, which re-authentication may not change.
    identity: Option<(Principal, Mechanism)>,
    state: SaslState,
    next_reauth: Instant,
}

enum SaslState {
    Handshake,
    Authenticating {
        exchange: Box<Exchange>,
        /// Whether tokens are sent without SaslAuthenticate framing, as after SaslHandshake v0.
        is_raw: bool,
    },
    /// The caller has the exchange.
    Verifying,
    Authenticated {
        until: Option<Instant>,
    },
}

/// What to do with a frame.
pub enum SaslAction {
    /// It is an ordinary request, and may be served.
    Serve,
    Reply(Writer),
    /// Run it, and pass the result to [`SaslSession::on_verified`] before the next frame.
    Verify(Verification),
}

pub struct Verification {
    exchange: Box<Exchange>,
    header: Option<RequestHeader>,
    /// The connection's first mechanism instead, if this is a re-authentication with another.
    token: Result<Bytes, Mechanism>,
}

pub struct Verified {
    exchange: Box<Exchange>,
    header: Option<RequestHeader>,
    step: Result<Step, AuthError>,
}

impl Verification {
    /// Cancel safe.
    pub async fn run(self, host: Host, users: ScramUsers) -> Verified {
        let Self { mut exchange, header, token } = self;
        let step = match token {
            Ok(token) => exchange.advance(&host, token, &users).await,
            Err(first) => Err(AuthError::OtherMechanism(first)),
        };
        Verified { exchange, header, step }
    }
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
    Denied(Mechanism, Box<AuthError>),
    #[error("its session has outlasted its credential or connections.max.reauth.ms")]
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

    fn is_authenticated(&self) -> bool {
        matches!(self.state, SaslState::Authenticated { .. })
    }

    /// `None` while a login is in progress.
    pub fn identity(&self) -> Option<&(Principal, Mechanism)> {
        self.identity.as_ref().filter(|_| self.is_authenticated())
    }

    /// The limit on a frame before authentication.
    pub fn frame_bytes_max(&self) -> usize {
        self.listener.config.frame_bytes_max
    }

    /// If false, an authenticated session need not see any further frame.
    pub fn expires(&self) -> bool {
        !matches!(self.state, SaslState::Authenticated { until: None })
    }

    pub fn on_frame(&mut self, now: Instant, frame: &Bytes) -> Result<SaslAction, SaslRejection> {
        if matches!(self.state, SaslState::Authenticating { is_raw: true, .. }) {
            return Ok(self.on_token(None, frame.clone()));
        }
        let header = RequestHeader::peek(frame)?;
        match (&self.state, header.api_key) {
            (SaslState::Handshake, ApiVersionsRequest::KEY) => Ok(SaslAction::Serve),
            (SaslState::Handshake, SaslHandshakeRequest::KEY) => self.on_handshake(header, frame),
            (SaslState::Authenticating { .. }, SaslAuthenticateRequest::KEY) => {
                let token = wire::decode_request::<SaslAuthenticateRequest>(frame)?.auth_bytes;
                // A copy, so that the wait does not keep the connection's buffer alive.
                Ok(self.on_token(Some(header), Bytes::copy_from_slice(&token)))
            }
            (SaslState::Authenticated { until: Some(_) }, SaslHandshakeRequest::KEY)
                if header.api_version > 0 && now >= self.next_reauth =>
            {
                self.next_reauth = now + REAUTH_INTERVAL_MIN;
                self.on_handshake(header, frame)
            }
            (SaslState::Authenticated { until: Some(until) }, _) if now > *until => Err(SaslError::Expired.into()),
            (SaslState::Authenticated { .. }, _) => Ok(SaslAction::Serve),
            (SaslState::Authenticating { .. }, SaslHandshakeRequest::KEY) => {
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
        let exchange = Box::new(Exchange::new(self.listener.clone(), mechanism));
        self.state = SaslState::Authenticating { exchange, is_raw: header.api_version == 0 };
        Ok(SaslAction::Reply(reply))
    }

    /// `header` is `None` for a token without SaslAuthenticate framing.
    fn on_token(&mut self, header: Option<RequestHeader>, token: Bytes) -> SaslAction {
        let SaslState::Authenticating { exchange, .. } = std::mem::replace(&mut self.state, SaslState::Verifying)
        else {
            unreachable!("tokens come only in an exchange")
        };
        let other = self.identity.as_ref().map(|(_, first)| *first).filter(|first| *first != exchange.mechanism);
        SaslAction::Verify(Verification { exchange, header, token: other.map_or(Ok(token), Err) })
    }

    /// Returns the response, which may be empty.
    pub fn on_verified(
        &mut self,
        now: Instant,
        wall_time: Timestamp,
        verified: Verified,
    ) -> Result<Writer, SaslRejection> {
        let Verified { exchange, header, step } = verified;
        let (mechanism, is_reauthentication) = (exchange.mechanism, self.identity.is_some());
        let result = step.and_then(|Step { reply, identity }| {
            match identity {
                Some(identity) => self.on_authenticated(now, wall_time, mechanism, identity)?,
                None => self.state = SaslState::Authenticating { exchange, is_raw: header.is_none() },
            }
            Ok(reply)
        });
        match (result, header) {
            // Without framing, GSSAPI has no last message from the server.
            (Ok(_), None) if mechanism == Mechanism::Gssapi && self.is_authenticated() => Ok(Writer::default()),
            (Ok(reply), None) => Ok([&(reply.len() as i32).to_be_bytes()[..], &reply].concat().into()),
            (Ok(reply), Some(header)) => {
                let (auth_bytes, error_message) = (reply.into(), Some(String::new()));
                let mut response = SaslAuthenticateResponse { auth_bytes, error_message, ..Default::default() };
                if let SaslState::Authenticated { until: Some(until) } = self.state {
                    response.session_lifetime_ms = ((until - now).as_millis() as i64).max(1);
                }
                Ok(reply_to::<SaslAuthenticateRequest>(header, &response))
            }
            (Err(denial), header) => {
                let refusal = |(header, message)| {
                    let (error_code, error_message) = (SASL_AUTHENTICATION_FAILED, Some(message));
                    reply_to::<SaslAuthenticateRequest>(
                        header,
                        &SaslAuthenticateResponse { error_code, error_message, ..Default::default() },
                    )
                };
                let response =
                    header.zip(denial.for_client(mechanism, is_reauthentication)).map(refusal).unwrap_or_default();
                Err(SaslRejection { cause: SaslError::Denied(mechanism, denial.into()), response })
            }
        }
    }

    fn on_authenticated(
        &mut self,
        now: Instant,
        wall_time: Timestamp,
        mechanism: Mechanism,
        Identity { principal, expires_at }: Identity,
    ) -> Result<(), AuthError> {
        if let Some((first, _)) = self.identity.as_ref().filter(|(first, _)| *first != principal) {
            return Err(AuthError::OtherPrincipal(first.clone(), principal));
        }
        let lifetimes = [self.listener.config.mechanisms[&mechanism], expires_at.map(|expiry| expiry.since(wall_time))];
        let until = lifetimes.into_iter().flatten().min().map(|lifetime| now + lifetime.min(LIFETIME_MAX));
        (self.identity, self.state) = (Some((principal, mechanism)), SaslState::Authenticated { until });
        Ok(())
    }

    /// Why the login has failed, if the client has been told and the exchange has not ended.
    pub fn take_refusal(&mut self) -> Option<SaslError> {
        let SaslState::Authenticating { exchange, .. } = std::mem::replace(&mut self.state, SaslState::Verifying)
        else {
            return None;
        };
        let mechanism = exchange.mechanism;
        exchange.into_refusal().map(|denial| SaslError::Denied(mechanism, denial.into()))
    }
}
