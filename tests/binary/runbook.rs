//! The procedures of `docs/runbook.md`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::Signal;

use crate::node::Node;
use crate::shell::Shell;

const REMEDIES: [&str; 2] = ["topic delete big", "topic alter big --set retention.ms=1"];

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

fn the_disk_is_full(file_system: &str, remedy: &str) {
    let mut node =
        Node::new("log.dirs=disk/data\nlog.segment.delete.delay.ms=0\nlog.retention.check.interval.ms=500\n");
    let mount_point = node.path("disk");
    let (disk, shell) = (SmallDisk::mount(&mount_point, file_system), Shell::at(&node));
    node.start();
    shell.run("topic create big");
    shell.run("topic alter big --set segment.bytes=4194304");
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
    shell.run(remedy);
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
    REMEDIES.iter().for_each(|remedy| the_disk_is_full("ext4", remedy));
}

#[test]
#[ignore = "needs root"]
fn the_disk_is_full_on_xfs() {
    REMEDIES.iter().for_each(|remedy| the_disk_is_full("xfs", remedy));
}

#[test]
fn a_coordinator_does_not_load() {
    let mut node = Node::started("offsets.topic.num.partitions=1\n");
    let shell = Shell::at(&node);
    shell.run("topic create t");
    shell.feed("produce t", b"a\nb\nc\n");
    for group in ["first", "second", "third"] {
        shell.run(&format!("group reset {group} -t t --to 2"));
    }
    assert!(shell.run("cluster salvage").starts_with("No sole replica"));
    assert!(node.stop_with(Signal::SIGTERM).success());
    let segment = node.path("data/__consumer_offsets-0/00000000000000000000.log");
    let mut bytes = fs::read(&segment).unwrap();
    // One bit of the first batch's last value, and two of the second's.
    let size = 12 + usize::from(bytes[11]);
    bytes[size - 5] ^= 0x01;
    bytes[2 * size - 5] ^= 0x03;
    fs::write(&segment, bytes).unwrap();
    node.start();
    shell.fails("group describe third --timeout 1", 3, "");
    assert!(node.log().contains("ringmill cluster salvage"));

    shell.fails("cluster salvage", 1, "add --yes");
    let (is_done, shown) = shell.at_terminal("cluster salvage", "n\n");
    let words = ["restored", "the commit of offset 2 of t-0 in the group second", "auto.offset.reset", "[y/N]"];
    assert!(!is_done && words.iter().all(|it| shown.contains(it)), "{shown}");
    println!("{shown}");
    shell.fails("group describe third --timeout 1", 3, "");
    assert!(shell.at_terminal("cluster salvage", "y\n").0);

    shell.run("group describe third");
    shell.fails("group describe second", 5, "");
    shell.run("group reset second -t t --to 2");
    node.stop_with(Signal::SIGKILL);
    node.start();
    for group in ["first", "second", "third"] {
        assert_eq!(shell.run(&format!("consume t -g {group} -n 1")), "c\n");
    }
    assert!(node.stop_with(Signal::SIGTERM).success());
    shell.run("inspect data");
}
