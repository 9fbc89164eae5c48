//! The command line.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};

use super::figures::Product;
use super::workload::{GB, WORKLOADS, Workload};

/// Stands for all the workloads that need a cluster.
const CLUSTER: &str = "cluster";
/// Stands for those of TLS and of the authorizers.
const SECURITY: &str = "security";

/// Runs ringmill and Apache Kafka in turn on one CPU, drives both from another, and prints their figures side by side.
#[derive(Debug, Parser)]
#[command(name = "ringmill-bench", version)]
pub struct Options {
    /// The workloads to run, with commas; `cluster` is all those of three nodes, and `security` those of TLS and the
    /// authorizers [default: all others]
    #[arg(long, value_name = "WORKLOADS", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name).chain([CLUSTER, SECURITY])))]
    only: Vec<String>,
    /// The brokers to run, with commas [default: both]
    #[arg(long, value_delimiter = ',')]
    brokers: Vec<Product>,
    /// How long each workload is measured, after its warm-up
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u64).range(1..=3600))]
    pub seconds: u64,
    /// Cut every warm-up to a moment. The figures then say nothing about Kafka
    #[arg(long)]
    pub cold: bool,
    /// A folder on the disk to measure. The data lies in a new folder inside it, and is removed
    #[arg(long, default_value = ".")]
    pub dir: PathBuf,
    /// The most data on disk at once, in GB. A measurement that reaches it ends early
    #[arg(long, value_name = "GB", default_value_t = 20, value_parser = value_parser!(u64).range(12..=1_000_000))]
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
    /// A folder with Kafka's jars [default: fetched once, with mvn]
    #[arg(long, value_name = "DIR")]
    pub kafka_libs: Option<PathBuf>,
    /// The Java that runs Kafka [default: the one in JAVA_HOME, else on PATH]
    #[arg(long, value_name = "PATH")]
    pub java: Option<PathBuf>,
    /// Drive the broker that runs at HOST:PORT, which keeps the data. It is ringmill unless --brokers says kafka
    #[arg(long, value_name = "ADDRESS")]
    pub bootstrap: Option<String>,
    /// The process of the broker at --bootstrap, for its CPU time and memory
    #[arg(long, requires = "bootstrap", value_parser = value_parser!(i32).range(1..))]
    pub pid: Option<i32>,
}

impl Options {
    pub fn workloads(&self) -> Vec<&'static Workload> {
        let chosen = |workload: &&Workload| {
            let set = workload.needs_cluster().then_some(CLUSTER).or(workload.is_secured().then_some(SECURITY));
            match self.only.as_slice() {
                [] => set.is_none() && (self.bootstrap.is_none() || !workload.starts_its_broker()),
                only => only.iter().any(|name| name == workload.name || set == Some(name)),
            }
        };
        WORKLOADS.iter().filter(chosen).collect()
    }

    pub fn products(&self) -> Vec<Product> {
        let chosen = |product: &Product| match self.brokers.as_slice() {
            [] => self.bootstrap.is_none() || *product == Product::Ringmill,
            brokers => brokers.contains(product),
        };
        Product::BOTH.into_iter().filter(chosen).collect()
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk_gb * GB
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(arguments: &[&str]) -> Vec<&'static str> {
        let options = Options::parse_from(["ringmill-bench"].iter().chain(arguments));
        options.workloads().iter().map(|workload| workload.name).collect()
    }

    #[test]
    fn a_cluster_and_security_run_only_when_they_are_asked_for() {
        let (clustered, alone): (Vec<_>, Vec<_>) =
            WORKLOADS.iter().map(|workload| workload.name).partition(|name| name.starts_with("cluster-"));
        let secured = ["bulk-tls", "keyed-authorized", "single-authorized"];
        assert_eq!([chosen(&[]), chosen(&["--only", "security"])].concat(), alone);
        assert_eq!(chosen(&["--only", "security"]), secured);
        assert_eq!(chosen(&["--only", "cluster"]), clustered);
        assert_eq!(chosen(&["--only", "cluster-kill,bulk"]), ["bulk", "cluster-kill"]);
    }
}
