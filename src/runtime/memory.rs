//! The process's allocator, and the buffers for direct I/O.
//!
//! Faulting in fresh pages triples the cost of ingest, and returning pages blocks a shard for milliseconds. mimalloc
//! serves as the pool that avoids both: freed pages stay mapped, and are returned to the kernel only when the whole
//! node is idle or memory is short.

use std::ffi::c_long;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{LazyLock, Once};
use std::time::Duration;

use glommio::io::DmaBuffer;
use mimalloc::sys;

use super::capacity::{available_bytes, resident_bytes, usable_memory};
use crate::host::{BLOCK, Buffer, Host, Instant, Memory};

#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COLLECT_INTERVAL: Duration = Duration::from_secs(1);
/// A thread whose tasks ran for longer than this between two collections counts as busy.
const IDLE_TASK_TIME_MAX: Duration = Duration::from_millis(10);
/// Pages are returned when no thread has been busy for this long.
const IDLE_SECONDS: u64 = 30;
/// They are returned this often while other programs leave the machine short of memory, which may be always.
const SHORTAGE_SECONDS: u64 = 16;
/// Delays mimalloc's own purges by a month. Disabling them would also disable the purges that we request.
const PURGE_DELAY_MS: c_long = 30 * 86_400_000;
/// The code, the stacks and whatever else no memory pool counts.
const UNCOUNTED_BYTES: u64 = 32 << 20;

static USABLE: LazyLock<i64> = LazyLock::new(|| usable_memory().cast_signed());
/// The resident memory above which the cache shrinks and free pages are returned.
static RESIDENT_MAX: LazyLock<AtomicI64> = LazyLock::new(|| AtomicI64::new(*USABLE / 2));
/// When a thread was last busy, in seconds of the hosts' shared clock.
static LAST_BUSY: AtomicU64 = AtomicU64::new(0);

/// Sets the sum of the shards' memory budgets.
pub fn set_memory_budget(bytes: u64) {
    RESIDENT_MAX.store((bytes + UNCOUNTED_BYTES).cast_signed(), Ordering::Relaxed);
}

/// Returns unused pages to the kernel. mimalloc looks for a thread's unused pages only when it is called, which an idle
/// shard would never do. `task_time` is how long the thread's tasks have run.
pub async fn return_unused(host: Host, task_time: impl Fn() -> Duration) {
    static UNSCHEDULED: Once = Once::new();
    UNSCHEDULED.call_once(|| {
        mimalloc::option_set(sys::mi_option_purge_delay, PURGE_DELAY_MS);
        // This clears the purge deadline that earlier frees have set.
        purge();
    });
    loop {
        let before = task_time();
        host.sleep(COLLECT_INTERVAL).await;
        let second = (host.now() - Instant::default()).as_secs();
        if task_time() - before > IDLE_TASK_TIME_MAX {
            LAST_BUSY.fetch_max(second, Ordering::Relaxed);
        }
        mimalloc::collect(false);
        let is_idle = second >= LAST_BUSY.load(Ordering::Relaxed) + IDLE_SECONDS;
        if is_idle || spare_in_process() < 0 || (second.is_multiple_of(SHORTAGE_SECONDS) && spare() < 0) {
            purge();
        }
    }
}

/// One shard's share of the memory that the process can still take. Memory is short, and this is negative, when the
/// process holds more than its budget, or when less than a quarter of the usable memory is available on the machine.
pub fn spare() -> isize {
    /// Other shards and other nodes look at the same memory at the same time.
    const SHARES: i64 = 4;
    let on_machine = available_bytes().cast_signed() - *USABLE / 4;
    (spare_in_process().min(on_machine) / SHARES) as isize
}

fn spare_in_process() -> i64 {
    RESIDENT_MAX.load(Ordering::Relaxed) - resident_bytes().cast_signed()
}

fn purge() {
    // SAFETY: any thread may ask for this at any time.
    unsafe { sys::mi_arenas_purge() };
}

struct Aligned(DmaBuffer);

// SAFETY: the bytes are a heap allocation that the `DmaBuffer` owns, and only `bytes_mut` gives write access to them.
unsafe impl Memory for Aligned {
    fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.as_bytes_mut()
    }
}

pub fn allocate(len: usize) -> Buffer {
    if !len.is_multiple_of(BLOCK) {
        return Buffer::new(vec![0; len]);
    }
    Buffer::new(Aligned(glommio::allocate_dma_buffer_global(len)))
}
