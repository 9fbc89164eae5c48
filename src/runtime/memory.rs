//! The process's allocator, and the buffers for direct I/O.
//!
//! Faulting in fresh pages triples the cost of ingest, and returning pages blocks a shard for milliseconds. mimalloc
//! serves as the pool that avoids both: freed pages stay mapped, and are returned to the kernel only when the whole
//! node is idle or uses more than half of the memory.

use std::ffi::c_long;
use std::rc::Rc;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use glommio::io::{DmaBuffer, ReadResult};
use mimalloc::sys;

use super::capacity::{resident_bytes, usable_memory};
use crate::host::{BLOCK, Buffer, Host, Instant, Memory, Slice};

#[cfg(not(all(test, feature = "fuzz")))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COLLECT_INTERVAL: Duration = Duration::from_secs(1);
/// A thread whose tasks ran for longer than this between two collections counts as busy.
const IDLE_TASK_TIME_MAX: Duration = Duration::from_millis(20);
/// Pages are returned when no thread has been busy for this long.
const IDLE_SECONDS: u64 = 4;
/// Delays mimalloc's own purges by a month. Disabling them would also disable the purges that we request.
const PURGE_DELAY_MS: c_long = 30 * 86_400_000;

/// When a thread was last busy, in seconds of the hosts' shared clock.
static LAST_BUSY: AtomicU64 = AtomicU64::new(0);

/// Returns unused pages to the kernel. mimalloc looks for a thread's unused pages only when it is called, which an idle
/// shard would never do. `task_time` is how long the thread's tasks have run.
pub async fn return_unused(host: Host, task_time: impl Fn() -> Duration) {
    static UNSCHEDULED: Once = Once::new();
    UNSCHEDULED.call_once(|| {
        mimalloc::option_set(sys::mi_option_purge_delay, PURGE_DELAY_MS);
        // This clears the purge deadline that earlier frees have set.
        purge();
    });
    let resident_max = usable_memory() / 2;
    loop {
        let before = task_time();
        host.sleep(COLLECT_INTERVAL).await;
        let second = (host.now() - Instant::default()).as_secs();
        if task_time() - before > IDLE_TASK_TIME_MAX {
            LAST_BUSY.fetch_max(second, Ordering::Relaxed);
        }
        mimalloc::collect(false);
        if second >= LAST_BUSY.load(Ordering::Relaxed) + IDLE_SECONDS || resident_bytes() > resident_max {
            purge();
        }
    }
}

fn purge() {
    // SAFETY: any thread may ask for this at any time.
    unsafe { sys::mi_arenas_purge() };
}

/// The `Rc` is cloned only after the buffer is frozen, for as long as the kernel writes it out.
struct Allocated(Rc<DmaBuffer>);

// SAFETY: the bytes are a heap allocation that the `DmaBuffer` owns, and only `bytes_mut` gives write access to them.
unsafe impl Memory for Allocated {
    fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        Rc::get_mut(&mut self.0).expect("a buffer is filled before it is shared").as_bytes_mut()
    }
}

struct Read(ReadResult);

// SAFETY: a `ReadResult` keeps alive the heap buffer of a read that has completed, and offers no way to change it.
unsafe impl Memory for Read {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        unreachable!("what was read is frozen at once")
    }
}

pub fn allocate(len: usize) -> Buffer {
    if !len.is_multiple_of(BLOCK) {
        return Buffer::new(vec![0; len]);
    }
    Buffer::new(Allocated(Rc::new(glommio::allocate_dma_buffer_global(len))))
}

pub fn share(read: ReadResult) -> Slice {
    Buffer::new(Read(read)).freeze()
}

pub fn for_writing(whole: &Slice) -> Rc<DmaBuffer> {
    let allocated = whole.memory::<Allocated>().filter(|allocated| allocated.0.len() == whole.len());
    allocated.expect("a write takes a whole allocated buffer").0.clone()
}
