//! The settings of the kernel that matter to a node, and what each should be.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::System;

const SOCKET_BUFFER_BYTES: u64 = 16 << 20;
const ACCEPT_QUEUE: u64 = 4096;

/// Where a node would run.
pub struct Site {
    pub system: System,
    pub cpus: Vec<usize>,
    pub folders: Vec<PathBuf>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Knob {
    pub subject: &'static str,
    pub file: String,
    pub now: String,
    /// `None` if it is right.
    pub wanted: Option<String>,
    pub reason: &'static str,
}

impl Site {
    pub(super) fn disks(&self) -> BTreeSet<String> {
        self.folders.iter().flat_map(|folder| self.system.disks(folder)).collect()
    }

    /// The online CPUs that share no physical core with a shard.
    pub(super) fn spare_cpus(&self) -> Vec<usize> {
        let is_spare = |cpu: &usize| self.system.siblings(*cpu).iter().all(|it| !self.cpus.contains(it));
        self.system.cpus("/sys/devices/system/cpu/online").into_iter().filter(is_spare).collect()
    }
}

struct Panel<'a> {
    system: &'a System,
    knobs: Vec<Knob>,
    about: (&'static str, &'static str),
}

/// Of a list such as `mq-deadline [none]`, the one in brackets.
pub(super) fn chosen(text: &str) -> &str {
    text.split_once('[').and_then(|(_, rest)| rest.split_once(']')).map_or(text, |(chosen, _)| chosen)
}

impl Panel<'_> {
    fn about(&mut self, subject: &'static str, reason: &'static str) -> &mut Self {
        self.about = (subject, reason);
        self
    }

    /// A file that this kernel lacks is passed over.
    fn judge(&mut self, file: &str, wanted: impl FnOnce(&str) -> Option<String>) -> &mut Self {
        if let Some(text) = self.system.read(file) {
            let (now, (subject, reason)) = (chosen(&text), self.about);
            let wanted = wanted(now).filter(|wanted| wanted != now);
            self.knobs.push(Knob { subject, file: file.into(), now: now.into(), wanted, reason });
        }
        self
    }

    fn exactly(&mut self, file: &str, wanted: &str) -> &mut Self {
        self.judge(file, |_| Some(wanted.into()))
    }

    /// Of several numbers, the last is the limit.
    fn at_least(&mut self, file: &str, least: u64) -> &mut Self {
        self.judge(file, |now| {
            let (others, last) = now.split_at(now.rfind(' ').map_or(0, |space| space + 1));
            (last.parse::<u64>().ok()? < least).then(|| format!("{others}{least}"))
        })
    }

    fn offers(&self, file: &str, choice: &str) -> bool {
        self.system.read(file).is_some_and(|choices| choices.split(' ').any(|it| it == choice))
    }
}

pub fn knobs(site: &Site) -> Vec<Knob> {
    let mut panel = Panel { system: &site.system, knobs: Vec::new(), about: ("", "") };
    network(&mut panel);
    memory(&mut panel);
    cpus(&mut panel, site);
    disks(&mut panel, site);
    interrupts(&mut panel, site);
    panel.knobs
}

fn network(panel: &mut Panel<'_>) {
    panel.about("socket buffers", "a connection carries at most one buffer in each round trip");
    for name in ["core/rmem_max", "core/wmem_max", "ipv4/tcp_rmem", "ipv4/tcp_wmem"] {
        panel.at_least(&format!("/proc/sys/net/{name}"), SOCKET_BUFFER_BYTES);
    }
    panel.about("accept queue", "after a failover every client connects at once");
    panel.at_least("/proc/sys/net/core/somaxconn", ACCEPT_QUEUE);
    panel.about("idle connections", "a burst after a pause would start slowly again");
    panel.exactly("/proc/sys/net/ipv4/tcp_slow_start_after_idle", "0");
}

fn memory(panel: &mut Panel<'_>) {
    panel.about("swap", "a core that waits for a page stalls all its partitions");
    panel.judge("/proc/sys/vm/swappiness", |now| (now != "0").then(|| "1".into()));
    panel.about("NUMA balancing", "each core has its own node's memory already, and the scan causes faults");
    panel.exactly("/proc/sys/kernel/numa_balancing", "0");
    panel.about("huge pages", "the allocator asks for them, and buffers then take fewer faults");
    panel.judge("/sys/kernel/mm/transparent_hugepage/enabled", |now| (now == "never").then(|| "madvise".into()));
}

fn cpus(panel: &mut Panel<'_>, site: &Site) {
    panel.about("governor", "a core that has rested would meet its next request at a low clock");
    for folder in site.cpus.iter().map(|cpu| format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq")) {
        if panel.offers(&format!("{folder}/scaling_available_governors"), "performance") {
            panel.exactly(&format!("{folder}/scaling_governor"), "performance");
        }
    }
    let folder = "/sys/devices/system/clocksource/clocksource0";
    let has_tsc = panel.offers(&format!("{folder}/available_clocksource"), "tsc");
    panel.about("clock source", "with some, each look at the clock is a system call");
    panel.judge(&format!("{folder}/current_clocksource"), |now| (has_tsc && is_slow_clock(now)).then(|| "tsc".into()));
}

pub(super) fn is_slow_clock(source: &str) -> bool {
    ["hpet", "acpi_pm", "jiffies", "xen"].contains(&source)
}

fn disks(panel: &mut Panel<'_>, site: &Site) {
    for queue in site.disks().iter().map(|disk| format!("/sys/block/{disk}/queue")) {
        if site.system.read(&format!("{queue}/rotational")).as_deref() == Some("0") {
            panel.about("disk scheduler", "on flash it only adds delay").exactly(&format!("{queue}/scheduler"), "none");
        }
        panel.about("disk completions", "they should run on the core that waits for them");
        panel.exactly(&format!("{queue}/rq_affinity"), "2");
    }
}

fn interrupts(panel: &mut Panel<'_>, site: &Site) {
    let spare = site.spare_cpus();
    let list = spare.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    panel.about("network interrupts", "they would take time from a shard while other CPUs are free");
    for (_, interrupts) in site.system.cards().into_iter().filter(|_| !spare.is_empty()) {
        for file in interrupts.iter().map(|number| format!("/proc/irq/{number}/smp_affinity_list")) {
            let disturbs = site.system.cpus(&file).iter().any(|cpu| !spare.contains(cpu));
            panel.judge(&file, |_| disturbs.then(|| list.clone()));
        }
    }
}
