//! Generates `docs/settings.md` from the code's own keys and defaults, and the descriptions in `meanings.txt`.
//!
//! In that file, `- keys | meaning` is a row for node settings, and `+ keys | meaning` one for topic settings. A
//! default that depends on other things follows the keys, as `= words`. Any other line is copied unchanged.

use super::topic::{FALLBACKS, FIXED, node_key_of};
use super::tuning::TUNING;
use super::{Config, ConfigLayers, DescribedSetting, Overrides};

const HEAD: &str =
    "# Settings\n\nEvery key that works, with its default where there is a [file](configuration.md).\n\n";

/// Formats a default. A large round number also gets a readable unit.
fn shown(key: &str, value: Option<&str>) -> String {
    let Some(value) = value.filter(|value| !value.is_empty()) else { return "none".into() };
    let Ok(number) = value.parse::<i64>() else { return format!("`{value}`") };
    let units: &[_] = match key.rsplit('.').next() {
        _ if [i64::MAX, i32::MAX.into()].contains(&number) => return "no limit".into(),
        Some("ms") => &[(86_400_000, "d"), (3_600_000, "h"), (60_000, "min")],
        Some("bytes" | "snapshots") => &[(1 << 30, "GiB"), (1 << 20, "MiB")],
        _ => &[],
    };
    let unit = units.iter().find(|(size, _)| number > 0 && number % size == 0);
    unit.map_or(value.into(), |(size, name)| format!("{value} ({} {name})", number / size))
}

fn node_keys(setting: &str) -> Option<String> {
    let first = node_key_of(setting)?;
    let fallbacks = FALLBACKS.into_iter().rev().filter(|(.., name)| *name == setting);
    Some(fallbacks.fold(format!("`{first}`"), |keys, (key, ..)| format!("{keys}, else `{key}`")))
}

fn row(line: &str, described: &[DescribedSetting], is_of_topic: bool) -> String {
    let (keys, meaning) = line.split_once(" | ").unwrap();
    let (keys, words) = keys.split_once(" =").map_or((keys, None), |(keys, words)| (keys, Some(words.trim())));
    let default_of = |key: &str| match described.iter().find(|it| it.name == key) {
        Some(found) => shown(key, found.value.as_deref()),
        None => panic!("{key} is no setting"),
    };
    let cell = |show: &dyn Fn(&str) -> String| {
        let mut parts: Vec<_> = keys.split(' ').map(show).collect();
        parts.truncate(if parts.iter().all(|part| *part == parts[0]) { 1 } else { parts.len() });
        parts.join(", ")
    };
    let node_keys = if is_of_topic { cell(&|key| node_keys(key).unwrap_or_default()) + " | " } else { String::new() };
    let default = words.map_or_else(|| cell(&default_of), Into::into);
    format!("| {} | {node_keys}{default} | {meaning} |\n", cell(&|key| format!("`{key}`")))
}

#[test]
fn the_manual_lists_every_setting_with_its_default() {
    let (file, none) = (Config::parse(Some(b""), None, &[]).unwrap().0, Overrides::new());
    let layers = ConfigLayers { file: &file, node: &none, cluster: &none };
    let (of_node, of_topic) = (layers.describe_node(1), layers.describe_topic(&none, 1));
    let (mut page, mut last) = (HEAD.to_owned(), None);
    for line in include_str!("meanings.txt").lines() {
        let (mark, rest) = line.split_at_checked(2).unwrap_or_default();
        let head = |text| if last == Some(mark) { "" } else { text };
        page += &match mark {
            "- " => head("| key | default | meaning |\n|---|---|---|\n").to_owned() + &row(rest, &of_node, false),
            "+ " => {
                head("| topic setting | node's key | default | meaning |\n|---|---|---|---|\n").to_owned()
                    + &row(rest, &of_topic, true)
            }
            _ if line == "@fixed" => {
                let rows = FIXED.map(|(name, _, value)| format!("| `{name}` | `{value}` |\n"));
                format!("| topic setting | value |\n|---|---|\n{}", rows.concat())
            }
            _ if line == "@tuning" => {
                let rows = TUNING.iter().map(|it| format!("| `{}` | {} |\n", it.name, shown(it.name, it.default)));
                format!("| topic setting | default |\n|---|---|\n{}", String::from_iter(rows))
            }
            _ => format!("{line}\n"),
        };
        last = Some(mark);
    }
    crate::testing::manual::expect_page("settings.md", &page);
}
