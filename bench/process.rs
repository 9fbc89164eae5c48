//! A process's CPU, memory and I/O counters, and its CPU affinity.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::time::clock_getcpuclockid;
use nix::unistd::{Pid, SysconfVar, sysconf};
use ringmill::internal::pin_to_cpu;

#[derive(Clone, Copy, Debug)]
pub struct Process(pub Pid);

impl Process {
    pub fn this() -> Self {
        Self(Pid::this())
    }

    /// The user and system time of all threads, living or not. io_uring's workers are among them.
    pub fn cpu_time(self) -> Result<Duration> {
        let time = clock_getcpuclockid(self.0).and_then(|clock| clock.now());
        Ok(time.with_context(|| format!("cannot read the CPU time of process {}", self.0))?.into())
    }

    pub fn resident_bytes(self) -> Result<u64> {
        Ok(self.number("status", "VmRSS:")? << 10)
    }

    pub fn peak_resident_bytes(self) -> Result<u64> {
        Ok(self.number("status", "VmHWM:")? << 10)
    }

    pub fn threads(self) -> Result<u64> {
        self.number("status", "Threads:")
    }

    /// What it has read from disks, and not from the page cache.
    pub fn disk_read_bytes(self) -> Result<u64> {
        self.number("io", "read_bytes:")
    }

    fn number(self, file: &str, label: &str) -> Result<u64> {
        let path = format!("/proc/{}/{file}", self.0);
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let number = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
        number.with_context(|| format!("{path} has no {label}"))
    }
}

/// The idle and stolen time of all CPUs, in seconds. The kernel measures these exactly, whereas it only samples busy
/// time.
pub struct CpuTimes {
    pub cpus: usize,
    pub idle: f64,
    /// A CPU had work, and its hypervisor did not run it.
    pub stolen: f64,
}

impl CpuTimes {
    pub fn read() -> Result<Self> {
        let stat = fs::read_to_string("/proc/stat").context("cannot read /proc/stat")?;
        let ticks_per_second = sysconf(SysconfVar::CLK_TCK)?.context("the kernel's tick is unknown")?;
        Self::parse(&stat, ticks_per_second as f64).context("cannot understand /proc/stat")
    }

    fn parse(stat: &str, ticks_per_second: f64) -> Option<Self> {
        let column = |place| Some(stat.split_whitespace().nth(place)?.parse::<f64>().ok()? / ticks_per_second);
        let (idle, iowait, stolen) = (column(4)?, column(5)?, column(8)?);
        let cpus = stat.lines().skip(1).take_while(|line| line.starts_with("cpu")).count();
        Some(Self { cpus, idle: idle + iowait, stolen })
    }
}

/// Pins this thread, and the threads and processes that it will start. It neither allocates nor locks.
pub fn pin(cpu: usize) -> nix::Result<()> {
    pin_to_cpu(cpu).then_some(()).ok_or(Errno::EINVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_for_the_disk_is_idling_and_stolen_time_is_not() {
        let times = CpuTimes::parse("cpu  1 2 3 400 100 6 7 50 0 0\ncpu0 1\ncpu1 1\nintr 9\n", 100.0).unwrap();
        assert_eq!((times.cpus, times.idle, times.stolen), (2, 5.0, 0.5));
    }
}
