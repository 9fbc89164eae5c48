//! How `consume` prints a record.

use std::io::{self, IsTerminal, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use crate::cli::client::TopicPartition;
use crate::cli::output::Output;
use crate::cli::terminal;
use crate::protocol::record::Record;

pub struct Format {
    is_json: bool,
    is_terminal: bool,
    key_separator: Option<String>,
}

impl Format {
    pub fn new(output: Output, key_separator: Option<String>) -> Self {
        Self { is_json: output.json, is_terminal: io::stdout().is_terminal(), key_separator }
    }

    /// A pipe gets the exact bytes, and a terminal gets them escaped. Only share groups count deliveries.
    pub fn write(
        &self,
        into: &mut impl Write,
        partition: &TopicPartition,
        record: Record<'_>,
        delivery_count: Option<i16>,
    ) -> io::Result<()> {
        if self.is_json {
            let mut object = as_json(partition, record);
            delivery_count.into_iter().for_each(|count| object["delivery_count"] = count.into());
            return writeln!(into, "{object}");
        }
        let mut write = |bytes: Option<&[u8]>, after: &str| {
            let bytes = bytes.unwrap_or_default();
            match self.is_terminal {
                true => into.write_all(terminal::sanitize(&String::from_utf8_lossy(bytes)).as_bytes())?,
                false => into.write_all(bytes)?,
            }
            into.write_all(after.as_bytes())
        };
        self.key_separator.iter().try_for_each(|separator| write(record.key, separator))?;
        write(record.value, "\n")
    }
}

fn as_json((topic, partition): &TopicPartition, record: Record<'_>) -> Value {
    let shown =
        |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| json!({ "base64": BASE64.encode(bytes) }), Value::from);
    let headers = record.headers().map(|(name, value)| json!({ "name": shown(name), "value": value.map(shown) }));
    json!({
        "topic": topic,
        "partition": partition,
        "offset": record.offset.0,
        "timestamp": record.timestamp.0,
        "key": record.key.map(shown),
        "value": record.value.map(shown),
        "headers": Vec::from_iter(headers),
    })
}
