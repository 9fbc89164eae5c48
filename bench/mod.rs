//! `ringmill-bench`: drives ringmill and Apache Kafka with the same load. `docs/benchmark.md` gives the method.
#![allow(clippy::disallowed_methods, reason = "a benchmark reads the real clock")]

mod authorizers;
mod broker;
mod cleanup;
mod client;
mod figures;
mod footprint;
mod group;
mod load;
mod machine;
mod options;
mod outage;
mod plan;
mod process;
mod report;
mod rules;
mod scratch;
mod session;
mod topic;
mod warming;
mod workload;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Fails if a workload could not be measured. A missed target is a result, and no failure.
pub fn main() -> ExitCode {
    let printed = plan::run(&options::Options::parse()).and_then(|results| {
        io::stdout().write_all(report::render(&results).as_bytes())?;
        Ok(results.failures.is_empty())
    });
    match printed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("ringmill-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}
