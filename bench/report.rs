//! The results as text: the figures beside their targets, then how each was taken, then whatever qualifies them.

use std::array;
use std::ops::Range;

use super::figures::{Metric, Product, Results};
use super::workload::{MEMORY_BUDGET, Pattern, Target, WORKLOADS, Workload};

/// A generator this busy may have held the broker back.
const GENERATOR_BUSY: f64 = 0.9;

pub fn render(results: &Results) -> String {
    let mut setting = results.setting.clone();
    setting.extend(results.ceilings.map(|ceilings| {
        let [disk, loopback] = [ceilings.disk_read, ceilings.loopback].map(|rate| show(Metric::BytesPerSecond, rate));
        format!("With no broker, direct reads from the disk reach {disk}, and loopback TCP carries {loopback}.")
    }));
    let parts = [
        setting,
        comparison(results),
        results.details.clone(),
        conditions(results),
        caveats(results),
        results.failures.clone(),
    ];
    let parts: Vec<_> = parts.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n") + "\n").collect();
    parts.join("\n")
}

fn value(results: &Results, workload: &Workload, product: Product, metric: Metric) -> Option<f64> {
    results.figures.get(&(workload.name, product))?.get(&metric).copied()
}

fn cell(metric: Metric, value: Option<f64>) -> String {
    value.map_or("-".into(), |value| show(metric, value))
}

fn comparison(results: &Results) -> Vec<String> {
    let mut rows = Vec::new();
    for workload in WORKLOADS {
        let mut name = workload.name;
        for &(metric, target) in workload.rows {
            let [ours, kafkas] = Product::BOTH.map(|product| value(results, workload, product, metric));
            if ours.or(kafkas).is_none() {
                continue;
            }
            let ratio = ours.zip(kafkas).map(|(ours, kafkas)| ours / kafkas).filter(|ratio| ratio.is_finite());
            let (goal, verdict) = target.map(|target| judge(results, workload, metric, target)).unwrap_or_default();
            let (name, ratio) =
                (std::mem::take(&mut name).into(), ratio.map_or("-".into(), |ratio| format!("{ratio:.2}x")));
            rows.push([
                name,
                label(metric).into(),
                cell(metric, ours),
                cell(metric, kafkas),
                ratio,
                goal,
                verdict.into(),
            ]);
        }
    }
    table(["workload", "figure", "ringmill", "Kafka", "ratio", "target", ""], 2..5, &rows)
}

/// The target in words, and whether ringmill met it. Beating a cold Kafka proves nothing.
fn judge(results: &Results, workload: &Workload, metric: Metric, target: Target) -> (String, &'static str) {
    let [ours, kafkas] = Product::BOTH.map(|product| value(results, workload, product, metric));
    let ratio = ours.zip(kafkas).map(|(ours, kafkas)| ours / kafkas);
    let (goal, met) = match target {
        Target::TimesKafkaAtLeast(least) => (format!(">= {least:.2}x"), ratio.map(|ratio| ratio >= least)),
        Target::TimesKafkaAtMost(most) => (format!("<= {most:.2}x"), ratio.map(|ratio| ratio <= most)),
        Target::AtMost(most) => (format!("<= {}", show(metric, most)), ours.map(|ours| ours <= most)),
        Target::WithinMemoryBudget => {
            let budget = MEMORY_BUDGET as f64;
            (format!("<= {} (core.memory.bytes)", show(metric, budget)), ours.map(|ours| ours <= budget))
        }
        Target::ShareOfDiskAtLeast(share) => {
            let least = results.ceilings.map(|ceilings| ceilings.disk_read * share);
            let goal = format!(">= {} ({:.0}% of the disk)", cell(metric, least), share * 100.0);
            (goal, ours.zip(least).map(|(ours, least)| ours >= least))
        }
    };
    let against_kafka = matches!(target, Target::TimesKafkaAtLeast(_) | Target::TimesKafkaAtMost(_));
    let verdict = match met {
        None => "",
        Some(true) if against_kafka && results.cold.contains(&(workload.name, Product::Kafka)) => "unproven",
        Some(true) => "met",
        Some(false) => "MISSED",
    };
    (goal, verdict)
}

