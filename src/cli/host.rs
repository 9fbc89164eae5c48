//! `ringmill doctor` and `ringmill tune`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::data_dirs;
use super::exit::{Failure, Status};
use super::output::{Output, Table, row};
use super::serve::{NodeSettings, Placement};
use crate::cli::terminal;
use crate::cli::tuning::{self, Change, Finding, Site, System, Verdict};
use crate::config::Config;
use crate::runtime;

const TRIAL_MEBIBYTES: u64 = 256;
const TRIAL_STEP: Duration = Duration::from_millis(250);
/// Flash takes a tenth of it.
const SLOW_WRITE: Duration = Duration::from_millis(1);

#[derive(Args)]
struct Machine {
    #[command(flatten)]
    settings: NodeSettings,
    /// A folder that stands in for the root of /sys, /proc and /run
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    machine: Machine,
    /// Do not measure the disks. That writes 256 MiB, and loads each for some seconds
    #[arg(long)]
    no_measure: bool,
}

#[derive(Args)]
pub struct Tune {
    #[command(flatten)]
    machine: Machine,
    /// Make the changes, until the next reboot. It needs root
    #[arg(long)]
    apply: bool,
    /// Put back what --apply has changed
    #[arg(long, conflicts_with = "apply")]
    undo: bool,
}

impl Machine {
    fn site(&self, config: &Config) -> Result<Site> {
        ensure!(self.root.is_dir(), "--root {} is no folder", self.root.display());
        let system = System::below(&self.root);
        let Placement { mut cpus, default_cores } = Placement::of(config, &system)?;
        cpus.truncate(config.cores.unwrap_or(default_cores).into());
        Ok(Site { system, cpus, folders: config.log_dirs.clone() })
    }
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let config = self.machine.settings.load()?;
        let site = self.machine.site(&config)?;
        let mut findings = tuning::examine(&site);
        findings.insert(findings.len().min(1), tried("io_uring", "it works".into(), runtime::check_io_uring()));
        let unsafe_place = data_dirs::check(&config).err();
        findings.extend(unsafe_place.map(|text| Finding {
            subject: "data directory",
            verdict: Verdict::Problem,
            text,
        }));
        for folder in &site.folders {
            // Whoever runs this may not be the node's user, and must not make its folders.
            let absolute = std::path::absolute(folder)?;
            let nearest = absolute.ancestors().find(|it| it.exists()).unwrap_or(folder);
            let works = runtime::check_direct_io(nearest);
            let measures = works.is_ok() && !self.no_measure;
            findings.push(tried("direct I/O", format!("it works in {}", nearest.display()), works));
            findings.extend(measures.then(|| measure(nearest)));
        }
        let rows = findings.iter().map(|it| row![it.verdict, it.subject, it.text]);
        self.machine.output.table(&Table::new(&["verdict", "check", "finding"], rows))?;
        match findings.iter().filter(|it| it.verdict == Verdict::Problem).count() {
            0 => Ok(()),
            count => Err(Failure(Status::Unwell, format!("problems that keep a node from running: {count}")).into()),
        }
    }
}

fn tried(subject: &'static str, success: String, outcome: Result<(), String>) -> Finding {
    outcome.map_or_else(|text| Finding { subject, verdict: Verdict::Problem, text }, |()| Finding::ok(subject, success))
}

fn measure(folder: &Path) -> Finding {
    let trial = match tuning::try_disk(folder, TRIAL_MEBIBYTES, TRIAL_STEP) {
        Ok(trial) => trial,
        Err(error) => {
            return Finding {
                subject: "disk",
                verdict: Verdict::Advice,
                text: format!("it cannot be measured: {error}"),
            };
        }
    };
    let micros = |is_synced, quantile| trial.block_time(is_synced, quantile).as_micros();
    let (write, read) = (terminal::bytes(trial.write_rate), terminal::bytes(trial.read_rate));
    let (usual, rare, synced) = (micros(false, 0.5), micros(false, 0.99), micros(true, 0.5));
    let text = format!(
        "writes {write}/s, reads {read}/s; a 4 KiB write takes {usual} us (p99 {rare} us), or {synced} us synced"
    );
    let remedy = "every acknowledgement waits for such a write, so prefer local NVMe";
    Finding::ok("disk", text).unless(trial.block_time(false, 0.5) < SLOW_WRITE, Verdict::Advice, remedy)
}

impl Tune {
    pub fn run(self) -> Result<()> {
        let output = self.machine.output;
        if self.undo {
            return report(output, &tuning::undo(&System::below(&self.machine.root)).context("cannot undo")?);
        }
        let site = self.machine.site(&self.machine.settings.load()?)?;
        let knobs = tuning::knobs(&site);
        if self.apply {
            let changes = tuning::apply(&site.system, &knobs).context("cannot note the way back, which takes root")?;
            return report(output, &changes);
        }
        let rows: Vec<_> =
            knobs.iter().filter_map(|it| Some(row![it.file, it.now, it.wanted.as_ref()?, it.reason])).collect();
        let hint = if rows.is_empty() { "There is nothing to change." } else { "Nothing is changed without --apply." };
        output.table(&Table::new(&["file", "from", "to", "reason"], rows))?;
        eprintln!("{hint}");
        Ok(())
    }
}

fn report(output: Output, changes: &[Change]) -> Result<()> {
    let rows =
        changes.iter().map(|it| row![it.file, it.from, it.to, it.outcome.as_ref().err().map(ToString::to_string)]);
    output.table(&Table::new(&["file", "from", "to", "error"], rows))?;
    let failed = changes.iter().filter(|change| change.outcome.is_err()).count();
    ensure!(failed == 0, "{failed} of {} changes have failed; the others are made", changes.len());
    Ok(())
}
