//! Writes the records that were rejected, or are out of attempts, to the group's dead-letter topic (KIP-1191).
//!
//! A record is archived only once its dead letter is committed. So none is lost, though a retry may write one twice.
//! While the topic cannot be written, the records count against the limit of locks.

use std::ops::Range;
use std::time::Duration;

use super::{RETRY_BACKOFF, SharePartitionContext};
use crate::cluster::controller::NewTopic;
use crate::cluster::metadata::Topic;
use crate::config::ACCEPTS_DEAD_LETTERS;
use crate::coordinator::rpc::BATCH_BYTES_MAX;
use crate::coordinator::share::{ArchiveCause, DeadLetters};
use crate::metrics;
use crate::model::{Offset, PartitionId, Timestamp};
use crate::protocol::record::{self, BatchBuilder, HEADER_BYTES};
use crate::protocol::wire::share::rpc::AppendDeadLetters;
use crate::storage::ReadError;

const RETRY_BACKOFF_MAX: Duration = Duration::from_secs(2);
/// The most dead letters in one batch.
const RECORDS_MAX: usize = 512;
/// How much of the log is read at a time, for the keys and values.
const READ_BYTES: usize = 256 << 10;
/// A dead letter's size, besides its key, its value, and the names of its topic and group.
const RECORD_OVERHEAD_BYTES: usize = 320;

/// Never completes.
pub async fn run(context: &SharePartitionContext) {
    let mut backoff = RETRY_BACKOFF;
    loop {
        let pending = || context.peek(|rules| rules.dead_letters().next().is_some()).unwrap_or(false);
        context.committed.until(pending).await;
        match write_some(context).await {
            Ok(()) => backoff = RETRY_BACKOFF,
            Err(problem) => {
                metrics::with(|meters| meters.share_dead_letter_failures.add(1));
                let warning =
                    format_args!("the share group {:.200} has dead letters waiting: {problem}", context.group);
                context.manager.limits.warn(context.host().now(), warning);
                context.host().sleep(backoff).await;
                backoff = RETRY_BACKOFF_MAX.min(2 * backoff);
            }
        }
        context.host().yield_if_due().await;
    }
}

async fn write_some(context: &SharePartitionContext) -> Result<(), String> {
    let pending = context.peek(|rules| Vec::from_iter(rules.dead_letters().take(RECORDS_MAX))).unwrap_or_default();
    let name = context.settings().dead_letter_topic.clone();
    let written = match name {
        Some(name) => append(context, &name, &pending).await?,
        // The group has given up its dead-letter topic.
        None => Offset::LIMIT,
    };
    let done = pending.iter().map(|it| it.offsets.start..it.offsets.end.min(written));
    context.update(|rules| done.for_each(|offsets| rules.on_dead_letters_committed(offsets)));
    Ok(())
}

/// Appends one batch, and returns the offset before which all of `pending` is in it.
async fn append(context: &SharePartitionContext, name: &str, pending: &[DeadLetters]) -> Result<Offset, String> {
    let (broker, source) = (&context.manager.broker, context.partition().log().id());
    let image = broker.image();
    image.layers(&broker.config).check_dead_letter_topic(name)?;
    let Some(topic) = image.topic(name) else { return Err(create_topic(context, name).await) };
    check_accepts_dead_letters(topic)?;
    let mut batch = DeadLetterBatch {
        builder: BatchBuilder::default(),
        count: 0,
        bytes: HEADER_BYTES,
        bytes_max: image.topic_config(topic, &broker.config).max_message_bytes.min(BATCH_BYTES_MAX),
        now: context.host().wall_time(),
        topic: image.topic_by_id(source.topic).ok_or("its topic has been deleted")?.name.as_str(),
        partition: source.index.to_string(),
        group: &context.group,
        end: Offset(0),
    };
    let copies = context.settings().copies_dead_letters;
    for letters in pending {
        if copies {
            batch.add_copies(context, letters).await?
        } else {
            batch.add_headers(letters, letters.offsets.clone())
        }
        if batch.end < letters.offsets.end {
            break;
        }
    }
    if batch.count > 0 {
        let partition = PartitionId { topic: topic.id, index: source.index % topic.partitions.len() as i32 };
        let append = AppendDeadLetters { partition, batch: batch.builder.build().into() };
        context
            .manager
            .rpc
            .append_dead_letters(append)
            .await
            .map_err(|error| format!("{name} cannot be written: {error}"))?;
        metrics::with(|meters| meters.share_dead_letters.add(batch.count as u64));
    }
    Ok(batch.end)
}

