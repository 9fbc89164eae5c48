//! The procedures of `docs/runbook.md`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::Signal;

use crate::node::Node;
use crate::shell::Shell;

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// A loop mount that only this thread and its children see.
struct SmallDisk<'a>(&'a Path);

impl<'a> SmallDisk<'a> {
    /// The smallest XFS.
    const BYTES: u64 = 300 << 20;

    fn mount(at: &'a Path, file_system: &str) -> Self {
        // SAFETY: it takes no pointers, and changes only this thread's namespace.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0, "this test needs root");
        run(Command::new("mount").args(["--make-rprivate", "/"]));
        let image = at.with_extension("image");
        File::create(&image).unwrap().set_len(Self::BYTES).unwrap();
        run(Command::new(format!("mkfs.{file_system}")).arg("-q").arg(&image));
        fs::create_dir(at).unwrap();
        run(Command::new("mount").args(["-o", "loop"]).arg(&image).arg(at));
        Self(at)
    }

    /// Takes all free space, as another program might.
    fn fill(&self) {
        let file = File::options().create(true).append(true).open(self.0.join("filler")).unwrap();
        for step in [16 << 20, 1 << 20, 64 << 10, 4096, 1024] {
            while nix::fcntl::posix_fallocate(&file, file.metadata().unwrap().len().cast_signed(), step).is_ok() {}
        }
    }
}

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(self.0).status();
    }
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines
}

fn the_disk_is_full(file_system: &str) {
    let mut node = Node::new("log.dirs=disk/data\nlog.segment.delete.delay.ms=0\n");
    let mount_point = node.path("disk");
    let (disk, shell) = (SmallDisk::mount(&mount_point, file_system), Shell::at(&node));
    node.start();
    shell.run("topic create big");
    shell.feed("produce big", ("x".repeat(99_999) + "\n").repeat(200).as_bytes());
    shell.run("topic create small --partitions 20");
    let mut sent = String::from_iter((0..1000).map(|nth| format!("key{nth}:{nth}\n")));
    shell.feed("produce small -K :", sent.as_bytes());
    node.stop_with(Signal::SIGKILL);

    for signal in [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGTERM] {
        disk.fill();
        node.start();
        assert_eq!(sorted_lines(&shell.run("consume small -e -K :")), sorted_lines(&sent));
        disk.fill();
        assert_eq!(node.stop_with(signal).success(), signal == Signal::SIGTERM);
    }
    disk.fill();
    node.start();
    assert!(node.log().contains("keeps its last journal"));
    shell.run("topic delete big");
    let deadline = Instant::now() + Duration::from_secs(120);
    while !node.log().contains("takes writes again") {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(100));
    }
    let more = String::from_iter((1000..1100).map(|nth| format!("key{nth}:{nth}\n")));
    shell.feed("produce small -K :", more.as_bytes());
    sent += &more;
    assert!(node.stop_with(Signal::SIGTERM).success());
    shell.run("inspect disk/data");
    node.start();
    assert_eq!(sorted_lines(&shell.run("consume small -e -K :")), sorted_lines(&sent));
}

#[test]
#[ignore = "needs root"]
fn the_disk_is_full_on_ext4() {
    the_disk_is_full("ext4");
}

#[test]
#[ignore = "needs root"]
fn the_disk_is_full_on_xfs() {
    the_disk_is_full("xfs");
}
