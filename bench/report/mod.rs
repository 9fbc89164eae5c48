//! A run's results as JSON, as a web page and as text.

mod html;
mod plot;
pub mod text;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::metric::Metric;
use super::results::{FORMAT, Results};

/// The metrics that describe the conditions of a side's measurement.
const CONDITIONS: [Metric; 9] = [
    Metric::WarmedFor,
    Metric::BrokerCpu,
    Metric::GeneratorCpu,
    Metric::OtherCpu,
    Metric::DiskBusy,
    Metric::Rate,
    Metric::PacedBrokerCpu,
    Metric::PacedGeneratorBusy,
    Metric::PacedStolen,
];

pub fn write(stem: &Path, results: &Results) -> Result<()> {
    for (extension, text) in [("json", serde_json::to_string(results)?), ("html", html::render(results)?)] {
        let path = stem.with_added_extension(extension);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

pub fn read(path: &Path) -> Result<Results> {
    let read = || {
        let json: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
        ensure!(json["format"] == FORMAT, "its format is {}, and this program reads {FORMAT}", json["format"]);
        Ok(serde_json::from_value(json)?)
    };
    read().with_context(|| format!("cannot render {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::tests::{judged, side};
    use crate::results::{Measured, WorkloadResult};
    use crate::suite::Product;

    fn results() -> Results {
        let quantiles = vec![(0.5, 2e-4), (0.99, 7e-4)];
        let ours = Measured { quantiles, ..side(Product::Ringmill, &[(Metric::P99, &[6e-4, 7e-4, 9e-4])]) };
        let quiet =
            judged(vec![ours, side(Product::Kafka, &[(Metric::P99, &[1e-3])])], &["figure = 'p99'\nat_most = 0.5"]);
        let failed = WorkloadResult {
            name: "<b>".into(),
            failure: Some("<script>\u{1b}[2J".into()),
            ..WorkloadResult::default()
        };
        Results { format: FORMAT, workloads: vec![quiet, failed], ..Results::default() }
    }

    #[test]
    fn figures_stand_beside_their_spreads_ratios_and_verdicts() {
        let expected = "\
workload  figure  of        median  range             against   median  range  ratio  target
quiet     p99     ringmill  700 us  600 us to 900 us  Kafka    1.00 ms         0.70x  <= 0.50x  MISSED

<b> failed: <script>\\u{1b}[2J
";
        assert_eq!(text::render(&results()), expected);
    }

    #[test]
    fn the_page_stands_alone_and_is_made_again_from_the_json() {
        let dir = tempfile::tempdir().unwrap();
        write(&dir.path().join("run.1"), &results()).unwrap();
        let page = fs::read_to_string(dir.path().join("run.1.html")).unwrap();
        assert_eq!(html::render(&read(&dir.path().join("run.1.json")).unwrap()).unwrap(), page);
        assert!(page.contains("<svg") && page.contains("&lt;script&gt;") && page.contains("MISSED"));
        assert!(!page.contains("<script") && !page.contains("src=") && !page.contains("<link"));
    }
}
