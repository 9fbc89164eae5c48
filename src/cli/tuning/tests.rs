//! Tests on a fake /sys and /proc: two physical cores of two threads each, a NIC, and a disk with a partition.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use nix::sys::stat::{major, minor};
use tempfile::TempDir;

use super::*;

const FILES: &[(&str, &str)] = &[
    ("proc/sys/kernel/osrelease", "5.10.0-30-amd64"),
    ("proc/self/limits", "Max open files  1024  4096  files\nMax locked memory  65536  unlimited  bytes"),
    ("proc/self/mounts", "/dev/nvme0n1p1 / ext4 rw,nobarrier 0 0"),
    ("proc/sys/net/core/somaxconn", "65535"),
    ("proc/sys/net/ipv4/tcp_rmem", "4096\t131072\t6291456"),
    ("proc/irq/40/smp_affinity_list", "0-3"),
    ("sys/class/net/eth0/device/msi_irqs/40", ""),
    ("sys/class/net/eth0/device/numa_node", "1"),
    ("sys/devices/system/cpu/online", "0-3"),
    ("sys/devices/system/cpu/cpu0/node0/cpulist", "0-3"),
    ("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0-1"),
    ("sys/devices/system/cpu/cpu1/topology/thread_siblings_list", "0-1"),
    ("sys/devices/system/cpu/cpu2/topology/thread_siblings_list", "2-3"),
    ("sys/devices/system/cpu/cpu3/topology/thread_siblings_list", "2-3"),
    ("sys/devices/system/cpu/cpu0/cpufreq/scaling_available_governors", "performance powersave"),
    ("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "powersave"),
    ("sys/block/nvme0n1/nvme0n1p1/partition", "1"),
    ("sys/block/nvme0n1/queue/rotational", "0"),
    ("sys/block/nvme0n1/queue/scheduler", "[mq-deadline] none"),
    ("sys/block/nvme0n1/queue/logical_block_size", "8192"),
    ("sys/dev/block/other", ""),
    ("run/other", ""),
];

fn machine() -> (TempDir, Deployment) {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in FILES {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    let device = root.path().metadata().unwrap().dev();
    let link = root.path().join(format!("sys/dev/block/{}:{}", major(device), minor(device)));
    symlink("../../block/nvme0n1/nvme0n1p1", link).unwrap();
    let deployment =
        Deployment { system: System::below(root.path()), cpus: vec![0], dirs: vec![root.path().join("data/unmade")] };
    (root, deployment)
}

fn plan(deployment: &Deployment) -> Vec<(String, String, String)> {
    tunables(deployment).into_iter().filter_map(|tunable| Some((tunable.file, tunable.now, tunable.wanted?))).collect()
}

#[test]
fn shards_take_one_thread_of_each_physical_core_first() {
    let (_root, Deployment { system, .. }) = machine();
    assert_eq!(system.physical_first(&[0, 1, 2, 3]), (vec![0, 2, 1, 3], 2));
    assert_eq!(system.physical_first(&[1, 2, 3]), (vec![1, 2, 3], 2));
}

#[test]
fn a_plan_is_applied_once_and_undone_to_the_first_values() {
    let (_root, deployment) = machine();
    let first = plan(&deployment);
    let expected = [
        ("/proc/sys/net/ipv4/tcp_rmem", "4096 131072 6291456", "4096 131072 16777216"),
        ("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "powersave", "performance"),
        ("/sys/block/nvme0n1/queue/scheduler", "mq-deadline", "none"),
        ("/proc/irq/40/smp_affinity_list", "0-3", "2,3"),
    ];
    assert_eq!(first, expected.map(|(file, now, wanted)| (file.into(), now.into(), wanted.into())));
    assert!(apply(&deployment.system, &tunables(&deployment)).unwrap().iter().all(|change| change.result.is_ok()));
    assert_eq!(plan(&deployment), []);
    fs::write(deployment.system.path(expected[1].0), "schedutil").unwrap();
    assert_eq!(apply(&deployment.system, &tunables(&deployment)).unwrap().len(), 1);
    assert_eq!(undo(&deployment.system).unwrap().len(), 4);
    assert_eq!((plan(&deployment), undo(&deployment.system).unwrap().len()), (first, 0));
}

#[test]
fn nothing_is_changed_unless_it_can_be_undone() {
    let (root, deployment) = machine();
    let first = plan(&deployment);
    fs::remove_dir_all(root.path().join("run")).unwrap();
    assert!(apply(&deployment.system, &tunables(&deployment)).is_err());
    assert_eq!(plan(&deployment), first);
}

#[test]
fn the_doctor_tells_what_stops_a_node_from_what_slows_it() {
    let (_root, deployment) = machine();
    let subjects = |decision| {
        Vec::from_iter(examine(&deployment).iter().filter(|it| it.severity == decision).map(|it| it.subject))
    };
    assert_eq!(subjects(Severity::Problem), ["alignment"]);
    assert_eq!(subjects(Severity::Ok), ["locked memory", "cores", "accept queue"]);
    let advised = [
        "kernel",
        "open files",
        "NUMA",
        "file system",
        "socket buffers",
        "governor",
        "disk scheduler",
        "network interrupts",
    ];
    assert_eq!(subjects(Severity::Advice), advised);
}
