//! The reads from the log for one connection's followers that are behind, and whose turn it is.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::feed::Feed;
use crate::host::{Budget, Charge, LocalFuture, Sleep};
use crate::model::{Map, Offset};
use crate::replica::manager::{Broker, Direction};
use crate::storage::{ReadError, Reading};

pub const READ_BYTES: usize = 512 << 10;

/// Each has a limit of its own on what is read or sent and not yet written, so that none holds up another.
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

/// Where a feed stands with the backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    NotNeeded,
    Waiting(Lane),
    Reading,
}

pub struct Read {
    pub feed: u32,
    pub from: Offset,
    pub lane: Lane,
    /// Against the lane's limit.
    pub charge: Charge,
    pub outcome: Result<Reading, ReadError>,
}

pub struct Backlog {
    lanes: [(VecDeque<u32>, Budget); 3],
    throttle: Option<Sleep>,
    reads: FuturesUnordered<LocalFuture<'static, Read>>,
}

impl Backlog {
    pub fn new() -> Self {
        let lanes = Lane::ALL.map(|lane| (VecDeque::new(), Budget::new(lane.bytes_max())));
        Self { lanes, throttle: None, reads: FuturesUnordered::new() }
    }

    /// A feed that waits already may change its lane, and its old place is then skipped.
    pub fn add(&mut self, broker: &Broker, number: u32, feed: &mut Feed) {
        let lane = if feed.is_awaited() {
            Lane::Awaited
        } else if broker.is_throttled(&feed.partition, Direction::Sending, broker.id)
            || broker.is_throttled(&feed.partition, Direction::Receiving, feed.tie.peer)
        {
            Lane::Throttled
        } else {
            Lane::CatchingUp
        };
        if feed.turn != Turn::Reading && std::mem::replace(&mut feed.turn, Turn::Waiting(lane)) != Turn::Waiting(lane) {
            self.lanes[lane as usize].0.push_back(number);
        }
    }

    /// Begins the reads that there is room for, and returns one that has ended. An ack makes room, and so needs no wake-up.
    pub fn poll_read(&mut self, cx: &mut Context<'_>, broker: &Broker, feeds: &mut Map<u32, Feed>) -> Option<Read> {
        for lane in Lane::ALL {
            while let (queue, budget) = &mut self.lanes[lane as usize]
                && !budget.is_spent()
                && let Some(&number) = queue.front()
            {
                if let Some(feed) = feeds.get_mut(&number).filter(|feed| feed.turn == Turn::Waiting(lane)) {
                    if lane == Lane::Throttled && broker.is_throttled(&feed.partition, Direction::Sending, broker.id) {
                        self.throttle = broker.throttle_pause(Direction::Sending);
                        if self.throttle.as_mut().is_some_and(|pause| Pin::new(pause).poll(cx).is_pending()) {
                            break;
                        }
                    }
                    self.reads.extend(begin(number, feed, lane, budget));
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

fn begin(number: u32, feed: &mut Feed, lane: Lane, budget: &Budget) -> Option<LocalFuture<'static, Read>> {
    let Some(mut reading) = feed.backlog(READ_BYTES) else {
        feed.turn = Turn::NotNeeded;
        feed.tie.ring();
        return None;
    };
    feed.turn = Turn::Reading;
    let (log, from, charge) = (feed.partition.log().clone(), reading.next, budget.charge(READ_BYTES));
    Some(Box::pin(async move {
        let outcome = log.read(&mut reading).await.map(|()| reading);
        Read { feed: number, from, lane, charge, outcome }
    }))
}
