//! Workloads as their files give them: what runs, on which sides, and how their figures are compared.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use toml::Table;

use super::kind::Kind;
use super::metric::Metric;

/// The first is run unless another is named.
pub const BUILT_IN: [(&str, &str); 11] = [
    ("everyday", include_str!("workloads/everyday.toml")),
    ("core", include_str!("workloads/core.toml")),
    ("hard", include_str!("workloads/hard.toml")),
    ("one-port", include_str!("workloads/one-port.toml")),
    ("clients", include_str!("workloads/clients.toml")),
    ("requests", include_str!("workloads/requests.toml")),
    ("cluster", include_str!("workloads/cluster.toml")),
    ("share", include_str!("workloads/share.toml")),
    ("upkeep", include_str!("workloads/upkeep.toml")),
    ("scale", include_str!("workloads/scale.toml")),
    ("security", include_str!("workloads/security.toml")),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Product {
    Ringmill,
    Kafka,
    /// A server that only receives a request, writes it and responds.
    Bare,
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ringmill => "ringmill",
            Self::Kafka => "Kafka",
            Self::Bare => "bare",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    pub about: String,
    /// Those without a variant come first.
    pub sides: Vec<Side>,
    pub rows: Vec<Row>,
    /// The other suites that run it, each with the names of the sides that it runs.
    also_in: BTreeMap<String, Vec<String>>,
}

/// One broker under one variant of a workload. All the sides of a workload are of one kind.
#[derive(Clone, Debug)]
pub struct Side {
    /// Such as `Kafka`, or `ringmill synced`.
    pub name: String,
    pub product: Product,
    pub kind: Kind,
}

/// A line of the report: one side's figure, beside another's.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub figure: Metric,
    /// By default, ringmill.
    pub of: Option<String>,
    /// By default, Kafka.
    pub against: Option<String>,
    /// These two bound the ratio.
    pub at_least: Option<f64>,
    pub at_most: Option<f64>,
    /// This bounds the figure itself.
    pub limit: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    workload: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    about: String,
    run: Table,
    brokers: Option<Vec<Product>>,
    #[serde(default)]
    variants: BTreeMap<String, Variant>,
    #[serde(default)]
    also_in: BTreeMap<String, Vec<String>>,
    rows: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Variant {
    with: Table,
    brokers: Option<Vec<Product>>,
}

pub fn parse(text: &str) -> Result<Vec<Workload>> {
    let workload = |entry: Entry| entry.workload().with_context(|| format!("in the workload {:?}", entry.name));
    let workloads = toml::from_str::<File>(text)?.workload.into_iter().map(workload).collect::<Result<Vec<_>>>()?;
    check_unique(workloads.iter().map(|workload| &workload.name))?;
    Ok(workloads)
}

fn check_unique<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = Vec::new();
    for name in names {
        let is_plain = !name.is_empty() && !name.contains(|character: char| character.is_control() || character == ',');
        ensure!(is_plain, "the name {name:?} is empty, or has a comma or a control character");
        ensure!(!seen.contains(&name), "{name:?} occurs twice");
        seen.push(name);
    }
    Ok(())
}

impl Row {
    /// The names of the side that it is of, and of the side that it is against.
    pub fn sides(&self) -> [String; 2] {
        [(&self.of, Product::Ringmill), (&self.against, Product::Kafka)]
            .map(|(name, default)| name.clone().unwrap_or_else(|| default.to_string()))
    }
}

impl Workload {
    /// The sides that the `suites` run, if this is not their own workload, with the rows that compare those sides.
    pub fn part_in(&self, suites: &[impl AsRef<str>]) -> Option<Self> {
        let names: Vec<_> = suites.iter().filter_map(|suite| self.also_in.get(suite.as_ref())).flatten().collect();
        let mut part = self.clone();
        part.sides.retain(|side| names.contains(&&side.name));
        part.rows.retain(|row| row.sides().iter().all(|name| names.contains(&name)));
        (!part.sides.is_empty()).then_some(part)
    }
}

impl Entry {
    fn workload(&self) -> Result<Workload> {
        let mut sides = self.sides("", &Table::new(), self.brokers.as_deref())?;
        for (name, variant) in &self.variants {
            let more = self.sides(name, &variant.with, variant.brokers.as_deref());
            sides.extend(more.with_context(|| format!("in the variant {name:?}"))?);
        }
        check_unique(sides.iter().map(|side| &side.name))?;
        let names: Vec<_> = sides.iter().map(|side| &side.name).collect();
        for name in self.also_in.values().flatten() {
            ensure!(names.contains(&name), "also_in names the side {name:?}, but the sides are {names:?}");
        }
        for row in &self.rows {
            for name in row.of.iter().chain(&row.against) {
                ensure!(names.contains(&name), "a row names the side {name:?}, but the sides are {names:?}");
            }
            let targets = [row.at_least, row.at_most, row.limit].into_iter().flatten();
            ensure!(targets.clone().count() <= 1, "a row has more than one of at_least, at_most and limit");
            ensure!(targets.clone().all(|target| target.is_finite() && target > 0.0), "a target must be above 0");
        }
        let (name, about) = (self.name.clone(), self.about.clone());
        Ok(Workload { name, about, sides, rows: self.rows.clone(), also_in: self.also_in.clone() })
    }

