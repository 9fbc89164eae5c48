//! Describes the machine, and measures its disk and loopback TCP without a broker.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringmill::internal::tuning::{self, direct::AlignedBuffer};

use super::metric::{Figures, Metric};
use super::process;
use super::scratch::Scratch;

const TRANSFER_BYTES: usize = 1 << 20;
const FILE_MEBIBYTES: u64 = 2000;
const TRIAL: Duration = Duration::from_millis(1000);

pub fn describe() -> String {
    let field = |path: &str, label: &str| {
        let text = fs::read_to_string(path).ok()?;
        Some(text.lines().find_map(|line| line.strip_prefix(label))?.trim_matches([' ', '\t', ':']).to_owned())
    };
    let [model, kernel] = [("/proc/cpuinfo", "model name"), ("/proc/sys/kernel/osrelease", "")]
        .map(|(path, label)| field(path, label).unwrap_or("unknown".into()));
    let kib = field("/proc/meminfo", "MemTotal").and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    let cpus = process::CpuTimes::read().map_or(0, |times| times.cpus);
    format!("{cpus} CPUs ({model}), {} GiB of memory, Linux {kernel}.", kib.unwrap_or(0) >> 20)
}

pub fn floor(scratch: &Scratch, broker_cpu: usize) -> Result<Figures> {
    let on_its_cpu = || process::pin(broker_cpu).map_err(Into::into).and_then(|()| disk(scratch));
    let disk = thread::scope(|scope| scope.spawn(on_its_cpu).join().expect("a panic aborts"));
    let mut figures = disk.context("cannot measure the disk's direct I/O")?;
    figures.insert(Metric::Loopback, loopback(broker_cpu).context("cannot measure loopback TCP")?);
    Ok(figures)
}

fn disk(scratch: &Scratch) -> Result<Figures> {
    let trial = tuning::measure_disk(scratch.dir()?.path(), FILE_MEBIBYTES, TRIAL)?;
    let at = |is_synced, quantile| trial.block_time(is_synced, quantile).as_secs_f64();
    Ok(Figures::from([
        (Metric::DiskRead, trial.read_rate),
        (Metric::DiskWrite, trial.write_rate),
        (Metric::BlockP50, at(false, 0.5)),
        (Metric::BlockP99, at(false, 0.99)),
        (Metric::BlockP999, at(false, 0.999)),
        (Metric::SyncedBlockP50, at(true, 0.5)),
        (Metric::SyncedBlockP99, at(true, 0.99)),
    ]))
}

fn loopback(cpu: usize) -> Result<f64> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (mut receiver, mut sender) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    let (sent, mut landing) = (AlignedBuffer::random(TRANSFER_BYTES), AlignedBuffer::random(TRANSFER_BYTES));
    let (start, mut received) = (Instant::now(), 0);
    let sending = thread::spawn(move || {
        process::pin(cpu)?;
        while start.elapsed() < TRIAL {
            sender.write_all(&sent)?;
        }
        anyhow::Ok(())
    });
    while let count @ 1.. = receiver.read(&mut landing)? {
        received += count;
    }
    sending.join().expect("a panic aborts")?;
    Ok(received as f64 / start.elapsed().as_secs_f64())
}
