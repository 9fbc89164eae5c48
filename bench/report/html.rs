//! The results as one page, which loads nothing else.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::plot;
use crate::metric::{Metric, times};
use crate::results::{ComparisonRow, Results, Spread, TargetStatus, WorkloadResult};

pub fn render(results: &Results) -> Result<String> {
    let sections = results.workloads.iter().enumerate().map(section).collect::<Result<Vec<_>>>()?;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "ringmill-bench" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "ringmill-bench" }
                @for sentence in &results.setting { p.setting { (sentence) } }
                (targets(results))
                @for section in sections { (section) }
                @if !results.floor.is_empty() {
                    h2 { "The machine, with no broker" }
                    table { @for (metric, &value) in &results.floor {
                        tr { td { (metric.label()) } td.number { (metric.show(value)) } }
                    } }
                }
                @if !results.settings.is_empty() { h2 { "Settings" } }
                @for (broker, settings) in &results.settings { details { summary { (broker) } pre { (settings) } } }
            }
        }
    };
    Ok(page.into_string())
}

fn targets(results: &Results) -> Markup {
    let judged =
        |result: &'_ WorkloadResult| result.comparisons.iter().filter_map(|row| row.verdict).collect::<Vec<_>>();
    let statuses: Vec<_> = results.workloads.iter().flat_map(judged).collect();
    let met = statuses.iter().filter(|&&status| status == TargetStatus::Met).count();
    html! {
        h2 { "Targets" @if !statuses.is_empty() { ": " (met) " of " (statuses.len()) " met" } }
        table {
            tr { th { "workload" } (comparison_head()) }
            @for (index, result) in results.workloads.iter().enumerate() {
                @let link = html! { td { a href={ "#w" (index) } { (result.name) } } };
                @if result.failure.is_some() { tr { (link) td.missed colspan="8" { "failed" } } }
                @for row in result.comparisons.iter().filter(|row| row.verdict.is_some()) { tr { (link) (comparison(row)) } }
            }
        }
    }
}

fn comparison_head() -> Markup {
    html! { th { "figure" } th colspan="2" { "of" } th colspan="2" { "against" } th.number { "ratio" } th { "target" } th {} }
}

fn comparison(row: &ComparisonRow) -> Markup {
    let side = |side: Option<&(String, Spread)>| {
        html! {
            td { @if let Some((name, _)) = side { (name) } }
            (figure(row.figure, side.map(|side| side.1)))
        }
    };
    let word = row.verdict.map_or("", TargetStatus::word);
    html! {
        td { (row.figure.label()) } (side(Some(&row.of))) (side(row.against.as_ref()))
        td.number { b { (row.ratio.map(times).unwrap_or_default()) } }
        td { (row.target.as_deref().unwrap_or_default()) }
        td class=(word.to_lowercase()) { (word) }
    }
}

fn figure(metric: Metric, spread: Option<Spread>) -> Markup {
    let (median, range) = spread.map(|spread| spread.show(metric)).unwrap_or_default();
    html! { td.number { (median) small { (range) } } }
}

fn section((index, result): (usize, &WorkloadResult)) -> Result<Markup> {
    let plots = [plot::percentiles(&result.sides)?, plot::sweep(&result.sides)?];
    let metrics: std::collections::BTreeSet<_> = result.sides.iter().flat_map(|side| side.samples.keys()).collect();
    Ok(html! {
        h2 id={ "w" (index) } { (result.name) }
        p { @for (place, part) in result.about.split('`').enumerate() {
            @if place % 2 == 1 { code { (part) } } @else { (part) }
        } }
        @if let Some(failure) = &result.failure { pre.missed { (failure) } }
        @if !result.comparisons.is_empty() {
            table { tr { (comparison_head()) } @for row in &result.comparisons { tr { (comparison(row)) } } }
        }
        @for note in &result.notes { p.note { (note) } }
        div.plots { @for plot in plots.into_iter().flatten() { (PreEscaped(plot)) } }
        @if !metrics.is_empty() {
            details {
                summary { "Every figure" }
                table {
                    tr { th {} @for side in &result.sides { th.number { (side.side) } } }
                    @for &metric in metrics {
                        tr { td { (metric.label()) } @for side in &result.sides { (figure(metric, side.spread(metric))) } }
                    }
                }
            }
        }
    })
}
