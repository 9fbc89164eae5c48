//! One idempotent producer on one connection, which never blocks.

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::template::Template;
use crate::bench::client::{Connection, Lost, Topic, check};
use crate::bench::workload::Shape;
use crate::model::Timestamp;
use crate::wire::produce::ProduceRequest;

/// The most that an idempotent client may have.
const IN_FLIGHT_MAX: usize = 5;

pub struct Producer {
    connection: Connection,
    template: Template,
    shape: Shape,
    /// Copies of the template, back to back, so that one write can fill the pipeline.
    frames: Vec<u8>,
    unsent: Range<usize>,
    /// Records, for each partition.
    acknowledged: Vec<i64>,
}

impl Producer {
    pub fn open(address: SocketAddr, topic: &Topic, shape: Shape, place: usize) -> Result<Self> {
        let mut connection = Connection::open(address)?;
        let template = Template::new(&topic.name, shape, connection.init_producer()?, place);
        connection.stream.set_nonblocking(true)?;
        let frames = template.frame().repeat(IN_FLIGHT_MAX);
        Ok(Self { connection, template, shape, frames, unsent: 0..0, acknowledged: vec![0; shape.partitions] })
    }

    pub fn stream(&self) -> &TcpStream {
        &self.connection.stream
    }

    pub fn is_idle(&self) -> bool {
        self.connection.in_flight() == 0
    }

    pub fn acknowledged(&self) -> &[i64] {
        &self.acknowledged
    }

    /// The bytes of the batches in one request.
    pub fn request_bytes(&self) -> u64 {
        self.template.payload_bytes()
    }

    pub fn request_records(&self) -> u64 {
        (self.shape.batches * self.shape.records) as u64
    }

    /// Writes until the pipeline or the socket is full. Returns how many requests it began, at most `wanted`.
    pub fn send(&mut self, wanted: u64) -> Result<u64> {
        self.flush()?;
        let count = wanted.min((IN_FLIGHT_MAX - self.connection.in_flight()) as u64);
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
        while !self.unsent.is_empty() {
            match self.connection.stream.write(&self.frames[self.unsent.clone()]) {
                Ok(count) => self.unsent.start += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).context(Lost),
            }
        }
        Ok(())
    }

    /// Reads once, which is enough for a whole pipeline's replies.
    pub fn receive(&mut self) -> Result<()> {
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
            ensure!(batches == self.shape.batches, "Produce was answered for {batches} of {}", self.shape.batches);
        }
        Ok(())
    }
}
