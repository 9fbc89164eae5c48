//! The replication protocol between a leader and a follower. `docs/internals/replication.md` describes the exchange.
//!
//! After a handshake, the leader sends pushes and the follower sends reports, which are not responses to any one push.
//! Each partition is a *stream*, with an id on its connection.

use std::marker::PhantomData;
use std::ops::RangeInclusive;

use bytes::Bytes;
use smallvec::SmallVec;

use super::{DecodeError, Reader, Request, Wire, Writer, message};
use crate::model::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId, Uuid};

/// The message type that a connection between brokers carries after its handshake.
pub trait PeerProtocol: Request {
    const HANDSHAKE_KEY: i16;
    const NAME: &str;
}

impl PeerProtocol for Push {
    const HANDSHAKE_KEY: i16 = 10_010;
    const NAME: &str = "replication";
}

/// The handshake that opens a connection of protocol `C`.
pub struct Handshake<C>(pub HandshakeRequest, pub PhantomData<C>);

impl<C> Wire for Handshake<C> {
    fn blank() -> Self {
        Self(HandshakeRequest::blank(), PhantomData)
    }

    fn encode(&self, writer: &mut Writer) {
        self.0.encode(writer);
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self(HandshakeRequest::decode(reader)?, PhantomData))
    }
}

impl<C: PeerProtocol> Request for Handshake<C> {
    const KEY: i16 = C::HANDSHAKE_KEY;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = HandshakeResponse;
}

/// Uses the version negotiated in the handshake.
impl Request for Push {
    const KEY: i16 = 10_011;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = Report;
}

/// Stands for no offset.
pub const NO_OFFSET: Offset = Offset(-1);
/// The epoch of a log that has never had a batch.
pub const NO_EPOCH: LeaderEpoch = LeaderEpoch(-1);

message! {
    pub struct HandshakeRequest {
        cluster: Uuid,
        from: BrokerId,
        broker_epoch: BrokerEpoch,
        to: BrokerId,
        min_version: i16,
        max_version: i16,
    }

    pub struct HandshakeResponse {
        error: Option<String>,
        broker_epoch: BrokerEpoch,
        version: i16,
    }

    /// The lists take effect in this order. The follower answers each open, truncation and restart with its log state.
    pub struct Push {
        closed: Vec<u32>,
        opens: Vec<OpenStream>,
        truncations: Vec<Truncate>,
        restarts: Vec<Restart>,
        updates: Vec<Update>,
    }

    /// Takes effect once the follower's metadata has reached these epochs.
    pub struct OpenStream {
        stream_id: u32,
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        partition_epoch: i32,
        /// The leader has expired the producers whose last write is below this offset.
        producers_expired_below: Offset,
    }

    /// Truncates everything from `end` on, and every epoch after `epoch`.
    pub struct Truncate {
        stream_id: u32,
        epoch: LeaderEpoch,
        end: Offset,
    }

    /// Deletes the whole log, and continues from `start`.
    pub struct Restart {
        stream_id: u32,
        start: Offset,
        tombstones_gone_below: Offset,
    }

    pub struct Update {
        stream_id: u32,
        leader_epoch: LeaderEpoch,
        offsets: LeaderOffsets,
        /// No produce waits for these batches, so a throttle may delay them.
        is_backlog: bool,
        batches: Batches,
    }

    #[derive(Copy)]
    pub struct LeaderOffsets {
        start: Offset,
        /// Every replica has the records below this offset.
        fully_replicated_offset: Offset,
        high_watermark: Offset,
        /// Batches below this offset count as written only once they are fsynced.
        fsync_below: Offset,
    }

    /// The lists take effect in this order.
    pub struct Report {
        acks: Vec<Ack>,
        resets: Vec<StreamReset>,
        positions: Vec<FollowerLogState>,
    }

    pub struct Ack {
        stream_id: u32,
        start: Offset,
        written: Offset,
        /// The bytes written since the last ack, which are returned to the leader's send window.
        bytes: u64,
        /// Consumers fetch from the follower, so it wants each new high watermark at once.
        has_readers: bool,
    }

    /// The follower has dropped the stream, and ignores it until it is opened again.
    pub struct StreamReset {
        stream_id: u32,
        is_unfit: bool,
    }

    /// The state of the follower's log, taken with no write in flight.
    pub struct FollowerLogState {
        stream_id: u32,
        start: Offset,
        end: Offset,
        last_epoch: LeaderEpoch,
        corruption: Offset,
    }
}

/// Whole batches back to back, as a log holds them.
#[derive(Clone, Debug, PartialEq)]
pub enum Batches {
    Received(Bytes),
    Sent(SmallVec<[SplicedBatches; 1]>),
}

/// Bytes that the sender splices into a gap in the frame, after `header` if they lack their own batch header.
#[derive(Clone, Debug, PartialEq)]
pub struct SplicedBatches {
    pub header: Option<[u8; 61]>,
    pub spliced: usize,
}

impl SplicedBatches {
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
                writer.length::<i32>(Some(pieces.iter().map(SplicedBatches::len).sum()));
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
