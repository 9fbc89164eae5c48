//! `ringmill doctor` and `ringmill tune`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::data_dirs;
use super::exit::{Failure, Status};
use super::output::{Output, Table, row};
use super::serve::{CpuPlacement, NodeSettings};
use crate::cli::terminal;
use crate::cli::tuning::{self, Change, Deployment, Finding, Severity, System};
use crate::config::Config;
use crate::runtime;

const BENCHMARK_MEBIBYTES: u64 = 256;
const BENCHMARK_STEP: Duration = Duration::from_millis(250);
/// A direct write slower than this gets advice. Flash takes a tenth of it.
const SLOW_WRITE: Duration = Duration::from_millis(1);

#[derive(Args)]
struct MachineArgs {
    #[command(flatten)]
    settings: NodeSettings,
    /// A directory that stands in for the root of /sys, /proc and /run
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    machine: MachineArgs,
    /// Do not measure the disks. That writes 256 MiB, and loads each for some seconds
    #[arg(long)]
    no_measure: bool,
}

#[derive(Args)]
pub struct Tune {
    #[command(flatten)]
    machine: MachineArgs,
    /// Make the changes, until the next reboot. It needs root
    #[arg(long)]
    apply: bool,
    /// Put back what --apply has changed
    #[arg(long, conflicts_with = "apply")]
    undo: bool,
}

impl MachineArgs {
    fn deployment(&self, config: &Config) -> Result<Deployment> {
        ensure!(self.root.is_dir(), "--root {} is not a directory", self.root.display());
        let system = System::below(&self.root);
        let CpuPlacement { mut cpus, default_cores } = CpuPlacement::of(config, &system)?;
        cpus.truncate(config.cores.unwrap_or(default_cores).into());
        Ok(Deployment { system, cpus, dirs: config.log_dirs.clone() })
    }
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let config = self.machine.settings.load()?;
        let deployment = self.machine.deployment(&config)?;
        let mut findings = tuning::examine(&deployment);
        findings.insert(findings.len().min(1), finding_of("io_uring", "it works".into(), runtime::check_io_uring()));
        let unsafe_place = data_dirs::check(&config).err();
        findings.extend(unsafe_place.map(|text| Finding {
            subject: "data directory",
            severity: Severity::Problem,
            text,
        }));
        for dir in &deployment.dirs {
            // The caller may not be the node's user, so this must not create the node's directories.
            let absolute = std::path::absolute(dir)?;
            let nearest = absolute.ancestors().find(|it| it.exists()).unwrap_or(dir);
            let works = runtime::check_direct_io(nearest);
            let measures = works.is_ok() && !self.no_measure && !runtime::is_in_memory(nearest);
            findings.push(finding_of("direct I/O", format!("it works in {}", nearest.display()), works));
            findings.extend(measures.then(|| measure(nearest)));
        }
        let rows = findings.iter().map(|it| row![it.severity, it.subject, it.text]);
        self.machine.output.table(&Table::new(&["verdict", "check", "finding"], rows))?;
        match findings.iter().filter(|it| it.severity == Severity::Problem).count() {
            0 => Ok(()),
            count => Err(Failure(Status::Unhealthy, format!("problems that keep a node from running: {count}")).into()),
        }
    }
}

fn finding_of(subject: &'static str, success: String, result: Result<(), String>) -> Finding {
    result
        .map_or_else(|text| Finding { subject, severity: Severity::Problem, text }, |()| Finding::ok(subject, success))
}

fn measure(dir: &Path) -> Finding {
    let results = match tuning::measure_disk(dir, BENCHMARK_MEBIBYTES, BENCHMARK_STEP) {
        Ok(results) => results,
        Err(error) => {
            return Finding {
                subject: "disk",
                severity: Severity::Advice,
                text: format!("it cannot be measured: {error}"),
            };
        }
    };
    let micros = |is_synced, quantile| results.block_time(is_synced, quantile).as_micros();
    let (write, read) = (terminal::bytes(results.write_rate), terminal::bytes(results.read_rate));
    let (usual, rare, synced) = (micros(false, 0.5), micros(false, 0.99), micros(true, 0.5));
    let text = format!(
        "writes {write}/s, reads {read}/s; a 4 KiB write takes {usual} us (p99 {rare} us), or {synced} us synced"
    );
    let remedy = "every acknowledgement waits for such a write, so prefer local NVMe";
    Finding::ok("disk", text).unless(results.block_time(false, 0.5) < SLOW_WRITE, Severity::Advice, remedy)
}

impl Tune {
    pub fn run(self) -> Result<()> {
        let output = self.machine.output;
        if self.undo {
            return report(output, &tuning::undo(&System::below(&self.machine.root)).context("cannot undo")?);
        }
        let deployment = self.machine.deployment(&self.machine.settings.load()?)?;
        let tunables = tuning::tunables(&deployment);
        if self.apply {
            let changes = tuning::apply(&deployment.system, &tunables)
                .context("cannot save the previous values, which needs root")?;
            return report(output, &changes);
        }
        let rows: Vec<_> =
            tunables.iter().filter_map(|it| Some(row![it.file, it.now, it.wanted.as_ref()?, it.reason])).collect();
        let hint = if rows.is_empty() { "There is nothing to change." } else { "Nothing is changed without --apply." };
        output.table(&Table::new(&["file", "from", "to", "reason"], rows))?;
        eprintln!("{hint}");
        Ok(())
    }
}

fn report(output: Output, changes: &[Change]) -> Result<()> {
    let rows =
        changes.iter().map(|it| row![it.file, it.from, it.to, it.result.as_ref().err().map(ToString::to_string)]);
    output.table(&Table::new(&["file", "from", "to", "error"], rows))?;
    let failed = changes.iter().filter(|change| change.result.is_err()).count();
    ensure!(failed == 0, "{failed} of {} changes have failed; the others were applied", changes.len());
    Ok(())
}
