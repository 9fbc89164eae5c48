//! `ringmill consume`.

mod format;
mod share;

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use self::format::Format;
use super::kafka_flags::TopicArg;
use super::values::{START_HELP, start};
use crate::cli::client::{Client, Consumer, GroupMember, LATEST, StartOffset, TopicPartition};
use crate::cli::exit::{Failure, Status};
use crate::cli::output::Output;
use crate::runtime;

const UNASSIGNED_POLL_INTERVAL: Duration = Duration::from_millis(50);

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

fn is_interrupted() -> bool {
    IS_INTERRUPTED.load(Ordering::Relaxed)
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    topic: TopicArg,
    #[arg(long, alias = "offset", value_name = "WHERE")]
    #[arg(default_value = "start", allow_hyphen_values = true, value_parser = start)]
    #[arg(help = format!("{START_HELP}. In a group it applies to partitions without a committed offset"))]
    from: StartOffset,
    /// Kafka's name for the default of `--from`
    #[arg(long, hide = true, conflicts_with = "from")]
    from_beginning: bool,
    /// Only these partitions, separated by commas
    #[arg(short, long, alias = "partition", value_name = "N", value_delimiter = ',', conflicts_with = "group")]
    partitions: Vec<i32>,
    /// Join this consumer group, and commit what was printed
    #[arg(short, long)]
    group: Option<String>,
    /// Join this share group, and accept what was printed. The group decides where it starts, which partitions it
    /// reads and whether it reads only committed records. A new one starts at the end: see `group reset --share`
    #[arg(long, value_name = "GROUP")]
    #[arg(conflicts_with_all = ["group", "from", "from_beginning", "partitions", "read_committed", "isolation_level"])]
    share: Option<String>,
    /// Leave out transactions that are open or aborted
    #[arg(long, default_value_if("isolation_level", "read_committed", "true"))]
    read_committed: bool,
    #[arg(long, hide = true, value_parser = ["read_committed", "read_uncommitted"], conflicts_with = "read_committed")]
    isolation_level: Option<String>,
    /// Exit after this many records
    #[arg(short = 'n', long, alias = "max-messages", value_name = "N")]
    count: Option<u64>,
    /// Exit after the records that the topic has now, and wait for no more. With --share, once the group has no lag
    #[arg(short, long)]
    exit_at_end: bool,
    /// Print each key, and this text, before its value
    #[arg(short = 'K', long, value_name = "TEXT")]
    pub key_separator: Option<String>,
}

impl Options {
    pub fn run(self, client: &mut Client, output: Output) -> Result<()> {
        if self.group.is_some() || self.share.is_some() {
            runtime::on_stop_signal(|| IS_INTERRUPTED.store(true, Ordering::Relaxed));
        }
        self.consume(client, output).with_context(|| format!("cannot consume the topic {:?}", self.topic.name()))
    }

    fn consume(&self, client: &mut Client, output: Output) -> Result<()> {
        let topic = client.topic(self.topic.name(), false)?;
        let format = Format::new(output, self.key_separator.clone());
        if let Some(group) = &self.share {
            let (topic, count) = ((self.topic.name(), topic.topic_id), self.count.unwrap_or(u64::MAX));
            return share::Printer { group, topic, format, count, exit_at_end: self.exit_at_end }.run(client);
        }
        let partitions = self.chosen(topic.partitions.len() as i32)?;
        let ends =
            self.exit_at_end.then(|| client.all_offsets_at(&partitions, LATEST, self.read_committed)).transpose()?;
        let mut consumer = Consumer::new(self.read_committed, ends);
        let Some(group) = &self.group else {
            consumer.assign(client.offsets_for(&partitions, self.from, self.read_committed)?);
            return self.print(client, &format, &mut consumer, None);
        };
        let mut member = GroupMember::new(group, self.topic.name(), topic.topic_id, self.from);
        let printed = self.print(client, &format, &mut consumer, Some(&mut member));
        let left = member.leave(client, &consumer);
        printed.and(left.map_err(Into::into))
    }

    fn chosen(&self, count: i32) -> Result<Vec<TopicPartition>, Failure> {
        if let Some(lacking) = self.partitions.iter().find(|index| !(0..count).contains(index)) {
            return Err(Failure(
                Status::NotFound,
                format!("it has {count} partitions, so there is no partition {lacking}"),
            ));
        }
        let chosen = (0..count).filter(|index| self.partitions.is_empty() || self.partitions.contains(index));
        Ok(chosen.map(|index| (self.topic.name().to_owned(), index)).collect())
    }

    /// The consumer's positions never pass a record that has not been written out.
    fn print(
        &self,
        client: &mut Client,
        format: &Format,
        consumer: &mut Consumer,
        mut member: Option<&mut GroupMember>,
    ) -> Result<()> {
        let mut left = self.count.unwrap_or(u64::MAX);
        while left > 0 && !is_interrupted() {
            member.as_mut().map_or(Ok(()), |member| member.poll(client, consumer))?;
            if let Some(group) = self.group.as_ref().filter(|_| consumer.positions.is_empty()) {
                if consumer.has_nothing_left(client, group)? {
                    break;
                }
                thread::sleep(UNASSIGNED_POLL_INTERVAL);
                continue;
            }
            if consumer.has_finished() {
                break;
            }
            let left_before = left;
            let (before, mut stdout, mut written) =
                (consumer.positions.clone(), io::BufWriter::new(io::stdout()), Ok(()));
            let polled = consumer.poll(client, &mut |partition, record| {
                // A slow reader of stdout must not make the member miss its heartbeat.
                let must_pause = left < left_before && member.as_ref().is_some_and(|member| member.is_due());
                let is_wanted = left > 0 && written.is_ok() && !must_pause;
                if is_wanted {
                    left -= 1;
                    written = format.write(&mut stdout, partition, record, None);
                }
                is_wanted
            });
            written.and_then(|()| stdout.flush()).inspect_err(|_| consumer.positions = before)?;
            polled?;
        }
        Ok(())
    }
}
