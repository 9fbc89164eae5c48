//! What the disk and loopback TCP carry with no broker, which bounds the reading of a backlog.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::fcntl::OFlag;

use super::figures::Ceilings;
use super::process;
use super::scratch::Scratch;
use super::workload::BACKLOG_READ;
use crate::host::BLOCK;

const TRANSFER_BYTES: usize = 1 << 20;
const TRANSFERS: u64 = BACKLOG_READ / TRANSFER_BYTES as u64;
/// Reads in flight. The best one counts.
const DEPTHS: [usize; 3] = [1, 4, 16];
const TRIAL: Duration = Duration::from_millis(1500);

pub fn ceilings(scratch: &Scratch, broker_cpu: usize) -> Result<Ceilings> {
    Ok(Ceilings {
        disk_read: disk_read(scratch, broker_cpu).context("cannot measure the disk's direct reads")?,
        loopback: loopback(broker_cpu).context("cannot measure loopback TCP")?,
    })
}

/// Random bytes, which no layer below can compress, with room for [`aligned`].
fn buffer() -> Vec<u8> {
    let mut bytes = vec![0; TRANSFER_BYTES + BLOCK];
    fastrand::fill(&mut bytes);
    bytes
}

fn aligned(buffer: &mut [u8]) -> &mut [u8] {
    let start = buffer.as_ptr().align_offset(BLOCK);
    &mut buffer[start..][..TRANSFER_BYTES]
}

/// Reads a file as large as the backlog, in order, from the broker's CPU.
fn disk_read(scratch: &Scratch, cpu: usize) -> Result<f64> {
    let (folder, mut bytes) = (scratch.folder()?, buffer());
    let mut options = File::options();
    options.read(true).write(true).create_new(true).custom_flags(OFlag::O_DIRECT.bits());
    let mut file = options.open(folder.path().join("direct"))?;
    for _ in 0..TRANSFERS {
        file.write_all(aligned(&mut bytes))?;
    }
    file.sync_all()?;
    DEPTHS.into_iter().try_fold(0.0, |best, depth| Ok(read_at_depth(&file, depth, cpu)?.max(best)))
}

fn read_at_depth(file: &File, depth: usize, cpu: usize) -> Result<f64> {
    let (mut buffers, begun) = (vec![buffer(); depth], AtomicU64::new(0));
    let start = Instant::now();
    let read = |buffer: &mut [u8]| {
        process::pin(cpu)?;
        while start.elapsed() < TRIAL {
            let position = begun.fetch_add(1, Ordering::Relaxed) % TRANSFERS * TRANSFER_BYTES as u64;
            file.read_exact_at(aligned(buffer), position)?;
        }
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = buffers.iter_mut().map(|buffer| scope.spawn(|| read(buffer))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a panic aborts"))
    })?;
    Ok(begun.into_inner() as f64 * TRANSFER_BYTES as f64 / start.elapsed().as_secs_f64())
}

/// Sends one buffer again and again from the broker's CPU to ours.
fn loopback(cpu: usize) -> Result<f64> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (mut receiver, mut sender) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    let (sent, mut landing) = (buffer(), buffer());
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
