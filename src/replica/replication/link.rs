//! A leader's connection to one follower: it dials, puts pushes together from its feeds, and dials again.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future;

use super::backlog::{Backlog, Lane, READ_BYTES, Read, Turn};
use super::channel::{BEAT, Break, Channel};
use super::feed::{Draft, Feed, Need};
use super::{PUSH_BYTES, Peers, greeting};
use crate::cluster::metadata::Standing;
use crate::model::{BrokerId, Map};
use crate::protocol::wire::replicate::{Push, Report, Welcome};
use crate::protocol::wire::{self, Writer};
use crate::replica::manager::Direction;
use crate::replica::partition::{Agenda, Partition, Tie};
use crate::storage::ReadError;

/// The first rest after a failed dial. It doubles up to a [`BEAT`], and news of the cluster cuts it short.
const REDIAL_PAUSE: Duration = Duration::from_millis(10);
/// These bound a push that has few records.
const FEEDS_PER_PUSH: usize = 4096;
const READS_PER_PUSH: usize = 128;
/// About what an update of one batch takes in its frame.
const UPDATE_BYTES: usize = 128;

pub struct Link {
    follower: BrokerId,
    agenda: Rc<Agenda>,
    feeds: RefCell<Map<u32, Feed>>,
    next_number: Cell<u32>,
}

impl Link {
    pub fn start(peers: &Rc<Peers>, follower: BrokerId) -> Rc<Self> {
        let link =
            Rc::new(Self { follower, agenda: Rc::default(), feeds: RefCell::default(), next_number: Cell::new(0) });
        let (peers, task) = (peers.clone(), link.clone());
        peers.broker.host.clone().spawn(async move {
            future::or(peers.stopped.until(|| peers.has_stopped.get()), task.run(&peers)).await;
            peers.links.borrow_mut().swap_remove(&follower);
        });
        link
    }

    pub fn add_feed(&self, partition: &Rc<Partition>) -> Rc<Tie> {
        let number = self.next_number.replace(self.next_number.get().wrapping_add(1));
        let tie = Tie::new(self.follower, &self.agenda, number);
        self.feeds.borrow_mut().insert(number, Feed::new(partition, tie.clone(), number));
        tie
    }

    /// Ends when it has no feed left.
    async fn run(&self, peers: &Peers) {
        let (host, mut pause) = (&peers.broker.host, REDIAL_PAUSE);
        loop {
            let began = host.now();
            let ended = match self.dial(peers).await {
                Ok((channel, welcome)) => Session::new(peers, self, channel, welcome).run().await,
                Err(cause) => cause,
            };
            if ended.is_worth_a_complaint() {
                peers.complain(format_args!("replication to broker {} is interrupted: {ended}", self.follower));
            }
            if !self.reset() {
                return;
            }
            pause = if host.now() - began > BEAT { REDIAL_PAUSE } else { BEAT.min(2 * pause) };
            host.until(host.now() + pause, peers.until_new_image()).await;
        }
    }

    async fn dial(&self, peers: &Peers) -> Result<(Channel, Welcome), Break> {
        self.check_unfenced(peers)?;
        greeting::dial::<Push>(&peers.broker, self.follower, |socket| peers.channel(&peers.reports, socket)).await
    }

    /// The leader dials, and so never learns the follower's principal. The controller does, and keeps a node fenced
    /// that lacks ClusterAction.
    fn check_unfenced(&self, peers: &Peers) -> Result<(), Break> {
        if peers.broker.image().standing(self.follower) == Standing::Fenced { Err(Break::Closed) } else { Ok(()) }
    }

    /// Returns whether any feed is left.
    fn reset(&self) -> bool {
        while self.agenda.next().is_some() {}
        let mut feeds = self.feeds.borrow_mut();
        feeds.retain(|_, feed| feed.tie.holds());
        for feed in feeds.values_mut() {
            feed.turn = Turn::NotNeeded;
            feed.tie.listen();
            feed.on_lost(false);
            feed.reopen();
        }
        !feeds.is_empty()
    }
}

/// One connection of a link.
struct Session<'a> {
    peers: &'a Peers,
    link: &'a Link,
    channel: Channel,
    welcome: Welcome,
    draft: Draft,
    backlog: Backlog,
    /// They are opened again at the next beat.
    resting: Vec<u32>,
}

impl<'a> Session<'a> {
    fn new(peers: &'a Peers, link: &'a Link, channel: Channel, welcome: Welcome) -> Self {
        Self { peers, link, channel, welcome, draft: Draft::default(), backlog: Backlog::new(), resting: Vec::new() }
    }

