//! A follower's connection from one leader: it takes pushes, and reports what has been written.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_lite::future;

use super::Peers;
use super::channel::{Break, Channel};
use super::greeting::Origin;
use super::tributary::Tributary;
use crate::host::{Signal, Sleep};
use crate::model::{BrokerId, Map, Set};
use crate::protocol::wire::replicate::{Batches, Push, Report};
use crate::protocol::wire::{self, Request, RequestHeader, Writer};
use crate::replica::manager::Direction;
use crate::replica::partition::{Agenda, Assurance, Receipt, Tie};

/// How many pushes are taken before the shard's other tasks have a turn.
const PUSHES_PER_TURN: usize = 4;
/// What a batch costs beyond its bytes, in the queues on its way to the disk.
const UPDATE_OVERHEAD_BYTES: usize = 256;

/// Runs until the connection breaks, its origin loses its right, or `end` is raised.
pub async fn run(peers: &Peers, channel: Channel, origin: &Origin, leader: BrokerId, version: i16, end: &Signal) {
    let (agenda, feeds, report, awaited, held, throttle) = Default::default();
    let mut stream =
        Stream { peers, channel, leader, version, agenda, feeds, report, awaited, held, throttle, changes_seen: 0 };
    let ended = poll_fn(|cx| match end.poll(cx) {
        Poll::Ready(()) => Poll::Ready(Break::Closed),
        Poll::Pending => stream.advance(cx).map_or_else(Poll::Ready, |()| Poll::Pending),
    });
    let ended = future::or(origin.until_revoked(&peers.broker), ended).await;
    if ended.is_worth_a_complaint() {
        peers.complain(format_args!("replication from broker {leader} is interrupted: {ended}"));
    }
}

struct Stream<'a> {
    peers: &'a Peers,
    channel: Channel,
    leader: BrokerId,
    version: i16,
    agenda: Rc<Agenda>,
    feeds: Map<u32, Tributary>,
    report: Report,
    /// The feeds that wait for the broker's partitions to change.
    awaited: Set<u32>,
    changes_seen: u64,
    /// The feeds whose acks wait for the throttle. Their leader sends little more meanwhile.
    held: Set<u32>,
    throttle: Option<Sleep>,
}

impl Stream<'_> {
    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), Break> {
        self.take_pushes(cx)?;
        let must_speak = self.channel.poll_beat(cx)?;
        self.agenda.watch(cx);
        self.release_held(cx);
        if self.channel.flush(cx)? {
            self.serve_agenda(cx);
            if must_speak || self.report != Report::default() {
                let header = RequestHeader { api_key: Push::KEY, api_version: self.version, correlation_id: 0 };
                let mut frame = Writer::default();
                wire::encode_response::<Push>(&mut frame, header, &std::mem::take(&mut self.report));
                self.channel.outbound.push_frames(frame);
                self.channel.flush(cx)?;
            }
        }
        Ok(())
    }

    fn take_pushes(&mut self, cx: &mut Context<'_>) -> Result<(), Break> {
        for _ in 0..PUSHES_PER_TURN {
            if self.peers.memory.poll_room(cx).is_pending() {
                self.channel.excuse_silence();
                return Ok(());
            }
            let Some((frame, footprint)) = self.channel.poll_frame(cx)? else { return Ok(()) };
            self.on_push(wire::decode_request::<Push>(&frame)?, footprint)?;
        }
        cx.waker().wake_by_ref();
        Ok(())
    }

    fn on_push(&mut self, push: Push, footprint: usize) -> Result<(), Break> {
        let broker = &self.peers.broker;
        // A replica that has been given a new leader takes nothing more from this one.
        broker.catch_up();
        push.closed.iter().for_each(|feed| drop(self.feeds.swap_remove(feed)));
        for opening in push.openings {
            let tie = Tie::new(self.leader, &self.agenda, opening.feed);
            self.feeds.insert(opening.feed, Tributary::new(opening, tie));
        }
        if self.feeds.len().max(self.awaited.len()).max(self.agenda.len() / 2).max(self.report.losses.len())
            > self.peers.feeds_max
        {
            return Err(Break::Refused("it opens more partitions than a core can have".into()));
        }
        for cut in &push.cuts {
            self.feeds.get_mut(&cut.feed).into_iter().for_each(|feed| feed.on_cut(cut));
        }
        for restart in &push.restarts {
            self.feeds.get_mut(&restart.feed).into_iter().for_each(|feed| feed.on_restart(restart));
        }
        let memory = self.peers.memory.charge(footprint + UPDATE_OVERHEAD_BYTES * push.updates.len());
        let (now, receipt) = (broker.host.wall_time(), Receipt::new(Assurance::Written, memory, 0));
        for update in push.updates {
            let (number, has_batches) =
                (update.feed, matches!(&update.batches, Batches::Received(it) if !it.is_empty()));
            let Some(feed) = self.feeds.get_mut(&number) else { continue };
            if let (true, Batches::Received(batches), Some(partition)) =
                (update.is_backlog, &update.batches, feed.copying())
                && broker.is_throttled(partition, Direction::Receiving, broker.id)
            {
                broker.count_throttled(Direction::Receiving, batches.len());
                self.held.extend((!std::mem::replace(&mut feed.is_held, true)).then_some(number));
            } else if has_batches && std::mem::take(&mut feed.is_held) {
                feed.tie.ring();
            }
            if let Err(misfit) = feed.on_update(update, now, &receipt) {
                self.peers.complain(format_args!("replication from broker {} starts again: {misfit}", self.leader));
                feed.lose(&mut self.report);
                self.feeds.swap_remove(&number);
            }
        }
        Ok(())
    }

    fn release_held(&mut self, cx: &mut Context<'_>) {
        if self.held.is_empty() {
            return;
        }
        self.throttle = self.peers.broker.throttle_pause(Direction::Receiving);
        if self.throttle.as_mut().is_none_or(|pause| Pin::new(pause).poll(cx).is_ready()) {
            for number in self.held.drain(..) {
                if let Some(feed) = self.feeds.get_mut(&number) {
                    feed.is_held = false;
                    feed.tie.ring();
                }
            }
        }
    }

    fn serve_agenda(&mut self, cx: &Context<'_>) {
        let broker = &self.peers.broker;
        if std::mem::replace(&mut self.changes_seen, broker.changes()) != broker.changes() {
            self.awaited.drain(..).filter_map(|number| self.feeds.get(&number)).for_each(|feed| feed.tie.ring());
        }
        // A feed that rings again is in the next report, since the acks of one take effect before its positions.
        for _ in 0..self.agenda.len() {
            let number = self.agenda.next().expect("it was counted");
            let Some(feed) = self.feeds.get_mut(&number) else { continue };
            feed.tie.listen();
            if !feed.serve(broker, &mut self.report) {
                self.feeds.swap_remove(&number);
            } else if feed.is_awaited() {
                self.awaited.insert(number);
            }
        }
        if self.agenda.len() > 0 {
            cx.waker().wake_by_ref();
        }
        if !self.awaited.is_empty() {
            broker.new_image.register(cx.waker());
        }
    }
}