fn check_accepts_dead_letters(topic: &Topic) -> Result<(), String> {
    match topic.configs.get(ACCEPTS_DEAD_LETTERS) {
        Some(value) if value.trim().eq_ignore_ascii_case("true") => Ok(()),
        _ => Err(format!("the topic {} needs {ACCEPTS_DEAD_LETTERS}=true", topic.name)),
    }
}

/// Creates the topic if the node's settings allow it, and returns why it cannot be written yet.
async fn create_topic(context: &SharePartitionContext, name: &str) -> String {
    let broker = &context.manager.broker;
    if !broker.image().layers(&broker.config).creates_dead_letter_topics() {
        return format!("the topic {name} does not exist; create it with {ACCEPTS_DEAD_LETTERS}=true");
    }
    let configs = vec![(ACCEPTS_DEAD_LETTERS.into(), Some("true".into()))];
    let topic = NewTopic { name: name.into(), partitions: -1, replication_factor: -1, configs, ..NewTopic::default() };
    let results = broker.controller.create_topics(vec![topic.with_defaults_of(&broker.config)], false).await;
    match results.and_then(|mut results| results.remove(0)) {
        Ok(_) => format!("the topic {name} is being created"),
        Err(error) => format!("the topic {name} cannot be created: {error}"),
    }
}

struct DeadLetterBatch<'a> {
    builder: BatchBuilder,
    count: usize,
    /// At least its size.
    bytes: usize,
    bytes_max: usize,
    now: Timestamp,
    topic: &'a str,
    partition: String,
    group: &'a str,
    /// The offset after the last one that needs no later batch.
    end: Offset,
}

impl DeadLetterBatch<'_> {
    /// Returns whether there was room. A key and a value that no batch could hold are left out.
    fn add(&mut self, letters: &DeadLetters, offset: Offset, key: Option<&[u8]>, value: Option<&[u8]>) -> bool {
        let data_bytes: usize = [key, value].iter().flatten().map(|it| it.len()).sum();
        let bytes = RECORD_OVERHEAD_BYTES + self.topic.len() + self.group.len() + data_bytes;
        let fits = self.bytes + bytes <= self.bytes_max;
        if self.count == RECORDS_MAX || self.count > 0 && !fits {
            return false;
        }
        if !fits && data_bytes > 0 {
            let (topic, partition) = (self.topic, &self.partition);
            tracing::warn!(
                "the dead letter of offset {offset} in {topic}-{partition} has only headers, because the record is too \
                 large for the dead-letter topic"
            );
            return self.add(letters, offset, None, None);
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
            ("__dlq.errors.group", self.group),
            ("__dlq.errors.delivery.count", &letters.delivery_count.to_string()),
            ("__dlq.errors.message", message),
        ];
        self.builder.record_with(
            self.now,
            key,
            value,
            &headers.map(|(name, text)| (name.as_bytes(), Some(text.as_bytes()))),
        );
        (self.count, self.bytes, self.end) = (self.count + 1, self.bytes + bytes, offset + 1);
        true
    }

    /// Adds as many of the offsets as fit, without keys and values.
    fn add_headers(&mut self, letters: &DeadLetters, offsets: Range<Offset>) {
        _ = (offsets.start.0..offsets.end.0).all(|offset| self.add(letters, Offset(offset), None, None));
    }

    /// Adds as many as one read returns and as fit. An offset whose record is no longer in the log has only headers.
    async fn add_copies(&mut self, context: &SharePartitionContext, letters: &DeadLetters) -> Result<(), String> {
        let (partition, Range { start, end }) = (context.partition(), letters.offsets.clone());
        if start < partition.log_start_offset() {
            self.add_headers(letters, start..end.min(partition.log_start_offset()));
            return Ok(());
        }
        let unreadable = |error: &dyn std::fmt::Display| format!("offset {start} cannot be read: {error}");
        let cursor = partition.read(start, READ_BYTES, true).await.map_err(|error: ReadError| unreadable(&error))?;
        if cursor.next <= start {
            return Err(unreadable(&"this leader has not seen it committed yet"));
        }
        self.end = start;
        let batches = cursor.parts.iter().flat_map(|part| record::batches(part));
        for (_, batch) in batches.take_while(|(header, _)| header.base_offset() < end) {
            let mut has_room = true;
            let copy = |record: record::Record<'_>| {
                if has_room && (start..end).contains(&record.offset) {
                    self.add_headers(letters, self.end..record.offset);
                    has_room = self.end == record.offset && self.add(letters, record.offset, record.key, record.value);
                }
            };
            record::for_each_record(batch, copy).map_err(|error| unreadable(&error))?;
            if !has_room {
                return Ok(());
            }
        }
        self.add_headers(letters, self.end..end.min(cursor.next));
        Ok(())
    }
}