    async fn run(mut self) -> Break {
        poll_fn(|cx| self.advance(cx).map_or_else(Poll::Ready, |()| Poll::Pending)).await
    }

    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), Break> {
        let feeds = &mut *self.link.feeds.borrow_mut();
        let mut has_heard = false;
        while let Some((frame, _)) = self.channel.poll_frame(cx)? {
            self.on_report(feeds, wire::decode_response::<Push>(&frame, self.welcome.version)?.1);
            has_heard = true;
        }
        let must_speak = self.channel.poll_beat(cx)?;
        if must_speak {
            self.on_beat(feeds)?;
        }
        self.link.agenda.watch(cx);
        // What a report has committed goes to its readers and writers before it goes to the followers.
        if has_heard && !must_speak && self.link.agenda.len() > 0 {
            cx.waker().wake_by_ref();
            return Ok(());
        }
        if !self.channel.flush(cx)? {
            return Ok(());
        }
        self.serve_agenda(feeds);
        self.serve_backlog(cx, feeds);
        if must_speak || self.draft.push != Push::default() {
            self.send();
        }
        if self.channel.flush(cx)? && self.link.agenda.len() > 0 {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    fn on_report(&mut self, feeds: &mut Map<u32, Feed>, report: Report) {
        let (now, incarnation) = (self.peers.broker.host.now(), self.welcome.incarnation);
        for ack in &report.acks {
            feeds.get_mut(&ack.feed).into_iter().for_each(|feed| feed.on_ack(now, incarnation, ack));
        }
        for loss in &report.losses {
            if let Some(feed) = feeds.get_mut(&loss.feed).filter(|feed| !feed.is_resting()) {
                feed.on_lost(loss.is_unfit);
                self.resting.push(loss.feed);
            }
        }
        for position in &report.positions {
            if let Some(feed) = feeds.get_mut(&position.feed).filter(|feed| !feed.is_resting()) {
                feed.on_position(now, incarnation, position, &mut self.draft.push);
                self.resting.extend(feed.is_resting().then_some(position.feed));
            }
        }
    }

    fn on_beat(&mut self, feeds: &mut Map<u32, Feed>) -> Result<(), Break> {
        for number in self.resting.drain(..) {
            feeds.get_mut(&number).into_iter().for_each(Feed::reopen);
        }
        let image = self.peers.broker.image();
        let node = self.link.follower.split().and_then(|(node, _)| image.node(node));
        let is_replaced = node.is_none_or(|node| node.incarnation > self.welcome.incarnation);
        if feeds.is_empty() || is_replaced { Err(Break::Closed) } else { self.link.check_unfenced(self.peers) }
    }

    fn serve_agenda(&mut self, feeds: &mut Map<u32, Feed>) {
        for _ in 0..self.link.agenda.len().min(FEEDS_PER_PUSH) {
            let Some(room) = PUSH_BYTES.checked_sub(self.draft.record_bytes).filter(|&room| room > 0) else { return };
            let number = self.link.agenda.next().expect("it was counted");
            let Some(feed) = feeds.get_mut(&number) else { continue };
            feed.tie.listen();
            if !feed.tie.holds() {
                feeds.swap_remove(&number);
                self.draft.push.closed.push(number);
                continue;
            }
            match feed.serve(&mut self.draft, room) {
                Need::Turn => feed.tie.ring(),
                Need::Backlog => self.backlog.add(&self.peers.broker, number, feed),
                Need::Nothing => {}
            }
        }
    }

    fn serve_backlog(&mut self, cx: &mut Context<'_>, feeds: &mut Map<u32, Feed>) {
        // One read goes along even with a full push, or live batches could starve it.
        for nth in 0..READS_PER_PUSH {
            if nth > 0 && self.draft.record_bytes + READ_BYTES > PUSH_BYTES {
                break;
            }
            let Some(read) = self.backlog.poll_read(cx, &self.peers.broker, feeds) else { return };
            if let Some(feed) = feeds.get_mut(&read.feed) {
                self.on_read(feed, read);
            }
        }
        cx.waker().wake_by_ref();
    }

    fn on_read(&mut self, feed: &mut Feed, read: Read) {
        let broker = &self.peers.broker;
        feed.turn = Turn::NotNeeded;
        match read.outcome {
            Ok(reading) => {
                let bytes = feed.on_read(&mut self.draft, read.from, &reading, read.charge);
                if read.lane == Lane::Throttled && broker.is_throttled(&feed.partition, Direction::Sending, broker.id) {
                    broker.count_throttled(Direction::Sending, bytes);
                }
            }
            Err(ReadError::Deleted) => feed.tie.ring(),
            Err(error) => {
                self.peers.complain(format_args!("broker {} cannot catch up: {error}", self.link.follower));
                if !feed.is_resting() {
                    feed.on_lost(false);
                    self.resting.push(read.feed);
                }
            }
        }
    }

    fn send(&mut self) {
        let Draft { push, parts, record_bytes } = &mut self.draft;
        let mut frame = Writer::from(Vec::with_capacity(UPDATE_BYTES * push.updates.len()));
        wire::encode_request(&mut frame, self.welcome.version, 0, "", push);
        self.channel.outbound.push(frame, parts.drain(..));
        push.updates.clear();
        (*push, *record_bytes) = (Push { updates: std::mem::take(&mut push.updates), ..Push::default() }, 0);
    }
}
