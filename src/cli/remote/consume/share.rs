//! `ringmill consume --share`: prints a share group's records, and accepts each once standard output has all of it.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::libc::PIPE_BUF;
use nix::poll::{PollFd, PollFlags, poll};

use super::format::Format;
use super::is_interrupted;
use crate::cli::client::Client;
use crate::cli::client::share::{ShareConsumer, ShareMember};
use crate::model::TopicId;

/// While standard output is full, heartbeats, locks and interruptions are checked this often.
const WRITE_WAIT_MS: u8 = 100;
/// With `--exit-at-end`, the lag is checked each time that no record has come for this long.
const IDLE_TIME: Duration = Duration::from_secs(1);

pub struct Printer<'a> {
    pub group: &'a str,
    pub topic: (&'a str, TopicId),
    pub format: Format,
    pub count: u64,
    pub exit_at_end: bool,
}

/// The text of the records of one poll.
#[derive(Default)]
struct Lines {
    text: Vec<u8>,
    /// Where each record ends in `text`.
    ends: Vec<usize>,
}

impl Printer<'_> {
    pub fn run(&self, client: &mut Client) -> Result<()> {
        let mut consumer = ShareConsumer::new(ShareMember::new(self.group, self.topic.0, self.topic.1));
        let printed = self.print(client, &mut consumer);
        let closed = consumer.close(client);
        printed.and(closed.map_err(Into::into))
    }

    fn print(&self, client: &mut Client, consumer: &mut ShareConsumer) -> Result<()> {
        let (mut left, mut idle_since) = (self.count, Instant::now());
        while left > 0 && !is_interrupted() {
            let mut lines = Lines::default();
            let polled = consumer.poll(client, left, &mut |partition, record, delivery_count| {
                if left > 0 {
                    left -= 1;
                    self.format
                        .write(&mut lines.text, partition, record, Some(delivery_count))
                        .expect("it is in memory");
                    lines.ends.push(lines.text.len());
                }
            });
            lines.write_and_accept(client, consumer)?;
            polled?;
            if !lines.ends.is_empty() || !consumer.is_fetching() {
                idle_since = Instant::now();
            } else if self.exit_at_end && idle_since.elapsed() >= IDLE_TIME {
                if !self.has_lag(client)? {
                    break;
                }
                idle_since = Instant::now();
            }
        }
        Ok(())
    }

    /// Records that other members hold count too, because they may be released. So does an unknown lag.
    fn has_lag(&self, client: &mut Client) -> Result<bool> {
        let offsets = client.share_offsets(self.group)?;
        let mut of_topic = offsets.iter().filter(|((topic, _), _)| topic == self.topic.0).map(|(_, offset)| offset);
        Ok(of_topic.any(|offset| offset.start.is_some() && offset.lag != Some(0)))
    }
}

impl Lines {
    /// Stops early if the command is interrupted.
    fn write_and_accept(&self, client: &mut Client, consumer: &mut ShareConsumer) -> Result<()> {
        let (mut written, mut accepted, mut kept_alive_at) = (0, 0, Instant::now());
        while written < self.text.len() && !is_interrupted() {
            written += write_when_ready(self.chunk_at(written))?;
            let complete = self.ends.partition_point(|&end| end <= written);
            consumer.accept(complete - accepted);
            accepted = complete;
            if kept_alive_at.elapsed() >= Duration::from_millis(WRITE_WAIT_MS.into()) {
                consumer.keep_alive(client)?;
                kept_alive_at = Instant::now();
            }
        }
        Ok(())
    }

    /// As many whole records as a pipe that has room takes without blocking, or a part of a longer one.
    fn chunk_at(&self, start: usize) -> &[u8] {
        let fitting = &self.ends[..self.ends.partition_point(|&end| end <= start + PIPE_BUF)];
        &self.text[start..fitting.last().copied().filter(|&end| end > start).unwrap_or(start + PIPE_BUF)]
    }
}

/// Returns how many bytes standard output took, which is none if it stayed full.
fn write_when_ready(bytes: &[u8]) -> io::Result<usize> {
    let stdout = io::stdout();
    let ready = poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::POLLOUT)], WRITE_WAIT_MS);
    match ready.and_then(|ready| if ready > 0 { nix::unistd::write(&stdout, bytes) } else { Ok(0) }) {
        Err(Errno::EINTR | Errno::EAGAIN) => Ok(0),
        result => Ok(result?),
    }
}

#[test]
fn a_chunk_ends_with_a_record_unless_that_is_too_long() {
    let ends = vec![10, 20, 30 + PIPE_BUF, 40 + PIPE_BUF];
    let lines = Lines { text: vec![0; 40 + PIPE_BUF], ends };
    assert_eq!([0, 20, 20 + PIPE_BUF].map(|start| lines.chunk_at(start).len()), [20, PIPE_BUF, 20]);
}
