//! The run's directory and its children, none of which outlives the run, however it ends.
//!
//! A panic aborts and SIGKILL cannot be caught, so neither destructors nor signal handlers would do. The kernel kills
//! the children when we end. A shell outside our process group removes the directory when a pipe closes, which we and
//! each child hold open.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::stat::{major, minor, stat};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::unistd::syncfs;
use tempfile::TempDir;

use super::traffic::GB;

pub struct Scratch {
    path: PathBuf,
    // Fields drop in this order: the cleanup process ends only once the pipe is closed.
    alive: PipeWriter,
    _cleanup: CleanupProcess,
}

struct CleanupProcess(Child);

impl Drop for CleanupProcess {
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

impl Scratch {
    /// Makes a new directory inside `parent`, if its disk has room for `bytes`.
    pub fn new(parent: &Path, bytes: u64) -> Result<Self> {
        let shown = parent.display();
        let parent = parent.canonicalize().with_context(|| format!("cannot use --dir {shown}"))?;
        let disk = statfs(&parent)?;
        ensure!(disk.filesystem_type() != TMPFS_MAGIC, "{shown} lies in memory: give a directory on a disk with --dir");
        // Journals, indexes and files that are allocated ahead come on top of the records.
        let (free, needed) = (disk.blocks_available() * disk.block_size() as u64, bytes + bytes / 10);
        ensure!(
            free >= needed,
            "{shown} has {} GB free, and the run needs {}: give another --dir or a lower --disk-gb",
            free / GB,
            needed.div_ceil(GB),
        );
        let dir = TempDir::with_prefix_in("ringmill-bench-", parent)?;
        let (closed, alive) = io::pipe()?;
        let mut cleanup = Command::new("sh");
        cleanup.args(["-c", r#"trap '' HUP INT TERM; read -r line; rm -rf -- "$0""#]).arg(dir.path());
        let cleanup = cleanup.stdin(closed).stdout(Stdio::null()).process_group(0).spawn().context("cannot run sh")?;
        Ok(Self { path: dir.keep(), alive, _cleanup: CleanupProcess(cleanup) })
    }

    /// A directory that is removed early, when it is dropped.
    pub fn dir(&self) -> io::Result<TempDir> {
        TempDir::with_prefix_in("data-", &self.path)
    }

    /// Writes out whatever its file system has in the page cache.
    pub fn sync(&self) -> Result<()> {
        Ok(syncfs(File::open(&self.path)?)?)
    }

    /// The sysfs directory of the block device that holds it. Some file systems have none.
    pub fn device(&self) -> Option<PathBuf> {
        let device = stat(&self.path).ok()?.st_dev;
        Path::new(&format!("/sys/dev/block/{}:{}", major(device), minor(device))).canonicalize().ok()
    }

    /// A command whose process dies with this thread.
    pub fn command(&self, program: impl AsRef<OsStr>) -> io::Result<Command> {
        let mut command = Command::new(program);
        command.stdin(self.alive.try_clone()?);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
        Ok(command)
    }
}

/// Runs a command to its end, and returns what it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{program} ended with {}:\n{}", output.status, last_lines(&text));
    Ok(text)
}

pub fn last_lines(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(15)..].join("\n")
}
