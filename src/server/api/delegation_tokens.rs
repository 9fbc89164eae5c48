//! CreateDelegationToken, RenewDelegationToken, ExpireDelegationToken and DescribeDelegationToken.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::authorize::{CreateTokens, Describe, DescribeTokens};
use super::code::{self, Code};
use super::{Call, Handler};
use crate::cluster::controller::{ChangeTokenExpiry, ControllerError, CreateDelegationToken, TokenRefusal};
use crate::model::{Set, Timestamp};
use crate::protocol::wire::delegation_tokens::{
    CreateDelegationTokenRequest, CreateDelegationTokenResponse, DescribeDelegationTokenRequest,
    DescribeDelegationTokenResponse, DescribedDelegationToken, ExpireDelegationTokenRequest,
    ExpireDelegationTokenResponse, RenewDelegationTokenRequest, RenewDelegationTokenResponse, TokenPrincipal,
};
use crate::security::sasl::{DelegationToken, TokenSecret, digest_of, random_text};
use crate::security::{Principal, ResourceType};

const USER: &str = "User";
/// The limit on the names of a token's owner, requester and renewers together.
const NAMES_BYTES_MAX: usize = 4096;

/// A token's bearer must not get another token, or it could outlast the limit of its own.
fn check_allowed(call: &Call) -> Result<(), Code> {
    let principal = call.caller.principal();
    if principal.is_delegated() || *principal == Principal::anonymous() {
        return Err(code::DELEGATION_TOKEN_REQUEST_NOT_ALLOWED);
    }
    Ok(())
}

fn secret(call: &Call) -> Result<Arc<TokenSecret>, Code> {
    call.api.broker.security.sasl().token_secret.clone().ok_or(code::DELEGATION_TOKEN_AUTH_DISABLED)
}

/// These responses have no message, so the cause is logged.
fn failed(call: &Call, error: &ControllerError) -> Code {
    call.api
        .warnings
        .warn(&call.api.broker.host, format_args!("a request about a delegation token has failed: {error}"));
    code::of_controller(error)
}

fn millis(span: Duration) -> i64 {
    span.as_millis() as i64
}

/// The time `requested` milliseconds after `now`, but at most `limit` after it. A request of 0 or less means the limit.
fn after(now: Timestamp, requested: i64, limit: Duration) -> Timestamp {
    Timestamp(now.0.saturating_add(if requested > 0 { requested.min(millis(limit)) } else { millis(limit) }))
}

impl Handler for CreateDelegationTokenRequest {
    async fn handle(self, call: &mut Call) -> CreateDelegationTokenResponse {
        let requester = call.caller.principal().name().to_owned();
        let owner = match self.owner_principal_name.clone().filter(|name| !name.is_empty()) {
            Some(principal_name) => {
                TokenPrincipal { principal_type: self.owner_principal_type.clone().unwrap_or_default(), principal_name }
            }
            None => user(&requester),
        };
        let response = match create(call, &owner, self).await {
            Ok((token, hmac)) => CreateDelegationTokenResponse {
                issue_timestamp_ms: token.issued_at.0,
                expiry_timestamp_ms: token.expires_at.0,
                max_timestamp_ms: token.max_expires_at.0,
                token_id: token.id,
                hmac,
                ..Default::default()
            },
            Err(error_code) => CreateDelegationTokenResponse {
                error_code,
                issue_timestamp_ms: -1,
                expiry_timestamp_ms: -1,
                max_timestamp_ms: -1,
                ..Default::default()
            },
        };
        CreateDelegationTokenResponse {
            principal_type: owner.principal_type,
            principal_name: owner.principal_name,
            token_requester_principal_type: USER.into(),
            token_requester_principal_name: requester,
            ..response
        }
    }
}

fn user(name: &str) -> TokenPrincipal {
    TokenPrincipal { principal_type: USER.into(), principal_name: name.into() }
}

async fn create(
    call: &Call,
    owner: &TokenPrincipal,
    request: CreateDelegationTokenRequest,
) -> Result<(DelegationToken, Bytes), Code> {
    check_allowed(call)?;
    let (broker, requester) = (&call.api.broker, call.caller.principal().name());
    if *owner != user(requester) {
        call.authorize(
            CreateTokens,
            ResourceType::User,
            &format!("{}:{}", owner.principal_type, owner.principal_name),
        )?;
    }
    let principals = || request.renewers.iter().chain([owner]);
    if principals().any(|principal| principal.principal_type != USER) {
        return Err(code::INVALID_PRINCIPAL_TYPE);
    }
    if requester.len() + principals().map(|it| size_of::<String>() + it.principal_name.len()).sum::<usize>()
        > NAMES_BYTES_MAX
    {
        return Err(code::INVALID_REQUEST);
    }
    let (config, now, id) = (&broker.config.sasl.delegation_tokens, broker.host.wall_time(), random_text());
    let (hmac, max_expires_at) = (secret(call)?.hmac(&id), after(now, request.max_lifetime_ms, config.max_lifetime));
    let token = DelegationToken {
        id,
        digest: digest_of(hmac.bytes()),
        owner: owner.principal_name.clone(),
        requester: requester.into(),
        renewers: request.renewers.into_iter().map(|renewer| renewer.principal_name).collect(),
        issued_at: now,
        expires_at: after(now, 0, config.renewal_period).min(max_expires_at),
        max_expires_at,
    };
    let remove_before = Timestamp(now.0.saturating_sub(millis(config.expiry_check_interval)));
    let creation =
        broker.controller.create_delegation_token(CreateDelegationToken { token: token.clone(), remove_before });
    creation.await.map_err(|error| failed(call, &error))?;
    Ok((token, Bytes::copy_from_slice(hmac.bytes())))
}

