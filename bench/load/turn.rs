//! One turn of a load: the loop that sends requests when they are due, and measures latency from that time.

use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollEvent, EpollTimeout};

use super::backlog::Backlog;
use super::consumer::Consumer;
use super::share_group::ShareConsumers;
use super::work::Work;
use super::writers::Writers;
use crate::client::TIMEOUT;

/// The first epoll token of each kind of socket.
const CONSUMERS: u64 = 1 << 32;
const SHARE_CONSUMERS: u64 = 2 << 32;
const BACKLOG: u64 = 3 << 32;
/// Each share group has this many tokens.
const SHARE_GROUP_TOKENS: u64 = 1 << 16;
/// A flood pauses while a group lags this much, so that its rate is one that the consumers can follow.
const LAG_BYTES_MAX: u64 = 32 << 20;
/// A broker that is this far behind the schedule is overloaded, and nothing more becomes due.
const LAG_MAX: Duration = Duration::from_secs(2);
/// The schedule is checked again after this many sockets, or this many requests.
const STEP: usize = 64;
const FLOOD_WAIT_MS: u8 = 20;
/// An idle paced loop sleeps until this long before the next request is due.
const WAKING_TIME: Duration = Duration::from_micros(300);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// Every pipeline is kept full.
    Flood,
    /// A fixed number of records per second, evenly spaced, whatever the broker does. So a stall counts against every
    /// record that it delayed, including those that a full pipeline kept from being sent.
    Rate(f64),
    /// One request from each producer to each leader.
    Once,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub pace: Pace,
    /// Requests due within this time are not measured. If it is not zero, a backlog is read next, and ends the turn.
    pub lead_in: Duration,
    /// No new request starts after this time, or once this many bytes are acknowledged.
    pub time: Duration,
    pub bytes: u64,
}

impl Plan {
    pub fn new(pace: Pace, time: Duration) -> Self {
        Self { pace, lead_in: Duration::ZERO, time, bytes: u64::MAX }
    }

    pub fn filling(bytes: u64) -> Self {
        Self { bytes, ..Self::new(Pace::Flood, Duration::from_hours(24)) }
    }
}

pub struct TurnResult {
    pub acknowledged: Work,
    /// Those that were acknowledged. A transaction counts as one.
    pub requests: u64,
    /// Nanoseconds from when a paced batch was due until a consumer had it or, with none, until it was acknowledged.
    pub latencies: Histogram<u64>,
    /// The time in which the loop did more than poll.
    pub busy: Duration,
    pub overloaded: bool,
    /// The backlog bytes read, and how long that took.
    pub backlog: Option<(u64, Duration)>,
}

pub struct Clients {
    epoll: Rc<Epoll>,
    writers: Box<dyn Writers>,
    /// Each with its group's index. All have a fetch in flight.
    consumers: Vec<(usize, Consumer)>,
    groups: usize,
    /// A load has either these or `consumers`.
    share_groups: Vec<ShareConsumers>,
    backlog: Option<Backlog>,
}

impl Clients {
    pub fn new(epoll: Rc<Epoll>, writers: impl Writers + 'static) -> Self {
        Self {
            epoll,
            writers: Box::new(writers),
            consumers: Vec::new(),
            groups: 0,
            share_groups: Vec::new(),
            backlog: None,
        }
    }

    pub fn add_group(&mut self, consumers: Vec<Consumer>) -> Result<()> {
        for mut consumer in consumers {
            consumer.watch(&self.epoll, CONSUMERS + self.consumers.len() as u64)?;
            consumer.fetch()?;
            self.consumers.push((self.groups, consumer));
        }
        self.groups += 1;
        Ok(())
    }

    pub fn add_share_group(&mut self, group: ShareConsumers) -> Result<()> {
        group.watch(&self.epoll, SHARE_CONSUMERS + self.share_groups.len() as u64 * SHARE_GROUP_TOKENS)?;
        self.share_groups.push(group);
        Ok(())
    }

    pub fn leave_share_groups(&mut self) -> Result<()> {
        self.share_groups.drain(..).try_for_each(ShareConsumers::leave)
    }

    pub fn add_backlog(&mut self, backlog: Backlog) -> Result<()> {
        self.backlog.insert(backlog).watch(&self.epoll, BACKLOG)
    }

