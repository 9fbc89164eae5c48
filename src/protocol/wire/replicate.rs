//! What a leader and a follower say to each other. `docs/replication.md` describes the exchange.
//!
//! A greeting turns a connection into a stream of pushes one way and of reports the other, which answer nothing in
//! particular. Each partition is a *feed*, which has a number on its connection.

use std::marker::PhantomData;
use std::ops::RangeInclusive;

use bytes::Bytes;
use smallvec::SmallVec;

use super::{DecodeError, Reader, Request, Wire, Writer, message};
use crate::model::{BrokerId, Incarnation, LeaderEpoch, Offset, PartitionId, Uuid};

/// The message that a connection between brokers carries once it has been greeted.
pub trait Conversation: Request {
    const GREETING_KEY: i16;
    const NAME: &str;
}

impl Conversation for Push {
    const GREETING_KEY: i16 = 10_010;
    const NAME: &str = "replication";
}

/// The greeting that opens a conversation of `C`.
pub struct Opener<C>(pub Greeting, pub PhantomData<C>);

impl<C> Wire for Opener<C> {
    fn blank() -> Self {
        Self(Greeting::blank(), PhantomData)
    }

    fn encode(&self, writer: &mut Writer) {
        self.0.encode(writer);
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self(Greeting::decode(reader)?, PhantomData))
    }
}

impl<C: Conversation> Request for Opener<C> {
    const KEY: i16 = C::GREETING_KEY;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = Welcome;
}

/// Its version is the one that the greeting has settled.
impl Request for Push {
    const KEY: i16 = 10_011;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = Report;
}

/// Stands for no offset.
pub const NOWHERE: Offset = Offset(-1);
/// The epoch of a log that has had no batch.
pub const NO_EPOCH: LeaderEpoch = LeaderEpoch(-1);

message! {
    pub struct Greeting {
        cluster: Uuid,
        from: BrokerId,
        incarnation: Incarnation,
        to: BrokerId,
        min_version: i16,
        max_version: i16,
    }

    pub struct Welcome {
        refusal: Option<String>,
        incarnation: Incarnation,
        version: i16,
    }

    /// The lists take effect in this order. An opening, a cut and a restart are each answered with a position.
    pub struct Push {
        closed: Vec<u32>,
        openings: Vec<Opening>,
        cuts: Vec<Cut>,
        restarts: Vec<Restart>,
        updates: Vec<Update>,
    }

    /// It waits until the follower's metadata has come this far.
    pub struct Opening {
        feed: u32,
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        revision: i32,
        /// The leader no longer knows the producers that last wrote below it.
        forgotten_below: Offset,
    }

    /// Keep nothing from `end` on, and nothing of an epoch after `epoch`.
    pub struct Cut {
        feed: u32,
        epoch: LeaderEpoch,
        end: Offset,
    }

    /// Drop everything, and go on from `start`.
    pub struct Restart {
        feed: u32,
        start: Offset,
        tombstones_gone_below: Offset,
    }

    pub struct Update {
        feed: u32,
        leader_epoch: LeaderEpoch,
        marks: Marks,
        /// Nobody waits for these batches, so a throttle may delay them.
        is_backlog: bool,
        batches: Batches,
    }

    #[derive(Copy)]
    pub struct Marks {
        start: Offset,
        /// Every replica holds the records below it.
        everywhere: Offset,
        high_watermark: Offset,
        /// The batches below it count as written only once they are synced.
        sync_below: Offset,
    }

    /// The lists take effect in this order.
    pub struct Report {
        acks: Vec<Ack>,
        losses: Vec<Loss>,
        positions: Vec<Position>,
    }

    pub struct Ack {
        feed: u32,
        start: Offset,
        written: Offset,
        /// Written since the last ack, which the leader may now send again.
        bytes: u64,
        /// Consumers fetch from the follower, so it wants each new high watermark at once.
        has_readers: bool,
    }

    /// The follower has forgotten the feed, and ignores it until it is opened again.
    pub struct Loss {
        feed: u32,
        is_unfit: bool,
    }

    /// A log with no write under way.
    pub struct Position {
        feed: u32,
        start: Offset,
        end: Offset,
        last_epoch: LeaderEpoch,
        damage: Offset,
    }
}

/// Whole batches back to back, as a log holds them.
#[derive(Clone, Debug, PartialEq)]
pub enum Batches {
    Received(Bytes),
    Sent(SmallVec<[Piece; 1]>),
}

/// Bytes that the sender puts into a gap of the frame, behind a batch's header if they lack theirs.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub header: Option<[u8; 61]>,
    pub spliced: usize,
}

impl Piece {
    pub fn len(&self) -> usize {
        self.header.as_ref().map_or(0, |header| header.len()) + self.spliced
    }
}

impl Wire for Batches {
    fn blank() -> Self {
        Self::Received(Bytes::new())
    }

    fn encode(&self, writer: &mut Writer) {
        match self {
            Self::Received(bytes) => bytes.encode(writer),
            Self::Sent(pieces) => {
                writer.length::<i32>(Some(pieces.iter().map(Piece::len).sum()));
                for piece in pieces {
                    piece.header.iter().for_each(|header| writer.put(header));
                    writer.gap(piece.spliced);
                }
            }
        }
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Bytes::decode(reader).map(Self::Received)
    }
}
