//! The server's side of SASL on one connection: frames and the time come in, and replies go out.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::scram::{Challenge, Claim, Hash, ScramUsers, random_text};
use super::{Denial, Realm, plain};
use crate::config::Mechanism;
use crate::host::Instant;
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::protocol::wire::code::{ILLEGAL_SASL_STATE, SASL_AUTHENTICATION_FAILED, UNSUPPORTED_SASL_MECHANISM};
use crate::protocol::wire::sasl::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use crate::protocol::wire::{self, DecodeError, Request, RequestHeader, Writer};
use crate::security::Principal;

/// As in Kafka, a client may begin to authenticate again only this often.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);

pub struct Session {
    realm: Arc<Realm>,
    /// What the first authentication has shown, which no later one may change.
    identity: Option<(Principal, Mechanism)>,
    phase: Phase,
    next_renewal: Instant,
}

enum Phase {
    Choosing,
    Exchanging(Box<Exchange>),
    Serving { until: Option<Instant> },
}

struct Exchange {
    mechanism: Mechanism,
    /// Whether tokens travel without SaslAuthenticate around them.
    is_bare: bool,
    challenge: Option<Challenge>,
}

/// What is to be done about a frame.
pub enum Step {
    /// It is a request that the session allows.
    Serve,
    Reply(Writer),
}

/// The connection is to be closed, after the `farewell` if there is one.
#[derive(Debug)]
pub struct Rejection {
    pub cause: Cause,
    pub farewell: Writer,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("a request is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("it has sent a request with the API key {0} before authenticating; the listener uses SASL")]
    Premature(i16),
    #[error("it asks for a mechanism that is not in sasl.enabled.mechanisms")]
    Mechanism,
    #[error("{0} authentication has failed: {1}")]
    Denied(Mechanism, Denial),
    #[error("its session has outlasted connections.max.reauth.ms")]
    Expired,
}

impl<C: Into<Cause>> From<C> for Rejection {
    fn from(cause: C) -> Self {
        Self { cause: cause.into(), farewell: Writer::default() }
    }
}

fn reply_to<R: Request>(header: RequestHeader, response: &R::Response) -> Writer {
    let mut frame = Writer::default();
    wire::encode_response::<R>(&mut frame, header, response);
    frame
}

impl Session {
    pub fn new(realm: Arc<Realm>) -> Self {
        Self { realm, identity: None, phase: Phase::Choosing, next_renewal: Instant::default() }
    }

    pub fn principal(&self) -> Option<&Principal> {
        self.identity.as_ref().map(|(principal, _)| principal)
    }

    /// If not, an authenticated session has no more to say about any frame.
    pub fn expires(&self) -> bool {
        !matches!(self.phase, Phase::Serving { until: None })
    }

    pub fn on_frame(
        &mut self,
        now: Instant,
        frame: &Bytes,
        users: impl FnOnce() -> ScramUsers,
    ) -> Result<Step, Rejection> {
        if matches!(&self.phase, Phase::Exchanging(exchange) if exchange.is_bare) {
            let token = self.on_token(now, frame, &users())?;
            return Ok(Step::Reply([&(token.len() as i32).to_be_bytes()[..], token.as_bytes()].concat().into()));
        }
        let header = RequestHeader::peek(frame)?;
        match (&self.phase, header.api_key) {
            (Phase::Choosing, ApiVersionsRequest::KEY) => Ok(Step::Serve),
            (Phase::Choosing, SaslHandshakeRequest::KEY) => self.on_choice(header, frame),
            (Phase::Exchanging(_), SaslAuthenticateRequest::KEY) => self.on_authenticate(now, header, frame, &users()),
            (Phase::Serving { until: Some(_) }, SaslHandshakeRequest::KEY)
                if header.api_version > 0 && now >= self.next_renewal =>
            {
                self.next_renewal = now + RENEWAL_PAUSE;
                self.on_choice(header, frame)
            }
            (Phase::Serving { until: Some(until) }, _) if now > *until => Err(Cause::Expired.into()),
            (Phase::Serving { .. }, _) => Ok(Step::Serve),
            (Phase::Exchanging(_), SaslHandshakeRequest::KEY) => {
                wire::decode_request::<SaslHandshakeRequest>(frame)?;
                let response = SaslHandshakeResponse { error_code: ILLEGAL_SASL_STATE, mechanisms: Vec::new() };
                let farewell = reply_to::<SaslHandshakeRequest>(header, &response);
                Err(Rejection { cause: Cause::Premature(header.api_key), farewell })
            }
            (_, key) => Err(Cause::Premature(key).into()),
        }
    }

