//! Creates, renews and expires delegation tokens (Kafka's DelegationTokenControlManager). The sender has authorized the
//! request, and gives the times, because the controller has no wall clock.

use bytes::Bytes;

use super::command::Command;
use super::{Controller, ControllerError, MetadataDelta};
use crate::cluster::metadata::Record;
use crate::host::Instant;
use crate::model::Timestamp;
use crate::protocol::wire::{choice, message};
use crate::security::sasl::{DelegationToken, TokenChange};

pub(super) const PEER_VERSION: i16 = 2;
/// The limit on tokens. Each takes about 1 KB of memory on every node.
const TOKENS_MAX: usize = 100_000;
/// The limit for one owner, so that no user can take them all.
const OWNED_MAX: usize = TOKENS_MAX / 10;
/// How many expired tokens one creation removes.
const REMOVED_MAX: usize = 100;

message! {
    pub struct CreateDelegationToken {
        token: DelegationToken,
        /// Tokens that expired before this time may be removed.
        remove_before: Timestamp,
    }

    /// Moves a token's expiry, but not beyond its limit. A time before `now` removes the token.
    pub struct ChangeTokenExpiry {
        digest: Bytes,
        user: String,
        now: Timestamp,
        expires_at: Timestamp,
    }
}

choice! {
    pub enum TokenRefusal {
        NotFound = 0,
        NotManager = 1,
        Expired = 2,
    }
}

impl Command for CreateDelegationToken {
    type Reply = ();

    fn decide(self, controller: &mut Controller, _: Instant, delta: &mut MetadataDelta) -> Result<(), ControllerError> {
        let tokens = &delta.image().scram_users().tokens;
        let expired = Vec::from_iter(tokens.expired_before(self.remove_before).take(REMOVED_MAX).cloned());
        if expired.is_empty() && (tokens.iter().len() >= TOKENS_MAX || tokens.count_of(&self.token.owner) >= OWNED_MAX)
        {
            let problem = format!("a cluster has at most {TOKENS_MAX} delegation tokens, and one owner {OWNED_MAX}");
            return Err(ControllerError::Policy(problem));
        }
        controller.require_peer_version(delta, PEER_VERSION)?;
        let changes = expired.into_iter().map(TokenChange::Removed).chain([TokenChange::Set(self.token)]);
        changes.for_each(|change| delta.push(Record::DelegationToken(change)));
        Ok(())
    }
}

impl Command for ChangeTokenExpiry {
    /// The new expiry.
    type Reply = Result<Timestamp, TokenRefusal>;

    fn decide(self, _: &mut Controller, _: Instant, delta: &mut MetadataDelta) -> Result<Self::Reply, ControllerError> {
        let (change, expires_at) = match delta.image().scram_users().tokens.with_digest(&self.digest) {
            None => return Ok(Err(TokenRefusal::NotFound)),
            Some(token) if !token.is_managed_by(&self.user) => return Ok(Err(TokenRefusal::NotManager)),
            Some(token) if self.expires_at < self.now => (TokenChange::Removed(token.id.clone()), self.now),
            Some(token) if token.expires_at < self.now => return Ok(Err(TokenRefusal::Expired)),
            Some(token) => {
                let expires_at = self.expires_at.min(token.max_expires_at);
                (TokenChange::Set(DelegationToken { expires_at, ..token.clone() }), expires_at)
            }
        };
        delta.push(Record::DelegationToken(change));
        Ok(Ok(expires_at))
    }
}
