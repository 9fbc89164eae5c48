//! `ringmill-bench`: drives ringmill and Apache Kafka with the same load. `docs/benchmark.md` gives the method.
#![allow(clippy::disallowed_methods, reason = "a benchmark reads the real clock")]

mod authorizers;
mod broker;
mod cleanup;
mod client;
mod comparison;
mod environment;
mod footprint;
mod group;
mod kind;
mod load;
mod machine;
mod metric;
mod options;
mod outage;
mod plan;
mod process;
mod progress;
mod report;
mod requests;
mod results;
mod rules;
mod scale;
mod scratch;
mod suite;
mod topic;
mod traffic;
mod warm_up;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use options::Options;

/// Fails if a workload could not be measured. A missed target is a result, and no failure.
fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("ringmill-bench: {error:#}");
    ExitCode::FAILURE
}

fn run(options: &Options) -> Result<()> {
    if let Some(address) = options.serve_bare {
        return broker::bare::serve(address, &options.dir, options.bare_writes);
    }
    if options.list {
        return Ok(io::stdout().write_all(report::text::listing(&options.suites()?).as_bytes())?);
    }
    let results = options.render.as_deref().map_or_else(|| plan::run(options), report::read)?;
    io::stdout().write_all(report::text::render(&results).as_bytes())?;
    report::write(&options.report, &results)?;
    let failed = results.workloads.iter().filter(|result| result.failure.is_some()).count();
    ensure!(failed == 0, "{failed} of {} workloads could not be measured", results.workloads.len());
    Ok(())
}
