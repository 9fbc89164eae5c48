//! Schedules log reads for the partitions of one connection whose follower is behind.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::sender::PartitionSender;
use crate::host::{Budget, Charge, LocalFuture, Sleep};
use crate::model::{Map, Offset};
use crate::replica::manager::{ReplicaManager, ThrottleDirection};
use crate::storage::{ReadCursor, ReadError};

pub const READ_BYTES: usize = 512 << 10;

/// Each lane has its own limit on bytes that are read or sent but not yet written, so that none blocks another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// The high watermark waits for the follower.
    Awaited,
    CatchingUp,
    Throttled,
}

impl Lane {
    const ALL: [Self; 3] = [Self::Awaited, Self::CatchingUp, Self::Throttled];

    fn bytes_max(self) -> usize {
        match self {
            Self::Awaited => 16 * READ_BYTES,
            Self::CatchingUp => 4 * READ_BYTES,
            Self::Throttled => READ_BYTES,
        }
    }
}

/// The state of a sender's backlog read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadState {
    NotNeeded,
    Waiting(Lane),
    Reading,
}

pub struct BacklogRead {
    pub stream_id: u32,
    pub from: Offset,
    pub lane: Lane,
    /// Charged against the lane's limit.
    pub charge: Charge,
    pub result: Result<ReadCursor, ReadError>,
}

pub struct Backlog {
    lanes: [(VecDeque<u32>, Budget); 3],
    throttle: Option<Sleep>,
    reads: FuturesUnordered<LocalFuture<'static, BacklogRead>>,
}

impl Backlog {
    pub fn new() -> Self {
        let lanes = Lane::ALL.map(|lane| (VecDeque::new(), Budget::new(lane.bytes_max())));
        Self { lanes, throttle: None, reads: FuturesUnordered::new() }
    }

    /// A sender that is already waiting may change lanes. Its old queue entry is then skipped.
    pub fn add(&mut self, broker: &ReplicaManager, stream_id: u32, sender: &mut PartitionSender) {
        let lane = if sender.is_awaited() {
            Lane::Awaited
        } else if broker.is_throttled(&sender.partition, ThrottleDirection::Sending, broker.id)
            || broker.is_throttled(&sender.partition, ThrottleDirection::Receiving, sender.handle.peer)
        {
            Lane::Throttled
        } else {
            Lane::CatchingUp
        };
        if sender.read_state != ReadState::Reading
            && std::mem::replace(&mut sender.read_state, ReadState::Waiting(lane)) != ReadState::Waiting(lane)
        {
            self.lanes[lane as usize].0.push_back(stream_id);
        }
    }

    /// Starts the reads that the budgets allow, and returns one that has completed. An ack frees budget while the task
    /// runs, so it needs no wakeup.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        broker: &ReplicaManager,
        senders: &mut Map<u32, PartitionSender>,
    ) -> Option<BacklogRead> {
        for lane in Lane::ALL {
            while let (queue, budget) = &mut self.lanes[lane as usize]
                && !budget.is_exhausted()
                && let Some(&stream_id) = queue.front()
            {
                if let Some(sender) =
                    senders.get_mut(&stream_id).filter(|sender| sender.read_state == ReadState::Waiting(lane))
                {
                    if lane == Lane::Throttled
                        && broker.is_throttled(&sender.partition, ThrottleDirection::Sending, broker.id)
                    {
                        self.throttle = broker.throttle_delay(ThrottleDirection::Sending);
                        if self.throttle.as_mut().is_some_and(|pause| Pin::new(pause).poll(cx).is_pending()) {
                            break;
                        }
                    }
                    self.reads.extend(begin(stream_id, sender, lane, budget));
                }
                queue.pop_front();
            }
        }
        match self.reads.poll_next_unpin(cx) {
            Poll::Ready(read) => read,
            Poll::Pending => None,
        }
    }
}

fn begin(
    stream_id: u32,
    sender: &mut PartitionSender,
    lane: Lane,
    budget: &Budget,
) -> Option<LocalFuture<'static, BacklogRead>> {
    let Some(mut reading) = sender.backlog(READ_BYTES) else {
        sender.read_state = ReadState::NotNeeded;
        sender.handle.wake();
        return None;
    };
    sender.read_state = ReadState::Reading;
    let (log, from, charge) = (sender.partition.log().clone(), reading.next, budget.charge(READ_BYTES));
    Some(Box::pin(async move {
        let result = log.read(&mut reading).await.map(|()| reading);
        BacklogRead { stream_id, from, lane, charge, result }
    }))
}
