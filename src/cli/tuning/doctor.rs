//! The checks of `ringmill doctor`, based on /sys and /proc.

use std::collections::BTreeSet;
use std::path::Path;

use super::tunables::{Tunable, is_slow_clock};
use super::{Deployment, tunables};
use crate::host::BLOCK;
use crate::runtime::KERNEL_MIN;

/// From this version on, io_uring's workers can be pinned to their shard's CPU.
const KERNEL_ADVISED: (u32, u32) = (5, 14);
const FILES_ADVISED: u64 = 65_536;
const LOCKED_BYTES_ADVISED: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// A node runs, but slower or less safely than it could.
    Advice,
    /// A node does not start.
    Problem,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Finding {
    pub subject: &'static str,
    pub severity: Severity,
    /// What was found and, if that is not right, what to change.
    pub text: String,
}

impl Finding {
    pub fn ok(subject: &'static str, text: impl Into<String>) -> Self {
        Self { subject, severity: Severity::Ok, text: text.into() }
    }

    pub fn unless(self, is_right: bool, severity: Severity, remedy: &str) -> Self {
        if is_right || self.severity > severity {
            return self;
        }
        Self { severity, text: format!("{}; {remedy}", self.text), ..self }
    }
}

pub fn examine(machine: &Deployment) -> Vec<Finding> {
    let mut findings = Vec::from_iter(kernel(machine));
    findings.extend(limits(machine));
    findings.extend(placement(machine));
    findings.extend(machine.dirs.iter().filter_map(|dir| file_system(machine, dir)));
    findings.extend(machine.disks().iter().flat_map(|disk| device(machine, disk)));
    let tunables = tunables(machine);
    findings.extend(tunables.chunk_by(|one, other| one.subject == other.subject).map(summary));
    findings.extend(untunable(machine, &tunables));
    findings
}

fn kernel(machine: &Deployment) -> Option<Finding> {
    let release = machine.system.read("/proc/sys/kernel/osrelease")?;
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    let version = (numbers.next()?, numbers.next()?);
    let found = Finding::ok("kernel", format!("Linux {release}")).unless(
        version >= KERNEL_MIN,
        Severity::Problem,
        &format!("ringmill needs {}.{}", KERNEL_MIN.0, KERNEL_MIN.1),
    );
    Some(found.unless(
        version >= KERNEL_ADVISED,
        Severity::Advice,
        "from 5.14 on, io_uring's workers stay on their shard's CPU",
    ))
}

/// Checks the hard limits, to which a node raises the soft ones.
fn limits(machine: &Deployment) -> impl Iterator<Item = Finding> {
    let limits = machine.system.read("/proc/self/limits").unwrap_or_default();
    [
        ("open files", FILES_ADVISED, "it bounds connections and open segments, so set LimitNOFILE=1048576"),
        ("locked memory", LOCKED_BYTES_ADVISED, "replies are copied beyond it, so set LimitMEMLOCK=infinity"),
    ]
    .into_iter()
    .filter_map(move |(name, advised, remedy)| {
        let hard = limits.split_once(&format!("Max {name} "))?.1.split(' ').nth(1)?;
        let is_enough = hard.parse().ok().is_none_or(|limit: u64| limit >= advised);
        Some(Finding::ok(name, format!("the limit of this shell is {hard}")).unless(
            is_enough,
            Severity::Advice,
            remedy,
        ))
    })
}

fn placement(machine: &Deployment) -> Vec<Finding> {
    let (system, (_, physical)) = (&machine.system, machine.system.physical_first(&machine.cpus));
    let cores = Finding::ok("cores", format!("{} on CPUs {:?}", machine.cpus.len(), machine.cpus));
    let remedy = "some share a physical core, so name one thread of each in cpu.list";
    let mut findings = vec![cores.unless(physical == machine.cpus.len(), Severity::Advice, remedy)];
    let nodes: BTreeSet<_> = machine.cpus.iter().filter_map(|&cpu| system.numa_node(cpu)).collect();
    let disks = machine.disks().into_iter().map(|disk| (format!("/sys/block/{disk}/device"), disk));
    for (dir, name) in
        disks.chain(system.cards().into_iter().map(|(it, _)| (format!("/sys/class/net/{it}/device"), it)))
    {
        let home =
            ["numa_node", "device/numa_node"].iter().find_map(|it| system.read(&format!("{dir}/{it}"))?.parse().ok());
        if let Some(home) = home.filter(|_| !nodes.is_empty()) {
            let found = Finding::ok("NUMA", format!("{name} is on node {home}, and the cores on {nodes:?}"));
            findings.push(found.unless(nodes.contains(&home), Severity::Advice, "name CPUs of its node in cpu.list"));
        }
    }
    findings
}

