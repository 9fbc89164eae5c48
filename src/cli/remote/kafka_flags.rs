//! The spellings of Kafka's own tools, for arguments whose form differs from ours. A flag that differs only in its name
//! is an alias where it is declared.

use clap::Args;

use super::values::{START_HELP, start};
use crate::cli::client::StartOffset;

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct TopicArg {
    #[arg(value_name = "TOPIC")]
    topic_name: Option<String>,
    #[arg(long, hide = true)]
    topic: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct GroupArg {
    #[arg(value_name = "GROUP")]
    group_name: Option<String>,
    #[arg(long, hide = true)]
    group: Option<String>,
}

impl TopicArg {
    pub fn name(&self) -> &str {
        self.topic_name.as_ref().or(self.topic.as_ref()).expect("clap requires one")
    }
}

impl GroupArg {
    pub fn name(&self) -> &str {
        self.group_name.as_ref().or(self.group.as_ref()).expect("clap requires one")
    }
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct ResetTarget {
    #[arg(long, value_name = "WHERE", allow_hyphen_values = true, value_parser = start, help = START_HELP)]
    to: Option<StartOffset>,
    #[arg(long, hide = true)]
    to_earliest: bool,
    #[arg(long, hide = true)]
    to_latest: bool,
    #[arg(long, hide = true, value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    #[arg(long, hide = true, value_parser = datetime)]
    to_datetime: Option<StartOffset>,
}

impl ResetTarget {
    pub fn offset(&self) -> StartOffset {
        let end = if self.to_earliest { StartOffset::Earliest } else { StartOffset::Latest };
        self.to.or(self.to_datetime).or(self.to_offset.map(StartOffset::Offset)).unwrap_or(end)
    }

    /// Kafka's tool only shows the new offsets unless it gets `--execute`, and so does its spelling here.
    pub fn needs_execute(&self) -> bool {
        self.to.is_none()
    }
}

/// Without a time zone, Kafka means UTC.
fn datetime(text: &str) -> Result<StartOffset, jiff::Error> {
    let time: jiff::Timestamp = text.parse().or_else(|_| format!("{text}Z").parse())?;
    Ok(StartOffset::Time(time.as_millisecond().max(0)))
}

/// Removes the console tools' properties about keys, and returns the separator if the property `switch` enables keys.
pub fn take_key_separator(properties: &mut Vec<String>, switch: &str) -> Option<String> {
    let mut take = |key: &str| {
        let prefix = format!("{key}=");
        properties.extract_if(.., |it| it.starts_with(&prefix)).last().map(|it| it[prefix.len()..].to_owned())
    };
    let separator = take("key.separator").filter(|it| !it.is_empty()).unwrap_or("\t".into());
    take(switch).is_some_and(|it| it.trim().eq_ignore_ascii_case("true")).then_some(separator)
}
