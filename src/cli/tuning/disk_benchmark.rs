//! Measures a disk under direct I/O, without a broker.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::direct::{self, AlignedBuffer};
use crate::host::BLOCK;

const TRANSFER_BYTES: usize = 1 << 20;
/// Small writes are spaced like the records of a quiet topic.
const BLOCK_INTERVAL: Duration = Duration::from_millis(1);
/// The queue depths tried. The best result is reported.
const DEPTHS: [usize; 3] = [1, 4, 16];

pub struct DiskResults {
    /// In bytes per second, with transfers of 1 MiB.
    pub read_rate: f64,
    pub write_rate: f64,
    /// The sorted latencies of single-block writes, without and with an fsync.
    block_times: [Vec<Duration>; 2],
}

impl DiskResults {
    pub fn block_time(&self, is_synced: bool, quantile: f64) -> Duration {
        let times = &self.block_times[usize::from(is_synced)];
        times[(times.len() as f64 * quantile) as usize]
    }
}

/// Writes an unlinked file of `mebibytes` in `dir`, and then measures for twelve times `step`.
pub fn measure_disk(dir: &Path, mebibytes: u64, step: Duration) -> io::Result<DiskResults> {
    let (mut file, block) = (direct::create_unlinked(dir)?, AlignedBuffer::random(TRANSFER_BYTES));
    (0..mebibytes).try_for_each(|_| file.write_all(&block))?;
    file.sync_all()?;
    let best = |transfer: &Transfer<'_>| {
        DEPTHS
            .into_iter()
            .try_fold(0.0, |best, depth| io::Result::Ok(rate(depth, mebibytes, step, transfer)?.max(best)))
    };
    let read_rate = best(&|buffer, position| file.read_exact_at(buffer, position))?;
    let write_rate = best(&|buffer, position| file.write_all_at(buffer, position))?;
    file.sync_all()?;
    let [plain, synced] = [false, true].map(|syncs| block_times(&file, &block[..BLOCK], 3 * step, syncs));
    Ok(DiskResults { read_rate, write_rate, block_times: [plain?, synced?] })
}

fn block_times(file: &File, block: &[u8], span: Duration, syncs: bool) -> io::Result<Vec<Duration>> {
    let (mut times, began) = (Vec::new(), Instant::now());
    while times.is_empty() || began.elapsed() < span {
        thread::sleep(BLOCK_INTERVAL);
        let start = Instant::now();
        file.write_all_at(block, (times.len() * BLOCK) as u64)?;
        if syncs {
            file.sync_data()?;
        }
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times)
}

type Transfer<'a> = dyn Fn(&mut [u8], u64) -> io::Result<()> + Sync + 'a;

/// Transfers the file sequentially, in a loop.
fn rate(depth: usize, transfers: u64, span: Duration, transfer: &Transfer<'_>) -> io::Result<f64> {
    let (mut buffers, begun) =
        (Vec::from_iter((0..depth).map(|_| AlignedBuffer::random(TRANSFER_BYTES))), AtomicU64::new(0));
    let start = Instant::now();
    let work = |buffer: &mut AlignedBuffer| {
        while start.elapsed() < span {
            transfer(buffer, begun.fetch_add(1, Ordering::Relaxed) % transfers * TRANSFER_BYTES as u64)?;
        }
        io::Result::Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = buffers.iter_mut().map(|buffer| scope.spawn(|| work(buffer))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a panic aborts"))
    })?;
    Ok(begun.into_inner() as f64 * TRANSFER_BYTES as f64 / start.elapsed().as_secs_f64())
}
