//! Runs another project's client to completion on the generator's CPU.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;

use super::counters;
use crate::broker::Endpoint;
use crate::process::Process;
use crate::scratch::{Scratch, last_lines};

/// Its threads are counted and its input is written this often.
const TICK: Duration = Duration::from_millis(2);
const RUN_TIME_MAX: Duration = Duration::from_secs(3600);

pub struct ProgramRun {
    pub output: String,
    pub cpu_seconds: f64,
    pub threads_max: u64,
}

/// Given the time since the start, returns the input that is due. `None` closes stdin.
pub type Feed<'a> = &'a mut dyn FnMut(Duration) -> Option<Vec<u8>>;

pub fn run(scratch: &Scratch, command: &mut Command, mut feed: Option<Feed>) -> Result<ProgramRun> {
    let (dir, program) = (scratch.dir()?, command.get_program().display().to_string());
    let (path, cpu_before) = (dir.path().join("output"), cpu_of_ended_children()?);
    let output = File::create(&path)?;
    command.stdout(output.try_clone()?).stderr(output);
    if feed.is_some() {
        command.stdin(Stdio::piped());
    }
    let (start, mut child) = (Instant::now(), command.spawn().with_context(|| format!("cannot run {program}"))?);
    let (process, mut threads_max) = (Process(Pid::from_raw(child.id().cast_signed())), 0);
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if start.elapsed() > RUN_TIME_MAX {
            child.kill().and_then(|()| child.wait())?;
            bail!("{program} has not ended after {RUN_TIME_MAX:?}");
        }
        threads_max = threads_max.max(process.threads().unwrap_or(0));
        if let Some((input, feed)) = child.stdin.as_mut().zip(feed.as_mut())
            && feed(start.elapsed()).is_none_or(|due| input.write_all(&due).is_err())
        {
            child.stdin = None;
        }
        thread::sleep(if feed.is_some() { TICK } else { 50 * TICK });
    };
    let output = String::from_utf8_lossy(&fs::read(path)?).into_owned();
    ensure!(status.success(), "{program} ended with {status}:\n{}", last_lines(&output));
    Ok(ProgramRun { output, cpu_seconds: cpu_of_ended_children()? - cpu_before, threads_max })
}

/// Returns also the brokers' CPU time meanwhile.
pub fn run_against(scratch: &Scratch, command: &mut Command, brokers: &Endpoint) -> Result<(ProgramRun, Option<f64>)> {
    let (ran, usage) = counters::during(&brokers.processes, None, || run(scratch, command, None))?;
    Ok((ran, usage.broker_cpu))
}

fn cpu_of_ended_children() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

impl ProgramRun {
    /// Returns the number at index `place` on the last line that contains `mark`. A negative index counts from the end.
    pub fn number(&self, mark: &str, place: isize) -> Result<f64> {
        let line = self.output.lines().rfind(|line| line.contains(mark)).unwrap_or_default();
        let numbers: Vec<f64> = line.split([' ', ',', '\t']).filter_map(|word| word.parse().ok()).collect();
        let index = if place < 0 { numbers.len().checked_add_signed(place) } else { Some(place as usize) };
        let number = index.and_then(|index| numbers.get(index).copied());
        number.with_context(|| format!("cannot find a figure for {mark:?} in:\n{}", last_lines(&self.output)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_comes_from_the_last_line_that_has_its_mark() {
        let output = "9 records sent, 4.5 records/sec\n20 records sent, 7.25 records/sec (1.0 MB/sec), 3 ms\nbye\n";
        let ran = ProgramRun { output: output.into(), cpu_seconds: 0.0, threads_max: 0 };
        assert_eq!([1, -1].map(|place| ran.number("records sent", place).unwrap()), [7.25, 3.0]);
        assert!(ran.number("latency", 0).unwrap_err().to_string().starts_with("cannot find a figure for \"latency\""));
    }
}
