//! Parsers for argument values that several commands take.

use jiff::{SignedDuration, Timestamp};

use crate::cli::client::StartOffset;

pub const START_HELP: &str = "`start`, `end`, an offset, -N for the last N of each partition, a time such as \
                              2026-01-31T12:00:00Z, or a time ago such as 15m";

pub fn start(text: &str) -> Result<StartOffset, String> {
    let ago = |span: SignedDuration| Timestamp::now().checked_sub(span.abs()).ok();
    let time = || text.parse().ok().or_else(|| ago(text.parse().ok()?));
    match (text, text.parse::<i64>()) {
        ("start" | "earliest" | "beginning", _) => Ok(StartOffset::Earliest),
        ("end" | "latest", _) => Ok(StartOffset::Latest),
        (_, Ok(offset @ 0..)) => Ok(StartOffset::Offset(offset)),
        (_, Ok(back)) => Ok(StartOffset::Last(back.saturating_neg())),
        _ => time().map(|it| StartOffset::Time(it.as_millisecond().max(0))).ok_or(format!("expected {START_HELP}")),
    }
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

#[test]
fn a_start_is_a_word_a_number_or_a_time() {
    let starts = ["end", "7", "-7", "1970-01-01T01:00:01+01:00"].map(|text| start(text).unwrap());
    assert_eq!(starts, [StartOffset::Latest, StartOffset::Offset(7), StartOffset::Last(7), StartOffset::Time(1000)]);
    assert!(matches!(start("15m"), Ok(StartOffset::Time(_))) && start("2026-01-31").is_err());
}
