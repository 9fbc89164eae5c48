//! Seeded runs that write, crash the node at a random point, and check the recovered logs.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

use super::client::{FETCH, PRODUCE, bytes_of, fetch_request, produce_request};
use super::*;
use crate::host::{Host, Instant, LogDirHealth};
use crate::protocol::record;
use crate::protocol::wire::fetch::FetchRequest;

const ROUNDS: usize = 6;
const PARTITIONS: i32 = 2;
const PRODUCERS: usize = 2;
const TOPICS: [(&str, &str); 3] = [("lazy", "1000000000"), ("now-and-then", "7"), ("synced", "1")];

/// A batch that was sent. Each record encodes its producer and sequence number.
struct Sent {
    sequence: i32,
    values: Vec<Vec<u8>>,
    acknowledged: Option<(i64, Instant)>,
}

/// The history of one partition.
struct History {
    topic: &'static str,
    index: i32,
    sent: [Vec<Sent>; PRODUCERS],
    /// The records from the last recovery and those read since, each with the time it was seen.
    seen: Vec<(Vec<u8>, Instant)>,
}

impl History {
    fn extend(&mut self, producer: usize, host: &Host) {
        let sent = &mut self.sent[producer];
        let sequence = sent.last().map_or(0, |last| last.sequence + last.values.len() as i32);
        // Some batches go through the journal, some bypass it, and some are larger than a segment.
        let size = [30, 30, 30, 700, 700, 5000, 5000, 40_000][host.random() as usize % 8];
        let value = |sequence: i32| {
            let mut value = [&[producer as u8][..], &sequence.to_be_bytes()].concat();
            value.resize(5 + host.random() as usize % size, host.random() as u8);
            value
        };
        let values = (sequence..=sequence + (host.random() % 3) as i32).map(value).collect();
        sent.push(Sent { sequence, values, acknowledged: None });
    }

    /// Checks a recovered log. It must contain everything acknowledged or read up to `safe_until`.
    fn check(&mut self, log: Vec<Vec<u8>>, safe_until: Instant, now: Instant) {
        let name = format!("{}-{}", self.topic, self.index);
        for (offset, (value, _)) in self.seen.iter().enumerate().filter(|(_, (_, at))| *at <= safe_until) {
            assert!(log.get(offset) == Some(value), "{name} has lost offset {offset}, which was read");
        }
        for (producer, sent) in self.sent.iter_mut().enumerate() {
            let mut stored = (0..).zip(&log).filter(|(_, value)| value[0] == producer as u8).peekable();
            for batch in sent {
                let base = stored.peek().map(|(offset, _)| *offset);
                let values: Vec<_> = stored.by_ref().take(batch.values.len()).map(|(_, value)| value.clone()).collect();
                assert!(base.is_none() || values == batch.values, "{name} is out of order at {base:?}");
                match batch.acknowledged {
                    Some((offset, at)) if base.is_some() || at <= safe_until => {
                        assert_eq!(base, Some(offset), "{name}")
                    }
                    _ => batch.acknowledged = None,
                }
            }
            assert!(stored.next().is_none(), "{name} holds a record twice");
        }
        self.seen = log.into_iter().map(|value| (value, now)).collect();
    }
}

/// Keeps up to five batches in flight, and resends them in order after an error, until the connection breaks or a
/// log dir goes offline.
async fn write(
    host: Host,
    mut link: TestConnection,
    history: Rc<RefCell<History>>,
    producer: usize,
    log_dirs: LogDirHealth,
) -> io::Result<()> {
    let (topic, index) = (history.borrow().topic, history.borrow().index);
    loop {
        let unacknowledged = history.borrow().sent[producer].iter().position(|sent| sent.acknowledged.is_none());
        let first = unacknowledged.unwrap_or(history.borrow().sent[producer].len());
        let mut in_flight = VecDeque::new();
        for at in first..=first + host.random() as usize % 5 {
            if at == history.borrow().sent[producer].len() {
                history.borrow_mut().extend(producer, &host);
            }
            let records = {
                let sent = &history.borrow().sent[producer][at];
                numbered(producer as i64, sent.sequence, &sent.values)
            };
            link.send(PRODUCE, &produce_request(topic, index, records)).await?;
            in_flight.push_back(at);
        }
        let mut refused = false;
        for at in in_flight {
            let response = link.acknowledgement().await?;
            match response.error_code {
                code::NONE => {
                    let acknowledged = &mut history.borrow_mut().sent[producer][at].acknowledged;
                    assert_eq!(acknowledged.get_or_insert((response.base_offset, host.now())).0, response.base_offset);
                }
                code::KAFKA_STORAGE_ERROR => refused = true,
                code::NOT_ENOUGH_REPLICAS if refused => {}
                code::NOT_LEADER_OR_FOLLOWER if log_dirs.has_offline() => return Ok(()),
                other => panic!("{topic}-{index} refused a batch with {other}: {:?}", response.error_message),
            }
        }
        let delay_max = if refused || host.random().is_multiple_of(3) { 2_000_000 } else { 2000 };
        host.sleep(Duration::from_micros(host.random() % delay_max)).await;
    }
}

async fn consume(
    host: Host,
    mut link: TestConnection,
    history: Rc<RefCell<History>>,
    log_dirs: LogDirHealth,
) -> io::Result<()> {
    let (topic, index) = (history.borrow().topic, history.borrow().index);
    loop {
        let next = history.borrow().seen.len() as i64;
        link.send(FETCH, &FetchRequest { max_wait_ms: 5000, ..fetch_request(topic, &[(index, next)]) }).await?;
        let data = link.receive::<FetchRequest>(FETCH).await?.responses.remove(0).partitions.remove(0);
        if data.error_code != code::NONE && log_dirs.has_offline() {
            return Ok(());
        }
        assert_eq!(data.error_code, code::NONE);
        for (expected, (offset, value)) in (next..).zip(record::values(bytes_of(&data))) {
            assert_eq!(offset.0, expected);
            history.borrow_mut().seen.push((value, host.now()));
        }
    }
}

