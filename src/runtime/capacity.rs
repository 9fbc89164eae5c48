//! The process's CPU and memory limits, and its memory use.

use std::fs;
use std::path::Path;

/// The minimum of the machine's memory and the limits of the process's cgroup and its ancestors.
pub fn usable_memory() -> u64 {
    let installed = nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |info| info.ram_total());
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    limits(Path::new("/sys/fs/cgroup"), &memberships).fold(installed, u64::min)
}

/// How many CPUs the process can keep busy: those of its affinity mask, or its cgroup's quota, rounded down.
/// It is at least 1.
pub fn cpu_quota() -> usize {
    std::thread::available_parallelism().map_or(usize::MAX, Into::into)
}

pub fn resident_bytes() -> u64 {
    bytes_in("/proc/self/status", "VmRSS:")
}

/// The machine's free memory, including the page cache that the kernel can drop.
pub fn available_bytes() -> u64 {
    bytes_in("/proc/meminfo", "MemAvailable:")
}

fn bytes_in(path: &str, key: &str) -> u64 {
    let text = fs::read_to_string(path).unwrap_or_default();
    let kib = text.lines().find_map(|line| line.strip_prefix(key)?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kib.unwrap_or(0) << 10
}

/// A container may see only the end of its cgroup path, as the root, so missing directories are skipped.
fn limits(root: &Path, memberships: &str) -> impl Iterator<Item = u64> {
    let groups = memberships.lines().filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
        ("", group) => Some((root.to_owned(), group, &["memory.max", "memory.high"][..])),
        ("memory", group) => Some((root.join("memory"), group, &["memory.limit_in_bytes"][..])),
        _ => None,
    });
    let files = groups.flat_map(|(hierarchy, group, names)| {
        let dirs = Path::new(group.trim_start_matches('/')).ancestors().map(move |it| hierarchy.join(it));
        dirs.flat_map(move |dir| names.iter().map(move |name| dir.join(name)))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
}

#[test]
fn the_limits_of_both_kinds_of_control_group_are_found_up_to_the_root() {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("slice/unit/memory.max", "max\n"),
        ("slice/unit/memory.high", "700\n"),
        ("slice/memory.max", "900\n"),
        ("other/memory.max", "1\n"),
        ("memory/memory.limit_in_bytes", "500\n"),
    ] {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let found = |memberships| limits(root.path(), memberships).collect::<Vec<_>>();
    assert_eq!(found("0::/slice/unit\n"), [700, 900]);
    assert_eq!(found("4:memory:/docker/unseen\n3:cpu:/other\n"), [500]);
    assert_eq!(found(""), [0; 0]);
}