fn file_system(machine: &Deployment, dir: &Path) -> Option<Finding> {
    let absolute = std::path::absolute(dir).ok()?;
    let real = absolute.ancestors().find_map(|it| it.canonicalize().ok())?;
    let mounts = std::fs::read_to_string(machine.system.path("/proc/self/mounts")).ok()?;
    let mounts = mounts.lines().filter_map(|line| <[_; 4]>::try_from(Vec::from_iter(line.split(' ').take(4))).ok());
    let holders = mounts.filter(|[_, place, ..]| real.starts_with(place.replace("\\040", " ")));
    let [_, _, kind, options] = holders.max_by_key(|[_, place, ..]| place.len())?;
    let has = |names: &[&str]| options.split(',').any(|option| names.contains(&option));
    let found = Finding::ok("file system", format!("{} is on {kind}", dir.display()))
        .unless(["xfs", "ext4"].contains(&kind), Severity::Advice, "direct writes are fastest on XFS or ext4")
        .unless(
            !has(&["nobarrier", "barrier=0"]),
            Severity::Advice,
            "without barriers an fsync does not survive a power cut",
        )
        .unless(!has(&["data=journal"]), Severity::Advice, "data=journal turns direct I/O off")
        .unless(!has(&["discard"]), Severity::Advice, "discard slows writes during a deletion, so use fstrim.timer");
    Some(found)
}

fn device(machine: &Deployment, disk: &str) -> impl Iterator<Item = Finding> {
    let read = |name: &str| machine.system.read(&format!("/sys/block/{disk}/queue/{name}"));
    let sector = read("logical_block_size").and_then(|it| it.parse().ok()).map(|bytes: usize| {
        let found = Finding::ok("alignment", format!("{disk} has sectors of {bytes} bytes"));
        found.unless(
            BLOCK.is_multiple_of(bytes),
            Severity::Problem,
            "ringmill writes blocks of 4096, so format it with smaller ones",
        )
    });
    let cache = read("write_cache").map(|mode| match &*mode {
        "write back" => {
            format!(
                "{disk} has a volatile write cache, which each fsync flushes; that is safe, but slower than a protected cache"
            )
        }
        _ => format!("{disk} reports that it has no volatile write cache, so an fsync survives a power cut only if that is true"),
    });
    sector.into_iter().chain(cache.map(|text| Finding::ok("write cache", text)))
}

/// Summarises the tunables of one subject.
fn summary(tunables: &[Tunable]) -> Finding {
    let wrong: Vec<_> = tunables.iter().filter_map(|tunable| Some((tunable, tunable.wanted.as_ref()?))).collect();
    let Some((first, wanted)) = wrong.first() else { return Finding::ok(tunables[0].subject, &tunables[0].now) };
    let more = if wrong.len() > 1 { format!(", and {} more", wrong.len() - 1) } else { String::new() };
    let text = format!("`ringmill tune` changes {} from {} to {wanted}{more}: {}", first.file, first.now, first.reason);
    Finding { subject: first.subject, severity: Severity::Advice, text }
}

fn untunable(machine: &Deployment, tunables: &[Tunable]) -> Vec<Finding> {
    let of = |subject| tunables.iter().filter(move |tunable: &&Tunable| tunable.subject == subject);
    let slow = of("clock source").find(|it| it.wanted.is_none() && is_slow_clock(&it.now));
    let slow = slow.map(|it| {
        ("clock source", format!("{} is slow, and the kernel has disabled the TSC; its log says why", it.now))
    });
    let is_balancer = |pid: &String| machine.system.read(&format!("/proc/{pid}/comm")).as_deref() == Some("irqbalance");
    let is_balanced = of("network interrupts").next().is_some() && machine.system.list("/proc").iter().any(is_balancer);
    let balanced = is_balanced.then(|| {
        ("network interrupts", "irqbalance moves them again; list the cores' CPUs in IRQBALANCE_BANNED_CPULIST".into())
    });
    slow.into_iter()
        .chain(balanced)
        .map(|(subject, text)| Finding { subject, severity: Severity::Advice, text })
        .collect()
}