    pub fn offsets_taken(&self, partition: usize) -> i64 {
        self.writers.offsets_taken(partition)
    }

    pub fn run(&mut self, plan: Plan) -> Result<TurnResult> {
        self.writers.begin_turn();
        let interval = if let Pace::Rate(rate) = plan.pace { self.writers.records_per_request() / rate } else { 0.0 };
        let latencies = Histogram::new_with_max(TIMEOUT.as_nanos() as u64, 3)?;
        let (acknowledged, busy) = Default::default();
        let turn = TurnResult { acknowledged, requests: 0, latencies, busy, overloaded: false, backlog: None };
        let read = vec![Work::default(); self.groups + self.share_groups.len()];
        let clock = Schedule { start: Instant::now(), plan, interval };
        Loop { clients: self, clock, turn, read, offered: 0, is_flooding: false, backlog_since: None }.run()
    }
}

#[derive(Clone, Copy)]
struct Schedule {
    start: Instant,
    plan: Plan,
    /// Seconds from one paced request to the next.
    interval: f64,
}

impl Schedule {
    fn due(&self, number: u64) -> Duration {
        Duration::from_secs_f64(number as f64 * self.interval)
    }

    fn record_latency(&self, number: u64, now: Duration, latencies: &mut Histogram<u64>) {
        let due = self.due(number);
        if self.interval > 0.0 && due >= self.plan.lead_in {
            latencies.saturating_record(now.saturating_sub(due).as_nanos() as u64);
        }
    }
}

struct Loop<'a> {
    clients: &'a mut Clients,
    clock: Schedule,
    turn: TurnResult,
    /// For each group.
    read: Vec<Work>,
    offered: u64,
    is_flooding: bool,
    backlog_since: Option<Duration>,
}

