//! Builds one batch of dead letters, with Kafka's headers.

use super::SharePartitionContext;
use crate::coordinator::rpc::BATCH_BYTES_MAX;
use crate::coordinator::share::{ArchiveCause, DeadLetters};
use crate::model::{Offset, Timestamp};
use crate::protocol::record::{self, BatchBuilder, HEADER_BYTES, Record};
use crate::storage::ReadError;

/// The most dead letters in one batch.
pub const RECORDS_MAX: usize = 512;
/// How much of the log is read at a time, for the keys and values.
const READ_BYTES: usize = 256 << 10;
/// A dead letter's size, besides its key, its value, and the names of its topic and group.
const RECORD_OVERHEAD_BYTES: usize = 320;

pub struct DeadLetterBatch<'a> {
    pub builder: BatchBuilder,
    pub count: usize,
    /// The offset after the last one in the batch.
    pub end: Offset,
    context: &'a SharePartitionContext,
    /// Ascending.
    pending: &'a [DeadLetters],
    is_full: bool,
    /// At least its size.
    bytes: usize,
    bytes_max: usize,
    now: Timestamp,
    topic: &'a str,
    partition: String,
}

impl<'a> DeadLetterBatch<'a> {
    /// `topic` is the name of the records' own topic.
    pub fn new(
        context: &'a SharePartitionContext,
        topic: &'a str,
        pending: &'a [DeadLetters],
        bytes_max: usize,
    ) -> Self {
        Self {
            builder: BatchBuilder::default(),
            count: 0,
            end: Offset(0),
            context,
            pending,
            is_full: false,
            bytes: HEADER_BYTES,
            bytes_max: bytes_max.min(BATCH_BYTES_MAX),
            now: context.host().wall_time(),
            topic,
            partition: context.partition().log().id().index.to_string(),
        }
    }

    /// Adds as many of the pending dead letters as fit, and at least one.
    pub async fn fill(&mut self) -> Result<(), String> {
        let copies = self.context.settings().copies_dead_letters;
        self.add_headers_before(if copies { Offset(0) } else { Offset::LIMIT });
        while let Some((offset, _)) = self.next() {
            self.add_copies_from(offset).await.map_err(|cause| format!("offset {offset} cannot be read: {cause}"))?;
        }
        Ok(())
    }

    /// The first dead letter that is not in the batch yet. `None` if the batch is full.
    fn next(&self) -> Option<(Offset, &'a DeadLetters)> {
        let letters = self.pending.get(self.pending.partition_point(|it| it.offsets.end <= self.end))?;
        (!self.is_full).then(|| (self.end.max(letters.offsets.start), letters))
    }

    /// Adds those that one read returns. A record that is no longer in the log, or is corrupt, has only headers.
    async fn add_copies_from(&mut self, start: Offset) -> Result<(), String> {
        let partition = self.context.partition();
        if start < partition.log_start_offset() {
            self.add_headers_before(partition.log_start_offset());
            return Ok(());
        }
        let cursor = match partition.read(start, READ_BYTES, true).await {
            Ok(cursor) if cursor.next > start => cursor,
            Ok(_) => return Err("this leader has not seen it committed yet".into()),
            Err(error @ ReadError::Corrupt { .. }) => {
                self.warn_of_lost_copy(start, &error);
                self.add_headers_before(start + 1);
                return Ok(());
            }
            Err(error) => return Err(error.to_string()),
        };
        for (header, batch) in cursor.parts.iter().flat_map(|part| record::batches(part)) {
            if self.next().is_some_and(|(offset, _)| offset < header.next_offset()) {
                if let Err(error) = record::for_each_record(batch, |record| self.add_copy(&record)) {
                    self.warn_of_lost_copy(header.base_offset(), &error);
                }
                self.context.host().yield_if_due().await;
            }
        }
        self.add_headers_before(cursor.next);
        Ok(())
    }

    fn add_copy(&mut self, record: &Record<'_>) {
        self.add_headers_before(record.offset);
        if let Some(next) = self.next().filter(|(offset, _)| *offset == record.offset) {
            self.add(next, record.key, record.value);
        }
    }

    fn add_headers_before(&mut self, end: Offset) {
        while let Some(next) = self.next().filter(|(offset, _)| *offset < end) {
            self.add(next, None, None);
        }
    }

    /// A key and a value that no batch could hold are left out.
    fn add(&mut self, (offset, letters): (Offset, &DeadLetters), key: Option<&[u8]>, value: Option<&[u8]>) {
        let (group, data_bytes) =
            (&*self.context.group, [key, value].iter().flatten().map(|it| it.len()).sum::<usize>());
        let bytes = RECORD_OVERHEAD_BYTES + self.topic.len() + group.len() + data_bytes;
        let fits = self.bytes + bytes <= self.bytes_max;
        self.is_full = self.count == RECORDS_MAX || self.count > 0 && !fits;
        if self.is_full {
            return;
        }
        if !fits && data_bytes > 0 {
            self.warn_of_lost_copy(offset, &"the record is too large for the dead-letter topic");
            return self.add((offset, letters), None, None);
        }
        // Kafka's texts.
        let message = match letters.cause {
            ArchiveCause::Rejected => "Offset rejected by client.",
            ArchiveCause::DeliveryCountExceeded => "Offset delivery count exceeded the threshold.",
        };
        let headers = [
            ("__dlq.errors.topic", self.topic),
            ("__dlq.errors.partition", &self.partition),
            ("__dlq.errors.offset", &offset.to_string()),
            ("__dlq.errors.group", group),
            ("__dlq.errors.delivery.count", &letters.delivery_count.to_string()),
            ("__dlq.errors.message", message),
        ];
        let headers = headers.map(|(name, text)| (name.as_bytes(), Some(text.as_bytes())));
        self.builder.record_with(self.now, key, value, &headers);
        (self.count, self.bytes, self.end) = (self.count + 1, self.bytes + bytes, offset + 1);
    }

    fn warn_of_lost_copy(&self, offset: Offset, cause: &dyn std::fmt::Display) {
        let (topic, partition) = (self.topic, &self.partition);
        let warning =
            format_args!("the dead letter of offset {offset} in {topic}-{partition} has only headers: {cause}");
        self.context.manager.limits.warn(self.context.host().now(), warning);
    }
}
