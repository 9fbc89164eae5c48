//! What the disk and loopback TCP carry with no broker, and what the machine is.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::direct::{self, Aligned};
use super::metric::{Figures, Metric};
use super::process;
use super::scratch::Scratch;
use crate::host::BLOCK;

const TRANSFER_BYTES: usize = 1 << 20;
const TRANSFERS: u64 = 2000;
/// Small writes come as far apart as the records of a quiet topic do.
const BLOCK_INTERVAL: Duration = Duration::from_millis(1);
const BLOCKS: u32 = 3000;
/// Transfers in flight. The best one counts.
const DEPTHS: [usize; 3] = [1, 4, 16];
const TRIAL: Duration = Duration::from_millis(1000);

pub fn describe() -> String {
    let field = |path: &str, label: &str| {
        let text = fs::read_to_string(path).ok()?;
        Some(text.lines().find_map(|line| line.strip_prefix(label))?.trim_matches([' ', '\t', ':']).to_owned())
    };
    let [model, kernel] = [("/proc/cpuinfo", "model name"), ("/proc/sys/kernel/osrelease", "")]
        .map(|(path, label)| field(path, label).unwrap_or("unknown".into()));
    let kib = field("/proc/meminfo", "MemTotal").and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    let cpus = process::idleness().map_or(0, |(cpus, _)| cpus);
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
    let (folder, block) = (scratch.folder()?, Aligned::random(TRANSFER_BYTES));
    let mut file = direct::create(&folder.path().join("direct"))?;
    (0..TRANSFERS).try_for_each(|_| file.write_all(&block))?;
    file.sync_all()?;
    let best = |transfer: &(dyn Fn(&mut [u8], u64) -> std::io::Result<()> + Sync)| {
        DEPTHS.into_iter().try_fold(0.0, |best, depth| anyhow::Ok(rate_at_depth(depth, transfer)?.max(best)))
    };
    let read = best(&|buffer, position| file.read_exact_at(buffer, position))?;
    let write = best(&|buffer, position| file.write_all_at(buffer, position))?;
    file.sync_all()?;
    let [plain, synced] = [false, true].map(|syncs| block_times(&file, &block[..BLOCK], syncs));
    let (plain, synced) = (plain?, synced?);
    let at = |times: &[Duration], quantile: f64| times[(times.len() as f64 * quantile) as usize].as_secs_f64();
    Ok(Figures::from([
        (Metric::DiskRead, read),
        (Metric::DiskWrite, write),
        (Metric::BlockP50, at(&plain, 0.5)),
        (Metric::BlockP99, at(&plain, 0.99)),
        (Metric::BlockP999, at(&plain, 0.999)),
        (Metric::SyncedBlockP50, at(&synced, 0.5)),
        (Metric::SyncedBlockP99, at(&synced, 0.99)),
    ]))
}

/// Sorted.
fn block_times(file: &File, block: &[u8], syncs: bool) -> Result<Vec<Duration>> {
    let write = |number: u32| {
        thread::sleep(BLOCK_INTERVAL);
        let start = Instant::now();
        file.write_all_at(block, u64::from(number) * BLOCK as u64)?;
        if syncs {
            file.sync_data()?;
        }
        Ok(start.elapsed())
    };
    let mut times = (0..BLOCKS).map(write).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times)
}

/// Goes through the file in order, again and again.
fn rate_at_depth(depth: usize, transfer: &(dyn Fn(&mut [u8], u64) -> std::io::Result<()> + Sync)) -> Result<f64> {
    let (mut buffers, begun) = (Vec::from_iter((0..depth).map(|_| Aligned::random(TRANSFER_BYTES))), AtomicU64::new(0));
    let start = Instant::now();
    let work = |buffer: &mut Aligned| {
        while start.elapsed() < TRIAL {
            transfer(buffer, begun.fetch_add(1, Ordering::Relaxed) % TRANSFERS * TRANSFER_BYTES as u64)?;
        }
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = buffers.iter_mut().map(|buffer| scope.spawn(|| work(buffer))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a panic aborts"))
    })?;
    Ok(begun.into_inner() as f64 * TRANSFER_BYTES as f64 / start.elapsed().as_secs_f64())
}

/// Sends one buffer again and again from the broker's CPU to ours.
fn loopback(cpu: usize) -> Result<f64> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (mut receiver, mut sender) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    let (sent, mut landing) = (Aligned::random(TRANSFER_BYTES), Aligned::random(TRANSFER_BYTES));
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