impl Loop<'_> {
    /// While a paced record is in flight the loop polls, because a CPU's wake-up time would count as the broker's. It
    /// sleeps in between, or a machine with a CPU quota would be throttled, and the broker with it.
    fn run(mut self) -> Result<TurnResult> {
        let timeout = if self.clock.plan.pace == Pace::Flood { FLOOD_WAIT_MS.into() } else { EpollTimeout::ZERO };
        let (mut events, mut is_sending) = ([EpollEvent::empty(); STEP], true);
        let mut progress = (0, Duration::ZERO);
        while is_sending || !self.is_settled() {
            let (now, offered) = (self.clock.start.elapsed(), self.offered);
            is_sending = is_sending && self.send(now)?;
            self.drive_backlog(now)?;
            self.clients.share_groups.iter_mut().try_for_each(|it| it.send_due_heartbeats(self.clock.start + now))?;
            let ready = match self.clients.epoll.wait(&mut events, timeout) {
                Err(Errno::EINTR) => 0,
                ready => ready?,
            };
            events[..ready].iter().try_for_each(|event| self.serve(event.data()))?;
            if ready > 0 || self.offered > offered {
                self.turn.busy += self.clock.start.elapsed() - now;
            } else if let Some(idle_time) = self.idle_time(now).filter(|_| is_sending) {
                thread::sleep(idle_time);
            } else {
                // The kernel threads that complete the broker's writes may need this CPU.
                thread::yield_now();
            }
            let moved = self.turn.acknowledged.records + self.least_read().records + self.backlog_bytes();
            progress = if moved == progress.0 { progress } else { (moved, now) };
            ensure!(now - progress.1 < TIMEOUT, "no record has been acknowledged or read for {TIMEOUT:?}");
        }
        self.verify()
    }

    fn idle_time(&self, now: Duration) -> Option<Duration> {
        self.clock.due(self.offered).checked_sub(now + WAKING_TIME).filter(|_| self.is_settled())
    }

    /// Sends the requests that are due. Returns whether more may follow.
    fn send(&mut self, now: Duration) -> Result<bool> {
        let (plan, acknowledged, read) = (self.clock.plan, self.turn.acknowledged, self.least_read());
        let has_backlog = self.clients.backlog.is_some() && !plan.lead_in.is_zero();
        let has_time = if has_backlog { self.turn.backlog.is_none() } else { now < plan.lead_in + plan.time };
        let (goes_on, writers) = (has_time && acknowledged.bytes < plan.bytes, &mut self.clients.writers);
        match plan.pace {
            Pace::Once => (0..writers.round()).try_for_each(|number| writers.offer(number)).map(|()| false),
            Pace::Flood => {
                let floods = goes_on && acknowledged.bytes < read.bytes + LAG_BYTES_MAX;
                if floods != std::mem::replace(&mut self.is_flooding, floods) {
                    writers.flood(floods)?;
                }
                Ok(goes_on)
            }
            Pace::Rate(rate) => {
                let carried = Duration::from_secs_f64(read.records as f64 / rate);
                self.turn.overloaded = now > carried + LAG_MAX;
                for _ in 0..STEP {
                    if self.clock.due(self.offered) > now {
                        break;
                    }
                    writers.offer(self.offered)?;
                    self.offered += 1;
                }
                Ok(goes_on && !self.turn.overloaded)
            }
        }
    }

    fn drive_backlog(&mut self, now: Duration) -> Result<()> {
        let lead_in = self.clock.plan.lead_in;
        let Some(backlog) = self.clients.backlog.as_mut().filter(|_| !lead_in.is_zero()) else { return Ok(()) };
        match self.backlog_since {
            None if now >= lead_in => self.backlog_since = backlog.begin().map(|()| Some(now))?,
            Some(since) if backlog.is_read() => {
                _ = self.turn.backlog.get_or_insert((backlog.bytes_read(), now - since))
            }
            _ => {}
        }
        Ok(())
    }

    fn serve(&mut self, token: u64) -> Result<()> {
        let (clock, turn, mut now) = (self.clock, &mut self.turn, None);
        let mut record_latency = |number, turn: &mut TurnResult| {
            clock.record_latency(number, *now.get_or_insert_with(|| clock.start.elapsed()), &mut turn.latencies);
        };
        let Clients { writers, consumers, share_groups, backlog, .. } = &mut *self.clients;
        match token {
            ..CONSUMERS => writers.serve(token as usize, &mut |number, work| {
                turn.acknowledged += work;
                turn.requests += 1;
                if self.read.is_empty() && clock.interval > 0.0 {
                    record_latency(number, turn);
                }
            }),
            CONSUMERS..SHARE_CONSUMERS => {
                let (group, consumer) = &mut consumers[(token - CONSUMERS) as usize];
                let has_ended = consumer.poll(&mut |origin, work| {
                    self.read[*group] += work;
                    // A foreign batch has no number, and fails the digest check.
                    if let Some(number) = (clock.interval > 0.0).then(|| writers.number_of(origin)).flatten() {
                        record_latency(number, turn);
                    }
                })?;
                if has_ended { consumer.fetch() } else { Ok(()) }
            }
            SHARE_CONSUMERS..BACKLOG => {
                let group = ((token - SHARE_CONSUMERS) / SHARE_GROUP_TOKENS) as usize;
                share_groups[group].serve((token % SHARE_GROUP_TOKENS) as usize, &mut |origin, work| {
                    self.read[group] += work;
                    if let Some(number) = origin.filter(|_| clock.interval > 0.0).and_then(|it| writers.number_of(it)) {
                        record_latency(number, turn);
                    }
                })
            }
            BACKLOG.. => backlog.as_mut().context("there is no backlog")?.serve((token - BACKLOG) as usize),
        }
    }

    /// What the slowest group has read or, with none, what is acknowledged.
    fn least_read(&self) -> Work {
        self.read.iter().copied().min_by_key(|work| work.records).unwrap_or(self.turn.acknowledged)
    }

    fn backlog_bytes(&self) -> u64 {
        self.clients.backlog.as_ref().map_or(0, Backlog::bytes_read)
    }

    fn is_settled(&self) -> bool {
        let reads_backlog = self.backlog_since.is_some() && self.turn.backlog.is_none();
        self.clients.writers.is_idle() && self.least_read().records >= self.turn.acknowledged.records && !reads_backlog
    }

    fn verify(self) -> Result<TurnResult> {
        let sent = self.turn.acknowledged;
        for read in &self.read {
            let (acknowledged, count) = (sent.records, read.records);
            ensure!(count == acknowledged, "{acknowledged} records were acknowledged, and a group read {count}");
            ensure!(read.digest == sent.digest, "a group read other batches than those that were acknowledged");
        }
        Ok(self.turn)
    }
}
