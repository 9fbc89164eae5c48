//! Reads the machine's /sys and /proc. Tests put them below another root.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::{major, minor};

use crate::config::parse_cpus;

/// Enough for RAID on encryption on partitions.
const DEVICE_LAYERS_MAX: usize = 8;

pub struct System {
    root: PathBuf,
}

impl System {
    pub fn below(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// `file` is written as on the machine itself, with a leading slash.
    pub fn path(&self, file: &str) -> PathBuf {
        self.root.join(file.trim_start_matches('/'))
    }

    /// Reads a file, with its whitespace collapsed to single spaces.
    pub fn read(&self, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.path(file)).ok()?.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    pub fn list(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(dir)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    pub fn cpus(&self, file: &str) -> Vec<usize> {
        self.read(file).and_then(|list| parse_cpus(&list).ok()).unwrap_or_default()
    }

    /// The hardware threads of the CPU's physical core, including itself.
    pub fn siblings(&self, cpu: usize) -> Vec<usize> {
        let listed = self.cpus(&format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
        if listed.is_empty() { vec![cpu] } else { listed }
    }

    /// Orders `cpus` with one thread of each physical core first, and returns how many those are.
    pub fn physical_first(&self, cpus: &[usize]) -> (Vec<usize>, usize) {
        let is_first = |cpu: &usize| self.siblings(*cpu).iter().find(|it| cpus.contains(it)).is_none_or(|it| it == cpu);
        let (firsts, others): (Vec<_>, Vec<_>) = cpus.iter().copied().partition(is_first);
        ([&firsts[..], &others].concat(), firsts.len())
    }

    pub fn numa_node(&self, cpu: usize) -> Option<u32> {
        self.list(&format!("/sys/devices/system/cpu/cpu{cpu}"))
            .iter()
            .find_map(|it| it.strip_prefix("node")?.parse().ok())
    }

    /// The names, in /sys/block, of the disks that hold `dir` or would hold it.
    pub fn disks(&self, dir: &Path) -> Vec<String> {
        let device =
            std::path::absolute(dir).ok().and_then(|it| Some(it.ancestors().find_map(|it| it.metadata().ok())?.dev()));
        let link = device.map(|device| self.path(&format!("/sys/dev/block/{}:{}", major(device), minor(device))));
        link.map(|link| disks_under(&link, DEVICE_LAYERS_MAX)).unwrap_or_default()
    }

    /// The network cards, each with its interrupts.
    pub fn cards(&self) -> Vec<(String, Vec<String>)> {
        let card = |name: String| {
            // A virtio card's interrupts are those of its parent.
            let places = ["device", "device/.."].map(|it| self.list(&format!("/sys/class/net/{name}/{it}/msi_irqs")));
            places.into_iter().find(|interrupts| !interrupts.is_empty()).map(|interrupts| (name, interrupts))
        };
        self.list("/sys/class/net").into_iter().filter_map(card).collect()
    }
}

fn disks_under(link: &Path, layers: usize) -> Vec<String> {
    let Some(mut device) = link.canonicalize().ok().filter(|_| layers > 0) else { return Vec::new() };
    if device.join("partition").exists() {
        device.pop();
    }
    let parts = fs::read_dir(device.join("slaves")).into_iter().flatten().flatten();
    let below: Vec<_> = parts.flat_map(|part| disks_under(&part.path(), layers - 1)).collect();
    if below.is_empty() { Vec::from_iter(device.file_name().map(|name| name.to_string_lossy().into())) } else { below }
}
