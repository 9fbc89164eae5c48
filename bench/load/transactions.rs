//! The loops that drive transactional producers, and the account of what they commit.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use super::consumer::Consumer;
use super::transactor::{Step, Transactor};
use super::{Limit, Work};
use crate::bench::client::{PATIENCE, eventually};
use crate::bench::topic::Topic;
use crate::bench::workload::{Shape, TRANSACTION};

/// One in so many ids has a transaction under way. Kafka backs off when a transaction meets the markers of the last,
/// and with this rest it does not have to.
const IDS_PER_TRANSACTION: usize = 4;

pub struct Transactions {
    transactors: Vec<Transactor>,
    /// Those with no transaction, the longest rested first.
    resting: VecDeque<usize>,
    /// It reads committed records only, and always has a fetch under way if the commits are paced.
    consumer: Consumer,
    received: u64,
}

impl Transactions {
    pub fn open(address: SocketAddr, topic: &Topic, shape: Shape, is_paced: bool) -> Result<Self> {
        let transactors = (0..shape.producers).map(|place| Transactor::open(address, topic, shape.value_bytes, place));
        let transactors = transactors.collect::<Result<_>>()?;
        let mut consumer = Consumer::open(address, topic, 0..shape.partitions)?.of_committed();
        if is_paced {
            consumer.start_polling()?;
        }
        Ok(Self { transactors, resting: (0..shape.producers).collect(), consumer, received: 0 })
    }

    fn begin(&mut self) -> Result<usize> {
        let index = self.resting.pop_front().expect("most ids rest");
        self.transactors[index].begin().map(|()| index)
    }

    /// Begins a transaction whenever one is committed, until the limit.
    pub fn flood(&mut self, limit: Limit) -> Result<Work> {
        let (epoll, count) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, self.transactors.len());
        for (index, transactor) in (0..).zip(&self.transactors) {
            epoll.add(transactor.stream(), EpollEvent::new(EpollFlags::EPOLLIN, index))?;
        }
        let (deadline, timeout) = (Instant::now() + limit.time, EpollTimeout::try_from(PATIENCE)?);
        let (mut work, mut events) = (Work::default(), vec![EpollEvent::empty(); count]);
        (0..count / IDS_PER_TRANSACTION).try_for_each(|_| self.begin().map(drop))?;
        while self.resting.len() < count {
            let ready = match epoll.wait(&mut events, timeout) {
                Err(Errno::EINTR) => continue,
                ready => ready?,
            };
            let now = Instant::now();
            ensure!(ready > 0 && now < deadline + PATIENCE, "a transaction has taken {PATIENCE:?}");
            for index in events[..ready].iter().map(|event| event.data() as usize) {
                let Some(Step::Committed(committed)) = self.transactors[index].poll()? else { continue };
                work += committed;
                self.resting.push_back(index);
                if now < deadline && work.bytes < limit.bytes {
                    self.begin()?;
                }
            }
        }
        Ok(work)
    }

    /// Runs one transaction at a time, and begins one in each `interval` at most. Like the loop of single records, it
    /// polls and never sleeps.
    pub fn pace(&mut self, interval: Duration, time: Duration, latencies: &mut Histogram<u64>) -> Result<Work> {
        let (end, mut work) = (Instant::now() + time, Work::default());
        while Instant::now() < end {
            let next_due = Instant::now() + interval;
            let (committed, latency) = self.commit_one()?;
            work += committed;
            latencies.saturating_record(latency.as_nanos() as u64);
            while Instant::now() < next_due {
                thread::yield_now();
            }
        }
        Ok(work)
    }

    /// Also returns the time from sending EndTxn until the consumer had the last of the records.
    fn commit_one(&mut self) -> Result<(Work, Duration)> {
        let (index, start) = (self.begin()?, Instant::now());
        let expected = self.received + TRANSACTION.iter().sum::<u64>();
        let (mut sent_at, mut committed, mut latency) = (None, None, None);
        loop {
            if let Some(fetched) = self.consumer.poll()? {
                let arrival = Instant::now();
                self.consumer.fetch_again()?;
                self.received += fetched.records;
                ensure!(fetched.records == 0 || sent_at.is_some(), "records arrived before their commit was sent");
                latency = latency.or(sent_at.filter(|_| self.received == expected).map(|sent_at| arrival - sent_at));
            }
            match self.transactors[index].poll()? {
                Some(Step::Committing(at)) => sent_at = Some(at),
                Some(Step::Committed(work)) => committed = Some(work),
                None => {}
            }
            if let Some(outcome) = committed.zip(latency) {
                self.resting.push_back(index);
                return Ok(outcome);
            }
            ensure!(start.elapsed() < PATIENCE, "a transaction has taken {PATIENCE:?}");
            thread::yield_now();
        }
    }

    /// Each partition must hold its records and one marker for each commit, and the consumer must get every record.
    pub fn audit(&mut self, topic: &Topic) -> Result<()> {
        let commits: i64 = self.transactors.iter().map(|transactor| transactor.commits).sum();
        // The last markers follow the replies.
        eventually(|| topic.audit(|index| commits * (TRANSACTION[index] as i64 + 1)))?;
        let (expected, mut moved_at) = (commits as u64 * TRANSACTION.iter().sum::<u64>(), Instant::now());
        while self.received < expected && moved_at.elapsed() < PATIENCE {
            let records = self.consumer.fetch()?.records;
            self.received += records;
            if records > 0 {
                moved_at = Instant::now();
            }
        }
        ensure!(self.received == expected, "{expected} records were committed, but {} read", self.received);
        Ok(())
    }
}
