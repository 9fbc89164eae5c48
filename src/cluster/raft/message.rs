//! Raft's messages in our own encoding, and the checks without which a malformed one would make the crate panic.

use bytes::Bytes;
use raft::eraftpb::{self, MessageType};

use super::Roster;
use super::format::{Entry, NUMBER_MAX, Snapshot, can_follow};
use crate::protocol::wire::message;

/// A snapshot travels in pieces of this size, between which other messages pass.
const PIECE_BYTES: usize = 256 << 10;
const SNAPSHOT_BYTES_MAX: u64 = 1 << 30;
const CONTEXT_BYTES_MAX: usize = 32;

/// A message's kind is its place here. The crate's other kinds never travel.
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
    /// Its connection tells whom it is from.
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
        entries: Vec<Entry>,
        /// Of the snapshot that ends at `index` and `log_term`.
        piece: Piece [..] tag 0,
    }

    pub struct Piece {
        roster: Roster,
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
            let Snapshot { index, term: log_term, roster, data, .. } = theirs.get_snapshot().into();
            let piece = Piece { roster, total: data.len() as u64, at: 0, data };
            return Self { kind, to, term, index, log_term, piece, ..Self::default() };
        }
        let (entries, context, piece) =
            (theirs.entries.iter().map(Into::into).collect(), theirs.context, <_>::default());
        Self { kind, to, term, index, log_term, commit, commit_term, reject, reject_hint, context, entries, piece }
    }
}

impl Message {
    pub(super) fn message_type(&self) -> Option<MessageType> {
        KINDS.get(usize::try_from(self.kind).ok()?).copied()
    }

    pub fn is_snapshot(&self) -> bool {
        self.message_type() == Some(MessageType::MsgSnapshot)
    }

    pub fn expects_answer(&self) -> bool {
        matches!(self.message_type(), Some(MessageType::MsgAppend | MessageType::MsgHeartbeat))
    }

    /// Whether a member could have sent it, whatever the state of either.
    pub(super) fn is_sound(&self) -> bool {
        let numbers = [self.term, self.index, self.log_term, self.commit, self.commit_term, self.reject_hint];
        let is_plausible = self.term != 0
            && numbers.iter().all(|&number| number < NUMBER_MAX)
            && self.context.len() <= CONTEXT_BYTES_MAX;
        let follows_an_entry = || self.index != 0 && (1..=self.term).contains(&self.log_term);
        is_plausible
            && match self.message_type() {
                Some(MessageType::MsgAppend) => follows_an_entry() && self.has_sound_entries(),
                Some(MessageType::MsgSnapshot) => {
                    follows_an_entry() && self.piece.roster.is_sound() && self.piece.total <= SNAPSHOT_BYTES_MAX
                }
                other => other.is_some() && self.entries.is_empty(),
            }
    }

    fn has_sound_entries(&self) -> bool {
        can_follow(&self.entries, self.index, self.log_term..=self.term)
    }

    /// For a sound message, which has all of its snapshot if it has one.
    pub(super) fn into_raft(self, from: u64) -> eraftpb::Message {
        let Self { to, term, index, log_term, commit, commit_term, reject, reject_hint, .. } = self;
        let msg_type = self.message_type().expect("it is sound");
        let mut theirs = eraftpb::Message { msg_type, from, to, term, index, log_term, commit, ..<_>::default() };
        (theirs.commit_term, theirs.reject, theirs.reject_hint) = (commit_term, reject, reject_hint);
        (theirs.entries, theirs.context) = (self.entries.iter().map(Into::into).collect(), self.context);
        if msg_type == MessageType::MsgSnapshot {
            let Piece { roster, data, .. } = self.piece;
            theirs.set_snapshot((&Snapshot { term: log_term, index, roster, data, ..Snapshot::default() }).into());
        }
        theirs
    }

    pub fn into_pieces(self) -> Pieces {
        Pieces(Some(self))
    }
}

/// What is left to send of a snapshot.
#[derive(Default)]
pub struct Pieces(Option<Message>);

impl Pieces {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl Iterator for Pieces {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        let Some(rest) = self.0.as_mut().filter(|rest| rest.piece.data.len() > PIECE_BYTES) else {
            return self.0.take();
        };
        let mut next = rest.clone();
        next.piece.data = rest.piece.data.split_to(PIECE_BYTES);
        rest.piece.at += PIECE_BYTES as u64;
        Some(next)
    }
}

/// The one snapshot that a member is receiving.
#[derive(Default)]
pub(super) struct Assembly {
    /// The sender's term, and the snapshot's index and length.
    of: (u64, u64, u64),
    data: Vec<u8>,
}

impl Assembly {
    /// The whole message, if this piece completes it. After a gap the leader will start again.
    pub fn add(&mut self, mut message: Message) -> Option<Message> {
        let (piece, of) = (&message.piece, (message.term, message.index, message.piece.total));
        if piece.at == 0 {
            *self = Self { of, data: Vec::new() };
        }
        if (of, piece.at) != (self.of, self.data.len() as u64) || piece.at + piece.data.len() as u64 > piece.total {
            return None;
        }
        self.data.extend_from_slice(&piece.data);
        (self.data.len() as u64 == piece.total).then(|| {
            message.piece.data = std::mem::take(self).data.into();
            message
        })
    }
}
