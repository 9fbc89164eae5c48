//! Runs the commands as a user would.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::ptr;

use nix::libc;
use nix::sys::signal::Signal;

use crate::node::Node;

pub struct Shell {
    bootstrap: String,
    dir: PathBuf,
}

impl Shell {
    pub fn at(node: &Node) -> Self {
        Self { bootstrap: node.address(), dir: node.path("") }
    }

    /// The arguments are split at spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringmill"));
        command.args(arguments.split(' ')).env("RINGMILL_BOOTSTRAP", &self.bootstrap).current_dir(&self.dir);
        command
    }

    /// Whether it succeeds at a terminal where `typed` is typed, and what that terminal then shows.
    pub fn at_terminal(&self, arguments: &str, typed: &str) -> (bool, String) {
        let (mut ours, mut theirs) = (0, 0);
        // SAFETY: the two descriptors are new and nobody else's, and the other arguments may be null.
        let (mut ours, theirs) = unsafe {
            assert_eq!(libc::openpty(&mut ours, &mut theirs, ptr::null_mut(), ptr::null(), ptr::null()), 0);
            (File::from_raw_fd(ours), File::from_raw_fd(theirs))
        };
        let terminal = || theirs.try_clone().unwrap();
        ours.write_all(typed.as_bytes()).unwrap();
        let status = self.command(arguments).stdin(terminal()).stdout(terminal()).stderr(terminal()).status().unwrap();
        // Another test's child may have inherited the terminal, so no end of file need come.
        terminal().write_all(b"\0").unwrap();
        let shown = std::io::BufReader::new(ours).bytes().map(Result::unwrap).take_while(|&byte| byte != 0);
        (status.success(), String::from_utf8(shown.collect()).unwrap())
    }

    /// Starts a command with its standard output in a pipe. It ends with the test's thread at the latest.
    pub fn spawn(&self, arguments: &str) -> Child {
        let mut command = self.command(arguments);
        // SAFETY: prctl is safe to call between fork and exec.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        command.stdout(Stdio::piped()).spawn().unwrap()
    }

    pub fn output(&self, arguments: &str, input: &[u8]) -> Output {
        let mut command = self.command(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    pub fn feed(&self, arguments: &str, input: &[u8]) -> String {
        let output = self.output(arguments, input);
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn run(&self, arguments: &str) -> String {
        self.feed(arguments, b"")
    }

    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    pub fn fails(&self, arguments: &str, status: i32, words: &str) {
        let output = self.output(arguments, b"");
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(status) && said.contains(words), "{arguments}: {}: {said}", output.status);
    }
}
