//! Asks for confirmation at a terminal before a change that cannot be undone.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Result, ensure};

use crate::cli::output::Output;
use crate::cli::terminal;

const ANSWER_BYTES_MAX: u64 = 4096;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Confirmation {
    /// Do not ask for confirmation. Without a terminal, or with --json, it never asks
    #[arg(short, long)]
    yes: bool,
}

impl Confirmation {
    pub fn is_possible(output: Output) -> bool {
        !output.json && is_at_terminal()
    }

    /// Fails unless the answer is yes. `question` returns the lines to show, and is called only if the user is asked.
    pub fn ask(self, output: Output, question: impl FnOnce() -> Result<Vec<String>>) -> Result<()> {
        if self.yes || !Self::is_possible(output) {
            return Ok(());
        }
        let lines: Vec<_> = question()?.iter().map(|line| terminal::sanitize(line)).collect();
        require(&lines.join("\n"))
    }
}

fn is_at_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Fails unless the answer is yes, and also if there is no terminal to ask at.
pub fn require(question: &str) -> Result<()> {
    ensure!(is_at_terminal(), "nothing has changed; confirm it at a terminal, or add --yes");
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().lock().take(ANSWER_BYTES_MAX).read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "it was not confirmed, and nothing has changed");
    Ok(())
}