fn conditions(results: &Results) -> Vec<String> {
    const METRICS: [Metric; 5] =
        [Metric::WarmedFor, Metric::MeasuredFor, Metric::BrokerCpu, Metric::GeneratorCpu, Metric::OtherCpu];
    let mut rows = Vec::new();
    for workload in WORKLOADS {
        for product in Product::BOTH {
            let values = METRICS.map(|metric| value(results, workload, product, metric));
            if values[0].is_some() {
                let [a, b, c, d, e] = array::from_fn(|index| cell(METRICS[index], values[index]));
                rows.push([workload.name.into(), product.to_string(), a, b, c, d, e]);
            }
        }
    }
    let [a, b, c, d, e] = METRICS.map(label);
    table(["workload", "broker", a, b, c, d, e], 2..7, &rows)
}

fn caveats(results: &Results) -> Vec<String> {
    let mut lines = Vec::new();
    let mut mention = |applies: &dyn Fn(&Workload) -> bool, text: &str| {
        let names: Vec<_> =
            WORKLOADS.iter().filter(|workload| applies(workload)).map(|workload| workload.name).collect();
        if !names.is_empty() {
            lines.push(format!("{text}: {}.", names.join(", ")));
        }
    };
    let cold = |workload: &Workload, product| results.cold.contains(&(workload.name, product));
    mention(&|workload| cold(workload, Product::Kafka), "KAFKA WAS COLD, which flatters ringmill, in");
    mention(&|workload| cold(workload, Product::Ringmill), "ringmill's warm-up ran out of time or disk in");
    for product in Product::BOTH {
        let limited = |workload: &Workload| {
            let polls = workload.traffic().is_some_and(|traffic| matches!(traffic.pattern, Pattern::Paced(_)));
            !polls && value(results, workload, product, Metric::GeneratorCpu).is_some_and(|cpu| cpu >= GENERATOR_BUSY)
        };
        mention(&limited, &format!("The generator may have been {product}'s limit in"));
    }
    lines
}

/// Lines of aligned columns, or none if there are no rows.
fn table<const N: usize>(head: [&str; N], numbers: Range<usize>, rows: &[[String; N]]) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    let head = [head.map(String::from)];
    let rows = || head.iter().chain(rows);
    let widths: [usize; N] = array::from_fn(|column| rows().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: [String; N] = array::from_fn(|column| {
            let (text, width) = (&row[column], widths[column]);
            if numbers.contains(&column) { format!("{text:>width$}") } else { format!("{text:<width$}") }
        });
        cells.join("  ").trim_end().to_owned()
    };
    rows().map(line).collect()
}

fn label(metric: Metric) -> &'static str {
    match metric {
        Metric::BytesPerSecond => "bytes per second",
        Metric::BytesPerCpuSecond => "bytes per CPU-second",
        Metric::RecordsPerSecond => "records per second",
        Metric::RecordsPerCpuSecond => "records per CPU-second",
        Metric::CommitsPerSecond => "commits per second",
        Metric::CommitsPerCpuSecond => "commits per CPU-second",
        Metric::P50 => "latency p50",
        Metric::P99 => "latency p99",
        Metric::P999 => "latency p99.9",
        Metric::QuietP99 => "quiet p99",
        Metric::Slowdown => "p99 over quiet p99",
        Metric::Took => "took",
        Metric::AclCost => "10,000 ACLs cost",
        Metric::RangerCost => "1,000 Ranger policies cost",
        Metric::AclCpuCost | Metric::RangerCpuCost => "  per CPU-second",
        Metric::SettledClassic => "classic group settles in",
        Metric::SettledConsumer => "KIP-848 group settles in",
        Metric::Pause => "writes pause for",
        Metric::PauseOfQuorumLeader => "  the quorum's leader goes",
        Metric::PauseOfQuorumFollower => "  another node goes",
        Metric::UndisturbedGap => "  no node goes",
        Metric::BusiestNodeCpu => "CPU of the busiest node",
        Metric::FromDisk => "read from the disk",
        Metric::BrokerCpu => "broker CPU",
        Metric::GeneratorCpu => "generator CPU",
        Metric::OtherCpu => "other CPU",
        Metric::Ready => "ready after",
        Metric::Resident => "resident",
        Metric::PeakResident => "peak resident",
        Metric::WarmedFor => "warmed for",
        Metric::MeasuredFor => "measured for",
    }
}

