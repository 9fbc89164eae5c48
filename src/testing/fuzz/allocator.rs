//! Without a sanitizer libFuzzer sees no allocation, so this counts them.

use std::alloc::{GlobalAlloc, Layout};
use std::backtrace::Backtrace;
use std::cell::Cell;

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    /// How much more this thread may take, if it is watched.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Aborts the process if `work` ever holds more than `bytes` beyond what was held before it.
pub fn within<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    LEFT.set(Some(bytes));
    let outcome = work();
    LEFT.set(None);
    outcome
}

/// For the report of a panic, which loads the program's symbols.
pub fn stop_watching() {
    LEFT.set(None);
}

struct Counting;

fn count(taken: usize, freed: usize) {
    let Some(left) = LEFT.get() else { return };
    LEFT.set((left + freed).checked_sub(taken));
    if LEFT.get().is_none() {
        eprintln!("a large allocation: {taken} bytes, where the input had {left} left\n{}", Backtrace::force_capture());
        std::process::abort();
    }
}

// SAFETY: every call goes to mimalloc as it came.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        // SAFETY: the caller's promises are passed on.
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size, layout.size());
        // SAFETY: likewise.
        unsafe { MiMalloc.realloc(memory, layout, size) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: likewise.
        unsafe { MiMalloc.dealloc(memory, layout) }
    }
}
