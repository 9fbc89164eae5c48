//! The permissions of a node's files, and their removal.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc;
use nix::sys::signal::Signal;

use crate::node::Node;
use crate::shell::Shell;

/// The path and everything below it.
fn tree(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.flat_map(|entry| tree(&entry.path())).chain([path.to_owned()]).collect()
}

fn open_to_others(path: &Path) -> Vec<PathBuf> {
    let is_open = |path: &PathBuf| path.metadata().is_ok_and(|found| found.permissions().mode() & 0o077 != 0);
    tree(path).into_iter().filter(is_open).collect()
}

fn open_up(path: &Path) {
    for path in tree(path) {
        fs::set_permissions(&path, Permissions::from_mode(if path.is_dir() { 0o755 } else { 0o644 })).unwrap();
    }
}

fn node_with_a_record(settings: &str) -> Node {
    let node = Node::started(settings);
    Shell::at(&node).run("topic create t");
    Shell::at(&node).feed("produce t", &[b'x'; 500_000]);
    node
}

#[test]
fn new_data_is_private_and_startup_makes_old_data_private() {
    let mut node = node_with_a_record("");
    let data = node.path("data");
    node.stop_with(Signal::SIGTERM);
    assert_eq!(open_to_others(&data), [""; 0].map(PathBuf::from));
    open_up(&data);
    node.start();
    assert_eq!(open_to_others(&data), [""; 0].map(PathBuf::from));

    node.stop_with(Signal::SIGTERM);
    fs::write(data.join("notes.txt"), "").unwrap();
    open_up(&data);
    node.start();
    assert_eq!(open_to_others(&data), [data.join("notes.txt"), data]);
    assert!(node.log().contains("it also holds \"notes.txt\""));
}

#[test]
fn background_jobs_need_no_locked_memory() {
    let mut node = node_with_a_record("log.segment.delete.delay.ms=0");
    node.set_limit(libc::RLIMIT_MEMLOCK, libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    // Root is exempt from that limit, so the rings that would count against it are counted too.
    let rings = node.rings();
    Shell::at(&node).run("topic delete t");
    let is_left = |path: &PathBuf| path.ends_with("t-0") || path.extension().is_some_and(|it| it == "scrap");
    while tree(&node.path("data")).iter().any(is_left) {
        Shell::at(&node).run("topic list");
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(node.rings(), rings);
    assert!(node.stop_with(Signal::SIGTERM).success());
}