/// Returns the error code, and the new expiry.
async fn change_expiry(call: &Call, hmac: &[u8], expiry: impl FnOnce(Timestamp) -> Timestamp) -> (Code, i64) {
    let changed = async {
        check_allowed(call).and_then(|()| secret(call))?;
        let (broker, user) = (&call.api.broker, call.caller.principal().name().into());
        let now = broker.host.wall_time();
        let change = ChangeTokenExpiry { digest: digest_of(hmac), user, now, expires_at: expiry(now) };
        let decided = broker.controller.change_token_expiry(change).await.map_err(|error| failed(call, &error))?;
        decided.map_err(|refusal| match refusal {
            TokenRefusal::NotFound => code::DELEGATION_TOKEN_NOT_FOUND,
            TokenRefusal::NotManager => code::DELEGATION_TOKEN_OWNER_MISMATCH,
            TokenRefusal::Expired => code::DELEGATION_TOKEN_EXPIRED,
        })
    };
    changed.await.map_or_else(|code| (code, -1), |expiry| (code::NONE, expiry.0))
}

impl Handler for RenewDelegationTokenRequest {
    async fn handle(self, call: &mut Call) -> RenewDelegationTokenResponse {
        let limit = call.api.broker.config.sasl.delegation_tokens.renewal_period;
        let (error_code, expiry_timestamp_ms) =
            change_expiry(call, &self.hmac, |now| after(now, self.renew_period_ms, limit)).await;
        RenewDelegationTokenResponse { error_code, expiry_timestamp_ms, ..Default::default() }
    }
}

impl Handler for ExpireDelegationTokenRequest {
    async fn handle(self, call: &mut Call) -> ExpireDelegationTokenResponse {
        let expiry = |now: Timestamp| Timestamp(now.0.saturating_add(self.expiry_time_period_ms));
        let (error_code, expiry_timestamp_ms) = change_expiry(call, &self.hmac, expiry).await;
        ExpireDelegationTokenResponse { error_code, expiry_timestamp_ms, ..Default::default() }
    }
}

impl Handler for DescribeDelegationTokenRequest {
    async fn handle(self, call: &mut Call) -> DescribeDelegationTokenResponse {
        let secret = match check_allowed(call).and_then(|()| secret(call)) {
            Ok(secret) => secret,
            Err(error_code) => return DescribeDelegationTokenResponse { error_code, ..Default::default() },
        };
        let users = |owners: Vec<TokenPrincipal>| {
            Set::from_iter(owners.into_iter().filter(|it| it.principal_type == USER).map(|it| it.principal_name))
        };
        let (image, wanted, mut tokens) = (call.api.broker.image(), self.owners.map(users), Vec::new());
        for token in image.scram_users().tokens.iter() {
            if wanted.as_ref().is_none_or(|wanted| token.managers().any(|name| wanted.contains(name)))
                && may_see(call, token)
            {
                tokens.push(describe(token, &secret));
            }
            call.api.broker.host.yield_if_due().await;
        }
        DescribeDelegationTokenResponse { tokens, ..Default::default() }
    }
}

/// The response has the token's password. Without an authorizer everyone may see it, as in Kafka.
fn may_see(call: &Call, token: &DelegationToken) -> bool {
    token.is_managed_by(call.caller.principal().name())
        || call.is_authorized(Describe, ResourceType::DelegationToken, &token.id)
        || call.is_authorized(DescribeTokens, ResourceType::User, Principal::user(&token.owner).as_str())
}

fn describe(token: &DelegationToken, secret: &TokenSecret) -> DescribedDelegationToken {
    DescribedDelegationToken {
        principal_type: USER.into(),
        principal_name: token.owner.clone(),
        token_requester_principal_type: USER.into(),
        token_requester_principal_name: token.requester.clone(),
        issue_timestamp: token.issued_at.0,
        expiry_timestamp: token.expires_at.0,
        max_timestamp: token.max_expires_at.0,
        token_id: token.id.clone(),
        hmac: Bytes::copy_from_slice(secret.hmac(&token.id).bytes()),
        renewers: token.renewers.iter().map(|name| user(name)).collect(),
    }
}