    fn sides(&self, variant: &str, changes: &Table, brokers: Option<&[Product]>) -> Result<Vec<Side>> {
        ensure!(!changes.contains_key("kind"), "a variant cannot change the kind");
        let mut run = Table::from_iter([("kind".to_owned(), "traffic".into())]);
        run.extend(self.run.clone().into_iter().chain(changes.clone()));
        let kind: Kind = run.try_into()?;
        let brokers = brokers.unwrap_or(&[Product::Ringmill, Product::Kafka]);
        ensure!(!brokers.is_empty(), "brokers is empty");
        let side = |&product: &Product| {
            kind.check(product)?;
            Ok(Side { name: format!("{product} {variant}").trim_end().into(), product, kind: kind.clone() })
        };
        brokers.iter().map(side).collect()
    }
}

#[cfg(test)]
pub fn built_in() -> Vec<Workload> {
    BUILT_IN.iter().flat_map(|(_, text)| parse(text).unwrap()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(lines: &str) -> Result<Workload, String> {
        let text = format!("[[workload]]\nname = 'w'\nabout = ''\n{lines}");
        parse(&text).map(|mut workloads| workloads.remove(0)).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn the_built_in_workloads_and_suites_have_names_of_their_own() {
        let (workloads, suites) = (built_in(), BUILT_IN.map(|(name, _)| name.to_owned()));
        check_unique(workloads.iter().map(|workload| &workload.name).chain(&suites)).unwrap();
    }

    #[test]
    fn a_variant_changes_only_what_it_names() {
        let lines = "run = { partitions = 7 }\nrows = []\n\
                     variants.synced = { with = { synced = true }, brokers = ['kafka'] }";
        let seen = |side: Side| match side.kind {
            Kind::Traffic(traffic) => (side.name, traffic.partitions, traffic.synced),
            kind => panic!("{kind:?}"),
        };
        let expected = [("ringmill", 7, false), ("Kafka", 7, false), ("Kafka synced", 7, true)];
        let sides: Vec<_> = parsed(lines).unwrap().sides.into_iter().map(seen).collect();
        assert_eq!(sides, expected.map(|(name, partitions, synced)| (name.to_owned(), partitions, synced)));
    }

    #[test]
    fn another_suite_runs_only_the_sides_that_it_names_and_the_rows_between_them() {
        let lines = "run = {}\nvariants.synced = { with = { synced = true } }\n\
                     also_in.short = ['ringmill synced', 'Kafka']\n\
                     rows = [{ figure = 'p50' }, { figure = 'p99', of = 'ringmill synced' }]";
        let workload = parsed(lines).unwrap();
        let part = workload.part_in(&["short"]).unwrap();
        assert_eq!(Vec::from_iter(part.sides.iter().map(|side| &side.name)), ["Kafka", "ringmill synced"]);
        assert_eq!(Vec::from_iter(part.rows.iter().map(|row| row.figure)), [Metric::P99]);
        assert!(workload.part_in(&["long"]).is_none());
    }

    #[test]
    fn a_mistake_is_named() {
        for (lines, cause) in [
            ("run = { partition = 7 }\nrows = []", "unknown field `partition`"),
            ("run = { kind = 'idle', count = 7 }\nrows = []", "unknown field `count`"),
            ("run = { batches = 2 }\nrows = []", "batches is 2, and must be from 1 to 1"),
            ("run = { groups = 1, consumers = 2 }\nrows = []", "consumers is 2, and must be from 1 to 1"),
            ("run = { group_type = 'share' }\nrows = []", "share groups need groups"),
            ("run = { rate = nan }\nrows = []", "rate must be from 1"),
            ("run = { request = 'offset-commit', groups = 1 }\nrows = []", "only produce takes"),
            ("run = {}\nalso_in.core = ['bare']\nrows = []", "also_in names the side \"bare\""),
            ("run = { kind = 'requests', size = 1, only = ['Meta'] }\nrows = []", "there is no request \"Meta\""),
            ("run = { tls = true }\nbrokers = ['bare']\nrows = []", "bare has no tls"),
            ("run = {}\nbrokers = ['kafka', 'kafka']\nrows = []", "\"Kafka\" occurs twice"),
            ("run = {}\nrows = [{ figure = 'p99', against = 'bare' }]", "a row names the side \"bare\""),
            ("run = {}\nrows = [{ figure = 'p98' }]", "unknown variant `p98`"),
        ] {
            let error = parsed(lines).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
