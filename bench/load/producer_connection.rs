//! A producer's non-blocking connection to one leader.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use ringmill::internal::wire::produce::{ProduceRequest, ProduceResponse};

use super::template::Template;
use super::work::Work;
use crate::client::{Connection, check, wall_time};

/// The most requests that an idempotent producer may have in flight.
const IN_FLIGHT_MAX: usize = 5;

pub struct ProducerConnection {
    connection: Connection,
    pub template: Template,
    /// The latest request, and how much of it the socket has taken.
    frame: Vec<u8>,
    written: usize,
    /// The socket took less than it was given.
    pub is_blocked: bool,
    in_flight: VecDeque<Work>,
    /// The responses received since it was opened.
    pub answered: u64,
}

impl ProducerConnection {
    pub fn open(connection: Connection, template: Template) -> Result<Self> {
        connection.socket().set_nonblocking(true)?;
        let (frame, in_flight) = (template.frame().to_vec(), VecDeque::new());
        Ok(Self { connection, template, written: frame.len(), frame, is_blocked: false, in_flight, answered: 0 })
    }

    pub fn stream(&self) -> &TcpStream {
        self.connection.socket()
    }

    /// Writes until the pipeline or the socket is full. Returns how many requests it began, at most `wanted`.
    ///
    /// Each request has its own write, as with Kafka's clients.
    pub fn send(&mut self, wanted: u64) -> Result<u64> {
        self.flush()?;
        let mut begun = 0;
        while begun < wanted && self.in_flight.len() < IN_FLIGHT_MAX && !self.is_blocked {
            let correlation_id = self.connection.next_correlation_id();
            self.in_flight.push_back(self.template.patch(&mut self.frame, correlation_id, wall_time()));
            (self.written, begun) = (0, begun + 1);
            self.flush()?;
        }
        Ok(begun)
    }

    fn flush(&mut self) -> Result<()> {
        let result = self.write_unsent();
        self.is_blocked = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if self.is_blocked { Ok(()) } else { Ok(result.map_err(|cause| self.connection.lost(cause))?) }
    }

    fn write_unsent(&mut self) -> io::Result<()> {
        while self.written < self.frame.len() {
            self.written += self.connection.writer().write(&self.frame[self.written..])?;
        }
        self.connection.writer().flush()
    }

    pub fn read(&mut self) -> Result<()> {
        Ok(self.connection.fill()?)
    }

    /// Takes the next buffered response, and returns what it acknowledges.
    pub fn take(&mut self) -> Result<Option<Work>> {
        if !self.connection.has_negotiated() {
            let Some(_) = self.connection.take_frame()? else { return Ok(None) };
        } else {
            let Some(response) = self.connection.take::<ProduceRequest>()? else { return Ok(None) };
            self.check(&response)?;
        }
        self.answered += 1;
        self.in_flight.pop_front().context("a reply came to no request").map(Some)
    }

    fn check(&self, response: &ProduceResponse) -> Result<()> {
        let (mut batches, sent) = (0, self.template.batches());
        for answer in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
            check(answer.error_code, "Produce").with_context(|| format!("partition {}", answer.index))?;
            batches += 1;
        }
        ensure!(batches == sent, "Produce was answered for {batches} of {sent} partitions");
        Ok(())
    }
}