struct RandomRun {
    server: Server,
    host: Host,
    histories: Vec<Rc<RefCell<History>>>,
}

impl RandomRun {
    fn below(&self, bound: u64) -> u64 {
        self.host.random() % bound
    }

    async fn pause_up_to(&self, span: Duration) {
        self.host.sleep(Duration::from_micros(self.below(span.as_micros() as u64))).await;
    }

    async fn create_topics(&mut self) {
        for (topic, flush_messages) in TOPICS {
            let segment_bytes = ["30000", "300000", "100000000"][self.below(3) as usize];
            let settings = [("flush.messages", flush_messages), ("internal.segment.bytes", segment_bytes)];
            self.server.create(topic, PARTITIONS, &settings).await;
            let history = |index| History { topic, index, sent: Default::default(), seen: Vec::new() };
            self.histories.extend((0..PARTITIONS).map(|index| Rc::new(RefCell::new(history(index)))));
        }
    }

    async fn load(&self) {
        for history in &self.histories {
            let (topic, index) = (history.borrow().topic, history.borrow().index);
            for producer in 0..PRODUCERS {
                let writer = write(
                    self.host.clone(),
                    self.server.leader(topic, index).await,
                    history.clone(),
                    producer,
                    self.server.log_dirs.clone(),
                );
                self.host.spawn(async { drop(writer.await) });
            }
            let reader = consume(
                self.host.clone(),
                self.server.leader(topic, index).await,
                history.clone(),
                self.server.log_dirs.clone(),
            );
            self.host.spawn(async { drop(reader.await) });
        }
        for _ in 0..self.below(3) {
            self.pause_up_to(3 * SECOND).await;
            match self.below(3) {
                0 => self.server.machine.set_capacity(Some(self.below(8 << 20))),
                1 => self.server.machine.fail_writes(true),
                _ => {}
            }
            self.pause_up_to(SECOND).await;
        }
        if self.below(2) == 0 {
            self.clear_disk_faults();
            self.pause_up_to(6 * SECOND).await;
        }
        // The disk is idle most of the time, so time the crash to follow a write.
        let (writes, deadline) = (self.server.machine.stats().writes + self.below(20), self.host.now() + 2 * SECOND);
        while self.server.machine.stats().writes < writes && self.host.now() < deadline {
            self.pause_up_to(SECOND / 500).await;
        }
    }

    fn has_stopped_syncing(&self) -> bool {
        self.server.halted().is_some() || self.server.log_dirs.has_offline()
    }

    fn clear_disk_faults(&self) {
        self.server.machine.set_capacity(None);
        self.server.machine.fail_writes(false);
    }

    /// Ends the process, and sometimes its successors during their recovery. Returns whether the power was cut.
    async fn crash(&mut self) -> bool {
        let mut power_was_cut = false;
        if self.below(6) == 0 && !self.has_stopped_syncing() {
            self.clear_disk_faults();
            self.server.stop().await;
            self.server.cut_power();
            return false;
        }
        loop {
            if self.below(2) == 0 {
                self.server.cut_power();
                power_was_cut = true;
            } else {
                self.server.kill();
            }
            self.clear_disk_faults();
            self.server.config.cores = Some(1 + self.below(3) as u16);
            if self.below(3) > 0 {
                return power_was_cut;
            }
            self.server.boot();
            self.pause_up_to(SECOND / 10).await;
        }
    }

    async fn round(&mut self) {
        let began = self.host.now();
        self.load().await;
        // We do not know when the node stopped syncing.
        let a_second_ago = Instant::default() + (self.host.now() - Instant::default()).saturating_sub(SECOND);
        let synced_until = if self.has_stopped_syncing() { began } else { began.max(a_second_ago) };
        let power_was_cut = self.crash().await;
        self.server.pause(SECOND).await;
        self.server.start().await;
        for history in &self.histories {
            let (topic, index) = (history.borrow().topic, history.borrow().index);
            let log = self.server.leader(topic, index).await.values_of(topic, index).await;
            let safe_until = if power_was_cut && topic != "synced" { synced_until } else { self.host.now() };
            history.borrow_mut().check(log, safe_until, self.host.now());
        }
    }
}

/// Returns the final number of records in the logs, and a digest of the run.
fn run(seed: u64) -> (usize, u64) {
    let world = World::new(seed);
    let mut server = Server::new(&world, &["log.dirs=/one,/two"]);
    // Small enough that caches evict, the journal wraps and snapshots are taken constantly.
    server.config.core_memory_bytes = [1 << 20, 4 << 20, 64 << 20][seed as usize % 3];
    let mut run = RandomRun { server, host: world.host(), histories: Vec::new() };
    world.run(async {
        run.server.start().await;
        run.create_topics().await;
        for _ in 0..ROUNDS {
            run.round().await;
        }
    });
    (run.histories.iter().map(|history| history.borrow().seen.len()).sum(), world.random())
}

#[test]
fn acknowledged_records_survive_every_recovery_once_and_in_order() {
    let records = for_seeds(0..24, |seed| run(seed).0);
    assert!(records.iter().sum::<usize>() > 1000 * records.len(), "the runs wrote only {records:?} records");
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(7), run(7));
}
