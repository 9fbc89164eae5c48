//! A run's results, as stored in its JSON file. Both reports are rendered from this alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::metric::{Figures, Metric, times};
use super::suite::{Product, Row};

pub const FORMAT: u32 = 1;
/// A resource that is this busy may have been the bottleneck.
const BUSY: f64 = 0.9;
/// If a hypervisor steals more of the time, 1% of the records wait for it, which affects the p99.
const STOLEN: f64 = 0.01;
/// A Kafka that read more of its records from the disk did not have them in its page cache.
const EVICTED: f64 = 0.05;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Results {
    pub format: u32,
    /// Sentences that say what ran, when and where.
    pub setting: Vec<String>,
    /// What the machine does with no broker.
    pub floor: Figures,
    /// The properties of each kind of broker process.
    pub settings: BTreeMap<String, String>,
    pub workloads: Vec<WorkloadResult>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WorkloadResult {
    pub name: String,
    pub about: String,
    pub sides: Vec<Measured>,
    pub comparisons: Vec<ComparisonRow>,
    /// Sentences that break a figure down, or qualify it.
    pub notes: Vec<String>,
    pub failure: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Measured {
    pub side: String,
    pub product: Product,
    /// Its warm-up was cut before its figures had stopped improving.
    pub cold: bool,
    /// It fell so far behind a set rate that the turn was cut, so its latency is understated.
    pub overloaded: bool,
    /// The workload expects its records to be in the page cache.
    #[serde(default)]
    pub expects_cache: bool,
    /// A value for each turn.
    pub samples: BTreeMap<Metric, Vec<f64>>,
    /// Quantiles with their latencies, over all turns.
    pub quantiles: Vec<(f64, f64)>,
    /// Records per second with their p99, for each rate that it kept up with.
    pub sweep: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ComparisonRow {
    pub figure: Metric,
    pub of: (String, Spread),
    pub against: Option<(String, Spread)>,
    /// Of the medians.
    pub ratio: Option<f64>,
    pub target: Option<String>,
    pub verdict: Option<TargetStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetStatus {
    Met,
    Missed,
    /// Beating a Kafka with a cold JVM or page cache proves nothing.
    Unproven,
}

impl TargetStatus {
    pub fn word(self) -> &'static str {
        match self {
            Self::Met => "met",
            Self::Missed => "MISSED",
            Self::Unproven => "unproven",
        }
    }
}

impl Spread {
    /// Such as `186 us (180 us to 201 us)`.
    pub fn show(self, metric: Metric) -> (String, String) {
        let [low, median, high] = [self.low, self.median, self.high].map(|value| metric.show(value));
        (median, if low == high { String::new() } else { format!("{low} to {high}") })
    }
}

impl Measured {
    pub fn new(side: &str, product: Product) -> Self {
        let (samples, quantiles, sweep) = Default::default();
        Self {
            side: side.into(),
            product,
            cold: false,
            overloaded: false,
            expects_cache: false,
            samples,
            quantiles,
            sweep,
        }
    }

    pub fn add(&mut self, figures: Figures) {
        for (metric, value) in figures.into_iter().filter(|(_, value)| value.is_finite()) {
            self.samples.entry(metric).or_default().push(value);
        }
    }

    pub fn spread(&self, metric: Metric) -> Option<Spread> {
        let mut values = self.samples.get(&metric)?.clone();
        values.sort_by(f64::total_cmp);
        let (&low, &high, count) = (values.first()?, values.last()?, values.len());
        Some(Spread { low, median: f64::midpoint(values[(count - 1) / 2], values[count / 2]), high })
    }

    pub fn median(&self, metric: Metric) -> Option<f64> {
        self.spread(metric).map(|spread| spread.median)
    }

    fn is_cold_kafka(&self) -> bool {
        self.cold && self.product == Product::Kafka
    }

    fn is_evicted_kafka(&self) -> bool {
        let has_read = self.median(Metric::FromDisk).is_some_and(|share| share > EVICTED);
        self.expects_cache && has_read && self.product == Product::Kafka
    }

    fn caveats(&self) -> impl Iterator<Item = String> {
        let (side, is_busy) = (&self.side, |metric| self.median(metric).is_some_and(|share| share >= BUSY));
        let is_stopped = self.median(Metric::PacedStolen).is_some_and(|share| share > STOLEN);
        let has_cpu_left = !is_busy(Metric::BrokerCpu);
        [
            (self.is_cold_kafka(), "WAS COLD, which flatters ringmill"),
            (self.is_evicted_kafka(), "lost records from its page cache, which flatters ringmill"),
            (self.overloaded, "could not keep up with the set rate, so its latency grew until the turn ended"),
            (has_cpu_left && is_busy(Metric::GeneratorCpu), "was held back by the load generator"),
            (has_cpu_left && is_busy(Metric::DiskBusy), "was held back by the disk"),
            (is_busy(Metric::PacedGeneratorBusy), "has latency that is partly the load generator's"),
            (is_stopped, "has a p99 that may be the machine's, whose hypervisor took over 1% of the time"),
        ]
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(move |(_, caveat)| format!("{side} {caveat}."))
    }
}

impl WorkloadResult {
    /// A row is left out if neither of its sides has the figure.
    pub fn evaluate_targets(&mut self, rows: &[Row]) {
        self.comparisons = rows.iter().filter_map(|row| self.compare(row)).collect();
        self.notes.extend(self.sides.iter().flat_map(Measured::caveats));
    }

    fn compare(&self, row: &Row) -> Option<ComparisonRow> {
        let [of, against] = row.sides();
        let find = |name: String| {
            let side = self.sides.iter().find(|side| side.side == name)?;
            Some((side, side.spread(row.figure)?))
        };
        let named = |(side, spread): (&Measured, Spread)| (side.side.clone(), spread);
        let (figure, other) = (row.figure, find(against));
        let Some(own) = find(of) else {
            return Some(ComparisonRow {
                figure,
                of: named(other?),
                against: None,
                ratio: None,
                target: None,
                verdict: None,
            });
        };
        let ratio = other.map(|other| own.1.median / other.1.median).filter(|ratio| ratio.is_finite());
        let judged = match (row.at_least, row.at_most, row.limit) {
            (Some(least), ..) => ratio.map(|ratio| (format!(">= {}", times(least)), ratio >= least)),
            (_, Some(most), _) => ratio.map(|ratio| (format!("<= {}", times(most)), ratio <= most)),
            (.., limit) => limit.map(|limit| (format!("<= {}", figure.show(limit)), own.1.median <= limit)),
        };
        let is_flattered =
            row.limit.is_none() && other.is_some_and(|(it, _)| it.is_cold_kafka() || it.is_evicted_kafka());
        let (target, is_met) = judged.unzip();
        let status = is_met.map(|is_met| match (is_met, is_flattered) {
            (false, _) => TargetStatus::Missed,
            (true, true) => TargetStatus::Unproven,
            (true, false) => TargetStatus::Met,
        });
        Some(ComparisonRow { figure, of: named(own), against: other.map(named), ratio, target, verdict: status })
    }
}

#[cfg(test)]
pub mod tests {
    use super::Metric::*;
    use super::*;

    pub fn side(product: Product, samples: &[(Metric, &[f64])]) -> Measured {
        let samples = samples.iter().map(|&(metric, values)| (metric, values.to_vec())).collect();
        Measured { samples, ..Measured::new(&product.to_string(), product) }
    }

    pub fn judged(sides: Vec<Measured>, rows: &[&str]) -> WorkloadResult {
        let mut result = WorkloadResult { name: "quiet".into(), sides, ..WorkloadResult::default() };
        result.evaluate_targets(&rows.iter().map(|row| toml::from_str(row).unwrap()).collect::<Vec<_>>());
        result
    }

    #[test]
    fn medians_are_compared_and_a_win_over_a_cold_kafka_is_unproven() {
        let rows = ["figure = 'p99'\nat_most = 0.5", "figure = 'p99'\nat_most = 0.1", "figure = 'p99'\nlimit = 2"];
        for (cold, first) in [(false, TargetStatus::Met), (true, TargetStatus::Unproven)] {
            let kafka = Measured { cold, ..side(Product::Kafka, &[(P99, &[3.0, 5.0])]) };
            let result = judged(vec![side(Product::Ringmill, &[(P99, &[90.0, 1.0, 2.0])]), kafka], &rows);
            let statuses: Vec<_> = result.comparisons.iter().map(|it| it.verdict.unwrap()).collect();
            assert_eq!(statuses, [first, TargetStatus::Missed, TargetStatus::Met]);
            assert_eq!(result.comparisons[0].of.1, Spread { low: 1.0, median: 2.0, high: 90.0 });
            assert_eq!((result.comparisons[0].ratio, result.notes.len()), (Some(0.5), usize::from(cold)));
        }
    }

    #[test]
    fn a_win_over_a_kafka_that_lost_its_page_cache_is_unproven() {
        let verdict = |from_disk| {
            let kafka = side(Product::Kafka, &[(BytesPerSecond, &[1.0]), (FromDisk, &[from_disk])]);
            let sides =
                vec![side(Product::Ringmill, &[(BytesPerSecond, &[2.0])]), Measured { expects_cache: true, ..kafka }];
            judged(sides, &["figure = 'bytes-per-second'\nat_least = 1"]).comparisons[0].verdict.unwrap()
        };
        assert_eq!([0.01, 0.5].map(verdict), [TargetStatus::Met, TargetStatus::Unproven]);
    }

    #[test]
    fn stolen_time_that_can_reach_the_p99_is_named() {
        let notes = |share| judged(vec![side(Product::Kafka, &[(PacedStolen, &[share])])], &[]).notes;
        assert!(notes(0.005).is_empty() && notes(0.04)[0].contains("hypervisor"));
    }

    #[test]
    fn kafka_alone_is_shown_and_not_judged() {
        let result = judged(vec![side(Product::Kafka, &[(P99, &[3.0])])], &["figure = 'p99'\nlimit = 1"]);
        assert_eq!((result.comparisons[0].of.0.as_str(), result.comparisons[0].verdict), ("Kafka", None));
    }

    #[test]
    fn the_generator_and_the_disk_are_the_limit_only_while_the_broker_has_cpu_left() {
        let notes = |cpu| {
            let samples: [(_, &[f64]); 3] = [(BrokerCpu, &[cpu]), (GeneratorCpu, &[0.95]), (DiskBusy, &[0.99])];
            judged(vec![side(Product::Ringmill, &samples)], &[]).notes
        };
        let expected = ["ringmill was held back by the load generator.", "ringmill was held back by the disk."];
        assert_eq!((notes(0.5), notes(0.97)), (expected.map(String::from).to_vec(), Vec::new()));
    }
}
