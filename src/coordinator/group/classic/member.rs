//! A member of a classic group, and the vote on a protocol.

use bytes::Bytes;

use crate::coordinator::group::step::Account;
use crate::coordinator::group::{Client, Deferred, Refusal, Step};
use crate::coordinator::runtime::{Promise, promise};
use crate::host::{Charge, Instant};
use crate::protocol::wire::group::join_group::{
    JoinGroupRequest, JoinGroupRequestProtocol as Protocol, JoinGroupResponse,
};
use crate::protocol::wire::group::records::GroupMember;
use crate::protocol::wire::group::sync_group::SyncGroupResponse;
use crate::protocol::wire::millis;

/// What a member, and each protocol that it offers, costs beyond its strings and bytes.
pub(super) const MEMBER_BYTES: usize = 512;
const PROTOCOL_BYTES: usize = 96;

type Waiting<T> = Option<Promise<Result<T, Refusal>>>;

pub struct Member {
    /// The assignment is that of the last logged generation.
    pub stored: GroupMember,
    /// In the order of its preference, and never empty. A load brings back only the one that was chosen.
    pub protocols: Vec<Protocol>,
    session_end: Instant,
    /// Heartbeats do not keep a member that never collects its assignment.
    pub(super) sync_by: Option<Instant>,
    joining: Waiting<JoinGroupResponse>,
    syncing: Waiting<SyncGroupResponse>,
    memory: Charge,
}

impl Member {
    pub(super) fn new(account: &Account, member_id: String, client: Client, request: JoinGroupRequest) -> Self {
        let stored = GroupMember {
            member_id,
            group_instance_id: request.group_instance_id.clone(),
            client_id: client.id,
            client_host: client.host,
            ..Default::default()
        };
        let mut member = Self::replayed(account, stored, None);
        member.update(account, request);
        member
    }

    pub(super) fn replayed(account: &Account, mut stored: GroupMember, protocol: Option<&str>) -> Self {
        // Slices would keep the whole record, also after the other members have left.
        stored.subscription = Bytes::copy_from_slice(&stored.subscription);
        stored.assignment = Bytes::copy_from_slice(&stored.assignment);
        let protocols =
            vec![Protocol { name: protocol.unwrap_or_default().into(), metadata: stored.subscription.clone() }];
        let (session_end, memory) = (Instant::default(), account.charge(0));
        let mut member = Self { stored, protocols, session_end, sync_by: None, joining: None, syncing: None, memory };
        member.weigh(account);
        member
    }

    pub(super) fn with_stored(mut self, account: &Account, stored: GroupMember) -> Self {
        self.stored = stored;
        self.weigh(account);
        self
    }

    pub(super) fn update(&mut self, account: &Account, request: JoinGroupRequest) {
        self.stored.session_timeout = request.session_timeout_ms;
        self.stored.rebalance_timeout = request.rebalance_timeout_ms;
        self.offer(account, request.protocols);
    }

    pub(super) fn offer(&mut self, account: &Account, protocols: Vec<Protocol>) {
        self.protocols = protocols;
        self.stored.subscription = Bytes::new();
        self.weigh(account);
    }

    fn weigh(&mut self, account: &Account) {
        let bytes =
            MEMBER_BYTES + 2 * self.names_bytes() + protocol_bytes(&self.protocols) + self.stored.assignment.len();
        self.memory = account.charge(bytes);
    }

    pub(super) fn names_bytes(&self) -> usize {
        let GroupMember { member_id, group_instance_id, client_id, client_host, .. } = &self.stored;
        member_id.len() + group_instance_id.as_ref().map_or(0, String::len) + client_id.len() + client_host.len()
    }

    pub(super) fn snapshot(&self, protocol: Option<&str>) -> GroupMember {
        GroupMember { subscription: metadata_for(&self.protocols, protocol), ..self.stored.clone() }
    }

    pub(super) fn renew_session(&mut self, step: &mut Step<'_>) {
        self.session_end = step.deadline(millis(self.stored.session_timeout));
    }

    /// A member cannot send heartbeats while it waits for a reply.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let is_waiting = self.joining.is_some() || self.syncing.is_some();
        (!is_waiting).then(|| self.sync_by.map_or(self.session_end, |sync_by| sync_by.min(self.session_end)))
    }

    pub(super) fn has_joined(&self) -> bool {
        self.joining.is_some()
    }

    /// A request that this one replaces is told to try again.
    pub(super) fn await_join(&mut self, step: &mut Step<'_>) -> Deferred<JoinGroupResponse> {
        self.dismiss(step, &Refusal::Rebalancing);
        let (promise, later) = promise();
        self.joining = Some(promise);
        later
    }

    pub(super) fn await_sync(&mut self, step: &mut Step<'_>) -> Deferred<SyncGroupResponse> {
        self.dismiss(step, &Refusal::Rebalancing);
        let (promise, later) = promise();
        self.syncing = Some(promise);
        later
    }

    pub(super) fn answer_join(&mut self, step: &mut Step<'_>, reply: Result<JoinGroupResponse, Refusal>) {
        if let Some(promise) = self.joining.take() {
            step.turn.reply(promise, reply);
            self.renew_session(step);
        }
    }

    pub(super) fn answer_sync(&mut self, step: &mut Step<'_>, reply: Result<SyncGroupResponse, Refusal>) {
        if let Some(promise) = self.syncing.take() {
            step.turn.reply(promise, reply);
            self.renew_session(step);
        }
    }

    pub(super) fn dismiss(&mut self, step: &mut Step<'_>, refusal: &Refusal) {
        self.answer_join(step, Err(refusal.clone()));
        self.answer_sync(step, Err(refusal.clone()));
    }
}

pub(super) fn protocol_bytes(protocols: &[Protocol]) -> usize {
    protocols.iter().map(|protocol| PROTOCOL_BYTES + protocol.name.len() + protocol.metadata.len()).sum()
}

pub fn metadata_for(protocols: &[Protocol], name: Option<&str>) -> Bytes {
    let found = protocols.iter().find(|protocol| Some(protocol.name.as_str()) == name);
    found.map(|protocol| protocol.metadata.clone()).unwrap_or_default()
}

/// The names in `offer` that all of `others` offer too.
fn common<'a, 'b>(offer: &'a [Protocol], others: impl IntoIterator<Item = &'b [Protocol]>) -> Vec<&'a str> {
    let mut names: Vec<_> = offer.iter().map(|protocol| protocol.name.as_str()).collect();
    others.into_iter().for_each(|other| names.retain(|name| other.iter().any(|protocol| protocol.name == *name)));
    names
}

pub fn shares_a_protocol<'a>(offer: &[Protocol], others: impl IntoIterator<Item = &'a [Protocol]>) -> bool {
    !common(offer, others).is_empty()
}

/// Each member votes for its favourite among the protocols that all offer. The first member's order settles a tie.
pub fn elect_protocol(offers: Vec<&[Protocol]>) -> Option<String> {
    let candidates = common(offers.first()?, offers.iter().copied());
    let mut votes = vec![0; candidates.len()];
    for offer in &offers {
        votes[offer.iter().find_map(|protocol| candidates.iter().position(|name| *name == protocol.name))?] += 1;
    }
    candidates.into_iter().zip(votes).rev().max_by_key(|(_, votes)| *votes).map(|(name, _)| name.into())
}
