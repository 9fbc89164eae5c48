//! Runs the commands as a user would.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use crate::node::Node;

pub struct Shell {
    bootstrap: String,
    folder: PathBuf,
}

impl Shell {
    pub fn at(node: &Node) -> Self {
        Self { bootstrap: node.address(), folder: node.path("") }
    }

    /// The arguments are split at spaces.
    pub fn output(&self, arguments: &str, input: &[u8]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringmill"));
        command.args(arguments.split(' ')).env("RINGMILL_BOOTSTRAP", &self.bootstrap).current_dir(&self.folder);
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
