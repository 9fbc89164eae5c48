//! The loops that drive producers and consumers. Each returns only when all that it began has ended.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use super::consumer::Consumer;
use super::producer::Producer;
use super::{Limit, Work};
use crate::bench::client::PATIENCE;

/// Keeps every pipeline full until the limit.
pub fn flood(producers: &mut [Producer], limit: Limit) -> Result<Work> {
    let requests = limit.bytes.div_ceil(producers[0].links[0].request().bytes);
    flood_requests(producers, limit.time, requests)
}

pub fn flood_requests(producers: &mut [Producer], time: Duration, mut allowed: u64) -> Result<Work> {
    let (epoll, mut places) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, Vec::new());
    for (index, producer) in producers.iter().enumerate() {
        for (leader, link) in producer.links.iter().enumerate() {
            // Each socket is writable now, and that first event starts its producer.
            let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
            epoll.add(link.stream(), EpollEvent::new(flags, places.len() as u64))?;
            places.push((index, leader));
        }
    }
    let (deadline, timeout) = (Instant::now() + time, EpollTimeout::try_from(PATIENCE)?);
    let (mut begun, mut work) = (0, Work::default());
    let mut events = vec![EpollEvent::empty(); places.len()];
    while begun < allowed || !producers.iter().all(Producer::is_idle) {
        let ready = match epoll.wait(&mut events, timeout) {
            Err(Errno::EINTR) => continue,
            ready => ready?,
        };
        ensure!(ready > 0, "the broker has not answered for {PATIENCE:?}");
        if Instant::now() >= deadline {
            allowed = begun;
        }
        for event in &events[..ready] {
            let (index, leader) = places[event.data() as usize];
            let producer = &mut producers[index];
            if event.events() != EpollFlags::EPOLLOUT {
                work += producer.links[leader].receive()?;
            }
            begun += producer.send(allowed - begun)?;
        }
    }
    Ok(work)
}

/// Sends single records through one partition to a waiting consumer, and notes the nanoseconds from when each was due until it arrived. So a
/// stall counts against every record that it held up, also those that a full pipeline kept from being sent.
///
/// The loop polls and never sleeps, because the time that a CPU takes to wake would count as the broker's.
pub fn pace(
    producer: &mut Producer,
    consumer: &mut Consumer,
    interval: Option<Duration>,
    time: Duration,
    latencies: &mut Histogram<u64>,
) -> Result<Work> {
    let start = Instant::now();
    let (end, mut next_due) = (start + time, start + interval.unwrap_or_default());
    // When each record that has not arrived was due. The last `unsent` of them wait for room in the pipeline.
    let (mut due, mut unsent, mut work) = (VecDeque::new(), 0, Work::default());
    while next_due < end || !due.is_empty() || !producer.is_idle() {
        let now = Instant::now();
        if next_due < end && next_due <= now && (interval.is_some() || due.is_empty()) {
            due.push_back(if interval.is_some() { next_due } else { now });
            next_due = interval.map_or(now, |interval| next_due + interval);
            unsent += 1;
        }
        unsent -= producer.send(unsent)?;
        if let Some(fetched) = consumer.poll()? {
            let arrival = Instant::now();
            consumer.fetch_again()?;
            ensure!(fetched.records <= due.len() as u64 - unsent, "more records arrived than were sent");
            for due in due.drain(..fetched.records as usize) {
                latencies.saturating_record((arrival - due).as_nanos() as u64);
            }
            work += fetched;
        }
        producer.links[0].receive()?;
        ensure!(now < *due.front().unwrap_or(&end) + PATIENCE, "a record is {PATIENCE:?} late");
        // The kernel's own threads, which finish the broker's writes, may want this CPU.
        thread::yield_now();
    }
    Ok(work)
}

/// Has each consumer read its share of the first `bytes` of the log, again and again.
pub fn reread(consumers: &mut [Consumer], bytes: u64, time: Duration) -> Result<Work> {
    let (share, deadline) = (bytes / consumers.len() as u64, Instant::now() + time);
    let read = |consumer: &mut Consumer| {
        let mut work = Work::default();
        while Instant::now() < deadline {
            if consumer.bytes_since_start() >= share {
                consumer.rewind();
            }
            work += consumer.fetch()?;
        }
        anyhow::Ok(work)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = consumers.iter_mut().map(|consumer| scope.spawn(|| read(consumer))).collect();
        let mut work = Work::default();
        for thread in threads {
            work += thread.join().expect("a panic aborts")?;
        }
        Ok(work)
    })
}
