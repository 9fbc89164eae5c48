use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;

use crate::node::{Node, PORT};

/// Asserts that startup fails, and that the last log line contains all of `parts`.
fn assert_refused(command: &mut Command, parts: &[&str]) {
    let output = command.output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{log}");
    assert!(parts.iter().all(|part| log.lines().last().unwrap().contains(part)), "{log}");
}

#[test]
fn a_node_announces_itself_and_stops_cleanly() {
    let mut node = Node::new("node.id=7");
    assert!(node.start().contains("is ready: node 7 of cluster"));
    assert!(node.stop_with(Signal::SIGTERM).success());
    assert!(node.log().contains("stopped cleanly"));
}

#[test]
fn a_bad_value_names_its_key_and_line() {
    assert_refused(&mut Node::new("num.partitions=many").command(), &["num.partitions=many", "line 5"]);
    assert_refused(Node::new("").command().args(["--override", "cpu.list=1023"]), &["cpu.list", "CPU 1023"]);
}

#[test]
fn a_taken_directory_or_port_names_the_remedy() {
    let running = Node::started("");
    assert_refused(
        running.command().args(["--override", "metrics.listener=none"]),
        &["another process is using the data directory", "log.dirs"],
    );
    assert_refused(&mut running.command(), &["for metrics", "metrics.listener"]);
    let node = Node::new("");
    let _occupied = TcpListener::bind((&*node.host, PORT + 100)).unwrap();
    assert_refused(&mut node.command(), &[&format!(":{} for core 1", PORT + 100), "core.port.step", "cores=1"]);
}

#[test]
fn a_low_file_limit_names_the_remedy() {
    let node = Node::new("");
    let mut command = node.command();
    // SAFETY: setrlimit is safe to call between fork and exec.
    unsafe { command.pre_exec(|| Ok(setrlimit(Resource::RLIMIT_NOFILE, 100, 100)?)) };
    assert_refused(&mut command, &["open files is 100", "ulimit -n"]);
}
