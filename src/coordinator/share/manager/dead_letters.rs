//! Writes the records that were rejected, or are out of attempts, to the group's dead-letter topic (KIP-1191).
//!
//! A record is archived only once its dead letter is committed. So none is lost, though a retry may write one twice.
//! While the topic cannot be written, the records count against the limit of locks.

use std::time::Duration;

use super::dead_letter_batch::{DeadLetterBatch, RECORDS_MAX};
use super::{RETRY_BACKOFF, SharePartitionContext};
use crate::cluster::controller::NewTopic;
use crate::cluster::metadata::Topic;
use crate::config::ACCEPTS_DEAD_LETTERS;
use crate::coordinator::share::DeadLetters;
use crate::metrics;
use crate::model::{Offset, PartitionId};
use crate::protocol::wire::share::rpc::AppendDeadLetters;

const RETRY_BACKOFF_MAX: Duration = Duration::from_secs(2);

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
    let config = image.topic_config(topic, &broker.config);
    if config.cleanup.compact {
        return Err(format!("the topic {name} is compacted, which would remove dead letters or refuse them"));
    }
    let source_topic = image.topic_by_id(source.topic).ok_or("its topic has been deleted")?;
    let mut batch = DeadLetterBatch::new(context, source_topic.name.as_str(), pending, config.max_message_bytes);
    batch.fill().await?;
    let partition = PartitionId { topic: topic.id, index: source.index % topic.partitions.len() as i32 };
    let append = AppendDeadLetters { partition, batch: batch.builder.build().into() };
    let appended = context.manager.rpc.append_dead_letters(append).await;
    appended.map_err(|error| format!("{name} cannot be written: {error}"))?;
    metrics::with(|meters| meters.share_dead_letters.add(batch.count as u64));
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
