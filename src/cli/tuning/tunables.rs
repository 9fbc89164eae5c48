//! The kernel settings that matter to a node, and the value that each should have.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::System;

const SOCKET_BUFFER_BYTES: u64 = 16 << 20;
const ACCEPT_QUEUE: u64 = 4096;

/// The machine, with the CPUs and directories that a node would use.
pub struct Deployment {
    pub system: System,
    pub cpus: Vec<usize>,
    pub dirs: Vec<PathBuf>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Tunable {
    pub subject: &'static str,
    pub file: String,
    pub now: String,
    /// `None` if the current value is right.
    pub wanted: Option<String>,
    pub reason: &'static str,
}

impl Deployment {
    pub(super) fn disks(&self) -> BTreeSet<String> {
        self.dirs.iter().flat_map(|dir| self.system.disks(dir)).collect()
    }

    /// The online CPUs that share no physical core with a shard.
    pub(super) fn spare_cpus(&self) -> Vec<usize> {
        let is_spare = |cpu: &usize| self.system.siblings(*cpu).iter().all(|it| !self.cpus.contains(it));
        self.system.cpus("/sys/devices/system/cpu/online").into_iter().filter(is_spare).collect()
    }
}

struct TunableList<'a> {
    system: &'a System,
    tunables: Vec<Tunable>,
    about: (&'static str, &'static str),
}

/// Of a list such as `mq-deadline [none]`, returns the item in brackets.
pub(super) fn chosen(text: &str) -> &str {
    text.split_once('[').and_then(|(_, rest)| rest.split_once(']')).map_or(text, |(chosen, _)| chosen)
}

impl TunableList<'_> {
    fn about(&mut self, subject: &'static str, reason: &'static str) -> &mut Self {
        self.about = (subject, reason);
        self
    }

    /// A file that this kernel lacks is skipped.
    fn check(&mut self, file: &str, wanted: impl FnOnce(&str) -> Option<String>) -> &mut Self {
        if let Some(text) = self.system.read(file) {
            let (now, (subject, reason)) = (chosen(&text), self.about);
            let wanted = wanted(now).filter(|wanted| wanted != now);
            self.tunables.push(Tunable { subject, file: file.into(), now: now.into(), wanted, reason });
        }
        self
    }

    fn exactly(&mut self, file: &str, wanted: &str) -> &mut Self {
        self.check(file, |_| Some(wanted.into()))
    }

    /// Of several numbers, the last is the limit.
    fn at_least(&mut self, file: &str, least: u64) -> &mut Self {
        self.check(file, |now| {
            let (others, last) = now.split_at(now.rfind(' ').map_or(0, |space| space + 1));
            (last.parse::<u64>().ok()? < least).then(|| format!("{others}{least}"))
        })
    }

    fn offers(&self, file: &str, choice: &str) -> bool {
        self.system.read(file).is_some_and(|choices| choices.split(' ').any(|it| it == choice))
    }
}

pub fn tunables(machine: &Deployment) -> Vec<Tunable> {
    let mut checks = TunableList { system: &machine.system, tunables: Vec::new(), about: ("", "") };
    network(&mut checks);
    memory(&mut checks);
    cpus(&mut checks, machine);
    disks(&mut checks, machine);
    interrupts(&mut checks, machine);
    checks.tunables
}

fn network(checks: &mut TunableList<'_>) {
    checks.about("socket buffers", "a connection carries at most one buffer in each round trip");
    for name in ["core/rmem_max", "core/wmem_max", "ipv4/tcp_rmem", "ipv4/tcp_wmem"] {
        checks.at_least(&format!("/proc/sys/net/{name}"), SOCKET_BUFFER_BYTES);
    }
    checks.about("accept queue", "after a failover every client connects at once");
    checks.at_least("/proc/sys/net/core/somaxconn", ACCEPT_QUEUE);
    checks.about("idle connections", "a burst after a pause would go through TCP slow start again");
    checks.exactly("/proc/sys/net/ipv4/tcp_slow_start_after_idle", "0");
}

fn memory(checks: &mut TunableList<'_>) {
    checks.about("swap", "a core that waits for a page stalls all its partitions");
    checks.check("/proc/sys/vm/swappiness", |now| (now != "0").then(|| "1".into()));
    checks
        .about("NUMA balancing", "each core already uses its own NUMA node's memory, and the scan causes page faults");
    checks.exactly("/proc/sys/kernel/numa_balancing", "0");
    checks.about("huge pages", "the allocator requests huge pages, which reduces page faults");
    checks.check("/sys/kernel/mm/transparent_hugepage/enabled", |now| (now == "never").then(|| "madvise".into()));
}

fn cpus(checks: &mut TunableList<'_>, machine: &Deployment) {
    checks.about("governor", "an idle core would serve its next request at a low frequency");
    for dir in machine.cpus.iter().map(|cpu| format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq")) {
        if checks.offers(&format!("{dir}/scaling_available_governors"), "performance") {
            checks.exactly(&format!("{dir}/scaling_governor"), "performance");
        }
    }
    let dir = "/sys/devices/system/clocksource/clocksource0";
    let has_tsc = checks.offers(&format!("{dir}/available_clocksource"), "tsc");
    checks.about("clock source", "with some clock sources, each read of the clock is a system call");
    checks.check(&format!("{dir}/current_clocksource"), |now| (has_tsc && is_slow_clock(now)).then(|| "tsc".into()));
}

pub(super) fn is_slow_clock(source: &str) -> bool {
    ["hpet", "acpi_pm", "jiffies", "xen"].contains(&source)
}

fn disks(checks: &mut TunableList<'_>, machine: &Deployment) {
    for queue in machine.disks().iter().map(|disk| format!("/sys/block/{disk}/queue")) {
        if machine.system.read(&format!("{queue}/rotational")).as_deref() == Some("0") {
            checks
                .about("disk scheduler", "on flash, an I/O scheduler only adds latency")
                .exactly(&format!("{queue}/scheduler"), "none");
        }
        checks.about("disk completions", "interrupts should run on the core that waits for them");
        checks.exactly(&format!("{queue}/rq_affinity"), "2");
    }
}

fn interrupts(checks: &mut TunableList<'_>, machine: &Deployment) {
    let spare = machine.spare_cpus();
    let list = spare.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    checks.about("network interrupts", "interrupts would take time from a shard while other CPUs are free");
    for (_, interrupts) in machine.system.cards().into_iter().filter(|_| !spare.is_empty()) {
        for file in interrupts.iter().map(|number| format!("/proc/irq/{number}/smp_affinity_list")) {
            let disturbs = machine.system.cpus(&file).iter().any(|cpu| !spare.contains(cpu));
            checks.check(&file, |_| disturbs.then(|| list.clone()));
        }
    }
}
