//! Where a run is: a bar on a terminal, and otherwise a line for each workload. It is drawn only between turns.

use std::io::{self, IsTerminal};

use indicatif::{ProgressBar, ProgressStyle};

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(workloads: usize) -> Self {
        let style = ProgressStyle::with_template("{elapsed_precise} [{bar:20}] {pos}/{len} {prefix}: {wide_msg}");
        Self(ProgressBar::new(workloads as u64).with_style(style.expect("it is well-formed").progress_chars("=> ")))
    }

    pub fn begin(&self, done: usize, name: &str) {
        if !io::stderr().is_terminal() {
            eprintln!("{:>5} s  {done}/{}  {name}", self.0.elapsed().as_secs(), self.0.length().unwrap_or(0));
        }
        self.0.set_position(done as u64);
        self.0.set_prefix(name.to_owned());
        self.step("");
    }

    pub fn step(&self, what: &str) {
        self.0.set_message(what.to_owned());
    }

    pub fn warn(&self, line: &str) {
        self.0.suspend(|| eprintln!("{line}"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
