//! The command line.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};

use super::broker::bare::WriteMode;
use super::suite::{self, BUILT_IN, Product, Side, Workload};
use super::traffic::GB;

/// Runs ringmill and Apache Kafka in alternating turns on one CPU, drives both from another, and reports their figures
/// side by side.
#[derive(Debug, Parser)]
#[command(name = "ringmill-bench", version)]
pub struct Options {
    /// The workloads and suites to run, separated by commas, or `all` [default: the suite `everyday`, or all of
    /// --workloads]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    /// A file of workloads to use instead of the built-in ones
    #[arg(long, value_name = "FILE")]
    workloads: Option<PathBuf>,
    /// List the suites and their workloads, and run nothing
    #[arg(long)]
    pub list: bool,
    /// The brokers to run, separated by commas [default: all that a workload names]
    #[arg(long, value_delimiter = ',')]
    brokers: Vec<Product>,
    /// Where the results go, with `.json` and `.html` added
    #[arg(long, value_name = "PATH", default_value = "ringmill-bench")]
    pub report: PathBuf,
    /// Make the reports from the JSON of an earlier run, and run nothing
    #[arg(long, value_name = "FILE")]
    pub render: Option<PathBuf>,
    /// How long a turn at a set rate is measured. One at the highest rate takes half of that
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=3600))]
    pub seconds: u32,
    /// The turns of each kind that each broker gets
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    pub repeats: u32,
    /// Cut every warm-up to a moment, and skip the machine's floor. The figures then say nothing about Kafka
    #[arg(long)]
    pub cold: bool,
    /// A directory on the disk to measure. The data lies in a new directory inside it, and is removed
    #[arg(long, default_value = ".")]
    pub dir: PathBuf,
    /// The most data on disk at once, in GB. A turn ends early rather than pass it
    #[arg(long, value_name = "GB", default_value_t = 40, value_parser = value_parser!(u64).range(1..=1_000_000))]
    disk_gb: u64,
    /// The broker's CPU [default: the first that this process may use]
    #[arg(long, value_name = "CPU")]
    pub broker_cpu: Option<usize>,
    /// The load generator's CPU [default: the last that this process may use]
    #[arg(long, value_name = "CPU")]
    pub load_cpu: Option<usize>,
    /// The ringmill binary [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    pub ringmill: Option<PathBuf>,
    /// A directory with Kafka's jars [default: fetched once, with mvn]
    #[arg(long, value_name = "DIR")]
    pub kafka_libs: Option<PathBuf>,
    /// The Java that runs Kafka [default: the one in JAVA_HOME, else on PATH]
    #[arg(long, value_name = "PATH")]
    pub java: Option<PathBuf>,
    /// Drive the cluster that runs at HOST:PORT. It is taken for ringmill unless --brokers says kafka
    #[arg(long, value_name = "ADDRESS")]
    pub bootstrap: Option<String>,
    /// The process ids of the cluster at --bootstrap, separated by commas, for their CPU time and memory
    #[arg(long, requires = "bootstrap", value_delimiter = ',', value_parser = value_parser!(i32).range(1..))]
    pub pid: Vec<i32>,
    /// This program is its own bare server.
    #[arg(long, hide = true)]
    pub serve_bare: Option<SocketAddr>,
    #[arg(long, hide = true, default_value = "page-cache")]
    pub bare_writes: WriteMode,
}

impl Options {
    pub fn suites(&self) -> Result<Vec<(&'static str, Vec<Workload>)>> {
        let Some(path) = &self.workloads else {
            return BUILT_IN.iter().map(|&(name, text)| Ok((name, suite::parse(text)?))).collect();
        };
        let workloads = fs::read_to_string(path).map_err(Into::into).and_then(|text| suite::parse(&text));
        Ok(vec![("all", workloads.with_context(|| format!("cannot use --workloads {}", path.display()))?)])
    }

    /// Those to run, and the names of those that were asked for but are left with no side.
    pub fn workloads(&self) -> Result<(Vec<Workload>, Vec<String>)> {
        let suites = self.suites()?;
        let only = if self.only.is_empty() { vec![suites[0].0.into()] } else { self.only.clone() };
        let known = suites.iter().flat_map(|(suite, all)| all.iter().map(move |workload| (*suite, workload)));
        let names = |name: &str, (suite, workload): (&str, &Workload)| ["all", suite, &workload.name].contains(&name);
        for name in &only {
            ensure!(known.clone().any(|it| names(name, it)), "there is no workload or suite {name:?}: see --list");
        }
        let choose = |it @ (_, workload): (&str, &Workload)| match only.iter().any(|name| names(name, it)) {
            true => Some(workload.clone()),
            false => workload.part_in(&only),
        };
        let mut all: Vec<_> = known.filter_map(choose).collect();
        let is_one = self.brokers.len() <= 1 && !self.brokers.contains(&Product::Bare);
        ensure!(self.bootstrap.is_none() || is_one, "with --bootstrap, --brokers is either ringmill or kafka");
        all.iter_mut().for_each(|workload| workload.sides.retain(|side| self.runs(side)));
        let (left_out, chosen): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.sides.is_empty());
        ensure!(!chosen.is_empty(), "none of these workloads runs on the brokers of --brokers or --bootstrap");
        Ok((chosen, left_out.into_iter().map(|workload| workload.name).collect()))
    }

    fn runs(&self, side: &Side) -> bool {
        match self.bootstrap {
            Some(_) => {
                side.kind.suits_any_cluster() && side.product == *self.brokers.first().unwrap_or(&Product::Ringmill)
            }
            None => self.brokers.is_empty() || self.brokers.contains(&side.product),
        }
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk_gb * GB
    }

    pub fn turn(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(arguments: &str) -> Result<(Vec<String>, Vec<String>)> {
        let options = Options::parse_from(["ringmill-bench"].into_iter().chain(arguments.split_whitespace()));
        options.workloads().map(|(chosen, left_out)| (chosen.into_iter().map(|it| it.name).collect(), left_out))
    }

    #[test]
    fn workloads_are_chosen_by_name_or_suite_and_run_in_the_order_of_their_files() {
        assert_eq!(chosen("").unwrap(), chosen("--only everyday").unwrap());
        assert_eq!(chosen("--only cluster-kill,bulk").unwrap().0, ["bulk", "cluster-kill"]);
        assert_eq!(chosen("--only all").unwrap().0.len(), suite::built_in().len());
        assert_eq!(
            chosen("--only bulky").unwrap_err().to_string(),
            "there is no workload or suite \"bulky\": see --list"
        );
    }

    #[test]
    fn a_workload_of_two_suites_runs_once_with_all_the_sides_that_either_wants() {
        let sides = |only: &str| {
            let workloads = Options::parse_from(["ringmill-bench", "--only", only]).workloads().unwrap().0;
            Vec::from_iter(workloads.iter().filter(|it| it.name == "quiet").map(|it| it.sides.len()))
        };
        assert_eq!(["everyday", "core", "everyday,core", "everyday,quiet"].map(sides), [[3], [6], [6], [6]]);
    }

    #[test]
    fn a_running_cluster_is_spared_what_needs_a_broker_of_its_own() {
        let (chosen, left_out) = chosen("--only bulk,tls,idle --bootstrap localhost:9092").unwrap();
        assert_eq!((chosen, left_out), (vec!["bulk".into()], vec!["tls".into(), "idle".into()]));
    }
}
