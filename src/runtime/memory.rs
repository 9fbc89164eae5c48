//! The process's allocator, and the buffers for direct I/O.
//!
//! Faulting in fresh pages triples the cost of ingest. mimalloc serves as the pool that avoids it: freed pages stay
//! mapped, and go back to the kernel only after some seconds without use.

use std::rc::Rc;
use std::time::Duration;

use glommio::io::{DmaBuffer, ReadResult};

use crate::host::{BLOCK, Buffer, Host, Memory, Slice};

#[cfg(not(all(test, feature = "fuzz")))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COLLECT_EVERY: Duration = Duration::from_secs(1);

/// mimalloc looks for unused pages only when it is called, which an idle shard would never do.
pub async fn return_unused(host: Host) {
    loop {
        host.sleep(COLLECT_EVERY).await;
        mimalloc::collect(false);
    }
}

/// The `Rc` is cloned only after the buffer is frozen, for as long as the kernel writes it out.
struct Allocated(Rc<DmaBuffer>);

// SAFETY: the bytes are a heap allocation that the `DmaBuffer` owns, and only `bytes_mut` lends them out for writing.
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
