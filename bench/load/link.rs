//! A producer's connection to one leader, which never blocks.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::ops::Range;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::Work;
use super::template::Template;
use crate::bench::client::{Connection, Lost, check};
use crate::bench::workload::Shape;
use crate::model::Timestamp;
use crate::wire::produce::ProduceRequest;

/// The most that an idempotent client may have.
pub const IN_FLIGHT_MAX: usize = 5;

pub struct Link {
    connection: Connection,
    template: Template,
    shape: Shape,
    /// Copies of the template, back to back, so that one write can fill the pipeline.
    frames: Vec<u8>,
    unsent: Range<usize>,
    /// Records, for each partition.
    acknowledged: Vec<i64>,
}

impl Link {
    pub fn open(connection: Connection, template: Template, shape: Shape) -> Result<Self> {
        connection.stream.set_nonblocking(true)?;
        let frames = template.frame().repeat(IN_FLIGHT_MAX);
        Ok(Self { connection, template, shape, frames, unsent: 0..0, acknowledged: vec![0; shape.partitions] })
    }

    pub fn stream(&self) -> &TcpStream {
        &self.connection.stream
    }

    pub fn in_flight(&self) -> usize {
        self.connection.in_flight()
    }

    pub fn acknowledged(&self) -> &[i64] {
        &self.acknowledged
    }

    /// What one request carries.
    pub fn request(&self) -> Work {
        Work { records: (self.template.batches() * self.shape.records) as u64, bytes: self.template.payload_bytes() }
    }

    /// Writes until the pipeline or the socket is full. Returns how many requests it began, at most `wanted`.
    pub fn send(&mut self, wanted: u64) -> Result<u64> {
        self.flush()?;
        let count = wanted.min((IN_FLIGHT_MAX - self.in_flight()) as u64);
        if count == 0 || !self.unsent.is_empty() {
            return Ok(0);
        }
        let now = Timestamp(SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64);
        let frame_bytes = self.template.frame().len();
        self.unsent = 0..count as usize * frame_bytes;
        for frame in self.frames[self.unsent.clone()].chunks_exact_mut(frame_bytes) {
            self.template.patch(frame, self.connection.next_correlation_id(), now);
        }
        self.flush()?;
        Ok(count)
    }

    fn flush(&mut self) -> Result<()> {
        match self.write_unsent() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            outcome => outcome.context(Lost),
        }
    }

    fn write_unsent(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            self.unsent.start += self.connection.write(&self.frames[self.unsent.clone()])?;
        }
        self.connection.flush()
    }

    /// Reads once, which is enough for a whole pipeline's replies. Returns what they acknowledged.
    pub fn receive(&mut self) -> Result<Work> {
        let mut work = Work::default();
        self.connection.fill()?;
        while let Some(response) = self.connection.take::<ProduceRequest>()? {
            let mut batches = 0;
            for partition in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
                let index = partition.index;
                check(partition.error_code, "Produce").with_context(|| format!("partition {index}"))?;
                let acknowledged = self.acknowledged.get_mut(index as usize);
                *acknowledged.context("Produce was answered for an unknown partition")? += self.shape.records as i64;
                batches += 1;
            }
            ensure!(
                batches == self.template.batches(),
                "Produce was answered for {batches} of {}",
                self.template.batches()
            );
            work += self.request();
        }
        Ok(work)
    }
}
