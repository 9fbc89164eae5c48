//! Raft messages in our own encoding, and the validation that keeps a malformed one from panicking the Raft library.

use bytes::Bytes;
use raft::eraftpb::{self, MessageType};

use super::Membership;
use super::format::{NUMBER_MAX, RaftEntry, Snapshot, can_follow};
use crate::protocol::wire::message;

/// A snapshot is sent in chunks of this size, so that other messages can pass between them.
const CHUNK_BYTES: usize = 256 << 10;
const SNAPSHOT_BYTES_MAX: u64 = 1 << 30;
const CONTEXT_BYTES_MAX: usize = 32;

/// A message's kind is its index here. The library's other kinds are never sent.
const KINDS: [MessageType; 10] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgSnapshot,
    MessageType::MsgTimeoutNow,
];

message! {
    /// The sender is known from the connection.
    pub struct Message {
        kind: i8,
        to: u64,
        term: u64,
        index: u64,
        log_term: u64,
        commit: u64,
        commit_term: u64,
        reject: bool,
        reject_hint: u64,
        context: Bytes,
        entries: Vec<RaftEntry>,
        /// A chunk of the snapshot that ends at `index` and `log_term`.
        chunk: SnapshotChunk [..] tag 0,
    }

    pub struct SnapshotChunk {
        membership: Membership,
        total: u64,
        at: u64,
        data: Bytes,
    }
}

impl From<eraftpb::Message> for Message {
    fn from(theirs: eraftpb::Message) -> Self {
        let eraftpb::Message { to, term, index, log_term, commit, commit_term, reject, reject_hint, .. } = theirs;
        let kind = KINDS.iter().position(|&kind| kind == theirs.msg_type).expect("only a leader is asked to act") as i8;
        if theirs.has_snapshot() {
            let Snapshot { index, term: log_term, membership, data } = theirs.get_snapshot().into();
            let chunk = SnapshotChunk { membership, total: data.len() as u64, at: 0, data };
            return Self { kind, to, term, index, log_term, chunk, ..Self::default() };
        }
        let (entries, context, chunk) =
            (theirs.entries.iter().map(Into::into).collect(), theirs.context, <_>::default());
        Self { kind, to, term, index, log_term, commit, commit_term, reject, reject_hint, context, entries, chunk }
    }
}

impl Message {
    pub(super) fn message_type(&self) -> Option<MessageType> {
        KINDS.get(usize::try_from(self.kind).ok()?).copied()
    }

    pub fn is_snapshot(&self) -> bool {
        self.message_type() == Some(MessageType::MsgSnapshot)
    }

    pub fn expects_response(&self) -> bool {
        matches!(self.message_type(), Some(MessageType::MsgAppend | MessageType::MsgHeartbeat))
    }

    /// Whether a correct member could have sent it, whatever the state of sender and receiver.
    pub(super) fn is_valid(&self) -> bool {
        let numbers = [self.term, self.index, self.log_term, self.commit, self.commit_term, self.reject_hint];
        let is_plausible = self.term != 0
            && numbers.iter().all(|&number| number < NUMBER_MAX)
            && self.context.len() <= CONTEXT_BYTES_MAX;
        let follows_an_entry = || self.index != 0 && (1..=self.term).contains(&self.log_term);
        is_plausible
            && match self.message_type() {
                Some(MessageType::MsgAppend) => follows_an_entry() && self.has_valid_entries(),
                Some(MessageType::MsgSnapshot) => {
                    follows_an_entry() && self.chunk.membership.is_valid() && self.chunk.total <= SNAPSHOT_BYTES_MAX
                }
                other => other.is_some() && self.entries.is_empty(),
            }
    }

    fn has_valid_entries(&self) -> bool {
        can_follow(&self.entries, self.index, self.log_term..=self.term)
    }

    /// The message must be valid, and any snapshot in it fully assembled.
    pub(super) fn into_raft(self, from: u64) -> eraftpb::Message {
        let Self { to, term, index, log_term, commit, commit_term, reject, reject_hint, .. } = self;
        let msg_type = self.message_type().expect("the message is valid");
        let mut theirs = eraftpb::Message { msg_type, from, to, term, index, log_term, commit, ..<_>::default() };
        (theirs.commit_term, theirs.reject, theirs.reject_hint) = (commit_term, reject, reject_hint);
        (theirs.entries, theirs.context) = (self.entries.iter().map(Into::into).collect(), self.context);
        if msg_type == MessageType::MsgSnapshot {
            let SnapshotChunk { membership, data, .. } = self.chunk;
            theirs.set_snapshot((&Snapshot { term: log_term, index, membership, data }).into());
        }
        theirs
    }

    pub fn into_chunks(self) -> SnapshotChunks {
        SnapshotChunks(Some(self))
    }
}

/// The unsent remainder of a snapshot.
#[derive(Default)]
pub struct SnapshotChunks(Option<Message>);

impl SnapshotChunks {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl Iterator for SnapshotChunks {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        let Some(rest) = self.0.as_mut().filter(|rest| rest.chunk.data.len() > CHUNK_BYTES) else {
            return self.0.take();
        };
        let mut next = rest.clone();
        next.chunk.data = rest.chunk.data.split_to(CHUNK_BYTES);
        rest.chunk.at += CHUNK_BYTES as u64;
        Some(next)
    }
}

/// Reassembles the one snapshot that a member is receiving.
#[derive(Default)]
pub(super) struct SnapshotAssembler {
    /// The sender's term, and the snapshot's index and length.
    of: (u64, u64, u64),
    data: Vec<u8>,
}

impl SnapshotAssembler {
    /// Returns the whole message if this chunk completes it. After a gap, the leader will start over.
    pub fn add(&mut self, mut message: Message) -> Option<Message> {
        let (chunk, of) = (&message.chunk, (message.term, message.index, message.chunk.total));
        if chunk.at == 0 {
            *self = Self { of, data: Vec::new() };
        }
        if (of, chunk.at) != (self.of, self.data.len() as u64) || chunk.at + chunk.data.len() as u64 > chunk.total {
            return None;
        }
        self.data.extend_from_slice(&chunk.data);
        (self.data.len() as u64 == chunk.total).then(|| {
            message.chunk.data = std::mem::take(self).data.into();
            message
        })
    }
}