    fn on_choice(&mut self, header: RequestHeader, frame: &Bytes) -> Result<Step, Rejection> {
        let asked = wire::decode_request::<SaslHandshakeRequest>(frame)?.mechanism;
        let offered = || self.realm.config.mechanisms.keys().copied();
        let reply = |error_code| {
            let mechanisms = offered().map(|mechanism| mechanism.name().into()).collect();
            reply_to::<SaslHandshakeRequest>(header, &SaslHandshakeResponse { error_code, mechanisms })
        };
        let Some(mechanism) = offered().find(|mechanism| mechanism.name() == asked) else {
            return Err(Rejection { cause: Cause::Mechanism, farewell: reply(UNSUPPORTED_SASL_MECHANISM) });
        };
        let reply = reply(0);
        self.phase =
            Phase::Exchanging(Box::new(Exchange { mechanism, is_bare: header.api_version == 0, challenge: None }));
        Ok(Step::Reply(reply))
    }

    fn on_authenticate(
        &mut self,
        now: Instant,
        header: RequestHeader,
        frame: &Bytes,
        users: &ScramUsers,
    ) -> Result<Step, Rejection> {
        let request = wire::decode_request::<SaslAuthenticateRequest>(frame)?;
        let (outcome, mut response) =
            (self.on_token(now, &request.auth_bytes, users), SaslAuthenticateResponse::default());
        match outcome {
            Ok(token) => {
                (response.auth_bytes, response.error_message) = (token.into(), Some(String::new()));
                if let Phase::Serving { until: Some(until) } = self.phase {
                    response.session_lifetime_ms = (until - now).as_millis() as i64;
                }
                Ok(Step::Reply(reply_to::<SaslAuthenticateRequest>(header, &response)))
            }
            Err(cause) => {
                if let Cause::Denied(mechanism, denial) = &cause {
                    response.error_message = Some(denial.for_client(*mechanism, self.identity.is_some()));
                }
                response.error_code = SASL_AUTHENTICATION_FAILED;
                Err(Rejection { cause, farewell: reply_to::<SaslAuthenticateRequest>(header, &response) })
            }
        }
    }

    fn on_token(&mut self, now: Instant, token: &[u8], users: &ScramUsers) -> Result<String, Cause> {
        let Phase::Exchanging(exchange) = &mut self.phase else { unreachable!("tokens come only in an exchange") };
        let mechanism = exchange.mechanism;
        let denied = |denial| Cause::Denied(mechanism, denial);
        if let Some((_, first)) = self.identity.as_ref().filter(|(_, first)| *first != mechanism) {
            return Err(denied(Denial::OtherMechanism(*first)));
        }
        // A renewal comes in frames of the usual size.
        if token.len() > self.realm.config.frame_bytes_max {
            return Err(denied(Denial::Malformed("a token is larger than sasl.server.max.receive.size")));
        }
        let (user, answer) = exchange.advance(&self.realm, token, users).map_err(denied)?;
        if let Some(principal) = user.as_deref().map(Principal::user) {
            if let Some(first) = self.principal().filter(|first| **first != principal) {
                return Err(denied(Denial::OtherPrincipal(first.clone(), principal)));
            }
            self.identity = Some((principal, mechanism));
            self.phase = Phase::Serving { until: self.realm.config.mechanisms[&mechanism].map(|span| now + span) };
        }
        Ok(answer)
    }
}

impl Exchange {
    /// The user, once they are proved, and the answer to the token.
    fn advance(&mut self, realm: &Realm, token: &[u8], users: &ScramUsers) -> Result<(Option<String>, String), Denial> {
        match (Hash::of(self.mechanism), self.challenge.take()) {
            (None, _) => Ok((Some(plain::verify(token, &realm.config.plain_users)?.into()), String::new())),
            (Some(hash), None) => {
                let claim = Claim::parse(token)?;
                let credential = realm.initial.credential(users, hash, &claim.user);
                let (challenge, message) = claim.challenge(hash, credential, &random_text());
                self.challenge = Some(challenge);
                Ok((None, message))
            }
            (Some(_), Some(challenge)) => challenge.verify(token).map(|(user, message)| (Some(user), message)),
        }
    }
}