fn show(metric: Metric, value: f64) -> String {
    match metric {
        Metric::BytesPerSecond => format!("{} MB/s", grouped(value / 1e6)),
        Metric::BytesPerCpuSecond | Metric::Resident | Metric::PeakResident => format!("{} MB", grouped(value / 1e6)),
        Metric::RecordsPerSecond
        | Metric::RecordsPerCpuSecond
        | Metric::CommitsPerSecond
        | Metric::CommitsPerCpuSecond => grouped(value),
        Metric::P50 | Metric::P99 | Metric::P999 | Metric::QuietP99 => format!("{} us", grouped(value * 1e6)),
        Metric::AclCost
        | Metric::RangerCost
        | Metric::AclCpuCost
        | Metric::RangerCpuCost
        | Metric::FromDisk
        | Metric::BrokerCpu
        | Metric::BusiestNodeCpu
        | Metric::GeneratorCpu
        | Metric::OtherCpu => {
            format!("{:.1}%", value * 100.0)
        }
        Metric::Ready => format!("{value:.2} s"),
        Metric::Slowdown => format!("{value:.2}x"),
        Metric::SettledClassic
        | Metric::SettledConsumer
        | Metric::Pause
        | Metric::PauseOfQuorumLeader
        | Metric::PauseOfQuorumFollower
        | Metric::UndisturbedGap => format!("{} ms", grouped(value * 1e3)),
        Metric::WarmedFor | Metric::MeasuredFor | Metric::Took => format!("{value:.1} s"),
    }
}

/// Rounded, with commas between the thousands.
fn grouped(value: f64) -> String {
    match value.round() as u64 {
        whole @ ..1000 => whole.to_string(),
        whole => format!("{},{:03}", grouped((whole / 1000) as f64), whole % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::Metric::*;
    use super::Product::{Kafka, Ringmill};
    use super::*;
    use crate::bench::figures::Ceilings;

    fn results(figures: &[(&'static str, Product, Metric, f64)]) -> Results {
        let mut results = Results::default();
        for &(workload, product, metric, value) in figures {
            results.figures.entry((workload, product)).or_default().insert(metric, value);
        }
        results
    }

    #[test]
    fn figures_stand_beside_their_ratios_and_verdicts() {
        let results = results(&[
            ("single", Ringmill, RecordsPerCpuSecond, 1_004_000.4),
            ("single", Kafka, RecordsPerCpuSecond, 40_000.0),
            ("quiet", Ringmill, P50, 200e-6),
            ("quiet", Kafka, P50, 200e-6),
            ("quiet", Ringmill, P99, 700e-6),
            ("quiet", Kafka, P99, 1000e-6),
            ("idle", Ringmill, Resident, 65e6),
            ("recovery", Kafka, Ready, 23.0),
        ]);
        let expected = "\
workload  figure                   ringmill     Kafka   ratio  target
single    records per CPU-second  1,004,000    40,000  25.10x  >= 4.00x   met
quiet     latency p50                200 us    200 us   1.00x  <= 1.00x   met
          latency p99                700 us  1,000 us   0.70x  <= 0.67x   MISSED
idle      resident                    65 MB         -       -  <= 64 MB   MISSED
recovery  ready after                     -   23.00 s       -  <= 3.00 s
";
        assert_eq!(render(&results), expected);
    }

    #[test]
    fn a_win_over_a_cold_kafka_is_unproven() {
        let mut results = results(&[("bulk", Ringmill, BytesPerSecond, 9e8), ("bulk", Kafka, BytesPerSecond, 1e8)]);
        results.cold.insert(("bulk", Kafka));
        assert!(render(&results).ends_with("unproven\n\nKAFKA WAS COLD, which flatters ringmill, in: bulk.\n"));
    }

    #[test]
    fn a_backlog_is_judged_against_the_disk_alone() {
        let mut results = results(&[("backlog", Ringmill, BytesPerSecond, 3e9)]);
        for (disk_read, ending) in [(4e9, "2,800 MB/s (70% of the disk)  met\n"), (5e9, "disk)  MISSED\n")] {
            results.ceilings = Some(Ceilings { disk_read, loopback: 3e9 });
            assert!(render(&results).ends_with(ending));
        }
    }

    #[test]
    fn a_busy_generator_is_pointed_out_unless_it_polls_by_design() {
        let results = results(&[
            ("bulk", Ringmill, GeneratorCpu, 0.5),
            ("single", Ringmill, GeneratorCpu, 0.95),
            ("quiet", Ringmill, GeneratorCpu, 1.0),
        ]);
        assert_eq!(render(&results), "The generator may have been ringmill's limit in: single.\n");
    }
}
