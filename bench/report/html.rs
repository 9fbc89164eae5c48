//! The results as one page, which loads nothing else.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::plot;
use crate::bench::metric::{Metric, times};
use crate::bench::results::{Comparison, Outcome, Results, Spread, Verdict};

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
    let judged = |outcome: &'_ Outcome| outcome.comparisons.iter().filter_map(|row| row.verdict).collect::<Vec<_>>();
    let verdicts: Vec<_> = results.workloads.iter().flat_map(judged).collect();
    let met = verdicts.iter().filter(|&&verdict| verdict == Verdict::Met).count();
    html! {
        h2 { "Targets" @if !verdicts.is_empty() { ": " (met) " of " (verdicts.len()) " met" } }
        table {
            tr { th { "workload" } (comparison_head()) }
            @for (index, outcome) in results.workloads.iter().enumerate() {
                @let link = html! { td { a href={ "#w" (index) } { (outcome.name) } } };
                @if outcome.failure.is_some() { tr { (link) td.missed colspan="8" { "failed" } } }
                @for row in outcome.comparisons.iter().filter(|row| row.verdict.is_some()) { tr { (link) (comparison(row)) } }
            }
        }
    }
}

fn comparison_head() -> Markup {
    html! { th { "figure" } th colspan="2" { "of" } th colspan="2" { "against" } th.number { "ratio" } th { "target" } th {} }
}

fn comparison(row: &Comparison) -> Markup {
    let side = |side: Option<&(String, Spread)>| {
        html! {
            td { @if let Some((name, _)) = side { (name) } }
            (figure(row.figure, side.map(|side| side.1)))
        }
    };
    let word = row.verdict.map_or("", Verdict::word);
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

fn section((index, outcome): (usize, &Outcome)) -> Result<Markup> {
    let plots = [plot::percentiles(&outcome.sides)?, plot::sweep(&outcome.sides)?];
    let metrics: std::collections::BTreeSet<_> = outcome.sides.iter().flat_map(|side| side.samples.keys()).collect();
    Ok(html! {
        h2 id={ "w" (index) } { (outcome.name) }
        p { @for (place, part) in outcome.about.split('`').enumerate() {
            @if place % 2 == 1 { code { (part) } } @else { (part) }
        } }
        @if let Some(failure) = &outcome.failure { pre.missed { (failure) } }
        @if !outcome.comparisons.is_empty() {
            table { tr { (comparison_head()) } @for row in &outcome.comparisons { tr { (comparison(row)) } } }
        }
        @for note in &outcome.notes { p.note { (note) } }
        div.plots { @for plot in plots.into_iter().flatten() { (PreEscaped(plot)) } }
        @if !metrics.is_empty() {
            details {
                summary { "Every figure" }
                table {
                    tr { th {} @for side in &outcome.sides { th.number { (side.side) } } }
                    @for &metric in metrics {
                        tr { td { (metric.label()) } @for side in &outcome.sides { (figure(metric, side.spread(metric))) } }
                    }
                }
            }
        }
    })
}
