//! A member of a classic group, and the vote on a protocol.

use bytes::Bytes;

use crate::coordinator::group::operation::MemoryAccount;
use crate::coordinator::group::{ClientInfo, Deferred, GroupError, GroupOp};
use crate::coordinator::runtime::{ReplySender, reply_channel};
use crate::host::{Charge, Instant};
use crate::protocol::wire::group::join_group::{
    JoinGroupRequest, JoinGroupRequestProtocol as Protocol, JoinGroupResponse,
};
use crate::protocol::wire::group::records::GroupMember;
use crate::protocol::wire::group::sync_group::SyncGroupResponse;
use crate::protocol::wire::millis;

/// The memory charged for a member, and for each of its protocols, besides their strings and bytes.
pub(super) const MEMBER_BYTES: usize = 512;
const PROTOCOL_BYTES: usize = 96;

type Waiting<T> = Option<ReplySender<Result<T, GroupError>>>;

pub struct ClassicMember {
    /// The assignment is that of the last logged generation.
    pub stored: GroupMember,
    /// In order of preference, and never empty. A load restores only the selected protocol.
    pub protocols: Vec<Protocol>,
    session_end: Instant,
    /// The SyncGroup deadline. Heartbeats do not keep a member that never fetches its assignment.
    pub(super) sync_by: Option<Instant>,
    joining: Waiting<JoinGroupResponse>,
    syncing: Waiting<SyncGroupResponse>,
    memory: Charge,
}

impl ClassicMember {
    pub(super) fn new(
        account: &MemoryAccount,
        member_id: String,
        client: ClientInfo,
        request: JoinGroupRequest,
    ) -> Self {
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

    pub(super) fn replayed(account: &MemoryAccount, mut stored: GroupMember, protocol: Option<&str>) -> Self {
        // Copy, because slices would keep the whole record alive even after the other members have left.
        stored.subscription = Bytes::copy_from_slice(&stored.subscription);
        stored.assignment = Bytes::copy_from_slice(&stored.assignment);
        let protocols =
            vec![Protocol { name: protocol.unwrap_or_default().into(), metadata: stored.subscription.clone() }];
        let (session_end, memory) = (Instant::default(), account.charge(0));
        let mut member = Self { stored, protocols, session_end, sync_by: None, joining: None, syncing: None, memory };
        member.recharge(account);
        member
    }

    pub(super) fn with_stored(mut self, account: &MemoryAccount, stored: GroupMember) -> Self {
        self.stored = stored;
        self.recharge(account);
        self
    }

    pub(super) fn update(&mut self, account: &MemoryAccount, request: JoinGroupRequest) {
        self.stored.session_timeout = request.session_timeout_ms;
        self.stored.rebalance_timeout = request.rebalance_timeout_ms;
        self.set_protocols(account, request.protocols);
    }

    pub(super) fn set_protocols(&mut self, account: &MemoryAccount, protocols: Vec<Protocol>) {
        self.protocols = protocols;
        self.stored.subscription = Bytes::new();
        self.recharge(account);
    }

    fn recharge(&mut self, account: &MemoryAccount) {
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

    pub(super) fn renew_session(&mut self, op: &mut GroupOp<'_>) {
        self.session_end = op.deadline(millis(self.stored.session_timeout));
    }

    /// `None` while the member waits for a response, because it cannot send heartbeats then.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let is_waiting = self.joining.is_some() || self.syncing.is_some();
        (!is_waiting).then(|| self.sync_by.map_or(self.session_end, |sync_by| sync_by.min(self.session_end)))
    }

    pub(super) fn has_joined(&self) -> bool {
        self.joining.is_some()
    }

    /// An earlier waiting request fails with REBALANCE_IN_PROGRESS, so that the client retries.
    pub(super) fn await_join(&mut self, op: &mut GroupOp<'_>) -> Deferred<JoinGroupResponse> {
        self.fail_waiting(op, &GroupError::Rebalancing);
        let (sender, future) = reply_channel();
        self.joining = Some(sender);
        future
    }

    pub(super) fn await_sync(&mut self, op: &mut GroupOp<'_>) -> Deferred<SyncGroupResponse> {
        self.fail_waiting(op, &GroupError::Rebalancing);
        let (sender, future) = reply_channel();
        self.syncing = Some(sender);
        future
    }

    pub(super) fn respond_to_join(&mut self, op: &mut GroupOp<'_>, reply: Result<JoinGroupResponse, GroupError>) {
        if let Some(sender) = self.joining.take() {
            op.inner.reply(sender, reply);
            self.renew_session(op);
        }
    }

    pub(super) fn respond_to_sync(&mut self, op: &mut GroupOp<'_>, reply: Result<SyncGroupResponse, GroupError>) {
        if let Some(sender) = self.syncing.take() {
            op.inner.reply(sender, reply);
            self.renew_session(op);
        }
    }

    pub(super) fn fail_waiting(&mut self, op: &mut GroupOp<'_>, error: &GroupError) {
        self.respond_to_join(op, Err(error.clone()));
        self.respond_to_sync(op, Err(error.clone()));
    }
}

pub(super) fn protocol_bytes(protocols: &[Protocol]) -> usize {
    protocols.iter().map(|protocol| PROTOCOL_BYTES + protocol.name.len() + protocol.metadata.len()).sum()
}

pub fn metadata_for(protocols: &[Protocol], name: Option<&str>) -> Bytes {
    let found = protocols.iter().find(|protocol| Some(protocol.name.as_str()) == name);
    found.map(|protocol| protocol.metadata.clone()).unwrap_or_default()
}

/// The protocol names in `offered` that all of `others` support too.
fn common<'a, 'b>(offered: &'a [Protocol], others: impl IntoIterator<Item = &'b [Protocol]>) -> Vec<&'a str> {
    let mut names: Vec<_> = offered.iter().map(|protocol| protocol.name.as_str()).collect();
    others.into_iter().for_each(|other| names.retain(|name| other.iter().any(|protocol| protocol.name == *name)));
    names
}

pub fn shares_a_protocol<'a>(offered: &[Protocol], others: impl IntoIterator<Item = &'a [Protocol]>) -> bool {
    !common(offered, others).is_empty()
}

/// Each member votes for its first choice among the protocols that all support. The first member's order breaks a tie.
pub fn elect_protocol(offers: Vec<&[Protocol]>) -> Option<String> {
    let candidates = common(offers.first()?, offers.iter().copied());
    let mut votes = vec![0; candidates.len()];
    for offered in &offers {
        votes[offered.iter().find_map(|protocol| candidates.iter().position(|name| *name == protocol.name))?] += 1;
    }
    candidates.into_iter().zip(votes).rev().max_by_key(|(_, votes)| *votes).map(|(name, _)| name.into())
}
