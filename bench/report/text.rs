//! The results for a terminal: the figures beside their targets, then how each was taken, then whatever qualifies them.

use ringmill::internal::terminal;

use super::CONDITIONS;
use crate::metric::{Metric, times};
use crate::results::{Results, Spread};
use crate::suite::Workload;

pub fn render(results: &Results) -> String {
    let floor = results.floor.iter().map(|(metric, &value)| vec![metric.label().into(), metric.show(value)]);
    let notes = results.workloads.iter().flat_map(|it| it.notes.iter().map(|note| format!("{}: {note}", it.name)));
    let failures =
        results.workloads.iter().filter_map(|it| Some(format!("{} failed: {}", it.name, it.failure.as_ref()?)));
    joined(&[
        results.setting.clone(),
        table(&["the machine, with no broker", ""], |column| column == 1, floor.collect()),
        comparisons(results),
        conditions(results),
        notes.collect(),
        failures.collect(),
    ])
}

pub fn listing(suites: &[(&str, Vec<Workload>)]) -> String {
    let all = suites.iter().flat_map(|(_, workloads)| workloads);
    let tables = suites.iter().map(|(name, own)| {
        let workloads = own.iter().chain(all.clone().filter(|it| it.part_in(&[name]).is_some()));
        table(&[name, ""], |_| false, workloads.map(|it| vec![format!("  {}", it.name), it.about.clone()]).collect())
    });
    joined(&tables.collect::<Vec<_>>())
}

/// Joins paragraphs of lines, and escapes control characters from brokers or files.
fn joined(parts: &[Vec<String>]) -> String {
    let parts: Vec<_> = parts.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n") + "\n").collect();
    let escape = |it: char| if it.is_control() && it != '\n' { it.escape_default().to_string() } else { it.into() };
    parts.join("\n").chars().map(escape).collect()
}

fn comparisons(results: &Results) -> Vec<String> {
    let cells = |figure: Metric, (side, spread): &(String, Spread)| {
        let (median, range) = spread.show(figure);
        vec![side.clone(), median, range]
    };
    let mut rows = Vec::new();
    for result in &results.workloads {
        let mut name = result.name.clone();
        for row in &result.comparisons {
            let against = row.against.as_ref().map_or(vec![String::new(); 3], |side| cells(row.figure, side));
            let ending = [row.ratio.map(times), row.target.clone(), row.verdict.map(|status| status.word().into())];
            let (head, ending) =
                (vec![std::mem::take(&mut name), row.figure.label().into()], ending.map(Option::unwrap_or_default));
            rows.push([head, cells(row.figure, &row.of), against, ending.into()].concat());
        }
    }
    let head = ["workload", "figure", "of", "median", "range", "against", "median", "range", "ratio", "target", ""];
    table(&head, |column| [3, 6, 8].contains(&column), rows)
}

fn conditions(results: &Results) -> Vec<String> {
    let mut rows = Vec::new();
    for result in &results.workloads {
        for side in result.sides.iter().filter(|side| side.samples.contains_key(&Metric::WarmedFor)) {
            let cells = CONDITIONS.map(|metric| side.median(metric).map_or("-".into(), |value| metric.show(value)));
            rows.push([result.name.clone(), side.side.clone()].into_iter().chain(cells).collect());
        }
    }
    table(&[&["workload", "side"][..], &CONDITIONS.map(Metric::label)].concat(), |column| column >= 2, rows)
}

/// Lines of aligned columns, or none if there are no rows.
fn table(head: &[&str], is_number: impl Fn(usize) -> bool, mut rows: Vec<Vec<String>>) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    rows.insert(0, head.iter().map(|&title| title.into()).collect());
    terminal::columns(&rows, is_number)
}
