//! Counts allocations: for tests of what state is charged, and because libFuzzer cannot see them without a sanitizer.

use std::alloc::{GlobalAlloc, Layout};
use std::backtrace::Backtrace;
use std::cell::Cell;

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    /// How many more bytes this thread may allocate, if it is limited.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// How many bytes `work` leaves allocated, net of those that it frees.
pub fn growth(work: impl FnOnce()) -> isize {
    const PLENTY: usize = usize::MAX / 4;
    within(PLENTY, || {
        work();
        PLENTY.wrapping_sub(LEFT.get().expect("it is being counted")).cast_signed()
    })
}

/// Checks that a charge covers the memory in use, and is at most a third too high.
#[track_caller]
pub fn assert_covers(charged: usize, used: isize) {
    assert!((used..=used + used / 3).contains(&charged.cast_signed()), "{charged} bytes are charged for {used}");
}

/// Aborts the process if `work` ever grows the thread's live allocations by more than `bytes`.
pub fn within<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    LEFT.set(Some(bytes));
    let outcome = work();
    LEFT.set(None);
    outcome
}

/// Lifts the limit for a panic report, which loads the program's symbols.
#[cfg(feature = "fuzz")]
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

// SAFETY: every call is forwarded to mimalloc unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        // SAFETY: the caller upholds the same contract.
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size, layout.size());
        // SAFETY: the caller upholds the same contract.
        unsafe { MiMalloc.realloc(memory, layout, size) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: the caller upholds the same contract.
        unsafe { MiMalloc.dealloc(memory, layout) }
    }
}
