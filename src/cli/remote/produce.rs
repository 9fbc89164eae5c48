//! `ringmill produce`.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use serde_json::json;

use super::kafka_flags::TopicArg;
use super::values::pair;
use crate::cli::client::{Client, Producer};
use crate::cli::output::Output;
use crate::model::{Codec, Timestamp};

const LINE_BYTES_MAX: usize = 64 << 20;
/// The lines of one read are sent together, so a file goes in large batches and a typed line at once.
const READ_BYTES: usize = 1 << 20;
const CODECS: [(&str, Codec); 5] = [
    ("none", Codec::None),
    ("gzip", Codec::Gzip),
    ("snappy", Codec::Snappy),
    ("lz4", Codec::Lz4),
    ("zstd", Codec::Zstd),
];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    topic: TopicArg,
    /// The key of every record
    #[arg(short, long, conflicts_with = "key_separator")]
    key: Option<String>,
    /// Each line is a key, this text, and a value
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub key_separator: Option<String>,
    /// A header for every record. May be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = pair)]
    headers: Vec<(String, String)>,
    /// [default: by the key, as Kafka's Java client chooses, or else round-robin]
    #[arg(short, long, value_name = "N")]
    partition: Option<usize>,
    /// Send an empty value as null, which deletes its key from a compacted topic
    #[arg(long)]
    tombstones: bool,
    #[arg(short = 'z', long, alias = "compression-codec", default_value = "none", value_parser = codec())]
    compression: Codec,
}

fn codec() -> impl TypedValueParser<Value = Codec> {
    let named = |name: String| CODECS.iter().find(|it| it.0 == name).expect("clap has checked it").1;
    PossibleValuesParser::new(CODECS.map(|it| it.0)).map(named)
}

impl Options {
    pub fn run(self, client: &mut Client, output: Output) -> Result<()> {
        let topic = self.topic.name();
        let about = || format!("cannot produce to the topic {topic:?}");
        let mut producer = Producer::open(client, topic, self.compression).with_context(about)?;
        if io::stdin().is_terminal() {
            eprintln!("Each line is a record. Ctrl-D ends.");
        }
        // The lines before a bad one are still sent.
        let result = self.feed(&mut producer).and(producer.flush().map_err(Into::into));
        let count = producer.acknowledged;
        result.with_context(|| format!("{}, which has acknowledged {count} records", about()))?;
        let sentence = format!("Produced {count} record{} to {topic}.", if count == 1 { "" } else { "s" });
        Ok(output.done(&sentence, json!({ "topic": topic, "records": count }))?)
    }

    fn feed(&self, producer: &mut Producer<'_>) -> Result<()> {
        let headers: Vec<_> =
            self.headers.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes()))).collect();
        let (mut input, mut line) = (BufReader::with_capacity(READ_BYTES, io::stdin()), Vec::new());
        // With a key separator, a blank line is an error unless only blank lines follow.
        let mut first_blank = None;
        for number in 1_u64.. {
            if !input.buffer().contains(&b'\n') {
                producer.flush()?;
            }
            line.clear();
            if (&mut input).take(LINE_BYTES_MAX as u64 + 2).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
            ensure!(line.len() <= LINE_BYTES_MAX, "line {number} has more than {LINE_BYTES_MAX} bytes");
            let parts = self.split(line);
            if parts.is_none() && line.trim_ascii().is_empty() {
                first_blank.get_or_insert(number);
                continue;
            }
            let lacking = || format!("line {} lacks the key separator", first_blank.unwrap_or(number));
            let (key, value) = parts.filter(|_| first_blank.is_none()).with_context(lacking)?;
            let value = Some(value).filter(|value| !(self.tombstones && value.is_empty()));
            let now = Timestamp(jiff::Timestamp::now().as_millisecond());
            producer.add(self.partition, now, (key, value), &headers)?;
        }
        Ok(())
    }

    fn split<'a>(&'a self, line: &'a [u8]) -> Option<(Option<&'a [u8]>, &'a [u8])> {
        let Some(separator) = self.key_separator.as_deref().map(str::as_bytes) else {
            return Some((self.key.as_deref().map(str::as_bytes), line));
        };
        let at = line.windows(separator.len()).position(|window| window == separator)?;
        Some((Some(&line[..at]), &line[at + separator.len()..]))
    }
}
